//! Inserting entries, splitting nodes, and keeping keys unique.

use latchlab_cpu::Cpu;

use super::edit::NodeEdit;
use super::{BTree, ROOT};
use crate::btree_page::{IndexSearchVariant, IndexTuple, Link, capacity, share};
use crate::buffer::Exclusive;
use crate::error::Result;
use crate::storage::{Damage, RowId};

/// What an entry with the same key means to an insertion into a unique index.
pub enum DuplicateKey<T> {
    /// The entry's tuples are dead to every snapshot, so the entry can be removed.
    Dead,
    /// The entry must stay, but its tuples no longer claim the key.
    Harmless,
    /// A tuple claims the key, or will if its transaction ends one way.
    Conflict(T),
}

impl<C: Cpu> BTree<'_, C> {
    /// Inserts `entry` with no check for duplicate keys.
    ///
    /// Follows `btinsert` in `access/nbtree/nbtree.c`.
    #[doc(alias = "btinsert")]
    pub fn insert(&self, entry: IndexTuple) -> Result<()> {
        self.inserter().insert(entry)
    }

    /// Inserts `entry`, unless `judge` finds a conflict among the tuples that have its key. `judge`
    /// runs under the content locks of leaves, so it may lock heap pages but must not wait for a
    /// transaction.
    ///
    /// Follows `_bt_doinsert` in `access/nbtree/nbtinsert.c`.
    #[doc(alias = "_bt_doinsert")]
    pub fn insert_unique<T>(
        &self,
        entry: IndexTuple,
        judge: impl FnMut(RowId) -> Result<DuplicateKey<T>>,
    ) -> Result<Option<T>> {
        self.inserter().insert_unique(entry, judge)
    }

    fn inserter(&self) -> Inserter<'_, C> {
        Inserter { tree: self, most_entries: usize::MAX }
    }
}

pub(super) struct Inserter<'a, C> {
    pub tree: &'a BTree<'a, C>,
    /// A node splits when it is full or has this many entries. Tests lower the number to make deep
    /// trees.
    pub most_entries: usize,
}

impl<'a, C: Cpu> Inserter<'a, C> {
    pub fn insert(&self, entry: IndexTuple) -> Result<()> {
        let sibling = self.add(&self.lock_covering(entry, 0)?, leaf_item(entry))?;
        self.insert_parent(sibling)
    }

    pub fn insert_unique<T>(
        &self,
        entry: IndexTuple,
        mut judge: impl FnMut(RowId) -> Result<DuplicateKey<T>>,
    ) -> Result<Option<T>> {
        // Every inserter of this key starts at this leaf, so its content lock keeps the others out.
        let first = self.lock_covering(IndexTuple::before(entry.key), 0)?;
        let mut later = None;
        loop {
            let leaf = later.as_ref().unwrap_or(&first);
            if let Some(conflict) = self.check_unique(leaf, entry.key, &mut judge)? {
                return Ok(Some(conflict));
            }
            let Some(right) = self.tree.node(leaf)?.moved_right(IndexTuple::after(entry.key))
            else {
                break;
            };
            drop(later);
            later = Some(self.tree.lock_covering(right.block, right.low, 0)?);
        }
        drop(later);
        let sibling = match self.tree.node(&first)?.moved_right(entry) {
            Some(right) => {
                self.add(&self.tree.lock_covering(right.block, entry, 0)?, leaf_item(entry))?
            }
            None => self.add(&first, leaf_item(entry))?,
        };
        drop(first);
        self.insert_parent(sibling).map(|()| None)
    }

    /// Asks `judge` about each entry with `key` in `leaf`, removes the dead ones, and returns the
    /// first conflict.
    ///
    /// Follows `_bt_check_unique` in `access/nbtree/nbtinsert.c`.
    #[doc(alias = "_bt_check_unique")]
    fn check_unique<T>(
        &self,
        leaf: &Exclusive<'_, C>,
        key: i64,
        judge: &mut impl FnMut(RowId) -> Result<DuplicateKey<T>>,
    ) -> Result<Option<T>> {
        let mut node = self.tree.node(leaf)?;
        let mut index = self.tree.search().position(&node, IndexTuple::before(key));
        loop {
            if index == node.shape.count || node.key(index) != key {
                return Ok(None);
            }
            match judge(node.row(index))? {
                DuplicateKey::Dead => {
                    self.tree.remove(leaf, &[index])?;
                    node = self.tree.node(leaf)?;
                }
                DuplicateKey::Harmless => index += 1,
                DuplicateKey::Conflict(conflict) => return Ok(Some(conflict)),
            }
        }
    }

