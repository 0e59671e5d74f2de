//! `wal_streams=per-client`: not in PostgreSQL; after LeanStore's and Silo's logs. Each client
//! stores its records straight into extents of the WAL's file that are its own. An insertion takes
//! no lock, and writes no cache line that another client uses.
//!
//! An LSN is then a logical clock, and not a position. A record's LSN is one above those of its
//! pages, of its client's last record, and of a shared floor. Recovery merges the extents by LSN.
//!
//! Without `fsync`, a record is in the kernel's cache before its pages are unlocked, so a commit
//! waits for nothing. With `fsync`, a flush makes a *cut*: it stops all insertions for a moment, and
//! raises the floor to the highest LSN. The records up to that LSN are then exactly those that were
//! inserted before that moment. The flush writes a [`Seal`] that counts them, and syncs the file.
//! One sync serves all the streams. [`own_flush`](super::own_flush) spares some commits the cut.
//!
//! # Format
//!
//! The file's first extent holds only the seal, and the ring follows it. A client takes a *run* of
//! one extent, or of several for a long record. A run starts with [`run_marker`]. Its records are as
//! in a shared WAL, with the LSN in place of the link. A commit's LSN may have the bit
//! [`STANDS_ALONE`](super::own_flush::STANDS_ALONE) added.
//!
//! # Invariants
//!
//! 1. The gauge is the end of the last run that was taken. No LSN is above it, because a record
//!    adds at most 1 to the highest LSN and takes more than 1 byte.
//! 2. A checkpoint ends every run, and raises the floor to the gauge. So its redo pointer is both
//!    the position from which recovery reads, and the LSN above which it replays.
//! 3. A [`Stream`] changes only in its owner's section, or during a cut. Cuts hold `WALWrite`.

use std::cell::RefCell;

use crossbeam_utils::CachePadded;
use latchlab_cpu::Ordering::{Acquire, Relaxed, Release};
use latchlab_cpu::{Arena, Cpu, FileWindow, RegionName, Shared, SharedSlice, Word};
use serde::{Deserialize, Serialize};

use super::client::PageLsns;
use super::file::Ring;
use super::own_flush::OwnFlush;
use super::record::{Link, MAX_WORDS, PartialHeader, RecordKind, checksum};
use super::{Log, WORD_BYTES};
use crate::error::Result;
use crate::mechanism::Choice;
use crate::storage::Lsn;
use crate::sync::{ClientId, Context, Event, LockName, Mode, Section, SectionGuard, Signal};

/// The words before a record's body: its header and its LSN.
pub const PREFIX_WORDS: usize = 2;

/// The setting `wal_streams`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamsKind {
    Shared,
    PerClient,
    Independent,
    Auto,
}

impl Choice for StreamsKind {
    const ALL: &'static [Self] = &[Self::Shared, Self::PerClient, Self::Independent, Self::Auto];

    fn name(self) -> &'static str {
        match self {
            Self::Shared => "shared",
            Self::PerClient => "per-client",
            Self::Independent => "independent",
            Self::Auto => "auto",
        }
    }

    fn summary(self) -> &'static str {
        match self {
            Self::Shared => "one stream, through the log's buffer (PostgreSQL)",
            Self::PerClient => "a stream for each client, ordered by a logical clock in the pages",
            Self::Independent => {
                "as per-client, and a commit that needs no other stream syncs alone"
            }
            Self::Auto => "per-client under wal_mapped=on, unless commits wait for fsync",
        }
    }
}

/// What recovery must know of a WAL that was written in streams.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StreamLayout {
    pub extent_bytes: u64,
    /// Whether flushes wrote seals. If so, replay stops at the last complete cut.
    pub is_sealed: bool,
}

impl StreamLayout {
    const SMALLEST_EXTENT: u64 = 16 << 10;

    /// Chooses extents so small that those in use take at most a 16th of the ring. An extent of a
    /// huge page takes one page fault, but a sync would then write all of it.
    pub fn new(ring_bytes: u64, active_clients: usize, fsync: bool) -> Self {
        let share = ring_bytes / 16 / (active_clients as u64 + 2);
        let largest = if fsync { 256 << 10 } else { 2 << 20 };
        let extent_bytes = 1 << share.clamp(Self::SMALLEST_EXTENT, largest).ilog2();
        Self { extent_bytes, is_sealed: fsync }
    }

    pub fn fits_in(self, ring_bytes: u64) -> bool {
        self.extent_bytes.is_power_of_two()
            && (Self::SMALLEST_EXTENT..=ring_bytes / 2).contains(&self.extent_bytes)
    }

