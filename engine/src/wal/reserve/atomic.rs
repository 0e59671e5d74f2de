//! `wal_reserve=atomic`: not in PostgreSQL, where each record must learn the previous record's LSN.
//! Here no record has that link, and its checksum alone tells it from a stale one.
//!
//! A record reserves its space with one atomic add, and a flush reads the insert LSN with a plain
//! load.
//!
//! An add may overshoot the ring's limit. The limit does not move meanwhile, so every later add
//! starts beyond it. The one client whose add crossed the limit stores the old insert LSN back,
//! which undoes all those adds. So a value within the limit is the true insert LSN, and any other
//! value is about to be withdrawn.

use latchlab_cpu::Ordering::{AcqRel, Acquire, Release};
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, Word};

use super::{Context, Link, Log, Lsn, ReserveVariant};
use crate::mechanism::Variant;
use crate::sync::SpinDelay;

pub struct AtomicReserve(Shared<Word<u64>>);

impl Variant for AtomicReserve {
    const NAME: &'static str = "atomic";
    const SUMMARY: &'static str = "one atomic add on the log's end";
}

impl AtomicReserve {
    pub fn new(arena: &mut Arena, (): ()) -> Self {
        Self(arena.one(RegionName::Wal.label("WAL insert position"), Word::default))
    }

    /// The insert LSN, or `None` during an overshoot. The caller must read `limit` before this
    /// reads the LSN: an overshoot of an older limit was withdrawn before that limit was raised.
    fn settled_end(&self, cpu: &impl Cpu, limit: Lsn) -> Option<Lsn> {
        Some(Lsn(self.0.load(cpu, Acquire))).filter(|&end| end <= limit)
    }

    #[cold]
    fn await_withdrawal<C: Cpu>(&self, cx: &Context<'_, C>, limit: impl Fn() -> Lsn) -> Lsn {
        let mut delay = SpinDelay::new(cx);
        loop {
            delay.spin();
            if let Some(end) = self.settled_end(&cx.cpu, limit()) {
                return end;
            }
        }
    }
}

impl ReserveVariant for AtomicReserve {
    fn start_at<C: Cpu>(&self, _: Log<'_>, cx: &Context<'_, C>, end: Lsn) {
        self.0.store(&cx.cpu, end.0, Release);
    }

    #[inline(always)]
    fn reserve<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        bytes: u64,
        limit: Lsn,
    ) -> Option<(Lsn, Option<Link>)> {
        loop {
            let start = self.0.fetch_add(&cx.cpu, bytes, AcqRel);
            if start + bytes <= limit.0 {
                return Some((Lsn(start), None));
            }
            if start <= limit.0 {
                self.0.store(&cx.cpu, start, Release);
                return None;
            }
            // The record that crossed the limit may be larger than ours.
            if self.await_withdrawal(cx, || limit).0 + bytes > limit.0 {
                return None;
            }
        }
    }

    fn end<C: Cpu>(&self, cx: &Context<'_, C>, limit: impl Fn() -> Lsn) -> Lsn {
        self.settled_end(&cx.cpu, limit()).unwrap_or_else(|| self.await_withdrawal(cx, limit))
    }
}
