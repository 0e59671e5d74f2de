//! The heap's part of the direct read path: reading a tuple that was never changed, on a page with
//! nothing to prune, in few instructions and cache misses. PostgreSQL has no counterpart.

use latchlab_cpu::Cpu;

use super::Heap;
use super::page::{HeapPage, likely_for_update, likely_reads};
use super::tuple::HEAP_ONLY;
use crate::buffer::Direct;
use crate::row::Row;
use crate::storage::{Block, RowId};
use crate::sync::Event;
use crate::txn::Snapshot;

impl<C: Cpu> Heap<'_, C> {
    /// Prefetches the tuple at `id`, from where it would be if every row on its page had `words`
    /// words.
    #[inline(always)]
    pub fn prefetch(&self, direct: &Direct<'_>, id: RowId, words: u32) {
        direct.prefetch(
            &self.backend.cx().cpu,
            self.page_id(id.block()),
            likely_reads(id.slot(), words as usize),
        );
    }

    /// Prefetches the further cache lines that an update needs, beyond those of
    /// [`prefetch`](Self::prefetch).
    #[inline(always)]
    pub fn prefetch_for_update(&self, direct: &Direct<'_>, id: RowId, words: u32) {
        let words = likely_for_update(id.slot(), words as usize);
        direct.prefetch(&self.backend.cx().cpu, self.page_id(id.block()), words);
    }

    /// Prefetches the dead tuple whose space an update on this page may reuse.
    #[inline(always)]
    pub fn prefetch_spare(&self, direct: &Direct<'_>, block: Block) {
        direct.read(&self.backend.cx().cpu, self.page_id(block), |page| {
            HeapPage(page).prefetch_spare();
            Some(())
        });
    }

    /// Copies the tuple at `id` into `row`, and returns the row's stored length in words. `None`
    /// does not mean that there is no visible tuple: the caller must then use
    /// [`fetch`](Self::fetch).
    #[inline(always)]
    pub fn fetch_directly(
        &self,
        direct: &Direct<'_>,
        id: RowId,
        snapshot: &Snapshot,
        row: &mut Row,
    ) -> Option<usize> {
        let cx = self.backend.cx();
        let copied = direct.read(
            &cx.cpu,
            self.page_id(id.block()),
            #[inline(always)]
            |page| {
                let page = HeapPage(page);
                let tuple = page.tuple(id.slot()).ok()??;
                let header = tuple.header();
                if page.prune_xid().is_some()
                    || header.has(HEAP_ONLY)
                    || !header.is_settled_for(snapshot)
                {
                    return None;
                }
                tuple.copy_to(row);
                Some(tuple.row_span().1)
            },
        );
        if copied.is_none() || snapshot.can_grow_old() {
            return None;
        }
        cx.counters.count(Event::BufferHit, 1);
        copied
    }
}
