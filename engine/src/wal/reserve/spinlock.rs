//! `wal_reserve=spinlock`: PostgreSQL 9.4 and later.
//!
//! Every record takes one spinlock to advance the insert LSN, and every flush takes it to read that
//! LSN. The lock also guards the start of the previous record, which is PostgreSQL's reason for it.

use latchlab_cpu::{Arena, Cpu, RegionName, Shared, Word};

use super::{Context, Link, Log, Lsn, ReserveVariant};
use crate::mechanism::Variant;
use crate::sync::{LockName, SpinLock};

/// `CurrBytePos` and `PrevBytePos`.
#[derive(Default)]
struct InsertPosition {
    end: Word<Lsn>,
    last_start: Word<Lsn>,
}

pub struct SpinlockReserve(Shared<SpinLock<InsertPosition>>);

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
    fn start_at<C: Cpu>(&self, _: Log<'_>, cx: &Context<'_, C>, end: Lsn) {
        let position = self.0.lock(cx, LockName::WalInsertPosition);
        position.end.set(&cx.cpu, end);
        position.last_start.set(&cx.cpu, end);
    }

    /// Advances the insert LSN under the spinlock.
    ///
    /// Follows `ReserveXLogInsertLocation` in `access/transam/xlog.c`.
    #[doc(alias = "ReserveXLogInsertLocation")]
    #[inline(always)]
    fn reserve<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        bytes: u64,
        limit: Lsn,
    ) -> Option<(Lsn, Option<Link>)> {
        let position = self.0.lock(cx, LockName::WalInsertPosition);
        let start = position.end.get(&cx.cpu);
        let end = Lsn(start.0 + bytes);
        (end <= limit).then(|| {
            let previous = position.last_start.get(&cx.cpu);
            position.end.set(&cx.cpu, end);
            position.last_start.set(&cx.cpu, start);
            (start, Some(Link::to(previous)))
        })
    }

    fn end<C: Cpu>(&self, cx: &Context<'_, C>, _: impl Fn() -> Lsn) -> Lsn {
        self.0.lock(cx, LockName::WalInsertPosition).end.get(&cx.cpu)
    }
}
