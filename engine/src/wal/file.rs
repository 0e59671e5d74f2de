//! The WAL's file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use latchlab_cpu::{Cpu, FileMap, FileWindow};

use crate::error::{Error, Result};

/// The part of the file around which the WAL wraps.
#[derive(Clone, Copy)]
pub(super) struct Ring {
    pub start: u64,
    pub bytes: u64,
}

impl Ring {
    #[inline(always)]
    pub fn end(self) -> u64 {
        self.start + self.bytes
    }

    pub fn offset_of(self, position: u64) -> u64 {
        self.start + position % self.bytes
    }
}

/// One client's own opening of the WAL's file. Linux reports a failed write once to each opening,
/// so through a shared one, another client's sync could take the error and leave ours to succeed.
pub(super) struct OwnDescriptor(File);

pub struct LogFile {
    /// The file's name in error messages.
    label: String,
    file: File,
    map: Option<FileMap>,
}

impl LogFile {
    pub fn new(label: String, file: File) -> Self {
        Self { label, file, map: None }
    }

    /// Makes writes go through a memory mapping, which spares each commit a system call.
    pub fn map(&mut self, ring_bytes: u64) {
        self.map = Some(FileMap::new(ring_bytes));
    }

    /// If the file is mapped, prepares its pages from `offset` for writing, and returns the offset
    /// up to which they are ready.
    pub(super) fn warm(&self, offset: u64) -> Option<u64> {
        Some(self.map.as_ref()?.warm(&self.file, offset))
    }

    pub(super) fn label(&self) -> &str {
        &self.label
    }

    #[cold]
    fn failed(&self, action: &str, cause: io::Error) -> Error {
        Error::io(format_args!("{action} {}", self.label), cause)
    }

    pub(super) fn bytes(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(|cause| self.failed("measure", cause))?.len())
    }

    pub(super) fn read(&self, cpu: &impl Cpu, offset: u64, words: &mut [u64]) -> Result<()> {
        cpu.read_at(&self.file, bytemuck::cast_slice_mut(words), offset)
            .map_err(|cause| self.failed("read", cause))
    }

    pub(super) fn write(&self, cpu: &impl Cpu, offset: u64, bytes: &[u8]) -> Result<()> {
        let file = &self.file;
        let written = match &self.map {
            Some(map) => {
                cpu.write_mapped(file, bytes, offset, || map.write_at(file, bytes, offset))
            }
            None => cpu.write_at(file, bytes, offset),
        };
        written.map_err(|cause| self.failed("write", cause))
    }

    /// As [`write`](Self::write), through a mapping that is the client's own.
    #[inline(always)]
    pub(super) fn write_through(
        &self,
        cpu: &impl Cpu,
        window: Option<&mut FileWindow>,
        offset: u64,
        bytes: &[u8],
    ) -> Result<()> {
        let Some(window) = window else { return self.write(cpu, offset, bytes) };
        cpu.write_mapped(&self.file, bytes, offset, || window.write_at(&self.file, bytes, offset))
            .map_err(|cause| self.failed("write", cause))
    }

    /// Truncates a file that was used with a larger ring. Recovery must need no record in the file.
    pub fn shrink_to(&self, cpu: &impl Cpu, ring_bytes: u64) -> Result<()> {
        if self.bytes()? <= ring_bytes {
            return Ok(());
        }
        cpu.set_len(&self.file, ring_bytes).map_err(|cause| self.failed("shrink", cause))
    }

    pub fn sync(&self, cpu: &impl Cpu) -> Result<()> {
        cpu.sync(&self.file).map_err(|cause| self.failed("sync", cause))
    }

    /// Opens the file again. It goes by the descriptor, because a temporary WAL has no name.
    pub(super) fn reopen(&self) -> Result<OwnDescriptor> {
        let path = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let opened = File::options().read(true).write(true).open(path);
        opened.map(OwnDescriptor).map_err(|cause| self.failed("reopen", cause))
    }

    pub(super) fn sync_range(
        &self,
        cpu: &impl Cpu,
        OwnDescriptor(file): &OwnDescriptor,
        offsets: Range<u64>,
    ) -> Result<()> {
        cpu.sync_range(file, offsets).map_err(|cause| self.failed("sync", cause))
    }
}
