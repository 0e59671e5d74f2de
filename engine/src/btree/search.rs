//! Descending the tree, and finding the rows with one key.

use std::ops::ControlFlow;

use latchlab_cpu::Cpu;

use super::{BTree, ROOT};
use crate::btree_page::{IndexSearchVariant, IndexTuple, Link, Node};
use crate::buffer::Exclusive;
use crate::error::Result;
use crate::storage::{Block, Damage, RowId};

/// The entries with a key, as far as the first leaf that may hold the key shows them.
enum Matches {
    None,
    One(RowId),
    /// All the entries are in this leaf, and this is their highest heap TID.
    Several(RowId),
    /// The entries may continue in the right sibling.
    Spread,
}

impl<'a, C: Cpu> BTree<'a, C> {
    /// Walks from `block` down and right to the leaf that covers `target`. Returns the leaf's
    /// block, and what `copy_out` read from the leaf.
    ///
    /// Follows `_bt_search` in `access/nbtree/nbtsearch.c`.
    #[doc(alias = "_bt_search")]
    #[inline(always)]
    pub(super) fn read_leaf<T>(
        &self,
        mut block: Block,
        target: IndexTuple,
        mut copy_out: impl FnMut(&Node<'_, C>) -> T,
    ) -> Result<(Block, T)> {
        loop {
            let step = self.backend.buffers.read(
                self.page_id(block),
                #[inline(always)]
                |page, hints| {
                    let node = Node::open(page)?;
                    Ok(match node.moved_right(target) {
                        Some(right) => ControlFlow::Continue(right.block),
                        None if node.shape.level > 0 => ControlFlow::Continue(
                            node.child(self.search().covering(&node, target)?),
                        ),
                        None => {
                            // PostgreSQL's scan notes each leaf's LSN, to detect later changes.
                            _ = hints.map(|hints| hints.lsn());
                            ControlFlow::Break(copy_out(&node))
                        }
                    })
                },
            )?;
            match step {
                ControlFlow::Continue(next) => block = next,
                ControlFlow::Break(value) => return Ok((block, value)),
            }
        }
    }

    /// Finds a node of `level` that covers `target` or lies to the left of it. If that node is the
    /// root, a split may have raised its level by the time that the caller reads it.
    #[inline(always)]
    pub(super) fn descend(&self, target: IndexTuple, level: u16) -> Result<Link> {
        self.descend_from(Link::ROOT, target, level)
    }

    /// As [`descend`](Self::descend), from a node that does not lie to the right of `target`.
    pub(super) fn descend_from(
        &self,
        mut link: Link,
        target: IndexTuple,
        level: u16,
    ) -> Result<Link> {
        loop {
            let (next, next_level) =
                self.backend.buffers.read(self.page_id(link.block), |page, _| {
                    let node = Node::open(page)?;
                    Ok(match (node.moved_right(target), node.shape.level) {
                        (Some(right), here) => (right, here),
                        (None, here) if here > level => {
                            (node.downlink(self.search().covering(&node, target)?), here - 1)
                        }
                        (None, here) => (link, here),
                    })
                })?;
            if next_level <= level {
                return Ok(next);
            }
            link = next;
        }
    }

    /// Takes an exclusive content lock on the node of `level` that covers `target`. It moves right
    /// from `block`, which must not lie to the right of that node.
    ///
    /// Follows `_bt_moveright` in `access/nbtree/nbtsearch.c`.
    #[doc(alias = "_bt_moveright")]
    pub(super) fn lock_covering(
        &self,
        mut block: Block,
        target: IndexTuple,
        level: u16,
    ) -> Result<Exclusive<'a, C>> {
        loop {
            let locked = self.backend.buffers.pin(self.page_id(block))?.exclusive();
            let node = self.node(&locked)?;
            block = if block == ROOT && node.shape.level > level {
                drop(locked);
                self.descend(target, level)?.block
            } else if node.shape.level != level {
                return Err(self.damaged(block, Damage("it is on the wrong level")));
            } else if let Some(right) = node.moved_right(target) {
                right.block
            } else {
                return Ok(locked);
            };
        }
    }

    /// Offers `accept` the heap TIDs with `key` until it accepts one, and returns whether it did.
    /// The highest TID comes first, because it is the likeliest to be a row's newest version.
    ///
    /// Follows `_bt_first` in `access/nbtree/nbtsearch.c`.
    #[doc(alias = "_bt_first")]
    #[inline(always)]
    pub fn find(&self, key: i64, mut accept: impl FnMut(RowId) -> Result<bool>) -> Result<bool> {
        let first = IndexTuple::before(key);
        let (leaf, matches) = self.read_leaf(
            ROOT,
            first,
            #[inline(always)]
            |node| {
                let (index, count) = (self.search().position(node, first), node.shape.count);
                let found = index < count && node.key(index) == key;
                let next = index + usize::from(found);
                let next_key = if next < count {
                    Some(node.key(next))
                } else {
                    node.right().map(|right| right.low.key)
                };
                match (found, next_key == Some(key)) {
                    (_, true) => duplicates(self.search(), node, key),
                    (true, false) => Matches::One(node.row(index)),
                    (false, false) => Matches::None,
                }
            },
        )?;
        let (start, rest) = match matches {
            Matches::None => return Ok(false),
            Matches::One(row) => return accept(row),
            Matches::Several(row) if accept(row)? => return Ok(true),
            Matches::Several(row) => {
                (Link { block: leaf, low: first }, IndexTuple { key, row }.previous())
            }
            Matches::Spread => (Link::ROOT, Some(IndexTuple::after(key))),
        };
        let mut visit = |entry: IndexTuple| {
            Ok(if accept(entry.row)? { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        Ok(self.scan_down(start, rest, key, &mut visit)?.is_break())
    }
}

/// Describes the entries with `key`, when there may be more than one.
#[inline(never)]
fn duplicates<C: Cpu>(search: impl IndexSearchVariant, node: &Node<'_, C>, key: i64) -> Matches {
    let last = IndexTuple::after(key);
    match (node.moved_right(last), search.position(node, last).checked_sub(1)) {
        (None, Some(highest)) => Matches::Several(node.row(highest)),
        _ => Matches::Spread,
    }
}
