//! One client's transactions: their ids, snapshots and ends.

use std::cell::{Cell, RefCell};

use latchlab_cpu::Ordering::Release;
use latchlab_cpu::{Cpu, Word};

use super::clog::{self, ClogClient, Outcome, Status};
use super::savepoint::Nest;
use super::slru::SlruClient;
use super::snapshot::{Logs, Snapshot};
use super::status::Memory;
use super::subtrans::Parents;
use super::too_old::Ages;
use super::{Transactions, TxnFiles};
use crate::error::Result;
use crate::lock::{LockClient, LockMode, LockTag};
use crate::storage::{Lsn, Xid};
use crate::sync::Context;
use crate::wal::{Log, WalClient};

pub struct TxnClient<'db> {
    pub locks: LockClient<'db>,
    pub(super) shared: &'db Transactions,
    files: &'db TxnFiles,
    pub(super) log: Log<'db>,
    own_xmin: &'db Word<u32>,
    pub(super) watermark: Option<&'db Word<u64>>,
    pub(super) ages: Option<&'db Ages>,
    /// The transaction's own id, once it has written.
    pub(super) xid: Cell<Xid>,
    pub(super) nest: RefCell<Nest>,
    pub(super) memory: Memory,
    /// Zero is never.
    commits_to_yield: Cell<u32>,
}

impl<'db> TxnClient<'db> {
    /// Enters the proc array. [`leave`](Self::leave) must follow.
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
            watermark: shared.watermark.word(),
            ages: shared.ages.as_ref(),
            xid: Cell::new(Xid::NONE),
            nest: RefCell::default(),
            memory: Memory::default(),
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

