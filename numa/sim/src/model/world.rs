//! The clock and all that the threads share. Nothing here switches threads: a method says that the
//! caller must, or leaves its turn booked.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use latchlab_cpu::Access;

use super::Model;
use super::disk::Disk;
use super::first_level::FirstLevel;
use super::kernel::{Kernel, Start};
use super::lines::{LINE_BYTES, Lines, Presence, Request};
use super::machine::{Costs, Machine};
use crate::agenda::{Agenda, ClientId, Nanos, nanos};

/// How far a thread may run ahead on hits. Saves a switch for each, and is less than most transfers.
const LEAD_NS: Nanos = 64;
/// A miss overlaps the one before if it is at most this many lines on.
const STREAM_LINES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ThreadState {
    /// It has a CPU, or is in a queue for one.
    Runnable,
    /// Until its turn.
    Asleep,
    /// Until its turn, when the disk has done.
    Flushing,
    /// Until a wake on this address, or its turn if it has one.
    Waiting(usize),
    Finished,
}

pub(super) struct Thread {
    pub name: String,
    pub state: ThreadState,
    /// What it last said that it would wait for.
    pub awaits: &'static str,
    pub first_level: FirstLevel,
    /// When its plain stores will all have their lines.
    stores_done: Nanos,
    /// The line of its last miss, and when that ended.
    last_miss: (usize, Nanos),
}

pub(super) struct World {
    pub costs: Costs,
    /// The running thread's time.
    pub now: Nanos,
    pub running: Option<ClientId>,
    core: usize,
    /// When the running thread must stop, even if it only hits.
    limit: Nanos,
    /// No sleep is longer.
    pub longest_sleep: Duration,
    pub agenda: Agenda,
    pub threads: Vec<Thread>,
    waiters: HashMap<usize, Vec<ClientId>>,
    pub lines: Lines,
    pub kernel: Kernel,
    pub disk: Disk,
    pub random: Rng,
}

impl World {
    pub fn new(machine: &Machine, seed: u64, regions: &[Range<usize>]) -> Self {
        let (costs, now, mut random) = (machine.costs(), nanos(Model::EPOCH), Rng::with_seed(seed));
        Self {
            costs,
            now,
            running: None,
            core: 0,
            limit: 0,
            longest_sleep: Duration::MAX,
            agenda: Agenda::default(),
            threads: Vec::new(),
            waiters: HashMap::new(),
            lines: Lines::new(costs, regions, random.fork()),
            kernel: Kernel::new(costs, machine.layout().scatter_order(), now),
            disk: Disk::default(),
            random,
        }
    }

    pub fn add_thread(&mut self, name: String, cpus: &[u32]) -> ClientId {
        let state = ThreadState::Finished;
        self.threads.push(Thread {
            name,
            state,
            awaits: "",
            first_level: FirstLevel::new(),
            stores_done: 0,
            last_miss: (0, 0),
        });
        self.kernel.add_task(cpus);
        self.threads.len() - 1
    }

    /// Moves the clock to the next turn. Returns whose it is, unless it only ends a sleep.
    #[inline]
    pub fn next_turn(&mut self) -> Option<ClientId> {
        let (thread, time) = self.agenda.pop()?;
        self.now = time;
        match self.threads[thread].state {
            ThreadState::Runnable => {
                (self.running, self.core) = (Some(thread), self.kernel.core_of(thread));
                self.renew_limit(thread);
                return Some(thread);
            }
            ThreadState::Waiting(address) => {
                self.waiters.entry(address).or_default().retain(|&waiter| waiter != thread);
            }
            ThreadState::Asleep | ThreadState::Flushing | ThreadState::Finished => {}
        }
        self.make_ready(thread);
        None
    }

    #[inline]
    fn renew_limit(&mut self, thread: ClientId) {
        self.limit = self.agenda.first().max(self.now + LEAD_NS).min(self.kernel.slice_end(thread));
    }

    #[inline]
    pub fn is_at_limit(&self) -> bool {
        self.now >= self.limit
    }

    /// Books the running thread's next turn if another's comes first, and says whether it did.
    #[inline]
    pub fn must_give_way(&mut self, thread: ClientId) -> bool {
        let must = self.agenda.first() <= self.now;
        if must {
            self.agenda.book(thread, self.now);
        } else {
            self.renew_limit(thread);
        }
        must
    }

    /// Ends the running thread's slice if that is due, and says whether it did. The thread must then
    /// switch even if it keeps its CPU, so that its session gets a word in.
    #[inline]
    pub fn ends_slice(&mut self, thread: ClientId) -> bool {
        let is_due = self.now >= self.kernel.slice_end(thread);
        if is_due {
            let next = self.kernel.end_slice(thread, self.now);
            self.start(next.or(Some((thread, self.now))));
        }
        is_due
    }

