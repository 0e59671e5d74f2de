//! Locking, deleting and updating one tuple.
//!
//! A row lock is the tuple's `xmax`, so it is always exclusive. A client that finds the tuple
//! locked queues on `Lock:tuple`. At the head of that queue it waits for the holder's
//! `Lock:transactionid`.

use latchlab_cpu::Cpu;

use super::insert::{InsertMethod, Target};
use super::page::{self, HeapPage};
use super::tuple::{HEAP_ONLY, HOT_UPDATED, LOCK_ONLY, MOVED, Tuple, TupleHeader};
use super::visibility::{TupleXid, TupleXidStatus};
use super::{Heap, VANISHED};
use crate::buffer::{Exclusive, PageEdit};
use crate::error::Result;
use crate::lock::{LockMode, LockTag};
use crate::storage::{RowId, Xid};
use crate::txn::Snapshot;

/// Why a tuple cannot be changed: the failures among PostgreSQL's `TM_Result`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TmFailure {
    /// A committed transaction updated the tuple, and this is the next version.
    Updated(RowId),
    Deleted,
    /// A committed transaction updated the row into another partition.
    Moved,
    /// The caller's own transaction has already updated or deleted the tuple.
    SelfModified,
    /// Another running transaction holds the tuple, and the caller will not wait.
    WouldBlock,
}

/// A tuple that the caller may lock, delete or update. No other running transaction holds the
/// tuple, and the page's content lock is held exclusively.
pub struct AcquiredTuple<'h, 'a, C: Cpu> {
    heap: &'h Heap<'a, C>,
    locked: Exclusive<'a, C>,
    id: RowId,
    header: TupleHeader,
    /// The xid of the caller's transaction or subtransaction that has already locked the tuple.
    pub locker: Option<Xid>,
}

/// Where an update put the new version.
pub struct NewVersion {
    pub id: RowId,
    /// Whether this was a HOT update, so that the new tuple needs no index entries.
    pub is_hot: bool,
    /// How many updated or deleted tuples this update leaves that only vacuum is sure to remove.
    pub garbage: u32,
}

impl<'a, C: Cpu> Heap<'a, C> {
    fn tuple_under_lock<'l>(
        &self,
        locked: &'l Exclusive<'a, C>,
        id: RowId,
    ) -> Result<Tuple<'l, C>> {
        let tuple =
            HeapPage(locked.page()).tuple(id.slot()).and_then(|tuple| tuple.ok_or(VANISHED));
        tuple.map_err(|damage| self.backend.buffers.explain(self.page_id(id.block()), damage))
    }

    /// Waits until no other running transaction holds a tuple, and returns with the page's content
    /// lock held. PostgreSQL's `heap_update`, `heap_delete` and `heap_lock_tuple` each begin with
    /// this loop, and take their turn in it by the tuple lock. The snapshot must see this tuple or
    /// an earlier version of the row, so that the tuple cannot have been pruned.
    ///
    /// Follows `heap_acquire_tuplock` in `access/heap/heapam.c`.
    #[doc(alias = "heap_acquire_tuplock")]
    pub fn acquire_tuple(
        &self,
        id: RowId,
        snapshot: &Snapshot,
        waits: bool,
    ) -> Result<Result<AcquiredTuple<'_, 'a, C>, TmFailure>> {
        let (txn, cx) = (&self.backend.txn, self.backend.cx());
        let (mut pin, mut tuple_lock) = (self.backend.buffers.pin(self.page_id(id.block()))?, None);
        loop {
            let locked = pin.exclusive();
            self.test_locked_page_for_old_snapshot(|| locked.page().lsn(), snapshot)?;
            let tuple = self.tuple_under_lock(&locked, id)?;
            let header = tuple.header();
            let holder = match header.xmax {
                Xid::NONE => TupleXidStatus::Aborted,
                _ => self.xid_status(&tuple, TupleXid::xmax(header), snapshot, locked.hints())?,
            };
            let locker = match (holder, header.has(LOCK_ONLY)) {
                (TupleXidStatus::InProgress, _) if !waits => return Ok(Err(TmFailure::WouldBlock)),
                (TupleXidStatus::InProgress, _) => {
                    // Drop the pin with the content lock, so that other clients can use the buffer
                    // during the wait.
                    drop(locked);
                    if tuple_lock.is_none() {
                        tuple_lock = Some(txn.locks.hold(
                            cx,
                            LockTag::Tuple(self.files.rows, id),
                            LockMode::Exclusive,
                        )?);
                    }
                    txn.wait_for(cx, snapshot, header.xmax)?;
                    pin = self.backend.buffers.pin(self.page_id(id.block()))?;
                    continue;
                }
                (TupleXidStatus::Current, false) => return Ok(Err(TmFailure::SelfModified)),
                (TupleXidStatus::Committed, false) if header.has(MOVED) => {
                    return Ok(Err(TmFailure::Moved));
                }
                (TupleXidStatus::Committed, false) => {
                    return Ok(Err(header.next().map_or(TmFailure::Deleted, TmFailure::Updated)));
                }
                (TupleXidStatus::Current, true) => Some(header.xmax),
                (TupleXidStatus::Committed | TupleXidStatus::Aborted, _) => None,
            };
            // Returning releases the tuple lock. The next client in its queue then waits for the
            // content lock, and finds this transaction's xid in `xmax`.
            return Ok(Ok(AcquiredTuple { heap: self, locked, id, header, locker }));
        }
    }

    /// Makes `locker` the holder of a tuple's row lock again, before the subtransaction that later
    /// updated or deleted the tuple rolls back. PostgreSQL keeps both xids in a multixact instead.
    pub fn restore_lock(&self, id: RowId, locker: Xid) -> Result<()> {
        self.rewrite_header(id, |header| header.with_xmax(locker, RowId::NONE).with(LOCK_ONLY))
    }

    /// Changes the header of a tuple that the caller's transaction holds.
    fn rewrite_header(
        &self,
        id: RowId,
        change: impl FnOnce(TupleHeader) -> TupleHeader,
    ) -> Result<()> {
        let locked = self.backend.buffers.pin(self.page_id(id.block()))?.exclusive();
        let tuple = self.tuple_under_lock(&locked, id)?;
        self.backend
            .buffers
            .modify([&locked], |[edit]| tuple.set_header(edit, change(tuple.header())))
    }
}

