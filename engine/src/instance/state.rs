//! Checking the settings, and sizing and creating shared memory from them.

use std::ops::RangeInclusive;

use latchlab_cpu::{
    Arena, Atlas, MemoryPolicy, Placement, RegionName, Shared, SharedSlice, Word, memory_nodes,
};

use super::capacity::{Capacity, MAX_CLIENTS};
use super::pacing::CheckpointUrgency;
use crate::buffer::{BufferConfig, BufferPool, MIN_BUFFERS_PER_CLIENT};
use crate::error::{Error, Result};
use crate::lock::{LockConfig, LockManager};
use crate::mechanism::Choice;
use crate::settings::Settings;
use crate::statements::{MAX_ENTRIES, Statistics, StatsKind};
use crate::storage::{Lsn, PAGE_BYTES, Xid};
use crate::sync::{Clients, LockName, LwLock, LwLockConfig};
use crate::txn::{
    CsnSource, MultiXactCheckpoint, MultiXactConfig, OldSnapshotConfig, Transactions, TxnConfig,
};
use crate::units::ByteSize;
use crate::wal::{HintImages, StreamConfig, StreamLayout, StreamsKind, Wal, WalConfig};

/// Connections beyond the capacity, for loading, checking and the background workers.
const SPARE_CLIENTS: usize = 8;
/// From this many active clients, one counter of xids or CSNs costs more than avoiding it does.
const CROWD: usize = 16;
const DEFAULT_BUFFERS: usize = (128 << 20) / PAGE_BYTES;
const MAX_BUFFERS: usize = 1 << 30;
const MAX_LOCKS: usize = 1 << 30;
/// The allowed sizes of the WAL ring. A size must be a multiple of the smallest.
pub const RING_SIZES: RangeInclusive<u64> = 1 << 20..=1 << 44;
const DEFAULT_RING_BYTES: u64 = 1 << 30;
/// Streams log faster with each client, and would fill the default ring before a checkpoint ends.
const DEFAULT_BYTES_PER_STREAM: u64 = 32 << 20;
/// The least WAL ring for each active client. Writers wait for a checkpoint when a quarter of the
/// ring is left, so each write that is under way may still log a quarter of this amount.
const RING_BYTES_PER_CLIENT: u64 = 1 << 20;

/// How many of the smallest per-client slots, of 128 bytes, fill a 4 kB page of memory.
const SLOTS_PER_PAGE: usize = 32;
/// The most client slots that may be assigned to nodes. A client's number has 16 bits, and some
/// numbers must be left for idle clients.
const MOST_PLACED_SLOTS: usize = 48_000;

/// Each layer's sizes and variants, checked to be compatible.
pub struct Config {
    pub placement: Placement,
    lwlocks: LwLockConfig,
    wait_spins: u32,
    locks: LockConfig,
    buffers: BufferConfig,
    pub wal: WalConfig,
    pub txn: TxnConfig,
    statements: StatsKind,
}

