//! A machine from measurements of this one.

use super::Machine;
use super::figures::{Basis, Figure, KEYS, Key};
use crate::probe::{Probe, Relation};
use crate::topology::Topology;

/// For a machine with too few cores to measure anything.
const UNKNOWN_LATENCY_NS: f64 = 45.0;

impl Machine {
    /// The allowed CPUs' layout, evened out, with the latencies between them. The rest is assumed.
    #[doc(hidden)]
    pub fn from_probe(topology: &Topology, probe: &Probe) -> Self {
        let (sockets, cores) = (topology.sockets().len(), topology.cores().len());
        let (l3_groups, cpus) = (topology.l3_groups().len().max(sockets), topology.cpus().len());
        let each = |many: usize, few: usize| {
            let basis = if many.is_multiple_of(few) { Basis::Measured } else { Basis::Assumed };
            Figure::new(basis, (many as f64 / few as f64).round())
        };
        let latency = |relations: &[Relation], nearer: f64| match relations
            .iter()
            .find_map(|&relation| probe.median_nanos(relation))
        {
            Some(nanos) => Figure::new(Basis::Measured, nanos.round()),
            None => Figure {
                note: Some("no two CPUs are related in this way".into()),
                ..Figure::new(Basis::Assumed, nearer)
            },
        };
        let within_socket = [Relation::SameL3, Relation::SameNode, Relation::SameSocket];
        let same_l3 = latency(&within_socket, UNKNOWN_LATENCY_NS);
        let same_socket = latency(&within_socket[1..], same_l3.value);
        let cross_socket = latency(&[Relation::OtherSocket], same_socket.value);

        let figure = |key: &Key| {
            let figure = match key.name {
                "sockets" => each(sockets, 1),
                "l3_groups_per_socket" => each(l3_groups, sockets),
                "cores_per_l3_group" => each(cores, l3_groups),
                "threads_per_core" => each(cpus, cores),
                "same_l3_ns" => same_l3.clone(),
                "same_socket_ns" => same_socket.clone(),
                "cross_socket_ns" => cross_socket.clone(),
                _ => {
                    let (basis, value) = key.default.expect("all others have defaults");
                    Figure::new(basis, value)
                }
            };
            Figure { value: figure.value.clamp(*key.range.start(), *key.range.end()), ..figure }
        };
        let description = "From `latchlab topology --probe`".into();
        Self::new(
            format!("probed-{sockets}s-{cpus}t"),
            description,
            KEYS.iter().map(figure).collect(),
        )
    }
}
