//! Where a run's pages and clients were, and whether that is what was asked.

use std::collections::{BTreeMap, BTreeSet};

use latchlab_engine::{Database, MemoryPolicy, Settings};
use latchlab_numa::residence::{self, HUGE_PAGE_BYTES, Mappings};

use super::{Placement, ThreadPlacement, asks_for_placement, is_memory_policy};
use crate::outcome::{ClientRate, NodeRate, Outcome, RegionSize};
use crate::warning::Warning;

impl Placement {
    /// Adds the placement of pages and clients to `outcome`, with a `not-applied` warning if it is
    /// not what was requested. `clients` includes the groups, and `rates` only the measured
    /// clients.
    pub fn add_evidence(
        &self,
        outcome: &mut Outcome,
        asked: &Settings,
        database: &Database,
        clients: &[ThreadPlacement],
        rates: &[ClientRate],
    ) {
        // Report the requested memory policies: on a described topology the engine ran with the
        // defaults.
        let policies = asked.iter().filter(|(name, _)| is_memory_policy(name));
        outcome.settings.extend(policies.map(|(name, value)| (name.into(), value)));

        let mut faults = Vec::from_iter(clients.iter().find_map(|client| client.fault.clone()));
        let (mappings, nodes) = (Mappings::read(), Vec::from_iter(self.rooms.ids()));
        let mut denied = BTreeMap::<_, Vec<_>>::new();
        for region in database.regions() {
            let found = mappings.residence(&region.addresses);
            let (name, policy) = (region.name, region.policy);
            if let Some(cause) = region.denied {
                denied.entry(cause).or_default().push(name);
            } else if let Some((node, share)) = stray_share(policy, &found.bytes_by_node, &nodes) {
                faults.push(format!("{name} is {policy}, but node {node} holds {share:.0}% of it"));
            }
            outcome.regions.push(RegionSize {
                name: name.into(),
                bytes: region.addresses.len() as u64,
                policy: policy_of(name, asked),
                bytes_by_node: found.bytes_by_node,
                huge_page_bytes: found.huge_page_bytes,
                local_misses: None,
                remote_misses: None,
            });
        }
        faults.extend(denied.into_iter().map(|(cause, regions)| {
            format!("the kernel would not place {}: {cause}", regions.join(", "))
        }));

        let usable: BTreeSet<_> = nodes.iter().chain(self.node_of_cpu.values()).collect();
        outcome.numa_nodes = Some(usable.len()).filter(|&count| count > 0);
        outcome.numa_balancing = residence::is_balancing();
        let node_of = |client: &ThreadPlacement| self.node_of_cpu.get(&client.last_cpu?).copied();
        let known: Option<Vec<_>> = clients.iter().take(rates.len()).map(node_of).collect();
        outcome.nodes = rates_by_node(&known.unwrap_or_default(), rates, outcome.seconds);
        outcome.client_cpus =
            clients.iter().take(outcome.clients).map(|client| client.cpus.clone()).collect();

        if self.is_described && asks_for_placement(&outcome.settings) {
            outcome.warnings.push(Warning::not_applied(
                "the topology is only described, so nothing was pinned or bound",
                "unset HWLOC_XMLFILE and HWLOC_SYNTHETIC to use this machine's",
            ));
        } else if !faults.is_empty() {
            outcome.warnings.push(Warning::not_applied(
                &faults.join("; "),
                "allow mbind and sched_setaffinity (in a container, add CAP_SYS_NICE), and leave \
                 each node room for its share",
            ));
        }
    }
}

pub(super) fn policy_of(region: &str, asked: &Settings) -> String {
    let own = asked.get(&format!("memory.{region}")).filter(|own| own != "default");
    own.or(asked.get("memory")).unwrap_or_default()
}

/// Sums the clients' transactions by node. `nodes` and `rates` have one item for each client.
pub(super) fn rates_by_node(nodes: &[u32], rates: &[ClientRate], seconds: f64) -> Vec<NodeRate> {
    let mut sums = BTreeMap::new();
    for (&node, rate) in nodes.iter().zip(rates) {
        let sum =
            sums.entry(node).or_insert(NodeRate { node, clients: 0, transactions: 0, tps: 0.0 });
        sum.clients += 1;
        sum.transactions += rate.transactions;
        sum.tps = if seconds > 0.0 { sum.transactions as f64 / seconds } else { 0.0 };
    }
    sums.into_values().collect()
}

/// Finds a node whose share of a region contradicts the policy. Also returns that share as a
/// percentage.
fn stray_share(
    policy: MemoryPolicy,
    bytes_by_node: &BTreeMap<u32, u64>,
    nodes: &[u32],
) -> Option<(u32, f64)> {
    let resident: u64 = bytes_by_node.values().sum();
    let on = |node: u32| bytes_by_node.get(&node).copied().unwrap_or(0);
    let stray = match policy {
        MemoryPolicy::Bind(node) => Some(node).filter(|&node| resident - on(node) > resident / 100),
        MemoryPolicy::Interleave | MemoryPolicy::Partitioned => {
            // Huge pages are placed whole, so a small region cannot be spread evenly.
            let slack = (resident / 20).max(2 * HUGE_PAGE_BYTES);
            let is_uneven = |&node: &u32| on(node).abs_diff(resident / nodes.len() as u64) > slack;
            nodes.iter().copied().find(is_uneven)
        }
        _ => None,
    };
    stray.map(|node| (node, 100.0 * on(node) as f64 / resident as f64))
}

#[cfg(test)]
mod tests {
    use super::*;
    use MemoryPolicy::{Bind, FirstTouch, Interleave, Partitioned};

    fn stray(policy: MemoryPolicy, megabytes: &[u64]) -> Option<(u32, f64)> {
        let bytes = (0..).zip(megabytes.iter().map(|size| size << 20)).collect();
        stray_share(policy, &bytes, &[0, 1, 2, 3])
    }

    #[test]
    fn pages_in_the_wrong_place_contradict_a_policy() {
        assert_eq!(stray(Bind(1), &[10, 90]), Some((1, 90.0)));
        assert_eq!(stray(Interleave, &[50, 50, 100, 0]), Some((2, 50.0)));
        assert_eq!(stray(Partitioned, &[200]), Some((0, 100.0)));
    }

    #[test]
    fn rounding_and_silence_do_not() {
        assert_eq!(stray(Bind(1), &[0, 90]), None);
        assert_eq!(stray(Interleave, &[64, 66, 62, 64]), None);
        assert_eq!(stray(Partitioned, &[2]), None);
        assert_eq!(stray(FirstTouch, &[200]), None);
        assert_eq!([stray(Bind(1), &[]), stray(Interleave, &[])], [None, None]);
    }
}
