//! A [`Cpu`](latchlab_cpu::Cpu) whose interleavings replay from a seed.
//!
//! Clients are coroutines on one thread. Every call to the `Cpu` takes some virtual time, and the
//! client that is due first runs next. `scheduler` keeps that order, `delays` alone decides how long
//! things take, and `cpu` joins the two.
//!
//! Invariants:
//! - Nothing depends on an address or on the host's clock, so a seed means the same in every process.
//! - Nothing is borrowed from the scheduler across a switch.
//! - Memory is sequentially consistent. Weaker orderings need loom.
//!
//! A client must not block the thread, or hold a real lock across a call to its `Cpu`.

mod cpu;
mod delays;
mod scheduler;
mod seeds;
mod simulation;
#[cfg(all(test, not(loom)))]
mod tests;

pub use cpu::Seeded;
pub use seeds::seeds;
pub use simulation::{Outcome, Simulation, Stuck};
