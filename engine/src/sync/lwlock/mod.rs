//! Lightweight locks: shared or exclusive, with a queue of sleepers and no deadlock detection.
//!
//! Under every variant a lock is the same 16 bytes as PostgreSQL's, and those bytes do not say which
//! variant uses them. Each client's context holds the variant for each [`LockName`].

mod atomic;
mod config;
mod fetch_add;
mod guarded;
mod list_walk;
mod queue;
mod queued;
mod read_biased;
mod striped;
#[cfg(all(test, not(loom)))]
mod tests;

use std::ops::Deref;

use crossbeam_utils::CachePadded;
use latchlab_cpu::{Arena, Cpu, RegionName, SharedSlice, Word};

use super::context::Context;
use super::counters::LockName;
use crate::mechanism::mechanism;
pub use config::LwLockConfig;
pub(super) use config::{LwLockChoices, PartLocks};
pub(super) use queue::QueueLink;
pub use queue::WaitQueue;
pub(super) use read_biased::ReadMarks;
pub(super) use tracked::{Function, HoldTracker};

mechanism! { $
    /// The settings `lwlock` and `lwlock.NAME`.
    choice LwLockKind, forward with_variant {
        guarded::Guarded,
        list_walk::ListWalk,
        atomic::Atomic,
        fetch_add::FetchAdd,
        read_biased::ReadBiased,
        striped::Striped,
    }
}

/// Runs one step of the uncontended path under a [`Dispatch`].
///
/// Locks are taken in many places, so each place holds only the code of `atomic`, and one call for
/// the variants that differ from it. That call jumps to a function for one variant and one mode,
/// which saves no more registers than it needs.
macro_rules! dispatch {
    ($dispatch:expr, $step:ident($lock:expr, $cx:expr, $mode:expr) -> $output:ty) => {{
        #[inline(never)]
        fn step<C: Cpu, const SHARED: bool>(
            variant: impl LwLockVariant,
            lock: &RawLock,
            cx: &Context<'_, C>,
        ) -> $output {
            variant.$step(lock, cx, if SHARED { Mode::Shared } else { Mode::Exclusive })
        }
        #[inline(never)]
        fn choose<C: Cpu, const SHARED: bool>(
            lock: &RawLock,
            cx: &Context<'_, C>,
            kind: Option<LwLockKind>,
        ) -> $output {
            let Some(kind) = kind else { return step::<C, SHARED>(tracked::Tracked, lock, cx) };
            with_variant!(kind, variant => step::<C, SHARED>(variant, lock, cx))
        }
        match ($dispatch, $mode) {
            (Dispatch::Inlined, mode) => atomic::Atomic.$step($lock, $cx, mode),
            (Dispatch::Called(kind), Mode::Shared) => choose::<C, true>($lock, $cx, kind),
            (Dispatch::Called(kind), Mode::Exclusive) => choose::<C, false>($lock, $cx, kind),
        }
    }};
}

// Declared after the registry, whose macro they use.
mod direct;
mod tracked;

/// How a lock is held: PostgreSQL's `LWLockMode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Beside other shared holders.
    Shared,
    /// Alone.
    Exclusive,
}

/// One design of the LWLock.
///
/// A lock whose words are all zero is free. A client that holds a lock in shared mode may take it
/// again in that mode, even while a writer waits.
trait LwLockVariant: Copy {
    /// Whether the variant differs from `atomic` only in
    /// [`acquire_contended`](Self::acquire_contended). The inlined code of `atomic` then serves for
    /// the other steps.
    #[inline(always)]
    fn is_atomic_until_contended(self) -> bool {
        false
    }

    /// How many further locks, each on a cache line of its own, the variant makes one lock of.
    /// [`RawLock::parts`] returns them.
    fn parts(self, _: &LwLockConfig) -> usize {
        0
    }

    /// Takes the lock if that needs no wait, and returns whether it did.
    fn try_acquire<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) -> bool;

    /// The first attempt of a client that will wait if the attempt fails. A failed attempt may
    /// therefore leave the client queued, or holding a part of the lock.
    #[inline(always)]
    fn begin_acquire<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) -> bool {
        self.try_acquire(lock, cx, mode)
    }

    /// Waits for the lock, after [`begin_acquire`](Self::begin_acquire) has failed.
    fn acquire_contended<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode);

    /// Gives up one hold of the lock, and wakes the sleepers that can now have it.
    fn release<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode);
}

impl LwLockKind {
    fn parts(self, config: &LwLockConfig) -> usize {
        with_variant!(self, variant => variant.parts(config))
    }

    #[inline(always)]
    fn dispatch(self) -> Dispatch {
        let is_inlined = with_variant!(self, variant => variant.is_atomic_until_contended());
        if is_inlined { Dispatch::Inlined } else { Dispatch::Called(Some(self)) }
    }
}

/// How a client reaches a variant's uncontended path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dispatch {
    /// Through the code of `atomic`, which is inlined where the lock is taken.
    Inlined,
    /// Through a function call: to this variant, or with `None` to [`tracked::Tracked`].
    Called(Option<LwLockKind>),
}

/// The words of a lock: PostgreSQL's `LWLock`.
#[repr(C)]
struct RawLock {
    state: Word<u32>,
    /// A second word, for a variant that needs one.
    extra: Word<u32>,
    queue: WaitQueue,
    /// In place of PostgreSQL's tranche.
    name: LockName,
    /// Under `track_holds`, the function that last took the lock.
    holder: Word<Function>,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<RawLock>() == 16);

