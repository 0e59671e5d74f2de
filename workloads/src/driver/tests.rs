//! Tests that reach into the database between loading and measuring.

use std::ops::ControlFlow;

use latchlab_engine::internals::overwrite_row;
use latchlab_engine::{Action, Connection, Isolation, Query, Row, Rows, Table};

use std::sync::atomic::Ordering;

use latchlab_engine::Database;

use super::*;
use crate::outcome::Check;
use crate::pgbench::{ACCOUNTS, BRANCHES, BalanceTable, HISTORY, TELLERS};
use crate::plan::PartitionMethod;
use crate::script::Builtin;

/// With seed 42, the first account that client 0 selects.
const FIRST_SELECTED: i64 = 83532;

fn plan(builtin: Builtin) -> Plan {
    let length = Length::Transactions(1);
    Plan { scripts: vec![builtin.into()], length, seed: 42, ..Plan::default() }
}

fn prepared(plan: &Plan) -> (Setup<'_>, DataCheck) {
    let (fitted, cancel) =
        (FittedPlan::new(plan, StoredData::find(plan).unwrap()).unwrap(), AtomicBool::new(false));
    let mut setup = Setup { database: fitted.open(&mut |_| {}).unwrap(), fitted };
    let data_check = setup
        .load(&cancel, &mut |_| {})
        .and_then(|data_check| setup.ready(data_check, &cancel))
        .unwrap();
    (setup, data_check)
}

/// Adds to a balance from a connection whose changes are in no ledger.
fn credit(
    database: &Database,
    connection: &mut Connection,
    balance_table: &BalanceTable,
    key: i64,
    delta: i64,
) -> latchlab_engine::Result<u64> {
    let table = database.table(balance_table.name)?;
    let (rows, balance) =
        (Rows::Key(table.primary_key()?, key), table.column(balance_table.balance)?);
    connection.statement(|statement| {
        statement.modify(table, rows, Action::Update, &mut table.row(), |row| {
            row.set_int(balance, row.int(balance).unwrap() + delta).map(|()| true)
        })
    })
}

/// Loads a database, calls `meddle` on it, runs the plan, and then calls `inspect` on it.
fn run_with(
    plan: &Plan,
    meddle: impl FnOnce(&Database),
    inspect: impl FnOnce(&Database),
) -> Outcome {
    let cancel = AtomicBool::new(false);
    let (setup, data_check) = prepared(plan);
    meddle(&setup.database);
    let outcome = setup.measure(data_check, &cancel, &mut |_| {}).unwrap();
    inspect(&setup.database);
    outcome
}

fn failures_after_damage(account: i64, damage: impl FnOnce(&Table, &mut Row)) -> Vec<String> {
    let meddle = |database: &Database| {
        let table = database.table(ACCOUNTS.name).unwrap();
        let (index, mut row) = (table.primary_key().unwrap(), table.row());
        let mut connection = database.connect().unwrap();
        assert!(connection.statement(|s| s.get(table, index, account, &mut row)).unwrap());
        damage(table, &mut row);
        overwrite_row(&mut connection, table, index, account, &row).unwrap();
    };
    let outcome = run_with(&plan(Builtin::SelectOnly), meddle, |_| {});
    assert_eq!(outcome.check == Check::Failed, !outcome.check_failures.is_empty());
    outcome.check_failures
}

fn count_rows(database: &Database, name: &str) -> u64 {
    let (table, mut rows) = (database.table(name).unwrap(), 0);
    let mut connection = database.connect().unwrap();
    let scanned = connection.statement(|statement| {
        statement.scan(table, &mut table.row(), |_| {
            rows += 1;
            Ok(ControlFlow::Continue(()))
        })
    });
    scanned.unwrap();
    rows
}

#[test]
fn a_row_rewritten_unchanged_passes_the_check() {
    assert_eq!(failures_after_damage(7, |_, _| {}), [""; 0]);
}

