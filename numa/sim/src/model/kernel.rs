//! The scheduler: which thread has which CPU.
//!
//! Each CPU has a queue, and gives its threads a slice in turn. A thread that wakes takes an idle
//! CPU if there is one, as in Linux's `select_idle_sibling`, and preempts nobody. A CPU that falls
//! idle takes a thread from another's queue.
//!
//! A thread may have a *peer*, as a backend has a pgbench thread. Only one of the two runs at a
//! time, so they share one id and one coroutine, and swap their [`Task`]s at each hand-over.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use latchlab_cpu::CpuTime;

use super::machine::Costs;
use crate::agenda::{ClientId, Nanos};

#[derive(Default)]
struct Processor {
    core: usize,
    is_busy: bool,
    /// When the CPU last fell idle or changed threads.
    since: Nanos,
    /// How long the CPU has been busy in all, up to `since`.
    busy_ns: Nanos,
    queue: VecDeque<ClientId>,
}

#[derive(Default)]
struct Task {
    /// The CPUs that the thread may use, in ascending order. An empty list allows all CPUs.
    allowed: Vec<usize>,
    /// The CPU that the thread is running on, is queued for, or last ran on.
    cpu: usize,
    slice_end: Nanos,
    /// The CPU that the thread last left, and how long that CPU and its L3 group had been busy.
    left: Option<(usize, [Nanos; 2])>,
    /// The shares of the thread's private data that its core's caches and its L3 cache lack.
    coldness: [f64; 2],
}

/// A thread that has been given a CPU, and the time at which it starts there.
pub(super) type Start = (ClientId, Nanos);

pub(super) struct Kernel {
    costs: Costs,
    cpus: Vec<Processor>,
    /// The CPUs on which unpinned threads start, ordered to keep the threads as far apart as
    /// possible.
    first_cpus: Vec<u32>,
    tasks: Vec<Task>,
    /// The sleeping peer of each of `tasks`.
    peers: Vec<Task>,
    /// How long the CPUs of each L3 group have been busy in all.
    group_busy_ns: Vec<Nanos>,
    busy_in_core: Vec<u8>,
    busy_cores: usize,
    queued: usize,
    pub system_ns: Nanos,
}

impl Kernel {
    pub fn new(costs: Costs, first_cpus: Vec<u32>, now: Nanos) -> Self {
        let processor = |cpu| Processor { core: cpu % costs.cores(), since: now, ..<_>::default() };
        Self {
            costs,
            cpus: (0..costs.cpus()).map(processor).collect(),
            first_cpus,
            tasks: Vec::new(),
            peers: Vec::new(),
            group_busy_ns: vec![0; costs.l3_groups()],
            busy_in_core: vec![0; costs.cores()],
            busy_cores: 0,
            queued: 0,
            system_ns: 0,
        }
    }

    /// Adds a thread that may use the `allowed` CPUs, or any CPU if the list is empty.
    ///
    /// A thread and its peer start in one L3 group, where Linux's wake-ups would bring them. Linux
    /// spreads threads without knowing which will be the busy ones, so of the cores that get two
    /// threads, half get two of a kind.
    pub fn add_task(&mut self, allowed: &[u32], has_peer: bool) {
        let (number, groups) = (self.tasks.len(), self.costs.l3_groups());
        let mut places = [number; 2];
        if has_peer {
            let (round, group) = (number / groups, number % groups);
            places = [0, 1].map(|side| (2 * round + side) * groups + group);
            if places[0] / self.costs.cores() % 2 == 1 && (round + group) % 2 == 1 {
                places.reverse();
            }
        }
        let [own, peer] = places.map(|place| self.first_cpus[place % self.first_cpus.len()]);
        let cpu = allowed.first().map_or(own, |&cpu| cpu) as usize;
        let mut allowed: Vec<_> = allowed.iter().map(|&cpu| cpu as usize).collect();
        allowed.sort_unstable();
        self.tasks.push(Task { allowed, cpu, ..Task::default() });
        self.peers.push(Task { cpu: peer as usize, ..Task::default() });
    }

    fn allows(&self, thread: ClientId, cpu: usize) -> bool {
        let allowed = &self.tasks[thread].allowed;
        allowed.is_empty() || allowed.binary_search(&cpu).is_ok()
    }

    #[inline]
    pub fn core_of(&self, thread: ClientId) -> usize {
        self.cpus[self.tasks[thread].cpu].core
    }

    pub fn socket_of(&self, thread: ClientId) -> usize {
        self.core_of(thread) / self.costs.cores_per_socket()
    }

    #[inline]
    pub fn slice_end(&self, thread: ClientId) -> Nanos {
        self.tasks[thread].slice_end
    }

    /// How much longer private work takes now than on an idle machine.
    pub fn slowdown(&self, thread: ClientId) -> f64 {
        let costs = &self.costs;
        let all = (costs.cores() as f64 * costs.all_core_share - 1.0).max(1.0);
        let others = ((self.busy_cores - 1) as f64 / all).min(1.0);
        let has_sibling = self.busy_in_core[self.core_of(thread)] > 1;
        let smt = if has_sibling { costs.smt_slowdown } else { 1.0 };
        smt * (1.0 + (costs.all_core_slowdown - 1.0) * others)
    }

