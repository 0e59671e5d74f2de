//! Finds comparisons whose arms differ in a setting that may not take effect, such as placement.
//! They get no verdict if the setting was not applied, and a warning if the machine could not show
//! its effect.

use latchlab_engine::Settings;
use latchlab_workloads::{Outcome, Warning, is_unmodelled};

use super::{Arm, Part, Results, Run};
use crate::figures::list;

/// A setting that places something, and two values of it.
struct SettingDifference<'a> {
    name: &'a str,
    values: [&'a str; 2],
}

impl SettingDifference<'_> {
    fn is_placement(&self) -> bool {
        match self.name.split('.').next() {
            Some("affinity" | "memory" | "huge_pages") => true,
            Some("buffer_eviction") => self.values.contains(&"node-clock"),
            _ => false,
        }
    }

    /// Whether the difference matters only on a machine with several nodes. Page sizes and a list
    /// of CPUs matter within one node too.
    fn needs_nodes(&self) -> bool {
        self.name != "huge_pages" && !self.values.iter().any(|value| value.starts_with("cpus:"))
    }
}

/// Returns the placement settings in which an arm differs from the baseline. An outside program has
/// no settings, so if the baseline is one, the arm is compared with all other arms, as a reader
/// would compare it.
fn differences<'a>(part: &'a Part, arm: &'a Arm) -> impl Iterator<Item = SettingDifference<'a>> {
    let is_outside = part.arms.first().is_some_and(|baseline| baseline.command.is_some());
    let others = part.arms.iter().take(if is_outside { usize::MAX } else { 1 });
    let pairs = others.flat_map(|other| &other.settings).filter_map(|(name, theirs)| {
        let ours = arm.settings.get(name).filter(|&ours| ours != theirs)?;
        Some(SettingDifference { name, values: [ours, theirs] })
    });
    pairs.filter(SettingDifference::is_placement)
}

/// Returns a warning if the arm and its baseline differ in placement, and these runs did not get
/// the placement that they asked for.
pub fn not_applied(part: &Part, arm: &Arm, runs: &[&Run]) -> Option<Warning> {
    differences(part, arm).next()?;
    let outcomes = || runs.iter().filter_map(|run| run.outcome());
    let mut warnings = outcomes().flat_map(|outcome| &outcome.warnings);
    warnings.find(|warning| warning.code == Warning::NOT_APPLIED).cloned().or_else(|| {
        differences(part, arm).find(|difference| difference.name == "huge_pages")?;
        outcomes().find_map(Outcome::missing_huge_pages)
    })
}

/// Returns a warning if two arms on a modelled machine differ only in settings that the model
/// leaves out. Such a setting changes nothing, so any other difference between the arms can still
/// be judged.
pub fn not_modelled(arm: &Arm, baseline: &Arm) -> Option<Warning> {
    let names: Vec<_> = arm.differences(baseline).collect();
    (!names.is_empty() && names.iter().all(|name| is_unmodelled(name))).then(|| {
        let message = format!(
            "they differ only in {}, which the model leaves out. \
             To have it applied, leave out --machine",
            list(&names)
        );
        Warning::new(Warning::NOT_APPLIED, message)
    })
}

/// Returns a warning if two arms on the host differ only in `client_model`, or only in a setting of
/// the WAL that its other settings leave unused.
pub fn not_native(arm: &Arm, baseline: &Arm) -> Option<Warning> {
    let has_fsync = arm.settings.get("fsync").is_some_and(|it| it == "on");
    let has_streams = || has_wal_streams(arm) || has_wal_streams(baseline);
    let (name, remedy) = match Vec::from_iter(arm.differences(baseline))[..] {
        [name @ "client_model"] => (name, "--machine"),
        [name @ "wal_mapped"] if has_fsync && !has_streams() => (name, "--set fsync=off"),
        [name @ ("wal_insert_locks" | "wal_reserve" | "wal_progress" | "wal_buffers")]
            if has_streams() =>
        {
            (name, "--set wal_streams=shared")
        }
        _ => return None,
    };
    let message = format!("they differ only in {name}. To have it applied, add {remedy}");
    Some(Warning::new(Warning::NOT_APPLIED, message))
}

/// Whether each of an arm's clients has its own stream of WAL. A saved result may have settings that
/// this build does not know, and those are passed over.
fn has_wal_streams(arm: &Arm) -> bool {
    let mut settings = Settings::default();
    arm.settings.iter().for_each(|(name, value)| _ = settings.set(name, value));
    settings.has_wal_streams()
}

/// Returns the warning that explains why some cells have no verdict.
pub fn withheld(results: &Results) -> Option<Warning> {
    let cause = results.comparisons.iter().find_map(|cell| cell.not_applied.as_ref())?;
    let message = format!("arms whose difference was not applied get no verdict: {cause}");
    Some(Warning::new(Warning::NOT_APPLIED, message))
}

pub fn single_node(results: &Results) -> Option<Warning> {
    let applies = |each: &SettingDifference| results.model().is_none() || !is_unmodelled(each.name);
    let varies_nodes = |part: &Part| {
        let mut differences = part.arms.iter().flat_map(|arm| differences(part, arm));
        differences.any(|each| each.needs_nodes() && applies(&each))
    };
    let nodes = |run: &Outcome| run.machine.as_ref().map(|it| it.sockets).or(run.numa_nodes);
    let has_one = results.runs.iter().filter_map(Run::outcome).any(|run| nodes(run) == Some(1));
    let list = if results.model().is_some() { "--machine list" } else { "latchlab topology" };
    (has_one && results.parts.iter().any(varies_nodes)).then(|| {
        let message = format!(
            "the arms differ in placement, but the runs had one node, so they can show nothing \
             about NUMA; use a machine with several (see `{list}`)"
        );
        Warning::new("single-node", message)
    })
}
