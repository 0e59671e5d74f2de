//! The nodes of a synthetic description, such as `pack:2 numa:2(memory=8GB) core:4 pu:2`.

use hwloc2::{ObjectType, Topology};

use super::{members, objects};
use crate::topology::Node;

/// The most CPUs that Linux supports. Without a limit, hwloc would spend hours and all memory on a
/// mistyped number.
const MOST_CPUS: u64 = 8192;

pub(super) fn check_size(text: &str) -> Result<(), String> {
    // Every other piece is a list of attributes.
    let levels = text.split(['(', ')']).step_by(2);
    let words = levels.flat_map(|levels| levels.split([':', ' ', '[', ']']));
    let cpus = words.filter_map(|word| word.parse::<u64>().ok()).fold(1, u64::saturating_mul);
    if cpus > MOST_CPUS { Err(format!("it has more than {MOST_CPUS} CPUs")) } else { Ok(()) }
}

/// Returns the nodes of a synthetic description, which gives no distances.
pub(super) fn nodes(text: &str, topology: &Topology) -> Vec<Node> {
    let root = topology.object_at_root();
    let ids = members(root.nodeset());
    // `hwloc2` gives only the total memory. All nodes are alike, unless the description gives
    // several kinds in brackets.
    let are_alike = text.matches('[').count() <= 1;
    let memory_bytes = if are_alike { root.total_memory() / ids.len().max(1) as u64 } else { 0 };
    let units = objects(topology, ObjectType::PU);
    let mut units: Vec<_> =
        units.iter().map(|unit| (unit.os_index(), members(unit.nodeset()))).collect();
    units.sort();
    let node = |id| {
        let cpus = units.iter().filter(|(_, nodes)| nodes.contains(&id)).map(|&(cpu, _)| cpu);
        Node { id, cpus: cpus.collect(), memory_bytes, distances: Vec::new() }
    };
    ids.into_iter().map(node).collect()
}
