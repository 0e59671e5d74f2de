//! Two threads pass one cache line back and forth.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, thread};

use super::{median, on_cpu};
use crate::topology::{Cpu, Topology, pin_thread};

const PAIRS_PER_RELATION: usize = 24;
const ROUND_TRIPS_PER_BATCH: u32 = 100;
const BATCHES: usize = 200;
/// On a busy machine the two threads may seldom run at once.
const MOST_TIME_PER_PAIR: Duration = Duration::from_millis(100);
const STOP: u64 = u64::MAX;

/// The nearest thing that two CPUs share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Relation {
    /// The two CPUs are SMT siblings.
    SameCore,
    /// They share an L3 cache, within one node.
    SameL3,
    /// They share a node, within one socket.
    SameNode,
    /// They share only a socket.
    SameSocket,
    /// They are in different sockets.
    OtherSocket,
}

impl Relation {
    fn between(a: &Cpu, b: &Cpu) -> Self {
        if a.socket != b.socket {
            Self::OtherSocket
        } else if a.node != b.node {
            Self::SameSocket
        } else if a.core == b.core {
            Self::SameCore
        } else if a.l3.is_some() && a.l3 == b.l3 {
            Self::SameL3
        } else {
            Self::SameNode
        }
    }

    /// The name in results.
    pub fn name(self) -> &'static str {
        match self {
            Self::SameCore => "same-core",
            Self::SameL3 => "same-l3",
            Self::SameNode => "same-node",
            Self::SameSocket => "same-socket",
            Self::OtherSocket => "other-socket",
        }
    }
}

/// How long one CPU takes to see another's write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CoreLatency {
    /// The two CPUs.
    pub cpus: [u32; 2],
    /// The nearest thing that the two CPUs share.
    pub relation: Relation,
    /// Half of a round trip.
    pub nanos: f64,
}

pub(super) fn measure(topology: &Topology) -> io::Result<Vec<CoreLatency>> {
    let mut latencies = Vec::new();
    for (relation, pairs) in sample(topology.cpus()) {
        for cpus in pairs {
            latencies.extend(one_way(cpus)?.map(|nanos| CoreLatency { cpus, relation, nanos }));
        }
    }
    Ok(latencies)
}

/// Picks the pairs of CPUs to measure, the same ones every time. Each relation is sampled
/// separately, so that the rare relations are not missed.
fn sample(cpus: &[Cpu]) -> BTreeMap<Relation, Vec<[u32; 2]>> {
    let mut relations = BTreeMap::<_, Vec<_>>::new();
    for (place, a) in cpus.iter().enumerate() {
        for b in &cpus[place + 1..] {
            relations.entry(Relation::between(a, b)).or_default().push([a.id, b.id]);
        }
    }
    for pairs in relations.values_mut() {
        fastrand::Rng::with_seed(0).shuffle(pairs);
        pairs.truncate(PAIRS_PER_RELATION);
        pairs.sort_unstable();
    }
    relations
}

/// The counter that the two threads pass back and forth. It is odd while the answering thread has
/// the turn. It is aligned to two cache lines, because adjacent lines are prefetched in pairs.
#[repr(align(128))]
struct Ball(AtomicU64);

/// Measures the one-way latency between two CPUs. Returns `None` if no batch ended in time.
fn one_way([asker, answerer]: [u32; 2]) -> io::Result<Option<f64>> {
    let Ball(ball) = &Ball(AtomicU64::new(0));
    on_cpu(answerer, || {
        thread::scope(|scope| {
            // The answering thread inherits this thread's CPU, and this thread then moves to the
            // asker's CPU.
            thread::Builder::new().spawn_scoped(scope, || answer(ball))?;
            let nanos = pin_thread(&[asker]).map(|()| ask(ball));
            ball.store(STOP, Relaxed);
            nanos
        })
    })
}

// Neither side pauses as it spins: on some CPUs a pause is longer than what is being measured.
fn answer(ball: &AtomicU64) {
    loop {
        match ball.load(Relaxed) {
            STOP => return,
            // A plain store could overwrite `STOP`.
            odd if odd % 2 == 1 => drop(ball.compare_exchange(odd, odd + 1, Relaxed, Relaxed)),
            _ => {}
        }
    }
}

fn ask(ball: &AtomicU64) -> Option<f64> {
    let deadline = Instant::now() + MOST_TIME_PER_PAIR;
    let (mut turn, mut spins) = (1, 0_u64);
    let mut batch = || {
        let start = Instant::now();
        for _ in 0..ROUND_TRIPS_PER_BATCH {
            ball.store(turn, Relaxed);
            while ball.load(Relaxed) == turn {
                spins += 1;
                if spins.is_multiple_of(1 << 16) && Instant::now() > deadline {
                    return None;
                }
            }
            turn += 2;
        }
        Some(start.elapsed().as_nanos() as f64 / f64::from(2 * ROUND_TRIPS_PER_BATCH))
    };
    median((0..BATCHES).map_while(|_| batch()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_machine_is_sampled_in_every_relation() {
        let cpu =
            |id| Cpu { id, socket: id / 64, node: Some(id / 32), l3: Some(id / 8), core: id / 2 };
        let sample = sample(&(0..256).map(cpu).collect::<Vec<_>>());
        assert_eq!(sample.values().map(Vec::len).collect::<Vec<_>>(), [PAIRS_PER_RELATION; 5]);
        assert!(sample[&Relation::SameCore].iter().all(|[a, b]| a + 1 == *b));
        assert!(sample[&Relation::SameSocket].iter().all(|[a, b]| a / 32 + 1 == b / 32));
    }
}
