//! Reserving each record's space in the WAL, and learning where the record before it began.

mod atomic;
mod link_hash;
mod linked;
mod spinlock;

use std::ops::Range;

use latchlab_cpu::Cpu;

use super::Log;
use super::record::Link;
use crate::error::Result;
use crate::mechanism::mechanism;
use crate::storage::Lsn;
use crate::sync::Context;

mechanism! { $
    /// The setting `wal_reserve`.
    choice ReserveKind, state Reservation(()), forward with_variant {
        spinlock::SpinlockReserve,
        atomic::AtomicReserve,
        linked::Linked,
        link_hash::LinkHash,
    }
}

impl ReserveKind {
    /// Whether each record has a [`Link`].
    #[inline(always)]
    pub(super) fn has_links(self) -> bool {
        self != Self::AtomicReserve
    }

    /// Whether the WAL buffer must hold zeros beyond the insert LSN.
    pub(super) fn needs_zeroed_buffer(self) -> bool {
        self == Self::Linked
    }
}

/// An inserter that has reserved its space, and still holds its insertion lock.
pub struct LinkPassing<'a, C> {
    pub log: Log<'a>,
    pub cx: &'a Context<'a, C>,
    pub record: Range<Lsn>,
    /// Gives the WAL buffer a place for an LSN.
    pub make_room: &'a dyn Fn(u64) -> Result<()>,
    /// Wakes those who wait to learn where this record starts.
    pub announce: &'a dyn Fn(),
}

/// How the insert LSN is advanced and read. A client that sees a reservation also sees everything
/// that the reserving client wrote before it.
trait ReserveVariant {
    fn start_at<C: Cpu>(&self, log: Log<'_>, cx: &Context<'_, C>, end: Lsn);

    /// Reserves the next `bytes`, and returns their start LSN with the record's link if that is
    /// known already. Returns `None` if they would end after `limit`. The limit only rises, and never
    /// during a reservation.
    fn reserve<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        bytes: u64,
        limit: Lsn,
    ) -> Option<(Lsn, Option<Link>)>;

    /// Runs before the record is copied. A variant whose reservation does not tell the link gets it
    /// here, and hands the next record its own.
    #[inline(always)]
    fn pass_links<C: Cpu>(&self, _: &LinkPassing<'_, C>) -> Result<Option<Link>> {
        Ok(None)
    }

    /// Runs after the copy of a record that did not fit in the buffer's page at hand.
    #[inline(always)]
    fn finish_links<C: Cpu>(&self, _: &LinkPassing<'_, C>) -> Result<()> {
        Ok(())
    }

    /// The insert LSN. `limit` reads the ring's current limit.
    fn end<C: Cpu>(&self, cx: &Context<'_, C>, limit: impl Fn() -> Lsn) -> Lsn;
}

impl Reservation {
    pub fn start_at<C: Cpu>(&self, log: Log<'_>, cx: &Context<'_, C>, end: Lsn) {
        with_variant!(self, variant => variant.start_at(log, cx, end));
    }

    #[inline(always)]
    pub fn reserve<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        bytes: u64,
        limit: Lsn,
    ) -> Option<(Lsn, Option<Link>)> {
        with_variant!(self, variant => variant.reserve(cx, bytes, limit))
    }

    #[inline(always)]
    pub fn pass_links<C: Cpu>(&self, passing: &LinkPassing<'_, C>) -> Result<Option<Link>> {
        with_variant!(self, variant => variant.pass_links(passing))
    }

    pub fn finish_links<C: Cpu>(&self, passing: &LinkPassing<'_, C>) -> Result<()> {
        with_variant!(self, variant => variant.finish_links(passing))
    }

    pub fn end<C: Cpu>(&self, cx: &Context<'_, C>, limit: impl Fn() -> Lsn) -> Lsn {
        with_variant!(self, variant => variant.end(cx, limit))
    }
}
