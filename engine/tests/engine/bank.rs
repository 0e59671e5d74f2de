//! Tellers and branches under a mix of everything at once: every snapshot must see equal totals.

use std::cell::Cell;

use latchlab_engine::{Action, ErrorKind, Isolation, Rows, Statement};
use latchlab_sim::seeded::{Seeded, seeds};

use crate::isolation::LEVELS;
use crate::ledger::{Client, Ledger, Outcome, Pace, ledger_spec};
use crate::support::{configurations, interleave, small_database, with};

const WRITERS: usize = 3;
const TRANSACTIONS: usize = 20;
const TELLERS: u64 = 6;
const BRANCHES: u64 = 2;

#[derive(Clone, Copy)]
struct Bank<'db> {
    tellers: Ledger<'db>,
    branches: Ledger<'db>,
    pace: &'db Pace,
}

/// Notes of changing length fill pages fast, so that pruning runs and some updates are not HOT.
fn add(ledger: Ledger<'_>, client: &mut Client<'_>, keys: u64, delta: i64) -> Outcome<()> {
    let key = client.cpu().random_below(keys) as i64;
    let note = "x".repeat(1 << client.cpu().random_below(12));
    if client.cpu().random_below(4) == 0 {
        assert_eq!(ledger.lock(client, key)?, 1);
    }
    let updated = ledger.modify(client, ledger.one(key), Action::Update, |row| {
        row.set_int(ledger.amount, ledger.pair(row).1 + delta)?;
        row.set_text(ledger.note, &note).map(|()| true)
    })?;
    assert_eq!(updated, 1);
    Ok(())
}

impl Bank<'_> {
    fn deposit(self, client: &mut Client<'_>) -> Outcome<i64> {
        let delta = client.cpu().random_below(1000) as i64 + 1;
        add(self.tellers, client, TELLERS, delta)?;
        self.pace.step();
        add(self.branches, client, BRANCHES, delta).map(|()| delta)
    }

    /// Returns what it has committed.
    fn transact(self, client: &mut Client<'_>, subtransactions: u64) -> Outcome<i64> {
        client.begin(LEVELS[usize::from(client.cpu().random_below(4) == 0)]).unwrap();
        let mut total = if client.cpu().random_below(2) == 0 { self.deposit(client)? } else { 0 };
        for _ in 0..subtransactions {
            let savepoint = client.savepoint().unwrap();
            let delta = self.deposit(client)?;
            match client.cpu().random_below(8) {
                0 => client.rollback_to(savepoint).unwrap(),
                1 => total += delta,
                _ => total += client.release(savepoint).map(|()| delta).unwrap(),
            }
        }
        let commits = client.cpu().random_below(6) != 0;
        if commits { client.commit() } else { client.rollback() }.unwrap();
        Ok(if commits { total } else { 0 })
    }

    /// The total under the statement's snapshot, with each table read in a random way.
    fn audit(
        self,
        statement: &mut Statement<'_, Seeded>,
        cpu: &Seeded,
    ) -> latchlab_engine::Result<i64> {
        let mut total = |ledger: Ledger<'_>, keys: u64| {
            let (index, last) = (ledger.index, keys as i64 - 1);
            let reads = match cpu.random_below(4) {
                0 => vec![Rows::All],
                1 => vec![Rows::Ascending(index, 0, last)],
                2 => vec![Rows::Descending(index, 0, last)],
                _ => (0..=last).map(|key| ledger.one(key)).collect(),
            };
            let mut pairs = Vec::new();
            for rows in reads {
                statement.select(ledger.table, rows, &mut ledger.table.row(), |row| {
                    pairs.push(ledger.pair(row));
                    Ok(std::ops::ControlFlow::Continue(()))
                })?;
            }
            pairs.sort_unstable();
            assert!(pairs.iter().map(|pair| pair.0).eq(0..=last), "{pairs:?}");
            Ok(pairs.iter().map(|pair| pair.1).sum::<i64>())
        };
        let tellers = total(self.tellers, TELLERS)?;
        assert_eq!(tellers, total(self.branches, BRANCHES)?);
        Ok(tellers)
    }
}

#[test]
fn every_snapshot_sees_equal_teller_and_branch_totals() {
    let overflows = Cell::new(0);
    for (seed, settings) in
        seeds(2 * configurations().len() as u64).zip(configurations().iter().cycle())
    {
        // Some runs cross 2^32, which is also the edge of a page of each log of transactions.
        let first_xid = if seed % 2 == 0 { "3" } else { "4294967200" };
        let mut db =
            small_database(&with(settings.clone(), &[("first_xid", first_xid)]), WRITERS + 3);
        for name in ["tellers", "branches"] {
            db.admin().create_table(&ledger_spec(name)).unwrap();
        }
        let pace = &Pace::new(WRITERS);
        let bank = Bank {
            tellers: Ledger::new(&db, "tellers"),
            branches: Ledger::new(&db, "branches"),
            pace,
        };
        let tables = [(bank.tellers, TELLERS), (bank.branches, BRANCHES)];
        for (ledger, keys) in tables {
            (0..keys as i64)
                .for_each(|key| ledger.insert(&mut db.connect().unwrap(), key, 0).unwrap());
        }

        let committed = Cell::new(0);
        interleave(&db, seed, WRITERS + 3, |number, client| {
            let cpu = client.cpu().clone();
            for round in (0..TRANSACTIONS).filter(|_| number < WRITERS) {
                let subtransactions = if round == 5 * number { 85 } else { cpu.random_below(3) };
                match bank.transact(client, subtransactions) {
                    Ok(total) => {
                        committed.set(committed.get() + total);
                        overflows.set(overflows.get() + u32::from(subtransactions > 64));
                    }
                    Err(kind) => assert!(
                        matches!(kind, ErrorKind::Deadlock | ErrorKind::Serialization),
                        "{kind:?}"
                    ),
                }
            }
            if number < WRITERS {
                return pace.finish();
            }
            while pace.follow(&cpu) {
                if number == WRITERS {
                    tables.iter().for_each(|(ledger, _)| client.vacuum(ledger.table).unwrap());
                } else {
                    let level = LEVELS[number % 2];
                    client.begin(level).unwrap();
                    let acknowledged = committed.get();
                    let first = client.statement(|statement| bank.audit(statement, &cpu)).unwrap();
                    pace.follow(&cpu);
                    let second = client.statement(|statement| bank.audit(statement, &cpu)).unwrap();
                    assert!(acknowledged <= first && first <= second);
                    assert!(first == second || level == Isolation::ReadCommitted);
                    client.commit().unwrap();
                }
            }
        });

        let connection = &mut db.connect().unwrap();
        for (ledger, keys) in tables {
            assert_eq!(
                ledger.all(connection).iter().map(|pair| pair.1).sum::<i64>(),
                committed.get()
            );
            assert_eq!(connection.verify(ledger.table).unwrap(), keys);
        }
    }
    assert!(overflows.get() > 0);
}
