//! `lwlock=striped`: after Zhiguo Zhou's proposal of 2025 for `ProcArrayLock`; not in PostgreSQL.
//! It is reconstructed from the thread's description.
//!
//! One lock is `lwlock_stripes` locks of the variant `atomic`, each on a cache line of its own. A
//! reader takes the stripe that its id picks, so readers with different stripes write no common
//! line. A writer takes every stripe, in ascending order so that two writers cannot deadlock.
//!
//! A writer keeps the stripes that it has while it waits for the next. Unlike under the other
//! variants, a waiting writer therefore bars the readers of those stripes.

use latchlab_cpu::Cpu;

use super::atomic::Atomic;
use super::{Context, LwLockConfig, LwLockVariant, Mode, RawLock};
use crate::mechanism::Variant;

#[derive(Clone, Copy)]
pub struct Striped;

impl Variant for Striped {
    const NAME: &'static str = "striped";
    const SUMMARY: &'static str = "a reader takes one of several locks, and a writer takes all";
}

/// The stripes that a client must hold to have the lock in `mode`.
#[inline(always)]
fn stripes<'a, C: Cpu>(
    lock: &RawLock,
    cx: &Context<'a, C>,
    mode: Mode,
) -> impl DoubleEndedIterator<Item = &'a RawLock> + ExactSizeIterator + use<'a, C> {
    let all = lock.parts(cx);
    let needed = match mode {
        Mode::Shared => &all[cx.id.index() % all.len()..][..1],
        Mode::Exclusive => all,
    };
    needed.iter().map(|stripe| &**stripe)
}

impl LwLockVariant for Striped {
    fn parts(self, config: &LwLockConfig) -> usize {
        config.stripes
    }

    fn try_acquire<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) -> bool {
        let is_held = self.begin_acquire(lock, cx, mode);
        if !is_held {
            let taken = stripes(lock, cx, mode).take(cx.parts_held.get());
            taken.rev().for_each(|stripe| Atomic.release(stripe, cx, mode));
        }
        is_held
    }

    /// Takes stripes up to the first that is busy, and notes in the context how many those are.
    #[inline(always)]
    fn begin_acquire<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) -> bool {
        let busy = stripes(lock, cx, mode).position(|stripe| !Atomic.try_acquire(stripe, cx, mode));
        busy.inspect(|&taken| cx.parts_held.set(taken)).is_none()
    }

    fn acquire_contended<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) {
        for (step, stripe) in stripes(lock, cx, mode).skip(cx.parts_held.get()).enumerate() {
            // The first of these stripes is the one that `begin_acquire` has just tried.
            if step == 0 || !Atomic.try_acquire(stripe, cx, mode) {
                Atomic.acquire_contended(stripe, cx, mode);
            }
        }
    }

    /// Releases the first stripe last, so that the next writer finds all the others free.
    #[inline(always)]
    fn release<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) {
        stripes(lock, cx, mode).rev().for_each(|stripe| Atomic.release(stripe, cx, mode));
    }
}
