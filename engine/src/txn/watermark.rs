//! `abort_watermark=on`: not in PostgreSQL. One shared xid, the watermark, is above every aborted
//! xid.
//!
//! An xid at or above the watermark that has ended has therefore committed. A reader then needs
//! neither the clog nor a hint bit, and so no content lock. Aborts write the watermark's cache line
//! and commits do not, so a workload with many aborts gains nothing.
//!
//! An abort raises the watermark before it sets the clog or leaves the proc array. So a client that
//! has learnt that the transaction ended also sees the raised watermark.

use latchlab_cpu::Ordering::{Relaxed, Release};
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, Word};

use super::{TxnClient, TxnConfig};
use crate::storage::Xid;

pub struct AbortWatermark(Option<Shared<Word<u64>>>);

impl AbortWatermark {
    /// Starts the watermark at the next xid, because any earlier xid may have aborted.
    pub fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        let label = RegionName::Clog.label("abort watermark");
        Self(config.abort_watermark.then(|| arena.one(label, || Word::new(config.next_xid.0))))
    }

    pub fn word(&self) -> Option<&Word<u64>> {
        self.0.as_deref()
    }
}

impl TxnClient<'_> {
    /// Whether `xid`, which has ended, is known to have committed. If not, the caller must ask the
    /// clog.
    #[inline(always)]
    pub fn surely_committed(&self, cpu: &impl Cpu, xid: Xid) -> bool {
        self.watermark.is_some_and(|watermark| xid.0 >= watermark.get(cpu))
    }

    /// Raises the watermark to `bound`, so that readers look up every lower xid in the clog and set
    /// hint bits for it.
    pub fn raise_abort_watermark(&self, cpu: &impl Cpu, bound: Xid) {
        if let Some(watermark) = self.watermark {
            watermark.fetch_max(cpu, bound.0, Relaxed);
            // Under `clog=granular`, a reader can learn of an abort from a relaxed store to the
            // clog. This fence pairs with the one in `ClogClient::status`.
            cpu.fence(Release);
        }
    }
}
