//! Settings and presets. Each setting is one entry in the list below.

mod lwlocks;
mod placement;
mod postgresql;
mod preset;
mod value;

use std::time::Duration;

use latchlab_cpu::{Affinity, HugePages, MemoryPolicy};

use lwlocks::LwLockOverrides;
use placement::Override;
use postgresql::{DAY, FastPathSlots, Fraction, MICROSECOND, MILLISECOND, Pages, SECOND, Time};
pub use preset::Preset;
use value::{Auto, ClientModel, Count, Minutes, PowerOfTwo, SettingValue, ShortTime};
pub use value::{PlanLocks, ReadPath};

use crate::backend::{IndexExtension, IndexProtocol};
use crate::btree_page::IndexSearchKind;
use crate::buffer::{BufferLockKind, EvictionKind, MappingKind, PinKind};
use crate::error::{Error, Result, unknown_name};
use crate::heap::{BatchKind, PruningKind};
use crate::lock::{ExtensionLockKind, WeakLockKind};
use crate::statements::StatsKind;
use crate::sync::LwLockKind;
use crate::txn::{ClogKind, CsnSource, SnapshotKind, TimeMapKind};
use crate::units::ByteSize;
use crate::wal::{ProgressKind, ReserveKind, StreamsKind};

macro_rules! settings {
    ($(#[doc = $summary:literal] $name:ident $(as $shown:literal)?: $kind:ty = $default:expr $(; also #[doc = $other_summary:literal] $other:literal)?,)+) => {
        /// A value for every setting. The default is the preset `pg18`.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Settings { $(#[doc = $summary] pub(crate) $name: $kind,)+ pub(crate) lwlock_overrides: LwLockOverrides }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: $default,)+ lwlock_overrides: LwLockOverrides::default() }
            }
        }

        const SETTINGS: &[Setting] = &[$(Setting {
            name: [$($shown,)? stringify!($name)][0],
            summary: $summary,
            values: <$kind as SettingValue>::values,
            syntax: <$kind as SettingValue>::SYNTAX,
            get: |settings| settings.$name.show(),
            set: |settings, text| SettingValue::parse(text).map(|value| settings.$name = value),
        }, $(Setting {
            name: $other,
            summary: $other_summary,
            values: <$kind as SettingValue>::values,
            syntax: <$kind as SettingValue>::SYNTAX,
            get: |settings| settings.$name.show(),
            set: |settings, text| SettingValue::parse(text).map(|value| settings.$name = value),
        },)?)+];
    };
}

