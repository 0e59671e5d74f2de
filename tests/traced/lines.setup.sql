CREATE TABLE lines (n int, line text);
