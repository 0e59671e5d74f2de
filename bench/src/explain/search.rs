//! Tries changes alone and together, and confirms the best.
//!
//! One limit can hide another, so changes that gain nothing alone may gain much together. The search
//! therefore also tries all the harmless changes at once, and then drops those that are not missed.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;

use latchlab_workloads::{Plan, Series, fit};
use serde::Serialize;

use super::candidates::{Change, Needs, applied};
use crate::compare::{self, CommandLine, PlannedArm, Subject, Sweep, quote};
use crate::console;
use crate::exit::Failure;
use crate::flags::{EngineFlags, spell_changes};
use crate::results::NEGLIGIBLE;

/// A change that leaves less than this of the rate is kept out of combinations.
const HARMLESS: f64 = 0.9;
/// Two trials within this factor count as equal, and the simpler one wins.
const AS_GOOD: f64 = 0.96;
const BEST_SINGLES: usize = 3;

#[derive(Serialize)]
pub struct Remedy {
    pub settings: BTreeMap<&'static str, &'static str>,
    pub needs: Needs,
    pub ratio: f64,
    /// The 95% interval, which is missing if the search was interrupted or the runs drifted.
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// The comparison that confirms the remedy.
    pub command: String,
}

#[derive(Clone)]
struct Trial {
    changes: Vec<Change>,
    ratio: f64,
    interval: Option<(f64, f64)>,
}

pub struct Search<'a> {
    pub plan: &'a Plan,
    pub engine: &'a EngineFlags,
    pub line: &'a CommandLine,
    pub series: &'a Series,
    pub cancel: &'a AtomicBool,
}

