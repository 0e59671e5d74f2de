//! A database, its connections and their statements.
//!
//! # Invariants
//!
//! - The catalog and the set of files change only through an [`Admin`], which borrows the database
//!   exclusively. No client is connected then.
//! - A statement locks each relation before it touches its pages, and reads through one snapshot.
//! - The control file names only files, sizes and a redo point that are durable already, and the log
//!   from that point on is not reused until the next control file is.
//! - The catalog is not logged. Each change to it ends in a checkpoint, so every record that recovery
//!   replays is about a file of the control file's catalog.
//!
//! # Lock order
//!
//! Relation locks, table before partition before index, are taken with no latch held.
//! `Checkpoint` comes after them and before every latch. Its holder waits for no heavyweight lock.

mod admin;
mod alter;
mod capacity;
mod checkpoint;
mod connection;
mod control;
mod image;
mod index_build;
mod insert;
mod modify;
mod open;
mod prefetch;
mod recovery;
mod regions;
mod sleeper;
mod slots;
mod state;
mod statement;
mod stored;
mod truncate;
mod vacuum;
mod verify;
mod workers;
mod writer;

use std::collections::BTreeMap;

use std::sync::Arc;

use latchlab_cpu::{Cpu, Native, Placement, Region};

pub use admin::Admin;
pub use capacity::{Capacity, MAX_CLIENTS};
pub use connection::{Connection, Isolation};
pub use image::Image;
pub use modify::Action;
pub use regions::{RegionInfo, RegionPlan};
pub use sleeper::Sleeper;
pub use statement::{Rows, Statement};
pub use stored::Stored;
pub use workers::Worker;

use crate::catalog::Table;
use crate::error::{Result, unknown_name};
use crate::settings::Settings;
use crate::storage::{FileId, FileSet, PAGE_BYTES};
use crate::txn::TxnFiles;
use crate::units::ByteSize;
use crate::wal::{Log, LogFile};
use checkpoint::Kept;
use state::{Config, SharedState};

/// Tables in files, and the shared memory through which clients use them.
pub struct Database {
    settings: Settings,
    shared: SharedState,
    regions: Vec<Arc<Region>>,
    placement: Placement,
    files: FileSet,
    txn_files: TxnFiles,
    log_file: LogFile,
    ring_bytes: u64,
    /// `None` if it is temporary.
    kept: Option<Kept>,
    tables: Vec<Table>,
    properties: BTreeMap<String, String>,
}

impl Database {
    /// The most disk that a database's log would take.
    pub fn log_size(settings: &Settings, capacity: &Capacity) -> Result<ByteSize> {
        Config::new(settings, capacity).map(|config| ByteSize(config.wal.ring_bytes))
    }

    #[inline(always)]
    fn log(&self) -> Log<'_> {
        Log { wal: &self.shared.wal, file: &self.log_file }
    }

    /// The tables, without their partitions.
    pub fn tables(&self) -> &[Table] {
        &self.tables
    }

    fn tables_and_partitions(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().flat_map(Table::with_partitions)
    }

    /// The table or partition of this name.
    pub fn table(&self, name: &str) -> Result<&Table> {
        let found = self.tables_and_partitions().find(|table| table.name() == name);
        found.ok_or_else(|| unknown_name("table", name, self.tables.iter().map(Table::name)))
    }

    /// The size of a table's files, with those of its indexes and partitions.
    pub fn size_of(&self, table: &Table) -> ByteSize {
        ByteSize(self.pages_in(table.files()) * PAGE_BYTES as u64)
    }

    /// The pages that hold a table's rows, with those of its partitions.
    pub fn pages_of(&self, table: &Table) -> u64 {
        self.pages_in(table.relations().map(|relation| relation.heap.rows))
    }

    fn pages_in(&self, files: impl Iterator<Item = FileId>) -> u64 {
        let files = files.filter_map(|file| self.files.get(file).ok());
        files.map(|file| u64::from(file.blocks(&Native))).sum()
    }

    /// How many tables, partitions and indexes share their extension lock with another. `None` unless
    /// `extension_lock` is `hashed`.
    #[doc(hidden)]
    pub fn relations_sharing_extension_slots(&self) -> Option<usize> {
        let relations = self.tables.iter().flat_map(Table::relations);
        let files = relations
            .flat_map(|relation| relation.trees.iter().copied().chain([relation.heap.rows]));
        self.shared.locks.sharing_extension_locks(&files.collect::<Vec<_>>())
    }

    /// What [`Admin::set_property`] stored.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    /// Creates and loads tables.
    pub fn admin(&mut self) -> Admin<'_> {
        self.admin_on(Native)
    }

    #[doc(hidden)]
    pub fn admin_on<C: Cpu>(&mut self, cpu: C) -> Admin<'_, C> {
        Admin { db: self, cpu }
    }

    /// Connects a client that is an ordinary thread.
    pub fn connect(&self) -> Result<Connection<'_>> {
        self.connect_on(Native)
    }

    /// Connects a client that runs on `cpu`.
    #[doc(hidden)]
    pub fn connect_on<C: Cpu>(&self, cpu: C) -> Result<Connection<'_, C>> {
        Ok(Connection::new(self, self.attach(cpu)?))
    }

    /// As [`connect`](Self::connect), with a slot on the node that the thread is running on. That
    /// matters only under `memory=partitioned`, and only for a thread that stays there.
    pub fn connect_here(&self) -> Result<Connection<'_>> {
        Ok(Connection::new(
            self,
            self.attach_on(Native, self.placement.position_of(Native.node()))?,
        ))
    }

    /// Ends every wait for a row or a table with [`ErrorKind::Interrupted`], until [`resume`](Self::resume).
    pub fn interrupt(&self) {
        self.interrupt_on(&Native);
    }

    #[doc(hidden)]
    pub fn interrupt_on(&self, cpu: &impl Cpu) {
        self.shared.clients.set_interrupted(cpu, true);
    }

    /// Lets clients wait again, and workers serve.
    pub fn resume(&self) {
        self.shared.clients.set_interrupted(&Native, false);
        self.rearm_workers();
    }
}
