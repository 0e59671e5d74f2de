//! Reading and writing buffers. One client at a time does a buffer's I/O; others wait, then look
//! again, since it may have failed.

use latchlab_cpu::Cpu;

use super::client::BufferClient;
use super::descriptor::{BufferId, State, Usage};
use super::guards::Pin;
use crate::error::Result;
use crate::storage::{Block, PageImage};
use crate::sync::{Event, LockName, Mode};

impl<C: Cpu> BufferClient<'_, C> {
    /// Claims the buffer's I/O, if `is_needed` once any other has ended.
    pub(super) fn begin_io(&self, pin: &Pin<'_, C>, is_needed: impl Fn(State) -> bool) -> bool {
        let (cx, descriptor) = (&self.cx, pin.descriptor);
        loop {
            let mut header = descriptor.lock_header(cx);
            if !header.state.has(State::IO_IN_PROGRESS) {
                let needed = is_needed(header.state);
                if needed {
                    header.state =
                        header.state.with(State::IO_IN_PROGRESS).without(State::JUST_DIRTIED);
                }
                return needed;
            }
            drop(header);
            let is_done = || !descriptor.state(&cx.cpu).has(State::IO_IN_PROGRESS);
            cx.timed_wait(LockName::BufferIo, || descriptor.io_done.wait_until(&cx.cpu, is_done));
            cx.counters.acquired(LockName::BufferIo);
        }
    }

    fn end_io(&self, pin: &Pin<'_, C>, outcome: impl FnOnce(State) -> State) {
        let mut header = pin.descriptor.lock_header(&self.cx);
        header.state = outcome(header.state).without(State::IO_IN_PROGRESS);
        drop(header);
        pin.descriptor.io_done.notify(&self.cx.cpu);
    }

    /// Ends the I/O that gives a buffer its contents.
    pub(super) fn end_fill(&self, pin: &Pin<'_, C>, succeeded: bool) {
        if succeeded {
            pin.descriptor.version.end_change(&self.cx.cpu);
        }
        self.end_io(pin, |state| if succeeded { state.with(State::VALID) } else { state });
    }

    /// Makes a mapped buffer valid.
    #[cold]
    pub(super) fn load<'a>(&'a self, pin: Pin<'a, C>) -> Result<Pin<'a, C>> {
        let file = self.files.get(pin.id().file())?;
        if !self.begin_io(&pin, |state| !state.has(State::VALID)) {
            self.cx.counters.count(Event::BufferHit, 1);
            return Ok(pin);
        }
        self.cx.counters.count(Event::BufferMiss, 1);
        // Through a private copy, as optimistic readers of the last page may still be in the frame.
        let mut image = PageImage::ZERO;
        let read = file.read(&self.cx.cpu, pin.id().block(), &mut image);
        if read.is_ok() {
            pin.page_mut().copy_in(0, &image.0);
        }
        self.end_fill(&pin, read.is_ok());
        read.map(|()| pin)
    }

    /// Writes a page if it is dirty, and with it as many of the next as `write_combine` allows. The
    /// caller holds a latch.
    pub(super) fn write_back(&self, pin: &Pin<'_, C>) -> Result<()> {
        let (file, first) = (self.files.get(pin.id().file())?, pin.id().block());
        if !self.begin_io(pin, |state| state.has(State::DIRTY)) {
            return Ok(());
        }
        // A private copy keeps the checksum right while others set hint bits.
        let images = &mut *self.outgoing.borrow_mut();
        let mut copy_out = |place: usize, pin: &Pin<'_, C>| {
            images.resize(images.len().max(place + 1), PageImage::ZERO);
            pin.page_mut().page().copy_out(0, &mut images[place].0);
        };
        copy_out(0, pin);
        let next = |place: u32| {
            let next = self
                .pool
                .mapping
                .pin(self, file.page(Block(first.0.checked_add(place)?)), Usage::None)?
                .0;
            let latch = next.latch().try_acquire(&self.cx, Mode::Shared)?;
            self.try_begin_idle_write(&next).then(|| copy_out(place as usize, &next))?;
            drop(latch);
            Some(next)
        };
        let others: Vec<_> = (1..self.pool.config.pages_per_write()).map_while(next).collect();

        let images = &mut images[..1 + others.len()];
        self.cx.counters.count(Event::BufferWrite, images.len() as u64);
        let (cpu, log) = (&self.cx.cpu, self.wal.log);
        let needed = images.iter().map(PageImage::lsn).max().filter(|_| file.is_logged());
        let written = needed.map_or(Ok(()), |lsn| log.flush(&self.cx, lsn)).and_then(|()| {
            file.write(cpu, first, images).inspect_err(|cause| log.poison(cpu, cause))
        });
        let is_clean = |state: State| written.is_ok() && !state.has(State::JUST_DIRTIED);
        for pin in std::iter::once(pin).chain(&others) {
            self.end_io(
                pin,
                |state| if is_clean(state) { state.without(State::DIRTY) } else { state },
            );
        }
        written
    }

    /// Claims the I/O of a dirty page that nobody else is using.
    fn try_begin_idle_write(&self, pin: &Pin<'_, C>) -> bool {
        let mut header = pin.descriptor.lock_header(&self.cx);
        // Whoever does I/O holds a pin.
        let is_due = header.state.has(State::DIRTY) && header.state.pins() == 1;
        if is_due {
            header.state = header.state.with(State::IO_IN_PROGRESS).without(State::JUST_DIRTIED);
        }
        is_due
    }

    /// Writes a buffer's page if its state `is_due`, and says whether it was.
    fn write_if(&self, buffer: BufferId, is_due: impl Fn(State) -> bool) -> Result<bool> {
        let mut header = self.pool.descriptor(buffer).lock_header(&self.cx);
        if !is_due(header.state) {
            return Ok(false);
        }
        header.state = header.state.pinned(Usage::None);
        drop(header);
        let pin = Pin::adopt(self, buffer);
        pin.shared(|_, _| self.write_back(&pin)).map(|()| true)
    }

    /// Writes every page that is dirty now.
    pub fn write_all(&self) -> Result<()> {
        for buffer in (0..self.pool.buffers()).map(BufferId::new) {
            self.write_if(buffer, |state| state.has(State::DIRTY))?;
        }
        Ok(())
    }

    /// One round of the background writer, which returns the pages written. It cleans the next
    /// victims, looking twice as far ahead of the clock's hand as that has moved since last time.
    pub fn clean_ahead(&self) -> Result<u32> {
        const MOST_WRITES: u32 = 100;
        let is_due = |state: State| state.has(State::DIRTY) && state.pins() + state.usage() == 0;
        let (hand, buffers) = (self.pool.eviction.hand(self), self.pool.buffers() as u64);
        let reach = (2 * (hand - self.last_hand.replace(hand))).min(buffers);
        let mut writes = 0;
        for steps in 0..reach {
            let buffer = BufferId::new(
                (self.pool.eviction.ahead(&self.cx.cpu, hand, steps) % buffers) as usize,
            );
            if is_due(self.pool.descriptor(buffer).state(&self.cx.cpu)) {
                writes += u32::from(self.write_if(buffer, is_due)?);
            }
            if writes == MOST_WRITES {
                break;
            }
        }
        Ok(writes)
    }
}
