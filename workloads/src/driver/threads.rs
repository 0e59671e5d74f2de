//! Runs one leg on the real machine, with a thread for each client and each background worker.
//!
//! The clock starts when every client is waiting, and one system call wakes them all. No client's
//! thread exits until the last has stopped, so neither starting nor ending threads is measured.

use std::io;

use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::Duration;

use latchlab_engine::{Connection, Counters, Cpu, Native, Worker};
use latchlab_numa::host;

use super::board::Board;
use super::client::{Client, Course, Leg};
use super::crew::{Crew, Roster, Watch, Window, client_failed, serve};
use super::gate::{Arrival, Dismissal, Gate};
use super::setup::{Footing, Setup};
use crate::error::{Error, Result};
use crate::outcome::{ClientRate, Outcome};
use crate::placement::Whereabouts;

/// Room for the deepest expression of a script, in an unoptimised build too. Only the part in use
/// takes memory, as it is too small for a huge page.
const STACK_BYTES: usize = 1536 << 10;

pub(super) struct NativeCrew<'db> {
    roster: &'db Roster<'db>,
    /// A client is built by its first thread, so that its memory lies apart from the others'.
    seats: Vec<Option<Client<'db, Native>>>,
    _idle: Vec<Connection<'db>>,
    /// Of each client.
    whereabouts: Vec<Whereabouts>,
}

impl<'db> NativeCrew<'db> {
    pub fn new(roster: &'db Roster<'db>) -> Result<Self> {
        let clients = roster.setup.footing.plan.active_clients();
        Ok(Self {
            roster,
            seats: (0..clients).map(|_| None).collect(),
            _idle: roster.connect_idle()?,
            whereabouts: vec![Whereabouts::default(); clients],
        })
    }
}

impl<'db> Crew<'db> for NativeCrew<'db> {
    type Cpu = Native;

    fn clients<'a>(&'a mut self) -> impl Iterator<Item = &'a mut Client<'db, Native>>
    where
        'db: 'a,
    {
        self.seats.iter_mut().flatten()
    }

    fn testify(&self, outcome: &mut Outcome, rates: &[ClientRate]) {
        let Setup { footing: Footing { plan, placement, filesystem, .. }, database } =
            self.roster.setup;
        let allowed = host::allowed_cpus().map_or(1, |cpus| cpus.len()) as f64;
        outcome.cpu.available = host::cpu_quota().map_or(allowed, |quota| quota.min(allowed));
        outcome.filesystem = filesystem.name.clone();
        outcome.peak_memory_bytes = host::peak_memory().ok();
        placement.testify(outcome, &plan.settings, database, &self.whereabouts, rates);
    }

    fn run_leg(&mut self, board: &Board, course: Course, watch: Watch) -> Result<Window> {
        let (roster, count) = (self.roster, self.seats.len());
        let Setup { footing: Footing { placement, .. }, database } = roster.setup;
        let connect = |number| roster.client(number, database.connect_here()?);
        let mut meeting = Gate::new(database, board, count);
        let gate = &meeting;
        board.resume();
        let window = thread::scope(|scope| {
            let dismissal = Dismissal(gate);
            let seats = self.seats.iter_mut().zip(&mut self.whereabouts);
            let clients = seats.enumerate().map(|(number, (seat, whereabouts))| {
                let body = move || {
                    // First, so that the client's slot and its private memory are on its node.
                    placement.pin(number, whereabouts);
                    serve_client(seat, whereabouts, || connect(number), gate)
                };
                spawn(scope, format!("client {number}"), body).map_err(|cause| {
                    too_few_threads(&format!("{number} of {count} clients"), cause)
                })
            });
            let clients: Vec<_> = clients.collect::<Result<_>>()?;
            let workers = database.workers().into_iter().map(|worker| {
                let name = worker.name();
                spawn(scope, name.into(), move || serve_worker(worker, gate)).map_err(|cause| {
                    too_few_threads(&format!("{count} of {count} clients, but not {name}"), cause)
                })
            });
            let workers: Vec<_> = workers.collect::<Result<_>>()?;
            while !gate.all_are_ready() {
                thread::park();
            }

            let throttled_before = host::throttled_time();
            let (before, leg) = (host::process_cpu_time(), Leg::new(course, Native.now()));
            gate.start.get_or_init(|| Some(leg));
            watch_leg(gate, leg, &clients, watch);
            let after = host::process_cpu_time();
            let throttled = host::throttled_time().saturating_sub(throttled_before);

            drop(dismissal);
            let mut window = Window {
                elapsed: clients.into_iter().map(join).fold(leg.start, Duration::max) - leg.start,
                user: after.user.saturating_sub(before.user),
                system: after.system.saturating_sub(before.system),
                throttled,
                workers: Counters::default(),
            };
            workers.into_iter().for_each(|worker| window.workers += &join(worker));
            Ok(window)
        });
        database.resume();
        meeting.failure.take().map_or(window, Err)
    }
}

fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: String,
    body: impl FnOnce() -> T + Send + 'scope,
) -> io::Result<ScopedJoinHandle<'scope, T>> {
    thread::Builder::new().name(name).stack_size(STACK_BYTES).spawn_scoped(scope, body)
}

fn too_few_threads(started: &str, cause: io::Error) -> Error {
    Error::Failed(format!(
        "started {started}: cannot create a thread: {cause}; \
         raise `ulimit -u` or the cgroup's pids.max, or use fewer clients"
    ))
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The life of a client's thread. Returns how far the client takes the window.
fn serve_client<'db>(
    seat: &mut Option<Client<'db, Native>>,
    whereabouts: &mut Whereabouts,
    connect: impl FnOnce() -> Result<Client<'db, Native>>,
    gate: &Gate,
) -> Duration {
    let stopped = Arrival(gate);
    let ready = Arrival(gate);
    if seat.is_none() {
        *seat = connect().map_err(|error| gate.fail(error)).ok();
    }
    drop(ready);
    let mut end = Duration::ZERO;
    if let (Some(leg), Some(client)) = (*gate.start.wait(), seat) {
        let start = client.start_in(leg);
        while let Some(left) = start.checked_sub(Native.now()).filter(|_| !gate.board.is_stopped())
        {
            thread::park_timeout(left);
        }
        match client.run(leg, gate.board) {
            Ok(stopped_at) => end = stopped_at,
            Err(error) => gate.fail(client_failed(error)),
        }
    }
    whereabouts.note_cpu();
    drop(stopped);
    gate.dismissed.wait();
    end
}

/// The life of a worker's thread. Returns what the worker did.
fn serve_worker(worker: Worker, gate: &Gate) -> Counters {
    let served = serve(worker, gate.database.connect(), || gate.start.wait().is_some());
    served.map_err(|error| gate.fail(error)).unwrap_or_default()
}

/// Returns when every client has stopped.
fn watch_leg(gate: &Gate, leg: Leg, clients: &[ScopedJoinHandle<Duration>], watch: Watch) {
    let (board, mut roused) = (gate.board, false);
    while !gate.all_have_stopped() {
        let now = Native.now();
        if now >= leg.deadline || board.is_cancelled() {
            board.halt();
        }
        gate.pass_on_halt();
        if board.is_stopped() && !roused {
            // Some may be sleeping out their group's delay.
            clients.iter().for_each(|client| client.thread().unpark());
            roused = true;
        }
        let nap = watch(leg.elapsed(now));
        let left = leg.deadline.checked_sub(now);
        thread::park_timeout(left.map_or(nap, |left| left.min(nap)));
    }
}
