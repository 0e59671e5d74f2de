//! `extension_batch=waiters`: PostgreSQL 9.6 to 15, in the form that it has from 12.
//!
//! A client that finds the extension lock free adds one page, as under `one`. A client that had to
//! wait first looks in the free space map again. If the map has no page, the client adds 20 pages
//! for each waiter at the lock, up to 512, and then its own page. Each page gets a buffer, is
//! written and enters the map singly, all under the lock. Without the map no client could find the
//! extra pages, so `use_fsm=off` makes this variant behave as `one`.
//!
//! Left out: asking the system for the file's size, which here is a shared word. Before 12 the extra
//! pages were initialised and made dirty, and there was one more of them.

use std::ops::Range;

use latchlab_cpu::Cpu;

use super::one::One;
use super::{Demand, Exclusive, ExtensionBatchVariant, Heap, Result};
use crate::heap::page::EMPTY_PAGE_SPACE;
use crate::mechanism::Variant;

const PAGES_PER_WAITER: u32 = 20;
const MOST_PAGES: u32 = 512;

#[derive(Clone, Copy)]
pub struct Waiters;

impl Variant for Waiters {
    const NAME: &'static str = "waiters";
    const SUMMARY: &'static str =
        "20 more pages for each waiter, one at a time under the lock (PostgreSQL 9.6 to 15)";
}

impl ExtensionBatchVariant for Waiters {
    /// Adds one page for the caller, and more for the waiters if the lock was contended.
    ///
    /// Follows `RelationAddExtraBlocks` in `access/heap/hio.c` of PostgreSQL 9.6 to 15.
    #[doc(alias = "RelationAddExtraBlocks")]
    fn extend<'a, C: Cpu>(
        self,
        heap: &Heap<'a, C>,
        demand: &mut Demand<'_>,
        reserved: &mut Range<u32>,
    ) -> Result<Exclusive<'a, C>> {
        if !demand.method.use_fsm {
            return One.extend(heap, demand, reserved);
        }
        let (backend, file, ring) = (heap.backend, heap.files.rows, demand.method.ring);
        let lock = backend.extension_lock(file);
        if let Some(extending) = lock.try_acquire()? {
            return Ok(backend.extend_under(&extending, file, ring)?.exclusive());
        }

        let (extending, map) = (lock.acquire()?, heap.free_space());
        if let Some(block) = map.find(demand.bytes)? {
            drop(extending);
            return Ok(backend.buffers.pin_through(heap.page_id(block), ring)?.exclusive());
        }
        let (first, extra) =
            (backend.blocks(file)?, (lock.waiters() * PAGES_PER_WAITER).min(MOST_PAGES));
        for _ in 0..extra {
            let block = backend.extend_under(&extending, file, ring)?.exclusive().block();
            map.record(block, EMPTY_PAGE_SPACE)?;
        }
        map.summarise(first..first + extra)?;
        Ok(backend.extend_under(&extending, file, ring)?.exclusive())
    }
}
