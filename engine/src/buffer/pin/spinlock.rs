//! `buffer_pin=spinlock`: PostgreSQL up to 9.5.
//!
//! Pinning, unpinning and marking dirty each take the header's spinlock. The content lock is not in
//! the descriptor, but on a line of its own, so a read writes two lines.
//!
//! The spinlock is a bit of the state, set by an atomic OR, where PostgreSQL exchanged a separate
//! byte on the same line.

use latchlab_cpu::Cpu;

use super::{Buffer, BufferState, PinVariant, Usage};
use crate::mechanism::Variant;

#[derive(Clone, Copy)]
pub struct HeaderSpinlock;

impl Variant for HeaderSpinlock {
    const NAME: &'static str = "spinlock";
    const SUMMARY: &'static str = "pins and unpins under the header's spinlock (PostgreSQL to 9.5)";
}

impl PinVariant for HeaderSpinlock {
    fn keeps_content_locks_apart(self) -> bool {
        true
    }

    #[inline(always)]
    fn pin<C: Cpu>(self, buffer: Buffer<'_, C>, usage: Usage) -> BufferState {
        buffer.pin_once(|| update(buffer, |state| state.pinned(usage)))
    }

    #[inline(always)]
    fn unpin<C: Cpu>(self, buffer: Buffer<'_, C>) {
        if buffer.unpin_privately() {
            update(buffer, BufferState::unpinned);
        }
    }

    #[inline(always)]
    fn mark_dirty<C: Cpu>(self, buffer: Buffer<'_, C>) {
        update(buffer, |state| state.with(BufferState::DIRTIED));
    }
}

// Out of line, so that the places where the other variants are inlined do not carry this code.
#[inline(never)]
fn update<C: Cpu>(
    buffer: Buffer<'_, C>,
    change: impl Fn(BufferState) -> BufferState,
) -> BufferState {
    let mut header = buffer.lock_header();
    header.state = change(header.state);
    header.state
}
