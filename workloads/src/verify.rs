//! Recovers kept data and reads all of it. Serialised, the result is `latchlab check --json`.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use latchlab_engine::{Capacity, Database, ErrorKind, Stored};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::outcome::Check;
use crate::pgbench::{ACCOUNTS, BRANCHES, HISTORY, TELLERS};
use crate::store;

/// What a folder of kept data holds, and whether it is sound.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// Whether the catalog, every page and every index are sound.
    pub check: Check,
    /// Each fault that was found, with its file and block.
    pub check_failures: Vec<String>,
    /// Why the data could not be checked, as on a full disk before recovery. That is no sign of
    /// damage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The sound tables, by name.
    pub tables: BTreeMap<String, TableSize>,
    /// The sums of the balances. Absent unless pgbench's tables are loaded and sound.
    pub pgbench: Option<Balances>,
}

/// The size of a table, with its partitions and without its indexes.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct TableSize {
    /// The number of visible rows.
    pub rows: u64,
    /// The number of pages.
    pub pages: u64,
}

/// The sums that `tpcb-like` keeps equal. Other workloads need not keep them equal, so they do not
/// affect the verdict.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Balances {
    /// How the tables were loaded.
    #[serde(flatten)]
    pub layout: Layout,
    /// The sum of `abalance`.
    pub accounts: i64,
    /// The sum of `tbalance`.
    pub tellers: i64,
    /// The sum of `bbalance`.
    pub branches: i64,
    /// The sum of history's `delta`.
    pub history: i64,
}

/// Verifies the data in `folder`. Data that was closed is only read, and other data is recovered
/// first. Damage is a result, not an error.
///
/// Setting `cancel` skips what is left.
pub fn verify(folder: &Path, cancel: &AtomicBool) -> Result<Verification> {
    let mut found = Verification {
        check: Check::Passed,
        check_failures: Vec::new(),
        error: None,
        tables: BTreeMap::new(),
        pgbench: None,
    };
    let Some(stored) = found.unless_damaged(store::inspect(folder))? else { return Ok(found) };
    let stored = stored.ok_or_else(|| {
        Error::Refused(format!("there is no data in {}: it is missing or empty", folder.display()))
    })?;
    let layout = store::kept_layout(&stored, folder)?;
    if let Err(error) = found.open_and_examine(folder, &stored, layout, cancel) {
        found.error = (!cancel.load(Ordering::Relaxed)).then(|| error.to_string());
        if found.check == Check::Passed {
            found.check = Check::Skipped;
        }
    }
    Ok(found)
}

impl Verification {
    fn open_and_examine(
        &mut self,
        folder: &Path,
        stored: &Stored,
        layout: Option<Layout>,
        cancel: &AtomicBool,
    ) -> Result<()> {
        let capacity = Capacity::new(1).locks_per_client(64 + stored.files());
        let open = || {
            if stored.needs_recovery() {
                Database::open(folder, &stored.settings()?, &capacity)?.close()?;
            }
            Database::open_for_reading(folder, &capacity)
        };
        let Some(database) = self.unless_damaged(open())? else { return Ok(()) };
        database.canceller().during(cancel, || (), || self.examine(&database, layout, cancel))
    }

    fn unless_damaged<T>(&mut self, result: latchlab_engine::Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind() == ErrorKind::Corrupt => {
                self.check = Check::Failed;
                self.check_failures.push(error.to_string());
                Ok(None)
            }
            result => Ok(Some(result?)),
        }
    }

    fn examine(
        &mut self,
        database: &Database,
        layout: Option<Layout>,
        cancel: &AtomicBool,
    ) -> Result<()> {
        let mut connection = database.connect()?;
        for table in database.tables() {
            if cancel.load(Ordering::Relaxed) {
                if self.check == Check::Passed {
                    self.check = Check::Skipped;
                }
                break;
            }
            if let Some(rows) = self.unless_damaged(connection.verify(table))? {
                let size = TableSize { rows, pages: database.pages_of(table) };
                self.tables.insert(table.name().to_owned(), size);
            }
        }

        let is_sound = self.check == Check::Passed;
        let loaded = layout.filter(|layout| is_sound && store::is_loaded(database, layout));
        let Some(layout) = loaded else { return Ok(()) };
        let mut sum = |table, column| {
            let table = database.table(table)?;
            let (column, mut sum) = (table.column(column)?, 0_i64);
            connection.statement(|statement| {
                statement.scan(table, &mut table.projection(&[column]), |row| {
                    sum = sum.wrapping_add(row.int(column).unwrap_or(0));
                    Ok(ControlFlow::Continue(()))
                })
            })?;
            Ok::<_, Error>(sum)
        };
        self.pgbench = Some(Balances {
            layout,
            accounts: sum(ACCOUNTS.name, ACCOUNTS.balance)?,
            tellers: sum(TELLERS.name, TELLERS.balance)?,
            branches: sum(BRANCHES.name, BRANCHES.balance)?,
            history: sum(HISTORY, "delta")?,
        });
        Ok(())
    }
}
