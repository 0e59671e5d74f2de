//! `snapshot=csn-ring`: our own design, after `csn`. A transaction begins and ends with one atomic
//! addition each, never takes `ProcArray` exclusively, and takes `XidGen` only to prepare a stretch
//! of the ring. `xid_range` and `csn_source` do away with those additions too.
//!
//! The CSNs of the latest xids are in a ring, which needs no lock. An entry carries its lap of the
//! ring. Before a stretch of the ring is reused, the entries that a snapshot could still want are
//! spilled to the CSN log, and whoever then finds another lap in an entry goes there.
//!
//! Snapshots do not scan. They copy two [`Bounds`] that the oldest transaction raises as it ends.
//!
//! # Invariants
//!
//! 1. From before a client draws its top-level xid until its CSN is stored, its `Proc::xid` is at or
//!    below that xid. So a scan that began by reading `next_xid` misses no running xid below it.
//!    A client lists a spare xid before it takes it, and keeps new spare xids before it unlists.
//! 2. No xid is used until `prepared` has passed it. `prepared` changes under `XidGen`.
//! 3. A spill holds the CSN log's bank lock exclusively from before its first entry changes laps.

use latchlab_cpu::Ordering::{AcqRel, Acquire, Release, SeqCst};
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, SharedSlice, Word, fields};

use super::csn::{CsnLog, ENDING, RUNNING, page_of, was_running_at, word_of};
use super::csn_source::{Csns, LONG_AGO};
use super::pgproc::PgProc;
use super::xid_ranges::{XidRanges, draw_range};
use super::{Context, ProcArray, Snapshot, SnapshotSlrus, SnapshotVariant, TxnConfig, XidLayout};
use crate::error::Result;
use crate::mechanism::Variant;
use crate::storage::Xid;
use crate::sync::{ClientId, Mode};
use crate::txn::procarray::{XID_WINDOW, too_many_xids};
use crate::txn::{XIDS_PER_PAGE, XidProgress};

/// How many entries are reused at a time: a divisor of those on a page of the CSN log. Tests use a
/// tiny ring, so that they spill all the time.
const STRETCH: u64 = if cfg!(test) { 4 } else { 1024 };
const ENTRIES: u64 = if cfg!(test) { 3 * STRETCH } else { 64 * STRETCH };
/// Every so many xids raise the bounds, in case the oldest transaction ended unaware of being so.
const RAISE_EVERY: u64 = 256;

#[repr(C)]
struct Bounds {
    /// Every xid below this one has its CSN.
    oldest: Word<u64>,
    /// The xmin horizon.
    horizon: Word<u64>,
}

pub struct CsnRing {
    layout: PgProc,
    next_xid: Shared<Word<u64>>,
    /// The ring and the SLRUs cover the xids below this one.
    prepared: Shared<Word<u64>>,
    ranges: XidRanges,
    csns: Csns,
    bounds: Shared<Bounds>,
    /// Each entry has a lap above a CSN, [`RUNNING`] or [`ENDING`].
    ring: SharedSlice<Word<u64>>,
    spilled: CsnLog,
}

impl Variant for CsnRing {
    const NAME: &'static str = "csn-ring";
    const SUMMARY: &'static str = "as csn, but transactions begin and end under no lock";
}

/// The low 16 bits of an xid's lap, where an entry has them. That tells apart far more xids than
/// can be in use at once.
#[inline(always)]
fn lap_of(xid: Xid) -> u64 {
    (xid.0 / ENTRIES) << ENDING.count_ones()
}

