//! Reading the WAL back, up to the first record that is incomplete or fails its checksum.

use latchlab_cpu::Cpu;

use super::file::Ring;
use super::pages::PagesRecord;
use super::record::{Link, MultiXactRecord, PartialHeader, Record, RecordKind, describe, has_link};
use super::{LogFile, WORD_BYTES};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::{FileId, Lsn, Xid};

const READ_BYTES: u64 = 256 << 10;

/// The header of a record that has passed its checksum.
#[derive(Clone, Copy)]
pub(super) struct Verified {
    words: usize,
    kind: RecordKind,
    pub link: Option<Link>,
}

impl Verified {
    pub fn bytes(self) -> u64 {
        self.words as u64 * WORD_BYTES
    }
}

pub struct LogReader<'a> {
    file: &'a LogFile,
    ring: Ring,
    epoch: u32,
    /// The start of the next record.
    position: Lsn,
    /// The start of the record before it, once one has been read.
    previous: Option<Lsn>,
    /// No record can end beyond this position, which is at first one lap after the first record.
    limit: u64,
    /// The words that have been read from the file. The word at index `consumed` has the LSN
    /// `position`.
    window: Vec<u64>,
    consumed: usize,
    ids: Vec<Xid>,
    files: Vec<FileId>,
}

impl<'a> LogReader<'a> {
    pub fn new(file: &'a LogFile, ring_bytes: u64, from: Lsn, epoch: u32) -> Self {
        Self::in_ring(file, Ring { start: 0, bytes: ring_bytes }, from, epoch)
    }

    pub(super) fn in_ring(file: &'a LogFile, ring: Ring, from: Lsn, epoch: u32) -> Self {
        Self {
            file,
            ring,
            epoch,
            position: from,
            previous: None,
            limit: from.0.saturating_add(ring.bytes),
            window: Vec::new(),
            consumed: 0,
            ids: Vec::new(),
            files: Vec::new(),
        }
    }

    /// Returns the next record with its end LSN, or `None` at the end of the WAL.
    ///
    /// Follows `XLogReadRecord` in `access/transam/xlogreader.c`.
    #[doc(alias = "XLogReadRecord")]
    pub fn next(&mut self, cpu: &impl Cpu) -> Result<Option<(Lsn, Record<'_>)>> {
        let Some(found) = self.verify(cpu, false)? else { return Ok(None) };
        let previous = self.previous.replace(self.position);
        if found.link.zip(previous).is_some_and(|(link, previous)| link != Link::to(previous)) {
            return Err(malformed(self.file, self.position));
        }
        let end = Lsn(self.position.0 + found.bytes());
        Ok(Some((end, self.decode(found)?)))
    }

    /// The start of the next record.
    pub(super) fn position(&self) -> Lsn {
        self.position
    }

    /// Counts no record as whole that would end beyond `limit`, which is not behind the reader.
    pub(super) fn stop_at(&mut self, limit: u64) {
        self.limit = limit;
    }

    /// Moves on by one word, and returns false if there is none.
    pub(super) fn skip_word(&mut self, cpu: &impl Cpu) -> Result<bool> {
        let is_there = self.read_ahead(cpu, 1)?;
        if is_there {
            self.consumed += 1;
            self.position.0 += WORD_BYTES;
        }
        Ok(is_there)
    }

    /// Reads the next record without passing it, and returns `None` unless it is whole.
    /// `needs_link` spares the checksum of stale data that only looks like a record without a link.
    pub(super) fn verify(&mut self, cpu: &impl Cpu, needs_link: bool) -> Result<Option<Verified>> {
        if !self.read_ahead(cpu, 1)? {
            return Ok(None);
        }
        let header = self.window[self.consumed];
        let Some((words, kind)) = describe(header).filter(|_| has_link(header) || !needs_link)
        else {
            return Ok(None);
        };
        if !self.read_ahead(cpu, words)? {
            return Ok(None);
        }
        let (link, body) =
            self.window[self.consumed + 1..self.consumed + words].split_at(has_link(header).into());
        let link = link.first().copied().map(Link);
        let expected = PartialHeader::new(kind, body, link.is_some());
        let is_whole = expected.header(self.position, self.epoch, link) == header;
        Ok(is_whole.then_some(Verified { words, kind, link }))
    }

    /// Passes the record that [`verify`](Self::verify) has just found, and returns it.
    pub(super) fn decode(
        &mut self,
        Verified { words, kind, link }: Verified,
    ) -> Result<Record<'_>> {
        let start = self.position;
        let body = &self.window[self.consumed..][1 + usize::from(link.is_some())..words];
        self.consumed += words;
        self.position.0 += words as u64 * WORD_BYTES;
        let record = match (kind, body) {
            (RecordKind::Pages, _) => PagesRecord::new(body).map(Record::Pages),
            (RecordKind::Commit | RecordKind::Abort, _) => {
                self.ids.clear();
                self.ids.extend(body.iter().copied().map(Xid));
                let is_commit = matches!(kind, RecordKind::Commit);
                Some(if is_commit { Record::Commit(&self.ids) } else { Record::Abort(&self.ids) })
            }
            (RecordKind::Sequence, &[table, column, last]) => {
                Some(Record::Sequence([table, column, last]))
            }
            (RecordKind::NewXids, &[id]) => Some(Record::NewXids(Xid(id))),
            (RecordKind::MultiXact, &[id, offset, ref members @ ..]) => {
                Some(Record::MultiXact(MultiXactRecord { id, offset, members }))
            }
            (RecordKind::NewXids | RecordKind::MultiXact | RecordKind::Sequence, _) => None,
            (RecordKind::Truncate, _) => {
                self.files.clear();
                self.files.extend(body.iter().map(|&file| FileId(file as u32)));
                Some(Record::Truncate(&self.files))
            }
        };
        record.ok_or_else(|| malformed(self.file, start))
    }

    /// Reads until the window holds `words` words from `position`. Returns false if the file or the
    /// lap ends first.
    fn read_ahead(&mut self, cpu: &impl Cpu, words: usize) -> Result<bool> {
        if words as u64 * WORD_BYTES > self.limit - self.position.0 {
            return Ok(false);
        }
        while self.window.len() < self.consumed + words {
            self.window.drain(..std::mem::take(&mut self.consumed));
            let held = self.window.len();
            let offset = self.ring.offset_of(self.position.0 + held as u64 * WORD_BYTES);
            let left = self.file.bytes()?.min(self.ring.end()).saturating_sub(offset);
            if left < WORD_BYTES {
                return Ok(false);
            }
            let allowed = self.limit - self.position.0 - held as u64 * WORD_BYTES;
            self.window.resize(held + (left.min(allowed).min(READ_BYTES) / WORD_BYTES) as usize, 0);
            let read = self.file.read(cpu, offset, &mut self.window[held..]);
            read.inspect_err(|_| self.window.truncate(held))?;
        }
        Ok(true)
    }
}

pub(super) fn malformed(file: &LogFile, start: Lsn) -> Error {
    let message = format!("the record at position {} of {} is malformed", start.0, file.label());
    Error::new(ErrorKind::Corrupt, message)
}
