//! Vacuum: prunes every heap page, removes the index entries of dead line pointers, and then frees
//! those line pointers.
//!
//! A relation's first vacuum since the database was opened reads the whole heap. Later ones skip the
//! pages that the visibility map shows to be all-visible. Files never shrink.

use latchlab_cpu::Cpu;
use latchlab_cpu::Ordering::Relaxed;

use crate::btree::BTree;
use crate::buffer::Ring;
use crate::catalog::{Relation, Table};
use crate::error::{Error, ErrorKind, Result};
use crate::executor::Connection;
use crate::heap::{Heap, rows_per_page};
use crate::lock::{LockMode, LockTag};
use crate::storage::{Block, RowId};

/// The most dead line pointers that vacuum collects before it cleans the indexes: 16 MB of them.
const MAX_DEAD_ITEMS: usize = 2 << 20;
/// A table is due for vacuum when its dead tuples exceed this threshold plus one for each
/// `ROWS_PER_DEAD_TUPLE` rows. Both values are PostgreSQL's defaults.
const VACUUM_THRESHOLD: u64 = 50;
const ROWS_PER_DEAD_TUPLE: u64 = 5;

impl<C: Cpu> Connection<'_, C> {
    /// Makes the space of a table's dead tuples and index entries reusable. Other clients can use
    /// the table meanwhile.
    pub fn vacuum(&mut self, table: &Table) -> Result<()> {
        table.relations().try_for_each(|relation| self.vacuum_relation(relation, &|| true))
    }

    /// Vacuums each relation that has enough dead tuples. Stops early once `go_on` returns false.
    ///
    /// Follows `do_autovacuum` and `relation_needs_vacanalyze` in `postmaster/autovacuum.c`.
    #[doc(alias = "do_autovacuum")]
    #[doc(alias = "relation_needs_vacanalyze")]
    pub(super) fn vacuum_due_tables(&mut self, go_on: &dyn Fn() -> bool) -> Result<()> {
        for relation in self.instance.tables.iter().flat_map(Table::relations) {
            let dead_tuples = relation.dead_tuples.get(self.cpu());
            if dead_tuples > VACUUM_THRESHOLD
                && dead_tuples
                    > VACUUM_THRESHOLD + self.estimate_rows(relation)? / ROWS_PER_DEAD_TUPLE
            {
                match self.vacuum_relation(relation, go_on) {
                    Err(error)
                        if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::Deadlock) =>
                    {
                        break;
                    }
                    done => done?,
                }
            }
        }
        Ok(())
    }

    /// Estimates a relation's rows from the last vacuum's count, or from the heap's size if no
    /// vacuum has run.
    fn estimate_rows(&self, relation: &Relation) -> Result<u64> {
        const TYPICAL_ROW_WORDS: usize = 13;
        Ok(match relation.reltuples.get(self.cpu()) {
            0 => {
                u64::from(self.backend.blocks(relation.heap.rows)?)
                    * rows_per_page(TYPICAL_ROW_WORDS) as u64
            }
            counted => counted,
        })
    }

    /// Vacuums one table or partition in a transaction of its own.
    ///
    /// Follows `vacuum_rel` in `commands/vacuum.c`.
    #[doc(alias = "vacuum_rel")]
    fn vacuum_relation(&mut self, relation: &Relation, go_on: &dyn Fn() -> bool) -> Result<()> {
        if self.in_transaction() {
            return Err(Error::invalid("a table cannot be vacuumed inside a transaction"));
        }
        // Vacuum needs a transaction to hold its locks. It takes no snapshot, which would hold back
        // the xmin horizon.
        self.begin(Default::default())?;
        let vacuumed = self.vacuum_locked(relation, go_on);
        self.rollback().and(vacuumed)
    }

    /// Locks the relation and scans its heap, cleaning the indexes and freeing line pointers after
    /// each batch of dead items.
    ///
    /// Follows `heap_vacuum_rel` and `lazy_scan_heap` in `access/heap/vacuumlazy.c`.
    #[doc(alias = "heap_vacuum_rel")]
    #[doc(alias = "lazy_scan_heap")]
    fn vacuum_locked(&self, relation: &Relation, go_on: &dyn Fn() -> bool) -> Result<()> {
        let (backend, cx) = (&self.backend, self.backend.cx());
        let (heap, locks) = (Heap { backend, files: relation.heap }, &backend.txn.locks);
        locks.lock_relation(cx, relation.heap.rows, LockMode::RowExclusive)?;
        let _alone = locks.hold(cx, LockTag::Vacuum(relation.heap.rows), LockMode::Exclusive)?;
        let mut pace = || match go_on() {
            true => self.instance.make_log_room(backend),
            false => Err(Error::new(ErrorKind::Interrupted, "vacuum was interrupted")),
        };

        let reported = relation.dead_tuples.get(&cx.cpu);
        let horizon = backend.txn.horizon(cx).max(heap.early_horizon().unwrap_or_default());
        // A page is all-visible only if its tuples have hint bits. Raising the watermark for no such
        // reason would send the readers of every other table to the clog.
        if backend.has_visibility_map {
            backend.txn.raise_abort_watermark(&cx.cpu, horizon);
        }
        let blocks = backend.blocks(relation.heap.rows)?;
        let (ring, mut dead, mut tuples) =
            (Ring::for_vacuum(&self.instance.shared.pool), Vec::new(), 0);
        let (mut freed, mut skipped, last_count) = (0, 0, relation.reltuples.get(&cx.cpu));
        let trusts_map = backend.has_visibility_map && last_count > 0;
        let update_map = |block| match backend.has_visibility_map {
            true => heap.update_all_visible(block, horizon, Some(&ring)),
            false => Ok(()),
        };
        for block in 0..blocks {
            pace()?;
            if trusts_map && heap.is_all_visible(Block(block))? {
                skipped += 1;
            } else {
                tuples += heap.collect_dead(Block(block), horizon, &ring, &mut dead)? as u64;
                update_map(Block(block))?;
            }
            if dead.len() >= MAX_DEAD_ITEMS || block + 1 == blocks && !dead.is_empty() {
                let is_dead = |id: RowId| dead.binary_search(&id).is_ok();
                for &file in &relation.trees {
                    BTree { backend, file }.remove_where(&is_dead, &mut pace)?;
                }
                // Other clients may have removed some of the index entries, in unflushed records.
                backend.buffers.wal.depend_on_all();
                for page in dead.chunk_by(|a, b| a.block() == b.block()) {
                    pace().and_then(|()| heap.free_dead(page, &ring))?;
                    update_map(page[0].block())?;
                }
                freed += dead.drain(..).len() as u64;
            }
        }
        // Subtract at least half of the reported dead tuples, even if an old snapshot kept vacuum
        // from removing them. Vacuum then retries such a table, but not for ever.
        relation.dead_tuples.fetch_sub(&cx.cpu, freed.clamp(reported / 2, reported), Relaxed);
        // The skipped pages are taken to have their share of the last count.
        tuples += last_count.saturating_mul(skipped) / u64::from(blocks.max(1));
        relation.reltuples.set(&cx.cpu, tuples.max(1));
        heap.publish_free_space(blocks)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use crate::{Capacity, ColumnType, Database, Isolation, Settings, TableSpec};

    #[test]
    fn inserts_that_are_rolled_back_to_a_savepoint_make_a_table_due() -> crate::Result<()> {
        let mut db =
            Database::temporary(&std::env::temp_dir(), &Settings::default(), &Capacity::new(1))?;
        db.admin().create_table(&TableSpec::new("t").column("n", ColumnType::Int))?;
        let (table, mut connection) = (db.table("t")?, db.connect()?);
        for _ in 0..20 {
            connection.begin(Isolation::ReadCommitted)?;
            let savepoint = connection.savepoint()?;
            connection.statement(|statement| {
                (0..500).try_for_each(|_| statement.insert(table, &table.row()))
            })?;
            connection.rollback_to(savepoint)?;
            connection.commit()?;
            connection.vacuum_due_tables(&|| true)?;
        }
        assert!(connection.backend.blocks(table.relation(0).heap.rows)? <= 4);
        Ok(())
    }
}