impl CsnRing {
    pub fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        let (label, first) =
            (|name| RegionName::ProcArray.label(name), || Word::new(config.next_xid.0));
        Self {
            layout: PgProc::new(arena, config),
            next_xid: arena.one(label("next xid"), first),
            prepared: arena.one(label("prepared xids"), first),
            ranges: XidRanges::new(arena, config),
            csns: Csns::new(arena, config.csn_clock),
            bounds: arena.one(
                label("xid bounds").fields(fields!(Bounds { oldest, horizon })),
                || Bounds { oldest: first(), horizon: first() },
            ),
            ring: arena.defaults(RegionName::Clog.label("CSN ring"), ENTRIES as usize),
            spilled: CsnLog::new(arena, config),
        }
    }

    #[inline(always)]
    fn entry(&self, xid: Xid) -> &Word<u64> {
        &self.ring[(xid.0 % ENTRIES) as usize]
    }

    #[inline(always)]
    fn load<C: Cpu>(&self, slrus: &SnapshotSlrus<'_, C>, xid: Xid) -> Result<u64> {
        let cpu = &slrus.subtrans.0.cx.cpu;
        match self.entry(xid).load(cpu, Acquire) ^ lap_of(xid) {
            csn @ ..=ENDING => Ok(csn),
            _ if xid.0 < self.bounds.horizon.load(cpu, Acquire) => Ok(LONG_AGO),
            _ => self.spilled.load(slrus, xid),
        }
    }

    /// Changes the caller's own entries from `old` to `new`, wherever they are.
    #[inline(always)]
    fn replace<C: Cpu>(
        &self,
        slrus: &SnapshotSlrus<'_, C>,
        xids: &[Xid],
        old: u64,
        new: u64,
    ) -> Result<()> {
        for &xid in xids {
            let (cpu, entry, lap) = (&slrus.subtrans.0.cx.cpu, self.entry(xid), lap_of(xid));
            if entry.compare_exchange(cpu, lap | old, lap | new, AcqRel).is_err() {
                // The spill took its bank lock before it changed the entry.
                cpu.fence(Acquire);
                self.spilled.store(slrus, &[xid], new)?;
            }
        }
        Ok(())
    }

    fn first_undrawn(&self, cpu: &impl Cpu) -> Xid {
        Xid(self.next_xid.load(cpu, Acquire)).or_next_valid()
    }

    /// Raises both bounds, and returns the xmin horizon. It takes away the spare xids that are more
    /// than `lag` behind the newest xid.
    fn raise_bounds<C: Cpu>(&self, array: &ProcArray, cx: &Context<'_, C>, lag: u64) -> Xid {
        // The shared lock only keeps clients from joining and leaving.
        let (cpu, _lock) = (&cx.cpu, array.lock.acquire(cx, Mode::Shared));
        let clients = array.members(cpu).iter().map(|member| member.get(cpu));
        let lower = |bound: Xid, word: &Word<u32>| match word.load(cpu, Acquire) {
            0 => bound,
            low => bound.min(bound.nearest(low)),
        };
        let next = self.first_undrawn(cpu);
        let oldest = clients.clone().fold(next, |mut bound, client| {
            let listed = &array.proc(client).xid;
            if self.ranges.are_used() {
                // An xid moves from the proc array to the spare ones and back, so the proc array is
                // read both before and after them.
                bound = lower(bound, listed);
                let spare = self.ranges.lowest(cpu, client, Xid(next.0.saturating_sub(lag)));
                bound = spare.map_or(bound, |spare| bound.min(spare));
            }
            lower(bound, listed)
        });
        // Every snapshot reads the bounds, so they are written only if they move.
        let raise = |bound: &Word<u64>, to: Xid| match Xid(bound.load(cpu, Acquire)) {
            known if known >= to => known,
            _ => to.max(Xid(bound.fetch_max(cpu, to.0, AcqRel))),
        };
        let oldest = raise(&self.bounds.oldest, oldest);
        cpu.fence(SeqCst);
        let xmins = clients.map(|client| &array.proc(client).xmin);
        raise(&self.bounds.horizon, xmins.fold(oldest, lower))
    }

    /// Prepares the stretches up to that of `wanted`.
    #[cold]
    fn prepare<C: Cpu>(
        &self,
        array: &ProcArray,
        cx: &Context<'_, C>,
        wanted: Xid,
        make_room: impl Fn(Xid) -> Result<()>,
    ) -> Result<()> {
        let is_far = |horizon| wanted.0 >= horizon + XID_WINDOW;
        if is_far(self.bounds.horizon.get(&cx.cpu)) && is_far(self.horizon(array, cx).0) {
            return Err(too_many_xids());
        }
        let _xid_gen = array.xid_gen.acquire(cx, Mode::Exclusive);
        let mut first = self.prepared.get(&cx.cpu);
        while first <= wanted.0 {
            make_room(Xid(first).or_next_valid())?;
            first = (first + 1).next_multiple_of(STRETCH);
            self.prepared.store(&cx.cpu, first, Release);
        }
        Ok(())
    }
}

