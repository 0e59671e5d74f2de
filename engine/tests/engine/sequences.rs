//! The sequences of serial columns.

use std::cell::RefCell;

use latchlab_engine::{
    Capacity, ColumnType, Connection, Cpu, Database, Native, Settings, Table, TableSpec,
};

use crate::support::{interleave, small_database, with};

fn create(db: &mut Database) {
    db.admin()
        .create_table(&TableSpec::new("t").column("id", ColumnType::Int).serial("id"))
        .unwrap();
}

/// Draws a value in a transaction of its own, and stores it nowhere.
fn draw<C: Cpu>(connection: &mut Connection<'_, C>, table: &Table) -> i64 {
    let id = table.column("id").unwrap();
    connection.statement(|statement| statement.sequences().next_value(table, id)).unwrap()
}

#[test]
fn clients_draw_each_value_once_and_log_one_in_33() {
    for seed in 0..3 {
        let mut db = small_database(&Settings::default(), 3);
        create(&mut db);
        let (drawn, xids) = (RefCell::new(Vec::new()), RefCell::new(0));
        interleave(&db, seed, 3, |_, connection| {
            let values = [(); 33].map(|()| draw(connection, db.table("t").unwrap()));
            drawn.borrow_mut().extend(values);
            let counters = connection.take_counters();
            let locks = counters.locks().filter(|lock| lock.name == "Lock:transactionid");
            *xids.borrow_mut() += locks.map(|lock| lock.acquisitions).sum::<u64>();
        });
        drawn.borrow_mut().sort_unstable();
        assert_eq!((drawn.take(), xids.take()), (Vec::from_iter(1..=99), 3));
    }
}

#[test]
fn closing_leaves_no_gap_and_a_crash_repeats_no_value() {
    let folder = tempfile::tempdir().unwrap();
    // Each opening draws twice: its setting, its first value, and whether it closes.
    for (pages, first, closes) in [
        ("on", 1, true),
        ("off", 3, true),
        ("on", 5, false),
        ("on", 38, false),
        ("off", 71, true),
        ("on", 73, true),
    ] {
        let settings = with(Settings::default(), &[("sequence_pages", pages)]);
        let mut db = Database::open(folder.path(), &settings, &Capacity::new(1)).unwrap();
        if first == 1 {
            create(&mut db);
        }
        let (table, mut connection) = (db.table("t").unwrap(), db.connect().unwrap());
        assert_eq!(draw(&mut connection, table), first);
        if first == 38 {
            // The reservation now lies before the redo pointer.
            connection.checkpoint().unwrap();
        }
        assert_eq!(draw(&mut connection, table), first + 1);
        drop(connection);
        if closes {
            db.close().unwrap();
        }
    }
}

#[test]
fn the_counter_gives_no_value_that_the_page_has_reserved() {
    let mut db = small_database(&Settings::default(), 1);
    create(&mut db);
    let (table, mut connection) = (db.table("t").unwrap(), db.connect().unwrap());
    assert_eq!(draw(&mut connection, table), 1);
    assert_eq!(table.next_serial(&Native, table.column("id").unwrap()).unwrap(), 34);
    let values = [(); 33].map(|()| draw(&mut connection, table));
    assert_eq!(values[31..], [33, 35]);
}
