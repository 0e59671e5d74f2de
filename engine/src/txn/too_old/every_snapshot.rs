//! `old_snapshot_map=every-snapshot`: the feature as first committed for PostgreSQL 9.6.
//!
//! Every snapshot takes the time map's lock exclusively.

use latchlab_cpu::{Cpu, Word};

use super::{Minute, TimeMapVariant};
use crate::mechanism::Variant;

#[derive(Clone, Copy)]
pub struct EverySnapshot;

impl Variant for EverySnapshot {
    const NAME: &'static str = "every-snapshot";
    const SUMMARY: &'static str = "each snapshot locks the map (as first committed for 9.6)";
}

impl TimeMapVariant for EverySnapshot {
    fn is_due(self, _: &impl Cpu, _: &Word<Minute>, _: Minute) -> bool {
        true
    }
}
