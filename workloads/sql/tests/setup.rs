//! A setup's statements give PostgreSQL's results. Each expected row is one that PostgreSQL 18
//! printed.

use std::sync::atomic::AtomicBool;

use latchlab_engine::{Capacity, Database, Settings};
use latchlab_sql::{Batch, Result, Value, default_row};

fn database() -> Database {
    let mut settings = Settings::preset("pg18").unwrap();
    settings.set("shared_buffers", "1MB").unwrap();
    Database::temporary(&std::env::temp_dir(), &settings, &Capacity::new(1)).unwrap()
}

/// The rows of all the statements, with spaces between them.
fn run(db: &mut Database, text: &str) -> Result<String> {
    let mut rows = Vec::new();
    let mut print = |row: &[Value]| {
        rows.push(row.iter().map(Value::to_string).collect::<Vec<_>>().join("|"));
        Ok(())
    };
    Batch::parse("setup".into(), text)?.run(db, &mut print, &AtomicBool::new(false))?;
    Ok(rows.join(" "))
}

/// Runs the cases in one database. A case is a line with statements, ` => ` and their rows, or
/// else `ERROR ` and a part of the message. Afterwards every table must be sound.
fn check(cases: &str) {
    let (mut db, mut wrong) = (database(), Vec::new());
    for case in cases.lines() {
        let (text, expected) = case.split_once(" => ").unwrap_or((case, ""));
        match (run(&mut db, text), expected.strip_prefix("ERROR ")) {
            (Ok(rows), None) if rows == expected => {}
            (Err(error), Some(part)) if error.to_string().contains(part) => {}
            (got, _) => wrong.push(format!("{case}\n  gave {got:?}")),
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    for table in db.tables() {
        db.connect().unwrap().verify(table).unwrap();
    }
}

#[test]
fn alter_table_checks_rows_and_is_all_or_nothing() {
    check(include_str!("setup/alter.txt"));
}

#[test]
fn housekeeping_and_schemas_are_accepted() {
    check(include_str!("setup/housekeeping.txt"));
}

#[test]
fn number_columns_round_and_print_as_postgresqls() {
    check(include_str!("setup/numbers.txt"));
}

#[test]
fn create_table_as_takes_the_querys_types() {
    check(include_str!("setup/create_as.txt"));
}

#[test]
fn schemas_and_altered_tables_outlast_a_crash() {
    let folder = std::env::temp_dir().join(format!("latchlab-setup-{}", std::process::id()));
    let mut settings = Settings::preset("pg18").unwrap();
    settings.set("shared_buffers", "1MB").unwrap();
    settings.set("fsync", "off").unwrap();
    let open = || Database::open(&folder, &settings, &Capacity::new(1)).unwrap();
    let setup = "CREATE SCHEMA s; CREATE TABLE s.t (k int); INSERT INTO s.t VALUES (1);
        ALTER TABLE s.t ADD d numeric(3,1) DEFAULT 2, ADD PRIMARY KEY (k);
        INSERT INTO s.t VALUES (2, 0.25); ALTER TABLE s.t ADD u int DEFAULT 9 REFERENCES s.t";
    // The database is dropped without being closed, so the next opening recovers it.
    assert!(run(&mut open(), setup).unwrap_err().to_string().contains("t_u_fkey"));
    let rows = run(&mut open(), "CREATE TABLE s.u AS SELECT * FROM s.t; SELECT * FROM s.u");
    std::fs::remove_dir_all(&folder).unwrap();
    assert_eq!(rows.unwrap(), "1|2.0 2|0.3");
}

#[test]
fn a_built_in_workloads_row_has_only_constant_defaults() {
    let mut db = database();
    run(&mut db, "CREATE TABLE t (a int DEFAULT 2 + 3, b timestamp DEFAULT now())").unwrap();
    let table = db.table("t").unwrap();
    let [a, b] = ["a", "b"].map(|name| table.column(name).unwrap());
    assert_eq!(default_row(table, &[b]).unwrap().int(a), Some(5));
    assert!(default_row(table, &[a]).unwrap_err().is_unsupported());
}
