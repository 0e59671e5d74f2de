//! Names the released API of this crate where `cargo-semver-checks` cannot check it.
//!
//! That tool reads one crate at a time, so it takes an item that is re-exported from another crate
//! for a missing one. `Cargo.toml` therefore turns its lints for missing structs, enums and functions
//! into warnings, and this file takes over their job: it imports every released item of those kinds.
//! For the re-exported items, it also spells out the signatures, fields and traits. The check is
//! that the file compiles.

#![allow(unused_imports, dead_code)]

use std::error::Error;
use std::fmt::Debug;
use std::io;
use std::ops::Range;
use std::time::Duration;

use latchlab_cpu::Cpu;
use latchlab_numa::host::{
    CpuTime, allowed_cpus, cpu_quota, disk_available, memory_available, memory_limit, peak_memory,
    process_cpu_time, raise_open_file_limit, throttled_time,
};
use latchlab_numa::model::{self, Machine, MachineError, Model, Modelled, Role, Session, Traffic};
use latchlab_numa::probe::{
    CoreLatency, Error as ProbeError, MemoryLatency, Probe, Relation, SkippedNode,
};
use latchlab_numa::residence::{
    Mappings, NodeRoom, Residence, current_cpu, free_huge_pages, is_balancing, node_room,
};
use latchlab_numa::seeded::{self, Outcome, Seeded, Simulation, seeds};
use latchlab_numa::topology::{
    Cpu as HardwareThread, Description, Error as TopologyError, Node, Ranges, Seat, Source,
    Topology, pin_thread,
};

fn is_cpu<T: Cpu>() {}
fn is_error<T: Error + Send + Sync>() {}
fn is_value<T: Clone + Debug + Eq + Send + Sync>() {}
fn is_copy<T: Copy>() {}

fn traits() {
    let _ = [is_cpu::<Seeded>, is_cpu::<Modelled>];
    let _ = [is_error::<seeded::Stuck>, is_error::<model::Stuck>, is_error::<MachineError>];
    let _ = [is_value::<Outcome>, is_value::<seeded::Stuck>, is_value::<CpuTime>];
    let _ = [is_value::<Traffic>, is_value::<Role>];
    let _ = [is_copy::<Outcome>, is_copy::<CpuTime>, is_copy::<Role>];
}

fn cpu_time() -> (Duration, Duration) {
    let CpuTime { user, system } = CpuTime::default();
    (user, system)
}

fn seeded_scheduler(borrowed: &u64) {
    for seed in seeds(1_u64) {
        let mut simulation = Simulation::new(seed);
        simulation.set_step_limit(1_u64);
        simulation.spawn(|cpu: Seeded| {
            let _: u64 = cpu.random_below(*borrowed);
        });
        match simulation.run() {
            Ok(Outcome { time, steps, trace, .. }) => {
                let _: (Duration, u64, u64) = (time, steps, trace);
            }
            Err(seeded::Stuck { seed, clients, passed_step_limit, .. }) => {
                let _: (u64, Vec<usize>, Option<u64>) = (seed, clients, passed_step_limit);
            }
        }
    }
}

fn modelled_machine(machine: &Machine, regions: &[Range<usize>], role: Role) {
    let model = Model::new(machine, 1_u64, regions);
    let _: (Duration, u64) = (Model::EPOCH, Model::overhead(1_u64));
    let _: [fn(&Model); 2] = [Model::flush_for_real, Model::forget_traffic];
    let _: fn(&Model, String, &[u32]) -> Modelled = Model::thread;
    let _: fn(&Model) -> CpuTime = Model::cpu_time;
    let (_, lines): (u64, Vec<Traffic>) = model.traffic(1_usize);
    for Traffic { addresses, transfers, cross_socket, wait_ns, .. } in lines {
        let _: (Vec<usize>, u64, u64, u64) = (addresses, transfers, cross_socket, wait_ns);
    }

    let (Role::Client | Role::Helper) = role;
    let mut session = Session::new(&model);
    let _: io::Result<()> = session.spawn(&model.onlooker(), role, || model.forget_traffic());
    session.hurry();
    let _: usize = session.unfinished(role);
    let _: Result<Duration, model::Stuck> = session.advance(Duration::ZERO);
}
