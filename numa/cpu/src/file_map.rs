//! Writing a file through a shared mapping. A store reaches the page cache as a write would, and so
//! outlives the process.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::mapping::HUGE_PAGE;
use crate::native;

const STRETCH: u64 = HUGE_PAGE as u64;

/// Writes a file mostly in order. Only one stretch is mapped at a time, so it takes little address
/// space, and the file's pages do not count as the process's memory.
pub struct FileMap {
    /// The greatest length to which the file may grow.
    limit: u64,
    /// The stretch that is mapped now: its offset in the file, and its mapping.
    window: Mutex<Option<(u64, MmapRaw)>>,
}

/// Maps a stretch whose disk space is reserved, and faults its pages in. A failure to fault a page
/// in is an error here, whereas it would raise a signal at a later store.
fn map(file: &File, Range { start, end }: Range<u64>) -> io::Result<MmapRaw> {
    let mapping = MmapOptions::new().offset(start).len((end - start) as usize).map_raw(file)?;
    // Where the file system has large folios, the stretch then takes one fault.
    let _ = mapping.advise(Advice::HugePage);
    match mapping.advise(Advice::PopulateWrite) {
        // Before Linux 5.14, the stores fault the pages in.
        Err(cause) if cause.kind() != io::ErrorKind::InvalidInput => Err(cause),
        _ => Ok(mapping),
    }
}

impl FileMap {
    /// Creates a map for a file that is written only below the offset `limit`.
    pub fn new(limit: u64) -> Self {
        Self { limit, window: Mutex::new(None) }
    }

    fn stretch(&self, offset: u64) -> Range<u64> {
        let start = offset - offset % STRETCH;
        start..self.limit.min(start + STRETCH)
    }

    /// Writes all of `bytes`, and grows the file to the end of their stretch.
    pub fn write_at(&self, file: &File, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
        if offset + bytes.len() as u64 > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut window = self.window.lock().unwrap_or_else(PoisonError::into_inner);
        while !bytes.is_empty() {
            let Range { start, end } = self.stretch(offset);
            let mapping = match &mut *window {
                Some((mapped, mapping)) if *mapped == start => mapping,
                other => {
                    native::allocate(file, start, end - start)?;
                    &mut other.insert((start, map(file, start..end)?)).1
                }
            };
            let (now, later) = bytes.split_at(bytes.len().min((end - offset) as usize));
            // SAFETY: the mapping is writable and covers `start..end`, within which `now` goes. The
            // lock keeps other stores out, and no reference into the mapping is ever made.
            unsafe {
                let target = mapping.as_mut_ptr().add((offset - start) as usize);
                target.copy_from_nonoverlapping(now.as_ptr(), now.len());
            }
            (bytes, offset) = (later, offset + now.len() as u64);
        }
        Ok(())
    }

    /// Allocates and faults in the stretch that holds `offset`, so that later writes do not pay for
    /// new pages. Returns the offset at which the stretch ends. It may run beside writes. It
    /// ignores errors, because the writes will meet and report them.
    pub fn warm(&self, file: &File, offset: u64) -> u64 {
        let Range { start, end } = self.stretch(offset);
        if native::try_allocate(file, start, end - start) {
            let _ = map(file, start..end);
        }
        end
    }
}
