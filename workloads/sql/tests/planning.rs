//! Statements take the relation locks that PostgreSQL's take, and read only the partitions that
//! survive pruning. The expected counts were traced on PostgreSQL 18 and 13.

use latchlab_engine::{
    Capacity, ColumnType, Counters, Database, Partitioning, Protocol, Settings, TableSpec,
};
use latchlab_sql::{Prepared, Session, Value};

/// `m` has four indexes. `r` has five partitions of 100 keys, with three indexes each. `bare` has 60
/// partitions and no index.
fn database(preset: &str) -> Database {
    let mut settings = Settings::preset(preset).unwrap();
    settings.set("shared_buffers", "4MB").unwrap();
    settings.set("fsync", "off").unwrap();
    let mut db = Database::temporary(&std::env::temp_dir(), &settings, &Capacity::new(1)).unwrap();
    let table = |name: &str, indexed: &[&str]| {
        let columns = ["id", "a", "b", "c", "v"].into_iter();
        let spec = columns.fold(TableSpec::new(name), |spec, it| spec.column(it, ColumnType::Int));
        indexed.iter().fold(spec, |spec, it| spec.index(format!("{name}_{it}"), *it, false))
    };
    let ranges = Partitioning::Range(vec![100, 200, 300, 400]);
    for spec in [
        table("m", &["id", "a", "b", "c"]),
        table("r", &["id", "a", "b"]).partition_by("id", ranges),
        table("bare", &[]).partition_by("id", Partitioning::Hash(60)),
    ] {
        db.admin().load_table(&spec, |_| Ok(false)).unwrap();
    }
    db.admin().create_table(&table("s", &[]).serial("id")).unwrap();
    for name in ["m", "r", "bare"] {
        let fill =
            format!("INSERT INTO {name} SELECT g, g, g, g, 0 FROM generate_series(1, 499) g");
        run(&db, Protocol::Simple, &fill, 1);
    }
    db
}

/// Runs a script's statements `times` times, with `$1` counting from 1. Returns the counters and
/// the rows of the last time.
fn run(db: &Database, protocol: Protocol, script: &str, times: i64) -> (Counters, String) {
    let (mut connection, mut session) = (db.connect().unwrap(), Session::new(1, 0));
    connection.set_protocol(protocol);
    let mut statements: Vec<_> =
        script.split(';').map(|text| Prepared::new(db, text).unwrap()).collect();
    let (mut rows, mut parameter) = (Vec::new(), [Value::Null]);
    for time in 1..=times {
        connection.take_counters();
        rows.clear();
        parameter[0].set_int(time);
        for statement in &mut statements {
            let mut sink = |row: &[Value]| {
                rows.push(row[0].to_string());
                Ok(())
            };
            session.execute(&mut connection, statement, &parameter, &mut sink).unwrap();
        }
    }
    (connection.take_counters(), rows.join(" "))
}

fn acquisitions(counters: &Counters, name: &str) -> u64 {
    counters.locks().find(|lock| lock.name == name).map_or(0, |lock| lock.acquisitions)
}

#[test]
fn the_fast_path_is_locked_as_often_as_in_postgresql() {
    let databases = ["pg18", "pg13"].map(database);
    // The counts are 18's prepared and simple, and then 13's.
    for (script, expected) in [
        ("SELECT v FROM m WHERE id = $1", [5, 8, 5, 8]),
        ("SELECT v FROM m WHERE id = $1 FOR UPDATE", [5, 8, 5, 8]),
        ("SELECT v FROM m WHERE id BETWEEN $1 AND $1 - 5", [5, 8, 5, 8]),
        ("UPDATE m SET v = 1 WHERE id = $1", [11, 8, 11, 8]),
        ("UPDATE m SET v = 1 WHERE id = 0 - $1", [5, 8, 11, 8]),
        ("INSERT INTO m VALUES ($1, 1, 1, 1, 1)", [12, 12, 12, 12]),
        ("DELETE FROM m WHERE id = $1", [5, 8, 5, 8]),
        ("INSERT INTO m SELECT g, 1 FROM generate_series(1, 0) g", [4, 4, 12, 12]),
        ("SELECT v FROM r WHERE id = $1", [11, 11, 8, 8]),
        ("SELECT v FROM r WHERE id = 17", [6, 11, 6, 8]),
        ("SELECT v FROM r WHERE a = $1", [14, 27, 14, 19]),
        ("SELECT v FROM r WHERE id IN ($1, $1 + 200)", [15, 15, 12, 12]),
        ("SELECT v FROM r WHERE id > $1 ORDER BY id LIMIT 1", [14, 27, 14, 19]),
        ("SELECT v FROM r WHERE id < 150 AND a = $1", [8, 15, 8, 12]),
        ("SELECT v FROM r LIMIT 1", [9, 27, 9, 19]),
        ("UPDATE r SET v = 1 WHERE id = 17", [10, 11, 10, 8]),
        ("UPDATE r SET v = 1 WHERE a = $1", [18, 27, 29, 19]),
        ("INSERT INTO r VALUES ($1, 1, 1, 1, 1)", [11, 11, 17, 17]),
        ("UPDATE r SET id = id + 200 WHERE id = $1 + 20", [18, 11, 15, 8]),
        ("INSERT INTO s (v) VALUES (1), (2), (3)", [5, 5, 5, 5]),
    ] {
        let found = databases.iter().flat_map(|db| {
            [Protocol::Prepared, Protocol::Simple].map(|protocol| {
                acquisitions(&run(db, protocol, script, 7).0, "LWLock:LockFastPath")
            })
        });
        assert_eq!(Vec::from_iter(found), expected, "{script}");
    }
}

