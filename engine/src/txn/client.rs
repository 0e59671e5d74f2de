//! One client's transactions: assigning their xids, taking their snapshots, and ending them.

use std::cell::{Cell, RefCell};

use latchlab_cpu::Ordering::Release;
use latchlab_cpu::{Cpu, Word};

use super::clog::{self, ClogClient, XidStatus, XidTreeStatus};
use super::multixact::{MultiXactCache, MultiXactId, OwnOldest};
use super::savepoint::TransactionStack;
use super::slru::SlruClient;
use super::snapshot::{Snapshot, SnapshotSlrus};
use super::status::StatusCache;
use super::subtrans::SubtransClient;
use super::too_old::OldSnapshots;
use super::watermark::AbortWatermark;
use super::{Transactions, TxnFiles};
use crate::error::Result;
use crate::lock::LockClient;
use crate::storage::{Lsn, Xid};
use crate::sync::{Context, LwLock, Mode};
use crate::wal::{Log, WalClient};

pub struct TxnClient<'db> {
    pub locks: LockClient<'db>,
    pub(super) shared: &'db Transactions,
    pub(super) files: &'db TxnFiles,
    pub(super) log: Log<'db>,
    own_xmin: &'db Word<u32>,
    pub(super) watermark: Option<&'db AbortWatermark>,
    pub(super) old_snapshots: Option<&'db OldSnapshots>,
    /// The top-level xid, or `Xid::NONE` until the transaction writes.
    pub(super) xid: Cell<Xid>,
    pub(super) stack: RefCell<TransactionStack>,
    pub(super) status_cache: StatusCache,
    pub(super) multixact_cache: RefCell<MultiXactCache>,
    /// The first multixact that the client has not checked for damage.
    pub(super) unverified_multixact: Cell<MultiXactId>,
    pub(super) own_oldest: Option<OwnOldest<'db>>,
    /// How many more writing transactions end before the client yields its CPU. Zero means never.
    commits_to_yield: Cell<u32>,
}

impl<'db> TxnClient<'db> {
    /// Adds the client to the proc array. The caller must later call [`leave`](Self::leave).
    pub fn join<C: Cpu>(
        cx: &Context<'_, C>,
        shared: &'db Transactions,
        files: &'db TxnFiles,
        locks: LockClient<'db>,
        log: Log<'db>,
    ) -> Self {
        shared.procs.join(cx);
        Self {
            locks,
            shared,
            files,
            log,
            own_xmin: shared.procs.snapshots.xmin(cx.id, shared.procs.proc(cx.id)),
            watermark: shared.watermark.as_ref(),
            old_snapshots: shared.old_snapshots.as_ref(),
            xid: Cell::new(Xid::NONE),
            stack: RefCell::default(),
            status_cache: StatusCache::default(),
            multixact_cache: RefCell::default(),
            unverified_multixact: Cell::new(MultiXactId::FIRST),
            own_oldest: OwnOldest::new(&shared.multixacts, cx.id),
            commits_to_yield: Cell::new(shared.yield_every),
        }
    }

    pub fn leave<C: Cpu>(&self, cx: &Context<'_, C>) {
        self.shared.procs.leave(cx);
    }

