//! LWLocks, the spinlock and relation locks, and the cost of choosing a variant at run time.

mod support;

use criterion::Criterion;
use latchlab_engine::internals::{LockPair, load_numbers, lock_relation};
use latchlab_engine::{Connection, TableSpec};
use support::{Case, Round, TABLE, Variant, each, variants};

const WRITE_PERIOD: u64 = 100;

fn main() {
    support::run(&[lwlock, spinlock, relation, dispatch]);
}

/// `writes` says how many of so many iterations write.
fn lock_pair(variant: &Variant, writes: fn(u64) -> u64) -> Case<'_, LockPair> {
    Case::new(variant, |_| Ok(LockPair::default())).check(move |round: &Round<'_, LockPair>| {
        let taken = round.acquisitions("LWLock:BufferContent")
            + round.acquisitions("SpinLock:BufferHeader");
        assert_eq!(taken, round.iterations);
        assert_eq!(round.state.writes(), writes(round.total));
    })
}

fn lwlock(criterion: &mut Criterion) {
    for variant in variants(&[each("lwlock")]) {
        lock_pair(&variant, |_| 0).run(criterion, "locks/shared", |client| {
            client.state.read(&client.connection, client.iterations());
            Ok(())
        });
        lock_pair(&variant, |all| all).run(criterion, "locks/exclusive", |client| {
            client.state.write(&client.connection, client.iterations());
            Ok(())
        });
        let case = lock_pair(&variant, |all| all.div_ceil(WRITE_PERIOD));
        case.run(criterion, "locks/read-mostly", |client| {
            client.state.read_mostly(&client.connection, WRITE_PERIOD, client.share.clone());
            Ok(())
        });
    }
}

fn spinlock(criterion: &mut Criterion) {
    for variant in variants(&[]) {
        lock_pair(&variant, |all| all).run(criterion, "locks/spinlock", |client| {
            client.state.write_spinning(&client.connection, client.iterations());
            Ok(())
        });
    }
}

fn relation(criterion: &mut Criterion) {
    for variant in variants(&[("fastpath_slots", vec!["0", "64"])]) {
        let lock =
            if variant.get("fastpath_slots") == "0" { "LockManager" } else { "LockFastPath" };
        Case::new(&variant, |db| load_numbers(db, TableSpec::new(TABLE), 0, ""))
            .check(|round| assert!(round.acquisitions(lock) >= round.iterations))
            .run(criterion, "locks/relation", |client| {
                lock_relation(&client.connection, client.table(), client.iterations())
            });
    }
}

fn dispatch(criterion: &mut Criterion) {
    let calls = [
        ("chosen", LockPair::cycle as fn(&_, &Connection, _, _)),
        ("direct", LockPair::cycle_directly),
    ];
    for variant in variants(&[each("lwlock")]) {
        for (mode, exclusive) in [("shared", false), ("exclusive", true)] {
            for (call, cycle) in calls {
                let variant = variant.clone().labelled("mode", mode).labelled("call", call);
                lock_pair(&variant, |_| 0).one_thread().run(
                    criterion,
                    "locks/dispatch",
                    |client| {
                        cycle(client.state, &client.connection, exclusive, client.iterations());
                        Ok(())
                    },
                );
            }
        }
    }
}
