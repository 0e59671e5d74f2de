//! A buffer's descriptor: one cache line, which pins and content latches both write.
//!
//! | Bits of `state` | Meaning |
//! |---|---|
//! | 0-17 | Pins |
//! | 18-21 | Usage count |
//! | 22 | The header is locked: nobody else changes `state` or `page` |
//! | 23 on | The flags of [`State`] |

use latchlab_cpu::Ordering::{AcqRel, Acquire, Release};
use latchlab_cpu::{Cpu, Label, RegionName, Word, fields, packed_newtype};

use crate::storage::{Frame, Page, PageId};
use crate::sync::{Context, LockName, LwLock, Signal, SpinDelay, Version, spin_until_set};

/// A buffer's place in the pool, counted from 1 so that a zero word is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferId(u32);
packed_newtype!(BufferId, u32);

impl BufferId {
    pub const NONE: Self = Self(0);
    /// In place of a free-list link.
    pub const NOT_FREE: Self = Self(u32::MAX);

    #[inline(always)]
    pub fn new(index: usize) -> Self {
        Self(index as u32 + 1)
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        (self.0 as usize).wrapping_sub(1)
    }

    #[inline(always)]
    pub fn some(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }
}

/// How far a pin may raise the usage count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Normal = 5,
    /// A bulk operation must not make its pages look hot.
    Once = 1,
    /// Housekeeping is no use at all.
    None = 0,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State(u32);

const ONE_USAGE: u32 = 1 << 18;
const PINS: u32 = ONE_USAGE - 1;
const USAGE: u32 = 15 * ONE_USAGE;
const LOCKED: u32 = 1 << 22;

impl State {
    /// `page` is set, and the buffer is in the mapping.
    pub const MAPPED: u32 = 1 << 23;
    /// The frame holds that page's data.
    pub const VALID: u32 = 1 << 24;
    pub const DIRTY: u32 = 1 << 25;
    /// Dirtied since the current write began, so that write does not make it clean.
    pub const JUST_DIRTIED: u32 = 1 << 26;
    pub const IO_IN_PROGRESS: u32 = 1 << 27;
    /// What a change sets.
    pub const DIRTIED: u32 = Self::DIRTY | Self::JUST_DIRTIED;

    #[inline(always)]
    pub fn pins(self) -> u32 {
        self.0 & PINS
    }

    #[inline(always)]
    pub fn usage(self) -> u32 {
        (self.0 & USAGE) / ONE_USAGE
    }

    #[inline(always)]
    pub fn has(self, flags: u32) -> bool {
        self.0 & flags == flags
    }

    #[inline(always)]
    pub fn with(self, flags: u32) -> Self {
        Self(self.0 | flags)
    }

    pub fn without(self, flags: u32) -> Self {
        Self(self.0 & !flags)
    }

    #[inline(always)]
    pub fn pinned(self, usage: Usage) -> Self {
        Self(self.0 + 1 + if self.usage() < usage as u32 { ONE_USAGE } else { 0 })
    }

    #[inline(always)]
    pub fn unpinned(self) -> Self {
        Self(self.0 - 1)
    }

    pub fn aged(self) -> Self {
        Self(self.0 - ONE_USAGE)
    }

    /// With its pins, and nothing else.
    pub fn emptied(self) -> Self {
        Self(self.0 & PINS)
    }

    /// As a buffer that has just been given a page.
    pub fn newly_mapped(self) -> Self {
        Self(self.0 & PINS | ONE_USAGE | Self::MAPPED)
    }
}

#[repr(C, align(64))]
pub struct Descriptor {
    pub page: Word<PageId>,
    pub version: Version,
    state: Word<u32>,
    /// Under the clock's lock.
    pub next_free: Word<BufferId>,
    /// Reached through `Pin::latch`, as a variant may keep it elsewhere.
    pub content: LwLock,
    pub io_done: Signal,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Descriptor>() == 64);

impl Descriptor {
    pub fn label() -> Label {
        RegionName::Descriptors.label("buffer descriptor").fields(fields!(Descriptor { page, version, state, next_free, content as "LWLock:BufferContent", io_done }))
    }

    /// All buffers start on the free list, in order.
    pub fn new(index: usize, buffers: usize) -> Self {
        Self {
            page: Word::default(),
            version: Version::default(),
            state: Word::default(),
            next_free: Word::new(if index + 1 < buffers {
                BufferId::new(index + 1)
            } else {
                BufferId::NONE
            }),
            content: LwLock::new(LockName::BufferContent, ()),
            io_done: Signal::default(),
        }
    }

    #[inline(always)]
    pub fn state(&self, cpu: &impl Cpu) -> State {
        State(self.state.load(cpu, Acquire) & !LOCKED)
    }

    /// What `copy_out` returns, if the buffer held `page` and stood still meanwhile.
    #[inline(always)]
    pub fn read_unpinned<C: Cpu, T>(
        &self,
        cpu: &C,
        page: PageId,
        frame: &Frame,
        copy_out: impl FnOnce(Page<'_, C>) -> Option<T>,
    ) -> Option<T> {
        self.version.read(
            cpu,
            #[inline(always)]
            || {
                // A pin must raise a usage count of zero, or the clock would take a page in use.
                let usable = self.page.get(cpu) == page && self.state(cpu).usage() > 0;
                if usable { copy_out(Page::new(frame, cpu)) } else { None }
            },
        )?
    }

    #[inline]
    pub fn lock_header<'a, C: Cpu>(&'a self, cx: &'a Context<'_, C>) -> Header<'a, C> {
        let mut state = self.state.fetch_or(&cx.cpu, LOCKED, Acquire);
        if state & LOCKED != 0 {
            state =
                cx.timed_wait(LockName::BufferHeader, || spin_until_set(cx, &self.state, LOCKED));
        }
        cx.counters.acquired(LockName::BufferHeader);
        Header { descriptor: self, cpu: &cx.cpu, state: State(state) }
    }

    /// Changes the state without the header lock, and returns the new one. It cannot be an atomic
    /// add, because the header's holder unlocks by storing the whole word.
    #[inline(always)]
    pub fn exchange<C: Cpu>(&self, cx: &Context<'_, C>, change: impl Fn(State) -> State) -> State {
        let mut state = self.state.get(&cx.cpu);
        loop {
            if state & LOCKED != 0 {
                state = self.wait_for_header(cx);
            }
            let new = change(State(state));
            match self.state.compare_exchange(&cx.cpu, state, new.0, AcqRel) {
                Ok(()) => return new,
                Err(current) => state = current,
            }
        }
    }

    #[cold]
    fn wait_for_header<C: Cpu>(&self, cx: &Context<'_, C>) -> u32 {
        SpinDelay::new(cx).wait_while(&self.state, LOCKED);
        self.state.get(&cx.cpu) & !LOCKED
    }
}

/// A locked header. `state` is stored when it is dropped.
#[must_use]
pub struct Header<'a, C: Cpu> {
    descriptor: &'a Descriptor,
    cpu: &'a C,
    pub state: State,
}

impl<C: Cpu> Header<'_, C> {
    /// Takes the buffer's page away. The caller then removes it from the mapping.
    pub fn unmap(mut self) {
        self.descriptor.version.begin_change(self.cpu);
        self.descriptor.page.set(self.cpu, PageId::NONE);
        self.state = self.state.emptied();
    }
}

impl<C: Cpu> Drop for Header<'_, C> {
    #[inline(always)]
    fn drop(&mut self) {
        self.descriptor.state.store(self.cpu, self.state.0, Release);
    }
}
