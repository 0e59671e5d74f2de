//! `snapshot=unlocked-reuse`: the 2022 proposal to test for reuse before locking, made safe.
//!
//! Only moving the test is wrong. After it passes, a transaction that the snapshot lists as running
//! could commit, and a pruner that finds no `xmin` here could remove the versions that the snapshot
//! needs. So the client publishes first, and then tests again across a full fence. The horizon scan
//! has the matching fence: either it sees the `xmin`, or the client sees the commit.

use latchlab_cpu::Ordering::{Acquire, SeqCst};
use latchlab_cpu::{Arena, Cpu, Word};

use super::reuse::Reuse;
use super::{Context, ProcArray, Snapshot, SnapshotVariant, TxnConfig, XidLayout};
use crate::mechanism::Variant;

pub struct UnlockedReuse(Reuse);

impl Variant for UnlockedReuse {
    const NAME: &'static str = "unlocked-reuse";
    const SUMMARY: &'static str = "an unchanged snapshot is reused with a fence and no lock";
}

impl UnlockedReuse {
    pub fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        Self(Reuse::new(arena, config))
    }
}

impl SnapshotVariant for UnlockedReuse {
    #[inline(always)]
    fn layout(&self) -> &impl XidLayout {
        self.0.layout()
    }

    #[inline(always)]
    fn take<C: Cpu>(
        &self,
        array: &ProcArray,
        cx: &Context<'_, C>,
        own_xmin: &Word<u32>,
        snapshot: &mut Snapshot,
    ) {
        let (cpu, completions) = (&cx.cpu, &array.transam.completions);
        if completions.load(cpu, Acquire) == snapshot.completions {
            own_xmin.set(cpu, snapshot.xmin.low());
            cpu.fence(SeqCst);
            if completions.load(cpu, Acquire) == snapshot.completions {
                return;
            }
            own_xmin.set(cpu, 0);
        }
        self.0.take(array, cx, own_xmin, snapshot);
    }
}
