//! The guards of pins and content locks. A content lock's guard owns or borrows the pin, so the
//! lock cannot outlive the pin.

use std::mem::ManuallyDrop;

use latchlab_cpu::Cpu;

use super::client::BufferClient;
use super::descriptor::{Buffer, BufferId, BufferState, Descriptor};
use crate::storage::{Block, Lsn, Page, PageId, PageMut};
use crate::sync::Mode;

/// Keeps a page in its buffer, until this is dropped.
#[must_use]
pub struct Pin<'a, C: Cpu> {
    pub(super) client: &'a BufferClient<'a, C>,
    pub(super) buffer: BufferId,
    pub(super) descriptor: &'a Descriptor,
}

impl<'a, C: Cpu> Pin<'a, C> {
    /// The guard of a pin that the caller has already counted in the buffer's state.
    #[inline(always)]
    pub(super) fn adopt(client: &'a BufferClient<'a, C>, buffer: BufferId) -> Self {
        Self { client, buffer, descriptor: client.pool.descriptor(buffer) }
    }

    #[inline(always)]
    pub(super) fn handle(&self) -> Buffer<'a, C> {
        let Self { client, buffer, descriptor } = *self;
        Buffer { cx: &client.cx, variants: &client.variants, id: buffer, descriptor }
    }

    /// The pinned page: PostgreSQL's buffer tag.
    #[inline(always)]
    pub fn id(&self) -> PageId {
        self.descriptor.page.get(&self.client.cx.cpu)
    }

    #[inline(always)]
    pub(super) fn page_mut(&self) -> PageMut<'a, C> {
        PageMut::new(self.client.pool.frame(self.buffer), &self.client.cx.cpu)
    }

    /// The page without its content lock. Another client may be changing it, so a word that is read
    /// here is only a hint.
    #[inline(always)]
    pub fn unlocked_page(&self) -> Page<'a, C> {
        self.page_mut().page()
    }

    /// Runs `read` under the shared content lock, and keeps the pin.
    #[inline(always)]
    #[track_caller]
    pub fn shared<T>(&self, read: impl FnOnce(Page<'_, C>, Hints<'_, C>) -> T) -> T {
        self.handle().lock_content(Mode::Shared);
        let _lock = SharedLock(self);
        read(self.page_mut().page(), Hints(self))
    }

    /// Runs `read` under the shared content lock, and then gives up the lock and the pin together.
    #[inline(always)]
    #[track_caller]
    pub fn read_and_unpin<T>(self, read: impl FnOnce(Page<'_, C>, Hints<'_, C>) -> T) -> T {
        self.handle().lock_content(Mode::Shared);
        let locked = LockedBuffer::<C, false> { pin: ManuallyDrop::new(self) };
        read(locked.page(), locked.hints())
    }

    /// Takes the content lock for writing the page out. Unless it `waits`, it may fail.
    #[inline(always)]
    #[track_caller]
    pub(super) fn lock_for_flush(&self, waits: bool) -> Option<FlushLock<'_, C>> {
        self.handle().lock_for_flush(waits).then(|| FlushLock(self))
    }

    /// Takes the exclusive content lock.
    #[inline(always)]
    #[track_caller]
    pub fn exclusive(self) -> Exclusive<'a, C> {
        self.handle().lock_content(Mode::Exclusive);
        LockedBuffer { pin: ManuallyDrop::new(self) }
    }

    /// Takes the exclusive content lock if that needs no wait, and otherwise returns the pin.
    #[inline(always)]
    #[track_caller]
    pub fn try_exclusive(self) -> Result<Exclusive<'a, C>, Self> {
        if self.handle().try_lock_content(Mode::Exclusive) {
            Ok(LockedBuffer { pin: ManuallyDrop::new(self) })
        } else {
            Err(self)
        }
    }
}

impl<C: Cpu> Drop for Pin<'_, C> {
    #[inline]
    fn drop(&mut self) {
        self.handle().unpin();
    }
}

/// A shared content lock on a buffer whose pin lasts longer.
#[must_use]
struct SharedLock<'a, C: Cpu>(&'a Pin<'a, C>);

impl<C: Cpu> Drop for SharedLock<'_, C> {
    #[inline]
    fn drop(&mut self) {
        self.0.handle().unlock_content(Mode::Shared);
    }
}

/// The content lock that a flush holds.
#[must_use]
pub(super) struct FlushLock<'a, C: Cpu>(&'a Pin<'a, C>);

impl<C: Cpu> Drop for FlushLock<'_, C> {
    fn drop(&mut self) {
        self.0.handle().unlock_after_flush();
    }
}

/// The right to try to set hint bits, which comes with a content lock in either mode.
pub struct Hints<'a, C: Cpu>(&'a Pin<'a, C>);

impl<C: Cpu> Clone for Hints<'_, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C: Cpu> Copy for Hints<'_, C> {}

impl<C: Cpu> Hints<'_, C> {
    /// The page's LSN, as [`Pin::lsn`] reads it.
    #[inline]
    pub fn lsn(self) -> Lsn {
        self.0.lsn()
    }

    /// Sets a word that is only advice, such as where a search should start. The page stays clean.
    pub fn set_volatile(self, word: usize, value: u64) {
        if self.0.handle().may_hint() {
            self.0.page_mut().set(word, value);
        }
    }

    /// Sets hint bits in a word, and marks the page dirty if that can be done safely. Sets nothing
    /// if `buffer_lock` forbids it just now.
    pub fn set_bits(self, word: usize, bits: u64) {
        let pin = self.0;
        if !pin.handle().may_hint() {
            return;
        }
        pin.page_mut().page().set_bits(word, bits);
        if !pin.descriptor.state(&pin.client.cx.cpu).has(BufferState::DIRTIED) {
            pin.client.mark_dirty_hint(pin);
        }
    }
}

/// A pin and a content lock, which are given up together when this is dropped.
#[must_use]
pub struct LockedBuffer<'a, C: Cpu, const EXCLUSIVE: bool> {
    /// Never dropped: the variant of `buffer_lock` removes the pin, perhaps in one step with the lock.
    pub(super) pin: ManuallyDrop<Pin<'a, C>>,
}

/// A pinned page under its exclusive content lock.
pub type Exclusive<'a, C> = LockedBuffer<'a, C, true>;

impl<'a, C: Cpu, const EXCLUSIVE: bool> LockedBuffer<'a, C, EXCLUSIVE> {
    const MODE: Mode = if EXCLUSIVE { Mode::Exclusive } else { Mode::Shared };

    #[inline(always)]
    pub fn page(&self) -> Page<'_, C> {
        self.pin.page_mut().page()
    }

    #[inline(always)]
    pub fn block(&self) -> Block {
        self.pin.id().block()
    }

    #[inline(always)]
    pub fn hints(&self) -> Hints<'_, C> {
        Hints(&self.pin)
    }

    /// Releases the content lock, and keeps the pin.
    pub fn unlock(self) -> Pin<'a, C> {
        let Pin { client, buffer, descriptor } = *ManuallyDrop::new(self).pin;
        let pin = Pin { client, buffer, descriptor };
        pin.handle().unlock_content(Self::MODE);
        pin
    }
}

impl<C: Cpu, const EXCLUSIVE: bool> Drop for LockedBuffer<'_, C, EXCLUSIVE> {
    #[inline]
    fn drop(&mut self) {
        self.pin.handle().unlock_content_and_unpin(Self::MODE);
    }
}
