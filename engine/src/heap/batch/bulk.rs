//! `extension_batch=bulk`: PostgreSQL 16 and later.
//!
//! Adds the pages that the statement needs, and as many again for each waiter at the extension
//! lock, up to 64 pages. Victim buffers are found before the lock is taken, the file grows in one
//! call, and the surplus pages enter the free space map afterwards.
//!
//! Left out: asking the system for the file's size, which here is a shared word.

use std::ops::Range;

use latchlab_cpu::Cpu;

use super::{Demand, Exclusive, ExtensionBatchVariant, Heap, Result};
use crate::mechanism::Variant;

const MOST_PAGES: u32 = 64;

#[derive(Clone, Copy)]
pub struct Bulk;

impl Variant for Bulk {
    const NAME: &'static str = "bulk";
    const SUMMARY: &'static str =
        "up to 64 pages in one call, prepared outside the lock (PostgreSQL 16 and later)";
}

impl ExtensionBatchVariant for Bulk {
    /// Adds a batch of pages, and returns the first.
    ///
    /// Follows `RelationAddBlocks` in `access/heap/hio.c`.
    #[doc(alias = "RelationAddBlocks")]
    fn extend<'a, C: Cpu>(
        self,
        heap: &Heap<'a, C>,
        demand: &mut Demand<'_>,
        reserved: &mut Range<u32>,
    ) -> Result<Exclusive<'a, C>> {
        let (backend, method) = (heap.backend, demand.method);
        let is_copy = method.ring.is_some();
        // Without the free space map or a bulk insert's state, no client could find surplus pages.
        let waiters = if is_copy || method.use_fsm {
            backend.extension_lock(heap.files.rows).waiters()
        } else {
            0
        };
        let wanted =
            demand.pages.saturating_mul(1 + waiters).max(if is_copy { demand.added } else { 0 });
        let count = wanted.min(MOST_PAGES).min(backend.buffers.spare_pins());

        let first = backend.extend(heap.files.rows, count, method.ring)?;
        let start = first.id().block().0;
        demand.added = demand.added.saturating_add(count);
        if is_copy || demand.pages > 1 {
            *reserved = start + 1..start + count;
        }
        if method.use_fsm && demand.pages < count {
            heap.free_space().announce_empty(start + demand.pages..start + count)?;
        }
        Ok(first.exclusive())
    }
}
