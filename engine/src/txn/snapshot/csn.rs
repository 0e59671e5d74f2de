//! `snapshot=csn`: after the commit sequence number proposals, none of which was merged.
//!
//! A snapshot is a reading of one counter, taken with no lock and no scan. The cost moves to
//! readers, who look up the number of each recent id in a log behind an [`Slru`]. A transaction that
//! ends marks its ids as ending, draws a number and stores it; a reader that meets the mark waits.
//!
//! Unlike the proposals, the commit log stays beside this one, so aborts get a number too. A
//! transaction still leaves the proc array under its exclusive lock, and the oldest one then scans
//! for its successor.

use latchlab_cpu::Ordering::{AcqRel, Acquire, Release, SeqCst};
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, Word, fields};

use super::dense::Dense;
use super::{Context, Layout, Logs, ProcArray, Protocol, Snapshot, TxnConfig};
use crate::error::Result;
use crate::mechanism::Variant;
use crate::storage::{PAGE_WORDS, Xid};
use crate::sync::{LockName, SpinDelay};
use crate::txn::slru::{Slru, SlruClient, SlruConfig};

const SLOTS: usize = 128;
const RUNNING: u64 = 0;
const ENDING: u64 = u64::MAX;

#[repr(C)]
struct Clock {
    /// The last number drawn.
    sequence: Word<u64>,
    /// All below have ended. It changes under `ProcArray`.
    oldest: Word<Xid>,
}

pub struct Csn {
    ids: Dense,
    clock: Shared<Clock>,
    numbers: Slru,
}

impl Variant for Csn {
    const NAME: &'static str = "csn";
    const SUMMARY: &'static str = "a snapshot is one number; readers look up each recent commit's";
}

pub fn page_of(xid: Xid) -> u64 {
    xid.0 / PAGE_WORDS as u64
}

fn word_of(xid: Xid) -> usize {
    (xid.0 % PAGE_WORDS as u64) as usize
}

impl Csn {
    pub fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        let numbers = SlruConfig {
            name: "CSN log",
            slots: SLOTS,
            bank_slots: config.clog.bank_slots(SLOTS),
            bank_lock: LockName::CsnSlru,
            io_lock: LockName::CsnBuffer,
            lsns_per_page: 0,
        };
        Self {
            ids: Dense::new(arena, config),
            clock: arena.one(
                RegionName::ProcArray
                    .label("CSN clock")
                    .fields(fields!(Clock { sequence, oldest })),
                || Clock { sequence: Word::default(), oldest: Word::new(config.next_xid) },
            ),
            numbers: Slru::new(arena, numbers),
        }
    }

    fn log<'a, C>(&'a self, logs: &Logs<'a, C>) -> SlruClient<'a, C> {
        SlruClient { slru: &self.numbers, file: logs.sequence, ..logs.parents.0 }
    }

    /// An entry is a whole word that only its transaction writes, so the shared lock is enough.
    fn store<C: Cpu>(&self, logs: &Logs<'_, C>, xids: &[Xid], number: u64) -> Result<()> {
        xids.chunk_by(|a, b| page_of(*a) == page_of(*b)).try_for_each(|xids| {
            let (bank, slot) = self.log(logs).read(page_of(xids[0]))?;
            let page = bank.page_mut(slot);
            xids.iter().for_each(|&xid| page.set(word_of(xid), number));
            Ok(())
        })
    }
}

impl Protocol for Csn {
    #[inline(always)]
    fn layout(&self) -> &impl Layout {
        &self.ids
    }

    #[inline]
    fn take<C: Cpu>(
        &self,
        array: &ProcArray,
        cx: &Context<'_, C>,
        own_xmin: &Word<u32>,
        snapshot: &mut Snapshot,
    ) {
        let (cpu, clock) = (&cx.cpu, &*self.clock);
        own_xmin.set(cpu, clock.oldest.load(cpu, Acquire).low());
        // Pairs with the horizon's scan: it sees that, or what we read next is not below its result.
        cpu.fence(SeqCst);
        snapshot.xmin = clock.oldest.load(cpu, Acquire);
        snapshot.completions = clock.sequence.load(cpu, Acquire);
        (snapshot.xmax, snapshot.is_partial) = (array.totals.next_xid.get(cpu), true);
    }

    fn extend<C: Cpu>(&self, logs: &Logs<'_, C>, xid: Xid) -> Result<()> {
        self.log(logs).extend(page_of(xid), || Ok(()))
    }

    fn announce_end<C: Cpu>(&self, logs: &Logs<'_, C>, xids: &[Xid]) -> Result<()> {
        self.store(logs, xids, ENDING)?;
        let number = self.clock.sequence.fetch_add(&logs.parents.0.cx.cpu, 1, AcqRel) + 1;
        self.store(logs, xids, number)
    }

    fn after_end(&self, array: &ProcArray, cpu: &impl Cpu, ended: Xid) {
        if ended <= self.clock.oldest.get(cpu) {
            let bound = array.totals.latest_completed.get(cpu).next();
            let mut oldest = bound;
            self.ids.each_running(array, cpu, |_, low, _| oldest = oldest.min(bound.nearest(low)));
            self.clock.oldest.store(cpu, oldest, Release);
        }
    }

    fn was_running<C: Cpu>(
        &self,
        logs: &Logs<'_, C>,
        snapshot: &Snapshot,
        xid: Xid,
    ) -> Result<bool> {
        let (log, mut delay) = (self.log(logs), None);
        loop {
            let (bank, slot) = log.read(page_of(xid))?;
            match bank.page(slot).word(word_of(xid)) {
                ENDING => drop(bank),
                number => return Ok(number == RUNNING || number > snapshot.completions),
            }
            // A transaction that cannot store its number poisons the log.
            log.log.check(&log.cx.cpu)?;
            delay.get_or_insert_with(|| SpinDelay::new(log.cx)).spin();
        }
    }
}
