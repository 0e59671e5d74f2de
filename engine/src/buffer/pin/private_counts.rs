//! A client's private reference counts: PostgreSQL's `PrivateRefCountArray`.
//!
//! Only a client's first pin of a buffer writes the descriptor, and only its last unpin. A pin that
//! finds the array full, or that is taken under the header lock, is counted in the descriptor alone.
//! Pins of one buffer are interchangeable, so an unpin need not know which kind it ends.

use std::cell::Cell;

use latchlab_cpu::Cpu;

use super::{Buffer, BufferState};
use crate::buffer::descriptor::BufferId;

const ENTRIES: usize = 8;

pub struct PrivateRefCounts {
    /// Buffers and their counts. The first `used` entries are in use.
    entries: [Cell<(BufferId, u32)>; ENTRIES],
    used: Cell<usize>,
}

impl PrivateRefCounts {
    pub fn new() -> Self {
        Self { entries: [const { Cell::new((BufferId::NONE, 0)) }; _], used: Cell::new(0) }
    }

    /// Follows `GetPrivateRefCountEntry` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "GetPrivateRefCountEntry")]
    #[inline(always)]
    fn entry(&self, buffer: BufferId) -> Option<&Cell<(BufferId, u32)>> {
        self.entries.iter().take(self.used.get()).find(|entry| entry.get().0 == buffer)
    }

    /// Counts a pin, and returns whether the descriptor must count it too.
    #[inline(never)]
    fn add(&self, buffer: BufferId) -> bool {
        if let Some(entry) = self.entry(buffer) {
            entry.set((buffer, entry.get().1 + 1));
            return false;
        }
        if let Some(free) = self.entries.get(self.used.get()) {
            free.set((buffer, 1));
            self.used.set(self.used.get() + 1);
        }
        true
    }

    /// Counts an unpin, and returns whether the descriptor must count it too.
    #[inline(never)]
    fn remove(&self, buffer: BufferId) -> bool {
        let Some(entry) = self.entry(buffer) else { return true };
        let left = entry.get().1 - 1;
        if left == 0 {
            self.used.set(self.used.get() - 1);
            entry.set(self.entries[self.used.get()].get());
        } else {
            entry.set((buffer, left));
        }
        left == 0
    }
}

impl<C: Cpu> Buffer<'_, C> {
    /// Counts a pin privately, and runs `pin_shared` unless the client has the buffer pinned already.
    #[inline(always)]
    pub(super) fn pin_once(self, pin_shared: impl FnOnce() -> BufferState) -> BufferState {
        if self.variants.private_counts.add(self.id) {
            pin_shared()
        } else {
            self.descriptor.state(&self.cx.cpu)
        }
    }

    /// Counts an unpin privately. Returns whether the caller must remove a pin from the descriptor.
    #[inline(always)]
    pub(in crate::buffer) fn unpin_privately(self) -> bool {
        self.variants.private_counts.remove(self.id)
    }
}
