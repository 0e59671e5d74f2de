//! The direct read path, `read_path=auto`: a second, shorter way to read one row by its key.
//! PostgreSQL has no counterpart.
//!
//! It needs a buffer mapping without locks and readers without pins. It handles only the commonest
//! case: the table is not partitioned, the key has one index entry, and every page is in the pool
//! and is not being changed. In any other case it gives up, having changed nothing, and
//! [`Statement::locate`] runs. Both paths take the same relation locks and return the same row.
//!
//! Under `prefetch=on` it also guesses where the key's index entry and tuple lie, and starts those
//! cache misses together. The guess is right in a table that was loaded in key order. Prefetching
//! needs no relation lock: it reads only the buffer mapping, and a wrong guess loads a cache line
//! that nobody uses.
//!
//! Where there is no such guess, or the last one was wrong, `overlap_misses=on` still takes each
//! page in one round of misses: a parent's keys tell where the entry lies in its child, and a TID
//! tells where the tuple lies in its page. It also lets every prefetch use the buffer mapping's
//! predictions.

use std::cell::Cell;

use latchlab_cpu::Cpu;

use super::{Connection, Statement};
use crate::backend::Backend;
use crate::btree::BTree;
use crate::btree_page::IndexSearchKind;
use crate::buffer::Direct;
use crate::catalog::{Index, Relation, Table};
use crate::error::Result;
use crate::heap::{Heap, HeapFiles, rows_per_page};
use crate::instance::Instance;
use crate::lock::LockMode;
use crate::row::Row;
use crate::settings::ReadPath;
use crate::storage::{Block, FileId, RowId};

/// How many indexes a connection remembers a [`Locality`] for.
const LOCALITIES: usize = 32;

/// Where the last row that was read through an index suggests that the table's other rows lie.
#[derive(Clone, Copy)]
struct Locality {
    heap: HeapFiles,
    tree: FileId,
    /// The key that the heap would begin with, if it were full and in the order of dense keys.
    first_key: i64,
    /// Zero until a row has been read, and under `prefetch=off`.
    rows_per_page: u32,
    row_words: u32,
    /// Whether the last row that was read agreed with an earlier one on `first_key`.
    is_trusted: bool,
}

impl Locality {
    const UNKNOWN: Self = Self {
        heap: HeapFiles { rows: FileId(0), free_space: FileId(0) },
        tree: FileId(0),
        first_key: 0,
        rows_per_page: 0,
        row_words: 0,
        is_trusted: false,
    };

    /// Guesses the rank of the row with `key` in the heap's order, and its TID.
    #[inline(always)]
    fn guess(&self, key: i64) -> Option<(u32, RowId)> {
        let place = key.wrapping_sub(self.first_key) as u32;
        let block = Block(place.checked_div(self.rows_per_page)?);
        Some((place, RowId::new(block, (place % self.rows_per_page) as u16 + 1)))
    }
}

/// One connection's state for the direct read path.
pub(super) struct DirectPath<'db> {
    /// How the path searches index pages, or `None` if the path is off.
    search: Option<IndexSearchKind>,
    prefetches: bool,
    overlaps_misses: bool,
    pages: Direct<'db>,
    /// The last index and key that were prefetched, and the TID that the row was guessed to have, if
    /// the guess is trusted.
    guessed_tree: Cell<FileId>,
    guessed_key: Cell<i64>,
    guessed_row: Cell<RowId>,
    /// Two indexes may share an element, which costs only wrong guesses.
    localities: [Cell<Locality>; LOCALITIES],
}

impl<'db> DirectPath<'db> {
    pub fn new(Instance { settings, shared, .. }: &'db Instance) -> Self {
        let pages = Direct::new(&shared.pool).filter(|_| settings.read_path == ReadPath::Auto);
        let pages =
            pages.map(|it| if settings.overlap_misses { it } else { it.without_predictions() });
        Self {
            search: pages.map(|_| settings.index_search),
            prefetches: pages.is_some() && settings.prefetch,
            overlaps_misses: settings.overlap_misses,
            pages: pages.unwrap_or_default(),
            guessed_tree: Cell::new(FileId(0)),
            guessed_key: Cell::new(0),
            guessed_row: Cell::new(RowId::NONE),
            localities: [const { Cell::new(Locality::UNKNOWN) }; _],
        }
    }

    /// Whether an update may use the copy of a row that its lookup made. PostgreSQL fetches the tuple
    /// again, but on this path that second fetch would have no pin or lock to reproduce.
    #[inline(always)]
    pub fn skips_refetch(&self) -> bool {
        self.search.is_some()
    }

