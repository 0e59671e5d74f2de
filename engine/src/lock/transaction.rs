//! The lock that a transaction holds on its own top-level xid, and on which others wait for it.
//!
//! Under `lazy_transaction_locks=on`, our own design, the holder only names its xid in a word of its
//! own. The first client that asks for the lock finds that word, and enters the lock in the shared
//! table on the holder's behalf. From then on it is an ordinary lock, which the deadlock check sees.
//! A word's [`IN_TABLE`] flag is set only under the partition lock of its xid.

use crossbeam_utils::CachePadded;
use latchlab_cpu::Ordering::{AcqRel, Acquire, Release};
use latchlab_cpu::{Arena, Cpu, RegionName, SharedSlice, Word};

use super::table::LockedPartition;
use super::{LockClient, LockMode, LockTag};
use crate::error::Result;
use crate::storage::Xid;
use crate::sync::{ClientId, Context, Mode};

const IN_TABLE: u64 = 1 << 63;

/// Each client's top-level xid, or zero.
pub struct LazyXidLocks(SharedSlice<CachePadded<Word<u64>>>);

impl LazyXidLocks {
    pub fn new(arena: &mut Arena, clients: usize) -> Self {
        let label = RegionName::ProcArray.label("transaction lock");
        Self(arena.per_client(label, clients, 1, Default::default))
    }

    /// Enters the lock on `xid` in its partition, if a client holds it only in its own word.
    pub fn enter<C: Cpu>(
        &self,
        cpu: &C,
        partition: &LockedPartition<'_, C>,
        xid: Xid,
    ) -> Result<()> {
        let Some(holder) = self.0.iter().position(|word| word.load(cpu, Acquire) == xid.0) else {
            return Ok(());
        };
        let word = &self.0[holder];
        if word.compare_exchange(cpu, xid.0, xid.0 | IN_TABLE, AcqRel).is_err() {
            return Ok(());
        }
        // If the table is full, the lock goes back to the word, unless its holder has just ended.
        let request = partition
            .set_up_lock(LockTag::Transaction(xid).key(), ClientId::new(holder))
            .inspect_err(|_| _ = word.compare_exchange(cpu, xid.0 | IN_TABLE, xid.0, AcqRel))?;
        partition.grant(request, LockMode::Exclusive);
        Ok(())
    }
}

impl LockClient<'_> {
    /// Takes the exclusive lock on the caller's new top-level xid.
    ///
    /// Follows `XactLockTableInsert` in `storage/lmgr/lmgr.c`.
    #[doc(alias = "XactLockTableInsert")]
    #[inline]
    pub fn lock_top_xid<C: Cpu>(&self, cx: &Context<'_, C>, xid: Xid) -> Result<()> {
        let tag = LockTag::Transaction(xid);
        let Some(lazy) = &self.manager.lazy_xids else {
            return self.acquire(cx, tag, LockMode::Exclusive);
        };
        lazy.0[cx.id.index()].store(&cx.cpu, xid.0, Release);
        cx.counters.acquired_in(tag.name(), Mode::Exclusive);
        Ok(())
    }

    /// Releases the lock of [`lock_top_xid`](Self::lock_top_xid).
    #[inline]
    pub fn unlock_top_xid<C: Cpu>(&self, cx: &Context<'_, C>, xid: Xid) {
        let is_in_table =
            |lazy: &LazyXidLocks| lazy.0[cx.id.index()].swap(&cx.cpu, 0, AcqRel) & IN_TABLE != 0;
        if self.manager.lazy_xids.as_ref().is_none_or(is_in_table) {
            self.release(cx, LockTag::Transaction(xid), LockMode::Exclusive);
        }
    }
}
