//! Makes the runs, and records each as it ends.
//!
//! A native run has the host to itself. Modelled runs go side by side, because their figures follow
//! from their seeds alone. Either way, the results list the runs in the order of the schedule.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use latchlab_workloads::{Check, Event, Series, fit};

use super::folder::Folder;
use super::host::Steal;
use super::progress::Meter;
use super::schedule::{self, PlannedRun};
use super::{PlannedArm, Subject, Sweep, outside};
use crate::exit::{Exit, Failure};
use crate::results::{Figures, Results, Run, label};

/// The stack of a thread that makes runs, which is as large as a main thread's.
const STACK_BYTES: usize = 8 << 20;

/// What the threads that make runs share.
struct Record<'a> {
    results: &'a mut Results,
    folder: Option<&'a Folder>,
    meter: Meter,
    steal: Steal,
    /// The number of turns that have been handed out.
    started: usize,
    /// The turns whose runs this process has added.
    ended: BTreeSet<usize>,
    total: usize,
    /// The first failure. No run starts after it.
    failure: Option<Failure>,
}

impl Record<'_> {
    /// Adds the run of turn `number` to the results, before the runs of any later turns.
    fn add(&mut self, number: usize, run: Run) -> Result<(), Failure> {
        let results = &mut *self.results;
        let later = self.ended.range(number..).count();
        results.runs.insert(results.runs.len() - later, run);
        self.ended.insert(number);
        results.complete = results.runs.len() == self.total;
        results.machine.steal = self.steal.share(results.runs.len());
        if let Some(folder) = self.folder {
            results.analyse();
            folder.save(results)?;
        }
        self.meter.finish_run();
        Ok(())
    }
}

/// Makes the runs that `results` lacks, and adds them. The results are analysed even if a run fails
/// or is interrupted.
pub fn run(
    sweeps: &[Sweep],
    series: &Series,
    results: &mut Results,
    folder: Option<&Folder>,
    cancel: &AtomicBool,
) -> Result<(), Failure> {
    let (turns, seed) = (schedule::remaining(sweeps, &results.runs), results.seed);
    let total = results.runs.len() + turns.len();
    results.complete = turns.is_empty();
    let record = Mutex::new(Record {
        meter: Meter::start(&turns, results.runs.len()),
        steal: Steal::start(results),
        results,
        folder,
        started: 0,
        ended: BTreeSet::new(),
        total,
        failure: None,
    });
    let make_runs = |shows_progress: bool| {
        while let Some((number, turn)) = next_turn(&record, &turns, cancel) {
            let mut show = |event| {
                if shows_progress {
                    lock(&record).meter.show(event);
                }
            };
            let added = match measure(turn, seed, series, cancel, &mut show) {
                Ok(Some(run)) => lock(&record).add(number, run),
                Err(cause) if !cancel.load(Ordering::Relaxed) => {
                    let PlannedRun { sweep, arm, clients, round } = turn;
                    let arm = label(&sweep.name, &arm.name);
                    Err(Failure::failed(format!("{arm} with -c {clients}, round {round}: {cause}")))
                }
                _ => return,
            };
            if let Err(failure) = added {
                lock(&record).failure.get_or_insert(failure);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..side_by_side(sweeps).min(turns.len()) {
            // If a thread cannot start, the others make its runs.
            let _ = thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, || make_runs(false));
        }
        make_runs(true);
    });

    let Record { results, failure, .. } =
        record.into_inner().unwrap_or_else(PoisonError::into_inner);
    results.analyse();
    let interrupted = (!results.complete).then(|| Failure {
        exit: Exit::Interrupted,
        message: format!("interrupted after {} of {total} runs", results.runs.len()),
    });
    failure.or(interrupted).map_or(Ok(()), Err)
}

fn lock<'a, 'b>(record: &'a Mutex<Record<'b>>) -> MutexGuard<'a, Record<'b>> {
    record.lock().unwrap_or_else(PoisonError::into_inner)
}

fn next_turn<'a>(
    record: &Mutex<Record>,
    turns: &'a [PlannedRun<'a>],
    cancel: &AtomicBool,
) -> Option<(usize, &'a PlannedRun<'a>)> {
    let mut record = lock(record);
    let may_start = record.failure.is_none() && !cancel.load(Ordering::Relaxed);
    let turn = turns.get(record.started).filter(|_| may_start)?;
    record.started += 1;
    record.meter.start_run();
    Some((record.started - 1, turn))
}

/// How many runs may go at once. The lines of `-P` would mingle, so it allows only one.
fn side_by_side(sweeps: &[Sweep]) -> usize {
    let of_arm = |sweep: &Sweep, arm: &PlannedArm| {
        let mut plan =
            arm.plan().filter(|it| it.machine.is_some() && it.progress.is_none())?.clone();
        plan.clients = *sweep.clients.iter().max()?;
        Some(fit(&plan).ok()?.side_by_side)
    };
    let each = sweeps.iter().flat_map(|sweep| sweep.arms.iter().map(|arm| of_arm(sweep, arm)));
    each.fold(thread::available_parallelism().map_or(1, usize::from), |most, room| {
        most.min(room.unwrap_or(1))
    })
}

/// Makes one run. Returns `None` if the run was cut short.
fn measure(
    turn: &PlannedRun,
    seed: u64,
    series: &Series,
    cancel: &AtomicBool,
    show: &mut dyn FnMut(Event),
) -> Result<Option<Run>, String> {
    let PlannedRun { sweep, arm, clients, round } = *turn;
    let (figures, preset) = match &arm.subject {
        Subject::Command(command) => {
            (outside::run(command, clients, sweep.plan.length, cancel)?, None)
        }
        Subject::Engine { plan, preset } => {
            let mut plan = plan.clone();
            (plan.clients, plan.seed) = (clients, schedule::seed(seed, round));
            plan.machine = plan.machine.take().map(|machine| machine.for_round(round - 1));
            let outcome = series.run(&plan, cancel, show).map_err(|error| error.to_string())?;
            if outcome.check == Check::Failed {
                return Err(format!("the check failed: {}", outcome.check_failures.join("; ")));
            }
            (outcome.complete.then(|| Figures::from(outcome)), Some(preset.clone()))
        }
    };
    let (part, arm) = (sweep.name.clone(), arm.name.clone());
    Ok(figures.map(|figures| Run { part, arm, round, preset, figures }))
}
