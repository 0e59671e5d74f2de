//! Spreading a checkpoint's writes over the time and the WAL until the next checkpoint.

use std::ops::Range;
use std::time::Duration;

use latchlab_cpu::Ordering::SeqCst;
use latchlab_cpu::{Cpu, Word};

use super::Instance;
use crate::backend::Backend;
use crate::storage::Lsn;
use crate::sync::Latch;

/// How long a checkpoint that is ahead of its schedule sleeps after a page.
const WRITE_DELAY: Duration = Duration::from_millis(100);

/// How fast a checkpoint writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Immediate,
    /// Over the share `checkpoint_completion_target` of the interval between checkpoints.
    Spread,
}

/// How clients make a spread checkpoint hurry.
#[derive(Default)]
pub struct CheckpointUrgency {
    /// How many clients are waiting for `LWLock:Checkpoint`.
    waiters: Word<u32>,
    latch: Latch,
}

impl CheckpointUrgency {
    /// Keeps any checkpoint from sleeping while `wait` runs.
    pub fn during<T>(&self, cpu: &impl Cpu, wait: impl FnOnce() -> T) -> T {
        self.waiters.fetch_add(cpu, 1, SeqCst);
        self.wake(cpu);
        let value = wait();
        self.waiters.fetch_sub(cpu, 1, SeqCst);
        value
    }

    /// Ends a checkpoint's sleep.
    pub fn wake(&self, cpu: &impl Cpu) {
        self.latch.set(cpu);
    }
}

/// The time and the WAL that one checkpoint may take.
pub struct Schedule<'a> {
    instance: &'a Instance,
    /// The share of both that the writes should take. Zero if the checkpoint is not spread.
    target: f64,
    began: Duration,
    wal: Range<Lsn>,
}

impl<'a> Schedule<'a> {
    pub fn new(instance: &'a Instance, cpu: &impl Cpu, pace: Pace, redo: Lsn) -> Self {
        let target = match pace {
            Pace::Immediate => 0.0,
            Pace::Spread => instance.settings.checkpoint_completion_target.0,
        };
        let wal = redo..instance.log().checkpoint_deadline(cpu, redo);
        Self { instance, target, began: cpu.now(), wal }
    }

    /// Sleeps a little if the checkpoint, which has written the share `done` of its pages, is ahead
    /// of its schedule, and nobody is waiting for it to end.
    ///
    /// Follows `CheckpointWriteDelay` in `postmaster/checkpointer.c`.
    #[doc(alias = "CheckpointWriteDelay")]
    pub fn keep<C: Cpu>(&self, backend: &Backend<'_, C>, done: f64) {
        let (cpu, urgency) = (&backend.cx().cpu, &self.instance.shared.checkpoint_urgency);
        if self.target > 0.0
            && urgency.waiters.load(cpu, SeqCst) == 0
            && !self.instance.is_stopping(cpu)
            && self.is_ahead(cpu, done)
        {
            backend.buffers.absorb_sync_requests();
            urgency.latch.wait(cpu, WRITE_DELAY);
        }
    }

    /// Whether the writes have got further than both the clock and the WAL.
    ///
    /// Follows `IsCheckpointOnSchedule` in `postmaster/checkpointer.c`.
    #[doc(alias = "IsCheckpointOnSchedule")]
    fn is_ahead(&self, cpu: &impl Cpu, done: f64) -> bool {
        let since_redo = |lsn: Lsn| lsn.0.saturating_sub(self.wal.start.0) as f64;
        let (share, timeout) = (done * self.target, self.instance.settings.checkpoint_timeout.0);
        since_redo(self.instance.log().roughly_inserted(cpu)) < share * since_redo(self.wal.end)
            && cpu.now().saturating_sub(self.began) < timeout.mul_f64(share)
    }
}
