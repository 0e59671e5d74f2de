//! The log's file.

use std::fs::File;
use std::io;

use latchlab_cpu::{Cpu, FileMap};

use crate::error::{Error, Result};

pub struct LogFile {
    /// What messages call it.
    label: String,
    file: File,
    map: Option<FileMap>,
}

impl LogFile {
    pub fn new(label: String, file: File) -> Self {
        Self { label, file, map: None }
    }

    /// Has the ring written through a mapping, which spares each commit a system call.
    pub fn map(&mut self, ring_bytes: u64) {
        self.map = Some(FileMap::new(ring_bytes));
    }

    fn mapping(&self, cpu: &impl Cpu) -> Option<&FileMap> {
        self.map.as_ref().filter(|_| cpu.maps_files())
    }

    /// Readies a mapped file for writes from `offset`, and returns how far.
    pub(super) fn warm(&self, cpu: &impl Cpu, offset: u64) -> Option<u64> {
        Some(self.mapping(cpu)?.warm(&self.file, offset))
    }

    pub(super) fn label(&self) -> &str {
        &self.label
    }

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
        let written = match self.mapping(cpu) {
            Some(map) => map.write_at(&self.file, bytes, offset),
            None => cpu.write_at(&self.file, bytes, offset),
        };
        written.map_err(|cause| self.failed("write", cause))
    }

    /// Gives back what a larger ring took. Recovery must need none of the file.
    pub fn shrink_to(&self, cpu: &impl Cpu, ring_bytes: u64) -> Result<()> {
        if self.bytes()? <= ring_bytes {
            return Ok(());
        }
        cpu.set_len(&self.file, ring_bytes).map_err(|cause| self.failed("shrink", cause))
    }

    pub fn sync(&self, cpu: &impl Cpu) -> Result<()> {
        cpu.sync(&self.file).map_err(|cause| self.failed("sync", cause))
    }
}
