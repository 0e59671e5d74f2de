//! `statement_stats=lwlock`: the patch of 2020, which was not merged.
//!
//! An LWLock, taken exclusively, replaces the entry's spinlock. No client spins behind a preempted
//! holder, but each collision becomes a sleep and a wake-up.

use latchlab_cpu::Cpu;

use super::entry::EntryLock;
use super::shared_hash::SharedHash;
use crate::mechanism::Variant;
use crate::sync::{Context, LockName, LwLock, Mode};

pub type Lwlock = SharedHash<EntryLwLock>;

impl Variant for Lwlock {
    const NAME: &'static str = "lwlock";
    const SUMMARY: &'static str = "a shared hash, with an LWLock in each entry (proposed in 2020)";
}

pub struct EntryLwLock(LwLock);

impl Default for EntryLwLock {
    fn default() -> Self {
        Self(LwLock::new(LockName::StatementEntry, ()))
    }
}

impl EntryLock for EntryLwLock {
    #[inline(always)]
    fn holding<C: Cpu, T>(&self, cx: &Context<'_, C>, run: impl FnOnce() -> T) -> T {
        let _guard = self.0.acquire(cx, Mode::Exclusive);
        run()
    }
}