settings! {
    /// How lightweight locks are taken and released
    lwlock: LwLockKind = LwLockKind::Atomic,
    /// How many locks one lock is made of, under lwlock=striped
    lwlock_stripes: Count<1, 1024> = Count(16),
    /// The most turns for which a client spins before it sleeps on a lock
    wait_spins: Count<0, 1_000_000> = Count(0),
    /// After how many writing transactions a client offers its CPU to others; 0 is never
    yield_every: Count<0, 1_000_000> = Count(0),
    /// How a page's buffer is found
    buffer_mapping: MappingKind = MappingKind::Partitioned,
    /// Partitions of the buffer mapping
    buffer_partitions: PowerOfTwo<1, 65536> = PowerOfTwo(128),
    /// How a reader keeps a page in place
    buffer_pin: PinKind = PinKind::Cas,
    /// What a buffer's content lock is
    buffer_lock: BufferLockKind = BufferLockKind::ContentLwLock,
    /// How a key is found within an index page
    index_search: IndexSearchKind = IndexSearchKind::Binary,
    /// Which index pages and entries a scan or an insert visits
    index_protocol: IndexProtocol = IndexProtocol::Nbtree,
    /// Whether a lookup by key in a table of one page scans that page, as PostgreSQL plans it
    small_table_scans: bool = true,
    /// Whether a lookup by key may take the direct path, which pins and locks no page
    read_path: ReadPath = ReadPath::Auto,
    /// Whether a lookup on the direct path first loads where its key would be in a fresh table
    prefetch: bool = false,
    /// Whether a lookup on the direct path loads an index entry or a tuple together with its page's header
    overlap_misses: bool = false,
    /// How a buffer is chosen for reuse
    buffer_eviction: EvictionKind = EvictionKind::AtomicClock,
    /// The most consecutive dirty pages that one system call writes
    write_combine: Count<1, 64> = Count(1),
    /// How many files a large relation of temporary data is spread over, so that writers seldom share one
    file_stripes: Count<1, 64> = Count(1),
    /// Whether each COPY and each large sequential scan gets a new ring of buffers
    statement_rings: bool = true,
    /// Whether a client holds an LWLock throughout a buffer's I/O, as up to PostgreSQL 13
    buffer_io_locks: bool = false,
    /// How a snapshot is taken
    snapshot: SnapshotKind = SnapshotKind::Reuse,
    /// Where commit sequence numbers come from, under snapshot=csn-ring
    csn_source: CsnSource = CsnSource::Counter,
    /// How many ids a busy client draws at once, under snapshot=csn-ring; auto is 32 from 16 clients, and else 1
    xid_range: Auto<Count<1, 256>> = Auto(Some(Count(1))),
    /// Snapshots for each statement: 2 as in PostgreSQL, which plans under one of its own, or 1
    statement_snapshots: Count<1, 2> = Count(2),
    /// Whether one committer clears the proc array for a waiting group
    procarray_group_clear: bool = true,
    /// The age in minutes at which a snapshot stops holding back pruning, and may fail
    old_snapshot_threshold: Minutes = Minutes(None),
    /// How often snapshots update the map from time to xmin
    old_snapshot_map: TimeMapKind = TimeMapKind::OnceAMinute,
    /// How the commit log is locked
    clog: ClogKind = ClogKind::Banked,
    /// Cached pages of the commit log; auto is 1 for each 512 buffers, from 16 to 1024
    clog_buffers: Auto<Pages<4, 131_072>> = Auto(None); also
    /// PostgreSQL's name for clog_buffers
    "transaction_buffers",
    /// Cached pages of subtransactions' parents; auto is as for clog_buffers
    subtransaction_buffers: Auto<Pages<4, 131_072>> = Auto(None),
    /// Cached pages of multixacts' offsets
    multixact_offset_buffers: Pages<4, 131_072> = Pages(16),
    /// Cached pages of multixacts' members
    multixact_member_buffers: Pages<4, 131_072> = Pages(32),
    /// Whether each transaction publishes its oldest multixact, so that readers can skip older ones
    track_oldest_multixact: bool = true,
    /// Whether a rollback logs a record for its transaction and for each open subtransaction
    log_aborts: bool = true,
    /// Whether each synchronous commit takes LWLock:SyncRep, as up to PostgreSQL 13
    sync_rep_lock: bool = false,
    /// Whether a transaction that is newer than the last to abort needs no lookup and no hint bit
    abort_watermark: bool = false,
    /// The lock taken to add pages to a relation
    extension_lock: ExtensionLockKind = ExtensionLockKind::Heavyweight,
    /// The locks that relations hash onto, under extension_lock=hashed
    extension_lock_slots: Count<1, { 1 << 20 }> = Count(1024),
    /// How many pages an extension adds to a heap
    extension_batch: BatchKind = BatchKind::Bulk,
    /// When an index finds a buffer for the page that it adds
    index_extension: IndexExtension = IndexExtension::BeforeLock,
    /// When the room of dead rows is taken back
    pruning: PruningKind = PruningKind::InPassing,
    /// Which relations a statement locks besides those that it reads or writes
    plan_locks: PlanLocks = PlanLocks::ParentIndexes,
    /// Whether a serial's values come from a locked, logged page; if not, from one atomic addition
    sequence_pages: bool = true,
    /// Whether an update reads its old tuple again after the scan, as from PostgreSQL 14
    update_refetch: bool = true,
    /// Whether writers keep a visibility map, by which vacuum skips pages
    visibility_map: bool = true,
    /// Where weak relation locks are recorded first
    relation_locks: WeakLockKind = WeakLockKind::FastPathOnly,
    /// Whether a transaction's lock on its id enters the lock table only once another client waits for it
    lazy_transaction_locks: bool = false,
    /// Relation locks that each client can hold outside the shared table: 0, or from 16
    fastpath_slots: FastPathSlots = FastPathSlots::DEFAULT,
    /// Room in the lock table for each client; from pg18 it also sizes fastpath_slots, unless that is set
    max_locks_per_transaction: Count<10, { i32::MAX as u64 }> = Count(64),
    /// Partitions of the lock table, each with an LWLock
    lock_partitions: PowerOfTwo<1, 65536> = PowerOfTwo(16),
    /// How long a client waits for a heavyweight lock before it looks for a deadlock
    deadlock_timeout: Time<MILLISECOND, MILLISECOND, { 24 * DAY }> = Time(Duration::from_secs(1)),
    /// Whether clients share one stream of log records, or each has its own
    wal_streams: StreamsKind = StreamsKind::Shared,
    /// How many clients can copy records into the log at once; auto is one for each client, from 8 to 256
    wal_insert_locks: Auto<Count<1, 1024>> = Auto(Some(Count(8))),
    /// How a record gets its place in the log
    wal_reserve: ReserveKind = ReserveKind::SpinlockReserve,
    /// How clients share how far the log has been written, and should be
    wal_progress: ProgressKind = ProgressKind::AtomicResults,
    /// Whether the log is stored into a mapping of its file, with no system call; a shared stream is only under fsync=off
    wal_mapped: bool = false,
    /// Whether the log's images of pages are compressed, with LZ4
    wal_compression: bool = false,
    /// The log's buffer; auto is a 32nd of the pool, from 64kB to 16MB
    wal_buffers: Auto<Pages<4, 262_143>> = Auto(None),
    /// Whether a page's first change after a checkpoint logs its image; if not, a power cut can ruin kept data
    full_page_writes: bool = true,
    /// Whether checksums cost what they do in PostgreSQL; pages are checked under either value
    data_checksums: bool = true,
    /// How long a client waits before it flushes the log, so that more commits can join
    commit_delay: Time<MICROSECOND, 0, { 100 * MILLISECOND }> = Time(Duration::ZERO),
    /// The fewest other transactions with an id for which commit_delay applies
    commit_siblings: Count<0, 1000> = Count(5),
    /// The longest time between checkpoints
    checkpoint_timeout: Time<SECOND, SECOND, DAY> = Time(Duration::from_secs(300)),
    /// The share of the time until the next checkpoint over which a checkpoint spreads its writes
    checkpoint_completion_target: Fraction = Fraction(0.9),
    /// Whether a client that writes or extends a file queues a request for the checkpointer to sync it
    sync_request_queue: bool = true,
    /// How statement statistics are kept
    statement_stats: StatsKind = StatsKind::Off,
    /// Whether the statistics count planning too, which only -M simple repeats
    track_planning: bool = false,
    /// Whether a native run times each hold of an LWLock, and names its holder; a modelled run always does
    track_holds: bool = false,
    /// Whether an update drops its own row locks, and NOWAIT and SKIP LOCKED skip the lock table
    row_lock_shortcuts: bool = false,
    /// Whether inserts consult the free space map
    use_fsm: bool = true,
    /// Whether a commit waits until its log record is on disk
    synchronous_commit: bool = true,
    /// Whether writes are forced to disk; if not, a power cut can ruin kept data
    fsync: bool = true,
    /// Whether a worker reclaims the space of dead rows and their index entries
    autovacuum: bool = true,
    /// The most disk that the log takes; auto is 1GB, up to 4GB for many streams, or more for thousands of clients
    max_wal_size: Auto<ByteSize> = Auto(None),
    /// The size of the buffer pool
    shared_buffers: Auto<ByteSize> = Auto(None),
    /// The transaction id at which newly loaded data starts
    first_xid: Count<3, { 1 << 60 }> = Count(3),
    /// Private CPU time for each statement, in place of a server's parsing, planning and network
    work: ShortTime = ShortTime(Duration::ZERO),
    /// What the clients of a modelled machine stand for
    client_model: ClientModel = ClientModel::Threads,
    /// Which CPUs the clients run on
    affinity: Affinity = Affinity::None,
    /// Which nodes hold the shared regions
    memory: MemoryPolicy = MemoryPolicy::FirstTouch,
    /// Which nodes hold the region `buffers`
    memory_buffers as "memory.buffers": Override = Override(None),
    /// Which nodes hold the region `descriptors`
    memory_descriptors as "memory.descriptors": Override = Override(None),
    /// Which nodes hold the region `mapping`
    memory_mapping as "memory.mapping": Override = Override(None),
    /// Which nodes hold the region `procarray`
    memory_procarray as "memory.procarray": Override = Override(None),
    /// Which nodes hold the region `clog`
    memory_clog as "memory.clog": Override = Override(None),
    /// Which nodes hold the region `locks`
    memory_locks as "memory.locks": Override = Override(None),
    /// Which nodes hold the region `wal`
    memory_wal as "memory.wal": Override = Override(None),
    /// Which nodes hold the region `statements`
    memory_statements as "memory.statements": Override = Override(None),
    /// The size of the regions' pages
    huge_pages: HugePages = HugePages::Transparent,
}

