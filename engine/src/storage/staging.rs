//! Surviving a kill without full-page images.
//!
//! Linux may end a killed process's write after any 4 kB, which tears a page. So under
//! `full_page_writes=off`, a client first copies each logged page of kept data to its own entries
//! in a staging file. A kill then leaves either the page or its copy whole. The file is never
//! synced, so it promises nothing about a power cut.
//!
//! An entry is the page's id in one word, and then the page with its checksum.

use std::fs::File;

use latchlab_cpu::Cpu;

use super::{DataFile, Directory, FileSet, Lsn, PAGE_WORDS, PageId, PageImage};
use crate::error::{ErrorKind, Result};

const STAGING: &str = "latchlab.staging";

type StagedPage = [u64; 1 + PAGE_WORDS];
const ENTRY_BYTES: u64 = size_of::<StagedPage>() as u64;

/// Opens the staging file, if the last process to use the data left one.
fn open_existing(directory: &Directory) -> Result<Option<File>> {
    let exists = directory.names()?.iter().any(|name| name == STAGING);
    exists.then(|| Ok(directory.open(STAGING, "the staged pages")?.0)).transpose()
}

impl FileSet {
    /// Goes on staging if the last process did, since recovery then replays a WAL without images.
    pub fn resume_staging(&mut self) -> Result<()> {
        self.staging = open_existing(self.directory())?;
        Ok(())
    }

    /// Starts or stops staging, once recovery has ended.
    pub fn set_staging(&mut self, cpu: &impl Cpu, stages: bool) -> Result<()> {
        if self.staging.take().is_some() {
            self.directory().remove(cpu, STAGING)?;
        }
        self.staging = stages.then(|| self.directory().create_as(cpu, STAGING)).transpose()?;
        Ok(())
    }

    #[inline]
    pub fn stages(&self, file: &DataFile) -> bool {
        self.staging.is_some() && file.is_logged()
    }

    /// Copies a page that is about to be written to an `entry` that no other client uses. The WAL
    /// must have been flushed up to the page's LSN.
    pub fn stage(
        &self,
        cpu: &impl Cpu,
        entry: u64,
        id: PageId,
        image: &mut PageImage,
    ) -> Result<()> {
        let Some(staging) = &self.staging else { return Ok(()) };
        image.set_checksum(id);
        let mut words: StagedPage = [id.0; _];
        words[1..].copy_from_slice(&image.0);
        cpu.write_at(staging, bytemuck::cast_slice(&words), entry * ENTRY_BYTES)
            .map_err(|cause| self.directory().failed("write", STAGING, cause))
    }

    /// Replaces each torn page that has a whole copy with an LSN after `redo`. Replay from `redo`
    /// can bring any such copy up to date, and every page written since `redo` has such an LSN.
    pub fn restore_staged_pages(&self, cpu: &impl Cpu, redo: Lsn) -> Result<()> {
        let Some(staging) = &self.staging else { return Ok(()) };
        let failed = |cause| self.directory().failed("read", STAGING, cause);
        for entry in 0..staging.metadata().map_err(failed)?.len() / ENTRY_BYTES {
            let (mut words, mut copy): (StagedPage, _) = ([0; _], PageImage::ZERO);
            cpu.read_at(staging, bytemuck::cast_slice_mut(&mut words), entry * ENTRY_BYTES)
                .map_err(failed)?;
            copy.0.copy_from_slice(&words[1..]);
            let (id, mut stored) = (PageId(words[0]), PageImage::ZERO);
            if copy.verify_checksum(id).is_ok()
                && copy.lsn() > redo
                && let Ok(file) = self.get(id.file())
                && id.block().0 < file.blocks(cpu)
            {
                match file.read(cpu, id.block(), &mut stored) {
                    Err(error) if error.kind() == ErrorKind::Corrupt => {
                        file.write(cpu, id.block(), std::slice::from_mut(&mut copy))?
                    }
                    read => read?,
                }
            }
        }
        Ok(())
    }
}
