//! One client's handles on the buffer pool, the WAL and the transaction system, which heaps and
//! indexes work through. It also adds pages to relations.

use std::cell::RefCell;

use latchlab_cpu::Cpu;

use crate::btree_page::IndexSearchKind;
use crate::buffer::{BufferClient, Exclusive, Pin, Ring};
use crate::error::Result;
use crate::lock::{ExtensionGuard, ExtensionLock};
use crate::mechanism::Choice;
use crate::storage::{Block, FileId, PageId, Xid};
use crate::sync::Context;
use crate::txn::{MultiXactMember, TxnClient};

/// The setting `index_extension`: when an index that needs a new page finds a victim buffer for it,
/// which may mean writing another page out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexExtension {
    BeforeLock,
    UnderLock,
}

impl Choice for IndexExtension {
    const ALL: &'static [Self] = &[Self::BeforeLock, Self::UnderLock];

    fn name(self) -> &'static str {
        match self {
            Self::BeforeLock => "before-lock",
            Self::UnderLock => "under-lock",
        }
    }

    fn summary(self) -> &'static str {
        match self {
            Self::BeforeLock => "before it takes the extension lock (PostgreSQL 16 and later)",
            Self::UnderLock => "while it holds the extension lock (PostgreSQL to 15)",
        }
    }
}

/// The setting `index_protocol`: which index pages and entries a scan or an insert visits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexProtocol {
    Nbtree,
    NewestFirst,
}

impl Choice for IndexProtocol {
    const ALL: &'static [Self] = &[Self::Nbtree, Self::NewestFirst];

    fn name(self) -> &'static str {
        match self {
            Self::Nbtree => "nbtree",
            Self::NewestFirst => "newest-first",
        }
    }

    fn summary(self) -> &'static str {
        match self {
            Self::Nbtree => "a scan visits every entry of a key, and marks the dead (PostgreSQL)",
            Self::NewestFirst => {
                "a lookup starts at a key's last entry, and stops at a visible row"
            }
        }
    }
}

/// The conditions, any one of which makes a reader prune a heap page that may hold dead tuples.
#[derive(Clone, Copy)]
pub struct PruneWhen {
    /// Prune if an update has found no room on the page.
    pub overflowed: bool,
    /// Prune if the page has less free space than this.
    pub free_bytes_below: usize,
    /// Prune if the HOT chain that the reader came for has more tuples than this.
    pub versions_above: usize,
}

impl PruneWhen {
    pub const NEVER: Self =
        Self { overflowed: false, free_bytes_below: 0, versions_above: usize::MAX };
}

/// One client's state in each layer below the heap and the B-tree.
pub struct Backend<'db, C> {
    pub buffers: BufferClient<'db, C>,
    pub txn: TxnClient<'db>,
    pub index_search: IndexSearchKind,
    pub index_extension: IndexExtension,
    pub index_protocol: IndexProtocol,
    /// For each index, by file id, the rightmost leaf if the client's last insert went there.
    pub rightmost_leaves: RefCell<Vec<Option<Block>>>,
    pub prunes: PruneWhen,
    pub row_lock_shortcuts: bool,
    /// Scratch space for the transactions that hold one tuple.
    pub holders: RefCell<Vec<MultiXactMember>>,
    pub has_visibility_map: bool,
    /// Whether every commit is in the flushed WAL before other clients see it.
    pub commits_are_flushed: bool,
}

