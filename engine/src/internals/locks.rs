//! LWLocks, spinlocks and relation locks.

use std::hint::black_box;
use std::ops::Range;

use crossbeam_utils::CachePadded;
use latchlab_cpu::Word;

use crate::lock::LockMode;
use crate::sync::{LockName, LwLock, Mode, SpinLock};
use crate::{Connection, Native, Result, Table};

/// An LWLock and a spinlock, each on a cache line of its own with a count that it guards.
pub struct LockPair {
    lwlock: CachePadded<LwLock<Word<u64>>>,
    spinlock: CachePadded<SpinLock<Word<u64>>>,
}

impl Default for LockPair {
    fn default() -> Self {
        let lwlock = LwLock::new(LockName::BufferContent, Word::default()).into();
        Self { lwlock, spinlock: CachePadded::default() }
    }
}

impl LockPair {
    /// The sum of both counts, to be read once no client is running. A lock that fails to exclude
    /// writers loses some increments.
    pub fn writes(&self) -> u64 {
        self.lwlock.unlocked().get(&Native) + self.spinlock.unlocked().get(&Native)
    }

    /// Reads the count under the LWLock.
    pub fn read(&self, connection: &Connection, iterations: u64) {
        for _ in 0..iterations {
            black_box(self.lwlock.acquire(connection.backend.cx(), Mode::Shared).get(&Native));
        }
    }

    /// Adds to the count under the LWLock.
    pub fn write(&self, connection: &Connection, iterations: u64) {
        for _ in 0..iterations {
            let count = self.lwlock.acquire(connection.backend.cx(), Mode::Exclusive);
            count.modify(&Native, |count| count + 1);
        }
    }

    /// Writes in the iterations whose number is a multiple of `period`, and reads in the others.
    pub fn read_mostly(&self, connection: &Connection, period: u64, iterations: Range<u64>) {
        let mut next = iterations.start;
        while next < iterations.end {
            let reads = next.next_multiple_of(period).min(iterations.end) - next;
            let writes = u64::from(next + reads < iterations.end);
            self.read(connection, reads);
            self.write(connection, writes);
            next += reads + writes;
        }
    }

    /// Adds to the count under the spinlock.
    pub fn write_spinning(&self, connection: &Connection, iterations: u64) {
        for _ in 0..iterations {
            let count = self.spinlock.lock(connection.backend.cx(), LockName::BufferHeader);
            count.modify(&Native, |count| count + 1);
        }
    }

    /// Takes and releases the LWLock as the engine does, choosing the variant each time.
    pub fn cycle(&self, connection: &Connection, exclusive: bool, iterations: u64) {
        let (lock, cx) = (&*self.lwlock, connection.backend.cx());
        // The mode is a constant in each branch, as it is in nearly all of the engine's calls.
        if exclusive {
            (0..iterations).for_each(|_| drop(lock.acquire(black_box(cx), Mode::Exclusive)));
        } else {
            (0..iterations).for_each(|_| drop(lock.acquire(black_box(cx), Mode::Shared)));
        }
    }

    /// As [`cycle`](Self::cycle), with direct calls of the variant.
    pub fn cycle_directly(&self, connection: &Connection, exclusive: bool, iterations: u64) {
        let (lock, cx) = (&*self.lwlock, connection.backend.cx());
        if exclusive {
            lock.cycle_directly(cx, Mode::Exclusive, iterations);
        } else {
            lock.cycle_directly(cx, Mode::Shared, iterations);
        }
    }
}

/// Locks `table` as a reader does, in a transaction for each iteration that does nothing else.
pub fn lock_relation(connection: &Connection, table: &Table, iterations: u64) -> Result<()> {
    let (locks, cx) = (&connection.backend.txn.locks, connection.backend.cx());
    for _ in 0..iterations {
        locks.begin_transaction(cx);
        locks.lock_relation(cx, table.id, LockMode::AccessShare)?;
        locks.end_transaction(cx);
    }
    Ok(())
}
