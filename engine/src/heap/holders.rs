//! The transactions that hold a tuple, which its `xmax` names by one xid or by a multixact, and the
//! conflicts between their lock modes.

use std::cell::RefMut;

use latchlab_cpu::Cpu;

use super::Heap;
use super::tuple::{RowLockMode, TupleHeader, XMAX_ABORTED, XMAX_COMMITTED, Xmax};
use crate::error::Result;
use crate::storage::Xid;
use crate::txn::{MemberStatus, MultiXactMember, Snapshot};

/// What a holder's lock or update counts for at this moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HolderState {
    /// The holder is the caller's own transaction.
    Current,
    InProgress,
    /// The holder updated or deleted the tuple, and committed.
    Updated,
    /// The holder aborted, or only locked the tuple and has ended.
    Gone,
}

/// The transactions that one `xmax` names, in the client's scratch space. A client has one such
/// list at a time.
pub struct Holders<'h> {
    pub xmax: Xmax,
    pub members: RefMut<'h, Vec<MultiXactMember>>,
}

impl Holders<'_> {
    /// Returns the holder that updated or deleted the tuple. It may have aborted.
    pub fn updater(&self) -> Option<MultiXactMember> {
        let updater = self.members.iter().find(|member| member.status.is_update());
        updater.copied().filter(|_| !self.xmax.is_lock_only())
    }
}

impl<C: Cpu> Heap<'_, C> {
    /// Lists the transactions in a tuple's `xmax`. The header must have been read under the content
    /// lock, because a multixact id that was read without it may be garbage.
    pub(super) fn holders(&self, header: TupleHeader) -> Result<Holders<'_>> {
        let (xmax, mut members) = (header.xmax(), self.backend.holders.borrow_mut());
        members.clear();
        match xmax.multixact() {
            _ if xmax.is_none() || header.has(XMAX_ABORTED) => {}
            Some(multi) => {
                let (txn, cx) = (&self.backend.txn, self.backend.cx());
                txn.multixact_members(cx, multi, xmax.is_lock_only(), &mut members)?;
            }
            None => {
                let status = xmax.mode().status(!xmax.is_lock_only());
                members.push(MultiXactMember { xid: xmax.xid(), status });
            }
        }
        Ok(Holders { xmax, members })
    }

    pub(super) fn holder_state(
        &self,
        MultiXactMember { xid, status }: MultiXactMember,
        snapshot: &Snapshot,
    ) -> Result<HolderState> {
        let (txn, cx) = (&self.backend.txn, self.backend.cx());
        Ok(if txn.is_own(xid) {
            HolderState::Current
        } else if txn.is_running(cx, snapshot, xid)? {
            HolderState::InProgress
        } else if status.is_update() && txn.commit_lsn(cx, xid)?.is_some() {
            HolderState::Updated
        } else {
            HolderState::Gone
        })
    }

    /// Lists the holders that a new `xmax` must keep: those that are running, and an updater that
    /// has committed.
    pub(super) fn surviving_holders(
        &self,
        header: TupleHeader,
        snapshot: &Snapshot,
    ) -> Result<Holders<'_>> {
        let mut holders = self.holders(header)?;
        for index in (0..holders.members.len()).rev() {
            let member = holders.members[index];
            let survives = match header.has(XMAX_COMMITTED) {
                true => member.status.is_update(),
                false => self.holder_state(member, snapshot)? != HolderState::Gone,
            };
            if !survives {
                holders.members.swap_remove(index);
            }
        }
        Ok(holders)
    }

    /// Returns the `xmax` that a tuple needs once `xid` has locked it in `mode`, or changed it.
    #[inline(always)]
    pub(super) fn xmax_with(
        &self,
        header: TupleHeader,
        (xid, mode, is_update): (Xid, RowLockMode, bool),
        snapshot: &Snapshot,
    ) -> Result<Xmax> {
        if header.xmax().is_none() {
            return Ok(Xmax::single(xid, mode, is_update));
        }
        self.add_holder(self.surviving_holders(header, snapshot)?, xid, mode, is_update)
    }

    /// Returns the `xmax` that names the surviving holders and `xid`, which locks the tuple or
    /// changes it. Two or more xids need a new multixact, because a multixact never changes.
    ///
    /// Follows `compute_new_xmax_infomask` in `access/heap/heapam.c`, and `MultiXactIdExpand` in
    /// `access/transam/multixact.c`.
    #[doc(alias = "compute_new_xmax_infomask")]
    #[doc(alias = "MultiXactIdExpand")]
    pub(super) fn add_holder(
        &self,
        Holders { xmax: old, mut members }: Holders<'_>,
        xid: Xid,
        mode: RowLockMode,
        is_update: bool,
    ) -> Result<Xmax> {
        if members.is_empty() {
            return Ok(Xmax::single(xid, mode, is_update));
        }
        if old.multixact().is_none() && old.xid() == xid {
            return Ok(Xmax::single(xid, mode.max(old.mode()), is_update));
        }
        let member = MultiXactMember { xid, status: mode.status(is_update) };
        if members.contains(&member) {
            return Ok(old);
        }
        members.push(member);
        let (txn, cx) = (&self.backend.txn, self.backend.cx());
        txn.set_oldest_member(cx);
        let multi = txn.create_multixact(cx, &self.backend.buffers.wal, &mut members)?;
        let statuses = || members.iter().map(|member| member.status);
        let strongest = statuses().map(RowLockMode::of).fold(mode, Ord::max);
        Ok(Xmax::multi(multi, strongest, statuses().any(MemberStatus::is_update)))
    }
}

impl RowLockMode {
    /// Whether two transactions cannot hold one row in these two modes.
    pub(super) fn conflicts_with(self, other: Self) -> bool {
        matches!(
            (self.min(other), self.max(other)),
            (_, Self::Update) | (Self::Share | Self::NoKeyUpdate, Self::NoKeyUpdate)
        )
    }

    /// Returns the mode in which a member of a multixact holds its row.
    pub(super) fn of(status: MemberStatus) -> Self {
        match status {
            MemberStatus::ForKeyShare => Self::KeyShare,
            MemberStatus::ForShare => Self::Share,
            MemberStatus::ForNoKeyUpdate | MemberStatus::NoKeyUpdate => Self::NoKeyUpdate,
            MemberStatus::ForUpdate | MemberStatus::Update => Self::Update,
        }
    }

    /// Returns the status of a member that has locked its row in this mode, or has changed it.
    ///
    /// Follows `get_mxact_status_for_lock` in `access/heap/heapam.c`.
    #[doc(alias = "get_mxact_status_for_lock")]
    fn status(self, is_update: bool) -> MemberStatus {
        match (self, is_update) {
            (Self::Update, true) => MemberStatus::Update,
            (_, true) => MemberStatus::NoKeyUpdate,
            (Self::KeyShare, false) => MemberStatus::ForKeyShare,
            (Self::Share, false) => MemberStatus::ForShare,
            (Self::NoKeyUpdate, false) => MemberStatus::ForNoKeyUpdate,
            (Self::Update, false) => MemberStatus::ForUpdate,
        }
    }
}
