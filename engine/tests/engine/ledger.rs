//! A table of keys and amounts, and a way to script clients against it step by step.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::time::Duration;

use latchlab_engine::{
    Action, Column, ColumnType, Connection, Cpu, Database, ErrorKind, Index, Isolation, Row, Rows,
    Settings, Table, TableSpec,
};
use latchlab_sim::seeded::{Seeded, seeds};

use crate::support::{configurations, interleave, small_database};

/// Only the kind of an error, so that results can be compared.
pub type Outcome<T> = Result<T, ErrorKind>;

pub fn ledger_spec(name: &str) -> TableSpec {
    TableSpec::new(name)
        .column("key", ColumnType::BigInt)
        .column("amount", ColumnType::BigInt)
        .column("note", ColumnType::Text)
        .primary_key("key")
}

#[derive(Clone, Copy)]
pub struct Ledger<'db> {
    pub table: &'db Table,
    pub index: Index,
    pub key: Column,
    pub amount: Column,
    pub note: Column,
}

impl<'db> Ledger<'db> {
    pub fn new(db: &'db Database, name: &str) -> Self {
        let table = db.table(name).unwrap();
        let [key, amount, note] = ["key", "amount", "note"].map(|name| table.column(name).unwrap());
        Self { table, index: table.primary_key().unwrap(), key, amount, note }
    }

    pub fn row(self, key: i64, amount: i64) -> Row {
        let mut row = self.table.row();
        row.set_int(self.key, key).unwrap();
        row.set_int(self.amount, amount).unwrap();
        row
    }

    pub fn pair(self, row: &Row) -> (i64, i64) {
        (row.int(self.key).unwrap(), row.int(self.amount).unwrap())
    }

    pub fn one(self, key: i64) -> Rows {
        Rows::Key(self.index, key)
    }

    pub fn select<C: Cpu>(self, connection: &mut Connection<'_, C>, rows: Rows) -> Vec<(i64, i64)> {
        let mut pairs = Vec::new();
        let collect = |row: &Row| {
            pairs.push(self.pair(row));
            Ok(ControlFlow::Continue(()))
        };
        connection
            .statement(|statement| {
                statement.select(self.table, rows, &mut self.table.row(), collect)
            })
            .unwrap();
        pairs
    }

    /// Every key and amount, in order.
    pub fn all<C: Cpu>(self, connection: &mut Connection<'_, C>) -> Vec<(i64, i64)> {
        let mut pairs = self.select(connection, Rows::All);
        pairs.sort_unstable();
        pairs
    }

    pub fn get<C: Cpu>(self, connection: &mut Connection<'_, C>, key: i64) -> Option<i64> {
        let mut row = self.table.row();
        let found =
            connection.statement(|statement| statement.get(self.table, self.index, key, &mut row));
        found.unwrap().then(|| self.pair(&row).1)
    }

    pub fn insert<C: Cpu>(
        self,
        connection: &mut Connection<'_, C>,
        key: i64,
        amount: i64,
    ) -> Outcome<()> {
        let inserted =
            connection.statement(|statement| statement.insert(self.table, &self.row(key, amount)));
        inserted.map_err(|error| error.kind())
    }

    pub fn modify<C: Cpu>(
        self,
        connection: &mut Connection<'_, C>,
        rows: Rows,
        action: Action,
        qualify: impl FnMut(&mut Row) -> latchlab_engine::Result<bool>,
    ) -> Outcome<u64> {
        let mut row = self.table.row();
        let count = connection
            .statement(|statement| statement.modify(self.table, rows, action, &mut row, qualify));
        count.map_err(|error| error.kind())
    }

    pub fn set<C: Cpu>(
        self,
        connection: &mut Connection<'_, C>,
        key: i64,
        column: Column,
        value: i64,
    ) -> Outcome<u64> {
        self.modify(connection, self.one(key), Action::Update, |row| {
            row.set_int(column, value).map(|()| true)
        })
    }

