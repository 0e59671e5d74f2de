//! Two simulated machines, each of which implements [`Cpu`](latchlab_cpu::Cpu).
//!
//! [`seeded`] interleaves clients in an order that replays from a seed, so that tests find races.
//! [`model`] charges each step what it would cost on a described machine, so that it can predict
//! contention. Both run clients as coroutines on one virtual clock. Neither reads the host's
//! topology, so this crate needs no hwloc.
//!
//! This crate serves latchlab's other crates, and changes with them.

mod agenda;
mod coroutine;
pub mod model;
pub mod seeded;
