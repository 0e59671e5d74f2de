//! Row locks: waiting for a tuple's holders, and joining them.
//!
//! A row lock is recorded in the tuple's `xmax`. A client whose mode conflicts with a holder's
//! queues on `Lock:tuple`. At the head of that queue it waits for each such holder's
//! `Lock:transactionid`.
//!
//! # Invariants
//!
//! - The running holders of a tuple do not conflict, and at most one holder has changed the tuple.
//! - A key-share lock, the only kind that an update can leave in place, covers every later version
//!   of the row. The update copies the lock to the new tuple, and a locker that comes after the
//!   update locks the later versions before the one that it sees.
//! - A client that already holds a tuple does not queue on `Lock:tuple`, because the head of that
//!   queue may be waiting for this very client.

use latchlab_cpu::Cpu;

use super::holders::{HolderState, Holders};
use super::page::HeapPage;
use super::tuple::{HOT_UPDATED, RowLockMode, Tuple, TupleHeader};
use super::visibility::{TmFailure, TmResult, TupleXid, TupleXidStatus};
use super::{Heap, VANISHED};
use crate::buffer::{Exclusive, Pin};
use crate::error::Result;
use crate::lock::{HeavyweightGuard, LockMode, LockTag};
use crate::storage::{RowId, Xid};
use crate::txn::{MultiXactMember, Snapshot};

/// How a statement locks its rows.
#[derive(Clone, Copy)]
pub struct RowLockRequest<'r> {
    pub mode: RowLockMode,
    pub waits: bool,
    /// Whether a committed update is a failure even if its mode does not conflict.
    pub needs_newest: bool,
    /// Makes room in the WAL for one more tuple's lock. It is called with no content lock held.
    pub make_log_room: &'r dyn Fn() -> Result<()>,
}

/// Returns the mode in which a client queues on `Lock:tuple`. These four modes conflict as the row
/// lock modes do, so sharers reach the head of the queue together.
fn tuple_lock_mode(mode: RowLockMode) -> LockMode {
    match mode {
        RowLockMode::KeyShare => LockMode::AccessShare,
        RowLockMode::Share => LockMode::RowShare,
        RowLockMode::NoKeyUpdate => LockMode::Exclusive,
        RowLockMode::Update => LockMode::AccessExclusive,
    }
}

