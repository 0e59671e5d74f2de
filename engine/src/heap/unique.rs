//! The heap's side of a uniqueness check: whether the tuples behind an index entry still use its
//! key.

use latchlab_cpu::Cpu;

use super::Heap;
use super::page::HeapPage;
use super::visibility::{TupleXid, TupleXidStatus};
use crate::buffer::Stop;
use crate::error::Result;
use crate::storage::{RowId, Xid};
use crate::txn::Snapshot;

/// Whether a HOT chain stands in the way of inserting its key again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyUse {
    /// No snapshot can see any tuple of the chain.
    Dead,
    /// The chain's last tuple has been deleted, or updated without HOT. Some snapshot may still see
    /// it.
    Deleted,
    /// The answer depends on whether this running xid commits.
    Undecided(Xid),
    /// A live tuple has the key.
    Taken,
}

impl<C: Cpu> Heap<'_, C> {
    /// Tells whether the HOT chain at `root` uses its key now, counting uncommitted changes.
    ///
    /// Follows `HeapTupleSatisfiesDirty` in `access/heap/heapam_visibility.c`.
    #[doc(alias = "HeapTupleSatisfiesDirty")]
    pub fn key_use(&self, root: RowId, snapshot: &Snapshot) -> Result<KeyUse> {
        let (buffers, id) = (&self.backend.buffers, self.page_id(root.block()));
        let verdict = buffers.pin(id)?.read_and_unpin(|page, hints| -> Result<_, Stop> {
            let (mut chain, mut verdict) = (HeapPage(page).chain(root.slot()), KeyUse::Dead);
            while let Some((tuple, header)) = chain.advance()? {
                match self.xid_status(&tuple, TupleXid::xmin(header), snapshot, hints)? {
                    TupleXidStatus::Aborted => break,
                    TupleXidStatus::InProgress => return Ok(KeyUse::Undecided(header.xmin)),
                    TupleXidStatus::Current | TupleXidStatus::Committed => {}
                }
                let Some(updater) = self.updater(header)? else { return Ok(KeyUse::Taken) };
                match self.xid_status(&tuple, updater, snapshot, hints)? {
                    TupleXidStatus::Aborted => return Ok(KeyUse::Taken),
                    TupleXidStatus::InProgress => return Ok(KeyUse::Undecided(updater.xid)),
                    TupleXidStatus::Committed if updater.xid < self.backend.txn.known_horizon() => {
                    }
                    TupleXidStatus::Current | TupleXidStatus::Committed => {
                        verdict = KeyUse::Deleted
                    }
                }
            }
            Ok(verdict)
        });
        verdict.map_err(|stop| buffers.explain(id, stop))
    }
}
