//! Memory: the L3 caches, each page's home node, and the bandwidth of nodes and links.
//!
//! `lines` decides whether another core has a newer copy of a line. If none has, this module
//! decides whether the line is in the core's L3 cache, or must come from its home node.

use super::lines::LINE_BYTES;
use super::machine::Costs;
use crate::agenda::Nanos;

pub(super) const LINES_PER_PAGE: usize = 4096 / LINE_BYTES;
/// Marks a page whose home will be the node that misses on it first.
const NO_HOME: u8 = u8::MAX;
/// Bandwidth is handed out in windows of this length, and not in the order of the requests,
/// because a thread's clock may be ahead of another's.
const WINDOW_NS: Nanos = 1024;
const WINDOWS: usize = 256;

/// How often one region's lines came from memory, and where its pages are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegionMemory {
    /// The lines that came from the node of the core that wanted them.
    pub local_misses: u64,
    /// The lines that came from another node.
    pub remote_misses: u64,
    /// The bytes on each node. A page that has no home yet is left out.
    pub bytes_by_node: Vec<u64>,
}

/// A node's memory, or the link from one socket to another.
#[derive(Clone)]
struct Channel {
    lines_per_window: u32,
    /// The number of each recent window, and the lines that it has carried. Empty until first used.
    windows: Vec<(Nanos, u32)>,
}

impl Channel {
    fn new(gb_per_s: f64) -> Self {
        let lines_per_window = (gb_per_s * WINDOW_NS as f64 / LINE_BYTES as f64) as u32;
        Self { lines_per_window, windows: Vec::new() }
    }

    /// Carries one line in the first window that has room, and returns when that begins.
    fn carry(&mut self, now: Nanos) -> Nanos {
        self.windows.resize(WINDOWS, (0, 0));
        let mut number = now / WINDOW_NS;
        loop {
            let window = &mut self.windows[number as usize % WINDOWS];
            if window.0 != number {
                *window = (number, 0);
            }
            if window.1 < self.lines_per_window {
                window.1 += 1;
                return now.max(number * WINDOW_NS);
            }
            number += 1;
        }
    }
}

pub(super) struct Memory {
    costs: Costs,
    /// For each L3 group, the number plus one of the line in each position of its direct-mapped
    /// cache. A cache is allocated when it is first used, and starts out cold.
    caches: Vec<Vec<u32>>,
    /// The node of each page, by the number of its first line.
    homes: Vec<u8>,
    /// The number of each region's first line, with its local and its remote misses.
    regions: Vec<(usize, [u64; 2])>,
    nodes: Vec<Channel>,
    /// The link from socket `a` to socket `b` is at `a * sockets + b`.
    links: Vec<Channel>,
}

impl Memory {
    /// Creates the memory of `lines` lines, all on node 0. `first_lines` starts each region.
    pub fn new(costs: Costs, first_lines: impl Iterator<Item = usize>, lines: usize) -> Self {
        Self {
            costs,
            caches: vec![Vec::new(); costs.l3_groups()],
            homes: vec![0; lines.div_ceil(LINES_PER_PAGE)],
            regions: first_lines.map(|first| (first, [0; 2])).collect(),
            nodes: vec![Channel::new(costs.node_gb_per_s); costs.sockets],
            links: vec![Channel::new(costs.link_gb_per_s); costs.sockets * costs.sockets],
        }
    }

    /// Gives the page of `line` a home, or with `None` leaves that to the first core to miss on it.
    pub fn set_home(&mut self, line: usize, node: Option<u32>) {
        let sockets = self.costs.sockets as u32;
        self.homes[line / LINES_PER_PAGE] = node.map_or(NO_HOME, |node| (node % sockets) as u8);
    }

    /// Puts a line in the L3 cache of `group`, and returns whether the line was there already.
    #[inline]
    pub fn cache(&mut self, group: usize, line: usize) -> bool {
        let cache = &mut self.caches[group];
        if cache.is_empty() {
            *cache = vec![0; self.costs.l3_kib * 1024 / LINE_BYTES];
        }
        // As in a real cache, a page's lines lie together, at a place that the kernel's choice of
        // a physical page makes random.
        let hash = ((line / LINES_PER_PAGE) as u32).wrapping_mul(0x9E37_79B9) as usize;
        let place = ((hash * (cache.len() / LINES_PER_PAGE)) >> 32) * LINES_PER_PAGE;
        let tag = (line as u32).wrapping_add(1);
        std::mem::replace(&mut cache[place + line % LINES_PER_PAGE], tag) == tag
    }

    /// Fetches a line from its home for a core of `group`. Returns when the fetch begins, which is
    /// later than `now` if the node or the link is saturated, and how long it takes.
    pub fn fetch(&mut self, group: usize, line: usize, now: Nanos) -> (Nanos, Nanos) {
        let (node, home) =
            (group / self.costs.l3_groups_per_socket, &mut self.homes[line / LINES_PER_PAGE]);
        if *home == NO_HOME {
            *home = node as u8;
        }
        let (home, is_remote) = (usize::from(*home), usize::from(*home) != node);
        let region = self.regions.partition_point(|region| region.0 <= line) - 1;
        self.regions[region].1[usize::from(is_remote)] += 1;
        let start = self.nodes[home].carry(now);
        match is_remote {
            true => {
                (self.links[home * self.costs.sockets + node].carry(start), self.costs.remote_ns)
            }
            false => (start, self.costs.local_ns),
        }
    }

    pub fn regions(&self) -> Vec<RegionMemory> {
        let ends = self.regions.iter().skip(1).map(|next| next.0 / LINES_PER_PAGE);
        let describe =
            |(&(first, [local_misses, remote_misses]), end): (&(usize, [u64; 2]), usize)| {
                let mut bytes_by_node = vec![0; self.costs.sockets];
                for &home in
                    self.homes[first / LINES_PER_PAGE..end].iter().filter(|&&it| it != NO_HOME)
                {
                    bytes_by_node[usize::from(home)] += (LINES_PER_PAGE * LINE_BYTES) as u64;
                }
                RegionMemory { local_misses, remote_misses, bytes_by_node }
            };
        self.regions.iter().zip(ends.chain([self.homes.len()])).map(describe).collect()
    }

    pub fn forget_misses(&mut self) {
        self.regions.iter_mut().for_each(|region| region.1 = [0; 2]);
    }
}
