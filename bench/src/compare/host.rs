//! Describes the machine that a comparison runs on, for the results.

use std::fs;

use latchlab_numa::host;

use super::Sweep;
use crate::results::{Model, Results, Testbed};

/// Describes the machine that the sweeps run on. If the machine is modelled, nothing about the host
/// is recorded.
pub fn testbed(sweeps: &[Sweep]) -> Testbed {
    let Some(machine) = sweeps.first().and_then(|sweep| sweep.plan.machine.as_ref()) else {
        return describe_host();
    };
    let model = Model {
        name: machine.name().into(),
        description: machine.description().into(),
        text: machine.to_string(),
    };
    Testbed { cpus: machine.cpus(), model: Some(model), ..Testbed::default() }
}

/// The text of a file under `/proc` or `/sys`, if this kernel has it.
pub fn read_kernel_file(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

pub fn describe_host() -> Testbed {
    let cpus = host::allowed_cpus().unwrap_or_default();
    let governor = |cpu| {
        read_kernel_file(&format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor"))
    };
    // The mode in force is in brackets: `always [madvise] never`.
    let chosen = |modes: String| Some(modes.split_once('[')?.1.split_once(']')?.0.to_owned());
    Testbed {
        cpu: read_kernel_file("/proc/cpuinfo").and_then(|text| {
            let mut fields = text.lines().filter_map(|line| line.split_once(':'));
            let (_, model) =
                fields.find(|(name, _)| ["model name", "cpu"].contains(&name.trim()))?;
            Some(model.trim().to_owned())
        }),
        cpus: cpus.len(),
        kernel: Some(rustix::system::uname().release().to_string_lossy().into_owned()),
        governor: cpus.first().and_then(governor),
        huge_pages: read_kernel_file("/sys/kernel/mm/transparent_hugepage/enabled")
            .and_then(chosen),
        cgroup_cpus: host::cpu_quota(),
        cgroup_memory_bytes: host::memory_limit(),
        steal: None,
        model: None,
    }
}

/// Tracks the share of CPU time that a hypervisor takes. A modelled machine loses none, so it is
/// not tracked.
pub struct Steal {
    start: Option<Ticks>,
    /// The share that was stolen during the runs saved before `--resume`, and the number of those
    /// runs.
    earlier: Option<(f64, usize)>,
}

impl Steal {
    pub fn start(results: &Results) -> Self {
        let earlier = results.machine.steal.map(|share| (share, results.runs.len()));
        Self { start: Ticks::now().filter(|_| results.model().is_none()), earlier }
    }

    /// Returns the stolen share over all `runs` so far, resumed runs included.
    pub fn share(&self, runs: usize) -> Option<f64> {
        let (start, now) = (self.start?, Ticks::now()?);
        let share = now.stolen.checked_sub(start.stolen)? as f64
            / now.all.checked_sub(start.all)?.max(1) as f64;
        let (earlier, resumed) = self.earlier.unwrap_or_default();
        Some(share + (earlier - share) * resumed as f64 / runs as f64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Ticks {
    stolen: u64,
    all: u64,
}

impl Ticks {
    fn now() -> Option<Self> {
        Self::parse(&fs::read_to_string("/proc/stat").ok()?)
    }

    /// Parses the first line of `/proc/stat`, where steal time is the eighth figure. The later
    /// figures are left out, because the first two already include them.
    fn parse(stat: &str) -> Option<Self> {
        let figures = stat.lines().next()?.split_whitespace().skip(1).take(8);
        let ticks: Vec<u64> = figures.map_while(|figure| figure.parse().ok()).collect();
        Some(Self { stolen: *ticks.get(7)?, all: ticks.iter().sum() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guest_time_is_not_counted_twice() {
        let ticks = Ticks::parse("cpu  50 0 10 30 0 0 0 10 40 0\ncpu0 1");
        assert_eq!(
            (ticks, Ticks::parse("cpu 1 2 3 4")),
            (Some(Ticks { stolen: 10, all: 100 }), None)
        );
    }
}
