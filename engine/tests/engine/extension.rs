//! Concurrent inserts and extension, under seeded interleavings.

use std::cell::{Cell, RefCell};

use latchlab_engine::{Counters, Database, Isolation, Partitioning, RowBatch, Settings};
use latchlab_sim::seeded::seeds;

use crate::support::{
    configurations, contents, interleave, pair, pairs, small_database, values_of, with,
};

const CLIENTS: usize = 4;
const ROWS: i64 = 12;

#[test]
fn concurrent_inserts_leave_exactly_the_committed_rows() {
    let waits = Cell::new(0);
    for settings in configurations() {
        for seed in seeds(4) {
            let mut db = small_database(&settings, CLIENTS);
            db.admin()
                .create_table(&pairs("t").partition_by("key", Partitioning::Hash(2)))
                .unwrap();
            let (table, committed) = (db.table("t").unwrap(), RefCell::new(Vec::new()));
            interleave(&db, seed, CLIENTS, |client, connection| {
                for round in 0..6 {
                    let first = (client as i64 * 100 + round) * ROWS;
                    let rows: Vec<_> = (first..first + ROWS)
                        .map(|key| (key, "x".repeat(1000 + key as usize % 2500)))
                        .collect();
                    let mut batch = RowBatch::default();
                    connection.begin(Isolation::ReadCommitted).unwrap();
                    for (key, value) in &rows {
                        match client % 2 {
                            0 => batch.push(&pair(table, *key, value)),
                            _ => connection
                                .statement(|statement| {
                                    statement.insert(table, &pair(table, *key, value))
                                })
                                .unwrap(),
                        }
                    }
                    connection.statement(|statement| statement.copy(table, &batch)).unwrap();
                    if round == 2 {
                        connection.rollback().unwrap();
                        assert_eq!(
                            contents(connection, table).len() as i64 % ROWS,
                            0,
                            "saw part of a transaction"
                        );
                    } else {
                        connection.commit().unwrap();
                        committed.borrow_mut().extend(rows);
                    }
                }
                let extension =
                    connection.take_counters().locks().find(|lock| lock.name == "Lock:extend");
                waits.set(waits.get() + extension.map_or(0, |lock| lock.contended));
            });
            committed.borrow_mut().sort();
            assert!(
                contents(&mut db.connect().unwrap(), table) == *committed.borrow(),
                "{settings:?}"
            );
        }
    }
    assert!(waits.get() > 0, "no interleaving contended for the extension lock");
}

#[test]
fn truncation_waits_for_inserters_and_takes_whole_transactions() {
    for settings in configurations() {
        for seed in seeds(2) {
            let mut db = small_database(&settings, 3);
            db.admin().create_table(&pairs("t")).unwrap();
            let table = db.table("t").unwrap();
            let mut batch = RowBatch::default();
            (0..ROWS).for_each(|key| batch.push(&pair(table, key, &"x".repeat(2000))));
            interleave(&db, seed, 3, |client, connection| {
                for _ in 0..5 {
                    match client {
                        0 => connection.truncate(table).unwrap(),
                        _ => {
                            connection.statement(|statement| statement.copy(table, &batch)).unwrap()
                        }
                    }
                    assert_eq!(contents(connection, table).len() as i64 % ROWS, 0);
                }
            });
            let mut connection = db.connect().unwrap();
            connection.truncate(table).unwrap();
            assert_eq!(contents(&mut connection, table), []);
        }
    }
}

/// How often the extension lock was taken, and how often that meant waiting.
fn extensions(counters: &Counters) -> (u64, u64) {
    let lock = counters.locks().find(|lock| lock.name == "Lock:extend");
    lock.map_or((0, 0), |lock| (lock.acquisitions, lock.contended))
}

fn hashed(slots: &str) -> Settings {
    with(Settings::default(), &[("extension_lock", "hashed"), ("extension_lock_slots", slots)])
}

/// Each client inserts `rows` rows of a page each into its table, one by one.
fn fill_pages(db: &Database, seed: u64, tables: &[&str], rows: i64) -> Counters {
    let total = RefCell::new(Counters::default());
    interleave(db, seed, tables.len(), |client, connection| {
        let table = db.table(tables[client]).unwrap();
        let row = pair(table, 0, &"x".repeat(5000));
        connection
            .statement(|statement| (0..rows).try_for_each(|_| statement.insert(table, &row)))
            .unwrap();
        *total.borrow_mut() += &connection.take_counters();
    });
    total.into_inner()
}

