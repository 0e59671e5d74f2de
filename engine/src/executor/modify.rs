//! One statement's updates, deletes and row locks.

use std::ops::ControlFlow;

use latchlab_cpu::Cpu;

use super::connection::Isolation;
use super::insert::add_entries;
use super::statement::{Rows, Statement};
use super::writer::TakenLock;
use crate::catalog::{Relation, Table};
use crate::error::{Error, ErrorKind, Result};
use crate::heap::Ended;
use crate::lock::LockMode;
use crate::row::Row;
use crate::storage::RowId;

/// What to do to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Replace it.
    Update,
    /// Delete it.
    Delete,
    /// Keep other writers from it until the transaction ends, as `FOR UPDATE` does.
    Lock,
    /// The same, but pass over a row that another transaction holds, as `SKIP LOCKED` does.
    LockOrSkip,
    /// The same, but fail on such a row, as `NOWAIT` does.
    LockOrFail,
}

impl Action {
    fn only_locks(self) -> bool {
        !matches!(self, Self::Update | Self::Delete)
    }

    fn waits(self) -> bool {
        !matches!(self, Self::LockOrSkip | Self::LockOrFail)
    }
}

fn cannot_serialize(cause: &str) -> Error {
    Error::new(ErrorKind::Serialization, format_args!("could not serialize access: {cause}"))
}

