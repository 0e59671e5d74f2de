//! `snapshot=csn`: after the commit sequence number (CSN) proposals, none of which was merged.
//!
//! A snapshot is one reading of the CSN counter, taken with no lock and no scan. The cost moves to
//! readers, who look up the CSN of each recent xid in the CSN log, an [`Slru`]. A transaction that
//! ends marks its xids as ending, draws a CSN and stores it. A reader that finds the mark waits for
//! the CSN.
//!
//! Unlike in the proposals, the clog stays beside the CSN log, so aborts get a CSN too. A
//! transaction still leaves the proc array under the exclusive `ProcArray` lock, and the oldest
//! transaction then scans for the next oldest.

use latchlab_cpu::Ordering::{AcqRel, Acquire, Release, SeqCst};
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, Word, fields};

use super::dense::Dense;
use super::{Context, ProcArray, Snapshot, SnapshotSlrus, SnapshotVariant, TxnConfig, XidLayout};
use crate::error::Result;
use crate::mechanism::Variant;
use crate::storage::{PAGE_WORDS, Xid};
use crate::sync::{LockName, SlruName, SpinDelay};
use crate::txn::slru::{Slru, SlruClient, SlruConfig};

const SLOTS: usize = 128;
/// In place of a CSN: the xid has not begun to end.
pub(super) const RUNNING: u64 = 0;
/// In place of a CSN: the xid's transaction is about to draw one. CSNs have 48 bits.
pub(super) const ENDING: u64 = (1 << 48) - 1;

#[repr(C)]
struct CsnCounters {
    /// The last CSN drawn.
    sequence: Word<u64>,
    /// Every xid below this one has ended. It changes under `ProcArray`.
    oldest: Word<Xid>,
}

pub struct Csn {
    dense: Dense,
    counters: Shared<CsnCounters>,
    csn_log: CsnLog,
}

impl Variant for Csn {
    const NAME: &'static str = "csn";
    const SUMMARY: &'static str = "a snapshot is one number; readers look up each recent commit's";
}

pub fn page_of(xid: Xid) -> u64 {
    xid.0 / PAGE_WORDS as u64
}

pub(super) fn word_of(xid: Xid) -> usize {
    (xid.0 % PAGE_WORDS as u64) as usize
}

/// The CSN of each xid, a word each.
pub(super) struct CsnLog(Slru);

impl CsnLog {
    pub fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        let config = SlruConfig {
            name: "CSN log",
            counted_as: SlruName::Csn,
            slots: SLOTS,
            bank_slots: config.clog.bank_slots(SLOTS),
            bank_lock: LockName::CsnSlru,
            io_lock: LockName::CsnBuffer,
            lsns_per_page: 0,
        };
        Self(Slru::new(arena, config))
    }

    pub fn client<'a, C>(&'a self, slrus: &SnapshotSlrus<'a, C>) -> SlruClient<'a, C> {
        SlruClient { slru: &self.0, file: slrus.sequence, ..slrus.subtrans.0 }
    }

    /// Stores `csn` as the CSN of each xid. An entry is a whole word that only its own
    /// transaction writes, so the shared bank lock is enough.
    pub fn store<C: Cpu>(
        &self,
        slrus: &SnapshotSlrus<'_, C>,
        xids: &[Xid],
        csn: u64,
    ) -> Result<()> {
        xids.chunk_by(|a, b| page_of(*a) == page_of(*b)).try_for_each(|xids| {
            let (bank, slot) = self.client(slrus).read(page_of(xids[0]))?;
            let page = bank.page_mut(slot);
            xids.iter().for_each(|&xid| page.set(word_of(xid), csn));
            Ok(())
        })
    }

    pub fn load<C: Cpu>(&self, slrus: &SnapshotSlrus<'_, C>, xid: Xid) -> Result<u64> {
        let (bank, slot) = self.client(slrus).read(page_of(xid))?;
        Ok(bank.page(slot).word(word_of(xid)))
    }
}

/// Whether an xid had no CSN up to `as_of`. `load` reads its entry, and is repeated while that
/// says [`ENDING`].
#[inline(always)]
pub(super) fn was_running_at<C: Cpu>(
    slrus: &SnapshotSlrus<'_, C>,
    as_of: u64,
    load: impl Fn() -> Result<u64>,
) -> Result<bool> {
    let (SlruClient { log, cx, .. }, mut delay) = (slrus.subtrans.0, None);
    loop {
        let csn = load()?;
        if csn != ENDING {
            return Ok(csn == RUNNING || csn > as_of);
        }
        // A transaction that fails to store its CSN poisons the WAL, which ends this wait.
        log.check(&cx.cpu)?;
        delay.get_or_insert_with(|| SpinDelay::new(cx)).spin();
    }
}

impl Csn {
    pub fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        Self {
            dense: Dense::new(arena, config),
            counters: arena.one(
                RegionName::ProcArray
                    .label("CSN clock")
                    .fields(fields!(CsnCounters { sequence, oldest })),
                || CsnCounters { sequence: Word::default(), oldest: Word::new(config.next_xid) },
            ),
            csn_log: CsnLog::new(arena, config),
        }
    }
}

impl SnapshotVariant for Csn {
    #[inline(always)]
    fn layout(&self) -> &impl XidLayout {
        &self.dense
    }

    #[inline]
    fn take<C: Cpu>(
        &self,
        array: &ProcArray,
        cx: &Context<'_, C>,
        own_xmin: &Word<u32>,
        snapshot: &mut Snapshot,
    ) {
        let (cpu, counters) = (&cx.cpu, &*self.counters);
        own_xmin.set(cpu, counters.oldest.load(cpu, Acquire).low());
        // Pairs with the fence in `ProcArray::horizon`: either that scan sees our `xmin`, or the
        // `oldest` that we read next is not below the horizon that the scan returns.
        cpu.fence(SeqCst);
        snapshot.xmin = counters.oldest.load(cpu, Acquire);
        snapshot.completions = counters.sequence.load(cpu, Acquire);
        (snapshot.xmax, snapshot.is_partial) = (array.transam.next_xid.get(cpu), true);
    }

    fn extend<C: Cpu>(&self, slrus: &SnapshotSlrus<'_, C>, xid: Xid) -> Result<()> {
        self.csn_log.client(slrus).extend(page_of(xid), || Ok(()))
    }

    fn announce_end<C: Cpu>(&self, slrus: &SnapshotSlrus<'_, C>, xids: &[Xid]) -> Result<()> {
        self.csn_log.store(slrus, xids, ENDING)?;
        let csn = self.counters.sequence.fetch_add(&slrus.subtrans.0.cx.cpu, 1, AcqRel) + 1;
        self.csn_log.store(slrus, xids, csn)
    }

    fn after_end(&self, array: &ProcArray, cpu: &impl Cpu, ended: Xid) {
        if ended <= self.counters.oldest.get(cpu) {
            let bound = array.transam.latest_completed.get(cpu).next();
            let mut oldest = bound;
            self.dense
                .each_running(array, cpu, |_, low, _| oldest = oldest.min(bound.nearest(low)));
            self.counters.oldest.store(cpu, oldest, Release);
        }
    }

    fn was_running<C: Cpu>(
        &self,
        slrus: &SnapshotSlrus<'_, C>,
        snapshot: &Snapshot,
        xid: Xid,
    ) -> Result<bool> {
        was_running_at(slrus, snapshot.completions, || self.csn_log.load(slrus, xid))
    }
}
