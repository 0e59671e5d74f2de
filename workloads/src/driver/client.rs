//! One client's loop. It knows the machine only through its `Cpu`, and nothing of threads.

use std::mem;
use std::time::Duration;

use latchlab_engine::{Connection, Counters, Cpu, Error, ErrorKind, Result};

use super::board::{Board, Reading};
use super::latency::Latencies;
use super::schedule::Schedule;
use crate::language::Figures;
use crate::script::Group;
use crate::workload::{Finished, Ledger, Mix};

const LONGEST_NAP: Duration = Duration::from_millis(100);

/// What is asked of a leg.
#[derive(Clone, Copy)]
pub(super) struct Course {
    /// The time that the legs before it took.
    pub earlier: Duration,
    /// The time for it and them together.
    pub length: Duration,
    /// How many transactions a measured client attempts, in it and them together.
    pub quota: u64,
    pub is_warmup: bool,
}

/// A stretch of a run in which the clock does not stop.
#[derive(Clone, Copy)]
pub(super) struct Leg {
    pub course: Course,
    pub start: Duration,
    pub deadline: Duration,
}

impl Leg {
    pub fn new(course: Course, start: Duration) -> Self {
        Self { course, start, deadline: start.saturating_add(course.length - course.earlier) }
    }

    /// The time that the warm-up, or the measurement, has taken by `now`.
    pub fn elapsed(&self, now: Duration) -> Duration {
        self.course.earlier + (now - self.start)
    }
}

/// What a client has done since the warm-up, or the measurement, began.
#[derive(Default)]
pub(super) struct Work {
    pub transactions: u64,
    pub by_script: Vec<u64>,
    pub commits: u64,
    pub rollbacks: u64,
    pub failures: u64,
    pub rows_inserted: u64,
    /// The sum of its latencies.
    pub busy: Duration,
    /// The part of that by which transactions started late, and the most for one.
    pub lag: Duration,
    pub longest_lag: Duration,
    /// From when it was to start to its last transaction, in each leg.
    pub elapsed: Duration,
    pub latencies: Latencies,
}

impl Work {
    pub fn new(scripts: usize) -> Self {
        Self { by_script: vec![0; scripts], ..Self::default() }
    }
}

/// Aligned so that neighbours in an array share no cache line.
#[repr(align(128))]
pub(super) struct Client<'db, C: Cpu> {
    number: usize,
    /// The delay of its group. A measured client has none.
    delay: Option<Duration>,
    connection: Connection<'db, C>,
    mix: Mix<'db>,
    schedule: Option<Schedule>,
    unreported_rows: u64,
    pub work: Work,
}

impl<'db, C: Cpu> Client<'db, C> {
    pub fn new(
        number: usize,
        group: Option<&Group>,
        mut connection: Connection<'db, C>,
        mix: Mix<'db>,
        schedule: Option<Schedule>,
    ) -> Self {
        connection.take_counters();
        let work = Work::new(mix.scripts());
        let delay = group.map(|group| group.delay);
        Self { number, delay, connection, mix, schedule, unreported_rows: 0, work }
    }

    pub fn cpu(&self) -> &C {
        self.connection.cpu()
    }

    /// Sleeps for at most `time`. Naps are short, since a pause does not interrupt them.
    pub fn nap(&self, time: Duration) -> Result<()> {
        self.connection.sleeper().sleep(time.min(LONGEST_NAP))
    }

    /// When it is to join the leg. A group that starts late sits out the warm-up.
    pub fn start_in(&self, leg: Leg) -> Duration {
        match self.delay.unwrap_or_default() {
            delay if leg.course.is_warmup && !delay.is_zero() => Duration::MAX,
            delay => leg.start.saturating_add(delay.saturating_sub(leg.course.earlier)),
        }
    }

    /// Runs transactions until the leg ends, and returns how far that takes the window.
    ///
    /// The clients themselves watch for the deadline and the progress intervals: where they
    /// outnumber the CPUs, another thread could wait seconds for its turn.
    pub fn run(&mut self, leg: Leg, board: &Board) -> Result<Duration> {
        let (cpu, quota) = (self.connection.cpu().clone(), leg.course.quota);
        if self.is_finished(quota) || cpu.now() < self.start_in(leg) {
            return Ok(leg.start);
        }
        match self.schedule.take() {
            None => self.run_flat_out(leg, board)?,
            Some(mut schedule) => {
                self.run_on_schedule(&mut schedule, leg, board)?;
                self.schedule = Some(schedule);
            }
        }
        let end = cpu.now();
        self.work.elapsed += end - self.start_in(leg);
        self.publish(board, Duration::ZERO);
        if self.is_finished(quota) {
            board.finish();
        }
        Ok(if self.delay.is_none() { end } else { leg.start })
    }

