//! Descending the tree, and finding the rows with one key.

use std::ops::ControlFlow;

use latchlab_cpu::Cpu;

use super::{BTree, ROOT};
use crate::btree_page::{Entry, IndexSearchVariant, Link, Node};
use crate::buffer::Exclusive;
use crate::error::Result;
use crate::storage::{Block, Damage, RowId};

/// What the first leaf that may hold a key says of it.
enum Matches {
    None,
    One(RowId),
    /// All are in this leaf, and this is the highest.
    Several(RowId),
    /// They may go on in the next leaf.
    Spread,
}

impl<'a, C: Cpu> BTree<'a, C> {
    /// Walks from `block` down and right to the leaf that covers `target`, and reads that.
    #[inline(always)]
    pub(super) fn read_leaf<T>(
        &self,
        mut block: Block,
        target: Entry,
        mut copy_out: impl FnMut(&Node<'_, C>) -> T,
    ) -> Result<(Block, T)> {
        loop {
            let step = self.backend.buffers.read(
                self.page_id(block),
                #[inline(always)]
                |page, _| {
                    let node = Node::open(page)?;
                    Ok(match node.moved_right(target) {
                        Some(right) => ControlFlow::Continue(right.block),
                        None if node.shape.level > 0 => ControlFlow::Continue(
                            node.child(self.search().covering(&node, target)?),
                        ),
                        None => ControlFlow::Break(copy_out(&node)),
                    })
                },
            )?;
            match step {
                ControlFlow::Continue(next) => block = next,
                ControlFlow::Break(value) => return Ok((block, value)),
            }
        }
    }

    /// A node of `level` that covers `target` or lies to the left of it. If that is the root, it
    /// may have risen by the time that it is read.
    pub(super) fn descend(&self, target: Entry, level: u16) -> Result<Link> {
        let mut link = Link::ROOT;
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

    /// Latches the node of `level` that covers `target`, starting from one that does not lie to the
    /// right of it.
    pub(super) fn latch(
        &self,
        mut block: Block,
        target: Entry,
        level: u16,
    ) -> Result<Exclusive<'a, C>> {
        loop {
            let latch = self.backend.buffers.pin(self.page_id(block))?.exclusive();
            let node = self.node(&latch)?;
            block = if block == ROOT && node.shape.level > level {
                drop(latch);
                self.descend(target, level)?.block
            } else if node.shape.level != level {
                return Err(self.damaged(block, Damage("it is on the wrong level")));
            } else if let Some(right) = node.moved_right(target) {
                right.block
            } else {
                return Ok(latch);
            };
        }
    }

    /// Offers `accept` the rows with `key` until it takes one, and says whether it did. The highest
    /// row id comes first, as it is the likeliest to be a row's newest version.
    #[inline(always)]
    pub fn find(&self, key: i64, mut accept: impl FnMut(RowId) -> Result<bool>) -> Result<bool> {
        let first = Entry::before(key);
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
                (Link { block: leaf, low: first }, Entry { key, row }.previous())
            }
            Matches::Spread => (Link::ROOT, Some(Entry::after(key))),
        };
        let mut visit = |entry: Entry| {
            Ok(if accept(entry.row)? { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        Ok(self.scan_down(start, rest, key, &mut visit)?.is_break())
    }
}

#[inline(never)]
fn duplicates<C: Cpu>(search: impl IndexSearchVariant, node: &Node<'_, C>, key: i64) -> Matches {
    let last = Entry::after(key);
    match (node.moved_right(last), search.position(node, last).checked_sub(1)) {
        (None, Some(highest)) => Matches::Several(node.row(highest)),
        _ => Matches::Spread,
    }
}
