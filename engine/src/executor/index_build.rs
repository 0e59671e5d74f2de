//! Building an index over a heap that nobody else is using.

use std::ops::ControlFlow;

use latchlab_cpu::Cpu;

use super::insert::Origin;
use super::statement::Statement;
use crate::btree::{Builder, IndexTuple};
use crate::catalog::{Index, Relation, Table};
use crate::error::{Error, ErrorKind, Result};

impl<C: Cpu> Statement<'_, C> {
    /// Builds an index from its heap. A heap in key order, as a loaded one usually is, streams into
    /// the tree. If the heap turns out to be out of order, the build starts again and sorts in
    /// memory.
    ///
    /// Follows `btbuild` in `access/nbtree/nbtsort.c`.
    #[doc(alias = "btbuild")]
    pub(crate) fn build_index(
        &self,
        table: &Table,
        relation: &Relation,
        index: Index,
        origin: Origin,
    ) -> Result<()> {
        let (file, cpu) =
            (self.backend.buffers.files.get(relation.trees[index.number])?, &self.backend.cx().cpu);
        let mut row = table.projection(&[index.column]);
        let mut each_entry = |visit: &mut dyn FnMut(IndexTuple) -> Result<ControlFlow<()>>| {
            self.heap(relation).scan(self.snapshot, &mut row, &mut |id, row| match row
                .int(index.column)
            {
                Some(key) if origin == Origin::Load => visit(IndexTuple { key, row: id }),
                Some(key) => visit(IndexTuple { key, row: self.heap(relation).root_of(id)? }),
                None => Ok(ControlFlow::Continue(())),
            })
        };
        let push = |builder: &mut Builder<'_, C>,
                    last: &mut Option<IndexTuple>,
                    entry: IndexTuple| match last.replace(entry) {
            Some(last) if last.key == entry.key && index.unique => {
                Err(duplicate_key(table, index, entry.key))
            }
            Some(last) if last > entry => Ok(ControlFlow::Break(())),
            _ => builder.push(entry).map(ControlFlow::Continue),
        };

        let (mut builder, mut last) = (Builder::new(file, cpu)?, None);
        if each_entry(&mut |entry| push(&mut builder, &mut last, entry))?.is_break() {
            let mut entries = Vec::new();
            let _ = each_entry(&mut |entry| {
                entries
                    .try_reserve(1)
                    .map_err(|_| Error::new(ErrorKind::Resources, "no memory to sort an index"))?;
                entries.push(entry);
                Ok(ControlFlow::Continue(()))
            })?;
            entries.sort_unstable();
            (builder, last) = (Builder::new(file, cpu)?, None);
            entries
                .into_iter()
                .try_for_each(|entry| push(&mut builder, &mut last, entry).map(drop))?;
        }
        builder.finish()
    }
}

pub(super) fn duplicate_key(table: &Table, index: Index, key: i64) -> Error {
    let (table, column) = (table.name(), table.schema.name_of(index.column));
    let message = format!(
        "duplicate key value violates a unique index of \"{table}\": ({column})=({key}) already exists"
    );
    Error::new(ErrorKind::Constraint, message)
}
