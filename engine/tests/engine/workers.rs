//! The background workers, in virtual time.

use std::cell::RefCell;
use std::time::Duration;

use latchlab_engine::{Capacity, Connection, Counters, Cpu, Database, Settings, Worker};
use latchlab_sim::seeded::Seeded;

use crate::support::{contents, interleave, pair, pairs, small_database, with};

/// Runs `client` beside the workers, and returns what they did together.
fn beside(db: &Database, client: impl Fn(&mut Connection<'_, Seeded>)) -> Counters {
    let (workers, total) = (db.workers(), RefCell::new(Counters::default()));
    interleave(db, 0, workers.len() + 1, |number, connection| match workers.get(number) {
        Some(&worker) => {
            connection.serve(worker).unwrap();
            *total.borrow_mut() += &connection.take_counters();
        }
        None => {
            client(connection);
            db.stop_workers_on(connection.cpu());
        }
    });
    db.resume();
    total.take()
}

fn insert(db: &Database, connection: &mut Connection<'_, impl Cpu>, rows: i64) {
    let table = db.table("t").unwrap();
    for row in (0..rows).map(|key| pair(table, key, &"x".repeat(8000))) {
        connection.statement(|statement| statement.insert(table, &row)).unwrap();
    }
}

fn checkpoints(counters: &Counters) -> u64 {
    counters
        .locks()
        .find(|lock| lock.name == "LWLock:Checkpoint")
        .map_or(0, |lock| lock.acquisitions)
}

fn database(changes: &[(&str, &str)]) -> Database {
    let mut db = small_database(&with(with(Settings::default(), &[("fsync", "off")]), changes), 4);
    db.admin().create_table(&pairs("t")).unwrap();
    db
}

#[test]
fn idle_workers_take_no_locks() {
    let counters = beside(&database(&[]), |client| client.cpu().sleep(Duration::from_secs(400)));
    assert_eq!(counters, Counters::default());
}

#[test]
fn one_change_brings_one_checkpoint_after_five_minutes() {
    for (seconds, expected) in [(290, 0), (700, 1)] {
        let db = database(&[]);
        let counters = beside(&db, |client| {
            insert(&db, client, 1);
            client.cpu().sleep(Duration::from_secs(seconds));
        });
        assert_eq!(checkpoints(&counters), expected);
    }
}

#[test]
fn the_checkpointer_keeps_ahead_of_a_steady_writer() {
    let db = database(&[("max_wal_size", "4MB")]);
    let counters = beside(&db, |client| {
        for _ in 0..30 {
            insert(&db, client, 20);
            client.cpu().sleep(Duration::from_millis(100));
        }
        assert_eq!(checkpoints(&client.take_counters()), 0);
    });
    assert!(checkpoints(&counters) >= 2);
}

#[test]
fn the_log_writer_makes_a_commit_that_did_not_wait_durable() {
    for (wait, rows) in [(0, 0), (500, 1)] {
        let (folder, capacity) = (tempfile::tempdir().unwrap(), Capacity::new(1));
        let changes = [("synchronous_commit", "off"), ("fsync", "off"), ("shared_buffers", "1MB")];
        let settings = with(Settings::default(), &changes);
        let mut db = Database::open(folder.path(), &settings, &capacity).unwrap();
        db.admin().create_table(&pairs("t")).unwrap();
        beside(&db, |client| {
            insert(&db, client, 1);
            client.cpu().sleep(Duration::from_millis(wait));
        });
        drop(db);
        let db = Database::open(folder.path(), &settings, &capacity).unwrap();
        assert_eq!(contents(&mut db.connect().unwrap(), db.table("t").unwrap()).len(), rows);
    }
}

#[test]
fn threads_serve_until_the_work_ends_even_if_it_panics() {
    let db = database(&[("autovacuum", "off")]);
    assert!(!db.workers().contains(&Worker::Vacuum));
    let panics = std::panic::AssertUnwindSafe(|| db.with_workers(|| panic!("on purpose")));
    assert!(std::panic::catch_unwind(panics).is_err());
    assert_eq!(db.with_workers(|| 7).unwrap(), 7);
}
