//! Each kind of damage is found, and blamed on the right file.

use latchlab_cpu::Native;

use crate::backend::Backend;
use crate::btree::{BTree, IndexTuple};
use crate::catalog::Relation;
use crate::storage::{Block, FileId, PageId, RowId};
use crate::{
    Action, Capacity, ColumnType, Database, ErrorKind, Partitioning, Rows, Settings, TableSpec,
};

const HEAP: &str = "of table t_1";
const INDEX: &str = "index of t_1";
const MAP: &str = "free space map of t_1";

/// A partition with one page. Line pointers 1 to 3 hold the keys 1 to 3, and line pointer 4 holds a
/// heap-only version of the third row. Each tuple is a header, the key, and a word with a text.
struct Subject<'a> {
    backend: &'a Backend<'a, Native>,
    relation: &'a Relation,
}

const SUMMARY: usize = 2;
const SLOTS: usize = 4;
const XMIN: usize = 0;
const XMAX: usize = 1;
const FLAGS: usize = 2;
const KEY: usize = 3;
const TEXT: usize = 4;

const fn tuple(slot: usize) -> usize {
    1024 - 5 * slot
}

impl Subject<'_> {
    fn change(&self, file: FileId, block: u32, word: usize, change: impl FnOnce(u64) -> u64) {
        let locked = self.backend.buffers.pin(PageId::new(file, Block(block))).unwrap().exclusive();
        let value = change(locked.page().word(word));
        self.backend.buffers.modify([&locked], |[edit]| edit.set(word, value)).unwrap();
    }

    fn heap(&self, word: usize, change: impl FnOnce(u64) -> u64) {
        self.change(self.relation.heap.rows, 0, word, change);
    }

    fn tree(&self) -> BTree<'_, Native> {
        BTree { backend: self.backend, file: self.relation.trees[0] }
    }

    fn add_entry(&self, key: i64, block: u32, slot: u16) {
        self.tree().insert(IndexTuple { key, row: RowId::new(Block(block), slot) }).unwrap();
    }

    fn remove_entry(&self, slot: u16) {
        self.tree().remove_where(&|row| row.slot() == slot, &mut || Ok(())).unwrap();
    }
}

fn verify_after(damage: fn(&Subject<'_>)) -> crate::Result<u64> {
    let mut db =
        Database::temporary(&std::env::temp_dir(), &Settings::default(), &Capacity::new(1))?;
    let spec =
        TableSpec::new("t").column("key", ColumnType::BigInt).column("text", ColumnType::Text);
    db.admin().create_table(
        &spec.primary_key("key").partition_by("key", Partitioning::Range(vec![10])),
    )?;
    let (table, mut connection) = (db.table("t")?, db.connect()?);
    let mut row = table.row();
    row.set_text(table.column("text")?, "abc")?;
    for key in [1, 2, 3, 10] {
        row.set_int(table.column("key")?, key)?;
        connection.statement(|statement| statement.insert(table, &row))?;
    }
    connection.vacuum(table)?;
    let third = Rows::Key(table.primary_key()?, 3);
    connection.statement(|statement| {
        statement.modify(table, third, Action::Update, &mut row, |_| Ok(true))
    })?;
    assert_eq!(connection.verify(table)?, 4);
    damage(&Subject { backend: &connection.backend, relation: table.relation(0) });
    connection.verify(table)
}

#[test]
fn damage_is_found_and_placed() {
    type Case = (&'static str, &'static str, fn(&Subject<'_>));
    let cases: &[Case] = &[
        (HEAP, "more than fits", |t| t.heap(SUMMARY, |word| word | 0xFFF)),
        (HEAP, "overlap or leave gaps", |t| t.heap(SUMMARY, |word| word + (1 << 16))),
        (HEAP, "overlap or leave gaps", |t| t.heap(SLOTS, |word| word - 1)),
        (HEAP, "outside the page", |t| t.heap(SLOTS, |word| word + 1)),
        (HEAP, "first unused slot", |t| t.heap(SUMMARY, |word| word | 2 << 32)),
        (HEAP, "redirect leads nowhere", |t| {
            t.heap(SUMMARY, |word| word + 1);
            t.heap(SLOTS + 2, |_| 2 << 22 | 9);
        }),
        (HEAP, "chains meet", |t| {
            t.heap(SUMMARY, |word| word + 1);
            t.heap(SLOTS + 2, |_| 2 << 22 | 4);
        }),
        (HEAP, "leaves its page", |t| t.heap(tuple(3) + FLAGS, |word| word | 1 << 16)),
        (HEAP, "start of another", |t| t.heap(tuple(4) + FLAGS, |word| word & !(1 << 54))),
        (HEAP, "no chain leads", |t| t.heap(tuple(3) + XMAX, |word| word - 1)),
        (HEAP, "never began", |t| t.heap(tuple(1) + XMIN, |word| word + 1000)),
        (HEAP, "hint bit", |t| t.heap(tuple(1) + FLAGS, |_| 1 << 49)),
        (HEAP, "columns", |t| t.heap(tuple(1) + TEXT, |word| word + 8)),
        (HEAP, "columns", |t| t.heap(tuple(1) + TEXT, |word| word | 1 << 16)),
        (HEAP, "columns", |t| t.heap(tuple(1) + TEXT, |word| word | 0xFF << 24)),
        (HEAP, "bounds", |t| t.heap(tuple(1) + KEY, |_| 10)),
        (HEAP, "missing from an index", |t| t.remove_entry(3)),
        (INDEX, "another key", |t| t.heap(tuple(4) + KEY, |_| 5)),
        (INDEX, "another key", |t| t.add_entry(7, 0, 1)),
        (INDEX, "start of a chain", |t| t.add_entry(3, 0, 4)),
        (INDEX, "start of a chain", |t| t.add_entry(5, 0, 5)),
        (INDEX, "past the end", |t| t.add_entry(5, 1, 1)),
        (INDEX, "out of order", |t| t.change(t.relation.trees[0], 0, 5, |_| 9)),
        (INDEX, "one unique key", |t| {
            t.remove_entry(2);
            t.heap(tuple(2) + KEY, |_| 1);
            t.add_entry(1, 0, 2);
        }),
        (MAP, "maxima", |t| t.change(t.relation.heap.free_space, 0, 100, |_| 1)),
    ];
    for &(file, what, damage) in cases {
        let error = verify_after(damage).expect_err(what);
        let message = error.to_string();
        assert_eq!(error.kind(), ErrorKind::Corrupt, "{message}");
        assert!(
            ["block 0 ", file, what].iter().all(|part| message.contains(part)),
            "{what}: {message}"
        );
    }
}
