//! Reading the commonest row in as few instructions and cache misses as it can take: one that was
//! never changed, on a page with nothing to prune.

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
    /// Starts to load a row of `words`, from where it would be if all had that length.
    #[inline(always)]
    pub fn prefetch(&self, direct: &Direct<'_>, id: RowId, words: u32) {
        direct.prefetch(
            &self.backend.cx().cpu,
            self.page_id(id.block()),
            likely_reads(id.slot(), words as usize),
        );
    }

    /// Adds to [`prefetch`](Self::prefetch), for a row that is to be updated.
    #[inline(always)]
    pub fn prefetch_for_update(&self, direct: &Direct<'_>, id: RowId, words: u32) {
        let words = likely_for_update(id.slot(), words as usize);
        direct.prefetch(&self.backend.cx().cpu, self.page_id(id.block()), words);
    }

    /// Starts to load the version whose room an update on this page may take.
    #[inline(always)]
    pub fn prefetch_spare(&self, direct: &Direct<'_>, block: Block) {
        direct.read(&self.backend.cx().cpu, self.page_id(block), |page| {
            HeapPage(page).prefetch_spare();
            Some(())
        });
    }

    /// Copies out the row at `id`, and returns its stored length. `None` proves nothing: ask [`fetch`](Self::fetch) then.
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
