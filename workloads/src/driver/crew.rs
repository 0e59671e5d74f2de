//! The clients of a run, whichever machine they are on.

use std::ops::AddAssign;
use std::time::Duration;

use latchlab_engine::{Connection, Counters, Cpu, ErrorKind, Worker};

use super::board::Board;
use super::client::{Client, Course};
use super::schedule::Schedule;
use super::setup::{Footing, Setup};
use crate::error::{Error, Result};
use crate::outcome::{ClientRate, Outcome};
use crate::random::Streams;
use crate::workload::Mix;

/// Hears how long the phase has run, and says when it wants to hear again.
pub(super) type Watch<'a> = &'a mut dyn FnMut(Duration) -> Duration;

/// Runs the clients and the background workers.
pub(super) trait Crew<'db> {
    type Cpu: Cpu + 'db;

    /// The clients, in order. There may be none before the first leg.
    fn clients<'a>(&'a mut self) -> impl Iterator<Item = &'a mut Client<'db, Self::Cpu>>
    where
        'db: 'a;

    /// Runs until the course ends, or a pause is due.
    fn run_leg(&mut self, board: &Board, course: Course, watch: Watch) -> Result<Window>;

    /// Drops its own figures of the warm-up.
    fn forget_work(&mut self) {}

    /// Adds what it knows of the machine. `rates` has only the measured clients.
    fn testify(&self, outcome: &mut Outcome, rates: &[ClientRate]);
}

/// What passed with the clock running, besides the clients' own work.
#[derive(Default)]
pub(super) struct Window {
    pub elapsed: Duration,
    pub user: Duration,
    pub system: Duration,
    pub throttled: Duration,
    pub workers: Counters,
}

impl AddAssign<&Window> for Window {
    fn add_assign(&mut self, other: &Window) {
        self.elapsed += other.elapsed;
        self.user += other.user;
        self.system += other.system;
        self.throttled += other.throttled;
        self.workers += &other.workers;
    }
}

/// What each client of a run is to do.
pub(super) struct Roster<'db> {
    pub setup: &'db Setup<'db>,
    streams: Vec<Streams>,
}

impl<'db> Roster<'db> {
    pub fn new(setup: &'db Setup<'db>) -> Self {
        let plan = setup.footing.plan;
        // Groups have a seed of their own, so that the measured clients draw the same without them.
        let given = plan.variables.iter().rfind(|(name, _)| name == "default_seed");
        let given = given.and_then(|(_, seed)| seed.parse().ok()).map(i64::cast_unsigned);
        let mut streams = Streams::for_clients(plan.seed, plan.clients, given);
        let (in_groups, default_seed) =
            (plan.active_clients() - plan.clients, streams[0].default_seed);
        streams.extend(Streams::for_clients(!plan.seed, in_groups, Some(default_seed)));
        Self { setup, streams }
    }

    pub fn connect_idle(&self) -> Result<Vec<Connection<'db>>> {
        (0..self.setup.footing.plan.idle).map(|_| Ok(self.setup.database.connect()?)).collect()
    }

    pub fn client<C: Cpu>(
        &self,
        number: usize,
        mut connection: Connection<'db, C>,
    ) -> Result<Client<'db, C>> {
        let Setup { footing: Footing { plan, sizes, .. }, database } = self.setup;
        let (group, streams) = (plan.group_of(number), &self.streams[number]);
        let rate = plan.rate.filter(|_| group.is_none());
        let schedule = rate.map(|rate| Schedule::new(rate, plan.clients, streams.throttle.clone()));
        let mix = Mix::new(database, &sizes.workload, plan, number, streams.clone())?;
        connection.set_protocol(plan.protocol);
        Ok(Client::new(number, group, connection, mix, schedule))
    }
}

pub(super) fn client_failed(error: latchlab_engine::Error) -> Error {
    Error::Failed(format!("a client failed: {error}"))
}

/// Does a worker's job if the leg `starts`, and returns what that took.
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
