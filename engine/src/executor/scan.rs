//! The scans of a statement: a lookup by key, an index scan and a sequential scan.

use std::ops::ControlFlow;

use latchlab_cpu::Cpu;

use super::statement::{Rows, Statement};
use crate::btree::IndexTuple;
use crate::catalog::{Index, Table};
use crate::error::Result;
use crate::lock::LockMode;
use crate::row::Row;
use crate::storage::RowId;

/// Called for each row with its partition's position in the table, its TID and its values.
pub(super) type Visitor<'v> = &'v mut dyn FnMut(usize, RowId, &Row) -> Result<ControlFlow<()>>;

impl<C: Cpu> Statement<'_, C> {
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
        for position in self.unpruned(table, 0..table.relation_count()) {
            let relation = table.relation(position);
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
        let mut positions = self.unpruned(table, table.prune_partitions(index.column, low, high));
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