    fn run_flat_out(&mut self, leg: Leg, board: &Board) -> Result<()> {
        let cpu = self.connection.cpu().clone();
        let (began, attempts_before) = (cpu.now(), self.attempts());
        let (mut last_reading, mut given_up) = (began, false);
        while !given_up && !board.is_stopped() && !self.is_finished(leg.course.quota) {
            let is_timed = self.work.latencies.is_due();
            if is_timed {
                last_reading = cpu.now();
            }
            match self.mix.transact(&mut self.connection) {
                Ok(finished) => self.count(finished, board),
                Err(error) => {
                    given_up = error.kind() == ErrorKind::Interrupted;
                    self.fail(error)?;
                    continue;
                }
            }
            if is_timed {
                let now = cpu.now();
                self.work.latencies.record(mem::replace(&mut last_reading, now), now);
                self.report(leg, board, now, now - began);
                if self.work.latencies.untimed() > 0
                    && let Err(error) = self.run_untimed(leg, board)
                {
                    given_up = error.kind() == ErrorKind::Interrupted;
                    self.fail(error)?;
                }
            }
        }
        if self.attempts() > attempts_before {
            // A transaction that was given up is in no count, so its time is not in the mean.
            self.work.busy += if given_up { last_reading } else { cpu.now() } - began;
        }
        Ok(())
    }

    /// Runs the transactions up to the next sample, if the mix has a quicker way than one by one.
    fn run_untimed(&mut self, leg: Leg, board: &Board) -> Result<()> {
        let most =
            self.work.latencies.untimed().min(leg.course.quota.saturating_sub(self.attempts()));
        let (done, ended) = self.mix.repeat(&mut self.connection, most, || board.is_stopped());
        self.work.latencies.pass_over(done);
        self.work.transactions += done;
        self.work.by_script[0] += done;
        ended
    }

    /// Times each transaction from when it was due, and not from when it started.
    fn run_on_schedule(&mut self, schedule: &mut Schedule, leg: Leg, board: &Board) -> Result<()> {
        let cpu = self.connection.cpu().clone();
        while !board.is_stopped() && !self.is_finished(leg.course.quota) {
            let (due, started) = (schedule.due(), leg.elapsed(cpu.now()));
            if started < due {
                match self.nap(due - started) {
                    Ok(()) => continue,
                    Err(error) => return self.fail(error),
                }
            }
            let result = self.mix.transact(&mut self.connection);
            let now = cpu.now();
            match result {
                Ok(finished) => {
                    self.count(finished, board);
                    if self.work.latencies.is_due() {
                        self.work.latencies.record(due, leg.elapsed(now));
                    }
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => return self.fail(error),
                Err(error) => self.fail(error)?,
            }
            self.work.busy += leg.elapsed(now) - due;
            self.work.lag += started - due;
            self.work.longest_lag = self.work.longest_lag.max(started - due);
            schedule.advance();
            self.report(leg, board, now, Duration::ZERO);
        }
        Ok(())
    }

    /// Tells the board how far it is, and ends the leg if that is due.
    #[inline]
    fn report(&self, leg: Leg, board: &Board, now: Duration, busy_in_leg: Duration) {
        self.publish(board, busy_in_leg);
        board.mark(leg.elapsed(now));
        if now >= leg.deadline || board.is_cancelled() {
            board.halt();
        }
    }

    /// Ends a transaction that did not commit, and returns the error if it ends the run too.
    #[cold]
    fn fail(&mut self, error: Error) -> Result<()> {
        // Whatever becomes of this client, nobody may be left waiting for its rows.
        let rolled_back = self.connection.rollback();
        match error.kind() {
            ErrorKind::Deadlock | ErrorKind::Serialization | ErrorKind::SnapshotTooOld => {
                self.work.failures += 1
            }
            ErrorKind::Interrupted => {}
            _ => return Err(error),
        }
        rolled_back
    }

    #[inline]
    fn attempts(&self) -> u64 {
        self.work.transactions + self.work.failures
    }

    #[inline]
    pub fn is_finished(&self, quota: u64) -> bool {
        self.attempts() >= quota && self.delay.is_none()
    }

    #[inline]
    fn count(&mut self, finished: Finished, board: &Board) {
        self.work.transactions += 1;
        self.work.by_script[finished.script] += 1;
        self.work.commits += finished.commits;
        self.work.rollbacks += u64::from(finished.rolled_back);
        self.work.rows_inserted += finished.rows_inserted;
        if finished.bulk_rows > 0 {
            self.unreported_rows += finished.bulk_rows;
            if self.unreported_rows >= board.rows_per_report {
                board.add_rows(mem::take(&mut self.unreported_rows));
            }
        }
    }

    fn publish(&self, board: &Board, busy_in_leg: Duration) {
        let (transactions, busy) = (self.work.transactions, self.work.busy + busy_in_leg);
        if self.delay.is_none() {
            board.publish(self.number, Reading { transactions, busy });
        }
    }

    /// Drops the warm-up's figures. Its rows stay in the ledger, as they do in the tables.
    pub fn forget_work(&mut self, board: &Board) {
        self.connection.take_counters();
        self.mix.take_figures();
        self.schedule.iter_mut().for_each(Schedule::restart);
        self.work = Work::new(self.mix.scripts());
        self.publish(board, Duration::ZERO);
    }

    pub fn take_counters(&mut self) -> Counters {
        self.connection.take_counters()
    }

    pub fn take_figures(&mut self) -> Vec<Vec<Figures>> {
        self.mix.take_figures()
    }

    /// Hands over what the check needs.
    pub fn take_ledger(&mut self) -> Ledger {
        self.unreported_rows = 0;
        self.mix.take_ledger()
    }
}
