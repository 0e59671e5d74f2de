//! Deadlock detection: a search of the waits-for graph with every partition locked.
//!
//! A cycle that exists only through the order of a queue counts as a deadlock too. PostgreSQL would
//! try to reorder the queue first.

use std::collections::BTreeSet;

use latchlab_cpu::Cpu;

use super::table::{LockTable, LockedPartition};
use crate::sync::{ClientId, Context, HashKey};

/// Locks every partition and checks whether the caller's wait for `key` closes a cycle. If so,
/// takes the caller out of the wait queue and returns true.
///
/// Follows `CheckDeadLock` in `storage/lmgr/proc.c`.
#[doc(alias = "CheckDeadLock")]
pub fn check_deadlock<C: Cpu>(table: &LockTable, cx: &Context<'_, C>, key: HashKey) -> bool {
    let partitions: Vec<_> =
        (0..table.partition_count()).map(|index| table.partition(cx, index)).collect();
    let own = &partitions[key.hash() % partitions.len()];
    is_in_cycle(own, cx.id) && own.leave_wait_queue(key)
}

/// Whether a path in the waits-for graph leads from `start` back to `start`.
///
/// Follows `DeadLockCheck` and `FindLockCycle` in `storage/lmgr/deadlock.c`.
#[doc(alias = "DeadLockCheck")]
#[doc(alias = "FindLockCycle")]
fn is_in_cycle<C: Cpu>(table: &LockedPartition<'_, C>, start: ClientId) -> bool {
    let mut seen = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(client) = pending.pop() {
        let Some((request, wanted)) = table.awaited(client) else { continue };
        let conflicts = wanted.conflicts();
        let holders = table
            .holders(request)
            .filter(|&(holder, held)| holder != client && held.overlaps(conflicts));
        // A client that holds the object passes the queue, so it waits for no waiter. A waiter
        // ahead that wants the same mode is skipped, because it waits only for clients that this
        // client waits for too.
        let passes = table.is_holder(request);
        let ahead = table
            .queue(request)
            .take_while(|&(waiter, ..)| !passes && waiter != client)
            .filter(|&(_, _, mode)| mode != wanted && conflicts.contains(mode));
        for blocker in holders.map(|(holder, _)| holder).chain(ahead.map(|(waiter, ..)| waiter)) {
            if blocker == start {
                return true;
            }
            if seen.insert(blocker) {
                pending.push(blocker);
            }
        }
    }
    false
}