    pub fn add<C: Cpu>(
        self,
        connection: &mut Connection<'_, C>,
        rows: Rows,
        delta: i64,
    ) -> Outcome<u64> {
        self.modify(connection, rows, Action::Update, |row| {
            row.set_int(self.amount, self.pair(row).1 + delta).map(|()| true)
        })
    }

    pub fn lock<C: Cpu>(self, connection: &mut Connection<'_, C>, key: i64) -> Outcome<u64> {
        self.modify(connection, self.one(key), Action::Lock, |_| Ok(true))
    }

    pub fn delete<C: Cpu>(self, connection: &mut Connection<'_, C>, key: i64) -> Outcome<u64> {
        self.modify(connection, self.one(key), Action::Delete, |_| Ok(true))
    }
}

pub type Client<'db> = Connection<'db, Seeded>;

/// In virtual time: far longer than any statement, and far shorter than the deadlock timeout.
const STEP: Duration = Duration::from_millis(50);

/// Puts the statements of several clients in order.
pub trait Steps {
    fn step(&self) -> u32;

    /// Waits for a step that has not passed.
    fn at(&mut self, step: u32) -> &mut Self;
}

impl Steps for Client<'_> {
    fn step(&self) -> u32 {
        (self.cpu().now().as_nanos() / STEP.as_nanos()) as u32
    }

    fn at(&mut self, step: u32) -> &mut Self {
        assert!(self.step() <= step, "the client was kept waiting until step {}", self.step());
        self.cpu().sleep((STEP * step).saturating_sub(self.cpu().now()));
        self
    }
}

/// Keeps onlookers in pace with the clients that do the work.
pub struct Pace {
    steps: Cell<u64>,
    working: Cell<usize>,
}

impl Pace {
    pub fn new(workers: usize) -> Self {
        Self { steps: Cell::new(0), working: Cell::new(workers) }
    }

    pub fn step(&self) {
        self.steps.update(|steps| steps + 1);
    }

    pub fn finish(&self) {
        self.working.update(|working| working - 1);
    }

    /// Sleeps until the next step, and says whether any worker is left. The naps lengthen, as a
    /// deadlock lasts a second.
    pub fn follow(&self, cpu: &Seeded) -> bool {
        let (before, mut nap) = (self.steps.get(), Duration::from_micros(1));
        while self.steps.get() == before && self.working.get() > 0 {
            cpu.sleep(nap);
            nap = (nap * 5 / 4).min(Duration::from_micros(500));
        }
        self.working.get() > 0
    }
}

pub type Script<'s> = &'s dyn Fn(Ledger<'_>, &mut Client<'_>);

/// Runs each script in an open transaction, under every configuration, on the rows (1, 10) and
/// (2, 20) of `spec`. What they leave must be `expected`.
pub fn play_on(
    spec: &TableSpec,
    isolation: Isolation,
    scripts: &[Script<'_>],
    expected: &[(i64, i64)],
) {
    play_under(&configurations(), spec, isolation, scripts, expected);
}

/// As [`play_on`], under the given configurations only.
pub fn play_under(
    configurations: &[Settings],
    spec: &TableSpec,
    isolation: Isolation,
    scripts: &[Script<'_>],
    expected: &[(i64, i64)],
) {
    for seed in seeds(configurations.len() as u64) {
        let settings = &configurations[seed as usize % configurations.len()];
        let mut db = small_database(settings, scripts.len());
        db.admin().create_table(spec).unwrap();
        let ledger = Ledger::new(&db, "t");
        (1..=2).for_each(|key| ledger.insert(&mut db.connect().unwrap(), key, key * 10).unwrap());
        interleave(&db, seed, scripts.len(), |number, client| {
            client.begin(isolation).unwrap();
            scripts[number](ledger, client);
        });
        let connection = &mut db.connect().unwrap();
        assert_eq!(ledger.all(connection), expected, "{isolation:?}");
        assert_eq!(connection.verify(ledger.table).unwrap(), expected.len() as u64);
    }
}

pub fn play(isolation: Isolation, scripts: &[Script<'_>], expected: &[(i64, i64)]) {
    play_on(&ledger_spec("t"), isolation, scripts, expected);
}
