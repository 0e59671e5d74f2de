//! The statistics, as a reader gets them.

use std::collections::BTreeMap;

use latchlab_cpu::{Cpu, Word};

use super::timing::Timings;
use super::{Phase, QueryId, Timing};
use crate::sync::BufferCounters;

/// What has been recorded since the database was opened.
///
/// Each entry is read at one instant. The totals are exact only if no statement ran meanwhile.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct StatementStats {
    /// The queries that have an entry.
    pub queries: BTreeMap<QueryId, QueryStats>,
    /// The executions of queries whose entries have been evicted.
    pub evicted_calls: u64,
}

impl StatementStats {
    /// Counts every execution that succeeded, whether or not its entry has been evicted.
    pub fn calls(&self) -> u64 {
        self.evicted_calls + self.queries.values().map(|query| query.execution.calls).sum::<u64>()
    }

    pub(super) fn add(&mut self, id: QueryId, part: QueryStats) {
        let sum = self.queries.entry(id).or_default();
        sum.planning = sum.planning.merged(part.planning);
        sum.execution = sum.execution.merged(part.execution);
        sum.rows = sum.rows.wrapping_add(part.rows);
        sum.buffers.hits += part.buffers.hits;
        sum.buffers.misses += part.buffers.misses;
        sum.buffers.writes += part.buffers.writes;
        sum.wal_bytes += part.wal_bytes;
    }
}

/// What has been recorded of one query.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct QueryStats {
    /// The times of the query's plannings. Recorded only under `track_planning` and the simple
    /// protocol.
    pub planning: Timing,
    /// The times of the query's executions.
    pub execution: Timing,
    /// The rows that the query returned or changed.
    pub rows: u64,
    /// The query's use of the buffer pool.
    pub buffers: BufferCounters,
    /// The bytes of WAL that the query wrote, without commit records.
    pub wal_bytes: u64,
}

impl QueryStats {
    /// Copies a query's counters out of shared memory. `amounts` is in the order of
    /// [`Amounts`](super::sample::Amounts).
    pub(super) fn read(cpu: &impl Cpu, timings: &Timings, amounts: [&Word<u64>; 5]) -> Self {
        let [rows, hits, misses, writes, wal_bytes] = amounts.map(|word| word.get(cpu));
        Self {
            planning: timings.get(cpu, Phase::Planning),
            execution: timings.get(cpu, Phase::Execution),
            rows,
            buffers: BufferCounters { hits, misses, writes },
            wal_bytes,
        }
    }
}
