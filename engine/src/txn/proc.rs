//! One client's entry in the proc array: the counterpart of `PGPROC`.

use latchlab_cpu::Ordering::{Acquire, Release};
use latchlab_cpu::{Cpu, Word, packed_newtype};

use crate::storage::Xid;
use crate::sync::{GroupMember, Section};

/// How many subtransaction xids a [`Proc`] can list.
const MAX_CACHED_SUBXIDS: u8 = 64;

/// How many subtransaction xids a [`Proc`] lists, and whether the transaction has more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct XidCacheStatus(u8);
packed_newtype!(XidCacheStatus, u8);

impl XidCacheStatus {
    pub const NONE: Self = Self(0);
    const OVERFLOWED: u8 = 0x80;

    #[inline(always)]
    fn count(self) -> u8 {
        self.0 & !Self::OVERFLOWED
    }

    /// Stores this status in `word`, ordered after the subtransaction xids that it counts. As with
    /// PostgreSQL's write barrier, the store itself is plain, so a modelled machine does not stall.
    #[inline(always)]
    pub fn publish(self, cpu: &impl Cpu, word: &Word<Self>) {
        cpu.fence(Release);
        word.set(cpu, self);
    }

    /// Whether some subtransaction did not fit. The flag stays set until the transaction ends.
    #[inline(always)]
    pub fn overflowed(self) -> bool {
        self.0 & Self::OVERFLOWED != 0
    }
}

/// A client's `PGPROC`. Each `u32` xid is the low half of a full xid, and zero means none.
#[repr(C)]
pub struct Proc {
    pub xid: Word<u32>,
    pub xmin: Word<u32>,
    /// The client's index among the connected clients, PostgreSQL's `pgxactoff`. It does not change
    /// while either `ProcArray` or `XidGen` is held.
    pub position: Word<u32>,
    pub subxid_status: Word<XidCacheStatus>,
    /// The client's link in a group that waits to have its xids cleared.
    pub clearing: GroupMember,
    /// The transaction's latest xid, which the group's leader is to count as completed.
    pub ending: Word<Xid>,
    /// Lasts from before a commit or a multixact is logged until its SLRU is set.
    pub committing: Section,
    pub subxids: [Word<u32>; MAX_CACHED_SUBXIDS as usize],
}

impl Default for Proc {
    fn default() -> Self {
        Self {
            xid: Word::default(),
            xmin: Word::default(),
            position: Word::default(),
            subxid_status: Word::default(),
            clearing: GroupMember::default(),
            ending: Word::default(),
            committing: Section::default(),
            subxids: std::array::from_fn(|_| Word::default()),
        }
    }
}

impl Proc {
    /// Lists a new xid: as the top-level xid if there is none, and otherwise as a subtransaction's.
    /// Other clients may be scanning the proc array meanwhile.
    pub fn add_xid(&self, cpu: &impl Cpu, xid: Xid) {
        if self.xid.get(cpu) == 0 {
            return self.xid.set(cpu, xid.low());
        }
        let subxid_status = self.subxid_status.get(cpu);
        let subxid_status = match self.subxids.get(usize::from(subxid_status.count())) {
            Some(entry) => {
                entry.set(cpu, xid.low());
                subxid_status.0 + 1
            }
            None => subxid_status.0 | XidCacheStatus::OVERFLOWED,
        };
        XidCacheStatus(subxid_status).publish(cpu, &self.subxid_status);
    }

    /// Removes the subtransaction xids from `first` on.
    pub fn remove_subxids(&self, cpu: &impl Cpu, first: Xid) {
        let subxid_status = self.subxid_status.load(cpu, Acquire);
        let kept =
            self.listed(cpu, subxid_status).take_while(|&low| first.nearest(low) < first).count();
        self.subxid_status
            .set(cpu, XidCacheStatus(subxid_status.0 & XidCacheStatus::OVERFLOWED | kept as u8));
    }

    /// The subtransaction xids that `subxid_status` counts.
    pub fn listed(
        &self,
        cpu: &impl Cpu,
        subxid_status: XidCacheStatus,
    ) -> impl Iterator<Item = u32> {
        self.subxids[..subxid_status.count().into()].iter().map(|xid| xid.get(cpu))
    }
}
