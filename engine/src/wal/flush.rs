//! From the buffer to the disk, with group commit.
//!
//! Nobody queues for the write lock. A client that finds it taken sleeps until its release, and has
//! usually been served by then; if not, one of the woken serves all the rest.

use crossbeam_utils::CachePadded;
use latchlab_cpu::Ordering::{Acquire, Relaxed, Release};
use latchlab_cpu::{Cpu, Label, RegionName, Word, fields};

use super::{Log, WORD_BYTES};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::{Lsn, PAGE_BYTES, PAGE_WORDS, Page};
use crate::sync::{Context, Event, LockName, LwLock, Mode, Signal};

/// The most that one system call writes.
const WRITE_WORDS: usize = 4 * PAGE_WORDS;
const SMALL_WRITE_WORDS: usize = 256;
/// How far ahead of the log its file is filled with zeros, on the first lap.
const COMMITTER_LEAD: u64 = 256 << 10;
const LOG_WRITER_LEAD: u64 = 1 << 20;

/// How far a client needs the log to have got.
#[derive(Clone, Copy)]
pub enum Goal {
    /// Out of the buffer.
    Written,
    /// On disk, with the file filled for `lead` bytes more.
    Flushed { lead: u64 },
}

/// The state of the file. All but `requested` changes under the lock, or just after its release.
pub struct Output {
    /// Guards the file's length.
    lock: CachePadded<LwLock<Word<u64>>>,
    written: Word<Lsn>,
    flushed: Word<Lsn>,
    releases: Word<u64>,
    released: Signal,
    /// The end of the latest asynchronous commit.
    requested: CachePadded<Word<u64>>,
}

impl Output {
    pub fn new() -> Self {
        Self {
            lock: LwLock::new(LockName::WalWrite, Word::default()).into(),
            written: Word::default(),
            // All that recovery replays is on disk.
            flushed: Word::new(Lsn(u64::MAX)),
            releases: Word::default(),
            released: Signal::default(),
            requested: CachePadded::default(),
        }
    }

    pub fn label() -> Label {
        RegionName::Wal.label("WAL output").fields(fields!(Output { lock as "LWLock:WALWrite", written, flushed, releases, released, requested }))
    }

    pub fn start_at(&self, cpu: &impl Cpu, end: Lsn, file_bytes: u64) {
        self.lock.unlocked().set(cpu, file_bytes);
        self.written.set(cpu, end);
        self.flushed.set(cpu, end);
    }
}

