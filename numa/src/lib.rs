//! The host that latchlab runs on: its limits, its topology and its latencies.
//!
//! The simulated machines are in `latchlab-sim`. [`seeded`] and [`model`] re-export them.
//!
//! This crate serves latchlab's other crates, and changes with them.

pub mod host;
pub mod model;
pub mod probe;
pub mod residence;
pub mod topology;

/// The seeded scheduler of `latchlab-sim`.
pub mod seeded {
    pub use latchlab_sim::seeded::{Outcome, Seeded, Simulation, Stuck, seeds};
}
