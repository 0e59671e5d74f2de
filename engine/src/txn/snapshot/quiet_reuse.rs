//! `snapshot=quiet-reuse`: ours. As `unlocked-reuse`, but while nothing commits, with no fence at all.
//!
//! A client that has reused its snapshot many times declares that count of completions *quiet*. Any
//! client whose snapshot has that count may then publish its `xmin` behind a light fence. The first
//! horizon scan after the next commit pays for them all with a heavy one, and ends the quiet. Under
//! a steady write load no quiet begins, and no scan pays.
//!
//! # Invariants
//!
//! 1. `quiet` goes from none to a count, and back only after a heavy fence that began when
//!    `completions` had passed that count.
//! 2. So a scan that finds none, or the present count, misses only the `xmin`s of snapshots that are
//!    as new as its own view.

use latchlab_cpu::Ordering::{Acquire, SeqCst};
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, Word};

use super::unlocked_reuse::UnlockedReuse;
use super::{Context, Layout, ProcArray, Protocol, Snapshot, TxnConfig};
use crate::mechanism::Variant;

/// Enough that their fences have cost about as much as a heavy one will. Tests want it sooner.
const REUSES_BEFORE_QUIET: u32 = if cfg!(test) { 1 } else { 512 };
const NONE: u64 = u64::MAX;

pub struct QuietReuse {
    fenced: UnlockedReuse,
    quiet: Shared<Word<u64>>,
}

impl Variant for QuietReuse {
    const NAME: &'static str = "quiet-reuse";
    const SUMMARY: &'static str =
        "while nothing commits, a snapshot is reused with no lock and no fence";
}

impl QuietReuse {
    pub fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        let quiet = arena.one(RegionName::ProcArray.label("quiet count"), || Word::new(NONE));
        Self { fenced: UnlockedReuse::new(arena, config), quiet }
    }

    #[inline(never)]
    fn take_fenced<C: Cpu>(
        &self,
        array: &ProcArray,
        cx: &Context<'_, C>,
        own_xmin: &Word<u32>,
        snapshot: &mut Snapshot,
    ) {
        let before = snapshot.completions;
        self.fenced.take(array, cx, own_xmin, snapshot);
        snapshot.reuses = if snapshot.completions == before { snapshot.reuses + 1 } else { 0 };
        if snapshot.reuses == REUSES_BEFORE_QUIET {
            snapshot.reuses = 0;
            self.before_horizon(array, &cx.cpu);
            // If another client is first, its quiet serves as well.
            let _ = self.quiet.compare_exchange(&cx.cpu, NONE, before, SeqCst);
        }
    }
}

impl Protocol for QuietReuse {
    #[inline(always)]
    fn layout(&self) -> &impl Layout {
        self.fenced.layout()
    }

    #[inline(always)]
    fn take<C: Cpu>(
        &self,
        array: &ProcArray,
        cx: &Context<'_, C>,
        own_xmin: &Word<u32>,
        snapshot: &mut Snapshot,
    ) {
        let cpu = &cx.cpu;
        // The quiet must be seen before the count is: a scan that missed the one has moved the other.
        if self.quiet.load(cpu, SeqCst) == snapshot.completions {
            own_xmin.set(cpu, snapshot.xmin.low());
            cx.light_fence();
            if array.totals.completions.load(cpu, SeqCst) == snapshot.completions {
                return;
            }
            own_xmin.set(cpu, 0);
        }
        self.take_fenced(array, cx, own_xmin, snapshot);
    }

    fn before_horizon(&self, array: &ProcArray, cpu: &impl Cpu) {
        let quiet = self.quiet.load(cpu, SeqCst);
        if quiet < array.totals.completions.load(cpu, Acquire) {
            cpu.heavy_fence();
            let _ = self.quiet.compare_exchange(cpu, quiet, NONE, SeqCst);
        }
    }
}
