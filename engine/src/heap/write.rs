//! Deleting and updating one tuple.
//!
//! A delete, or an update that changes a unique key, needs the row in the mode `FOR UPDATE`. Any
//! other update needs only `FOR NO KEY UPDATE`, and so does not wait for key-share lockers.

use latchlab_cpu::Cpu;

use super::Heap;
use super::insert::{InsertMethod, Target};
use super::page::{self, HeapPage, tuple_bytes};
use super::pruning::UpdateRoom;
use super::tuple::{HEAP_ONLY, HOT_UPDATED, MOVED, RowLockMode, TupleHeader, Xmax};
use super::visibility::{TmFailure, TmResult};
use crate::buffer::{Exclusive, PageEdit, Pin};
use crate::error::Result;
use crate::storage::{RowId, Xid};
use crate::txn::Snapshot;

/// A tuple that the caller may delete or update. No running transaction holds the tuple in a mode
/// that conflicts with `mode`, and the page's content lock is held exclusively.
pub struct AcquiredTuple<'h, 'a, C: Cpu> {
    heap: &'h Heap<'a, C>,
    locked: Exclusive<'a, C>,
    id: RowId,
    /// The tuple's header, with no `xmax` if all the holders are known to have ended.
    header: TupleHeader,
    mode: RowLockMode,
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
    /// Waits until no running transaction holds a tuple in a mode that conflicts with `mode`, and
    /// returns with the page's content lock held. PostgreSQL's `heap_update` and `heap_delete` each
    /// begin so. The snapshot must see this tuple or an earlier version of the row, so that the
    /// tuple cannot have been pruned.
    #[inline]
    pub fn acquire_tuple(
        &self,
        id: RowId,
        mode: RowLockMode,
        snapshot: &Snapshot,
    ) -> Result<Result<AcquiredTuple<'_, 'a, C>, TmFailure>> {
        let locked = self.backend.buffers.pin(self.page_id(id.block()))?.exclusive();
        self.test_locked_page_for_old_snapshot(|| locked.page().lsn(), snapshot)?;
        if mode == RowLockMode::NoKeyUpdate {
            // A key-share locker may put this transaction in a multixact.
            self.backend.txn.set_oldest_member(self.backend.cx());
        }
        let header = self.tuple_under_lock(&locked, id)?.header();
        if header.xmax().is_none() {
            return Ok(Ok(AcquiredTuple { heap: self, locked, id, header, mode }));
        }
        self.acquire_from_holders(locked, id, mode, snapshot)
    }

    #[inline(never)]
    fn acquire_from_holders(
        &self,
        mut locked: Exclusive<'a, C>,
        id: RowId,
        mode: RowLockMode,
        snapshot: &Snapshot,
    ) -> Result<Result<AcquiredTuple<'_, 'a, C>, TmFailure>> {
        let mut tuple_lock = None;
        let header = loop {
            let header = match self.examine(&locked, id, snapshot)? {
                (header, TmResult::Free) => break header.without_xmax(),
                (header, TmResult::BeingModified) => header,
                (_, TmResult::Failed(failure)) => {
                    drop(locked);
                    return Ok(Err(failure));
                }
            };
            let holders = self.holders(header)?;
            if !self.is_blocked(&holders, mode, snapshot)? {
                break header;
            }
            let pin = locked.unlock();
            self.wait_in_turn(id, &holders, mode, &mut tuple_lock, snapshot)?;
            locked = self.lock_after_wait(pin, (id, header), snapshot)?;
        };
        // Returning releases the tuple lock. The next client in its queue then waits for the
        // content lock, and finds this transaction in `xmax`.
        Ok(Ok(AcquiredTuple { heap: self, locked, id, header, mode }))
    }

    /// Returns the `xmax` of a tuple that `xid` updates, and the `xmax` of the new version.
    #[inline(always)]
    fn xmaxes_for_update(
        &self,
        header: TupleHeader,
        (xid, mode): (Xid, RowLockMode),
        snapshot: &Snapshot,
    ) -> Result<(Xmax, Xmax)> {
        if header.xmax().is_none() {
            return Ok((Xmax::single(xid, mode, true), Xmax::NONE));
        }
        self.xmaxes_with_lockers(header, (xid, mode), snapshot)
    }

