//! Sockets, nodes, L3 groups and cores, and which CPUs an affinity gives to each client.
//!
//! A [`Topology`] holds only the CPUs that the process may use, and at least one. It holds every
//! node, those without CPUs or memory included. It is of the real machine or of the one that the
//! environment describes, and never a mixture.

mod description;
#[cfg(hwloc)]
mod hwloc;
mod list;
mod order;
mod sysfs;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use latchlab_sim::model::Layout;

pub use description::Description;
#[doc(inline)]
pub use latchlab_cpu::Ranges;
pub use order::Seat;

/// Why there is no topology, or no seat in it. The cause lies in the environment or the settings.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Where the sockets, L3 groups and cores came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// The kernel's files alone.
    Sysfs,
    /// hwloc, with the kernel's files for the nodes.
    Hwloc,
    /// hwloc, reading a description of some other machine.
    Described(Description),
}

/// A hardware thread. A socket, an L3 group and a core are each identified by the lowest CPU number
/// that they contain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cpu {
    /// The kernel's number.
    pub id: u32,
    /// The socket that holds this CPU.
    pub socket: u32,
    /// The node that holds this CPU, unless a description leaves it out.
    pub node: Option<u32>,
    /// The CPU's L3 group, if the CPU has an L3 cache.
    pub l3: Option<u32>,
    /// The core that holds this CPU.
    pub core: u32,
}

/// A NUMA node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// The kernel's number.
    pub id: u32,
    /// The node's allowed CPUs, in ascending order.
    pub cpus: Vec<u32>,
    /// All of the node's memory, free or not. It is also zero if a description does not give it.
    pub memory_bytes: u64,
    /// The firmware's distance to each of [`Topology::nodes`]; empty if unknown.
    pub distances: Vec<u32>,
}

/// What a source knows of the processors.
struct Processors {
    cpus: Vec<Cpu>,
    largest_l3_bytes: Option<u64>,
}

/// The shape of a machine.
#[derive(Clone, Debug)]
pub struct Topology {
    source: Source,
    cpus: Vec<Cpu>,
    nodes: Vec<Node>,
    online: Vec<u32>,
    largest_l3_bytes: Option<u64>,
}

impl Topology {
    /// Reads the machine that `HWLOC_XMLFILE` or `HWLOC_SYNTHETIC` describes, or else this one.
    ///
    /// The allowed CPUs are the calling thread's, so call this before pinning it.
    pub fn discover() -> Result<Self, Error> {
        if let Some(description) = Description::from_environment()? {
            return description.load();
        }
        let allowed = crate::host::allowed_cpus()
            .map_err(|cause| Error(format!("cannot learn which CPUs are allowed: {cause}")))?;
        let allowed: Vec<u32> = allowed.into_iter().map(|cpu| cpu as u32).collect();
        let root = Path::new("/");
        #[cfg(hwloc)]
        if let Some(processors) = hwloc::this_machine(&allowed) {
            return Self::with_kernel_nodes(root, Source::Hwloc, processors);
        }
        Self::from_sysfs(root, &allowed)
    }

    /// A machine with a node for each socket, numbered as Linux would: SMT siblings come last.
    pub(crate) fn uniform(Layout { sockets, l3_groups, cores, cpus }: Layout) -> Self {
        let [sockets, l3_groups, cores, cpus] =
            [sockets, l3_groups, cores, cpus].map(|count| count as u32);
        let first_of = |core: u32, groups: u32| core - core % (cores / groups);
        let cpu = |id: u32| {
            let core = id % cores;
            let (socket, l3) = (first_of(core, sockets), Some(first_of(core, l3_groups)));
            Cpu { id, socket, node: None, l3, core }
        };
        let node = |id: u32| Node {
            id,
            cpus: (0..cpus).filter(|cpu| cpu % cores / (cores / sockets) == id).collect(),
            memory_bytes: 0,
            distances: Vec::new(),
        };
        let description = Description::Synthetic(format!(
            "package:{sockets} l3:{} core:{} pu:{}",
            l3_groups / sockets,
            cores / l3_groups,
            cpus / cores
        ));
        let processors = Processors { cpus: (0..cpus).map(cpu).collect(), largest_l3_bytes: None };
        Self::assemble(Source::Described(description), processors, (0..sockets).map(node).collect())
    }

