//! What sets each variant apart. The tests that all must pass are in `sync/tests.rs`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use latchlab_cpu::Access::{self, Publish, Read, Update, Write};
use latchlab_cpu::Ordering::Relaxed;
use latchlab_cpu::{Cpu, Word};

use super::Mode::{Exclusive, Shared};
use super::*;
use crate::mechanism::Choice;
use crate::sync::testing::{build, run_clients};
use crate::sync::{ClientId, Clients};

const SECOND: Duration = Duration::from_secs(1);

/// A `Cpu` that lists its accesses, for a client that must never wait.
#[derive(Clone, Default)]
struct Recorder(Rc<RefCell<Vec<(usize, Access)>>>);

impl Cpu for Recorder {
    fn access(&self, address: usize, _: usize, access: Access) {
        self.0.borrow_mut().push((address, access));
    }
    fn pause(&self) {
        panic!("it spun");
    }
    fn wait(&self, _: &Word<u32>, _: u32, _: Option<Duration>) {
        panic!("it waited");
    }
    fn wake(&self, _: &Word<u32>) {}
    fn sleep(&self, _: Duration) {
        panic!("it slept");
    }
    fn now(&self) -> Duration {
        Duration::ZERO
    }
}

fn clients(count: usize, kind: LwLockKind) -> Clients {
    build(|arena| Clients::new(arena, count, kind))
}

fn recorded(clients: &Clients, id: usize) -> Context<'_, Recorder> {
    Context::new(clients, ClientId::new(id), Recorder::default())
}

fn free_lock() -> LwLock {
    LwLock::new(LockName::ProcArray, ())
}

/// What one shared acquisition and its release do to the lock's own bytes.
fn read(lock: &LwLock, cx: &Context<'_, Recorder>) -> Vec<Access> {
    cx.cpu.0.take();
    drop(lock.acquire(cx, Shared));
    let start = lock.raw.state.address();
    let accesses = cx.cpu.0.take().into_iter();
    let own =
        accesses.filter(|(address, _)| (start..start + size_of::<RawLock>()).contains(address));
    own.map(|(_, access)| access).collect()
}

/// Reads until a read writes nothing to the lock, and returns how many came before.
fn reads_until_biased(lock: &LwLock, cx: &Context<'_, Recorder>) -> usize {
    (0..100_000).position(|_| read(lock, cx) == [Read, Read]).unwrap()
}

#[test]
fn an_uncontended_read_touches_the_lock_as_its_design_says() {
    let cases: [(_, &[_]); 4] = [
        (LwLockKind::Guarded, &[Update, Read, Write, Publish, Update, Read, Write, Read, Publish]),
        (LwLockKind::ListWalk, &[Read, Update, Update]),
        (LwLockKind::Atomic, &[Read, Update, Update]),
        (LwLockKind::FetchAdd, &[Update, Update]),
    ];
    for (kind, expected) in cases {
        assert_eq!(read(&free_lock(), &recorded(&clients(1, kind), 0)), expected, "{kind:?}");
    }
}

#[test]
fn only_guarded_leaves_a_reader_asleep_behind_a_queued_writer() {
    let modes = [Exclusive, Shared, Shared, Exclusive, Shared];
    for (kind, expected) in
        [(LwLockKind::Guarded, [0, 10, 10, 20, 30]), (LwLockKind::Atomic, [0, 10, 10, 20, 10])]
    {
        let lock = free_lock();
        run_clients(0, &clients(5, kind), 5, |cx| {
            let id = cx.id.index();
            cx.cpu.sleep(SECOND * id as u32);
            let _guard = lock.acquire(cx, modes[id]);
            assert_eq!(cx.cpu.now().as_secs(), expected[id], "{kind:?}");
            cx.cpu.sleep(10 * SECOND);
        });
    }
}

#[test]
fn only_list_walk_pays_for_the_sleepers_ahead_when_it_leaves_the_queue() {
    let accesses = |kind, sleepers| {
        let (clients, lock) = (clients(sleepers + 1, kind), free_lock());
        (1..=sleepers).for_each(|id| lock.raw.queue.push(&recorded(&clients, id), Exclusive));
        // As if the holder had left just after the first attempt.
        let cx = recorded(&clients, 0);
        lock.raw.acquire_contended(&cx, Shared);
        cx.cpu.0.take().len()
    };
    let growth = |kind| accesses(kind, 101) - accesses(kind, 1);
    assert_eq!([LwLockKind::ListWalk, LwLockKind::Atomic].map(growth), [100, 0]);
}

