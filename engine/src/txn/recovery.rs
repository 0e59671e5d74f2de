//! This layer's part in checkpoints and recovery.
//!
//! A database always reopens at the start of a commit-log page, and a page's first id is logged. So
//! no id is used twice, although no other record names one until it commits.

use latchlab_cpu::Cpu;

use super::TxnClient;
use super::clog::{Outcome, Status, XIDS_PER_PAGE, page_of};
use super::snapshot::sequence_page_of;
use crate::error::Result;
use crate::storage::{Lsn, Xid};
use crate::sync::Context;

fn page_start_from(xid: Xid) -> Xid {
    Xid(xid.0.next_multiple_of(XIDS_PER_PAGE)).or_next_valid()
}

impl TxnClient<'_> {
    /// Writes out every commit before the redo point, and returns the id to reopen at.
    pub fn checkpoint<C: Cpu>(&self, cx: &Context<'_, C>, fsync: bool) -> Result<Xid> {
        let (procs, cache) = (&self.shared.procs, self.clog(cx).cache);
        procs.wait_for_commits(&cx.cpu);
        let next = procs.next_xid(cx);
        cache.write_all()?;
        if fsync {
            cache.file.sync(&cx.cpu)?;
        }
        let (logs, horizon) = (self.logs(cx), self.horizon(cx));
        logs.parents.discard_before(horizon);
        logs.sequence.discard_before(&cx.cpu, sequence_page_of(horizon));
        Ok(page_start_from(next))
    }

    pub fn redo_new_ids<C: Cpu>(&self, cx: &Context<'_, C>, first: Xid) -> Result<()> {
        let next = page_start_from(first.next());
        self.doubt_below(&cx.cpu, next);
        self.shared.procs.skip_to(cx, next);
        self.clog(cx).cache.extend(page_of(first), || Ok(()))
    }

    pub fn redo_commit<C: Cpu>(&self, cx: &Context<'_, C>, xids: &[Xid]) -> Result<()> {
        self.clog(cx).record_alone(Outcome { xids, status: Status::Committed, lsn: Lsn::default() })
    }
}
