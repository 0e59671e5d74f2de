//! One statement's inserts, and the index entries of new versions.

use latchlab_cpu::Cpu;

use super::index_build::duplicate_key;
use super::statement::Statement;
use crate::backend::Backend;
use crate::btree::{BTree, DuplicateKey, IndexTuple};
use crate::catalog::{Relation, Table};
use crate::error::{Error, Result};
use crate::heap::{BatchKind, Heap, InsertMethod, KeyUse};
use crate::lock::LockMode;
use crate::row::{Row, RowBatch};
use crate::storage::{RowId, Xid};
use crate::txn::Snapshot;

/// Where the rows of a batch come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// An ordinary transaction, whose xid the tuples get.
    Transaction,
    /// The load of a table that no client can see yet. The tuples are frozen, and indexed
    /// afterwards.
    Load,
}

/// Inserts the tuple at `id` in each of its relation's indexes. If a transaction in progress holds
/// the same unique key, this waits for that transaction and tries again.
///
/// Follows `ExecInsertIndexTuples` in `executor/execIndexing.c`.
#[doc(alias = "ExecInsertIndexTuples")]
pub(super) fn insert_index_tuples<C: Cpu>(
    backend: &Backend<'_, C>,
    snapshot: &Snapshot,
    (table, relation): (&Table, &Relation),
    id: RowId,
    row: &[u64],
) -> Result<()> {
    let heap = Heap { backend, files: relation.heap };
    let judge = |rival| {
        Ok(match heap.key_use(rival, snapshot)? {
            KeyUse::Dead => DuplicateKey::Dead,
            KeyUse::Deleted => DuplicateKey::Harmless,
            KeyUse::Undecided(xid) => DuplicateKey::Conflict(Some(xid)),
            KeyUse::Taken => DuplicateKey::Conflict(None),
        })
    };
    for (&index, &file) in table.indexes.iter().zip(&relation.trees) {
        let Some(key) = index.column.int(row) else { continue };
        let (tree, entry) = (BTree { backend, file }, IndexTuple { key, row: id });
        if !index.unique {
            tree.insert(entry)?;
            continue;
        }
        while let Some(conflict) = tree.insert_unique(entry, judge)? {
            let undecided = conflict.ok_or_else(|| duplicate_key(table, index, key))?;
            backend.txn.wait_for(backend.cx(), snapshot, undecided)?;
        }
    }
    Ok(())
}

impl<C: Cpu> Statement<'_, C> {
    /// Locks a relation and its indexes for writing, makes room in the WAL, and returns the xid to
    /// write with.
    #[inline]
    pub(super) fn prepare_write(&self, relation: &Relation) -> Result<Xid> {
        self.lock(relation.heap.rows, LockMode::RowExclusive)?;
        relation.trees.iter().try_for_each(|&tree| {
            self.backend.txn.locks.lock_for_statement(self.backend.cx(), tree)
        })?;
        self.instance.make_log_room(self.backend)?;
        self.backend.writer_xid()
    }

    /// Inserts one row.
    pub fn insert(&mut self, table: &Table, row: &Row) -> Result<()> {
        self.write(|statement| statement.insert_row(table, row))
    }

    /// Routes a row to its partition, and inserts its tuple and its index entries.
    ///
    /// Follows `ExecInsert` in `executor/nodeModifyTable.c`.
    #[doc(alias = "ExecInsert")]
    pub(super) fn insert_row(&mut self, table: &Table, row: &Row) -> Result<()> {
        table.expect_schema(row.schema())?;
        let relation = table.relation(table.route_row(row.words())?);
        self.lock(table.id, LockMode::RowExclusive)?;
        let (xid, heap) = (self.prepare_write(relation)?, self.heap(relation));
        self.modify_state.count_inserted(relation, 1);
        let (method, target) = self.modify_state.insert_target(relation, false);
        let id = heap.insert(xid, row.words(), method, target)?;
        if !relation.triggers.is_empty() {
            self.queue_insert(relation, id);
        }
        insert_index_tuples(self.backend, self.snapshot, (table, relation), id, row.words())
    }

    /// Inserts rows a page at a time, through a ring of buffers, as `COPY` does. One statement's
    /// calls are the batches of one `COPY`.
    ///
    /// Follows `CopyFrom` in `commands/copyfrom.c`.
    #[doc(alias = "CopyFrom")]
    pub fn copy(&mut self, table: &Table, rows: &RowBatch) -> Result<()> {
        if !std::mem::replace(&mut self.has_copied, true) {
            self.modify_state.begin_copy();
        }
        self.write(|statement| {
            statement.lock(table.id, LockMode::RowExclusive)?;
            statement.insert_batch(table, rows, Origin::Transaction)
        })
    }

    /// Sorts a batch by partition, and inserts each partition's rows a page at a time.
    ///
    /// Follows `CopyMultiInsertBufferFlush` in `commands/copyfrom.c`.
    #[doc(alias = "CopyMultiInsertBufferFlush")]
    pub(crate) fn insert_batch(
        &mut self,
        table: &Table,
        rows: &RowBatch,
        origin: Origin,
    ) -> Result<()> {
        rows.schemas().iter().try_for_each(|schema| table.expect_schema(schema))?;
        let count = u32::try_from(rows.len())
            .map_err(|_| Error::invalid("a batch holds fewer than 2^32 rows"))?;
        let mut routes = std::mem::take(&mut self.modify_state.routes);
        routes.clear();
        for index in 0..count {
            routes.push((table.route_row(rows.row(index as usize))? as u32, index));
        }
        routes.sort_unstable();
        let (instance, backend) = (self.instance, self.backend);
        let mut to_check = std::mem::take(&mut self.modify_state.found);
        to_check.clear();
        for run in routes.chunk_by(|a, b| a.0 == b.0) {
            let relation = table.relation(run[0].0 as usize);
            let (heap, row) = (self.heap(relation), |index: usize| rows.row(run[index].1 as usize));
            if origin == Origin::Load {
                // A load uses no ring of buffers, so that the data stays in the pool. It sets the
                // visibility map under any setting, as the data may be run under another.
                let (usual, target) = self.modify_state.insert_target(relation, false);
                let method = InsertMethod { batch: BatchKind::Bulk, use_fsm: false, ..usual };
                heap.insert_many(Xid::FROZEN, (run.len(), row), method, target, |block, _| {
                    heap.update_all_visible(block, Xid::FIRST, None)
                })?;
                continue;
            }
            let (xid, snapshot, mut next) = (self.prepare_write(relation)?, &*self.snapshot, 0);
            self.modify_state.count_inserted(relation, run.len());
            let (method, target) = self.modify_state.insert_target(relation, true);
            heap.insert_many(xid, (run.len(), row), method, target, |block, slots| {
                if !relation.triggers.is_empty() {
                    let position = run[0].0 as usize;
                    to_check.extend(slots.iter().map(|&slot| (position, RowId::new(block, slot))));
                }
                for &slot in slots.iter().filter(|_| !table.indexes.is_empty()) {
                    instance.make_log_room(backend)?;
                    insert_index_tuples(
                        backend,
                        snapshot,
                        (table, relation),
                        RowId::new(block, slot),
                        row(next),
                    )?;
                    next += 1;
                }
                instance.make_log_room(backend)
            })?;
        }
        to_check.iter().for_each(|&(position, id)| self.queue_insert(table.relation(position), id));
        (self.modify_state.routes, self.modify_state.found) = (routes, to_check);
        Ok(())
    }
}
