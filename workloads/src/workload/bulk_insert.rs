//! Many account-shaped rows into a table with no index, as `COPY` or as one `INSERT ... SELECT`.

use std::collections::BTreeMap;

use latchlab_engine::{
    ByteSize, CachedPlan, Column, ColumnType, Connection, Cpu, Database, Planner, Pruned, Query,
    Row, RowBatch, Statement, Table, TableSpec, TableUse, unknown_name,
};

use super::recorder::Recorder;
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::plan::Plan;
use crate::tally::{ExpectedTable, Tally};

const INTEGERS: [&str; 3] = ["aid", "bid", "abalance"];
const KEYS_PER_PARTITION: i64 = 100_000;
/// `COPY` buffers rows until they reach either limit, and then fills pages with them.
const BATCH_ROWS: u64 = 1000;
const BATCH_BYTES: u64 = 64 << 10;
const ROWS_BETWEEN_CHECKS: u64 = 1024;
const HUGE_TRANSACTION_ROWS: u64 = 1 << 20;

#[derive(Clone, Copy)]
enum InsertMethod {
    Copy,
    Insert,
}

/// The variables of the workload, and the tables that they call for.
#[derive(Clone, Copy)]
pub(crate) struct BulkTables {
    /// The rows that one transaction inserts.
    pub rows: u64,
    pub tables: usize,
    /// The total size at which the tables are emptied.
    pub limit: ByteSize,
    method: InsertMethod,
    filler: usize,
    layout: Layout,
}

impl BulkTables {
    pub const OPTIONS: [&str; 5] = ["rows", "method", "filler", "tables", "limit"];

    pub fn new(plan: &Plan, layout: Layout) -> Result<Self> {
        let mut this = Self {
            rows: 1000,
            tables: 1,
            limit: ByteSize(8 << 30),
            method: InsertMethod::Copy,
            filler: 84,
            layout,
        };
        for (name, value) in &plan.variables {
            let number = |least: u64, most: u64| {
                value.parse().ok().filter(|number| (least..=most).contains(number)).ok_or_else(
                    || {
                        Error::Refused(format!(
                            "{name} must be a whole number from {least} to {most}, not \"{value}\""
                        ))
                    },
                )
            };
            match (name.as_str(), value.as_str()) {
                ("rows", _) => this.rows = number(1, 100_000_000)?,
                ("tables", _) => this.tables = number(1, 10_000)? as usize,
                ("filler", _) => this.filler = number(0, 8000)? as usize,
                ("limit", _) => match value.parse() {
                    Ok(ByteSize(0)) => return Err(Error::Refused("limit must be above 0".into())),
                    Ok(limit) => this.limit = limit,
                    Err(error) => return Err(Error::Refused(format!("limit: {error}"))),
                },
                ("method", "copy") => this.method = InsertMethod::Copy,
                ("method", "insert") => this.method = InsertMethod::Insert,
                ("method", _) => {
                    return Err(unknown_name("method", value, ["copy", "insert"]).into());
                }
                _ => {}
            }
        }
        Ok(this)
    }

    /// The value of every variable, defaults included.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let method = match self.method {
            InsertMethod::Copy => "copy",
            InsertMethod::Insert => "insert",
        };
        BTreeMap::from([
            ("rows".into(), self.rows.to_string()),
            ("method".into(), method.into()),
            ("filler".into(), self.filler.to_string()),
            ("tables".into(), self.tables.to_string()),
            ("limit".into(), self.limit.to_string()),
        ])
    }

    /// The table that a client fills.
    pub fn table_of(&self, client: usize) -> usize {
        client % self.tables
    }

    fn name(table: usize) -> String {
        format!("bulk{}", table + 1)
    }

    fn spec(&self, table: usize) -> TableSpec {
        let spec = self.layout.table(&Self::name(table));
        let spec = INTEGERS.iter().fold(spec, |spec, &name| spec.column(name, ColumnType::Int));
        spec.not_null("aid").column("filler", ColumnType::Text)
    }

    /// The disk space of one row, with its share of its page.
    pub fn row_bytes(&self) -> Result<u64> {
        const MANY: u64 = 1_000_000;
        Ok(self.spec(0).estimate(MANY, self.filler)?.0.div_ceil(MANY))
    }

    /// Creates the tables that are missing, and returns the expected contents of each table while
    /// empty.
    pub fn create(&self, database: &mut Database) -> latchlab_engine::Result<Vec<ExpectedTable>> {
        let create = |number| {
            let table = Self::name(number);
            if database.table(&table).is_err() {
                let spec = self.layout.partitioned(self.spec(number), self.last_key());
                database.admin().create_table(&spec)?;
            }
            let (filler, tally) = (Some(self.filler()), Tally::default());
            Ok(ExpectedTable { table, fixed: &INTEGERS, balance: None, filler, tally })
        };
        (0..self.tables).map(create).collect()
    }

    fn last_key(&self) -> i64 {
        i64::from(self.layout.partitions.max(1)) * KEYS_PER_PARTITION
    }

    fn filler(&self) -> String {
        "x".repeat(self.filler)
    }
}