impl RawLock {
    fn new(name: LockName) -> Self {
        Self {
            state: Word::default(),
            extra: Word::default(),
            queue: WaitQueue::default(),
            name,
            holder: Word::default(),
        }
    }

    #[inline(always)]
    #[track_caller]
    fn dispatch<C: Cpu>(&self, cx: &Context<'_, C>) -> Dispatch {
        let site = std::panic::Location::caller();
        cx.lwlocks.dispatch(|| {
            cx.holds.site.set(site);
            self.name
        })
    }

    #[cold]
    fn acquire_contended<C: Cpu>(&self, cx: &Context<'_, C>, mode: Mode) {
        tracked::Tracked.acquire_contended(self, cx, mode);
    }

    /// Takes the lock, and returns whether the client had to wait for it.
    #[inline]
    fn acquire<C: Cpu>(&self, cx: &Context<'_, C>, mode: Mode, dispatch: Dispatch) -> bool {
        let contended = !dispatch!(dispatch, begin_acquire(self, cx, mode) -> bool);
        if contended {
            self.acquire_contended(cx, mode);
        }
        cx.begin_hold(self.name, mode);
        contended
    }

    /// Gives up one hold of the lock.
    ///
    /// Follows `LWLockRelease` in `storage/lmgr/lwlock.c`.
    #[doc(alias = "LWLockRelease")]
    #[inline]
    fn release<C: Cpu>(&self, cx: &Context<'_, C>, mode: Mode, dispatch: Dispatch) {
        dispatch!(dispatch, release(self, cx, mode) -> ());
    }
}

/// A lightweight lock, followed in memory by the data that it protects.
#[repr(C)]
pub struct LwLock<T = ()> {
    raw: RawLock,
    data: T,
}

impl LwLock {
    /// Places `count` free locks in a region, each on a cache line of its own, as PostgreSQL's
    /// `LWLockPadded` are.
    pub fn array(
        arena: &mut Arena,
        region: RegionName,
        name: LockName,
        count: usize,
    ) -> SharedSlice<CachePadded<Self>> {
        arena.slice(region.label(name.as_str()), count, |_| Self::new(name, ()).into())
    }

    /// Releases a hold whose guard was given up with [`LwGuard::detach`].
    ///
    /// The caller passes the lock's `name`, since reading it from a contended lock would fetch the
    /// lock's line once more than the release does.
    #[inline(always)]
    pub fn release_detached<C: Cpu>(&self, cx: &Context<'_, C>, name: LockName, mode: Mode) {
        debug_assert_eq!(name, self.raw.name);
        self.raw.release(cx, mode, cx.lwlocks.dispatch(|| name));
    }
}

impl<T> LwLock<T> {
    /// A free lock. `name` chooses its variant, and its acquisitions are counted under that name.
    pub fn new(name: LockName, data: T) -> Self {
        Self { raw: RawLock::new(name), data }
    }

    /// Takes the lock, sleeping until it is free.
    ///
    /// Follows `LWLockAcquire` in `storage/lmgr/lwlock.c`.
    #[doc(alias = "LWLockAcquire")]
    #[inline(always)]
    #[track_caller]
    pub fn acquire<'a, C: Cpu>(&'a self, cx: &'a Context<'a, C>, mode: Mode) -> LwGuard<'a, C, T> {
        self.acquire_noting_wait(cx, mode).0
    }

    /// As [`acquire`](Self::acquire), and also returns whether the client had to wait.
    #[inline(always)]
    #[track_caller]
    pub fn acquire_noting_wait<'a, C: Cpu>(
        &'a self,
        cx: &'a Context<'a, C>,
        mode: Mode,
    ) -> (LwGuard<'a, C, T>, bool) {
        let dispatch = self.raw.dispatch(cx);
        let waited = self.raw.acquire(cx, mode, dispatch);
        (LwGuard { lock: self, cx, mode, dispatch }, waited)
    }

    /// Takes the lock only if that needs no wait. A failed attempt is not counted.
    ///
    /// Follows `LWLockConditionalAcquire` in `storage/lmgr/lwlock.c`.
    #[doc(alias = "LWLockConditionalAcquire")]
    #[inline(always)]
    #[track_caller]
    pub fn try_acquire<'a, C: Cpu>(
        &'a self,
        cx: &'a Context<'a, C>,
        mode: Mode,
    ) -> Option<LwGuard<'a, C, T>> {
        let dispatch = self.raw.dispatch(cx);
        dispatch!(dispatch, try_acquire(&self.raw, cx, mode) -> bool).then(|| {
            cx.begin_hold(self.raw.name, mode);
            LwGuard { lock: self, cx, mode, dispatch }
        })
    }

    /// The data, without the lock. The caller must say why its racing access is safe.
    #[inline(always)]
    pub fn unlocked(&self) -> &T {
        &self.data
    }
}

/// A held [`LwLock`], which is released when this is dropped.
#[must_use]
pub struct LwGuard<'a, C: Cpu, T = ()> {
    lock: &'a LwLock<T>,
    cx: &'a Context<'a, C>,
    mode: Mode,
    dispatch: Dispatch,
}

impl<C: Cpu> LwGuard<'_, C> {
    /// Leaves the lock held, for a caller whose own guard calls [`LwLock::release_detached`].
    #[inline(always)]
    pub fn detach(self) {
        std::mem::forget(self);
    }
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
        self.lock.raw.release(self.cx, self.mode, self.dispatch);
    }
}
