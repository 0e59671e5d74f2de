//! Statement statistics, as `pg_stat_statements` keeps them.
//!
//! # Invariants
//!
//! - Each execution that succeeds counts as one call: in its query's entry, or among the evicted
//!   calls once that entry has been evicted. An execution that fails is not recorded.
//! - Memory is fixed at start. When it is full, a new query evicts little-used entries.
//!
//! # Lock order
//!
//! `pg_stat_statements`, then one `StatementEntry`. A client takes them with no other LWLock or
//! content lock held.

mod entry;
mod hooks;
mod lwlock;
mod off;
mod per_client;
mod query;
mod report;
mod sample;
mod shared_hash;
mod spinlock;
#[cfg(all(test, not(loom)))]
mod tests;
mod timing;

use latchlab_cpu::Cpu;

use crate::mechanism::mechanism;
use crate::sync::Context;
pub use hooks::Hooks;
pub use query::{Protocol, Query, QueryId};
pub use report::{QueryStats, StatementStats};
pub use sample::{Phase, Sample, Stopwatch};
pub use shared_hash::MAX_ENTRIES;
pub use timing::Timing;

mechanism! { $
    /// The setting `statement_stats`. The argument is the number of client slots.
    choice StatsKind, state Statistics(usize), forward with_variant {
        off::Off,
        spinlock::Spinlock,
        lwlock::Lwlock,
        per_client::PerClient,
    }
}

/// One way to keep the statistics.
trait StatsVariant {
    /// Whether the variant records anything. If it does not, statements are not timed.
    fn wants_samples(&self) -> bool {
        true
    }

    /// Notes a query with constants after parse analysis, which is when PostgreSQL has its
    /// normalised text and makes its entry.
    fn announce<C: Cpu>(&self, cx: &Context<'_, C>, id: QueryId);

    /// Adds one planning or execution to the query's statistics.
    fn record<C: Cpu>(&self, cx: &Context<'_, C>, id: QueryId, sample: &Sample);

    /// Adds everything that the variant has recorded to `stats`.
    fn read<C: Cpu>(&self, cx: &Context<'_, C>, stats: &mut StatementStats);
}

impl Statistics {
    pub fn wants_samples(&self) -> bool {
        with_variant!(self, variant => variant.wants_samples())
    }

    #[inline]
    pub fn announce<C: Cpu>(&self, cx: &Context<'_, C>, id: QueryId) {
        with_variant!(self, variant => variant.announce(cx, id));
    }

    #[inline]
    pub fn record<C: Cpu>(&self, cx: &Context<'_, C>, id: QueryId, sample: &Sample) {
        with_variant!(self, variant => variant.record(cx, id, sample));
    }

    /// Returns what has been recorded, or `None` if the variant records nothing.
    pub fn read<C: Cpu>(&self, cx: &Context<'_, C>) -> Option<StatementStats> {
        let mut stats = StatementStats::default();
        with_variant!(self, variant => variant.read(cx, &mut stats));
        self.wants_samples().then_some(stats)
    }
}