    /// The part of a file of `file_bytes` that holds runs.
    pub(super) fn ring(self, file_bytes: u64) -> Ring {
        let start = self.extent_bytes;
        Ring { start, bytes: (file_bytes / start - 1) * start }
    }
}

/// The sizes and options of [`Streams`].
#[derive(Clone, Copy)]
pub struct StreamConfig {
    pub layout: StreamLayout,
    pub clients: usize,
    pub is_mapped: bool,
    /// Whether every record raises the floor, for `old_snapshot_threshold`, which compares the LSNs
    /// of unrelated pages.
    pub has_one_clock: bool,
    /// Whether a commit may sync only its own stream.
    pub is_independent: bool,
}

/// The first word of the run at `position`: the header of an empty record.
pub(super) fn run_marker(position: u64, epoch: u32) -> u64 {
    PartialHeader::new(RecordKind::Pages, &[], false).header(Lsn(position), epoch, None)
}

/// What the last flush covered. It is four words at the start of the file, so within one sector:
/// these fields, and the CRC32C of them and the epoch.
#[derive(Clone, Copy)]
pub(super) struct Seal {
    /// The cut before this one, whose sync had ended before this seal was written.
    pub previous: Lsn,
    pub cut: Lsn,
    /// How many records have an LSN above `previous` and up to `cut`.
    pub records: u64,
}

impl Seal {
    fn encode(self, epoch: u32) -> [u64; 4] {
        let mut words = [self.previous.0, self.cut.0, self.records, epoch.into()];
        words[3] = checksum(&words);
        words
    }

    /// Writes the seal, and syncs the file with every record in it.
    fn write(self, log: Log<'_>, cpu: &impl Cpu, epoch: u32) -> Result<()> {
        log.file.write(cpu, 0, bytemuck::cast_slice(&self.encode(epoch)))?;
        log.file.sync(cpu)
    }

    pub fn decode(words: [u64; 4], epoch: u32) -> Option<Self> {
        let seal = Self { previous: Lsn(words[0]), cut: Lsn(words[1]), records: words[2] };
        (seal.encode(epoch) == words).then_some(seal)
    }
}

/// The fields that every insertion reads.
#[derive(Default)]
struct Gate {
    /// Every later record has an LSN above this one.
    floor: Word<u64>,
    /// The LSN of the last record whose dependants share no page with it.
    needed_by_all: Word<u64>,
    /// Set during a cut.
    is_closed: Word<bool>,
    reopened: Signal,
    /// How many records all the seals so far have counted. It changes under `WALWrite`.
    sealed_records: Word<u64>,
}

/// One client's stream. It outlives a connection, so that a short one wastes no extent.
#[derive(Default)]
struct Stream {
    inserting: Section,
    last_lsn: Word<Lsn>,
    records: Word<u64>,
    /// The position of the next record, its offset in the file, and the room that is left in the run.
    position: Word<u64>,
    offset: Word<u64>,
    room: Word<u64>,
}

pub struct Streams {
    pub(super) config: StreamConfig,
    pub(super) ring: Ring,
    gate: Shared<Gate>,
    streams: SharedSlice<CachePadded<Stream>>,
}

impl Streams {
    pub fn new(arena: &mut Arena, config: StreamConfig, file_bytes: u64) -> Self {
        let label = |name| RegionName::Wal.label(name);
        Self {
            config,
            ring: config.layout.ring(file_bytes),
            gate: arena.one(label("WAL streams' floor"), Gate::default),
            streams: arena.per_client(label("WAL stream"), config.clients, 1, Default::default),
        }
    }

    /// Makes `end` the floor, and returns the position of the first run. A first seal, of no records,
    /// lets recovery tell a damaged seal from one that was never written.
    pub(super) fn start_at(
        &self,
        log: Log<'_>,
        cpu: &impl Cpu,
        end: Lsn,
        epoch: u32,
    ) -> Result<u64> {
        self.gate.floor.set(cpu, end.0);
        if self.config.layout.is_sealed {
            Seal { previous: end, cut: end, records: 0 }.write(log, cpu, epoch)?;
        }
        Ok(end.0.next_multiple_of(self.config.layout.extent_bytes))
    }

    pub(super) fn floor(&self, cpu: &impl Cpu) -> Lsn {
        Lsn(self.gate.floor.load(cpu, Acquire))
    }

    /// The highest LSN so far. It is exact only during a cut.
    pub(super) fn highest_lsn(&self, cpu: &impl Cpu) -> Lsn {
        self.streams.iter().map(|stream| stream.last_lsn.get(cpu)).fold(self.floor(cpu), Lsn::max)
    }

