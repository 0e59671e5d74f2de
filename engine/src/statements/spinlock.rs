//! `statement_stats=spinlock`: `pg_stat_statements` as released.
//!
//! A spinlock at the far end of each entry protects the entry's counters. Clients that run the same
//! query spin on that lock, and sleep for a millisecond or more when its holder is preempted.

use latchlab_cpu::Cpu;

use super::entry::{EntryLock, PgssEntry};
use super::shared_hash::SharedHash;
use crate::mechanism::Variant;
use crate::sync::{Context, LockName, SpinLock};

pub type Spinlock = SharedHash<SpinLock>;

const _: () = assert!(cfg!(loom) || 24 + size_of::<PgssEntry<SpinLock>>() == 448);

impl Variant for Spinlock {
    const NAME: &'static str = "spinlock";
    const SUMMARY: &'static str = "a shared hash, with a spinlock in each entry (PostgreSQL)";
}

impl EntryLock for SpinLock {
    #[inline(always)]
    fn holding<C: Cpu, T>(&self, cx: &Context<'_, C>, run: impl FnOnce() -> T) -> T {
        let _guard = self.lock(cx, LockName::StatementEntrySpin);
        run()
    }
}
