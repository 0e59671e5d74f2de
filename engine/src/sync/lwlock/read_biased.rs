//! `lwlock=read-biased`: not in PostgreSQL; after BRAVO (Dice and Kogan, 2019), over `atomic`.
//!
//! While a lock is biased, a reader marks a slot of its own with the lock's address, and only reads
//! the lock's line. A writer takes the underlying `atomic` lock, here called the plain lock. It then
//! revokes the bias, and scans every client's slots for marks.
//!
//! It differs from BRAVO in three ways:
//!
//! - Slots belong to clients, and are not hashed, so no two readers write one line. A client with
//!   no free slot takes the plain lock.
//! - The bias is inhibited for a number of reads, counted in `extra`, and not for a time, so no
//!   reader needs the clock. Every writer restarts the count.
//! - A writer that finds a reader gives the plain lock back while it waits. So a waiting writer
//!   bars no reader, as under `atomic`.
//!
//! # Invariants
//!
//! 1. Only a shared holder of the plain lock sets [`BIASED`] and [`MARKED`], both at once. Only its
//!    exclusive holder clears them.
//! 2. While a reader holds the lock through a slot, [`MARKED`] is set.

use latchlab_cpu::Ordering::{Acquire, Relaxed, Release, SeqCst};
use latchlab_cpu::{Cpu, Word};

use super::atomic::Atomic;
use super::{Context, LwLockVariant, Mode, RawLock};
use crate::mechanism::Variant;
use crate::sync::Signal;

/// In `state`: readers may use their slots.
const BIASED: u32 = 1 << 25;
/// In `state`: no scan has found the slots empty since the lock was last biased.
const MARKED: u32 = 1 << 26;

/// A lock is biased after this many reads without a write, for each client that a revocation scans.
const READS_PER_CLIENT: usize = 8;

const SLOTS: usize = 4;
const FREE: u64 = 0;

/// The marks of one client: the locks that it holds in shared mode without having written to them.
#[derive(Default)]
pub struct ReadMarks {
    /// Every store has release order, because a writer may miss the zero that ends one hold, and
    /// see the next mark instead.
    slots: [Word<u64>; SLOTS],
    cleared: Signal,
}

impl ReadMarks {
    #[inline(always)]
    fn find(&self, cpu: &impl Cpu, mark: u64) -> Option<&Word<u64>> {
        self.slots.iter().find(|slot| slot.load(cpu, Acquire) == mark)
    }

    #[inline(always)]
    fn clear(&self, cpu: &impl Cpu, slot: &Word<u64>) {
        slot.store(cpu, FREE, Release);
        self.cleared.notify(cpu);
    }
}

#[inline(always)]
fn mark_of(lock: &RawLock) -> u64 {
    lock.state.address() as u64
}

#[derive(Clone, Copy)]
pub struct ReadBiased;

impl Variant for ReadBiased {
    const NAME: &'static str = "read-biased";
    const SUMMARY: &'static str =
        "a reader marks a slot of its own; a writer revokes the bias and scans";
}

#[inline(always)]
fn try_mark<C: Cpu>(lock: &RawLock, cx: &Context<'_, C>) -> bool {
    let cpu = &cx.cpu;
    if lock.state.get(cpu) & BIASED == 0 {
        return false;
    }
    let marks = &cx.sleeper(cx.id).marks;
    let Some(slot) = marks.find(cpu, FREE) else { return false };
    slot.store(cpu, mark_of(lock), Release);
    // Pairs with the fence in `revoke`: the writer sees the mark, or this reader sees the bias gone.
    cpu.fence(SeqCst);
    let biased = lock.state.load(cpu, Acquire) & BIASED != 0;
    if !biased {
        marks.clear(cpu, slot);
    }
    biased
}

/// Counts a shared hold of the plain lock. Readers race here, and a lost count only delays the bias.
#[inline(always)]
fn count_read<C: Cpu>(lock: &RawLock, cx: &Context<'_, C>) {
    let reads = lock.extra.modify(&cx.cpu, |reads| reads + 1);
    if reads as usize >= READS_PER_CLIENT * cx.sleepers().len() {
        lock.extra.set(&cx.cpu, 0);
        lock.state.fetch_or(&cx.cpu, BIASED | MARKED, Relaxed);
    }
}

/// Keeps the caller's exclusive hold of the plain lock if no reader has a mark, and otherwise releases
/// the plain lock. Returns whether the hold was kept.
#[inline(always)]
fn keep_if_alone<C: Cpu>(lock: &RawLock, cx: &Context<'_, C>) -> bool {
    lock.extra.set(&cx.cpu, 0);
    lock.state.get(&cx.cpu) & MARKED == 0 || revoke(lock, cx)
}

#[cold]
fn revoke<C: Cpu>(lock: &RawLock, cx: &Context<'_, C>) -> bool {
    let cpu = &cx.cpu;
    lock.state.fetch_and(cpu, !BIASED, Relaxed);
    cpu.fence(SeqCst);
    let alone = cx.sleepers().all(|client| client.marks.find(cpu, mark_of(lock)).is_none());
    if alone {
        lock.state.fetch_and(cpu, !MARKED, Relaxed);
    } else {
        Atomic.release(lock, cx, Mode::Exclusive);
    }
    alone
}

/// Sleeps until the readers that outlasted a revocation have left, or the lock is biased again. The
/// caller holds no lock, so new readers may come; only the caller's next scan shows that none is left.
fn await_readers<C: Cpu>(lock: &RawLock, cx: &Context<'_, C>) {
    let cpu = &cx.cpu;
    let is_draining = || lock.state.get(cpu) & (BIASED | MARKED) == MARKED;
    if is_draining() {
        for marks in cx.sleepers().map(|client| &client.marks) {
            let is_over = || marks.find(cpu, mark_of(lock)).is_none() || !is_draining();
            marks.cleared.wait_until(cpu, is_over);
        }
    }
}

impl LwLockVariant for ReadBiased {
    #[inline(always)]
    fn try_acquire<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) -> bool {
        if mode == Mode::Exclusive {
            return Atomic.try_acquire(lock, cx, mode) && keep_if_alone(lock, cx);
        }
        if try_mark(lock, cx) {
            return true;
        }
        let taken = Atomic.try_acquire(lock, cx, mode);
        if taken {
            count_read(lock, cx);
        }
        taken
    }

    fn acquire_contended<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) {
        if mode == Mode::Shared {
            return Atomic.acquire_contended(lock, cx, mode);
        }
        loop {
            await_readers(lock, cx);
            if !Atomic.try_acquire(lock, cx, mode) {
                Atomic.acquire_contended(lock, cx, mode);
            }
            if keep_if_alone(lock, cx) {
                return;
            }
        }
    }

    /// A client that holds a lock both by a mark and through the plain lock gives up the mark first.
    #[inline(always)]
    fn release<C: Cpu>(self, lock: &RawLock, cx: &Context<'_, C>, mode: Mode) {
        if mode == Mode::Shared {
            let marks = &cx.sleeper(cx.id).marks;
            if let Some(slot) = marks.find(&cx.cpu, mark_of(lock)) {
                return marks.clear(&cx.cpu, slot);
            }
        }
        Atomic.release(lock, cx, mode);
    }
}
