//! Seeded interleavings. Plain `Cell`s are the tests' own view: the simulation does not see them.

use std::cell::Cell;
use std::time::Duration;

use latchlab_cpu::{Cpu, RegionName, Word};
use latchlab_sim::seeded::{Seeded, seeds};

use super::testing::{build, lock_counters, lwlocks_and_seeds, run_clients};
use super::*;
use crate::mechanism::Choice;

const SECOND: Duration = Duration::from_secs(1);

fn every_lwlock_with_seeds(count: u64) -> impl Iterator<Item = (LwLockKind, u64)> {
    LwLockKind::ALL.iter().flat_map(move |&kind| seeds(count).map(move |seed| (kind, seed)))
}

fn run(
    kind: LwLockKind,
    seed: u64,
    count: usize,
    client: impl Fn(&Context<'_, Seeded>),
) -> Counters {
    run_clients(seed, &build(|arena| Clients::new(arena, count, kind)), count, client)
}

#[test]
fn a_spinlock_excludes_and_counts_each_acquisition_once() {
    let mut contended = 0;
    for seed in seeds(40) {
        let lock = SpinLock::new(Word::new(0u32));
        let counters = run(LwLockKind::ALL[0], seed, 4, |cx| {
            for _ in 0..50 {
                lock.lock(cx, LockName::BufferStrategy).modify(&cx.cpu, |count| count + 1);
            }
        });
        let counted = lock_counters(&counters, "SpinLock:BufferStrategy");
        assert_eq!((lock.unlocked().peek(), counted.acquisitions), (200, 200));
        contended += counted.contended;
    }
    assert!(contended > 0);
}

#[test]
fn a_spinlocks_waiter_sleeps_through_the_release() {
    let lock = SpinLock::new(());
    let counters = run(LwLockKind::ALL[0], 0, 2, |cx| {
        cx.cpu.sleep(SECOND * (2 + cx.id.index() as u32));
        let _guard = lock.lock(cx, LockName::BufferStrategy);
        // Spinning for this long would pass the step limit.
        cx.cpu.sleep(11 * SECOND);
    });
    let counted = lock_counters(&counters, "SpinLock:BufferStrategy");
    assert_eq!(counted.contended, 1);
    assert!((9_999..11_001).contains(&(counted.wait_ns / 1_000_000)), "{counted:?}");
}

#[test]
fn an_lwlock_excludes_writers_and_loses_no_wake_up() {
    for (kind, seed) in every_lwlock_with_seeds(400) {
        let lock = LwLock::new(LockName::ProcArray, ());
        let (readers, writers, taken) = (Cell::new(0), Cell::new(0), Cell::new(0));
        // Short runs too: a wake-up can be lost for good only when nobody comes after.
        let (count, rounds) = (2 + seed as usize % 5, 1 << (seed % 7));
        // Mostly reads too, and a run of them first, for the variants that adapt.
        let (writes_one_in, first_reads) = [(2, 0), (3, 60), (30, 60)][seed as usize % 3];
        let counters = run(kind, seed, count, |cx| {
            for round in 0..first_reads + rounds {
                let writes = round >= first_reads && cx.cpu.random_below(writes_one_in) == 0;
                let (mode, holders) = match writes {
                    false => (Mode::Shared, &readers),
                    true => (Mode::Exclusive, &writers),
                };
                let guard = match cx.cpu.random_below(8) {
                    0 => lock.try_acquire(cx, mode),
                    _ => Some(lock.acquire(cx, mode)),
                };
                let Some(_guard) = guard else { continue };
                taken.update(|count| count + 1);
                holders.update(|count| count + 1);
                assert!(matches!((readers.get(), writers.get()), (_, 0) | (0, 1)), "{kind:?}");
                (0..cx.cpu.random_below(4)).for_each(|_| cx.cpu.pause());
                holders.update(|count| count - 1);
            }
        });
        assert_eq!(lock_counters(&counters, "LWLock:ProcArray").acquisitions, taken.get());
    }
}

#[test]
fn a_release_wakes_every_queued_reader_and_each_wait_is_timed() {
    for (kind, seed) in every_lwlock_with_seeds(20) {
        let lock = LwLock::new(LockName::ProcArray, ());
        let counters = run(kind, seed, 5, |cx| {
            let writes = cx.id.index() == 0;
            cx.cpu.sleep(if writes { Duration::ZERO } else { SECOND });
            let _guard = lock.acquire(cx, if writes { Mode::Exclusive } else { Mode::Shared });
            assert_eq!(
                cx.cpu.now().as_secs_f64().round(),
                if writes { 0.0 } else { 3.0 },
                "{kind:?}"
            );
            cx.cpu.sleep(3 * SECOND);
        });
        let counted = lock_counters(&counters, "LWLock:ProcArray");
        assert_eq!((counted.contended, (counted.wait_ns as f64 / 1e9).round()), (4, 8.0));
    }
}

#[test]
fn a_signal_passes_a_turn_around() {
    for seed in seeds(200) {
        let (signal, turn) = (Signal::default(), Word::new(0u32));
        run(LwLockKind::ALL[0], seed, 3, |cx| {
            for own in (cx.id.index() as u32..30).step_by(3) {
                signal.wait_until(&cx.cpu, || turn.get(&cx.cpu) >= own);
                assert_eq!(turn.modify(&cx.cpu, |turn| turn + 1), own + 1);
                signal.notify(&cx.cpu);
            }
        });
    }
}

#[test]
fn a_group_serves_each_member_once_before_it_returns() {
    let mut followers = 0;
    for (kind, seed) in lwlocks_and_seeds(100) {
        let (group, members) = (Group::default(), <[GroupMember; 5]>::default());
        let served = LwLock::new(LockName::ProcArray, <[Word<u32>; 5]>::default());
        let counters = run(kind, seed, 5, |cx| {
            for round in 1..=10 {
                let lock = || served.acquire(cx, Mode::Exclusive);
                group.join(
                    cx,
                    LockName::ProcArrayGroupUpdate,
                    |id| &members[id.index()],
                    lock,
                    |guard, id| {
                        guard[id.index()].modify(&cx.cpu, |count| count + 1);
                        guard
                    },
                );
                assert_eq!(served.unlocked()[cx.id.index()].peek(), round);
            }
        });
        let followed = lock_counters(&counters, "IPC:ProcarrayGroupUpdate").acquisitions;
        assert_eq!(followed + lock_counters(&counters, "LWLock:ProcArray").acquisitions, 50);
        followers += followed;
    }
    assert!(followers > 0);
}

#[test]
fn a_version_refuses_every_torn_read() {
    let (torn, accepted) = (Cell::new(0), Cell::new(0));
    for seed in seeds(100) {
        let (version, page) = (Version::default(), <[Word<u32>; 2]>::default());
        run(LwLockKind::ALL[0], seed, 3, |cx| {
            let cpu = &cx.cpu;
            for round in 1..40 {
                if cx.id.index() == 0 {
                    version.begin_change(cpu);
                    page.iter().for_each(|word| word.set(cpu, round));
                    version.end_change(cpu);
                } else if let Some(whole) = version.read(cpu, || {
                    let whole = page[0].get(cpu) == page[1].get(cpu);
                    torn.update(|count| count + u32::from(!whole));
                    whole
                }) {
                    assert!(whole);
                    accepted.update(|count| count + 1);
                }
            }
        });
    }
    assert!(torn.get() > 0 && accepted.get() > 0);
}

#[test]
fn a_hash_table_keeps_each_clients_keys_and_reuses_every_entry() {
    const CAPACITY: u64 = 64;
    for (kind, seed) in lwlocks_and_seeds(20) {
        let (clients, locks, table) = build(|arena| {
            (
                Clients::new(arena, 4, kind),
                PartitionLocks::new(arena, RegionName::ProcArray, LockName::LockManager, 4),
                HashTable::<Word<u64>>::new(
                    arena,
                    RegionName::ProcArray.into(),
                    CAPACITY as usize,
                    4,
                ),
            )
        });
        run_clients(seed, &clients, 4, |cx| {
            let mut model = [None; 8];
            let random = (0..200).map(|_| (cx.cpu.random_below(8), true));
            for (number, may_insert) in random.chain((0..8).map(|number| (number, false))) {
                let key = HashKey::new([cx.id.index() as u64, number]);
                let partition = locks.lock(cx, key.hash(), Mode::Exclusive);
                let found =
                    table.find(&partition, key).map(|id| table.value(&partition, id).get(&cx.cpu));
                assert_eq!(found, model[number as usize].take());
                if found.is_some() {
                    table.remove(&partition, key);
                } else if may_insert {
                    let value = *model[number as usize].insert(cx.cpu.random_below(u64::MAX));
                    table
                        .value(&partition, table.insert(&partition, key).unwrap())
                        .set(&cx.cpu, value);
                }
            }
        });
        run_clients(seed, &clients, 1, |cx| {
            for number in 0..=CAPACITY {
                let key = HashKey::new([9, number]);
                let inserted = table.insert(&locks.lock(cx, key.hash(), Mode::Exclusive), key);
                assert_eq!(inserted.is_some(), number < CAPACITY);
            }
        });
    }
}

#[test]
fn a_model_reports_a_spinlock_that_is_never_released_with_its_seed() {
    use latchlab_sim::model::{Machine, Model, Role, Session};

    let (lock, model) = (SpinLock::new(()), Model::new(&Machine::builtins()[0], 77, &[]));
    let clients = build(|arena| Clients::new(arena, 2, LwLockKind::ALL[0]));
    let mut session = Session::new(&model);
    for number in 0..2 {
        let cpu = model.thread(format!("client {number}"), &[]);
        let (cx, lock) = (Context::new(&clients, ClientId::new(number), cpu.clone()), &lock);
        let keep_lock = move || std::mem::forget(lock.lock(&cx, LockName::BufferStrategy));
        session.spawn(&cpu, Role::Client, keep_lock).unwrap();
    }
    let stuck = (0..100_000).find_map(|_| session.advance(Duration::MAX).err());
    let report = stuck.expect("the waiter spins for ever").to_string();
    assert!(report.contains("seed 77") && report.contains("client "), "{report}");
}
