//! A chain of loads, each of which needs the one before, through a buffer bound to one node.

use std::io;

use latchlab_cpu::{Arena, MemoryPolicy, Placement, RegionName, SharedSlice, memory_nodes};

use super::Probe;
use super::trial::{Stage, Trial};
use crate::topology::Topology;
use crate::{host, residence};

/// How long a load takes that misses every cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryLatency {
    /// The node of the CPU.
    pub from: u32,
    /// The node of the memory.
    pub to: u32,
    /// The time of one load.
    pub nanos: f64,
}

/// A node whose memory was not measured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SkippedNode {
    /// The node's number.
    pub node: u32,
    /// Why the node's memory was not measured.
    pub reason: String,
}

#[repr(align(64))]
pub(super) struct ChainLink {
    pub next: usize,
}

pub(super) fn measure(topology: &Topology, probe: &mut Probe) -> io::Result<()> {
    probe.buffer_bytes = chain_bytes(topology);
    let nodes = topology.nodes();
    for to in nodes.iter().filter(|node| node.memory_bytes > 0) {
        let chain = match chain_on(topology, to.id) {
            Ok(chain) => chain,
            Err(reason) => {
                probe.skipped.push(SkippedNode { node: to.id, reason });
                continue;
            }
        };
        for (number, from) in nodes.iter().enumerate() {
            let Some(&cpu) = from.cpus.first() else { continue };
            let mut stage = Stage::default();
            (stage.chain, stage.first_link) = (&chain, number);
            let nanos = Trial::Chase.on_host(&[cpu], &stage)?;
            probe.memory.extend(nanos.map(|nanos| MemoryLatency {
                from: from.id,
                to: to.id,
                nanos,
            }));
        }
    }
    probe.memory.sort_by_key(|latency| (latency.from, latency.to));
    Ok(())
}

fn chain_bytes(topology: &Topology) -> u64 {
    (2 * topology.largest_l3_bytes().unwrap_or(0)).next_power_of_two().clamp(64 << 20, 2 << 30)
}

/// A chain wherever the allocator puts it, for a model.
pub(super) fn chain(lines: usize) -> Vec<ChainLink> {
    (0..lines).map(|line| ChainLink { next: successor(line, lines) }).collect()
}

/// Maps twice a chain's size on `node`. The first half holds the chain, and writing the second half
/// pushes the chain out of the caches.
pub(super) fn chain_on(topology: &Topology, node: u32) -> Result<SharedSlice<ChainLink>, String> {
    let (bytes, node_count) = (chain_bytes(topology), topology.nodes().len());
    let allowed = memory_nodes();
    if !allowed.is_empty() && !allowed.contains(&node) {
        return Err("the cgroup's cpuset does not allow its memory".into());
    }
    // The kernel kills a process that binds more than a node can give.
    let in_process = host::memory_available().map_err(|cause| cause.to_string())?;
    let on_node = residence::node_room(node).available_bytes.unwrap_or(u64::MAX);
    let (needed, available) = (2 * bytes, in_process.min(on_node));
    if needed > available / 4 * 3 {
        let (needed, available) = (needed >> 20, available >> 20);
        return Err(format!("the probe needs {needed}MB and a margin, and {available}MB is free"));
    }

    let lines = bytes as usize / size_of::<ChainLink>();
    let policies = RegionName::ALL.map(|_| MemoryPolicy::Bind(node));
    let placement = Placement { policies, ..Placement::default() };
    let (chain, regions) = Arena::build_placed(&placement, |arena| {
        arena.slice(RegionName::Buffers, 2 * lines, |line| ChainLink {
            next: successor(line, lines),
        })
    })
    .map_err(|cause| format!("cannot map a buffer: {cause}"))?;
    match regions.iter().find_map(|region| region.denied()) {
        Some(cause) if node_count > 1 => Err(format!("the kernel will not bind memory: {cause}")),
        _ => Ok(chain),
    }
}

/// Returns the cache line that follows `line` in the chain. `lines` is a power of two, and the
/// chain visits all lines in one cycle, with no stride for a prefetcher to learn. A full cycle
/// needs an odd increment, and a multiplier that is one above a multiple of four.
fn successor(line: usize, lines: usize) -> usize {
    line.wrapping_mul(1_664_525).wrapping_add(1_013_904_223) & (lines - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chain_visits_every_line_before_it_repeats() {
        let lines = 1 << 20;
        let chain = std::iter::successors(Some(0), |&line| Some(successor(line, lines)));
        assert_eq!(chain.skip(1).take(lines).position(|line| line == 0), Some(lines - 1));
    }
}
