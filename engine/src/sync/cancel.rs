//! Ends long work after Ctrl-C, as PostgreSQL's `CHECK_FOR_INTERRUPTS` does.
//!
//! An *interrupt* ends waits, and also marks the end of every timed run. A *cancel* ends work too.
//! Its flag is outside the engine's shared memory, so polling it costs a modelled client nothing.
#![expect(
    clippy::disallowed_types,
    clippy::disallowed_methods,
    reason = "Ctrl-C is outside any simulation"
)]

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};

const POLL: Duration = Duration::from_millis(20);

/// A handle on a database's cancel flag. It does not borrow the database.
#[doc(hidden)]
#[derive(Clone, Default)]
pub struct Canceller(Arc<AtomicBool>);

impl Canceller {
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    pub(crate) fn withdraw(&self) {
        self.0.store(false, Relaxed);
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        match self.0.load(Relaxed) {
            true => Err(Error::new(ErrorKind::Interrupted, "interrupted")),
            false => Ok(()),
        }
    }

    /// Runs `work`. If `request` is set meanwhile, cancels the work and calls `then`.
    pub fn during<T>(
        &self,
        request: &AtomicBool,
        then: impl FnOnce() + Send,
        work: impl FnOnce() -> T,
    ) -> T {
        let done = thread::scope(|scope| {
            let (_working, finished) = mpsc::channel::<()>();
            let watch = move || {
                while finished.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                    if request.load(Relaxed) {
                        self.cancel();
                        return then();
                    }
                }
            };
            // Without a thread to spare, the work merely runs to its end.
            let _ = thread::Builder::new().spawn_scoped(scope, watch);
            work()
        });
        self.withdraw();
        done
    }
}
