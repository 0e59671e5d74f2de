//! Heaps: rows in slotted pages, in no order.
//!
//! # Invariants
//!
//! - A row version keeps its [`RowId`](crate::storage::RowId) for life.
//! - An index entry points to the first slot of a chain of versions on one page, all with its key.
//!   That slot is reused only after vacuum has removed its entries.
//! - A version is pruned only when no snapshot, present or to come, can see it or wait for it.
//! - There are no command ids. A statement finds all its rows before it changes any.
//! - A hint bit is set only once its transaction has ended, and is never wrong.
//! - The free space map and a client's target page are hints. Space is tested under the latch.
//!
//! # Lock order
//!
//! The extension lock, then free space map pages one at a time. A new page may be latched under the
//! extension lock. Otherwise a heap page's latch is held with neither, nor with another heap page's;
//! an index leaf's comes before it. The proc array, the commit log and the log may be locked under
//! it. Nobody waits for a row while holding a latch.

mod age;
mod batch;
mod direct;
mod free_space;
mod insert;
mod page;
mod prune;
mod pruning;
mod read;
mod tuple;
mod unique;
mod vacuum;
mod verify;
mod visibility;
mod write;

use serde::{Deserialize, Serialize};

pub use batch::BatchKind;
pub use insert::{InsertMethod, Target};
pub use page::rows_per_page;
pub use pruning::PruningKind;
pub use unique::KeyUse;
pub use write::Ended;

use crate::backend::Backend;
use crate::storage::{Block, Damage, FileId, PageId};

const VANISHED: Damage = Damage("a row that is still needed is gone");

/// The files of one heap.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HeapFiles {
    pub rows: FileId,
    pub free_space: FileId,
}

/// One client's way to one heap.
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
