//! Inserting tuples, and PostgreSQL's search for a page with room: the client's target block, then
//! the pages that the client added for itself, then the free space map, then a new page.

use std::ops::Range;

use latchlab_cpu::Cpu;

use super::batch::{BatchKind, Demand};
use super::page::{self, HeapPage, MAX_LINE_POINTERS, rows_per_page, tuple_bytes};
use super::tuple::TupleHeader;
use super::{Heap, PruningKind};
use crate::buffer::{Exclusive, Pin, Ring};
use crate::error::Result;
use crate::storage::{Block, RowId, Xid};

/// Where a client last inserted into one heap.
#[derive(Clone, Default)]
pub struct Target {
    block: Option<Block>,
    /// The blocks that the client added in bulk and has not used yet.
    reserved: Range<u32>,
    /// The pages that the current `COPY` has added so far.
    copied_pages: u32,
}

impl Target {
    /// Forgets what PostgreSQL keeps in the `BulkInsertState` of one `COPY`. The target block stays,
    /// and so does a private extent, which no other client could find.
    ///
    /// Follows `GetBulkInsertState` in `access/heap/heapam.c`.
    #[doc(alias = "GetBulkInsertState")]
    pub fn begin_copy(&mut self, batch: BatchKind) {
        self.copied_pages = 0;
        if batch != BatchKind::Private {
            self.reserved = 0..0;
        }
    }
}

/// How a statement finds and adds pages.
#[derive(Clone, Copy)]
pub struct InsertMethod<'a> {
    pub batch: BatchKind,
    pub use_fsm: bool,
    /// How an update finds room on the old tuple's page.
    pub pruning: PruningKind,
    /// The ring of buffers of a `COPY`. With a ring, each extension is also at least as large as
    /// the statement's earlier ones together, up to the variant's limit.
    pub ring: Option<&'a Ring>,
}

impl<'a, C: Cpu> Heap<'a, C> {
    /// Inserts one row with `xid` as its `xmin`, and returns its row id.
    ///
    /// Follows `heap_insert` in `access/heap/heapam.c`.
    #[doc(alias = "heap_insert")]
    pub fn insert(
        &self,
        xid: Xid,
        row: &[u64],
        method: InsertMethod<'_>,
        target: &mut Target,
    ) -> Result<RowId> {
        let mut demand = Demand { method, bytes: tuple_bytes(row.len()), pages: 1, added: 0 };
        loop {
            let locked = self.page_with_room(&mut demand, target, None)?;
            self.clear_all_visible(&locked)?;
            let added = self.backend.buffers.modify([&locked], |[edit]| {
                page::add_tuple(edit, TupleHeader::inserted_by(xid), row)
            })?;
            if let Some(offset) = added {
                return Ok(RowId::new(locked.block(), offset));
            }
        }
    }

    /// Inserts `count` rows, filling each page under one content lock. After each page, with no
    /// content lock held, calls `placed` with the block and the offsets of the new tuples.
    ///
    /// Follows `heap_multi_insert` in `access/heap/heapam.c`.
    #[doc(alias = "heap_multi_insert")]
    pub fn insert_many<'r>(
        &self,
        xid: Xid,
        (count, row): (usize, impl Fn(usize) -> &'r [u64]),
        method: InsertMethod<'_>,
        target: &mut Target,
        mut placed: impl FnMut(Block, &[u16]) -> Result<()>,
    ) -> Result<()> {
        let header = TupleHeader::inserted_by(xid);
        let mut demand = Demand { method, bytes: 0, pages: 0, added: target.copied_pages };
        let (mut next, mut last_page, mut offsets) = (0, None, [0; MAX_LINE_POINTERS]);
        while next < count {
            demand.bytes = tuple_bytes(row(next).len());
            demand.pages = (count - next)
                .div_ceil(rows_per_page(row(next).len()))
                .try_into()
                .unwrap_or(u32::MAX);
            let (locked, mut added) =
                (self.page_with_room(&mut demand, target, last_page.take())?, 0);
            self.clear_all_visible(&locked)?;
            self.backend.buffers.modify([&locked], |[edit]| {
                page::add_tuples(edit, header, (next..count).map(&row), |offset| {
                    offsets[added] = offset;
                    added += 1;
                });
            })?;
            let block = locked.block();
            last_page = Some(locked.unlock());
            placed(block, &offsets[..added])?;
            next += added;
        }
        target.copied_pages = demand.added;
        Ok(())
    }

    /// Returns a page with room for the new version of an updated row, locked exclusively.
    pub(super) fn page_for_row(
        &self,
        row: &[u64],
        method: InsertMethod<'_>,
        target: &mut Target,
    ) -> Result<Exclusive<'a, C>> {
        let mut demand = Demand { method, bytes: tuple_bytes(row.len()), pages: 1, added: 0 };
        self.page_with_room(&mut demand, target, None)
    }

    /// Returns a page with room for the next tuple, locked exclusively, and extends the heap if no
    /// page has room. `pinned` is the target block, if the caller has kept its pin.
    ///
    /// Follows `RelationGetBufferForTuple` in `access/heap/hio.c`.
    #[doc(alias = "RelationGetBufferForTuple")]
    fn page_with_room(
        &self,
        demand: &mut Demand<'_>,
        target: &mut Target,
        pinned: Option<Pin<'a, C>>,
    ) -> Result<Exclusive<'a, C>> {
        let InsertMethod { batch, use_fsm, ring, .. } = demand.method;
        let (buffers, map) = (&self.backend.buffers, self.free_space());
        // The heap may have been truncated since the target block and the reserved blocks were
        // noted.
        let exists = |block: &Block| {
            self.backend.blocks(self.files.rows).is_ok_and(|blocks| block.0 < blocks)
        };
        let pin = |block: Option<Block>| {
            block.map(|block| buffers.pin_through(self.page_id(block), ring)).transpose()
        };

        let mut candidate = match (pinned, target.block.filter(exists)) {
            (Some(pinned), _) => Some(pinned),
            (None, Some(block)) => pin(Some(block))?,
            (None, None) => {
                let listed = if use_fsm { map.find(demand.bytes)? } else { None };
                pin(listed.or(self.backend.blocks(self.files.rows)?.checked_sub(1).map(Block)))?
            }
        };
        loop {
            let locked = match candidate {
                Some(pinned) => pinned.exclusive(),
                None => batch.extend(self, demand, &mut target.reserved)?,
            };
            let (block, free) = (locked.block(), HeapPage(locked.page()).free_bytes());
            if free >= demand.bytes {
                target.block = Some(block);
                return Ok(locked);
            }
            drop(locked);
            let reserved = target.reserved.next().map(Block).filter(exists);
            candidate = pin(match (reserved, use_fsm) {
                (Some(_), true) => map.record(block, free).map(|()| reserved)?,
                (None, true) => map.record_and_find(block, free, demand.bytes)?,
                (_, false) => reserved,
            })?;
        }
    }
}
