//! The lock manager under seeded interleavings. The scheduler's stalls are far shorter than a tenth
//! of a second, so a test can script an order of events by sleeping.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use latchlab_cpu::Cpu;
use latchlab_sim::seeded::Seeded;

use super::LockMode::*;
use super::WeakLockKind;
use super::*;
use crate::error::{ErrorKind, Result};
use crate::mechanism::Choice;
use crate::storage::{FileId, Xid};
use crate::sync::testing::{build, lock_counters, lwlocks_and_seeds, run_clients};
use crate::sync::{Clients, Context, Counters, LwLockKind};

const CLIENTS: usize = 5;
const TABLE_LOCKS: usize = 64;

/// PostgreSQL's conflict table, in the order of [`LockMode::ALL`].
const CONFLICTS: [&[u8; 6]; 6] = [b".....X", b"....XX", b"...XXX", b"..X.XX", b".XXXXX", b"XXXXXX"];

fn conflict(a: LockMode, b: LockMode) -> bool {
    CONFLICTS[a as usize][b as usize] == b'X'
}

struct Fixture {
    seed: u64,
    clients: Clients,
    manager: LockManager,
}

struct Client<'a> {
    cx: &'a Context<'a, Seeded>,
    locks: LockClient<'a>,
}

/// Returns fixtures for every LWLock variant, with and without the fast path.
fn fixtures(seeds: u64) -> impl Iterator<Item = Fixture> {
    lwlocks_and_seeds(seeds)
        .flat_map(|(kind, seed)| [0, 16].map(|slots| Fixture::new(kind, seed, slots)))
}

/// Returns fixtures for every variant of `relation_locks`.
fn weak_fixtures(seeds: u64) -> impl Iterator<Item = Fixture> {
    lwlocks_and_seeds(seeds).flat_map(|(kind, seed)| {
        WeakLockKind::ALL
            .iter()
            .map(move |&weak| Fixture::with(kind, seed, 16 * (seed as usize % 2), weak))
    })
}

impl Fixture {
    fn new(kind: LwLockKind, seed: u64, fast_path_slots: usize) -> Self {
        Self::with(kind, seed, fast_path_slots, WeakLockKind::FastPathOnly)
    }

    fn with(kind: LwLockKind, seed: u64, fast_path_slots: usize, weak: WeakLockKind) -> Self {
        let config = LockConfig {
            lazy_transaction_locks: false,
            partitions: 16,
            deadlock_timeout: std::time::Duration::from_secs(1),
            clients: CLIENTS,
            locks: TABLE_LOCKS,
            fast_path_slots,
            weak,
            extension: super::ExtensionLockKind::Heavyweight,
            extension_slots: 1,
        };
        build(|arena| Self {
            seed,
            clients: Clients::new(arena, CLIENTS, kind),
            manager: LockManager::new(arena, config),
        })
    }

    /// Runs `count` clients, ends each one's transaction when it returns, and checks that no lock
    /// was leaked.
    fn run(&self, count: usize, client: impl Fn(usize, &Client<'_>)) -> Counters {
        let counters = run_clients(self.seed, &self.clients, count, |cx| {
            let own = Client { cx, locks: LockClient::new(&self.manager, cx.id) };
            own.locks.begin_transaction(cx);
            client(cx.id.index(), &own);
            own.locks.end_transaction(cx);
        });
        run_clients(self.seed, &self.clients, 1, |cx| self.assert_empty(cx));
        counters
    }

    fn assert_empty(&self, cx: &Context<'_, Seeded>) {
        assert_eq!(self.manager.table.count_entries(), (0, 0));
        let locks = LockClient::new(&self.manager, cx.id);
        if self.manager.fast_path.is_enabled() {
            (1..4).for_each(|relation| {
                locks.lock_relation(cx, FileId(relation), AccessShare).unwrap()
            });
            locks.end_transaction(cx);
            assert_eq!(
                lock_counters(&cx.counters, "LWLock:LockManager").acquisitions,
                0,
                "a strong count was left"
            );
        }
        let tags = (0..TABLE_LOCKS as u64).map(|xid| LockTag::Transaction(Xid(xid)));
        tags.clone().for_each(|tag| locks.acquire(cx, tag, Exclusive).expect("an entry was left"));
        tags.for_each(|tag| locks.release(cx, tag, Exclusive));
    }
}

impl Client<'_> {
    fn lock(&self, relation: u32, mode: LockMode) -> Result<()> {
        self.locks.lock_relation(self.cx, FileId(relation), mode)
    }

