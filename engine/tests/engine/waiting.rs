//! Row locks, savepoints, unique keys and deadlocks: who waits for whom, and until when.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use latchlab_engine::ErrorKind::{Constraint, Deadlock};
use latchlab_engine::Isolation::ReadCommitted;
use latchlab_engine::{Action, Cpu, Rows, Settings};

use crate::isolation::LEVELS;
use crate::ledger::{Client, Ledger, Outcome, Script, Steps, play};
use crate::support::{interleave, pair, pairs, small_database, with};

/// Ways to change the row with key 1.
const CHANGES: [fn(Ledger<'_>, &mut Client<'_>) -> Outcome<u64>; 4] = [
    |t, client| t.set(client, 1, t.amount, 99),
    |t, client| t.set(client, 1, t.key, 99),
    |t, client| t.delete(client, 1),
    |t, client| t.lock(client, 1),
];

#[test]
fn a_row_lock_outlives_a_change_that_a_later_subtransaction_rolls_back() {
    // The rival arrives before the change, during it, or after the rollback.
    for (change, arrival) in
        CHANGES.into_iter().flat_map(|change| [2, 4, 6].map(|step| (change, step)))
    {
        play(
            ReadCommitted,
            &[
                &|t, holder| {
                    t.lock(holder.at(1), 1).unwrap();
                    let savepoint = holder.savepoint().unwrap();
                    assert_eq!(change(t, holder.at(3)), Ok(1));
                    holder.at(5).rollback_to(savepoint).unwrap();
                    assert_eq!(t.get(holder.at(7), 1), Some(10));
                    holder.commit().unwrap();
                },
                &|t, rival| {
                    assert_eq!((t.add(rival.at(arrival), t.one(1), 1), rival.step()), (Ok(1), 7));
                    rival.commit().unwrap();
                },
            ],
            &[(1, 11), (2, 20)],
        );
    }
}

#[test]
fn a_lock_of_a_subtransaction_lasts_until_that_one_is_rolled_back() {
    for change in CHANGES {
        play(
            ReadCommitted,
            &[
                &|t, holder| {
                    let outer = holder.savepoint().unwrap();
                    t.lock(holder.at(1), 1).unwrap();
                    for step in [4, 5] {
                        let inner = holder.savepoint().unwrap();
                        assert_eq!(change(t, holder), Ok(1));
                        holder.at(step).rollback_to(inner).unwrap();
                    }
                    holder.at(6).rollback_to(outer).unwrap();
                    holder.at(8).commit().unwrap();
                },
                &|t, rival| {
                    assert_eq!((t.add(rival.at(2), t.one(1), 1), rival.step()), (Ok(1), 6));
                    rival.commit().unwrap();
                },
            ],
            &[(1, 11), (2, 20)],
        );
    }
}

#[test]
fn a_released_subtransaction_holds_its_rows_until_the_commit_even_past_the_cache() {
    for earlier in [0, 70] {
        play(
            ReadCommitted,
            &[
                &|t, holder| {
                    for key in std::iter::repeat_n(2, earlier).chain([1]) {
                        let savepoint = holder.savepoint().unwrap();
                        t.add(holder, t.one(key), 1).unwrap();
                        holder.release(savepoint).unwrap();
                    }
                    holder.at(8).commit().unwrap();
                },
                &|t, rival| {
                    assert_eq!((t.add(rival.at(7), t.one(1), 100), rival.step()), (Ok(1), 8));
                    rival.commit().unwrap();
                },
                &|t, reader| {
                    // A later commit brings the subtransactions inside the range of the next snapshot.
                    t.insert(reader.at(6), 3, 0).unwrap();
                    reader.commit().unwrap();
                    assert_eq!(t.all(reader), [(1, 10), (2, 20), (3, 0)]);
                },
            ],
            &[(1, 111), (2, 20 + earlier as i64), (3, 0)],
        );
    }
}

#[test]
fn a_lock_returns_the_newest_version() {
    play(
        ReadCommitted,
        &[
            &|t, writer| {
                t.add(writer.at(1), t.one(1), 1).unwrap();
                writer.at(3).commit().unwrap();
            },
            &|t, locker| {
                let mut last_seen = 0;
                let locked =
                    t.modify(locker.at(2), Rows::Ascending(t.index, 0, 1), Action::Lock, |row| {
                        last_seen = t.pair(row).1;
                        Ok(true)
                    });
                assert_eq!((locked, last_seen), (Ok(1), 11));
                locker.at(5).commit().unwrap();
            },
            &|t, late| assert_eq!((t.lock(late.at(4), 1), late.step()), (Ok(1), 5)),
        ],
        &[(1, 11), (2, 20)],
    );
}

