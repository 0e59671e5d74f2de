//! The proc array: who is connected, and which transaction each is running.
//!
//! A client's [`Proc`] is the truth. The snapshot variant mirrors it into whatever its scans read.

use std::time::Duration;

use crossbeam_utils::CachePadded;
use latchlab_cpu::Ordering::{Acquire, Relaxed, Release, SeqCst};
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, SharedSlice, Word, fields};

use super::TxnConfig;
use super::proc::{Children, Proc};
use super::snapshot::Snapshots;
use crate::error::{Error, ErrorKind, Result};
use crate::storage::Xid;
use crate::sync::{ClientId, Context, Group, LockName, LwGuard, LwLock, Mode};

/// How far beyond the horizon ids may be given out.
const XID_WINDOW: u64 = 1 << 30;

/// What the proc array, or a snapshot of it, says of an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Running,
    Ended,
    /// It is not listed, but that proves nothing: it may have overflowed its client's slot.
    LookUp,
}

/// PostgreSQL keeps these together too, so giving out an id disturbs those who take snapshots.
#[repr(C)]
pub struct Totals {
    /// Under `XidGen`.
    pub next_xid: Word<Xid>,
    xid_limit: Word<Xid>,
    /// Under `ProcArray`.
    pub latest_completed: Word<Xid>,
    /// Transactions with an id that have ended, counted from 1. Under `ProcArray`.
    pub completions: Word<u64>,
}