    /// Runs `choose_floor` while no insertion is under way, and returns the new floor. The caller
    /// holds `WALWrite`.
    fn cut<C: Cpu>(&self, cx: &Context<'_, C>, choose_floor: impl FnOnce() -> Lsn) -> Lsn {
        let (cpu, gate) = (&cx.cpu, &*self.gate);
        gate.is_closed.set(cpu, true);
        Section::wait_for_all(cx, self.streams.iter().map(|stream| &stream.inserting));
        let floor = choose_floor();
        gate.floor.set(cpu, floor.0);
        gate.is_closed.store(cpu, false, Release);
        gate.reopened.notify(cpu);
        floor
    }

    /// Ends every run, and sets the redo pointer to the gauge.
    pub(super) fn begin_checkpoint<C: Cpu>(&self, log: Log<'_>, cx: &Context<'_, C>) -> Lsn {
        let (cpu, control) = (&cx.cpu, &*log.wal.control);
        log.with_write_lock(cx, || {
            self.cut(cx, || {
                self.streams.iter().for_each(|stream| stream.room.set(cpu, 0));
                control.redo.modify(cpu, |_| Lsn(control.gauge.get(cpu)))
            })
        })
    }

    /// Makes the caller's next record come after every record so far, whatever their pages.
    pub(super) fn order_after_all<C: Cpu>(&self, log: Log<'_>, cx: &Context<'_, C>) {
        log.with_write_lock(cx, || self.cut(cx, || self.highest_lsn(&cx.cpu)));
    }

    /// Makes a cut, seals it and syncs the file. Returns the cut's LSN. The caller holds `WALWrite`.
    pub(super) fn seal<C: Cpu>(&self, log: Log<'_>, cx: &Context<'_, C>) -> Result<Lsn> {
        let (cpu, mut records) = (&cx.cpu, 0);
        let cut = self.cut(cx, || {
            records = self.streams.iter().map(|stream| stream.records.get(cpu)).sum();
            self.highest_lsn(cpu)
        });
        // An insertion that failed has changed a page for which the WAL has no record.
        log.check(cpu)?;
        let earlier = self.gate.sealed_records.swap(cpu, records, Relaxed);
        let seal = Seal { previous: log.flushed(cpu), cut, records: records - earlier };
        seal.write(log, cpu, log.wal.control.epoch.get(cpu)).map(|()| cut)
    }
}

/// One client's access to its [`Stream`].
pub(super) struct StreamWriter<'db> {
    streams: &'db Streams,
    stream: &'db Stream,
    /// `None` under `wal_mapped=off`, where each record takes a system call.
    window: RefCell<Option<FileWindow>>,
    pub own_flush: Option<Box<OwnFlush>>,
}

impl<'db> StreamWriter<'db> {
    pub fn new(streams: &'db Streams, client: ClientId) -> Self {
        let (Ring { start, bytes }, config) = (streams.ring, streams.config);
        // No processor that Linux runs on has pages above 64 kB, so a stretch starts on a page.
        let stretch_bytes = config.layout.extent_bytes.max(64 << 10);
        let window = config.is_mapped.then(|| FileWindow::new(start + bytes, stretch_bytes));
        let own_flush = config.is_independent.then(|| Box::new(OwnFlush::new()));
        Self { streams, stream: &streams.streams[client.index()], window: window.into(), own_flush }
    }

    /// The position at which the stream's last record ends.
    pub fn position(&self, cpu: &impl Cpu) -> u64 {
        self.stream.position.get(cpu)
    }

