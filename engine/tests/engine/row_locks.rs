//! The four row lock modes: which requests wait for which holders, and how long a lock lasts.

use std::cell::Cell;
use std::time::Duration;

use latchlab_engine::ErrorKind::{Busy, Constraint, Deadlock, Serialization};
use latchlab_engine::Isolation::{ReadCommitted, RepeatableRead};
use latchlab_engine::RowLockMode::{KeyShare, NoKeyUpdate, Share, Update};
use latchlab_engine::{Action, Cpu, Isolation, LockWait, RowLockMode, Settings};

use crate::isolation::LEVELS;
use crate::ledger::{Client, Ledger, Outcome, Script, Steps, ledger_spec, play_under};

pub const MODES: [RowLockMode; 4] = [KeyShare, Share, NoKeyUpdate, Update];
const UNCHANGED: &[(i64, i64)] = &[(1, 10), (2, 20)];

/// The table of conflicts in PostgreSQL's manual.
pub fn conflict(held: RowLockMode, wanted: RowLockMode) -> bool {
    ["...X", "..XX", ".XXX", "XXXX"][held as usize].as_bytes()[wanted as usize] == b'X'
}

pub fn presets() -> [Settings; 2] {
    ["pg18", "tuned"].map(|name| Settings::preset(name).unwrap())
}

fn play(isolation: Isolation, scripts: &[Script<'_>], expected: &[(i64, i64)]) {
    play_under(&presets(), &ledger_spec("t"), isolation, scripts, expected);
}

fn try_lock(
    t: Ledger<'_>,
    client: &mut Client<'_>,
    mode: RowLockMode,
    wait: LockWait,
) -> Outcome<u64> {
    t.modify(client, t.one(1), Action::lock_in(mode, wait), |_| Ok(true))
}

fn lock(t: Ledger<'_>, client: &mut Client<'_>, mode: RowLockMode) {
    assert_eq!(try_lock(t, client, mode, LockWait::Block), Ok(1));
}

/// Something to do to the row with key 1.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Deed {
    Lock(RowLockMode),
    Add,
    /// Adds, and gives the row a note so long that a page has room for only one such version.
    AddAndGrow,
    Rekey,
    Delete,
}

const CHANGES: [Deed; 4] = [Deed::Add, Deed::AddAndGrow, Deed::Rekey, Deed::Delete];

fn deeds() -> impl Iterator<Item = Deed> {
    MODES.map(Deed::Lock).into_iter().chain(CHANGES)
}

impl Deed {
    fn mode(self) -> RowLockMode {
        match self {
            Self::Lock(mode) => mode,
            Self::Add | Self::AddAndGrow => NoKeyUpdate,
            Self::Rekey | Self::Delete => Update,
        }
    }

    fn run(self, t: Ledger<'_>, client: &mut Client<'_>) -> Outcome<u64> {
        match self {
            Self::Lock(mode) => try_lock(t, client, mode, LockWait::Block),
            Self::Add => t.add(client, t.one(1), 1),
            Self::AddAndGrow => t.modify(client, t.one(1), Action::Update, |row| {
                row.set_int(t.amount, t.pair(row).1 + 1)?;
                row.set_text(t.note, &"x".repeat(8040)).map(|()| true)
            }),
            Self::Rekey => t.set(client, 1, t.key, 9),
            Self::Delete => t.delete(client, 1),
        }
    }
}

/// Returns the rows that these deeds leave, one after another.
fn after(deeds: impl IntoIterator<Item = Deed>) -> Vec<(i64, i64)> {
    let mut rows = UNCHANGED.to_vec();
    for deed in deeds {
        match deed {
            _ if rows[0].0 != 1 => {}
            Deed::Lock(_) => {}
            Deed::Add | Deed::AddAndGrow => rows[0].1 += 1,
            Deed::Rekey => rows[0].0 = 9,
            Deed::Delete => drop(rows.remove(0)),
        }
        rows.sort_unstable();
    }
    rows
}

#[test]
fn each_deed_waits_for_just_those_that_conflict_with_it() {
    for (first, second) in deeds().flat_map(|first| deeds().map(move |second| (first, second))) {
        for (level, commits) in LEVELS.into_iter().flat_map(|it| [(it, true), (it, false)]) {
            let waits = conflict(first.mode(), second.mode());
            let outcome = match first {
                _ if !waits || !commits => Ok(1),
                Deed::Lock(_) => Ok(1),
                _ if level == RepeatableRead => Err(Serialization),
                Deed::Add | Deed::AddAndGrow => Ok(1),
                Deed::Rekey | Deed::Delete => Ok(0),
            };
            let done = [commits.then_some(first), outcome.is_ok().then_some(second)];
            play(
                level,
                &[
                    &|t, holder| {
                        assert_eq!(first.run(t, holder.at(1)), Ok(1));
                        if commits { holder.at(3).commit() } else { holder.at(3).rollback() }
                            .unwrap();
                    },
                    &|t, rival| {
                        let got = (second.run(t, rival.at(2)), rival.step());
                        assert_eq!(got, (outcome, 2 + u32::from(waits)), "{first:?} {second:?}");
                        assert_eq!(rival.at(4).commit().is_ok(), outcome.is_ok());
                    },
                ],
                &after(done.into_iter().flatten()),
            );
        }
    }
}

