//! `old_snapshot_map=once-a-minute`: PostgreSQL 9.6 as released, to 16.
//!
//! Only the first snapshot of each minute takes the time map's lock. Every snapshot still takes the
//! spinlocks.

use latchlab_cpu::{Cpu, Word};

use super::{Minute, TimeMapVariant};
use crate::mechanism::Variant;

#[derive(Clone, Copy)]
pub struct OnceAMinute;

impl Variant for OnceAMinute {
    const NAME: &'static str = "once-a-minute";
    const SUMMARY: &'static str =
        "only a minute's first snapshot locks the map (PostgreSQL 9.6 to 16)";
}

impl TimeMapVariant for OnceAMinute {
    fn is_due(self, cpu: &impl Cpu, mapped: &Word<Minute>, now: Minute) -> bool {
        let is_due = mapped.get(cpu) < now;
        if is_due {
            mapped.set(cpu, now);
        }
        is_due
    }
}
