//! PostgreSQL's spinlock: test-and-set, with a backoff that sleeps.
//!
//! A release wakes nobody, so a preempted holder costs every waiter at least a millisecond. That is
//! the cliff once clients outnumber CPUs, and it is kept on purpose.
//!
//! Left out: the shared starting estimate of `spins_per_delay`. Where PostgreSQL panics on a stuck
//! lock, a model ends the run, and the host goes on waiting.

use std::ops::{Deref, RangeInclusive};
use std::time::Duration;

use latchlab_cpu::Ordering::{Acquire, Release};
use latchlab_cpu::{Cpu, Packed, Word};

use super::context::{ClientId, Context};
use super::counters::LockName;

const SPINS_PER_DELAY: RangeInclusive<u32> = 10..=1000;
const FIRST_SLEEP: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// A lock counts as stuck after this many sleeps, `NUM_DELAYS`, once they have also taken this long.
const STUCK_AFTER: (u32, Duration) = (1000, Duration::from_secs(10));

/// What a client has learnt about how long spinning pays.
#[derive(Clone, Copy)]
pub(super) struct SpinTuning {
    spins_per_delay: u32,
    jitter_seed: u64,
}

impl SpinTuning {
    pub(super) fn new(client: ClientId) -> Self {
        Self { spins_per_delay: 100, jitter_seed: client.index() as u64 }
    }
}

/// The backoff of one contended acquisition: PostgreSQL's `SpinDelayStatus`.
pub struct SpinDelay<'a, C> {
    cx: &'a Context<'a, C>,
    spins: u32,
    /// Zero until the first sleep.
    next_sleep: Duration,
    sleeps: u32,
    first_slept: Option<Duration>,
}

impl<'a, C: Cpu> SpinDelay<'a, C> {
    pub fn new(cx: &'a Context<'a, C>) -> Self {
        Self { cx, spins: 0, next_sleep: Duration::ZERO, sleeps: 0, first_slept: None }
    }

    /// Backs off after a failed attempt, until `word` has no bit of `mask`.
    ///
    /// Follows `perform_spin_delay` in `storage/lmgr/s_lock.c`.
    #[doc(alias = "perform_spin_delay")]
    pub fn wait_while<T: Packed + Into<u64>>(&mut self, word: &Word<T>, mask: T) {
        let limit = self.cx.spin.get().spins_per_delay;
        loop {
            self.cx.cpu.pause();
            self.spins += 1;
            self.spins += self.cx.cpu.poll_while(word, mask, limit.saturating_sub(self.spins));
            if self.spins < limit {
                return;
            }
            self.sleep();
        }
    }

    /// One turn of the backoff, for a condition that the caller tests.
    pub fn spin(&mut self) {
        self.cx.cpu.pause();
        self.spins += 1;
        if self.spins >= self.cx.spin.get().spins_per_delay {
            self.sleep();
        }
    }

    fn sleep(&mut self) {
        let now = self.cx.cpu.peek_time();
        self.sleeps = self.sleeps.saturating_add(1);
        let waited = now.saturating_sub(*self.first_slept.get_or_insert(now));
        if self.sleeps > STUCK_AFTER.0 && waited > STUCK_AFTER.1 {
            self.cx.cpu.spins_in_vain();
        }
        let time = self.next_sleep.max(FIRST_SLEEP);
        self.cx.cpu.sleep(time);
        let tuning = self.cx.spin.get();
        let mut jitter = fastrand::Rng::with_seed(tuning.jitter_seed);
        let longer = time.mul_f64(1.0 + jitter.f64());
        self.cx.spin.set(SpinTuning { jitter_seed: jitter.get_seed(), ..tuning });
        self.next_sleep = if longer > LONGEST_SLEEP { FIRST_SLEEP } else { longer };
        self.spins = 0;
    }
}

impl<C> Drop for SpinDelay<'_, C> {
    /// Adapts `spins_per_delay`: much higher after a wait that needed no sleep, and a little lower
    /// after one that did.
    ///
    /// Follows `finish_spin_delay` in `storage/lmgr/s_lock.c`.
    #[doc(alias = "finish_spin_delay")]
    fn drop(&mut self) {
        let tuning = self.cx.spin.get();
        let wanted = if self.next_sleep.is_zero() {
            tuning.spins_per_delay + 100
        } else {
            tuning.spins_per_delay - 1
        };
        let spins_per_delay = wanted.clamp(*SPINS_PER_DELAY.start(), *SPINS_PER_DELAY.end());
        self.cx.spin.set(SpinTuning { spins_per_delay, ..tuning });
    }
}

/// Takes a spinlock that is one `bit` of a word with other uses, after a first attempt has failed.
#[cold]
pub fn spin_until_set<C: Cpu>(cx: &Context<'_, C>, word: &Word<u32>, bit: u32) {
    let mut delay = SpinDelay::new(cx);
    loop {
        delay.wait_while(word, bit);
        if word.fetch_or(&cx.cpu, bit, Acquire) & bit == 0 {
            return;
        }
    }
}

/// A spinlock, followed in memory by the data that it protects.
#[derive(Default)]
#[repr(C)]
pub struct SpinLock<T = ()> {
    held: Word<u32>,
    data: T,
}

impl<T> SpinLock<T> {
    pub fn new(data: T) -> Self {
        Self { held: Word::default(), data }
    }

    /// Takes the spinlock, and counts the acquisition under `name`.
    ///
    /// Follows `SpinLockAcquire` in `storage/spin.h`.
    #[doc(alias = "SpinLockAcquire")]
    #[inline]
    pub fn lock<'a, C: Cpu>(
        &'a self,
        cx: &'a Context<'_, C>,
        name: LockName,
    ) -> SpinGuard<'a, C, T> {
        SpinGuard::lock(&self.held, &self.data, cx, name)
    }

    /// The data, without the lock. The caller must say why its racing read is safe.
    #[inline(always)]
    pub fn unlocked(&self) -> &T {
        &self.data
    }
}

/// Takes a spinlock after a first attempt has failed.
///
/// Follows `s_lock` in `storage/lmgr/s_lock.c`.
#[doc(alias = "s_lock")]
#[cold]
fn lock_contended<C: Cpu>(held: &Word<u32>, cx: &Context<'_, C>) {
    let mut delay = SpinDelay::new(cx);
    loop {
        delay.wait_while(held, 1);
        if held.swap(&cx.cpu, 1, Acquire) == 0 {
            return;
        }
    }
}

/// A held [`SpinLock`].
#[must_use]
pub struct SpinGuard<'a, C: Cpu, T> {
    held: &'a Word<u32>,
    data: &'a T,
    cpu: &'a C,
}

impl<'a, C: Cpu, T> SpinGuard<'a, C, T> {
    /// Takes `held` as the spinlock of `data`.
    #[inline(always)]
    pub(super) fn lock(
        held: &'a Word<u32>,
        data: &'a T,
        cx: &'a Context<'_, C>,
        name: LockName,
    ) -> Self {
        if held.swap(&cx.cpu, 1, Acquire) != 0 {
            cx.timed_wait(name, || lock_contended(held, cx));
        }
        cx.counters.acquired(name);
        Self { held, data, cpu: &cx.cpu }
    }
}

impl<C: Cpu, T> Deref for SpinGuard<'_, C, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.data
    }
}

impl<C: Cpu, T> Drop for SpinGuard<'_, C, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if cfg!(loom) {
            // Loom may order a waiter's failed swap after a plain store, and then spins for ever.
            self.held.swap(self.cpu, 0, Release);
        } else {
            self.held.store(self.cpu, 0, Release);
        }
    }
}
