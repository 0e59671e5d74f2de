//! Every variant of `statement_stats`, under seeded interleavings.

use std::cell::Cell;

use latchlab_cpu::Native;
use latchlab_sim::seeded::seeds;

use super::shared_hash::{MAX_ENTRIES, VICTIMS};
use super::*;
use crate::mechanism::Choice;
use crate::sync::testing::{build, run_clients};
use crate::sync::{ClientId, Clients, LwLockKind};

fn set_up(kind: StatsKind, clients: usize) -> (Clients, Statistics) {
    build(|arena| {
        (Clients::new(arena, clients, LwLockKind::Atomic), Statistics::new(kind, arena, clients))
    })
}

fn recording() -> impl Iterator<Item = StatsKind> {
    StatsKind::ALL.iter().copied().filter(|&kind| set_up(kind, 1).1.wants_samples())
}

fn id(number: u64) -> QueryId {
    Query::new(&format!("SELECT * FROM t{number}")).id()
}

fn execution(milliseconds: f64) -> Sample {
    Sample { phase: Phase::Execution, milliseconds, amounts: [1, 2, 3, 4, 5] }
}

#[test]
fn racing_clients_lose_no_call_and_a_reader_sees_whole_entries() {
    for kind in recording() {
        for seed in seeds(3) {
            let (clients, statistics) = set_up(kind, 4);
            let writers = Cell::new(3);
            run_clients(seed, &clients, 4, |cx| {
                if cx.id.index() == 3 {
                    while writers.get() > 0 {
                        for query in statistics.read(cx).unwrap().queries.values() {
                            let calls = query.execution.calls;
                            assert_eq!((query.rows, query.wal_bytes), (calls, 5 * calls));
                        }
                    }
                    return;
                }
                // The times of each query are 1 to 60.
                for call in 0..40 {
                    let time = cx.id.index() as u64 * 20 + call / 2 + 1;
                    statistics.announce(cx, id(call % 2));
                    statistics.record(cx, id(call % 2), &execution(time as f64));
                }
                writers.set(writers.get() - 1);
            });
            let stats = statistics.read(&Context::new(&clients, ClientId::new(0), Native)).unwrap();
            assert_eq!((stats.calls(), stats.queries.len()), (120, 2), "{kind:?}");
            for QueryStats { execution: times, planning, buffers, .. } in stats.queries.values() {
                assert_eq!([times.total_ms, times.min_ms, times.max_ms], [1830.0, 1.0, 60.0]);
                assert!((times.mean_ms - 30.5).abs() < 1e-9);
                assert!((times.stddev_ms().powi(2) - 3599.0 / 12.0).abs() < 1e-9);
                assert_eq!([buffers.hits, buffers.misses, buffers.writes], [120, 180, 240]);
                assert_eq!(*planning, Timing::default());
            }
        }
    }
}

#[test]
fn eviction_keeps_a_busy_query_and_counts_the_calls_of_the_rest() {
    for kind in recording() {
        let (clients, statistics) = set_up(kind, 1);
        let cx = Context::new(&clients, ClientId::new(0), Native);
        for number in 1..=12_000 {
            statistics.record(&cx, id(0), &execution(1.0));
            statistics.announce(&cx, id(number));
            statistics.record(&cx, id(number), &execution(1.0));
        }
        let stats = statistics.read(&cx).unwrap();
        assert_eq!((stats.calls(), stats.queries[&id(0)].execution.calls), (24_000, 12_000));
        assert!(stats.evicted_calls > 3000, "{kind:?}");
        assert_eq!(stats.queries[&id(12_000)].rows, 1, "a reused entry starts from 0");
    }
}

#[test]
fn a_full_hash_drops_its_least_used_twentieth_and_unexecuted_entries_fade_first() {
    let (clients, statistics) = set_up(StatsKind::Spinlock, 1);
    let cx = Context::new(&clients, ClientId::new(0), Native);
    let (full, victims) = (MAX_ENTRIES as u64, VICTIMS as u64);
    for number in 0..full {
        // Unexecuted entries decay from 10 to 5, and the others from 7 to 6.93.
        statistics.announce(&cx, id(number));
        for _ in 0..if number < victims - 1 { 0 } else { 6 } {
            statistics.record(&cx, id(number), &execution(1.0));
        }
    }
    assert_eq!(statistics.read(&cx).unwrap().evicted_calls, 0);
    statistics.record(&cx, id(full), &execution(1.0));
    let stats = statistics.read(&cx).unwrap();
    assert_eq!((stats.evicted_calls, stats.queries.len()), (6, MAX_ENTRIES - VICTIMS + 1));
}

#[test]
fn the_most_clients_stay_within_the_memory_budget() {
    for kind in recording() {
        let regions = latchlab_cpu::Arena::measure(&Default::default(), |arena| {
            Statistics::new(kind, arena, 16_392)
        });
        assert!(regions[0].1 <= 68 << 20, "{kind:?}: {regions:?}");
    }
}

#[test]
fn a_placeholder_is_a_constant_and_a_dollar_in_a_name_is_not() {
    for (text, expected) in
        [("SELECT $1", true), ("a=$12", true), ("TABLE t$1", false), ("$", false)]
    {
        assert_eq!(Query::new(text).has_constants(), expected, "{text}");
    }
}
