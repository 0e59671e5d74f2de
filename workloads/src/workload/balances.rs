//! The statements that pgbench's scripts run on accounts, tellers and branches.

use latchlab_engine::{
    Action, CachedPlan, Column, Connection, Cpu, Database, Index, Planner, Pruned, Query, Result,
    Row, Rows, Table, TableUse,
};

use super::recorder::Recorder;
use crate::layout::Layout;
use crate::pgbench::BalanceTable;
use crate::random::Random;

/// The normalised text of a select of one balance from `table`, which may be a partition.
pub(super) fn select_text(balance_table: &BalanceTable, table: &str) -> String {
    format!("SELECT {} FROM {table} WHERE {} = $1", balance_table.balance, balance_table.fixed[0])
}

/// Takes the plan's locks for a statement that finds its row by `key`. If `table` is partitioned,
/// that key is the partition key.
fn lock_by_key<C: Cpu>(
    planner: &mut Planner<'_, C>,
    table: &Table,
    usage: TableUse,
    key: i64,
) -> Result<()> {
    planner.lock_table(table, usage, Pruned::ByParameters(table.partition_for(key).as_slice()))
}

/// One client's statements on one table. Each statement records a missing or wrong row in the
/// ledger.
pub(super) struct BalanceStatements<'db> {
    balance_table: &'static BalanceTable,
    table: &'db Table,
    primary_key: Index,
    key: Column,
    balance: Column,
    last_key: i64,
    /// Receives the selected balance, and the key too, to prove that the row is the right one.
    selected: Row,
    whole: Row,
    select: Query,
    lock: Query,
    update: Query,
    select_plan: CachedPlan,
    lock_plan: CachedPlan,
    update_plan: CachedPlan,
}

impl<'db> BalanceStatements<'db> {
    pub fn new(
        database: &'db Database,
        balance_table: &'static BalanceTable,
        layout: &Layout,
    ) -> Result<Self> {
        let table = database.table(balance_table.name)?;
        let (key, balance) =
            (table.column(balance_table.fixed[0])?, table.column(balance_table.balance)?);
        let select = select_text(balance_table, balance_table.name);
        let update = format!(
            "UPDATE {} SET {1} = {1} + $1 WHERE {2} = $2",
            balance_table.name, balance_table.balance, balance_table.fixed[0]
        );
        Ok(Self {
            balance_table,
            table,
            primary_key: table.primary_key()?,
            key,
            balance,
            last_key: balance_table.rows(layout),
            selected: table.projection(&[key, balance]),
            whole: table.row(),
            select: Query::new(&select),
            lock: Query::new(&format!("{select} FOR UPDATE")),
            update: Query::new(&update),
            select_plan: CachedPlan::new(true),
            lock_plan: CachedPlan::new(true),
            update_plan: CachedPlan::new(true),
        })
    }

    /// The key of a uniformly random row.
    #[inline(always)]
    pub fn draw(&self, random: &mut Random) -> i64 {
        random.between(1, self.last_key)
    }

    /// `SELECT balance FROM table WHERE key = :key`
    #[inline(always)]
    pub fn select<C: Cpu>(
        &mut self,
        connection: &mut Connection<'db, C>,
        key: i64,
        recorder: &mut impl Recorder,
    ) -> Result<Option<i64>> {
        self.select_from(connection, (self.table, self.select, None), key, recorder)
    }

    /// Selects a balance from `table`, which may be a partition. `query` is the text that names
    /// `table`, and `cached` is its plan if it is not the select from the whole table.
    #[inline(always)]
    pub fn select_from<C: Cpu>(
        &mut self,
        connection: &mut Connection<'db, C>,
        (table, query, cached): (&Table, Query, Option<&mut CachedPlan>),
        key: i64,
        recorder: &mut impl Recorder,
    ) -> Result<Option<i64>> {
        connection.prefetch(table, self.primary_key, key, &mut self.selected);
        let index = &self.primary_key;
        let rows = recorder.execute(
            connection,
            (&query, cached.unwrap_or(&mut self.select_plan)),
            move |planner| lock_by_key(planner, table, TableUse::Select(Some(*index)), key),
            #[inline(always)]
            |statement| {
                statement.get(table, self.primary_key, key, &mut self.selected).map(u64::from)
            },
        )?;
        recorder.expect(
            rows == 1 && self.selected.int(self.key) == Some(key),
            self.balance_table,
            key,
        );
        Ok(self.selected.int(self.balance))
    }

    /// `SELECT balance FROM table WHERE key = :key FOR UPDATE`
    #[inline]
    pub fn lock<C: Cpu>(
        &mut self,
        connection: &mut Connection<'db, C>,
        key: i64,
        recorder: &mut impl Recorder,
    ) -> Result<()> {
        self.modify(connection, key, Action::Lock, recorder, |_| Ok(()))
    }

    /// `UPDATE table SET balance = balance + :delta WHERE key = :key`. Returns the new balance.
    #[inline]
    pub fn credit<C: Cpu>(
        &mut self,
        connection: &mut Connection<'db, C>,
        key: i64,
        delta: i64,
        recorder: &mut impl Recorder,
    ) -> Result<Option<i64>> {
        let (column, mut balance) = (self.balance, None);
        self.modify(connection, key, Action::Update, recorder, |row| {
            balance = row.int(column).map(|old| old + delta);
            balance.map_or(Ok(()), |balance| row.set_int(column, balance))
        })?;
        Ok(balance)
    }

    #[inline]
    fn modify<C: Cpu>(
        &mut self,
        connection: &mut Connection<'db, C>,
        key: i64,
        action: Action,
        recorder: &mut impl Recorder,
        mut edit: impl FnMut(&mut Row) -> Result<()>,
    ) -> Result<()> {
        let rows = Rows::Key(self.primary_key, key);
        let (table, index) = (self.table, &self.primary_key);
        let is_update = action == Action::Update;
        let prepared = match is_update {
            true => (&self.update, &mut self.update_plan),
            false => (&self.lock, &mut self.lock_plan),
        };
        let plan = move |planner: &mut Planner<'_, C>| {
            let usage = if is_update { TableUse::Update } else { TableUse::LockRows };
            lock_by_key(planner, table, usage(Some(*index)), key)
        };
        let affected = recorder.execute(connection, prepared, plan, |statement| {
            statement.modify(self.table, rows, action, &mut self.whole, |row| {
                edit(row).map(|()| row.int(self.key) == Some(key))
            })
        })?;
        recorder.expect(affected == 1, self.balance_table, key);
        Ok(())
    }
}
