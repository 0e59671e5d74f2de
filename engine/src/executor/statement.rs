//! One statement's reads.

use std::ops::ControlFlow;

use latchlab_cpu::{Cpu, Native};

use super::connection::Isolation;
use super::direct::DirectPath;
use super::modify_state::ModifyState;
use crate::backend::Backend;
use crate::btree::{BTree, IndexTuple};
use crate::catalog::{Index, Relation, Table};
use crate::error::{Error, Result};
use crate::heap::Heap;
use crate::instance::Instance;
use crate::lock::LockMode;
use crate::row::Row;
use crate::storage::{FileId, RowId};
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
    /// The first error of a write, which may have left a row without its index entries.
    pub(super) failure: Option<Error>,
}

/// Called for each row with its partition's position in the table, its TID and its values.
pub(super) type Visitor<'v> = &'v mut dyn FnMut(usize, RowId, &Row) -> Result<ControlFlow<()>>;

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
        self.snapshot_is_stale = self.isolation == Isolation::ReadCommitted;
        result.inspect_err(|error| {
            self.failure.get_or_insert_with(|| Error::new(error.kind(), error));
        })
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
        self.lock(relation.heap.rows, mode)?;
        self.lock(file, mode)?;
        Ok(BTree { backend: self.backend, file })
    }

    /// Reads a row that has `key` in an index. Returns false if there is none, and `row` is then
    /// all NULL.
    #[inline(always)]
    pub fn get(&mut self, table: &Table, index: Index, key: i64, row: &mut Row) -> Result<bool> {
        self.refresh_snapshot();
        Ok(self.look_up(table, index, key, LockMode::AccessShare, row)?.is_some())
    }

    /// Scans an index for `key`, and copies the first tuple that the snapshot sees into `row`, which
    /// must be one of `table`'s. Returns the position of the tuple's partition, and its TID.
    ///
    /// Follows `index_getnext_slot` in `access/index/indexam.c`.
    #[doc(alias = "index_getnext_slot")]
    #[inline(never)]
    pub(crate) fn locate(
        &self,
        table: &Table,
        index: Index,
        key: i64,
        mode: LockMode,
        row: &mut Row,
    ) -> Result<Option<(usize, RowId)>> {
        if table.stored().is_none() {
            self.lock(table.id, mode)?;
        }
        for position in table.prune_partitions(index.column, key, key) {
            let (relation, mut found) = (table.relation(position), None);
            let heap = self.heap(relation);
            self.open_tree(table, relation, index, mode)?.find(
                key,
                #[inline(always)]
                |root| {
                    found = heap.fetch(root, self.snapshot, row)?;
                    Ok(found.is_some())
                },
            )?;
            if let Some(id) = found {
                return Ok(Some((position, id)));
            }
            heap.test_index_for_old_snapshot(self.snapshot)?;
        }
        row.clear();
        Ok(None)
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

    /// [`select`](Self::select) with [`Rows::All`].
    pub fn scan(
        &mut self,
        table: &Table,
        row: &mut Row,
        visit: impl FnMut(&Row) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.select(table, Rows::All, row, visit)
    }

    /// Locks the table in `mode` and visits the chosen rows, by the scan that suits `rows`.
    #[inline]
    pub(super) fn each_row(
        &self,
        table: &Table,
        rows: Rows,
        mode: LockMode,
        row: &mut Row,
        visit: Visitor<'_>,
    ) -> Result<ControlFlow<()>> {
        let (index, bounds, descending) = match rows {
            Rows::All => return self.seq_scan(table, mode, row, visit),
            Rows::Key(index, key) if index.unique => {
                let found = self.look_up(table, index, key, mode, row)?;
                return found.map_or(Ok(ControlFlow::Continue(())), |(position, id)| {
                    visit(position, id, row)
                });
            }
            Rows::Key(index, key) => (index, (key, key), false),
            Rows::Ascending(index, low, high) => (index, (low, high), false),
            Rows::Descending(index, low, high) => (index, (low, high), true),
        };
        table.expect_schema(row.schema())?;
        self.index_scan(table, index, bounds, descending, mode, &mut |position, entry| {
            let found = self.heap(table.relation(position)).fetch(entry.row, self.snapshot, row)?;
            let Some(id) = found else {
                row.clear();
                return Ok(ControlFlow::Continue(()));
            };
            visit(position, id, row)
        })
    }

    /// Visits every visible tuple of each partition, in block order.
    ///
    /// Follows `ExecSeqScan` in `executor/nodeSeqscan.c`.
    #[doc(alias = "ExecSeqScan")]
    fn seq_scan(
        &self,
        table: &Table,
        mode: LockMode,
        row: &mut Row,
        visit: Visitor<'_>,
    ) -> Result<ControlFlow<()>> {
        table.expect_schema(row.schema())?;
        self.lock(table.id, mode)?;
        for (position, relation) in table.relations().enumerate() {
            self.lock(relation.heap.rows, mode)?;
            if self
                .heap(relation)
                .scan(self.snapshot, row, &mut |id, row| visit(position, id, row))?
                .is_break()
            {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Visits the index entries from `low` to `high` in key order, across partitions. If the
    /// partitions' keys interleave, their entries are gathered and sorted first.
    ///
    /// Follows `IndexNext` in `executor/nodeIndexscan.c`.
    #[doc(alias = "IndexNext")]
    fn index_scan(
        &self,
        table: &Table,
        index: Index,
        (low, high): (i64, i64),
        descending: bool,
        mode: LockMode,
        visit: &mut dyn FnMut(usize, IndexTuple) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        self.lock(table.id, mode)?;
        let mut positions = table.prune_partitions(index.column, low, high);
        let in_order = positions.len() < 2 || low == high || table.is_ordered_by(index.column);
        let mut gathered = Vec::new();
        while let Some(position) = if descending { positions.next_back() } else { positions.next() }
        {
            let relation = table.relation(position);
            let (heap, tree) = (self.heap(relation), self.open_tree(table, relation, index, mode)?);
            let flow = tree.range(low, high, descending, &mut |entry| {
                heap.test_index_for_old_snapshot(self.snapshot)?;
                if in_order {
                    return visit(position, entry);
                }
                gathered.push((entry, position));
                Ok(ControlFlow::Continue(()))
            })?;
            if flow.is_break() {
                return Ok(flow);
            }
            heap.test_index_for_old_snapshot(self.snapshot)?;
        }
        gathered.sort_unstable_by(|a, b| if descending { b.cmp(a) } else { a.cmp(b) });
        for (entry, position) in gathered {
            if visit(position, entry)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
