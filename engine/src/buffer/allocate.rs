//! Giving buffers to pages and taking them away, in the order of PostgreSQL 16 and later: the old
//! page leaves the mapping before the new one enters, so only one partition is locked at a time.

use latchlab_cpu::Cpu;

use super::client::BufferClient;
use super::descriptor::{BufferId, BufferState, Usage};
use super::guards::Pin;
use super::ring::Ring;
use super::{BufferConfig, MIN_BUFFERS_PER_CLIENT};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::{Block, FileId, PageId};
use crate::sync::SpinDelay;

/// The checkpointer, the background writer and vacuum.
const WRITING_WORKERS: usize = 3;

impl BufferConfig {
    /// How many buffers one write may pin. All who write at once, the workers too, take at most a
    /// quarter of the pool.
    pub(super) fn pages_per_write(&self) -> u32 {
        let writers = self.active_clients + WRITING_WORKERS;
        self.write_combine.min((self.buffers / 4 / writers) as u32).max(1)
    }

    fn spare_pins(&self) -> u32 {
        let writers = self.active_clients + WRITING_WORKERS;
        let for_writes = (self.pages_per_write() as usize - 1) * writers;
        let share = (self.buffers - for_writes) / self.active_clients;
        share.saturating_sub(MIN_BUFFERS_PER_CLIENT / 2).max(1) as u32
    }
}

/// Buffers that have been emptied and zeroed, to become a file's next pages.
pub struct Blank<'a, C: Cpu>(Vec<Pin<'a, C>>);

