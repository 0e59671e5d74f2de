//! Giving each page of the WAL buffer to its next page of WAL, under `LWLock:WALBufMapping`.
//!
//! The WAL writer does that ahead of the inserters. An inserter does it only if it catches up.
//! Under `wal_progress=lock-free` no page is mapped, and an inserter goes by the written LSN alone.

use latchlab_cpu::Ordering::{Acquire, Release};
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, SharedSlice, Word};

use super::{Log, PAGE_LSNS};
use crate::error::Result;
use crate::storage::{Lsn, PageMut};
use crate::sync::{Context, LockName, LwLock, Mode};

pub struct PageMapping {
    lock: Shared<LwLock>,
    /// For each page of the buffer, the end LSN of the page of WAL that it holds: `xlblocks`.
    page_ends: SharedSlice<Word<u64>>,
}

impl PageMapping {
    pub fn new(arena: &mut Arena, pages: usize) -> Self {
        let name = LockName::WalBufMapping;
        Self {
            lock: arena.one(RegionName::Wal.label(name.as_str()), || LwLock::new(name, ())),
            page_ends: arena.defaults(RegionName::Wal.label("WAL buffer's page ends"), pages),
        }
    }

    /// The entry of the buffer's page that holds, or will hold, the LSN `at`.
    fn page_end(&self, at: u64) -> &Word<u64> {
        &self.page_ends[(at / PAGE_LSNS) as usize % self.page_ends.len()]
    }
}

/// The end LSN of the page of WAL that holds the LSN `at`.
pub fn end_of_page(at: u64) -> u64 {
    (at / PAGE_LSNS + 1) * PAGE_LSNS
}

impl Log<'_> {
    /// Maps the whole of the new, zeroed buffer, starting with the page of `start`.
    pub(super) fn map_first_pages(self, cpu: &impl Cpu, mapping: &PageMapping, start: Lsn) {
        let first = end_of_page(start.0) - PAGE_LSNS;
        let end = first + self.wal.buffer_bytes();
        for at in (first..end).step_by(PAGE_LSNS as usize) {
            mapping.page_end(at).set(cpu, at + PAGE_LSNS);
        }
        self.wal.write_state.mapped_until.set(cpu, end);
    }

    /// Whether the buffer has a page for the LSN `at`.
    ///
    /// Follows `GetXLogBuffer` in `access/transam/xlog.c`.
    #[doc(alias = "GetXLogBuffer")]
    pub(super) fn is_mapped(self, cpu: &impl Cpu, mapping: &PageMapping, at: u64) -> bool {
        mapping.page_end(at).load(cpu, Acquire) == end_of_page(at)
    }

    /// Maps every page up to that of the LSN `at`, and first writes out the WAL that those pages
    /// still hold. The caller has announced that its own copy is complete up to `at`.
    ///
    /// Follows `AdvanceXLInsertBuffer` in `access/transam/xlog.c`.
    #[doc(alias = "AdvanceXLInsertBuffer")]
    pub(super) fn map_through<C: Cpu>(
        self,
        cx: &Context<'_, C>,
        mapping: &PageMapping,
        at: u64,
    ) -> Result<()> {
        loop {
            let held = mapping.lock.acquire(cx, Mode::Exclusive);
            let Some(unwritten) = self.map_written_pages(&cx.cpu, mapping, at) else {
                return Ok(());
            };
            self.request_write(cx, unwritten);
            // The write waits for earlier insertions, which may need the lock.
            drop(held);
            self.write_up_to(cx, unwritten)?;
        }
    }

    /// Maps every page whose old contents have been written. Takes no lock if there is none, and
    /// then returns false.
    pub(super) fn map_ahead<C: Cpu>(self, cx: &Context<'_, C>, mapping: &PageMapping) -> bool {
        let next = self.wal.write_state.mapped_until.get(&cx.cpu);
        let has_work = mapping.page_end(next).get(&cx.cpu) <= self.written(&cx.cpu).0;
        if has_work {
            let _held = mapping.lock.acquire(cx, Mode::Exclusive);
            self.map_written_pages(&cx.cpu, mapping, u64::MAX);
        }
        has_work
    }

    /// Zeroes and maps pages up to that of the LSN `at`. If it has to stop at a page whose old
    /// contents are unwritten, it returns their end LSN. The caller holds `WALBufMapping`.
    fn map_written_pages(self, cpu: &impl Cpu, mapping: &PageMapping, at: u64) -> Option<Lsn> {
        let mapped_until = &self.wal.write_state.mapped_until;
        let (mut next, written) = (mapped_until.get(cpu), self.written(cpu));
        while next <= at {
            let page_end = mapping.page_end(next);
            let old_end = Lsn(page_end.get(cpu));
            if written < old_end {
                return Some(old_end);
            }
            PageMut::new(self.wal.place_of(next).0, cpu).clear();
            next += PAGE_LSNS;
            page_end.store(cpu, next, Release);
            mapped_until.set(cpu, next);
        }
        None
    }
}
