CREATE TABLE jobs (id bigserial PRIMARY KEY, effort int NOT NULL);
INSERT INTO jobs (effort) SELECT g FROM generate_series(1, 5000) g;
