//! Heaps, and the lock that extends them.

use latchlab_cpu::Cpu;

use crate::lock::LockMode;
use crate::{Connection, Error, Index, Result, Row, RowBatch, Table};

/// Replaces the row with `key` in place, as a fault in the engine might.
pub fn overwrite_row<C: Cpu>(
    connection: &mut Connection<'_, C>,
    table: &Table,
    index: Index,
    key: i64,
    row: &Row,
) -> Result<()> {
    connection.statement(|statement| {
        let found =
            statement.locate(table, index, key, LockMode::RowExclusive, &mut table.row())?;
        statement.backend.buffers.release_kept_pin();
        let (position, id) =
            found.ok_or_else(|| Error::invalid(format_args!("no row has the key {key}")))?;
        statement.heap(table.relation(position)).overwrite(id, row.words())
    })
}

/// Takes and releases the lock under which pages are added to `table`.
pub fn lock_for_extension(connection: &Connection, table: &Table, iterations: u64) -> Result<()> {
    let file = table.relation(0).heap.rows;
    (0..iterations).try_for_each(|_| connection.backend.extension_lock(file).acquire().map(drop))
}

/// Inserts `row`, in a transaction for each iteration.
pub fn insert_rows(
    connection: &mut Connection,
    table: &Table,
    row: &Row,
    iterations: u64,
) -> Result<()> {
    (0..iterations).try_for_each(|_| connection.statement(|statement| statement.insert(table, row)))
}

/// Copies `rows`, in a transaction for each iteration.
pub fn copy_rows(
    connection: &mut Connection,
    table: &Table,
    rows: &RowBatch,
    iterations: u64,
) -> Result<()> {
    (0..iterations).try_for_each(|_| connection.statement(|statement| statement.copy(table, rows)))
}
