//! The part of the SLRUs and the xid counter in checkpoints and recovery.
//!
//! A database always reopens with the first xid of a clog page, and the first xid assigned on each
//! page is logged. So no xid is used twice, although replay counts no other WAL record's xids
//! as used.

use latchlab_cpu::Cpu;

use super::clog::{XIDS_PER_PAGE, XidStatus, XidTreeStatus, page_of};
use super::snapshot::sequence_page_of;
use super::{MultiXactCheckpoint, TxnClient};
use crate::error::Result;
use crate::storage::{Lsn, Xid};
use crate::sync::Context;

fn page_start_from(xid: Xid) -> Xid {
    Xid(xid.0.next_multiple_of(XIDS_PER_PAGE)).or_next_valid()
}

impl TxnClient<'_> {
    /// Writes out every commit and multixact before the redo pointer, and truncates the
    /// subtransaction and CSN logs. Returns the xid and the multixact at which the database would
    /// reopen.
    ///
    /// Follows `CheckPointCLOG` in `access/transam/clog.c`.
    #[doc(alias = "CheckPointCLOG")]
    pub fn checkpoint<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        fsync: bool,
    ) -> Result<(Xid, MultiXactCheckpoint)> {
        let (procs, cache) = (&self.shared.procs, self.clog(cx).cache);
        procs.wait_for_commits(&cx.cpu);
        let next = self.next_xid(cx);
        cache.write_all()?;
        if fsync {
            cache.file.sync(&cx.cpu)?;
        }
        let (slrus, horizon) = (self.slrus(cx), self.horizon(cx));
        slrus.subtrans.discard_before(horizon);
        slrus.sequence.discard_before(&cx.cpu, sequence_page_of(horizon));
        Ok((page_start_from(next), self.checkpoint_multixacts(cx, fsync)?))
    }

    /// Replays the start of a clog page: zeroes the page, and counts all its xids as used.
    ///
    /// Follows `clog_redo` in `access/transam/clog.c`.
    #[doc(alias = "clog_redo")]
    pub fn redo_new_xids<C: Cpu>(&self, cx: &Context<'_, C>, first: Xid) -> Result<()> {
        let next = page_start_from(first.next());
        self.raise_abort_watermark(&cx.cpu, next);
        self.shared.procs.advance_next_xid(cx, next);
        self.clog(cx).cache.extend(page_of(first), || Ok(()))
    }

    /// Replays a commit record or an abort record, by setting the status of its xids in the clog.
    ///
    /// Follows `xact_redo_commit` and `xact_redo_abort` in `access/transam/xact.c`.
    #[doc(alias = "xact_redo_commit")]
    #[doc(alias = "xact_redo_abort")]
    pub fn redo_end<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        xids: &[Xid],
        status: XidStatus,
    ) -> Result<()> {
        self.clog(cx).record_alone(XidTreeStatus { xids, status, lsn: Lsn::default() })
    }
}
