//! Tuple visibility: whether a snapshot sees a tuple, and whether the tuple's transactions are
//! running now, which is what a writer needs to know.

use latchlab_cpu::Cpu;

use super::Heap;
use super::holders::HolderState;
use super::tuple::{
    MOVED, Tuple, TupleHeader, XMAX_ABORTED, XMAX_COMMITTED, XMIN_ABORTED, XMIN_COMMITTED,
};
use crate::buffer::{Hints, Stop};
use crate::error::Result;
use crate::storage::{RowId, Xid};
use crate::txn::{Snapshot, XidProgress};

/// A tuple's `xmin` or `xmax`, with the two hint bits that describe that xid. The updater in a
/// multixact has no hint bits.
#[derive(Clone, Copy)]
pub struct TupleXid {
    pub xid: Xid,
    committed: u64,
    aborted: u64,
    /// Whether the xid committed, if a hint bit says.
    pub hint: Option<bool>,
}

impl TupleXid {
    #[inline(always)]
    fn new(header: TupleHeader, xid: Xid, committed: u64, aborted: u64) -> Self {
        let hint = header.has(committed | aborted).then_some(header.has(committed));
        Self { xid, committed, aborted, hint }
    }

    #[inline(always)]
    pub fn xmin(header: TupleHeader) -> Self {
        Self::new(header, header.xmin, XMIN_COMMITTED, XMIN_ABORTED)
    }

    /// For an `xmax` that is not a multixact.
    #[inline(always)]
    pub fn xmax(header: TupleHeader) -> Self {
        Self::new(header, header.xmax().xid(), XMAX_COMMITTED, XMAX_ABORTED)
    }
}

impl TupleHeader {
    /// Whether the header alone shows that the snapshot sees the tuple: `xmin` is hinted as
    /// committed and is older than the snapshot, and there is no `xmax`.
    #[inline(always)]
    pub fn is_settled_for(self, snapshot: &Snapshot) -> bool {
        self.has(XMIN_COMMITTED) && self.xmin < snapshot.xmin() && self.xmax().is_none()
    }
}

/// The state of a tuple's xid at this moment, whatever any snapshot says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TupleXidStatus {
    /// The xid belongs to the caller's own transaction.
    Current,
    InProgress,
    Committed,
    Aborted,
}

/// Why a tuple cannot be locked or changed: the failures among PostgreSQL's `TM_Result`.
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

/// What a tuple's `xmax` means to a client that wants to lock or change the tuple.
#[derive(Clone, Copy)]
pub enum TmResult {
    /// No transaction holds the tuple.
    Free,
    /// A running transaction holds the tuple, perhaps only the caller's own.
    BeingModified,
    Failed(TmFailure),
}

impl TmResult {
    /// Returns the result for a tuple whose update or delete has committed.
    fn superseded(header: TupleHeader) -> Self {
        Self::Failed(match header.next() {
            _ if header.has(MOVED) => TmFailure::Moved,
            next => next.map_or(TmFailure::Deleted, TmFailure::Updated),
        })
    }
}

