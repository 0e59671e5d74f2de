//! Running threads on a model, until they end or are found to wait for ever.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::time::Duration;
use std::{io, mem, panic, thread};

use super::world::{ThreadState, World};
use super::{Model, Modelled};
use crate::agenda::{Nanos, nanos};
use crate::coroutine::Coroutine;

/// The longest virtual time for which threads run before `advance` returns to its caller.
const STRETCH_NS: Nanos = 100_000;
/// How long all clients may wait, while helpers only sleep and wake, before the session counts as
/// stuck.
const PATIENCE_NS: Nanos = 60_000_000_000;
const HURRIED_SLEEP: Duration = Duration::from_micros(200);
const MOST_NAMES: usize = 8;

/// Whether a thread does the measured work, or only serves the threads that do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The thread ends by itself, when its work is done.
    Client,
    /// The thread sleeps and wakes, as a background worker does, until it is told to stop.
    Helper,
}

/// Threads that run together. If the session is dropped before the threads end, their stacks are
/// leaked without unwinding.
pub struct Session<'a> {
    model: &'a Model,
    /// The role and coroutine of each unfinished thread, indexed by the thread's id.
    bodies: Vec<Option<(Role, Coroutine<'a>)>>,
    /// The number of unfinished threads, indexed by role.
    unfinished: [usize; 2],
    last_client_turn: Nanos,
}

/// Threads that would wait for ever.
#[derive(Debug, thiserror::Error)]
pub struct Stuck {
    seed: u64,
    elapsed: Duration,
    /// The names of the waiting threads, grouped by what they wait for.
    waiters: BTreeMap<&'static str, Vec<String>>,
}

impl<'a> Session<'a> {
    /// A session with no threads yet, which starts at the model's present time.
    pub fn new(model: &'a Model) -> Self {
        let mut world = model.world.borrow_mut();
        world.longest_sleep = Duration::MAX;
        let last_client_turn = world.now;
        Self { model, bodies: Vec::new(), unfinished: [0; 2], last_client_turn }
    }

    /// Starts a thread of the model, which runs `body`. The body must not use the `Cpu` inside a
    /// [`thread::scope`] of its own. Fails if the host has no room for the thread's stack.
    pub fn spawn(
        &mut self,
        thread: &Modelled,
        role: Role,
        body: impl FnOnce() + 'a,
    ) -> io::Result<()> {
        let (id, suspender) = thread.parts();
        self.bodies.resize_with(self.bodies.len().max(id + 1), || None);
        self.bodies[id] = Some((role, Coroutine::new(suspender, body)?));
        self.unfinished[role as usize] += 1;
        self.model.world.borrow_mut().make_ready(id);
        Ok(())
    }

    /// Cuts all sleeps short from now on. A modelled run is brief, so one thread that slept out a
    /// long backoff at the end would lower the rate far more than it does in a real run.
    pub fn hurry(&mut self) {
        let world = &mut *self.model.world.borrow_mut();
        if mem::replace(&mut world.longest_sleep, HURRIED_SLEEP) != HURRIED_SLEEP {
            let asleep =
                world.threads.iter().enumerate().filter(|it| it.1.state == ThreadState::Asleep);
            asleep.for_each(|(id, _)| world.agenda.hasten(id, world.now + nanos(HURRIED_SLEEP)));
        }
    }

    /// How many threads in this role have not ended.
    pub fn unfinished(&self, role: Role) -> usize {
        self.unfinished[role as usize]
    }

    /// Runs the threads for a short virtual time, or until one thread ends, but not past
    /// `deadline`. Returns the virtual time reached.
    ///
    /// # Panics
    ///
    /// If a thread panics.
    pub fn advance(&mut self, deadline: Duration) -> Result<Duration, Stuck> {
        let (was_panicking, deadline) = (thread::panicking(), nanos(deadline));
        let mut world = self.model.world.borrow_mut();
        let first = world.agenda.first();
        if first.min(deadline) > self.last_client_turn + PATIENCE_NS
            && let Some(stuck) = self.stuck(&world)
        {
            assert!(was_panicking || !thread::panicking(), "a thread could not unwind: {stuck}");
            return Err(stuck);
        }
        let end = first.saturating_add(STRETCH_NS).min(deadline);
        while world.agenda.first() < end {
            let Some(id) = world.next_turn() else { continue };
            drop(world);
            let (role, body) = self.bodies[id].as_mut().expect("only a spawned thread has a turn");
            let (role, ended) = (*role, body.resume());
            world = self.model.world.borrow_mut();
            world.running = None;
            if role == Role::Client {
                self.last_client_turn = world.now;
            }
            if let Some(result) = ended {
                world.block(id, ThreadState::Finished, None);
                (self.bodies[id], self.unfinished[role as usize]) =
                    (None, self.unfinished(role) - 1);
                let now = Duration::from_nanos(world.now);
                drop(world);
                return Ok(result.map_or_else(|payload| panic::resume_unwind(payload), |()| now));
            }
        }
        if end == deadline {
            world.now = world.now.max(deadline);
        }
        Ok(Duration::from_nanos(world.now))
    }

    fn stuck(&self, world: &World) -> Option<Stuck> {
        let roles =
            self.bodies.iter().enumerate().filter_map(|(id, it)| Some((id, it.as_ref()?.0)));
        let mut waiters = BTreeMap::<_, Vec<_>>::new();
        for (id, role) in roles {
            let thread = &world.threads[id];
            match (thread.state, world.agenda.has_turn(id), role) {
                (ThreadState::Waiting(_), false, _) => {
                    waiters.entry(thread.awaits).or_default().push(thread.name.clone());
                }
                (ThreadState::Waiting(_), true, Role::Helper) => {}
                _ => return None,
            }
        }
        let elapsed = Duration::from_nanos(self.last_client_turn).saturating_sub(Model::EPOCH);
        Some(Stuck { seed: self.model.seed, elapsed, waiters })
    }
}

impl Display for Stuck {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (seconds, seed) = (self.elapsed.as_secs_f64(), self.seed);
        write!(
            f,
            "after {seconds:.6} modelled seconds with seed {seed}, every client waits for ever"
        )?;
        for (&what, names) in &self.waiters {
            let (named, others) = names.split_at(names.len().min(MOST_NAMES));
            let what = if what.is_empty() { "a wake" } else { what };
            write!(f, "\n  for {what}: {}", named.join(", "))?;
            if !others.is_empty() {
                write!(f, " and {} more", others.len())?;
            }
        }
        Ok(())
    }
}
