//! pgbench's four tables, with the rows that `pgbench -i` gives them.

use latchlab_engine::{
    ByteSize, ColumnType, Database, Error, ErrorKind, ForeignKey, Result, TableSpec,
};

use crate::layout::Layout;
use crate::tally::{ExpectedTable, Tally};

const TELLERS_PER_BRANCH: i64 = 10;
const ACCOUNTS_PER_BRANCH: i64 = 100_000;
const ACCOUNT_FILLER: u32 = 84;
/// From this scale on, pgbench makes `aid` a `bigint`.
const WIDE_KEY_SCALE: u64 = 20_000;
const ROWS_PER_REPORT: i64 = 1 << 16;

/// A table whose rows have a key and a balance.
pub(crate) struct BalanceTable {
    pub name: &'static str,
    /// The columns that never change: the key, and then `bid` unless that is the key.
    pub fixed: &'static [&'static str],
    pub balance: &'static str,
    rows_per_branch: i64,
}

pub(crate) const BRANCHES: BalanceTable = BalanceTable {
    name: "pgbench_branches",
    fixed: &["bid"],
    balance: "bbalance",
    rows_per_branch: 1,
};
pub(crate) const TELLERS: BalanceTable = BalanceTable {
    name: "pgbench_tellers",
    fixed: &["tid", "bid"],
    balance: "tbalance",
    rows_per_branch: TELLERS_PER_BRANCH,
};
pub(crate) const ACCOUNTS: BalanceTable = BalanceTable {
    name: "pgbench_accounts",
    fixed: &["aid", "bid"],
    balance: "abalance",
    rows_per_branch: ACCOUNTS_PER_BRANCH,
};
pub(crate) const HISTORY: &str = "pgbench_history";
pub(crate) const HISTORY_COLUMNS: [&str; 5] = ["tid", "bid", "aid", "delta", "mtime"];
/// The tables in the order of loading. Every array with one item for each table has this order.
pub(crate) const NAMES: [&str; 4] = [BRANCHES.name, TELLERS.name, ACCOUNTS.name, HISTORY];

/// The child, its column and the parent of each key that `--foreign-keys` creates, in the order of
/// pgbench's `initCreateFKeys`.
const FOREIGN_KEYS: [(&str, &str, &str); 5] = [
    (TELLERS.name, "bid", BRANCHES.name),
    (ACCOUNTS.name, "bid", BRANCHES.name),
    (HISTORY, "bid", BRANCHES.name),
    (HISTORY, "tid", TELLERS.name),
    (HISTORY, "aid", ACCOUNTS.name),
];

impl BalanceTable {
    /// The number of rows, which is also the highest key. Keys start at 1.
    pub fn rows(&self, layout: &Layout) -> i64 {
        layout.scale as i64 * self.rows_per_branch
    }
}

/// A table and how to fill it.
struct TableLoader {
    spec: TableSpec,
    /// `None` for `pgbench_history`, which has no balances and starts empty.
    balance_table: Option<&'static BalanceTable>,
    rows: i64,
    filler: Option<String>,
}

impl TableLoader {
    /// The expected contents of the table while it has no rows.
    fn expected(&self) -> ExpectedTable {
        ExpectedTable {
            table: self
                .balance_table
                .map_or(HISTORY, |balance_table| balance_table.name)
                .to_owned(),
            fixed: self.balance_table.map_or(&HISTORY_COLUMNS, |balance_table| balance_table.fixed),
            balance: self.balance_table.map(|balance_table| balance_table.balance),
            filler: self.filler.clone(),
            tally: Tally::default(),
        }
    }

    /// Creates and fills the table. `go_on` is called with the number of rows done, and returns
    /// false to interrupt the load.
    ///
    /// Follows pgbench's `initPopulateTable` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "initPopulateTable")]
    fn load(&self, database: &mut Database, go_on: &mut dyn FnMut(i64) -> bool) -> Result<Tally> {
        let mut tally = Tally::default();
        let mut columns = Vec::new();
        database.admin().load_table(&self.spec, |row| {
            let key = tally.rows as i64 + 1;
            let Some(balance_table) = self.balance_table.filter(|_| key <= self.rows) else {
                return Ok(false);
            };
            if key % ROWS_PER_REPORT == 0 && !go_on(key) {
                return Err(Error::new(ErrorKind::Interrupted, "the load was interrupted"));
            }
            if key == 1 {
                columns = balance_table
                    .fixed
                    .iter()
                    .map(|name| row.column(name))
                    .collect::<Result<_>>()?;
                row.set_int(row.column(balance_table.balance)?, 0)?;
                if let Some(filler) = &self.filler {
                    row.set_text(row.column("filler")?, filler)?;
                }
            }
            let values = [key, (key - 1) / balance_table.rows_per_branch + 1];
            for (&column, value) in columns.iter().zip(values) {
                row.set_int(column, value)?;
            }
            tally.add(values.into_iter().take(columns.len()));
            Ok(true)
        })?;
        Ok(tally)
    }
}

