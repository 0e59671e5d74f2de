//! One run: its clients, and how it ended.

use std::any::Any;
use std::rc::Rc;
use std::time::Duration;
use std::{fmt, thread};

use super::Seeded;
use super::delays::Delays;
use super::scheduler::Scheduler;
use crate::coroutine::{Coroutine, Suspender};

const DEFAULT_STEP_LIMIT: u64 = 300_000_000;

/// Clients that run interleaved, in an order that follows from a seed.
pub struct Simulation<'a> {
    seed: u64,
    step_limit: u64,
    clients: Vec<Box<dyn FnOnce(Seeded) + 'a>>,
}

/// A run in which every client returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// The virtual time at which the last client returned.
    pub time: Duration,
    /// How many calls the clients made to their `Cpu`s.
    pub steps: u64,
    /// A hash of who made each call, of what kind and when.
    pub trace: u64,
}

/// A run that would never end.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stuck {
    /// The seed that replays the run.
    pub seed: u64,
    /// The clients that had not returned, numbered from 0 in the order of spawning.
    pub clients: Vec<usize>,
    /// The step limit, if the clients passed it. Otherwise each of them waits for a wake that no
    /// client will send.
    pub passed_step_limit: Option<u64>,
}

impl<'a> Simulation<'a> {
    /// A simulation with no clients yet.
    pub fn new(seed: u64) -> Self {
        Self { seed, step_limit: DEFAULT_STEP_LIMIT, clients: Vec::new() }
    }

    /// Sets how many steps count as a livelock. The default is 300 million.
    pub fn set_step_limit(&mut self, steps: u64) {
        self.step_limit = steps;
    }

    /// Adds a client.
    ///
    /// If the run fails, the stacks of unfinished clients are leaked, and their destructors never
    /// run. So a client must not call its `Cpu` from inside a [`thread::scope`] of its own.
    pub fn spawn(&mut self, client: impl FnOnce(Seeded) + 'a) {
        self.clients.push(Box::new(client));
    }

    /// Runs the clients until all have returned.
    ///
    /// # Panics
    ///
    /// If a client panics, with its message and the seed.
    pub fn run(self) -> Result<Outcome, Stuck> {
        let Self { seed, step_limit, clients } = self;
        let was_panicking = thread::panicking();
        let scheduler = Rc::new(Scheduler::new(step_limit));
        let mut coroutines = Vec::new();
        for (id, (client, delays)) in clients.into_iter().zip(Delays::for_clients(seed)).enumerate()
        {
            let suspender = Rc::new(Suspender::default());
            let cpu = Seeded::new(id, scheduler.clone(), suspender.clone(), delays);
            scheduler.book(id, cpu.random_below(64));
            let coroutine = Coroutine::new(suspender, move || client(cpu));
            coroutines.push(Some(coroutine.expect("a test has room for its clients' stacks")));
        }

        while let Some(id) = scheduler.next() {
            match coroutines[id].as_mut().and_then(Coroutine::resume) {
                None => {}
                Some(Ok(())) => coroutines[id] = None,
                Some(Err(payload)) => {
                    panic!("client {id} panicked under seed {seed}: {}", message(&*payload))
                }
            }
        }

        let clients: Vec<_> =
            (0..coroutines.len()).filter(|&id| coroutines[id].is_some()).collect();
        if clients.is_empty() {
            let time = Duration::from_nanos(scheduler.now());
            return Ok(Outcome { time, steps: scheduler.steps(), trace: scheduler.trace() });
        }
        let passed_step_limit = scheduler.out_of_steps().then_some(step_limit);
        let stuck = Stuck { seed, clients, passed_step_limit };
        assert!(
            was_panicking || !thread::panicking(),
            "a client panicked, and could not finish unwinding: {stuck}"
        );
        Err(stuck)
    }
}

fn message(payload: &dyn Any) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

impl fmt::Display for Stuck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, clients, passed_step_limit } = self;
        write!(f, "under seed {seed}, clients {clients:?} ")?;
        match passed_step_limit {
            Some(limit) => write!(f, "had not finished after {limit} steps"),
            None => write!(f, "wait for ever"),
        }
    }
}

/// Prints the same text as `Display`, because tests see this error through `unwrap`.
impl fmt::Debug for Stuck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Stuck {}
