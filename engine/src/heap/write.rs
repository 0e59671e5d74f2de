//! Locking, deleting and updating one version of a row.
//!
//! A row's lock is its `xmax`, so it is always exclusive. One who finds it taken queues on
//! `Lock:tuple`, and at the head of that queue waits for the holder's `Lock:transactionid`.

use latchlab_cpu::Cpu;

use super::insert::{InsertMethod, Target};
use super::page::{self, HeapPage};
use super::tuple::{HEAP_ONLY, HOT_UPDATED, Header, LOCK_ONLY, MOVED, Tuple};
use super::visibility::{Party, Standing};
use super::{Heap, VANISHED};
use crate::buffer::{Exclusive, PageEdit};
use crate::error::Result;
use crate::lock::{LockMode, LockTag};
use crate::storage::{RowId, Xid};
use crate::txn::Snapshot;

/// Why a version can no longer be changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    /// A transaction that has committed made this next version.
    Updated(RowId),
    Deleted,
    /// It was updated into another partition.
    Moved,
    /// The caller's own transaction ended it.
    ByUs,
    /// It may be current, but another transaction holds it and the caller will not wait.
    Busy,
}

/// A version that nobody else has a claim on, with its page latched.
pub struct Claim<'h, 'a, C: Cpu> {
    heap: &'h Heap<'a, C>,
    latch: Exclusive<'a, C>,
    id: RowId,
    header: Header,
    /// The part of the caller's transaction that has locked it already.
    pub locker: Option<Xid>,
}

/// Where an update put the new version.
pub struct NewVersion {
    pub id: RowId,
    /// The old version's index entries serve for it.
    pub is_hot: bool,
    /// Ended versions that only vacuum is sure to come back for.
    pub garbage: u32,
}

impl<'a, C: Cpu> Heap<'a, C> {
    fn latched_tuple<'l>(&self, latch: &'l Exclusive<'a, C>, id: RowId) -> Result<Tuple<'l, C>> {
        let tuple = HeapPage(latch.page()).tuple(id.slot()).and_then(|tuple| tuple.ok_or(VANISHED));
        tuple.map_err(|damage| self.backend.buffers.explain(self.page_id(id.block()), damage))
    }

    /// Waits until no other running transaction holds a version. The snapshot must see it, or one
    /// that it succeeds: then it cannot have been pruned.
    pub fn claim(
        &self,
        id: RowId,
        snapshot: &Snapshot,
        waits: bool,
    ) -> Result<Result<Claim<'_, 'a, C>, Ended>> {
        let (txn, cx) = (&self.backend.txn, self.backend.cx());
        let (mut pin, mut turn) = (self.backend.buffers.pin(self.page_id(id.block()))?, None);
        loop {
            let latch = pin.exclusive();
            self.vouch_for_latched(|| latch.page().lsn(), snapshot)?;
            let tuple = self.latched_tuple(&latch, id)?;
            let header = tuple.header();
            let holder = match header.xmax {
                Xid::NONE => Standing::Aborted,
                _ => self.standing(&tuple, Party::xmax(header), snapshot, latch.hints())?,
            };
            let locker = match (holder, header.has(LOCK_ONLY)) {
                (Standing::Running, _) if !waits => return Ok(Err(Ended::Busy)),
                (Standing::Running, _) => {
                    // Giving up the pin leaves the pool to those who can use it.
                    drop(latch);
                    if turn.is_none() {
                        turn = Some(txn.locks.hold(
                            cx,
                            LockTag::Tuple(self.files.rows, id),
                            LockMode::Exclusive,
                        )?);
                    }
                    txn.wait_for(cx, snapshot, header.xmax)?;
                    pin = self.backend.buffers.pin(self.page_id(id.block()))?;
                    continue;
                }
                (Standing::Own, false) => return Ok(Err(Ended::ByUs)),
                (Standing::Committed, false) if header.has(MOVED) => return Ok(Err(Ended::Moved)),
                (Standing::Committed, false) => {
                    return Ok(Err(header.next().map_or(Ended::Deleted, Ended::Updated)));
                }
                (Standing::Own, true) => Some(header.xmax),
                (Standing::Committed | Standing::Aborted, _) => None,
            };
            // The next in the queue will stop at the latch, and then find our id.
            return Ok(Ok(Claim { heap: self, latch, id, header, locker }));
        }
    }

