//! What a tuple's transactions mean: to a snapshot, and to a writer, who needs the present.

use latchlab_cpu::Cpu;

use super::Heap;
use super::tuple::{Header, Tuple, XMAX_ABORTED, XMAX_COMMITTED, XMIN_ABORTED, XMIN_COMMITTED};
use crate::buffer::{Hints, Stop};
use crate::error::Result;
use crate::storage::Xid;
use crate::txn::{Listing, Snapshot};

/// One of a tuple's two transactions, and its hint bits.
#[derive(Clone, Copy)]
pub struct Party {
    pub xid: Xid,
    committed: u64,
    aborted: u64,
    pub hint: Option<bool>,
}

impl Party {
    #[inline(always)]
    fn new(header: Header, xid: Xid, committed: u64, aborted: u64) -> Self {
        let hint = header.has(committed | aborted).then_some(header.has(committed));
        Self { xid, committed, aborted, hint }
    }

    #[inline(always)]
    pub fn xmin(header: Header) -> Self {
        Self::new(header, header.xmin, XMIN_COMMITTED, XMIN_ABORTED)
    }

    #[inline(always)]
    pub fn xmax(header: Header) -> Self {
        Self::new(header, header.xmax, XMAX_COMMITTED, XMAX_ABORTED)
    }
}

impl Header {
    /// Whether it is plain that the snapshot sees it.
    #[inline(always)]
    pub fn is_settled_for(self, snapshot: &Snapshot) -> bool {
        self.has(XMIN_COMMITTED) && self.xmin < snapshot.xmin() && self.xmax == Xid::NONE
    }
}

/// Where a transaction stands now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Own,
    Running,
    Committed,
    Aborted,
}

impl<C: Cpu> Heap<'_, C> {
    #[inline(always)]
    pub(super) fn is_visible(
        &self,
        tuple: &Tuple<'_, C>,
        header: Header,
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
        header: Header,
        snapshot: &Snapshot,
        hints: Option<Hints<'_, C>>,
    ) -> Result<bool, Stop> {
        Ok(self.sees(tuple, Party::xmin(header), snapshot, hints)?
            && (header.ender().is_none()
                || !self.sees(tuple, Party::xmax(header), snapshot, hints)?))
    }

    /// Whether the snapshot sees what a transaction did. An id that was read with no latch may be
    /// nonsense, so it is not looked up.
    #[inline(always)]
    fn sees(
        &self,
        tuple: &Tuple<'_, C>,
        party: Party,
        snapshot: &Snapshot,
        hints: Option<Hints<'_, C>>,
    ) -> Result<bool, Stop> {
        let txn = &self.backend.txn;
        match party.hint {
            Some(false) => return Ok(false),
            None if txn.is_own(party.xid) => return Ok(true),
            _ => {}
        }
        let was_running = match snapshot.lists(party.xid) {
            Listing::LookUp if hints.is_none() => return Err(Stop::NeedsLatch),
            Listing::LookUp => txn.was_running(self.backend.cx(), snapshot, party.xid)?,
            listing => listing == Listing::Running,
        };
        Ok(!was_running
            && (party.hint.is_some()
                || txn.surely_committed(&self.backend.cx().cpu, party.xid)
                || self.has_committed(tuple, party, hints.ok_or(Stop::NeedsLatch)?)?))
    }

    /// Whether a transaction that has ended committed. Leaves a hint for the next reader, unless
    /// that could reach the disk before an asynchronous commit does.
    pub(super) fn has_committed(
        &self,
        tuple: &Tuple<'_, C>,
        party: Party,
        hints: Hints<'_, C>,
    ) -> Result<bool> {
        if let Some(committed) = party.hint {
            return Ok(committed);
        }
        let (buffers, cx) = (&self.backend.buffers, self.backend.cx());
        if self.backend.txn.surely_committed(&cx.cpu, party.xid) {
            return Ok(true);
        }
        let Some(lsn) = self.backend.txn.commit_of(cx, party.xid)? else {
            tuple.set_hint(hints, party.aborted);
            return Ok(false);
        };
        if lsn <= tuple.page.lsn() || lsn <= buffers.wal.log.flushed(&cx.cpu) || !self.is_logged() {
            tuple.set_hint(hints, party.committed);
        }
        Ok(true)
    }

    pub(super) fn standing(
        &self,
        tuple: &Tuple<'_, C>,
        party: Party,
        snapshot: &Snapshot,
        hints: Hints<'_, C>,
    ) -> Result<Standing> {
        let txn = &self.backend.txn;
        Ok(if party.hint.is_none() && txn.is_own(party.xid) {
            Standing::Own
        } else if party.hint.is_none() && txn.is_running(self.backend.cx(), snapshot, party.xid)? {
            Standing::Running
        } else if self.has_committed(tuple, party, hints)? {
            Standing::Committed
        } else {
            Standing::Aborted
        })
    }
}
