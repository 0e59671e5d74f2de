//! The background workers, in virtual time.

use std::cell::{Cell, RefCell};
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

/// Dirties 40 pages, lets a checkpoint begin after 10 seconds, and calls `interrupt` 2 seconds
/// later. Returns how long that call and the checkpointer then took, and the checkpointer's counters.
fn interrupt_a_checkpoint(
    target: &str,
    interrupt: impl Fn(&mut Connection<'_, Seeded>),
) -> (Duration, Counters) {
    let db = database(&[("checkpoint_timeout", "10s"), ("checkpoint_completion_target", target)]);
    let (interrupted_at, outcome) = (Cell::new(Duration::ZERO), RefCell::default());
    interleave(&db, 0, 2, |number, connection| {
        let cpu = connection.cpu().clone();
        if number == 0 {
            connection.serve(Worker::Checkpointer).unwrap();
            outcome.replace((cpu.now() - interrupted_at.get(), connection.take_counters()));
        } else {
            insert(&db, connection, 40);
            cpu.sleep(Duration::from_secs(12) - cpu.now());
            interrupted_at.set(cpu.now());
            interrupt(connection);
            db.stop_workers_on(&cpu);
        }
    });
    outcome.take()
}

#[test]
fn a_spread_checkpoint_sleeps_until_a_client_needs_it_or_the_workers_stop() {
    // A checkpoint absorbs the sync requests before each sleep of 100 ms, and once at its end.
    // The checkpointer has also absorbed them once before, when the inserts half filled the queue.
    let sleeps = |counters: &Counters| {
        let absorbs = counters.locks().find(|lock| lock.name == "LWLock:CheckpointerComm");
        absorbs.unwrap().acquisitions - 2
    };
    // Ten sleeps fill a second, or a few more if some of them end early.
    for (target, expected) in [("0", 0..1), ("0.1", 8..17), ("0.9", 18..32)] {
        for needs_checkpoint in [false, true] {
            let (took, counters) = interrupt_a_checkpoint(target, |client| {
                if needs_checkpoint {
                    client.checkpoint().unwrap();
                }
            });
            assert!(expected.contains(&sleeps(&counters)), "{target}: {}", sleeps(&counters));
            assert!(
                counters.buffers().writes >= 40 && took < Duration::from_millis(90),
                "{took:?}, {:?}",
                counters.buffers()
            );
        }
    }
}

#[test]
fn commit_delay_applies_only_beside_enough_transactions_with_an_xid() {
    for (siblings, is_delayed) in [("1", true), ("2", false)] {
        let db =
            database(&[("fsync", "on"), ("commit_delay", "100ms"), ("commit_siblings", siblings)]);
        let table = db.table("t").unwrap();
        interleave(&db, 0, 3, |number, connection| {
            let cpu = connection.cpu().clone();
            cpu.sleep(Duration::from_secs(u64::from(number == 0)));
            let began = cpu.now();
            // Client 1 stays open with an xid, and client 2 without one.
            let work = connection.statement(|statement| {
                if number < 2 {
                    statement.insert(table, &pair(table, number as i64, "x"))?;
                }
                cpu.sleep(Duration::from_secs(if number == 0 { 0 } else { 2 }));
                Ok(())
            });
            work.unwrap();
            assert!(number > 0 || (cpu.now() - began >= Duration::from_millis(100)) == is_delayed);
        });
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
