//! `snapshot=csn-ring`: our own design, after `csn`. A transaction begins and ends with one atomic
//! addition each, and takes neither `XidGen` nor `ProcArray` exclusively.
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
//! 2. No xid is used until `prepared` has passed it. `prepared` changes under `XidGen`.
//! 3. A spill holds the CSN log's bank lock exclusively from before its first entry changes laps.

use latchlab_cpu::Ordering::{AcqRel, Acquire, Release, SeqCst};
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, SharedSlice, Word, fields};

use super::csn::{CsnLog, ENDING, RUNNING, page_of, was_running_at, word_of};
use super::pgproc::PgProc;
use super::{Context, ProcArray, Snapshot, SnapshotSlrus, SnapshotVariant, TxnConfig, XidLayout};
use crate::error::Result;
use crate::mechanism::Variant;
use crate::storage::Xid;
use crate::sync::Mode;
use crate::txn::procarray::{XID_WINDOW, too_many_xids};
use crate::txn::{XIDS_PER_PAGE, XidProgress};

/// How many entries are reused at a time: a divisor of those on a page of the CSN log. Tests use a
/// tiny ring, so that they spill all the time.
const STRETCH: u64 = if cfg!(test) { 4 } else { 1024 };
const ENTRIES: u64 = if cfg!(test) { 3 * STRETCH } else { 64 * STRETCH };
/// Every so many xids raise the bounds, in case the oldest transaction ended unaware of being so.
const RAISE_EVERY: u64 = 256;
/// Stands for the CSN of an xid that every snapshot counts as ended.
const LONG_AGO: u64 = 1;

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
    /// The last CSN drawn.
    sequence: Shared<Word<u64>>,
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
            sequence: arena.one(label("CSN counter"), || Word::new(LONG_AGO)),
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
        snapshot.completions = self.sequence.load(cpu, Acquire);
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
        list(self.bounds.oldest.load(cpu, Acquire) as u32);
        let mut xid = Xid::NONE;
        while xid != xid.or_next_valid() {
            xid = Xid(self.next_xid.fetch_add(cpu, 1, AcqRel));
        }
        list(xid.low());
        // Halfway through a stretch, one client prepares the next, so that the others never wait.
        // It stays within the clog's page, since a checkpoint goes by `next_xid` to learn which
        // pages have been logged.
        let ahead = Xid(xid.0 + STRETCH / 2);
        let looks_ahead = ahead.0.is_multiple_of(STRETCH) && !ahead.0.is_multiple_of(XIDS_PER_PAGE);
        if looks_ahead || xid.0 >= self.prepared.load(cpu, Acquire) {
            let wanted = if looks_ahead { ahead } else { xid };
            self.prepare(array, cx, wanted, make_room).inspect_err(|_| _ = list(0))?;
        }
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
        let csn = self.sequence.fetch_add(&slrus.subtrans.0.cx.cpu, 1, AcqRel) + 1;
        self.replace(slrus, xids, ENDING, csn)
    }

    #[inline]
    fn end_transaction<C: Cpu>(&self, array: &ProcArray, cx: &Context<'_, C>, latest: Xid) {
        let listed = &array.proc(cx.id).xid;
        let top = latest.nearest(listed.get(&cx.cpu));
        listed.store(&cx.cpu, 0, Release);
        if top.0 <= self.bounds.oldest.get(&cx.cpu) || top.0.is_multiple_of(RAISE_EVERY) {
            self.horizon(array, cx);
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

    fn next_xid<C: Cpu>(&self, _: &ProcArray, cx: &Context<'_, C>) -> Xid {
        Xid(self.next_xid.load(&cx.cpu, Acquire)).or_next_valid()
    }

    /// Raises both bounds.
    fn horizon<C: Cpu>(&self, array: &ProcArray, cx: &Context<'_, C>) -> Xid {
        // The shared lock only keeps clients from joining and leaving.
        let (cpu, _lock) = (&cx.cpu, array.lock.acquire(cx, Mode::Shared));
        let procs = array.members(cpu).iter().map(|member| array.proc(member.get(cpu)));
        let lower = |bound: Xid, word: &Word<u32>| match word.load(cpu, Acquire) {
            0 => bound,
            low => bound.min(bound.nearest(low)),
        };
        let raise = |bound: &Word<u64>, to: Xid| to.max(Xid(bound.fetch_max(cpu, to.0, AcqRel)));
        let oldest = procs.clone().map(|proc| &proc.xid).fold(self.next_xid(array, cx), lower);
        let oldest = raise(&self.bounds.oldest, oldest);
        cpu.fence(SeqCst);
        raise(&self.bounds.horizon, procs.map(|proc| &proc.xmin).fold(oldest, lower))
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