impl Search<'_> {
    /// Keeps the best remedies so far in `remedies`, best first.
    pub fn run(&self, changes: Vec<Change>, remedies: &mut Vec<Remedy>) -> Result<(), Failure> {
        let [few, many] = if self.plan.machine.is_some() { [1, 4] } else { [2, 6] };
        let singles = self.try_all("each change alone", changes.iter().map(|&it| vec![it]), few)?;
        let mut best = best_singles(&singles);
        *remedies = self.describe(&best);

        let levels = [Needs::Setting, Needs::Upgrade, Needs::Patch];
        let sets =
            levels.into_iter().map(|most| combination(&singles, most)).filter(|set| set.len() > 1);
        let mut wholes = self.try_all("changes together", sets, few)?;
        wholes.retain(|whole| {
            let mut parts = singles.iter().filter(|it| whole.changes.contains(&it.changes[0]));
            AS_GOOD * whole.ratio > 1.0 && parts.all(|part| part.ratio < AS_GOOD * whole.ratio)
        });
        best.extend(wholes.clone());
        *remedies = self.describe(&best);

        for whole in &wholes {
            best.push(self.pare(whole, few)?);
        }
        let confirmed =
            self.try_all("confirming the best", best.into_iter().map(|it| it.changes), many)?;
        *remedies = self.describe(&confirmed);
        Ok(())
    }

    /// Drops the changes that are not missed. Two changes may lift the same limit, so that either
    /// can go but not both: they are dropped one at a time, those that need most first.
    fn pare(&self, whole: &Trial, rounds: usize) -> Result<Trial, Failure> {
        let mut lean = whole.clone();
        let mut suspects = whole.changes.clone();
        while lean.changes.len() > 1 && !suspects.is_empty() {
            let without = |left_out: &Change| {
                Vec::from_iter(lean.changes.iter().copied().filter(|it| it != left_out))
            };
            let mut rests =
                self.try_all("leaving each out", suspects.iter().map(without), rounds)?;
            rests.retain(|rest| rest.ratio >= AS_GOOD * whole.ratio);
            suspects.retain(|change| rests.iter().any(|rest| !rest.changes.contains(change)));
            suspects.sort_by_key(|change| change.needs);
            let Some(dropped) = suspects.pop() else { break };
            lean.changes = without(&dropped);
        }
        Ok(lean)
    }

    /// Compares each distinct set of changes with no change. Sets that cannot run are left out.
    fn try_all(
        &self,
        stage: &str,
        sets: impl Iterator<Item = Vec<Change>>,
        rounds: usize,
    ) -> Result<Vec<Trial>, Failure> {
        let (mut tried, mut arms) = (Vec::new(), Vec::new());
        for changes in std::iter::once(Vec::new()).chain(sets) {
            let (engine, mut plan) = (applied(self.engine, &changes), Box::new(self.plan.clone()));
            plan.settings = engine.settings()?;
            if !tried.contains(&changes) && (changes.is_empty() || fit(&plan).is_ok()) {
                arms.push(PlannedArm::new(
                    name(&changes),
                    Subject::Engine { preset: engine.preset, plan },
                ));
                tried.push(changes);
            }
        }
        if arms.len() == 1 {
            return Ok(Vec::new());
        }
        console::note(format_args!("trying {stage}"));
        let results = compare::measure(
            Sweep::of(self.plan, arms, rounds),
            self.line,
            self.series,
            self.cancel,
        )?;
        let trials = tried.into_iter().filter_map(|changes| {
            let cell = results.comparisons.iter().find(|cell| cell.arm == name(&changes))?;
            Some(Trial { ratio: cell.ratio?, interval: cell.low.zip(cell.high), changes })
        });
        Ok(trials.collect())
    }

    /// Keeps the trials that gain, and for which no trial with fewer of the same changes will do.
    fn describe(&self, trials: &[Trial]) -> Vec<Remedy> {
        let is_worthwhile = |trial: &&Trial| {
            let will_do = |other: &Trial| {
                other.changes.len() < trial.changes.len()
                    && other.changes.iter().all(|change| trial.changes.contains(change))
                    && other.ratio >= AS_GOOD * trial.ratio
            };
            trial.ratio > 1.0 + NEGLIGIBLE
                && trial.interval.is_none_or(|(low, _)| low > 1.0)
                && !trials.iter().any(will_do)
        };
        let remedy = |Trial { changes, ratio, interval }: &Trial| {
            let pairs = changes.iter().map(|change| (change.name, change.value));
            let arm = quote(&format!("remedy={}", spell_changes(pairs.clone())));
            Remedy {
                settings: pairs.collect(),
                needs: changes.iter().map(|change| change.needs).fold(Needs::Setting, Needs::max),
                ratio: *ratio,
                low: interval.map(|it| it.0),
                high: interval.map(|it| it.1),
                command: format!("latchlab compare {} --arm now= --arm {arm}", self.line.flags()),
            }
        };
        let mut remedies: Vec<_> = trials.iter().filter(is_worthwhile).map(remedy).collect();
        remedies.sort_by(|a, b| b.ratio.total_cmp(&a.ratio));
        remedies
    }
}

fn name(changes: &[Change]) -> String {
    let words: Vec<_> = changes.iter().map(|it| format!("{}={}", it.name, it.value)).collect();
    if words.is_empty() { "now".into() } else { words.join(",") }
}

/// The few single changes that gain most, and the best that needs less than a patch or an upgrade.
fn best_singles(singles: &[Trial]) -> Vec<Trial> {
    let mut gaining: Vec<_> = singles.iter().filter(|it| it.ratio > 1.0 + NEGLIGIBLE).collect();
    gaining.sort_by(|a, b| b.ratio.total_cmp(&a.ratio));
    let is_kept = |at: usize| {
        at < BEST_SINGLES
            || gaining[..at].iter().all(|it| it.changes[0].needs > gaining[at].changes[0].needs)
    };
    (0..gaining.len()).filter(|&at| is_kept(at)).map(|at| gaining[at].clone()).collect()
}

/// One harmless value for each setting, among the changes that need at most `most`. It is the first
/// that was listed, unless a later one did clearly better.
fn combination(singles: &[Trial], most: Needs) -> Vec<Change> {
    let mut chosen: Vec<&Trial> = Vec::new();
    for trial in singles.iter().filter(|it| it.changes[0].needs <= most && it.ratio >= HARMLESS) {
        match chosen.iter_mut().find(|it| it.changes[0].name == trial.changes[0].name) {
            Some(rival) if rival.ratio < HARMLESS * trial.ratio => *rival = trial,
            Some(_) => {}
            None => chosen.push(trial),
        }
    }
    chosen.iter().map(|trial| trial.changes[0]).collect()
}
