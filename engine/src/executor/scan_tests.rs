//! The pages that scans, `COPY` and vacuum visit.

use std::ops::ControlFlow;

use crate::heap::Heap;
use crate::internals::load_numbers;
use crate::storage::Block;
use crate::sync::testing::lock_counters;
use crate::{
    Action, Capacity, Connection, Database, Isolation, Result, RowBatch, Rows, Settings, Table,
    TableSpec,
};

/// A table of the keys from 0 to below `rows`, in a pool of 128 buffers.
fn database(preset: &str, rows: u64, filler: usize) -> Result<Database> {
    let mut settings = Settings::preset(preset)?;
    settings.set("shared_buffers", "1MB")?;
    let mut db = Database::temporary(&std::env::temp_dir(), &settings, &Capacity::new(2))?;
    load_numbers(&mut db, TableSpec::new("t").primary_key("n"), rows, &"x".repeat(filler))?;
    Ok(db)
}

/// Returns how many rows a select finds, and its acquisitions of mapping and content locks.
fn select(connection: &mut Connection<'_>, table: &Table, rows: Rows) -> Result<[u64; 3]> {
    let mut found = 0;
    connection.backend.cx().counters.take();
    connection.statement(|statement| {
        statement.select(table, rows, &mut table.row(), |_| {
            found += 1;
            Ok(ControlFlow::Continue(()))
        })
    })?;
    let counters = connection.backend.cx().counters.take();
    let [mapping, content] = ["LWLock:BufferMapping", "LWLock:BufferContent"].map(|name| {
        counters.locks().find(|lock| lock.name == name).map_or(0, |lock| lock.acquisitions)
    });
    Ok([found, mapping, content])
}

fn act(connection: &mut Connection<'_>, table: &Table, key: i64, action: Action) -> Result<()> {
    let rows = Rows::Key(table.primary_key()?, key);
    let count = connection
        .statement(|it| it.modify(table, rows, action, &mut table.row(), |_| Ok(true)))?;
    assert_eq!(count, 1);
    Ok(())
}

#[test]
fn an_index_scan_looks_each_heap_page_up_once_and_locks_it_for_each_row() -> Result<()> {
    for (preset, expected) in [("pg18", [100, 3, 102]), ("tuned", [100, 0, 0])] {
        let db = database(preset, 1000, 0)?;
        let (table, mut connection) = (db.table("t")?, db.connect()?);
        let index = table.primary_key()?;
        for rows in [Rows::Ascending(index, 1, 100), Rows::Descending(index, 1, 100)] {
            select(&mut connection, table, rows)?;
            assert_eq!(select(&mut connection, table, rows)?, expected, "{preset}");
        }
    }
    Ok(())
}

#[test]
fn a_deleted_row_is_visited_until_no_snapshot_can_see_it() -> Result<()> {
    let db = database("pg18", 1000, 0)?;
    let (table, mut writer, mut old) = (db.table("t")?, db.connect()?, db.connect()?);
    let key = Rows::Key(table.primary_key()?, 5);
    old.begin(Isolation::RepeatableRead)?;
    select(&mut old, table, key)?;
    act(&mut writer, table, 5, Action::Delete)?;
    for _ in 0..3 {
        assert_eq!(select(&mut writer, table, key)?, [0, 3, 3]);
        assert_eq!(select(&mut old, table, key)?, [1, 3, 3]);
    }
    old.commit()?;
    act(&mut writer, table, 900, Action::Delete)?;
    assert_eq!(select(&mut writer, table, key)?[..2], [0, 4]);
    assert_eq!(select(&mut writer, table, key)?, [0, 2, 2]);
    Ok(())
}

#[test]
fn a_large_sequential_scan_leaves_other_pages_in_the_pool() -> Result<()> {
    for (preset, keeps_index) in [("pg18", true), ("tuned", false)] {
        let db = database(preset, 1000, 7000)?;
        let (table, mut connection) = (db.table("t")?, db.connect()?);
        let (pool, tree) = (&db.instance.shared.pool, table.relation(0).trees[0]);
        let key = Rows::Key(table.primary_key()?, 5);
        (0..2).try_for_each(|_| select(&mut connection, table, key).map(drop))?;
        assert_eq!(select(&mut connection, table, Rows::All)?[0], 1000);
        let has_index = (0..pool.buffers()).any(|buffer| pool.page_in(buffer).file() == tree);
        assert_eq!(has_index, keeps_index, "{preset}");
    }
    Ok(())
}

