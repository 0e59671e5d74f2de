//! The proc array: which clients are connected, and which transaction each is running.
//!
//! A client's [`Proc`] is the authoritative copy of its xids. The snapshot variant mirrors them
//! into the arrays that its scans read.

use std::time::Duration;

use crossbeam_utils::CachePadded;
use latchlab_cpu::Ordering::{Acquire, Relaxed, Release, SeqCst};
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, SharedSlice, Word, fields};

use super::TxnConfig;
use super::proc::{Proc, XidCacheStatus};
use super::snapshot::Snapshots;
use crate::error::{Error, ErrorKind, Result};
use crate::storage::Xid;
use crate::sync::{ClientId, Context, Group, LockName, LwGuard, LwLock, Mode};

/// How far beyond the xmin horizon xids may be assigned.
pub const XID_WINDOW: u64 = 1 << 30;

pub fn too_many_xids() -> Error {
    Error::new(ErrorKind::Resources, "a transaction has been open for 2^30 others; end it to go on")
}

/// Whether an xid is running, according to the proc array or a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XidProgress {
    Running,
    Ended,
    /// The xid is not listed, but the list is incomplete: the xid may be a subtransaction that
    /// overflowed its client's [`Proc`].
    LookUp,
}

/// The counters of xids. PostgreSQL keeps them together too, so assigning an xid dirties a cache
/// line that every snapshot reads.
#[repr(C)]
pub struct TransamVariables {
    /// The next xid to assign. Protected by `XidGen`.
    pub next_xid: Word<Xid>,
    /// Before this xid is assigned, the xmin horizon is checked again.
    xid_limit: Word<Xid>,
    /// The highest xid that has ended. Protected by `ProcArray`.
    pub latest_completed: Word<Xid>,
    /// One more than the number of transactions with an xid that have ended, PostgreSQL's
    /// `xactCompletionCount`. Protected by `ProcArray`.
    pub completions: Word<u64>,
}

pub struct ProcArray {
    pub lock: Shared<LwLock>,
    pub xid_gen: Shared<LwLock>,
    pub transam: Shared<TransamVariables>,
    procs: SharedSlice<CachePadded<Proc>>,
    connected: Shared<Word<u32>>,
    /// The connected clients, in order and with no gaps.
    order: SharedSlice<Word<ClientId>>,
    clearing: Option<Shared<Group>>,
    pub snapshots: Snapshots,
}