    /// Sleeps until this many tenths of a second from the start.
    fn at(&self, tenths: usize) -> &Self {
        self.cx
            .cpu
            .sleep(Duration::from_millis(100 * tenths as u64).saturating_sub(self.cx.cpu.now()));
        self
    }

    fn tenths(&self) -> usize {
        self.cx.cpu.now().as_millis() as usize / 100
    }

    fn random(&self, bound: usize) -> usize {
        self.cx.cpu.random_below(bound as u64) as usize
    }
}

#[test]
fn a_request_waits_exactly_when_it_conflicts_with_another_clients_hold() {
    for fixture in fixtures(1) {
        for (held, wanted) in
            LockMode::ALL.into_iter().flat_map(|held| LockMode::ALL.map(|wanted| (held, wanted)))
        {
            fixture.run(2, |id, client| {
                client.at(id).lock(1, [held, wanted][id]).unwrap();
                if id == 0 {
                    client.lock(2, held).and_then(|()| client.lock(2, wanted)).unwrap();
                    client.at(3);
                } else {
                    assert_eq!(
                        client.tenths(),
                        if conflict(held, wanted) { 3 } else { 1 },
                        "{held:?}, {wanted:?}"
                    );
                }
            });
        }
    }
}

#[test]
fn waiters_go_in_order_and_compatible_neighbours_go_together() {
    // The mode, and when it is granted if each client arrives a tenth after the last and holds for five.
    let script = [
        (AccessShare, 0),
        (AccessExclusive, 5),
        (AccessShare, 10),
        (RowExclusive, 10),
        (Share, 15),
    ];
    for fixture in fixtures(5) {
        let counters = fixture.run(5, |id, client| {
            let (mode, granted) = script[id];
            client.at(id).lock(1, mode).unwrap();
            assert_eq!(client.tenths(), granted);
            client.at(granted + 5);
        });
        let counted = lock_counters(&counters, "Lock:relation");
        assert_eq!((counted.acquisitions, counted.contended), (5, 4));
    }
}

#[test]
fn weak_locks_reach_the_shared_table_only_when_the_slots_are_full() {
    for (kind, seed) in lwlocks_and_seeds(1) {
        for (slots, relations, in_table) in [(16, 16, 0), (16, 19, 3), (64, 40, 0), (0, 5, 5)] {
            let counters = Fixture::new(kind, seed, slots).run(1, |_, client| {
                (1..=relations)
                    .chain([1])
                    .for_each(|relation| client.lock(relation, RowExclusive).unwrap());
            });
            // Each lock takes its partition, and the release takes each such partition once.
            let partitions: std::collections::BTreeSet<_> = (relations - in_table + 1..=relations)
                .map(|relation| LockTag::Relation(FileId(relation)).key().hash() % 16)
                .collect();
            let expected = u64::from(in_table) + partitions.len() as u64;
            assert_eq!(lock_counters(&counters, "LWLock:LockManager").acquisitions, expected);
        }
    }
}

/// Most locks are weak, so that strong lockers race with the fast path. Upgrades and opposite
/// orders make deadlocks, and an undetected deadlock would leave the run stuck.
#[test]
fn random_transactions_never_hold_conflicting_locks() {
    let deadlocks = Cell::new(0);
    for fixture in fixtures(60) {
        let holds = RefCell::new(Vec::new());
        fixture.run(CLIENTS, |id, client| {
            for _ in 0..15 {
                for _ in 0..=client.random(3) {
                    let modes = [3, 3, 6][client.random(3)];
                    let (relation, mode) =
                        (1 + client.random(3) as u32, LockMode::ALL[client.random(modes)]);
                    if let Err(error) = client.lock(relation, mode) {
                        assert_eq!(error.kind(), ErrorKind::Deadlock);
                        deadlocks.update(|count| count + 1);
                        break;
                    }
                    let clashes = |&(other, on, held): &_| {
                        other != id && on == relation && conflict(held, mode)
                    };
                    assert!(
                        !holds.borrow().iter().any(clashes),
                        "{mode:?} on {relation} beside {holds:?}"
                    );
                    holds.borrow_mut().push((id, relation, mode));
                    (0..client.random(20)).for_each(|_| client.cx.cpu.pause());
                }
                holds.borrow_mut().retain(|hold| hold.0 != id);
                client.locks.end_transaction(client.cx);
                client.locks.begin_transaction(client.cx);
            }
        });
    }
    assert!(deadlocks.get() > 0);
}

