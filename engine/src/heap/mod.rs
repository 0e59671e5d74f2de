//! Heaps: tuples in slotted pages, in no order.
//!
//! # Invariants
//!
//! - A tuple keeps its [`RowId`](crate::storage::RowId), PostgreSQL's TID, for life.
//! - An index entry points to the root line pointer of a HOT chain. The chain's tuples are on one
//!   page, and all have the entry's key. The root is reused only after vacuum has removed its index
//!   entries.
//! - A tuple is pruned only when no snapshot, present or future, can see it or wait for it.
//! - There are no command ids. A statement finds all its rows before it changes any.
//! - A hint bit is set only after its transaction has ended, and is never wrong.
//! - The free space map and a client's target block are hints. Free space is tested again under the
//!   content lock.
//! - A page's bit in the visibility map changes only under the page's exclusive content lock.
//!
//! # Lock order
//!
//! The extension lock, then the content locks of free space map pages, one at a time. A client may
//! lock a new heap page while it holds the extension lock. Otherwise it holds a heap page's content
//! lock with neither of those. Only an update holds two heap pages' content locks, and it waits for
//! the second only if that block is the higher. An index leaf's content lock comes before the heap
//! page's. The proc array, the SLRUs, `MultiXactGen` and the WAL may be locked under a heap page's
//! content lock. So may a page of the visibility map. No client waits for a row lock while it holds a
//! content lock.

mod age;
mod batch;
mod direct;
mod free_space;
mod holders;
mod insert;
mod page;
mod prune;
mod pruning;
mod read;
mod refetch;
mod row_lock;
mod tuple;
mod unique;
mod vacuum;
mod verify;
mod visibility;
mod visibility_map;
mod write;

use serde::{Deserialize, Serialize};

pub use batch::BatchKind;
pub use insert::{InsertMethod, Target};
pub use page::rows_per_page;
pub use pruning::PruningKind;
pub use read::Fetched;
pub use row_lock::RowLockRequest;
pub use tuple::RowLockMode;
pub use unique::KeyUse;
pub use visibility::TmFailure;

use crate::backend::Backend;
use crate::storage::{Block, Damage, FileId, PageId};

const VANISHED: Damage = Damage("a row that is still needed is gone");

/// The files of one heap.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HeapFiles {
    pub rows: FileId,
    pub free_space: FileId,
}

/// One client's handle on one heap.
pub struct Heap<'a, C> {
    pub backend: &'a Backend<'a, C>,
    pub files: HeapFiles,
}

impl<C> Heap<'_, C> {
    #[inline(always)]
    fn page_id(&self, block: Block) -> PageId {
        PageId::new(self.files.rows, block)
    }
}
