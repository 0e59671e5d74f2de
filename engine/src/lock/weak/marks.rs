//! `relation_locks=marks`: ours. A weak lock is two plain stores to the client's own slot.
//!
//! The client marks the relation and then, behind a light fence, reads its strong count. A strong
//! locker raises that count and then, behind a heavy fence, waits until no client has the mark. A
//! relation whose place in the slot is taken goes to the fast path. No virtual id is locked.
//!
//! Only a slot's owner writes to it, so the deadlock detector cannot see its marks. A client
//! therefore moves them to the shared table before it looks for a deadlock, or wants a strong lock.

use latchlab_cpu::Ordering::{Acquire, Release};
use latchlab_cpu::{Arena, Cpu, RegionName, SharedSlice, Word};

use super::Protocol;
use crate::lock::fast_path::FastPath;
use crate::mechanism::Variant;
use crate::storage::FileId;
use crate::sync::{Context, LockName};

const PLACES: usize = u64::BITS as usize;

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
}

impl Protocol for Marks {
    fn slots(&self) -> &[MarkSlot] {
        &self.0
    }
}

/// The relations that one client's transaction holds in some weak mode.
#[repr(C, align(128))]
pub struct MarkSlot {
    /// A bit for each place that is in use. Every store is a release, as a strong locker may miss
    /// the end of one transaction and see the next.
    taken: Word<u64>,
    relations: [Word<FileId>; PLACES],
}

impl MarkSlot {
    /// Holds a relation by its mark, unless its place is taken or a strong lock is wanted.
    #[inline(always)]
    pub fn mark<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        relation: FileId,
        fast_path: &FastPath,
    ) -> bool {
        let (cpu, place) = (&cx.cpu, relation.0 as usize % PLACES);
        let taken = self.taken.get(cpu);
        if taken >> place & 1 != 0 {
            return self.relations[place].get(cpu) == relation;
        }
        self.relations[place].store(cpu, relation, Release);
        self.taken.store(cpu, taken | 1 << place, Release);
        cx.light_fence();
        if fast_path.is_barred(cpu, relation) {
            self.taken.store(cpu, taken, Release);
            return false;
        }
        cx.counters.acquired(LockName::Relation);
        true
    }

    #[inline(always)]
    pub fn clear(&self, cpu: &impl Cpu) {
        self.taken.store(cpu, 0, Release);
    }

    pub fn has(&self, cpu: &impl Cpu, relation: FileId) -> bool {
        let place = relation.0 as usize % PLACES;
        self.taken.load(cpu, Acquire) >> place & 1 != 0
            && self.relations[place].load(cpu, Acquire) == relation
    }

    /// For the owner.
    pub fn relations(&self, cpu: &impl Cpu) -> impl Iterator<Item = FileId> {
        let taken = self.taken.get(cpu);
        (0..PLACES)
            .filter(move |place| taken >> place & 1 != 0)
            .map(|place| self.relations[place].get(cpu))
    }
}
