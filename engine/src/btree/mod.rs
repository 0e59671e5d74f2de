//! A B-tree from integer keys to heap TIDs, with Lehman and Yao's right links.
//!
//! # Invariants
//!
//! - Entries are ordered by key and then by heap TID, so no two are equal. NULLs are not indexed.
//! - The root is block 0, so there is no metapage, and a page of zeros is an empty tree.
//! - A node's entries are below its high key. Its right sibling's entries are not below that key.
//! - Nodes are never deleted, and a split moves entries only to the right, or from the root down.
//!   So the least entry that a node covers is fixed, and a stale link leads at worst too far left.
//! - A split is one WAL record, and inserting the new node's downlink is another. A crash or an error
//!   between them leaves a node that is reached only through its left sibling, which is legal.
//! - An entry is marked as killed only if its tuples are dead to every snapshot, also after a crash.
//!
//! # Lock order
//!
//! A reader holds one content lock at a time. A writer holds several only on one level, taken from
//! left to right, and releases them before it locks the parent. While it holds them it may take the
//! extension lock and lock the new pages, or lock a heap page to check that a key is unique.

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

pub use crate::btree_page::{IndexTuple, pages_for};
pub use build::Builder;
pub use insert::DuplicateKey;
pub use scan::Liveness;

use latchlab_cpu::Cpu;

use crate::backend::Backend;
use crate::btree_page::{IndexSearchKind, Node, ROOT};
use crate::buffer::Exclusive;
use crate::error::{Error, Result};
use crate::storage::{Block, Damage, FileId, PageId};

/// One client's handle on one B-tree.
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

    fn node<'l>(&self, locked: &'l Exclusive<'_, C>) -> Result<Node<'l, C>> {
        Node::open(locked.page()).map_err(|damage| self.damaged(locked.block(), damage))
    }
}
