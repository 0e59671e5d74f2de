//! What each client counts. A client's counters are private to it, and are summed after a run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::Duration;

use super::lwlock::{Function, Mode};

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
        MultiXactGen = "MultiXactGen",
        MultiXactOffsetSlru = "MultiXactOffsetSLRU",
        MultiXactOffsetBuffer = "MultiXactOffsetBuffer",
        MultiXactMemberSlru = "MultiXactMemberSLRU",
        MultiXactMemberBuffer = "MultiXactMemberBuffer",
        CsnSlru = "CSNLogSLRU",
        CsnBuffer = "CSNLogBuffer",
        OldSnapshotTimeMap = "OldSnapshotTimeMap",
        Checkpoint = "Checkpoint",
        CheckpointerComm = "CheckpointerComm",
        BufferMapping = "BufferMapping",
        BufferContent = "BufferContent",
        BufferIoLock = "BufferIO",
        BufFreelist = "BufFreelist",
        LockManager = "LockManager",
        LockFastPath = "LockFastPath",
        WalInsert = "WALInsert",
        WalBufMapping = "WALBufMapping",
        WalWrite = "WALWrite",
        SyncRep = "SyncRep",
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
        WalLink = "SpinLock:WALPrevLink",
        WalInfo = "SpinLock:WALInfo",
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
    /// The nanoseconds of waiting for all locks together.
    WaitNanos,
    /// A snapshot had overflowed, so an xid's parent was looked up in the subtransaction log.
    OverflowLookup,
    BufferHit,
    BufferMiss,
    BufferWrite,
}

/// An SLRU, under its name in `pg_stat_slru`.
#[derive(Clone, Copy)]
pub enum SlruName {
    Transaction,
    Subtransaction,
    MultiXactOffset,
    MultiXactMember,
    Csn,
}

const SLRU_NAMES: [&str; 5] =
    ["transaction", "subtransaction", "multixact_offset", "multixact_member", "csn"];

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
    /// How many of the acquisitions were in a mode that several clients can hold at once.
    pub shared: u64,
    /// How many of the acquisitions were in any other mode.
    pub exclusive: u64,
    /// How many of the acquisitions had to wait.
    pub contended: u64,
    /// The total time of those waits.
    pub wait_ns: u64,
}

/// One function's holds of one kind of LWLock, under `track_holds`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HoldCounters {
    /// The lock's wait-event name.
    pub lock: &'static str,
    /// The function that took the lock, under PostgreSQL's name if it has a counterpart there.
    pub function: &'static str,
    /// How often it held the lock.
    pub holds: u64,
    /// The total time of those holds.
    pub held_ns: u64,
    /// How many of the counting clients' waits began while this function had the lock.
    pub waits: u64,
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

/// The use of one SLRU cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SlruCounters {
    /// The cache's name in `pg_stat_slru`, such as `subtransaction`.
    pub name: &'static str,
    /// Pages found in the cache.
    pub hits: u64,
    /// Pages read from the cache's file.
    pub misses: u64,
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
    /// By [`Mode`].
    acquisitions: [[Cell<u64>; 2]; LOCKS],
    /// Misses, then hits.
    slru: [[Cell<u64>; 2]; SLRU_NAMES.len()],
    events: [Cell<u64>; EVENTS],
    contended: [Cell<u64>; LOCKS],
    wait_ns: [Cell<u64>; LOCKS],
    /// By lock and function, the four sums of [`HoldCounters`].
    holds: RefCell<BTreeMap<(usize, Function), [u64; 4]>>,
}

