//! `statement_stats=per-client`: our own design. Each client counts in a table that only it writes.
//!
//! Recording takes no lock and writes no cache line that another client uses. A reader sums all the
//! tables, and reads a slot again if the slot's version changed meanwhile. A table outlives its
//! connection, and the next connection with the same client id adds to it.
//!
//! The price is memory for each client, so the tables are smaller when there are more clients. A
//! query is stored in a window of slots that its hash chooses. If the window is full, the query
//! replaces the least called query there.

use crossbeam_utils::CachePadded;
use latchlab_cpu::{Arena, Cpu, RegionName, SharedSlice, Word};

use super::timing::Timings;
use super::{Phase, QueryId, QueryStats, Sample, StatementStats, StatsVariant};
use crate::mechanism::Variant;
use crate::sync::{Context, SpinDelay, Version};

/// The memory for all clients' tables together.
const BUDGET_BYTES: usize = 64 << 20;
/// The size of the largest table, which holds PostgreSQL's 5000 queries with few collisions.
const MOST_SLOTS: usize = 8192;
/// How many slots a query may be stored in. A table's size is a multiple of this, so no two tables
/// share a cache line.
const WINDOW: usize = 16;

pub struct PerClient {
    slots: SharedSlice<QuerySlot>,
    slots_per_client: usize,
    evicted_calls: SharedSlice<CachePadded<Word<u64>>>,
}

#[derive(Default)]
#[repr(C)]
struct QuerySlot {
    version: Version,
    id: Word<QueryId>,
    timings: Timings,
    amounts: [Word<u64>; 5],
}

const _: () = assert!(cfg!(loom) || (WINDOW * size_of::<QuerySlot>()).is_multiple_of(128));

impl Variant for PerClient {
    const NAME: &'static str = "per-client";
    const SUMMARY: &'static str = "a table for each client, summed when it is read";
}

impl PerClient {
    pub fn new(arena: &mut Arena, clients: usize) -> Self {
        let affordable = BUDGET_BYTES / size_of::<QuerySlot>() / clients.max(1) / WINDOW * WINDOW;
        let slots_per_client = affordable.clamp(WINDOW, MOST_SLOTS);
        Self {
            slots: arena.per_client(
                RegionName::Statements.label("statement slot"),
                clients,
                slots_per_client,
                Default::default,
            ),
            slots_per_client,
            evicted_calls: arena.defaults(RegionName::Statements.label("evicted calls"), clients),
        }
    }

    #[inline(always)]
    fn window(&self, client: usize, id: QueryId) -> &[QuerySlot] {
        let starts = (self.slots_per_client - WINDOW + 1) as u64;
        let start = ((id.key().hash() as u64 * starts) >> 32) as usize;
        &self.slots[client * self.slots_per_client + start..][..WINDOW]
    }

    /// Gives `id` the first unused slot of its window, or else the slot of the least called query.
    #[cold]
    fn assign_slot<'a, C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        window: &'a [QuerySlot],
        id: QueryId,
    ) -> &'a QuerySlot {
        let cpu = &cx.cpu;
        let calls = |slot: &QuerySlot| slot.timings.calls(cpu, Phase::Execution);
        let worth = |slot: &&QuerySlot| (slot.id.get(cpu) != QueryId::NONE, calls(slot));
        let slot = window.iter().min_by_key(worth).unwrap_or(&window[0]);
        self.evicted_calls[cx.id.index()].modify(cpu, |evicted| evicted + calls(slot));
        slot.version.begin_change(cpu);
        slot.id.set(cpu, id);
        slot.timings.clear(cpu);
        slot.amounts.iter().for_each(|word| word.set(cpu, 0));
        slot
    }
}

impl StatsVariant for PerClient {
    /// Does nothing: this variant keeps no query text, so it needs no entry before the first call.
    fn announce<C: Cpu>(&self, _: &Context<'_, C>, _: QueryId) {}

    #[inline]
    fn record<C: Cpu>(&self, cx: &Context<'_, C>, id: QueryId, sample: &Sample) {
        let (cpu, window) = (&cx.cpu, self.window(cx.id.index(), id));
        let found = window.iter().find(|slot| slot.id.get(cpu) == id);
        let slot = found.unwrap_or_else(|| self.assign_slot(cx, window, id));
        slot.version.begin_change(cpu);
        slot.timings.add(cpu, sample.phase, sample.milliseconds);
        for (sum, amount) in slot.amounts.iter().zip(sample.amounts) {
            sum.modify(cpu, |sum| sum.wrapping_add(amount));
        }
        slot.version.end_change(cpu);
    }

    fn read<C: Cpu>(&self, cx: &Context<'_, C>, stats: &mut StatementStats) {
        let cpu = &cx.cpu;
        stats.evicted_calls += self.evicted_calls.iter().map(|calls| calls.get(cpu)).sum::<u64>();
        for slot in self.slots.iter().filter(|slot| slot.id.get(cpu) != QueryId::NONE) {
            let copy_out = || {
                (slot.id.get(cpu), QueryStats::read(cpu, &slot.timings, slot.amounts.each_ref()))
            };
            let mut delay = SpinDelay::new(cx);
            loop {
                match slot.version.read(cpu, copy_out) {
                    Some((QueryId::NONE, _)) => break,
                    Some((id, query)) => break stats.add(id, query),
                    None => delay.spin(),
                }
            }
        }
    }
}
