//! The description of a machine to model.

mod figures;
mod file;
mod probed;

use std::fs::File;
use std::io::{self, Read};

pub use figures::Basis;
pub(super) use figures::Costs;
use figures::{Figure, KEYS};
pub use probed::Latencies;

const BUILT_IN: [&str; 8] = [
    include_str!("../../../machines/desktop-8t.toml"),
    include_str!("../../../machines/xeon-2s-32t.toml"),
    include_str!("../../../machines/xeon-2s-32t-2024.toml"),
    include_str!("../../../machines/xeon-4s-64t.toml"),
    include_str!("../../../machines/xeon-2s-88t.toml"),
    include_str!("../../../machines/xeon-8s-128t.toml"),
    include_str!("../../../machines/epyc-1s-192t.toml"),
    include_str!("../../../machines/epyc-2s-384t.toml"),
];
const LARGEST_FILE: u64 = 1 << 20;
/// The largest fractions by which the rounds of a comparison change the latencies and the
/// retention.
const LATENCY_BAND: f64 = 0.1;
const RETENTION_BAND: f64 = 0.3;

/// Why a machine could not be loaded.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct MachineError(String);

/// How many sockets, L3 groups, cores and hardware threads a whole machine has. No count is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The number of sockets, each of which is one NUMA node.
    pub sockets: usize,
    /// The number of groups of cores that share an L3 cache.
    pub l3_groups: usize,
    /// The number of cores.
    pub cores: usize,
    /// The number of hardware threads.
    pub cpus: usize,
}

impl Layout {
    /// Lists the CPUs so that consecutive ones are as far apart as possible.
    ///
    /// The list takes turns over the sockets and over each socket's L3 groups, and has one CPU of
    /// every core before any SMT sibling. CPUs are numbered as Linux numbers them, siblings last.
    pub fn scatter_order(self) -> Vec<u32> {
        let Self { sockets, l3_groups, cores, cpus } = self;
        let cpu_at = |position: usize| {
            let (sibling, turn) = (position / cores, position % cores);
            let (socket, group) = (turn % sockets, turn % l3_groups / sockets);
            let core = socket * (cores / sockets) + group * (cores / l3_groups) + turn / l3_groups;
            (sibling * cores + core) as u32
        };
        (0..cpus).map(cpu_at).collect()
    }
}

/// A machine's layout and costs. It displays as the text of its file.
#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    name: String,
    description: String,
    /// One figure for each of `figures::KEYS`, in that order.
    figures: Vec<Figure>,
    latency_factor: f64,
    retention_factor: f64,
}

impl Machine {
    fn new(name: String, description: String, figures: Vec<Figure>) -> Self {
        Self { name, description, figures, latency_factor: 1.0, retention_factor: 1.0 }
    }

    /// The machines that come with latchlab, smallest first.
    pub fn builtins() -> Vec<Self> {
        let parse = |text| Self::parse(text, "a built-in machine").expect("a test reads them all");
        BUILT_IN.into_iter().map(parse).collect()
    }

    /// Returns the built-in machine with this name, or else reads the file at this path.
    pub fn load(name_or_path: &str) -> Result<Self, MachineError> {
        let builtins = Self::builtins();
        if let Some(found) = builtins.iter().find(|it| it.name.eq_ignore_ascii_case(name_or_path)) {
            return Ok(found.clone());
        }
        let mut bytes = Vec::new();
        let read = File::open(name_or_path)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
        match read {
            Ok(length) if length as u64 > LARGEST_FILE => {
                Err(MachineError(format!("{name_or_path} is over 1 MB, so it is no machine file")))
            }
            Ok(_) => Self::parse(&encoding_rs::UTF_8.decode(&bytes).0, name_or_path),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                let names: Vec<_> = builtins.iter().map(Self::name).collect();
                Err(MachineError(format!(
                    "\"{name_or_path}\" is neither a machine file nor one of {}",
                    names.join(", ")
                )))
            }
            Err(cause) => Err(MachineError(format!("cannot read {name_or_path}: {cause}"))),
        }
    }

    /// Returns the name that results give the machine.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns one line on the hardware that the machine stands for.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Returns the number of hardware threads.
    pub fn cpus(&self) -> usize {
        self.costs().cpus()
    }

    /// The value of the figure with this key.
    #[doc(hidden)]
    pub fn figure(&self, name: &str) -> Option<f64> {
        KEYS.iter().position(|key| key.name == name).map(|place| self.figures[place].value)
    }

    /// The machine with another value for one figure, rounded and kept within the figure's range.
    #[doc(hidden)]
    pub fn with_figure(&self, name: &str, basis: Basis, value: f64) -> Self {
        let mut machine = self.clone();
        if let Some((place, key)) = KEYS.iter().enumerate().find(|(_, key)| key.name == name) {
            let steps = if key.is_whole || name.contains("_ns") { 1.0 } else { 100.0 };
            let value =
                ((value * steps).round() / steps).clamp(*key.range.start(), *key.range.end());
            machine.figures[place] = Figure::new(basis, value);
        }
        machine
    }

    /// The machine under another name and description.
    #[doc(hidden)]
    pub fn named(&self, name: String, description: String) -> Self {
        Self { name, description, ..self.clone() }
    }

    /// The machine for one round of a comparison, with other latencies and retention.
    ///
    /// Rounds come in opposite pairs, and the first pair spans the whole band, so that even a few
    /// rounds fall on both sides of a cliff that is near.
    #[doc(hidden)]
    pub fn for_round(&self, round: usize) -> Self {
        let (pair, sign) = ((round / 2) as f64, if round.is_multiple_of(2) { 1.0 } else { -1.0 });
        // The fractional parts of multiples of these two constants cover a square evenly.
        let (across, down) = ((pair * 0.754_878).fract(), (pair * 0.569_840).fract());
        Self {
            latency_factor: 1.0 + sign * LATENCY_BAND * (1.0 - across),
            retention_factor: 1.0 - sign * RETENTION_BAND * (1.0 - 2.0 * down),
            ..self.clone()
        }
    }

    /// What [`for_round`](Self::for_round) multiplied the latencies and the retention by.
    #[doc(hidden)]
    pub fn factors(&self) -> (f64, f64) {
        (self.latency_factor, self.retention_factor)
    }

    /// Returns how many sockets, L3 groups, cores and hardware threads the machine has.
    pub fn layout(&self) -> Layout {
        let costs = self.costs();
        let l3_groups = costs.l3_groups();
        Layout { sockets: costs.sockets, l3_groups, cores: costs.cores(), cpus: costs.cpus() }
    }

    pub(super) fn costs(&self) -> Costs {
        let mut costs = Costs::new(&self.figures);
        let scale = |time: &mut u64, factor: f64| *time = (*time as f64 * factor).round() as u64;
        for time in [&mut costs.same_l3_ns, &mut costs.same_socket_ns, &mut costs.cross_socket_ns] {
            scale(time, self.latency_factor);
        }
        scale(&mut costs.retention_ns, self.retention_factor);
        costs
    }
}