    fn lock_covering(&self, target: IndexTuple, level: u16) -> Result<Exclusive<'a, C>> {
        self.tree.lock_covering(self.tree.descend(target, level)?.block, target, level)
    }

    /// Inserts a new leaf's downlink in its parent, and goes on upwards while parents split. Each
    /// parent is found by key from the root, so the downlinks of concurrent splits may arrive in
    /// any order.
    ///
    /// Follows `_bt_insert_parent` in `access/nbtree/nbtinsert.c`.
    #[doc(alias = "_bt_insert_parent")]
    fn insert_parent(&self, mut sibling: Option<Link>) -> Result<()> {
        let mut level = 0;
        while let Some(link) = sibling {
            level += 1;
            sibling = self.add(&self.lock_covering(link.low, level)?, link)?;
        }
        Ok(())
    }

    /// Adds `item` to the locked node, which must cover it. If that splits the node, returns the
    /// new sibling, whose downlink the caller must insert. A split of the root needs no such step.
    ///
    /// Follows `_bt_insertonpg` in `access/nbtree/nbtinsert.c`.
    #[doc(alias = "_bt_insertonpg")]
    pub fn add(&self, locked: &Exclusive<'_, C>, item: Link) -> Result<Option<Link>> {
        let node = self.tree.node(locked)?;
        let (shape, index) = (node.shape, self.tree.search().position(&node, item.low));
        if node.holds_at(index, item.low) {
            return Err(self.tree.damaged(locked.block(), Damage("it already holds a new entry")));
        }
        if shape.count >= capacity(shape.level).min(self.most_entries) {
            return self.split(locked, index, item);
        }
        let buffers = &self.tree.backend.buffers;
        buffers.modify([locked], |[edit]| NodeEdit::new(edit, shape).insert(index, item))?;
        Ok(None)
    }

    /// Splits a full node, and inserts `item` in the proper half. The root stays in its block, and
    /// its entries move to two new children.
    ///
    /// Follows `_bt_split` and `_bt_newlevel` in `access/nbtree/nbtinsert.c`.
    #[doc(alias = "_bt_split")]
    #[doc(alias = "_bt_newlevel")]
    #[cold]
    fn split(&self, locked: &Exclusive<'_, C>, index: usize, item: Link) -> Result<Option<Link>> {
        let (backend, node) = (self.tree.backend, self.tree.node(locked)?);
        let (shape, old_right) = (node.shape, node.right());
        // Ascending keys always go to the rightmost node, so its left half is left nearly full.
        let cut =
            if old_right.is_none() { share(shape.count, shape.level) } else { shape.count / 2 };
        let low = match shape.level {
            0 => IndexTuple::between(node.entry(cut - 1), node.entry(cut)),
            _ => node.entry(cut),
        };
        let new_page = || backend.extend_index(self.tree.file);
        let right_locked = new_page()?;
        let sibling = Link { block: right_locked.block(), low };
        let divide = |left: &mut NodeEdit<'_, '_, C>, right: &mut NodeEdit<'_, '_, C>| {
            left.move_tail(cut, right);
            left.set_right(sibling);
            if let Some(old_right) = old_right {
                right.set_right(old_right);
            }
            if item.low < low { left.insert(index, item) } else { right.insert(index - cut, item) }
        };

        if locked.block() != ROOT {
            backend.buffers.modify([locked, &right_locked], |[left, right]| {
                divide(&mut NodeEdit::new(left, shape), &mut NodeEdit::blank(right, shape.level));
            })?;
            return Ok(Some(sibling));
        }
        let left_locked = new_page()?;
        backend.buffers.modify([locked, &left_locked, &right_locked], |[root, left, right]| {
            let mut left = NodeEdit::blank(left, shape.level);
            NodeEdit::new(root, shape).move_tail(0, &mut left);
            divide(&mut left, &mut NodeEdit::blank(right, shape.level));
            let mut root = NodeEdit::blank(root, shape.level + 1);
            root.insert(0, Link { block: left_locked.block(), low: IndexTuple::LEAST });
            root.insert(1, sibling);
        })?;
        Ok(None)
    }
}

/// Wraps an entry for insertion in a leaf. A leaf has no children, so the block is ignored.
pub(super) fn leaf_item(entry: IndexTuple) -> Link {
    Link { block: ROOT, low: entry }
}
