//! Transfers between accounts, and what must be true of them after any crash.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use latchlab_engine::{
    Action, ColumnType, Connection, Database, Isolation, LockWait, Partitioning, Result, Row,
    RowLockMode, Rows, Table, TableSpec,
};

use crate::disk::DiskCpu;

pub const CLIENTS: usize = 3;
const ACCOUNTS: i64 = 400;
/// Accounts below this take half of the transfers, so clients wait for each other.
const HOT_ACCOUNTS: i64 = 4;

/// What the clients have been told, over all the lives of one database.
#[derive(Default)]
pub struct Promises {
    /// Takes every commit as durable, to show that a loss would be noticed.
    is_gullible: bool,
    is_loaded: Cell<bool>,
    transfers: Cell<i64>,
    /// Transfers that asked to commit.
    attempted: RefCell<BTreeSet<i64>>,
    /// Those of this life that were acknowledged, but did not wait for the disk.
    unflushed: RefCell<BTreeSet<i64>>,
    pub durable: RefCell<BTreeSet<i64>>,
    /// `notes` holds client 0's transfers from one of these on.
    note_floors: RefCell<Vec<i64>>,
}

fn spec(name: &str) -> TableSpec {
    let integers = ["key", "account", "amount"].into_iter();
    let spec =
        integers.fold(TableSpec::new(name), |spec, name| spec.column(name, ColumnType::BigInt));
    spec.column("filler", ColumnType::Text).primary_key("key")
}

fn fill(row: &mut Row, values: [i64; 3], filler_bytes: usize) -> Result<()> {
    for (name, value) in ["key", "account", "amount"].into_iter().zip(values) {
        row.set_int(row.column(name)?, value)?;
    }
    row.set_text(row.column("filler")?, &"x".repeat(filler_bytes))
}

/// Loads the tables, unless an earlier life finished doing so.
pub fn load(db: &mut Database, cpu: DiskCpu, promises: &Promises) -> Result<()> {
    if db.property("loaded").is_none() {
        let left: Vec<_> = db.tables().iter().map(|table| table.name().to_owned()).collect();
        let (mut admin, mut keys) = (db.admin_on(cpu), 0..ACCOUNTS);
        left.iter().try_for_each(|name| admin.drop_table(name))?;
        admin.load_table(&spec("accounts").partition_by("key", Partitioning::Hash(2)), |row| {
            keys.next().map_or(Ok(false), |key| fill(row, [key, key, 0], 900).map(|()| true))
        })?;
        admin.create_table(&spec("ledger"))?;
        admin.create_table(&spec("notes"))?;
        admin.create_table(&spec("scratch").unlogged())?;
        promises.note_floors.replace(vec![0]);
        admin.set_property("loaded", "yes")?;
    }
    promises.is_loaded.set(true);
    promises.unflushed.take();
    Ok(())
}

pub struct Teller<'a> {
    pub db: &'a Database,
    pub connection: Connection<'a, DiskCpu>,
    pub number: usize,
    pub promises: &'a Promises,
    pub waits_for_disk: bool,
}

