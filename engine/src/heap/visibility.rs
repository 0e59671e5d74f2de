//! Tuple visibility: whether a snapshot sees a tuple, and whether the tuple's transactions are
//! running now, which is what a writer needs to know.

use latchlab_cpu::Cpu;

use super::Heap;
use super::tuple::{
    Tuple, TupleHeader, XMAX_ABORTED, XMAX_COMMITTED, XMIN_ABORTED, XMIN_COMMITTED,
};
use crate::buffer::{Hints, Stop};
use crate::error::Result;
use crate::storage::Xid;
use crate::txn::{Snapshot, XidProgress};

/// A tuple's `xmin` or `xmax`, with the two hint bits that describe that xid.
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

    #[inline(always)]
    pub fn xmax(header: TupleHeader) -> Self {
        Self::new(header, header.xmax, XMAX_COMMITTED, XMAX_ABORTED)
    }
}

impl TupleHeader {
    /// Whether the header alone shows that the snapshot sees the tuple: `xmin` is hinted as
    /// committed and is older than the snapshot, and there is no `xmax`.
    #[inline(always)]
    pub fn is_settled_for(self, snapshot: &Snapshot) -> bool {
        self.has(XMIN_COMMITTED) && self.xmin < snapshot.xmin() && self.xmax == Xid::NONE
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
            && (header.update_xid().is_none()
                || !self.sees_xid(tuple, TupleXid::xmax(header), snapshot, hints)?))
    }

    /// Whether the snapshot sees the changes of one of the tuple's xids. An xid that was read
    /// without the content lock may be garbage, so it is never looked up.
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
            XidProgress::LookUp if hints.is_none() => return Err(Stop::NeedsContentLock),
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
        if lsn <= tuple.page.lsn() || lsn <= buffers.wal.log.flushed(&cx.cpu) || !self.is_logged() {
            tuple.set_hint(hints, tuple_xid.committed);
        }
        Ok(true)
    }

    /// Returns the present state of one of the tuple's xids. A writer asks this of `xmax` to learn
    /// whether it may change the tuple.
    ///
    /// Follows `HeapTupleSatisfiesUpdate` in `access/heap/heapam_visibility.c`.
    #[doc(alias = "HeapTupleSatisfiesUpdate")]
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
