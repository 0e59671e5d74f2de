//! Checks that each node can hold the regions placed on it. The kernel kills a process that
//! overfills a node that it is bound to, so the check comes before anything is mapped.

use latchlab_cpu::memory_nodes;
use latchlab_engine::{ByteSize, HugePages, MemoryPolicy, Settings};
use latchlab_numa::residence::{self, HUGE_PAGE_BYTES, NodeRoom};

use super::is_memory_policy;
use crate::error::{Error, Result};

/// Refuses a binding to a node that is not `usable`. `all` has each node and its memory.
pub(super) fn require_nodes(settings: &Settings, all: &[(u32, u64)], usable: &[u32]) -> Result<()> {
    for (name, value) in settings.iter().filter(|(name, _)| is_memory_policy(name)) {
        let Ok(MemoryPolicy::Bind(node)) = value.parse() else { continue };
        let fault = match all.iter().find(|each| each.0 == node) {
            _ if usable.contains(&node) => continue,
            None => "does not exist",
            Some((_, 0)) => "has no memory",
            Some(_) => "is not allowed by this process's cpuset",
        };
        let usable: Vec<_> = usable.iter().map(u32::to_string).collect();
        let remedy = match &usable[..] {
            [] => "use first-touch".into(),
            nodes => format!("choose from the usable nodes: {}", nodes.join(", ")),
        };
        return Err(Error::Refused(format!(
            "{name}={value}: node {node} {fault}; {remedy} (see `latchlab topology`)"
        )));
    }
    Ok(())
}

/// The free memory of each node on which the process may allocate.
#[derive(Clone, Default)]
pub(crate) struct NodeRooms {
    /// Each node and its free memory. Empty if the kernel will not list the nodes.
    pub nodes: Vec<(u32, NodeRoom)>,
    /// The free huge pages of the whole machine.
    pub free_huge_pages: u64,
}

impl NodeRooms {
    pub fn read() -> Self {
        let nodes = memory_nodes().into_iter().map(|node| (node, residence::node_room(node)));
        Self { nodes: nodes.collect(), free_huge_pages: residence::free_huge_pages() }
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.nodes.iter().map(|node| node.0)
    }

    /// Returns a copy that reserves an eighth of each node's ordinary memory for other programs.
    pub fn with_margin(&self) -> Self {
        let mut less = self.clone();
        for (_, room) in &mut less.nodes {
            room.available_bytes = room.available_bytes.map(|bytes| bytes - bytes / 8);
        }
        less
    }

    /// Refuses regions, each a policy and a size, that do not fit.
    pub fn require(&self, regions: &[(MemoryPolicy, u64)], pages: HugePages) -> Result<()> {
        match pages {
            HugePages::Explicit => self.require_huge_pages(regions),
            _ => self.require_memory(regions),
        }
    }

    /// The size, in huge pages, of the parts of `regions` that would be placed on `node`.
    fn pages_on(&self, node: u32, regions: &[(MemoryPolicy, u64)]) -> u64 {
        let share = |(policy, bytes): (MemoryPolicy, u64)| match policy {
            MemoryPolicy::Bind(bound) if bound == node => bytes.div_ceil(HUGE_PAGE_BYTES),
            MemoryPolicy::Interleave | MemoryPolicy::Partitioned => {
                bytes.div_ceil(HUGE_PAGE_BYTES * self.nodes.len() as u64)
            }
            _ => 0,
        };
        regions.iter().copied().map(share).sum()
    }

    fn require_memory(&self, regions: &[(MemoryPolicy, u64)]) -> Result<()> {
        for &(node, room) in &self.nodes {
            let needed = self.pages_on(node, regions) * HUGE_PAGE_BYTES;
            if let Some(available) = room.available_bytes.filter(|&bytes| bytes < needed) {
                return Err(Error::TooLarge(format!(
                    "this run places {} of memory on node {node}, which has {} available; lower \
                     shared_buffers, or choose another node or memory policy",
                    ByteSize(needed),
                    ByteSize(available),
                )));
            }
        }
        Ok(())
    }

