//! Killing and removing the entries of dead rows.

use latchlab_cpu::Cpu;

use super::BTree;
use super::edit::NodeEdit;
use crate::btree_page::{IndexSearchVariant, IndexTuple, KILLED, Link, Node};
use crate::buffer::Exclusive;
use crate::error::Result;
use crate::storage::{Block, Lsn, RowId};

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

    /// Marks dead entries as killed, if their leaf still has the LSN at which they were read. In a
    /// leaf that has changed, vacuum may have removed an entry and an insert put an equal one there.
    /// The leaves of an unlogged index have no LSN to compare, so a scan kills nothing in them.
    ///
    /// Follows `_bt_killitems` in `access/nbtree/nbtutils.c`.
    #[doc(alias = "_bt_killitems")]
    #[cold]
    pub(super) fn kill(&self, leaf: Block, lsn: Lsn, dead: &[IndexTuple]) -> Result<()> {
        let buffers = &self.backend.buffers;
        if !buffers.files.get(self.file)?.is_logged() {
            return Ok(());
        }
        let killed = buffers.pin(self.page_id(leaf))?.read_and_unpin(|page, hints| {
            let node = Node::open(page)?;
            for &entry in if node.lsn() == lsn { dead } else { &[] } {
                let index = self.search().position(&node, entry);
                if node.holds_at(index, entry) && !node.is_killed(index) {
                    hints.set_bits(node.shape.rows() + index, KILLED);
                }
            }
            Ok(())
        });
        killed.map_err(|damage| self.damaged(leaf, damage))
    }

    /// Removes a locked node's killed entries to avoid a split, and returns whether it had any.
    ///
    /// Follows `_bt_simpledel_pass` in `access/nbtree/nbtinsert.c`.
    #[doc(alias = "_bt_simpledel_pass")]
    #[cold]
    pub(super) fn remove_killed(&self, locked: &Exclusive<'_, C>) -> Result<bool> {
        let node = self.node(locked)?;
        let killed: Vec<_> = (0..node.shape.count).filter(|&index| node.is_killed(index)).collect();
        if killed.is_empty() { Ok(false) } else { self.remove(locked, &killed).map(|()| true) }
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
