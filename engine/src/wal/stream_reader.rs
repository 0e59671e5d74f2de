//! Reading back a WAL that was written in [streams](super::streams): finding its runs, and merging
//! their records by LSN.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use latchlab_cpu::Cpu;

use super::own_flush::STANDS_ALONE;
use super::reader::{LogReader, Verified, malformed};
use super::record::{Link, Record};
use super::streams::{Seal, StreamLayout, run_marker};
use super::{LogFile, WORD_BYTES};
use crate::error::{Error, Result};
use crate::storage::Lsn;

pub struct StreamReader<'a> {
    /// A run's reader takes memory only from its first record's turn until its last one's.
    runs: Vec<Option<Run<'a>>>,
    /// The LSN of each run's next record, with the run's index.
    heads: BinaryHeap<Reverse<(Lsn, usize)>>,
    /// The run whose record was returned last, and whose next one is not yet among `heads`.
    current: Option<usize>,
    /// Every record up to this LSN is replayed.
    cut: Lsn,
    end: Lsn,
}

/// A reader of one run's records.
struct Run<'a> {
    reader: LogReader<'a>,
    extent_bytes: u64,
    /// The LSN of the run's last commit that stands alone, up to which the run is replayed whatever
    /// the cut.
    stands_until: Lsn,
}

impl<'a> Run<'a> {
    fn new(reader: LogReader<'a>, extent_bytes: u64) -> Self {
        Self { reader, extent_bytes, stands_until: Lsn::default() }
    }

    /// Returns the next record's header with its LSN, if the record is whole.
    fn peek(&mut self, cpu: &impl Cpu) -> Result<Option<(Lsn, Verified)>> {
        let found = self.reader.verify(cpu, true)?;
        Ok(found.and_then(|found| Some((Lsn(found.link?.0 & !STANDS_ALONE), found))))
    }

    /// Passes the record that [`peek`](Self::peek) has found. Only a run's first record can leave
    /// its extent, so the length in a stale header then leads no further than that extent's end.
    fn pass(&mut self, found: Verified) -> Result<Record<'_>> {
        if let Some(Link(word)) = found.link.filter(|link| link.0 & STANDS_ALONE != 0) {
            self.stands_until = self.stands_until.max(Lsn(word & !STANDS_ALONE));
        }
        let end = self.reader.position().0 + found.bytes();
        self.reader.stop_at(end.next_multiple_of(self.extent_bytes));
        self.reader.decode(found)
    }

    fn replays(&self, lsn: Lsn, cut: Lsn) -> bool {
        lsn <= cut.max(self.stands_until)
    }

    /// Searches the rest of the extent, after a record that is not whole, for one that is.
    fn first_beyond_a_gap(&mut self, cpu: &impl Cpu) -> Result<Option<Lsn>> {
        self.reader.stop_at(self.reader.position().0.next_multiple_of(self.extent_bytes));
        while self.reader.skip_word(cpu)? {
            if let Some((lsn, _)) = self.peek(cpu)? {
                return Ok(Some(lsn));
            }
        }
        Ok(None)
    }
}