#[test]
fn a_cycle_has_one_victim_and_a_client_behind_it_is_spared() {
    for fixture in fixtures(20) {
        let (length, victims) = (2 + fixture.seed as usize % 2, Cell::new(0));
        fixture.run(length + 1, |id, client| {
            if id == length {
                return client.at(1).lock(1, AccessShare).unwrap();
            }
            client.lock(1 + id as u32, AccessExclusive).unwrap();
            if let Err(error) = client.at(2).lock(1 + ((id + 1) % length) as u32, RowShare) {
                assert_eq!((error.kind(), client.tenths()), (ErrorKind::Deadlock, 12));
                victims.update(|count| count + 1);
            }
        });
        assert_eq!(victims.get(), 1);
    }
}

#[test]
fn a_holder_that_waits_for_a_third_client_is_in_no_cycle_with_the_queue() {
    for fixture in fixtures(3) {
        fixture.run(3, |id, client| {
            client.at(id).lock(1, [RowExclusive, AccessShare, AccessExclusive][id]).unwrap();
            if id == 1 {
                client.at(3).lock(1, Share).unwrap();
                assert_eq!(client.tenths(), 30);
            }
            client.at(30);
        });
    }
}

#[test]
fn an_interrupt_ends_waits_whenever_it_comes() {
    for fixture in fixtures(60) {
        let interrupt_at = if fixture.seed % 4 == 0 { 20 } else { 1 };
        fixture.run(4, |id, client| match id {
            0 => {
                client.lock(1, RowExclusive).unwrap();
                client
                    .at(interrupt_at)
                    .cx
                    .cpu
                    .sleep(Duration::from_nanos(client.random(3000) as u64));
                fixture.clients.set_interrupted(&client.cx.cpu, true);
                fixture.clients.set_interrupted(&client.at(50).cx.cpu, false);
            }
            _ => {
                let error = client.at(1).lock(1, Share).unwrap_err();
                assert_eq!((error.kind(), client.tenths()), (ErrorKind::Interrupted, interrupt_at));
            }
        });
    }
}

#[test]
fn an_interrupt_that_races_with_the_grant_leaves_the_table_whole() {
    let outcomes = [Cell::new(false), Cell::new(false)];
    for fixture in fixtures(60) {
        fixture.run(4, |id, client| match id {
            0 => {
                client.lock(1, Exclusive).unwrap();
                client.at(2);
            }
            1 => fixture.clients.set_interrupted(&client.at(2).cx.cpu, true),
            _ => {
                let granted = client.at(1).lock(1, Exclusive).is_ok();
                outcomes[usize::from(granted)].set(true);
            }
        });
    }
    assert!(outcomes.iter().all(Cell::get));
}

#[test]
fn the_extension_lock_counts_its_requests_and_a_failed_try_leaves_no_trace() {
    let tag = LockTag::Extend(FileId(1));
    for fixture in fixtures(3) {
        fixture.run(4, |id, client| {
            let Client { cx, locks } = client.at(id);
            if id == 3 {
                assert!(!locks.try_acquire(cx, tag, Exclusive).unwrap());
                return assert_eq!(locks.request_count(cx, tag), 3);
            }
            locks.acquire(cx, tag, Exclusive).unwrap();
            assert_eq!(client.tenths(), 5 * id);
            client.at(5 * id + 5).locks.release(cx, tag, Exclusive);
        });
    }
}

#[test]
fn a_full_table_is_an_error_that_the_transactions_end_undoes() {
    for fixture in fixtures(1) {
        fixture.run(1, |_, client| {
            (4..4 + TABLE_LOCKS as u32).for_each(|relation| client.lock(relation, Share).unwrap());
            assert_eq!(client.lock(1, Share).unwrap_err().kind(), ErrorKind::Resources);
        });
    }
}

