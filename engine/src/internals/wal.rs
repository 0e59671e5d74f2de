//! The WAL. The records are commits of made-up xids, because a commit record can have any length.

use super::ensure;
use crate::storage::Xid;
use crate::{Connection, Result};

/// The body of a record of `bytes`, whose header is one word.
fn body(bytes: u64) -> Vec<Xid> {
    (1..bytes / 8).map(Xid).collect()
}

/// Inserts a record of `bytes`, a multiple of 8.
pub fn insert_records(connection: &Connection, bytes: u64, iterations: u64) -> Result<()> {
    let (wal, cx, body) = (&connection.backend.buffers.wal, connection.backend.cx(), body(bytes));
    (0..iterations).try_for_each(|_| wal.log_commit(cx, &body).map(drop))
}

/// Inserts a record of `bytes`, and waits for its flush, as a synchronous commit does.
pub fn flush_records(connection: &Connection, bytes: u64, iterations: u64) -> Result<()> {
    let (wal, cx, body) = (&connection.backend.buffers.wal, connection.backend.cx(), body(bytes));
    for _ in 0..iterations {
        let end = wal.log_commit(cx, &body)?;
        wal.log.flush(cx, end)?;
        ensure(wal.log.flushed(&cx.cpu) >= end, "a flush stopped short")?;
    }
    Ok(())
}
