//! `buffer_pin=cas`: PostgreSQL 9.6 to 18.
//!
//! Pin and unpin are each a compare-and-swap loop on the descriptor. An unpin cannot be a
//! subtraction, because the holder of the header lock unlocks by storing the whole word. With the
//! content lock, a read writes the descriptor's line four times.

use latchlab_cpu::Cpu;

use super::{Buffer, BufferState, PinVariant, Usage};
use crate::mechanism::Variant;

#[derive(Clone, Copy)]
pub struct Cas;

impl Variant for Cas {
    const NAME: &'static str = "cas";
    const SUMMARY: &'static str = "pins and unpins by compare-and-swap (PostgreSQL 9.6 to 18)";
}

impl PinVariant for Cas {
    #[inline(always)]
    fn pin<C: Cpu>(self, buffer: Buffer<'_, C>, usage: Usage) -> BufferState {
        buffer.pin_once(|| buffer.exchange(|state| state.pinned(usage)))
    }

    #[inline(always)]
    fn unpin<C: Cpu>(self, buffer: Buffer<'_, C>) {
        if buffer.unpin_privately() {
            buffer.exchange(BufferState::unpinned);
        }
    }

    #[inline(always)]
    fn mark_dirty<C: Cpu>(self, buffer: Buffer<'_, C>) {
        buffer.exchange(|state| state.with(BufferState::DIRTIED));
    }
}
