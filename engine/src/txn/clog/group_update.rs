//! Group update (PostgreSQL 11 and later): a committer that finds the bank lock busy queues its
//! xids, and the group's leader sets their status.

use crossbeam_utils::CachePadded;
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, SharedSlice, Word};

use super::{ClogClient, XidStatus, XidTreeStatus, page_of};
use crate::error::Result;
use crate::storage::{Lsn, Xid};
use crate::sync::{ClientId, Group, GroupMember, LockName, Mode};

/// The most xids in one request. A transaction with more than five subtransactions would hold its
/// group up, so it takes the lock itself.
const MAX_GROUP_XIDS: usize = 6;

/// What a member asks the leader to set, and whether the leader succeeded.
#[derive(Default)]
struct GroupRequest {
    member: GroupMember,
    count: Word<u8>,
    xids: [Word<Xid>; MAX_GROUP_XIDS],
    lsn: Word<Lsn>,
    status: Word<u64>,
    recorded: Word<bool>,
}

pub struct GroupUpdate {
    group: Shared<Group>,
    requests: SharedSlice<CachePadded<GroupRequest>>,
}

impl GroupUpdate {
    pub fn new(arena: &mut Arena, clients: usize) -> Self {
        Self {
            group: arena.one(RegionName::ProcArray.label("commit-log group"), Group::default),
            requests: arena.per_client(
                RegionName::ProcArray.label("commit-log group request"),
                clients,
                1,
                Default::default,
            ),
        }
    }
}

impl<C: Cpu> ClogClient<'_, C> {
    /// Sets the status of xids on one page: directly if the bank lock is free, and otherwise
    /// through a group if possible.
    ///
    /// Follows `TransactionIdSetPageStatus` in `access/transam/clog.c`.
    #[doc(alias = "TransactionIdSetPageStatus")]
    pub(super) fn record_in_group(self, outcome: XidTreeStatus<'_>) -> Result<()> {
        if outcome.xids.len() <= MAX_GROUP_XIDS {
            match self.cache.try_lock(page_of(outcome.xids[0])) {
                Some(bank) => return self.record_locked(bank, outcome).map(drop),
                None if self.join_group(outcome) => return Ok(()),
                None => {}
            }
        }
        self.record_exclusively(outcome)
    }

    /// Joins the group, and returns true once its leader has set the status. Returns false if the
    /// group is for another page, or if the leader failed. The caller then sets the status itself,
    /// and so gets any error at first hand.
    ///
    /// Follows `TransactionGroupUpdateXidStatus` in `access/transam/clog.c`.
    #[doc(alias = "TransactionGroupUpdateXidStatus")]
    fn join_group(self, outcome: XidTreeStatus<'_>) -> bool {
        let (cache, cx, GroupUpdate { group, requests }) =
            (self.cache, self.cache.cx, &self.log.group);
        let (cpu, page) = (&cx.cpu, page_of(outcome.xids[0]));
        let request = |client: ClientId| &requests[client.index()];
        if group.newest(cpu).is_some_and(|other| page_of(request(other).xids[0].get(cpu)) != page) {
            return false;
        }
        let own = request(cx.id);
        own.count.set(cpu, outcome.xids.len() as u8);
        own.xids.iter().zip(outcome.xids).for_each(|(word, &xid)| word.set(cpu, xid));
        own.status.set(cpu, outcome.status as u64);
        own.lsn.set(cpu, outcome.lsn);
        group.join(
            cx,
            LockName::XactGroupUpdate,
            |client| &request(client).member,
            || Some(cache.lock(page, Mode::Exclusive)),
            |bank, client| {
                let request = request(client);
                let mut xids = [Xid::NONE; MAX_GROUP_XIDS];
                let xids = &mut xids[..request.count.get(cpu).into()];
                xids.iter_mut().zip(&request.xids).for_each(|(xid, word)| *xid = word.get(cpu));
                let outcome = XidTreeStatus {
                    xids,
                    lsn: request.lsn.get(cpu),
                    status: XidStatus::from_bits(request.status.get(cpu)),
                };
                // The page check before joining can race, so a group may span pages after all.
                let page = page_of(xids[0]);
                let bank = bank
                    .filter(|bank| bank.covers(page))
                    .unwrap_or_else(|| cache.lock(page, Mode::Exclusive));
                let bank = self.record_locked(bank, outcome).ok();
                request.recorded.set(cpu, bank.is_some());
                bank
            },
        );
        own.recorded.get(cpu)
    }
}
