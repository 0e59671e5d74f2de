//! Reading rows: one by its id, or all in page order.

use std::ops::ControlFlow;

use latchlab_cpu::Cpu;

use super::page::HeapPage;
use super::tuple::HEAP_ONLY;
use super::{Heap, VANISHED};

use crate::error::Result;
use crate::row::Row;
use crate::storage::{Block, Damage, RowId};

use crate::txn::Snapshot;

impl<C: Cpu> Heap<'_, C> {
    /// Walks the HOT chain at `root`, copies the tuple that the snapshot sees into `row`, and
    /// returns that tuple's row id. Then prunes the page if it needs pruning.
    ///
    /// Follows `heap_hot_search_buffer` in `access/heap/heapam.c`.
    #[doc(alias = "heap_hot_search_buffer")]
    #[inline(always)]
    pub fn fetch(&self, root: RowId, snapshot: &Snapshot, row: &mut Row) -> Result<Option<RowId>> {
        let (found, prunable) = self.backend.buffers.read(
            self.page_id(root.block()),
            #[inline(always)]
            |page, hints| {
                let mut chain = HeapPage(page).chain(root.slot());
                while let Some((tuple, header)) = chain.advance()? {
                    if self.is_visible(&tuple, header, snapshot, hints)? {
                        tuple.copy_to(row);
                        return Ok((
                            Some(tuple.offset),
                            self.wants_pruning(page, chain.versions()),
                        ));
                    }
                }
                Ok((None, self.wants_pruning(page, chain.versions())))
            },
        )?;
        self.test_for_old_snapshot(root.block(), snapshot)?;
        if let Some(want) = prunable {
            self.prune_in_passing(root.block(), want, snapshot)?;
        }
        Ok(found.map(|offset| RowId::new(root.block(), offset)))
    }

    /// Copies the tuple at `id` into `row`, without testing visibility. The snapshot or the
    /// caller's row lock must be keeping the tuple from being pruned.
    ///
    /// Follows `heap_fetch` in `access/heap/heapam.c`.
    #[doc(alias = "heap_fetch")]
    #[inline]
    pub fn copy_out(&self, id: RowId, snapshot: &Snapshot, row: &mut Row) -> Result<()> {
        let copied = self.backend.buffers.read(self.page_id(id.block()), |page, _| {
            HeapPage(page).tuple(id.slot())?.ok_or(VANISHED)?.copy_to(row);
            Ok(())
        });
        self.test_for_old_snapshot(id.block(), snapshot).and(copied)
    }

    /// Returns the root of the tuple's HOT chain, where its index entries must point. The earlier
    /// tuples of the chain must have been pruned.
    pub fn root_of(&self, id: RowId) -> Result<RowId> {
        self.backend.buffers.read(self.page_id(id.block()), |page, _| {
            let page = HeapPage(page);
            if !page.tuple(id.slot())?.ok_or(VANISHED)?.header().has(HEAP_ONLY) {
                return Ok(id);
            }
            let root = page.redirect_to(id.slot());
            Ok(RowId::new(id.block(), root.ok_or(Damage("a version has no chain"))?))
        })
    }

    /// Calls `visit` for each row that the snapshot sees. A page's visible rows are copied out
    /// first, so `visit` runs with no content lock held.
    ///
    /// Follows `heapgettup_pagemode` and `heap_prepare_pagescan` in `access/heap/heapam.c`.
    #[doc(alias = "heapgettup_pagemode")]
    #[doc(alias = "heap_prepare_pagescan")]
    pub fn scan(
        &self,
        snapshot: &Snapshot,
        row: &mut Row,
        visit: &mut dyn FnMut(RowId, &Row) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let (mut found, mut words) = (Vec::new(), Vec::new());
        for block in (0..self.backend.blocks(self.files.rows)?).map(Block) {
            let prunable = self.backend.buffers.read(self.page_id(block), |page, hints| {
                page.prefetch_all();
                found.clear();
                words.clear();
                for offset in HeapPage(page).offsets() {
                    if let Some(tuple) = HeapPage(page).tuple(offset)?
                        && self.is_visible(&tuple, tuple.header(), snapshot, hints)?
                    {
                        let ((start, length), at) = (tuple.row_span(), words.len());
                        words.resize(at + row.wanted(length), 0);
                        page.copy_out(start, &mut words[at..]);
                        found.push((offset, at..words.len()));
                    }
                }
                Ok(self.wants_pruning(page, 0))
            })?;
            self.test_for_old_snapshot(block, snapshot)?;
            if let Some(want) = prunable {
                self.prune_in_passing(block, want, snapshot)?;
            }
            for (offset, span) in found.drain(..) {
                row.make_room(span.len()).copy_from_slice(&words[span]);
                if visit(RowId::new(block, offset), row)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Replaces a row's bytes outside any transaction. This damages the heap on purpose, to test
    /// the data checks.
    pub fn overwrite(&self, id: RowId, row: &[u64]) -> Result<()> {
        let (buffers, page) = (&self.backend.buffers, self.page_id(id.block()));
        let locked = buffers.pin(page)?.exclusive();
        let span =
            HeapPage(locked.page()).tuple(id.slot()).ok().flatten().map(|tuple| tuple.row_span());
        let span = span.filter(|&(_, words)| words == row.len());
        let (start, _) =
            span.ok_or_else(|| buffers.explain(page, Damage("it has no such row of that length")))?;
        buffers.modify([&locked], |[edit]| edit.copy_in(start, row))
    }
}
