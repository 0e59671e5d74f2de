//! Turns a comparison from an experiment's file into a sweep for `compare` to run.

use std::collections::BTreeSet;

use latchlab_workloads::Machine;

use super::file::{ArmSpec, ComparisonSpec, Flags};
use super::scale::{self, check_plan};
use crate::compare::layer::{ARMS, CLIENTS, LENGTH, Layer, ROUNDS, SEED, WARMUP, WORKLOAD};
use crate::compare::{PlannedArm, Sweep};
use crate::exit::Failure;

/// The flags that `--quick` adds to every comparison. The comparison's own `quick` overrides them.
const QUICK: &str = "-T 0.2 --warmup 0 --runs 3";

/// A comparison on the host, or on a modelled machine.
#[derive(Clone, Copy)]
pub struct ComparisonOnMachine<'a> {
    pub comparison: &'a ComparisonSpec,
    pub machine: Option<&'a Machine>,
}

impl<'a> ComparisonOnMachine<'a> {
    /// Returns the flags that `--quick` adds, or `None` if `--quick` leaves the comparison out.
    pub fn quick(self) -> Option<&'a Flags> {
        match self.machine {
            Some(_) => self.comparison.modelled.quick.as_ref(),
            None => self.comparison.quick.as_ref(),
        }
    }

    /// The flags that the machine adds.
    fn modelled(self) -> Layer {
        self.machine.map(|_| self.comparison.modelled.flags.layer.clone()).unwrap_or_default()
    }

    fn parse(self, flags: &Layer) -> Result<Sweep, Failure> {
        Sweep::parse(&flags.words(), self.machine, &self.comparison.files)
    }

    /// Checks the comparison as the file gives it, and also with its `quick` flags. An error names
    /// the line at fault.
    pub fn check(self) -> Result<(), Failure> {
        let ComparisonSpec { flags, arms, modelled, .. } = self.comparison;
        let verify = |sweep: Result<Sweep, Failure>| {
            sweep.and_then(|sweep| scale::plans(&sweep).try_for_each(|plan| check_plan(&plan)))
        };
        let as_written = |flags: &Layer| verify(self.parse(flags));
        let blame = |flags: &Flags, failure: Failure| flags.place.fault(failure.message);

        // A lower layer of flags need not be valid alone. But if it fails alone with the same
        // message, its line gets the blame.
        if let Err(failure) = verify(self.build(&Layer::default())) {
            let fails_alike =
                |layer: &Layer| as_written(layer).is_err_and(|it| it.message == failure.message);
            let arm = arms.iter().find(|arm| fails_alike(&flags.layer.under(&arm.flags.layer)));
            let culprit = match arm {
                Some(arm) if !fails_alike(&flags.layer) => &arm.flags,
                None if !fails_alike(&flags.layer) && !self.modelled().is_empty() => {
                    &modelled.flags
                }
                _ => flags,
            };
            return Err(blame(culprit, failure));
        }
        // The default flags of `--quick` are not in the file, so they are checked only when they
        // are used.
        match self.quick().filter(|quick| !quick.layer.is_empty()) {
            Some(quick) => verify(self.build(&quick_flags(quick)?)).map_err(|it| blame(quick, it)),
            None => Ok(()),
        }
    }

    /// Builds the sweep as it will run: overridden by the `given` flags, and fitted to the host.
    pub fn prepare(self, quick: bool, given: &Layer) -> Result<Sweep, Failure> {
        let ComparisonSpec { name, note, modelled, .. } = self.comparison;
        let in_context = |Failure { exit, message }| Failure {
            exit,
            message: format!("comparison \"{name}\": {message}"),
        };
        let quick = self.quick().filter(|_| quick).map(quick_flags).transpose()?;
        let mut notes = Vec::new();
        if quick.is_some() {
            notes.push(
                "This is a quick look, with few and short runs; leave out --quick for an answer."
                    .into(),
            );
        }
        let changes = given.without(&[CLIENTS, LENGTH, WARMUP, ROUNDS, SEED]);
        if !changes.is_empty() {
            notes.push(format!(
                "The command line adds {}. The file's notes and published figures do not allow for that.",
                changes.words().join(" ")
            ));
        }
        notes.extend(note.clone());
        notes.extend(self.machine.and(modelled.note.clone()));
        let quick = quick.unwrap_or_default();
        let with = |upper: &Layer| self.build(&quick.under(upper));
        let mut sweep = scale::fit(given, with).map_err(in_context)?;
        sweep.notes.splice(0..0, notes);
        Ok(sweep)
    }

    /// Builds the sweep, with `upper` overriding the flags of the comparison, of its arms and of
    /// the modelled machine.
    pub fn build(self, upper: &Layer) -> Result<Sweep, Failure> {
        let ComparisonSpec { name, flags, arms, .. } = self.comparison;
        let upper = &self.modelled().under(upper);
        let keeps_arms = !upper.decides(ARMS);
        if let Some(subject) = lost_difference(self.comparison, upper).filter(|_| keeps_arms) {
            return Err(Failure::bad_input(format!(
                "its arms differ in {subject}, and these flags would make them alike; \
                 give other arms with --vary, or pick other comparisons with --only"
            )));
        }
        let mut sweep = self.parse(&flags.layer.under(upper))?;
        sweep.name.clone_from(name);
        if keeps_arms && !arms.is_empty() {
            sweep.arms =
                arms.iter().map(|arm| self.planned_arm(arm, upper)).collect::<Result<_, _>>()?;
        }
        Ok(sweep)
    }

    fn planned_arm(self, arm: &ArmSpec, upper: &Layer) -> Result<PlannedArm, Failure> {
        let own = self.comparison.flags.layer.under(&arm.flags.layer);
        let flags = own.under(upper);
        let Ok([mut planned_arm]) = <[PlannedArm; 1]>::try_from(self.parse(&flags)?.arms) else {
            let message = format!("the flags of \"{}\" make several arms", arm.name);
            return Err(Failure::bad_input(message));
        };
        planned_arm.name.clone_from(&arm.name);
        planned_arm.change.clone_from(&arm.change);
        planned_arm.flags = arm.flags.layer.line();
        // The published rates are dropped if `upper` changes the workload, since they would
        // mislead.
        if flags.about(WORKLOAD) == own.about(WORKLOAD) {
            planned_arm.published.clone_from(&arm.published);
        }
        Ok(planned_arm)
    }
}

fn quick_flags(own: &Flags) -> Result<Layer, Failure> {
    Ok(Layer::parse(QUICK)?.under(&own.layer))
}

/// Returns a subject in which the arms differ and which `upper` would make the same for all arms,
/// if there is one.
fn lost_difference(comparison: &ComparisonSpec, upper: &Layer) -> Option<String> {
    let shared = &comparison.flags.layer;
    let before: Vec<_> = comparison.arms.iter().map(|arm| shared.under(&arm.flags.layer)).collect();
    let after: Vec<_> = before.iter().map(|flags| flags.under(upper)).collect();
    let differ = |arms: &[Layer], subject: &str| {
        arms.windows(2).any(|pair| pair[0].about(subject) != pair[1].about(subject))
    };
    let subjects: BTreeSet<_> = before.iter().flat_map(Layer::subjects).collect();
    let lost =
        subjects.into_iter().find(|subject| differ(&before, subject) && !differ(&after, subject));
    lost.or_else(|| shared.varied().find(|setting| upper.decides(setting)))
}
