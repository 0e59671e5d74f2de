//! `latchlab topology`: the machine's shape, and what its distances cost.

mod file;
mod text;

use std::path::PathBuf;

use clap::Args;
use latchlab_numa::probe::{self, Probe};
use latchlab_numa::topology::{Description, Source, Topology};
use latchlab_workloads::Machine;
use serde_json::{Value, json};

use crate::console;
use crate::exit::{Exit, Failure};
use crate::machine::{self, MachineFlag};
use text::{TopologyReport, memory_bytes};

const MACHINE_HELP: &str =
    "Print the file of a modelled machine instead; `list` names the built-ins";

#[derive(Args)]
#[command(mut_arg("machine", |flag| flag.help(MACHINE_HELP)))]
pub struct Arguments {
    /// Also measure the latency between cores, and from each node to each node's memory
    #[arg(long, conflicts_with = "machine")]
    probe: bool,
    /// Write what the probe found as a new file for --machine
    #[arg(short, long, value_name = "FILE", requires = "probe", conflicts_with = "machine")]
    output: Option<PathBuf>,
    #[command(flatten)]
    machine: MachineFlag,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn execute(arguments: &Arguments) -> Result<Exit, Failure> {
    if arguments.machine.asks_for_list() {
        return machine::list(arguments.json);
    }
    match arguments.machine.load()? {
        Some(model) if arguments.json => console::json(machine::as_json(&model)),
        Some(model) => console::result(model),
        None => describe_host(arguments),
    }?;
    Ok(Exit::Success)
}

fn describe_host(arguments: &Arguments) -> Result<(), Failure> {
    arguments.output.as_deref().map(file::check).transpose()?;
    let topology = Topology::discover().map_err(|error| Failure::bad_input(error.to_string()))?;
    let probe = arguments.probe.then(|| Probe::measure(&topology)).transpose();
    let probe = probe.map_err(|error| match error {
        probe::Error::Described => Failure::bad_input(error.to_string()),
        _ => Failure::failed(error.to_string()),
    })?;
    if let Some((path, probe)) = arguments.output.as_ref().zip(probe.as_ref()) {
        file::write(path, &Machine::from_probe(&topology, probe))?;
    }
    if arguments.json {
        console::json(as_json(&topology, probe.as_ref()))
    } else {
        console::result(TopologyReport { topology: &topology, probe: probe.as_ref() })
    }
}

fn as_json(topology: &Topology, probe: Option<&Probe>) -> Value {
    let (source, description) = match topology.source() {
        Source::Sysfs => ("sysfs", None),
        Source::Hwloc => ("hwloc", None),
        Source::Described(Description::XmlFile(path)) => ("xml", Some(path.display().to_string())),
        Source::Described(Description::Synthetic(text)) => ("synthetic", Some(text.clone())),
    };
    let nodes = topology.nodes();
    let by_node = nodes.iter().map(|node| {
        json!({
            "node": node.id,
            "cpus": node.cpus,
            "memory_bytes": node.memory_bytes,
            "distances": node.distances,
        })
    });
    json!({
        "source": source,
        "description": description,
        "sockets": topology.sockets().len(),
        "nodes": nodes.len(),
        "nodes_with_cpus": nodes.iter().filter(|node| !node.cpus.is_empty()).count(),
        "l3_groups": topology.l3_groups().len(),
        "cores": topology.cores().len(),
        "cpus": topology.cpus().len(),
        "online_cpus": topology.online_cpus(),
        "allowed_cpus": topology.allowed_cpus(),
        "memory_bytes": memory_bytes(topology),
        "largest_l3_bytes": topology.largest_l3_bytes(),
        "by_node": by_node.collect::<Vec<_>>(),
        "cpus_by_socket": topology.sockets(),
        "cpus_by_l3_group": topology.l3_groups(),
        "cpus_by_core": topology.cores(),
        "compact": topology.compact_order(),
        "scatter": topology.scatter_order(),
        "probe": probe.map(probe_as_json),
    })
}

fn probe_as_json(probe: &Probe) -> Value {
    let cores = probe.cores.iter().map(|pair| {
        json!({ "cpus": pair.cpus, "relation": pair.relation.name(), "latency_ns": pair.nanos })
    });
    let memory = probe.memory.iter();
    let memory =
        memory.map(|load| json!({ "from": load.from, "to": load.to, "latency_ns": load.nanos }));
    let skipped =
        probe.skipped.iter().map(|node| json!({ "node": node.node, "reason": node.reason }));
    json!({
        "cores": cores.collect::<Vec<_>>(),
        "memory": memory.collect::<Vec<_>>(),
        "buffer_bytes": probe.buffer_bytes,
        "skipped": skipped.collect::<Vec<_>>(),
    })
}