#[test]
fn nowait_and_skip_locked_give_up_only_on_a_conflict() {
    for (held, is_shared) in deeds().flat_map(|held| [(held, false), (held, true)]) {
        play(
            ReadCommitted,
            &[
                &|t, holder| {
                    // A released subtransaction has no transaction lock left to test.
                    let savepoint = holder.savepoint().unwrap();
                    held.run(t, holder.at(1)).unwrap();
                    holder.release(savepoint).unwrap();
                    holder.at(4).rollback().unwrap();
                },
                &|t, sharer| {
                    if is_shared {
                        try_lock(t, sharer.at(2), KeyShare, LockWait::Skip).unwrap();
                    }
                    sharer.at(4);
                },
                &|t, rival| {
                    rival.at(3).rollback().unwrap();
                    for mode in MODES {
                        let got = [LockWait::Skip, LockWait::Fail]
                            .map(|wait| try_lock(t, rival, mode, wait));
                        let busy = conflict(held.mode(), mode);
                        assert_eq!(got, if busy { [Ok(0), Err(Busy)] } else { [Ok(1); 2] });
                    }
                    assert_eq!(rival.step(), 3);
                },
            ],
            UNCHANGED,
        );
    }
}

#[test]
fn only_a_unique_index_makes_a_column_a_key() {
    for unique in [false, true] {
        play_under(
            &presets(),
            &ledger_spec("t").index("by_amount", "amount", unique),
            ReadCommitted,
            &[
                &|t, holder| {
                    lock(t, holder.at(1), KeyShare);
                    holder.at(3).commit().unwrap();
                },
                &|t, writer| {
                    t.add(writer.at(2), t.one(1), 1).unwrap();
                    assert_eq!(writer.step(), 2 + u32::from(unique));
                    writer.commit().unwrap();
                },
            ],
            &[(1, 11), (2, 20)],
        );
    }
}

#[test]
fn a_key_share_lock_covers_the_versions_of_updates_before_and_after_it() {
    for (update, commits) in
        [Deed::Add, Deed::AddAndGrow].into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        // The locker's snapshot is older than the updates. It locks before, among or after them.
        for arrival in [1, 3, 5, 7] {
            play(
                RepeatableRead,
                &[
                    &|t, locker| {
                        assert_eq!(t.get(locker, 1), Some(10));
                        lock(t, locker.at(arrival), KeyShare);
                        assert_eq!((t.get(locker, 1), locker.step()), (Some(10), arrival));
                        locker.at(10).commit().unwrap();
                    },
                    &|t, writer| {
                        update.run(t, writer.at(2)).unwrap();
                        update.run(t, writer.at(4)).unwrap();
                        if commits { writer.at(6).commit() } else { writer.at(6).rollback() }
                            .unwrap();
                        writer.at(8).vacuum(t.table).unwrap();
                        assert_eq!(t.get(writer, 1), Some(if commits { 12 } else { 10 }));
                        assert_eq!((t.insert(writer, 1, 0), writer.step()), (Err(Constraint), 8));
                    },
                    &|t, deleter| {
                        assert_eq!((t.delete(deleter.at(9), 1), deleter.step()), (Ok(1), 10));
                        deleter.commit().unwrap();
                    },
                ],
                &[(2, 20)],
            );
        }
    }
}

#[test]
fn a_key_share_lock_is_kept_whenever_it_comes_during_an_update_to_another_page() {
    const MOMENTS: u32 = 24;
    // The first round measures the update, and the others spread the locker's arrival over it.
    let span = Cell::new(Duration::ZERO);
    for moment in 0..MOMENTS {
        play(
            ReadCommitted,
            &[
                &|t, writer| {
                    let start = writer.at(1).cpu().now();
                    Deed::AddAndGrow.run(t, writer).unwrap();
                    span.set(writer.cpu().now() - start);
                    writer.at(2).commit().unwrap();
                    assert_eq!(try_lock(t, writer, Update, LockWait::Skip), Ok(0), "{moment}");
                },
                &|t, locker| {
                    locker.at(1).cpu().sleep(span.get() * moment / MOMENTS);
                    lock(t, locker, KeyShare);
                    locker.at(3);
                },
            ],
            &[(1, 11), (2, 20)],
        );
    }
}

