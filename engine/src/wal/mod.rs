//! The write-ahead log: a ring in memory, in front of a ring in one file.
//!
//! # Format
//!
//! The byte at position `p` lies at offset `p % ring_bytes`. A record is whole little-endian words,
//! and follows the one before with no gap.
//!
//! | Word | Bits | Holds |
//! |---|---|---|
//! | 0 | 0-27 | The record's length in words, this one included |
//! | 0 | 28-31 | Its kind |
//! | 0 | 32-63 | The CRC32C of four words: bits 0-31, the body's CRC32C, the record's position, and the epoch |
//! | 1 on | | The body |
//!
//! | Kind | Body |
//! |---|---|
//! | 1, pages | Changes to one or more pages, as laid out in [`pages`] |
//! | 2, commit | A transaction's id, then those of its subtransactions |
//! | 3, new ids | One transaction id |
//! | 4, truncate | File ids, one to a word |
//!
//! The log ends at the first record that fails its checksum. The position in it rules out a record
//! of an earlier lap. The epoch, which changes at each opening, rules out one that outlived a torn
//! neighbour in an earlier crash.
//!
//! # Invariants
//!
//! 1. `recycled <= redo <= reserved <= recycled + ring_bytes`, and `flushed <= written <= reserved`.
//! 2. A client holds an insertion lock from before its reservation until its copy is complete.
//! 3. Each position is written to the file once, in order.
//! 4. A page's first record after the redo point starts from zeros. So replay reads no page that a
//!    crash may have torn, and applies every record whatever the page's own position.
//! 5. Once the log is poisoned, no flush succeeds. So no commit is acknowledged, and no logged page
//!    is written.
//!
//! # Lock order
//!
//! Content latches, then insertion locks in ascending order, then the write lock or the
//! reservation's. The write lock's holder waits for no insertion, as an inserter may need that lock.

mod client;
mod failure;
mod file;
mod flush;
mod insert;
#[cfg(all(test, loom))]
mod loom_tests;
#[cfg(all(test, loom))]
pub mod model;
mod pages;
mod reader;
mod record;
mod reserve;
mod space;
#[cfg(all(test, not(loom)))]
pub mod testing;
#[cfg(all(test, not(loom)))]
mod tests;
mod warm;

use std::ops::Range;

use crossbeam_utils::CachePadded;
use latchlab_cpu::Ordering::{Acquire, Release};
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, SharedSlice, Word, fields};

pub use client::WalClient;
pub use file::LogFile;
pub use pages::{Changes, PageChange, PagesRecord};
pub use reader::LogReader;
pub use record::Record;
pub use reserve::ReserveKind;
pub use warm::Warming;

use crate::error::Result;
use crate::storage::{Frame, Lsn, PAGE_BYTES, PAGE_WORDS, Page};
use crate::sync::{Context, LockName, LwLock};

const WORD_BYTES: u64 = 8;

/// The sizes and variants of a [`Wal`].
#[derive(Clone, Copy)]
pub struct WalConfig {
    pub insert_locks: usize,
    pub reserve: ReserveKind,
    /// Rounded up to whole pages.
    pub buffer_bytes: usize,
    /// Whole words.
    pub ring_bytes: u64,
    /// Whether images of pages are compressed.
    pub compresses: bool,
    pub fsync: bool,
}

impl WalConfig {
    /// PostgreSQL's size of log buffer for a pool of `buffers` pages.
    pub fn buffer_bytes_for(buffers: usize) -> usize {
        (buffers / 32 * PAGE_BYTES).clamp(64 << 10, 16 << 20)
    }
}

/// What every insertion reads, and what seldom changes.
#[derive(Default)]
struct Control {
    started: Word<bool>,
    poisoned: Word<bool>,
    epoch: Word<u32>,
    /// Where the latest checkpoint began. It changes under all the insertion locks.
    redo: Word<Lsn>,
    /// Where recovery would begin. It too changes under all the insertion locks.
    recycled: Word<Lsn>,
    /// The end of the log, less at most one [step](Wal::gauge_step).
    gauge: Word<u64>,
}

/// The log's shared memory.
pub struct Wal {
    config: WalConfig,
    control: Shared<Control>,
    reservation: reserve::Reservation,
    insert_locks: SharedSlice<CachePadded<LwLock<insert::Insertion>>>,
    output: Shared<flush::Output>,
    buffer: SharedSlice<Frame>,
    failure: failure::Failure,
}

impl Wal {
    pub fn new(arena: &mut Arena, config: WalConfig) -> Self {
        Self {
            config,
            control: arena.one(
                RegionName::Wal.label("WAL control").unrelated_fields(fields!(Control {
                    started,
                    poisoned,
                    epoch,
                    redo,
                    recycled,
                    gauge
                })),
                Control::default,
            ),
            reservation: reserve::Reservation::new(config.reserve, arena, ()),
            insert_locks: arena.slice(
                RegionName::Wal.label(LockName::WalInsert.as_str()),
                config.insert_locks,
                |_| insert::Insertion::lock().into(),
            ),
            output: arena.one(flush::Output::label(), flush::Output::new),
            buffer: arena.defaults(
                RegionName::Wal.label("WAL buffer"),
                config.buffer_bytes.div_ceil(PAGE_BYTES),
            ),
            failure: failure::Failure::default(),
        }
    }

    #[inline(always)]
    fn buffer_bytes(&self) -> u64 {
        size_of_val(&*self.buffer) as u64
    }

    /// The frame and the word where the buffer keeps position `at`.
    #[inline(always)]
    fn place_of(&self, at: u64) -> (&Frame, usize) {
        let word = (at / WORD_BYTES) as usize;
        (&self.buffer[word / PAGE_WORDS % self.buffer.len()], word % PAGE_WORDS)
    }

    /// Where the buffer keeps `words` words from position `at`: for each piece a frame, the piece's
    /// first word there, and its place among the words.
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

/// A database's log.
#[derive(Clone, Copy)]
pub struct Log<'db> {
    pub wal: &'db Wal,
    pub file: &'db LogFile,
}

impl Log<'_> {
    /// Opens the log for insertions at `end`, which becomes the redo point. Until then it takes no
    /// record and counts as flushed, which suits recovery. Nobody else may be using it.
    pub fn start_at<C: Cpu>(self, cx: &Context<'_, C>, end: Lsn, epoch: u32) -> Result<()> {
        let (cpu, control) = (&cx.cpu, &*self.wal.control);
        self.wal.output.start_at(cpu, end, self.file.bytes()?);
        self.wal.reservation.start_at(cx, end);
        control.epoch.set(cpu, epoch);
        control.redo.set(cpu, end);
        control.recycled.set(cpu, end);
        control.gauge.set(cpu, end.0);
        control.started.store(cpu, true, Release);
        Ok(())
    }

    /// The end of the last record that has its place.
    pub fn inserted<C: Cpu>(self, cx: &Context<'_, C>) -> Lsn {
        self.wal.reservation.end(cx, || self.wal.limit(&cx.cpu))
    }

    /// Where the latest checkpoint began.
    #[inline(always)]
    fn redo_point(self, cpu: &impl Cpu) -> Lsn {
        self.wal.control.redo.get(cpu)
    }

    /// Whether `page` can be rebuilt from the log since the latest checkpoint began.
    pub fn has_image_of<C: Cpu>(self, page: Page<'_, C>, cpu: &C) -> bool {
        self.wal.control.started.load(cpu, Acquire) && page.lsn() > self.redo_point(cpu)
    }
}
