//! Finding out whether other clients' transactions are running, committed or aborted.

use std::cell::Cell;

use latchlab_cpu::Cpu;

use super::TxnClient;
use super::clog::XidStatus;
use super::procarray::XidProgress;
use super::snapshot::Snapshot;
use crate::error::Result;
use crate::lock::{LockMode, LockTag};
use crate::storage::{Lsn, Xid};
use crate::sync::Context;

/// Answers that a client keeps, to avoid asking shared memory again.
#[derive(Default)]
pub struct StatusCache {
    /// The last ended xid that was looked up in the clog, with its commit LSN if it committed.
    /// Neighbouring tuples often have the same writer.
    last_end: Cell<(Xid, Option<Lsn>)>,
    /// The last xid that the proc array showed to have ended, PostgreSQL's
    /// `cachedXidIsNotInProgress`.
    last_not_running: Cell<Xid>,
    /// The highest xmin horizon that the client has seen.
    horizon: Cell<Xid>,
    /// The `xmin` of the client's snapshot when `horizon` was last computed.
    horizon_as_of: Cell<Xid>,
}

impl TxnClient<'_> {
    /// Looks up an xid that has ended. If it committed, returns the LSN to which the WAL must be
    /// flushed before a hint bit may say so. If it aborted, returns `None`.
    ///
    /// Follows `TransactionIdDidCommit`, `TransactionLogFetch` and `TransactionIdGetCommitLSN` in
    /// `access/transam/transam.c`.
    #[doc(alias = "TransactionIdDidCommit")]
    #[doc(alias = "TransactionLogFetch")]
    #[doc(alias = "TransactionIdGetCommitLSN")]
    pub fn commit_lsn<C: Cpu>(&self, cx: &Context<'_, C>, xid: Xid) -> Result<Option<Lsn>> {
        let last_end = &self.status_cache.last_end;
        if last_end.get().0 != xid {
            let (status, lsn) = self.clog(cx).status(xid)?;
            last_end.set((xid, (status == XidStatus::Committed).then_some(lsn)));
        }
        Ok(last_end.get().1)
    }

    /// Whether `xid` was running when the snapshot was taken, for an xid on which the snapshot
    /// answers [`XidProgress::LookUp`].
    #[inline(never)]
    pub fn was_running<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        snapshot: &Snapshot,
        xid: Xid,
    ) -> Result<bool> {
        self.shared.procs.snapshots.was_running(&self.slrus(cx), snapshot, xid)
    }

    /// As [`was_running`](Self::was_running), if that can be told under no lock. `xid` may be garbage.
    #[inline(never)]
    pub fn was_running_unlocked(
        &self,
        cpu: &impl Cpu,
        snapshot: &Snapshot,
        xid: Xid,
    ) -> Option<bool> {
        self.shared.procs.snapshots.was_running_unlocked(cpu, snapshot, xid)
    }

    /// Whether another client's `xid` is running now. `snapshot` is the snapshot that the caller
    /// holds.
    ///
    /// Follows `TransactionIdIsInProgress` in `storage/ipc/procarray.c`.
    #[doc(alias = "TransactionIdIsInProgress")]
    pub fn is_running<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        snapshot: &Snapshot,
        xid: Xid,
    ) -> Result<bool> {
        if xid < snapshot.xmin() || xid == self.status_cache.last_not_running.get() {
            return Ok(false);
        }
        let procs = &self.shared.procs;
        let progress_of = |xid| procs.snapshots.progress_of(procs, &self.slrus(cx), xid);
        let is_running = match progress_of(xid)? {
            XidProgress::LookUp if self.clog(cx).status(xid)?.0 != XidStatus::Aborted => {
                let top = self.subtrans(cx).top(xid, snapshot.xmin())?;
                top != xid && progress_of(top)? == XidProgress::Running
            }
            progress => progress == XidProgress::Running,
        };
        if !is_running {
            self.status_cache.last_not_running.set(xid);
        }
        Ok(is_running)
    }

    /// Sleeps on the transaction lock of `xid` until `xid` has ended. The caller holds no content
    /// lock.
    ///
    /// Follows `XactLockTableWait` in `storage/lmgr/lmgr.c`.
    #[doc(alias = "XactLockTableWait")]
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
            // A released subtransaction has given up its lock, but runs until its top-level
            // transaction ends.
            xid = self.subtrans(cx).top(xid, snapshot.xmin())?;
        }
    }

    /// Computes the xmin horizon: every xid below it has ended for every snapshot, present or
    /// future.
    ///
    /// Follows `GetOldestNonRemovableTransactionId` in `storage/ipc/procarray.c`.
    #[doc(alias = "GetOldestNonRemovableTransactionId")]
    pub fn horizon<C: Cpu>(&self, cx: &Context<'_, C>) -> Xid {
        let procs = &self.shared.procs;
        self.status_cache.horizon.set(self.known_horizon().max(procs.snapshots.horizon(procs, cx)));
        self.known_horizon()
    }

    /// The first xid that has not been assigned.
    pub fn next_xid<C: Cpu>(&self, cx: &Context<'_, C>) -> Xid {
        self.shared.procs.snapshots.next_xid(&self.shared.procs, cx)
    }

    /// The xmin horizon for logged tables under `old_snapshot_threshold`, which ignores snapshots
    /// that are too old. Once this has returned, those snapshots can tell that they are too old.
    pub fn early_horizon<C: Cpu>(&self, cx: &Context<'_, C>) -> Option<Xid> {
        self.old_snapshots?.threshold_xid(cx)
    }

    /// If early pruning may have removed tuples that `snapshot` sees, returns the LSN at which the
    /// snapshot was taken: only pages with a higher LSN can have lost tuples. Call this after
    /// reading the pages.
    #[inline(always)]
    pub fn too_old_since<C: Cpu>(&self, cx: &Context<'_, C>, snapshot: &Snapshot) -> Option<Lsn> {
        snapshot.taken_at.filter(|_| {
            self.old_snapshots
                .is_some_and(|old_snapshots| old_snapshots.has_passed(&cx.cpu, snapshot))
        })
    }

    /// The highest xmin horizon that the client has seen. It may be old, but is still safe to prune
    /// with.
    #[inline]
    pub fn known_horizon(&self) -> Xid {
        self.status_cache.horizon.get()
    }

    /// Returns an xmin horizon above `xid`, if there is one. If the snapshot variant does not
    /// compute the horizon with each snapshot, the proc array is scanned only when a newer horizon
    /// could be above `xid`, and at most once for each snapshot `xmin`.
    ///
    /// Follows `GlobalVisTestIsRemovableXid` in `storage/ipc/procarray.c`.
    #[doc(alias = "GlobalVisTestIsRemovableXid")]
    pub fn horizon_above<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        snapshot: &Snapshot,
        xid: Xid,
    ) -> Option<Xid> {
        let xmin = snapshot.xmin();
        if let Some(horizon) = snapshot.horizon {
            self.status_cache.horizon.update(|known| known.max(horizon));
        } else if (self.known_horizon()..xmin).contains(&xid)
            && self.status_cache.horizon_as_of.replace(xmin) != xmin
        {
            self.horizon(cx);
        }
        Some(self.known_horizon()).filter(|&horizon| xid < horizon)
    }
}
