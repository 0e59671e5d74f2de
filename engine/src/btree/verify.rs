//! Checking a tree that nobody is changing, in one pass over each level.

use latchlab_cpu::Cpu;

use super::{BTree, ROOT};
use crate::btree_page::{IndexTuple, Link, Node, SHAPE_WORD};
use crate::error::Result;
use crate::storage::{Block, Damage, RowId};

/// A copy of a node that has passed the checks that need no other page.
struct CheckedNode {
    level: u16,
    /// The node's entries and downlinks. In a leaf the blocks mean nothing.
    items: Vec<Link>,
    right: Option<Link>,
}

impl<C: Cpu> BTree<'_, C> {
    /// Reads every page and checks the tree's structure. Calls `visit` for each entry in order,
    /// with the block of its leaf.
    pub fn verify(&self, visit: &mut dyn FnMut(Block, IndexTuple) -> Result<()>) -> Result<()> {
        let mut reached = vec![false; self.backend.blocks(self.file)? as usize];
        let root = self.check_node(Link::ROOT)?;
        if root.right.is_some() {
            return Err(self.damaged(ROOT, Damage("the root has a sibling")));
        }
        let (mut parents, mut first) = (None, Link::ROOT);
        for level in (0..=root.level).rev() {
            let mut downlinks = Downlinks { next_parent: parents, ..Downlinks::default() };
            let (mut next, mut from) = (Some(first), ROOT);
            parents = next;
            while let Some(link) = next {
                match reached.get_mut(link.block.0 as usize) {
                    Some(reached @ false) => *reached = true,
                    _ => {
                        return Err(
                            self.damaged(from, Damage("it links to a missing or shared page"))
                        );
                    }
                }
                let node = self.check_node(link)?;
                if node.level != level {
                    return Err(self.damaged(link.block, Damage("it is on the wrong level")));
                }
                if downlinks.peek(self)? == Some(link) {
                    downlinks.rest.pop();
                }
                if level == 0 {
                    node.items.iter().try_for_each(|item| visit(link.block, item.low))?;
                } else if Some(link) == parents {
                    first = node.items[0];
                }
                (next, from) = (node.right, link.block);
            }
            if downlinks.peek(self)?.is_some() {
                let damage = Damage("it links to a node that does not start where it says");
                return Err(self.damaged(downlinks.parent.unwrap_or(ROOT), damage));
            }
        }
        // A split that was cut short leaves its new pages blank.
        for block in
            (0..).zip(reached).filter(|(_, reached)| !reached).map(|(block, _)| Block(block))
        {
            self.backend.buffers.read(self.page_id(block), |page, _| {
                match page.word(SHAPE_WORD) {
                    0 => Ok(()),
                    _ => Err(Damage("nothing links to it").into()),
                }
            })?;
        }
        Ok(())
    }

    fn check_node(&self, link: Link) -> Result<CheckedNode> {
        self.backend.buffers.read(self.page_id(link.block), |page, _| {
            let node = Node::open(page)?;
            let (level, right) = (node.shape.level, node.right());
            let items: Vec<_> = (0..node.shape.count).map(|index| node.downlink(index)).collect();
            let entries = || items.iter().map(|item| item.low);
            let high = right.map(|right| right.low);
            let damage = if !entries().chain(high).is_sorted_by(|a, b| a < b) {
                "its entries are out of order"
            } else if entries().any(|entry| entry < link.low)
                || high.is_some_and(|high| high <= link.low)
            {
                "it overlaps its left sibling"
            } else if level > 0 && entries().next() != Some(link.low) {
                "it does not cover a key that leads to it"
            } else if level == 0 && !entries().all(|entry| is_valid_tid(entry.row)) {
                "an entry has an impossible row id"
            } else {
                return Ok(CheckedNode { level, items, right });
            };
            Err(Damage(damage).into())
        })
    }
}

fn is_valid_tid(row: RowId) -> bool {
    row.slot() != 0 && row == RowId::new(row.block(), row.slot())
}

/// The downlinks of one level, from left to right.
#[derive(Default)]
struct Downlinks {
    parent: Option<Block>,
    /// The downlinks of `parent` that have not been matched with a child, last first.
    rest: Vec<Link>,
    next_parent: Option<Link>,
}

impl Downlinks {
    fn peek<C: Cpu>(&mut self, tree: &BTree<'_, C>) -> Result<Option<Link>> {
        if let Some(link) = self.next_parent.filter(|_| self.rest.is_empty()) {
            let CheckedNode { mut items, right, .. } = tree.check_node(link)?;
            items.reverse();
            *self = Self { parent: Some(link.block), rest: items, next_parent: right };
        }
        Ok(self.rest.last().copied())
    }
}