#[test]
fn a_key_share_locker_waits_for_a_conflict_further_along_the_update_chain() {
    for (last, level) in [Deed::Lock(Update), Deed::Rekey, Deed::Delete]
        .into_iter()
        .flat_map(|last| LEVELS.map(|level| (last, level)))
    {
        let outcome = match (last, level) {
            (Deed::Lock(_), _) => Ok(1),
            (_, RepeatableRead) => Err(Serialization),
            _ => Ok(0),
        };
        play(
            level,
            &[
                &|t, writer| {
                    for deed in [Deed::Add, Deed::Add, last] {
                        deed.run(t, writer).unwrap();
                    }
                    writer.at(3).commit().unwrap();
                },
                &|t, locker| {
                    // The first try leaves a lock on the middle version, which proves nothing.
                    assert_eq!(try_lock(t, locker.at(1), KeyShare, LockWait::Skip), Ok(0));
                    let got = try_lock(t, locker.at(2), KeyShare, LockWait::Block);
                    assert_eq!((got, locker.step()), (outcome, 3));
                },
            ],
            &after([Deed::Add, Deed::Add, last]),
        );
    }
}

#[test]
fn a_lock_outlives_a_stronger_one_that_a_savepoint_rolls_back() {
    for (held, undone) in MODES.into_iter().flat_map(|held| deeds().map(move |it| (held, it))) {
        play(
            ReadCommitted,
            &[
                &|t, holder| {
                    lock(t, holder, held);
                    let savepoint = holder.savepoint().unwrap();
                    assert_eq!(undone.run(t, holder), Ok(1));
                    holder.at(2).rollback_to(savepoint).unwrap();
                    holder.at(4).commit().unwrap();
                },
                &|t, rival| {
                    rival.rollback().unwrap();
                    for (step, strongest) in [(1, held.max(undone.mode())), (3, held)] {
                        for mode in MODES {
                            let got = try_lock(t, rival.at(step), mode, LockWait::Skip);
                            let expected = Ok(u64::from(!conflict(strongest, mode)));
                            assert_eq!(got, expected, "{held:?} {undone:?} {mode:?} at {step}");
                        }
                    }
                },
            ],
            UNCHANGED,
        );
    }
}

#[test]
fn an_upgrader_goes_ahead_of_a_queued_client_that_waits_for_it() {
    for (held, upgrade) in [KeyShare, Share].into_iter().flat_map(|held| {
        deeds().filter(move |it| conflict(held, it.mode())).map(move |it| (held, it))
    }) {
        play(
            ReadCommitted,
            &[
                &|t, sharer| {
                    lock(t, sharer.at(1), held);
                    sharer.at(4).commit().unwrap();
                },
                &|t, upgrader| {
                    lock(t, upgrader.at(1), held);
                    assert_eq!((upgrade.run(t, upgrader.at(3)), upgrader.step()), (Ok(1), 4));
                    upgrader.at(5).rollback().unwrap();
                },
                &|t, queued| assert_eq!((t.lock(queued.at(2), 1), queued.step()), (Ok(1), 5)),
            ],
            UNCHANGED,
        );
    }
}

#[test]
fn sharers_that_queue_behind_a_writer_are_let_in_together() {
    let sharer: Script<'_> = &|t, sharer| {
        lock(t, sharer.at(2), Share);
        assert_eq!(sharer.step(), 3);
        sharer.at(5).commit().unwrap();
    };
    let writer: Script<'_> = &|t, writer| {
        t.add(writer.at(1), t.one(1), 1).unwrap();
        writer.at(3).commit().unwrap();
        assert_eq!((t.add(writer.at(4), t.one(1), 1), writer.step()), (Ok(1), 5));
    };
    play(ReadCommitted, &[writer, sharer, sharer, sharer], &[(1, 12), (2, 20)]);
}

#[test]
fn of_sharers_that_all_upgrade_one_survives_the_deadlock() {
    for (held, upgrade) in [(Share, Deed::Add), (KeyShare, Deed::Rekey)] {
        let (victims, winners) = (Cell::new(0), Cell::new(0));
        let sharer: Script<'_> = &|t, sharer| {
            lock(t, sharer.at(1), held);
            match upgrade.run(t, sharer.at(2)) {
                Err(Deadlock) => victims.update(|count| count + 1),
                outcome => {
                    assert_eq!(outcome, Ok(1));
                    sharer.commit().unwrap();
                    winners.update(|count| count + 1);
                }
            }
        };
        play(ReadCommitted, &[sharer; 3], &after([upgrade]));
        assert_eq!(victims.get(), 2 * winners.get());
    }
}

#[test]
fn a_chain_does_not_run_from_a_multixact_into_a_reused_line_pointer() {
    play(
        ReadCommitted,
        &[&|t, client| {
            lock(t, client, KeyShare);
            client.savepoint().unwrap();
            t.add(client, t.one(1), 1).unwrap();
            client.rollback().unwrap();
            client.vacuum(t.table).unwrap();
            t.add(client, t.one(2), 1).unwrap();
        }],
        &[(1, 10), (2, 21)],
    );
}
