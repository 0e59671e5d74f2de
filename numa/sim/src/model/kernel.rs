//! The scheduler: which thread has which CPU.
//!
//! Each CPU has a queue, and gives its threads a slice in turn. A thread that wakes takes an idle
//! CPU if there is one, and preempts nobody. A CPU that falls idle takes a thread from another's queue.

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
    queue: VecDeque<ClientId>,
}

struct Task {
    /// The CPUs that the thread may use, in ascending order. An empty list allows all CPUs.
    allowed: Vec<usize>,
    /// The CPU that the thread is running on, is queued for, or last ran on.
    cpu: usize,
    slice_end: Nanos,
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
    busy_in_core: Vec<u8>,
    busy_cores: usize,
    queued: usize,
    busy_ns: Nanos,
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
            busy_in_core: vec![0; costs.cores()],
            busy_cores: 0,
            queued: 0,
            busy_ns: 0,
            system_ns: 0,
        }
    }

    /// Adds a thread that may use the `allowed` CPUs, or any CPU if the list is empty.
    pub fn add_task(&mut self, allowed: &[u32]) {
        let first = self.first_cpus[self.tasks.len() % self.first_cpus.len()];
        let cpu = allowed.first().map_or(first, |&cpu| cpu) as usize;
        let mut allowed: Vec<_> = allowed.iter().map(|&cpu| cpu as usize).collect();
        allowed.sort_unstable();
        self.tasks.push(Task { allowed, cpu, slice_end: 0 });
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
        let others = (self.busy_cores - 1) as f64 / (costs.cores() - 1).max(1) as f64;
        let has_sibling = self.busy_in_core[self.core_of(thread)] > 1;
        let smt = if has_sibling { costs.smt_slowdown } else { 1.0 };
        smt * (1.0 + (costs.all_core_slowdown - 1.0) * others)
    }

    /// Finds a CPU for a thread that can run, or else queues it.
    pub fn make_ready(&mut self, thread: ClientId, now: Nanos) -> Option<Start> {
        let Some(cpu) = self.idle_cpu_for(thread) else {
            let last = self.tasks[thread].cpu;
            let allowed = (0..self.cpus.len()).filter(|&cpu| self.allows(thread, cpu));
            let shortest = allowed.min_by_key(|&cpu| (self.cpus[cpu].queue.len(), cpu != last));
            self.enqueue(thread, shortest.unwrap_or(last));
            return None;
        };
        let is_deep = now.saturating_sub(self.cpus[cpu].since) > self.costs.deep_idle_ns;
        let roused = now + if is_deep { self.costs.deep_wake_ns } else { self.costs.wake_ns };
        self.set_busy(cpu, true);
        Some(self.dispatch(thread, cpu, roused))
    }

    /// Picks an idle CPU for a thread. It prefers the thread's last socket, then a core with no
    /// busy sibling, and then the CPU nearest to the thread's last one.
    fn idle_cpu_for(&self, thread: ClientId) -> Option<usize> {
        let (last, last_core) = (self.tasks[thread].cpu, self.core_of(thread));
        if self.busy_in_core[last_core] == 0 {
            return Some(last);
        }
        let merit = |&cpu: &usize| {
            let core = self.cpus[cpu].core;
            let shares = |cores: usize| core / cores == last_core / cores;
            let (socket, l3) = (self.costs.cores_per_socket(), self.costs.cores_per_l3_group);
            (shares(socket), Reverse(self.busy_in_core[core]), core == last_core, shares(l3))
        };
        let idle = (0..self.cpus.len()).filter(|&cpu| !self.cpus[cpu].is_busy);
        idle.filter(|&cpu| self.allows(thread, cpu)).min_by_key(|cpu| Reverse(merit(cpu)))
    }

    /// Takes a thread off its CPU, and gives the CPU to a queued thread if one may use it.
    pub fn leave(&mut self, thread: ClientId, now: Nanos) -> Option<Start> {
        let cpu = self.tasks[thread].cpu;
        self.busy_ns += now.saturating_sub(std::mem::replace(&mut self.cpus[cpu].since, now));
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
        let start = now + self.costs.switch_ns;
        let task = &mut self.tasks[thread];
        // First slices differ in length, or every CPU would switch at the same moment.
        let (slice, cpus) = (self.costs.slice_ns, self.cpus.len() as Nanos);
        let cut = if task.slice_end == 0 { slice * cpu as Nanos / cpus } else { 0 };
        (task.cpu, task.slice_end) = (cpu, start + slice - cut);
        self.cpus[cpu].since = now;
        self.system_ns += self.costs.switch_ns;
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
        CpuTime {
            user: Duration::from_nanos(self.busy_ns.saturating_sub(self.system_ns)),
            system: Duration::from_nanos(self.system_ns),
        }
    }
}