/// The tables in one layout.
pub(crate) struct Tables {
    loaders: [TableLoader; 4],
    has_foreign_keys: bool,
}

impl Tables {
    /// Defines the four tables for `layout`.
    ///
    /// Follows pgbench's `initCreateTables` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "initCreateTables")]
    pub fn new(layout: &Layout) -> Self {
        use ColumnType::{BigInt, Char, Int, Timestamp};
        let aid = if layout.scale >= WIDE_KEY_SCALE { BigInt } else { Int };
        let spec = |name, columns: &[&str], kinds: &[ColumnType], filler| {
            let columns = columns.iter().zip(kinds);
            let spec =
                columns.fold(layout.table(name), |spec, (&name, &kind)| spec.column(name, kind));
            spec.column("filler", Char(filler))
        };
        let keyed = |balance_table: &'static BalanceTable, kinds: &[ColumnType], filler| {
            let columns = [balance_table.fixed, &[balance_table.balance]].concat();
            let spec = spec(balance_table.name, &columns, kinds, filler)
                .primary_key(balance_table.fixed[0]);
            TableLoader {
                spec,
                balance_table: Some(balance_table),
                rows: balance_table.rows(layout),
                filler: None,
            }
        };

        let mut accounts = keyed(&ACCOUNTS, &[aid, Int, Int], ACCOUNT_FILLER);
        accounts.spec = layout.partitioned(accounts.spec, accounts.rows);
        accounts.filler = Some(" ".repeat(ACCOUNT_FILLER as usize));
        let history = spec(HISTORY, &HISTORY_COLUMNS, &[Int, Int, aid, Int, Timestamp], 22);
        let loaders = [
            keyed(&BRANCHES, &[Int; 2], 88),
            keyed(&TELLERS, &[Int; 3], 84),
            accounts,
            TableLoader { spec: history, balance_table: None, rows: 0, filler: None },
        ];
        Self { loaders, has_foreign_keys: layout.foreign_keys }
    }

    /// The size of the loaded tables and their indexes.
    pub fn size(&self) -> Result<ByteSize> {
        let sizes = self.loaders.iter().map(|source| {
            let text = source.filler.as_ref().map_or(0, String::len);
            Ok(source.spec.estimate(source.rows as u64, text)?.0)
        });
        sizes.sum::<Result<u64>>().map(ByteSize)
    }

    /// The expected contents of each table while it has no rows.
    pub fn expected(&self) -> Vec<ExpectedTable> {
        self.loaders.iter().map(TableLoader::expected).collect()
    }

    /// Creates those of the tables that `database` lacks, with no rows.
    pub fn create_missing(&self, database: &mut Database) -> Result<()> {
        for (name, source) in NAMES.into_iter().zip(&self.loaders) {
            if database.table(name).is_err() {
                database.admin().create_table(&source.spec)?;
            }
        }
        Ok(())
    }

    /// Loads the tables, replacing any that an earlier load has left, and returns their contents.
    /// `go_on` is called with the fraction done, and returns false to interrupt the load.
    pub fn load(
        &self,
        database: &mut Database,
        go_on: &mut dyn FnMut(f64) -> bool,
    ) -> Result<Vec<ExpectedTable>> {
        database.admin().drop_foreign_keys_of(&NAMES, true)?;
        for name in NAMES {
            if database.table(name).is_ok() {
                database.admin().drop_table(name)?;
            }
        }
        let all_rows: i64 = self.loaders.iter().map(|source| source.rows).sum();
        let load = |source: &TableLoader| {
            let tally = source.load(database, &mut |done| go_on(done as f64 / all_rows as f64))?;
            Ok(ExpectedTable { tally, ..source.expected() })
        };
        let loaded = self.loaders.iter().map(load).collect::<Result<_>>()?;
        for (child, column, parent) in FOREIGN_KEYS.into_iter().filter(|_| self.has_foreign_keys) {
            database.admin().add_foreign_key(ForeignKey::new(child, column, parent))?;
        }
        Ok(loaded)
    }
}
