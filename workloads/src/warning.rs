//! Reasons to doubt a result, each with its remedy.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::outcome::Outcome;
use crate::store::Location;

const SHORTEST_SOUND_SECONDS: f64 = 1.0;
/// A modelled run may be shorter, because it has no outside noise to average away.
const SHORTEST_MODELLED_SECONDS: f64 = 0.05;
/// A client that finishes before this fraction of the run leaves the other clients less contended.
const EARLY_FINISH: f64 = 0.75;

/// A reason to doubt a result.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Warning {
    /// A name that scripts can rely on, such as `short-run`.
    pub code: String,
    /// The cause and the remedy.
    pub message: String,
}

impl Warning {
    /// The code for a placement that did not happen.
    pub const NOT_APPLIED: &str = "not-applied";

    /// The code for a run whose rate or waits were still drifting.
    pub const NOT_STEADY: &str = "not-steady";

    pub(crate) fn not_applied(cause: &str, remedy: &str) -> Self {
        Self::new(Self::NOT_APPLIED, format!("{cause}. To have it applied, {remedy}"))
    }

    /// A warning with this code.
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }
}

/// The warnings that apply to `outcome`. `first_finish` is the second at which a client first
/// finished its count of transactions. `in_memory` is the location of the data, if its file system
/// is in memory.
pub(crate) fn warnings(
    outcome: &Outcome,
    first_finish: Option<f64>,
    in_memory: Option<&Location>,
) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut warn = |code: &str, message: String| warnings.push(Warning::new(code, message));
    let Outcome { seconds, clients, cpu, buffers, wal, ref groups, .. } = *outcome;
    let clients = clients + groups.iter().map(|group| group.clients).sum::<usize>();

    let (shortest, enough) = match outcome.machine {
        None => (SHORTEST_SOUND_SECONDS, "measure for several seconds"),
        Some(_) => (SHORTEST_MODELLED_SECONDS, "model 0.2 seconds or more"),
    };
    if seconds < shortest {
        let cause = format!("the run took {seconds:.3} s, so its start and end weigh heavily");
        warn("short-run", format!("{cause}; {enough} with -T"));
    } else if let Some(first) = first_finish.filter(|&first| first < seconds * EARLY_FINISH) {
        let cause = format!("a client finished after {first:.2} s of {seconds:.2} s");
        warn("short-run", format!("{cause}, and left the rest less contended; use -T"));
    }
    if clients as f64 > cpu.available {
        let cause = format!("there are more clients ({clients}) than CPUs ({})", cpu.available);
        warn(
            "oversubscribed",
            format!("{cause}, so waits include time off the CPU; use fewer clients or more CPUs"),
        );
    }
    let pinned: BTreeSet<_> = outcome.client_cpus.iter().flatten().flatten().collect();
    if clients as f64 <= cpu.available && (1..outcome.clients).contains(&pinned.len()) {
        let cause =
            format!("{} clients are pinned to fewer CPUs ({})", outcome.clients, pinned.len());
        warn(
            "oversubscribed",
            format!("{cause}, so waits include time off the CPU; widen affinity"),
        );
    }
    if cpu.throttled_seconds > 0.0 {
        let cause = format!(
            "a cgroup's quota stopped the run for {:.3} CPU seconds",
            cpu.throttled_seconds
        );
        warn(
            "throttled",
            format!(
                "{cause}, so waits and latencies include time off the CPU; raise the quota, or use a cpuset"
            ),
        );
    }
    let mut all_buffers = groups.iter().map(|group| group.buffers).chain([buffers]);
    let used_files = wal.flushes > 0 || all_buffers.any(|pages| pages.misses + pages.writes > 0);
    if let Some(location) = in_memory.filter(|_| used_files) {
        let cause = "the files are in memory, so no flush, read or write waits for a disk";
        warn("memory-filesystem", format!("{cause}; point {} at one", location.knob()));
    }
    warnings
}

/// Warns if the clients fell short of `rate`. A random schedule can fall short by chance, so the
/// warning also requires that the clients lagged behind their schedule.
pub(crate) fn rate_not_reached(outcome: &Outcome, rate: f64) -> Option<Warning> {
    let (tps, behind) = (outcome.tps, outcome.lag_ns?.max as f64 / 1e9);
    let is_behind = behind > (outcome.seconds / 20.0).max(0.05);
    let is_stalled = outcome.transactions < 2 && rate * outcome.seconds > 20.0;
    (tps < 0.95 * rate && (is_behind || is_stalled)).then(|| {
        let tps = crate::Rate(tps);
        let message = format!(
            "the clients reached {tps} of {rate} transactions a second, so latency is mostly \
             a queue that grows with the run; lower -R, or add clients"
        );
        Warning::new("rate-not-reached", message)
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;
    use crate::{Length, Plan};

    #[test]
    fn each_warning_has_its_own_cause() {
        let plan = Plan { length: Length::Transactions(1), ..Plan::default() };
        let mut sound = crate::run(&plan, &AtomicBool::new(false), &mut |_| {}).unwrap();
        (sound.seconds, sound.cpu.available) = (4.0, 1.0);
        (sound.wal.flushes, sound.cpu.throttled_seconds) = (0, 0.0);
        let codes = |outcome: &Outcome, first_finish, in_memory: bool| -> Vec<_> {
            let in_memory = in_memory.then_some(&plan.location);
            warnings(outcome, first_finish, in_memory).into_iter().map(|w| w.code).collect()
        };
        assert!(codes(&sound, Some(3.5), true).is_empty());
        assert_eq!(codes(&sound, Some(2.0), false), ["short-run"]);
        assert_eq!(codes(&Outcome { seconds: 0.9, ..sound.clone() }, None, false), ["short-run"]);
        assert_eq!(
            codes(&Outcome { clients: 2, ..sound.clone() }, None, false),
            ["oversubscribed"]
        );
        let mut throttled = sound.clone();
        throttled.cpu.throttled_seconds = 0.05;
        assert_eq!(codes(&throttled, None, false), ["throttled"]);
        sound.buffers.misses = 1;
        assert!(codes(&sound, None, false).is_empty());
        assert_eq!(codes(&sound, None, true), ["memory-filesystem"]);
        (sound.buffers.misses, sound.wal.flushes) = (0, 1);
        assert_eq!(codes(&sound, None, true), ["memory-filesystem"]);
    }
}