#[test]
fn a_generic_plan_is_reused_once_it_has_been_made() {
    let (pg18, tuned) = (database("pg18"), database("tuned"));
    let relations = |db, protocol, script, times| {
        acquisitions(&run(db, protocol, script, times).0, "Lock:relation")
    };
    let (varying, fixed) = ("SELECT v FROM m WHERE id = $1", "SELECT v FROM m WHERE id = 1");
    assert_eq!(
        [1, 6, 7].map(|times| relations(&pg18, Protocol::Prepared, varying, times)),
        [5, 5, 2]
    );
    assert_eq!([1, 2].map(|times| relations(&pg18, Protocol::Prepared, fixed, times)), [5, 2]);
    assert_eq!(relations(&tuned, Protocol::Simple, varying, 1), 2);
}

#[test]
fn sixty_partitions_fit_the_fast_path_of_18_but_not_of_13() {
    let counts = |preset| {
        let (counters, _) =
            run(&database(preset), Protocol::Prepared, "SELECT count(*) FROM bare", 2);
        ["LWLock:LockFastPath", "LWLock:LockManager"].map(|name| acquisitions(&counters, name))
    };
    assert_eq!(counts("pg18"), [64, 0]);
    // Each of the 45 other locks is taken singly, and each partition is locked once to release them.
    assert!(matches!(counts("pg13"), [19, 58..=61]));
}

#[test]
fn a_rollback_to_a_savepoint_releases_only_the_relations_locked_since() {
    let script = "BEGIN; SELECT v FROM s; SAVEPOINT a; SELECT v FROM m LIMIT 0; ROLLBACK TO a;
        SELECT v FROM s; SELECT v FROM m LIMIT 0; COMMIT";
    let (counters, _) = run(&database("pg18"), Protocol::Prepared, script, 2);
    assert_eq!(acquisitions(&counters, "Lock:relation"), 3);
}

#[test]
fn bounds_on_the_partition_key_prune_without_an_index() {
    for db in ["pg18", "tuned"].map(database) {
        for (script, rows, relations) in [
            ("SELECT a FROM bare WHERE id = $1 + 6", "7", 2),
            ("SELECT count(*) FROM bare WHERE id IN (7, 7, NULL)", "1", 2),
            ("SELECT count(*) FROM bare WHERE id BETWEEN 3 AND 12", "10", 61),
            ("SELECT count(*) FROM bare WHERE id = 7 OR a = 8", "2", 61),
            ("SELECT count(*) FROM bare WHERE id = NULL", "0", 1),
            ("SELECT a FROM bare WHERE id = '7' FOR UPDATE", "7", 2),
            ("UPDATE bare SET v = 5 WHERE id = 8 RETURNING a", "8", 2),
            ("UPDATE bare SET id = 1000 WHERE id = 9 RETURNING a", "9", 3),
            ("DELETE FROM bare WHERE id = 1000 RETURNING a", "9", 2),
        ] {
            let (counters, found) = run(&db, Protocol::Prepared, script, 1);
            assert_eq!(
                (&*found, acquisitions(&counters, "Lock:relation")),
                (rows, relations),
                "{script}"
            );
        }
        let ordered = "SELECT a FROM r WHERE id IN (350, 50, 150) ORDER BY b DESC";
        assert_eq!(run(&db, Protocol::Prepared, ordered, 1).1, "350 150 50");
    }
}
