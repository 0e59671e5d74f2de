//! `buffer_pin=cas-sub`: PostgreSQL 19, reconstructed from its description.
//!
//! Pinning is the compare-and-swap loop of `cas`. Unpinning is one subtraction, which neither waits
//! for the header lock nor retries. The holder of the header lock therefore sees a count of pins that
//! can fall but not rise, and unlocks with an atomic operation instead of a store.

use latchlab_cpu::Cpu;
use latchlab_cpu::Ordering::Release;

use super::cas::Cas;
use super::{Buffer, BufferState, PinVariant, Usage};
use crate::buffer::descriptor::ONE_PIN;
use crate::mechanism::Variant;

#[derive(Clone, Copy)]
pub struct CasSub;

impl Variant for CasSub {
    const NAME: &'static str = "cas-sub";
    const SUMMARY: &'static str =
        "pins by compare-and-swap, and unpins by one subtraction (PostgreSQL 19)";
}

impl PinVariant for CasSub {
    #[inline(always)]
    fn unpins_by_subtraction(self) -> bool {
        true
    }

    #[inline(always)]
    fn pin<C: Cpu>(self, buffer: Buffer<'_, C>, usage: Usage) -> BufferState {
        Cas.pin(buffer, usage)
    }

    #[inline(always)]
    fn unpin<C: Cpu>(self, buffer: Buffer<'_, C>) {
        if buffer.unpin_privately() {
            buffer.descriptor.state.fetch_sub(&buffer.cx.cpu, ONE_PIN, Release);
        }
    }

    #[inline(always)]
    fn mark_dirty<C: Cpu>(self, buffer: Buffer<'_, C>) {
        Cas.mark_dirty(buffer);
    }
}
