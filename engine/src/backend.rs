//! Everything that one client brings to a heap or an index.

use latchlab_cpu::Cpu;

use crate::buffer::{BufferClient, Exclusive, Pin, Ring};
use crate::error::Result;
use crate::lock::{ExtensionGuard, ExtensionLock};
use crate::storage::{FileId, Xid};
use crate::sync::Context;
use crate::txn::TxnClient;

/// When an extension finds buffers for its pages, which may mean writing others out.
#[derive(Clone, Copy)]
pub enum VictimSearch {
    /// As up to PostgreSQL 15.
    UnderLock,
    BeforeLock,
}

/// When a reader prunes a page that has ended versions.
#[derive(Clone, Copy)]
pub struct PruneWhen {
    /// After an update has found no room.
    pub overflowed: bool,
    pub free_bytes_below: usize,
    /// Of the row that it came for.
    pub versions_above: usize,
}

pub struct Backend<'db, C> {
    pub buffers: BufferClient<'db, C>,
    pub txn: TxnClient<'db>,
    pub victim_search: VictimSearch,
    pub prunes: PruneWhen,
}

impl<'db, C: Cpu> Backend<'db, C> {
    #[inline(always)]
    pub fn cx(&self) -> &Context<'db, C> {
        &self.buffers.cx
    }

    /// The id to write with.
    #[inline]
    pub fn writer_xid(&self) -> Result<Xid> {
        self.txn.writer_xid(self.cx(), &self.buffers.wal)
    }

    /// The pages in a file.
    #[inline]
    pub fn blocks(&self, file: FileId) -> Result<u32> {
        Ok(self.buffers.files.get(file)?.blocks(&self.cx().cpu))
    }

    pub fn extension_lock(&self, relation: FileId) -> ExtensionLock<'_, C> {
        ExtensionLock { locks: &self.txn.locks, cx: self.cx(), relation }
    }

    /// Adds `count` pages, and returns the first. As from PostgreSQL 16, buffers are found for them
    /// before the lock is taken.
    pub fn extend(&self, file: FileId, count: u32, ring: Option<&Ring>) -> Result<Pin<'_, C>> {
        let blank = self.buffers.blank_buffers(count, ring)?;
        let guard = self.extension_lock(file).acquire()?;
        self.buffers.append(file, blank, || drop(guard))
    }

    /// Adds one page, doing all the work under the lock of the file's relation.
    pub fn extend_under(
        &self,
        _lock: &ExtensionGuard<'_, C>,
        file: FileId,
        ring: Option<&Ring>,
    ) -> Result<Pin<'_, C>> {
        self.buffers.append(file, self.buffers.blank_buffers(1, ring)?, || ())
    }

    /// Adds one page to an index, and latches it.
    pub fn extend_index(&self, file: FileId) -> Result<Exclusive<'_, C>> {
        match self.victim_search {
            VictimSearch::BeforeLock => self.extend(file, 1, None).map(Pin::exclusive),
            VictimSearch::UnderLock => {
                let extending = self.extension_lock(file).acquire()?;
                self.extend_under(&extending, file, None).map(Pin::exclusive)
            }
        }
    }
}
