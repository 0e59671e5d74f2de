//! The write-ahead log (WAL): a ring buffer in memory, in front of a ring in one file. [`streams`]
//! has another design, with the same records and none of the buffer and its locks.
//!
//! # Format
//!
//! The byte at LSN `p` lies at offset `p % ring_bytes`. A record is whole little-endian words,
//! and follows the previous record with no gap.
//!
//! | Word | Bits | Holds |
//! |---|---|---|
//! | 0 | 0-27 | The record's length in words, this one included |
//! | 0 | 28-30 | Its kind |
//! | 0 | 31 | Whether it has a link |
//! | 0 | 32-63 | The CRC32C of these words: bits 0-31, the body's CRC32C, the record's LSN, the epoch, and any link |
//! | 1 | | If it has one, the link: one more than the previous record's LSN, or its own if it is the first since an opening |
//! | The rest | | The body |
//!
//! | Kind | Body |
//! |---|---|
//! | 1, pages | Changes to one or more pages, as laid out in [`pages`] |
//! | 2, commit | The top-level xid, then the xids of its subtransactions |
//! | 3, new xids | The first xid assigned on a clog page |
//! | 4, truncate | File ids, one to a word |
//! | 5, multixact | The id, the offset, then each member: its xid above 3 bits of status |
//! | 6, abort | As for a commit, but the first xid may be a subtransaction's |
//! | 7, sequence | A table's id, a serial's column number, and the last value reserved |
//!
//! The WAL ends at the first record that fails its checksum. Because the checksum covers the LSN, a
//! record from an earlier lap of the ring fails it. Because it covers the epoch, which changes each
//! time the database opens, so does a record that survived behind a torn one in an earlier crash.
//!
//! # Invariants
//!
//! 1. `recycled <= redo <= reserved <= recycled + ring_bytes`, and `flushed <= written <= reserved`.
//! 2. A client holds an insertion lock from before its reservation until its copy is complete.
//! 3. Each byte of WAL is written to the file once, in order.
//! 4. With `full_page_writes`, a page's first record after the redo pointer rebuilds the page from
//!    zeros, so replay reads no page that a crash may have torn. Replay applies any other record
//!    only to a page whose LSN is older, because applying one twice could damage the page.
//! 5. Once the WAL is poisoned, no flush succeeds. So no commit is acknowledged, and no logged page
//!    is written.
//!
//! # Lock order
//!
//! Content locks, then insertion locks in ascending order, then `WALBufMapping` or `WALWrite`, then
//! a spinlock. The holder of either LWLock waits for no unfinished copy, because an inserter may
//! need that lock.

mod client;
mod failure;
mod file;
mod flush;
mod insert;
#[cfg(all(test, loom))]
mod loom_tests;
mod mapping;
#[cfg(all(test, loom))]
pub mod model;
mod own_flush;
mod pages;
mod progress;
mod reader;
mod record;
mod reserve;
mod space;
mod stream_reader;
#[cfg(all(test, not(loom)))]
mod stream_tests;
mod streams;
#[cfg(all(test, not(loom)))]
pub mod testing;
#[cfg(all(test, not(loom)))]
mod tests;
mod writer;

use std::ops::Range;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use latchlab_cpu::Ordering::{Acquire, Release};
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, SharedSlice, Word, fields};

pub use client::WalClient;
pub use file::LogFile;
pub use pages::{Changes, PageChange, PagesRecord};
pub use progress::ProgressKind;
pub use reader::LogReader;
pub use record::{MultiXactRecord, Record};
pub use reserve::ReserveKind;
pub use stream_reader::StreamReader;
pub use streams::{StreamConfig, StreamLayout, StreamsKind};
pub use writer::WalWriter;

use crate::error::Result;
use crate::storage::{Frame, Lsn, PAGE_BYTES, PAGE_WORDS};
use crate::sync::{Context, Latch, LockName, LwLock};

const WORD_BYTES: u64 = 8;
/// How many LSNs one page of the WAL buffer holds.
const PAGE_LSNS: u64 = PAGE_BYTES as u64;

/// When the WAL gets a full-page image of a page that only hint bits have changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HintImages {
    /// The client that sets the hint logs the image, as in PostgreSQL with checksums.
    AtOnce,
    /// The next checkpoint logs the image. Until then the page counts as clean.
    AtCheckpoint,
    /// The page is written with no image, as in PostgreSQL without checksums.
    Never,
}

