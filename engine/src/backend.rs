//! Everything that one client brings to a heap or an index.

use latchlab_cpu::Cpu;

use crate::btree_page::IndexSearchKind;
use crate::buffer::{BufferClient, Exclusive, Pin, Ring};
use crate::error::Result;
use crate::lock::{ExtensionGuard, ExtensionLock};
use crate::mechanism::Choice;
use crate::storage::{FileId, Xid};
use crate::sync::Context;
use crate::txn::TxnClient;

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

/// When a reader prunes a page that has ended versions.
#[derive(Clone, Copy)]
pub struct PruneWhen {
    /// After an update has found no room.
    pub overflowed: bool,
    pub free_bytes_below: usize,
    /// Of the row that it came for.
    pub versions_above: usize,
}

pub struct Backend<'db, C> {
    pub buffers: BufferClient<'db, C>,
    pub txn: TxnClient<'db>,
    pub index_search: IndexSearchKind,
    pub index_extension: IndexExtension,
    pub prunes: PruneWhen,
}

impl<'db, C: Cpu> Backend<'db, C> {
    #[inline(always)]
    pub fn cx(&self) -> &Context<'db, C> {
        &self.buffers.cx
    }

    /// The id to write with.
    #[inline]
    pub fn writer_xid(&self) -> Result<Xid> {
        self.txn.writer_xid(self.cx(), &self.buffers.wal)
    }

    /// The pages in a file.
    #[inline]
    pub fn blocks(&self, file: FileId) -> Result<u32> {
        Ok(self.buffers.files.get(file)?.blocks(&self.cx().cpu))
    }

    pub fn extension_lock(&self, relation: FileId) -> ExtensionLock<'_, C> {
        ExtensionLock { locks: &self.txn.locks, cx: self.cx(), relation }
    }

    /// Adds `count` pages, and returns the first. As from PostgreSQL 16, buffers are found for them
    /// before the lock is taken.
    pub fn extend(&self, file: FileId, count: u32, ring: Option<&Ring>) -> Result<Pin<'_, C>> {
        let blank = self.buffers.blank_buffers(count, ring)?;
        let guard = self.extension_lock(file).acquire()?;
        self.buffers.append(file, blank, || drop(guard))
    }

    /// Adds one page, doing all the work under the lock of the file's relation.
    pub fn extend_under(
        &self,
        _lock: &ExtensionGuard<'_, C>,
        file: FileId,
        ring: Option<&Ring>,
    ) -> Result<Pin<'_, C>> {
        self.buffers.append(file, self.buffers.blank_buffers(1, ring)?, || ())
    }

    /// Adds one page to an index, and latches it.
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

    use latchlab_numa::seeded::Simulation;

    use super::*;
    use crate::heap::BatchKind;
    use crate::internals::load_numbers;
    use crate::storage::PageId;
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
