//! The machine, for people.

use std::fmt::{self, Display, Formatter};

use latchlab_engine::ByteSize;
use latchlab_numa::probe::Probe;
use latchlab_numa::topology::{Node, Ranges, Source, Topology};

use crate::figures::{count, line, number};

pub struct TopologyReport<'a> {
    pub topology: &'a Topology,
    pub probe: Option<&'a Probe>,
}

impl Display for TopologyReport<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.counts(f)?;
        self.groups(f)?;
        writeln!(f)?;
        if self.topology.nodes().iter().all(|node| node.distances.is_empty()) {
            line(f, "distances", "not given")?;
        } else {
            self.matrix(f, "distances", |from, to| from.distances.get(to).map(u32::to_string))?;
        }
        writeln!(f)?;
        cpu_list(f, "compact", &self.topology.compact_order())?;
        cpu_list(f, "scatter", &self.topology.scatter_order())?;
        let Some(probe) = self.probe else { return Ok(()) };
        self.core_latencies(f, probe)?;
        self.memory_latencies(f, probe)
    }
}

impl TopologyReport<'_> {
    fn counts(&self, f: &mut Formatter) -> fmt::Result {
        let topology = self.topology;
        let source = match topology.source() {
            Source::Sysfs => "sysfs".into(),
            Source::Hwloc => "hwloc, with sysfs for nodes and distances".into(),
            Source::Described(description) => format!("hwloc, {description}; not this machine"),
        };
        line(f, "source", source)?;
        line(f, "sockets", topology.sockets().len())?;
        let nodes = topology.nodes();
        match nodes.iter().filter(|node| !node.cpus.is_empty()).count() {
            all if all == nodes.len() => line(f, "nodes", all),
            some => line(f, "nodes", format_args!("{}, {some} with allowed CPUs", nodes.len())),
        }?;
        let size =
            topology.largest_l3_bytes().map(|bytes| format!(", of up to {}", ByteSize(bytes)));
        line(
            f,
            "L3 groups",
            format!("{}{}", topology.l3_groups().len(), size.unwrap_or_default()),
        )?;
        line(f, "cores", topology.cores().len())?;
        let (allowed, online) = (topology.allowed_cpus(), topology.online_cpus().len());
        line(f, "CPUs", format!("{} allowed of {online}: {}", allowed.len(), Ranges(&allowed)))?;
        line(f, "memory", self.memory(memory_bytes(topology)))
    }

    fn groups(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f)?;
        for (index, cpus) in self.topology.sockets().iter().enumerate() {
            line(f, &format!("socket {index}"), format_args!("CPUs {}", Ranges(cpus)))?;
        }
        for node in self.topology.nodes() {
            let cpus = match &node.cpus[..] {
                [] => "no allowed CPUs".into(),
                cpus => format!("CPUs {}", Ranges(cpus)),
            };
            let memory = self.memory(node.memory_bytes);
            line(f, &format!("node {}", node.id), format_args!("{cpus}; memory {memory}"))?;
        }
        for (index, cpus) in self.topology.l3_groups().iter().enumerate() {
            line(f, &format!("L3 group {index}"), format_args!("CPUs {}", Ranges(cpus)))?;
        }
        Ok(())
    }

    fn memory(&self, bytes: u64) -> String {
        match bytes {
            0 if self.topology.is_described() => "not given".into(),
            0 => "none".into(),
            _ => ByteSize(bytes).to_string(),
        }
    }

    fn core_latencies(&self, f: &mut Formatter, probe: &Probe) -> fmt::Result {
        writeln!(f, "\nCore to core, one way, in ns")?;
        if self.topology.cpus().len() == 1 {
            writeln!(f, "not measured: only one CPU is allowed")?;
        } else if probe.cores.is_empty() {
            writeln!(f, "not measured: the machine is too busy to run two threads at once")?;
        }
        for pairs in probe.cores.chunk_by(|a, b| a.relation == b.relation) {
            let nanos = || pairs.iter().map(|pair| pair.nanos);
            let relation = pairs[0].relation;
            let [median, least, most] =
                [probe.median_nanos(relation), nanos().reduce(f64::min), nanos().reduce(f64::max)]
                    .map(|nanos| number(nanos.unwrap_or(f64::NAN)));
            let pairs = count(pairs.len(), "pair");
            line(f, relation.name(), format_args!("{median} ({least} to {most} over {pairs})"))?;
        }
        Ok(())
    }

    fn memory_latencies(&self, f: &mut Formatter, probe: &Probe) -> fmt::Result {
        writeln!(f, "\nDependent loads over {}, in ns", ByteSize(probe.buffer_bytes))?;
        self.matrix(f, "to memory of", |from, to| {
            let pair = (from.id, self.topology.nodes()[to].id);
            let load = probe.memory.iter().find(|load| (load.from, load.to) == pair);
            load.map(|load| number(load.nanos))
        })?;
        for skipped in &probe.skipped {
            writeln!(f, "node {} not measured: {}", skipped.node, skipped.reason)?;
        }
        Ok(())
    }

    /// Prints a matrix with a row and a column for each node. `cell` gets the row's node and the
    /// column's position.
    fn matrix(
        &self,
        f: &mut Formatter,
        title: &str,
        cell: impl Fn(&Node, usize) -> Option<String>,
    ) -> fmt::Result {
        let nodes = self.topology.nodes();
        let row = |cell: &dyn Fn(usize) -> String| -> String {
            (0..nodes.len()).map(|to| format!("{:>6}", cell(to))).collect()
        };
        line(f, title, row(&|to| nodes[to].id.to_string()))?;
        for from in nodes {
            let cells = row(&|to| cell(from, to).unwrap_or_else(|| "-".into()));
            line(f, &format!("from node {}", from.id), cells)?;
        }
        Ok(())
    }
}

/// Adds up the memory of all nodes.
pub fn memory_bytes(topology: &Topology) -> u64 {
    topology.nodes().iter().map(|node| node.memory_bytes).fold(0, u64::saturating_add)
}

/// Prints a list of CPUs, wrapped over as many lines as it needs.
fn cpu_list(f: &mut Formatter, label: &str, cpus: &[u32]) -> fmt::Result {
    let words = Ranges(cpus).to_string().replace(',', ", ");
    let options = textwrap::Options::new(86).word_splitter(textwrap::WordSplitter::NoHyphenation);
    for (index, text) in textwrap::wrap(&words, options).iter().enumerate() {
        line(f, if index == 0 { label } else { "" }, text)?;
    }
    Ok(())
}
