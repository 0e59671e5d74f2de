//! Reading and writing buffers. One client at a time does a buffer's I/O. Others wait for it, and
//! then test the buffer's state again, since the I/O may have failed.

use latchlab_cpu::{Cpu, Native};

use super::client::BufferClient;
use super::descriptor::{BufferId, BufferState, Usage};
use super::guards::Pin;
use crate::error::Result;
use crate::storage::{Block, DataFile, Page, PageImage};
use crate::sync::{Event, LockName, LwGuard, LwLock, Mode};
use crate::wal::HintImages;

/// The flags that the start of a write clears, since the write takes the page as it is then.
const COVERED_BY_WRITE: u64 = BufferState::JUST_DIRTIED | BufferState::HINTED;

impl<C: Cpu> BufferClient<'_, C> {
    /// Waits for any I/O on the buffer to end. Then, if I/O still `is_needed`, reserves it for this
    /// client and returns true.
    ///
    /// Follows `StartBufferIO` and `WaitIO` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "StartBufferIO")]
    #[doc(alias = "WaitIO")]
    pub(super) fn begin_io(
        &self,
        pin: &Pin<'_, C>,
        is_needed: impl Fn(BufferState) -> bool,
    ) -> bool {
        let (cx, descriptor) = (&self.cx, pin.descriptor);
        // Only the holder of an I/O lock does I/O, so under that lock the loop never waits.
        let io_lock = self.io_lock(pin).map(|lock| lock.acquire(cx, Mode::Exclusive));
        loop {
            let mut header = pin.handle().lock_header();
            if !header.state.has(BufferState::IO_IN_PROGRESS) {
                let needed = is_needed(header.state);
                if needed {
                    header.state =
                        header.state.with(BufferState::IO_IN_PROGRESS).without(COVERED_BY_WRITE);
                    io_lock.into_iter().for_each(LwGuard::detach);
                }
                return needed;
            }
            drop(header);
            let is_done = || !descriptor.state(&cx.cpu).has(BufferState::IO_IN_PROGRESS);
            cx.timed_wait(LockName::BufferIo, || descriptor.io_done.wait_until(&cx.cpu, is_done));
            cx.counters.acquired(LockName::BufferIo);
        }
    }

    /// Applies the `outcome` of this client's I/O to the buffer's state, and wakes those who wait for it.
    ///
    /// Follows `TerminateBufferIO` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "TerminateBufferIO")]
    fn end_io(&self, pin: &Pin<'_, C>, outcome: impl FnOnce(BufferState) -> BufferState) {
        let mut header = pin.handle().lock_header();
        header.state = outcome(header.state).without(BufferState::IO_IN_PROGRESS);
        drop(header);
        match self.io_lock(pin) {
            Some(lock) => lock.release_detached(&self.cx, LockName::BufferIoLock, Mode::Exclusive),
            None => pin.descriptor.io_done.notify(&self.cx.cpu),
        }
    }

    /// The LWLock that is held throughout a buffer's I/O, as up to PostgreSQL 13.
    fn io_lock(&self, pin: &Pin<'_, C>) -> Option<&LwLock> {
        self.pool.io_locks.get(pin.buffer.index()).map(|lock| &lock.0)
    }

    /// Ends the I/O that gives a buffer its contents.
    pub(super) fn end_fill(&self, pin: &Pin<'_, C>, succeeded: bool) {
        if succeeded {
            pin.descriptor.version.end_change(&self.cx.cpu);
        }
        self.end_io(pin, |state| if succeeded { state.with(BufferState::VALID) } else { state });
    }

    /// Reads a mapped buffer's page from its file, unless another client does so first.
    ///
    /// Follows `WaitReadBuffers` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "WaitReadBuffers")]
    #[cold]
    pub(super) fn load<'a>(&'a self, pin: Pin<'a, C>) -> Result<Pin<'a, C>> {
        let file = self.files.get(pin.id().file())?;
        if !self.begin_io(&pin, |state| !state.has(BufferState::VALID)) {
            self.cx.counters.count(Event::BufferHit, 1);
            return Ok(pin);
        }
        self.cx.counters.count(Event::BufferMiss, 1);
        // The read goes to a private copy, as optimistic readers of the buffer's last page may still
        // be reading the frame.
        let mut image = PageImage::ZERO;
        let read = file.read(&self.cx.cpu, pin.id().block(), &mut image);
        if read.is_ok() {
            pin.page_mut().copy_in(0, &image.0);
        }
        self.end_fill(&pin, read.is_ok());
        read.map(|()| pin)
    }

    /// As [`write_back_then`](Self::write_back_then), for any client but one that runs a checkpoint.
    pub(super) fn write_back(&self, pin: &Pin<'_, C>) -> Result<()> {
        self.write_back_then(pin, |file| self.request_sync(file))
    }

    /// Writes a page if it is dirty, after flushing the WAL up to the page's LSN. The file's next pages
    /// go in the same call, as far as `write_combine` allows. The caller holds a `FlushLock`.
    ///
    /// Follows `FlushBuffer` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "FlushBuffer")]
    fn write_back_then(
        &self,
        pin: &Pin<'_, C>,
        request_sync: impl FnOnce(&DataFile),
    ) -> Result<()> {
        let (file, first) = (self.files.get(pin.id().file())?, pin.id().block());
        if !self.begin_io(pin, |state| state.has(BufferState::DIRTY)) {
            return Ok(());
        }
        // A private copy keeps the checksum right while others set hint bits.
        let images = &mut *self.outgoing.borrow_mut();
        let mut copy_out = |place: usize, pin: &Pin<'_, C>| {
            images.resize(images.len().max(place + 1), PageImage::ZERO);
            pin.page_mut().page().copy_out(0, &mut images[place].0);
        };
        let stays_still = cfg!(all(debug_assertions, not(loom)))
            && self.variants.lock.keeps_written_pages_still();
        let before = stays_still.then(|| self.peek_at(pin));
        copy_out(0, pin);
        let next = |place: u32| {
            let page = file.page(Block(first.0.checked_add(place)?));
            let (next, _) = self.pin_if_mapped(page, Usage::None)?;
            let lock = next.lock_for_flush(false)?;
            self.try_begin_idle_write(&next).then(|| copy_out(place as usize, &next))?;
            drop(lock);
            Some(next)
        };
        let others: Vec<_> = (1..self.pool.config.pages_per_write()).map_while(next).collect();

        let images = &mut images[..1 + others.len()];
        self.cx.counters.count(Event::BufferWrite, images.len() as u64);
        let (cpu, log) = (&self.cx.cpu, self.wal.log);
        let needed = images.iter().map(PageImage::lsn).max().filter(|_| file.is_logged());
        let written = needed.map_or(Ok(()), |lsn| log.flush(&self.cx, lsn)).and_then(|()| {
            let staged =
                if self.files.stages(file) { self.stage(file, first, images) } else { Ok(()) };
            staged
                .and_then(|()| file.write_then(cpu, first, images, || request_sync(file)))
                .inspect_err(|cause| log.poison(cpu, cause))
        });
        debug_assert!(
            before.is_none_or(|it| it == self.peek_at(pin)),
            "a page changed during its write"
        );
        let is_clean =
            |state: BufferState| written.is_ok() && !state.has(BufferState::JUST_DIRTIED);
        for pin in std::iter::once(pin).chain(&others) {
            self.end_io(pin, |state| {
                if is_clean(state) { state.without(BufferState::DIRTY) } else { state }
            });
        }
        written
    }

    /// Copies a page for an assertion, unseen by a simulated machine.
    fn peek_at(&self, pin: &Pin<'_, C>) -> Vec<u64> {
        let mut words = vec![0; crate::storage::PAGE_WORDS];
        Page::new(self.pool.frame(pin.buffer), &Native).copy_out(0, &mut words);
        words
    }

    /// Copies consecutive pages to this client's entries in the staging file.
    #[cold]
    fn stage(&self, file: &DataFile, first: Block, images: &mut [PageImage]) -> Result<()> {
        let entries = self.cx.id.index() as u64 * u64::from(self.pool.config.pages_per_write())..;
        entries.zip(first.0..).zip(images).try_for_each(|((entry, block), image)| {
            self.files.stage(&self.cx.cpu, entry, file.page(Block(block)), image)
        })
    }

    /// Reserves the write of a dirty page, if no other client has it pinned.
    fn try_begin_idle_write(&self, pin: &Pin<'_, C>) -> bool {
        let io_lock = self.io_lock(pin).map(|lock| lock.try_acquire(&self.cx, Mode::Exclusive));
        if matches!(io_lock, Some(None)) {
            return false;
        }
        let mut header = pin.handle().lock_header();
        // A client that does I/O holds a pin, so a sole pin also shows that no I/O is in progress.
        let is_due = header.state.has(BufferState::DIRTY) && header.state.pins() == 1;
        if is_due {
            header.state = header.state.with(BufferState::IO_IN_PROGRESS).without(COVERED_BY_WRITE);
            io_lock.into_iter().flatten().for_each(LwGuard::detach);
        }
        is_due
    }

    /// Pins a buffer if its state `is_due`, so that its page can be written.
    ///
    /// Follows `SyncOneBuffer` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "SyncOneBuffer")]
    fn pin_if(&self, buffer: BufferId, is_due: impl Fn(BufferState) -> bool) -> Option<Pin<'_, C>> {
        let mut header = self.handle(buffer).lock_header();
        is_due(header.state).then(|| {
            header.state = header.state.pinned(Usage::None);
            Pin::adopt(self, buffer)
        })
    }

    /// Logs an image of each page whose hints await one, and marks the page dirty. A checkpoint does
    /// so before it sets its redo pointer, so that one flush covers all the images.
    pub fn keep_hints(&self) {
        if self.wal.log.hint_images() != HintImages::AtCheckpoint {
            return;
        }
        let is_due =
            |state: BufferState| state.has(BufferState::HINTED) && !state.has(BufferState::DIRTY);
        for buffer in (0..self.pool.buffers()).map(BufferId::new) {
            if is_due(self.pool.descriptor(buffer).state(&self.cx.cpu))
                && let Some(pin) = self.pin_if(buffer, is_due)
            {
                let _lock = pin.lock_for_flush(true);
                self.log_hinted_page(&pin);
            }
        }
    }

    /// Writes every page that is dirty now, without a pause.
    pub fn write_all(&self) -> Result<()> {
        self.write_all_paced(|_| ())
    }

    /// Writes every page that is dirty now, in the order of the files, for a checkpoint. Between
    /// pages it calls `pace` with the share that is done, and holds no pin or lock meanwhile.
    ///
    /// Follows `BufferSync` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "BufferSync")]
    pub fn write_all_paced(&self, mut pace: impl FnMut(f64)) -> Result<()> {
        let cpu = &self.cx.cpu;
        let page_in = |buffer| self.pool.descriptor(buffer).page.get(cpu).0;
        let if_dirty = |buffer| {
            let header = self.handle(buffer).lock_header();
            header.state.has(BufferState::DIRTY).then(|| (page_in(buffer), buffer))
        };
        let mut dirty: Vec<_> =
            (0..self.pool.buffers()).map(BufferId::new).filter_map(if_dirty).collect();
        dirty.sort_unstable_by_key(|&(page, _)| page);
        for (done, &(page, buffer)) in dirty.iter().enumerate() {
            if done > 0 {
                pace(done as f64 / dirty.len() as f64);
            }
            // A page that has left its buffer was written when it was evicted.
            let is_due =
                |state: BufferState| state.has(BufferState::DIRTY) && page_in(buffer) == page;
            if let Some(pin) = self.pin_if(buffer, is_due) {
                let _lock = pin.lock_for_flush(true);
                self.write_back_then(&pin, |file| file.mark_unsynced(cpu))?;
            }
        }
        Ok(())
    }

    /// Runs one round of the background writer, and returns the number of pages written. It writes the
    /// next victims, looking twice as far ahead of the clock hand as the hand moved in the last round.
    ///
    /// Follows `BgBufferSync` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "BgBufferSync")]
    pub fn clean_ahead(&self) -> Result<u32> {
        const MOST_WRITES: u32 = 100;
        let is_due =
            |state: BufferState| state.has(BufferState::DIRTY) && state.pins() + state.usage() == 0;
        let (hand, buffers) = (self.pool.eviction.hand(self), self.pool.buffers() as u64);
        let reach = (2 * (hand - self.last_hand.replace(hand))).min(buffers);
        let mut writes = 0;
        for steps in 0..reach {
            let buffer = BufferId::new(
                (self.pool.eviction.ahead(&self.cx.cpu, hand, steps) % buffers) as usize,
            );
            if is_due(self.pool.descriptor(buffer).state(&self.cx.cpu))
                && let Some(pin) = self.pin_if(buffer, is_due)
            {
                let _lock = pin.lock_for_flush(true);
                self.write_back(&pin)?;
                writes += 1;
            }
            if writes == MOST_WRITES {
                break;
            }
        }
        Ok(writes)
    }
}
