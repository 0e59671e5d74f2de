//! `lwlock=fetch-add`: not in PostgreSQL. Writers and the queue are as under `atomic`.
//!
//! A reader adds one to the count of shared holders without reading it first, so readers never make
//! each other retry. If a writer holds the lock, the reader subtracts its one again. Until that
//! undo, the count includes a false holder, which has two consequences:
//!
//! - The false holder can turn a writer away from a free lock, and that writer may sleep. So the
//!   undo is a whole release, which wakes the queue if it leaves no holder.
//! - A writer's release must wake the queue whatever the count is. Otherwise real readers could
//!   arrive before the undo, and keep the count above zero for ever while other readers sleep.

use latchlab_cpu::Cpu;
use latchlab_cpu::Ordering::{Acquire, Release};

use super::queued::{self, EXCLUSIVE, HOLDERS};
use super::{Context, LwLockVariant, Mode, RawLock};
use crate::mechanism::Variant;

#[derive(Clone, Copy)]
pub struct FetchAdd;

impl Variant for FetchAdd {
    const NAME: &'static str = "fetch-add";
    const SUMMARY: &'static str = "a reader adds once, and undoes it if a writer holds the lock";
}

impl LwLockVariant for FetchAdd {
    #[inline(always)]
    fn try_acquire<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) -> bool {
        if mode == Mode::Exclusive {
            return queued::attempt(lock, &cx.cpu, mode);
        }
        let free = lock.state.fetch_add(&cx.cpu, 1, Acquire) & EXCLUSIVE == 0;
        if !free {
            queued::release(lock, cx, mode);
        }
        free
    }

    fn acquire_contended<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) {
        // A retry reads the word first, so that it adds no more false holders. That read follows
        // this client's own update of the word, so any writer that it sees has yet to release.
        let retry = || lock.state.get(&cx.cpu) & EXCLUSIVE == 0 && self.try_acquire(lock, cx, mode);
        queued::wait(lock, cx, mode, retry, || lock.queue.is_flagged(cx));
    }

    #[inline(always)]
    fn release<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) {
        if mode == Mode::Shared {
            return queued::release(lock, cx, mode);
        }
        let state = lock.state.fetch_sub(&cx.cpu, EXCLUSIVE, Release);
        queued::wake_if_due(lock, cx, state & !HOLDERS);
    }
}
