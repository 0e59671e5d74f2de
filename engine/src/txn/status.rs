//! What has become of other clients' transactions.

use std::cell::Cell;

use latchlab_cpu::Cpu;

use super::TxnClient;
use super::clog::Status;
use super::procarray::Listing;
use super::snapshot::Snapshot;
use crate::error::Result;
use crate::lock::{LockMode, LockTag};
use crate::storage::{Lsn, Xid};
use crate::sync::Context;

/// What a client has learnt, and need not ask again.
#[derive(Default)]
pub struct Memory {
    /// The last id whose end was looked up, as neighbouring rows often share their writer.
    last_end: Cell<(Xid, Option<Lsn>)>,
    horizon: Cell<Xid>,
    /// The `xmin` of the client's snapshot when it worked `horizon` out.
    horizon_as_of: Cell<Xid>,
}

impl TxnClient<'_> {
    /// For a transaction that has ended: if it committed, how far the log must be flushed before a
    /// page may say so.
    pub fn commit_of<C: Cpu>(&self, cx: &Context<'_, C>, xid: Xid) -> Result<Option<Lsn>> {
        let last_end = &self.memory.last_end;
        if last_end.get().0 != xid {
            let (status, lsn) = self.clog(cx).status(xid)?;
            last_end.set((xid, (status == Status::Committed).then_some(lsn)));
        }
        Ok(last_end.get().1)
    }

    /// Whether the snapshot counts `xid` as running, when it says to look that up.
    #[inline(never)]
    pub fn was_running<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        snapshot: &Snapshot,
        xid: Xid,
    ) -> Result<bool> {
        self.shared.procs.snapshots.was_running(&self.logs(cx), snapshot, xid)
    }

    /// Whether another client's `xid` is running now. `snapshot` is the one that the caller holds.
    pub fn is_running<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        snapshot: &Snapshot,
        xid: Xid,
    ) -> Result<bool> {
        if xid < snapshot.xmin() || xid == self.memory.last_end.get().0 {
            return Ok(false);
        }
        let procs = &self.shared.procs;
        Ok(match procs.lists(cx, xid) {
            Listing::LookUp if self.clog(cx).status(xid)?.0 != Status::Aborted => {
                let top = self.parents(cx).top(xid, snapshot.xmin())?;
                top != xid && procs.lists(cx, top) == Listing::Running
            }
            listing => listing == Listing::Running,
        })
    }

    /// Sleeps until `xid` has ended. The caller holds no latch.
    pub fn wait_for<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        snapshot: &Snapshot,
        mut xid: Xid,
    ) -> Result<()> {
        loop {
            drop(self.locks.hold(cx, LockTag::Transaction(xid), LockMode::Share)?);
            if !self.is_running(cx, snapshot, xid)? {
                return Ok(());
            }
            // A released subtransaction has no lock, and ends with its transaction.
            xid = self.parents(cx).top(xid, snapshot.xmin())?;
        }
    }

    /// An id below which every transaction has ended, for every snapshot present or to come.
    pub fn horizon<C: Cpu>(&self, cx: &Context<'_, C>) -> Xid {
        self.memory.horizon.set(self.known_horizon().max(self.shared.procs.horizon(cx)));
        self.known_horizon()
    }

    /// The first id that has not been given out.
    pub fn next_xid<C: Cpu>(&self, cx: &Context<'_, C>) -> Xid {
        self.shared.procs.next_xid(cx)
    }

    /// The horizon for logged tables if snapshots that are too old are ignored, as they are from now on.
    pub fn early_horizon<C: Cpu>(&self, cx: &Context<'_, C>) -> Option<Xid> {
        self.ages?.cut_off(cx)
    }

    /// If rows that the snapshot sees may be gone, a log position: only pages that have changed
    /// since then can lack them. Ask after reading the pages.
    #[inline(always)]
    pub fn doubts<C: Cpu>(&self, cx: &Context<'_, C>, snapshot: &Snapshot) -> Option<Lsn> {
        snapshot
            .taken_at
            .filter(|_| self.ages.is_some_and(|ages| ages.has_passed(&cx.cpu, snapshot)))
    }

    /// The last [`horizon`](Self::horizon), which is still a true one.
    #[inline]
    pub fn known_horizon(&self) -> Xid {
        self.memory.horizon.get()
    }

    /// A horizon above `xid`, if there is one. Unless the snapshot came with one, the array is
    /// scanned only if that could help, and at most once for each `xmin`.
    pub fn horizon_above<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        snapshot: &Snapshot,
        xid: Xid,
    ) -> Option<Xid> {
        let xmin = snapshot.xmin();
        if let Some(horizon) = snapshot.horizon {
            self.memory.horizon.update(|known| known.max(horizon));
        } else if (self.known_horizon()..xmin).contains(&xid)
            && self.memory.horizon_as_of.replace(xmin) != xmin
        {
            self.horizon(cx);
        }
        Some(self.known_horizon()).filter(|&horizon| xid < horizon)
    }
}
