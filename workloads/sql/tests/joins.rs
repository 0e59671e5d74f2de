//! Joins, series and `INSERT ... SELECT` give PostgreSQL's results.

use std::sync::atomic::AtomicBool;

use latchlab_engine::{Capacity, Counters, Database, ErrorKind, Settings};
use latchlab_sql::{Batch, Difference, Fault, Prepared, Result, Session, Value};

fn database(preset: &str, more: &str) -> Database {
    let mut settings = Settings::preset(preset).unwrap();
    settings.set("shared_buffers", "1MB").unwrap();
    settings.set("fsync", "off").unwrap();
    let mut db = Database::temporary(&std::env::temp_dir(), &settings, &Capacity::new(1)).unwrap();
    let setup = Batch::parse("setup".into(), &[include_str!("joins.setup.sql"), more].concat());
    setup.unwrap().run(&mut db, &mut |_| Ok(()), &AtomicBool::new(false)).unwrap();
    db
}

/// Runs statements and rolls them back. Their rows are sorted, unless the script orders them.
fn run(db: &Database, script: &str) -> Result<(String, Counters)> {
    let (mut connection, mut session) = (db.connect()?, Session::new(1, 0));
    let mut rows = Vec::new();
    connection.take_counters();
    for text in format!("BEGIN; {script}; ROLLBACK").split(';') {
        session.execute(&mut connection, &mut Prepared::new(db, text)?, &[], &mut |row| {
            rows.push(row.iter().map(Value::to_string).collect::<Vec<_>>().join("|"));
            Ok(())
        })?;
    }
    if !script.contains("ORDER BY") {
        rows.sort();
    }
    Ok((rows.join(" "), connection.take_counters()))
}

fn acquisitions(db: &Database, script: &str, name: &str) -> u64 {
    run(db, script).unwrap().1.locks().find(|lock| lock.name == name).unwrap().acquisitions
}

const BIG: &str = "CREATE TABLE big (k int, v text); CREATE INDEX ON big (k);
    INSERT INTO big SELECT generate_series(1, 5000), repeat('v', 300);";

/// The answers are those of PostgreSQL 18.
#[test]
fn queries_give_postgresqls_answers() {
    for preset in ["pg9.4", "pg18", "tuned"] {
        let db = database(preset, "");
        for line in include_str!("joins.txt").lines() {
            let (script, expected) = line.split_once(" => ").unwrap();
            let found = run(&db, script).map(|(rows, _)| rows);
            let shown = format!("[{}]", found.as_deref().unwrap_or("ERROR"));
            assert_eq!(shown, expected, "{preset}: {script}: {found:?}");
        }
    }
}

#[test]
fn the_widest_join_fits_a_simulated_clients_stack_and_a_small_pool() {
    let db = database("pg18", BIG);
    let join = |tables: u32| {
        let sides =
            (1..tables).map(|n| format!(" LEFT JOIN big t{n} ON t{n}.k = t{}.k + 9", n - 1));
        let sides = String::from_iter(sides);
        format!("SELECT t255.k, t200.k FROM big t0{sides} WHERE t0.k IN (1, 3000)")
    };
    let client = std::thread::Builder::new().stack_size(1 << 20);
    std::thread::scope(|scope| {
        let rows = client.spawn_scoped(scope, || run(&db, &join(256)).unwrap().0);
        assert_eq!(rows.unwrap().join().unwrap(), "2296|1801 |4800");
    });
    assert!(Prepared::new(&db, &join(257)).is_err_and(|error| error.is_unsupported()));
}

#[test]
fn a_large_join_stops_at_its_limit_starts_where_it_is_bounded_and_can_be_interrupted() {
    let db = database("pg18", BIG);
    for script in [
        "SELECT l.v FROM big l, big r LIMIT 1",
        "SELECT l.v FROM big l JOIN big r USING (k) WHERE r.k = 7",
    ] {
        assert!(acquisitions(&db, script, "LWLock:BufferContent") < 20, "{script}");
    }
    let doubled = "INSERT INTO big SELECT * FROM big; SELECT count(v) FROM big";
    assert_eq!(run(&db, doubled).unwrap().0, "10000");
    db.interrupt();
    let endless = run(&db, "SELECT count(*) FROM big l, big m, big r").map(drop);
    assert_eq!(endless.unwrap_err().fault(), Fault::Engine(ErrorKind::Interrupted));
}

#[test]
fn planning_prunes_by_a_constant_that_reaches_a_table_through_the_join() {
    let db = database("pg13", "");
    let relations = |script| acquisitions(&db, script, "Lock:relation");
    // `a` has one index, and each partition of `p` has two.
    assert_eq!(relations("SELECT w FROM a JOIN p USING (k) WHERE a.k = 1"), 2 + 1 + 3);
    assert_eq!(relations("SELECT w FROM a JOIN p ON p.k = x WHERE a.k = 1"), 2 + 1 + 9);
}

#[test]
fn only_a_scan_that_repeats_is_a_difference() {
    let db = database("pg18", "");
    for (text, repeats) in [
        ("SELECT * FROM a JOIN c ON x = y", true),
        ("INSERT INTO c SELECT x FROM a LEFT JOIN c ON a.k = z", true),
        ("SELECT * FROM a JOIN c ON x = y WHERE k = 1", false),
        ("SELECT * FROM a JOIN c ON k = z", false),
    ] {
        let difference = Prepared::new(&db, text).unwrap().difference();
        assert_eq!(difference, repeats.then_some(Difference::RepeatedScan), "{text}");
    }
}
