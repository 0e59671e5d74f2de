//! `pg_stat_statements`' hash table, for any lock on its entries.
//!
//! One LWLock covers the whole table. It is held shared across an update, which keeps the entry
//! alive, and exclusively to add an entry or to evict.
//!
//! Left out: the file of query texts, which a miss appends to; the user, the database and nesting
//! as parts of the key. Added: a miss takes the spinlock of a free list.

use latchlab_cpu::{Arena, Cpu, RegionName, Shared, Word};

use super::entry::{Counters, Entry, EntryLock, FIRST_USAGE};
use super::{QueryId, Recorder, Sample, StatementStats};
use crate::sync::{Context, EntryId, HashTable, LockName, Mode, Partition, PartitionLocks};

/// The default of `pg_stat_statements.max`.
pub const MAX_ENTRIES: usize = 5000;
/// One eviction drops the least used twentieth.
pub const VICTIMS: usize = MAX_ENTRIES / 20;
/// Stands in for the median usage until an eviction has found it.
const ASSUMED_MEDIAN: f64 = 10.0;

pub struct SharedHash<L> {
    lock: PartitionLocks,
    table: HashTable<Entry<L>>,
    evictions: Shared<Evictions>,
}

/// What evictions leave behind. The table's lock protects it.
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

    /// Finds or makes a query's entry, and updates it with the sample if there is one.
    #[inline(always)]
    fn store<C: Cpu>(&self, cx: &Context<'_, C>, id: QueryId, sample: Option<&Sample>) {
        let held = self.lock.lock(cx, 0, Mode::Shared);
        let (held, place) = match self.table.find(&held, id.key()) {
            Some(place) => (held, place),
            None => {
                drop(held);
                self.enter(cx, id, sample.is_none())
            }
        };
        if let Some(sample) = sample {
            let entry = self.table.value(&held, place);
            entry.lock.holding(cx, || entry.counters.add(&cx.cpu, sample));
        }
    }

    /// A sticky entry starts at the median usage, so that it is likely to last until its first call.
    #[cold]
    fn enter<'a, C: Cpu>(
        &'a self,
        cx: &'a Context<'a, C>,
        id: QueryId,
        is_sticky: bool,
    ) -> (Partition<'a, C>, EntryId) {
        let (held, cpu) = (self.lock.lock(cx, 0, Mode::Exclusive), &cx.cpu);
        // Another client may have made it while we held no lock.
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

    /// Sorts the whole table while every other client waits, as PostgreSQL does.
    fn evict<C: Cpu>(&self, cpu: &C, held: &Partition<'_, C>) {
        let mut entries: Vec<(f64, QueryId, &Counters)> = Vec::with_capacity(MAX_ENTRIES);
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

impl<L: EntryLock> Recorder for SharedHash<L> {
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
