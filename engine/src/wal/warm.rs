//! Under `wal_mapped=on`, the WAL writer faults in the file's next pages, so that no committer
//! waits for new memory while it holds `WALWrite`.

use latchlab_cpu::Cpu;

use super::Log;

/// The LSNs that the WAL writer remembers from one step to the next.
#[derive(Default)]
pub struct Warming {
    last_written: Option<u64>,
    warm_until: u64,
}

impl Warming {
    /// Prepares the file ahead of the WAL, by twice as much as was written since the last step. So
    /// an idle WAL takes no more disk space.
    pub fn step(&mut self, log: Log<'_>, cpu: &impl Cpu) {
        let (written, ring_bytes) = (log.written(cpu).0, log.wal.config.ring_bytes);
        let pace = written - self.last_written.replace(written).unwrap_or(written);
        self.warm_until = self.warm_until.max(written);
        while self.warm_until < written + (2 * pace).min(ring_bytes / 4) {
            let offset = self.warm_until % ring_bytes;
            let Some(end) = log.file.warm(cpu, offset) else { return };
            self.warm_until += end - offset;
        }
    }
}
