//! A buffer's descriptor: PostgreSQL's `BufferDesc`. It is one cache line, which pins and content
//! locks both write.
//!
//! | Bits of `state` | Meaning |
//! |---|---|
//! | 0-17 | Pins |
//! | 18-21 | Usage count |
//! | 22 | The header lock, `BM_LOCKED` |
//! | 23-31 | The flags of [`BufferState`] |
//! | 32-63 | For a variant of `buffer_lock` that keeps the content lock here |
//!
//! While the header is locked, no other client changes `page`, the flags or the usage count, and no
//! other client adds a pin. A variant may remove a pin or change bits 32-63 meanwhile.

use std::cell::Cell;

use latchlab_cpu::Ordering::{AcqRel, Acquire, Release};
use latchlab_cpu::{Cpu, Label, RegionName, Word, fields, packed_newtype};

use super::pin::PrivateRefCounts;
use super::{BufferConfig, BufferLockKind, PinKind};
use crate::storage::{Frame, Page, PageId};
use crate::sync::{Context, LockName, LwLock, Signal, SpinDelay, Version, WaitQueue};

/// A buffer's place in the pool, counted from 1 so that a zero word is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferId(u32);
packed_newtype!(BufferId, u32);

impl BufferId {
    pub const NONE: Self = Self(0);
    /// The free-list link of a buffer that is not on the list.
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
    /// Writing a page out, or taking its buffer, does not count as using the page.
    None = 0,
}

/// A value of a descriptor's state word, without the header lock's bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferState(u64);

pub const ONE_PIN: u64 = 1;
const ONE_USAGE: u64 = 1 << 18;
const PINS: u64 = ONE_USAGE - 1;
const USAGE: u64 = 15 * ONE_USAGE;
const LOCKED: u64 = 1 << 22;
const CONTENT_LOCK: u64 = !0 << 32;

impl BufferState {
    /// `page` is set, and the buffer is in the mapping: `BM_TAG_VALID`.
    pub const MAPPED: u64 = 1 << 23;
    /// The frame holds that page's data.
    pub const VALID: u64 = 1 << 24;
    pub const DIRTY: u64 = 1 << 25;
    /// Dirtied since the current write began, so that write does not make it clean.
    pub const JUST_DIRTIED: u64 = 1 << 26;
    pub const IO_IN_PROGRESS: u64 = 1 << 27;
    /// The page has hint bits that may not be written until a checkpoint has logged its image.
    pub const HINTED: u64 = 1 << 30;
    /// The flags that a change to the page sets.
    pub const DIRTIED: u64 = Self::DIRTY | Self::JUST_DIRTIED;

    #[inline(always)]
    pub fn pins(self) -> u64 {
        self.0 & PINS
    }

    #[inline(always)]
    pub fn usage(self) -> u64 {
        (self.0 & USAGE) / ONE_USAGE
    }

    #[inline(always)]
    pub fn has(self, flags: u64) -> bool {
        self.0 & flags == flags
    }

    #[inline(always)]
    pub fn with(self, flags: u64) -> Self {
        Self(self.0 | flags)
    }

    pub fn without(self, flags: u64) -> Self {
        Self(self.0 & !flags)
    }

    #[inline(always)]
    pub fn pinned(self, usage: Usage) -> Self {
        Self(self.0 + ONE_PIN + if self.usage() < usage as u64 { ONE_USAGE } else { 0 })
    }

    #[inline(always)]
    pub fn unpinned(self) -> Self {
        Self(self.0 - ONE_PIN)
    }

    pub fn aged(self) -> Self {
        Self(self.0 - ONE_USAGE)
    }

    /// The state of a buffer that has lost its page: no flags, and no usage.
    fn emptied(self) -> Self {
        Self(self.0 & (PINS | CONTENT_LOCK))
    }

    /// The state of a buffer that has just been given a page.
    fn newly_mapped(self) -> Self {
        Self(self.emptied().0 | ONE_USAGE | Self::MAPPED)
    }
}

#[repr(C, align(64))]
pub struct Descriptor {
    pub page: Word<PageId>,
    /// Lets a reader that has no pin learn whether the page changed under it.
    pub version: Version,
    pub state: Word<u64>,
    /// Guarded by the eviction variant's lock.
    pub next_free: Word<BufferId>,
    /// Reached through [`Buffer::content_lwlock`], as a variant may keep the lock elsewhere.
    content: LwLock,
    /// The sleepers of a content lock that is not an LWLock. Guarded by the header lock.
    pub lock_waiters: WaitQueue,
    pub io_done: Signal,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Descriptor>() == 64);

