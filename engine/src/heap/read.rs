//! Reading rows: one by its id, or all in page order.

use std::ops::ControlFlow;

use latchlab_cpu::Cpu;

use super::page::HeapPage;
use super::tuple::{HEAP_ONLY, TupleHeader, XMAX_COMMITTED, XMIN_ABORTED};
use super::{Heap, VANISHED};
use crate::buffer::{Hints, Ring, ScanPin, Stop};
use crate::error::Result;
use crate::row::{Column, Row};
use crate::storage::{Block, Damage, Page, RowId};
use crate::txn::Snapshot;

/// What an index scan finds in the HOT chain of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fetched {
    Visible(RowId),
    /// The snapshot sees no tuple of the chain.
    Invisible,
    /// No snapshot can see a tuple of the chain, and a crash cannot change that.
    Dead,
}

impl<C: Cpu> Heap<'_, C> {
    /// As [`fetch`](Self::fetch), for a scan that holds its page's pin from row to row. The scan
    /// prunes a page when it arrives there.
    ///
    /// Follows `heapam_index_fetch_tuple` in `access/heap/heapam_handler.c`.
    #[doc(alias = "heapam_index_fetch_tuple")]
    #[inline]
    pub fn fetch_pinned(
        &self,
        held: &mut ScanPin<'_, C>,
        root: RowId,
        snapshot: &Snapshot,
        row: &mut Row,
    ) -> Result<Fetched> {
        let id = self.page_id(root.block());
        let (mut pin, has_arrived) = held.move_to(id)?;
        if has_arrived {
            pin = self.prune_pinned(pin, 0, snapshot)?;
        }
        let walked = pin.shared(|page, hints| -> Result<_, Stop> {
            self.test_locked_page_for_old_snapshot(|| page.lsn(), snapshot)?;
            let (mut chain, mut all_dead) = (HeapPage(page).chain(root.slot()), true);
            while let Some((tuple, header)) = chain.advance()? {
                if self.is_visible(&tuple, header, snapshot, Some(hints))? {
                    tuple.copy_to(row);
                    let found = RowId::new(root.block(), tuple.offset);
                    return Ok((Fetched::Visible(found), chain.versions()));
                }
                // The header is read again, for the hint bits that the visibility test has set.
                all_dead = all_dead && self.is_surely_dead(tuple.header(), snapshot);
            }
            let is_dead = all_dead && self.commits_on_page_are_flushed(page);
            Ok((if is_dead { Fetched::Dead } else { Fetched::Invisible }, chain.versions()))
        });
        let (fetched, versions) = walked.map_err(|stop| self.backend.buffers.explain(id, stop))?;
        if versions > self.backend.prunes.versions_above {
            pin = self.prune_pinned(pin, versions, snapshot)?;
        }
        held.hold(pin);
        Ok(fetched)
    }

    /// Whether a tuple's hint bits alone show that no snapshot can see it.
    ///
    /// Follows `HeapTupleIsSurelyDead` in `access/heap/heapam_visibility.c`.
    #[doc(alias = "HeapTupleIsSurelyDead")]
    fn is_surely_dead(&self, header: TupleHeader, snapshot: &Snapshot) -> bool {
        let is_removable =
            |xid| self.backend.txn.horizon_above(self.backend.cx(), snapshot, xid).is_some();
        header.has(XMIN_ABORTED)
            || header.has(XMAX_COMMITTED)
                && header.is_superseded()
                && header.xmax().multixact().is_none()
                && is_removable(header.xmax().xid())
    }

    /// Whether the WAL is flushed past every commit that a page's hint bits and pruning rest on.
    fn commits_on_page_are_flushed(&self, page: Page<'_, C>) -> bool {
        self.backend.commits_are_flushed
            || page.lsn() <= self.backend.buffers.wal.log.flushed(&self.backend.cx().cpu)
    }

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

    pub fn has_one_page(&self) -> Result<bool> {
        Ok(self.backend.blocks(self.files.rows)? == 1)
    }

    /// Scans the first page for a visible tuple with `key` in `column`, copies it into `row`, and
    /// returns its row id. As in any sequential scan, every tuple's visibility is tested.
    pub fn find_on_first_page(
        &self,
        held: Option<&mut ScanPin<'_, C>>,
        (column, key): (Column, i64),
        snapshot: &Snapshot,
        row: &mut Row,
    ) -> Result<Option<RowId>> {
        let (buffers, id) = (&self.backend.buffers, self.page_id(Block(0)));
        let mut search = |page: Page<'_, C>, hints: Option<Hints<'_, C>>| -> Result<_, Stop> {
            let mut found = None;
            for offset in HeapPage(page).offsets() {
                let Some(tuple) = HeapPage(page).tuple(offset)? else { continue };
                let (start, words) = tuple.row_span();
                let word = |index: usize| (index < words).then(|| page.word(start + index));
                if self.is_visible(&tuple, tuple.header(), snapshot, hints)?
                    && column.int_among(word) == Some(key)
                {
                    tuple.copy_to(row);
                    found = Some(RowId::new(Block(0), offset));
                }
            }
            Ok((found, self.wants_pruning(page, 0)))
        };
        let found = if let Some(held) = held {
            let pin = self.prune_pinned(held.move_to(id)?.0, 0, snapshot)?;
            let searched = pin.shared(|page, hints| search(page, Some(hints)));
            held.hold(pin);
            searched.map_err(|stop| buffers.explain(id, stop))?.0
        } else {
            let (found, prunable) = buffers.read(id, search)?;
            prunable.map_or(Ok(()), |want| self.prune_in_passing(Block(0), want, snapshot))?;
            found
        };
        self.test_for_old_snapshot(Block(0), snapshot).map(|()| found)
    }

    /// As [`scan_through`](Self::scan_through) with no ring, so that the pages stay in the pool.
    pub fn scan(
        &self,
        snapshot: &Snapshot,
        row: &mut Row,
        visit: &mut dyn FnMut(RowId, &mut Row) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        self.scan_through(None, snapshot, row, visit)
    }

    /// Returns the ring that a sequential scan of this heap uses, if the heap is large.
    ///
    /// Follows `initscan` in `access/heap/heapam.c`.
    #[doc(alias = "initscan")]
    pub fn scan_ring(&self) -> Result<Option<Ring>> {
        Ok(self.backend.buffers.bulk_read_ring(self.backend.blocks(self.files.rows)?))
    }

    /// Calls `visit` for each row that the snapshot sees. A page's visible rows are copied out
    /// first, so `visit` runs with no content lock or pin held.
    ///
    /// Follows `heapgettup_pagemode` and `heap_prepare_pagescan` in `access/heap/heapam.c`.
    #[doc(alias = "heapgettup_pagemode")]
    #[doc(alias = "heap_prepare_pagescan")]
    pub fn scan_through(
        &self,
        ring: Option<&Ring>,
        snapshot: &Snapshot,
        row: &mut Row,
        visit: &mut dyn FnMut(RowId, &mut Row) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let (mut found, mut words) = (Vec::new(), Vec::new());
        for block in (0..self.backend.blocks(self.files.rows)?).map(Block) {
            let (buffers, id) = (&self.backend.buffers, self.page_id(block));
            let mut copy_out =
                |page: Page<'_, C>, hints: Option<Hints<'_, C>>| -> Result<_, Stop> {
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
                };
            let prunable = match buffers.read_unpinned(id, |page| copy_out(page, None).ok()) {
                Some(prunable) => prunable,
                None => self
                    .prune_pinned(buffers.pin_through(id, ring)?, 0, snapshot)?
                    .read_and_unpin(|page, hints| copy_out(page, Some(hints)))
                    .map(|_| None)
                    .map_err(|stop| buffers.explain(id, stop))?,
            };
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
