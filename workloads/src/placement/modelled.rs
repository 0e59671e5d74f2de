//! Placement on a modelled machine, where the model gives clients their CPUs and pages their homes.

use latchlab_engine::{Database, Settings};
use latchlab_numa::model::RegionMemory;

use super::evidence::{policy_of, rates_by_node};
use super::{Placement, is_unmodelled};
use crate::outcome::{ClientRate, Outcome, RegionSize};
use crate::warning::Warning;

impl Placement {
    /// The CPUs that a client is pinned to, if any.
    pub fn cpus_of(&self, client: usize) -> &[u32] {
        self.seats.get(client).map_or(&[], |seat| &seat.cpus)
    }

    /// The modelled counterpart of [`add_evidence`](Self::add_evidence). `nodes` has the node on
    /// which each client ended.
    pub fn add_modelled_evidence(
        &self,
        outcome: &mut Outcome,
        asked: &Settings,
        database: &Database,
        memory: Vec<RegionMemory>,
        nodes: &[u32],
        rates: &[ClientRate],
    ) {
        let is_ignored = |(name, value): &(&str, String)| {
            is_unmodelled(name) && Settings::default().get(name).as_ref() != Some(value)
        };
        let ignored: Vec<_> = asked.iter().filter(is_ignored).collect();
        if !ignored.is_empty() {
            let named: Vec<_> =
                ignored.iter().map(|(name, value)| format!("{name}={value}")).collect();
            outcome.warnings.push(Warning::not_applied(
                &format!("{} did nothing, as the model leaves that out", named.join(", ")),
                "run without --machine",
            ));
        }
        outcome.settings.extend(ignored.into_iter().map(|(name, value)| (name.into(), value)));

        let regions =
            database.regions().into_iter().zip(memory).map(|(region, memory)| RegionSize {
                name: region.name.into(),
                bytes: region.addresses.len() as u64,
                policy: policy_of(region.name, asked),
                bytes_by_node: (0..).zip(memory.bytes_by_node).filter(|node| node.1 > 0).collect(),
                local_misses: Some(memory.local_misses),
                remote_misses: Some(memory.remote_misses),
                huge_page_bytes: None,
            });
        outcome.regions = regions.collect();
        outcome.numa_nodes = self.modelled_nodes.map(|nodes| nodes as usize);
        outcome.nodes = rates_by_node(nodes, rates, outcome.seconds);
        outcome.client_cpus =
            (0..outcome.clients).map(|client| Some(self.seats.get(client)?.cpus.clone())).collect();
    }
}