impl SnapshotVariant for CsnRing {
    #[inline(always)]
    fn layout(&self) -> &impl XidLayout {
        &self.layout
    }

    #[inline(always)]
    fn take<C: Cpu>(
        &self,
        _: &ProcArray,
        cx: &Context<'_, C>,
        own_xmin: &Word<u32>,
        snapshot: &mut Snapshot,
    ) {
        let (cpu, bounds) = (&cx.cpu, &*self.bounds);
        own_xmin.set(cpu, bounds.oldest.load(cpu, Acquire) as u32);
        // Pairs with the fence in `horizon`: either that scan sees our `xmin`, or the `oldest` that
        // we read next is not below the horizon that the scan finds.
        cpu.fence(SeqCst);
        snapshot.xmin = Xid(bounds.oldest.load(cpu, Acquire));
        snapshot.horizon = Some(Xid(bounds.horizon.load(cpu, Acquire)));
        snapshot.completions = self.csns.for_snapshot(cpu, snapshot.completions);
        (snapshot.xmax, snapshot.is_partial) = (Xid(u64::MAX), true);
    }

    #[inline]
    fn assign_xid<C: Cpu>(
        &self,
        array: &ProcArray,
        cx: &Context<'_, C>,
        make_room: impl Fn(Xid) -> Result<()>,
    ) -> Result<Xid> {
        let (cpu, listed) = (&cx.cpu, &array.proc(cx.id).xid);
        let is_top = listed.get(cpu) == 0;
        let list = |low| is_top.then(|| listed.store(cpu, low, Release));
        if let Some(xid) = self.ranges.take(cpu, cx.id, |xid| _ = list(xid.low())) {
            return Ok(xid);
        }
        list(self.bounds.oldest.load(cpu, Acquire) as u32);
        let count = self.ranges.wanted(cpu, cx.id);
        // The few xids whose low half is reserved must not lie in the range.
        let (xid, last) = loop {
            let first = draw_range(cpu, &self.next_xid, count);
            let last = Xid(first.0 + count - 1);
            if first == first.or_next_valid() && first.low() <= last.low() {
                break (first, last);
            }
        };
        list(xid.low());
        // Halfway through a stretch, one client prepares the next, so that the others never wait.
        // It stays within the clog's page, since a checkpoint goes by `next_xid` to learn which
        // pages have been logged.
        let ahead = (xid.0 + STRETCH / 2).next_multiple_of(STRETCH);
        let looks_ahead = ahead - STRETCH / 2 <= last.0 && !ahead.is_multiple_of(XIDS_PER_PAGE);
        if looks_ahead || last.0 >= self.prepared.load(cpu, Acquire) {
            let wanted = if looks_ahead { last.max(Xid(ahead)) } else { last };
            self.prepare(array, cx, wanted, make_room).inspect_err(|_| _ = list(0))?;
        }
        self.ranges.keep(cpu, cx.id, xid.0 + 1..last.0 + 1);
        Ok(xid)
    }

