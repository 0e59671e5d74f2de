//! The one-word lock of PostgreSQL 9.5 and later, which several variants build on.
//!
//! | Bits of `state` | Meaning |
//! |---|---|
//! | 0-23 | Shared holders |
//! | 24 | An exclusive holder |
//! | 25-28 | Free for a variant's own use |
//! | 29 | The queue is locked |
//! | 30 | A woken client has not retried yet, so releases wake nobody: `LW_FLAG_RELEASE_OK`, inverted |
//! | 31 | The queue is not empty |
//!
//! There is no hand-off. A woken client competes with arrivals, and queues again at the tail if it
//! loses. Arrivals ignore the queue, so readers can starve a writer.

use latchlab_cpu::Cpu;
use latchlab_cpu::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::{Mode, RawLock};
use crate::sync::context::Context;
use crate::sync::spinlock::spin_until_set;

pub const EXCLUSIVE: u32 = 1 << 24;
pub const HOLDERS: u32 = (EXCLUSIVE << 1) - 1;
const QUEUE_LOCKED: u32 = 1 << 29;
pub const WAKE_PENDING: u32 = 1 << 30;
const HAS_WAITERS: u32 = 1 << 31;
const QUEUE_FLAGS: u32 = QUEUE_LOCKED | WAKE_PENDING | HAS_WAITERS;

/// What one holder in `mode` adds to the word.
#[inline(always)]
pub fn share(mode: Mode) -> u32 {
    match mode {
        Mode::Shared => 1,
        Mode::Exclusive => EXCLUSIVE,
    }
}

/// The holders that keep a client in `mode` out.
#[inline(always)]
pub fn conflicts(mode: Mode) -> u32 {
    match mode {
        Mode::Shared => EXCLUSIVE,
        Mode::Exclusive => HOLDERS,
    }
}

/// Tries once to take the lock. The compare-and-swap is made even when the lock is busy, so a failed
/// attempt takes the cache line too.
///
/// Follows `LWLockAttemptLock` in `storage/lmgr/lwlock.c`.
#[doc(alias = "LWLockAttemptLock")]
#[inline(always)]
pub fn attempt(lock: &RawLock, cpu: &impl Cpu, mode: Mode) -> bool {
    let mut state = lock.state.get(cpu);
    loop {
        let free = state & conflicts(mode) == 0;
        match lock.state.compare_exchange(
            cpu,
            state,
            if free { state + share(mode) } else { state },
            Acquire,
        ) {
            Ok(()) => return free,
            Err(current) => state = current,
        }
    }
}

/// Joins the queue, sleeps and retries until `attempt` succeeds. `is_queued` says whether the client
/// is still in the queue, and is called with the queue locked.
///
/// Follows `LWLockQueueSelf` in `storage/lmgr/lwlock.c`.
#[doc(alias = "LWLockQueueSelf")]
pub fn wait<C: Cpu>(
    lock: &RawLock,
    cx: &Context<'_, C>,
    mode: Mode,
    attempt: impl Fn() -> bool,
    is_queued: impl Fn() -> bool,
) {
    loop {
        lock_queue(lock, cx);
        lock.state.fetch_or(&cx.cpu, HAS_WAITERS, Relaxed);
        lock.queue.push(cx, mode);
        unlock_queue(lock, &cx.cpu, 0);
        // The holder may have released the lock before it could see this client in the queue.
        if attempt() {
            return leave_queue(lock, cx, is_queued);
        }
        sleep(lock, cx);
        if attempt() {
            return;
        }
    }
}

fn sleep<C: Cpu>(lock: &RawLock, cx: &Context<'_, C>) {
    cx.sleep();
    lock.state.fetch_and(&cx.cpu, !WAKE_PENDING, Relaxed);
}

/// Takes a client that has got the lock without sleeping out of the queue again.
///
/// Follows `LWLockDequeueSelf` in `storage/lmgr/lwlock.c`.
#[doc(alias = "LWLockDequeueSelf")]
fn leave_queue<C: Cpu>(lock: &RawLock, cx: &Context<'_, C>, is_queued: impl Fn() -> bool) {
    lock_queue(lock, cx);
    let queued = is_queued();
    if queued {
        lock.queue.remove(cx, cx.id);
    }
    unlock_queue(lock, &cx.cpu, if lock.queue.is_empty(&cx.cpu) { HAS_WAITERS } else { 0 });
    if !queued {
        // A waker has unlinked this client, and uses the client's link until the wake-up.
        sleep(lock, cx);
    }
}

#[inline(always)]
pub fn release<C: Cpu>(lock: &RawLock, cx: &Context<'_, C>, mode: Mode) {
    let state = lock.state.fetch_sub(&cx.cpu, share(mode), Release) - share(mode);
    wake_if_due(lock, cx, state);
}

/// Wakes the queue if a release has left `state` with waiters, no holder and no pending wake-up.
#[inline(always)]
pub fn wake_if_due<C: Cpu>(lock: &RawLock, cx: &Context<'_, C>, state: u32) {
    if state & (HOLDERS | WAKE_PENDING | HAS_WAITERS) == HAS_WAITERS {
        wake(lock, cx);
    }
}

/// Wakes the sleepers that can have the lock next.
///
/// Follows `LWLockWakeup` in `storage/lmgr/lwlock.c`.
#[doc(alias = "LWLockWakeup")]
#[cold]
fn wake<C: Cpu>(lock: &RawLock, cx: &Context<'_, C>) {
    let cpu = &cx.cpu;
    lock_queue(lock, cx);
    let runnable = lock.queue.take_runnable(cx);
    let flags = if runnable.is_empty() { 0 } else { WAKE_PENDING }
        | if lock.queue.is_empty(cpu) { 0 } else { HAS_WAITERS };
    let mut state = lock.state.get(cpu);
    while let Err(current) =
        lock.state.compare_exchange(cpu, state, state & !QUEUE_FLAGS | flags, AcqRel)
    {
        state = current;
    }
    runnable.wake(cx);
}

/// Takes the spinlock bit that guards the queue.
///
/// Follows `LWLockWaitListLock` in `storage/lmgr/lwlock.c`.
#[doc(alias = "LWLockWaitListLock")]
fn lock_queue<C: Cpu>(lock: &RawLock, cx: &Context<'_, C>) {
    if lock.state.fetch_or(&cx.cpu, QUEUE_LOCKED, Acquire) & QUEUE_LOCKED != 0 {
        spin_until_set(cx, &lock.state, QUEUE_LOCKED);
    }
}

fn unlock_queue(lock: &RawLock, cpu: &impl Cpu, also_clear: u32) {
    lock.state.fetch_and(cpu, !(QUEUE_LOCKED | also_clear), Release);
}