    /// The new version inherits the old tuple's lockers. The updater's own locks need not go with
    /// them, because the old tuple keeps rivals away until the updater ends. PostgreSQL copies those
    /// locks all the same, and `row_lock_shortcuts` does not.
    #[inline(never)]
    fn xmaxes_with_lockers(
        &self,
        header: TupleHeader,
        (xid, mode): (Xid, RowLockMode),
        snapshot: &Snapshot,
    ) -> Result<(Xmax, Xmax)> {
        let (backend, lockers) = (self.backend, self.surviving_holders(header, snapshot)?);
        let is_needless = |xid| backend.row_lock_shortcuts && backend.txn.is_own(xid);
        let inherited = match header.xmax().multixact() {
            _ if lockers.members.iter().all(|locker| is_needless(locker.xid)) => Xmax::NONE,
            Some(multi) => Xmax::multi(multi, header.xmax().mode(), false),
            None => Xmax::single(header.xmax().xid(), RowLockMode::KeyShare, false),
        };
        Ok((self.add_holder(lockers, xid, mode, true)?, inherited))
    }
}

impl<'a, C: Cpu> AcquiredTuple<'_, 'a, C> {
    /// Deletes the tuple. `moved` says that the row lives on in another partition.
    ///
    /// Follows `heap_delete` in `access/heap/heapam.c`.
    #[doc(alias = "heap_delete")]
    pub fn delete(self, xid: Xid, moved: bool, snapshot: &Snapshot) -> Result<()> {
        let Self { heap, locked, id, header, mode } = &self;
        heap.backend.txn.set_oldest_member(heap.backend.cx());
        let xmax = heap.xmax_with(*header, (xid, *mode, true), snapshot)?;
        let header = header.with_xmax(xmax, RowId::NONE).with(if moved { MOVED } else { 0 });
        let tuple = heap.tuple_under_lock(locked, *id)?;
        heap.clear_all_visible(locked)?;
        heap.backend.buffers.modify([locked], |[edit]| {
            page::set_prunable(edit, xid, false);
            tuple.set_header(edit, header);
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
        self.heap.clear_all_visible(&self.locked)?;
        let room = method.pruning.make_room(self.heap, &self.locked, row.len(), snapshot)?;
        if (room.spare.is_some() || has_room(&self.locked, row))
            && let Some(new) = self.update_in_page(xid, (row, same_keys), room, snapshot)?
        {
            return Ok(new);
        }
        self.update_elsewhere(xid, (row, same_keys), room, (method, target), snapshot)
    }

    /// Puts the new tuple on the old tuple's page, or returns `None` if it does not fit.
    #[inline(always)]
    fn update_in_page(
        &self,
        xid: Xid,
        (row, same_keys): (&[u64], bool),
        room: UpdateRoom,
        snapshot: &Snapshot,
    ) -> Result<Option<NewVersion>> {
        let &Self { heap, id: old, header, mode, .. } = self;
        let (xmax, inherited) = heap.xmaxes_for_update(header, (xid, mode), snapshot)?;
        let (new_flags, old_flags) = if same_keys { (HEAP_ONLY, HOT_UPDATED) } else { (0, 0) };
        let tuple = heap.tuple_under_lock(&self.locked, old)?;
        let id = heap.backend.buffers.modify([&self.locked], |[edit]| {
            let new = TupleHeader::new_version(xid, inherited).with(new_flags);
            let offset = match room.spare {
                Some(spare) => page::replace_tuple(edit, (spare, old.slot()), new, row),
                None => page::add_tuple(edit, new, row)?,
            };
            note_update(edit, (xid, old), room, false);
            let id = RowId::new(old.block(), offset);
            tuple.set_header(edit, header.with_xmax(xmax, id).with(old_flags));
            Some(id)
        })?;
        Ok(id.map(|id| NewVersion { id, is_hot: same_keys, garbage: (!same_keys).into() }))
    }

    /// Puts the new tuple on whichever page has room. The search needs the old page unlocked, so
    /// the tuple is first locked in a WAL record of its own. One more record then changes both
    /// pages.
    #[inline(never)]
    fn update_elsewhere(
        self,
        xid: Xid,
        (row, same_keys): (&[u64], bool),
        room: UpdateRoom,
        (method, target): (InsertMethod<'_>, &mut Target),
        snapshot: &Snapshot,
    ) -> Result<NewVersion> {
        let Self { heap, locked, id: old, header: before, mode } = self;
        let buffers = &heap.backend.buffers;
        let lock = heap.xmax_with(before, (xid, mode, false), snapshot)?;
        let tuple = heap.tuple_under_lock(&locked, old)?;
        buffers.modify([&locked], |[edit]| {
            tuple.set_header(edit, before.with_xmax(lock, RowId::NONE));
        })?;
        let had_garbage = HeapPage(locked.page()).prune_xid().is_some();
        let mut pin = locked.unlock();
        loop {
            let found = heap.page_for_row(row, method, target)?;
            let (locked, other) = match found.block() == old.block() {
                true => (found, None),
                false => lock_both(pin, found),
            };
            // While the page was unlocked, vacuum may have found it all-visible, and key-share
            // lockers may have joined.
            heap.clear_all_visible(&locked)?;
            let now = heap.tuple_under_lock(&locked, old)?.header();
            let header = if now.xmax() == lock { before } else { now };
            let acquired = Self { heap, locked, id: old, header, mode };
            let new = match other {
                None => acquired.update_in_page(xid, (row, same_keys), room, snapshot)?,
                Some(other) => acquired.update_to(&other, xid, row, room, snapshot)?.map(|id| {
                    let page = HeapPage(acquired.locked.page());
                    let garbage = if had_garbage { count_superseded(&page) } else { 1 };
                    NewVersion { id, is_hot: false, garbage }
                }),
            };
            match new {
                Some(new) => return Ok(new),
                None => pin = acquired.locked.unlock(),
            }
        }
    }

    /// Puts the new tuple on the page `other`, or returns `None` if it does not fit.
    fn update_to(
        &self,
        other: &Exclusive<'a, C>,
        xid: Xid,
        row: &[u64],
        room: UpdateRoom,
        snapshot: &Snapshot,
    ) -> Result<Option<RowId>> {
        let &Self { heap, id: old, header, mode, .. } = self;
        if !has_room(other, row) {
            return Ok(None);
        }
        let (xmax, inherited) = heap.xmaxes_for_update(header, (xid, mode), snapshot)?;
        let tuple = heap.tuple_under_lock(&self.locked, old)?;
        heap.clear_all_visible(other)?;
        heap.backend.buffers.modify([&self.locked, other], |[old_page, new_page]| {
            let offset = page::add_tuple(new_page, TupleHeader::new_version(xid, inherited), row)?;
            note_update(old_page, (xid, old), room, true);
            let id = RowId::new(other.block(), offset);
            tuple.set_header(old_page, header.with_xmax(xmax, id));
            Some(id)
        })
    }
}

#[inline(always)]
fn has_room<C: Cpu>(locked: &Exclusive<'_, C>, row: &[u64]) -> bool {
    HeapPage(locked.page()).free_bytes() >= tuple_bytes(row.len())
}

/// Notes in a page's header that `xid` has updated the tuple `old`, which can later be pruned.
#[inline(always)]
fn note_update<C: Cpu>(
    edit: &mut PageEdit<'_, C>,
    (xid, old): (Xid, RowId),
    room: UpdateRoom,
    is_full: bool,
) {
    if room.offers_spare && room.spare.is_none() {
        page::note_spare(edit, old.slot());
    }
    page::set_prunable(edit, xid, is_full);
}

/// Locks the old tuple's page as well as the new tuple's, and returns them in that order. A client
/// may wait for a second heap page only if its block is the higher, so `new` may have to be
/// unlocked for a moment.
fn lock_both<'a, C: Cpu>(
    old: Pin<'a, C>,
    new: Exclusive<'a, C>,
) -> (Exclusive<'a, C>, Option<Exclusive<'a, C>>) {
    if new.block() < old.id().block() {
        return (old.exclusive(), Some(new));
    }
    match old.try_exclusive() {
        Ok(old) => (old, Some(new)),
        Err(old) => {
            let new = new.unlock();
            (old.exclusive(), Some(new.exclusive()))
        }
    }
}

/// Counts the page's tuples that have been updated or deleted.
fn count_superseded<C: Cpu>(page: &HeapPage<'_, C>) -> u32 {
    let tuples = page.offsets().filter_map(|offset| page.tuple(offset).ok().flatten());
    tuples.filter(|tuple| tuple.header().is_superseded()).count() as u32
}
