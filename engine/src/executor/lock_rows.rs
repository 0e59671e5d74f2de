//! Locks rows one at a time, so that a `LIMIT` locks no more rows than it returns.

use std::ops::ControlFlow;

use latchlab_cpu::Cpu;

use super::action::Action;
use super::statement::{Rows, Statement};
use crate::catalog::{Relation, Table};
use crate::error::Result;
use crate::lock::LockMode;
use crate::row::Row;
use crate::storage::{FileId, RowId};

/// Where [`Statement::find`] found a row. It is valid only under the snapshot that found the row.
#[derive(Clone, Copy, Debug)]
pub struct RowPlace {
    table: FileId,
    /// The position of the row's partition in the table.
    position: usize,
    id: RowId,
}

impl<C: Cpu> Statement<'_, C> {
    /// As [`select`](Self::select), and also tells `visit` where each row is. A caller that will
    /// lock some of the rows sets `will_lock`, which makes the relation locks `RowShareLock`.
    #[doc(hidden)]
    pub fn find(
        &mut self,
        table: &Table,
        rows: Rows,
        will_lock: bool,
        row: &mut Row,
        mut visit: impl FnMut(RowPlace, &Row) -> Result<()>,
    ) -> Result<()> {
        self.refresh_snapshot();
        let mode = if will_lock { LockMode::RowShare } else { LockMode::AccessShare };
        let scanned = self.each_row(table, rows, mode, row, &mut |position, id, row| {
            visit(RowPlace { table: table.id, position, id }, row).map(ControlFlow::Continue)
        });
        self.backend.buffers.release_kept_pin();
        scanned.map(drop)
    }

    /// Locks a row that [`find`](Self::find) has read into `row`, with the mode and the wait of
    /// `action`. If another transaction has updated the row, `row` receives the newest version, which
    /// must pass `recheck`. Returns whether the row is locked and still qualifies.
    #[doc(hidden)]
    pub fn lock_found(
        &mut self,
        table: &Table,
        place: RowPlace,
        action: Action,
        row: &mut Row,
        mut recheck: impl FnMut(&Row) -> Result<bool>,
    ) -> Result<bool> {
        table.expect_schema(row.schema())?;
        if place.table != table.id || place.position >= table.relation_count() {
            return Err(table.foreign("row"));
        }
        let tuple = (table.relation(place.position), place.id);
        let locked = self.write(|statement| {
            statement.lock_or_recheck(tuple, action, row, &mut |row| recheck(row))
        });
        // A new snapshot would let pruning remove the other tuples that were found.
        self.keep_snapshot();
        locked
    }

    /// Locks each qualifying row as the scan finds it, so that the scan ends as soon as `done`
    /// breaks. Between rows a scan holds no content lock, and at most the pin of one heap page.
    ///
    /// Follows `ExecLockRows` in `executor/nodeLockRows.c`.
    #[doc(alias = "ExecLockRows")]
    #[inline(never)]
    pub(super) fn lock_rows(
        &self,
        table: &Table,
        rows: Rows,
        action: Action,
        row: &mut Row,
        decide: &mut dyn FnMut(&mut Row) -> Result<bool>,
        done: &mut dyn FnMut(&Row) -> Result<ControlFlow<()>>,
    ) -> Result<u64> {
        let mut count = 0;
        let mut qualifies = |row: &mut Row| Ok(rows.contains(row) && decide(row)?);
        let _ = self.each_row(table, rows, LockMode::RowShare, row, &mut |position, id, row| {
            let tuple = (table.relation(position), id);
            if !(qualifies(row)? && self.lock_or_recheck(tuple, action, row, &mut qualifies)?) {
                return Ok(ControlFlow::Continue(()));
            }
            count += 1;
            done(row)
        })?;
        Ok(count)
    }

    /// Locks the tuple at `id`, of which `row` holds a qualifying copy. If another transaction
    /// has updated the tuple, this locks the newest version, reads it into `row` and tests
    /// `qualifies` again. Returns whether `row` is locked and qualifies.
    fn lock_or_recheck(
        &self,
        (relation, id): (&Relation, RowId),
        action: Action,
        row: &mut Row,
        qualifies: &mut dyn FnMut(&mut Row) -> Result<bool>,
    ) -> Result<bool> {
        let lock = (action.mode(), action.wait());
        let Err(failure) = self.lock_row((relation, id), lock, false)? else { return Ok(true) };
        let Some(newest) = self.lock_newest(relation, lock, failure)? else { return Ok(false) };
        self.heap(relation).copy_out(newest, self.snapshot, row)?;
        qualifies(row)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use crate::internals::load_numbers;
    use crate::{Action, Capacity, Database, ErrorKind, Result, Rows, Settings, TableSpec};

    #[test]
    fn a_row_can_be_locked_only_in_the_table_where_it_was_found() -> Result<()> {
        let mut db =
            Database::temporary(&std::env::temp_dir(), &Settings::default(), &Capacity::new(1))?;
        for name in ["home", "other"] {
            load_numbers(&mut db, TableSpec::new(name), 1, "")?;
        }
        let (home, mut connection) = (db.table("home")?, db.connect()?);
        let mut lock_in = |name| {
            let (table, mut places) = (db.table(name)?, Vec::new());
            connection.statement(|statement| {
                statement.find(home, Rows::All, true, &mut home.row(), |place, _| {
                    places.push(place);
                    Ok(())
                })?;
                statement.lock_found(table, places[0], Action::Lock, &mut table.row(), |_| Ok(true))
            })
        };
        assert!(lock_in("home")?);
        assert_eq!(lock_in("other").map_err(|error| error.kind()), Err(ErrorKind::Invalid));
        Ok(())
    }
}
