//! A table's first index, without its heap. Inserted entries lead to no row.

use std::ops::{ControlFlow, Range};

use crossbeam_utils::CachePadded;
use latchlab_cpu::Ordering::Relaxed;
use latchlab_cpu::Word;

use super::ensure;
use crate::btree::{BTree, IndexTuple};
use crate::storage::{Block, RowId};
use crate::{Connection, Native, Result, Table};

/// Ascending keys that clients share, as they would a `serial` column's.
#[derive(Default)]
pub struct Sequence(CachePadded<Word<u64>>);

fn tree<'a>(connection: &'a Connection, table: &Table) -> BTree<'a, Native> {
    BTree { backend: &connection.backend, file: table.relation(0).trees[0] }
}

/// Looks up a random key in each iteration. The index must hold the keys in `0..keys`.
pub fn find_keys(
    connection: &Connection,
    table: &Table,
    keys: i64,
    iterations: Range<u64>,
) -> Result<()> {
    let (tree, mut random) = (tree(connection, table), fastrand::Rng::with_seed(iterations.start));
    for _ in iterations {
        ensure(tree.find(random.i64(0..keys), |_| Ok(true))?, "a loaded key is missing")?;
    }
    Ok(())
}

/// Scans `length` entries from a random key in each iteration. The index must hold the keys in
/// `0..keys`.
pub fn scan_keys(
    connection: &Connection,
    table: &Table,
    keys: i64,
    length: i64,
    iterations: Range<u64>,
) -> Result<()> {
    let (tree, mut random) = (tree(connection, table), fastrand::Rng::with_seed(iterations.start));
    for _ in iterations {
        let (low, mut seen) = (random.i64(0..=keys - length), 0);
        let _ = tree.range(low, low + length - 1, false, &mut |_| {
            seen += 1;
            Ok(ControlFlow::Continue(()))
        })?;
        ensure(seen == length, "a scan has the wrong length")?;
    }
    Ok(())
}

/// Inserts the next key of `sequence`, so that all clients meet in the rightmost leaf.
pub fn insert_ascending_keys(
    connection: &Connection,
    table: &Table,
    sequence: &Sequence,
    iterations: u64,
) -> Result<()> {
    let keys = (0..iterations).map(|_| sequence.0.fetch_add(&Native, 1, Relaxed));
    insert(&tree(connection, table), keys)
}

/// Inserts one key for each iteration's number. The keys are distinct, and spread over the whole
/// tree.
pub fn insert_scattered_keys(
    connection: &Connection,
    table: &Table,
    iterations: Range<u64>,
) -> Result<()> {
    // 2^64 over the golden ratio. It is odd, so multiplying by it permutes the numbers.
    const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
    insert(&tree(connection, table), iterations.map(|number| number.wrapping_mul(SCATTER)))
}

fn insert(tree: &BTree<'_, Native>, keys: impl Iterator<Item = u64>) -> Result<()> {
    let mut last = None;
    for key in keys.map(u64::cast_signed) {
        tree.insert(IndexTuple { key, row: RowId::new(Block(0), 1) })?;
        last = Some(key);
    }
    last.map_or(Ok(()), |key| ensure(tree.find(key, |_| Ok(true))?, "a new key is missing"))
}
