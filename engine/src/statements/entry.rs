//! One query's entry in the shared hash, with the size and layout of PostgreSQL 18's.

use latchlab_cpu::{Cpu, Word};

use super::timing::Timings;
use super::{Phase, QueryStats, Sample};
use crate::sync::Context;

/// The usage that an entry starts from at its first call.
pub const FIRST_USAGE: f64 = 1.0;

/// The lock of one entry.
pub trait EntryLock: Default + Sync {
    fn holding<C: Cpu, T>(&self, cx: &Context<'_, C>, run: impl FnOnce() -> T) -> T;
}

/// PostgreSQL's `pgssEntry`. With a spinlock, and the hash table's 24 bytes before it, an entry
/// fills seven cache lines.
#[derive(Default)]
#[repr(C)]
pub struct PgssEntry<L> {
    /// Padding to the 40 bytes that PostgreSQL's link, hash and key take.
    _rest_of_key: [u64; 2],
    pub counters: PgssCounters,
    /// Padding for PostgreSQL's position of the query text and times of the last resets.
    _text_and_resets: [u64; 4],
    pub lock: L,
}

/// PostgreSQL's 46 counters. An update adds to all but the JIT counters, even where it adds 0, so
/// that it writes the same cache lines as PostgreSQL. The counters grouped in arrays are for things
/// that latchlab does not have or does not count.
#[derive(Default)]
#[repr(C)]
pub struct PgssCounters {
    timings: Timings,
    rows: Word<u64>,
    hits: Word<u64>,
    reads: Word<u64>,
    dirtied: Word<u64>,
    written: Word<u64>,
    local_temp_and_io_times: [Word<u64>; 12],
    usage: Word<f64>,
    wal_records_and_images: [Word<u64>; 2],
    wal_bytes: Word<u64>,
    wal_buffers_full: Word<u64>,
    _jit: [u64; 10],
    parallel_workers: [Word<u64>; 2],
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<PgssCounters>() == 368);

impl PgssCounters {
    #[inline(always)]
    fn amounts(&self) -> [&Word<u64>; 5] {
        [&self.rows, &self.hits, &self.reads, &self.written, &self.wal_bytes]
    }

    /// Whether the entry was made after parse analysis and has had no call since.
    #[inline(always)]
    fn is_sticky(&self, cpu: &impl Cpu) -> bool {
        self.timings.calls(cpu, Phase::Planning) + self.executions(cpu) == 0
    }

    #[inline(always)]
    pub fn executions(&self, cpu: &impl Cpu) -> u64 {
        self.timings.calls(cpu, Phase::Execution)
    }

    pub fn reset(&self, cpu: &impl Cpu, usage: f64) {
        self.timings.clear(cpu);
        self.amounts().iter().for_each(|word| word.set(cpu, 0));
        self.usage.set(cpu, usage);
    }

    #[inline]
    pub fn add(&self, cpu: &impl Cpu, sample: &Sample) {
        let add = |word: &Word<u64>, amount| {
            word.modify(cpu, |sum| sum.wrapping_add(amount));
        };
        let add_nothing = |words: &[Word<u64>]| words.iter().for_each(|word| add(word, 0));
        if self.is_sticky(cpu) {
            self.usage.set(cpu, FIRST_USAGE);
        }
        self.timings.add(cpu, sample.phase, sample.milliseconds);
        let [rows, hits, reads, written, wal_bytes] = sample.amounts;
        add(&self.rows, rows);
        add(&self.hits, hits);
        add(&self.reads, reads);
        add(&self.dirtied, 0);
        add(&self.written, written);
        add_nothing(&self.local_temp_and_io_times);
        self.usage.modify(cpu, |usage| usage + 1.0);
        add_nothing(&self.wal_records_and_images);
        add(&self.wal_bytes, wal_bytes);
        add(&self.wal_buffers_full, 0);
        add_nothing(&self.parallel_workers);
    }

    /// Lowers the entry's usage, as each eviction does, and returns the new usage.
    pub fn decay(&self, cpu: &impl Cpu) -> f64 {
        let factor = if self.is_sticky(cpu) { 0.5 } else { 0.99 };
        self.usage.modify(cpu, |usage| usage * factor)
    }

    /// Returns the counters, or `None` if the query has had no call yet.
    pub fn read(&self, cpu: &impl Cpu) -> Option<QueryStats> {
        (!self.is_sticky(cpu)).then(|| QueryStats::read(cpu, &self.timings, self.amounts()))
    }
}
