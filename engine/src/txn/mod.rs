//! Transaction ids, snapshots and the commit log.
//!
//! # Invariants
//!
//! 1. An id is given out at a transaction's first write, and is in the proc array before
//!    `XidGen` is released. So no snapshot's `xmax` passes an id that it does not list.
//! 2. A commit is logged, sets the commit log, leaves the proc array and releases its locks, in that
//!    order. So a reader asks its snapshot first and the commit log second; an id that is neither running nor
//!    committed has aborted.
//! 3. While a client uses a snapshot, its `xmin` is published, and no horizon passes it. Only
//!    `old_snapshot_threshold` prunes beyond the horizon, and it tells the snapshot first.
//! 4. The proc array holds the low halves of ids. All that are in use lie within 2^31 of each other,
//!    because no id is given out 2^30 beyond the horizon.
//! 5. A subtransaction's id is above its parent's, so a rollback ends a suffix of the client's ids.
//! 6. Neither a commit-log page nor a hint bit reaches the disk before the commit that it records.
//!
//! # Lock order
//!
//! `ProcArray`, `XidGen`, a commit-log bank, a commit-log slot's I/O lock, the log. A slot's I/O lock is
//! waited for only with its bank released. Buffer latches may be held throughout.

mod client;
mod clog;
#[cfg(all(test, loom))]
mod loom_tests;
mod proc;
mod procarray;
mod recovery;
mod savepoint;
mod slru;
mod snapshot;
mod status;
mod subtrans;
#[cfg(all(test, not(loom)))]
mod tests;
mod too_old;
mod watermark;

use std::fs::File;

use latchlab_cpu::Arena;

pub use client::TxnClient;
pub use clog::{ClogKind, Outcome, Status, XIDS_PER_PAGE};
pub use procarray::Listing;
pub use savepoint::Savepoint;
pub use snapshot::{Snapshot, SnapshotKind};
pub use too_old::{AgeLimit, MapKind};

use crate::error::Result;
use crate::storage::{SectorFile, Xid};

/// The sizes and variants of [`Transactions`].
#[derive(Clone, Copy)]
pub struct TxnConfig {
    pub clients: usize,
    /// The first id to give out.
    pub next_xid: Xid,
    pub snapshot: SnapshotKind,
    pub group_clear: bool,
    /// `None` lets a snapshot be of any age.
    pub age_limit: Option<AgeLimit>,
    pub clog: ClogKind,
    pub clog_buffers: usize,
    pub abort_watermark: bool,
    pub synchronous_commit: bool,
    /// After how many writing transactions a client offers its CPU to others. Zero is never.
    pub yield_every: u32,
}

/// What all clients share at this layer.
pub struct Transactions {
    procs: procarray::ProcArray,
    clog: clog::CommitLog,
    parents: slru::Slru,
    watermark: watermark::Watermark,
    ages: Option<too_old::Ages>,
    synchronous_commit: bool,
    yield_every: u32,
}

impl Transactions {
    pub fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        Self {
            procs: procarray::ProcArray::new(arena, config),
            clog: clog::CommitLog::new(arena, config),
            parents: subtrans::cache(arena, config),
            watermark: watermark::Watermark::new(arena, config),
            ages: config.age_limit.map(|limit| too_old::Ages::new(arena, limit)),
            synchronous_commit: config.synchronous_commit,
            yield_every: config.yield_every,
        }
    }
}

/// The files behind [`Transactions`].
pub struct TxnFiles {
    clog: SectorFile,
    parents: SectorFile,
    sequence: SectorFile,
}

impl TxnFiles {
    pub fn commit_log(&self) -> &File {
        self.clog.file()
    }

    /// `first_xid` is the first that the database ever gave out. `scratch` makes an empty file.
    pub fn new(
        clog: File,
        clog_label: String,
        scratch: impl Fn() -> Result<File>,
        first_xid: Xid,
    ) -> Result<Self> {
        let log =
            |label: &str, first_page| Ok(SectorFile::new(label.into(), scratch()?, first_page));
        Ok(Self {
            clog: SectorFile::new(clog_label, clog, clog::page_of(first_xid)),
            parents: log("the subtransaction log", subtrans::page_of(first_xid))?,
            sequence: log("the commit sequence log", snapshot::sequence_page_of(first_xid))?,
        })
    }
}
