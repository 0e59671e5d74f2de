//! A loop that calls a variant directly. The `locks` bench compares it with the usual way, to
//! measure what choosing a variant at run time costs.

use std::hint::black_box;

use latchlab_cpu::Cpu;

use super::*;

impl<T> LwLock<T> {
    /// Takes and releases the lock `times` times, with the variant chosen once, outside the loop.
    #[inline(always)]
    pub fn cycle_directly<C: Cpu>(&self, cx: &Context<'_, C>, mode: Mode, times: u64) {
        let lock = &self.raw;
        with_variant!(cx.lwlocks.kind(lock.name), variant => for _ in 0..times {
            // The other loop needs this to keep its choice from being hoisted, so both pay for it.
            let cx = black_box(cx);
            if !variant.begin_acquire(lock, cx, mode) {
                lock.acquire_contended(cx, mode);
            }
            cx.begin_hold(lock.name, mode);
            variant.release(lock, cx, mode);
        });
    }
}
