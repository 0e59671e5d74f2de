//! A flag that wakes one worker from a timed sleep: PostgreSQL's `Latch`.

use std::time::Duration;

use latchlab_cpu::Ordering::{Relaxed, SeqCst};
use latchlab_cpu::{Cpu, Word};

#[derive(Default)]
pub struct Latch(Word<u32>);

impl Latch {
    /// Ends the worker's sleep, or its next one. The worker then sees what the caller has stored.
    ///
    /// Follows `SetLatch` in `storage/ipc/latch.c`.
    #[doc(alias = "SetLatch")]
    pub fn set(&self, cpu: &impl Cpu) {
        cpu.fence(SeqCst);
        if self.0.load(cpu, Relaxed) == 0 {
            self.0.store(cpu, 1, Relaxed);
            cpu.wake(&self.0);
        }
    }

    /// Sleeps until the latch is set or `timeout` has passed, and then resets the latch.
    ///
    /// Follows `WaitLatch` in `storage/ipc/latch.c`.
    #[doc(alias = "WaitLatch")]
    pub fn wait(&self, cpu: &impl Cpu, timeout: Duration) {
        cpu.wait(&self.0, 0, Some(timeout));
        if self.0.load(cpu, Relaxed) != 0 {
            self.0.store(cpu, 0, Relaxed);
        }
        cpu.fence(SeqCst);
    }
}
