//! Which trial measures each figure of a modelled machine.
//!
//! A trial's time depends on several figures: a hand-over, say, on a system call, a switch and a
//! wake. So a figure is *solved*: it gets the value at which the same trial, run on the model, takes
//! the measured time. The gauges are listed so that each needs mostly those before it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use latchlab_sim::model::Basis;

use super::memory::{self, ChainLink};
use super::trial::{Stage, Trial};
use crate::model::Machine;
use crate::topology::{Cpu, Topology};

const LARGE_IO: usize = 256 << 10;
const SMALL_IO: usize = 512;
const MODELLED_CHAIN_LINKS: usize = 1 << 19;
const BISECTIONS: usize = 12;

/// The CPUs of a trial. The leader has the first CPU of the machine.
#[derive(Clone, Copy, PartialEq)]
enum Seats {
    Alone,
    SameCpu,
    Siblings,
    SameL3,
    SameSocket,
    CrossSocket,
    /// The nearest other core, wherever it is.
    TwoCores,
    EveryCore,
    /// Every core, on a machine of several L3 groups.
    EveryGroup,
    FirstSocket,
}

/// The node that holds the memory of a trial.
#[derive(Clone, Copy, PartialEq)]
enum Home {
    Unused,
    Local,
    Remote,
}

/// The way to measure one figure of a machine file.
pub struct Gauge {
    /// The figure's key.
    pub figure: &'static str,
    trial: Trial,
    seats: Seats,
    home: Home,
}

const fn gauge(figure: &'static str, trial: Trial, seats: Seats) -> Gauge {
    Gauge { figure, trial, seats, home: Home::Unused }
}

/// Every figure that can be measured.
pub const GAUGES: &[Gauge] = &[
    gauge("clock_ns", Trial::ReadClock, Seats::Alone),
    gauge("atomic_ns", Trial::Add, Seats::Alone),
    gauge("pause_ns", Trial::Pause, Seats::Alone),
    gauge("same_l3_ns", Trial::PingPong, Seats::SameL3),
    gauge("same_socket_ns", Trial::PingPong, Seats::SameSocket),
    gauge("cross_socket_ns", Trial::PingPong, Seats::CrossSocket),
    gauge("retention_ns", Trial::Add, Seats::TwoCores),
    gauge("near_first", Trial::Add, Seats::EveryGroup),
    Gauge { home: Home::Local, ..gauge("local_ns", Trial::Chase, Seats::Alone) },
    Gauge { home: Home::Remote, ..gauge("remote_ns", Trial::Chase, Seats::Alone) },
    Gauge { home: Home::Local, ..gauge("node_gb_per_s", Trial::Stream, Seats::FirstSocket) },
    Gauge { home: Home::Remote, ..gauge("link_gb_per_s", Trial::Stream, Seats::FirstSocket) },
    gauge("smt_slowdown", Trial::Work, Seats::Siblings),
    gauge("all_core_slowdown", Trial::Work, Seats::EveryCore),
    gauge("call_ns", Trial::Call, Seats::Alone),
    gauge("switch_ns", Trial::HandOver(Duration::ZERO), Seats::SameCpu),
    gauge("wake_ns", Trial::HandOver(Duration::ZERO), Seats::TwoCores),
    gauge("deep_wake_ns", Trial::HandOver(Duration::from_millis(2)), Seats::TwoCores),
    gauge("slice_ns", Trial::Slice, Seats::SameCpu),
    gauge("read_ns", Trial::Read(SMALL_IO), Seats::Alone),
    gauge("copy_ns_per_kib", Trial::Read(LARGE_IO), Seats::Alone),
    gauge("write_ns", Trial::Write(SMALL_IO), Seats::Alone),
    gauge("flush_ns", Trial::Flush(SMALL_IO), Seats::Alone),
    gauge("flush_ns_per_kib", Trial::Flush(LARGE_IO), Seats::Alone),
];

/// A machine on which gauges are read: the host, or a model in its place.
pub struct Rig {
    topology: Topology,
    model: Option<Machine>,
    file: Arc<File>,
}

impl Rig {
    /// The host, whose disk is that of `file`. The file is overwritten.
    pub fn host(topology: Topology, file: File) -> io::Result<Self> {
        file.write_all_at(&vec![0; LARGE_IO], 0)?;
        Ok(Self { topology, model: None, file: Arc::new(file) })
    }

    /// The same file, with a modelled machine in place of this one.
    pub fn modelled(&self, machine: &Machine) -> Self {
        Self { topology: machine.topology(), model: Some(machine.clone()), file: self.file.clone() }
    }

