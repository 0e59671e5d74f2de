//! The commit log.

use std::ops::Range;

use super::ensure;
use crate::storage::{Lsn, Xid};
use crate::txn::{XIDS_PER_PAGE, XidStatus, XidTreeStatus};
use crate::{Connection, Database, Isolation, Result};

/// In a filled clog, the xids that are multiples of this have committed: one xid in each cache
/// line.
const STRIDE: u64 = 256;

fn committed(xids: &[Xid]) -> XidTreeStatus<'_> {
    XidTreeStatus { xids, status: XidStatus::Committed, lsn: Lsn::default() }
}

/// Writes the pages from 1 to `pages` of a new database's clog, without assigning their xids.
pub fn fill_commit_log(db: &Database, pages: u64) -> Result<()> {
    let connection = db.connect()?;
    let clog = connection.backend.txn.clog(connection.backend.cx());
    for page in 1..=pages {
        clog.cache.extend(page, || Ok(()))?;
        let ids = (page * XIDS_PER_PAGE..(page + 1) * XIDS_PER_PAGE).step_by(STRIDE as usize);
        clog.record_alone(committed(&Vec::from_iter(ids.map(Xid))))?;
    }
    clog.cache.write_all()
}

/// Looks up a random committed xid in the first `pages` of a [filled](fill_commit_log) clog.
pub fn look_up_commits(connection: &Connection, pages: u64, iterations: Range<u64>) -> Result<()> {
    let clog = connection.backend.txn.clog(connection.backend.cx());
    let mut random = fastrand::Rng::with_seed(iterations.start);
    for _ in iterations {
        let xid = Xid(XIDS_PER_PAGE + random.u64(..pages * XIDS_PER_PAGE / STRIDE) * STRIDE);
        ensure(clog.status(xid)?.0 == XidStatus::Committed, "a commit is lost")?;
    }
    Ok(())
}

/// Records the commit of one xid repeatedly, in the first page of a [filled](fill_commit_log) clog.
/// The clients' xids are neighbours, as those of concurrent committers are.
pub fn record_commits(connection: &Connection, iterations: u64) -> Result<()> {
    let cx = connection.backend.cx();
    let (clog, xid) =
        (connection.backend.txn.clog(cx), Xid(XIDS_PER_PAGE + 1 + cx.id.index() as u64));
    (0..iterations).try_for_each(|_| clog.record(committed(&[xid])))?;
    ensure(clog.status(xid)?.0 == XidStatus::Committed, "a commit is lost")
}

/// Runs transactions that get an xid, change nothing, and commit.
pub fn commit_transactions(connection: &mut Connection, iterations: u64) -> Result<()> {
    for _ in 0..iterations {
        if connection.backend.buffers.wal.log.is_crowded(connection.cpu()) {
            connection.checkpoint()?;
        }
        connection.begin(Isolation::ReadCommitted)?;
        connection.backend.writer_xid()?;
        connection.commit()?;
    }
    Ok(())
}