impl Descriptor {
    pub fn label() -> Label {
        RegionName::Descriptors.label("buffer descriptor").fields(fields!(Descriptor { page, version, state, next_free, content as "LWLock:BufferContent", lock_waiters, io_done }))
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
            lock_waiters: WaitQueue::default(),
            io_done: Signal::default(),
        }
    }

    #[inline(always)]
    pub fn state(&self, cpu: &impl Cpu) -> BufferState {
        BufferState(self.state.load(cpu, Acquire) & !LOCKED)
    }

    /// Returns the result of `copy_out`, if the buffer held `page` and did not change meanwhile.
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
                // A usage count of zero sends the reader to pin the page, which raises the count.
                // Otherwise the clock sweep would evict a page that is in use.
                let usable = self.page.get(cpu) == page && self.state(cpu).usage() > 0;
                if usable { copy_out(Page::new(frame, cpu)) } else { None }
            },
        )?
    }
}

/// A content LWLock on a cache line of its own.
#[repr(align(64))]
pub struct LockLine(pub LwLock);

/// A buffer's I/O lock under `buffer_io_locks=on`. As in PostgreSQL, two share a cache line.
#[repr(align(32))]
pub struct IoLock(pub LwLock);

/// A client's own copy of the variants that work on descriptors, and its private reference counts.
pub struct DescriptorVariants<'db> {
    pub pin: PinKind,
    pub lock: BufferLockKind,
    /// Whether the state word can change while the header is locked.
    bypass_header_lock: bool,
    /// By buffer. Empty, unless these locks stand in for those in the descriptors.
    content_locks: &'db [LockLine],
    pub private_counts: PrivateRefCounts,
    /// The buffer whose shared content lock the client has upgraded, to set hint bits.
    pub upgraded: Cell<BufferId>,
}

impl<'db> DescriptorVariants<'db> {
    pub fn new(
        &BufferConfig { pin, lock, .. }: &BufferConfig,
        content_locks: &'db [LockLine],
    ) -> Self {
        let bypass_header_lock = pin.unpins_by_subtraction() || lock.bypasses_header_lock();
        Self {
            pin,
            lock,
            bypass_header_lock,
            content_locks,
            private_counts: PrivateRefCounts::new(),
            upgraded: Cell::new(BufferId::NONE),
        }
    }
}

/// One client's handle on one buffer's descriptor. It holds nothing: the variants of `buffer_pin`
/// and `buffer_lock` work through it, and the guards call them.
pub struct Buffer<'a, C> {
    pub cx: &'a Context<'a, C>,
    pub variants: &'a DescriptorVariants<'a>,
    pub id: BufferId,
    pub descriptor: &'a Descriptor,
}

impl<C> Clone for Buffer<'_, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for Buffer<'_, C> {}

impl<'a, C: Cpu> Buffer<'a, C> {
    /// The buffer's content lock, under a variant of `buffer_lock` for which that is an LWLock.
    #[inline(always)]
    pub fn content_lwlock(self) -> &'a LwLock {
        let apart = self.variants.content_locks.get(self.id.index());
        apart.map_or(&self.descriptor.content, |line| &line.0)
    }

    /// Takes the header's spinlock.
    ///
    /// Follows `LockBufHdr` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "LockBufHdr")]
    #[inline]
    pub fn lock_header(self) -> LockedHeader<'a, C> {
        let (cx, word) = (self.cx, &self.descriptor.state);
        let mut state = word.fetch_or(&cx.cpu, LOCKED, Acquire);
        if state & LOCKED != 0 {
            state = lock_header_contended(cx, word);
        }
        cx.counters.acquired(LockName::BufferHeader);
        LockedHeader { buffer: self, found: state | LOCKED, state: BufferState(state) }
    }

    /// Changes the state by a compare-and-swap loop that waits for the header lock without taking it,
    /// and returns the new state.
    #[inline(always)]
    pub fn exchange(self, change: impl Fn(BufferState) -> BufferState) -> BufferState {
        let (cx, word) = (self.cx, &self.descriptor.state);
        let mut state = word.get(&cx.cpu);
        loop {
            if state & LOCKED != 0 {
                state = wait_for_header(cx, word);
            }
            let new = change(BufferState(state));
            match word.compare_exchange(&cx.cpu, state, new.0, AcqRel) {
                Ok(()) => return new,
                Err(current) => state = current,
            }
        }
    }

    /// As [`exchange`](Self::exchange), but writes nothing, and returns `None`, once `change` does.
    pub fn try_exchange(
        self,
        change: impl Fn(BufferState) -> Option<BufferState>,
    ) -> Option<BufferState> {
        let (cx, word) = (self.cx, &self.descriptor.state);
        let mut state = word.get(&cx.cpu);
        loop {
            let new = change(BufferState(state & !LOCKED))?;
            if state & LOCKED != 0 {
                state = wait_for_header(cx, word);
            } else if let Err(current) = word.compare_exchange(&cx.cpu, state, new.0, AcqRel) {
                state = current;
            } else {
                return Some(new);
            }
        }
    }
}