impl Config {
    pub fn new(settings: &Settings, capacity: &Capacity) -> Result<Self> {
        let (active, all) = (capacity.active.max(1), capacity.active.saturating_add(capacity.idle));
        if all > MAX_CLIENTS {
            return Err(Error::invalid(format_args!(
                "{all} clients are too many; the limit is {MAX_CLIENTS}"
            )));
        }
        let placement = placement(settings, capacity)?;
        let clients = (placement.slots_per_node * placement.nodes.len()).max(capacity.active)
            + capacity.idle
            + SPARE_CLIENTS;
        let buffers = buffers(settings, active)?;
        let fast_path_slots = settings.fastpath_slots.count;
        if (1..16).contains(&fast_path_slots) {
            return Err(Error::invalid("fastpath_slots must be 0, or at least 16"));
        }
        let slrus = SlruSizes::new(settings, buffers)?;
        let ring_bytes = ring_bytes(settings, active)?;
        let is_crowd = active >= CROWD;
        Ok(Self {
            placement,
            lwlocks: LwLockConfig {
                tracks_holds: settings.track_holds || capacity.nodes.is_some(),
                ..lwlocks(settings, buffers, slrus, clients)?
            },
            wait_spins: settings.wait_spins.0 as u32,
            statements: settings.statement_stats,
            locks: LockConfig {
                clients,
                locks: capacity
                    .locks_per_client
                    .max(settings.max_locks_per_transaction.0 as usize)
                    .saturating_mul(active + SPARE_CLIENTS)
                    .min(MAX_LOCKS),
                partitions: settings.lock_partitions.0,
                deadlock_timeout: settings.deadlock_timeout.0,
                fast_path_slots,
                weak: settings.relation_locks,
                lazy_transaction_locks: settings.lazy_transaction_locks,
                extension: settings.extension_lock,
                extension_slots: settings.extension_lock_slots.0 as usize,
            },
            buffers: BufferConfig {
                buffers,
                active_clients: active,
                partitions: settings.buffer_partitions.0,
                mapping: settings.buffer_mapping,
                pin: settings.buffer_pin,
                lock: settings.buffer_lock,
                eviction: settings.buffer_eviction,
                write_combine: settings.write_combine.0 as u32,
                queues_syncs: settings.sync_request_queue,
                io_locks: settings.buffer_io_locks,
            },
            wal: WalConfig {
                streams: settings.has_wal_streams().then(|| StreamConfig {
                    layout: StreamLayout::new(ring_bytes, active, settings.fsync),
                    clients,
                    is_mapped: settings.wal_mapped,
                    has_one_clock: settings.old_snapshot_threshold.0.is_some(),
                    is_independent: settings.wal_streams == StreamsKind::Independent
                        && settings.commits_wait_for_disk(),
                }),
                insert_locks: wal_insert_locks(settings, active),
                reserve: settings.wal_reserve,
                progress: settings.wal_progress,
                buffer_bytes: settings
                    .wal_buffers
                    .0
                    .map_or(WalConfig::buffer_bytes_for(buffers), |pages| pages.0 * PAGE_BYTES),
                ring_bytes,
                compresses: settings.wal_compression,
                full_page_writes: settings.full_page_writes,
                commit_delay: settings.commit_delay.0,
                commit_siblings: settings.commit_siblings.0 as usize,
                hint_images: if settings.data_checksums {
                    HintImages::AtOnce
                } else {
                    HintImages::AtCheckpoint
                },
                fsync: settings.fsync,
            },
            txn: TxnConfig {
                clients,
                next_xid: Xid(settings.first_xid.0).or_next_valid(),
                snapshot: settings.snapshot,
                xid_range: settings
                    .xid_range
                    .0
                    .map_or(if is_crowd { 32 } else { 1 }, |xids| xids.0),
                csn_clock: match settings.csn_source {
                    CsnSource::Auto => is_crowd,
                    source => source == CsnSource::Clock,
                },
                group_clear: settings.procarray_group_clear,
                old_snapshot: settings
                    .old_snapshot_threshold
                    .0
                    .map(|minutes| OldSnapshotConfig { minutes, map: settings.old_snapshot_map }),
                clog: settings.clog,
                clog_buffers: slrus.clog,
                subtrans_buffers: slrus.subtrans,
                multixacts: MultiXactConfig {
                    offset_buffers: slrus.multixact_offsets,
                    member_buffers: slrus.multixact_members,
                    tracks_oldest: settings.track_oldest_multixact,
                    start: MultiXactCheckpoint::EMPTY,
                },
                log_aborts: settings.log_aborts,
                sync_rep_lock: settings.sync_rep_lock,
                abort_watermark: settings.abort_watermark,
                synchronous_commit: settings.synchronous_commit,
                yield_every: settings.yield_every.0 as u32,
            },
        })
    }
}

/// How many pages each SLRU caches.
#[derive(Clone, Copy)]
struct SlruSizes {
    clog: usize,
    subtrans: usize,
    multixact_offsets: usize,
    multixact_members: usize,
}

impl SlruSizes {
    fn new(settings: &Settings, buffers: usize) -> Result<Self> {
        let auto = (buffers / 512 / 16 * 16).clamp(16, 1024);
        let checked = |name, pages| settings.clog.check_buffers(name, pages).map(|()| pages);
        let clog = settings.clog_buffers.0.map_or(auto, |pages| pages.0);
        let subtrans = settings.subtransaction_buffers.0.map_or(auto, |pages| pages.0);
        let (offsets, members) =
            (settings.multixact_offset_buffers.0, settings.multixact_member_buffers.0);
        Ok(Self {
            clog: checked("clog_buffers", clog)?,
            subtrans: checked("subtransaction_buffers", subtrans)?,
            multixact_offsets: checked("multixact_offset_buffers", offsets)?,
            multixact_members: checked("multixact_member_buffers", members)?,
        })
    }
}

