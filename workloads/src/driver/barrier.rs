//! The barrier at which the threads of a leg wait, before the leg starts and after it ends.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, Thread};

use latchlab_engine::Database;

use super::client::Leg;
use super::control::RunControl;
use crate::error::Error;

pub(super) struct LegBarrier<'a> {
    pub database: &'a Database,
    pub control: &'a RunControl<'a>,
    /// Set to release the waiting threads. `None` cancels the leg.
    pub start: OnceLock<Option<Leg>>,
    pub released: OnceLock<()>,
    /// The first error of the leg. Later errors may be only its consequences.
    pub failure: OnceLock<Error>,
    /// Each client arrives twice: once when it is ready, and once when it has stopped.
    arrivals: AtomicUsize,
    clients: usize,
    waits_ended: AtomicBool,
    watcher: Thread,
}

impl<'a> LegBarrier<'a> {
    /// Creates the barrier. The calling thread is woken when all clients have arrived.
    pub fn new(database: &'a Database, control: &'a RunControl, clients: usize) -> Self {
        Self {
            database,
            control,
            start: OnceLock::new(),
            released: OnceLock::new(),
            failure: OnceLock::new(),
            arrivals: AtomicUsize::new(0),
            clients,
            waits_ended: AtomicBool::new(false),
            watcher: thread::current(),
        }
    }

    pub fn all_are_ready(&self) -> bool {
        self.arrivals.load(Ordering::Acquire) >= self.clients
    }

    pub fn all_have_stopped(&self) -> bool {
        self.arrivals.load(Ordering::Acquire) >= 2 * self.clients
    }

    /// Ends the leg with an error.
    pub fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.control.halt();
        self.pass_on_halt();
    }

    /// Interrupts the clients' lock waits after a halt, since a waiting client cannot see the stop
    /// flag.
    pub fn pass_on_halt(&self) {
        if self.control.is_halted() && !self.waits_ended.swap(true, Ordering::Relaxed) {
            self.database.interrupt();
            self.watcher.unpark();
        }
    }
}

/// Counts a client's arrival when dropped, so that a panic cannot leave the other threads waiting.
pub(super) struct ArrivalGuard<'a>(pub &'a LegBarrier<'a>);

impl Drop for ArrivalGuard<'_> {
    fn drop(&mut self) {
        let barrier = self.0;
        if thread::panicking() {
            barrier.control.halt();
        }
        barrier.pass_on_halt();
        if (barrier.arrivals.fetch_add(1, Ordering::AcqRel) + 1).is_multiple_of(barrier.clients) {
            barrier.watcher.unpark();
        }
    }
}

/// Halts and releases every thread when dropped, even if the driver returns early or panics.
pub(super) struct ReleaseGuard<'a>(pub &'a LegBarrier<'a>);

impl Drop for ReleaseGuard<'_> {
    fn drop(&mut self) {
        let barrier = self.0;
        barrier.control.halt();
        barrier.pass_on_halt();
        barrier.database.stop_workers();
        barrier.start.get_or_init(|| None);
        barrier.released.get_or_init(|| ());
    }
}
