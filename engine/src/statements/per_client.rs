//! `statement_stats=per-client`: ours. Each client counts in a table that only it writes.
//!
//! Recording takes no lock and writes no line that another client uses. A reader sums all the
//! tables, and a version in each slot tells it when to read one again. A table outlives its
//! connection, and the next client in that slot adds to it.
//!
//! The price is memory for each client, so the tables shrink as clients grow in number. A query
//! lies within a few slots of its hash, and where those are all taken it replaces the least called.

use crossbeam_utils::CachePadded;
use latchlab_cpu::{Arena, Cpu, RegionName, SharedSlice, Word};

use super::timing::Timings;
use super::{Phase, QueryId, QueryStats, Recorder, Sample, StatementStats};
use crate::mechanism::Variant;
use crate::sync::{Context, SpinDelay, Version};

/// For all clients' tables together.
const BUDGET_BYTES: usize = 64 << 20;
/// Room for PostgreSQL's 5000 queries, with few collisions.
const MOST_SLOTS: usize = 8192;
/// How many slots a query may lie in. Tables are multiples of this, so no two share a line.
const WINDOW: usize = 16;

pub struct PerClient {
    slots: SharedSlice<Slot>,
    slots_per_client: usize,
    evicted_calls: SharedSlice<CachePadded<Word<u64>>>,
}

#[derive(Default)]
#[repr(C)]
struct Slot {
    version: Version,
    id: Word<QueryId>,
    timings: Timings,
    amounts: [Word<u64>; 5],
}

const _: () = assert!(cfg!(loom) || (WINDOW * size_of::<Slot>()).is_multiple_of(128));

impl Variant for PerClient {
    const NAME: &'static str = "per-client";
    const SUMMARY: &'static str = "a table for each client, summed when it is read";
}

impl PerClient {
    pub fn new(arena: &mut Arena, clients: usize) -> Self {
        let affordable = BUDGET_BYTES / size_of::<Slot>() / clients.max(1) / WINDOW * WINDOW;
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
    fn window(&self, client: usize, id: QueryId) -> &[Slot] {
        let starts = (self.slots_per_client - WINDOW + 1) as u64;
        let start = ((id.key().hash() as u64 * starts) >> 32) as usize;
        &self.slots[client * self.slots_per_client + start..][..WINDOW]
    }

    /// Gives `id` the first unused slot of its window, or else the least called.
    #[cold]
    fn claim<'a, C: Cpu>(&self, cx: &Context<'_, C>, window: &'a [Slot], id: QueryId) -> &'a Slot {
        let cpu = &cx.cpu;
        let calls = |slot: &Slot| slot.timings.calls(cpu, Phase::Execution);
        let worth = |slot: &&Slot| (slot.id.get(cpu) != QueryId::NONE, calls(slot));
        let slot = window.iter().min_by_key(worth).unwrap_or(&window[0]);
        self.evicted_calls[cx.id.index()].modify(cpu, |evicted| evicted + calls(slot));
        slot.version.begin_change(cpu);
        slot.id.set(cpu, id);
        slot.timings.clear(cpu);
        slot.amounts.iter().for_each(|word| word.set(cpu, 0));
        slot
    }
}

impl Recorder for PerClient {
    /// With no text to keep, there is nothing to do before the first call.
    fn announce<C: Cpu>(&self, _: &Context<'_, C>, _: QueryId) {}

    #[inline]
    fn record<C: Cpu>(&self, cx: &Context<'_, C>, id: QueryId, sample: &Sample) {
        let (cpu, window) = (&cx.cpu, self.window(cx.id.index(), id));
        let found = window.iter().find(|slot| slot.id.get(cpu) == id);
        let slot = found.unwrap_or_else(|| self.claim(cx, window, id));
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