fn lwlocks(
    settings: &Settings,
    buffers: usize,
    slrus: SlruSizes,
    clients: usize,
) -> Result<LwLockConfig> {
    /// The most LWLocks of one name whose number no setting changes. `CSNLogBuffer` has the most.
    const MOST_FIXED: usize = 128;
    let has_content_lwlocks = settings.buffer_lock.uses_lwlocks();
    if !has_content_lwlocks && settings.lwlock_overrides.get(LockName::BufferContent).is_some() {
        return Err(Error::invalid(format_args!(
            "lwlock.BufferContent cannot apply under buffer_lock={}, where a content lock is not an LWLock",
            settings.buffer_lock.name()
        )));
    }
    let mut most_locks = [MOST_FIXED; _];
    for (name, count) in [
        (LockName::BufferContent, if has_content_lwlocks { buffers } else { 0 }),
        (LockName::BufferIoLock, if settings.buffer_io_locks { buffers } else { 0 }),
        (LockName::BufferMapping, settings.buffer_partitions.0),
        (LockName::LockFastPath, clients),
        (LockName::LockManager, settings.lock_partitions.0),
        (LockName::StatementEntry, MAX_ENTRIES),
        (LockName::WalInsert, wal_insert_locks(settings, clients)),
        (LockName::XactSlru, slrus.clog),
        (LockName::XactBuffer, slrus.clog),
        (LockName::SubtransSlru, slrus.subtrans),
        (LockName::SubtransBuffer, slrus.subtrans),
        (LockName::MultiXactOffsetSlru, slrus.multixact_offsets),
        (LockName::MultiXactOffsetBuffer, slrus.multixact_offsets),
        (LockName::MultiXactMemberSlru, slrus.multixact_members),
        (LockName::MultiXactMemberBuffer, slrus.multixact_members),
    ] {
        // The `locks` bench makes a few locks of its own.
        most_locks[name as usize] += count;
    }
    let stripes = settings.lwlock_stripes.0 as usize;
    Ok(LwLockConfig { kinds: settings.lwlock_kinds(), most_locks, stripes, tracks_holds: false })
}

impl Settings {
    fn commits_wait_for_disk(&self) -> bool {
        self.fsync && self.synchronous_commit
    }

    /// Resolves `wal_streams=auto`. Where commits wait for a sync, one stream has fewer pages to
    /// write.
    #[doc(hidden)]
    pub fn has_wal_streams(&self) -> bool {
        match self.wal_streams {
            StreamsKind::Auto => self.wal_mapped && !self.commits_wait_for_disk(),
            kind => kind != StreamsKind::Shared,
        }
    }
}

fn wal_insert_locks(settings: &Settings, clients: usize) -> usize {
    settings.wal_insert_locks.0.map_or(clients.clamp(8, 256), |locks| locks.0 as usize)
}

fn placement(settings: &Settings, capacity: &Capacity) -> Result<Placement> {
    let nodes = capacity.nodes.map_or_else(memory_nodes, |count| (0..count).collect());
    let policies = settings.memory_policies();
    let has_owners = |region: RegionName| policies[region as usize] == MemoryPolicy::Partitioned;
    let mut slots_per_node = 0;
    if nodes.len() > 1 && (has_owners(RegionName::ProcArray) || has_owners(RegionName::Statements))
    {
        let clients =
            capacity.per_node.unwrap_or(capacity.active.div_ceil(nodes.len())).min(capacity.active);
        slots_per_node = clients.next_multiple_of(SLOTS_PER_PAGE);
        if slots_per_node * nodes.len() > MOST_PLACED_SLOTS {
            return Err(Error::invalid(format_args!(
                "{clients} clients on one node are too many for memory=partitioned; spread them out"
            )));
        }
    }
    let (huge_pages, is_modelled) = (settings.huge_pages, capacity.nodes.is_some());
    Ok(Placement { nodes, policies, huge_pages, slots_per_node, is_modelled })
}

