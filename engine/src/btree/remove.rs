//! Removing the entries of dead rows.

use latchlab_cpu::Cpu;

use super::BTree;
use super::edit::NodeEdit;
use crate::btree_page::{Link, Node};
use crate::buffer::Exclusive;
use crate::error::Result;
use crate::storage::RowId;

impl<C: Cpu> BTree<'_, C> {
    /// Removes every entry whose heap TID satisfies `is_dead`. It visits the leaves from left to
    /// right, the direction in which splits move entries, and so misses none.
    ///
    /// An optimistic read may pass `is_dead` a torn TID. `before_each_leaf` runs with no content
    /// lock held.
    ///
    /// Follows `btbulkdelete` in `access/nbtree/nbtree.c`.
    #[doc(alias = "btbulkdelete")]
    pub fn remove_where(
        &self,
        is_dead: &dyn Fn(RowId) -> bool,
        before_each_leaf: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let (mut next, mut dead) = (Some(Link::ROOT), Vec::new());
        let list_dead = |node: &Node<'_, C>, dead: &mut Vec<usize>| {
            dead.clear();
            dead.extend((0..node.shape.count).filter(|&index| is_dead(node.row(index))));
            node.right()
        };
        while let Some(Link { block, low }) = next {
            before_each_leaf()?;
            let leaf;
            (leaf, next) = self.read_leaf(block, low, |node| list_dead(node, &mut dead))?;
            if !dead.is_empty() {
                let locked = self.lock_covering(leaf, low, 0)?;
                next = list_dead(&self.node(&locked)?, &mut dead);
                self.remove(&locked, &dead)?;
            }
        }
        Ok(())
    }

    /// Removes the entries at `indexes` from a locked leaf, in one WAL record.
    ///
    /// Follows `_bt_delitems_vacuum` in `access/nbtree/nbtpage.c`.
    #[doc(alias = "_bt_delitems_vacuum")]
    pub(super) fn remove(&self, leaf: &Exclusive<'_, C>, indexes: &[usize]) -> Result<()> {
        let shape = self.node(leaf)?.shape;
        self.backend.buffers.modify([leaf], |[edit]| NodeEdit::new(edit, shape).remove(indexes))
    }
}
