//! The scans of a statement: a lookup by key, an index scan and a sequential scan.

use std::ops::ControlFlow;

use latchlab_cpu::Cpu;

use super::plan::among;
use super::statement::{Rows, Statement};
use crate::backend::IndexProtocol;
use crate::btree::{BTree, IndexTuple, Liveness};
use crate::buffer::ScanPin;
use crate::catalog::{Index, Table};
use crate::error::Result;
use crate::heap::{Fetched, Heap};
use crate::lock::LockMode;
use crate::row::Row;
use crate::storage::RowId;

/// Called for each row with its partition's position in the table, its TID and its values.
pub(super) type Visitor<'v> = &'v mut dyn FnMut(usize, RowId, &mut Row) -> Result<ControlFlow<()>>;

fn liveness(fetched: Fetched) -> Liveness {
    if fetched == Fetched::Dead { Liveness::Dead } else { Liveness::MayLive }
}

/// Releases an index scan's pin, or keeps it until the end of the write that the scan is for.
#[inline(always)]
fn end_scan<C: Cpu>(held: Option<ScanPin<'_, C>>, mode: LockMode) {
    if let Some(held) = held.filter(|_| mode != LockMode::AccessShare) {
        held.keep_for_write();
    }
}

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
            if self.instance.settings.small_table_scans
                && let Some(found) = self.scan_if_small(&heap, (index, key), mode, row)?
            {
                let Some(id) = found else { continue };
                return Ok(Some((position, id)));
            }
            let tree = self.open_tree(table, relation, index, mode)?;
            if self.backend.index_protocol == IndexProtocol::Nbtree && index.unique {
                found = self.visit_versions((&tree, &heap), key, mode, row)?;
            } else {
                tree.find(
                    key,
                    #[inline(always)]
                    |root| {
                        found = heap.fetch(root, self.snapshot, row)?;
                        Ok(found.is_some())
                    },
                )?;
            }
            if let Some(id) = found {
                return Ok(Some((position, id)));
            }
            heap.test_index_for_old_snapshot(self.snapshot)?;
        }
        row.clear();
        Ok(None)
    }

    /// Looks for `key` by a sequential scan if the heap has one page, and otherwise returns `None`.
    /// PostgreSQL's planner finds that cheaper than any index. A page that is added during the scan
    /// holds no tuple that the snapshot sees.
    #[inline(never)]
    fn scan_if_small(
        &self,
        heap: &Heap<'_, C>,
        (index, key): (Index, i64),
        mode: LockMode,
        row: &mut Row,
    ) -> Result<Option<Option<RowId>>> {
        self.lock(heap.files.rows, mode)?;
        if !heap.has_one_page()? {
            return Ok(None);
        }
        let mut held = self.backend.buffers.scan_pin();
        let found =
            heap.find_on_first_page(held.as_mut(), (index.column, key), self.snapshot, row)?;
        end_scan(held, mode);
        Ok(Some(found))
    }

    /// Visits every live entry of `key` in a unique index, and returns the TID of the last visible
    /// tuple. PostgreSQL's scan does not know that it can stop at the first.
    #[inline(never)]
    fn visit_versions(
        &self,
        (tree, heap): (&BTree<'_, C>, &Heap<'_, C>),
        key: i64,
        mode: LockMode,
        row: &mut Row,
    ) -> Result<Option<RowId>> {
        let (mut held, mut found, mut is_stale) = (self.backend.buffers.scan_pin(), None, false);
        tree.versions(key, &mut |entry| {
            let fetched = self.fetch(heap, &mut held, entry.row, row)?;
            match fetched {
                Fetched::Visible(id) => (found, is_stale) = (Some(id), false),
                // An optimistic read that had to be repeated may have overwritten `row` first.
                _ => is_stale = held.is_none(),
            }
            Ok(ControlFlow::Continue(liveness(fetched)))
        })?;
        if let Some(id) = found.filter(|_| is_stale) {
            heap.copy_out(id, self.snapshot, row)?;
        }
        end_scan(held, mode);
        Ok(found)
    }

    /// Reads the HOT chain of an index entry, through the scan's pin if readers take pins.
    ///
    /// Follows `index_fetch_heap` in `access/index/indexam.c`.
    #[doc(alias = "index_fetch_heap")]
    #[inline(always)]
    fn fetch(
        &self,
        heap: &Heap<'_, C>,
        held: &mut Option<ScanPin<'_, C>>,
        root: RowId,
        row: &mut Row,
    ) -> Result<Fetched> {
        match held {
            Some(held) => heap.fetch_pinned(held, root, self.snapshot, row),
            None => Ok(heap
                .fetch(root, self.snapshot, row)?
                .map_or(Fetched::Invisible, Fetched::Visible)),
        }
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
        self.each_row_within((table, || self.scan_limit(table)), rows, mode, row, visit)
    }

    /// Like [`each_row`](Self::each_row), but may skip the partitions that `listed` leaves out. The
    /// list is a closure so that a lookup by a unique key need not fetch it.
    #[inline(always)]
    pub(super) fn each_row_within<'l>(
        &self,
        (table, listed): (&Table, impl FnOnce() -> Option<&'l [usize]>),
        rows: Rows,
        mode: LockMode,
        row: &mut Row,
        visit: Visitor<'_>,
    ) -> Result<ControlFlow<()>> {
        let (index, bounds, descending) = match rows {
            Rows::All => return self.seq_scan(table, listed(), mode, row, visit),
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
        let mut held = self.backend.buffers.scan_pin();
        let flow = self.index_scan(
            (table, listed()),
            index,
            bounds,
            descending,
            mode,
            &mut |position, entry| {
                let heap = self.heap(table.relation(position));
                let fetched = self.fetch(&heap, &mut held, entry.row, row)?;
                let Fetched::Visible(id) = fetched else {
                    row.clear();
                    return Ok(ControlFlow::Continue(liveness(fetched)));
                };
                Ok(visit(position, id, row)?.map_continue(|()| Liveness::MayLive))
            },
        )?;
        end_scan(held, mode);
        Ok(flow)
    }

    /// Lists the chosen rows in `found`, and keeps copies of them for the write that follows.
    #[inline(never)]
    pub(super) fn find_and_keep(
        &mut self,
        (table, rows): (&Table, Rows),
        mode: LockMode,
        row: &mut Row,
        found: &mut Vec<(usize, RowId)>,
    ) -> Result<()> {
        let mut copies = std::mem::take(&mut self.modify_state.found_rows);
        copies.clear();
        let scanned = self.each_row(table, rows, mode, row, &mut |position, id, row| {
            found.push((position, id));
            copies.push(row);
            Ok(ControlFlow::Continue(()))
        });
        self.modify_state.found_rows = copies;
        scanned.map(drop)
    }

    /// Visits every visible tuple of each partition, in block order.
    ///
    /// Follows `ExecSeqScan` in `executor/nodeSeqscan.c`.
    #[doc(alias = "ExecSeqScan")]
    fn seq_scan(
        &self,
        table: &Table,
        listed: Option<&[usize]>,
        mode: LockMode,
        row: &mut Row,
        visit: Visitor<'_>,
    ) -> Result<ControlFlow<()>> {
        table.expect_schema(row.schema())?;
        self.lock(table.id, mode)?;
        for position in among(0..table.relation_count(), listed) {
            let relation = table.relation(position);
            self.lock(relation.heap.rows, mode)?;
            let heap = self.heap(relation);
            let ring =
                if self.instance.settings.statement_rings { heap.scan_ring()? } else { None };
            if heap
                .scan_through(ring.as_ref(), self.snapshot, row, &mut |id, row| {
                    visit(position, id, row)
                })?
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
        (table, listed): (&Table, Option<&[usize]>),
        index: Index,
        (low, high): (i64, i64),
        descending: bool,
        mode: LockMode,
        visit: &mut dyn FnMut(usize, IndexTuple) -> Result<ControlFlow<(), Liveness>>,
    ) -> Result<ControlFlow<()>> {
        self.lock(table.id, mode)?;
        let mut positions = among(table.prune_partitions(index.column, low, high), listed);
        let in_order = positions.len() < 2 || low == high || table.is_ordered_by(index.column);
        let mut gathered = Vec::new();
        while let Some(position) = if descending { positions.next_back() } else { positions.next() }
        {
            let relation = table.relation(position);
            let (heap, tree) = (self.heap(relation), self.open_tree(table, relation, index, mode)?);
            let mut each_entry = |entry| {
                heap.test_index_for_old_snapshot(self.snapshot)?;
                if in_order {
                    return visit(position, entry);
                }
                gathered.push((entry, position));
                Ok(ControlFlow::Continue(Liveness::MayLive))
            };
            let flow = match self.backend.index_protocol {
                IndexProtocol::Nbtree => {
                    tree.range_killing((low, high), descending, &mut each_entry)?
                }
                IndexProtocol::NewestFirst => tree.range(low, high, descending, &mut |entry| {
                    Ok(each_entry(entry)?.map_continue(drop))
                })?,
            };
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
