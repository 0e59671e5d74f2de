//! One client's use of the pool: reading and pinning pages.

use std::cell::{Cell, RefCell};

use latchlab_cpu::Cpu;

use super::BufferPool;
use super::descriptor::{BufferId, State, Usage};
use super::guards::{Hints, Pin};
use super::pin::PinKind;
use super::ring::Ring;
use crate::error::{Error, Result};
use crate::storage::{Damage, FileSet, Page, PageId, PageImage};
use crate::sync::{Context, Event};
use crate::wal::{Log, WalClient};

/// Why a page read has no result.
pub enum Stop {
    /// The reader has to set a hint or consult another structure, which needs the latch.
    NeedsLatch,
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
    pub(super) pin_kind: PinKind,
    /// Where the clock's hand was at the last [`clean_ahead`](Self::clean_ahead).
    pub(super) last_hand: Cell<u64>,
    /// Its next step, under a clock that hands out several at once.
    pub(super) own_hand: Cell<u64>,
    /// Copies of the pages that it is writing.
    pub(super) outgoing: RefCell<Vec<PageImage>>,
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
        Self { cx, files, wal, pool, pin_kind: pool.config.pin, last_hand, own_hand, outgoing }
    }

    /// Reads a page with a closure that copies out, and that may be run more than once.
    ///
    /// Without [`Hints`] it holds no latch and may be shown nonsense. It must then bound its loops,
    /// change nothing that outlasts a rerun, and report what it cannot use as [`Damage`].
    #[inline(always)]
    pub fn read<T>(
        &self,
        page: PageId,
        mut copy_out: impl FnMut(Page<'_, C>, Option<Hints<'_, C>>) -> Result<T, Stop>,
    ) -> Result<T> {
        if let Some(value) = self.pin_kind.read_unpinned(
            self,
            page,
            #[inline(always)]
            |page| copy_out(page, None).ok(),
        ) {
            self.cx.counters.count(Event::BufferHit, 1);
            return Ok(value);
        }
        self.read_latched(page, copy_out)
    }

    #[inline(never)]
    fn read_latched<T>(
        &self,
        page: PageId,
        mut copy_out: impl FnMut(Page<'_, C>, Option<Hints<'_, C>>) -> Result<T, Stop>,
    ) -> Result<T> {
        let copied = self.pin(page)?.shared(|page, hints| copy_out(page, Some(hints)));
        copied.map_err(|stop| self.explain(page, stop))
    }

    /// The error for a read that stopped although it held a latch.
    #[cold]
    pub fn explain(&self, page: PageId, stop: impl Into<Stop>) -> Error {
        let damage = match stop.into() {
            Stop::Failed(error) => return error,
            Stop::Damaged(damage) => damage,
            Stop::NeedsLatch => Damage("it cannot be read under its latch"),
        };
        self.files
            .get(page.file())
            .map_or_else(|error| error, |file| file.damaged(page.block(), damage))
    }

    #[inline]
    pub fn pin(&self, page: PageId) -> Result<Pin<'_, C>> {
        self.pin_through(page, None)
    }

    /// As [`pin`](Self::pin), reusing the buffers of `ring` on a miss.
    #[inline]
    pub fn pin_through(&self, page: PageId, ring: Option<&Ring>) -> Result<Pin<'_, C>> {
        let usage = if ring.is_some() { Usage::Once } else { Usage::Normal };
        match self.pool.mapping.pin(self, page, usage) {
            Some((pin, state)) if state.has(State::VALID) => {
                self.cx.counters.count(Event::BufferHit, 1);
                Ok(pin)
            }
            Some((pin, _)) => self.load(pin),
            None => self.pin_missing(page, ring),
        }
    }

    #[cold]
    fn pin_missing(&self, page: PageId, ring: Option<&Ring>) -> Result<Pin<'_, C>> {
        self.load(self.install(page, self.claim_empty(ring)?))
    }

    #[inline(always)]
    pub(super) fn pin_buffer(&self, buffer: BufferId, usage: Usage) -> (Pin<'_, C>, State) {
        let state = self
            .pin_kind
            .update(self.pool.descriptor(buffer), &self.cx, |state| state.pinned(usage));
        (Pin::adopt(self, buffer), state)
    }
}