/// The sizes and variants of a [`Wal`].
#[derive(Clone, Copy)]
pub struct WalConfig {
    /// `None` if all clients share one stream.
    pub streams: Option<StreamConfig>,
    pub insert_locks: usize,
    pub reserve: ReserveKind,
    pub progress: ProgressKind,
    /// The size of the WAL buffer, which is rounded up to whole pages.
    pub buffer_bytes: usize,
    /// The size of the ring in the file: a whole number of words.
    pub ring_bytes: u64,
    /// Whether full-page images are compressed.
    pub compresses: bool,
    pub full_page_writes: bool,
    pub hint_images: HintImages,
    /// How long a committer waits before it flushes, if `commit_siblings` others are active.
    pub commit_delay: Duration,
    pub commit_siblings: usize,
    pub fsync: bool,
}

impl WalConfig {
    /// The default size of the WAL buffer for a pool of `buffers` pages.
    ///
    /// Follows `XLOGChooseNumBuffers` in `access/transam/xlog.c`.
    #[doc(alias = "XLOGChooseNumBuffers")]
    pub fn buffer_bytes_for(buffers: usize) -> usize {
        (buffers / 32 * PAGE_BYTES).clamp(64 << 10, 16 << 20)
    }

    /// How many bytes of WAL move the gauge once: a power of two, and a small part of the ring.
    #[inline(always)]
    fn gauge_step(&self) -> u64 {
        (self.ring_bytes / 128).next_power_of_two()
    }
}

/// The fields that every insertion reads, and that seldom change.
#[derive(Default)]
struct WalControl {
    started: Word<bool>,
    poisoned: Word<bool>,
    epoch: Word<u32>,
    /// The redo pointer of the latest checkpoint to begin. It changes under all the insertion
    /// locks.
    redo: Word<Lsn>,
    /// The LSN at which recovery would begin. It too changes under all the insertion locks.
    recycled: Word<Lsn>,
    /// The insert LSN, behind by at most one [step](WalConfig::gauge_step). Reading it needs no lock.
    gauge: Word<u64>,
    /// The LSN up to which the next write should go. It changes under `info_lck`, at every page and
    /// every write. PostgreSQL too has it on the cache line of the redo pointer.
    write_request: Word<Lsn>,
}

/// The WAL's shared memory.
pub struct Wal {
    config: WalConfig,
    control: Shared<WalControl>,
    reservation: reserve::Reservation,
    insert_locks: SharedSlice<CachePadded<LwLock<insert::InsertProgress>>>,
    write_state: Shared<flush::WriteState>,
    /// Whether a flush needs none of `info_lck`, `logInsertResult` and `commit_delay`.
    flushes_plainly: bool,
    info: Shared<progress::WalInfo>,
    writer_latch: Shared<Latch>,
    /// `None` under `wal_progress=lock-free`, unless `wal_reserve` needs zeroed pages.
    mapping: Option<mapping::PageMapping>,
    buffer: SharedSlice<Frame>,
    failure: failure::PoisonCause,
    streams: Option<streams::Streams>,
    ring: file::Ring,
    /// How much more of the ring than the gauge shows a record may need, besides its own length.
    slack: u64,
}

impl Wal {
    pub fn new(arena: &mut Arena, config: WalConfig) -> Self {
        let pages = config.buffer_bytes.div_ceil(PAGE_BYTES);
        let is_lock_free = config.progress == ProgressKind::LockFree;
        let streams = config.streams.map(|it| streams::Streams::new(arena, it, config.ring_bytes));
        let whole_file = file::Ring { start: 0, bytes: config.ring_bytes };
        Self {
            config,
            ring: streams.as_ref().map_or(whole_file, |streams| streams.ring),
            slack: config.streams.map_or(config.gauge_step(), |it| 2 * it.layout.extent_bytes),
            streams,
            control: arena.one(
                RegionName::Wal.label("WAL control").unrelated_fields(fields!(WalControl {
                    started,
                    poisoned,
                    epoch,
                    redo,
                    recycled,
                    gauge,
                    write_request
                })),
                WalControl::default,
            ),
            reservation: reserve::Reservation::new(config.reserve, arena, ()),
            insert_locks: arena.slice(
                RegionName::Wal.label(LockName::WalInsert.as_str()),
                config.insert_locks,
                |_| insert::InsertProgress::lock().into(),
            ),
            write_state: arena.one(flush::WriteState::label(), flush::WriteState::new),
            flushes_plainly: is_lock_free && config.commit_delay.is_zero(),
            info: arena.one(progress::WalInfo::label(), progress::WalInfo::default),
            writer_latch: arena.one(RegionName::Wal.label("WAL writer's latch"), Latch::default),
            mapping: (!is_lock_free || config.reserve.needs_zeroed_buffer())
                .then(|| mapping::PageMapping::new(arena, pages)),
            buffer: arena.defaults(RegionName::Wal.label("WAL buffer"), pages),
            failure: failure::PoisonCause::default(),
        }
    }

