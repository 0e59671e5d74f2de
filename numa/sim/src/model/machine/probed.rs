//! Builds a machine from measurements of the host.

use super::figures::{Basis, Figure, KEYS, Key};
use super::{Layout, Machine};

/// The latency that is assumed if the host has too few cores to measure any.
const UNKNOWN_LATENCY_NS: f64 = 45.0;

/// The measured times to move a cache line. Each is `None` if no two CPUs are related in that way.
#[derive(Clone, Copy, Debug)]
pub struct Latencies {
    /// The time between two cores of one L3 group.
    pub same_l3_ns: Option<f64>,
    /// The time between two L3 groups of one socket.
    pub same_socket_ns: Option<f64>,
    /// The time between two sockets.
    pub cross_socket_ns: Option<f64>,
}

impl Machine {
    /// Builds a machine with these latencies, and with `layout` rounded so that all sockets, groups
    /// and cores are alike. Every other figure gets its default.
    pub fn from_measurements(layout: Layout, latencies: Latencies) -> Self {
        let Layout { sockets, l3_groups, cores, cpus } = layout;
        let each = |many: usize, few: usize| {
            let basis = if many.is_multiple_of(few) { Basis::Measured } else { Basis::Assumed };
            Figure::new(basis, (many as f64 / few as f64).round())
        };
        let latency = |measured: Option<f64>, nearer: f64| match measured {
            Some(nanos) => Figure::new(Basis::Measured, nanos.round()),
            None => Figure {
                note: Some("no two CPUs are related in this way".into()),
                ..Figure::new(Basis::Assumed, nearer)
            },
        };
        let same_l3 = latency(latencies.same_l3_ns, UNKNOWN_LATENCY_NS);
        let same_socket = latency(latencies.same_socket_ns, same_l3.value);
        let cross_socket = latency(latencies.cross_socket_ns, same_socket.value);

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
