//! `pg_stat_statements`' hash table, for any lock on its entries.
//!
//! One LWLock protects the whole table. A client holds it in shared mode while it updates an entry,
//! so that the entry cannot be evicted, and exclusively to add or evict entries.
//!
//! Left out: the file of query texts, which PostgreSQL appends to for a new entry; and the user,
//! the database and the nesting level as parts of the key. Added: making an entry takes the
//! spinlock of a free list.

use latchlab_cpu::{Arena, Cpu, RegionName, Shared, Word};

use super::entry::{EntryLock, FIRST_USAGE, PgssCounters, PgssEntry};
use super::{QueryId, Sample, StatementStats, StatsVariant};
use crate::sync::{Context, EntryId, HashTable, LockName, Mode, Partition, PartitionLocks};

/// The default of `pg_stat_statements.max`.
pub const MAX_ENTRIES: usize = 5000;
/// How many entries one eviction removes: the least used twentieth.
pub const VICTIMS: usize = MAX_ENTRIES / 20;
/// The median usage that is assumed until the first eviction computes the real one.
const ASSUMED_MEDIAN: f64 = 10.0;

pub struct SharedHash<L> {
    lock: PartitionLocks,
    table: HashTable<PgssEntry<L>>,
    evictions: Shared<Evictions>,
}

/// The median usage at the last eviction, and the calls of all evicted entries. The table's lock
/// protects both.
struct Evictions {
    median_usage: Word<f64>,
    calls: Word<u64>,
}

impl<L: EntryLock> SharedHash<L> {
    pub fn new(arena: &mut Arena, _clients: usize) -> Self {
        let region = RegionName::Statements;
        let evictions =
            || Evictions { median_usage: Word::new(ASSUMED_MEDIAN), calls: Word::default() };
        Self {
            lock: PartitionLocks::new(arena, region, LockName::Statements, 1),
            table: HashTable::new(arena, region.label("pg_stat_statements"), MAX_ENTRIES, 1),
            evictions: arena.one(region.label("pg_stat_statements evictions"), evictions),
        }
    }

    /// Finds or makes a query's entry, and adds `sample` to its counters if there is a sample.
    ///
    /// Follows `pgss_store` in `contrib/pg_stat_statements/pg_stat_statements.c`.
    #[doc(alias = "pgss_store")]
    #[inline(always)]
    fn store<C: Cpu>(&self, cx: &Context<'_, C>, id: QueryId, sample: Option<&Sample>) {
        let held = self.lock.lock(cx, 0, Mode::Shared);
        let (held, place) = match self.table.find(&held, id.key()) {
            Some(place) => (held, place),
            None => {
                drop(held);
                self.alloc_entry(cx, id, sample.is_none())
            }
        };
        if let Some(sample) = sample {
            let entry = self.table.value(&held, place);
            entry.lock.holding(cx, || entry.counters.add(&cx.cpu, sample));
        }
    }

    /// Makes a query's entry under the exclusive lock, and returns with that lock held. A sticky
    /// entry, made before the query's first call, starts at the median usage so that it is likely
    /// to last until that call.
    ///
    /// Follows `entry_alloc` in `contrib/pg_stat_statements/pg_stat_statements.c`.
    #[doc(alias = "entry_alloc")]
    #[cold]
    fn alloc_entry<'a, C: Cpu>(
        &'a self,
        cx: &'a Context<'a, C>,
        id: QueryId,
        is_sticky: bool,
    ) -> (Partition<'a, C>, EntryId) {
        let (held, cpu) = (self.lock.lock(cx, 0, Mode::Exclusive), &cx.cpu);
        // Another client may have made the entry while this client held no lock.
        if let Some(place) = self.table.find(&held, id.key()) {
            return (held, place);
        }
        let place = loop {
            match self.table.insert(&held, id.key()) {
                Some(place) => break place,
                None => self.evict(cpu, &held),
            }
        };
        let usage = if is_sticky { self.evictions.median_usage.get(cpu) } else { FIRST_USAGE };
        self.table.value(&held, place).counters.reset(cpu, usage);
        (held, place)
    }

    /// Decays every entry's usage and removes the least used entries. As in PostgreSQL, the whole
    /// table is sorted while every other client waits.
    ///
    /// Follows `entry_dealloc` in `contrib/pg_stat_statements/pg_stat_statements.c`.
    #[doc(alias = "entry_dealloc")]
    fn evict<C: Cpu>(&self, cpu: &C, held: &Partition<'_, C>) {
        let mut entries: Vec<(f64, QueryId, &PgssCounters)> = Vec::with_capacity(MAX_ENTRIES);
        self.table.for_each(held, |[id, _], entry| {
            entries.push((entry.counters.decay(cpu), QueryId(id), &entry.counters));
        });
        entries.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        self.evictions.median_usage.set(cpu, entries[entries.len() / 2].0);
        for (_, id, counters) in &entries[..VICTIMS] {
            self.evictions.calls.modify(cpu, |calls| calls + counters.executions(cpu));
            self.table.remove(held, id.key());
        }
    }
}

impl<L: EntryLock> StatsVariant for SharedHash<L> {
    #[inline]
    fn announce<C: Cpu>(&self, cx: &Context<'_, C>, id: QueryId) {
        self.store(cx, id, None);
    }

    #[inline]
    fn record<C: Cpu>(&self, cx: &Context<'_, C>, id: QueryId, sample: &Sample) {
        self.store(cx, id, Some(sample));
    }

    fn read<C: Cpu>(&self, cx: &Context<'_, C>, stats: &mut StatementStats) {
        let held = self.lock.lock(cx, 0, Mode::Shared);
        stats.evicted_calls += self.evictions.calls.get(&cx.cpu);
        self.table.for_each(&held, |[id, _], entry| {
            if let Some(query) = entry.lock.holding(cx, || entry.counters.read(&cx.cpu)) {
                stats.add(QueryId(id), query);
            }
        });
    }
}