    /// Inserts `record`, whose first [`PREFIX_WORDS`] it fills in, and returns its LSN. Returns `None`
    /// without inserting if the record now lacks a full-page image.
    #[inline]
    pub fn insert<C: Cpu>(
        &self,
        log: Log<'_>,
        cx: &Context<'_, C>,
        kind: RecordKind,
        record: &mut [u64],
        pages: PageLsns,
    ) -> Result<Option<Lsn>> {
        let (cpu, control, stream) = (&cx.cpu, &*log.wal.control, self.stream);
        log.check_open(cpu)?;
        let (bytes, _inserting) = (size_of_val(record) as u64, self.pass_gate(cx));
        if pages.lacks_image(|| log.redo_pointer(cpu)) {
            return Ok(None);
        }
        if pages.newest.0 > control.gauge.get(cpu) {
            return Err(log.ends_before(pages.newest));
        }
        if stream.room.get(cpu) < bytes {
            self.take_run(log, cpu, bytes)?;
        }
        let Gate { floor, needed_by_all, .. } = &*self.streams.gate;
        let lsn = Lsn(pages.newest.max(stream.last_lsn.get(cpu)).0.max(floor.get(cpu)) + 1);
        let (position, epoch) = (Lsn(stream.position.get(cpu)), control.epoch.get(cpu));
        let partial_header = PartialHeader::new(kind, &record[PREFIX_WORDS..], true);
        record[1] = lsn.0;
        if let (RecordKind::Commit, Some(own_flush)) = (kind, &self.own_flush) {
            record[1] |= own_flush.mark_commit(Lsn(needed_by_all.get(cpu)), log.flushed(cpu));
        }
        record[0] = partial_header.header(position, epoch, Some(Link(record[1])));
        self.append(log, cpu, record)?;
        stream.last_lsn.set(cpu, lsn);
        stream.records.modify(cpu, |records| records + 1);
        // A record such as a new clog page's has dependants that share no page with it.
        let is_common = matches!(kind, RecordKind::Pages | RecordKind::Commit | RecordKind::Abort);
        if !is_common && self.own_flush.is_some() {
            needed_by_all.fetch_max(cpu, lsn.0, Release);
        }
        if !is_common || self.streams.config.has_one_clock {
            floor.fetch_max(cpu, lsn.0, Release);
        }
        cx.counters.count(Event::WalBytes, bytes);
        Ok(Some(lsn))
    }

    /// Enters the client's section at a moment when no cut is being made.
    #[inline(always)]
    fn pass_gate<'a, C: Cpu>(&'a self, cx: &'a Context<'_, C>) -> SectionGuard<'a, C> {
        loop {
            let inserting = self.stream.inserting.enter(cx);
            if !self.streams.gate.is_closed.load(&cx.cpu, Acquire) {
                return inserting;
            }
            drop(inserting);
            self.wait_for_cut(cx);
        }
    }

    #[cold]
    fn wait_for_cut<C: Cpu>(&self, cx: &Context<'_, C>) {
        let gate = &*self.streams.gate;
        let is_open = || !gate.is_closed.load(&cx.cpu, Acquire);
        cx.timed_wait(LockName::WalInsert, || gate.reopened.wait_briefly_until(cx, is_open));
        cx.counters.acquired_in(LockName::WalInsert, Mode::Exclusive);
    }

    /// Starts a run with room for a record of `bytes`.
    #[cold]
    fn take_run(&self, log: Log<'_>, cpu: &impl Cpu, bytes: u64) -> Result<()> {
        let (wal, stream, streams) = (log.wal, self.stream, self.streams);
        let length = (WORD_BYTES + bytes).next_multiple_of(streams.config.layout.extent_bytes);
        let mut start = wal.control.gauge.get(cpu);
        loop {
            if bytes >= MAX_WORDS as u64 * WORD_BYTES || start + length > wal.limit(cpu).0 {
                return Err(wal.full());
            }
            match wal.control.gauge.compare_exchange(cpu, start, start + length, Relaxed) {
                Ok(()) => break,
                Err(taken_until) => start = taken_until,
            }
        }
        log.wake_writer(cpu);
        if let Some(own_flush) = &self.own_flush {
            own_flush.depend_on_all();
        }
        stream.position.set(cpu, start);
        stream.offset.set(cpu, streams.ring.offset_of(start));
        stream.room.set(cpu, length);
        self.append(log, cpu, &[run_marker(start, wal.control.epoch.get(cpu))])
    }

    /// Writes words for which the run has room. A failure poisons the WAL, because part of them may
    /// be in the file.
    #[inline(always)]
    fn append(&self, log: Log<'_>, cpu: &impl Cpu, words: &[u64]) -> Result<()> {
        let (stream, ring, window) =
            (self.stream, self.streams.ring, &mut *self.window.borrow_mut());
        let (mut rest, mut offset): (&[u8], _) =
            (bytemuck::cast_slice(words), stream.offset.get(cpu));
        stream.position.modify(cpu, |position| position + rest.len() as u64);
        stream.room.modify(cpu, |room| room - rest.len() as u64);
        // Only a run of several extents can wrap around the ring.
        while !rest.is_empty() {
            let (now, later) = rest.split_at(rest.len().min((ring.end() - offset) as usize));
            log.file
                .write_through(cpu, window.as_mut(), offset, now)
                .inspect_err(|cause| log.poison(cpu, cause))?;
            (rest, offset) = (later, offset + now.len() as u64);
            if offset == ring.end() {
                offset = ring.start;
            }
        }
        stream.offset.set(cpu, offset);
        Ok(())
    }
}
