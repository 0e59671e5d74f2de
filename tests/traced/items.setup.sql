CREATE TABLE items (id int PRIMARY KEY, owner int, v int);
INSERT INTO items SELECT i, i / 10, 0 FROM generate_series(1, 50000) i;
CREATE INDEX ON items (owner);
