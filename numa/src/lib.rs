//! The machine that latchlab runs on, real or simulated.
//!
//! This crate serves latchlab's other crates, and changes with them.

mod agenda;
mod coroutine;
pub mod host;
pub mod model;
pub mod probe;
pub mod residence;
pub mod seeded;
pub mod topology;
