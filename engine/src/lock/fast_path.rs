//! The fast path (PostgreSQL 9.2 and later): weak relation locks recorded in the client's own slots.
//!
//! As in PostgreSQL 18, slots come in groups of 16, and a relation's OID chooses its group.

use crossbeam_utils::CachePadded;
use latchlab_cpu::Ordering::{Acquire, Release};
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, SharedSlice, Word};

use super::table::LockTable;
use super::tag::{LockMask, LockMode, LockTag};
use crate::error::Result;
use crate::storage::FileId;
use crate::sync::{ClientId, Context, LockName, LwGuard, LwLock, Mode, SpinLock};

pub const GROUP_SLOTS: usize = 16;
const MODE_BITS: usize = 3;
const SLOT_MASK: u64 = (1 << MODE_BITS) - 1;
/// The lowest bit of each slot's modes.
const LOWEST_BITS: u64 = ((1 << (GROUP_SLOTS * MODE_BITS)) - 1) / SLOT_MASK;
const STRONG_COUNTS: usize = 1024;

/// The OID that PostgreSQL would have given a relation. It serves only to choose a group of slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Oid(pub u32);

/// The number of one of a client's groups of slots.
#[derive(Clone, Copy)]
pub struct GroupNumber(pub usize);

#[derive(Default)]
#[repr(C, align(128))]
struct SlotGroup {
    /// The weak modes held through each slot, three bits to a slot. A slot with no mode is free.
    modes: Word<u64>,
    relations: [Word<FileId>; GROUP_SLOTS],
}

impl SlotGroup {
    /// Finds the slot that holds `relation`, among the slots that the mode word `bits` shows in
    /// use.
    #[inline(always)]
    fn find(&self, cpu: &impl Cpu, bits: u64, relation: FileId) -> Option<usize> {
        let mut used = used_slots(bits);
        while used != 0 {
            let slot = used.trailing_zeros() as usize / MODE_BITS % GROUP_SLOTS;
            if self.relations[slot].get(cpu) == relation {
                return Some(slot);
            }
            used &= used - 1;
        }
        None
    }
}

pub struct FastPath {
    /// Each client's `LockFastPath`, which protects its slot groups and its virtual xid.
    locks: SharedSlice<CachePadded<LwLock<Word<u32>>>>,
    groups: SharedSlice<SlotGroup>,
    groups_per_client: usize,
    /// How many strong locks are held or wanted, by a hash of the relation. PostgreSQL calls this
    /// `FastPathStrongRelationLocks`.
    strong: Shared<SpinLock<[Word<u32>; STRONG_COUNTS]>>,
}

impl FastPath {
    pub fn new(arena: &mut Arena, clients: usize, slots: usize) -> Self {
        let groups_per_client = slots / GROUP_SLOTS;
        let lock = || CachePadded::new(LwLock::new(LockName::LockFastPath, Word::default()));
        Self {
            locks: arena.per_client(
                RegionName::ProcArray.label(LockName::LockFastPath.as_str()),
                clients,
                1,
                lock,
            ),
            groups: arena.per_client(
                RegionName::ProcArray.label("fast-path slots"),
                clients,
                groups_per_client,
                SlotGroup::default,
            ),
            groups_per_client,
            strong: arena.one(RegionName::Locks.label(LockName::StrongLockCounts.as_str()), || {
                SpinLock::new(std::array::from_fn(|_| Word::default()))
            }),
        }
    }

    #[inline(always)]
    pub fn is_enabled(&self) -> bool {
        self.groups_per_client > 0
    }

    pub fn groups_per_client(&self) -> usize {
        self.groups_per_client
    }

    /// Returns the only group that may hold a relation's locks, as `FAST_PATH_REL_GROUP` does.
    #[inline(always)]
    pub fn group_of(&self, oid: Oid) -> GroupNumber {
        const SPREAD: usize = 49157;
        GroupNumber((oid.0 as usize * SPREAD) & self.groups_per_client.saturating_sub(1))
    }

    /// Takes the `LockFastPath` of `owner`, which gives access to that client's slots.
    #[inline(always)]
    #[track_caller]
    pub fn lock<'a, C: Cpu>(
        &'a self,
        cx: &'a Context<'a, C>,
        owner: ClientId,
    ) -> FastPathSlots<'a, C> {
        let guard = self.locks[owner.index()].acquire(cx, Mode::Exclusive);
        FastPathSlots { fast_path: self, cpu: &cx.cpu, owner, guard }
    }

    /// Whether a strong lock on `relation` may be held or wanted.
    #[inline(always)]
    pub fn has_strong_locks(&self, cpu: &impl Cpu, relation: FileId) -> bool {
        self.strong.unlocked()[strong_index(relation)].load(cpu, Acquire) != 0
    }

    /// Raises the strong count of `relation`, which stops new fast-path locks on it, and moves the
    /// existing ones to the shared table. [`end_strong`](Self::end_strong) must follow, even on
    /// failure.
    ///
    /// Follows `BeginStrongLockAcquire` in `storage/lmgr/lock.c`.
    #[doc(alias = "BeginStrongLockAcquire")]
    pub fn begin_strong<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        table: &LockTable,
        group: GroupNumber,
        relation: FileId,
    ) -> Result<()> {
        self.strong.lock(cx, LockName::StrongLockCounts)[strong_index(relation)]
            .modify(&cx.cpu, |count| count + 1);
        if self.is_enabled() { self.transfer_to_table(cx, table, group, relation) } else { Ok(()) }
    }

    /// Moves every client's fast-path locks on `relation` to the shared table.
    ///
    /// Follows `FastPathTransferRelationLocks` in `storage/lmgr/lock.c`.
    #[doc(alias = "FastPathTransferRelationLocks")]
    fn transfer_to_table<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        table: &LockTable,
        group: GroupNumber,
        relation: FileId,
    ) -> Result<()> {
        let key = LockTag::Relation(relation).key();
        for owner in (0..self.locks.len()).map(ClientId::new) {
            let slots = self.lock(cx, owner);
            if slots.holds(group, relation) {
                let partition = table.partition(cx, key.hash());
                let request = partition.set_up_lock(key, owner)?;
                slots
                    .release(group, relation, LockMask::WEAK)
                    .iter()
                    .for_each(|mode| partition.grant(request, mode));
            }
        }
        Ok(())
    }

    /// Lowers the strong count of `relation`, when a strong lock is released or was not granted.
    ///
    /// Follows `AbortStrongLockAcquire` in `storage/lmgr/lock.c`.
    #[doc(alias = "AbortStrongLockAcquire")]
    pub fn end_strong<C: Cpu>(&self, cx: &Context<'_, C>, relation: FileId) {
        let count = &self.strong.lock(cx, LockName::StrongLockCounts)[strong_index(relation)];
        // The store is a release, because a weak locker that reads zero goes on without taking the
        // shared table's partition lock.
        count.store(&cx.cpu, count.get(&cx.cpu) - 1, Release);
    }
}