impl Settings {
    /// The settings of a [`Preset`].
    pub fn preset(name: &str) -> Result<Self> {
        let presets = Preset::all();
        let preset = presets.iter().find(|preset| preset.name().eq_ignore_ascii_case(name));
        preset
            .map(Preset::settings)
            .ok_or_else(|| unknown_name("preset", name, presets.iter().map(Preset::name)))
    }

    /// Changes one setting. The value may be spelt and quoted as in `postgresql.conf`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let value = value.trim();
        let value = value.strip_prefix('\'').and_then(|it| it.strip_suffix('\'')).unwrap_or(value);
        if let Some(lock) = LwLockOverrides::lock_of(name) {
            return self.lwlock_overrides.set(lock?, value);
        }
        let setting = Setting::named(name).ok_or_else(|| {
            postgresql::refuse_missing(name).unwrap_or_else(|| {
                unknown_name("setting", name, SETTINGS.iter().map(Setting::name))
            })
        })?;
        postgresql::translate(setting.name, value)
            .and_then(|value| (setting.set)(self, value))
            .map_err(|cause| Error::invalid(format_args!("{}: {cause}", setting.name)))?;
        self.fastpath_slots.follow(self.max_locks_per_transaction);
        Ok(())
    }

    /// One setting's value, as [`set`](Self::set) takes it.
    pub fn get(&self, name: &str) -> Option<String> {
        match LwLockOverrides::lock_of(name) {
            Some(lock) => Some(self.lwlock_overrides.show(lock.ok()?)),
            None => Setting::named(name).map(|setting| (setting.get)(self)),
        }
    }

    /// Each setting's name and value. Of the settings `lwlock.NAME`, it gives only those that are set.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, String)> {
        let listed = SETTINGS.iter().map(|setting| (setting.name, (setting.get)(self)));
        listed.chain(self.lwlock_overrides.iter())
    }

    /// Whether a modelled machine is to stand for a PostgreSQL server under pgbench.
    #[doc(hidden)]
    pub fn models_pgbench(&self) -> bool {
        self.client_model == ClientModel::Pgbench
    }

    /// The size of the pool, or `None` for `auto`. Under `auto` the engine chooses the smallest pool
    /// that suits its clients, and at least 128 MB. A caller that knows its data's size can do better.
    pub fn shared_buffers(&self) -> Option<ByteSize> {
        self.shared_buffers.0
    }
}

/// The description of one setting.
pub struct Setting {
    name: &'static str,
    summary: &'static str,
    values: fn() -> Vec<(&'static str, &'static str)>,
    syntax: Option<&'static str>,
    get: fn(&Settings) -> String,
    set: fn(&mut Settings, &str) -> Result<()>,
}

impl Setting {
    /// Every setting, apart from those of the form `lwlock.NAME`.
    pub fn all() -> &'static [Self] {
        SETTINGS
    }

    fn named(name: &str) -> Option<&'static Self> {
        SETTINGS.iter().find(|setting| setting.name.eq_ignore_ascii_case(name.trim()))
    }

    /// The name that [`Settings::set`] takes.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What the setting controls, in one line.
    pub fn summary(&self) -> &'static str {
        self.summary.trim_start()
    }

    /// The setting's named values, each with a one-line summary that may be empty.
    pub fn values(&self) -> Vec<(&'static str, &'static str)> {
        (self.values)()
    }

    /// What the setting takes besides its named values, such as "a size".
    pub fn syntax(&self) -> Option<&'static str> {
        self.syntax
    }
}
