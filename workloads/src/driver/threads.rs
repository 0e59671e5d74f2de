//! Runs one leg on the real machine, with a thread for each client and each background worker.
//!
//! The clock starts when every client is waiting, and one system call wakes them all. No client's
//! thread exits until the last has stopped, so neither starting nor ending threads is measured.

use std::io;
use std::ops::AddAssign;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::Duration;

use latchlab_engine::{Counters, Cpu, Database, ErrorKind, Native, Worker};
use latchlab_numa::host;

use super::board::Board;
use super::client::{Client, Course, Leg};
use super::gate::{Arrival, Dismissal, Gate};
use crate::error::{Error, Result};
use crate::placement::{Placement, Whereabouts};

/// Room for the deepest expression of a script, in an unoptimised build too. Only the part in use
/// takes memory, as it is too small for a huge page.
const STACK_BYTES: usize = 1536 << 10;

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

/// The clients of a run.
pub(super) struct Crew<'db> {
    database: &'db Database,
    /// A client is built by its first thread, so that its memory lies apart from the others'.
    seats: Vec<Option<Client<'db, Native>>>,
    connect: Connect<'db>,
    placement: &'db Placement,
    /// Of each client.
    pub whereabouts: Vec<Whereabouts>,
}

pub(super) type Connect<'db> = &'db (dyn Fn(usize) -> Result<Client<'db, Native>> + Sync);

impl<'db> Crew<'db> {
    pub fn new(
        database: &'db Database,
        placement: &'db Placement,
        clients: usize,
        connect: Connect<'db>,
    ) -> Self {
        let whereabouts = vec![Whereabouts::default(); clients];
        Self {
            database,
            seats: (0..clients).map(|_| None).collect(),
            connect,
            placement,
            whereabouts,
        }
    }

    /// The clients, in order. There are none before the first leg.
    pub fn clients(&mut self) -> impl Iterator<Item = &mut Client<'db, Native>> {
        self.seats.iter_mut().flatten()
    }

    /// Runs the clients and the workers until the course ends, or a pause is due.
    ///
    /// `watch` hears how long the phase has run, and says when it wants to hear again.
    pub fn run_leg(
        &mut self,
        board: &Board,
        course: Course,
        watch: &mut dyn FnMut(Duration) -> Duration,
    ) -> Result<Window> {
        let (database, connect, count) = (self.database, self.connect, self.seats.len());
        let mut meeting = Gate::new(database, board, count);
        let gate = &meeting;
        board.resume();
        let window = thread::scope(|scope| {
            let dismissal = Dismissal(gate);
            let (placement, seats) =
                (self.placement, self.seats.iter_mut().zip(&mut self.whereabouts));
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
            Err(error) => gate.fail(Error::Failed(format!("a client failed: {error}"))),
        }
    }
    whereabouts.note_cpu();
    drop(stopped);
    gate.dismissed.wait();
    end
}

/// The life of a worker's thread. Returns what the worker did.
fn serve_worker(worker: Worker, gate: &Gate) -> Counters {
    let served = gate.database.connect().and_then(|mut connection| {
        match gate.start.wait().map(|_| connection.serve(worker)) {
            Some(Err(error)) if error.kind() != ErrorKind::Interrupted => Err(error),
            _ => Ok(connection.take_counters()),
        }
    });
    served.unwrap_or_else(|error| {
        gate.fail(Error::Failed(format!("the worker {} failed: {error}", worker.name())));
        Counters::default()
    })
}

/// Returns when every client has stopped.
fn watch_leg(
    gate: &Gate,
    leg: Leg,
    clients: &[ScopedJoinHandle<Duration>],
    watch: &mut dyn FnMut(Duration) -> Duration,
) {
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