/// Takes the header lock after a first attempt has failed, and returns the state before.
#[cold]
fn lock_header_contended<C: Cpu>(cx: &Context<'_, C>, word: &Word<u64>) -> u64 {
    cx.timed_wait(LockName::BufferHeader, || {
        let mut delay = SpinDelay::new(cx);
        loop {
            delay.wait_while(word, LOCKED);
            let state = word.fetch_or(&cx.cpu, LOCKED, Acquire);
            if state & LOCKED == 0 {
                return state;
            }
        }
    })
}

/// Spins until the header is unlocked, and returns the state that the caller should then expect.
///
/// Follows `WaitBufHdrUnlocked` in `storage/buffer/bufmgr.c`.
#[doc(alias = "WaitBufHdrUnlocked")]
#[cold]
fn wait_for_header<C: Cpu>(cx: &Context<'_, C>, word: &Word<u64>) -> u64 {
    SpinDelay::new(cx).wait_while(word, LOCKED);
    word.get(&cx.cpu) & !LOCKED
}

/// A held header lock. Changes to `state` reach the descriptor when this is dropped.
#[must_use]
pub struct LockedHeader<'a, C: Cpu> {
    buffer: Buffer<'a, C>,
    /// The state word as it was once this client had locked it.
    found: u64,
    pub state: BufferState,
}

impl<C: Cpu> LockedHeader<'_, C> {
    /// Gives an empty buffer its page, and unlocks. The caller then adds the page to the mapping.
    pub fn map(mut self, page: PageId) {
        self.buffer.descriptor.page.set(&self.buffer.cx.cpu, page);
        self.state = self.state.newly_mapped();
    }

    /// Takes the buffer's page away, and unlocks. The caller then removes the page from the mapping.
    pub fn unmap(mut self) {
        let (cpu, descriptor) = (&self.buffer.cx.cpu, self.buffer.descriptor);
        descriptor.version.begin_change(cpu);
        descriptor.page.set(cpu, PageId::NONE);
        self.state = self.state.emptied();
    }

    /// Unlocks, and in the same step clears and then sets bits of the content lock. `state` must be
    /// unchanged. Other clients change those bits too, so this takes a compare-and-swap loop.
    pub fn unlock_changing(self, clear: u64, set: u64) {
        debug_assert!(self.state.0 | LOCKED == self.found && (clear | set) & !CONTENT_LOCK == 0);
        let (cpu, word) = (&self.buffer.cx.cpu, &self.buffer.descriptor.state);
        std::mem::forget(self);
        let mut state = word.get(cpu);
        while let Err(current) =
            word.compare_exchange(cpu, state, state & !(LOCKED | clear) | set, AcqRel)
        {
            state = current;
        }
    }
}

impl<C: Cpu> Drop for LockedHeader<'_, C> {
    /// Stores the new state, as up to PostgreSQL 18. Where a variant may have changed the word
    /// meanwhile, a store would undo that change, so the difference is added instead.
    ///
    /// Follows `UnlockBufHdr` in `storage/buf_internals.h`.
    #[doc(alias = "UnlockBufHdr")]
    #[inline(always)]
    fn drop(&mut self) {
        let (cpu, word) = (&self.buffer.cx.cpu, &self.buffer.descriptor.state);
        // Loom may order a waiter's failed attempt after a plain store, and then spins for ever.
        if self.buffer.variants.bypass_header_lock || cfg!(loom) {
            word.fetch_add(cpu, self.state.0.wrapping_sub(self.found), Release);
        } else {
            word.store(cpu, self.state.0, Release);
        }
    }
}
