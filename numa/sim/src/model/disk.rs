//! The modelled disk: one device, behind a page cache that is large enough for all files.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};

use super::machine::Costs;
use crate::agenda::Nanos;

#[derive(Default)]
pub(super) struct Disk {
    /// Whether the host's disk is flushed too.
    pub is_real: bool,
    /// The bytes written to each file since its last flush.
    unflushed: HashMap<RawFd, u64>,
    free_at: Nanos,
}

impl Disk {
    pub fn note_write(&mut self, file: &File, bytes: usize) {
        *self.unflushed.entry(file.as_raw_fd()).or_default() += bytes as u64;
    }

    /// Drops the count of an earlier file that had this file's descriptor. Which file that was
    /// depends on what else the process has open.
    pub fn forget(&mut self, file: &File) {
        self.unflushed.remove(&file.as_raw_fd());
    }

    /// Queues a flush of `file`, or of a folder if `file` is `None`. Returns the time at which the
    /// flush will end.
    pub fn flush(&mut self, file: Option<&File>, now: Nanos, costs: &Costs) -> Nanos {
        let bytes = file.and_then(|file| self.unflushed.remove(&file.as_raw_fd())).unwrap_or(0);
        self.free_at =
            self.free_at.max(now) + costs.flush_ns + bytes.div_ceil(1024) * costs.flush_ns_per_kib;
        self.free_at
    }
}
