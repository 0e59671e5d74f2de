//! `extension_lock=hashed`: the patch of "Moving relation extension locks out of heavyweight lock
//! manager" (pgsql-hackers, 2017 to 2020), which was never merged.
//!
//! Relations hash onto a fixed array of slots, and relations that collide share a lock. The lock is
//! unfair: a release wakes every waiter, and a newcomer may win. The count of waiters leaves the
//! holder out, and includes the waiters for other relations in the same slot.
//!
//! Left out: the condition variable's own list of waiters. Waiters sleep on a futex instead, so one
//! call wakes them all, where the patch signals each.

use latchlab_cpu::Ordering::{Acquire, Relaxed, Release};
use latchlab_cpu::{Arena, Cpu, RegionName, SharedSlice, Word};

use super::{ExtensionLock, ExtensionLockVariant, LockConfig, Result};
use crate::mechanism::Variant;
use crate::storage::FileId;
use crate::sync::{HashKey, LockName, Signal};

/// Set in a slot's state while the lock is held. The lower bits count the waiters.
const LOCKED: u32 = 1 << 31;

/// One extension lock. As in the patch, it takes 16 bytes and is not padded, so four share a cache
/// line.
#[derive(Default)]
#[repr(C, align(16))]
struct ExtensionSlot {
    state: Word<u32>,
    released: Signal,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<ExtensionSlot>() == 16);

impl ExtensionSlot {
    fn try_lock(&self, cpu: &impl Cpu) -> bool {
        let mut state = self.state.get(cpu);
        while state & LOCKED == 0 {
            match self.state.compare_exchange(cpu, state, state | LOCKED, Acquire) {
                Ok(()) => return true,
                Err(now) => state = now,
            }
        }
        false
    }
}

pub struct Hashed {
    slots: SharedSlice<ExtensionSlot>,
}

impl Variant for Hashed {
    const NAME: &'static str = "hashed";
    const SUMMARY: &'static str =
        "a fixed array of locks, which relations may share (a proposal of 2017 to 2020)";
}

impl Hashed {
    pub fn new(arena: &mut Arena, config: LockConfig) -> Self {
        Self {
            slots: arena
                .defaults(RegionName::Locks.label("Lock:extend slot"), config.extension_slots),
        }
    }

    fn index(&self, relation: FileId) -> usize {
        HashKey::new([0, relation.0.into()]).hash() % self.slots.len()
    }

    fn slot(&self, relation: FileId) -> &ExtensionSlot {
        &self.slots[self.index(relation)]
    }
}

impl ExtensionLockVariant for Hashed {
    fn acquire<C: Cpu>(&self, lock: ExtensionLock<'_, C>) -> Result<()> {
        if !self.try_acquire(lock)? {
            let (slot, cpu) = (self.slot(lock.relation), &lock.cx.cpu);
            lock.cx.timed_wait(LockName::Extend, || {
                // The waiter count is in the lock's word, so a release either sees this waiter or
                // happens before the waiter tries again.
                slot.state.fetch_add(cpu, 1, Relaxed);
                slot.released.wait_until(cpu, || slot.try_lock(cpu));
                slot.state.fetch_sub(cpu, 1, Relaxed);
            });
            lock.cx.counters.acquired(LockName::Extend);
        }
        Ok(())
    }

    fn try_acquire<C: Cpu>(&self, lock: ExtensionLock<'_, C>) -> Result<bool> {
        let taken = self.slot(lock.relation).try_lock(&lock.cx.cpu);
        if taken {
            lock.cx.counters.acquired(LockName::Extend);
        }
        Ok(taken)
    }

    fn release<C: Cpu>(&self, lock: ExtensionLock<'_, C>) {
        let (slot, cpu) = (self.slot(lock.relation), &lock.cx.cpu);
        if slot.state.fetch_sub(cpu, LOCKED, Release) != LOCKED {
            slot.released.notify(cpu);
        }
    }

    fn waiters<C: Cpu>(&self, lock: ExtensionLock<'_, C>) -> u32 {
        self.slot(lock.relation).state.get(&lock.cx.cpu) & !LOCKED
    }

    fn sharing(&self, relations: &[FileId]) -> Option<usize> {
        let mut slots: Vec<_> = relations.iter().map(|&relation| self.index(relation)).collect();
        slots.sort_unstable();
        Some(slots.chunk_by(usize::eq).map(<[_]>::len).filter(|&sharers| sharers > 1).sum())
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::sync::testing::build;

    /// File ids are given out in order, and a hash that spread them evenly would hide every
    /// collision.
    #[test]
    fn relations_collide_as_often_as_chance_has_it() {
        let locks = build(|arena| Hashed { slots: arena.defaults(RegionName::Locks, 1024) });
        for (count, files_each) in [(64, 2), (64, 3), (1000, 2), (1000, 3)] {
            let sharing = |first: u32| {
                let files: Vec<_> =
                    (first..first + count).map(|n| FileId(n * files_each)).collect();
                locks.sharing(&files).unwrap() as f64
            };
            let mean = (0..100).map(|trial| sharing(trial * count)).sum::<f64>() / 100.0;
            let expected = f64::from(count) * (1.0 - (1023.0_f64 / 1024.0).powi(count as i32 - 1));
            assert!((mean / expected - 1.0).abs() < 0.25, "{count}: {mean}, not {expected}");
        }
    }
}
