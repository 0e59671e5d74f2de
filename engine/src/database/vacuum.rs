//! Vacuum: prune every page, take the dead slots out of the indexes, and then free them.
//!
//! There is no visibility map, so each pass reads the whole heap. Files never shrink.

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

/// The most dead slots held at once: 16 MB of them.
const MOST_DEAD: usize = 2 << 20;
/// As in PostgreSQL, a table is due with this many dead versions and one for each five rows.
const LEAST_GARBAGE: u64 = 50;
const ROWS_PER_GARBAGE: u64 = 5;

impl<C: Cpu> Connection<'_, C> {
    /// Makes the space of a table's dead rows and index entries reusable, while others use it.
    pub fn vacuum(&mut self, table: &Table) -> Result<()> {
        table.relations().try_for_each(|relation| self.vacuum_relation(relation, &|| true))
    }

    /// One round of the vacuum worker, which ends early once `go_on` says no.
    pub(super) fn vacuum_due_tables(&mut self, go_on: &dyn Fn() -> bool) -> Result<()> {
        for relation in self.instance.tables.iter().flat_map(Table::relations) {
            let garbage = relation.garbage.get(self.cpu());
            if garbage > LEAST_GARBAGE
                && garbage > LEAST_GARBAGE + self.estimate_rows(relation)? / ROWS_PER_GARBAGE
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

    /// From the last vacuum's count, or else from the heap's size.
    fn estimate_rows(&self, relation: &Relation) -> Result<u64> {
        const TYPICAL_ROW_WORDS: usize = 13;
        Ok(match relation.rows_at_vacuum.get(self.cpu()) {
            0 => {
                u64::from(self.backend.blocks(relation.heap.rows)?)
                    * rows_per_page(TYPICAL_ROW_WORDS) as u64
            }
            counted => counted,
        })
    }

    fn vacuum_relation(&mut self, relation: &Relation, go_on: &dyn Fn() -> bool) -> Result<()> {
        if self.in_transaction() {
            return Err(Error::invalid("a table cannot be vacuumed inside a transaction"));
        }
        // A transaction for its locks, but no snapshot, which would hold the horizon back.
        self.begin(Default::default())?;
        let vacuumed = self.vacuum_locked(relation, go_on);
        self.rollback().and(vacuumed)
    }

    fn vacuum_locked(&self, relation: &Relation, go_on: &dyn Fn() -> bool) -> Result<()> {
        let (backend, cx) = (&self.backend, self.backend.cx());
        let (heap, locks) = (Heap { backend, files: relation.heap }, &backend.txn.locks);
        locks.lock_relation(cx, relation.heap.rows, LockMode::RowExclusive)?;
        let _alone = locks.hold(cx, LockTag::Vacuum(relation.heap.rows), LockMode::Exclusive)?;
        let mut pace = || match go_on() {
            true => self.instance.make_log_room(backend),
            false => Err(Error::new(ErrorKind::Interrupted, "vacuum was interrupted")),
        };

        let reported = relation.garbage.get(&cx.cpu);
        let horizon = backend.txn.horizon(cx).max(heap.early_horizon().unwrap_or_default());
        backend.txn.doubt_below(&cx.cpu, horizon);
        let blocks = backend.blocks(relation.heap.rows)?;
        let (ring, mut dead, mut tuples) =
            (Ring::for_vacuum(&self.instance.shared.pool), Vec::new(), 0);
        let mut freed = 0;
        for block in 0..blocks {
            pace()?;
            tuples += heap.collect_dead(Block(block), horizon, &ring, &mut dead)? as u64;
            if dead.len() >= MOST_DEAD || block + 1 == blocks && !dead.is_empty() {
                let is_dead = |id: RowId| dead.binary_search(&id).is_ok();
                for &file in &relation.trees {
                    BTree { backend, file }.remove_where(&is_dead, &mut pace)?;
                }
                for page in dead.chunk_by(|a, b| a.block() == b.block()) {
                    pace().and_then(|()| heap.free_dead(page, &ring))?;
                }
                freed += dead.drain(..).len() as u64;
            }
        }
        // What an old snapshot still protects is half forgotten, so that it is tried again, but not for ever.
        relation.garbage.fetch_sub(&cx.cpu, freed.clamp(reported / 2, reported), Relaxed);
        relation.rows_at_vacuum.set(&cx.cpu, tuples.max(1));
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
