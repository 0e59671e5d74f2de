//! `relation_locks=fast-path`: PostgreSQL 9.2 and later.
//!
//! A select takes its own fast-path lock five times: for its virtual id, its table and its index,
//! and twice to release them.

use latchlab_cpu::Arena;

use super::{MarkSlot, Protocol};
use crate::mechanism::Variant;

pub struct FastPathOnly;

impl Variant for FastPathOnly {
    const NAME: &'static str = "fast-path";
    const SUMMARY: &'static str = "slots under an LWLock of the client's own (PostgreSQL)";
}

impl FastPathOnly {
    pub fn new(_: &mut Arena, _clients: usize) -> Self {
        Self
    }
}

impl Protocol for FastPathOnly {
    fn slots(&self) -> &[MarkSlot] {
        &[]
    }
}