impl Log<'_> {
    /// Everything before this is on disk.
    #[inline(always)]
    pub fn flushed(self, cpu: &impl Cpu) -> Lsn {
        self.wal.output.flushed.load(cpu, Acquire)
    }

    #[inline(always)]
    pub(super) fn written(self, cpu: &impl Cpu) -> Lsn {
        self.wal.output.written.load(cpu, Acquire)
    }

    /// Returns once everything before `end` is on disk.
    pub fn flush<C: Cpu>(self, cx: &Context<'_, C>, end: Lsn) -> Result<()> {
        self.advance(cx, Goal::Flushed { lead: COMMITTER_LEAD }, end)
    }

    /// Leaves the flush of an asynchronous commit to the log writer.
    #[inline]
    pub fn request_flush<C: Cpu>(self, cx: &Context<'_, C>, end: Lsn) {
        self.wal.output.requested.fetch_max(&cx.cpu, end.0, Relaxed);
    }

    /// One step of the log writer: flushes the asynchronous commits, and the log up to its gauge.
    pub fn write_behind<C: Cpu>(self, cx: &Context<'_, C>) -> Result<()> {
        let requested = self.wal.output.requested.get(&cx.cpu);
        // From the gauge, since the exact end would cost an idle database a lock.
        let full_pages =
            self.wal.control.gauge.get(&cx.cpu) / PAGE_BYTES as u64 * PAGE_BYTES as u64;
        self.advance(cx, Goal::Flushed { lead: LOG_WRITER_LEAD }, Lsn(requested.max(full_pages)))
    }

    fn reached(self, cpu: &impl Cpu, goal: Goal) -> Lsn {
        match goal {
            Goal::Written => self.written(cpu),
            Goal::Flushed { .. } => self.flushed(cpu),
        }
    }

    pub(super) fn advance<C: Cpu>(self, cx: &Context<'_, C>, goal: Goal, end: Lsn) -> Result<()> {
        let (cpu, output) = (&cx.cpu, &*self.wal.output);
        while self.reached(cpu, goal) < end {
            let complete = self.await_insertions(cx, end);
            // After the wait, since an insertion that failed has left a hole.
            self.check(cpu)?;
            if complete < end {
                return Err(self.ends_before(end));
            }
            let releases = output.releases.load(cpu, Acquire);
            let Some(file_bytes) = output.lock.try_acquire(cx, Mode::Exclusive) else {
                let is_released = || output.releases.load(cpu, Acquire) != releases;
                cx.timed_wait(LockName::WalWrite, || {
                    output.released.wait_briefly_until(cx, is_released)
                });
                cx.counters.acquired(LockName::WalWrite);
                continue;
            };
            let mut outcome = self.check(cpu);
            if outcome.is_ok() && self.reached(cpu, goal) < end {
                outcome = self.write(cx, &file_bytes, goal, complete);
            }
            let outcome = outcome.inspect_err(|cause| self.poison(cpu, cause));
            drop(file_bytes);
            output.releases.fetch_add(cpu, 1, Release);
            output.released.notify(cpu);
            outcome?;
        }
        self.check(cpu)
    }

    #[cold]
    fn ends_before(self, wanted: Lsn) -> Error {
        let message = format!("{} ends before position {}", self.file.label(), wanted.0);
        Error::new(ErrorKind::Corrupt, message + ", where a page was last changed")
    }

    /// The work of the write lock's holder.
    fn write<C: Cpu>(
        self,
        cx: &Context<'_, C>,
        file_bytes: &Word<u64>,
        goal: Goal,
        complete: Lsn,
    ) -> Result<()> {
        let (cpu, wal) = (&cx.cpu, self.wal);
        let (mut at, ring_bytes) = (self.written(cpu).0, wal.config.ring_bytes);
        // Most writes are one small commit, which must not pay for clearing the large buffer.
        let (mut small, mut large);
        let staged: &mut [u64] =
            if complete.0.saturating_sub(at) <= SMALL_WRITE_WORDS as u64 * WORD_BYTES {
                small = [0; SMALL_WRITE_WORDS];
                &mut small
            } else {
                large = [0; WRITE_WORDS];
                &mut large
            };
        while at < complete.0 {
            let offset = at % ring_bytes;
            let bytes = (complete.0 - at).min(ring_bytes - offset).min(size_of_val(staged) as u64);
            let words = &mut staged[..(bytes / WORD_BYTES) as usize];
            for (frame, first, piece) in wal.pieces(at, words.len()) {
                Page::new(frame, cpu).copy_out(first, &mut words[piece]);
            }
            self.file.write(cpu, offset, bytemuck::cast_slice(words))?;
            file_bytes.modify(cpu, |length| length.max(offset + bytes));
            at += bytes;
            wal.output.written.store(cpu, Lsn(at), Release);
        }
        if let Goal::Flushed { lead } = goal {
            if wal.config.fsync {
                self.fill_ahead(cpu, file_bytes, at % ring_bytes, lead)?;
                self.file.sync(cpu)?;
            }
            cx.counters.count(Event::WalFlush, 1);
            wal.output.flushed.store(cpu, Lsn(at), Release);
        }
        Ok(())
    }

    /// Grows the file in steps, since a sync that also has to record a new length costs far more.
    fn fill_ahead(self, cpu: &impl Cpu, length: &Word<u64>, offset: u64, lead: u64) -> Result<()> {
        static ZEROS: [u8; 64 << 10] = [0; _];
        let filled = length.get(cpu);
        if filled < offset + lead / 2 {
            let wanted = (offset + lead).min(self.wal.config.ring_bytes);
            for start in (filled..wanted).step_by(ZEROS.len()) {
                self.file.write(
                    cpu,
                    start,
                    &ZEROS[..ZEROS.len().min((wanted - start) as usize)],
                )?;
            }
            length.set(cpu, filled.max(wanted));
        }
        Ok(())
    }
}
