//! Runs one measurement: size, load, warm up, measure, check.
//!
//! 1. The clock runs only during a *leg*, which starts with every client waiting and ends when the
//!    last has finished its transaction. So transactions, counters and time cover one window.
//!    Groups and background workers run only during legs, and do not lengthen the window.
//! 2. During a leg only a client's thread touches that client's state; between legs only the
//!    driver does.
//! 3. The warm-up is one or more legs whose figures are dropped. Reaching `bulk-insert`'s limit ends a leg
//!    early, and the next leg has the time that is left.

mod barrier;
mod calibration;
mod client;
mod client_set;
mod commands;
mod control;
mod data_check;
mod latency;
mod limits;
mod log;
mod modelled;
mod progress;
mod rehearsal;
mod schedule;
mod series;
mod setup;
mod steady;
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
use crate::store::StoredData;
use client::LegLimits;
use client_set::{ClientFactory, ClientSet, MeasuredWindow};
use control::RunControl;
use data_check::DataCheck;
pub use limits::Limit;
pub(crate) use limits::LineWait;
use modelled::ModelledClients;
use progress::Phase;
pub use series::{Fit, Series, fit};
use setup::{FittedPlan, Setup};
use steady::{Step, Tolerance};
use threads::NativeClients;
pub(crate) use threads::STACK_BYTES;

/// Loads or reopens a database, runs the plan on it, and checks the data.
///
/// Setting `cancel`, from another thread or a signal handler, ends the run early with an outcome
/// that is not [`complete`](Outcome::complete). A failed check is an outcome too, not an error.
pub fn run(plan: &Plan, cancel: &AtomicBool, observer: &mut dyn FnMut(Event)) -> Result<Outcome> {
    let fitted = FittedPlan::new(plan, StoredData::find(plan)?)?;
    log::check_folder(plan)?;
    let mut setup = Setup { database: fitted.open(observer)?, fitted };
    let data_check =
        setup.load(cancel, observer).and_then(|data_check| setup.ready(data_check, cancel));
    let outcome = data_check.and_then(|data_check| setup.measure(data_check, cancel, observer));
    if let Err(Error::Stuck(_) | Error::Abandoned(_)) = outcome {
        // Closing would wait for the locks that the stuck clients hold. Kept data is recovered when
        // it is next opened.
        return outcome;
    }
    // Close after a failure too, since an unclean shutdown would empty the unlogged tables. The
    // engine refuses to close if a write has failed.
    let closed = setup.fitted.store.close(setup.database);
    outcome.and_then(|outcome| closed.map(|()| outcome))
}

impl Setup<'_> {
    fn measure(
        &self,
        data_check: DataCheck,
        cancel: &AtomicBool,
        observer: Observer,
    ) -> Result<Outcome> {
        let factory = ClientFactory::new(self);
        match &self.fitted.plan.machine {
            None => self.measure_with(NativeClients::new(&factory)?, data_check, cancel, observer),
            Some(machine) => self.measure_with(
                ModelledClients::new(&factory, machine)?,
                data_check,
                cancel,
                observer,
            ),
        }
    }

    fn measure_with<'db>(
        &'db self,
        client_set: impl ClientSet<'db>,
        data_check: DataCheck,
        cancel: &'db AtomicBool,
        observer: Observer,
    ) -> Result<Outcome> {
        let row_limit = match &self.fitted.sizes.workload.bulk {
            Some(bulk) => bulk.limit.0.div_ceil(bulk.row_bytes()?),
            None => u64::MAX,
        };
        let control = RunControl::new(self.fitted.plan, row_limit, cancel);
        control.add_rows(data_check.bulk.iter().map(|table| table.tally.rows).sum());
        let mut measurement = Measurement {
            setup: self,
            control,
            client_set,
            data_check,
            window: MeasuredWindow::default(),
            pauses: 0,
            warmed_up: Duration::ZERO,
            steps: Vec::new(),
        };
        let reached_end = measurement.run(observer)?;
        Ok(measurement.into_outcome(reached_end))
    }
}

/// A run in progress.
struct Measurement<'a, K> {
    setup: &'a Setup<'a>,
    control: RunControl<'a>,
    client_set: K,
    data_check: DataCheck,
    window: MeasuredWindow,
    pauses: u64,
    warmed_up: Duration,
    steps: Vec<Step>,
}

