//! One client's use of the pool: reading and pinning pages.

use std::cell::{Cell, RefCell};

use latchlab_cpu::Cpu;

use super::BufferPool;
use super::descriptor::{Buffer, BufferId, BufferState, DescriptorVariants, Usage};
use super::guards::{Hints, Pin};
use super::ring::Ring;
use crate::error::{Error, Result};
use crate::storage::{Damage, FileSet, Page, PageId, PageImage};
use crate::sync::{Context, Event};
use crate::wal::{Log, WalClient};

/// Why a page read has no result.
pub enum Stop {
    /// The reader has to set a hint or consult another structure, which needs the content lock.
    NeedsContentLock,
    Damaged(Damage),
    Failed(Error),
}

impl From<Damage> for Stop {
    fn from(damage: Damage) -> Self {
        Self::Damaged(damage)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub struct BufferClient<'db, C> {
    pub cx: Context<'db, C>,
    pub files: &'db FileSet,
    pub wal: WalClient<'db>,
    pub(super) pool: &'db BufferPool,
    pub(super) variants: DescriptorVariants<'db>,
    /// Where the clock's hand was at the last [`clean_ahead`](Self::clean_ahead).
    pub(super) last_hand: Cell<u64>,
    /// The client's next step of the sweep, under a clock that hands out several steps at once.
    pub(super) own_hand: Cell<u64>,
    /// Copies of the pages that the client is writing out.
    pub(super) outgoing: RefCell<Vec<PageImage>>,
    /// How many of the client's scans may hold a pin between rows.
    pub(super) pinning_scans: Cell<usize>,
    /// The buffer whose pin a scan has left for the statement's writes.
    pub(super) kept_for_write: Cell<Option<BufferId>>,
}

impl<'db, C: Cpu> BufferClient<'db, C> {
    pub fn new(
        cx: Context<'db, C>,
        pool: &'db BufferPool,
        files: &'db FileSet,
        log: Log<'db>,
    ) -> Self {
        let wal = WalClient::new(log, cx.id);
        let (last_hand, own_hand, outgoing) = Default::default();
        Self {
            cx,
            files,
            wal,
            pool,
            variants: DescriptorVariants::new(&pool.config, &pool.content_locks),
            last_hand,
            own_hand,
            outgoing,
            pinning_scans: Cell::new(0),
            kept_for_write: Cell::new(None),
        }
    }

    /// Reads a page with a closure that copies out, and that may be run more than once.
    ///
    /// When the closure gets no [`Hints`], no content lock is held, and the page may be half changed.
    /// So the closure must bound its loops, change nothing that outlasts a rerun, and report
    /// contents that make no sense as [`Damage`].
    #[inline(always)]
    pub fn read<T>(
        &self,
        page: PageId,
        mut copy_out: impl FnMut(Page<'_, C>, Option<Hints<'_, C>>) -> Result<T, Stop>,
    ) -> Result<T> {
        if let Some(value) = self.variants.pin.read_unpinned(
            self,
            page,
            #[inline(always)]
            |page| copy_out(page, None).ok(),
        ) {
            self.cx.counters.count(Event::BufferHit, 1);
            return Ok(value);
        }
        self.read_locked(page, copy_out)
    }

    /// Part of `LockBuffer`.
    #[inline(never)]
    fn read_locked<T>(
        &self,
        page: PageId,
        mut copy_out: impl FnMut(Page<'_, C>, Option<Hints<'_, C>>) -> Result<T, Stop>,
    ) -> Result<T> {
        let copied = self.pin(page)?.read_and_unpin(|page, hints| copy_out(page, Some(hints)));
        copied.map_err(|stop| self.explain(page, stop))
    }

    /// The first half of [`read`](Self::read): the attempt without a pin, if `buffer_pin` makes one.
    #[inline(always)]
    pub fn read_unpinned<T>(
        &self,
        page: PageId,
        copy_out: impl FnOnce(Page<'_, C>) -> Option<T>,
    ) -> Option<T> {
        let value = self.variants.pin.read_unpinned(self, page, copy_out)?;
        self.cx.counters.count(Event::BufferHit, 1);
        Some(value)
    }

    /// The ring for a sequential scan of `blocks` pages, if so large a scan needs one.
    pub fn bulk_read_ring(&self, blocks: u32) -> Option<Ring> {
        Ring::for_bulk_read(self.pool, blocks)
    }

    /// The error for a read that stopped although it held the content lock.
    #[cold]
    pub fn explain(&self, page: PageId, stop: impl Into<Stop>) -> Error {
        let damage = match stop.into() {
            Stop::Failed(error) => return error,
            Stop::Damaged(damage) => damage,
            Stop::NeedsContentLock => Damage("it cannot be read under its content lock"),
        };
        self.files
            .get(page.file())
            .map_or_else(|error| error, |file| file.damaged(page.block(), damage))
    }

    /// Pins a page, reading it from its file if it is not in the pool.
    ///
    /// Follows `ReadBuffer` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "ReadBuffer")]
    #[inline]
    pub fn pin(&self, page: PageId) -> Result<Pin<'_, C>> {
        self.pin_through(page, None)
    }

    /// As [`pin`](Self::pin), reusing the buffers of `ring` on a miss.
    ///
    /// Follows `ReadBufferExtended` and `BufferAlloc` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "ReadBufferExtended")]
    #[doc(alias = "BufferAlloc")]
    #[inline]
    pub fn pin_through(&self, page: PageId, ring: Option<&Ring>) -> Result<Pin<'_, C>> {
        let usage = if ring.is_some() { Usage::Once } else { Usage::Normal };
        match self.pin_if_mapped(page, usage) {
            Some((pin, state)) if state.has(BufferState::VALID) => {
                self.cx.counters.count(Event::BufferHit, 1);
                Ok(pin)
            }
            Some((pin, _)) => self.load(pin),
            None => self.pin_missing(page, ring),
        }
    }

    /// Pins a page's buffer if the mapping has one, without reading the page.
    pub fn pin_if_cached(&self, page: PageId) -> Option<Pin<'_, C>> {
        self.pin_if_mapped(page, Usage::None).map(|(pin, _)| pin)
    }

    #[cold]
    fn pin_missing(&self, page: PageId, ring: Option<&Ring>) -> Result<Pin<'_, C>> {
        // Whatever reads a large relation uses a ring.
        ring.map_or(Ok(()), |_| self.cx.check_for_cancel())?;
        self.load(self.install(page, self.get_victim_buffer(ring)?))
    }

    /// Pins the buffer that the mapping has for `page`, whose contents may not be valid yet. A
    /// mapping that takes no lock can miss a page while the table changes.
    #[inline(always)]
    pub(super) fn pin_if_mapped(
        &self,
        page: PageId,
        usage: Usage,
    ) -> Option<(Pin<'_, C>, BufferState)> {
        self.pool.mapping.pin(
            &self.cx,
            &self.pool.descriptors,
            page,
            #[inline(always)]
            |buffer| self.pin_buffer(buffer, usage),
        )
    }

    #[inline(always)]
    pub(super) fn pin_buffer(&self, buffer: BufferId, usage: Usage) -> (Pin<'_, C>, BufferState) {
        let state = self.handle(buffer).pin(usage);
        (Pin::adopt(self, buffer), state)
    }

    #[inline(always)]
    pub(super) fn handle(&self, id: BufferId) -> Buffer<'_, C> {
        Buffer { cx: &self.cx, variants: &self.variants, id, descriptor: self.pool.descriptor(id) }
    }
}
