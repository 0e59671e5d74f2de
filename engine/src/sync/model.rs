//! A `Cpu` for loom, which tries the reorderings that a seeded run cannot.
//!
//! Each model has twins with one ordering weakened. They must fail, or the model proves nothing.
#![allow(clippy::disallowed_types)]

use std::rc::Rc;
use std::time::Duration;

use latchlab_cpu::Ordering::{AcqRel, Acquire, Relaxed, Release};
use latchlab_cpu::{Access, Cpu, Ordering, Word};
use loom::sync::atomic::AtomicU64;
use loom::sync::{Condvar, Mutex};
use loom::thread;

/// What a model leaves out of the real code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Weaken {
    Nothing,
    /// The acquire half of every access.
    Acquires,
    /// The release half of every access.
    Releases,
    /// Every fence with this ordering.
    Fences(Ordering),
}

#[derive(Clone)]
pub struct Model {
    weaken: Weaken,
    /// Stands for every futex. A waiter may so be woken for another futex, which `Cpu::wait` allows.
    futex: Rc<(Mutex<()>, Condvar)>,
    /// Nanoseconds, for [`Cpu::ordered_now`].
    clock: Rc<AtomicU64>,
}

/// Runs `model` under each schedule with at most this many preemptions.
pub fn check(weaken: Weaken, preemptions: usize, model: impl Fn(Model) + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    builder.check(move || model(Model { weaken, futex: Rc::default(), clock: Rc::default() }));
}

impl Model {
    pub fn spawn<S: 'static, T: 'static>(
        &self,
        shared: &Rc<S>,
        client: impl FnOnce(Self, &S) -> T + 'static,
    ) -> thread::JoinHandle<T> {
        let (cpu, shared) = (self.clone(), shared.clone());
        thread::spawn(move || client(cpu, &shared))
    }
}

impl Cpu for Model {
    fn access(&self, _: usize, _: usize, _: Access) {}

    fn fence(&self, order: Ordering) {
        if self.weaken != Weaken::Fences(order) {
            loom::sync::atomic::fence(order);
        }
    }

    fn ordering(&self, requested: Ordering) -> Ordering {
        match (self.weaken, requested) {
            (Weaken::Acquires, Acquire) | (Weaken::Releases, Release) => Relaxed,
            (Weaken::Acquires, AcqRel) => Release,
            (Weaken::Releases, AcqRel) => Acquire,
            _ => requested,
        }
    }

    fn pause(&self) {
        thread::yield_now();
    }

    fn wait(&self, word: &Word<u32>, expected: u32, _: Option<Duration>) {
        let guard = self.futex.0.lock().unwrap();
        if word.peek() == expected {
            drop(self.futex.1.wait(guard));
        }
    }

    fn wake(&self, _: &Word<u32>) {
        let _guard = self.futex.0.lock().unwrap();
        self.futex.1.notify_all();
    }

    fn sleep(&self, _: Duration) {
        thread::yield_now();
    }

    fn now(&self) -> Duration {
        Duration::ZERO
    }

    /// Each reading takes 16 ns, and comes after all that the earlier readers did before theirs.
    fn ordered_now(&self) -> Duration {
        Duration::from_nanos(self.clock.fetch_add(16, self.ordering(AcqRel)))
    }
}
