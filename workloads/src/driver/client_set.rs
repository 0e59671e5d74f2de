//! The interface between the driver and a run's clients, on the real machine or a modelled one.

use std::ops::AddAssign;
use std::time::Duration;

use latchlab_engine::{Connection, Counters, Cpu, ErrorKind, Worker};

use super::client::{Client, LegLimits, TransactionRules};
use super::control::RunControl;
use super::log::ClientLog;
use super::schedule::Schedule;
use super::setup::{FittedPlan, Setup};
use crate::error::{Error, Result};
use crate::outcome::{ClientRate, Outcome};
use crate::random::Streams;
use crate::workload::Mix;

/// Called with the time that the phase has run. Returns the time until it should be called again.
pub(super) type ProgressCallback<'a> = &'a mut dyn FnMut(Duration) -> Duration;

/// Runs the clients and the background workers.
pub(super) trait ClientSet<'db> {
    type Cpu: Cpu + 'db;

    /// The clients, in order. There may be none before the first leg.
    fn clients<'a>(&'a mut self) -> impl Iterator<Item = &'a mut Client<'db, Self::Cpu>>
    where
        'db: 'a;

    /// Runs one leg, until it reaches its `limits` or a pause is due.
    fn run_leg(
        &mut self,
        control: &RunControl,
        limits: LegLimits,
        watch: ProgressCallback,
    ) -> Result<MeasuredWindow>;

    /// Resets the machine's own statistics after the warm-up.
    fn reset_stats(&mut self) {}

    /// Adds facts about the machine to `outcome`. `rates` covers only the measured clients.
    fn add_evidence(&self, outcome: &mut Outcome, rates: &[ClientRate]);
}

/// The elapsed time, CPU time and background workers' counters while the clock ran.
#[derive(Default)]
pub(super) struct MeasuredWindow {
    pub elapsed: Duration,
    pub user: Duration,
    pub system: Duration,
    pub throttled: Duration,
    pub workers: Counters,
}

impl AddAssign<&MeasuredWindow> for MeasuredWindow {
    fn add_assign(&mut self, other: &MeasuredWindow) {
        self.elapsed += other.elapsed;
        self.user += other.user;
        self.system += other.system;
        self.throttled += other.throttled;
        self.workers += &other.workers;
    }
}

/// Builds each client of a run, with its scripts, random streams and schedule.
pub(super) struct ClientFactory<'db> {
    pub setup: &'db Setup<'db>,
    streams: Vec<Streams>,
}

impl<'db> ClientFactory<'db> {
    pub fn new(setup: &'db Setup<'db>) -> Self {
        let plan = setup.fitted.plan;
        // Groups use a separate seed, so that adding a group does not change the measured clients'
        // draws.
        let given = plan.variables.iter().rfind(|(name, _)| name == "default_seed");
        let given = given.and_then(|(_, seed)| seed.parse().ok()).map(i64::cast_unsigned);
        let mut streams = Streams::for_clients(plan.seed, plan.clients, given);
        let (in_groups, default_seed) =
            (plan.active_clients() - plan.clients, streams[0].default_seed);
        streams.extend(Streams::for_clients(!plan.seed, in_groups, Some(default_seed)));
        Self { setup, streams }
    }

    pub fn connect_idle(&self) -> Result<Vec<Connection<'db>>> {
        (0..self.setup.fitted.plan.idle).map(|_| Ok(self.setup.database.connect()?)).collect()
    }

    pub fn client<C: Cpu>(
        &self,
        number: usize,
        mut connection: Connection<'db, C>,
    ) -> Result<Client<'db, C>> {
        let Setup { fitted: FittedPlan { plan, sizes, .. }, database } = self.setup;
        let (group, streams) = (plan.group_of(number), &self.streams[number]);
        let schedule =
            plan.rate.map(|rate| Schedule::new(rate, plan.clients, streams.throttle.clone()));
        let mix = Mix::new(database, &sizes.workload, plan, number, streams.clone())?;
        connection.set_protocol(plan.protocol);
        let rules = match group {
            Some(_) => TransactionRules { max_tries: 1, ..TransactionRules::default() },
            None => {
                let clock_zero = Duration::from_micros(sizes.workload.clock_zero_us as u64);
                let sampling = streams.sampling.clone();
                let create = |log| ClientLog::create(plan, log, number, clock_zero, sampling);
                TransactionRules {
                    schedule,
                    latency_limit: plan.latency_limit,
                    max_tries: plan.max_tries,
                    times_builtins: mix.times_builtins(),
                    log: plan.log.as_ref().map(create).transpose()?,
                }
            }
        };
        Ok(Client::new(number, group, connection, mix, rules))
    }
}

/// Runs a background worker if `starts` returns true, and returns the worker's counters.
pub(super) fn serve<C: Cpu>(
    worker: Worker,
    connection: latchlab_engine::Result<Connection<'_, C>>,
    starts: impl FnOnce() -> bool,
) -> Result<Counters> {
    let served =
        connection.and_then(|mut connection| match starts().then(|| connection.serve(worker)) {
            Some(Err(error)) if error.kind() != ErrorKind::Interrupted => Err(error),
            _ => Ok(connection.take_counters()),
        });
    served.map_err(|error| Error::Failed(format!("the worker {} failed: {error}", worker.name())))
}