/// A split waits for the extension lock under its leaf's content lock, while the extension lock's
/// holder looks for a victim buffer.
#[test]
fn heaps_and_splitting_indexes_share_one_slot_without_deadlock() {
    const EACH: i64 = 400;
    let with_each_index = |batch| values_of("index_extension").map(move |index| (batch, index));
    for (batch, index) in values_of("extension_batch").flat_map(with_each_index) {
        let total = RefCell::new(Counters::default());
        for seed in seeds(4) {
            let settings =
                with(hashed("1"), &[("extension_batch", batch), ("index_extension", index)]);
            let mut db = small_database(&settings, CLIENTS);
            let spec = pairs("t").primary_key("key").partition_by("key", Partitioning::Hash(2));
            db.admin().create_table(&spec).unwrap();
            assert_eq!(db.relations_sharing_extension_slots(), Some(4));
            let (table, value) = (db.table("t").unwrap(), "x".repeat(700));
            interleave(&db, seed, CLIENTS, |client, connection| {
                let keys = (0..EACH).map(|row| row * CLIENTS as i64 + client as i64);
                let mut rows = keys.map(|key| pair(table, key, &value));
                connection
                    .statement(|statement| rows.try_for_each(|row| statement.insert(table, &row)))
                    .unwrap();
                *total.borrow_mut() += &connection.take_counters();
            });
            assert_eq!(db.connect().unwrap().verify(table).unwrap(), EACH as u64 * CLIENTS as u64);
            let all_pages = db.size_of(table).0 / latchlab_engine::PAGE_BYTES as u64;
            assert!(all_pages - db.pages_of(table) >= 2 * (3 + 3), "each index has split");
        }
        let total = total.into_inner();
        assert!(extensions(&total).1 > 0 && total.buffers().writes > 0, "{batch}, {index}");
    }
}

#[test]
fn unrelated_tables_wait_for_each_other_only_when_they_share_a_slot() {
    let tables = ["a", "b", "c", "d"];
    for (settings, sharing) in
        [(Settings::default(), None), (hashed("1048576"), Some(0)), (hashed("1"), Some(4))]
    {
        let mut waits = 0;
        for seed in seeds(4) {
            let mut db = small_database(&settings, tables.len());
            tables.iter().for_each(|name| db.admin().create_table(&pairs(name)).unwrap());
            assert_eq!(db.relations_sharing_extension_slots(), sharing);
            waits += extensions(&fill_pages(&db, seed, &tables, 30)).1;
        }
        assert_eq!(waits > 0, sharing == Some(4), "{sharing:?}");
    }
}

#[test]
fn only_a_client_that_waited_adds_a_batch_and_only_with_the_map() {
    const EACH: i64 = 30;
    for lock in values_of("extension_lock") {
        for (batch, use_fsm, clients, is_batched) in [
            ("waiters", "on", 4, true),
            ("waiters", "on", 1, false),
            ("waiters", "off", 4, false),
            ("one", "on", 4, false),
            ("bulk", "on", 4, true),
            ("bulk", "off", 4, false),
        ] {
            let changes =
                [("extension_lock", lock), ("extension_batch", batch), ("use_fsm", use_fsm)];
            let mut batches = 0;
            for seed in seeds(6) {
                let mut db = small_database(&with(Settings::default(), &changes), clients);
                db.admin().create_table(&pairs("t")).unwrap();
                let (taken, _) = extensions(&fill_pages(&db, seed, &vec!["t"; clients], EACH));
                let table = db.table("t").unwrap();
                let pages = db.pages_of(table);
                batches += u32::from(pages > taken);
                let has_map = db.size_of(table).0 > pages * latchlab_engine::PAGE_BYTES as u64;
                assert_eq!(has_map, use_fsm == "on", "{changes:?}");
            }
            assert_eq!(batches > 0, is_batched, "{changes:?}, {clients} clients");
        }
    }
}
