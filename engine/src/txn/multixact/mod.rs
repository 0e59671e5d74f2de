//! Multixacts: sets of transactions that hold one tuple together. A tuple's `xmax` has room for one
//! id, so it names the set, whose members are kept in two SLRUs.
//!
//! # Invariants
//!
//! 1. A multixact never changes. Adding a locker to a tuple makes a new multixact.
//! 2. A multixact's WAL record precedes that of any page that names it, and is flushed before its
//!    SLRU pages are written. So recovery knows every id that is on disk, and reuses none.
//! 3. A checkpoint waits for each client that has logged a multixact and not yet stored it. So
//!    every multixact is either written by the checkpoint or replayed after it.
//! 4. Reading a multixact needs no other multixact's entry. So an id that was reserved and never
//!    logged is a harmless gap.
//!
//! # Lock order
//!
//! Content locks, `MultiXactGen`, one SLRU bank lock, the WAL's locks.

mod cache;
mod oldest;
mod pages;
#[cfg(all(test, not(loom)))]
mod tests;

use latchlab_cpu::{Arena, Cpu, RegionName, Shared, Word, fields};
use serde::{Deserialize, Serialize};

pub(super) use cache::MultiXactCache;
use oldest::OldestArrays;
pub(super) use oldest::OwnOldest;
use pages::{MAX_MEMBERS, MEMBERS_PER_PAGE, MultiXactPages, XID_REACH};

use super::slru::{Slru, SlruClient, SlruConfig};
use super::{TxnClient, TxnConfig};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::{Lsn, Xid};
use crate::sync::{Context, LockName, LwLock, Mode, SlruName};
use crate::wal::{MultiXactRecord, WalClient};

/// Identifies a multixact. Ids count up from 1, and never wrap around.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MultiXactId(pub u64);

impl MultiXactId {
    pub const FIRST: Self = Self(1);
}

/// What a member has done to the tuple, weakest first: PostgreSQL's `MultiXactStatus`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemberStatus {
    ForKeyShare,
    ForShare,
    ForNoKeyUpdate,
    ForUpdate,
    /// An update that leaves the key columns alone.
    NoKeyUpdate,
    /// Any other update, or a deletion.
    Update,
}

impl MemberStatus {
    /// Whether the member has updated or deleted the tuple, and not only locked it.
    #[inline]
    pub fn is_update(self) -> bool {
        self > Self::ForUpdate
    }
}

/// One transaction's share in a multixact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MultiXactMember {
    pub xid: Xid,
    pub status: MemberStatus,
}

impl MultiXactMember {
    const STATUS_BITS: u32 = 3;

    /// The member as the WAL holds it: the xid, above a status that counts from 1.
    fn encode(self) -> u64 {
        self.xid.0 << Self::STATUS_BITS | (self.status as u64 + 1)
    }

    fn decode(word: u64) -> Option<Self> {
        use MemberStatus::*;
        let statuses = [ForKeyShare, ForShare, ForNoKeyUpdate, ForUpdate, NoKeyUpdate, Update];
        let index = (word % (1 << Self::STATUS_BITS)).checked_sub(1)?;
        Some(Self { xid: Xid(word >> Self::STATUS_BITS), status: *statuses.get(index as usize)? })
    }
}

/// Refuses members, sorted by xid, that cannot form a multixact.
fn check_members(members: &[MultiXactMember]) -> Result<()> {
    let fault = match (members.first(), members.last()) {
        _ if members.len() > MAX_MEMBERS => "has too many members",
        _ if members.iter().filter(|member| member.status.is_update()).count() > 1 => {
            "has more than one updater"
        }
        (Some(first), Some(last)) if last.xid.0.abs_diff(first.xid.0) < XID_REACH => return Ok(()),
        (Some(_), _) => "has members whose transaction ids are too far apart",
        (None, _) => "has no member",
    };
    Err(Error::invalid(format_args!("a new multixact {fault}")))
}