impl<'a> StreamReader<'a> {
    /// Reads the WAL once from `redo`, to find its runs and to learn whether the last seal's records
    /// all reached the disk. Fails if a run has a gap before a record that is to be replayed, since
    /// the records of other runs may depend on what is missing.
    pub fn new(
        cpu: &impl Cpu,
        (file, file_bytes): (&'a LogFile, u64),
        layout: StreamLayout,
        redo: Lsn,
        epoch: u32,
    ) -> Result<Self> {
        let (ring, length, extent_bytes) =
            (layout.ring(file_bytes), file.bytes()?, layout.extent_bytes);
        let read_if_there = |offset: u64, words: &mut [u64]| {
            let is_there = offset + size_of_val(words) as u64 <= length;
            if is_there { file.read(cpu, offset, words) } else { Ok(()) }
        };
        let mut words = [0; 4];
        read_if_there(0, &mut words)?;
        let seal = Seal::decode(words, epoch);

        let (mut runs, mut heads, mut sealed, mut end) = (Vec::new(), BinaryHeap::new(), 0, redo);
        let (mut start, mut gaps) = (redo.0.next_multiple_of(extent_bytes), Vec::new());
        let mut blank = Vec::new();
        while start < redo.0 + ring.bytes {
            let mut marker = [0];
            read_if_there(ring.offset_of(start), &mut marker)?;
            let is_marked = marker == [run_marker(start, epoch)];
            let open = || {
                let mut reader = LogReader::in_ring(file, ring, Lsn(start + WORD_BYTES), epoch);
                // The extent is probably stale, but it may be only the marker that is damaged.
                if !is_marked {
                    reader.stop_at(start + extent_bytes);
                }
                Run::new(reader, extent_bytes)
            };
            let (mut run, mut first) = (open(), None);
            while let Some((lsn, found)) = run.peek(cpu)? {
                run.pass(found)?;
                (first, end) = (first.or(Some(lsn)), run.reader.position());
                sealed += u64::from(seal.is_some_and(|it| it.previous < lsn && lsn <= it.cut));
            }
            let stopped_at = run.reader.position();
            if is_marked || first.is_some() {
                gaps.extend(run.first_beyond_a_gap(cpu)?.map(|lsn| (lsn, stopped_at)));
            } else {
                blank.push(stopped_at);
            }
            if let Some(first) = first {
                heads.push(Reverse((first, runs.len())));
                runs.push(Some(Run { stands_until: run.stands_until, ..open() }));
            }
            start = stopped_at.0.next_multiple_of(extent_bytes);
        }
        // Runs are taken in order. So an extent before the last run, or just after it, may be a run
        // that has lost its first sector.
        for from in blank.into_iter().filter(|from| from.0 < end.0 + 2 * extent_bytes) {
            let mut run = Run::new(LogReader::in_ring(file, ring, from, epoch), extent_bytes);
            gaps.extend(run.first_beyond_a_gap(cpu)?.map(|lsn| (lsn, from)));
        }
        let cut = match seal {
            _ if !layout.is_sealed => Lsn(u64::MAX),
            None if runs.is_empty() => redo,
            // An opening syncs its first seal before it accepts a record.
            None => {
                return Err(Error::corrupt(format_args!(
                    "the seal of {} is damaged",
                    file.label()
                )));
            }
            // A seal that reaches back beyond the redo pointer was synced by that checkpoint.
            Some(seal) if seal.records == sealed || seal.previous < redo => seal.cut,
            Some(seal) => seal.previous,
        };
        heads.retain(|&Reverse((lsn, index))| {
            runs[index].as_ref().is_some_and(|run| run.replays(lsn, cut))
        });
        // A commit that stands alone may have taken its LSN from a floor that lost records had raised.
        let end = runs
            .iter()
            .flatten()
            .map(|run| Lsn(run.stands_until.0.next_multiple_of(WORD_BYTES)))
            .fold(end, Lsn::max);
        match gaps.into_iter().find(|&(lsn, _)| lsn <= cut) {
            Some((_, position)) => Err(malformed(file, position)),
            None => Ok(Self { runs, heads, current: None, cut, end }),
        }
    }

    /// A position beyond every run, which is also not below the LSN of any record that is replayed.
    pub fn end(&self) -> Lsn {
        self.end
    }

    /// Returns the next record with its LSN, or `None` at the end of the WAL.
    pub fn next(&mut self, cpu: &impl Cpu) -> Result<Option<(Lsn, Record<'_>)>> {
        if let Some(index) = self.current.take()
            && let Some(run) = &mut self.runs[index]
        {
            match run.peek(cpu)? {
                Some((lsn, _)) if run.replays(lsn, self.cut) => {
                    self.heads.push(Reverse((lsn, index)))
                }
                _ => self.runs[index] = None,
            }
        }
        self.current = self.heads.pop().map(|head| head.0.1);
        let Some(run) = self.current.and_then(|index| self.runs[index].as_mut()) else {
            return Ok(None);
        };
        run.peek(cpu)?.map(|(lsn, found)| Ok((lsn, run.pass(found)?))).transpose()
    }
}