/// Relations 1 and 65 want the same place among a client's marks.
#[test]
fn a_strong_lock_excludes_weak_ones_however_they_are_held() {
    const RELATIONS: [u32; 3] = [1, 2, 65];
    for fixture in weak_fixtures(20) {
        let holders = RELATIONS.map(|_| Cell::new((0, 0)));
        fixture.run(4, |_, client| {
            for _ in 0..20 {
                let mut held = Vec::new();
                for (relation, holders) in RELATIONS.into_iter().zip(&holders) {
                    let (mode, share) = match client.random(8) {
                        0 => (AccessExclusive, (0, 1)),
                        1..5 => (RowExclusive, (1, 0)),
                        _ => continue,
                    };
                    client.lock(relation, mode).unwrap();
                    holders.update(|(weak, strong)| (weak + share.0, strong + share.1));
                    assert!(matches!(holders.get(), (_, 0) | (0, 1)), "seed {}", fixture.seed);
                    held.push((holders, share));
                }
                client.cx.cpu.pause();
                for (holders, share) in held {
                    holders.update(|(weak, strong)| (weak - share.0, strong - share.1));
                }
                client.locks.end_transaction(client.cx);
                client.locks.begin_transaction(client.cx);
            }
        });
    }
}

#[test]
fn a_strong_locker_waits_only_for_its_own_relation_and_can_be_interrupted() {
    for fixture in weak_fixtures(2) {
        fixture.run(3, |id, client| match id {
            0 => {
                client.lock(1, AccessShare).unwrap();
                fixture.clients.set_interrupted(&client.at(3).cx.cpu, true);
                fixture.clients.set_interrupted(&client.at(5).cx.cpu, false);
            }
            1 => {
                client.at(1).lock(65, AccessExclusive).unwrap();
                assert_eq!(client.tenths(), 1);
            }
            _ => {
                let error = client.at(2).lock(1, AccessExclusive).unwrap_err();
                assert_eq!((error.kind(), client.tenths()), (ErrorKind::Interrupted, 3));
            }
        });
    }
}

#[test]
fn a_cycle_through_a_weak_lock_has_one_victim() {
    for fixture in weak_fixtures(3) {
        let victims = Cell::new(0);
        fixture.run(2, |id, client| {
            let (mode, first) = [(AccessShare, 1), (AccessExclusive, 2)][id];
            client.lock(first, mode).unwrap();
            if let Err(error) = client.at(1).lock(3 - first, mode) {
                assert_eq!(error.kind(), ErrorKind::Deadlock);
                victims.update(|count| count + 1);
            }
        });
        assert_eq!(victims.get(), 1);
    }
}

#[test]
fn a_share_lock_waits_for_a_writer_and_not_for_a_reader() {
    for fixture in weak_fixtures(2) {
        fixture.run(2, |id, client| {
            if id == 0 {
                [(1, AccessShare), (2, RowShare), (2, RowExclusive)]
                    .into_iter()
                    .for_each(|(relation, mode)| client.lock(relation, mode).unwrap());
                client.at(5);
            } else {
                client.at(1).lock(1, Share).unwrap();
                assert_eq!(client.tenths(), 1);
                client.lock(2, Share).unwrap();
                assert_eq!(client.tenths(), 5);
            }
        });
    }
}

#[test]
fn a_reader_that_comes_to_write_passes_a_share_lock_that_waits_for_it() {
    const ROW: LockTag = LockTag::Transaction(Xid(7));
    // The reader asks to write between the two waiters' deadlock checks, or after both.
    for (fixture, tenths) in
        [15, 25].into_iter().flat_map(|at| weak_fixtures(2).map(move |it| (it, at)))
    {
        fixture.run(3, |id, client| match id {
            0 => {
                let _row = client.locks.hold(client.cx, ROW, Exclusive).unwrap();
                client.lock(1, AccessShare).unwrap();
                client.at(tenths).lock(1, RowExclusive).unwrap();
                assert_eq!(client.tenths(), tenths);
            }
            1 => {
                client.at(1).lock(1, RowExclusive).unwrap();
                drop(client.locks.hold(client.cx, ROW, Share).unwrap());
            }
            _ => {
                client.at(2).lock(1, Share).unwrap();
                assert_eq!(client.tenths(), tenths);
            }
        });
    }
}