/// What a checkpoint has made durable of the multixacts. The control file holds it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MultiXactCheckpoint {
    pub next_id: MultiXactId,
    /// The position in the members file of the next multixact's first member.
    pub next_offset: u64,
    pub offsets_bytes: u64,
    pub members_bytes: u64,
}

impl MultiXactCheckpoint {
    /// The state of a database that has never had a multixact.
    pub const EMPTY: Self =
        Self { next_id: MultiXactId::FIRST, next_offset: 0, offsets_bytes: 0, members_bytes: 0 };
}

/// The sizes of the multixacts' shared memory, and the state in which it starts.
#[derive(Clone, Copy)]
pub struct MultiXactConfig {
    pub offset_buffers: usize,
    pub member_buffers: usize,
    /// Whether clients keep the arrays of oldest multixacts.
    pub tracks_oldest: bool,
    pub start: MultiXactCheckpoint,
}

#[cfg(test)]
impl MultiXactConfig {
    pub const SMALL: Self = Self {
        offset_buffers: 2,
        member_buffers: 2,
        tracks_oldest: true,
        start: MultiXactCheckpoint::EMPTY,
    };
}

/// The counters of multixacts, PostgreSQL's `MultiXactStateData`. Protected by `MultiXactGen`.
#[repr(C)]
struct MultiXactState {
    next_id: Word<u64>,
    next_offset: Word<u64>,
    /// An xid near those on the members page that is being filled. It starts far from every
    /// xid, so that each opening of the database starts a new page.
    page_xid: Word<Xid>,
}

/// The shared memory of multixacts.
pub struct MultiXacts {
    multixact_gen: Shared<LwLock>,
    state: Shared<MultiXactState>,
    oldest: Option<OldestArrays>,
    /// The next id as of the control file that was opened. No older multixact has a running member.
    opened_at: MultiXactId,
    offsets: Slru,
    members: Slru,
}

impl MultiXacts {
    /// Follows `MultiXactShmemInit` in `access/transam/multixact.c`.
    #[doc(alias = "MultiXactShmemInit")]
    pub fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        let MultiXactConfig { offset_buffers, member_buffers, tracks_oldest, start } =
            config.multixacts;
        let label = |name| RegionName::Clog.label(name);
        let slru = |name, counted_as, slots, bank_lock, io_lock| SlruConfig {
            name,
            counted_as,
            slots,
            bank_slots: config.clog.bank_slots(slots),
            bank_lock,
            io_lock,
            lsns_per_page: 1,
        };
        let offsets = slru(
            "multixact offsets",
            SlruName::MultiXactOffset,
            offset_buffers,
            LockName::MultiXactOffsetSlru,
            LockName::MultiXactOffsetBuffer,
        );
        let members = slru(
            "multixact members",
            SlruName::MultiXactMember,
            member_buffers,
            LockName::MultiXactMemberSlru,
            LockName::MultiXactMemberBuffer,
        );
        let state = label("MultiXactState").fields(fields!(MultiXactState {
            next_id,
            next_offset,
            page_xid
        }));
        Self {
            multixact_gen: arena.one(label(LockName::MultiXactGen.as_str()), || {
                LwLock::new(LockName::MultiXactGen, ())
            }),
            state: arena.one(state, || MultiXactState {
                next_id: Word::new(start.next_id.0),
                next_offset: Word::new(start.next_offset),
                page_xid: Word::new(Xid(u64::MAX)),
            }),
            oldest: tracks_oldest.then(|| OldestArrays::new(arena, config.clients)),
            opened_at: start.next_id,
            offsets: Slru::new(arena, offsets),
            members: Slru::new(arena, members),
        }
    }

    /// The first id and the first member position that have not been reserved.
    fn next<C: Cpu>(&self, cx: &Context<'_, C>) -> (MultiXactId, u64) {
        let _multixact_gen = self.multixact_gen.acquire(cx, Mode::Shared);
        (MultiXactId(self.state.next_id.get(&cx.cpu)), self.state.next_offset.get(&cx.cpu))
    }
}

