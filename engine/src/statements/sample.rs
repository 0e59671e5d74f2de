//! What one planning or execution took.

use std::time::Duration;

use latchlab_cpu::Cpu;

use crate::sync::Context;

/// The part of a statement that a sample covers. It indexes PostgreSQL's pairs of counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Planning,
    Execution,
}

/// What a phase used, in this order: rows, buffer hits, buffer misses, buffer writes, bytes of WAL.
pub type Amounts = [u64; 5];

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub phase: Phase,
    pub milliseconds: f64,
    pub amounts: Amounts,
}

/// A client's clock and counters at the start of a phase.
#[derive(Clone, Copy, Default)]
pub struct Stopwatch {
    started: Duration,
    before: Amounts,
}

impl Stopwatch {
    #[inline]
    pub fn start<C: Cpu>(cx: &Context<'_, C>) -> Self {
        Self { before: amounts(cx, 0), started: cx.cpu.now() }
    }

    #[inline]
    pub fn stop<C: Cpu>(&self, cx: &Context<'_, C>, phase: Phase, rows: u64) -> Sample {
        let milliseconds = cx.cpu.now().saturating_sub(self.started).as_secs_f64() * 1e3;
        let after = amounts(cx, rows);
        let amounts = std::array::from_fn(|index| after[index].wrapping_sub(self.before[index]));
        Sample { phase, milliseconds, amounts }
    }
}

#[inline(always)]
fn amounts<C>(cx: &Context<'_, C>, rows: u64) -> Amounts {
    let buffers = cx.counters.buffers();
    [rows, buffers.hits, buffers.misses, buffers.writes, cx.counters.wal().bytes]
}