impl<C: Cpu> Statement<'_, C> {
    /// Acts on those of the chosen rows that qualify, and returns how many did.
    ///
    /// `decide` is shown each in `row`, says whether it qualifies, and edits it for an update. Under
    /// read committed it is asked again if another transaction changes the row first, and the
    /// new version is still among `rows`.
    #[inline]
    pub fn modify(
        &mut self,
        table: &Table,
        rows: Rows,
        action: Action,
        row: &mut Row,
        decide: impl FnMut(&mut Row) -> Result<bool>,
    ) -> Result<u64> {
        self.modify_returning(table, rows, action, row, decide, |_| Ok(ControlFlow::Continue(())))
    }

    /// As [`modify`](Self::modify), and shows `done` each row that was acted on.
    pub fn modify_returning(
        &mut self,
        table: &Table,
        rows: Rows,
        action: Action,
        row: &mut Row,
        decide: impl FnMut(&mut Row) -> Result<bool>,
        done: impl FnMut(&Row) -> Result<ControlFlow<()>>,
    ) -> Result<u64> {
        self.catch_up();
        self.write(|statement| statement.modify_rows(table, rows, action, row, decide, done))
    }

    #[inline]
    fn modify_rows(
        &mut self,
        table: &Table,
        rows: Rows,
        action: Action,
        row: &mut Row,
        mut decide: impl FnMut(&mut Row) -> Result<bool>,
        mut done: impl FnMut(&Row) -> Result<ControlFlow<()>>,
    ) -> Result<u64> {
        let mode = if action.only_locks() { LockMode::RowShare } else { LockMode::RowExclusive };
        let mut found = std::mem::take(&mut self.writer.found);
        found.clear();
        self.prefetch_for_update(table, rows);
        let _ = self.each_row(table, rows, mode, row, &mut |position, id, _| {
            found.push((position, id));
            Ok(ControlFlow::Continue(()))
        })?;
        // A lookup by a unique key leaves its one row in `row`. PostgreSQL fetches that tuple again
        // to update it, but not to lock or delete it.
        let has_copy = (action != Action::Update || self.direct.skips_refetch())
            && matches!(rows, Rows::Key(index, _) if index.unique);
        let mut count = 0;
        for &(position, id) in &found {
            self.prefetch_room(table.relation(position), id);
            if !has_copy {
                self.heap(table.relation(position)).copy_out(id, self.snapshot, row)?;
            }
            let mut qualifies = |row: &mut Row| Ok(rows.admit(row) && decide(row)?);
            if self.modify_row((table, position), id, action, row, &mut qualifies)? {
                count += 1;
                if done(row)?.is_break() {
                    break;
                }
            }
        }
        self.writer.found = found;
        Ok(count)
    }

    /// `row` holds the version at `id`.
    fn modify_row(
        &mut self,
        (table, position): (&Table, usize),
        mut id: RowId,
        action: Action,
        row: &mut Row,
        qualifies: &mut dyn FnMut(&mut Row) -> Result<bool>,
    ) -> Result<bool> {
        loop {
            self.writer.old_keys.clear();
            self.writer.old_keys.extend(table.indexes.iter().map(|index| row.int(index.column)));
            if !qualifies(row)? {
                return Ok(false);
            }
            let Err(ended) = self.apply((table, position), id, action, row)? else {
                return Ok(true);
            };
            let Some(newest) = self.lock_newest(table.relation(position), action, ended)? else {
                return Ok(false);
            };
            id = newest;
            self.heap(table.relation(position)).copy_out(id, self.snapshot, row)?;
        }
    }

    /// Follows a row that others have changed to its present version, if it has one, and locks that.
    fn lock_newest(
        &self,
        relation: &Relation,
        action: Action,
        mut ended: Ended,
    ) -> Result<Option<RowId>> {
        let heap = self.heap(relation);
        loop {
            let next = match ended {
                Ended::Busy if action == Action::LockOrFail => {
                    return Err(Error::new(
                        ErrorKind::Busy,
                        "could not obtain the lock on a row, which another transaction holds",
                    ));
                }
                Ended::ByUs | Ended::Busy => return Ok(None),
                _ if self.isolation == Isolation::RepeatableRead => {
                    return Err(cannot_serialize("another transaction has changed the row"));
                }
                Ended::Moved => {
                    return Err(cannot_serialize(
                        "another transaction has moved the row to another partition",
                    ));
                }
                Ended::Deleted => return Ok(None),
                Ended::Updated(next) => next,
            };

            match heap.claim(next, self.snapshot, action.waits())? {
                Ok(claim) => return claim.lock().map(|()| Some(next)),
                Err(later) => ended = later,
            }
        }
    }

    fn apply(
        &mut self,
        (table, position): (&Table, usize),
        id: RowId,
        action: Action,
        row: &Row,
    ) -> Result<Result<(), Ended>> {
        let relation = table.relation(position);
        let (heap, cpu) = (self.heap(relation), &self.backend.cx().cpu);
        if action.only_locks() {
            self.instance.make_log_room(self.backend)?;

            return heap
                .claim(id, self.snapshot, action.waits())?
                .map_or_else(|ended| Ok(Err(ended)), |claim| claim.lock().map(Ok));
        }
        let moves = action == Action::Update && table.admit(row.words())? != position;
        let xid = self.prepare_write(relation)?;
        let claim = match heap.claim(id, self.snapshot, action.waits())? {
            Ok(claim) => claim,
            Err(ended) => return Ok(Err(ended)),
        };
        if let Some(locker) = claim.locker.filter(|&locker| locker < xid) {
            self.writer.taken_locks.push(TakenLock { heap: relation.heap, id, locker, ender: xid });
        }
        if action == Action::Delete || moves {
            claim.delete(xid, moves)?;
            self.writer.count_garbage(cpu, relation, 1);
            return if moves { self.insert_row(table, row).map(Ok) } else { Ok(Ok(())) };
        }
        let same_keys = table
            .indexes
            .iter()
            .zip(&self.writer.old_keys)
            .all(|(index, &old)| row.int(index.column) == old);
        let placing = self.writer.placing(relation, false);
        let new = claim.update(xid, row.words(), same_keys, placing, self.snapshot)?;
        if !new.is_hot {
            self.writer.count_garbage(cpu, relation, new.garbage);
            add_entries(self.backend, self.snapshot, (table, relation), new.id, row.words())?;
        }
        Ok(Ok(()))
    }
}

impl Rows {
    #[inline]
    fn admit(self, row: &Row) -> bool {
        match self {
            Self::All => true,
            Self::Key(index, key) => row.int(index.column) == Some(key),
            Self::Ascending(index, low, high) | Self::Descending(index, low, high) => {
                row.int(index.column).is_some_and(|key| (low..=high).contains(&key))
            }
        }
    }
}