    /// A table's files have consecutive ids, so the indexes of neighbouring tables do not collide.
    #[inline(always)]
    fn locality(&self, table: &Table, index: Index) -> &Cell<Locality> {
        &self.localities[(table.id.0 as usize).wrapping_add(index.number) % LOCALITIES]
    }

    /// Corrects an index's locality, after the row with `key` was found at `id` with `words` words.
    #[inline(never)]
    fn learn(
        &self,
        locality: &Cell<Locality>,
        (heap, tree): (HeapFiles, FileId),
        (key, id): (i64, RowId),
        words: usize,
    ) {
        let rows_per_page = if self.prefetches { rows_per_page(words) as u32 } else { 0 };
        let place = i64::from(id.block().0) * i64::from(rows_per_page) + i64::from(id.slot()) - 1;
        let (old, implied) = (locality.get(), key.wrapping_sub(place));
        let is_trusted = self.prefetches && old.tree == tree && implied == old.first_key;
        // One row that is out of place does not change a trusted guess.
        let first_key = if old.is_trusted && old.tree == tree { old.first_key } else { implied };
        let row_words = words as u32;
        locality.set(Locality { heap, tree, first_key, rows_per_page, row_words, is_trusted });
    }

    /// Prefetches the tuple and the index entry of `key`, and returns the TID that it prefetched.
    #[inline(always)]
    fn prefetch<C: Cpu>(
        &self,
        backend: &Backend<'_, C>,
        locality: Locality,
        key: i64,
    ) -> Option<RowId> {
        let (place, id) = locality.guess(key)?;
        // The first page is all of a small table, which is in the cache anyway.
        let is_far = id.block().0 > 0;
        if is_far {
            Heap { backend, files: locality.heap }.prefetch(&self.pages, id, locality.row_words);
            BTree { backend, file: locality.tree }.prefetch(&self.pages, place);
        }
        self.guessed_tree.set(locality.tree);
        self.guessed_key.set(key);
        self.guessed_row.set(if locality.is_trusted { id } else { RowId::NONE });
        is_far.then_some(id)
    }
}

impl<C: Cpu> Connection<'_, C> {
    /// A hint that the next statement will [`get`](Statement::get) this key. Under `prefetch=on`, the
    /// lookup's cache misses then begin before the statement has a snapshot and locks. The row that
    /// will be read into is left as it is.
    #[inline(always)]
    pub fn prefetch(&self, table: &Table, index: Index, key: i64, _row: &mut Row) {
        self.direct.prefetch(&self.backend, self.direct.locality(table, index).get(), key);
    }
}