pub(super) struct BulkInsert<'db> {
    options: BulkTables,
    table: &'db Table,
    query: Query,
    columns: [Column; 3],
    row: Row,
    batch: RowBatch,
    last_key: i64,
    /// Each row holds its key, client and transaction number, so the check can tell any two rows
    /// apart.
    aid: i64,
    client: i64,
    transaction: i32,
}

impl<'db> BulkInsert<'db> {
    pub fn new(
        database: &'db Database,
        options: BulkTables,
        client: usize,
    ) -> latchlab_engine::Result<Self> {
        let table = database.table(&BulkTables::name(options.table_of(client)))?;
        let [aid, bid, abalance] = INTEGERS.map(|name| table.column(name));
        let mut row = table.row();
        row.set_text(table.column("filler")?, &options.filler())?;
        let (client, last_key) = (client as i64, options.last_key());
        let text = match options.method {
            InsertMethod::Copy => format!("COPY {} FROM STDIN", table.name()),
            InsertMethod::Insert => format!(
                "INSERT INTO {} SELECT aid, $1, $2, $3 FROM generate_series($4, $5) aid",
                table.name()
            ),
        };
        Ok(Self {
            options,
            query: Query::new(&text),
            table,
            columns: [aid?, bid?, abalance?],
            row,
            batch: RowBatch::default(),
            last_key,
            aid: client * KEYS_PER_PARTITION % last_key,
            client,
            transaction: 0,
        })
    }

    /// Runs one transaction, and returns the number of rows committed.
    pub fn transact<C: Cpu>(
        &mut self,
        connection: &mut Connection<'db, C>,
        recorder: &mut impl Recorder,
    ) -> latchlab_engine::Result<u64> {
        self.transaction = self.transaction.wrapping_add(1);
        let (query, mut inserted) = (self.query, Tally::default());
        let (table, usage) = match self.options.method {
            InsertMethod::Insert => (self.table, TableUse::Insert),
            InsertMethod::Copy => (self.table, TableUse::Copy),
        };
        let plan = move |planner: &mut Planner<'_, C>| planner.lock_table(table, usage, Pruned::No);
        // An insert takes the same locks whether or not it is planned, so no plan is kept.
        let rows = recorder.execute(
            connection,
            (&query, &mut CachedPlan::new(false)),
            plan,
            |statement| {
                inserted = self.insert(statement)?;
                Ok(inserted.rows)
            },
        )?;
        recorder.ledger().bulk += inserted;
        Ok(rows)
    }

    fn insert<C: Cpu>(&mut self, statement: &mut Statement<C>) -> latchlab_engine::Result<Tally> {
        let mut tally = Tally::default();
        let [aid, bid, abalance] = self.columns;
        let (client, transaction) = (self.client + 1, self.transaction.into());
        self.row.set_int(bid, client)?;
        self.row.set_int(abalance, transaction)?;
        let row_bytes = (INTEGERS.len() * size_of::<i32>() + self.options.filler) as u64;
        let batch_rows = BATCH_ROWS.min(BATCH_BYTES / row_bytes) as usize;
        self.batch.clear();
        while tally.rows < self.options.rows {
            if tally.rows.is_multiple_of(ROWS_BETWEEN_CHECKS) {
                // Only a huge transaction is given up at the end of a timed run.
                match tally.rows >= HUGE_TRANSACTION_ROWS {
                    true => statement.sleeper().check_for_interrupts(0)?,
                    false => statement.sleeper().check_for_cancel()?,
                }
            }
            let key = self.next_key();
            self.row.set_int(aid, key)?;
            tally.add([key, client, transaction]);
            match self.options.method {
                InsertMethod::Insert => statement.insert(self.table, &self.row)?,
                InsertMethod::Copy => {
                    self.batch.push(&self.row);
                    if self.batch.len() == batch_rows || tally.rows == self.options.rows {
                        statement.copy(self.table, &self.batch)?;
                        self.batch.clear();
                    }
                }
            }
        }
        Ok(tally)
    }

    /// Returns a key in the next range partition, so that each transaction spreads over all
    /// partitions.
    fn next_key(&mut self) -> i64 {
        self.aid += KEYS_PER_PARTITION + 1;
        while self.aid > self.last_key {
            self.aid -= self.last_key;
        }
        self.aid
    }
}
