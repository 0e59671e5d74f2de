//! Runs one measurement: size, load, warm up, measure, check.
//!
//! 1. The clock runs only during a *leg*, which starts with every client waiting and ends when the
//!    last has finished its transaction. So transactions, counters and time cover one window.
//!    Groups and background workers run only during legs, and do not lengthen the window.
//! 2. During a leg a client's state is its own; between legs it is the driver's.
//! 3. The warm-up is a leg whose figures are dropped. Reaching `bulk-insert`'s limit ends a leg
//!    early, and the next one has the time that is left.

mod audit;
mod board;
mod client;
mod commands;
mod crew;
mod gate;
mod latency;
mod modelled;
mod progress;
mod schedule;
mod series;
mod setup;
mod summary;
#[cfg(test)]
mod tests;
mod threads;

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::event::{Event, Observer};
use crate::outcome::Outcome;
use crate::plan::{Length, Plan};
use crate::store::Store;
use audit::Audit;
use board::Board;
use client::Course;
use crew::{Crew, Roster, Window};
use modelled::ModelledCrew;
use progress::Phase;
pub use series::{Fit, Series, fit};
use setup::{Footing, Setup};
use threads::NativeCrew;

/// Loads or reopens a database, runs the plan on it, and checks the data.
///
/// Setting `cancel`, from another thread or a signal handler, ends the run early with an outcome
/// that is not [`complete`](Outcome::complete). A failed check is an outcome too, not an error.
pub fn run(plan: &Plan, cancel: &AtomicBool, observer: &mut dyn FnMut(Event)) -> Result<Outcome> {
    let footing = Footing::new(plan, Store::find(plan)?)?;
    observer(Event::Loading(0.0));
    let mut setup = Setup { database: footing.open()?, footing };
    let audit = setup.load(cancel, observer).and_then(|audit| setup.ready(audit, cancel));
    let outcome = audit.and_then(|audit| setup.measure(audit, cancel, observer));
    if let Err(Error::Stuck(_) | Error::Abandoned(_)) = outcome {
        // Closing would wait for the same locks. Kept data is recovered when it is next opened.
        return outcome;
    }
    // Also after a failure, which need not cost the unlogged tables their rows. The engine refuses
    // if a write has failed.
    let closed = setup.footing.store.close(setup.database);
    outcome.and_then(|outcome| closed.map(|()| outcome))
}

impl Setup<'_> {
    fn measure(&self, audit: Audit, cancel: &AtomicBool, observer: Observer) -> Result<Outcome> {
        let roster = Roster::new(self);
        match &self.footing.plan.machine {
            None => self.measure_with(NativeCrew::new(&roster)?, audit, cancel, observer),
            Some(machine) => {
                self.measure_with(ModelledCrew::new(&roster, machine)?, audit, cancel, observer)
            }
        }
    }

    fn measure_with<'db>(
        &'db self,
        crew: impl Crew<'db>,
        audit: Audit,
        cancel: &'db AtomicBool,
        observer: Observer,
    ) -> Result<Outcome> {
        let row_limit = match &self.footing.sizes.workload.bulk {
            Some(bulk) => bulk.limit.0.div_ceil(bulk.row_bytes()?),
            None => u64::MAX,
        };
        let board = Board::new(self.footing.plan, row_limit, cancel);
        board.add_rows(audit.bulk.iter().map(|table| table.tally.rows).sum());
        let mut measurement = Measurement {
            setup: self,
            board,
            crew,
            audit,
            window: Window::default(),
            pauses: 0,
            timeline: Vec::new(),
        };
        let reached_end = measurement.run(observer)?;
        Ok(measurement.into_outcome(reached_end))
    }
}

/// A run in progress.
struct Measurement<'a, K> {
    setup: &'a Setup<'a>,
    board: Board<'a>,
    crew: K,
    audit: Audit,
    window: Window,
    pauses: u64,
    timeline: Vec<(f64, f64)>,
}

impl<'db, K: Crew<'db>> Measurement<'db, K> {
    /// Returns whether the clients got to the end.
    fn run(&mut self, observer: Observer) -> Result<bool> {
        if self.audit.skipped {
            return Ok(false);
        }
        let plan = self.setup.footing.plan;
        self.run_phase(&mut Phase::warmup(plan), observer)?;
        self.crew.clients().for_each(|client| client.forget_work(&self.board));
        self.crew.forget_work();
        (self.window, self.pauses) = (Window::default(), 0);
        let mut phase = Phase::measurement(plan);
        self.board.mark_every(phase.interval());

        let reached_end = self.run_phase(&mut phase, observer)?;
        self.timeline = phase.timeline();
        observer(Event::Checking);
        self.collect_ledgers();
        self.audit.finish(&self.setup.database, &self.board)?;
        Ok(reached_end)
    }

    /// Runs legs until the phase has its length, and returns whether it does.
    fn run_phase(&mut self, phase: &mut Phase, observer: Observer) -> Result<bool> {
        let (time, quota) = match phase.length {
            Length::Time(time) => (time, u64::MAX),
            Length::Transactions(each) => (Duration::MAX, each),
        };
        loop {
            let finished = self.crew.clients().filter(|client| client.is_finished(quota)).count();
            if self.window.elapsed >= time || finished == self.setup.footing.plan.clients {
                return Ok(true);
            }
            if self.board.is_full() && !self.board.is_cancelled() {
                observer(Event::Checking);
                self.collect_ledgers();
                self.audit.check_and_empty(&self.setup.database, &self.board)?;
                self.pauses += 1;
            }
            if self.board.is_cancelled() || !self.audit.failures.is_empty() {
                return Ok(false);
            }

            let (board, before) = (&self.board, self.window.elapsed);
            let course =
                Course { earlier: before, length: time, quota, is_warmup: phase.is_warmup };
            let mut watch = |elapsed| phase.report(elapsed, board, observer);
            let leg = self.crew.run_leg(board, course, &mut watch)?;
            watch(before + leg.elapsed);
            self.window += &leg;
        }
    }

    fn collect_ledgers(&mut self) {
        for (number, client) in self.crew.clients().enumerate() {
            self.audit.enter(
                number,
                client.take_ledger(),
                self.setup.footing.sizes.workload.bulk.as_ref(),
            );
        }
    }
}