    /// How much longer a thread's instructions take at present, because its caches are cold.
    pub fn cold_slowdown(&self, thread: ClientId) -> f64 {
        let [l2, l3] = self.tasks[thread].coldness;
        (1.0 + (self.costs.cold_l2_slowdown - 1.0) * l2)
            * (1.0 + (self.costs.cold_l3_slowdown - 1.0) * l3)
    }

    /// Warms a thread's caches by `nanos` of private work. Returns that time, with what the cold
    /// caches add to it.
    pub fn warm_up(&mut self, thread: ClientId, nanos: f64) -> f64 {
        let warming = self.costs.warming_ns as f64;
        let (at_first, left) = (self.cold_slowdown(thread), (-nanos / warming).exp());
        self.tasks[thread].coldness.iter_mut().for_each(|share| *share *= left);
        nanos + (at_first - 1.0) * (1.0 - left) * warming
    }

    /// Cools the caches of a thread that is switched in. Another core or L3 group has none of the
    /// thread's data, and its own has lost some to the threads that ran there meanwhile.
    fn cool_down(&mut self, thread: ClientId) {
        let Some((last, before)) = self.tasks[thread].left else { return };
        let (costs, now) = (&self.costs, self.busy_ns(last));
        let cores = [self.cpus[last].core, self.core_of(thread)];
        let levels = [(1, costs.l2_kib), (costs.cores_per_l3_group, costs.l3_kib)];
        for (level, (sharers, kib)) in levels.into_iter().enumerate() {
            let filling_ns = (costs.warming_ns * kib as u64) as f64 / costs.l2_kib as f64;
            let has_stayed = cores[0] / sharers == cores[1] / sharers;
            let fills = (now[level] - before[level]) as f64 / filling_ns;
            let kept = if has_stayed { (-fills).exp() } else { 0.0 };
            let coldness = &mut self.tasks[thread].coldness[level];
            *coldness = 1.0 - (1.0 - *coldness) * kept;
        }
    }

    /// How long a CPU and its L3 group have been busy.
    fn busy_ns(&self, cpu: usize) -> [Nanos; 2] {
        let Processor { core, busy_ns, .. } = self.cpus[cpu];
        [busy_ns, self.group_busy_ns[core / self.costs.cores_per_l3_group]]
    }

    /// Finds a CPU for a thread that can run, or else queues it.
    pub fn make_ready(&mut self, thread: ClientId, now: Nanos) -> Option<Start> {
        let Some(cpu) = self.idle_cpu_for(thread, self.costs.cores()) else {
            let last = self.tasks[thread].cpu;
            let allowed = (0..self.cpus.len()).filter(|&cpu| self.allows(thread, cpu));
            let shortest = allowed.min_by_key(|&cpu| (self.cpus[cpu].queue.len(), cpu != last));
            self.enqueue(thread, shortest.unwrap_or(last));
            return None;
        };
        Some(self.rouse(thread, cpu, now))
    }

    fn rouse(&mut self, thread: ClientId, cpu: usize, now: Nanos) -> Start {
        let is_deep = now.saturating_sub(self.cpus[cpu].since) > self.costs.deep_idle_ns;
        let roused = now + if is_deep { self.costs.deep_wake_ns } else { self.costs.wake_ns };
        self.set_busy(cpu, true);
        self.dispatch(thread, cpu, roused)
    }

    /// Picks an idle CPU for a thread, in the aligned run of `cores` cores that has the thread's
    /// last CPU. It prefers that CPU, then its L3 group, then its socket, and within each a core
    /// with no busy sibling.
    fn idle_cpu_for(&self, thread: ClientId, cores: usize) -> Option<usize> {
        let (last, last_core) = (self.tasks[thread].cpu, self.core_of(thread));
        if !self.cpus[last].is_busy {
            return Some(last);
        }
        let merit = |&cpu: &usize| {
            let core = self.cpus[cpu].core;
            let shares = |cores: usize| core / cores == last_core / cores;
            let (socket, l3) = (self.costs.cores_per_socket(), self.costs.cores_per_l3_group);
            (shares(l3), shares(socket), Reverse(self.busy_in_core[core]), core == last_core)
        };
        let first = last_core - last_core % cores;
        let rows = (0..self.costs.threads_per_core).map(|row| row * self.costs.cores() + first);
        let idle = rows.flat_map(|row| row..row + cores).filter(|&cpu| !self.cpus[cpu].is_busy);
        idle.filter(|&cpu| self.allows(thread, cpu)).min_by_key(|cpu| Reverse(merit(cpu)))
    }

    /// Takes a thread off its CPU, and gives the CPU to a queued thread if one may use it.
    pub fn leave(&mut self, thread: ClientId, now: Nanos) -> Option<Start> {
        let cpu = self.stop(thread, now);
        self.run_next(cpu, now)
    }