    pub(crate) fn clog<'a, C>(&'a self, cx: &'a Context<'a, C>) -> ClogClient<'a, C> {
        let log = &self.shared.clog;
        ClogClient {
            log,
            cache: SlruClient { slru: &log.cache, file: &self.files.clog, log: self.log, cx },
        }
    }

    pub(super) fn subtrans<'a, C>(&'a self, cx: &'a Context<'a, C>) -> SubtransClient<'a, C> {
        SubtransClient(SlruClient {
            slru: &self.shared.subtrans,
            file: &self.files.subtrans,
            log: self.log,
            cx,
        })
    }

    pub(super) fn slrus<'a, C>(&'a self, cx: &'a Context<'a, C>) -> SnapshotSlrus<'a, C> {
        SnapshotSlrus { subtrans: self.subtrans(cx), sequence: &self.files.sequence }
    }

    /// Starts a transaction, which has no xid yet.
    ///
    /// Follows `StartTransaction` in `access/transam/xact.c`.
    #[doc(alias = "StartTransaction")]
    #[inline(always)]
    pub fn begin<C: Cpu>(&self, cx: &Context<'_, C>) {
        self.locks.begin_transaction(cx);
    }

    /// Takes a snapshot. The tuples that it sees are safe from pruning until
    /// [`release_snapshot`](Self::release_snapshot).
    ///
    /// Follows `GetSnapshotData` in `storage/ipc/procarray.c`.
    #[doc(alias = "GetSnapshotData")]
    #[inline(always)]
    pub fn take_snapshot<C: Cpu>(&self, cx: &Context<'_, C>, snapshot: &mut Snapshot) {
        let procs = &self.shared.procs;
        procs.snapshots.take(procs, cx, self.own_xmin, snapshot);
        if let Some(old_snapshots) = self.old_snapshots {
            self.register_snapshot_age(cx, old_snapshots, snapshot);
        }
    }

    /// Takes a snapshot beside the one that the transaction keeps. The kept snapshot's `xmin` stays
    /// published, and protects the tuples of both. The new `xmin` goes to `unpublished_xmin`.
    ///
    /// Follows `GetLatestSnapshot` in `utils/time/snapmgr.c`.
    #[doc(alias = "GetLatestSnapshot")]
    pub fn take_latest_snapshot<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        unpublished_xmin: &Word<u32>,
        snapshot: &mut Snapshot,
    ) {
        loop {
            self.shared.procs.snapshots.take(&self.shared.procs, cx, unpublished_xmin, snapshot);
            if self.old_snapshots.is_none_or(|old| old.stamp(cx, self.log, snapshot)) {
                return;
            }
        }
    }

    /// Registers a new snapshot with `old_snapshot_threshold`, and retakes it if it is too old
    /// already.
    #[inline(never)]
    fn register_snapshot_age<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        old_snapshots: &OldSnapshots,
        snapshot: &mut Snapshot,
    ) {
        // If early pruning passed the snapshot's `xmin` before the snapshot recorded its LSN, pages
        // with older LSNs may have lost tuples too, and the LSN test would miss them.
        while !old_snapshots.stamp(cx, self.log, snapshot) {
            self.release_snapshot(cx);
            self.shared.procs.snapshots.take(&self.shared.procs, cx, self.own_xmin, snapshot);
        }
    }

    /// Clears the client's published `xmin`, so that the xmin horizon can advance.
    ///
    /// Follows `SnapshotResetXmin` in `utils/time/snapmgr.c`.
    #[doc(alias = "SnapshotResetXmin")]
    #[inline(always)]
    pub fn release_snapshot<C: Cpu>(&self, cx: &Context<'_, C>) {
        self.own_xmin.store(&cx.cpu, 0, Release);
    }

    /// Whether the transaction has an xid, because it has written or asked for one.
    #[inline(always)]
    pub fn has_xid(&self) -> bool {
        self.xid.get() != Xid::NONE
    }

    /// Whether `xid` is the current transaction, or one of its subtransactions that has not
    /// aborted.
    ///
    /// Follows `TransactionIdIsCurrentTransactionId` in `access/transam/xact.c`.
    #[doc(alias = "TransactionIdIsCurrentTransactionId")]
    #[inline]
    pub fn is_own(&self, xid: Xid) -> bool {
        let top = self.xid.get();
        top != Xid::NONE
            && (xid == top || xid > top && self.stack.borrow().xids.binary_search(&xid).is_ok())
    }

    /// Returns the top-level xid. The first call assigns it and takes its transaction lock.
    ///
    /// Follows `GetTopTransactionId` in `access/transam/xact.c`.
    #[doc(alias = "GetTopTransactionId")]
    #[inline]
    pub fn top_xid<C: Cpu>(&self, cx: &Context<'_, C>, wal: &WalClient<'_>) -> Result<Xid> {
        if self.xid.get() == Xid::NONE {
            wal.take_logged_pages();
            self.xid.set(self.assign_xid(cx, wal, &mut self.stack.borrow_mut().xids)?);
            self.locks.lock_top_xid(cx, self.xid.get())?;
        }
        Ok(self.xid.get())
    }

    /// Returns the xid to put in tuples: that of the innermost open subtransaction. The first write
    /// assigns xids to the transaction and to each open subtransaction, outermost first.
    ///
    /// Follows `AssignTransactionId` and `GetCurrentTransactionId` in `access/transam/xact.c`.
    #[doc(alias = "AssignTransactionId")]
    #[doc(alias = "GetCurrentTransactionId")]
    #[inline]
    pub fn writer_xid<C: Cpu>(&self, cx: &Context<'_, C>, wal: &WalClient<'_>) -> Result<Xid> {
        let (top, stack) = (self.top_xid(cx, wal)?, &mut *self.stack.borrow_mut());
        if stack.is_flat() { Ok(top) } else { self.innermost_xid(cx, wal, stack) }
    }

    /// Assigns the next xid, extends the SLRUs to cover it, and appends it to `xids`.
    pub(super) fn assign_xid<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        wal: &WalClient<'_>,
        xids: &mut Vec<Xid>,
    ) -> Result<Xid> {
        let procs = &self.shared.procs;
        let xid = procs.snapshots.assign_xid(procs, cx, |xid| {
            // Each new clog page is logged, so that recovery knows which xids may be on disk.
            self.clog(cx)
                .cache
                .extend(clog::page_of(xid), || wal.log_new_xids(cx, xid).map(drop))?;
            procs.snapshots.extend(&self.slrus(cx), xid)
        })?;
        xids.push(xid);
        Ok(xid)
    }

    /// Commits or aborts the transaction, and releases its locks. If a commit fails, every client
    /// of this process treats it as aborted, though recovery may find its commit record on disk.
    ///
    /// Follows `CommitTransaction` and `AbortTransaction` in `access/transam/xact.c`.
    #[doc(alias = "CommitTransaction")]
    #[doc(alias = "AbortTransaction")]
    #[inline]
    pub fn end<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        wal: &WalClient<'_>,
        status: XidStatus,
    ) -> Result<()> {
        if self.has_xid() {
            return self.end_writer(cx, wal, status);
        }
        self.locks.end_transaction(cx);
        self.end_multixacts(&cx.cpu);
        Ok(())
    }

    /// Yields the CPU once in every `yield_every` calls. A client that yields while it holds no
    /// lock is seldom preempted later, while it holds a row that all the others want.
    fn give_way_if_due(&self, cpu: &impl Cpu) {
        match self.commits_to_yield.get() {
            0 => {}
            1 => {
                self.commits_to_yield.set(self.shared.yield_every);
                cpu.give_way();
            }
            left => self.commits_to_yield.set(left - 1),
        }
    }

    /// Ends a transaction that has an xid: sets the clog, leaves the proc array, and releases the
    /// locks.
    #[inline(never)]
    fn end_writer<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        wal: &WalClient<'_>,
        status: XidStatus,
    ) -> Result<()> {
        let (xid, stack) = (self.xid.replace(Xid::NONE), &mut *self.stack.borrow_mut());
        if !stack.is_flat() {
            self.end_subtransactions(cx, wal, stack, status);
        }
        let latest = stack.xids.last().copied().unwrap_or(xid);
        let recorded = if status == XidStatus::Committed {
            self.commit(cx, wal, &stack.xids).inspect_err(|_| self.note_abort(&cx.cpu, &stack.xids))
        } else {
            self.note_abort(&cx.cpu, &stack.xids);
            if let Some(end) = self.log_abort(cx, wal, &stack.xids) {
                self.log.request_flush(cx, end);
            }
            self.clog(cx).record(XidTreeStatus { xids: &stack.xids, status, lsn: Lsn::default() })
        };
        let procs = &self.shared.procs;
        let announced = procs.snapshots.announce_end(&self.slrus(cx), &stack.xids);
        procs.snapshots.end_transaction(procs, cx, latest);
        self.locks.unlock_top_xid(cx, xid);
        stack.xids.clear();
        self.locks.end_transaction(cx);
        self.end_multixacts(&cx.cpu);
        self.give_way_if_due(&cx.cpu);
        recorded.and(announced)
    }

    /// Inserts the commit record, flushes it if the commit is synchronous, and sets the clog.
    ///
    /// Follows `RecordTransactionCommit` in `access/transam/xact.c`.
    #[doc(alias = "RecordTransactionCommit")]
    fn commit<C: Cpu>(&self, cx: &Context<'_, C>, wal: &WalClient<'_>, xids: &[Xid]) -> Result<()> {
        let cpu = &cx.cpu;
        // As in PostgreSQL, a transaction that logged no change to a page need not wait for a flush.
        let is_synchronous = wal.take_logged_pages() && self.shared.synchronous_commit;
        self.delaying_checkpoints(cx, || {
            let end = wal.log_commit(cx, xids)?;
            let unflushed = if is_synchronous || self.log.flushes_on_insertion() {
                let has_siblings = |least| self.shared.procs.has_active_others(cx, least);
                wal.flush_commit(cx, end, has_siblings).map(|()| Lsn::default())
            } else {
                self.log.request_flush(cx, end);
                self.log.check(cpu).map(|()| end)
            };
            unflushed
                .and_then(|lsn| {
                    self.clog(cx).record(XidTreeStatus { xids, status: XidStatus::Committed, lsn })
                })
                // Other clients will treat the transaction as aborted, while the WAL may say that
                // it committed. So nothing more may be written.
                .inspect_err(|error| self.log.poison(cpu, error))
        })?;
        if let Some(sync_rep) = self.shared.sync_rep.as_ref().filter(|_| is_synchronous) {
            pass_sync_rep(cx, sync_rep);
        }
        Ok(())
    }

    /// Runs `work`, which logs a record and then applies it to an SLRU. A checkpoint whose redo
    /// pointer is past the record waits for `work`, as under PostgreSQL's `DELAY_CHKPT_START`.
    #[inline(always)]
    pub(super) fn delaying_checkpoints<C: Cpu, T>(
        &self,
        cx: &Context<'_, C>,
        work: impl FnOnce() -> T,
    ) -> T {
        // The insertion of the record makes the section visible to such a checkpoint.
        let _committing = self.shared.procs.proc(cx.id).committing.enter_unfenced(&cx.cpu);
        work()
    }

    /// Under `log_aborts`, inserts an abort record and returns its end. A failure is ignored,
    /// because an xid without a commit record has aborted anyway, and a rollback must go through.
    ///
    /// Follows `RecordTransactionAbort` in `access/transam/xact.c`.
    #[doc(alias = "RecordTransactionAbort")]
    pub(super) fn log_abort<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        wal: &WalClient<'_>,
        xids: &[Xid],
    ) -> Option<Lsn> {
        // Replaying the abort of a committed xid would undo the commit, so the clog is asked first.
        let may_log =
            self.shared.log_aborts && self.clog(cx).status(xids[0]).ok()?.0 != XidStatus::Committed;
        may_log.then(|| wal.log_abort(cx, xids).ok())?
    }
}

/// Takes and releases `SyncRep` exclusively. Up to version 13, PostgreSQL learns only under this
/// lock that no synchronous standby is configured. There is never a standby here to wait for.
///
/// Follows `SyncRepWaitForLSN` in `replication/syncrep.c`.
#[doc(alias = "SyncRepWaitForLSN")]
#[inline(never)]
fn pass_sync_rep<C: Cpu>(cx: &Context<'_, C>, sync_rep: &LwLock) {
    drop(sync_rep.acquire(cx, Mode::Exclusive));
}
