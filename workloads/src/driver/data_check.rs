//! The check of the data after a run: what the tables must hold, and the failures found so far.

use std::collections::BTreeSet;
use std::time::Duration;

use latchlab_engine::{Cpu, Database, ErrorKind, ForeignKey, Native, ReferentialAction};

use super::control::RunControl;
use crate::error::Result;
use crate::outcome::{Check, StatementUse};
use crate::tally::{ExpectedTable, Tally};
use crate::workload::{BulkTables, Ledger};

/// How long a check goes on after the user has interrupted the run.
const GRACE_AFTER_CANCEL: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) struct DataCheck {
    /// Whether the tables must be scanned to learn what they hold at the start.
    pub needs_initial_scan: bool,
    pub pgbench: Vec<ExpectedTable>,
    pub bulk: Vec<ExpectedTable>,
    pub failures: Vec<String>,
    /// Whether the load or the check of some table was cut short.
    pub skipped: bool,
    /// The statement statistics at the end of the run, if they are enabled.
    pub recorded: Option<StatementUse>,
    /// Tables with changes that no tally records. Their pages and indexes are verified instead.
    untallied: BTreeSet<String>,
    pub statements: u64,
    wrong_rows: u64,
    wrong_row: (&'static str, i64),
}

impl DataCheck {
    /// Scans the tables, and starts each table's tally from what the table holds now.
    pub fn scan_initial_contents(
        &mut self,
        database: &Database,
        give_up: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let mut connection = database.connect()?;
        for expected in self.pgbench.iter_mut().chain(&mut self.bulk) {
            if !expected.has_its_columns(database) {
                self.untallied.insert(expected.table.clone());
                continue;
            }
            let found = expected.scan(database, &mut connection, give_up)?;
            self.skipped |= found.is_none();
            expected.tally = found.unwrap_or_default();
        }
        Ok(())
    }

    /// Counts the calls that a setup file has left in the statement statistics.
    pub fn enter_setup(&mut self, database: &Database) -> Result<()> {
        self.statements = database.connect()?.statement_stats().map_or(0, |stats| stats.calls());
        Ok(())
    }

    /// Adds a client's ledger to the expected contents of the tables.
    pub fn enter(&mut self, client: usize, ledger: Ledger, bulk: Option<&BulkTables>) {
        for (expected, committed) in self.pgbench.iter_mut().zip(ledger.pgbench) {
            expected.tally += committed;
        }
        if let Some(bulk) = bulk {
            self.bulk[bulk.table_of(client)].tally += ledger.bulk;
        }
        self.untallied.extend(ledger.written);
        self.statements += ledger.statements;
        if ledger.wrong_rows > 0 {
            self.wrong_rows += ledger.wrong_rows;
            self.wrong_row = ledger.wrong_row;
        }
    }

    /// Checks the tables of `bulk-insert`, and empties them.
    pub fn check_and_empty(&mut self, database: &Database, control: &RunControl) -> Result<()> {
        self.check(database, control, false)?;
        let mut connection = database.connect()?;
        for expected in &mut self.bulk {
            connection.truncate(database.table(&expected.table)?)?;
            expected.tally = Tally::default();
        }
        control.clear_rows();
        Ok(())
    }

    /// Checks everything, at the end of the run.
    pub fn finish(&mut self, database: &Database, control: &RunControl) -> Result<()> {
        let (count, (table, key)) = (self.wrong_rows, self.wrong_row);
        if count > 0 && !self.is_untallied(database, table) {
            self.failures.push(format!(
                "{count} of the statements did not find the right row, such as {key} in {table}"
            ));
        }
        self.check_statistics(database)?;
        self.check(database, control, true)
    }

    /// Compares the calls in the statement statistics with the statements that the clients ran.
    /// Both counts start when the database opens, so they include the warm-up and the groups.
    fn check_statistics(&mut self, database: &Database) -> Result<()> {
        let Some(stats) = database.connect()?.statement_stats() else { return Ok(()) };
        let (calls, run) = (stats.calls(), self.statements);
        if calls != run {
            self.failures
                .push(format!("the statement statistics hold {calls} calls, not the {run} run"));
        }
        self.recorded = Some(StatementUse {
            entries: stats.queries.len(),
            calls,
            evicted_calls: stats.evicted_calls,
        });
        Ok(())
    }

    fn check(&mut self, database: &Database, control: &RunControl, everything: bool) -> Result<()> {
        let mut cancelled_at = None;
        let mut give_up = || {
            let now = Native.now();
            control.is_cancelled() && now - *cancelled_at.get_or_insert(now) >= GRACE_AFTER_CANCEL
        };
        let mut connection = database.connect()?;
        let mut faults = Vec::new();
        let tallied = self.pgbench.iter().filter(|_| everything).chain(&self.bulk);
        for expected in tallied.filter(|expected| !self.is_untallied(database, &expected.table)) {
            let found = expected.scan(database, &mut connection, &mut give_up);
            faults.push(found.map(|found| found.map(|found| expected.fault(found))));
        }
        let others = database.tables().iter().filter(|_| everything);
        for table in others.filter(|table| self.is_untallied(database, table.name())) {
            faults.push(match control.is_cancelled() {
                true => Ok(None),
                false => database.canceller().during(
                    control.cancel,
                    || (),
                    || connection.verify(table).map(|_| Some(None)),
                ),
            });
        }
        for fault in faults {
            match fault {
                Ok(Some(fault)) => self.failures.extend(fault),
                Ok(None) => self.skipped = true,
                Err(error) if error.kind() == ErrorKind::Interrupted => self.skipped = true,
                Err(error) if error.kind() == ErrorKind::Corrupt => {
                    self.failures.push(error.to_string());
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn is_untallied(&self, database: &Database, table: &str) -> bool {
        let partitions = database.table(table).map_or(&[][..], |table| table.partitions());
        // A script's delete may cascade to a table that the script does not name.
        let cascades_here =
            |key: &ForeignKey| key.child == table && key.on_delete == ReferentialAction::Cascade;
        self.untallied.contains(table)
            || !self.untallied.is_empty() && database.foreign_keys().iter().any(cascades_here)
            || partitions.iter().any(|partition| self.untallied.contains(partition.name()))
    }

    pub fn verdict(&self) -> Check {
        match (self.failures.is_empty(), self.skipped) {
            (false, _) => Check::Failed,
            (true, true) => Check::Skipped,
            (true, false) => Check::Passed,
        }
    }
}
