//! Emptying a table.

use std::collections::BTreeSet;

use latchlab_cpu::Cpu;

use super::Connection;
use crate::buffer::BufferClient;
use crate::catalog::{Relation, Table};
use crate::error::{Error, Result};
use crate::lock::LockMode;

impl<C: Cpu> Connection<'_, C> {
    /// Empties a table, after waiting for an `AccessExclusive` lock on it. Truncation cannot be
    /// rolled back, so it is refused inside a transaction. It is also refused if a foreign key of
    /// another table references the table.
    pub fn truncate(&mut self, table: &Table) -> Result<()> {
        self.truncate_together(&[table], false)
    }

    /// As [`truncate`](Self::truncate), for several tables at once, which may reference each other.
    /// With `cascade`, every table that references one of them is emptied too.
    ///
    /// Follows `ExecuteTruncate` in `commands/tablecmds.c`.
    #[doc(alias = "ExecuteTruncate")]
    pub fn truncate_together(&mut self, tables: &[&Table], cascade: bool) -> Result<()> {
        if self.in_transaction() {
            return Err(Error::invalid("a table cannot be truncated inside a transaction"));
        }
        let (instance, log) = (self.instance, self.instance.log());
        let mut tables = tables.to_vec();
        let keys = || instance.foreign_keys.iter().zip(&instance.resolved_keys);
        while let Some((key, resolved)) =
            keys().find(|(_, key)| key.is_broken_without(&tables, &instance.tables))
        {
            if !cascade {
                return Err(Error::invalid(format_args!(
                    "foreign key \"{}\" references \"{}\"; truncate \"{}\" with it, or use CASCADE",
                    key.name, key.parent, key.child
                )));
            }
            tables.push(resolved.child.of(&instance.tables));
        }
        let relations = || tables.iter().flat_map(|table| table.relations());
        self.statement(|statement| {
            let heaps: BTreeSet<_> = relations().map(|relation| relation.heap.rows).collect();
            tables.iter().try_for_each(|it| statement.lock(it.id, LockMode::AccessExclusive))?;
            heaps.iter().try_for_each(|&heap| statement.lock(heap, LockMode::AccessExclusive))?;

            let (backend, cx) = (statement.backend, statement.backend.cx());
            instance.make_log_room(backend)?;
            // Block checkpoints, so that a control file records either the truncated sizes or a
            // redo pointer before the truncation record.
            let _no_checkpoint = instance.lock_checkpoint(backend);
            log.check(&cx.cpu)?;
            let logged = tables.iter().filter(|table| !table.is_unlogged());
            let logged: Vec<_> =
                logged.flat_map(|table| table.relations()).map(|it| it.heap.rows).collect();
            if !logged.is_empty() {
                log.flush(cx, backend.buffers.wal.log_truncate(cx, &logged)?)?;
            }
            truncate_relations(&backend.buffers, relations())
                .inspect_err(|error| log.poison(&cx.cpu, error))
        })
    }
}

/// Empties relations that no other client can reach. An empty index is one page of zeros.
pub fn truncate_relations<'a, C: Cpu>(
    buffers: &BufferClient<'_, C>,
    relations: impl Iterator<Item = &'a Relation>,
) -> Result<()> {
    let (cpu, mut relations) = (&buffers.cx.cpu, Vec::from_iter(relations));
    relations.sort_by_key(|relation| relation.heap.rows);
    relations.dedup_by_key(|relation| relation.heap.rows);
    let files: BTreeSet<_> = relations.iter().copied().flat_map(Relation::files).collect();
    buffers.discard(|file| files.contains(&file));
    files.iter().try_for_each(|&file| buffers.files.get(file)?.clear(cpu))?;
    for relation in relations {
        relation.trees.iter().try_for_each(|&tree| buffers.files.get(tree)?.grow(cpu, 1))?;
        relation.dead_tuples.set(cpu, 0);
        relation.reltuples.set(cpu, 0);
    }
    Ok(())
}