impl<C: Cpu> BufferClient<'_, C> {
    /// Pins a buffer that holds no page, evicting a page if need be. No other client can take it.
    ///
    /// Follows `GetVictimBuffer` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "GetVictimBuffer")]
    pub(super) fn get_victim_buffer(&self, ring: Option<&Ring>) -> Result<Pin<'_, C>> {
        loop {
            let reused =
                ring.and_then(Ring::advance).and_then(|buffer| self.claim(buffer, Usage::Once));
            if let (Some(ring), Some(reused)) = (ring, &reused)
                && ring.avoids_wal_flush
                && self.needs_wal_flush(reused)
            {
                ring.keep(BufferId::NONE);
                continue;
            }
            let victim = reused.or_else(|| self.pool.eviction.claim(self)).ok_or_else(|| {
                Error::new(ErrorKind::Resources, "every buffer is pinned; raise shared_buffers")
            })?;
            if let Some(ring) = ring {
                ring.keep(victim.buffer);
            }
            if self.evict(&victim)? {
                victim.descriptor.version.begin_change(&self.cx.cpu);
                return Ok(victim);
            }
        }
    }

    /// Whether writing a victim's page would have to flush the WAL first. A bulk read leaves such a
    /// buffer to the clock sweep.
    ///
    /// Follows `StrategyRejectBuffer` in `storage/buffer/freelist.c`.
    #[doc(alias = "StrategyRejectBuffer")]
    fn needs_wal_flush(&self, victim: &Pin<'_, C>) -> bool {
        let cpu = &self.cx.cpu;
        victim.descriptor.state(cpu).has(BufferState::DIRTY)
            && victim.unlocked_page().lsn() > self.wal.log.flushed(cpu)
    }

    /// Pins a buffer as a victim, if it has no pin and its usage count is at most `usage`.
    pub(super) fn claim(&self, buffer: BufferId, usage: Usage) -> Option<Pin<'_, C>> {
        let mut header = self.handle(buffer).lock_header();
        (header.state.pins() == 0 && header.state.usage() <= usage as u64).then(|| {
            header.state = header.state.pinned(Usage::None);
            Pin::adopt(self, buffer)
        })
    }

    /// Writes a victim's page out if it is dirty, and removes it from the mapping. Returns false if
    /// another client has pinned, locked or dirtied the page meanwhile.
    ///
    /// Follows `InvalidateVictimBuffer` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "InvalidateVictimBuffer")]
    fn evict(&self, victim: &Pin<'_, C>) -> Result<bool> {
        let state = victim.descriptor.state(&self.cx.cpu);
        if state.has(BufferState::DIRTY) {
            let Some(_lock) = victim.lock_for_flush(false) else {
                return Ok(false);
            };
            self.write_back(victim)?;
        }
        let is_idle = |state: BufferState| state.pins() == 1 && !state.has(BufferState::DIRTY);
        Ok(!state.has(BufferState::MAPPED) || self.unmap_if(victim.buffer, victim.id(), is_idle))
    }

    /// Takes `page` out of `buffer` and the mapping, if the buffer still holds it and its state is
    /// `allowed`.
    fn unmap_if(
        &self,
        buffer: BufferId,
        page: PageId,
        allowed: impl FnOnce(BufferState) -> bool,
    ) -> bool {
        let (mapping, descriptor) = (&self.pool.mapping, self.pool.descriptor(buffer));
        let partition = mapping.lock(&self.cx, page);
        let header = self.handle(buffer).lock_header();
        let unmapped = descriptor.page.get(&self.cx.cpu) == page && allowed(header.state);
        if unmapped {
            header.unmap();
            mapping.remove(&self.cx.cpu, &partition, page, buffer);
        }
        unmapped
    }

    /// Maps `page` to an empty buffer, or pins the one that another client has mapped it to first.
    pub(super) fn install<'a>(&'a self, page: PageId, empty: Pin<'a, C>) -> Pin<'a, C> {
        let mapping = &self.pool.mapping;
        let partition = mapping.lock(&self.cx, page);
        if let Some(existing) = mapping.find(&self.cx.cpu, &self.pool.descriptors, &partition, page)
        {
            let (pin, _) = self.pin_buffer(existing, Usage::Once);
            drop(partition);
            let unused = empty.buffer;
            drop(empty);
            self.pool.eviction.give_back(self, unused);
            return pin;
        }
        empty.handle().lock_header().map(page);
        mapping.insert(&self.cx.cpu, &partition, page, empty.buffer);
        empty
    }

    /// How many buffers a client may pin at once to extend a relation, so that others keep their share.
    ///
    /// Follows `LimitAdditionalPins` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "LimitAdditionalPins")]
    pub fn spare_pins(&self) -> u32 {
        self.pool.config.spare_pins()
    }

    /// Gets `count` victim buffers and zeroes them. This is the slow half of an extension, as it may
    /// write other pages out.
    pub fn blank_buffers(&self, count: u32, ring: Option<&Ring>) -> Result<Blank<'_, C>> {
        let blank = |_| self.get_victim_buffer(ring).inspect(|pin| pin.page_mut().clear());
        (0..count).map(blank).collect::<Result<_>>().map(Blank)
    }

    /// Grows `file` by the blank pages, and returns the first of them. The caller holds the relation's
    /// extension lock, which `unlock` releases as soon as the file has grown.
    ///
    /// Follows `ExtendBufferedRelShared` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "ExtendBufferedRelShared")]
    pub fn append<'a>(
        &'a self,
        file: FileId,
        Blank(blank): Blank<'a, C>,
        unlock: impl FnOnce(),
    ) -> Result<Pin<'a, C>> {
        let file = self.files.get(file)?;
        let first = file.blocks(&self.cx.cpu);
        let mut pages = Vec::with_capacity(blank.len());
        for (block, empty) in (first..u32::MAX).zip(blank) {
            let zeroed = empty.buffer;
            let pin = self.install(file.page(Block(block)), empty);
            let filling = self.begin_io(&pin, |state| !state.has(BufferState::VALID));
            // An extension that failed has left its mapping behind.
            if filling && pin.buffer != zeroed {
                pin.page_mut().clear();
            }
            pages.push((pin, filling));
        }
        let count = pages.len() as u32;
        let grown = file
            .grow_then(&self.cx.cpu, count, || self.request_sync(file))
            .inspect_err(|cause| self.wal.log.poison(&self.cx.cpu, cause));
        unlock();
        for (pin, _) in pages.iter().filter(|(_, filling)| *filling) {
            self.end_fill(pin, grown.is_ok());
        }
        grown?;
        let first = pages
            .into_iter()
            .next()
            .ok_or_else(|| Error::invalid("an extension needs at least one page"))?;
        Ok(first.0)
    }

    /// Forgets the pages of files that no client can reach any more, dirty or not.
    ///
    /// Follows `DropRelationsAllBuffers` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "DropRelationsAllBuffers")]
    pub fn discard(&self, is_gone: impl Fn(FileId) -> bool) {
        for (index, descriptor) in self.pool.descriptors.iter().enumerate() {
            let (buffer, page) = (BufferId::new(index), descriptor.page.get(&self.cx.cpu));
            if page == PageId::NONE || !is_gone(page.file()) {
                continue;
            }
            // A client that is writing the page out still pins it.
            let mut delay = SpinDelay::new(&self.cx);
            while descriptor.page.get(&self.cx.cpu) == page {
                if self.unmap_if(buffer, page, |state| state.pins() == 0) {
                    self.pool.eviction.give_back(self, buffer);
                } else {
                    delay.spin();
                }
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn extensions_and_combined_writes_cannot_pin_the_whole_pool() {
        for active_clients in [1, 2, 3, 24, 1000] {
            for each in [MIN_BUFFERS_PER_CLIENT, 17, 64, 200, 10_000] {
                let config = BufferConfig {
                    buffers: each * active_clients,
                    active_clients,
                    write_combine: 32,
                    ..BufferConfig::FOR_TESTS
                };
                // The first page of an extension's write is one of those that it extends by.
                let writing = config.pages_per_write() as usize;
                let by_clients = active_clients * (config.spare_pins() as usize + writing - 1);
                let pinned = by_clients + WRITING_WORKERS * writing;
                assert!(
                    pinned + active_clients * 4 <= config.buffers,
                    "{active_clients} clients pin {pinned} of {} buffers",
                    config.buffers
                );
            }
        }
    }
}
