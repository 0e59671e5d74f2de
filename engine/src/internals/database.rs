//! Setting a database up for a bench, and tidying it. The public functions for this are generic,
//! and would be compiled again into each bench.

use crate::{ColumnType, Database, Native, Result, TableSpec};

/// Enters clients in the proc array, where they stay, idle, for as long as the database lasts.
pub fn add_idle_clients(db: &Database, count: usize) -> Result<()> {
    (0..count).try_for_each(|_| db.instance.attach(Native).map(drop))
}

/// Adds the columns `n` and `filler` to `spec`, loads the rows from 0 to below `rows`, and warms
/// the pool.
pub fn load_numbers(db: &mut Database, spec: TableSpec, rows: u64, filler: &str) -> Result<()> {
    let spec = spec.column("n", ColumnType::BigInt).column("filler", ColumnType::Text);
    let mut numbers = 0..rows as i64;
    db.admin().load_table(&spec, |row| {
        let Some(number) = numbers.next() else { return Ok(false) };
        row.set_int(row.column("n")?, number)?;
        row.set_text(row.column("filler")?, filler)?;
        Ok(true)
    })?;
    db.admin().prewarm()
}

/// Empties every table, and runs a checkpoint so that the WAL can be reused.
pub fn truncate(db: &Database) -> Result<()> {
    db.tables().iter().try_for_each(|table| db.connect()?.truncate(table))?;
    checkpoint(db)
}

/// Runs a checkpoint, so that the WAL can be reused.
pub fn checkpoint(db: &Database) -> Result<()> {
    db.connect()?.checkpoint()
}
