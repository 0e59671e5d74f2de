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
    /// rolled back, so it is refused inside a transaction.
    ///
    /// Follows `ExecuteTruncate` in `commands/tablecmds.c`.
    #[doc(alias = "ExecuteTruncate")]
    pub fn truncate(&mut self, table: &Table) -> Result<()> {
        if self.in_transaction() {
            return Err(Error::invalid("a table cannot be truncated inside a transaction"));
        }
        let (instance, log) = (self.instance, self.instance.log());
        self.statement(|statement| {
            let heaps: Vec<_> = table.relations().map(|relation| relation.heap.rows).collect();
            statement.lock(table.id, LockMode::AccessExclusive)?;
            heaps.iter().try_for_each(|&heap| statement.lock(heap, LockMode::AccessExclusive))?;

            let (backend, cx) = (statement.backend, statement.backend.cx());
            instance.make_log_room(backend)?;
            // Block checkpoints, so that a control file records either the truncated sizes or a
            // redo pointer before the truncation record.
            let _no_checkpoint = instance.lock_checkpoint(backend);
            log.check(&cx.cpu)?;
            if !table.is_unlogged() {
                log.flush(cx, backend.buffers.wal.log_truncate(cx, &heaps)?)?;
            }
            truncate_relations(&backend.buffers, table.relations())
                .inspect_err(|error| log.poison(&cx.cpu, error))
        })
    }
}

/// Empties relations that no other client can reach. An empty index is one page of zeros.
pub fn truncate_relations<'a, C: Cpu>(
    buffers: &BufferClient<'_, C>,
    relations: impl Iterator<Item = &'a Relation>,
) -> Result<()> {
    let (cpu, relations) = (&buffers.cx.cpu, Vec::from_iter(relations));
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