    fn from_sysfs(root: &Path, allowed: &[u32]) -> Result<Self, Error> {
        Self::with_kernel_nodes(root, Source::Sysfs, sysfs::processors(root, allowed))
    }

    fn with_kernel_nodes(root: &Path, source: Source, found: Processors) -> Result<Self, Error> {
        let nodes = sysfs::nodes(root, &found.cpus)?;
        let mut topology = Self::assemble(source, found, nodes);
        if let Some(online) = sysfs::online_cpus(root) {
            topology.online = online;
        }
        Ok(topology)
    }

    /// Gives each CPU to one node, and drops from the nodes the CPUs that are not allowed.
    fn assemble(source: Source, processors: Processors, mut nodes: Vec<Node>) -> Self {
        let Processors { mut cpus, largest_l3_bytes } = processors;
        cpus.sort_by_key(|cpu| cpu.id);
        for cpu in &mut cpus {
            // hwloc also lists a CPU under memory that is merely near it, such as an expander's.
            let holders = nodes.iter().filter(|node| node.cpus.binary_search(&cpu.id).is_ok());
            cpu.node = holders.min_by_key(|node| (node.cpus.len(), node.id)).map(|node| node.id);
        }
        for node in &mut nodes {
            let own = cpus.iter().filter(|cpu| cpu.node == Some(node.id));
            node.cpus = own.map(|cpu| cpu.id).collect();
        }
        let online = cpus.iter().map(|cpu| cpu.id).collect();
        Self { source, cpus, nodes, online, largest_l3_bytes }
    }

    /// Returns where the topology came from.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Whether the topology describes another machine, on whose CPUs and nodes nothing can be
    /// placed.
    pub fn is_described(&self) -> bool {
        matches!(self.source, Source::Described(_))
    }

    /// The allowed CPUs, in ascending order.
    pub fn cpus(&self) -> &[Cpu] {
        &self.cpus
    }

    /// The numbers of the allowed CPUs, in ascending order.
    pub fn allowed_cpus(&self) -> Vec<u32> {
        self.cpus.iter().map(|cpu| cpu.id).collect()
    }

    /// The numbers of all working CPUs, allowed or not, in ascending order.
    pub fn online_cpus(&self) -> &[u32] {
        &self.online
    }

    /// Every node, in ascending order.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The allowed CPUs of each socket that has any.
    pub fn sockets(&self) -> Vec<Vec<u32>> {
        self.groups(|cpu| Some(cpu.socket))
    }

    /// The allowed CPUs of each L3 group that has any.
    pub fn l3_groups(&self) -> Vec<Vec<u32>> {
        self.groups(|cpu| cpu.l3)
    }

    /// The allowed CPUs of each core that has any.
    pub fn cores(&self) -> Vec<Vec<u32>> {
        self.groups(|cpu| Some(cpu.core))
    }

    /// The size of the largest L3 cache, if known.
    pub fn largest_l3_bytes(&self) -> Option<u64> {
        self.largest_l3_bytes
    }

    fn groups(&self, key: fn(&Cpu) -> Option<u32>) -> Vec<Vec<u32>> {
        let members = |group| self.cpus.iter().filter(move |cpu| key(cpu) == Some(group));
        let groups: BTreeSet<u32> = self.cpus.iter().filter_map(key).collect();
        groups.into_iter().map(|group| members(group).map(|cpu| cpu.id).collect()).collect()
    }
}

/// Confines the calling thread to these CPUs.
pub fn pin_thread(cpus: &[u32]) -> io::Result<()> {
    latchlab_cpu::pin_thread(cpus)
}
