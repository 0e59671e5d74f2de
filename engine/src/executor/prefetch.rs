//! Starting a lookup's cache misses early. In a table that was loaded in key order, they then overlap.
//!
//! It reads only the buffer mapping and needs no lock, since a wrong guess loads a line that nobody uses.

use latchlab_cpu::Cpu;

use super::{Connection, Rows, Statement};
use crate::backend::Backend;
use crate::btree::BTree;
use crate::catalog::{Index, Relation, Table};
use crate::heap::Heap;
use crate::row::{Locality, Row};
use crate::storage::RowId;

impl<C: Cpu> Connection<'_, C> {
    /// A hint that the next statement will [`get`](super::Statement::get) this key into `row`. Under
    /// `prefetch=on`, its cache misses then begin before it has a snapshot and locks.
    #[inline(always)]
    pub fn prefetch(&self, table: &Table, index: Index, key: i64, row: &mut Row) {
        start_loads(&self.backend, table, index, key, &mut row.locality);
    }
}

impl<C: Cpu> Statement<'_, C> {
    /// Before an update looks for its rows.
    #[inline(always)]
    pub(super) fn prefetch_for_update(&self, table: &Table, rows: Rows, locality: &mut Locality) {
        if let Rows::Key(index, key) = rows
            && let Some((_, id)) = locality.guess(key)
            && let (Some(direct), Some(relation)) = (&self.backend.buffers.direct, table.stored())
        {
            start_loads(self.backend, table, index, key, locality);
            self.heap(relation).prefetch_for_update(direct, id, locality.words);
        }
    }

    /// Once it has found one, and has yet to get its id and its locks.
    #[inline(always)]
    pub(super) fn prefetch_room(&self, relation: &Relation, id: RowId) {
        if let Some(direct) =
            self.backend.buffers.direct.as_ref().filter(|_| self.instance.settings.prefetch)
        {
            self.heap(relation).prefetch_spare(direct, id.block());
        }
    }
}

#[inline(always)]
pub(super) fn start_loads<C: Cpu>(
    backend: &Backend<'_, C>,
    table: &Table,
    index: Index,
    key: i64,
    locality: &mut Locality,
) {
    if let Some((place, id)) = locality.guess(key)
        && let (Some(direct), Some(relation)) = (&backend.buffers.direct, table.stored())
        && let Some(&file) = relation.trees.get(index.number)
    {
        Heap { backend, files: relation.heap }.prefetch(direct, id, locality.words);
        BTree { backend, file }.prefetch(direct, place);
        (locality.guessed_key, locality.guessed_row) = (key, id.0);
    }
}