    /// The rig's CPUs and nodes.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Returns the nanoseconds of one operation of the gauge's trial, or why the trial cannot run.
    /// Each `round` of a model has its own seed.
    pub fn read(&self, gauge: &Gauge, round: u64) -> Result<f64, String> {
        let cpus = gauge
            .cpus(&self.topology)
            .ok_or("this machine has no CPUs that are related in that way")?;
        let first = &self.topology.cpus()[0];
        let home = match gauge.home {
            Home::Remote => self.topology.cpus().iter().find(|cpu| cpu.socket != first.socket),
            Home::Local | Home::Unused => Some(first),
        };
        let home = home.ok_or("there is no second socket")?.node.unwrap_or(0);
        let (bound, unbound);
        let chain: &[ChainLink] = match (&self.model, gauge.home) {
            (_, Home::Unused) => &[],
            (None, _) => {
                bound = memory::chain_on(&self.topology, home)?;
                &bound[..bound.len() / 2]
            }
            (Some(_), _) => {
                unbound = memory::chain(MODELLED_CHAIN_LINKS);
                &unbound
            }
        };
        let mut stage = Stage::default();
        (stage.chain, stage.file) = (chain, Some(self.file.clone()));
        let nanos = match &self.model {
            None => gauge.trial.on_host(&cpus, &stage),
            Some(machine) => gauge.trial.on_model((machine, round), &cpus, home, &stage),
        };
        nanos.map_err(|cause| cause.to_string())?.ok_or_else(|| "its threads got no CPU".into())
    }

    /// Gives the gauge's figure the value at which `machine` reads as this rig did. Returns `None`
    /// if the machine has no CPUs for the trial.
    pub fn solve(&self, machine: &Machine, gauge: &Gauge, nanos: f64) -> Option<Machine> {
        let with = |value: f64| machine.with_figure(gauge.figure, Basis::Measured, value);
        match gauge.trial {
            // These two trials read their figure directly.
            Trial::Slice => return Some(with(nanos)),
            Trial::Stream => {
                let threads = gauge.cpus(&self.topology)?.len();
                return Some(with((threads * size_of::<ChainLink>()) as f64 / nanos));
            }
            _ => {}
        }
        // A longer retention, or a stronger preference for near cores, makes a line faster.
        let shortens = matches!(gauge.trial, Trial::Add) && gauge.seats != Seats::Alone;
        let bounds = [0.0, (4.0 * nanos).max(1000.0)];
        let [mut low, mut high] =
            bounds.map(|bound| with(bound).figure(gauge.figure).unwrap_or(bound).ln_1p());
        for _ in 0..BISECTIONS {
            let middle = low.midpoint(high);
            let modelled = self.modelled(&with(middle.exp_m1())).read(gauge, u64::MAX).ok()?;
            *if (modelled < nanos) != shortens { &mut low } else { &mut high } = middle;
        }
        Some(with(high.exp_m1()))
    }
}

impl Gauge {
    fn cpus(&self, topology: &Topology) -> Option<Vec<u32>> {
        let all = topology.cpus();
        let first = all.first()?;
        let beside = |is_related: &dyn Fn(&Cpu) -> bool| {
            all[1..].iter().find(|cpu| is_related(cpu)).map(|cpu| vec![first.id, cpu.id])
        };
        let cores = || topology.cores().into_iter().map(|core| core[0]);
        let in_socket = |cpu: &Cpu| cpu.socket == first.socket;
        let in_group = |cpu: &Cpu| in_socket(cpu) && cpu.l3 == first.l3;
        match self.seats {
            Seats::Alone => Some(vec![first.id]),
            Seats::SameCpu => Some(vec![first.id; 2]),
            Seats::Siblings => beside(&|cpu| cpu.core == first.core),
            Seats::SameL3 => beside(&|cpu| in_group(cpu) && cpu.core != first.core),
            Seats::SameSocket => beside(&|cpu| in_socket(cpu) && !in_group(cpu)),
            Seats::CrossSocket => beside(&|cpu| !in_socket(cpu)),
            Seats::TwoCores => beside(&|cpu| in_group(cpu) && cpu.core != first.core)
                .or_else(|| beside(&|cpu| cpu.core != first.core)),
            Seats::EveryCore => Some(cores().collect()).filter(|_| cores().count() > 1),
            Seats::EveryGroup => Some(cores().collect()).filter(|_| !all.iter().all(in_group)),
            Seats::FirstSocket => {
                let is_in_socket = |id: &u32| all.iter().any(|cpu| cpu.id == *id && in_socket(cpu));
                Some(cores().filter(is_in_socket).collect())
            }
        }
    }
}