    fn start(&mut self, start: Option<Start>) {
        if let Some((thread, time)) = start {
            self.agenda.book(thread, time);
            self.limit = self.limit.min(time);
        }
    }

    pub fn make_ready(&mut self, thread: ClientId) {
        self.threads[thread].state = ThreadState::Runnable;
        self.agenda.cancel(thread);
        let start = self.kernel.make_ready(thread, self.now);
        self.start(start);
    }

    /// Takes the running thread off its CPU.
    pub fn block(&mut self, thread: ClientId, state: ThreadState, until: Option<Nanos>) {
        self.threads[thread].state = state;
        if let ThreadState::Waiting(address) = state {
            self.waiters.entry(address).or_default().push(thread);
        }
        // Leaves the clock room to go on from there.
        until.into_iter().for_each(|time| self.agenda.book(thread, time.min(Nanos::MAX / 2)));
        let next = self.kernel.leave(thread, self.now);
        self.start(next);
    }

    pub fn wake(&mut self, address: usize) {
        for thread in self.waiters.remove(&address).unwrap_or_default() {
            self.make_ready(thread);
        }
    }

    #[inline]
    pub fn request(&self, thread: ClientId, address: usize, access: Access) -> Request {
        let (core, writes) = (self.core, access != Access::Read);
        Request { thread, core, address, writes, now: self.now }
    }

    /// Waits for the running thread's plain stores.
    #[inline]
    pub fn drain_stores(&mut self, thread: ClientId) {
        self.now = self.now.max(self.threads[thread].stores_done);
    }

    /// Charges for an access to one line, if it needs nothing of other threads.
    #[inline]
    pub fn try_hit(&mut self, thread: ClientId, address: usize, access: Access) -> bool {
        if matches!(access, Access::Publish | Access::Update) {
            self.drain_stores(thread);
        }
        let request = self.request(thread, address, access);
        let hits = !self.is_at_limit()
            && matches!(self.lines.look_up(request, &mut self.agenda), Presence::Held);
        if hits {
            self.now += self.time_to_use(access) + self.time_to_refill(thread, address, access);
        }
        hits
    }

    /// What it adds that a line which the core holds is not in the first-level cache.
    #[inline]
    fn time_to_refill(&mut self, thread: ClientId, address: usize, access: Access) -> Nanos {
        let first_level = &mut self.threads[thread].first_level;
        let is_at_hand = self.lines.number(address).is_none_or(|line| first_level.load(line));
        if is_at_hand || access == Access::Write { 0 } else { self.costs.refill_ns }
    }

    #[inline]
    pub fn time_to_use(&self, access: Access) -> Nanos {
        if access == Access::Update { self.costs.atomic_ns } else { self.costs.hit_ns }
    }

    /// Moves the clock to when the running thread can use each line of a range in turn.
    pub fn fetch(&mut self, thread: ClientId, addresses: Range<usize>, access: Access) {
        let (mut address, mut refill) =
            (addresses.start, self.time_to_refill(thread, addresses.start, access));
        loop {
            if !self.fetch_line(thread, address, access) {
                self.now += refill;
            }
            refill = 0;
            address = (address + 1).next_multiple_of(LINE_BYTES);
            if address >= addresses.end {
                return;
            }
            self.now += self.costs.copy_ns;
        }
    }

    /// Says whether the line had to come from another core.
    fn fetch_line(&mut self, thread: ClientId, address: usize, access: Access) -> bool {
        let request = self.request(thread, address, access);
        let (start, latency) = match self.lines.look_up(request, &mut self.agenda) {
            Presence::Held => return false,
            Presence::Arriving(time) => (time, 0),
            Presence::Absent => self.lines.transfer(request, &mut self.agenda),
        };
        let (own, overlapped) =
            (&mut self.threads[thread], (latency as f64 / self.costs.overlap) as Nanos);
        match access {
            Access::Write => own.stores_done = (own.stores_done + overlapped).max(start + latency),
            Access::Publish | Access::Update => self.now = start + latency,
            Access::Read => {
                let (line, (last, ended)) =
                    (self.lines.number(address).unwrap_or(0), own.last_miss);
                let streams =
                    (last + 1..=last + STREAM_LINES).contains(&line) && self.now <= ended + latency;
                self.now = start + if streams { overlapped } else { latency };
                own.last_miss = (line, self.now);
            }
        }
        true
    }
}
