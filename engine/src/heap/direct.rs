//! The heap's part of the direct read path: reading a tuple whose visibility needs no lock, in
//! few instructions and cache misses. PostgreSQL has no counterpart.

use latchlab_cpu::Cpu;

use super::Heap;
use super::page::{HeapPage, likely_for_update, likely_reads};
use super::tuple::{HEAP_ONLY, Tuple};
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

    /// Copies the visible tuple of the HOT chain at `root` into `row`, and returns its TID and its
    /// row's stored length in words. `None` does not mean that there is no visible tuple: the caller
    /// must then use [`fetch`](Self::fetch), which also prunes.
    #[inline(always)]
    pub fn fetch_directly(
        &self,
        direct: &Direct<'_>,
        root: RowId,
        snapshot: &Snapshot,
        row: &mut Row,
    ) -> Option<(RowId, usize)> {
        let cx = self.backend.cx();
        let copied = direct.read(
            &cx.cpu,
            self.page_id(root.block()),
            #[inline(always)]
            |page| {
                let page = HeapPage(page);
                let tuple = match page.tuple(root.slot()).ok()? {
                    Some(tuple) if page.prune_xid().is_none() && is_alone(&tuple, snapshot) => {
                        tuple
                    }
                    _ => self.visible_in_chain(&page, root.slot(), snapshot)?,
                };
                tuple.copy_to(row);
                Some((RowId::new(root.block(), tuple.offset), tuple.row_span().1))
            },
        );
        if copied.is_none() || snapshot.can_grow_old() {
            return None;
        }
        cx.counters.count(Event::BufferHit, 1);
        copied
    }

    /// Walks a HOT chain on a page that may be changing. Gives up if the page should be pruned.
    #[inline(never)]
    fn visible_in_chain<'p>(
        &self,
        page: &HeapPage<'p, C>,
        root: u16,
        snapshot: &Snapshot,
    ) -> Option<Tuple<'p, C>> {
        let mut chain = page.chain(root);
        loop {
            let (tuple, header) = chain.advance().ok()??;
            if self.is_visible(&tuple, header, snapshot, None).ok()? {
                return self.wants_pruning(page.0, chain.versions()).is_none().then_some(tuple);
            }
        }
    }
}

/// Whether a tuple is the root of a HOT chain that has no other tuple, and the snapshot sees it.
#[inline(always)]
fn is_alone<C: Cpu>(tuple: &Tuple<'_, C>, snapshot: &Snapshot) -> bool {
    let header = tuple.header();
    !header.has(HEAP_ONLY) && header.is_settled_for(snapshot)
}
