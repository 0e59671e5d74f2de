//! `wal_streams=independent`: not in PostgreSQL; after LeanStore's remote flush avoidance. A commit
//! that depends on no unflushed record of another stream syncs only its own records. It makes no
//! cut and takes no lock, so such commits sync side by side.
//!
//! Its record is marked [`STANDS_ALONE`]. Recovery replays a run up to its last such record, even
//! beyond the last cut.
//!
//! A record depends on:
//!
//! - the last record of each of its pages;
//! - every record that changes no page but has dependants, such as a multixact's;
//! - its stream's earlier runs, which recovery could not tell to be whole.
//!
//! Reading a row adds nothing, because a synchronous commit is durable before it is visible.

use std::cell::{Cell, OnceCell};

use latchlab_cpu::Cpu;

use super::Log;
use super::file::OwnDescriptor;
use crate::error::Result;
use crate::storage::{Lsn, PageId};
use crate::sync::{Context, Event};

/// The bit of a commit record's LSN word that says that the commit needs no cut.
pub(super) const STANDS_ALONE: u64 = 1 << 63;

/// How many of its own page changes a client remembers.
const REMEMBERED_PAGES: usize = 64;

/// What one client's records depend on in other streams.
pub(super) struct OwnFlush {
    /// The WAL must be flushed up to this LSN before a commit can stand alone. `None` if the next
    /// commit needs a cut whatever has been flushed.
    needs: Cell<Option<Lsn>>,
    /// Pages with the LSNs that this client gave them. A forgotten page counts as another client's.
    own_pages: [Cell<Option<(PageId, Lsn)>>; REMEMBERED_PAGES],
    /// Whether the last commit record stands alone.
    stands_alone: Cell<bool>,
    /// The position up to which the stream is on disk, unless `needs` is `None`.
    synced: Cell<u64>,
    descriptor: OnceCell<OwnDescriptor>,
}

impl OwnFlush {
    pub fn new() -> Self {
        Self {
            needs: Cell::new(None),
            own_pages: [const { Cell::new(None) }; _],
            stands_alone: Cell::new(false),
            synced: Cell::new(0),
            descriptor: OnceCell::new(),
        }
    }

    /// Makes the next commit wait for every stream.
    pub fn depend_on_all(&self) {
        self.needs.set(None);
    }

    /// Notes that the client's record has taken a page from the LSN `old` to `new`.
    #[inline(never)]
    pub fn note_change(&self, page: PageId, old: Lsn, new: Lsn) {
        let slot = page.file().0.wrapping_mul(7).wrapping_add(page.block().0) as usize;
        if self.own_pages[slot % REMEMBERED_PAGES].replace(Some((page, new))) != Some((page, old)) {
            self.needs.update(|needs| needs.map(|lsn| lsn.max(old)));
        }
    }

    /// Returns the bits to set in the LSN word of a commit record. All records depend on the one at
    /// `needed_by_all`.
    pub fn mark_commit(&self, needed_by_all: Lsn, flushed: Lsn) -> u64 {
        let stands_alone = self.needs.get().is_some_and(|lsn| lsn.max(needed_by_all) <= flushed);
        self.stands_alone.set(stands_alone);
        if stands_alone { STANDS_ALONE } else { 0 }
    }

    /// Makes the last commit durable. Its record ends at `position`. Unless the commit stands alone,
    /// `flush_all` does that.
    pub fn flush_commit<C: Cpu>(
        &self,
        log: Log<'_>,
        cx: &Context<'_, C>,
        position: u64,
        flush_all: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // The descriptor is open before the records that it vouches for are written.
        let descriptor = match self.descriptor.get() {
            Some(descriptor) => descriptor,
            None => log.file.reopen().map(|opened| self.descriptor.get_or_init(|| opened))?,
        };
        if self.stands_alone.get() {
            let (offset, bytes) =
                (log.wal.ring.offset_of(self.synced.get()), position - self.synced.get());
            log.file.sync_range(&cx.cpu, descriptor, offset..offset + bytes)?;
            cx.counters.count(Event::WalFlush, 1);
            log.check(&cx.cpu)?;
        } else {
            flush_all()?;
        }
        self.needs.set(Some(Lsn::default()));
        self.synced.set(position);
        Ok(())
    }
}
