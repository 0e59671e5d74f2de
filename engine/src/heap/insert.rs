//! Inserting rows, and PostgreSQL's search for a page with room: the client's last page, then pages
//! that it added for itself, then the free space map, then a new page.

use std::ops::Range;

use latchlab_cpu::Cpu;

use super::batch::{BatchKind, Demand};
use super::page::{self, HeapPage, MAX_SLOTS, rows_per_page, tuple_bytes};
use super::tuple::Header;
use super::{Heap, PruningKind};
use crate::buffer::{Exclusive, Pin, Ring};
use crate::error::Result;
use crate::storage::{Block, RowId, Xid};

/// Where a client last inserted into one heap.
#[derive(Clone, Default)]
pub struct Target {
    block: Option<Block>,
    /// Pages that it added in bulk and has not reached. PostgreSQL forgets these after each `COPY`.
    reserved: Range<u32>,
}

/// How a statement finds and adds pages.
#[derive(Clone, Copy)]
pub struct InsertMethod<'a> {
    pub batch: BatchKind,
    pub use_fsm: bool,
    /// For an update.
    pub pruning: PruningKind,
    /// A `COPY` goes through a ring, and grows its batches as it goes.
    pub ring: Option<&'a Ring>,
}

impl<'a, C: Cpu> Heap<'a, C> {
    pub fn insert(
        &self,
        xid: Xid,
        row: &[u64],
        method: InsertMethod<'_>,
        target: &mut Target,
    ) -> Result<RowId> {
        let mut demand = Demand { method, bytes: tuple_bytes(row.len()), pages: 1, added: 0 };
        loop {
            let latch = self.page_with_room(&mut demand, target, None)?;
            let added = self
                .backend
                .buffers
                .modify([&latch], |[edit]| page::add_tuple(edit, Header::inserted_by(xid), row))?;
            if let Some(slot) = added {
                return Ok(RowId::new(latch.block(), slot));
            }
        }
    }

    /// Inserts `count` rows, filling each page under one latch. After each page, with no latch
    /// held, `placed` hears where its rows went.
    pub fn insert_many<'r>(
        &self,
        xid: Xid,
        (count, row): (usize, impl Fn(usize) -> &'r [u64]),
        method: InsertMethod<'_>,
        target: &mut Target,
        mut placed: impl FnMut(Block, &[u16]) -> Result<()>,
    ) -> Result<()> {
        let header = Header::inserted_by(xid);
        let mut demand = Demand { method, bytes: 0, pages: 0, added: 0 };
        let (mut next, mut last_page, mut slots) = (0, None, [0; MAX_SLOTS]);
        while next < count {
            demand.bytes = tuple_bytes(row(next).len());
            demand.pages = (count - next)
                .div_ceil(rows_per_page(row(next).len()))
                .try_into()
                .unwrap_or(u32::MAX);
            let (latch, mut added) =
                (self.page_with_room(&mut demand, target, last_page.take())?, 0);
            self.backend.buffers.modify([&latch], |[edit]| {
                page::add_tuples(edit, header, (next..count).map(&row), |slot| {
                    slots[added] = slot;
                    added += 1;
                });
            })?;
            let block = latch.block();
            last_page = Some(latch.unlatch());
            placed(block, &slots[..added])?;
            next += added;
        }
        Ok(())
    }

    /// `pinned` is the target page, if the caller has kept it.
    fn page_with_room(
        &self,
        demand: &mut Demand<'_>,
        target: &mut Target,
        pinned: Option<Pin<'a, C>>,
    ) -> Result<Exclusive<'a, C>> {
        let InsertMethod { batch, use_fsm, ring, .. } = demand.method;
        let (buffers, map) = (&self.backend.buffers, self.free_space());
        // The heap may have been emptied since the hints were made.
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
            let latch = match candidate {
                Some(pinned) => pinned.exclusive(),
                None => batch.extend(self, demand, &mut target.reserved)?,
            };
            let (block, free) = (latch.block(), HeapPage(latch.page()).free_bytes());
            if free >= demand.bytes {
                target.block = Some(block);
                return Ok(latch);
            }
            drop(latch);
            let reserved = target.reserved.next().map(Block).filter(exists);
            candidate = pin(match (reserved, use_fsm) {
                (Some(_), true) => map.record(block, free).map(|()| reserved)?,
                (None, true) => map.record_and_find(block, free, demand.bytes)?,
                (_, false) => reserved,
            })?;
        }
    }
}