    fn require_huge_pages(&self, regions: &[(MemoryPolicy, u64)]) -> Result<()> {
        let refuse = |needed: u64, free: u64, place: &str, knob: &str| {
            Err(Error::TooLarge(format!(
                "huge_pages=explicit needs {needed} huge pages of 2MB{place}, and {free} are free; \
                 raise {knob} by {}, lower shared_buffers, or set huge_pages=transparent",
                needed - free
            )))
        };
        let needed = regions.iter().map(|region| region.1.div_ceil(HUGE_PAGE_BYTES)).sum();
        // Check each node: the kernel checks a mapping only against the machine's whole pool, so a
        // shortage on one node would fail only when a page is touched.
        for &(node, NodeRoom { free_huge_pages: free, .. }) in &self.nodes {
            let needed = self.pages_on(node, regions);
            if needed > free && self.nodes.len() > 1 {
                let knob = format!(
                    "/sys/devices/system/node/node{node}/hugepages/hugepages-2048kB/nr_hugepages"
                );
                return refuse(needed, free, &format!(" on node {node}"), &knob);
            }
        }
        let allowed = self.nodes.iter().map(|node| node.1.free_huge_pages).reduce(|a, b| a + b);
        let free = allowed.unwrap_or(u64::MAX).min(self.free_huge_pages);
        if needed > free { refuse(needed, free, "", "vm.nr_hugepages") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use MemoryPolicy::{Bind, FirstTouch, Interleave, Partitioned};

    const MB: u64 = 1 << 20;

    /// The refusal of `regions`, if any, on a machine whose node 0 is large and node 2 is small.
    fn refusal(regions: &[(MemoryPolicy, u64)], pages: HugePages) -> Option<String> {
        let room = |megabytes, free_huge_pages| NodeRoom {
            available_bytes: Some(megabytes * MB),
            free_huge_pages,
        };
        let nodes = vec![(0, room(1000, 90)), (2, room(100, 10))];
        let rooms = NodeRooms { nodes, free_huge_pages: 100 };
        rooms.require(regions, pages).err().map(|error| error.to_string())
    }

    #[test]
    fn a_node_must_hold_all_that_is_placed_on_it() {
        let refusal = |regions: &[_]| refusal(regions, HugePages::Off);
        assert_eq!(refusal(&[(Bind(2), 100 * MB), (Bind(0), 900 * MB), (FirstTouch, MB)]), None);
        assert_eq!(refusal(&[(Partitioned, 200 * MB)]), None);
        let message = refusal(&[(Partitioned, 200 * MB), (Bind(2), 2 * MB)]).unwrap();
        assert!(message.contains("102MB of memory on node 2, which has 100MB"), "{message}");
    }

    #[test]
    fn explicit_huge_pages_are_counted_on_each_node_and_in_all() {
        let refusal = |regions: &[_]| refusal(regions, HugePages::Explicit);
        assert_eq!(refusal(&[(FirstTouch, 160 * MB), (Interleave, 40 * MB)]), None);
        let message = refusal(&[(Interleave, 44 * MB)]).unwrap();
        assert!(message.contains("11 huge pages of 2MB on node 2, and 10"), "{message}");
        assert!(refusal(&[(FirstTouch, 206 * MB)]).unwrap().contains("vm.nr_hugepages by 3"));
    }

    #[test]
    fn each_kind_of_unusable_node_is_named() {
        let refusal = |value: &str| {
            let mut settings = Settings::default();
            settings.set("memory.wal", value).unwrap();
            let checked = require_nodes(&settings, &[(0, MB), (1, 0), (2, MB)], &[0]);
            checked.err().map(|error| error.to_string())
        };
        assert_eq!(refusal("bind:0"), None);
        for (node, fault) in [(1, "has no memory"), (2, "is not allowed"), (7, "does not exist")] {
            let message = refusal(&format!("bind:{node}")).unwrap();
            assert!(message.starts_with(&format!("memory.wal=bind:{node}: node {node} {fault}")));
        }
    }
}
