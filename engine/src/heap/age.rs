//! The heap's side of `old_snapshot_threshold`: pruning early, and failing a read by a snapshot
//! whose tuples may have been pruned.

use latchlab_cpu::Cpu;

use super::Heap;
use crate::error::{Error, ErrorKind, Result};
use crate::storage::{Block, Lsn, Xid};
use crate::txn::Snapshot;

fn too_old() -> Error {
    Error::new(ErrorKind::SnapshotTooOld, "snapshot too old")
}

impl<C: Cpu> Heap<'_, C> {
    /// Whether the heap's changes are WAL-logged. A file that cannot be found counts as logged, so
    /// that no hint bit is set early and no test of a snapshot's age is skipped for it.
    pub(super) fn is_logged(&self) -> bool {
        !self.backend.buffers.files.get(self.files.rows).is_ok_and(|file| !file.is_logged())
    }

    /// Returns an xmin horizon that ignores old snapshots. An unlogged heap has none, because its
    /// pages have no LSN from which an old snapshot could tell that they were pruned.
    pub fn early_horizon(&self) -> Option<Xid> {
        self.is_logged().then(|| self.backend.txn.early_horizon(self.backend.cx()))?
    }

    /// If the snapshot is past the threshold, returns the LSN at which it was taken. Only pages
    /// that have changed since then can lack its tuples.
    #[inline(always)]
    fn too_old_since(&self, snapshot: &Snapshot) -> Option<Lsn> {
        self.backend.txn.too_old_since(self.backend.cx(), snapshot).filter(|_| self.is_logged())
    }

    /// Fails with "snapshot too old" if an index that was just read may have lost entries that the
    /// snapshot needs.
    #[inline(always)]
    pub fn test_index_for_old_snapshot(&self, snapshot: &Snapshot) -> Result<()> {
        self.too_old_since(snapshot).map_or(Ok(()), |_| Err(too_old()))
    }

    /// Fails with "snapshot too old" if a page that was just read may have lost tuples that the
    /// snapshot needs.
    ///
    /// Follows `TestForOldSnapshot` in `storage/bufmgr.h` (9.6 to 16).
    #[doc(alias = "TestForOldSnapshot")]
    #[inline(always)]
    pub(super) fn test_for_old_snapshot(&self, block: Block, snapshot: &Snapshot) -> Result<()> {
        self.too_old_since(snapshot)
            .map_or(Ok(()), |since| self.fail_if_changed_since(block, since))
    }

    /// Fails if the page's LSN is above `since`. Takes the content lock, because a writer sets the
    /// LSN only after an optimistic reader can see the change.
    #[cold]
    fn fail_if_changed_since(&self, block: Block, since: Lsn) -> Result<()> {
        let changed = self
            .backend
            .buffers
            .pin(self.page_id(block))?
            .read_and_unpin(|page, _| page.lsn() > since);
        if changed { Err(too_old()) } else { Ok(()) }
    }

    /// Does the work of [`test_for_old_snapshot`](Self::test_for_old_snapshot) for a page whose
    /// content lock the caller holds.
    #[inline(always)]
    pub(super) fn test_locked_page_for_old_snapshot(
        &self,
        page_lsn: impl FnOnce() -> Lsn,
        snapshot: &Snapshot,
    ) -> Result<()> {
        if self.too_old_since(snapshot).is_some_and(|since| page_lsn() > since) {
            Err(too_old())
        } else {
            Ok(())
        }
    }
}
