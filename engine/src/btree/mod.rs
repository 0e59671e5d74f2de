//! A B-link tree from integer keys to row ids.
//!
//! # Invariants
//!
//! - Entries are ordered by key and then by row id, so no two are equal. NULLs are not indexed.
//! - The root is block 0, so there is no metapage, and a page of zeros is an empty tree.
//! - A node's entries are below its high entry, and its right sibling's are not.
//! - Nodes are never deleted, and a split moves entries only to the right, or from the root down.
//!   So the least entry that a node covers is fixed, and a stale link leads at worst too far left.
//! - A split is one logged step, and entering the new node in its parent is another. A crash or an
//!   error between them leaves a node that is reached only through its left sibling, which is legal.
//!
//! # Lock order
//!
//! A reader latches one node at a time. A writer holds several only on one level, from left to
//! right, and releases them before it turns to the parent. Under them it may take the extension
//! lock and latch the new pages, or latch a heap page to judge a rival for a unique key.

mod build;
mod direct;
mod edit;
mod insert;
mod remove;
mod scan;
mod search;
#[cfg(all(test, not(loom)))]
mod tests;
mod verify;

pub use crate::btree_page::{Entry, pages_for};
pub use build::Builder;
pub use insert::Rival;

use latchlab_cpu::Cpu;

use crate::backend::Backend;
use crate::btree_page::{IndexSearchKind, Node, ROOT};
use crate::buffer::Exclusive;
use crate::error::{Error, Result};
use crate::storage::{Block, Damage, FileId, PageId};

/// One client's way to one tree.
pub struct BTree<'a, C> {
    pub backend: &'a Backend<'a, C>,
    pub file: FileId,
}

impl<C: Cpu> BTree<'_, C> {
    #[inline(always)]
    fn page_id(&self, block: Block) -> PageId {
        PageId::new(self.file, block)
    }

    #[inline(always)]
    fn search(&self) -> IndexSearchKind {
        self.backend.index_search
    }

    fn damaged(&self, block: Block, damage: Damage) -> Error {
        self.backend.buffers.explain(self.page_id(block), damage)
    }

    fn node<'l>(&self, latch: &'l Exclusive<'_, C>) -> Result<Node<'l, C>> {
        Node::open(latch.page()).map_err(|damage| self.damaged(latch.block(), damage))
    }
}