impl Default for Counters {
    fn default() -> Self {
        let zeros = || [const { Cell::new(0) }; LOCKS];
        Self {
            acquisitions: std::array::from_fn(|_| Default::default()),
            slru: Default::default(),
            events: Default::default(),
            contended: zeros(),
            wait_ns: zeros(),
            holds: RefCell::default(),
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

    /// Each function that held an LWLock or was waited for. Empty unless holds are tracked.
    pub fn holds(&self) -> Vec<HoldCounters> {
        let mut named = BTreeMap::<_, HoldCounters>::new();
        for (&(lock, function), [holds, held_ns, waits, wait_ns]) in self.holds.borrow().iter() {
            let (lock, function) = (LOCK_NAMES[lock], function.name());
            let sum = named.entry((lock, function)).or_insert(HoldCounters {
                lock,
                function,
                ..<_>::default()
            });
            (sum.holds, sum.held_ns) = (sum.holds + holds, sum.held_ns + held_ns);
            (sum.waits, sum.wait_ns) = (sum.waits + waits, sum.wait_ns + wait_ns);
        }
        named.into_values().collect()
    }

    /// Buffer hits, misses and writes.
    pub fn buffers(&self) -> BufferCounters {
        BufferCounters {
            hits: self.event(Event::BufferHit),
            misses: self.event(Event::BufferMiss),
            writes: self.event(Event::BufferWrite),
        }
    }

    /// The hits and misses of each SLRU cache.
    pub fn slru(&self) -> impl Iterator<Item = SlruCounters> {
        let counted = SLRU_NAMES.into_iter().zip(&self.slru);
        counted.map(|(name, [misses, hits])| SlruCounters {
            name,
            hits: hits.get(),
            misses: misses.get(),
        })
    }

    /// How often a snapshot's list of subtransactions had overflowed, so that a visibility check
    /// had to ask the subtransaction log.
    pub fn overflow_lookups(&self) -> u64 {
        self.event(Event::OverflowLookup)
    }

    /// Bytes logged, and flushes.
    pub fn wal(&self) -> WalCounters {
        WalCounters { bytes: self.event(Event::WalBytes), flushes: self.event(Event::WalFlush) }
    }

    fn lock_at(&self, index: usize) -> LockCounters {
        let [shared, exclusive] = self.acquisitions[index].each_ref().map(Cell::get);
        LockCounters {
            name: LOCK_NAMES[index],
            acquisitions: shared + exclusive,
            shared,
            exclusive,
            contended: self.contended[index].get(),
            wait_ns: self.wait_ns[index].get(),
        }
    }

    #[inline(always)]
    pub(crate) fn event(&self, event: Event) -> u64 {
        self.events[event as usize].get()
    }

    #[inline(always)]
    pub(crate) fn count(&self, event: Event, amount: u64) {
        add(&self.events[event as usize], amount);
    }

    #[inline(always)]
    pub(crate) fn acquired_in(&self, name: LockName, mode: Mode) {
        add(&self.acquisitions[name as usize][mode as usize], 1);
    }

    /// Counts an acquisition of a lock that has no shared mode.
    #[inline(always)]
    pub(crate) fn acquired(&self, name: LockName) {
        self.acquired_in(name, Mode::Exclusive);
    }

    #[inline(always)]
    pub(crate) fn looked_up(&self, name: SlruName, is_hit: bool) {
        add(&self.slru[name as usize][usize::from(is_hit)], 1);
    }

    pub(crate) fn waited(&self, name: LockName, time: Duration) {
        add(&self.contended[name as usize], 1);
        add(&self.wait_ns[name as usize], time.as_nanos() as u64);
        self.count(Event::WaitNanos, time.as_nanos() as u64);
    }

    pub(super) fn held(&self, name: LockName, by: Function, time: Duration) {
        self.add_holds((name as usize, by), [1, time.as_nanos() as u64, 0, 0]);
    }

    pub(super) fn blocked(&self, name: LockName, by: Function, time: Duration) {
        self.add_holds((name as usize, by), [0, 0, 1, time.as_nanos() as u64]);
    }

    fn add_holds(&self, key: (usize, Function), amounts: [u64; 4]) {
        let mut holds = self.holds.borrow_mut();
        holds.entry(key).or_default().iter_mut().zip(amounts).for_each(|(sum, more)| *sum += more);
    }

    /// Returns the counts so far, and resets them to zero.
    pub(crate) fn take(&self) -> Self {
        let taken = self.clone();
        self.cells().for_each(|cell| cell.set(0));
        self.holds.take();
        taken
    }

    fn cells(&self) -> impl Iterator<Item = &Cell<u64>> {
        let pairs = self.acquisitions.iter().chain(&self.slru).flatten();
        pairs.chain(&self.events).chain(&self.contended).chain(&self.wait_ns)
    }
}

impl AddAssign<&Counters> for Counters {
    fn add_assign(&mut self, other: &Counters) {
        self.cells().zip(other.cells()).for_each(|(sum, part)| add(sum, part.get()));
        other.holds.borrow().iter().for_each(|(&key, &amounts)| self.add_holds(key, amounts));
    }
}
