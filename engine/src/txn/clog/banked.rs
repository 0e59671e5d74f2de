//! `clog=banked`: PostgreSQL 17 and later.
//!
//! Each bank of 16 slots has its own lock, and committers use group update. Banks help lookups that
//! spread over many pages. All current commits still land on one page, and so on one lock.
//!
//! Left out: the same as under `clog=group`.

use latchlab_cpu::Cpu;

use super::{ClogClient, ClogVariant, XidTreeStatus};
use crate::error::Result;
use crate::mechanism::Variant;

#[derive(Clone, Copy)]
pub struct Banked;

impl Variant for Banked {
    const NAME: &'static str = "banked";
    const SUMMARY: &'static str =
        "a lock for each bank of 16 pages, and group update (PostgreSQL 17 and later)";
}

impl ClogVariant for Banked {
    fn bank_slots(self, slots: usize) -> usize {
        slots.min(16)
    }

    fn record<C: Cpu>(self, log: ClogClient<'_, C>, outcome: XidTreeStatus<'_>) -> Result<()> {
        log.record_in_group(outcome)
    }
}
