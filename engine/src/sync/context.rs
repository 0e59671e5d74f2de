//! A client's identity and private state, and the slot through which others wake it.

use std::cell::Cell;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use latchlab_cpu::Ordering::{Acquire, Release, SeqCst};
use latchlab_cpu::{
    Arena, Cpu, Packed, RegionName, Shared, SharedSlice, Word, fields, packed_newtype,
};

use super::cancel::Canceller;
use super::counters::{Counters, Event, LockName};
use super::lwlock::{HoldTracker, LwLockChoices, LwLockConfig, PartLocks, QueueLink, ReadMarks};
use super::spinlock::SpinTuning;

/// A client's slot in every per-client array: PostgreSQL's `ProcNumber`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientId(u16);
packed_newtype!(ClientId, u16);

impl ClientId {
    /// The client in slot `index`.
    pub fn new(index: usize) -> Self {
        debug_assert!(index < usize::from(u16::MAX));
        Self(index as u16)
    }

    /// The index of the client's slot.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A link in a list of clients, packed so that a zero word is the empty list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientLink(pub Option<ClientId>);

impl Packed for ClientLink {
    type Bits = u16;

    #[inline(always)]
    fn pack(self) -> u16 {
        self.0.map_or(0, |client| client.0 + 1)
    }

    #[inline(always)]
    fn unpack(bits: u16) -> Self {
        Self(bits.checked_sub(1).map(ClientId))
    }
}

/// Where one client sleeps: PostgreSQL's process semaphore, process latch and wait-list links.
#[derive(Default)]
pub struct WaitSlot {
    /// A futex, holding [`WAITING`] from [`Context::prepare_to_sleep`] until [`Context::wake`].
    state: Word<u32>,
    /// A second futex, for the wait for a heavyweight lock. A client in that wait takes LWLocks to
    /// look for a deadlock or to give up, and must not mistake one kind of wake-up for the other.
    grant: Word<u32>,
    pub(super) queue: QueueLink,
    pub(super) marks: ReadMarks,
}

const WAITING: u32 = 1;
/// What an interrupt stores in `grant`. The futex's value changes, so an interrupt that comes just
/// before the sleep is not lost.
const NUDGED: u32 = 2;
/// However seldom spinning ends a wait, a client still spins for `wait_spins` divided by this.
const LEAST_SPIN_SHARE: u32 = 8;

/// Every client's wait slot, and the settings for waiting and locking that all clients have.
pub struct Clients {
    sleepers: SharedSlice<CachePadded<WaitSlot>>,
    interrupted: Shared<Word<bool>>,
    pub(crate) canceller: Canceller,
    lwlocks: LwLockChoices,
    /// By [`LockName`].
    part_locks: Vec<Option<PartLocks>>,
    most_spins: u32,
}

impl Clients {
    /// Makes the slots of `count` clients, who all use the LWLock variants of `lwlocks`.
    pub fn new(arena: &mut Arena, count: usize, lwlocks: impl Into<LwLockConfig>) -> Self {
        let lwlocks = lwlocks.into();
        Self {
            sleepers: arena.per_client(
                RegionName::ProcArray.label("sleep slot").fields(fields!(WaitSlot {
                    state,
                    grant,
                    queue,
                    marks
                })),
                count,
                1,
                Default::default,
            ),
            interrupted: arena.one(RegionName::ProcArray.label("interrupt flag"), Word::default),
            canceller: Canceller::default(),
            lwlocks: LwLockChoices::new(&lwlocks),
            part_locks: PartLocks::for_each_name(arena, &lwlocks),
            most_spins: 0,
        }
    }

    /// Has clients spin for up to this many turns before they sleep.
    pub fn spinning(self, most_spins: u32) -> Self {
        Self { most_spins, ..self }
    }

    /// Sets or clears the interrupt flag. While it is set, every interruptible sleep ends at once.
    pub fn set_interrupted(&self, cpu: &impl Cpu, interrupted: bool) {
        self.interrupted.store(cpu, interrupted, SeqCst);
        cpu.fence(SeqCst);
        for sleeper in self.sleepers.iter() {
            if interrupted && sleeper.grant.compare_exchange(cpu, WAITING, NUDGED, SeqCst).is_ok() {
                cpu.wake(&sleeper.grant);
            }
        }
    }
}

/// How an interruptible sleep ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awoken {
    Woken,
    TimedOut,
    Interrupted,
}

/// What a client passes to everything that it calls. The engine has no thread-locals.
pub struct Context<'db, C> {
    /// The client's way to the machine.
    pub cpu: C,
    pub(crate) id: ClientId,
    pub(crate) counters: Counters,
    pub(super) lwlocks: LwLockChoices,
    pub(super) holds: HoldTracker,
    /// How many parts of an LWLock the client's last failed attempt left it holding.
    pub(super) parts_held: Cell<usize>,
    pub(super) spin: Cell<SpinTuning>,
    /// For how many turns the client's next wait spins before it sleeps.
    spins: Cell<u32>,
    has_light_fence: bool,
    clients: &'db Clients,
}

impl<'db, C: Cpu> Context<'db, C> {
    /// The context of the client in slot `id`, which nobody else may be using.
    pub fn new(clients: &'db Clients, id: ClientId, cpu: C) -> Self {
        let spin = Cell::new(SpinTuning::new(id));
        Self {
            has_light_fence: cpu.has_light_fence(),
            cpu,
            id,
            counters: Counters::default(),
            lwlocks: clients.lwlocks,
            holds: HoldTracker::new(),
            parts_held: Cell::new(0),
            spin,
            spins: clients.most_spins.into(),
            clients,
        }
    }