#[test]
fn an_insert_waits_for_the_fate_of_its_key() {
    for (level, commits) in LEVELS.into_iter().flat_map(|level| [(level, true), (level, false)]) {
        let contend = |key, wins: bool| {
            move |t: Ledger<'_>, client: &mut Client<'_>| {
                let outcome = t.insert(client.at(2), key, 0);
                assert_eq!(
                    (outcome, client.step()),
                    (if wins { Ok(()) } else { Err(Constraint) }, 3)
                );
                assert_eq!(client.commit().is_ok(), wins);
            }
        };
        let expected: &[_] = if commits {
            &[(1, 0), (2, 0), (3, 30), (4, 20)]
        } else {
            &[(1, 10), (2, 20), (3, 0), (4, 0)]
        };
        play(
            level,
            &[
                &|t, first| {
                    t.delete(first.at(1), 1).unwrap();
                    t.insert(first, 3, 30).unwrap();
                    t.set(first, 2, t.key, 4).unwrap();
                    if commits { first.at(3).commit() } else { first.at(3).rollback() }.unwrap();
                },
                &contend(1, commits),
                &contend(2, commits),
                &contend(3, !commits),
                &contend(4, !commits),
            ],
            expected,
        );
    }
}

#[test]
fn a_mere_lock_does_not_delay_a_duplicate_key_error() {
    play(
        ReadCommitted,
        &[
            &|t, locker| {
                t.lock(locker.at(1), 1).unwrap();
                locker.at(4).commit().unwrap();
            },
            &|t, inserter| {
                assert_eq!((t.insert(inserter.at(2), 1, 0), inserter.step()), (Err(Constraint), 2))
            },
        ],
        &[(1, 10), (2, 20)],
    );
}

#[test]
fn racing_inserts_have_one_winner_for_each_key() {
    const KEYS: std::ops::Range<i64> = 3..9;
    let race: Script<'_> = &|t, client| {
        for key in KEYS {
            assert!(matches!(t.insert(client, key, 0), Ok(()) | Err(Constraint)));
            client.rollback().unwrap();
            assert!(matches!(t.insert(client, key, 1), Ok(()) | Err(Constraint)));
            client.begin(ReadCommitted).unwrap();
        }
    };
    let expected: Vec<_> = [(1, 10), (2, 20)].into_iter().chain(KEYS.map(|key| (key, 1))).collect();
    play(ReadCommitted, &[race; 4], &expected);
}

/// Two clients take two things in opposite orders, and start again if they are chosen as the victim.
fn cross(take: fn(Ledger<'_>, &mut Client<'_>, i64) -> Outcome<()>, expected: &[(i64, i64)]) {
    let (victims, finished) = (Cell::new(0), Cell::new(0));
    let client = |first, second| {
        let (victims, finished) = (&victims, &finished);
        move |t: Ledger<'_>, client: &mut Client<'_>| {
            take(t, client.at(1), first).unwrap();
            let outcome = take(t, client.at(2), second);
            if let Err(kind) = outcome {
                assert_eq!((kind, client.in_transaction()), (Deadlock, false));
                victims.set(victims.get() + 1);
                client.begin(ReadCommitted).unwrap();
                t.add(client, t.one(1), 100).unwrap();
            }
            client.commit().unwrap();
            finished.set(finished.get() + 1);
        }
    };
    play(ReadCommitted, &[&client(1, 2), &client(2, 1)], expected);
    assert_eq!(victims.get() * 2, finished.get());
}

#[test]
fn a_deadlock_over_rows_has_one_victim_and_both_go_on() {
    cross(|t, client, key| t.add(client, t.one(key), 1).map(drop), &[(1, 111), (2, 21)]);
}

#[test]
fn a_deadlock_over_unique_keys_has_one_victim_and_both_go_on() {
    cross(|t, client, key| t.insert(client, key + 2, 0), &[(1, 110), (2, 20), (3, 0), (4, 0)]);
}

#[test]
fn a_deadlock_is_found_after_deadlock_timeout_with_any_number_of_lock_partitions() {
    for (partitions, milliseconds) in [(1, 20), (256, 300)] {
        let (count, timeout) = (partitions.to_string(), format!("{milliseconds}ms"));
        let changes = [("lock_partitions", &*count), ("deadlock_timeout", &*timeout)];
        let mut db = small_database(&with(Settings::default(), &changes), 2);
        db.admin().create_table(&pairs("t").primary_key("key")).unwrap();
        let table = db.table("t").unwrap();
        for key in 0..2 {
            db.connect().unwrap().statement(|it| it.insert(table, &pair(table, key, ""))).unwrap();
        }
        let found = RefCell::new(Vec::new());
        interleave(&db, 1, 2, |client, connection| {
            connection.begin(ReadCommitted).unwrap();
            for key in [client, 1 - client] {
                let rows = Rows::Key(table.primary_key().unwrap(), key as i64);
                let start = connection.cpu().now();
                let deleted = connection.statement(|statement| {
                    statement.modify(table, rows, Action::Delete, &mut table.row(), |_| Ok(true))
                });
                if let Err(error) = deleted {
                    let waited = (connection.cpu().now() - start).as_millis();
                    found.borrow_mut().push((error.kind(), waited / milliseconds));
                }
                connection.cpu().sleep(Duration::from_millis(100));
            }
            let counters = connection.take_counters();
            let manager = counters.locks().find(|lock| lock.name == "LWLock:LockManager").unwrap();
            assert!(connection.in_transaction() || manager.acquisitions > partitions);
        });
        assert_eq!(found.take(), [(Deadlock, 1)]);
    }
}
