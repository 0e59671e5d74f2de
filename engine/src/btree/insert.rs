//! Inserting entries, splitting nodes, and keeping keys unique.

use latchlab_cpu::Cpu;

use super::edit::NodeEdit;
use super::{BTree, ROOT};
use crate::backend::IndexProtocol;
use crate::btree_page::{IndexSearchVariant, IndexTuple, KILLED, Link, Node, capacity, share};
use crate::buffer::Exclusive;
use crate::error::Result;
use crate::storage::{Block, Damage, RowId};

/// The lowest root level at which a client remembers the rightmost leaf: `BTREE_FASTPATH_MIN_LEVEL`.
const FAST_PATH_LEVEL: u16 = 2;

/// What an entry with the same key means to an insertion into a unique index.
pub enum DuplicateKey<T> {
    /// The entry's tuples are dead to every snapshot, so the entry can be killed or removed.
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
        let sibling = self.add(&self.lock_leaf(entry)?, leaf_item(entry))?;
        self.insert_parent(sibling)
    }

    pub fn insert_unique<T>(
        &self,
        entry: IndexTuple,
        mut judge: impl FnMut(RowId) -> Result<DuplicateKey<T>>,
    ) -> Result<Option<T>> {
        // Every inserter of this key starts at this leaf, so its content lock keeps the others out.
        let first = self.lock_leaf(IndexTuple::before(entry.key))?;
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

    /// Asks `judge` about each entry with `key` in `leaf`, and returns the first conflict. Dead
    /// entries are killed, or else removed: a WAL record cannot reach the disk before the
    /// asynchronous commit that made the entry dead, but a hint could.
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
            if node.is_killed(index) {
                index += 1;
                continue;
            }
            match judge(node.row(index))? {
                DuplicateKey::Dead
                    if self.follows_nbtree() && self.tree.backend.commits_are_flushed =>
                {
                    leaf.hints().set_bits(node.shape.rows() + index, KILLED);
                    index += 1;
                }
                DuplicateKey::Dead => {
                    self.tree.remove(leaf, &[index])?;
                    node = self.tree.node(leaf)?;
                }
                DuplicateKey::Harmless => index += 1,
                DuplicateKey::Conflict(conflict) => return Ok(Some(conflict)),
            }
        }
    }

    #[inline(always)]
    fn follows_nbtree(&self) -> bool {
        self.tree.backend.index_protocol == IndexProtocol::Nbtree
    }

    #[inline(always)]
    fn lock_leaf(&self, target: IndexTuple) -> Result<Exclusive<'a, C>> {
        if self.follows_nbtree() {
            self.search_insert(target)
        } else {
            self.lock_covering(target, 0)
        }
    }

    /// Locks the leaf that covers `target`. Ascending keys skip the descent of a tall tree, by going
    /// to the rightmost leaf that the client remembers. A root that is a leaf is pinned only once.
    ///
    /// Follows `_bt_search_insert` in `access/nbtree/nbtinsert.c`.
    #[doc(alias = "_bt_search_insert")]
    #[inline(never)]
    fn search_insert(&self, target: IndexTuple) -> Result<Exclusive<'a, C>> {
        let (tree, backend) = (self.tree, self.tree.backend);
        let takes_appends = |locked: &Exclusive<'_, C>| -> Result<bool> {
            let node = tree.node(locked)?;
            Ok(node.shape.level == 0
                && node.shape.right.is_none()
                && (1..capacity(0).min(self.most_entries)).contains(&node.shape.count)
                && node.key(0) < target.key)
        };
        // The index may have been truncated since the leaf was remembered.
        if let Some(block) = self.swap_rightmost_leaf(None)
            && block.0 < backend.blocks(tree.file)?
            && let Ok(locked) = backend.buffers.pin(tree.page_id(block))?.try_exclusive()
            && takes_appends(&locked)?
        {
            self.swap_rightmost_leaf(Some(block));
            return Ok(locked);
        }

        let root = backend.buffers.pin(tree.page_id(ROOT))?;
        let below = root.shared(|page, _| {
            let node = Node::open(page)?;
            Ok(match node.shape.level {
                0 => None,
                level => Some((level, node.downlink(tree.search().covering(&node, target)?))),
            })
        });
        let Some((root_level, child)) = below.map_err(|damage| tree.damaged(ROOT, damage))? else {
            let locked = root.exclusive();
            if tree.node(&locked)?.shape.level == 0 {
                return Ok(locked);
            }
            drop(locked);
            return self.lock_covering(target, 0);
        };
        drop(root);
        let leaf = if root_level == 1 { child } else { tree.descend_from(child, target, 0)? };
        let locked = tree.lock_covering(leaf.block, target, 0)?;
        if root_level >= FAST_PATH_LEVEL && takes_appends(&locked)? {
            self.swap_rightmost_leaf(Some(locked.block()));
        }
        Ok(locked)
    }

    /// Replaces the rightmost leaf that the client remembers for this index, and returns the old one.
    fn swap_rightmost_leaf(&self, leaf: Option<Block>) -> Option<Block> {
        let (mut leaves, index) =
            (self.tree.backend.rightmost_leaves.borrow_mut(), self.tree.file.0 as usize);
        if leaf.is_some() && index >= leaves.len() {
            leaves.resize(index + 1, None);
        }
        std::mem::replace(leaves.get_mut(index)?, leaf)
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
            return if self.tree.remove_killed(locked)? {
                self.add(locked, item)
            } else {
                self.split(locked, index, item)
            };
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
