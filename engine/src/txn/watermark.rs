//! `abort_watermark=on`: ours. One shared id lies above every transaction that has aborted.
//!
//! A transaction at or above it that has ended has therefore committed. A reader then needs neither
//! the commit log nor a hint bit, and so no latch. Its line is written only by aborts, and a workload
//! with many of those gains nothing.
//!
//! An abort raises it before anything else tells of that end, so whoever has learnt of the end sees it.

use latchlab_cpu::Ordering::{Relaxed, Release};
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, Word};

use super::{TxnClient, TxnConfig};
use crate::storage::Xid;

pub struct Watermark(Option<Shared<Word<u64>>>);

impl Watermark {
    /// Nothing is known of the ids that were given out before.
    pub fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        let label = RegionName::Clog.label("abort watermark");
        Self(config.abort_watermark.then(|| arena.one(label, || Word::new(config.next_xid.0))))
    }

    pub fn word(&self) -> Option<&Word<u64>> {
        self.0.as_deref()
    }
}

impl TxnClient<'_> {
    /// Whether a transaction that has ended is known to have committed. False proves nothing.
    #[inline(always)]
    pub fn surely_committed(&self, cpu: &impl Cpu, xid: Xid) -> bool {
        self.watermark.is_some_and(|watermark| xid.0 >= watermark.get(cpu))
    }

    /// Has readers look up, and leave hints for, every id below `bound`.
    pub fn doubt_below(&self, cpu: &impl Cpu, bound: Xid) {
        if let Some(watermark) = self.watermark {
            watermark.fetch_max(cpu, bound.0, Relaxed);
            // Under `clog=granular`, a reader can learn of an abort from a relaxed store.
            cpu.fence(Release);
        }
    }
}