fn buffers(settings: &Settings, active_clients: usize) -> Result<usize> {
    let least = active_clients * MIN_BUFFERS_PER_CLIENT;
    let Some(size) = settings.shared_buffers() else { return Ok(least.max(DEFAULT_BUFFERS)) };
    let size_of = |buffers: usize| ByteSize((buffers * PAGE_BYTES) as u64).exact();
    match size.0 as usize / PAGE_BYTES {
        buffers if buffers < least => Err(Error::invalid(format_args!(
            "shared_buffers={} is too small: each active client needs {MIN_BUFFERS_PER_CLIENT} buffers, so {active_clients} need {}",
            size.exact(),
            size_of(least),
        ))),
        buffers if buffers > MAX_BUFFERS => Err(Error::invalid(format_args!(
            "shared_buffers={size} is too large; the limit is {}",
            size_of(MAX_BUFFERS)
        ))),
        buffers => Ok(buffers),
    }
}

fn ring_bytes(settings: &Settings, active_clients: usize) -> Result<u64> {
    // Count at least two writers, because vacuum writes WAL beside even a single client.
    let least = active_clients.max(2) as u64 * RING_BYTES_PER_CLIENT;
    match settings.max_wal_size.0 {
        None if settings.has_wal_streams() => {
            let wanted = active_clients as u64 * DEFAULT_BYTES_PER_STREAM;
            Ok(least.max(wanted.clamp(DEFAULT_RING_BYTES, 4 * DEFAULT_RING_BYTES)))
        }
        None => Ok(least.max(DEFAULT_RING_BYTES)),
        Some(size) if size.0 < least => Err(Error::invalid(format_args!(
            "max_wal_size={} is too small: with {active_clients} active client{} it must be at least {}",
            size.exact(),
            if active_clients == 1 { "" } else { "s" },
            ByteSize(least).exact(),
        ))),
        Some(size) if size.0 > *RING_SIZES.end() => Err(Error::invalid(format_args!(
            "max_wal_size={size} is too large; the limit is {}",
            ByteSize(*RING_SIZES.end())
        ))),
        Some(size) => Ok(size.0 - size.0 % RING_SIZES.start()),
    }
}

pub struct SharedState {
    pub clients: Clients,
    /// Which client slots are taken.
    pub connected: SharedSlice<Word<bool>>,
    pub locks: LockManager,
    pub wal: Wal,
    pub pool: BufferPool,
    pub transactions: Transactions,
    pub statements: Statistics,
    /// Held throughout a checkpoint. Guards the redo pointer of the last checkpoint.
    pub checkpoint: Shared<LwLock<Word<Lsn>>>,
    pub checkpoint_urgency: Shared<CheckpointUrgency>,
    /// The futex on which the workers sleep. Set to 1 to stop them.
    pub stopping: Shared<Word<u32>>,
    pub atlas: Atlas,
}

impl SharedState {
    /// Lays out and initialises every shared structure in `arena`.
    ///
    /// Follows `CreateSharedMemoryAndSemaphores` in `storage/ipc/ipci.c`.
    #[doc(alias = "CreateSharedMemoryAndSemaphores")]
    pub fn new(arena: &mut Arena, config: &Config) -> Self {
        Self {
            clients: Clients::new(arena, config.txn.clients, config.lwlocks)
                .spinning(config.wait_spins),
            connected: arena
                .defaults(RegionName::ProcArray.label("connection slot"), config.txn.clients),
            locks: LockManager::new(arena, config.locks),
            wal: Wal::new(arena, config.wal),
            pool: BufferPool::new(arena, config.buffers),
            transactions: Transactions::new(arena, config.txn),
            statements: Statistics::new(config.statements, arena, config.txn.clients),
            checkpoint: arena.one(RegionName::Wal.label(LockName::Checkpoint.as_str()), || {
                LwLock::new(LockName::Checkpoint, Word::default())
            }),
            checkpoint_urgency: arena
                .one(RegionName::Wal.label("checkpointer's latch"), CheckpointUrgency::default),
            stopping: arena.one(RegionName::Wal.label("workers' stop flag"), Word::default),
            atlas: arena.atlas(),
        }
    }
}
