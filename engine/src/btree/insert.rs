//! Inserting entries, splitting nodes, and keeping keys unique.

use latchlab_cpu::Cpu;

use super::edit::NodeEdit;
use super::{BTree, ROOT};
use crate::btree_page::{Entry, IndexSearchVariant, Link, capacity, share};
use crate::buffer::Exclusive;
use crate::error::Result;
use crate::storage::{Damage, RowId};

/// What an entry with the same key means to an insertion into a unique index.
pub enum Rival<T> {
    /// Its row is dead to everybody, so the entry can go.
    Dead,
    Harmless,
    Conflict(T),
}

impl<C: Cpu> BTree<'_, C> {
    pub fn insert(&self, entry: Entry) -> Result<()> {
        self.writer().insert(entry)
    }

    /// Inserts `entry`, unless `judge` finds a conflict among the rows that have its key. `judge`
    /// runs with leaves latched, so it may latch heap pages but must not wait for a transaction.
    pub fn insert_unique<T>(
        &self,
        entry: Entry,
        judge: impl FnMut(RowId) -> Result<Rival<T>>,
    ) -> Result<Option<T>> {
        self.writer().insert_unique(entry, judge)
    }

    fn writer(&self) -> Writer<'_, C> {
        Writer { tree: self, most_entries: usize::MAX }
    }
}

pub(super) struct Writer<'a, C> {
    pub tree: &'a BTree<'a, C>,
    /// Nodes split at this size or when they are full. Tests make deep trees with it.
    pub most_entries: usize,
}

impl<'a, C: Cpu> Writer<'a, C> {
    pub fn insert(&self, entry: Entry) -> Result<()> {
        let sibling = self.add(&self.latch(entry, 0)?, leaf_item(entry))?;
        self.link_upwards(sibling)
    }

    pub fn insert_unique<T>(
        &self,
        entry: Entry,
        mut judge: impl FnMut(RowId) -> Result<Rival<T>>,
    ) -> Result<Option<T>> {
        // Every inserter of this key starts at this leaf, so holding it keeps the others out.
        let first = self.latch(Entry::before(entry.key), 0)?;
        let mut later = None;
        loop {
            let leaf = later.as_ref().unwrap_or(&first);
            if let Some(conflict) = self.judge_rivals(leaf, entry.key, &mut judge)? {
                return Ok(Some(conflict));
            }
            let Some(right) = self.tree.node(leaf)?.moved_right(Entry::after(entry.key)) else {
                break;
            };
            drop(later);
            later = Some(self.tree.latch(right.block, right.low, 0)?);
        }
        drop(later);
        let sibling = match self.tree.node(&first)?.moved_right(entry) {
            Some(right) => self.add(&self.tree.latch(right.block, entry, 0)?, leaf_item(entry))?,
            None => self.add(&first, leaf_item(entry))?,
        };
        drop(first);
        self.link_upwards(sibling).map(|()| None)
    }

    fn judge_rivals<T>(
        &self,
        leaf: &Exclusive<'_, C>,
        key: i64,
        judge: &mut impl FnMut(RowId) -> Result<Rival<T>>,
    ) -> Result<Option<T>> {
        let mut node = self.tree.node(leaf)?;
        let mut index = self.tree.search().position(&node, Entry::before(key));
        loop {
            if index == node.shape.count || node.key(index) != key {
                return Ok(None);
            }
            match judge(node.row(index))? {
                Rival::Dead => {
                    self.tree.remove(leaf, &[index])?;
                    node = self.tree.node(leaf)?;
                }
                Rival::Harmless => index += 1,
                Rival::Conflict(conflict) => return Ok(Some(conflict)),
            }
        }
    }

    fn latch(&self, target: Entry, level: u16) -> Result<Exclusive<'a, C>> {
        self.tree.latch(self.tree.descend(target, level)?.block, target, level)
    }

    /// Enters a new leaf in its parent, and so on while parents split. Each is found by value, so
    /// the links of concurrent splits may arrive in any order.
    fn link_upwards(&self, mut sibling: Option<Link>) -> Result<()> {
        let mut level = 0;
        while let Some(link) = sibling {
            level += 1;
            sibling = self.add(&self.latch(link.low, level)?, link)?;
        }
        Ok(())
    }

    /// Adds to the node that covers `item`. Returns the new sibling, if its parent has yet to learn
    /// of one.
    pub fn add(&self, latch: &Exclusive<'_, C>, item: Link) -> Result<Option<Link>> {
        let node = self.tree.node(latch)?;
        let (shape, index) = (node.shape, self.tree.search().position(&node, item.low));
        if node.holds_at(index, item.low) {
            return Err(self.tree.damaged(latch.block(), Damage("it already holds a new entry")));
        }
        if shape.count >= capacity(shape.level).min(self.most_entries) {
            return self.split(latch, index, item);
        }
        let buffers = &self.tree.backend.buffers;
        buffers.modify([latch], |[edit]| NodeEdit::new(edit, shape).insert(index, item))?;
        Ok(None)
    }

    #[cold]
    fn split(&self, latch: &Exclusive<'_, C>, index: usize, item: Link) -> Result<Option<Link>> {
        let (backend, node) = (self.tree.backend, self.tree.node(latch)?);
        let (shape, old_right) = (node.shape, node.right());
        // Ascending keys fill the rightmost node, and never come back to what it leaves behind.
        let cut =
            if old_right.is_none() { share(shape.count, shape.level) } else { shape.count / 2 };
        let low = match shape.level {
            0 => Entry::between(node.entry(cut - 1), node.entry(cut)),
            _ => node.entry(cut),
        };
        let new_page = || backend.extend_index(self.tree.file);
        let right_latch = new_page()?;
        let sibling = Link { block: right_latch.block(), low };
        let divide = |left: &mut NodeEdit<'_, '_, C>, right: &mut NodeEdit<'_, '_, C>| {
            left.move_tail(cut, right);
            left.set_right(sibling);
            if let Some(old_right) = old_right {
                right.set_right(old_right);
            }
            if item.low < low { left.insert(index, item) } else { right.insert(index - cut, item) }
        };

        if latch.block() != ROOT {
            backend.buffers.modify([latch, &right_latch], |[left, right]| {
                divide(&mut NodeEdit::new(left, shape), &mut NodeEdit::blank(right, shape.level));
            })?;
            return Ok(Some(sibling));
        }
        let left_latch = new_page()?;
        backend.buffers.modify([latch, &left_latch, &right_latch], |[root, left, right]| {
            let mut left = NodeEdit::blank(left, shape.level);
            NodeEdit::new(root, shape).move_tail(0, &mut left);
            divide(&mut left, &mut NodeEdit::blank(right, shape.level));
            let mut root = NodeEdit::blank(root, shape.level + 1);
            root.insert(0, Link { block: left_latch.block(), low: Entry::LEAST });
            root.insert(1, sibling);
        })?;
        Ok(None)
    }
}

/// A leaf has no children, and ignores the block.
pub(super) fn leaf_item(entry: Entry) -> Link {
    Link { block: ROOT, low: entry }
}
