//! Clients lock and change a few rows at random, while pages are pruned and vacuumed. No two may
//! ever hold a row in conflicting modes, and no update may be lost.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use latchlab_engine::{Action, Cpu, ErrorKind, Isolation, LockWait, RowLockMode};
use latchlab_sim::seeded::seeds;

use crate::ledger::{Client, Ledger, Outcome, ledger_spec};
use crate::row_locks::{MODES, conflict, presets};
use crate::support::{interleave, small_database};

const CLIENTS: usize = 5;
const ROWS: usize = 3;
const TRANSACTIONS: usize = 40;

/// A lock that a client has been granted.
#[derive(Clone, Copy)]
struct Grant {
    key: i64,
    mode: RowLockMode,
    added: i64,
}

#[derive(Default)]
struct Referee {
    grants: [RefCell<Vec<Grant>>; CLIENTS],
    /// Whether another client was granted a conflicting lock. That is right only if the statement
    /// that this client is running fails, and so has already rolled its transaction back.
    is_overtaken: [Cell<bool>; CLIENTS],
    amounts: [Cell<i64>; ROWS],
    shared_updates: Cell<u32>,
}

impl Referee {
    fn grant(&self, client: usize, grant: Grant) {
        for other in (0..CLIENTS).filter(|&other| other != client) {
            for held in self.grants[other].borrow().iter().filter(|held| held.key == grant.key) {
                self.is_overtaken[other].update(|was| was || conflict(held.mode, grant.mode));
                self.shared_updates.update(|count| count + (held.added + grant.added) as u32);
            }
        }
        self.grants[client].borrow_mut().push(grant);
    }

    /// Gives up the client's grants from the one numbered `first`, just before they end.
    fn revoke(&self, client: usize, first: usize) -> Vec<Grant> {
        assert!(!self.is_overtaken[client].get(), "two clients held conflicting locks");
        self.grants[client].borrow_mut().split_off(first)
    }
}

fn random(client: &Client<'_>, bound: usize) -> usize {
    client.cpu().random_below(bound as u64) as usize
}

/// Locks or changes one row, and leaves it with its key. Returns `None` if the row was passed over.
fn act(t: Ledger<'_>, client: &mut Client<'_>) -> Outcome<Option<Grant>> {
    let (key, mut amount) = (random(client, ROWS) as i64, 0);
    let (count, mode, added) = match random(client, 12) {
        0 => {
            let count = t.set(client, key, t.key, key + 100)?;
            assert_eq!(t.set(client, key + 100, t.key, key)?, count);
            (count, RowLockMode::Update, 0)
        }
        1 => {
            let count = t.modify(client, t.one(key), Action::Delete, |row| {
                amount = t.pair(row).1;
                Ok(true)
            })?;
            (0..count).try_for_each(|_| t.insert(client, key, amount))?;
            (count, RowLockMode::Update, 0)
        }
        2..6 => {
            let note = "x".repeat([0, 0, 900, 3000][random(client, 4)]);
            let count = t.modify(client, t.one(key), Action::Update, |row| {
                row.set_int(t.amount, t.pair(row).1 + 1)?;
                row.set_text(t.note, &note).map(|()| true)
            })?;
            (count, RowLockMode::NoKeyUpdate, 1)
        }
        _ => {
            let mode = MODES[random(client, 7).saturating_sub(3)];
            let wait = [LockWait::Block, LockWait::Block, LockWait::Skip][random(client, 3)];
            let count = t.modify(client, t.one(key), Action::lock_in(mode, wait), |row| {
                amount = t.pair(row).1;
                Ok(true)
            })?;
            client.cpu().sleep(Duration::from_micros(random(client, 50) as u64));
            if count == 1 {
                let now = t.get(client, key).expect("a locked row lost its key");
                assert!(now == amount || mode == RowLockMode::KeyShare, "a locked row changed");
            }
            (count, mode, 0)
        }
    };
    Ok((count == 1).then_some(Grant { key, mode, added }))
}

fn transact(t: Ledger<'_>, number: usize, client: &mut Client<'_>, referee: &Referee) {
    let is_repeatable = random(client, 4) == 0;
    client
        .begin(if is_repeatable { Isolation::RepeatableRead } else { Default::default() })
        .unwrap();
    let mut savepoint = None;
    for _ in 0..=random(client, 4) {
        if random(client, 3) == 0 {
            savepoint = Some((client.savepoint().unwrap(), referee.grants[number].borrow().len()));
        }
        match act(t, client) {
            Ok(grant) => grant.into_iter().for_each(|grant| referee.grant(number, grant)),
            Err(kind) => {
                let may_fail = is_repeatable && kind == ErrorKind::Serialization;
                assert!(may_fail || kind == ErrorKind::Deadlock, "{kind:?}");
                referee.is_overtaken[number].set(false);
                referee.revoke(number, 0);
                return;
            }
        }
        match savepoint.take_if(|_| random(client, 2) == 0) {
            Some((savepoint, _)) if random(client, 3) == 0 => client.release(savepoint).unwrap(),
            Some((savepoint, first)) => {
                referee.revoke(number, first);
                client.rollback_to(savepoint).unwrap();
            }
            None => {}
        }
    }
    assert!(t.all(client).iter().map(|row| row.0).eq(0..ROWS as i64));
    let grants = referee.revoke(number, 0);
    if random(client, 5) == 0 {
        return client.rollback().unwrap();
    }
    client.commit().unwrap();
    for grant in grants {
        referee.amounts[grant.key as usize].update(|amount| amount + grant.added);
    }
}

#[test]
fn locks_never_conflict_and_no_update_is_lost() {
    for seed in seeds(40) {
        let mut db = small_database(&presets()[seed as usize % 2], CLIENTS);
        db.admin().create_table(&ledger_spec("t")).unwrap();
        let (t, referee) = (Ledger::new(&db, "t"), Referee::default());
        (0..ROWS as i64).for_each(|key| t.insert(&mut db.connect().unwrap(), key, 0).unwrap());
        interleave(&db, seed, CLIENTS, |number, client| {
            for round in 0..TRANSACTIONS {
                transact(t, number, client, &referee);
                if round % (2 * CLIENTS) == 2 * number {
                    client.vacuum(t.table).unwrap();
                }
            }
        });
        let connection = &mut db.connect().unwrap();
        let expected: Vec<_> = (0..).zip(referee.amounts.iter().map(Cell::get)).collect();
        assert_eq!(t.all(connection), expected);
        assert_eq!(connection.verify(t.table).unwrap(), ROWS as u64);
        assert!(referee.shared_updates.get() > 0, "no update met a key-share lock");
    }
}
