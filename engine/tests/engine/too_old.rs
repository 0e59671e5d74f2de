//! `old_snapshot_threshold`, on the seeded clock.

use std::cell::Cell;
use std::time::Duration;

use latchlab_engine::{
    Action, Connection, Cpu, Database, ErrorKind, Isolation, Result, Rows, Settings, Table,
    TableSpec,
};
use latchlab_sim::seeded::{Seeded, Simulation, seeds};

use crate::support::{interleave, pair, pairs, small_database, values_of, with};

const KEYS: i64 = 20;

fn database(changes: &[(&str, &str)], spec: TableSpec) -> Database {
    let mut db = small_database(&with(Settings::default(), changes), 4);
    // On the seeded clock, as the host's would put every snapshot after it in the past.
    let mut simulation = Simulation::new(0);
    simulation.spawn(|cpu| db.admin_on(cpu).create_table(&spec.primary_key("key")).unwrap());
    simulation.run().unwrap();
    db
}

fn fill(connection: &mut Connection<'_, Seeded>, table: &Table) {
    connection
        .statement(|statement| {
            (0..KEYS).try_for_each(|key| statement.insert(table, &pair(table, key, "0")))
        })
        .unwrap();
}

fn rewrite(connection: &mut Connection<'_, Seeded>, table: &Table, round: u32) {
    let (value, text) = (table.column("value").unwrap(), format!("{round:<300}"));
    let set = |row: &mut latchlab_engine::Row| row.set_text(value, &text).map(|()| true);
    connection
        .statement(|statement| {
            statement.modify(table, Rows::All, Action::Update, &mut table.row(), set)
        })
        .unwrap();
}

fn values(
    connection: &mut Connection<'_, Seeded>,
    table: &Table,
    rows: Rows,
) -> Result<Vec<String>> {
    let (value, mut seen) = (table.column("value")?, Vec::new());
    connection.statement(|statement| {
        statement.select(table, rows, &mut table.row(), |row| {
            seen.push(row.text(value).unwrap().to_owned());
            Ok(std::ops::ControlFlow::Continue(()))
        })
    })?;
    Ok(seen)
}

/// Holds a snapshot for `age` while the table is rewritten and vacuumed 40 times. Returns the pages
/// that the table then has, and what the snapshot sees.
fn outlive(
    threshold: &str,
    map: &str,
    spec: TableSpec,
    age: Duration,
) -> (u64, Result<Vec<String>>) {
    let db = database(&[("old_snapshot_threshold", threshold), ("old_snapshot_map", map)], spec);
    let (table, seen) = (db.table("t").unwrap(), Cell::new(None));
    interleave(&db, 0, 1, |_, reader| {
        fill(reader, table);
        let mut writer = db.connect_on(reader.cpu().clone()).unwrap();
        reader.begin(Isolation::RepeatableRead).unwrap();
        assert_eq!(values(reader, table, Rows::All).unwrap().len(), KEYS as usize);
        for round in 1..=40 {
            reader.cpu().sleep(age / 40);
            rewrite(&mut writer, table, round);
            writer.vacuum(table).unwrap();
        }
        seen.set(Some(values(reader, table, Rows::All)));
    });
    (db.pages_of(table), seen.take().unwrap())
}

#[test]
fn an_old_snapshot_fails_and_its_dead_rows_are_pruned() {
    let hour = Duration::from_secs(3600);
    let (bloated, seen) = outlive("-1", "once-a-minute", pairs("t"), hour);
    assert_eq!(seen.unwrap(), ["0"; KEYS as usize]);
    for (threshold, map) in
        [("0", "once-a-minute"), ("2", "once-a-minute"), ("2", "every-snapshot")]
    {
        let (pages, seen) = outlive(threshold, map, pairs("t"), hour);
        assert_eq!(seen.unwrap_err().to_string(), "snapshot too old");
        assert!(pages * 3 < bloated, "{pages} pages against {bloated}");
    }
}

#[test]
fn a_younger_snapshot_and_an_unlogged_table_lose_nothing() {
    for (threshold, spec, seconds) in
        [("0", pairs("t"), 4), ("2", pairs("t"), 115), ("0", pairs("t").unlogged(), 3600)]
    {
        let (_, seen) = outlive(threshold, "every-snapshot", spec, Duration::from_secs(seconds));
        assert_eq!(seen.unwrap(), ["0"; KEYS as usize]);
    }
}

#[test]
fn a_reader_that_races_with_early_pruning_gets_its_rows_or_the_error() {
    let (right, refused) = (Cell::new(0), Cell::new(0));
    let runs = values_of("snapshot").flat_map(|kind| seeds(8).map(move |seed| (kind, seed)));
    for (snapshot, seed) in runs {
        let pin = ["cas", "optimistic"][seed as usize % 2];
        let reserve = ["spinlock", "atomic"][seed as usize / 2 % 2];
        let changes = [
            ("old_snapshot_threshold", "0"),
            ("snapshot", snapshot),
            ("buffer_pin", pin),
            ("wal_reserve", reserve),
        ];
        let db = database(&changes, pairs("t"));
        let (table, index) =
            (db.table("t").unwrap(), db.table("t").unwrap().primary_key().unwrap());
        interleave(&db, seed, 1, |_, connection| fill(connection, table));
        interleave(&db, seed, 3, |client, connection| {
            let cpu = connection.cpu().clone();
            let mut expected = None;
            for round in 1..40 {
                // All wake within a few hundred microseconds of each other.
                let tick = Duration::from_secs(2 * u64::from(round));
                cpu.sleep(
                    tick.saturating_sub(cpu.now()) + Duration::from_micros(cpu.random_below(200)),
                );
                if client == 0 {
                    rewrite(connection, table, round);
                    connection.vacuum(table).unwrap();
                    continue;
                }
                if !connection.in_transaction() {
                    connection.begin(Isolation::RepeatableRead).unwrap();
                    expected = None;
                }
                let choices = [
                    (Rows::All, KEYS),
                    (Rows::Key(index, 7), 1),
                    (Rows::Descending(index, 0, 9), 10),
                ];
                let (rows, count) = choices[cpu.random_below(3) as usize];
                match values(connection, table, rows) {
                    Ok(seen) => {
                        let first = expected.get_or_insert_with(|| seen[0].clone());
                        assert_eq!(seen, vec![first.clone(); count as usize]);
                        right.update(|count| count + 1);
                    }
                    Err(error) => {
                        assert_eq!(error.kind(), ErrorKind::SnapshotTooOld);
                        refused.update(|count| count + 1);
                    }
                }
            }
        });
    }
    assert!(right.get() > refused.get() && refused.get() > 0);
}