impl<C: Cpu> Heap<'_, C> {
    /// Whether the snapshot sees the tuple. `hints` is `None` in a read without the content lock.
    /// Such a read stops, to be repeated under the lock, if the answer needs a lookup.
    ///
    /// Follows `HeapTupleSatisfiesMVCC` in `access/heap/heapam_visibility.c`.
    #[doc(alias = "HeapTupleSatisfiesMVCC")]
    #[inline(always)]
    pub(super) fn is_visible(
        &self,
        tuple: &Tuple<'_, C>,
        header: TupleHeader,
        snapshot: &Snapshot,
        hints: Option<Hints<'_, C>>,
    ) -> Result<bool, Stop> {
        if header.is_settled_for(snapshot) {
            return Ok(true);
        }
        self.is_visible_in_full(tuple, header, snapshot, hints)
    }

    #[inline(never)]
    fn is_visible_in_full(
        &self,
        tuple: &Tuple<'_, C>,
        header: TupleHeader,
        snapshot: &Snapshot,
        hints: Option<Hints<'_, C>>,
    ) -> Result<bool, Stop> {
        Ok(self.sees_xid(tuple, TupleXid::xmin(header), snapshot, hints)?
            && !(header.is_superseded()
                && match header.xmax().multixact() {
                    None => self.sees_xid(tuple, TupleXid::xmax(header), snapshot, hints)?,
                    Some(_) => self.sees_multixact_update(tuple, header, snapshot, hints)?,
                }))
    }

    /// Whether the snapshot sees the change that a member of the tuple's multixact made. A
    /// multixact id that was read without the content lock may be garbage, so it is never looked up.
    #[cold]
    fn sees_multixact_update(
        &self,
        tuple: &Tuple<'_, C>,
        header: TupleHeader,
        snapshot: &Snapshot,
        hints: Option<Hints<'_, C>>,
    ) -> Result<bool, Stop> {
        hints.ok_or(Stop::NeedsContentLock)?;
        let updater = self.multixact_updater(header)?;
        updater.map_or(Ok(false), |updater| self.sees_xid(tuple, updater, snapshot, hints))
    }

    /// Returns the xid that updated or deleted the tuple, unless a hint bit says that it aborted.
    /// The caller holds the content lock.
    ///
    /// Follows `HeapTupleGetUpdateXid` in `access/heap/heapam.c`.
    #[doc(alias = "HeapTupleGetUpdateXid")]
    #[inline(always)]
    pub(super) fn updater(&self, header: TupleHeader) -> Result<Option<TupleXid>> {
        match header.xmax().multixact() {
            _ if !header.is_superseded() => Ok(None),
            None => Ok(Some(TupleXid::xmax(header))),
            Some(_) => self.multixact_updater(header),
        }
    }

    #[cold]
    fn multixact_updater(&self, header: TupleHeader) -> Result<Option<TupleXid>> {
        Ok(self.holders(header)?.updater().map(|member| TupleXid::new(header, member.xid, 0, 0)))
    }

    /// Whether the snapshot sees the changes of one of the tuple's xids. An xid that was read
    /// without the content lock may be garbage, so it is never looked up in an SLRU.
    #[inline(always)]
    fn sees_xid(
        &self,
        tuple: &Tuple<'_, C>,
        tuple_xid: TupleXid,
        snapshot: &Snapshot,
        hints: Option<Hints<'_, C>>,
    ) -> Result<bool, Stop> {
        let txn = &self.backend.txn;
        match tuple_xid.hint {
            Some(false) => return Ok(false),
            None if txn.is_own(tuple_xid.xid) => return Ok(true),
            _ => {}
        }
        let was_running = match snapshot.progress_of(tuple_xid.xid) {
            XidProgress::LookUp if hints.is_none() => txn
                .was_running_unlocked(&self.backend.cx().cpu, snapshot, tuple_xid.xid)
                .ok_or(Stop::NeedsContentLock)?,
            XidProgress::LookUp => txn.was_running(self.backend.cx(), snapshot, tuple_xid.xid)?,
            progress => progress == XidProgress::Running,
        };
        Ok(!was_running
            && (tuple_xid.hint.is_some()
                || txn.surely_committed(&self.backend.cx().cpu, tuple_xid.xid)
                || self.has_committed(tuple, tuple_xid, hints.ok_or(Stop::NeedsContentLock)?)?))
    }

    /// Whether an xid that has ended committed. Sets a hint bit for the next reader, unless the
    /// hint could reach the disk before the WAL record of an asynchronous commit.
    ///
    /// Follows `SetHintBits` in `access/heap/heapam_visibility.c`.
    #[doc(alias = "SetHintBits")]
    pub(super) fn has_committed(
        &self,
        tuple: &Tuple<'_, C>,
        tuple_xid: TupleXid,
        hints: Hints<'_, C>,
    ) -> Result<bool> {
        if let Some(committed) = tuple_xid.hint {
            return Ok(committed);
        }
        let (buffers, cx) = (&self.backend.buffers, self.backend.cx());
        if self.backend.txn.surely_committed(&cx.cpu, tuple_xid.xid) {
            return Ok(true);
        }
        let Some(lsn) = self.backend.txn.commit_lsn(cx, tuple_xid.xid)? else {
            tuple.set_hint(hints, tuple_xid.aborted);
            return Ok(false);
        };
        if !buffers.wal.log.needs_flush(cx, lsn) || !self.is_logged() || lsn <= hints.lsn() {
            tuple.set_hint(hints, tuple_xid.committed);
        }
        Ok(true)
    }

    /// Tells whether any transaction holds the tuple now, or has committed a change to it.
    ///
    /// Follows `HeapTupleSatisfiesUpdate` in `access/heap/heapam_visibility.c`.
    #[doc(alias = "HeapTupleSatisfiesUpdate")]
    #[inline]
    pub(super) fn satisfies_update(
        &self,
        tuple: &Tuple<'_, C>,
        header: TupleHeader,
        snapshot: &Snapshot,
        hints: Hints<'_, C>,
    ) -> Result<TmResult> {
        let xmax = header.xmax();
        if xmax.is_none() || header.has(XMAX_ABORTED) {
            return Ok(TmResult::Free);
        }
        if xmax.multixact().is_some() {
            return self.multixact_satisfies_update(tuple, header, snapshot, hints);
        }
        let status = self.xid_status(tuple, TupleXid::xmax(header), snapshot, hints)?;
        Ok(match (status, xmax.is_lock_only()) {
            (TupleXidStatus::InProgress, _) | (TupleXidStatus::Current, true) => {
                TmResult::BeingModified
            }
            (TupleXidStatus::Current, false) => TmResult::Failed(TmFailure::SelfModified),
            (TupleXidStatus::Committed, false) => TmResult::superseded(header),
            (TupleXidStatus::Committed | TupleXidStatus::Aborted, _) => TmResult::Free,
        })
    }

    /// Judges a multixact by its updater, and failing that by whether any locker is running.
    ///
    /// Follows `MultiXactIdIsRunning` in `access/transam/multixact.c`.
    #[doc(alias = "MultiXactIdIsRunning")]
    #[inline(never)]
    fn multixact_satisfies_update(
        &self,
        tuple: &Tuple<'_, C>,
        header: TupleHeader,
        snapshot: &Snapshot,
        hints: Hints<'_, C>,
    ) -> Result<TmResult> {
        let holders = self.holders(header)?;
        match holders.updater().map(|updater| self.holder_state(updater, snapshot)).transpose()? {
            Some(HolderState::Current) => return Ok(TmResult::Failed(TmFailure::SelfModified)),
            Some(HolderState::InProgress) => return Ok(TmResult::BeingModified),
            Some(HolderState::Updated) => return Ok(TmResult::superseded(header)),
            Some(HolderState::Gone) | None => {}
        }
        let lockers = || holders.members.iter().filter(|member| !member.status.is_update());
        if lockers().any(|locker| self.backend.txn.is_own(locker.xid)) {
            return Ok(TmResult::BeingModified);
        }
        for &locker in lockers() {
            if self.holder_state(locker, snapshot)? != HolderState::Gone {
                return Ok(TmResult::BeingModified);
            }
        }
        tuple.set_hint(hints, XMAX_ABORTED);
        Ok(TmResult::Free)
    }

    /// Returns the present state of one of the tuple's xids.
    pub(super) fn xid_status(
        &self,
        tuple: &Tuple<'_, C>,
        tuple_xid: TupleXid,
        snapshot: &Snapshot,
        hints: Hints<'_, C>,
    ) -> Result<TupleXidStatus> {
        let txn = &self.backend.txn;
        Ok(if tuple_xid.hint.is_none() && txn.is_own(tuple_xid.xid) {
            TupleXidStatus::Current
        } else if tuple_xid.hint.is_none()
            && txn.is_running(self.backend.cx(), snapshot, tuple_xid.xid)?
        {
            TupleXidStatus::InProgress
        } else if self.has_committed(tuple, tuple_xid, hints)? {
            TupleXidStatus::Committed
        } else {
            TupleXidStatus::Aborted
        })
    }
}