#[test]
fn a_damaged_balance_fails_the_check() {
    let failures = failures_after_damage(7, |table, row| {
        row.set_int(table.column("abalance").unwrap(), 1).unwrap();
    });
    assert_eq!(
        failures,
        ["pgbench_accounts holds balances that did not change by the committed deltas"]
    );
}

#[test]
fn a_delta_on_the_wrong_row_fails_the_check_though_the_sums_agree() {
    let meddle = |database: &Database| {
        let mut connection = database.connect().unwrap();
        credit(database, &mut connection, &TELLERS, 1, 5).unwrap();
        credit(database, &mut connection, &TELLERS, 2, -5).unwrap();
    };
    let failures = run_with(&plan(Builtin::TpcbLike), meddle, |_| {}).check_failures;
    assert_eq!(
        failures,
        ["pgbench_tellers holds balances that did not change by the committed deltas"]
    );
}

#[test]
fn a_row_of_history_that_no_client_committed_fails_the_check() {
    let meddle = |database: &Database| {
        let table = database.table(HISTORY).unwrap();
        database.connect().unwrap().statement(|s| s.insert(table, &table.row())).unwrap();
    };
    let failures = run_with(&plan(Builtin::SimpleUpdate), meddle, |_| {}).check_failures;
    assert_eq!(failures, ["pgbench_history holds 2 rows, not the 1 committed"]);
}

#[test]
fn a_recorded_call_that_no_client_made_fails_the_check() {
    let mut plan = plan(Builtin::TpcbLike);
    plan.settings.set("statement_stats", "spinlock").unwrap();
    let meddle = |database: &Database| {
        database.connect().unwrap().execute(&Query::new("SELECT $1"), |_| Ok(1)).unwrap();
    };
    let failures = run_with(&plan, meddle, |_| {}).check_failures;
    assert_eq!(failures, ["the statement statistics hold 6 calls, not the 5 run"]);
}

#[test]
fn a_lock_wait_ends_at_the_deadline_and_leaves_no_trace() {
    let length = Length::Time(Duration::from_millis(50));
    let plan = Plan { clients: 4, length, ..plan(Builtin::TpcbLike) };
    let (setup, data_check) = prepared(&plan);
    let mut holder = setup.database.connect().unwrap();
    holder.begin(Isolation::ReadCommitted).unwrap();
    credit(&setup.database, &mut holder, &BRANCHES, 1, 1).unwrap();
    let outcome = setup.measure(data_check, &AtomicBool::new(false), &mut |_| {}).unwrap();
    assert_eq!((outcome.transactions, outcome.failures), (0, 0));
    assert_eq!((outcome.complete, outcome.check), (true, Check::Passed));
}

#[test]
fn a_deadlock_is_counted_and_the_client_goes_on() {
    let mut plan = Plan { length: Length::Transactions(2), ..plan(Builtin::TpcbLike) };
    // The check then covers the statements before the deadlock, and the one that it ends.
    plan.settings.set("statement_stats", "spinlock").unwrap();
    // The engine picks the deadlock victim, so retry until the victim is the client.
    let client_loses = || {
        let (setup, data_check) = prepared(&plan);
        let database = &setup.database;
        let mut rival = database.connect().unwrap();
        rival.begin(Isolation::ReadCommitted).unwrap();
        credit(database, &mut rival, &BRANCHES, 1, 1).unwrap();
        let outcome = std::thread::scope(|scope| {
            scope.spawn(move || {
                std::thread::sleep(Duration::from_millis(200));
                let _ = credit(database, &mut rival, &ACCOUNTS, FIRST_SELECTED, 1);
            });
            setup.measure(data_check, &AtomicBool::new(false), &mut |_| {}).unwrap()
        });
        assert_eq!((outcome.transactions + outcome.failures, outcome.check), (2, Check::Passed));
        outcome.failures == 1
    };
    assert!((0..20).any(|_| client_loses()));
}

#[test]
fn a_damaged_filler_fails_the_check() {
    let failures = failures_after_damage(7, |table, row| {
        row.set_text(table.column("filler").unwrap(), "?").unwrap();
    });
    assert_eq!(failures, ["pgbench_accounts has a wrong filler in 1 of its rows"]);
}

