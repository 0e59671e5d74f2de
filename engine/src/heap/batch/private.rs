//! `extension_batch=private`: ours. Each client adds an extent for itself, and tells nobody.
//!
//! Extents grow with the file, so that a small table wastes little. An extent's pages enter the
//! free space map only when they are full, or when vacuum finds pages that a client has left
//! unused.

use std::ops::Range;

use latchlab_cpu::Cpu;

use super::{Demand, Exclusive, ExtensionBatchVariant, Heap, Result};
use crate::mechanism::Variant;

const MOST_PAGES: u32 = 128;
/// The limit for single-row inserts, which would leave a larger extent's pages empty in the pool
/// for long.
const MOST_PAGES_FOR_A_ROW: u32 = 16;
/// An extent adds at most one part in this many to its file, beyond what the statement needs.
const GROWTH: u32 = 64;

#[derive(Clone, Copy)]
pub struct Private;

impl Variant for Private {
    const NAME: &'static str = "private";
    const SUMMARY: &'static str = "up to 128 pages in one call, all for the client that adds them";
}

impl ExtensionBatchVariant for Private {
    fn extend<'a, C: Cpu>(
        self,
        heap: &Heap<'a, C>,
        demand: &mut Demand<'_>,
        reserved: &mut Range<u32>,
    ) -> Result<Exclusive<'a, C>> {
        let (backend, file) = (heap.backend, heap.files.rows);
        let wanted = demand.pages.max(backend.blocks(file)? / GROWTH);
        let most = if demand.method.ring.is_some() { MOST_PAGES } else { MOST_PAGES_FOR_A_ROW };
        let count = wanted.min(most).min(backend.buffers.spare_pins());
        let first = backend.extend(file, count, demand.method.ring)?;
        let start = first.id().block().0;
        *reserved = start + 1..start + count;
        Ok(first.exclusive())
    }
}
