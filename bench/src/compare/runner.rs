//! Makes the runs, and records each as it ends.

use std::sync::atomic::{AtomicBool, Ordering};

use latchlab_workloads::{Check, Series};

use super::folder::Folder;
use super::host::Steal;
use super::progress::Meter;
use super::schedule::{self, PlannedRun};
use super::{Subject, Sweep, outside};
use crate::exit::{Exit, Failure};
use crate::results::{Figures, Results, Run, label};

/// Makes the runs that `results` lacks, and adds them. The results are analysed even if a run fails
/// or is interrupted.
pub fn run(
    sweeps: &[Sweep],
    results: &mut Results,
    folder: Option<&Folder>,
    cancel: &AtomicBool,
) -> Result<(), Failure> {
    let turns = schedule::remaining(sweeps, &results.runs);
    let total = results.runs.len() + turns.len();
    let mut meter = Meter::start(&turns, results.runs.len());
    let steal = Steal::start(results);
    let mut series = Series::default();
    results.complete = turns.is_empty();

    let ending = turns.iter().try_for_each(|turn| {
        let is_cancelled = || cancel.load(Ordering::Relaxed);
        let interrupted = || Failure {
            exit: Exit::Interrupted,
            message: format!("interrupted after {} of {total} runs", results.runs.len()),
        };
        if is_cancelled() {
            return Err(interrupted());
        }
        let PlannedRun { sweep, arm, clients, round } = *turn;
        let figures = match measure(turn, results.seed, &mut series, cancel, &mut meter) {
            Ok(Some(figures)) => figures,
            Err(cause) if !is_cancelled() => {
                let arm = label(&sweep.name, &arm.name);
                let message = format!("{arm} with -c {clients}, round {round}: {cause}");
                return Err(Failure::failed(message));
            }
            _ => return Err(interrupted()),
        };
        let preset = match &arm.subject {
            Subject::Engine { preset, .. } => Some(preset.clone()),
            Subject::Command(_) => None,
        };
        let (part, arm) = (sweep.name.clone(), arm.name.clone());
        results.runs.push(Run { part, arm, round, preset, figures });
        results.complete = results.runs.len() == total;
        results.machine.steal = steal.share(results.runs.len());
        if let Some(folder) = folder {
            results.analyse();
            folder.save(results)?;
        }
        meter.finish_run();
        Ok(())
    });
    results.analyse();
    ending
}

/// Makes one run. Returns `None` if the run was cut short.
fn measure(
    turn: &PlannedRun,
    seed: u64,
    series: &mut Series,
    cancel: &AtomicBool,
    meter: &mut Meter,
) -> Result<Option<Figures>, String> {
    meter.start_run();
    let mut plan = match &turn.arm.subject {
        Subject::Engine { plan, .. } => plan.clone(),
        Subject::Command(command) => {
            return outside::run(command, turn.clients, turn.sweep.plan.length, cancel);
        }
    };
    (plan.clients, plan.seed) = (turn.clients, schedule::seed(seed, turn.round));
    plan.machine = plan.machine.take().map(|machine| machine.for_round(turn.round - 1));
    let outcome = series.run(&plan, cancel, &mut |event| meter.show(event));
    let outcome = outcome.map_err(|error| error.to_string())?;
    if outcome.check == Check::Failed {
        return Err(format!("the check failed: {}", outcome.check_failures.join("; ")));
    }
    Ok(outcome.complete.then(|| outcome.into()))
}