#[test]
fn a_select_that_gets_another_account_fails_the_check() {
    let failures = failures_after_damage(FIRST_SELECTED, |table, row| {
        row.set_int(table.column("aid").unwrap(), 1).unwrap();
    });
    assert_eq!(
        failures[0],
        "1 of the statements did not find the right row, such as 83532 in pgbench_accounts"
    );
}

#[test]
fn a_row_that_no_client_committed_fails_the_check_before_the_tables_are_emptied() {
    let meddle = |database: &Database| {
        let table = database.table("bulk1").unwrap();
        let mut row = table.row();
        row.set_int(table.column("aid").unwrap(), 1).unwrap();
        database.connect().unwrap().statement(|s| s.insert(table, &row)).unwrap();
    };
    let mut plan = plan(Builtin::BulkInsert);
    plan.length = Length::Transactions(5);
    plan.variables.push(("limit".into(), "8kB".into()));
    let outcome = run_with(&plan, meddle, |_| {});
    assert_eq!(outcome.check_failures, ["bulk1 holds 1001 rows, not the 1000 committed"]);
    assert_eq!((outcome.check, outcome.complete), (Check::Failed, false));
}

#[test]
fn clients_share_out_the_tables_and_each_transaction_reaches_every_partition() {
    for partition_method in [PartitionMethod::Range, PartitionMethod::Hash] {
        let variables = vec![("tables".into(), "2".into())];
        let base = plan(Builtin::BulkInsert);
        let (partitions, partition_method) = (Some(4), Some(partition_method));
        let plan = Plan { clients: 3, partitions, partition_method, variables, ..base };
        let inspect = |database: &Database| {
            assert_eq!(["bulk1", "bulk2"].map(|name| count_rows(database, name)), [2000, 1000]);
            for partition in 1..=4 {
                let rows = count_rows(database, &format!("bulk2_{partition}"));
                assert!((200..300).contains(&rows), "{rows} rows in partition {partition}");
            }
        };
        assert_eq!(run_with(&plan, |_| {}, inspect).check, Check::Passed);
    }
}

#[test]
fn range_partitions_of_the_accounts_are_as_wide_as_pgbench_makes_them() {
    let plan = Plan { partitions: Some(3), ..plan(Builtin::SelectOnly) };
    let inspect = |database: &Database| {
        let rows = [1, 2, 3]
            .map(|partition| count_rows(database, &format!("pgbench_accounts_{partition}")));
        assert_eq!(rows, [33_334, 33_334, 33_332]);
    };
    assert_eq!(run_with(&plan, |_| {}, inspect).check, Check::Passed);
}

#[test]
fn a_run_cancelled_while_loading_measures_nothing() {
    let cancel = AtomicBool::new(false);
    let mut observer = |_| cancel.store(true, Ordering::Relaxed);
    let outcome = run(&plan(Builtin::SelectOnly), &cancel, &mut observer).unwrap();
    assert_eq!((outcome.complete, outcome.check, outcome.transactions), (false, Check::Skipped, 0));
    assert!(outcome.latency_ns.is_none());
}

#[test]
fn a_series_loads_once_and_starts_each_run_from_the_same_data() {
    let mut plan = Plan {
        scripts: vec![crate::Builtin::TpcbLike.into()],
        length: Length::Transactions(200),
        ..Plan::default()
    };
    plan.settings.set("fsync", "off").unwrap();
    plan.settings.set("autovacuum", "off").unwrap();
    let (series, mut loads) = (Series::default(), 0);
    let mut count = |event| loads += u32::from(matches!(event, Event::Loading(0.0)));
    let outcomes =
        [(); 3].map(|()| series.run(&plan, &AtomicBool::new(false), &mut count).unwrap());
    assert_eq!(loads, 1);
    for outcome in &outcomes {
        assert_eq!(
            (outcome.check, outcome.wal.bytes),
            (crate::Check::Passed, outcomes[0].wal.bytes)
        );
    }
}
