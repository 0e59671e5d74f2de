//! The shared buffer pool.
//!
//! # Invariants
//!
//! 1. A [`Pin`] keeps a buffer's page in place. Only a client that holds the sole pin may take the
//!    page away, and only if it is clean.
//! 2. A page's contents change under an [`Exclusive`] content lock, and only through
//!    [`BufferClient::modify`]. Hint bits alone may be set under a shared content lock.
//! 3. A buffer's version is odd while its contents change, and from the loss of one page until the
//!    next is valid. So an optimistic reader that finds the right tag inside an unchanged, even
//!    version has read that page whole.
//! 4. Readers copy out, and keep nothing that points into a page. So moving tuples needs no
//!    cleanup lock, only the exclusive content lock.
//! 5. A page is in the mapping before its data has been read. Whoever pins it then either does the
//!    read or waits for it.
//! 6. A page of a logged file is written only after the log up to its position. While it is dirty,
//!    the log that recovery would read can rebuild it from zeros, unless the settings forgo images.
//! 7. A failed write poisons the log.
//!
//! # Lock order
//!
//! Content locks, then one mapping partition, then the clock's lock, then a buffer header. A
//! victim's content lock is only tried, as the client that evicts it may hold other content locks.
//! A buffer's I/O, with its I/O lock if it has one, comes after content locks and before the header.
//! The WAL's locks come after content locks, and after a buffer's I/O.

mod allocate;
mod change;
mod client;
mod content_lock;
mod descriptor;
mod direct;
mod eviction;
mod guards;
mod io;
#[cfg(all(test, loom))]
mod loom_tests;
mod mapping;
mod pin;
#[cfg(all(test, not(loom)))]
mod replay_tests;
mod ring;
mod scan_pin;
mod sync_requests;
#[cfg(all(test, not(loom)))]
mod tests;

use latchlab_cpu::{Arena, RegionName, SharedSlice};

pub use change::PageEdit;
pub use client::{BufferClient, Stop};
pub use content_lock::BufferLockKind;
pub use direct::Direct;
pub use eviction::EvictionKind;
pub use guards::{Exclusive, Hints, Pin};
pub use mapping::MappingKind;
pub use pin::PinKind;
pub use ring::Ring;
pub use scan_pin::ScanPin;

use crate::storage::{Frame, PageId};
use crate::sync::{LockName, LwLock};
use descriptor::{BufferId, Descriptor, IoLock, LockLine};

/// The fewest buffers that each active client needs, so that all can pin what they must.
pub const MIN_BUFFERS_PER_CLIENT: usize = 16;

/// The sizes and variants of a [`BufferPool`].
#[derive(Clone, Copy)]
pub struct BufferConfig {
    pub buffers: usize,
    pub active_clients: usize,
    /// A power of two.
    pub partitions: usize,
    pub mapping: MappingKind,
    pub pin: PinKind,
    pub lock: BufferLockKind,
    pub eviction: EvictionKind,
    /// The most pages in one write. At least 1.
    pub write_combine: u32,
    /// Whether clients queue their sync requests for the checkpointer.
    pub queues_syncs: bool,
    /// Whether the client that does a buffer's I/O holds an LWLock, on which others wait.
    pub io_locks: bool,
}

#[cfg(test)]
impl BufferConfig {
    /// A small pool with PostgreSQL 18's variants.
    const FOR_TESTS: Self = Self {
        buffers: 16,
        active_clients: 1,
        partitions: 4,
        mapping: MappingKind::Partitioned,
        pin: PinKind::Cas,
        lock: BufferLockKind::ContentLwLock,
        eviction: EvictionKind::AtomicClock,
        write_combine: 1,
        queues_syncs: false,
        io_locks: false,
    };
}

pub struct BufferPool {
    config: BufferConfig,
    frames: SharedSlice<Frame>,
    descriptors: SharedSlice<Descriptor>,
    /// Empty, unless these locks stand in for those in the descriptors.
    content_locks: SharedSlice<LockLine>,
    /// Empty, unless `config.io_locks` is set.
    io_locks: SharedSlice<IoLock>,
    mapping: mapping::Mapping,
    eviction: eviction::Eviction,
    sync_queue: Option<sync_requests::SyncQueue>,
}

impl BufferPool {
    pub fn new(arena: &mut Arena, config: BufferConfig) -> Self {
        let locks_apart = if config.pin.keeps_content_locks_apart() && config.lock.uses_lwlocks() {
            config.buffers
        } else {
            0
        };
        Self {
            config,
            frames: arena.per_buffer(RegionName::Buffers.label("buffer"), config.buffers, |_| {
                Frame::default()
            }),
            descriptors: arena.per_buffer(Descriptor::label(), config.buffers, |index| {
                Descriptor::new(index, config.buffers)
            }),
            content_locks: arena.per_buffer(
                RegionName::Descriptors.label(LockName::BufferContent.as_str()),
                locks_apart,
                |_| LockLine(LwLock::new(LockName::BufferContent, ())),
            ),
            io_locks: arena.per_buffer(
                RegionName::Descriptors.label(LockName::BufferIoLock.as_str()),
                if config.io_locks { config.buffers } else { 0 },
                |_| IoLock(LwLock::new(LockName::BufferIoLock, ())),
            ),
            mapping: mapping::Mapping::new(config.mapping, arena, config),
            eviction: eviction::Eviction::new(config.eviction, arena, config),
            sync_queue: config
                .queues_syncs
                .then(|| sync_requests::SyncQueue::new(arena, config.buffers)),
        }
    }

    pub fn buffers(&self) -> usize {
        self.config.buffers
    }

    /// The page in a buffer, for reports.
    pub fn page_in(&self, buffer: usize) -> PageId {
        self.descriptors[buffer].page.peek()
    }

    #[inline(always)]
    fn descriptor(&self, buffer: BufferId) -> &Descriptor {
        &self.descriptors[buffer.index()]
    }

    #[inline(always)]
    fn frame(&self, buffer: BufferId) -> &Frame {
        &self.frames[buffer.index()]
    }
}