impl<'db, C: Cpu> Backend<'db, C> {
    #[inline(always)]
    pub fn cx(&self) -> &Context<'db, C> {
        &self.buffers.cx
    }

    /// The xid of the current transaction or subtransaction, which is assigned now if it has none.
    #[inline]
    pub fn writer_xid(&self) -> Result<Xid> {
        self.txn.writer_xid(self.cx(), &self.buffers.wal)
    }

    /// The number of pages in a file.
    ///
    /// Follows `RelationGetNumberOfBlocksInFork` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "RelationGetNumberOfBlocksInFork")]
    #[inline]
    pub fn blocks(&self, file: FileId) -> Result<u32> {
        Ok(self.buffers.files.get(file)?.blocks(&self.cx().cpu))
    }

    pub fn extension_lock(&self, relation: FileId) -> ExtensionLock<'_, C> {
        ExtensionLock { locks: &self.txn.locks, cx: self.cx(), relation }
    }

    /// Adds `count` pages to a file, and returns the first one pinned. Victim buffers are found
    /// before the extension lock is taken, as from PostgreSQL 16.
    ///
    /// Follows `ExtendBufferedRelBy` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "ExtendBufferedRelBy")]
    pub fn extend(&self, file: FileId, count: u32, ring: Option<&Ring>) -> Result<Pin<'_, C>> {
        let blank = self.buffers.blank_buffers(count, ring)?;
        let guard = self.extension_lock(file).acquire()?;
        self.buffers.append(file, blank, || drop(guard))
    }

    /// Adds one page to a file whose extension lock the caller holds. The victim buffer is found
    /// under that lock, as up to PostgreSQL 15.
    pub fn extend_under(
        &self,
        _lock: &ExtensionGuard<'_, C>,
        file: FileId,
        ring: Option<&Ring>,
    ) -> Result<Pin<'_, C>> {
        // Up to 15 the new block is looked up first, as a failed extension may have left it mapped.
        // `append` then uses that buffer, which this pin keeps from being evicted meanwhile.
        let _leftover = self.buffers.pin_if_cached(PageId::new(file, Block(self.blocks(file)?)));
        self.buffers.append(file, self.buffers.blank_buffers(1, ring)?, || ())
    }

    /// Adds one page to an index, and takes its content lock exclusively.
    ///
    /// Follows `_bt_allocbuf` in `access/nbtree/nbtpage.c`.
    #[doc(alias = "_bt_allocbuf")]
    pub fn extend_index(&self, file: FileId) -> Result<Exclusive<'_, C>> {
        match self.index_extension {
            IndexExtension::BeforeLock => self.extend(file, 1, None).map(Pin::exclusive),
            IndexExtension::UnderLock => {
                let extending = self.extension_lock(file).acquire()?;
                self.extend_under(&extending, file, None).map(Pin::exclusive)
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::time::Duration;

    use latchlab_sim::seeded::Simulation;

    use super::*;
    use crate::heap::BatchKind;
    use crate::internals::load_numbers;
    use crate::{Capacity, Database, Settings, TableSpec};

    /// One client holds an index's extension lock, and sees whether another evicts a page meanwhile.
    #[test]
    fn only_index_extension_decides_whether_an_index_evicts_before_it_has_the_lock() -> Result<()> {
        for &extension_batch in BatchKind::ALL {
            for &index_extension in IndexExtension::ALL {
                let mut settings =
                    Settings { extension_batch, index_extension, ..Settings::default() };
                settings.set("shared_buffers", "256kB")?;
                let mut db =
                    Database::temporary(&std::env::temp_dir(), &settings, &Capacity::new(2))?;
                load_numbers(&mut db, TableSpec::new("t").primary_key("n"), 50, &"x".repeat(7000))?;
                let (file, pool) = (db.tables()[0].relation(0).trees[0], &db.instance.shared.pool);
                let empty_buffers =
                    || (0..pool.buffers()).filter(|&it| pool.page_in(it) == PageId::NONE).count();
                assert_eq!(empty_buffers(), 0);
                let mut simulation = Simulation::new(0);
                simulation.spawn(|cpu| {
                    let backend = &db.connect_on(cpu).unwrap().backend;
                    let _held = backend.extension_lock(file).acquire().unwrap();
                    assert!(backend.cx().sleep_interruptibly(Duration::from_millis(200)));
                    let expected = usize::from(index_extension == IndexExtension::BeforeLock);
                    assert_eq!(empty_buffers(), expected, "{extension_batch:?}");
                });
                simulation.spawn(|cpu| {
                    let backend = &db.connect_on(cpu).unwrap().backend;
                    assert!(backend.cx().sleep_interruptibly(Duration::from_millis(100)));
                    drop(backend.extend_index(file).unwrap());
                });
                simulation.run().unwrap();
            }
        }
        Ok(())
    }
}
