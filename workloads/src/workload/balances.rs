//! The statements that pgbench's scripts run on accounts, tellers and branches.

use latchlab_engine::{
    Action, Column, Connection, Cpu, Database, Index, Query, Result, Row, Rows, Table,
};

use super::Ledger;
use crate::layout::Layout;
use crate::pgbench::BalanceTable;
use crate::random::Random;

/// The normalised text of a select of one balance from `table`, which may be a partition.
pub(super) fn select_text(balance_table: &BalanceTable, table: &str) -> String {
    format!("SELECT {} FROM {table} WHERE {} = $1", balance_table.balance, balance_table.fixed[0])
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
        ledger: &mut Ledger,
    ) -> Result<Option<i64>> {
        self.select_from(connection, (self.table, self.select), key, ledger)
    }

    /// Selects a balance from `table`, which may be a partition. `query` is the text that names
    /// `table`.
    #[inline(always)]
    pub fn select_from<C: Cpu>(
        &mut self,
        connection: &mut Connection<'db, C>,
        (table, query): (&Table, Query),
        key: i64,
        ledger: &mut Ledger,
    ) -> Result<Option<i64>> {
        connection.prefetch(table, self.primary_key, key, &mut self.selected);
        let rows = ledger.execute(
            connection,
            &query,
            #[inline(always)]
            |statement| {
                statement.get(table, self.primary_key, key, &mut self.selected).map(u64::from)
            },
        )?;
        ledger.expect(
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
        ledger: &mut Ledger,
    ) -> Result<()> {
        self.modify(connection, key, Action::Lock, ledger, |_| Ok(()))
    }

    /// `UPDATE table SET balance = balance + :delta WHERE key = :key`. Returns the new balance.
    #[inline]
    pub fn credit<C: Cpu>(
        &mut self,
        connection: &mut Connection<'db, C>,
        key: i64,
        delta: i64,
        ledger: &mut Ledger,
    ) -> Result<Option<i64>> {
        let (column, mut balance) = (self.balance, None);
        self.modify(connection, key, Action::Update, ledger, |row| {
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
        ledger: &mut Ledger,
        mut edit: impl FnMut(&mut Row) -> Result<()>,
    ) -> Result<()> {
        let rows = Rows::Key(self.primary_key, key);
        let query = if action == Action::Lock { self.lock } else { self.update };
        let affected = ledger.execute(connection, &query, |statement| {
            statement.modify(self.table, rows, action, &mut self.whole, |row| {
                edit(row).map(|()| row.int(self.key) == Some(key))
            })
        })?;
        ledger.expect(affected == 1, self.balance_table, key);
        Ok(())
    }
}
