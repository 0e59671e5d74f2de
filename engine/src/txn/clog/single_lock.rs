//! `clog=single-lock`: PostgreSQL up to 10.
//!
//! One lock covers every slot and its contents. Each committer takes the lock exclusively, and
//! holds it while searching the slots one by one.
//!
//! Left out: the sub-committed state, as under every variant.

use latchlab_cpu::Cpu;

use super::{ClogClient, ClogVariant, XidTreeStatus};
use crate::error::Result;
use crate::mechanism::Variant;

#[derive(Clone, Copy)]
pub struct SingleLock;

impl Variant for SingleLock {
    const NAME: &'static str = "single-lock";
    const SUMMARY: &'static str = "one lock, which each committer takes in turn (PostgreSQL to 10)";
}

impl ClogVariant for SingleLock {
    fn record<C: Cpu>(self, log: ClogClient<'_, C>, outcome: XidTreeStatus<'_>) -> Result<()> {
        log.record_exclusively(outcome)
    }
}