impl<'db, K: ClientSet<'db>> Measurement<'db, K> {
    /// Runs the warm-up, the measurement and the check. Returns whether the clients reached the
    /// end.
    fn run(&mut self, observer: Observer) -> Result<bool> {
        if self.data_check.skipped {
            return Ok(false);
        }
        let plan = self.setup.fitted.plan;
        self.warm_up(plan.warmup, observer)?;
        if let (true, Length::Time(time)) = (plan.warms_until_steady, plan.length) {
            self.settle(time, observer)?;
        }
        let mut phase = Phase::measurement(plan);
        self.control.mark_every(phase.interval());

        let reached_end = self.run_phase(&mut phase, observer);
        // The log is written after a failure too, since it shows what led to the failure.
        let logged = self.client_set.clients().try_for_each(|client| client.finish_log());
        let reached_end = reached_end?;
        logged?;
        self.steps = phase.steps();
        observer(Event::Checking);
        self.collect_ledgers();
        self.data_check.finish(&self.setup.database, &self.control)?;
        Ok(reached_end)
    }

    /// Runs uncounted for `time`, and resets all statistics. Returns what the measured clients did,
    /// with their bytes of WAL.
    fn warm_up(&mut self, time: Duration, observer: Observer) -> Result<(Step, u64)> {
        let plan = self.setup.fitted.plan;
        self.run_phase(&mut Phase::warmup(plan, time), observer)?;
        let (counts, seconds) = (self.control.read(), self.window.elapsed.as_secs_f64());
        let measured = self.client_set.clients().take(plan.clients);
        let logged = measured.map(|client| client.take_counters().wal().bytes).sum();
        self.client_set.clients().for_each(|client| client.reset_stats(&self.control));
        self.client_set.reset_stats();
        (self.window, self.pauses) = (MeasuredWindow::default(), 0);
        self.warmed_up += time;
        let waited_each = counts.waited_ns as f64 / 1e9 / plan.clients as f64;
        Ok((Step { end: seconds, seconds, transactions: counts.transactions, waited_each }, logged))
    }

    /// Warms up in steps until one is like the step before, ahead of a measurement of `measured`.
    fn settle(&mut self, measured: Duration, observer: Observer) -> Result<()> {
        let plan = self.setup.fitted.plan;
        let ((time, most), mut last) = (steady::warmup_steps(plan, measured), None);
        let mut transactions = 0;
        for _ in 0..most {
            let step = self.warm_up(time, observer)?;
            transactions += step.0.transactions;
            if Tolerance::of(plan).ends_warmup(last.replace(step), step, transactions) {
                break;
            }
        }
        Ok(())
    }

    /// Runs legs until the phase is complete. Returns false if it was cancelled or a check failed.
    fn run_phase(&mut self, phase: &mut Phase, observer: Observer) -> Result<bool> {
        let (time, quota) = match phase.length {
            Length::Time(time) => (time, u64::MAX),
            Length::Transactions(each) => (Duration::MAX, each),
        };
        loop {
            let finished =
                self.client_set.clients().filter(|client| client.is_finished(quota)).count();
            if self.window.elapsed >= time || finished == self.setup.fitted.plan.clients {
                return Ok(true);
            }
            if self.control.is_full() && !self.control.is_cancelled() {
                observer(Event::Checking);
                self.collect_ledgers();
                self.data_check.check_and_empty(&self.setup.database, &self.control)?;
                self.pauses += 1;
            }
            if self.control.is_cancelled() || !self.data_check.failures.is_empty() {
                return Ok(false);
            }

            let (control, before) = (&self.control, self.window.elapsed);
            let limits =
                LegLimits { earlier: before, length: time, quota, is_warmup: phase.is_warmup };
            let mut watch = |elapsed| phase.report(elapsed, control, observer);
            let leg = self.client_set.run_leg(control, limits, &mut watch)?;
            watch(before + leg.elapsed);
            self.window += &leg;
        }
    }

    fn collect_ledgers(&mut self) {
        for (number, client) in self.client_set.clients().enumerate() {
            self.data_check.enter(
                number,
                client.take_ledger(),
                self.setup.fitted.sizes.workload.bulk.as_ref(),
            );
        }
    }
}