#[test]
fn a_fetch_add_readers_false_count_strands_nobody() {
    // A reader need not wait for the undo. A writer must, and is woken by it.
    for (mode, enters_at) in [(Shared, 2), (Exclusive, 4)] {
        let lock = free_lock();
        run_clients(0, &clients(2, LwLockKind::FetchAdd), 2, |cx| {
            if cx.id.index() == 1 {
                cx.cpu.sleep(SECOND);
                let _guard = lock.acquire(cx, mode);
                return assert_eq!(cx.cpu.now().as_secs(), enters_at);
            }
            let guard = lock.acquire(cx, Exclusive);
            lock.raw.state.fetch_add(&cx.cpu, 1, Relaxed);
            cx.cpu.sleep(2 * SECOND);
            drop(guard);
            cx.cpu.sleep(2 * SECOND);
            queued::release(&lock.raw, cx, Shared);
        });
    }
}

#[test]
fn the_bias_is_earned_by_a_run_of_reads_and_lost_to_a_write() {
    let (clients, lock) = (clients(4, LwLockKind::ReadBiased), free_lock());
    let cx = recorded(&clients, 0);
    assert_eq!(reads_until_biased(&lock, &cx), 32);
    drop(lock.acquire(&cx, Exclusive));
    (0..31).for_each(|_| drop(lock.acquire(&cx, Shared)));
    cx.cpu.0.take();
    drop(lock.acquire(&cx, Exclusive));
    assert_eq!(cx.cpu.0.take().len(), 5, "a writer scanned an unbiased lock");
    assert_eq!(reads_until_biased(&lock, &cx), 32);
}

#[test]
fn a_writer_that_only_tries_finds_each_biased_hold_among_thousands_of_clients() {
    let clients = clients(2000, LwLockKind::ReadBiased);
    let (writer, reader) = (recorded(&clients, 0), recorded(&clients, 1999));
    // More than the reader has slots for.
    let locks: [_; 6] = std::array::from_fn(|_| free_lock());
    locks.iter().for_each(|lock| _ = reads_until_biased(lock, &reader));
    let holds = locks.each_ref().map(|lock| [Shared; 2].map(|mode| lock.acquire(&reader, mode)));
    for (lock, holds) in locks.iter().zip(holds) {
        for hold in holds {
            assert!(lock.try_acquire(&writer, Exclusive).is_none());
            drop(hold);
        }
        assert!(lock.try_acquire(&writer, Exclusive).is_some());
    }
}

#[test]
fn a_waiting_writer_sleeps_and_lets_a_holder_read_again() {
    for &kind in LwLockKind::ALL {
        let (lock, written_at) = (free_lock(), Cell::new(0));
        run_clients(0, &clients(2, kind), 2, |cx| {
            if cx.id.index() == 1 {
                cx.cpu.sleep(SECOND);
                let _guard = lock.acquire(cx, Exclusive);
                return written_at.set(cx.cpu.now().as_secs());
            }
            let many_reads = || (0..50).for_each(|_| drop(lock.acquire(cx, Shared)));
            many_reads();
            let _guard = lock.acquire(cx, Shared);
            cx.cpu.sleep(10 * SECOND);
            many_reads();
            cx.cpu.sleep(10 * SECOND);
        });
        assert_eq!(written_at.get(), 20, "{kind:?}");
    }
}

/// The distinct words that a client updates atomically in one hold of `lock`.
fn updated_words(lock: &LwLock, cx: &Context<'_, Recorder>, mode: Mode) -> BTreeSet<usize> {
    // The first use of a striped lock also gives it its stripes.
    drop(lock.acquire(cx, mode));
    cx.cpu.0.take();
    drop(lock.acquire(cx, mode));
    let updates = cx.cpu.0.take().into_iter().filter(|&(_, access)| access == Update);
    updates.map(|(address, _)| address).collect()
}

#[test]
fn a_striped_reader_writes_the_line_of_its_id_and_a_writer_writes_them_all() {
    let (clients, lock) = (clients(4, LwLockKind::Striped), free_lock());
    let read = [0, 1, 2, 3].map(|id| updated_words(&lock, &recorded(&clients, id), Shared));
    let written = updated_words(&lock, &recorded(&clients, 0), Exclusive);
    assert!(read.iter().all(|words| words.len() == 1) && read[0] == read[3]);
    assert_eq!(written, read.into_iter().flatten().collect());
    assert_eq!(written.iter().map(|address| address / 64).collect::<BTreeSet<_>>().len(), 3);
}

#[test]
fn a_variant_chosen_for_one_name_leaves_the_other_locks_alone() {
    let mut config = LwLockConfig::from(LwLockKind::Atomic);
    config.kinds[LockName::ProcArray as usize] = LwLockKind::Striped;
    let clients = build(|arena| Clients::new(arena, 1, config));
    for name in LockName::lwlocks() {
        let lock = LwLock::new(name, ());
        let words = updated_words(&lock, &recorded(&clients, 0), Exclusive);
        match name {
            LockName::ProcArray => assert_eq!(words.len(), config.stripes),
            _ => assert_eq!(words, [lock.raw.state.address()].into(), "{name:?}"),
        }
    }
}
