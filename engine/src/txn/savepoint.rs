//! Savepoints. Each opens a subtransaction, which gets an id when it first writes.

use latchlab_cpu::Cpu;

use super::TxnClient;
use super::clog::{Outcome, Status};
use crate::error::{Error, Result};
use crate::lock::{LockMode, LockTag};
use crate::storage::{Lsn, Xid};
use crate::sync::Context;
use crate::wal::WalClient;

/// A point in a transaction to which it can roll back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Savepoint(u64);

/// The parts of the current transaction.
#[derive(Default)]
pub struct Nest {
    /// Its id and those of its subtransactions that have not rolled back, ascending.
    pub xids: Vec<Xid>,
    /// The open savepoints, outermost first. Those with an id come before those without.
    open: Vec<(Savepoint, Xid)>,
    made: u64,
}

impl Nest {
    #[inline(always)]
    pub fn is_flat(&self) -> bool {
        self.open.is_empty()
    }

    fn depth_of(&self, savepoint: Savepoint) -> Result<usize> {
        let depth = self.open.iter().rposition(|&(open, _)| open == savepoint);
        depth.ok_or_else(|| Error::invalid("the savepoint does not exist"))
    }
}

impl TxnClient<'_> {
    pub fn savepoint(&self) -> Savepoint {
        let nest = &mut *self.nest.borrow_mut();
        nest.made += 1;
        nest.open.push((Savepoint(nest.made), Xid::NONE));
        Savepoint(nest.made)
    }

    pub(super) fn innermost_xid<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        wal: &WalClient<'_>,
        nest: &mut Nest,
    ) -> Result<Xid> {
        let with_id = nest.open.partition_point(|&(_, xid)| xid != Xid::NONE);
        let mut parent = nest.open[..with_id].last().map_or(self.xid.get(), |&(_, xid)| xid);
        for (_, xid) in &mut nest.open[with_id..] {
            *xid = self.assign_xid(cx, wal, &mut nest.xids)?;
            self.parents(cx).set(*xid, parent)?;
            self.locks.acquire(cx, LockTag::Transaction(*xid), LockMode::Exclusive)?;
            parent = *xid;
        }
        Ok(parent)
    }

    /// Closes the savepoints from `depth` inwards. Whoever waited for one goes on to its parent.
    pub(super) fn close_savepoints<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        nest: &mut Nest,
        depth: usize,
    ) {
        for (_, xid) in nest.open.drain(depth..).rev().filter(|&(_, xid)| xid != Xid::NONE) {
            self.locks.release(cx, LockTag::Transaction(xid), LockMode::Exclusive);
        }
    }

    /// Closes what a transaction that wrote nothing has left open.
    pub fn forget_savepoints(&self) {
        self.nest.borrow_mut().open.clear();
    }

    /// Makes the work since a savepoint part of what encloses it.
    pub fn release<C: Cpu>(&self, cx: &Context<'_, C>, savepoint: Savepoint) -> Result<()> {
        let nest = &mut *self.nest.borrow_mut();
        nest.depth_of(savepoint).map(|depth| self.close_savepoints(cx, nest, depth))
    }

    /// The first id that a rollback to `savepoint` would end, if anything has been written since.
    pub fn first_xid_since(&self, savepoint: Savepoint) -> Result<Option<Xid>> {
        let nest = self.nest.borrow();
        Ok(Some(nest.open[nest.depth_of(savepoint)?].1).filter(|&xid| xid != Xid::NONE))
    }

    /// Aborts the work since a savepoint, which stays open.
    pub fn rollback_to<C: Cpu>(&self, cx: &Context<'_, C>, savepoint: Savepoint) -> Result<()> {
        let first = self.first_xid_since(savepoint)?;
        let nest = &mut *self.nest.borrow_mut();
        if let Some(first) = first {
            let kept = nest.xids.partition_point(|&xid| xid < first);
            let xids = &nest.xids[kept..];
            let latest = xids.last().copied().unwrap_or(first);
            self.doubt_below(&cx.cpu, latest.next());
            self.clog(cx).record_alone(Outcome {
                xids,
                status: Status::Aborted,
                lsn: Lsn::default(),
            })?;
            self.shared.procs.snapshots.announce_end(&self.logs(cx), xids)?;
            self.shared.procs.abort_children(cx, first, latest);
            nest.xids.truncate(kept);
        }
        let depth = nest.depth_of(savepoint)?;
        self.close_savepoints(cx, nest, depth);
        nest.open.push((savepoint, Xid::NONE));
        Ok(())
    }
}
