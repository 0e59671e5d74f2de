//! What each client counts. A client's counters are private to it, and are summed after a run.

use std::cell::Cell;
use std::ops::AddAssign;
use std::time::Duration;

macro_rules! lock_names {
    (lwlocks { $($lwlock:ident = $bare:literal,)+ } others { $($other:ident = $name:literal,)+ }) => {
        /// A kind of lock, under PostgreSQL's wait-event name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum LockName { $($lwlock,)+ $($other,)+ }
        const LOCK_NAMES: &[&str] = &[$(concat!("LWLock:", $bare),)+ $($name,)+];
        const LWLOCKS: &[LockName] = &[$(LockName::$lwlock,)+];
        const LWLOCK_SETTINGS: &[&str] = &[$(concat!("lwlock.", $bare),)+];
    };
}

lock_names! {
    lwlocks {
        ProcArray = "ProcArray",
        XidGen = "XidGen",
        XactSlru = "XactSLRU",
        XactBuffer = "XactBuffer",
        SubtransSlru = "SubtransSLRU",
        SubtransBuffer = "SubtransBuffer",
        CsnSlru = "CSNLogSLRU",
        CsnBuffer = "CSNLogBuffer",
        OldSnapshotTimeMap = "OldSnapshotTimeMap",
        Checkpoint = "Checkpoint",
        BufferMapping = "BufferMapping",
        BufferContent = "BufferContent",
        BufFreelist = "BufFreelist",
        LockManager = "LockManager",
        LockFastPath = "LockFastPath",
        WalInsert = "WALInsert",
        WalWrite = "WALWrite",
        Statements = "pg_stat_statements",
        StatementEntry = "StatementEntry",
    }
    others {
        OldSnapshotCurrent = "SpinLock:OldSnapshotCurrent",
        OldSnapshotLatestXmin = "SpinLock:OldSnapshotLatestXmin",
        OldSnapshotThreshold = "SpinLock:OldSnapshotThreshold",
        Relation = "Lock:relation",
        Extend = "Lock:extend",
        TransactionId = "Lock:transactionid",
        Tuple = "Lock:tuple",
        LwLockGuard = "SpinLock:LWLock",
        BufferHeader = "SpinLock:BufferHeader",
        BufferStrategy = "SpinLock:BufferStrategy",
        HashFreeList = "SpinLock:HashFreeList",
        StrongLockCounts = "SpinLock:FastPathStrongRelationLocks",
        WalInsertPosition = "SpinLock:WALInsertPos",
        StatementEntrySpin = "SpinLock:StatementEntry",
        BufferIo = "IPC:BufferIo",
        ProcArrayGroupUpdate = "IPC:ProcarrayGroupUpdate",
        XactGroupUpdate = "IPC:XactGroupUpdate",
    }
}

impl LockName {
    pub const COUNT: usize = LOCK_NAMES.len();

    /// The names of LWLocks. They come first, so each has its own position in this list.
    pub fn lwlocks() -> impl Iterator<Item = Self> {
        LWLOCKS.iter().copied()
    }

    pub fn as_str(self) -> &'static str {
        LOCK_NAMES[self as usize]
    }

    /// The name without its class, such as `ProcArray`.
    pub fn bare(self) -> &'static str {
        self.as_str().split_once(':').map_or("", |(_, bare)| bare)
    }

    /// The setting that chooses an LWLock's variant, such as `lwlock.ProcArray`.
    pub fn setting(self) -> Option<&'static str> {
        LWLOCK_SETTINGS.get(self as usize).copied()
    }
}

/// Something counted that is not a lock.
#[derive(Clone, Copy)]
pub enum Event {
    WalBytes,
    WalFlush,
    BufferHit,
    BufferMiss,
    BufferWrite,
}

const LOCKS: usize = LockName::COUNT;
const EVENTS: usize = Event::BufferWrite as usize + 1;

/// The use of one kind of lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockCounters {
    /// PostgreSQL's wait-event name, such as `LWLock:ProcArray`.
    pub name: &'static str,
    /// How often a lock of this name was taken.
    pub acquisitions: u64,
    /// How many of those acquisitions had to wait.
    pub contended: u64,
    /// The total time of those waits.
    pub wait_ns: u64,
}

/// The use of the buffer pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BufferCounters {
    /// Pages found in the pool.
    pub hits: u64,
    /// Pages read from a file.
    pub misses: u64,
    /// Pages written to a file.
    pub writes: u64,
}

/// The use of the write-ahead log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WalCounters {
    /// The size of the records inserted.
    pub bytes: u64,
    /// Times the log was forced to disk, or would have been but for `fsync=off`.
    pub flushes: u64,
}

/// What one or more clients have done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counters {
    acquisitions: [Cell<u64>; LOCKS],
    events: [Cell<u64>; EVENTS],
    contended: [Cell<u64>; LOCKS],
    wait_ns: [Cell<u64>; LOCKS],
}

impl Default for Counters {
    fn default() -> Self {
        let zeros = || [const { Cell::new(0) }; LOCKS];
        Self {
            acquisitions: zeros(),
            events: Default::default(),
            contended: zeros(),
            wait_ns: zeros(),
        }
    }
}

#[inline(always)]
fn add(counter: &Cell<u64>, amount: u64) {
    counter.set(counter.get().wrapping_add(amount));
}

impl Counters {
    /// Each kind of lock that was taken or waited for.
    pub fn locks(&self) -> impl Iterator<Item = LockCounters> {
        (0..LOCKS)
            .map(|index| self.lock_at(index))
            .filter(|lock| lock.acquisitions + lock.contended > 0)
    }

    /// Buffer hits, misses and writes.
    pub fn buffers(&self) -> BufferCounters {
        BufferCounters {
            hits: self.event(Event::BufferHit),
            misses: self.event(Event::BufferMiss),
            writes: self.event(Event::BufferWrite),
        }
    }

    /// Bytes logged, and flushes.
    pub fn wal(&self) -> WalCounters {
        WalCounters { bytes: self.event(Event::WalBytes), flushes: self.event(Event::WalFlush) }
    }

    fn lock_at(&self, index: usize) -> LockCounters {
        LockCounters {
            name: LOCK_NAMES[index],
            acquisitions: self.acquisitions[index].get(),
            contended: self.contended[index].get(),
            wait_ns: self.wait_ns[index].get(),
        }
    }

    fn event(&self, event: Event) -> u64 {
        self.events[event as usize].get()
    }

    #[inline(always)]
    pub(crate) fn count(&self, event: Event, amount: u64) {
        add(&self.events[event as usize], amount);
    }

    #[inline(always)]
    pub(crate) fn acquired(&self, name: LockName) {
        add(&self.acquisitions[name as usize], 1);
    }

    pub(crate) fn waited(&self, name: LockName, time: Duration) {
        add(&self.contended[name as usize], 1);
        add(&self.wait_ns[name as usize], time.as_nanos() as u64);
    }

    /// Returns the counts so far, and resets them to zero.
    pub(crate) fn take(&self) -> Self {
        let taken = self.clone();
        self.cells().for_each(|cell| cell.set(0));
        taken
    }

    fn cells(&self) -> impl Iterator<Item = &Cell<u64>> {
        self.acquisitions.iter().chain(&self.events).chain(&self.contended).chain(&self.wait_ns)
    }
}

impl AddAssign<&Counters> for Counters {
    fn add_assign(&mut self, other: &Counters) {
        self.cells().zip(other.cells()).for_each(|(sum, part)| add(sum, part.get()));
    }
}
