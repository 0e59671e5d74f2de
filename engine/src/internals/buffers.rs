//! The buffer pool.

use std::ops::Range;

use super::ensure;
use crate::storage::{Block, PageId};
use crate::{Connection, Result, Table};

/// Reads the header of a random page among the first `pages` of `table`.
pub fn read_pages(
    connection: &Connection,
    table: &Table,
    pages: u32,
    iterations: Range<u64>,
) -> Result<()> {
    let (file, mut random) =
        (table.relation(0).heap.rows, fastrand::Rng::with_seed(iterations.start));
    for _ in iterations {
        let page = PageId::new(file, Block(random.u32(..pages)));
        let is_new = connection.backend.buffers.read(page, |page, _| Ok(page.is_new()))?;
        ensure(!is_new, "a loaded page is blank")?;
    }
    Ok(())
}
