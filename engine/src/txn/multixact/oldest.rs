//! `track_oldest_multixact=on`: PostgreSQL's arrays `OldestMemberMXactId` and
//! `OldestVisibleMXactId`.
//!
//! Before a transaction first locks or changes a tuple, it publishes the next multixact id: it can
//! be a member of no older multixact. So a multixact below every published id has no running
//! member, and if it only locked its tuple, nobody needs to read it.
//!
//! An entry is the low half of an id, and zero means none. Sixteen clients share a cache line of
//! each array, and every transaction clears its entries when it ends, even if it only read.

use std::cell::Cell;

use latchlab_cpu::Ordering::{Acquire, Release};
use latchlab_cpu::{Arena, Cpu, RegionName, SharedSlice, Word};

use super::{MultiXactId, MultiXacts};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{ClientId, Context, Mode};
use crate::txn::TxnClient;

/// Once in this many ids, the published ids are checked to be recent enough for their low halves to
/// identify them.
const CHECK_EVERY: u64 = 1 << 30;

pub struct OldestArrays {
    member: SharedSlice<Word<u32>>,
    visible: SharedSlice<Word<u32>>,
}

/// The entry for `multi`. If its low half is zero, the id before it stands in, which is safe.
fn entry_for(multi: MultiXactId) -> u32 {
    match multi.0 as u32 {
        0 => u32::MAX,
        low => low,
    }
}

/// The oldest of `next` and the ids that `entries` hold, none of which is above `next`.
fn oldest_of(cpu: &impl Cpu, entries: &[Word<u32>], next: MultiXactId) -> MultiXactId {
    let published = entries.iter().map(|entry| entry.load(cpu, Acquire)).filter(|&low| low != 0);
    let age = published.map(|low| (next.0 as u32).wrapping_sub(low)).max().unwrap_or(0);
    MultiXactId(next.0 - u64::from(age))
}

impl OldestArrays {
    pub fn new(arena: &mut Arena, clients: usize) -> Self {
        Self {
            member: arena.defaults(RegionName::Clog.label("OldestMemberMXactId"), clients),
            visible: arena.defaults(RegionName::Clog.label("OldestVisibleMXactId"), clients),
        }
    }

    /// Fails if an open transaction has published an id too far behind `next`. The caller holds
    /// `MultiXactGen`.
    pub fn check_distance(&self, cpu: &impl Cpu, next: MultiXactId) -> Result<()> {
        let is_behind = |entries| next.0 - oldest_of(cpu, entries, next).0 > CHECK_EVERY;
        if next.0.is_multiple_of(CHECK_EVERY)
            && (is_behind(&self.member) || is_behind(&self.visible))
        {
            return Err(Error::new(
                ErrorKind::Resources,
                "a transaction has been open for 2^30 multixacts; end it to go on",
            ));
        }
        Ok(())
    }
}

/// One client's entries in the [`OldestArrays`].
pub struct OwnOldest<'db> {
    arrays: &'db OldestArrays,
    member: &'db Word<u32>,
    visible: &'db Word<u32>,
    /// The whole id that `visible` stands for, while that entry is set.
    whole_visible: Cell<MultiXactId>,
}

impl<'db> OwnOldest<'db> {
    pub fn new(shared: &'db MultiXacts, client: ClientId) -> Option<Self> {
        shared.oldest.as_ref().map(|arrays| Self {
            arrays,
            member: &arrays.member[client.index()],
            visible: &arrays.visible[client.index()],
            whole_visible: Cell::default(),
        })
    }
}

impl TxnClient<'_> {
    /// Whether even a transaction that only read must end through [`end`](Self::end).
    #[inline]
    pub fn tracks_oldest_multixact(&self) -> bool {
        self.own_oldest.is_some()
    }

    /// Publishes that the transaction may become a member of any multixact from now on. A
    /// transaction must call this before its xid becomes a tuple's `xmax`, because another client
    /// may then put that xid in a multixact.
    ///
    /// Follows `MultiXactIdSetOldestMember` in `access/transam/multixact.c`.
    #[doc(alias = "MultiXactIdSetOldestMember")]
    #[inline(always)]
    pub fn set_oldest_member<C: Cpu>(&self, cx: &Context<'_, C>) {
        if let Some(own) = &self.own_oldest {
            self.publish_oldest_member(cx, own);
        }
    }

    #[inline(never)]
    fn publish_oldest_member<C: Cpu>(&self, cx: &Context<'_, C>, own: &OwnOldest<'_>) {
        let (cpu, shared) = (&cx.cpu, &self.shared.multixacts);
        if own.member.get(cpu) == 0 {
            // The lock keeps a scan of the array from falling between the read and the store.
            let _multixact_gen = shared.multixact_gen.acquire(cx, Mode::Shared);
            own.member.set(cpu, entry_for(MultiXactId(shared.state.next_id.get(cpu))));
        }
    }

    /// Returns an id below which no multixact has a running member. It is computed once in each
    /// transaction.
    ///
    /// Follows `MultiXactIdSetOldestVisible` in `access/transam/multixact.c`.
    #[doc(alias = "MultiXactIdSetOldestVisible")]
    pub(super) fn oldest_visible<C: Cpu>(&self, cx: &Context<'_, C>) -> MultiXactId {
        let (cpu, shared) = (&cx.cpu, &self.shared.multixacts);
        let Some(own) = &self.own_oldest else { return shared.opened_at };
        if own.visible.get(cpu) == 0 {
            let _multixact_gen = shared.multixact_gen.acquire(cx, Mode::Exclusive);
            let next = MultiXactId(shared.state.next_id.get(cpu));
            own.whole_visible.set(oldest_of(cpu, &own.arrays.member, next));
            own.visible.set(cpu, entry_for(own.whole_visible.get()));
        }
        own.whole_visible.get()
    }

    /// Clears the client's entries and its cache, once its transaction has left the proc array.
    /// Without the arrays the cache is kept, which is safe because ids never wrap around.
    ///
    /// Follows `AtEOXact_MultiXact` in `access/transam/multixact.c`.
    #[doc(alias = "AtEOXact_MultiXact")]
    #[inline(always)]
    pub(in crate::txn) fn end_multixacts(&self, cpu: &impl Cpu) {
        if let Some(own) = &self.own_oldest {
            // A client that finds the entry cleared must also find the transaction ended. As in
            // PostgreSQL, the stores themselves are plain.
            cpu.fence(Release);
            own.member.set(cpu, 0);
            own.visible.set(cpu, 0);
            self.multixact_cache.borrow_mut().clear();
        }
    }
}