    /// Gives a version back to the part of the transaction that locked it, before the
    /// subtransaction that then ended it rolls back. PostgreSQL keeps both ids, in a multixact.
    pub fn restore_lock(&self, id: RowId, locker: Xid) -> Result<()> {
        self.rewrite_header(id, |header| header.claimed_by(locker, RowId::NONE).with(LOCK_ONLY))
    }

    /// Changes the header of a version that the caller's transaction holds.
    fn rewrite_header(&self, id: RowId, change: impl FnOnce(Header) -> Header) -> Result<()> {
        let latch = self.backend.buffers.pin(self.page_id(id.block()))?.exclusive();
        let tuple = self.latched_tuple(&latch, id)?;
        self.backend
            .buffers
            .modify([&latch], |[edit]| tuple.set_header(edit, change(tuple.header())))
    }
}

impl<C: Cpu> Claim<'_, '_, C> {
    /// `change` returns the version's new header.
    fn edit<T>(&self, change: impl FnOnce(&mut PageEdit<'_, C>) -> (Header, T)) -> Result<T> {
        let tuple = self.heap.latched_tuple(&self.latch, self.id)?;
        self.heap.backend.buffers.modify([&self.latch], |[edit]| {
            let (header, value) = change(edit);
            tuple.set_header(edit, header);
            value
        })
    }

    /// A row that the transaction holds already costs it no further id.
    pub fn lock(self) -> Result<()> {
        if self.locker.is_some() {
            return Ok(());
        }
        let xid = self.heap.backend.writer_xid()?;
        self.edit(|_| (self.header.claimed_by(xid, RowId::NONE).with(LOCK_ONLY), ()))
    }

    /// `moved` says that the row lives on in another partition.
    pub fn delete(self, xid: Xid, moved: bool) -> Result<()> {
        self.edit(|edit| {
            page::note_ended(edit, xid, false);
            (self.header.claimed_by(xid, RowId::NONE).with(if moved { MOVED } else { 0 }), ())
        })
    }

    /// Puts the new version on the same page if it fits, and makes it heap-only if `same_keys`.
    pub fn update(
        self,
        xid: Xid,
        row: &[u64],
        same_keys: bool,
        (method, target): (InsertMethod<'_>, &mut Target),
        snapshot: &Snapshot,
    ) -> Result<NewVersion> {
        let room = method.pruning.make_room(self.heap, &self.latch, row.len(), snapshot)?;
        let (new_flags, old_flags) = if same_keys { (HEAP_ONLY, HOT_UPDATED) } else { (0, 0) };
        let had_garbage = HeapPage(self.latch.page()).prune_xid().is_some();
        let beside = self.edit(|edit| {
            let new = Header::inserted_by(xid).with(new_flags);
            let slot = match room.spare {
                Some(spare) => Some(page::replace_tuple(edit, (spare, self.id.slot()), new, row)),
                None => page::add_tuple(edit, new, row),
            };
            if room.offers_spare && room.spare.is_none() {
                page::note_spare(edit, self.id.slot());
            }
            page::note_ended(edit, xid, slot.is_none());
            let id = slot.map(|slot| RowId::new(self.id.block(), slot));
            let header = self.header.claimed_by(xid, id.unwrap_or(RowId::NONE));
            (header.with(if id.is_some() { old_flags } else { 0 }), id)
        })?;
        if let Some(id) = beside {
            return Ok(NewVersion { id, is_hot: same_keys, garbage: (!same_keys).into() });
        }
        // It looks deleted for now, but nobody follows its link until we commit.
        let Self { heap, latch, id: old, .. } = self;
        let garbage = if had_garbage { count_ended(&HeapPage(latch.page())) } else { 1 };
        drop(latch);
        let id = heap.insert(xid, row, method, target)?;
        heap.rewrite_header(old, |header| header.claimed_by(xid, id))?;
        Ok(NewVersion { id, is_hot: false, garbage })
    }
}

fn count_ended<C: Cpu>(page: &HeapPage<'_, C>) -> u32 {
    let tuples = page.slots().filter_map(|slot| page.tuple(slot).ok().flatten());
    tuples.filter(|tuple| tuple.header().ender().is_some()).count() as u32
}