impl TxnClient<'_> {
    fn multixact_pages<'a, C>(&'a self, cx: &'a Context<'a, C>) -> MultiXactPages<'a, C> {
        let (shared, files) = (&self.shared.multixacts, self.files);
        let client = |slru, file| SlruClient { slru, file, log: self.log, cx };
        MultiXactPages {
            offsets: client(&shared.offsets, &files.multixact_offsets),
            members: client(&shared.members, &files.multixact_members),
        }
    }

    /// Returns a multixact with exactly these members, which it sorts. The multixact is new unless
    /// the client has one cached. The caller may hold content locks, and afterwards logs the page
    /// that names the multixact.
    ///
    /// Follows `MultiXactIdCreateFromMembers` in `access/transam/multixact.c`.
    #[doc(alias = "MultiXactIdCreateFromMembers")]
    pub fn create_multixact<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        wal: &WalClient<'_>,
        members: &mut [MultiXactMember],
    ) -> Result<MultiXactId> {
        members.sort_unstable();
        let cache = &mut *self.multixact_cache.borrow_mut();
        if let Some(multi) = cache.id_of(members) {
            return Ok(multi);
        }
        check_members(members)?;
        let (multi, offset) = self.reserve_multixact(cx, members)?;
        self.delaying_checkpoints(cx, || {
            let words = members.iter().map(|member| member.encode());
            let end = wal.log_multixact(cx, multi.0, offset, words)?;
            self.multixact_pages(cx).store(multi, offset, members, end)
        })?;
        cache.put(multi, members);
        Ok(multi)
    }

    /// Reserves an id, and room for `members` in the members file. Returns the id and the offset of
    /// that room.
    ///
    /// Follows `GetNewMultiXactId` in `access/transam/multixact.c`.
    #[doc(alias = "GetNewMultiXactId")]
    fn reserve_multixact<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        members: &[MultiXactMember],
    ) -> Result<(MultiXactId, u64)> {
        let (cpu, shared) = (&cx.cpu, &self.shared.multixacts);
        let (state, _multixact_gen) =
            (&*shared.state, shared.multixact_gen.acquire(cx, Mode::Exclusive));
        let multi = MultiXactId(state.next_id.get(cpu));
        if let Some(oldest) = &shared.oldest {
            oldest.check_distance(cpu, multi)?;
        }
        // A members page holds only the low bits of its xids, so distant xids start a new page.
        if members[0].xid.0.abs_diff(state.page_xid.get(cpu).0) >= XID_REACH {
            state.page_xid.set(cpu, members[0].xid);
            state.next_offset.modify(cpu, |offset| offset.next_multiple_of(MEMBERS_PER_PAGE));
        }
        let offset = state.next_offset.get(cpu);
        self.advance_multixacts(cx, multi.0 + 1, offset + members.len() as u64)?;
        Ok((multi, offset))
    }

    /// Raises the counters to at least `next_id` and `next_offset`, and starts the pages that they
    /// pass. The caller holds `MultiXactGen` exclusively.
    ///
    /// New pages need no WAL record. A page that a checkpoint's counters have not reached holds only
    /// multixacts that are logged after its redo pointer, so replay can start that page again.
    ///
    /// Follows `MultiXactAdvanceNextMXact` in `access/transam/multixact.c`.
    #[doc(alias = "MultiXactAdvanceNextMXact")]
    fn advance_multixacts<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        next_id: u64,
        next_offset: u64,
    ) -> Result<()> {
        let (cpu, state) = (&cx.cpu, &*self.shared.multixacts.state);
        let (id, offset) = (state.next_id.get(cpu), state.next_offset.get(cpu));
        self.multixact_pages(cx).extend(id..next_id, offset..next_offset)?;
        state.next_id.set(cpu, id.max(next_id));
        state.next_offset.set(cpu, offset.max(next_offset));
        Ok(())
    }

    /// Replaces the contents of `members` with the members of `multi`. Leaves it empty if `multi`
    /// `is_lock_only` and is too old to have a running member.
    ///
    /// Follows `GetMultiXactIdMembers` in `access/transam/multixact.c`.
    #[doc(alias = "GetMultiXactIdMembers")]
    pub fn multixact_members<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        multi: MultiXactId,
        is_lock_only: bool,
        members: &mut Vec<MultiXactMember>,
    ) -> Result<()> {
        members.clear();
        let cache = &mut *self.multixact_cache.borrow_mut();
        if let Some(cached) = cache.members_of(multi) {
            members.extend_from_slice(cached);
            return Ok(());
        }
        let oldest_visible = self.oldest_visible(cx);
        if is_lock_only && (MultiXactId::FIRST..oldest_visible).contains(&multi) {
            return Ok(());
        }
        let (next_id, next_offset) = self.shared.multixacts.next(cx);
        if !(MultiXactId::FIRST..next_id).contains(&multi) {
            let message = format_args!("multixact {} has not been created", multi.0);
            return Err(Error::new(ErrorKind::Corrupt, message));
        }
        let loaded = self.multixact_pages(cx).load(multi, next_offset, members);
        loaded.inspect_err(|_| members.clear())?;
        cache.put(multi, members);
        Ok(())
    }

    /// Writes out both SLRUs. The caller has waited for the clients that delay checkpoints.
    ///
    /// Follows `CheckPointMultiXact` and `MultiXactGetCheckptMulti` in
    /// `access/transam/multixact.c`.
    #[doc(alias = "CheckPointMultiXact")]
    #[doc(alias = "MultiXactGetCheckptMulti")]
    pub(super) fn checkpoint_multixacts<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        fsync: bool,
    ) -> Result<MultiXactCheckpoint> {
        let (next_id, next_offset) = self.shared.multixacts.next(cx);
        let save = |slru: SlruClient<'_, C>| -> Result<u64> {
            slru.write_all()?;
            // Read the length before syncing, so that the recorded length is durable.
            let bytes = slru.file.bytes()?;
            if fsync && bytes > 0 {
                slru.file.sync(&cx.cpu)?;
            }
            Ok(bytes)
        };
        let pages = self.multixact_pages(cx);
        let (offsets_bytes, members_bytes) = (save(pages.offsets)?, save(pages.members)?);
        Ok(MultiXactCheckpoint { next_id, next_offset, offsets_bytes, members_bytes })
    }

    /// Replays the creation of a multixact, and counts its id and its members' room as used.
    ///
    /// Follows `multixact_redo` in `access/transam/multixact.c`.
    #[doc(alias = "multixact_redo")]
    pub fn redo_multixact<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        record: MultiXactRecord<'_>,
    ) -> Result<()> {
        let MultiXactRecord { id, offset, members } = record;
        let members: Option<Vec<_>> =
            members.iter().map(|&word| MultiXactMember::decode(word)).collect();
        let members = members.ok_or_else(|| {
            Error::corrupt(format_args!("the log's record of multixact {id} is malformed"))
        })?;
        {
            let _multixact_gen = self.shared.multixacts.multixact_gen.acquire(cx, Mode::Exclusive);
            self.advance_multixacts(cx, id + 1, offset + members.len() as u64)?;
        }
        self.multixact_pages(cx).store(MultiXactId(id), offset, &members, Lsn::default())
    }

    /// Reads every multixact that this client has not verified yet, and fails at the first damage.
    pub fn verify_multixacts<C: Cpu>(&self, cx: &Context<'_, C>) -> Result<()> {
        let (next_id, next_offset) = self.shared.multixacts.next(cx);
        self.multixact_pages(cx).verify(self.unverified_multixact.get()..next_id, next_offset)?;
        self.unverified_multixact.set(next_id);
        Ok(())
    }
}
