//! The background workers. Each is a loop that the embedder runs on a connection of its own.
//!
//! An idle worker only reads a few words between sleeps, and takes no lock.

use std::thread;
use std::time::Duration;

use latchlab_cpu::Ordering::{Acquire, Release};
use latchlab_cpu::{Cpu, Native};

use super::Database;
use crate::error::{Error, ErrorKind, Result};
use crate::executor::Connection;
use crate::instance::{DbState, Instance};
use crate::storage::Lsn;
use crate::wal::Warming;

/// The longest that a logged change waits for a checkpoint to start.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(300);

/// A background worker that runs beside the clients. A database is correct without any worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Worker {
    /// Flushes the WAL of asynchronous commits.
    LogWriter,
    /// Writes dirty pages before clients need their buffers.
    BackgroundWriter,
    /// Runs checkpoints before clients have to.
    Checkpointer,
    /// Reclaims the space of dead rows.
    Vacuum,
}

impl Worker {
    /// The worker's name, which is short enough for a thread name.
    pub fn name(self) -> &'static str {
        match self {
            Self::LogWriter => "walwriter",
            Self::BackgroundWriter => "bgwriter",
            Self::Checkpointer => "checkpointer",
            Self::Vacuum => "autovacuum",
        }
    }

    fn nap(self) -> Duration {
        match self {
            Self::LogWriter | Self::BackgroundWriter => Duration::from_millis(200),
            Self::Checkpointer | Self::Vacuum => Duration::from_millis(100),
        }
    }
}

impl Database {
    /// The workers that the database's settings call for. Each needs its own call of
    /// [`Connection::serve`].
    pub fn workers(&self) -> Vec<Worker> {
        let always = [Worker::LogWriter, Worker::BackgroundWriter, Worker::Checkpointer];
        always
            .into_iter()
            .chain(self.instance.settings.autovacuum.then_some(Worker::Vacuum))
            .collect()
    }

    /// Makes every [`Connection::serve`] return, until [`resume`](Self::resume).
    pub fn stop_workers(&self) {
        self.stop_workers_on(&Native);
    }

    #[doc(hidden)]
    pub fn stop_workers_on(&self, cpu: &impl Cpu) {
        self.instance.shared.stopping.store(cpu, 1, Release);
        cpu.wake(&self.instance.shared.stopping);
    }

    pub(super) fn rearm_workers(&self) {
        self.instance.shared.stopping.store(&Native, 0, Release);
    }

    /// Runs `work` while each worker runs on a thread of its own. Fails if any worker failed.
    pub fn with_workers<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        /// Stops the workers even if `work` panics. Otherwise the thread scope would wait for ever.
        struct StopOnDrop<'a>(&'a Database);
        impl Drop for StopOnDrop<'_> {
            fn drop(&mut self) {
                self.0.stop_workers();
            }
        }
        self.rearm_workers();
        let result = thread::scope(|scope| {
            let stop = StopOnDrop(self);
            let start = |worker: Worker| {
                let (mut connection, name) = (self.connect()?, worker.name());
                let thread = thread::Builder::new().name(name.into());
                thread.spawn_scoped(scope, move || connection.serve(worker)).map_err(|cause| {
                    Error::new(ErrorKind::Resources, format_args!("cannot start {name}: {cause}"))
                })
            };
            let threads: Vec<_> = self.workers().into_iter().map(start).collect::<Result<_>>()?;
            let value = work();
            drop(stop);
            for thread in threads {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            }
            Ok(value)
        });
        self.rearm_workers();
        result
    }
}

fn is_stopping(instance: &Instance, cpu: &impl Cpu) -> bool {
    instance.shared.stopping.load(cpu, Acquire) != 0
}

impl<C: Cpu> Connection<'_, C> {
    /// Runs a worker's main loop until [`Database::stop_workers`] is called or an error occurs.
    ///
    /// Follows `WalWriterMain` in `postmaster/walwriter.c`, and `BackgroundWriterMain` in
    /// `postmaster/bgwriter.c`, and `CheckpointerMain` in `postmaster/checkpointer.c`.
    #[doc(alias = "WalWriterMain")]
    #[doc(alias = "BackgroundWriterMain")]
    #[doc(alias = "CheckpointerMain")]
    pub fn serve(&mut self, worker: Worker) -> Result<()> {
        if self.in_transaction() {
            return Err(Error::invalid("a worker cannot run inside a transaction"));
        }
        let (instance, cpu) = (self.instance, self.cpu().clone());
        let (mut timer, mut warming) = (CheckpointTimer::default(), Warming::default());
        loop {
            if worker == Worker::LogWriter {
                warming.step(instance.log(), &cpu);
            }
            cpu.wait(&instance.shared.stopping, 0, Some(worker.nap()));
            if is_stopping(instance, &cpu) {
                return Ok(());
            }
            match worker {
                Worker::LogWriter => instance.log().background_flush(self.backend.cx())?,
                Worker::BackgroundWriter => drop(self.backend.buffers.clean_ahead()?),
                Worker::Checkpointer => self.checkpoint_if_due(&mut timer)?,
                Worker::Vacuum => self.vacuum_due_tables(&|| !is_stopping(instance, &cpu))?,
            }
        }
    }

    /// Runs a checkpoint if enough WAL or enough time has passed since the last one.
    fn checkpoint_if_due(&self, timer: &mut CheckpointTimer) -> Result<()> {
        let (instance, cpu) = (self.instance, self.cpu());
        // Read the redo pointer without its lock. A stale value can only delay a checkpoint by one
        // sleep, or cause an unnecessary checkpoint.
        let redo = instance.shared.checkpoint.unlocked().get(cpu);
        if timer.redo != redo || instance.log().flushed(cpu) <= redo {
            *timer = CheckpointTimer { redo, since: None };
        } else if timer.since.is_none() {
            timer.since = Some(cpu.now());
        }
        let is_late = timer.since.is_some_and(|since| cpu.now() >= since + CHECKPOINT_INTERVAL);
        let is_due = || is_late || instance.log().wants_checkpoint(cpu);
        if is_due() { instance.checkpoint_if(&self.backend, DbState::Open, is_due) } else { Ok(()) }
    }
}

/// Records when the checkpointer first saw flushed WAL beyond the last redo pointer.
#[derive(Default)]
struct CheckpointTimer {
    redo: Lsn,
    since: Option<Duration>,
}
