//! `track_holds=on`: how long each function holds each LWLock, and whose waits it causes.
//!
//! [`Tracked`] wraps the lock's real variant, and is reached as one more variant would be, so the
//! untracked path has no test for it. A holder leaves its function's number in the lock, where a
//! waiter finds it. A wait for several shared holders is put down to the last of them to arrive.
//!
//! The bookkeeping goes through [`Native`], so that a modelled machine does not charge for it.

use std::cell::{Cell, RefCell};
use std::panic::Location;
use std::time::Duration;

use latchlab_cpu::{Cpu, Native};

use super::*;

/// The file, first line and name of each of the engine's functions, from `build.rs`.
static FUNCTIONS: &[(&str, u32, &str)] = include!(concat!(env!("OUT_DIR"), "/functions.rs"));

/// A function's place in [`FUNCTIONS`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Function(u16);
latchlab_cpu::packed_newtype!(Function, u16);

impl Function {
    fn at(site: &Location) -> Self {
        let holds_site =
            |&(file, line, _): &(&str, u32, _)| line <= site.line() && site.file().ends_with(file);
        Self(FUNCTIONS.iter().rposition(holds_site).map_or(u16::MAX, |place| place as u16))
    }

    pub fn name(self) -> &'static str {
        FUNCTIONS.get(usize::from(self.0)).map_or("an unknown function", |function| function.2)
    }
}

/// One client's part of the tracking.
pub struct HoldTracker {
    /// Where the client last asked for a lock.
    pub(super) site: Cell<&'static Location<'static>>,
    known_sites: RefCell<Vec<(&'static Location<'static>, Function)>>,
    /// The address of each lock that the client holds, who took it, and when.
    held: RefCell<Vec<(usize, Function, Duration)>>,
}

impl HoldTracker {
    pub fn new() -> Self {
        Self {
            site: Location::caller().into(),
            known_sites: RefCell::default(),
            held: RefCell::default(),
        }
    }

    fn begin_hold(&self, lock: &RawLock, cpu: &impl Cpu) {
        let (site, known) = (self.site.get(), &mut *self.known_sites.borrow_mut());
        let place = known.iter().position(|it| std::ptr::eq(it.0, site)).unwrap_or_else(|| {
            known.push((site, Function::at(site)));
            known.len() - 1
        });
        lock.holder.set(&Native, known[place].1);
        self.held.borrow_mut().push((lock.state.address(), known[place].1, cpu.peek_time()));
    }
}

impl RawLock {
    /// Runs an attempt to take the lock. With `will_wait`, a failure is followed by
    /// [`track_wait`](Self::track_wait).
    fn track_attempt<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        will_wait: bool,
        attempt: impl FnOnce() -> bool,
    ) -> bool {
        cx.cpu.enter_section(self.name.as_str());
        let is_taken = attempt();
        if is_taken {
            cx.holds.begin_hold(self, &cx.cpu);
        } else if !will_wait {
            cx.cpu.leave_section(self.name.as_str());
        }
        is_taken
    }

    /// Runs the wait for the lock, and counts it.
    pub(super) fn track_wait<C: Cpu>(&self, cx: &Context<'_, C>, wait: impl FnOnce()) {
        if !cx.lwlocks.are_tracked() {
            return cx.timed_wait(self.name, wait);
        }
        let (holder, start) = (self.holder.get(&Native), cx.cpu.peek_time());
        cx.timed_wait(self.name, wait);
        cx.counters.blocked(self.name, holder, cx.cpu.peek_time().saturating_sub(start));
        cx.holds.begin_hold(self, &cx.cpu);
    }

    fn track_release<C: Cpu>(&self, cx: &Context<'_, C>, release: impl FnOnce()) {
        let mut held = cx.holds.held.borrow_mut();
        if let Some(place) = held.iter().rposition(|it| it.0 == self.state.address()) {
            let (_, function, since) = held.remove(place);
            cx.counters.held(self.name, function, cx.cpu.peek_time().saturating_sub(since));
        }
        drop(held);
        release();
        cx.cpu.leave_section(self.name.as_str());
    }
}

/// These let an unused LWLock stand in for a lock of another kind, which is then tracked under the
/// LWLock's name.
impl LwLock {
    #[inline(always)]
    #[track_caller]
    pub fn stand_in_attempt<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        will_wait: bool,
        attempt: impl FnOnce() -> bool,
    ) -> bool {
        if !cx.lwlocks.are_tracked() {
            return attempt();
        }
        cx.holds.site.set(Location::caller());
        self.raw.track_attempt(cx, will_wait, attempt)
    }

    pub fn stand_in_wait<C: Cpu>(&self, cx: &Context<'_, C>, wait: impl FnOnce()) {
        self.raw.track_wait(cx, wait);
    }

    #[inline(always)]
    pub fn stand_in_release<C: Cpu>(&self, cx: &Context<'_, C>, release: impl FnOnce()) {
        if cx.lwlocks.are_tracked() { self.raw.track_release(cx, release) } else { release() }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Tracked;

impl LwLockVariant for Tracked {
    fn try_acquire<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) -> bool {
        let kind = cx.lwlocks.kind(lock.name);
        lock.track_attempt(
            cx,
            false,
            || with_variant!(kind, variant => variant.try_acquire(lock, cx, mode)),
        )
    }

    fn begin_acquire<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) -> bool {
        let kind = cx.lwlocks.kind(lock.name);
        lock.track_attempt(
            cx,
            true,
            || with_variant!(kind, variant => variant.begin_acquire(lock, cx, mode)),
        )
    }

    fn acquire_contended<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) {
        let kind = cx.lwlocks.kind(lock.name);
        lock.track_wait(
            cx,
            || with_variant!(kind, variant => variant.acquire_contended(lock, cx, mode)),
        );
    }

    fn release<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) {
        let kind = cx.lwlocks.kind(lock.name);
        lock.track_release(cx, || with_variant!(kind, variant => variant.release(lock, cx, mode)));
    }
}
