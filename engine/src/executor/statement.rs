//! One statement's reads.

use std::ops::ControlFlow;

use latchlab_cpu::{Cpu, Native};

use super::connection::Isolation;
use super::direct::DirectPath;
use super::modify_state::ModifyState;
use crate::backend::Backend;
use crate::btree::BTree;
use crate::catalog::{Index, Relation, Table};
use crate::error::{Error, Result};
use crate::heap::Heap;
use crate::instance::Instance;
use crate::lock::LockMode;
use crate::row::Row;
use crate::storage::FileId;
use crate::txn::Snapshot;

/// Which of a table's rows to visit. Bounds are the lowest and the highest key, inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rows {
    /// All of them, in no particular order.
    All,
    /// Those with this key.
    Key(Index, i64),
    /// Those within the bounds, lowest key first.
    Ascending(Index, i64, i64),
    /// Those within the bounds, highest key first.
    Descending(Index, i64, i64),
}

/// The reads and writes of one statement. They see one snapshot, and what the transaction itself
/// has written. Under read committed, a read that follows a write takes a new snapshot.
pub struct Statement<'a, C: Cpu = Native> {
    pub(crate) instance: &'a Instance,
    pub(crate) backend: &'a Backend<'a, C>,
    pub(crate) snapshot: &'a mut Snapshot,
    pub(super) direct: &'a DirectPath<'a>,
    pub(super) isolation: Isolation,
    pub(super) modify_state: &'a mut ModifyState,
    /// Whether a write under read committed may have built on commits that the snapshot does not
    /// see.
    pub(super) snapshot_is_stale: bool,
    /// Whether the statement has begun a `COPY`.
    pub(super) has_copied: bool,
    pub(super) epilogue: Epilogue,
}

/// What is left to do when a statement's caller has finished with it.
pub(super) enum Epilogue {
    None,
    /// Fire the events that the statement's writes have queued for foreign keys.
    FireTriggers,
    /// Return the first error of a write, which may have left a row without its index entries.
    Fail(Error),
}

impl<'a, C: Cpu> Statement<'a, C> {
    #[inline(always)]
    pub(crate) fn lock(&self, relation: FileId, mode: LockMode) -> Result<()> {
        self.backend.txn.locks.lock_relation(self.backend.cx(), relation, mode)
    }

    #[inline(always)]
    pub(crate) fn heap(&self, relation: &Relation) -> Heap<'a, C> {
        Heap { backend: self.backend, files: relation.heap }
    }

    /// Runs a write, and remembers a failure. The failure then aborts the transaction, whatever the
    /// caller does with the error.
    #[inline(always)]
    pub(super) fn write<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = run(self);
        self.backend.buffers.release_kept_pin();
        self.snapshot_is_stale = self.isolation == Isolation::ReadCommitted;
        result.inspect_err(|error| {
            if !matches!(self.epilogue, Epilogue::Fail(_)) {
                self.epilogue = Epilogue::Fail(Error::new(error.kind(), error));
            }
        })
    }

    /// Carries out an epilogue other than [`Epilogue::None`].
    #[cold]
    #[inline(never)]
    pub(super) fn finish(&mut self) -> Result<()> {
        match &self.epilogue {
            Epilogue::Fail(error) => Err(Error::new(error.kind(), error)),
            _ => self.write(Self::fire_triggers),
        }
    }

    /// Takes a new snapshot before a read that follows a write. The write may have updated a tuple
    /// whose commit the old snapshot does not see. That snapshot would then show two versions of
    /// one row: the tuple that the unseen commit replaced, and this transaction's own.
    #[inline(always)]
    pub(super) fn refresh_snapshot(&mut self) {
        if self.snapshot_is_stale {
            self.renew_snapshot();
        }
    }

    /// Lets the next read or write use the present snapshot, even though it follows a write. That
    /// suits a caller that has only locked rows, or that will not visit the rows that it has changed.
    #[inline]
    pub fn keep_snapshot(&mut self) {
        self.snapshot_is_stale = false;
    }

    #[cold]
    fn renew_snapshot(&mut self) {
        let (txn, cx) = (&self.backend.txn, self.backend.cx());
        txn.release_snapshot(cx);
        txn.take_snapshot(cx, self.snapshot);
        self.snapshot_is_stale = false;
    }

    /// Locks a relation and one of its indexes, and returns the index.
    ///
    /// Follows `index_open` in `access/index/indexam.c`.
    #[doc(alias = "index_open")]
    #[inline(always)]
    pub(super) fn open_tree(
        &self,
        table: &Table,
        relation: &Relation,
        index: Index,
        mode: LockMode,
    ) -> Result<BTree<'a, C>> {
        let file = *relation.trees.get(index.number).ok_or_else(|| table.foreign("index"))?;
        self.backend.txn.locks.lock_both(self.backend.cx(), [relation.heap.rows, file], mode)?;
        Ok(BTree { backend: self.backend, file })
    }

    /// Reads a row that has `key` in an index. Returns false if there is none, and `row` is then
    /// all NULL.
    #[inline(always)]
    pub fn get(&mut self, table: &Table, index: Index, key: i64, row: &mut Row) -> Result<bool> {
        self.refresh_snapshot();
        Ok(self.look_up(table, index, key, LockMode::AccessShare, row)?.is_some())
    }

    /// Reads each of the chosen rows into `row`, and calls `visit` with it.
    pub fn select(
        &mut self,
        table: &Table,
        rows: Rows,
        row: &mut Row,
        mut visit: impl FnMut(&Row) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.refresh_snapshot();
        self.each_row(table, rows, LockMode::AccessShare, row, &mut |_, _, row| visit(row))
            .map(drop)
    }

    /// Starts reads that may nest, as the scans of a join do.
    pub fn reader(&mut self) -> Reader<'_, 'a, C> {
        self.refresh_snapshot();
        Reader(self)
    }

    /// [`select`](Self::select) with [`Rows::All`].
    pub fn scan(
        &mut self,
        table: &Table,
        row: &mut Row,
        visit: impl FnMut(&Row) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.select(table, Rows::All, row, visit)
    }
}

/// Reads that share one snapshot, and that may be called from each other's visitors.
pub struct Reader<'s, 'a, C: Cpu = Native>(&'s Statement<'a, C>);

impl<C: Cpu> Reader<'_, '_, C> {
    /// Like [`Statement::select`]. If `partitions` lists ascending positions in
    /// [`Table::partitions`], the scan may skip every other partition.
    pub fn select(
        &self,
        table: &Table,
        partitions: Option<&[usize]>,
        rows: Rows,
        row: &mut Row,
        mut visit: impl FnMut(&Row) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let within = (table, || partitions.filter(|_| table.stored().is_none()));
        self.0
            .each_row_within(within, rows, LockMode::AccessShare, row, &mut |_, _, row| visit(row))
            .map(drop)
    }
}
