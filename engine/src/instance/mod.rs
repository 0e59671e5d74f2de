//! What all clients of a running database share: its settings, shared memory, files and catalog.
//!
//! Checkpoints are here too, because any statement that finds the WAL crowded runs one.
//!
//! # Invariants
//!
//! - The catalog and the set of files do not change while a client is attached, so clients read
//!   them without a lock.
//! - The control file names only files, sizes and a redo pointer that are durable already. The WAL
//!   from that redo pointer on is not reused until the next control file is durable.
//!
//! # Lock order
//!
//! `LWLock:Checkpoint` comes after relation locks and before every content lock. Its holder waits
//! for no heavyweight lock, and does not sleep while a client waits for it.

mod capacity;
mod checkpoint;
mod control;
mod pacing;
mod state;

use std::collections::BTreeMap;

use latchlab_cpu::Ordering::{Acquire, Release};
use latchlab_cpu::{Cpu, Placement, Word};

pub use capacity::{Capacity, MAX_CLIENTS};
pub use checkpoint::Kept;
pub use control::{COMMIT_LOG, ControlFile, DbState, LOG, MULTIXACT_MEMBERS, MULTIXACT_OFFSETS};
pub use pacing::Pace;
pub use state::{Config, SharedState};

use crate::backend::{Backend, PruneWhen};
use crate::buffer::BufferClient;
use crate::catalog::{ForeignKey, Oids, ResolvedKey, Table, install_triggers};
use crate::error::{Error, ErrorKind, Result};
use crate::lock::LockClient;
use crate::settings::Settings;
use crate::storage::FileSet;
use crate::sync::{ClientId, Context};
use crate::txn::{TxnClient, TxnFiles};
use crate::wal::{Log, LogFile};

/// The part of a [`Database`](crate::Database) that its clients use.
pub struct Instance {
    pub settings: Settings,
    pub shared: SharedState,
    pub placement: Placement,
    pub files: FileSet,
    pub txn_files: TxnFiles,
    pub log_file: LogFile,
    pub ring_bytes: u64,
    /// `None` if the database is temporary.
    pub kept: Option<Kept>,
    pub tables: Vec<Table>,
    pub foreign_keys: Vec<ForeignKey>,
    /// The foreign keys again, in the same order.
    pub resolved_keys: Vec<ResolvedKey>,
    pub oids: Oids,
    pub properties: BTreeMap<String, String>,
}

impl Instance {
    #[inline(always)]
    pub fn log(&self) -> Log<'_> {
        Log { wal: &self.shared.wal, file: &self.log_file }
    }

    /// Gives each new serial its sequence's page, and each relation its OID and triggers. Must follow every
    /// change to the catalog.
    pub fn complete_catalog(&mut self, cpu: &impl Cpu) -> Result<()> {
        for table in self.tables.iter().filter(|_| self.settings.sequence_pages) {
            for (column, serial) in table.schema.serials().filter(|it| it.1.file().is_none()) {
                let file = self.files.create_nameless(&table.describe_sequence(column))?;
                self.files.get(file)?.grow(cpu, 1)?;
                serial.set_file(cpu, file);
            }
        }
        self.resolved_keys = install_triggers(&self.foreign_keys, &mut self.tables)?;
        self.oids = Oids::new(&self.tables, self.files.next_id());
        Ok(())
    }

    /// Whether the workers have been told to stop.
    pub fn is_stopping(&self, cpu: &impl Cpu) -> bool {
        self.shared.stopping.load(cpu, Acquire) != 0
    }

    pub fn attach<C: Cpu>(&self, cpu: C) -> Result<Backend<'_, C>> {
        self.attach_on(cpu, self.placement.nodes.len())
    }

    /// Claims a client slot and joins the proc array. Prefers a slot of the NUMA node at
    /// `position`. A position past the last node prefers the slots that belong to no node.
    ///
    /// Follows `InitProcess` in `storage/lmgr/proc.c`.
    #[doc(alias = "InitProcess")]
    pub fn attach_on<C: Cpu>(&self, cpu: C, position: usize) -> Result<Backend<'_, C>> {
        let (shared, first) = (&self.shared, position * self.placement.slots_per_node);
        let claim = |slot: &Word<bool>| !slot.get(&cpu) && !slot.swap(&cpu, true, Acquire);
        let mut slots = (first..shared.connected.len()).chain(0..first);
        let slot = slots.find(|&slot| claim(&shared.connected[slot])).ok_or_else(|| {
            Error::new(
                ErrorKind::Resources,
                "too many connections; open the database with a larger capacity",
            )
        })?;
        let cx = Context::new(&shared.clients, ClientId::new(slot), cpu);
        let txn = TxnClient::join(
            &cx,
            &shared.transactions,
            &self.txn_files,
            LockClient::new(&shared.locks, cx.id).with_oids(self.oids.by_file()),
            self.log(),
        );
        cx.counters.take();
        Ok(Backend {
            buffers: BufferClient::new(cx, &shared.pool, &self.files, self.log()),
            txn,
            prunes: match self.files.directory().is_read_only() {
                true => PruneWhen::NEVER,
                false => self.settings.pruning.when_reading(),
            },
            row_lock_shortcuts: self.settings.row_lock_shortcuts,
            holders: Default::default(),
            index_search: self.settings.index_search,
            index_extension: self.settings.index_extension,
            index_protocol: self.settings.index_protocol,
            rightmost_leaves: Default::default(),
            has_visibility_map: self.settings.visibility_map,
            commits_are_flushed: self.settings.synchronous_commit,
        })
    }

    /// Leaves the proc array and frees the client's slot. The client must have no transaction open.
    ///
    /// Follows `ProcKill` in `storage/lmgr/proc.c`.
    #[doc(alias = "ProcKill")]
    pub fn detach<C: Cpu>(&self, backend: &Backend<'_, C>) {
        let cx = backend.cx();
        backend.txn.leave(cx);
        self.shared.connected[cx.id.index()].store(&cx.cpu, false, Release);
    }
}
