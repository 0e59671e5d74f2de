CREATE TABLE plain (a int, b int);