impl ProcArray {
    pub fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        let label = |name| RegionName::ProcArray.label(name);
        let lock = |arena: &mut Arena, name: LockName| {
            arena.one(label(name.as_str()), || LwLock::new(name, ()))
        };
        let transam = label("transaction totals")
            .unrelated_fields(fields!(TransamVariables { next_xid, latest_completed }));
        let procs = label("PGPROC").fields(fields!(Proc {
            xid,
            xmin,
            position,
            subxid_status as "children",
            clearing,
            ending,
            committing,
            subxids as "child_xids"
        }));
        Self {
            lock: lock(arena, LockName::ProcArray),
            xid_gen: lock(arena, LockName::XidGen),
            transam: arena.one(transam, || TransamVariables {
                next_xid: Word::new(config.next_xid),
                xid_limit: Word::new(Xid(config.next_xid.0 + XID_WINDOW)),
                latest_completed: Word::new(Xid(config.next_xid.0 - 1)),
                completions: Word::new(1),
            }),
            procs: arena.per_client(procs, config.clients, 1, Default::default),
            connected: arena.one(label("ProcArray size"), Word::default),
            order: arena.defaults(label("ProcArray order"), config.clients),
            clearing: config
                .group_clear
                .then(|| arena.one(label("ProcArray group"), Group::default)),
            snapshots: Snapshots::new(config.snapshot, arena, config),
        }
    }

    #[inline(always)]
    pub fn proc(&self, client: ClientId) -> &Proc {
        &self.procs[client.index()]
    }

    /// The connected clients, by position. The caller holds `ProcArray` or `XidGen`.
    #[inline(always)]
    pub fn members(&self, cpu: &impl Cpu) -> &[Word<ClientId>] {
        &self.order[..self.connected.get(cpu) as usize]
    }

    /// Whether at least `least` other clients have an xid and wait for no heavyweight lock, and so
    /// may commit soon. It takes no lock, because a wrong answer costs only time.
    ///
    /// Follows `MinimumActiveBackends` in `storage/ipc/procarray.c`.
    #[doc(alias = "MinimumActiveBackends")]
    pub fn has_active_others<C: Cpu>(&self, cx: &Context<'_, C>, least: usize) -> bool {
        let is_active = |&client: &ClientId| {
            client != cx.id && self.proc(client).xid.get(&cx.cpu) != 0 && !cx.awaits_grant(client)
        };
        let clients = self.members(&cx.cpu).iter().map(|member| member.get(&cx.cpu));
        clients.filter(is_active).take(least).count() == least
    }

    fn lock_both<'a, C: Cpu>(&'a self, cx: &'a Context<'a, C>) -> [LwGuard<'a, C>; 2] {
        [&self.lock, &self.xid_gen].map(|lock| lock.acquire(cx, Mode::Exclusive))
    }

    fn place(&self, cpu: &impl Cpu, client: ClientId, position: usize) {
        self.order[position].set(cpu, client);
        self.proc(client).position.set(cpu, position as u32);
        self.snapshots.mirror(cpu, client, self.proc(client));
    }

    /// Inserts the caller among the connected clients, and moves those after it up.
    ///
    /// Follows `ProcArrayAdd` in `storage/ipc/procarray.c`.
    #[doc(alias = "ProcArrayAdd")]
    pub fn join<C: Cpu>(&self, cx: &Context<'_, C>) {
        let (cpu, _locks) = (&cx.cpu, self.lock_both(cx));
        let members = self.members(cpu);
        let position = members.partition_point(|member| member.get(cpu) < cx.id);
        for (from, member) in members.iter().enumerate().skip(position).rev() {
            self.place(cpu, member.get(cpu), from + 1);
        }
        self.place(cpu, cx.id, position);
        self.connected.modify(cpu, |count| count + 1);
    }

    /// Removes the caller from the connected clients, and closes the gap.
    ///
    /// Follows `ProcArrayRemove` in `storage/ipc/procarray.c`.
    #[doc(alias = "ProcArrayRemove")]
    pub fn leave<C: Cpu>(&self, cx: &Context<'_, C>) {
        let (cpu, _locks) = (&cx.cpu, self.lock_both(cx));
        self.snapshots.leave(cpu, cx.id);
        let position = self.proc(cx.id).position.get(cpu) as usize;
        for (from, member) in self.members(cpu).iter().enumerate().skip(position + 1) {
            self.place(cpu, member.get(cpu), from - 1);
        }
        self.connected.modify(cpu, |count| count - 1);
    }

    /// Assigns the next xid to the caller and lists it in the proc array, all under `XidGen`.
    /// `make_room` first extends the SLRUs to cover the xid.
    ///
    /// Follows `GetNewTransactionId` in `access/transam/varsup.c`.
    #[doc(alias = "GetNewTransactionId")]
    pub fn assign_xid<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        make_room: impl FnOnce(Xid) -> Result<()>,
    ) -> Result<Xid> {
        let (cpu, transam) = (&cx.cpu, &*self.transam);
        if transam.next_xid.get(cpu) >= transam.xid_limit.get(cpu) {
            self.raise_xid_limit(cx)?;
        }
        let _xid_gen = self.xid_gen.acquire(cx, Mode::Exclusive);
        let xid = transam.next_xid.get(cpu);
        make_room(xid)?;
        transam.next_xid.set(cpu, xid.next());
        self.proc(cx.id).add_xid(cpu, xid);
        self.snapshots.mirror(cpu, cx.id, self.proc(cx.id));
        Ok(xid)
    }

    /// Moves `xid_limit` to 2^30 beyond the xmin horizon, and fails if that allows no new xid.
    /// Clients that race here move the limit by a few xids, which is harmless against a margin of
    /// 2^30.
    #[cold]
    fn raise_xid_limit<C: Cpu>(&self, cx: &Context<'_, C>) -> Result<()> {
        let limit = Xid(self.horizon(cx).0 + XID_WINDOW);
        self.transam.xid_limit.set(&cx.cpu, limit);
        if self.transam.next_xid.get(&cx.cpu) >= limit {
            return Err(too_many_xids());
        }
        Ok(())
    }

    /// Removes the caller's transaction from the proc array. `latest` is its highest xid.
    ///
    /// Follows `ProcArrayEndTransaction` in `storage/ipc/procarray.c`.
    #[doc(alias = "ProcArrayEndTransaction")]
    pub fn end_transaction<C: Cpu>(&self, cx: &Context<'_, C>, latest: Xid) {
        let cpu = &cx.cpu;
        let Some(group) = &self.clearing else {
            return self.clear(&self.lock.acquire(cx, Mode::Exclusive), cpu, cx.id, latest);
        };
        if let Some(guard) = self.lock.try_acquire(cx, Mode::Exclusive) {
            return self.clear(&guard, cpu, cx.id, latest);
        }
        self.clear_in_group(cx, group, latest);
    }

    /// Has one client take `ProcArray` and clear the xids of all the clients that found it busy.
    ///
    /// Follows `ProcArrayGroupClearXid` in `storage/ipc/procarray.c`.
    #[doc(alias = "ProcArrayGroupClearXid")]
    #[inline]
    fn clear_in_group<C: Cpu>(&self, cx: &Context<'_, C>, group: &Group, latest: Xid) {
        let cpu = &cx.cpu;
        let lock = || self.lock.acquire(cx, Mode::Exclusive);
        self.proc(cx.id).ending.set(cpu, latest);
        let member = |client| &self.proc(client).clearing;
        group.join(cx, LockName::ProcArrayGroupUpdate, member, lock, |guard, client| {
            self.clear(&guard, cpu, client, self.proc(client).ending.get(cpu));
            guard
        });
    }

    /// Clears a client's xids, and counts its transaction as completed.
    ///
    /// Follows `ProcArrayEndTransactionInternal` in `storage/ipc/procarray.c`.
    #[doc(alias = "ProcArrayEndTransactionInternal")]
    fn clear<C: Cpu>(&self, guard: &LwGuard<'_, C>, cpu: &C, client: ClientId, latest: Xid) {
        let ended = latest.nearest(self.proc(client).xid.get(cpu));
        self.proc(client).xid.set(cpu, 0);
        self.proc(client).subxid_status.set(cpu, XidCacheStatus::NONE);
        self.snapshots.mirror(cpu, client, self.proc(client));
        self.count_completion(guard, cpu, latest);
        self.snapshots.after_end(self, cpu, ended);
    }

    fn count_completion<C: Cpu>(&self, _: &LwGuard<'_, C>, cpu: &C, latest: Xid) {
        self.transam.latest_completed.modify(cpu, |completed| completed.max(latest));
        self.transam.completions.store(cpu, self.transam.completions.get(cpu) + 1, Release);
    }

    /// Removes the caller's aborted subtransactions, from `first` to `latest`, from the proc array.
    ///
    /// Follows `XidCacheRemoveRunningXids` in `storage/ipc/procarray.c`.
    #[doc(alias = "XidCacheRemoveRunningXids")]
    pub fn remove_aborted_subxids<C: Cpu>(&self, cx: &Context<'_, C>, first: Xid, latest: Xid) {
        let (cpu, guard) = (&cx.cpu, self.lock.acquire(cx, Mode::Exclusive));
        self.proc(cx.id).remove_subxids(cpu, first);
        self.snapshots.mirror(cpu, cx.id, self.proc(cx.id));
        self.count_completion(&guard, cpu, latest);
    }

    /// Scans the proc array for `xid`, under the shared lock.
    ///
    /// Part of `TransactionIdIsInProgress`.
    pub fn progress_of<C: Cpu>(&self, cx: &Context<'_, C>, xid: Xid) -> XidProgress {
        let (cpu, _lock) = (&cx.cpu, self.lock.acquire(cx, Mode::Shared));
        if xid > self.transam.latest_completed.get(cpu) {
            return XidProgress::Running;
        }
        let mut progress = XidProgress::Ended;
        self.snapshots.each_running(self, cpu, |position, top, subxid_status| {
            if progress == XidProgress::Running || xid.nearest(top) > xid {
                return;
            }
            if top == xid.low()
                || self.subxids_at(cpu, position, subxid_status).any(|low| low == xid.low())
            {
                progress = XidProgress::Running;
            } else if subxid_status.overflowed() {
                progress = XidProgress::LookUp;
            }
        });
        progress
    }

    /// The subtransaction xids that the client at `position` lists.
    pub fn subxids_at(
        &self,
        cpu: &impl Cpu,
        position: usize,
        subxid_status: XidCacheStatus,
    ) -> impl Iterator<Item = u32> {
        let proc = (subxid_status != XidCacheStatus::NONE)
            .then(|| self.proc(self.order[position].get(cpu)));
        proc.into_iter().flat_map(move |proc| proc.listed(cpu, subxid_status))
    }

    /// The first xid that has not been assigned.
    ///
    /// Follows `ReadNextFullTransactionId` in `access/transam/varsup.c`.
    #[doc(alias = "ReadNextFullTransactionId")]
    pub fn next_xid<C: Cpu>(&self, cx: &Context<'_, C>) -> Xid {
        let _xid_gen = self.xid_gen.acquire(cx, Mode::Shared);
        self.transam.next_xid.get(&cx.cpu)
    }

    /// Counts all xids below `next` as assigned and ended. Only recovery calls this, when no
    /// transaction is running.
    ///
    /// Follows `AdvanceNextFullTransactionIdPastXid` in `access/transam/varsup.c`.
    #[doc(alias = "AdvanceNextFullTransactionIdPastXid")]
    pub fn advance_next_xid<C: Cpu>(&self, cx: &Context<'_, C>, next: Xid) {
        let (cpu, [guard, _xid_gen]) = (&cx.cpu, self.lock_both(cx));
        let next = self.transam.next_xid.modify(cpu, |current| current.max(next));
        self.count_completion(&guard, cpu, Xid(next.0 - 1));
        self.snapshots.after_end(self, cpu, Xid::NONE);
    }

    /// Waits until every client that has logged a commit or a multixact has also set its SLRU.
    ///
    /// Follows `GetVirtualXIDsDelayingChkpt` and `HaveVirtualXIDsDelayingChkpt` in
    /// `storage/ipc/procarray.c`.
    #[doc(alias = "GetVirtualXIDsDelayingChkpt")]
    #[doc(alias = "HaveVirtualXIDsDelayingChkpt")]
    pub fn wait_for_commits(&self, cpu: &impl Cpu) {
        for proc in self.procs.iter() {
            proc.committing.wait(cpu, || cpu.sleep(Duration::from_micros(200)));
        }
    }

    /// Computes the xmin horizon: every xid below it has ended for every snapshot, present or
    /// future. A later call can return a lower xid.
    ///
    /// Follows `ComputeXidHorizons` in `storage/ipc/procarray.c`.
    #[doc(alias = "ComputeXidHorizons")]
    pub fn horizon<C: Cpu>(&self, cx: &Context<'_, C>) -> Xid {
        let cpu = &cx.cpu;
        let _lock = self.lock.acquire(cx, Mode::Shared);
        // Pairs with the fence of `snapshot=unlocked-reuse`: either this scan sees that client's
        // `xmin`, or that client sees every completion that this scan has seen.
        cpu.fence(SeqCst);
        let bound = self.transam.latest_completed.get(cpu).next();
        let mut oldest = bound;
        for member in self.members(cpu) {
            let client = member.get(cpu);
            let proc = self.proc(client);
            let xid = proc.xid.load(cpu, Relaxed);
            for low in [xid, self.snapshots.xmin(client, proc).load(cpu, Acquire)] {
                if low != 0 {
                    oldest = oldest.min(bound.nearest(low));
                }
            }
        }
        oldest
    }
}
