//! A modelled machine: a [`Cpu`](latchlab_cpu::Cpu) that charges for what real code does.
//!
//! Threads are coroutines on one virtual clock, as in [`seeded`](crate::seeded). `lines` prices
//! the cache lines that move between cores, `memory` those that come from a node, `kernel` gives
//! the threads CPUs and `disk` prices their flushes. `world` holds those parts and the clock, `cpu`
//! connects one thread to the world, and `session` runs the threads.
//!
//! # Invariants
//!
//! 1. Nothing depends on the host's clock or on where a region is mapped, so a seed gives the same
//!    figures in every process.
//! 2. Every cost is a figure of the [`Machine`]. The model does not know what a lock is.
//! 3. A thread may run a little ahead of the others while it hits its cache. Before any other
//!    step that another thread could observe, it lets the other threads catch up.
//! 4. The world is never borrowed across a switch.
//! 5. Outside its thread's turn, a `Cpu` costs nothing and cannot wait.

mod account;
mod cpu;
mod disk;
mod first_level;
mod kernel;
mod lines;
mod machine;
mod memory;
mod session;
#[cfg(all(test, not(loom)))]
mod tests;
mod world;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use latchlab_cpu::CpuTime;

pub use account::{Expense, Waiver};
pub use cpu::Modelled;
pub use lines::Traffic;
pub use machine::{Basis, Latencies, Layout, Machine, MachineError};
pub use memory::RegionMemory;
pub use session::{Role, Session, Stuck};

use world::World;

/// A machine, with the threads that run on it and what its caches hold.
pub struct Model {
    world: Rc<RefCell<World>>,
    seed: u64,
}

impl Model {
    /// The time at which the virtual clock starts: 2020, in Unix time. That is beyond any host's
    /// uptime, so time also moves forward for data that was loaded natively.
    pub const EPOCH: Duration = Duration::from_secs(1_577_836_800);

    /// Creates a model of `machine` that tracks the cache lines of `regions`, which must start on
    /// cache lines. A word outside the regions gets a line of its own, since its neighbours would
    /// depend on the allocator.
    pub fn new(machine: &Machine, seed: u64, regions: &[Range<usize>]) -> Self {
        Self { world: Rc::new(RefCell::new(World::new(machine, seed, regions))), seed }
    }

    /// Returns how much host memory the model can need to track regions of this size, before any
    /// cache line is shared between cores.
    pub fn overhead(region_bytes: u64) -> u64 {
        region_bytes / lines::BYTES_PER_SLOT_BYTE
    }

    /// Makes modelled flushes also flush the host's disk, for files that are kept after the run.
    pub fn flush_for_real(&self) {
        self.world.borrow_mut().disk.is_real = true;
    }

    /// Makes the threads that are added from now on stand for the processes of a PostgreSQL server.
    /// Each pays for the instructions that it announces, and has a client thread on this machine
    /// at the other end of its round trips.
    pub fn stand_for_server(&self) {
        self.world.borrow_mut().is_server = true;
    }

    /// Gives each page of the regions the home node that `home` returns for its address. A page for
    /// which it returns `None` goes to the node that misses on it first. The default is node 0.
    pub fn place(&self, home: impl Fn(usize) -> Option<u32>) {
        let World { lines, memory, .. } = &mut *self.world.borrow_mut();
        for (addresses, first) in lines.regions() {
            let starts = addresses.clone().step_by(lines::LINE_BYTES).zip(*first..);
            for (address, line) in starts.step_by(memory::LINES_PER_PAGE) {
                memory.set_home(line, home(address));
            }
        }
    }

    /// Leaves out the contention that `waiver` names. No thread may have run yet.
    pub fn waive(&self, waiver: Waiver) {
        self.world.borrow_mut().lines.waiver = waiver;
    }

    /// The misses and the homes of each region.
    pub fn memory(&self) -> Vec<RegionMemory> {
        self.world.borrow().memory.regions()
    }

    /// Adds a thread that may run on these CPUs, or on any CPU if the list is empty.
    pub fn thread(&self, name: String, cpus: &[u32]) -> Modelled {
        let id = self.world.borrow_mut().add_thread(name, cpus);
        Modelled::new(id, self.world.clone())
    }

    /// A `Cpu` that is never run, and so costs nothing. It can still wake threads.
    pub fn onlooker(&self) -> Modelled {
        Modelled::new(usize::MAX, self.world.clone())
    }

    /// The CPU time of all threads so far.
    pub fn cpu_time(&self) -> CpuTime {
        self.world.borrow().kernel.cpu_time()
    }

    /// How often any line has moved between cores, and the `count` lines that moved most.
    pub fn traffic(&self, count: usize) -> (u64, Vec<Traffic>) {
        self.world.borrow().lines.traffic(count)
    }

    /// Resets the counts that [`traffic`](Self::traffic) and [`memory`](Self::memory) return, and
    /// each thread's [expenses](Modelled::spent).
    pub fn forget_traffic(&self) {
        let mut world = self.world.borrow_mut();
        world.lines.forget_traffic();
        world.memory.forget_misses();
        world.threads.iter_mut().for_each(|thread| thread.account.spent = [0; _]);
    }
}