#[inline(always)]
fn strong_index(relation: FileId) -> usize {
    relation.0 as usize % STRONG_COUNTS
}

#[inline(always)]
fn slot_modes(bits: u64, slot: usize) -> LockMask {
    LockMask((bits >> (slot * MODE_BITS) & SLOT_MASK) as u8)
}

/// Returns the lowest bit of each slot that holds a mode.
#[inline(always)]
fn used_slots(bits: u64) -> u64 {
    (bits | bits >> 1 | bits >> 2) & LOWEST_BITS
}

#[inline(always)]
fn first_free_slot(bits: u64) -> Option<usize> {
    let free = !used_slots(bits) & LOWEST_BITS;
    (free != 0).then(|| free.trailing_zeros() as usize / MODE_BITS)
}

/// One client's fast-path slots, with that client's `LockFastPath` held.
pub struct FastPathSlots<'a, C: Cpu> {
    fast_path: &'a FastPath,
    cpu: &'a C,
    owner: ClientId,
    guard: LwGuard<'a, C, Word<u32>>,
}

impl<C: Cpu> FastPathSlots<'_, C> {
    #[inline(always)]
    fn group(&self, group: GroupNumber) -> &SlotGroup {
        &self.fast_path.groups[self.owner.index() * self.fast_path.groups_per_client + group.0]
    }

    /// Counts the slots of `group` that are in use.
    #[inline(always)]
    pub fn count_used(&self, group: GroupNumber) -> u8 {
        used_slots(self.group(group).modes.get(self.cpu)).count_ones() as u8
    }

    /// Locks the transaction's virtual xid by storing its number. Storing zero releases the lock.
    ///
    /// Follows `VirtualXactLockTableInsert` and `VirtualXactLockTableCleanup` in
    /// `storage/lmgr/lock.c`.
    #[doc(alias = "VirtualXactLockTableInsert")]
    #[doc(alias = "VirtualXactLockTableCleanup")]
    #[inline(always)]
    pub fn set_virtual_xid(&self, number: u32) {
        self.guard.set(self.cpu, number);
    }

    fn holds(&self, group: GroupNumber, relation: FileId) -> bool {
        let group = self.group(group);
        group.find(self.cpu, group.modes.get(self.cpu), relation).is_some()
    }

    /// Records a weak lock, and returns true. Returns false if a strong lock on the relation may
    /// exist, or if the relation's group is full.
    ///
    /// Follows `FastPathGrantRelationLock` in `storage/lmgr/lock.c`.
    #[doc(alias = "FastPathGrantRelationLock")]
    #[inline(always)]
    pub fn grant(&self, group: GroupNumber, relation: FileId, mode: LockMode) -> bool {
        // The strong count is read without its spinlock. That is safe because a strong locker takes
        // this client's `LockFastPath` after it raises the count.
        if self.fast_path.has_strong_locks(self.cpu, relation) {
            return false;
        }
        let group = self.group(group);
        let bits = group.modes.get(self.cpu);
        let Some(slot) = group.find(self.cpu, bits, relation).or_else(|| first_free_slot(bits))
        else {
            return false;
        };
        group.relations[slot].set(self.cpu, relation);
        group.modes.set(self.cpu, bits | 1 << (slot * MODE_BITS + mode as usize));
        true
    }

    /// Takes `modes` out of the relation's slot, and returns those of them that were still there.
    ///
    /// Follows `FastPathUnGrantRelationLock` in `storage/lmgr/lock.c`.
    #[doc(alias = "FastPathUnGrantRelationLock")]
    #[inline(always)]
    pub fn release(&self, group: GroupNumber, relation: FileId, modes: LockMask) -> LockMask {
        let group = self.group(group);
        let bits = group.modes.get(self.cpu);
        group.find(self.cpu, bits, relation).map_or(LockMask::NONE, |slot| {
            let released = LockMask(slot_modes(bits, slot).0 & modes.0);
            group.modes.set(self.cpu, bits & !(u64::from(released.0) << (slot * MODE_BITS)));
            released
        })
    }
}