    pub(super) fn parents<'a, C>(&'a self, cx: &'a Context<'a, C>) -> Parents<'a, C> {
        Parents(SlruClient {
            slru: &self.shared.parents,
            file: &self.files.parents,
            log: self.log,
            cx,
        })
    }

    pub(super) fn logs<'a, C>(&'a self, cx: &'a Context<'a, C>) -> Logs<'a, C> {
        Logs { parents: self.parents(cx), sequence: &self.files.sequence }
    }

    #[inline(always)]
    pub fn begin<C: Cpu>(&self, cx: &Context<'_, C>) {
        self.locks.begin_transaction(cx);
    }

    /// Takes a snapshot, which protects what it sees until [`release_snapshot`](Self::release_snapshot).
    #[inline(always)]
    pub fn take_snapshot<C: Cpu>(&self, cx: &Context<'_, C>, snapshot: &mut Snapshot) {
        let procs = &self.shared.procs;
        procs.snapshots.take(procs, cx, self.own_xmin, snapshot);
        if let Some(ages) = self.ages {
            self.note_age(cx, ages, snapshot);
        }
    }

    #[inline(never)]
    fn note_age<C: Cpu>(&self, cx: &Context<'_, C>, ages: &Ages, snapshot: &mut Snapshot) {
        // One that was overtaken before it had its log position could not tell which pages to doubt.
        while !ages.stamp(cx, self.log, snapshot) {
            self.release_snapshot(cx);
            self.shared.procs.snapshots.take(&self.shared.procs, cx, self.own_xmin, snapshot);
        }
    }

    #[inline(always)]
    pub fn release_snapshot<C: Cpu>(&self, cx: &Context<'_, C>) {
        self.own_xmin.store(&cx.cpu, 0, Release);
    }

    /// Whether the transaction has written, or asked for its id.
    #[inline(always)]
    pub fn has_id(&self) -> bool {
        self.xid.get() != Xid::NONE
    }

    /// Whether `xid` is the current transaction's, or that of a part of it that has not rolled back.
    #[inline]
    pub fn is_own(&self, xid: Xid) -> bool {
        let top = self.xid.get();
        top != Xid::NONE
            && (xid == top || xid > top && self.nest.borrow().xids.binary_search(&xid).is_ok())
    }

    /// The transaction's own id, which the first call gives out.
    #[inline]
    pub fn top_xid<C: Cpu>(&self, cx: &Context<'_, C>, wal: &WalClient<'_>) -> Result<Xid> {
        if self.xid.get() == Xid::NONE {
            wal.take_logged_pages();
            self.xid.set(self.assign_xid(cx, wal, &mut self.nest.borrow_mut().xids)?);
            self.locks.acquire(cx, LockTag::Transaction(self.xid.get()), LockMode::Exclusive)?;
        }
        Ok(self.xid.get())
    }

    /// The id to write with. The first write gives one to the transaction, and to each open savepoint.
    #[inline]
    pub fn writer_xid<C: Cpu>(&self, cx: &Context<'_, C>, wal: &WalClient<'_>) -> Result<Xid> {
        let (top, nest) = (self.top_xid(cx, wal)?, &mut *self.nest.borrow_mut());
        if nest.is_flat() { Ok(top) } else { self.innermost_xid(cx, wal, nest) }
    }

    pub(super) fn assign_xid<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        wal: &WalClient<'_>,
        xids: &mut Vec<Xid>,
    ) -> Result<Xid> {
        let xid = self.shared.procs.assign_xid(cx, |xid| {
            // Recovery learns from this record which ids may be on disk.
            self.clog(cx)
                .cache
                .extend(clog::page_of(xid), || wal.log_new_ids(cx, xid).map(drop))?;
            self.shared.procs.snapshots.extend(&self.logs(cx), xid)
        })?;
        xids.push(xid);
        Ok(xid)
    }

    /// Ends the transaction and releases all that it holds. If a commit fails, nobody in this
    /// process sees it, though recovery may find that it reached the disk.
    #[inline]
    pub fn end<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        wal: &WalClient<'_>,
        status: Status,
    ) -> Result<()> {
        if self.has_id() {
            return self.end_writer(cx, wal, status);
        }
        self.locks.end_transaction(cx);
        Ok(())
    }

    /// A client that gives up its CPU now and then, when it holds nothing, is seldom robbed of it when
    /// it holds a row that all the others want.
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

    #[inline(never)]
    fn end_writer<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        wal: &WalClient<'_>,
        status: Status,
    ) -> Result<()> {
        let (xid, nest) = (self.xid.replace(Xid::NONE), &mut *self.nest.borrow_mut());
        let latest = nest.xids.last().copied().unwrap_or(xid);
        let doubt = || self.doubt_below(&cx.cpu, latest.next());
        let recorded = if status == Status::Committed {
            self.commit(cx, wal, &nest.xids).inspect_err(|_| doubt())
        } else {
            doubt();
            self.clog(cx).record(Outcome { xids: &nest.xids, status, lsn: Lsn::default() })
        };
        let announced = self.shared.procs.snapshots.announce_end(&self.logs(cx), &nest.xids);
        self.shared.procs.complete(cx, latest);
        self.close_savepoints(cx, nest, 0);
        self.locks.release(cx, LockTag::Transaction(xid), LockMode::Exclusive);
        nest.xids.clear();
        self.locks.end_transaction(cx);
        self.give_way_if_due(&cx.cpu);
        recorded.and(announced)
    }

    fn commit<C: Cpu>(&self, cx: &Context<'_, C>, wal: &WalClient<'_>, xids: &[Xid]) -> Result<()> {
        let (cpu, commits) = (&cx.cpu, &self.shared.procs.proc(cx.id).commits);
        // The insertion lock carries this to any checkpoint whose redo point is past our record.
        let begun = commits.modify(cpu, |count| count.wrapping_add(1));
        let committed = wal.log_commit(cx, xids).and_then(|end| {
            // As in PostgreSQL, a transaction that logged nothing else has nothing to wait for.
            let unflushed = if wal.take_logged_pages() && self.shared.synchronous_commit {
                self.log.flush(cx, end).map(|()| Lsn::default())
            } else {
                self.log.request_flush(cx, end);
                self.log.check(cpu).map(|()| end)
            };
            unflushed
                .and_then(|lsn| {
                    self.clog(cx).record(Outcome { xids, status: Status::Committed, lsn })
                })
                // Others will take it as aborted, and the log may say otherwise.
                .inspect_err(|error| self.log.poison(cpu, error))
        });
        commits.store(cpu, begun.wrapping_add(1), Release);
        committed
    }
}