#[test]
fn each_copy_takes_new_buffers_and_its_batches_share_them() -> Result<()> {
    for (preset, statements, batches, reuses_buffers) in
        [("pg18", 8, 1, false), ("pg18", 1, 8, true), ("tuned", 8, 1, true)]
    {
        let mut settings = Settings::preset(preset)?;
        settings.set("shared_buffers", "1MB")?;
        let mut db = Database::temporary(&std::env::temp_dir(), &settings, &Capacity::new(1))?;
        load_numbers(&mut db, TableSpec::new("t"), 1, &"x".repeat(7000))?;
        let (table, mut connection) = (db.table("t")?, db.connect()?);
        let mut batch = RowBatch::default();
        connection.statement(|statement| {
            statement.scan(table, &mut table.row(), |row| {
                (0..8).for_each(|_| batch.push(row));
                Ok(ControlFlow::Continue(()))
            })
        })?;
        for _ in 0..statements {
            connection.statement(|it| (0..batches).try_for_each(|_| it.copy(table, &batch)))?;
        }
        let writes = connection.backend.cx().counters.buffers().writes;
        assert_eq!(writes > 0, reuses_buffers, "{preset}, {statements} statements");
    }
    Ok(())
}

#[test]
fn writers_clear_the_visibility_map_and_vacuum_skips_what_they_left() -> Result<()> {
    // The table is larger than the pool, so the pages' flags must survive on disk.
    let db = database("pg18", 600, 3000)?;
    let (table, mut connection) = (db.table("t")?, db.connect()?);
    let changed = |connection: &Connection<'_>| {
        let heap = Heap { backend: &connection.backend, files: table.relation(0).heap };
        Vec::from_iter((0..300).filter(|&block| !heap.is_all_visible(Block(block)).unwrap()))
    };
    assert!(changed(&connection).is_empty());
    connection.vacuum(table)?;
    act(&mut connection, table, 3, Action::Delete)?;
    act(&mut connection, table, 5, Action::Lock)?;
    act(&mut connection, table, 7, Action::Update)?;
    assert!(changed(&connection).starts_with(&[1, 2, 3]));
    connection.backend.cx().counters.take();
    connection.vacuum(table)?;
    let counters = connection.backend.cx().counters.take();
    assert!(lock_counters(&counters, "LWLock:BufferContent").acquisitions < 100);
    assert!(changed(&connection).is_empty());
    connection.statement(|statement| {
        let mut row = table.row();
        row.set_int(table.primary_key()?.column(), -1)?;
        statement.insert(table, &row)
    })?;
    let heap = Heap { backend: &connection.backend, files: table.relation(0).heap };
    let blocks = connection.backend.blocks(heap.files.rows)?;
    assert_eq!((0..blocks).filter(|&it| !heap.is_all_visible(Block(it)).unwrap()).count(), 1);
    Ok(())
}

#[test]
fn a_write_gets_each_row_whole_also_beyond_those_that_its_scan_keeps() -> Result<()> {
    let db = database("pg18", 600, 3000)?;
    let (table, mut connection) = (db.table("t")?, db.connect()?);
    let (key, mut keys) = (table.primary_key()?.column(), Vec::new());
    connection.statement(|statement| {
        statement.modify(table, Rows::All, Action::Update, &mut table.row(), |row| {
            assert_eq!(row.text(row.column("filler")?).map(str::len), Some(3000));
            keys.extend(row.int(key));
            Ok(false)
        })
    })?;
    assert_eq!(keys, Vec::from_iter(0..600));
    Ok(())
}

#[test]
fn only_an_update_from_14_on_fetches_its_rows_again() -> Result<()> {
    for (preset, action, lookups_for_each_row) in
        [("pg18", Action::Update, 1), ("pg13", Action::Update, 0), ("pg18", Action::Delete, 0)]
    {
        let db = database(preset, 1000, 0)?;
        let (table, mut connection) = (db.table("t")?, db.connect()?);
        let index = table.primary_key()?;
        for (rows, count) in [(Rows::Key(index, 5), 1), (Rows::Ascending(index, 1, 50), 50)] {
            connection.backend.cx().counters.take();
            connection
                .statement(|it| it.modify(table, rows, action, &mut table.row(), |_| Ok(false)))?;
            let lookups = lock_counters(&connection.backend.cx().counters, "LWLock:BufferMapping");
            assert_eq!(lookups.acquisitions, 3 + count * lookups_for_each_row, "{preset}");
        }
    }
    Ok(())
}
