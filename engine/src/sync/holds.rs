//! How many instructions PostgreSQL executes while it holds each kind of LWLock.
//!
//! This engine runs far fewer, and a model charges only for its shared accesses. A model that stands
//! for a PostgreSQL server charges for these too, so that locks are held as long as they are there.
//!
//! The counts are means from single-stepping PostgreSQL 18 with `tests/traced/trace --holds`: on
//! select-only and tpcb-like, and on row locks in a savepoint for the SLRUs that those do not use.
//! An instruction under nested locks counts for the innermost. Spinlocks were not counted, and
//! `LockFastPath` is left out because other clients seldom want it.

use latchlab_cpu::Cpu;

use super::{Context, LockName, Mode};

#[inline(always)]
fn instructions(name: LockName, mode: Mode) -> u32 {
    let (shared, exclusive) = match name {
        LockName::ProcArray => (70, 80),
        LockName::XidGen => (0, 110),
        LockName::XactSlru => (100, 210),
        LockName::SubtransSlru => (0, 150),
        LockName::MultiXactGen => (40, 145),
        LockName::MultiXactOffsetSlru => (0, 160),
        LockName::MultiXactMemberSlru => (0, 220),
        LockName::BufferMapping => (260, 0),
        LockName::BufferContent => (1070, 1600),
        LockName::LockManager => (0, 450),
        LockName::WalInsert => (0, 375),
        LockName::WalWrite => (0, 350),
        _ => (0, 0),
    };
    // A mode that those workloads do not take is assumed to do what the other mode does.
    let (own, other) = if mode == Mode::Shared { (shared, exclusive) } else { (exclusive, shared) };
    if own == 0 { other } else { own }
}

impl<C: Cpu> Context<'_, C> {
    /// Counts an LWLock that the client has just taken, and announces PostgreSQL's work under it.
    #[inline(always)]
    pub(crate) fn begin_hold(&self, name: LockName, mode: Mode) {
        self.counters.acquired_in(name, mode);
        self.cpu.execute(instructions(name, mode));
    }
}