impl<'a, C: Cpu> Heap<'a, C> {
    #[inline]
    pub(super) fn tuple_under_lock<'l>(
        &self,
        locked: &'l Exclusive<'a, C>,
        id: RowId,
    ) -> Result<Tuple<'l, C>> {
        let tuple =
            HeapPage(locked.page()).tuple(id.slot()).and_then(|tuple| tuple.ok_or(VANISHED));
        tuple.map_err(|damage| self.backend.buffers.explain(self.page_id(id.block()), damage))
    }

    /// Returns a tuple's header, and whether the tuple is free to be locked or changed.
    pub(super) fn examine(
        &self,
        locked: &Exclusive<'a, C>,
        id: RowId,
        snapshot: &Snapshot,
    ) -> Result<(TupleHeader, TmResult)> {
        self.test_locked_page_for_old_snapshot(|| locked.page().lsn(), snapshot)?;
        let tuple = self.tuple_under_lock(locked, id)?;
        let header = tuple.header();
        Ok((header, self.satisfies_update(&tuple, header, snapshot, locked.hints())?))
    }

    /// Locks the row of the tuple at `id`. The snapshot must see this tuple or an earlier version of
    /// the row, so that the tuple cannot have been pruned. If the transaction already holds the row
    /// in this mode or a stronger one, nothing is written, and a subtransaction gets no xid.
    ///
    /// Follows `heap_lock_tuple` in `access/heap/heapam.c`.
    #[doc(alias = "heap_lock_tuple")]
    pub fn lock_tuple(
        &self,
        id: RowId,
        request: RowLockRequest<'_>,
        snapshot: &Snapshot,
    ) -> Result<Result<(), TmFailure>> {
        let RowLockRequest { mode, waits, needs_newest, .. } = request;
        let mut tuple_lock = None;
        let mut locked = self.backend.buffers.pin(self.page_id(id.block()))?.exclusive();
        let header = loop {
            let (header, result) = self.examine(&locked, id, snapshot)?;
            match result {
                TmResult::Free => break header.without_xmax(),
                TmResult::Failed(TmFailure::Updated(_))
                    if !needs_newest && !mode.conflicts_with(header.xmax().mode()) => {}
                TmResult::Failed(failure) => return Ok(Err(failure)),
                TmResult::BeingModified => {}
            }
            let pin = locked.unlock();
            let holders = self.holders(header)?;
            let is_held = self.own_mode(&holders) >= Some(mode);
            if !is_held && self.is_blocked(&holders, mode, snapshot)? {
                if waits {
                    self.wait_in_turn(id, &holders, mode, &mut tuple_lock, snapshot)?;
                } else if !self.try_turn(id, &holders, mode, snapshot)? {
                    return Ok(Err(TmFailure::WouldBlock));
                }
                locked = self.lock_after_wait(pin, (id, header), snapshot)?;
                continue;
            }
            let updater = holders.updater().map(|member| member.xid);
            drop(holders);
            // A stronger mode gets here only if the updater has aborted.
            let later = header.next().zip(updater).filter(|_| mode == RowLockMode::KeyShare);
            if let Some(later) = later
                && let Err(failure) = self.lock_later_versions(later, request, snapshot)?
            {
                return Ok(Err(failure));
            }
            if is_held {
                return Ok(Ok(()));
            }
            // Other sharers may have joined while the page was unlocked. Only a conflicting mode or
            // another update means starting again.
            locked = pin.exclusive();
            self.test_locked_page_for_old_snapshot(|| locked.page().lsn(), snapshot)?;
            let now = self.tuple_under_lock(&locked, id)?.header();
            if now.xmax() == header.xmax()
                || !mode.conflicts_with(now.xmax().mode())
                    && self.updater(now)?.is_none_or(|new| Some(new.xid) == updater)
            {
                break now;
            }
        };
        self.record_lock(&locked, (id, header), mode, snapshot)?;
        drop(locked);
        Ok(Ok(()))
    }

    /// Adds the caller's transaction to the holders of a tuple, none of which conflicts with `mode`.
    fn record_lock(
        &self,
        locked: &Exclusive<'a, C>,
        (id, header): (RowId, TupleHeader),
        mode: RowLockMode,
        snapshot: &Snapshot,
    ) -> Result<()> {
        self.backend.txn.set_oldest_member(self.backend.cx());
        let xid = self.backend.writer_xid()?;
        let xmax = self.xmax_with(header, (xid, mode, false), snapshot)?;
        let mut new = header.with_lockers(xmax);
        // A HOT chain's walk cannot test a link that leaves a multixact, so the link is tested here.
        if new.has(HOT_UPDATED) && header.xmax().multixact().is_none() {
            let next =
                new.next().and_then(|next| HeapPage(locked.page()).tuple(next.slot()).ok()?);
            if next.is_none_or(|next| next.header().xmin != header.xmax().xid()) {
                new = new.without(HOT_UPDATED);
            }
        }
        let tuple = self.tuple_under_lock(locked, id)?;
        self.keeping_all_visible(locked, || {
            self.backend.buffers.modify([locked], |[edit]| tuple.set_header(edit, new))
        })
    }

    /// Locks the version at `id`, which `inserter` made by an update, and every later version. The
    /// chain ends early at a version whose inserter aborted.
    ///
    /// Follows `heap_lock_updated_tuple` in `access/heap/heapam.c`.
    #[doc(alias = "heap_lock_updated_tuple")]
    #[cold]
    fn lock_later_versions(
        &self,
        (mut id, mut inserter): (RowId, Xid),
        RowLockRequest { mode, waits, make_log_room, .. }: RowLockRequest<'_>,
        snapshot: &Snapshot,
    ) -> Result<Result<(), TmFailure>> {
        let buffers = &self.backend.buffers;
        loop {
            make_log_room()?;
            let page = self.page_id(id.block());
            let locked = buffers.pin(page)?.exclusive();
            self.test_locked_page_for_old_snapshot(|| locked.page().lsn(), snapshot)?;
            let tuple = HeapPage(locked.page()).tuple(id.slot());
            let tuple = tuple.map_err(|damage| buffers.explain(page, damage))?;
            // An aborted version may have been pruned, and its line pointer reused.
            let Some(tuple) = tuple.filter(|tuple| tuple.header().xmin == inserter) else {
                return Ok(Ok(()));
            };
            let xmin = TupleXid::xmin(tuple.header());
            if self.xid_status(&tuple, xmin, snapshot, locked.hints())? == TupleXidStatus::Aborted {
                return Ok(Ok(()));
            }
            let header = tuple.header();
            let header = match self.satisfies_update(&tuple, header, snapshot, locked.hints())? {
                TmResult::Free => header.without_xmax(),
                TmResult::BeingModified => header,
                TmResult::Failed(TmFailure::Updated(_))
                    if !mode.conflicts_with(header.xmax().mode()) =>
                {
                    header
                }
                TmResult::Failed(failure) => return Ok(Err(failure)),
            };
            let holders = self.holders(header)?;
            if self.is_blocked(&holders, mode, snapshot)? {
                if !waits {
                    return Ok(Err(TmFailure::WouldBlock));
                }
                drop(locked);
                self.wait_for_rivals(&holders, mode, snapshot)?;
                continue;
            }
            let (is_held, updater) = (self.own_mode(&holders) >= Some(mode), holders.updater());
            drop(holders);
            if !is_held {
                self.record_lock(&locked, (id, header), mode, snapshot)?;
            }
            let Some((next, updater)) = header.next().zip(updater) else { return Ok(Ok(())) };
            (id, inserter) = (next, updater.xid);
        }
    }

    /// Returns the strongest mode in which the caller's own transaction holds the tuple.
    fn own_mode(&self, holders: &Holders<'_>) -> Option<RowLockMode> {
        let own = holders.members.iter().filter(|member| self.backend.txn.is_own(member.xid));
        own.map(|member| RowLockMode::of(member.status)).max()
    }

    /// Returns the other transactions whose modes conflict with `mode`. Some may have ended.
    fn rivals(
        &self,
        holders: &Holders<'_>,
        mode: RowLockMode,
    ) -> impl Iterator<Item = MultiXactMember> {
        holders.members.iter().copied().filter(move |member| {
            mode.conflicts_with(RowLockMode::of(member.status))
                && !self.backend.txn.is_own(member.xid)
        })
    }

    /// Whether a rival still holds the tuple. A lone xid is not looked up again, because the caller
    /// has just found it running.
    ///
    /// Follows `DoesMultiXactIdConflict` in `access/heap/heapam.c`.
    #[doc(alias = "DoesMultiXactIdConflict")]
    pub(super) fn is_blocked(
        &self,
        holders: &Holders<'_>,
        mode: RowLockMode,
        snapshot: &Snapshot,
    ) -> Result<bool> {
        for rival in self.rivals(holders, mode) {
            if holders.xmax.multixact().is_none()
                || self.holder_state(rival, snapshot)? != HolderState::Gone
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Queues on the tuple lock, unless the client has that lock or is one of the holders, and then
    /// waits for the rivals. The caller keeps `tuple_lock` until it has had its turn at the tuple.
    ///
    /// Follows `heap_acquire_tuplock` in `access/heap/heapam.c`.
    #[doc(alias = "heap_acquire_tuplock")]
    pub(super) fn wait_in_turn(
        &self,
        id: RowId,
        holders: &Holders<'_>,
        mode: RowLockMode,
        tuple_lock: &mut Option<HeavyweightGuard<'a, C>>,
        snapshot: &Snapshot,
    ) -> Result<()> {
        if tuple_lock.is_none() && self.own_mode(holders).is_none() {
            let (locks, tag) = (&self.backend.txn.locks, LockTag::Tuple(self.files.rows, id));
            *tuple_lock = Some(locks.hold(self.backend.cx(), tag, tuple_lock_mode(mode))?);
        }
        self.wait_for_rivals(holders, mode, snapshot)
    }

    /// Sleeps until each rival has ended.
    ///
    /// Follows `MultiXactIdWait` in `access/heap/heapam.c`.
    #[doc(alias = "MultiXactIdWait")]
    fn wait_for_rivals(
        &self,
        holders: &Holders<'_>,
        mode: RowLockMode,
        snapshot: &Snapshot,
    ) -> Result<()> {
        let (txn, cx) = (&self.backend.txn, self.backend.cx());
        self.rivals(holders, mode).try_for_each(|rival| txn.wait_for(cx, snapshot, rival.xid))
    }

    /// Asks for the locks of [`wait_in_turn`](Self::wait_in_turn) without waiting, and returns
    /// whether the rivals have ended after all. Under `row_lock_shortcuts` it gives up at once.
    ///
    /// Follows `ConditionalMultiXactIdWait` in `access/heap/heapam.c`.
    #[doc(alias = "ConditionalMultiXactIdWait")]
    fn try_turn(
        &self,
        id: RowId,
        holders: &Holders<'_>,
        mode: RowLockMode,
        snapshot: &Snapshot,
    ) -> Result<bool> {
        let (txn, cx) = (&self.backend.txn, self.backend.cx());
        let (tag, queues) = (LockTag::Tuple(self.files.rows, id), self.own_mode(holders).is_none());
        if self.backend.row_lock_shortcuts
            || queues && !txn.locks.try_acquire(cx, tag, tuple_lock_mode(mode))?
        {
            return Ok(false);
        }
        let has_ended = |xid| {
            if !txn.locks.try_acquire(cx, LockTag::Transaction(xid), LockMode::Share)? {
                return Ok(false);
            }
            txn.locks.release(cx, LockTag::Transaction(xid), LockMode::Share);
            // A released subtransaction has given up its lock, but runs on in its parent.
            txn.is_running(cx, snapshot, xid).map(|is_running| !is_running)
        };
        let mut answers = self.rivals(holders, mode).map(|rival| has_ended(rival.xid));
        let ended = answers.find(|answer| !matches!(answer, Ok(true))).unwrap_or(Ok(true));
        if queues {
            txn.locks.release(cx, tag, tuple_lock_mode(mode));
        }
        ended
    }

    /// Takes the content lock again after a wait for the holders in `before`. If `xmax` is still
    /// the lone xid that was waited for, sets its hint bit, which saves asking the proc array.
    ///
    /// Follows `UpdateXmaxHintBits` in `access/heap/heapam.c`.
    #[doc(alias = "UpdateXmaxHintBits")]
    pub(super) fn lock_after_wait(
        &self,
        pin: Pin<'a, C>,
        (id, before): (RowId, TupleHeader),
        snapshot: &Snapshot,
    ) -> Result<Exclusive<'a, C>> {
        let locked = pin.exclusive();
        self.test_locked_page_for_old_snapshot(|| locked.page().lsn(), snapshot)?;
        let tuple = self.tuple_under_lock(&locked, id)?;
        let header = tuple.header();
        if header.xmax() == before.xmax() && header.xmax().multixact().is_none() {
            self.has_committed(&tuple, TupleXid::xmax(header), locked.hints())?;
        }
        Ok(locked)
    }
}