    /// Has a running thread wake its peer and go to sleep. The peer takes an idle CPU in its L3
    /// group, or else the CPU that the thread is about to leave, as after a synchronous wake-up.
    pub fn hand_over(&mut self, thread: ClientId, now: Nanos) -> [Option<Start>; 2] {
        let cpu = self.stop(thread, now);
        std::mem::swap(&mut self.tasks[thread], &mut self.peers[thread]);
        let peer = match self.idle_cpu_for(thread, self.costs.cores_per_l3_group) {
            Some(idle) => Some(self.rouse(thread, idle, now)),
            None if self.cpus[cpu].queue.is_empty() && self.allows(thread, cpu) => {
                self.enqueue(thread, cpu);
                None
            }
            None => self.make_ready(thread, now),
        };
        [peer, self.run_next(cpu, now)]
    }

    /// Counts the time for which a thread has had its CPU, and returns that CPU.
    fn stop(&mut self, thread: ClientId, now: Nanos) -> usize {
        let cpu = self.tasks[thread].cpu;
        let processor = &mut self.cpus[cpu];
        let ran = now.saturating_sub(std::mem::replace(&mut processor.since, now));
        processor.busy_ns += ran;
        self.group_busy_ns[processor.core / self.costs.cores_per_l3_group] += ran;
        self.tasks[thread].left = Some((cpu, self.busy_ns(cpu)));
        cpu
    }

    fn run_next(&mut self, cpu: usize, now: Nanos) -> Option<Start> {
        let Some(next) = self.cpus[cpu].queue.pop_front().or_else(|| self.steal_for(cpu)) else {
            self.set_busy(cpu, false);
            return None;
        };
        self.queued -= 1;
        Some(self.dispatch(next, cpu, now))
    }

    /// Makes a thread's slice due to end at once.
    pub fn cut_slice(&mut self, thread: ClientId) {
        self.tasks[thread].slice_end = 1;
    }

    /// Ends a thread's time slice. If no other thread is queued for the CPU, the thread gets a new
    /// slice.
    pub fn end_slice(&mut self, thread: ClientId, now: Nanos) -> Option<Start> {
        let cpu = self.tasks[thread].cpu;
        if self.cpus[cpu].queue.is_empty() {
            self.tasks[thread].slice_end = now + self.costs.slice_ns;
            return None;
        }
        self.enqueue(thread, cpu);
        self.leave(thread, now)
    }

    /// Takes a thread for an idle `cpu` from the longest queue of another CPU, preferring queues in
    /// the same socket.
    fn steal_for(&mut self, cpu: usize) -> Option<ClientId> {
        if self.queued == 0 {
            return None;
        }
        let socket = |processor: &Processor| processor.core / self.costs.cores_per_socket();
        let offers = self.cpus.iter().enumerate().filter_map(|(from, other)| {
            let place = other.queue.iter().position(|&thread| self.allows(thread, cpu))?;
            Some((socket(other) == socket(&self.cpus[cpu]), other.queue.len(), from, place))
        });
        let (_, _, from, place) = offers.max()?;
        self.cpus[from].queue.remove(place)
    }

    fn enqueue(&mut self, thread: ClientId, cpu: usize) {
        self.tasks[thread].cpu = cpu;
        self.cpus[cpu].queue.push_back(thread);
        self.queued += 1;
    }

    fn dispatch(&mut self, thread: ClientId, cpu: usize, now: Nanos) -> Start {
        self.tasks[thread].cpu = cpu;
        self.cool_down(thread);
        let switch = (self.costs.switch_ns as f64 * self.slowdown(thread)) as Nanos;
        let (start, task) = (now + switch, &mut self.tasks[thread]);
        // First slices differ in length, or every CPU would switch at the same moment.
        let (slice, cpus) = (self.costs.slice_ns, self.cpus.len() as Nanos);
        let cut = if task.slice_end == 0 { slice * cpu as Nanos / cpus } else { 0 };
        task.slice_end = start + slice - cut;
        self.cpus[cpu].since = now;
        self.system_ns += switch;
        (thread, start)
    }

    fn set_busy(&mut self, cpu: usize, is_busy: bool) {
        self.cpus[cpu].is_busy = is_busy;
        let busy = &mut self.busy_in_core[self.cpus[cpu].core];
        self.busy_cores -= usize::from(*busy > 0);
        *busy = if is_busy { *busy + 1 } else { *busy - 1 };
        self.busy_cores += usize::from(*busy > 0);
    }

    /// Returns the CPU time of all threads. The figure is exact only while no thread is running.
    pub fn cpu_time(&self) -> CpuTime {
        let busy_ns: Nanos = self.group_busy_ns.iter().sum();
        CpuTime {
            user: Duration::from_nanos(busy_ns.saturating_sub(self.system_ns)),
            system: Duration::from_nanos(self.system_ns),
        }
    }
}
