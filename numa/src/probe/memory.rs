//! A chain of loads, each of which needs the one before, through a buffer bound to one node.

use std::io;
use std::time::Instant;

use latchlab_cpu::{Arena, MemoryPolicy, Placement, RegionName, SharedSlice, memory_nodes};

use super::{Probe, median, on_cpu};
use crate::topology::{Node, Topology};
use crate::{host, residence};

const LOADS_PER_BATCH: u32 = 1000;
/// About two seconds, shared among all pairs of nodes.
const BATCHES_IN_ALL: usize = 10_000;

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
struct ChainLink {
    next: usize,
}

pub(super) fn measure(topology: &Topology, probe: &mut Probe) -> io::Result<()> {
    let l3_bytes = topology.largest_l3_bytes().unwrap_or(0);
    probe.buffer_bytes = (2 * l3_bytes).next_power_of_two().clamp(64 << 20, 2 << 30);
    let nodes = topology.nodes();
    let batches = (BATCHES_IN_ALL / nodes.len().pow(2)).clamp(5, 500);
    for to in nodes.iter().filter(|node| node.memory_bytes > 0) {
        let chain = match bound_chain(to, nodes.len(), probe.buffer_bytes) {
            Ok(chain) => chain,
            Err(reason) => {
                probe.skipped.push(SkippedNode { node: to.id, reason });
                continue;
            }
        };
        // Each reader goes on from where the last one stopped, and so finds nothing in its cache.
        let mut place = 0;
        for from in nodes {
            let Some(&cpu) = from.cpus.first() else { continue };
            let nanos = on_cpu(cpu, || Ok(chase(&chain, &mut place, batches)))?;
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

/// Maps twice `bytes` on `node`. The first half holds the chain, and writing the second half pushes
/// the chain out of the caches.
fn bound_chain(
    node: &Node,
    node_count: usize,
    bytes: u64,
) -> Result<SharedSlice<ChainLink>, String> {
    let allowed = memory_nodes();
    if !allowed.is_empty() && !allowed.contains(&node.id) {
        return Err("the cgroup's cpuset does not allow its memory".into());
    }
    // The kernel kills a process that binds more than a node can give.
    let in_process = host::memory_available().map_err(|cause| cause.to_string())?;
    let on_node = residence::node_room(node.id).available_bytes.unwrap_or(u64::MAX);
    let (needed, available) = (2 * bytes, in_process.min(on_node));
    if needed > available / 4 * 3 {
        let (needed, available) = (needed >> 20, available >> 20);
        return Err(format!("the probe needs {needed}MB and a margin, and {available}MB is free"));
    }

    let lines = bytes as usize / size_of::<ChainLink>();
    let policies = RegionName::ALL.map(|_| MemoryPolicy::Bind(node.id));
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

fn chase(chain: &[ChainLink], place: &mut usize, batches: usize) -> Option<f64> {
    let batch = |_| {
        let start = Instant::now();
        let end = (0..LOADS_PER_BATCH).fold(*place, |line, _| chain[line].next);
        *place = std::hint::black_box(end);
        start.elapsed().as_nanos() as f64 / f64::from(LOADS_PER_BATCH)
    };
    median((0..batches).map(batch).collect())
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
