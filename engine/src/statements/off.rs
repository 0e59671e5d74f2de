//! `statement_stats=off`: PostgreSQL without the extension. Statements are not even timed.

use latchlab_cpu::{Arena, Cpu};

use super::{QueryId, Sample, StatementStats, StatsVariant};
use crate::mechanism::Variant;
use crate::sync::Context;

pub struct Off;

impl Variant for Off {
    const NAME: &'static str = "off";
    const SUMMARY: &'static str = "nothing is timed or recorded";
}

impl Off {
    pub fn new(_: &mut Arena, _clients: usize) -> Self {
        Self
    }
}

impl StatsVariant for Off {
    fn wants_samples(&self) -> bool {
        false
    }

    fn announce<C: Cpu>(&self, _: &Context<'_, C>, _: QueryId) {}

    fn record<C: Cpu>(&self, _: &Context<'_, C>, _: QueryId, _: &Sample) {}

    fn read<C: Cpu>(&self, _: &Context<'_, C>, _: &mut StatementStats) {}
}
