//! `relation_locks=marks`: our own design. A weak lock is two plain stores to the client's own
//! slot.
//!
//! The client marks the relation and then, after a light fence, reads the relation's strong count.
//! A strong locker raises that count and then, after a heavy fence, waits until no mark conflicts.
//! So one of the two sees the other. If another relation has taken a relation's place in the slot,
//! the lock goes to the fast path. No virtual xid is locked.
//!
//! Only a slot's owner writes to the slot, so no other client can move its marks to the shared
//! table, where the deadlock check looks. The owner therefore moves them itself before it checks
//! for a deadlock, asks for a strong lock, or asks the table for a relation that it has marked.

use std::time::Duration;

use latchlab_cpu::Ordering::{Acquire, Release};
use latchlab_cpu::{Arena, Cpu, RegionName, SharedSlice, Word};

use super::{FastPath, LockClient, LockMode, WeakLockVariant};
use crate::error::Result;
use crate::lock::client::interrupted;
use crate::mechanism::Variant;
use crate::storage::FileId;
use crate::sync::{ClientId, Context, LockName, Mode};

/// How often a strong locker looks at the marks that it is waiting for.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// How many relations a slot can mark. A relation's file id decides its place.
const PLACES: usize = 32;
/// A place's two bits when its relation is held in `AccessShare` or `RowShare` mode. Both count as
/// `RowShare`.
const HELD: u64 = 1;
/// A place's two bits when its relation is held in `RowExclusive` mode.
const WRITES: u64 = 3;

/// Returns a relation's place in a slot, and the shift of that place's bits in `taken`.
#[inline(always)]
fn place_of(relation: FileId) -> (usize, usize) {
    let place = relation.0 as usize % PLACES;
    (place, 2 * place)
}

/// The bits of a place whose relation is held in a weak `mode`.
#[inline(always)]
fn bits_of(mode: LockMode) -> u64 {
    if mode == LockMode::RowExclusive { WRITES } else { HELD }
}

pub struct Marks(SharedSlice<MarkSlot>);

impl Variant for Marks {
    const NAME: &'static str = "marks";
    const SUMMARY: &'static str =
        "plain stores to the client's own slot; a strong locker waits them out";
}

impl Marks {
    pub fn new(arena: &mut Arena, clients: usize) -> Self {
        let empty = || MarkSlot {
            taken: Word::default(),
            relations: std::array::from_fn(|_| Word::default()),
        };
        Self(arena.per_client(RegionName::ProcArray.label("relation marks"), clients, 1, empty))
    }

    pub fn client<'db>(&'db self, fast_path: &'db FastPath, id: ClientId) -> MarksClient<'db> {
        MarksClient { own: &self.0[id.index()], all: &self.0, fast_path }
    }
}

pub struct MarksClient<'db> {
    own: &'db MarkSlot,
    all: &'db [MarkSlot],
    fast_path: &'db FastPath,
}

impl MarksClient<'_> {
    /// Turns the client's marks into locks in the shared table, where other clients can see them.
    ///
    /// No lock in the table can conflict with a mark, because a client that wants such a lock is
    /// still waiting for the mark to go.
    fn move_to_table<C: Cpu>(&self, locks: &LockClient<'_>, cx: &Context<'_, C>) -> Result<()> {
        for (relation, mode) in self.own.marks(&cx.cpu) {
            locks.record_in_table(cx, relation, mode)?;
        }
        self.own.clear(&cx.cpu);
        Ok(())
    }
}