impl<C: Cpu> AcquiredTuple<'_, '_, C> {
    /// Changes the page in one WAL record. `change` makes its edits and returns the tuple's new
    /// header.
    fn edit<T>(&self, change: impl FnOnce(&mut PageEdit<'_, C>) -> (TupleHeader, T)) -> Result<T> {
        let tuple = self.heap.tuple_under_lock(&self.locked, self.id)?;
        self.heap.backend.buffers.modify([&self.locked], |[edit]| {
            let (header, value) = change(edit);
            tuple.set_header(edit, header);
            value
        })
    }

    /// Locks the row by setting `xmax`. If the transaction already holds the row, does nothing, and
    /// so assigns no xid to a subtransaction.
    ///
    /// Follows `heap_lock_tuple` in `access/heap/heapam.c`.
    #[doc(alias = "heap_lock_tuple")]
    pub fn lock(self) -> Result<()> {
        if self.locker.is_some() {
            return Ok(());
        }
        let xid = self.heap.backend.writer_xid()?;
        self.edit(|_| (self.header.with_xmax(xid, RowId::NONE).with(LOCK_ONLY), ()))
    }

    /// Deletes the tuple. `moved` says that the row lives on in another partition.
    ///
    /// Follows `heap_delete` in `access/heap/heapam.c`.
    #[doc(alias = "heap_delete")]
    pub fn delete(self, xid: Xid, moved: bool) -> Result<()> {
        self.edit(|edit| {
            page::set_prunable(edit, xid, false);
            (self.header.with_xmax(xid, RowId::NONE).with(if moved { MOVED } else { 0 }), ())
        })
    }

    /// Updates the tuple. The new tuple goes on the same page if it fits, and is then heap-only if
    /// `same_keys` says that no indexed column changed.
    ///
    /// Follows `heap_update` in `access/heap/heapam.c`.
    #[doc(alias = "heap_update")]
    pub fn update(
        self,
        xid: Xid,
        row: &[u64],
        same_keys: bool,
        (method, target): (InsertMethod<'_>, &mut Target),
        snapshot: &Snapshot,
    ) -> Result<NewVersion> {
        let room = method.pruning.make_room(self.heap, &self.locked, row.len(), snapshot)?;
        let (new_flags, old_flags) = if same_keys { (HEAP_ONLY, HOT_UPDATED) } else { (0, 0) };
        let had_garbage = HeapPage(self.locked.page()).prune_xid().is_some();
        let beside = self.edit(|edit| {
            let new = TupleHeader::inserted_by(xid).with(new_flags);
            let offset = match room.spare {
                Some(spare) => Some(page::replace_tuple(edit, (spare, self.id.slot()), new, row)),
                None => page::add_tuple(edit, new, row),
            };
            if room.offers_spare && room.spare.is_none() {
                page::note_spare(edit, self.id.slot());
            }
            page::set_prunable(edit, xid, offset.is_none());
            let id = offset.map(|offset| RowId::new(self.id.block(), offset));
            let header = self.header.with_xmax(xid, id.unwrap_or(RowId::NONE));
            (header.with(if id.is_some() { old_flags } else { 0 }), id)
        })?;
        if let Some(id) = beside {
            return Ok(NewVersion { id, is_hot: same_keys, garbage: (!same_keys).into() });
        }
        // The new tuple goes on another page. Until the link is set the old tuple looks deleted,
        // which is safe because no client follows the link before this transaction commits.
        let Self { heap, locked, id: old, .. } = self;
        let garbage = if had_garbage { count_superseded(&HeapPage(locked.page())) } else { 1 };
        drop(locked);
        let id = heap.insert(xid, row, method, target)?;
        heap.rewrite_header(old, |header| header.with_xmax(xid, id))?;
        Ok(NewVersion { id, is_hot: false, garbage })
    }
}

/// Counts the page's tuples that have been updated or deleted.
fn count_superseded<C: Cpu>(page: &HeapPage<'_, C>) -> u32 {
    let tuples = page.offsets().filter_map(|offset| page.tuple(offset).ok().flatten());
    tuples.filter(|tuple| tuple.header().update_xid().is_some()).count() as u32
}
