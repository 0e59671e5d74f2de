//! Two threads pass one cache line back and forth.

use std::collections::BTreeMap;
use std::io;

use super::trial::{Stage, Trial};
use crate::topology::{Cpu, Topology};

const PAIRS_PER_RELATION: usize = 24;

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
            let nanos = Trial::PingPong.on_host(&cpus, &Stage::default())?;
            latencies.extend(nanos.map(|nanos| CoreLatency { cpus, relation, nanos }));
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
