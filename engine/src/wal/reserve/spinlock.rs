//! `wal_reserve=spinlock`: PostgreSQL 9.4 and later.
//!
//! Every record takes one spinlock to advance the insert LSN, and every flush takes it to read that
//! LSN.
//!
//! Left out: the LSN of the previous record, which is PostgreSQL's reason for a lock. Here the
//! checksum tells a stale record from the next one.

use latchlab_cpu::{Arena, Cpu, RegionName, Shared, Word};

use super::{Context, Lsn, ReserveVariant};
use crate::mechanism::Variant;
use crate::sync::{LockName, SpinLock};

pub struct SpinlockReserve(Shared<SpinLock<Word<Lsn>>>);

impl Variant for SpinlockReserve {
    const NAME: &'static str = "spinlock";
    const SUMMARY: &'static str = "one spinlock around the log's end (PostgreSQL 9.4 and later)";
}

impl SpinlockReserve {
    pub fn new(arena: &mut Arena, (): ()) -> Self {
        Self(
            arena.one(
                RegionName::Wal.label(LockName::WalInsertPosition.as_str()),
                SpinLock::default,
            ),
        )
    }
}

impl ReserveVariant for SpinlockReserve {
    fn start_at<C: Cpu>(&self, cx: &Context<'_, C>, end: Lsn) {
        self.0.lock(cx, LockName::WalInsertPosition).set(&cx.cpu, end);
    }

    /// Advances the insert LSN under the spinlock.
    ///
    /// Follows `ReserveXLogInsertLocation` in `access/transam/xlog.c`.
    #[doc(alias = "ReserveXLogInsertLocation")]
    #[inline(always)]
    fn reserve<C: Cpu>(&self, cx: &Context<'_, C>, bytes: u64, limit: Lsn) -> Option<Lsn> {
        let position = self.0.lock(cx, LockName::WalInsertPosition);
        let start = position.get(&cx.cpu);
        let end = Lsn(start.0 + bytes);
        (end <= limit).then(|| {
            position.set(&cx.cpu, end);
            start
        })
    }

    fn end<C: Cpu>(&self, cx: &Context<'_, C>, _: impl Fn() -> Lsn) -> Lsn {
        self.0.lock(cx, LockName::WalInsertPosition).get(&cx.cpu)
    }
}
