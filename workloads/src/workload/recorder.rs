//! What a built-in workload tells about its statements: to the ledger always, and to the report of
//! commands if that was asked for. The workloads are generic over [`Recorder`], so the loop of a
//! plain run contains no code for the report.

use std::slice::IterMut;
use std::time::Duration;

use latchlab_engine::{CachedPlan, Connection, Cpu, Planner, Query, Result, Statement};

use super::Ledger;
use crate::language::CommandStats;
use crate::pgbench::BalanceTable;

pub(super) trait Recorder {
    fn ledger(&mut self) -> &mut Ledger;

    /// Notes that the transaction's next statement starts.
    #[inline(always)]
    fn start(&mut self, _cpu: &impl Cpu) {}

    /// Notes that the transaction's next statement has succeeded, and answers the client. If no
    /// start was noted, the statement began when the statement before it ended.
    #[inline(always)]
    fn end(&mut self, cpu: &impl Cpu, _rows: u64) {
        cpu.round_trip();
    }

    /// Runs a statement and counts it. Returns the statement's row count.
    #[inline(always)]
    fn execute<C: Cpu>(
        &mut self,
        connection: &mut Connection<'_, C>,
        (query, cached): (&Query, &mut CachedPlan),
        plan: impl FnOnce(&mut Planner<'_, C>) -> Result<()>,
        run: impl FnOnce(&mut Statement<'_, C>) -> Result<u64>,
    ) -> Result<u64> {
        self.start(connection.cpu());
        let rows = connection.execute_planned(query, cached, plan, run)?;
        self.ledger().statements += 1;
        self.end(connection.cpu(), rows);
        Ok(rows)
    }

    #[inline(always)]
    fn expect(&mut self, is_right: bool, balance_table: &BalanceTable, key: i64) {
        if !is_right {
            let ledger = self.ledger();
            ledger.wrong_rows += 1;
            ledger.wrong_row = (balance_table.name, key);
        }
    }
}

impl Recorder for Ledger {
    #[inline(always)]
    fn ledger(&mut self) -> &mut Ledger {
        self
    }
}

/// Times the statements of one transaction.
pub(super) struct TimingRecorder<'a> {
    pub ledger: &'a mut Ledger,
    /// The statistics of the statements that have yet to end, in order. With none, nothing is
    /// timed.
    pub statements: IterMut<'a, CommandStats>,
    pub started: Duration,
}

impl Recorder for TimingRecorder<'_> {
    fn ledger(&mut self) -> &mut Ledger {
        self.ledger
    }

    fn start(&mut self, cpu: &impl Cpu) {
        if self.statements.len() > 0 {
            self.started = cpu.now();
        }
    }

    fn end(&mut self, cpu: &impl Cpu, rows: u64) {
        cpu.round_trip();
        let Some(stats) = self.statements.next() else { return };
        let now = cpu.now();
        stats.runs += 1;
        stats.rows += rows;
        stats.time += now.saturating_sub(self.started);
        self.started = now;
    }
}