    #[inline(always)]
    fn buffer_bytes(&self) -> u64 {
        size_of_val(&*self.buffer) as u64
    }

    /// The page of the WAL buffer, and the word in that page, for the LSN `at`.
    #[inline(always)]
    fn place_of(&self, at: u64) -> (&Frame, usize) {
        let word = (at / WORD_BYTES) as usize;
        (&self.buffer[word / PAGE_WORDS % self.buffer.len()], word % PAGE_WORDS)
    }

    /// Splits `words` words from the LSN `at` at the page boundaries of the WAL buffer. Yields each
    /// piece's page, its first word in that page, and its range among the `words`.
    #[inline(always)]
    fn pieces(&self, at: u64, words: usize) -> impl Iterator<Item = (&Frame, usize, Range<usize>)> {
        let mut done = 0;
        std::iter::from_fn(move || {
            (done < words).then(|| {
                let (frame, start) = self.place_of(at + done as u64 * WORD_BYTES);
                let piece = done..words.min(done + PAGE_WORDS - start);
                done = piece.end;
                (frame, start, piece)
            })
        })
    }
}

/// A database's WAL: its shared memory and its file.
#[derive(Clone, Copy)]
pub struct Log<'db> {
    pub wal: &'db Wal,
    pub file: &'db LogFile,
}

impl Log<'_> {
    /// Opens the WAL for insertions at `end`, which becomes the redo pointer. Until then, the WAL
    /// accepts no record and counts as flushed, which suits recovery. No other client may be using
    /// the WAL.
    pub fn start_at<C: Cpu>(self, cx: &Context<'_, C>, end: Lsn, epoch: u32) -> Result<()> {
        let (cpu, control) = (&cx.cpu, &*self.wal.control);
        self.wal.write_state.start_at(cpu, end, self.file.bytes()?);
        self.wal.reservation.start_at(self, cx, end);
        if let Some(mapping) = &self.wal.mapping {
            self.map_first_pages(cpu, mapping, end);
        }
        self.wal.info.flush_request.set(cpu, end);
        control.epoch.set(cpu, epoch);
        control.redo.set(cpu, end);
        control.recycled.set(cpu, end);
        let first_run =
            self.wal.streams.as_ref().map(|streams| streams.start_at(self, cpu, end, epoch));
        control.gauge.set(cpu, first_run.unwrap_or(Ok(end.0))?);
        if self.flushes_on_insertion() {
            self.wal.write_state.count_all_as_flushed(cpu);
        }
        control.started.store(cpu, true, Release);
        Ok(())
    }

    /// Whether every record is as durable as it will ever be, once it has been inserted.
    #[inline(always)]
    pub fn flushes_on_insertion(self) -> bool {
        self.wal.streams.is_some() && !self.wal.config.fsync
    }

    /// How the WAL's file is laid out, if each client has a stream.
    pub fn stream_layout(self) -> Option<StreamLayout> {
        self.wal.config.streams.map(|streams| streams.layout)
    }

    /// The insert LSN: the end of the last record whose space has been reserved. Every later record
    /// has a higher LSN.
    ///
    /// Follows `GetXLogInsertRecPtr` in `access/transam/xlog.c`.
    #[doc(alias = "GetXLogInsertRecPtr")]
    pub fn inserted<C: Cpu>(self, cx: &Context<'_, C>) -> Lsn {
        match &self.wal.streams {
            Some(streams) => streams.floor(&cx.cpu),
            None => self.wal.reservation.end(cx, || self.wal.limit(&cx.cpu)),
        }
    }

    /// The redo pointer of the latest checkpoint to begin.
    ///
    /// Follows `GetRedoRecPtr` in `access/transam/xlog.c`.
    #[doc(alias = "GetRedoRecPtr")]
    #[inline(always)]
    fn redo_pointer(self, cpu: &impl Cpu) -> Lsn {
        self.wal.control.redo.get(cpu)
    }

    #[inline(always)]
    pub fn hint_images(self) -> HintImages {
        self.wal.config.hint_images
    }

    /// Whether a page with this LSN has been logged since the redo pointer, and so needs no
    /// full-page image.
    ///
    /// Follows `XLogCheckBufferNeedsBackup` in `access/transam/xloginsert.c`.
    #[doc(alias = "XLogCheckBufferNeedsBackup")]
    pub fn is_past_redo(self, cpu: &impl Cpu, page_lsn: Lsn) -> bool {
        self.wal.control.started.load(cpu, Acquire) && page_lsn > self.redo_pointer(cpu)
    }
}
