//! The queue through which a client tells the next checkpoint to sync a file that it has written
//! or extended. Absorbing a request marks its [`DataFile`] as unsynced.

use std::collections::BTreeSet;

use latchlab_cpu::{Arena, Cpu, RegionName, Shared, SharedSlice, Word};

use super::client::BufferClient;
use crate::storage::{DataFile, FileId};
use crate::sync::{LockName, LwLock, Mode};

pub struct SyncQueue {
    /// `CheckpointerComm`, which guards the other fields.
    lock: Shared<LwLock>,
    length: Shared<Word<u32>>,
    files: SharedSlice<Word<u32>>,
}

impl SyncQueue {
    pub fn new(arena: &mut Arena, capacity: usize) -> Self {
        let (name, label) = (LockName::CheckpointerComm, |name| RegionName::Wal.label(name));
        Self {
            lock: arena.one(label(name.as_str()), || LwLock::new(name, ())),
            length: arena.one(label("sync requests' count"), Word::default),
            files: arena.defaults(label("sync requests"), capacity),
        }
    }

    fn requests(&self, cpu: &impl Cpu) -> &[Word<u32>] {
        &self.files[..self.length.get(cpu) as usize]
    }

    /// Removes duplicate requests from a full queue. The caller holds the lock.
    ///
    /// Follows `CompactCheckpointerRequestQueue` in `postmaster/checkpointer.c`.
    #[doc(alias = "CompactCheckpointerRequestQueue")]
    #[cold]
    fn compact(&self, cpu: &impl Cpu) {
        let distinct: BTreeSet<_> = self.requests(cpu).iter().map(|file| file.get(cpu)).collect();
        self.length.set(cpu, distinct.len() as u32);
        self.files.iter().zip(distinct).for_each(|(request, file)| request.set(cpu, file));
    }
}

impl<C: Cpu> BufferClient<'_, C> {
    /// Has the next checkpoint sync `file`. The client marks the file itself if there is no queue,
    /// if the file is unlogged, or if the queue is full of other files.
    ///
    /// Follows `ForwardSyncRequest` in `postmaster/checkpointer.c`.
    #[doc(alias = "ForwardSyncRequest")]
    #[inline]
    pub(super) fn request_sync(&self, file: &DataFile) {
        let cpu = &self.cx.cpu;
        let Some(queue) = self.pool.sync_queue.as_ref().filter(|_| file.is_logged()) else {
            return file.mark_unsynced(cpu);
        };
        let _held = queue.lock.acquire(&self.cx, Mode::Exclusive);
        if queue.requests(cpu).len() == queue.files.len() {
            queue.compact(cpu);
        }
        let length = queue.length.get(cpu);
        let Some(request) = queue.files.get(length as usize) else {
            return file.mark_unsynced(cpu);
        };
        request.set(cpu, file.id().0);
        queue.length.set(cpu, length + 1);
    }

    /// Empties the queue, and marks each file in it as unsynced, unless the file has been dropped.
    ///
    /// Follows `AbsorbSyncRequests` in `postmaster/checkpointer.c`.
    #[doc(alias = "AbsorbSyncRequests")]
    pub fn absorb_sync_requests(&self) {
        let (cpu, Some(queue)) = (&self.cx.cpu, &self.pool.sync_queue) else { return };
        let _held = queue.lock.acquire(&self.cx, Mode::Exclusive);
        for request in queue.requests(cpu) {
            if let Ok(file) = self.files.get(FileId(request.get(cpu))) {
                file.mark_unsynced(cpu);
            }
        }
        queue.length.set(cpu, 0);
    }

    /// Whether the queue is half full, and so should be absorbed. Takes no lock.
    pub fn has_many_sync_requests(&self) -> bool {
        let is_half_full =
            |queue: &SyncQueue| 2 * queue.requests(&self.cx.cpu).len() >= queue.files.len();
        self.pool.sync_queue.as_ref().is_some_and(is_half_full)
    }
}
