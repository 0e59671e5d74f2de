//! `relation_locks=marks`: ours. A weak lock is two plain stores to the client's own slot.
//!
//! The client marks the relation and then, behind a light fence, reads its strong count. A strong
//! locker raises that count and then, behind a heavy fence, waits until no mark conflicts. A
//! relation whose place in the slot is taken goes to the fast path. No virtual id is locked.
//!
//! Only a slot's owner writes to it, so the deadlock detector cannot see its marks. A client
//! therefore moves them to the shared table before it looks for a deadlock, or asks there for a strong
//! lock or for a relation that it has marked.

use latchlab_cpu::Ordering::{Acquire, Release};
use latchlab_cpu::{Arena, Cpu, RegionName, SharedSlice, Word};

use super::Protocol;
use crate::lock::LockMode;
use crate::lock::fast_path::FastPath;
use crate::mechanism::Variant;
use crate::storage::FileId;
use crate::sync::{Context, LockName};

const PLACES: usize = 32;
/// A place's two bits: it is in use, and for `RowExclusive`. The other weak modes count as `RowShare`.
const HELD: u64 = 1;
const WRITES: u64 = 3;

/// A relation's place in a slot, and the shift of its bits.
#[inline(always)]
fn place_of(relation: FileId) -> (usize, usize) {
    let place = relation.0 as usize % PLACES;
    (place, 2 * place)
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
}

impl Protocol for Marks {
    fn slots(&self) -> &[MarkSlot] {
        &self.0
    }
}

/// The relations that one client's transaction holds in some weak mode.
#[repr(C, align(128))]
pub struct MarkSlot {
    /// Two bits for each place. Every store is a release, as a strong locker may miss
    /// the end of one transaction and see the next.
    taken: Word<u64>,
    relations: [Word<FileId>; PLACES],
}

impl MarkSlot {
    /// Holds a relation by its mark, unless another has its place or a strong lock is wanted.
    #[inline(always)]
    pub fn mark<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        relation: FileId,
        mode: LockMode,
        fast_path: &FastPath,
    ) -> bool {
        let (cpu, (place, shift)) = (&cx.cpu, place_of(relation));
        let (taken, wanted) =
            (self.taken.get(cpu), if mode == LockMode::RowExclusive { WRITES } else { HELD });
        if taken >> shift & HELD != 0 {
            let is_own = self.relations[place].get(cpu) == relation;
            if !is_own || taken >> shift & wanted == wanted {
                return is_own;
            }
        }
        self.relations[place].store(cpu, relation, Release);
        self.taken.store(cpu, taken | wanted << shift, Release);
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

    fn at(&self, cpu: &impl Cpu, place: usize) -> Option<(FileId, LockMode)> {
        let mode = match self.taken.load(cpu, Acquire) >> (2 * place) & WRITES {
            HELD => LockMode::RowShare,
            WRITES => LockMode::RowExclusive,
            _ => return None,
        };
        Some((self.relations[place].load(cpu, Acquire), mode))
    }

    pub fn holds(&self, cpu: &impl Cpu, relation: FileId) -> bool {
        self.bars(cpu, relation, LockMode::AccessExclusive)
    }

    /// Whether it holds `relation` in a mode that conflicts with `mode`.
    pub fn bars(&self, cpu: &impl Cpu, relation: FileId, mode: LockMode) -> bool {
        let mark = self.at(cpu, place_of(relation).0);
        mark.is_some_and(|(marked, held)| marked == relation && mode.conflicts().contains(held))
    }

    pub fn marks(&self, cpu: &impl Cpu) -> impl Iterator<Item = (FileId, LockMode)> {
        (0..PLACES).filter_map(|place| self.at(cpu, place))
    }
}
