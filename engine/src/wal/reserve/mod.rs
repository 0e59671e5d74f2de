//! Reserving each record's space in the WAL.

mod atomic;
mod spinlock;

use latchlab_cpu::Cpu;

use crate::mechanism::mechanism;
use crate::storage::Lsn;
use crate::sync::Context;

mechanism! { $
    /// The setting `wal_reserve`.
    choice ReserveKind, state Reservation(()), forward with_variant {
        spinlock::SpinlockReserve,
        atomic::AtomicReserve,
    }
}

/// How the insert LSN is advanced and read. A client that sees a reservation also sees everything
/// that the reserving client wrote before it.
trait ReserveVariant {
    fn start_at<C: Cpu>(&self, cx: &Context<'_, C>, end: Lsn);

    /// Reserves the next `bytes` and returns their start LSN, or `None` if they would end after
    /// `limit`. The limit only rises, and never during a reservation.
    fn reserve<C: Cpu>(&self, cx: &Context<'_, C>, bytes: u64, limit: Lsn) -> Option<Lsn>;

    /// The insert LSN. `limit` reads the ring's current limit.
    fn end<C: Cpu>(&self, cx: &Context<'_, C>, limit: impl Fn() -> Lsn) -> Lsn;
}

impl Reservation {
    pub fn start_at<C: Cpu>(&self, cx: &Context<'_, C>, end: Lsn) {
        with_variant!(self, variant => variant.start_at(cx, end));
    }

    #[inline(always)]
    pub fn reserve<C: Cpu>(&self, cx: &Context<'_, C>, bytes: u64, limit: Lsn) -> Option<Lsn> {
        with_variant!(self, variant => variant.reserve(cx, bytes, limit))
    }

    pub fn end<C: Cpu>(&self, cx: &Context<'_, C>, limit: impl Fn() -> Lsn) -> Lsn {
        with_variant!(self, variant => variant.end(cx, limit))
    }
}
