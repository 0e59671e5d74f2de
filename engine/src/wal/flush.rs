//! Writing the WAL buffer to the file and flushing it, with group commit.
//!
//! No client queues for `WALWrite`. A client that finds the lock taken sleeps until it is released,
//! as with PostgreSQL's `LWLockAcquireOrWait`, and by then its record has usually been flushed. If
//! not, one of the woken clients flushes for all the rest.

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
/// How far ahead of the WAL's end the file is filled with zeros, on the first lap of the ring.
const COMMITTER_LEAD: u64 = 256 << 10;
const LOG_WRITER_LEAD: u64 = 1 << 20;

/// What a client needs done with the WAL up to some LSN.
#[derive(Clone, Copy)]
pub enum WriteGoal {
    /// Written to the file, so that its space in the WAL buffer can be reused.
    Written,
    /// Flushed to disk, with the file filled with zeros for `lead` bytes more.
    Flushed { lead: u64 },
}

/// How far the WAL has been written and flushed. Every field but `requested` changes under
/// `WALWrite`, or just after its release.
pub struct WriteState {
    /// `WALWrite`, which also holds the file's length.
    lock: CachePadded<LwLock<Word<u64>>>,
    written: Word<Lsn>,
    flushed: Word<Lsn>,
    /// How many times `WALWrite` has been released. Waiters sleep on `released` until this changes.
    releases: Word<u64>,
    released: Signal,
    /// The end LSN of the latest asynchronous commit.
    requested: CachePadded<Word<u64>>,
}

impl WriteState {
    pub fn new() -> Self {
        Self {
            lock: LwLock::new(LockName::WalWrite, Word::default()).into(),
            written: Word::default(),
            // Until recovery ends, all WAL counts as flushed: the records that it replays are on
            // disk.
            flushed: Word::new(Lsn(u64::MAX)),
            releases: Word::default(),
            released: Signal::default(),
            requested: CachePadded::default(),
        }
    }

    pub fn label() -> Label {
        RegionName::Wal.label("WAL output").fields(fields!(WriteState {
            lock as "LWLock:WALWrite",
            written,
            flushed,
            releases,
            released,
            requested,
        }))
    }

    pub fn start_at(&self, cpu: &impl Cpu, end: Lsn, file_bytes: u64) {
        self.lock.unlocked().set(cpu, file_bytes);
        self.written.set(cpu, end);
        self.flushed.set(cpu, end);
    }
}

impl Log<'_> {
    /// The LSN up to which the WAL is on disk.
    ///
    /// Follows `GetFlushRecPtr` in `access/transam/xlog.c`.
    #[doc(alias = "GetFlushRecPtr")]
    #[inline(always)]
    pub fn flushed(self, cpu: &impl Cpu) -> Lsn {
        self.wal.write_state.flushed.load(cpu, Acquire)
    }

    #[inline(always)]
    pub(super) fn written(self, cpu: &impl Cpu) -> Lsn {
        self.wal.write_state.written.load(cpu, Acquire)
    }

    /// Returns once the WAL is on disk up to `end`.
    ///
    /// Follows `XLogFlush` in `access/transam/xlog.c`.
    #[doc(alias = "XLogFlush")]
    pub fn flush<C: Cpu>(self, cx: &Context<'_, C>, end: Lsn) -> Result<()> {
        self.advance(cx, WriteGoal::Flushed { lead: COMMITTER_LEAD }, end)
    }

    /// Asks the WAL writer to flush an asynchronous commit that ends at `end`.
    ///
    /// Follows `XLogSetAsyncXactLSN` in `access/transam/xlog.c`.
    #[doc(alias = "XLogSetAsyncXactLSN")]
    #[inline]
    pub fn request_flush<C: Cpu>(self, cx: &Context<'_, C>, end: Lsn) {
        self.wal.write_state.requested.fetch_max(&cx.cpu, end.0, Relaxed);
    }

    /// One step of the WAL writer: flushes the asynchronous commits, and the complete pages of WAL.
    ///
    /// Follows `XLogBackgroundFlush` in `access/transam/xlog.c`.
    #[doc(alias = "XLogBackgroundFlush")]
    pub fn background_flush<C: Cpu>(self, cx: &Context<'_, C>) -> Result<()> {
        let requested = self.wal.write_state.requested.get(&cx.cpu);
        // The gauge stands in for the insert LSN, so that an idle database takes no lock here.
        let full_pages =
            self.wal.control.gauge.get(&cx.cpu) / PAGE_BYTES as u64 * PAGE_BYTES as u64;
        self.advance(
            cx,
            WriteGoal::Flushed { lead: LOG_WRITER_LEAD },
            Lsn(requested.max(full_pages)),
        )
    }

    fn reached(self, cpu: &impl Cpu, goal: WriteGoal) -> Lsn {
        match goal {
            WriteGoal::Written => self.written(cpu),
            WriteGoal::Flushed { .. } => self.flushed(cpu),
        }
    }

    /// Writes or flushes the WAL up to `end`, or waits while another client does so.
    pub(super) fn advance<C: Cpu>(
        self,
        cx: &Context<'_, C>,
        goal: WriteGoal,
        end: Lsn,
    ) -> Result<()> {
        let (cpu, write_state) = (&cx.cpu, &*self.wal.write_state);
        while self.reached(cpu, goal) < end {
            let complete = self.wait_for_insertions(cx, end);
            // Checked after the wait, because an insertion that failed has left a hole in the
            // buffer.
            self.check(cpu)?;
            if complete < end {
                return Err(self.ends_before(end));
            }
            let releases = write_state.releases.load(cpu, Acquire);
            let Some(file_bytes) = write_state.lock.try_acquire(cx, Mode::Exclusive) else {
                let is_released = || write_state.releases.load(cpu, Acquire) != releases;
                cx.timed_wait(LockName::WalWrite, || {
                    write_state.released.wait_briefly_until(cx, is_released)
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
            write_state.releases.fetch_add(cpu, 1, Release);
            write_state.released.notify(cpu);
            outcome?;
        }
        self.check(cpu)
    }

    #[cold]
    fn ends_before(self, wanted: Lsn) -> Error {
        let message = format!("{} ends before position {}", self.file.label(), wanted.0);
        Error::new(ErrorKind::Corrupt, message + ", where a page was last changed")
    }

    /// Writes the WAL buffer to the file up to `complete`, and syncs the file if `goal` asks for
    /// that. The caller holds `WALWrite`.
    ///
    /// Follows `XLogWrite` in `access/transam/xlog.c`.
    #[doc(alias = "XLogWrite")]
    fn write<C: Cpu>(
        self,
        cx: &Context<'_, C>,
        file_bytes: &Word<u64>,
        goal: WriteGoal,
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
            wal.write_state.written.store(cpu, Lsn(at), Release);
        }
        if let WriteGoal::Flushed { lead } = goal {
            if wal.config.fsync {
                self.fill_ahead(cpu, file_bytes, at % ring_bytes, lead)?;
                self.file.sync(cpu)?;
            }
            cx.counters.count(Event::WalFlush, 1);
            wal.write_state.flushed.store(cpu, Lsn(at), Release);
        }
        Ok(())
    }

    /// Extends the file with zeros in large steps, because a sync that also has to record a new
    /// file length costs far more.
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
