//! The statements that pgbench's scripts run on accounts, tellers and branches.

use latchlab_engine::{
    Action, Column, Connection, Cpu, Database, Index, Query, Result, Row, Rows, Table,
};

use super::Ledger;
use crate::layout::Layout;
use crate::pgbench::Book;
use crate::random::Random;

/// The normalised text of a select from a book's table, or from a partition of it.
pub(super) fn select_text(book: &Book, table: &str) -> String {
    format!("SELECT {} FROM {table} WHERE {} = $1", book.balance, book.fixed[0])
}

/// One client's statements on one table. Each enters a missing or wrong row in the ledger.
pub(super) struct Balances<'db> {
    book: &'static Book,
    table: &'db Table,
    primary_key: Index,
    key: Column,
    balance: Column,
    last_key: i64,
    /// Takes the balance, and the key too, to prove that the row is the right one.
    selected: Row,
    whole: Row,
    select: Query,
    lock: Query,
    update: Query,
}

impl<'db> Balances<'db> {
    pub fn new(database: &'db Database, book: &'static Book, layout: &Layout) -> Result<Self> {
        let table = database.table(book.name)?;
        let (key, balance) = (table.column(book.fixed[0])?, table.column(book.balance)?);
        let select = select_text(book, book.name);
        let update = format!(
            "UPDATE {} SET {1} = {1} + $1 WHERE {2} = $2",
            book.name, book.balance, book.fixed[0]
        );
        Ok(Self {
            book,
            table,
            primary_key: table.primary_key()?,
            key,
            balance,
            last_key: book.rows(layout),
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

    /// The same from the table or one of its partitions, as the query that names it.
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
        ledger.expect(rows == 1 && self.selected.int(self.key) == Some(key), self.book, key);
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
        ledger.expect(affected == 1, self.book, key);
        Ok(())
    }
}
