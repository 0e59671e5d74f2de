//! Rows that keep changing their keys, while vacuum frees their slots and others reuse them. Each
//! row's amount is its identity, and every snapshot must see each identity once, under its own key.

use std::time::Duration;

use latchlab_engine::ErrorKind::{Constraint, Deadlock, Serialization};
use latchlab_engine::{Action, Cpu, Isolation, Partitioning, Row, Rows, Settings};
use latchlab_sim::seeded::seeds;

use crate::isolation::LEVELS;
use crate::ledger::{Client, Ledger, Outcome, Pace, ledger_spec};
use crate::support::{configurations, interleave, small_database, with};

const MOVERS: usize = 3;
const MOVES: usize = 60;
const ROWS: i64 = 6;
const KEYS: u64 = 12;

/// Gives a row a random key, which may be taken or its own, by an update or by a delete and an insert.
fn move_row(t: Ledger<'_>, client: &mut Client<'_>) -> Outcome<()> {
    let cpu = client.cpu().clone();
    let [from, other] = [(); 2].map(|()| cpu.random_below(KEYS) as i64);
    let to = if cpu.random_below(3) == 0 { from } else { other };
    if cpu.random_below(2) == 0 {
        let note = "x".repeat(1 << cpu.random_below(12));
        let moved = t.modify(client, t.one(from), Action::Update, |row| {
            row.set_int(t.key, to)?;
            row.set_text(t.note, &note).map(|()| true)
        });
        return moved.map(drop);
    }
    let mut identity = 0;
    let deleted = t.modify(client, t.one(from), Action::Delete, |row| {
        identity = t.pair(row).1;
        Ok(true)
    })?;
    if deleted == 1 { t.insert(client, to, identity) } else { Ok(()) }
}

fn transact(t: Ledger<'_>, client: &mut Client<'_>) -> Outcome<()> {
    client.begin(LEVELS[client.cpu().random_below(2) as usize]).unwrap();
    move_row(t, client)?;
    let savepoint = client.savepoint().unwrap();
    move_row(t, client)?;
    match client.cpu().random_below(6) {
        0 => client.rollback(),
        1 | 2 => client.rollback_to(savepoint).and_then(|()| client.commit()),
        _ => client.commit(),
    }
    .unwrap();
    Ok(())
}

fn audit(t: Ledger<'_>, client: &mut Client<'_>) {
    client.begin(Isolation::RepeatableRead).unwrap();
    let rows = t.select(client, Rows::Ascending(t.index, 0, KEYS as i64));
    assert!(rows.is_sorted_by(|a, b| a.0 < b.0), "{rows:?}");
    let mut identities: Vec<_> = rows.iter().map(|row| row.1).collect();
    identities.sort_unstable();
    assert!(identities.into_iter().eq(0..ROWS), "{rows:?}");
    client.cpu().sleep(Duration::from_micros(1 << client.cpu().random_below(9)));
    assert_eq!(t.all(client), rows);
    assert!(t.select(client, Rows::Descending(t.index, 0, KEYS as i64)).iter().rev().eq(&rows));
    assert!(rows.iter().all(|&(key, identity)| t.get(client, key) == Some(identity)));
    client.commit().unwrap();
}

#[test]
fn rows_that_change_keys_are_neither_lost_nor_doubled() {
    let configurations = configurations();
    for (seed, settings) in
        seeds(3 * configurations.len() as u64).zip(configurations.iter().cycle())
    {
        let mut db = small_database(settings, MOVERS + 2);
        let split = (seed % 2 == 1).then_some(Partitioning::Hash(2));
        let spec =
            split.into_iter().fold(ledger_spec("t"), |spec, split| spec.partition_by("key", split));
        db.admin().create_table(&spec).unwrap();
        let t = Ledger::new(&db, "t");
        (0..ROWS).for_each(|key| t.insert(&mut db.connect().unwrap(), key, key).unwrap());

        let pace = Pace::new(MOVERS);
        interleave(&db, seed, MOVERS + 2, |number, client| {
            if number < MOVERS {
                for _ in 0..MOVES {
                    assert!(matches!(
                        transact(t, client),
                        Ok(()) | Err(Constraint | Deadlock | Serialization)
                    ));
                    pace.step();
                }
                return pace.finish();
            }
            while pace.follow(client.cpu()) {
                if number == MOVERS { client.vacuum(t.table).unwrap() } else { audit(t, client) }
            }
        });
        assert_eq!(db.connect().unwrap().verify(t.table).unwrap(), ROWS as u64);
    }
}

#[test]
fn recycling_keeps_a_table_small_and_its_rows_right_with_no_vacuum() {
    const KEYS: i64 = 40;
    let settings = with(Settings::default(), &[("pruning", "recycle"), ("fsync", "off")]);
    let mut db = small_database(&settings, 1);
    db.admin().create_table(&ledger_spec("t")).unwrap();
    let t = Ledger::new(&db, "t");
    interleave(&db, 1, 1, |_, client| {
        (0..KEYS).for_each(|key| t.insert(client, key, 0).unwrap());
        client.take_counters();
        for amount in 1..=2000 {
            let set = |row: &mut Row| row.set_int(t.amount, amount).map(|()| true);
            assert_eq!(t.modify(client, t.one(amount % KEYS), Action::Update, set), Ok(1));
        }
        // One record for each update, and one for its commit: no page was pruned.
        let counters = client.take_counters();
        let records = counters.locks().find(|lock| lock.name == "LWLock:WALInsert").unwrap();
        assert_eq!(records.acquisitions, 2 * 2000);
        assert!((1961..=2000).all(|amount| t.get(client, amount % KEYS) == Some(amount)));
    });
    assert_eq!(
        (db.pages_of(t.table), db.connect().unwrap().verify(t.table).unwrap()),
        (1, KEYS as u64)
    );
}
