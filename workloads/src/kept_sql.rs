//! Runs a file of statements on kept data, for `latchlab sql`.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use latchlab_engine::{Capacity, Database, Settings};
use latchlab_sql::{Batch, Value};

use crate::error::Result;
use crate::store;

/// Runs `batch` on the data in `folder`, and passes the rows that it returns to `print`. A missing
/// or empty folder starts with no tables.
#[doc(hidden)]
pub fn run_sql(
    folder: &Path,
    batch: &Batch,
    print: &mut dyn FnMut(&[Value]) -> latchlab_sql::Result<()>,
    cancel: &AtomicBool,
) -> Result<()> {
    let (files, settings) = match store::inspect(folder)? {
        Some(stored) => (stored.files(), stored.settings()?),
        None => (0, Settings::default()),
    };
    let capacity = Capacity::new(1).locks_per_client(64 + files + batch.new_locks());
    let mut database = Database::open(folder, &settings, &capacity)?;
    let ran = batch.run(&mut database, print, cancel);
    // Close even after an error, or the next open would run crash recovery and empty unlogged
    // tables.
    let closed = database.close();
    ran?;
    Ok(closed?)
}