impl Teller<'_> {
    pub fn random_below(&self, bound: i64) -> i64 {
        self.connection.cpu().cpu.random_below(bound as u64) as i64
    }

    fn insert(&mut self, table: &str, values: [i64; 3], filler_bytes: i64) -> Result<()> {
        let table = self.db.table(table)?;
        let mut row = table.row();
        fill(&mut row, values, self.random_below(filler_bytes) as usize)?;
        self.connection.statement(|statement| statement.insert(table, &row))
    }

    /// Changes a balance, and says so in the ledger under `key`.
    fn post(&mut self, key: i64, account: i64, change: i64) -> Result<()> {
        let table = self.db.table("accounts")?;
        let (rows, amount) = (Rows::Key(table.primary_key()?, account), table.column("amount")?);
        let changed = self.connection.statement(|statement| {
            statement.modify(table, rows, Action::Update, &mut table.row(), |row| {
                row.set_int(amount, row.int(amount).unwrap() + change).map(|()| true)
            })
        })?;
        assert_eq!(changed, 1);
        self.insert("ledger", [key, account, change], 7000)
    }

    /// Takes a key-share lock, which makes no transfer wait. The account's other lockers and its
    /// updater then share multixacts, without which no reader could tell which version is current.
    fn share(&mut self, account: i64) -> Result<()> {
        let table = self.db.table("accounts")?;
        let rows = Rows::Key(table.primary_key()?, account);
        let action = Action::lock_in(RowLockMode::KeyShare, LockWait::Fail);
        let locked = self.connection.statement(|statement| {
            statement.modify(table, rows, action, &mut table.row(), |_| Ok(true))
        })?;
        assert_eq!(locked, 1);
        Ok(())
    }

    /// Returns whether it committed. Transfer `id` has the ledger's keys `2 * id` and `2 * id + 1`.
    pub fn transfer(&mut self) -> Result<bool> {
        let count = self.promises.transfers.replace(self.promises.transfers.get() + 1);
        let id = (count + 1) * CLIENTS as i64 + self.number as i64;
        // In ascending order, so there is no deadlock.
        let from = self.random_below([HOT_ACCOUNTS, ACCOUNTS - 1][count as usize % 2]);
        let to = from + 1 + self.random_below(ACCOUNTS - 1 - from);
        let amount = 1 + self.random_below(1000);

        self.connection.begin(Isolation::ReadCommitted)?;
        self.share(count % HOT_ACCOUNTS)?;
        self.post(2 * id, from, -amount)?;
        self.share(to)?;
        if self.random_below(3) == 0 {
            let savepoint = self.connection.savepoint()?;
            self.post(-2 * id, to, 1 << 40)?;
            self.connection.rollback_to(savepoint)?;
        }
        let savepoint = (self.random_below(2) == 0).then(|| self.connection.savepoint());
        let savepoint = savepoint.transpose()?;
        self.post(2 * id + 1, to, amount)?;
        savepoint.map_or(Ok(()), |savepoint| self.connection.release(savepoint))?;
        self.insert("scratch", [id, 0, 0], 2000)?;
        if self.number == 0 {
            self.insert("notes", [id, 0, 0], 7000)?;
        }
        if self.random_below(8) == 0 {
            return self.connection.rollback().map(|()| false);
        }
        self.promises.attempted.borrow_mut().insert(id);
        self.connection.commit()?;
        let Promises { is_gullible, durable, unflushed, .. } = self.promises;
        if self.waits_for_disk || *is_gullible { durable } else { unflushed }
            .borrow_mut()
            .insert(id);
        Ok(true)
    }

    /// For client 0, which alone writes notes.
    pub fn truncate_notes(&mut self) -> Result<()> {
        let floor = (self.promises.transfers.get() + 1) * CLIENTS as i64;
        self.promises.note_floors.borrow_mut().push(floor);
        self.connection.truncate(self.db.table("notes")?)?;
        self.promises.note_floors.replace(vec![floor]);
        Ok(())
    }
}

impl Promises {
    pub fn gullible() -> Self {
        Self { is_gullible: true, ..Self::default() }
    }

    /// Runs a checkpoint, after which every earlier commit must last.
    pub fn flushed_by(&self, checkpoint: impl FnOnce() -> Result<()>) -> Result<()> {
        let earlier = self.unflushed.take();
        checkpoint().map(|()| self.durable.borrow_mut().extend(earlier))
    }

    /// Finds the first promise that a recovered database breaks.
    pub fn audit(
        &self,
        db: &Database,
        has_crashed: bool,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let require = |holds: bool, fault: &str| if holds { Ok(()) } else { Err(fault.to_owned()) };
        let (mut connection, mut tables) = (db.connect()?, BTreeMap::new());
        for table in db.tables() {
            let rows = contents(&mut connection, table)?;
            require(connection.verify(table)? == rows.len() as u64, "a key is there twice")?;
            tables.insert(table.name(), rows);
        }
        let is_whole = tables.get("accounts").is_none_or(|rows| rows.len() as i64 == ACCOUNTS);
        require(is_whole, "accounts are missing")?;
        if db.property("loaded").is_none() {
            return Ok(require(!self.is_loaded.get(), "a finished load is lost")?);
        }

        let ledger = &tables["ledger"];
        let found: BTreeSet<_> = ledger.keys().map(|key| key / 2).collect();
        require(ledger.len() == 2 * found.len(), "half of a transfer is there")?;
        require(found.is_subset(&self.attempted.borrow()), "something uncommitted is there")?;
        require(found.is_superset(&self.durable.borrow()), "an acknowledged commit is lost")?;
        let mut balances = tables["accounts"].clone();
        for (account, change) in ledger.values() {
            balances.get_mut(account).ok_or("the ledger names no account")?.1 -= change;
        }
        require(balances.values().all(|row| row.1 == 0), "a balance differs from the ledger")?;

        let is_note = |id: &&i64| *id % CLIENTS as i64 == 0;
        let notes_start_at =
            |&floor: &i64| found.range(floor..).filter(is_note).eq(tables["notes"].keys());
        require(self.note_floors.borrow().iter().any(notes_start_at), "the notes are wrong")?;
        Ok(require(!has_crashed || tables["scratch"].is_empty(), "an unlogged table has rows")?)
    }
}

/// Each row's account and amount, by key.
fn contents(connection: &mut Connection<'_>, table: &Table) -> Result<BTreeMap<i64, (i64, i64)>> {
    let mut rows = BTreeMap::new();
    connection.statement(|statement| {
        statement.scan(table, &mut table.row(), |row| {
            let value = |name| row.column(name).map(|column| row.int(column).unwrap());
            rows.insert(value("key")?, (value("account")?, value("amount")?));
            Ok(ControlFlow::Continue(()))
        })
    })?;
    Ok(rows)
}