    /// A fence that pairs with another client's [`Cpu::heavy_fence`]. Where the kernel has
    /// `membarrier`, it costs no instruction.
    #[inline(always)]
    pub(crate) fn light_fence(&self) {
        if self.has_light_fence { self.cpu.light_fence() } else { self.cpu.fence(SeqCst) }
    }

    /// Spins until the condition `holds`, for at most `wait_spins` turns. A spin that fails halves the
    /// next one, since the lock's holder has probably lost its CPU.
    #[inline]
    pub(crate) fn spin_briefly(&self, mut holds: impl FnMut() -> bool) {
        let (most, spins) = (self.clients.most_spins, self.spins.get());
        let paid = (0..spins).any(|_| {
            self.cpu.pause();
            holds()
        });
        self.spins.set(if paid { most } else { (spins / 2).max(most.div_ceil(LEAST_SPIN_SHARE)) });
    }

    fn sleep_on(&self, futex: &Word<u32>) {
        self.spin_briefly(|| futex.get(&self.cpu) == 0);
        while let waiting @ 1.. = futex.load(&self.cpu, Acquire) {
            self.cpu.wait(futex, waiting, None);
        }
    }

    pub(super) fn sleeper(&self, client: ClientId) -> &'db WaitSlot {
        &self.clients.sleepers[client.index()]
    }

    #[inline(always)]
    pub(super) fn part_locks(&self, name: LockName) -> Option<&'db PartLocks> {
        self.clients.part_locks.get(name as usize)?.as_ref()
    }

    /// Every client's slot, connected or not.
    pub(super) fn sleepers(&self) -> impl ExactSizeIterator<Item = &'db WaitSlot> {
        self.clients.sleepers.iter().map(|sleeper| &**sleeper)
    }

    /// Call before joining a wait list. The client then counts as waiting until it is woken.
    pub(crate) fn prepare_to_sleep(&self) {
        self.sleeper(self.id).state.set(&self.cpu, WAITING);
    }

    /// Sleeps until [`wake`](Self::wake), which may have come already.
    pub(crate) fn sleep(&self) {
        self.sleep_on(&self.sleeper(self.id).state);
    }

    /// Call before queueing for a heavyweight lock.
    pub(crate) fn prepare_for_grant(&self) {
        self.sleeper(self.id).grant.set(&self.cpu, WAITING);
    }

    /// Whether `client` is queued for a heavyweight lock. The answer may be stale.
    pub(crate) fn awaits_grant(&self, client: ClientId) -> bool {
        self.sleeper(client).grant.get(&self.cpu) != 0
    }

    /// Sleeps until [`announce_grant`](Self::announce_grant), which may have come already.
    pub(crate) fn await_grant(&self) {
        self.sleep_on(&self.sleeper(self.id).grant);
    }

    /// Wakes a client that the caller has granted a heavyweight lock to.
    pub(crate) fn announce_grant(&self, client: ClientId) {
        wake_on(&self.cpu, &self.sleeper(client).grant);
    }

    /// As [`await_grant`](Self::await_grant), but gives up at the timeout or on an interrupt. The
    /// client is then still queued.
    pub(crate) fn await_grant_interruptibly(&self, timeout: Option<Duration>) -> Awoken {
        let state = &self.sleeper(self.id).grant;
        self.spin_briefly(|| state.get(&self.cpu) == 0);
        let deadline = timeout.map(|timeout| self.cpu.now().saturating_add(timeout));
        // Pairs with `set_interrupted`: the interrupter sees this wait, or this client sees the flag.
        self.cpu.fence(SeqCst);
        loop {
            match state.load(&self.cpu, Acquire) {
                0 => return Awoken::Woken,
                _ if self.clients.interrupted.load(&self.cpu, SeqCst) => {
                    return Awoken::Interrupted;
                }
                // An interrupt that has since been withdrawn. Be ready for the next.
                NUDGED => drop(state.compare_exchange(&self.cpu, NUDGED, WAITING, SeqCst)),
                _ => match deadline.map(|deadline| deadline.saturating_sub(self.cpu.now())) {
                    Some(Duration::ZERO) => return Awoken::TimedOut,
                    remaining => self.cpu.wait(state, WAITING, remaining),
                },
            }
        }
    }

    /// Fails if the user has cancelled. Every loop that can run long calls this.
    #[inline]
    pub(crate) fn check_for_cancel(&self) -> crate::error::Result<()> {
        self.clients.canceller.check()
    }

    /// Sleeps for `time`, and returns false if an interrupt ends that early.
    pub(crate) fn sleep_interruptibly(&self, time: Duration) -> bool {
        if time.is_zero() {
            return !self.clients.interrupted.get(&self.cpu);
        }
        self.prepare_for_grant();
        self.await_grant_interruptibly(Some(time)) != Awoken::Interrupted
    }

    /// Wakes a client that the caller has taken off a wait list. The caller must not read that client's
    /// links afterwards.
    pub(crate) fn wake(&self, client: ClientId) {
        wake_on(&self.cpu, &self.sleeper(client).state);
    }

    /// Runs the contended part of an acquisition, and counts its time against `name`. A wait within
    /// it counts only under its own name, so that the waits add up.
    pub(crate) fn timed_wait<T>(&self, name: LockName, wait: impl FnOnce() -> T) -> T {
        self.cpu.awaits(name.as_str());
        let (start, before) = (self.cpu.now(), self.counters.event(Event::WaitNanos));
        let result = wait();
        let within = Duration::from_nanos(self.counters.event(Event::WaitNanos) - before);
        self.counters.waited(name, self.cpu.now().saturating_sub(start + within));
        self.cpu.ends_wait();
        result
    }
}

fn wake_on(cpu: &impl Cpu, futex: &Word<u32>) {
    futex.store(cpu, 0, Release);
    cpu.wake(futex);
}
