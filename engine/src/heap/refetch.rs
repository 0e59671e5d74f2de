//! Reading a tuple again by its TID, as a trigger does.

use latchlab_cpu::Cpu;

use super::page::HeapPage;
use super::{Heap, VANISHED};
use crate::buffer::{Pin, Stop};
use crate::error::Result;
use crate::row::Row;
use crate::storage::RowId;
use crate::txn::Snapshot;

/// A tuple whose page stays pinned, as it does for a tuple slot of PostgreSQL's.
pub struct PinnedTuple<'a, C: Cpu> {
    heap: Heap<'a, C>,
    pin: Pin<'a, C>,
    id: RowId,
    /// Whether the caller's own transaction inserted the tuple.
    pub is_own_insert: bool,
}

impl<'a, C: Cpu> Heap<'a, C> {
    /// Copies the tuple at `id` into `row`. The caller's transaction must have inserted, updated or
    /// deleted the tuple, so that it cannot have been pruned.
    pub fn refetch(&self, id: RowId, row: &mut Row) -> Result<PinnedTuple<'a, C>> {
        let (buffers, page) = (&self.backend.buffers, self.page_id(id.block()));
        let pin = buffers.pin(page)?;
        let xmin = pin.shared(|page, _| -> Result<_, Stop> {
            let tuple = HeapPage(page).tuple(id.slot())?.ok_or(VANISHED)?;
            tuple.copy_to(row);
            Ok(tuple.header().xmin)
        });
        let is_own_insert =
            self.backend.txn.is_own(xmin.map_err(|stop| buffers.explain(page, stop))?);
        let heap = Heap { backend: self.backend, files: self.files };
        Ok(PinnedTuple { heap, pin, id, is_own_insert })
    }

    /// Whether the snapshot sees the tuple at `id`, which a newer snapshot of the caller's sees.
    pub fn is_visible_to(&self, id: RowId, snapshot: &Snapshot) -> Result<bool> {
        self.is_visible_under(self.backend.buffers.pin(self.page_id(id.block()))?, id, snapshot)
    }

    fn is_visible_under(&self, pin: Pin<'_, C>, id: RowId, snapshot: &Snapshot) -> Result<bool> {
        let is_visible = pin.read_and_unpin(|page, hints| -> Result<_, Stop> {
            let Some(tuple) = HeapPage(page).tuple(id.slot())? else { return Ok(false) };
            self.is_visible(&tuple, tuple.header(), snapshot, Some(hints))
        });
        is_visible.map_err(|stop| self.backend.buffers.explain(self.page_id(id.block()), stop))
    }
}

impl<C: Cpu> PinnedTuple<'_, C> {
    /// Whether the snapshot sees the tuple.
    ///
    /// Follows `heapam_tuple_satisfies_snapshot` in `access/heap/heapam_handler.c`.
    #[doc(alias = "heapam_tuple_satisfies_snapshot")]
    pub fn satisfies_snapshot(self, snapshot: &Snapshot) -> Result<bool> {
        self.heap.is_visible_under(self.pin, self.id, snapshot)
    }
}
