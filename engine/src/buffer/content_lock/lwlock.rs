//! `buffer_lock=lwlock`: PostgreSQL up to 18.
//!
//! The content lock is an ordinary LWLock, of the variant that `lwlock.BufferContent` or `lwlock`
//! chooses. It lies in the descriptor, or on a line of its own under `buffer_pin=spinlock`.

use latchlab_cpu::Cpu;

use super::{Buffer, BufferLockVariant, Mode};
use crate::mechanism::Variant;
use crate::sync::{LockName, LwGuard};

#[derive(Clone, Copy)]
pub struct ContentLwLock;

impl Variant for ContentLwLock {
    const NAME: &'static str = "lwlock";
    const SUMMARY: &'static str = "an LWLock for each buffer (PostgreSQL to 18)";
}

impl BufferLockVariant for ContentLwLock {
    #[inline(always)]
    #[track_caller]
    fn acquire<C: Cpu>(self, buffer: Buffer<'_, C>, mode: Mode) {
        buffer.content_lwlock().acquire(buffer.cx, mode).detach();
    }

    #[inline(always)]
    #[track_caller]
    fn try_acquire<C: Cpu>(self, buffer: Buffer<'_, C>, mode: Mode) -> bool {
        buffer.content_lwlock().try_acquire(buffer.cx, mode).map(LwGuard::detach).is_some()
    }

    #[inline(always)]
    fn release<C: Cpu>(self, buffer: Buffer<'_, C>, mode: Mode) {
        buffer.content_lwlock().release_detached(buffer.cx, LockName::BufferContent, mode);
    }
}
