//! Compares the tables with what was committed to them.
//!
//! A client that commits a change also adds it to a [`Tally`], from the values that the client
//! meant to write. The check scans the table and tallies what it finds, so the two sides share
//! nothing but the hash function.

use std::ops::{AddAssign, ControlFlow};

use latchlab_engine::{ColumnType, Connection, Cpu, Database, Result};

/// How many rows are scanned between calls of `give_up`.
const ROWS_PER_POLL: u64 = 1 << 16;

#[inline]
fn hash(values: impl IntoIterator<Item = i64>) -> u64 {
    values.into_iter().fold(1, |hash: u64, value| {
        let mixed = (hash ^ value as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        mixed ^ (mixed >> 29)
    })
}

/// Sums over the rows of a table, which do not depend on the order of rows or of commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub rows: u64,
    /// The sum of the hashes of the columns that never change.
    values: u64,
    /// The sum of each balance times a hash of its key. The sum is linear, so a client can add a
    /// delta without knowing the balance, and yet a delta on the wrong row changes it.
    balances: u64,
    /// The number of rows with an unexpected filler. Kept data has such rows if an earlier run
    /// chose another filler.
    other_fillers: u64,
}

impl Tally {
    /// Adds a row, given the columns that never change.
    #[inline]
    pub fn add(&mut self, values: impl IntoIterator<Item = i64>) {
        self.rows += 1;
        self.values = self.values.wrapping_add(hash(values));
    }

    /// Adds to the balance of the row with this key.
    #[inline]
    pub fn credit(&mut self, key: i64, delta: i64) {
        // An odd weight loses no bit of the delta.
        self.balances = self.balances.wrapping_add((hash([key]) | 1).wrapping_mul(delta as u64));
    }
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.values = self.values.wrapping_add(other.values);
        self.balances = self.balances.wrapping_add(other.balances);
        self.other_fillers += other.other_fillers;
    }
}

/// What one table must hold.
#[derive(Clone)]
pub(crate) struct ExpectedTable {
    pub table: String,
    /// The columns that never change, in the order of [`Tally::add`]. The first column is the key.
    pub fixed: &'static [&'static str],
    pub balance: Option<&'static str>,
    /// The `filler` column of every row.
    pub filler: Option<String>,
    pub tally: Tally,
}

impl ExpectedTable {
    /// Whether the table exists with the expected columns. SQL may have dropped or recreated it.
    pub fn has_its_columns(&self, database: &Database) -> bool {
        let kind = |name: &str| Some(database.table(&self.table).ok()?.column(name).ok()?.kind());
        let is_integer =
            |name: &&str| matches!(kind(name), Some(ColumnType::Int | ColumnType::BigInt));
        self.fixed.iter().chain(&self.balance).all(is_integer)
            && matches!(kind("filler"), Some(ColumnType::Char(_) | ColumnType::Text))
    }

    /// Scans the table and tallies its rows. Returns `None` if `give_up` returns true during the
    /// scan.
    pub fn scan<C: Cpu>(
        &self,
        database: &Database,
        connection: &mut Connection<'_, C>,
        give_up: &mut dyn FnMut() -> bool,
    ) -> Result<Option<Tally>> {
        let table = database.table(&self.table)?;
        let fixed: Vec<_> =
            self.fixed.iter().map(|name| table.column(name)).collect::<Result<_>>()?;
        let balance = self.balance.map(|name| table.column(name)).transpose()?;
        let filler = table.column("filler")?;
        let (mut found, mut given_up) = (Tally::default(), false);
        connection.statement(|statement| {
            statement.scan(table, &mut table.row(), |row| {
                // No workload writes the smallest integer, so it can stand for NULL.
                let value = |column| row.int(column).unwrap_or(i64::MIN);
                found.add(fixed.iter().copied().map(value));
                if let Some(balance) = balance {
                    found.credit(value(fixed[0]), value(balance));
                }
                found.other_fillers += u64::from(row.text(filler) != self.filler.as_deref());
                given_up = found.rows.is_multiple_of(ROWS_PER_POLL) && give_up();
                Ok(if given_up { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            })
        })?;
        Ok((!given_up).then_some(found))
    }

    /// Describes how the tally that a scan `found` differs from the committed tally, if it does.
    pub fn fault(&self, found: Tally) -> Option<String> {
        let (name, committed) = (&self.table, self.tally);
        if found.rows != committed.rows {
            Some(format!("{name} holds {} rows, not the {} committed", found.rows, committed.rows))
        } else if found.values != committed.values {
            Some(format!("{name} holds values that differ from those committed"))
        } else if found.balances != committed.balances {
            Some(format!("{name} holds balances that did not change by the committed deltas"))
        } else {
            let wrong = found.other_fillers.abs_diff(committed.other_fillers);
            (wrong > 0).then(|| format!("{name} has a wrong filler in {wrong} of its rows"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally(rows: &[[i64; 2]]) -> Tally {
        let mut tally = Tally::default();
        rows.iter().for_each(|&row| tally.add(row));
        tally
    }

    fn credits(deltas: &[[i64; 2]]) -> Tally {
        let mut tally = Tally::default();
        deltas.iter().for_each(|&[key, delta]| tally.credit(key, delta));
        tally
    }

    #[test]
    fn a_tally_ignores_the_order_of_rows_and_nothing_else() {
        let original = tally(&[[1, 10], [2, 20]]);
        assert_eq!(original, tally(&[[2, 20], [1, 10]]));
        assert_ne!(original, tally(&[[1, 20], [2, 10]]), "values swapped between rows");
        assert_ne!(original, tally(&[[10, 1], [20, 2]]), "values swapped between columns");
        assert_ne!(original, tally(&[[1, 11], [2, 19]]), "errors that cancel in a plain sum");
        assert_ne!(tally(&[[0, 0]]).values, 0);
    }

    #[test]
    fn deltas_add_up_to_the_balance_of_their_own_row() {
        let deltas = credits(&[[1, 10], [2, -7], [1, -3]]);
        assert_eq!(deltas, credits(&[[1, 7], [2, -7]]));
        assert_ne!(deltas, credits(&[[1, 10], [2, -7]]), "a lost update");
        assert_ne!(deltas, credits(&[[1, 10], [2, -10]]), "a delta on the wrong row");
    }
}