    /// Gives the stretch of `xid` its new lap, and spills its old entries unless all are below the
    /// xmin horizon.
    fn extend<C: Cpu>(&self, slrus: &SnapshotSlrus<'_, C>, xid: Xid) -> Result<()> {
        let (cpu, first) = (&slrus.subtrans.0.cx.cpu, xid.0 - xid.0 % STRETCH);
        let stretch = (first..first + STRETCH).map(Xid);
        if first + STRETCH <= self.bounds.horizon.load(cpu, Acquire) + ENTRIES {
            cpu.fence(Release);
            stretch.for_each(|xid| self.entry(xid).set(cpu, lap_of(xid) | RUNNING));
            return Ok(());
        }
        let (log, number) = (self.spilled.client(slrus), page_of(Xid(first - ENTRIES)));
        log.extend(number, || Ok(()))?;
        let (bank, slot) = log.lock(number, Mode::Exclusive).load(number)?;
        let page = bank.page_mut(slot);
        for xid in stretch {
            let old = self.entry(xid).swap(cpu, lap_of(xid) | RUNNING, AcqRel);
            page.set(word_of(Xid(xid.0 - ENTRIES)), old & ENDING);
        }
        Ok(())
    }

    #[inline]
    fn announce_end<C: Cpu>(&self, slrus: &SnapshotSlrus<'_, C>, xids: &[Xid]) -> Result<()> {
        self.replace(slrus, xids, RUNNING, ENDING)?;
        let csn = self.csns.draw(&slrus.subtrans.0.cx.cpu)?;
        self.replace(slrus, xids, ENDING, csn)
    }

    #[inline]
    fn end_transaction<C: Cpu>(&self, array: &ProcArray, cx: &Context<'_, C>, latest: Xid) {
        let listed = &array.proc(cx.id).xid;
        let top = latest.nearest(listed.get(&cx.cpu));
        listed.store(&cx.cpu, 0, Release);
        if top.0 <= self.bounds.oldest.get(&cx.cpu) || top.0.is_multiple_of(RAISE_EVERY) {
            self.raise_bounds(array, cx, self.ranges.usual_lag());
        }
    }

    /// A subtransaction is listed nowhere, and has ended once it has its CSN.
    fn remove_aborted_subxids<C: Cpu>(&self, _: &ProcArray, _: &Context<'_, C>, _: Xid, _: Xid) {}

    /// Only recovery comes here, after it has advanced the proc array's own counter.
    fn after_end(&self, array: &ProcArray, cpu: &impl Cpu, _: Xid) {
        let Bounds { oldest, horizon } = &*self.bounds;
        for word in [&*self.next_xid, &*self.prepared, oldest, horizon] {
            word.fetch_max(cpu, array.transam.next_xid.get(cpu).0, Release);
        }
    }

    /// The lock makes a checkpoint wait for a clog page that has been logged but not yet zeroed.
    fn next_xid<C: Cpu>(&self, array: &ProcArray, cx: &Context<'_, C>) -> Xid {
        let _xid_gen = array.xid_gen.acquire(cx, Mode::Shared);
        self.first_undrawn(&cx.cpu)
    }

    fn horizon<C: Cpu>(&self, array: &ProcArray, cx: &Context<'_, C>) -> Xid {
        self.raise_bounds(array, cx, 0)
    }

    fn leave(&self, cpu: &impl Cpu, client: ClientId) {
        self.ranges.lowest(cpu, client, Xid(u64::MAX));
    }

    fn progress_of<C: Cpu>(
        &self,
        _: &ProcArray,
        slrus: &SnapshotSlrus<'_, C>,
        xid: Xid,
    ) -> Result<XidProgress> {
        let is_running = was_running_at(slrus, ENDING, || self.load(slrus, xid))?;
        Ok(if is_running { XidProgress::Running } else { XidProgress::Ended })
    }

    #[inline(always)]
    fn was_running_unlocked(&self, cpu: &impl Cpu, snapshot: &Snapshot, xid: Xid) -> Option<bool> {
        let csn = self.entry(xid).load(cpu, Acquire) ^ lap_of(xid);
        (csn < ENDING).then_some(csn == RUNNING || csn > snapshot.completions)
    }

    #[inline]
    fn was_running<C: Cpu>(
        &self,
        slrus: &SnapshotSlrus<'_, C>,
        snapshot: &Snapshot,
        xid: Xid,
    ) -> Result<bool> {
        was_running_at(slrus, snapshot.completions, || self.load(slrus, xid))
    }
}
