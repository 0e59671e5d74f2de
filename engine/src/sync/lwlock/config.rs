//! Which variant the locks of each name have, and the memory of variants that need more than a
//! lock's 16 bytes.

use crossbeam_utils::CachePadded;
use latchlab_cpu::Ordering::{Acquire, Relaxed, Release};
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, SharedSlice, Word};

use super::{Context, Dispatch, LockName, LwLockKind, RawLock};
use crate::sync::spinlock::spin_until_set;

/// The LWLock settings of a database. The arrays are indexed by [`LockName`].
#[derive(Clone, Copy)]
pub struct LwLockConfig {
    pub kinds: [LwLockKind; LockName::COUNT],
    /// The most locks of each name that the database has.
    pub most_locks: [usize; LockName::COUNT],
    /// The setting `lwlock_stripes`.
    pub stripes: usize,
    pub tracks_holds: bool,
}

/// One variant for all locks, with room for as many as a test has.
#[cfg(test)]
impl From<LwLockKind> for LwLockConfig {
    fn from(kind: LwLockKind) -> Self {
        let (most_locks, stripes) = if cfg!(loom) { (2, 2) } else { (256, 3) };
        Self { kinds: [kind; _], most_locks: [most_locks; _], stripes, tracks_holds: false }
    }
}

/// A client's own copy of the choice of variants.
#[derive(Clone, Copy)]
pub struct LwLockChoices {
    /// Whether every lock takes the inlined path, as under most presets.
    are_all_inlined: bool,
    /// The dispatch of every lock, if all names have the same and holds are not tracked.
    common: Option<Dispatch>,
    are_tracked: bool,
    kinds: [LwLockKind; LockName::COUNT],
}

impl LwLockChoices {
    pub fn new(config: &LwLockConfig) -> Self {
        let first = config.kinds[0].dispatch();
        let (kinds, are_tracked) = (config.kinds, config.tracks_holds);
        let common =
            (!are_tracked && kinds.iter().all(|kind| kind.dispatch() == first)).then_some(first);
        Self { are_all_inlined: common == Some(Dispatch::Inlined), common, are_tracked, kinds }
    }

    #[inline(always)]
    pub(super) fn are_tracked(&self) -> bool {
        self.are_tracked
    }

    #[inline(always)]
    pub(super) fn kind(&self, name: LockName) -> LwLockKind {
        self.kinds[name as usize]
    }

    /// How to reach the variant of a lock. The lock's `name` is read only if the answer depends on
    /// it, since that read would fetch the line before a variant such as `fetch-add` writes it.
    #[inline(always)]
    pub(super) fn dispatch(&self, name: impl FnOnce() -> LockName) -> Dispatch {
        if self.are_all_inlined {
            return Dispatch::Inlined;
        }
        self.common.unwrap_or_else(|| {
            let kind = self.kind(name());
            if self.are_tracked { Dispatch::Called(None) } else { kind.dispatch() }
        })
    }
}

/// The further locks that the locks of one name are made of. See `LwLockVariant::parts`.
///
/// A lock gets its row of parts when it is first used. So the code that creates a lock need not
/// know its variant.
pub struct PartLocks {
    parts: SharedSlice<CachePadded<RawLock>>,
    row_length: usize,
    rows_given: Shared<Word<u32>>,
}

impl PartLocks {
    /// The parts for each LWLock's [`LockName`], where its variant has any.
    pub fn for_each_name(arena: &mut Arena, config: &LwLockConfig) -> Vec<Option<Self>> {
        let for_name = |name: LockName| {
            let row_length = config.kinds[name as usize].parts(config);
            (row_length > 0).then(|| {
                let label = RegionName::Locks.label(name.as_str());
                let count = row_length * config.most_locks[name as usize];
                Self {
                    parts: arena.slice(label.part("part"), count, |_| RawLock::new(name).into()),
                    row_length,
                    rows_given: arena.one(label.part("rows of parts"), Word::default),
                }
            })
        };
        LockName::lwlocks().map(for_name).collect()
    }
}

/// In the `state` of a lock that has parts: a client has begun to give the lock its row.
const TAKING_ROW: u32 = 1;

impl RawLock {
    /// The locks that this one is made of. A variant that has parts leaves the lock's own words to
    /// this function: `extra` is the number of the lock's row, from 1, and is written only once.
    #[inline(always)]
    pub(super) fn parts<'db, C: Cpu>(&self, cx: &Context<'db, C>) -> &'db [CachePadded<Self>] {
        let all = cx.part_locks(self.name).expect("only a variant that has parts asks for them");
        let row = match self.extra.load(&cx.cpu, Acquire) {
            0 => self.take_row(cx, all),
            row => row,
        };
        &all.parts[(row as usize - 1) * all.row_length..][..all.row_length]
    }

    #[cold]
    fn take_row<C: Cpu>(&self, cx: &Context<'_, C>, all: &PartLocks) -> u32 {
        let cpu = &cx.cpu;
        if self.state.fetch_or(cpu, TAKING_ROW, Acquire) != 0 {
            spin_until_set(cx, &self.state, TAKING_ROW);
        }
        let mut row = self.extra.get(cpu);
        if row == 0 {
            row = all.rows_given.fetch_add(cpu, 1, Relaxed) + 1;
            self.extra.store(cpu, row, Release);
        }
        self.state.fetch_and(cpu, !TAKING_ROW, Release);
        row
    }
}
