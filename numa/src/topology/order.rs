//! The order in which clients take CPUs.

use std::collections::{BTreeMap, HashMap};

use latchlab_cpu::Affinity;

use super::{Cpu, Error, Ranges, Topology};

/// Where one client runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    /// The CPUs to pin the client to.
    pub cpus: Vec<u32>,
    /// The node of those CPUs, unless a description leaves it out.
    pub node: Option<u32>,
}

/// Names the group that a CPU is in, at one level of the machine.
type Level = fn(&Cpu) -> Option<u32>;

const SOCKET: Level = |cpu| Some(cpu.socket);
const NODE: Level = |cpu| cpu.node;
const L3: Level = |cpu| cpu.l3;

impl Topology {
    /// A seat for each client, or none at all for [`Affinity::None`]. When the seats run out,
    /// they are given again from the first.
    pub fn seats(&self, affinity: &Affinity, clients: usize) -> Result<Vec<Seat>, Error> {
        let one_each = |cpus: &[u32]| -> Result<Vec<Seat>, Error> {
            cpus.iter().map(|&cpu| self.seat_on(cpu)).collect()
        };
        let seats = match affinity {
            Affinity::None => return Ok(Vec::new()),
            Affinity::Compact => one_each(&self.compact_order())?,
            Affinity::Scatter => one_each(&self.scatter_order())?,
            Affinity::Cpus(list) => one_each(list)?,
            Affinity::Node => {
                let nodes = self.nodes.iter().filter(|node| !node.cpus.is_empty());
                nodes.map(|node| Seat { cpus: node.cpus.clone(), node: Some(node.id) }).collect()
            }
            _ => return Err(Error(format!("affinity={affinity} has no order of CPUs"))),
        };
        if seats.is_empty() {
            return Err(Error(format!(
                "affinity={affinity} names no allowed CPU; use cpus:LIST with CPUs from {}",
                Ranges(&self.allowed_cpus())
            )));
        }
        Ok(seats.into_iter().cycle().take(clients).collect())
    }

    fn seat_on(&self, id: u32) -> Result<Seat, Error> {
        if let Ok(place) = self.cpus.binary_search_by_key(&id, |cpu| cpu.id) {
            return Ok(Seat { cpus: vec![id], node: self.cpus[place].node });
        }
        let allowed = Ranges(&self.allowed_cpus()).to_string();
        Err(Error(if self.online.contains(&id) {
            format!(
                "affinity names CPU {id}, which is not allowed; choose from {allowed}, or widen \
                 the taskset or the cgroup's cpuset"
            )
        } else {
            format!(
                "affinity names CPU {id}, which does not exist or is offline; choose from {allowed}"
            )
        }))
    }

    /// Lists the CPUs node by node, with the nodes of one socket together. Within a node, the list
    /// has one CPU of every core, L3 group by L3 group, and then the SMT siblings in the same
    /// order.
    pub fn compact_order(&self) -> Vec<u32> {
        let mut first_socket = HashMap::new();
        for cpu in &self.cpus {
            first_socket.entry(cpu.node).or_insert(cpu.socket);
        }
        let mut cpus = self.ranked();
        cpus.sort_by_key(|&(rank, cpu)| {
            let node = (cpu.node.is_none(), first_socket[&cpu.node], cpu.node);
            (node, rank, cpu.socket, cpu.l3, cpu.core)
        });
        cpus.into_iter().map(|(_, cpu)| cpu.id).collect()
    }

    /// Lists one CPU of every core, taking turns over the sockets, over each socket's nodes and
    /// over each node's L3 groups. The SMT siblings follow in the same order. If a node spans
    /// sockets, the turns go over nodes first.
    pub fn scatter_order(&self) -> Vec<u32> {
        let nodes = self.nodes.iter().filter(|node| !node.cpus.is_empty());
        let spans_sockets = |node: u32| {
            let cpus = self.cpus.iter().filter(|cpu| cpu.node == Some(node)).copied();
            split(cpus, SOCKET).len() > 1
        };
        let levels = if nodes.map(|node| node.id).any(spans_sockets) {
            [NODE, SOCKET, L3]
        } else {
            [SOCKET, NODE, L3]
        };
        let mut cpus = self.ranked();
        cpus.sort_by_key(|&(rank, cpu)| (rank, cpu.core));
        let ranks = cpus.chunk_by(|a, b| a.0 == b.0);
        let turns =
            ranks.flat_map(|rank| take_turns(rank.iter().map(|pair| pair.1).collect(), &levels));
        turns.map(|cpu| cpu.id).collect()
    }

    /// Pairs each CPU with its rank in its core, which is the number of allowed SMT siblings that
    /// precede it.
    fn ranked(&self) -> Vec<(usize, Cpu)> {
        let cores = split(self.cpus.iter().copied(), |cpu| Some(cpu.core));
        cores.into_iter().flat_map(|siblings| siblings.into_iter().enumerate()).collect()
    }
}

/// Takes a CPU from each group of the first level in turn, each in the order of the other levels.
fn take_turns(cpus: Vec<Cpu>, levels: &[Level]) -> Vec<Cpu> {
    let Some((&level, inner)) = levels.split_first() else { return cpus };
    let groups = split(cpus.into_iter(), level).into_iter();
    let mut turns: Vec<_> =
        groups.flat_map(|group| take_turns(group, inner).into_iter().enumerate()).collect();
    turns.sort_by_key(|&(turn, _)| turn);
    turns.into_iter().map(|(_, cpu)| cpu).collect()
}

fn split(cpus: impl Iterator<Item = Cpu>, level: Level) -> Vec<Vec<Cpu>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for cpu in cpus {
        groups.entry(level(&cpu)).or_default().push(cpu);
    }
    groups.into_values().collect()
}