impl WeakLockVariant for MarksClient<'_> {
    /// Locks no virtual xid, because nothing in the engine waits for one.
    #[inline(always)]
    fn begin_transaction<C: Cpu>(&self, _: &Context<'_, C>) {}

    #[inline(always)]
    fn end_transaction<C: Cpu>(&self, locks: &LockClient<'_>, cx: &Context<'_, C>) {
        self.own.clear(&cx.cpu);
        if locks.has_local_locks() {
            locks.release_all(cx);
        }
    }

    #[inline(always)]
    fn try_lock<C: Cpu>(&self, cx: &Context<'_, C>, relation: FileId, mode: LockMode) -> bool {
        self.own.mark(cx, relation, mode, self.fast_path)
    }

    /// Serves only a transaction's first two locks, which are all that a lookup by key takes.
    #[inline(always)]
    fn try_lock_both<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        both: [FileId; 2],
        mode: LockMode,
    ) -> bool {
        let (cpu, own, [first, second]) = (&cx.cpu, self.own, both.map(place_of));
        if own.taken.get(cpu) != 0 || first == second {
            return false;
        }
        own.relations[first.0].store(cpu, both[0], Release);
        own.relations[second.0].store(cpu, both[1], Release);
        own.taken.store(cpu, bits_of(mode) << first.1 | bits_of(mode) << second.1, Release);
        cx.light_fence();
        let is_barred = |relation| self.fast_path.has_strong_locks(cpu, relation);
        if is_barred(both[0]) || is_barred(both[1]) {
            own.clear(cpu);
            return false;
        }
        (0..2).for_each(|_| cx.counters.acquired_in(LockName::Relation, Mode::Shared));
        true
    }

    /// Moves the marks to the shared table if `relation` has one. The table lets a holder pass the
    /// clients that are waiting for it, but only if the table knows that it is a holder.
    fn before_weak_request<C: Cpu>(
        &self,
        locks: &LockClient<'_>,
        cx: &Context<'_, C>,
        relation: FileId,
    ) -> Result<()> {
        if self.own.holds(&cx.cpu, relation) { self.move_to_table(locks, cx) } else { Ok(()) }
    }

    /// Waits until no mark on `relation` conflicts with `mode`. The client moves its own marks
    /// first, so that it waits neither for itself nor for a strong locker that is waiting for it.
    fn before_strong_request<C: Cpu>(
        &self,
        locks: &LockClient<'_>,
        cx: &Context<'_, C>,
        relation: FileId,
        mode: LockMode,
    ) -> Result<()> {
        self.move_to_table(locks, cx)?;
        cx.cpu.heavy_fence();
        for slot in self.all.iter().filter(|slot| slot.conflicts_with(&cx.cpu, relation, mode)) {
            cx.timed_wait(LockName::Relation, || {
                while slot.conflicts_with(&cx.cpu, relation, mode) {
                    if !cx.sleep_interruptibly(POLL_INTERVAL) {
                        return Err(interrupted());
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Moves the marks to the shared table. A strong locker that was waiting for one then queues in
    /// the table, where its own deadlock check can find the cycle.
    fn before_deadlock_check<C: Cpu>(
        &self,
        locks: &LockClient<'_>,
        cx: &Context<'_, C>,
    ) -> Result<()> {
        self.move_to_table(locks, cx)
    }
}

/// The relations that one client's transaction holds in some weak mode.
#[repr(C, align(128))]
struct MarkSlot {
    /// Two bits for each place. Every store is a release, because a strong locker may miss the
    /// store that ends one transaction and see only a store of the next.
    taken: Word<u64>,
    relations: [Word<FileId>; PLACES],
}

impl MarkSlot {
    /// Marks a relation as held, and returns true. Returns false if another relation has its place,
    /// or if a strong lock on it may be held or wanted.
    #[inline(always)]
    fn mark<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        relation: FileId,
        mode: LockMode,
        fast_path: &FastPath,
    ) -> bool {
        let (cpu, (place, shift)) = (&cx.cpu, place_of(relation));
        let (taken, wanted) = (self.taken.get(cpu), bits_of(mode));
        if taken >> shift & HELD != 0 {
            let is_own = self.relations[place].get(cpu) == relation;
            if !is_own || taken >> shift & wanted == wanted {
                return is_own;
            }
        }
        self.relations[place].store(cpu, relation, Release);
        self.taken.store(cpu, taken | wanted << shift, Release);
        cx.light_fence();
        if fast_path.has_strong_locks(cpu, relation) {
            self.taken.store(cpu, taken, Release);
            return false;
        }
        cx.counters.acquired_in(LockName::Relation, Mode::Shared);
        true
    }

    #[inline(always)]
    fn clear(&self, cpu: &impl Cpu) {
        self.taken.store(cpu, 0, Release);
    }

    /// Returns the relation that is marked at `place`, and its mode.
    fn at(&self, cpu: &impl Cpu, place: usize) -> Option<(FileId, LockMode)> {
        let mode = match self.taken.load(cpu, Acquire) >> (2 * place) & WRITES {
            HELD => LockMode::RowShare,
            WRITES => LockMode::RowExclusive,
            _ => return None,
        };
        Some((self.relations[place].load(cpu, Acquire), mode))
    }

    fn holds(&self, cpu: &impl Cpu, relation: FileId) -> bool {
        self.conflicts_with(cpu, relation, LockMode::AccessExclusive)
    }

    /// Whether the slot has a mark on `relation` that conflicts with `mode`.
    fn conflicts_with(&self, cpu: &impl Cpu, relation: FileId, mode: LockMode) -> bool {
        let mark = self.at(cpu, place_of(relation).0);
        mark.is_some_and(|(marked, held)| marked == relation && mode.conflicts().contains(held))
    }

    fn marks(&self, cpu: &impl Cpu) -> impl Iterator<Item = (FileId, LockMode)> {
        (0..PLACES).filter_map(|place| self.at(cpu, place))
    }
}