impl<C: Cpu> Statement<'_, C> {
    /// Does what [`locate`](Self::locate) does, by the direct path if that is on and succeeds.
    #[inline(always)]
    pub(super) fn look_up(
        &self,
        table: &Table,
        index: Index,
        key: i64,
        mode: LockMode,
        row: &mut Row,
    ) -> Result<Option<(usize, RowId)>> {
        table.expect_schema(row.schema())?;
        let direct = self.direct;
        if let (Some(search), Some(relation)) = (direct.search, table.stored()) {
            let (heap, tree) = (self.heap(relation), self.open_tree(table, relation, index, mode)?);
            if direct.guessed_key.get() != key || direct.guessed_tree.get() != tree.file {
                let locality = direct.locality(table, index).get();
                // A guess that was made for another index must not count as right for this one.
                direct.guessed_row.set(RowId::NONE);
                if locality.tree == tree.file {
                    direct.prefetch(self.backend, locality, key);
                }
            }
            let guessed = direct.guessed_row.get();
            let root = match guessed == RowId::NONE && direct.overlaps_misses {
                true => {
                    self.find_overlapping(&heap, &tree, search, direct.locality(table, index), key)
                }
                false => tree.find_directly::<false>(&direct.pages, search, key),
            };
            if let Some(root) = root {
                let Some((id, words)) =
                    heap.fetch_directly(&direct.pages, root, self.snapshot, row)
                else {
                    return Ok(self.fetch_only_row(relation, root, row)?.map(|id| (0, id)));
                };
                let is_known = || direct.locality(table, index).get().row_words == words as u32;
                if guessed != root && (direct.prefetches || !is_known()) {
                    let files = (relation.heap, tree.file);
                    direct.learn(direct.locality(table, index), files, (key, root), words);
                }
                return Ok(Some((0, id)));
            }
        }
        self.locate(table, index, key, mode, row)
    }

    /// Finds a key's only index entry, and starts to load the tuple that the entry points to.
    #[inline(never)]
    fn find_overlapping(
        &self,
        heap: &Heap<'_, C>,
        tree: &BTree<'_, C>,
        search: IndexSearchKind,
        locality: &Cell<Locality>,
        key: i64,
    ) -> Option<RowId> {
        let id = tree.find_directly::<true>(&self.direct.pages, search, key)?;
        heap.prefetch(&self.direct.pages, id, locality.get().row_words);
        Some(id)
    }

    /// Walks the HOT chain of a key's only index entry, when the direct read of its tuple gave up.
    #[inline(never)]
    fn fetch_only_row(
        &self,
        relation: &Relation,
        root: RowId,
        row: &mut Row,
    ) -> Result<Option<RowId>> {
        let heap = self.heap(relation);
        match heap.fetch(root, self.snapshot, row)? {
            None => {
                row.clear();
                heap.test_index_for_old_snapshot(self.snapshot).map(|()| None)
            }
            found => Ok(found),
        }
    }

    /// As [`look_up`](Self::look_up), and prefetches what an update of the row will read and write.
    #[inline(never)]
    pub(super) fn look_up_to_modify(
        &self,
        table: &Table,
        (index, key): (Index, i64),
        mode: LockMode,
        row: &mut Row,
    ) -> Result<Option<(usize, RowId)>> {
        let (direct, locality) = (self.direct, self.direct.locality(table, index).get());
        if let Some(id) = direct.prefetch(self.backend, locality, key) {
            let heap = Heap { backend: self.backend, files: locality.heap };
            heap.prefetch_for_update(&direct.pages, id, locality.row_words);
            heap.prefetch_spare(&direct.pages, id.block());
        }
        self.look_up(table, index, key, mode, row)
    }

    /// Prefetches the space for a new version of the tuple at `id`, so that the cache miss overlaps
    /// with getting an xid and the relation locks.
    #[inline(always)]
    pub(super) fn prefetch_room(&self, relation: &Relation, id: RowId) {
        if self.direct.prefetches {
            self.heap(relation).prefetch_spare(&self.direct.pages, id.block());
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use crate::internals::load_numbers;
    use crate::{Capacity, Database, Result, Settings, TableSpec};

    #[test]
    fn a_connection_learns_the_layout_of_each_table_unless_a_setting_forbids_it() -> Result<()> {
        for (name, value, learns) in [
            ("read_path", "auto", true),
            ("index_search", "binary", true),
            ("read_path", "full", false),
            ("prefetch", "off", false),
            ("buffer_pin", "cas", false),
        ] {
            let mut settings = Settings::preset("tuned")?;
            settings.set(name, value)?;
            let mut db = Database::temporary(&std::env::temp_dir(), &settings, &Capacity::new(1))?;
            for (table, filler) in [("narrow", 1), ("wide", 300)] {
                load_numbers(
                    &mut db,
                    TableSpec::new(table).primary_key("n"),
                    900,
                    &"x".repeat(filler),
                )?;
            }
            let mut connection = db.connect()?;
            for (turn, key) in [500, 7, 899, 1].into_iter().enumerate() {
                for table in db.tables() {
                    let (index, mut row) = (table.primary_key()?, table.row());
                    connection.prefetch(table, index, key, &mut row);
                    let guessed = connection.direct.guessed_row.get();
                    let found = connection.statement(|statement| {
                        statement.look_up(table, index, key, super::LockMode::AccessShare, &mut row)
                    })?;
                    assert_eq!(row.int(index.column()), Some(key));
                    assert_eq!(found == Some((0, guessed)), learns && turn > 1, "{name}={value}");
                }
            }
        }
        Ok(())
    }

    #[test]
    fn tables_of_one_layout_do_not_take_each_others_guesses_for_their_own() -> Result<()> {
        let settings = Settings::preset("tuned")?;
        let mut db = Database::temporary(&std::env::temp_dir(), &settings, &Capacity::new(1))?;
        for table in 0..=super::LOCALITIES {
            load_numbers(&mut db, TableSpec::new(format!("t{table}")).primary_key("n"), 9, "")?;
        }
        let mut connection = db.connect()?;
        for table in db.tables() {
            let (index, mut row) = (table.primary_key()?, table.row());
            assert!(connection.statement(|statement| statement.get(table, index, 5, &mut row))?);
            let learnt = connection.direct.locality(table, index).get().tree;
            assert_eq!(learnt, table.relation(0).trees[0], "{}", table.name());
        }
        Ok(())
    }
}
