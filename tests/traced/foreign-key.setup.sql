CREATE TABLE parents (id int PRIMARY KEY, v int);
CREATE TABLE children (parent int REFERENCES parents, v int);
INSERT INTO parents SELECT i, 0 FROM generate_series(1, 50000) i;
INSERT INTO children SELECT i, 0 FROM generate_series(1, 1000) i;
-- The trace vacuums after every setup. Locking an all-visible parent then visits the visibility map.
VACUUM;
