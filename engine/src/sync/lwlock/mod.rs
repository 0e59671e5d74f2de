//! Lightweight locks: shared or exclusive, with a queue of sleepers and no deadlock detection.
//!
//! Under every variant a lock is the same 16 bytes as PostgreSQL's. The client's context says how
//! to read them.

mod atomic;
mod fetch_add;
mod guarded;
mod list_walk;
mod queue;
mod queued;
mod read_biased;
#[cfg(all(test, not(loom)))]
mod tests;

use std::ops::Deref;

use crossbeam_utils::CachePadded;
use latchlab_cpu::{Arena, Cpu, RegionName, SharedSlice, Word};

use super::context::Context;
use super::counters::LockName;
use crate::mechanism::mechanism;
pub(super) use queue::QueueLink;
use queue::WaitQueue;
pub(super) use read_biased::ReadMarks;

mechanism! { $
    /// The setting `lwlock`.
    choice LwLockKind, forward with_protocol {
        guarded::Guarded,
        list_walk::ListWalk,
        atomic::Atomic,
        fetch_add::FetchAdd,
        read_biased::ReadBiased,
    }
}

/// Forwards a step of the uncontended path. Locks are taken in many places, so each place holds only
/// the code of `atomic`, and one call for the variants that differ from it. That call jumps to a
/// function for one variant and mode, which saves no more registers than it needs.
macro_rules! forward {
    ($step:ident($lock:expr, $cx:expr, $mode:expr) -> $output:ty) => {{
        #[inline(never)]
        fn step<C: Cpu, const SHARED: bool>(
            protocol: impl Protocol,
            lock: &RawLock,
            cx: &Context<'_, C>,
        ) -> $output {
            protocol.$step(lock, cx, if SHARED { Mode::Shared } else { Mode::Exclusive })
        }
        #[inline(never)]
        fn choose<C: Cpu, const SHARED: bool>(lock: &RawLock, cx: &Context<'_, C>) -> $output {
            with_protocol!(cx.lwlock, protocol => step::<C, SHARED>(protocol, lock, cx))
        }
        match $mode {
            mode if with_protocol!($cx.lwlock, protocol => protocol.is_atomic_until_contended()) => {
                atomic::Atomic.$step($lock, $cx, mode)
            }
            Mode::Shared => choose::<C, true>($lock, $cx),
            Mode::Exclusive => choose::<C, false>($lock, $cx),
        }
    }};
}

// After the registry, whose macro it uses.
mod direct;

/// How a lock is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// With other readers.
    Shared,
    /// Alone.
    Exclusive,
}

/// One design of the lock. All-zero words are a free lock. A writer that only waits bars no reader.
trait Protocol: Copy {
    /// Whether only [`acquire_contended`](Protocol::acquire_contended) differs from `atomic`, whose
    /// inlined code then serves for the rest.
    #[inline(always)]
    fn is_atomic_until_contended(self) -> bool {
        false
    }

    /// Takes the lock if that needs no wait.
    fn try_acquire<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) -> bool;

    /// The first attempt of a client that will wait if it fails, and so may join the queue at once.
    #[inline(always)]
    fn begin_acquire<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) -> bool {
        self.try_acquire(lock, cx, mode)
    }

    /// Takes the lock after [`begin_acquire`](Protocol::begin_acquire) has failed.
    fn acquire_contended<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode);

    fn release<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode);
}

#[repr(C)]
struct RawLock {
    state: Word<u32>,
    /// For a variant that needs a second word.
    extra: Word<u32>,
    queue: WaitQueue,
    name: LockName,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<RawLock>() == 16);

impl RawLock {
    #[inline(always)]
    fn try_acquire<C: Cpu>(&self, cx: &Context<'_, C>, mode: Mode) -> bool {
        forward!(try_acquire(self, cx, mode) -> bool)
    }

    #[cold]
    fn acquire_contended<C: Cpu>(&self, cx: &Context<'_, C>, mode: Mode) {
        cx.timed_wait(
            self.name,
            || with_protocol!(cx.lwlock, protocol => protocol.acquire_contended(self, cx, mode)),
        );
    }

    /// Returns whether it had to wait.
    #[inline]
    fn acquire<C: Cpu>(&self, cx: &Context<'_, C>, mode: Mode) -> bool {
        let contended = !forward!(begin_acquire(self, cx, mode) -> bool);
        if contended {
            self.acquire_contended(cx, mode);
        }
        cx.counters.acquired(self.name);
        contended
    }

    #[inline]
    fn release<C: Cpu>(&self, cx: &Context<'_, C>, mode: Mode) {
        forward!(release(self, cx, mode) -> ());
    }
}

/// A lightweight lock, followed in memory by the data that it protects.
#[repr(C)]
pub struct LwLock<T = ()> {
    raw: RawLock,
    data: T,
}

impl LwLock {
    /// Places free locks in a region, each on a line of its own.
    pub fn array(
        arena: &mut Arena,
        region: RegionName,
        name: LockName,
        count: usize,
    ) -> SharedSlice<CachePadded<Self>> {
        arena.slice(region.label(name.as_str()), count, |_| Self::new(name, ()).into())
    }
}

impl<T> LwLock<T> {
    /// A free lock, counted under `name`.
    pub fn new(name: LockName, data: T) -> Self {
        let raw = RawLock {
            state: Word::default(),
            extra: Word::default(),
            queue: WaitQueue::default(),
            name,
        };
        Self { raw, data }
    }

    /// Waits for the lock.
    #[inline(always)]
    pub fn acquire<'a, C: Cpu>(&'a self, cx: &'a Context<'a, C>, mode: Mode) -> LwGuard<'a, C, T> {
        self.acquire_noting_wait(cx, mode).0
    }

    /// Waits for the lock, and says whether it was busy.
    #[inline(always)]
    pub fn acquire_noting_wait<'a, C: Cpu>(
        &'a self,
        cx: &'a Context<'a, C>,
        mode: Mode,
    ) -> (LwGuard<'a, C, T>, bool) {
        let waited = self.raw.acquire(cx, mode);
        (LwGuard { lock: self, cx, mode }, waited)
    }

    /// Takes the lock only if that needs no wait. A failure is not counted.
    #[inline]
    pub fn try_acquire<'a, C: Cpu>(
        &'a self,
        cx: &'a Context<'a, C>,
        mode: Mode,
    ) -> Option<LwGuard<'a, C, T>> {
        self.raw.try_acquire(cx, mode).then(|| {
            cx.counters.acquired(self.raw.name);
            LwGuard { lock: self, cx, mode }
        })
    }

    /// The data without the lock, for a protocol that says why a racing access is safe.
    #[inline(always)]
    pub fn unlocked(&self) -> &T {
        &self.data
    }
}

/// A held [`LwLock`].
#[must_use]
pub struct LwGuard<'a, C: Cpu, T = ()> {
    lock: &'a LwLock<T>,
    cx: &'a Context<'a, C>,
    mode: Mode,
}

impl<C: Cpu, T> Deref for LwGuard<'_, C, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.lock.data
    }
}

impl<C: Cpu, T> Drop for LwGuard<'_, C, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.raw.release(self.cx, self.mode);
    }
}
