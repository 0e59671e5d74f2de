//! `clog=group`: PostgreSQL 11 to 16.
//!
//! One lock covers the clog, as under `single-lock`. A committer that finds the lock busy joins a
//! group, and the group's leader takes the lock once for all the members.
//!
//! Left out: the sub-committed state, as under every variant. A member's request has its own cache
//! line, where PostgreSQL keeps the request in the member's `PGPROC`.

use latchlab_cpu::Cpu;

use super::{ClogClient, ClogVariant, XidTreeStatus};
use crate::error::Result;
use crate::mechanism::Variant;

#[derive(Clone, Copy)]
pub struct Grouped;

impl Variant for Grouped {
    const NAME: &'static str = "group";
    const SUMMARY: &'static str =
        "one lock, which a leader takes for all who missed it (PostgreSQL 11 to 16)";
}

impl ClogVariant for Grouped {
    fn record<C: Cpu>(self, log: ClogClient<'_, C>, outcome: XidTreeStatus<'_>) -> Result<()> {
        log.record_in_group(outcome)
    }
}