pub struct ProcArray {
    pub lock: Shared<LwLock>,
    xid_gen: Shared<LwLock>,
    pub totals: Shared<Totals>,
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
        let totals = label("transaction totals")
            .unrelated_fields(fields!(Totals { next_xid, latest_completed }));
        let procs = label("PGPROC").fields(fields!(Proc {
            xid,
            xmin,
            position,
            children,
            clearing,
            ending,
            commits,
            child_xids
        }));
        Self {
            lock: lock(arena, LockName::ProcArray),
            xid_gen: lock(arena, LockName::XidGen),
            totals: arena.one(totals, || Totals {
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

    /// The connected clients by position. Needs `ProcArray` or `XidGen`.
    #[inline(always)]
    pub fn members(&self, cpu: &impl Cpu) -> &[Word<ClientId>] {
        &self.order[..self.connected.get(cpu) as usize]
    }

    fn lock_both<'a, C: Cpu>(&'a self, cx: &'a Context<'a, C>) -> [LwGuard<'a, C>; 2] {
        [&self.lock, &self.xid_gen].map(|lock| lock.acquire(cx, Mode::Exclusive))
    }

    fn place(&self, cpu: &impl Cpu, client: ClientId, position: usize) {
        self.order[position].set(cpu, client);
        self.proc(client).position.set(cpu, position as u32);
        self.snapshots.mirror(cpu, client, self.proc(client));
    }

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

    pub fn leave<C: Cpu>(&self, cx: &Context<'_, C>) {
        let (cpu, _locks) = (&cx.cpu, self.lock_both(cx));
        let position = self.proc(cx.id).position.get(cpu) as usize;
        for (from, member) in self.members(cpu).iter().enumerate().skip(position + 1) {
            self.place(cpu, member.get(cpu), from - 1);
        }
        self.connected.modify(cpu, |count| count - 1);
    }

    /// Gives the caller the next id, once `make_room` has prepared for it.
    pub fn assign_xid<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        make_room: impl FnOnce(Xid) -> Result<()>,
    ) -> Result<Xid> {
        let (cpu, totals) = (&cx.cpu, &*self.totals);
        if totals.next_xid.get(cpu) >= totals.xid_limit.get(cpu) {
            self.raise_xid_limit(cx)?;
        }
        let _xid_gen = self.xid_gen.acquire(cx, Mode::Exclusive);
        let xid = totals.next_xid.get(cpu);
        make_room(xid)?;
        totals.next_xid.set(cpu, xid.next());
        self.proc(cx.id).add_xid(cpu, xid);
        self.snapshots.mirror(cpu, cx.id, self.proc(cx.id));
        Ok(xid)
    }

    /// Races here move the limit by a few ids, against a margin of 2^30.
    #[cold]
    fn raise_xid_limit<C: Cpu>(&self, cx: &Context<'_, C>) -> Result<()> {
        let limit = Xid(self.horizon(cx).0 + XID_WINDOW);
        self.totals.xid_limit.set(&cx.cpu, limit);
        if self.totals.next_xid.get(&cx.cpu) >= limit {
            return Err(Error::new(
                ErrorKind::Resources,
                "a transaction has been open for 2^30 others; end it to go on",
            ));
        }
        Ok(())
    }

    /// Ends the caller's transaction, whose newest id is `latest`.
    pub fn complete<C: Cpu>(&self, cx: &Context<'_, C>, latest: Xid) {
        let cpu = &cx.cpu;
        let lock = || self.lock.acquire(cx, Mode::Exclusive);
        let Some(group) = &self.clearing else { return self.clear(&lock(), cpu, cx.id, latest) };
        if let Some(guard) = self.lock.try_acquire(cx, Mode::Exclusive) {
            return self.clear(&guard, cpu, cx.id, latest);
        }
        self.proc(cx.id).ending.set(cpu, latest);
        let member = |client| &self.proc(client).clearing;
        group.join(cx, LockName::ProcArrayGroupUpdate, member, lock, |guard, client| {
            self.clear(&guard, cpu, client, self.proc(client).ending.get(cpu));
            guard
        });
    }

    fn clear<C: Cpu>(&self, guard: &LwGuard<'_, C>, cpu: &C, client: ClientId, latest: Xid) {
        let ended = latest.nearest(self.proc(client).xid.get(cpu));
        self.proc(client).xid.set(cpu, 0);
        self.proc(client).children.set(cpu, Children::NONE);
        self.snapshots.mirror(cpu, client, self.proc(client));
        self.count_completion(guard, cpu, latest);
        self.snapshots.after_end(self, cpu, ended);
    }

    fn count_completion<C: Cpu>(&self, _: &LwGuard<'_, C>, cpu: &C, latest: Xid) {
        self.totals.latest_completed.modify(cpu, |completed| completed.max(latest));
        self.totals.completions.store(cpu, self.totals.completions.get(cpu) + 1, Release);
    }

    /// Ends the caller's subtransactions from `first` to `latest`, which have aborted.
    pub fn abort_children<C: Cpu>(&self, cx: &Context<'_, C>, first: Xid, latest: Xid) {
        let (cpu, guard) = (&cx.cpu, self.lock.acquire(cx, Mode::Exclusive));
        self.proc(cx.id).drop_children(cpu, first);
        self.snapshots.mirror(cpu, cx.id, self.proc(cx.id));
        self.count_completion(&guard, cpu, latest);
    }

    /// Whether the array lists `xid` now.
    pub fn lists<C: Cpu>(&self, cx: &Context<'_, C>, xid: Xid) -> Listing {
        let (cpu, _lock) = (&cx.cpu, self.lock.acquire(cx, Mode::Shared));
        if xid > self.totals.latest_completed.get(cpu) {
            return Listing::Running;
        }
        let mut listing = Listing::Ended;
        self.snapshots.each_running(self, cpu, |position, top, children| {
            if listing == Listing::Running || xid.nearest(top) > xid {
                return;
            }
            if top == xid.low()
                || self.children_at(cpu, position, children).any(|low| low == xid.low())
            {
                listing = Listing::Running;
            } else if children.overflowed() {
                listing = Listing::LookUp;
            }
        });
        listing
    }

    /// The listed subtransactions of the client at `position`.
    pub fn children_at(
        &self,
        cpu: &impl Cpu,
        position: usize,
        children: Children,
    ) -> impl Iterator<Item = u32> {
        let proc = (children != Children::NONE).then(|| self.proc(self.order[position].get(cpu)));
        proc.into_iter().flat_map(move |proc| proc.listed(cpu, children))
    }

    pub fn next_xid<C: Cpu>(&self, cx: &Context<'_, C>) -> Xid {
        let _xid_gen = self.xid_gen.acquire(cx, Mode::Shared);
        self.totals.next_xid.get(&cx.cpu)
    }

    /// Counts all ids below `next` as given out and ended. For recovery, when nothing is running.
    pub fn skip_to<C: Cpu>(&self, cx: &Context<'_, C>, next: Xid) {
        let (cpu, [guard, _xid_gen]) = (&cx.cpu, self.lock_both(cx));
        let next = self.totals.next_xid.modify(cpu, |current| current.max(next));
        self.count_completion(&guard, cpu, Xid(next.0 - 1));
        self.snapshots.after_end(self, cpu, Xid::NONE);
    }

    /// Returns once each commit that had been logged is in the commit log too.
    pub fn wait_for_commits(&self, cpu: &impl Cpu) {
        for proc in self.procs.iter() {
            let seen = proc.commits.load(cpu, Acquire);
            while seen % 2 == 1 && proc.commits.load(cpu, Acquire) == seen {
                cpu.sleep(Duration::from_micros(200));
            }
        }
    }

    /// An id below which every transaction has ended, for every snapshot present or to come. It can
    /// step backwards.
    pub fn horizon<C: Cpu>(&self, cx: &Context<'_, C>) -> Xid {
        let cpu = &cx.cpu;
        let _lock = self.lock.acquire(cx, Mode::Shared);
        // Pairs with an unlocked reuse: we see its xmin, or it sees the completions that we have.
        cpu.fence(SeqCst);
        let bound = self.totals.latest_completed.get(cpu).next();
        let in_use = self.members(cpu).iter().flat_map(|member| {
            let (client, proc) = (member.get(cpu), self.proc(member.get(cpu)));
            [proc.xid.load(cpu, Relaxed), self.snapshots.xmin(client, proc).load(cpu, Acquire)]
        });
        in_use.filter(|&low| low != 0).map(|low| bound.nearest(low)).fold(bound, Xid::min)
    }
}
