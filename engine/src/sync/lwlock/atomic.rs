//! `lwlock=atomic`: PostgreSQL 16 and later.
//!
//! Taking the lock is one compare-and-swap, releasing it is one subtraction, and a waiter sleeps
//! without spinning first. A client that gets the lock just after joining the queue reads its own
//! flag to learn whether it is still queued.

use latchlab_cpu::Cpu;

use super::{LwLockVariant, Mode, RawLock, queued};
use crate::mechanism::Variant;
use crate::sync::context::Context;

#[derive(Clone, Copy)]
pub struct Atomic;

impl Variant for Atomic {
    const NAME: &'static str = "atomic";
    const SUMMARY: &'static str =
        "one atomic word and a queue of sleepers (PostgreSQL 16 and later)";
}

impl LwLockVariant for Atomic {
    #[inline(always)]
    fn is_atomic_until_contended(self) -> bool {
        true
    }

    #[inline(always)]
    fn try_acquire<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) -> bool {
        queued::attempt(lock, &cx.cpu, mode)
    }

    fn acquire_contended<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) {
        queued::wait(
            lock,
            cx,
            mode,
            || self.try_acquire(lock, cx, mode),
            || lock.queue.is_flagged(cx),
        );
    }

    #[inline(always)]
    fn release<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) {
        queued::release(lock, cx, mode);
    }
}
