//! `snapshot=reuse`: PostgreSQL 14 and later.
//!
//! This uses the dense layout, and skips the scan if no transaction with an xid has ended since the
//! client's last snapshot. The test is made under the shared `ProcArray` lock, so every snapshot
//! still writes the lock's cache line.

use latchlab_cpu::{Arena, Cpu, Word};

use super::dense::Dense;
use super::{Context, ProcArray, Snapshot, SnapshotVariant, TxnConfig, XidLayout};
use crate::mechanism::Variant;
use crate::sync::Mode;

pub struct Reuse(Dense);

impl Variant for Reuse {
    const NAME: &'static str = "reuse";
    const SUMMARY: &'static str =
        "dense arrays; an unchanged snapshot is reused under the lock (PostgreSQL 14 and later)";
}

impl Reuse {
    pub fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        Self(Dense::new(arena, config))
    }
}

impl SnapshotVariant for Reuse {
    #[inline(always)]
    fn layout(&self) -> &impl XidLayout {
        &self.0
    }

    /// Keeps the last snapshot if the count of completed transactions is unchanged, and otherwise
    /// scans.
    ///
    /// Follows `GetSnapshotDataReuse` in `storage/ipc/procarray.c`.
    #[doc(alias = "GetSnapshotDataReuse")]
    #[inline(never)]
    fn take<C: Cpu>(
        &self,
        array: &ProcArray,
        cx: &Context<'_, C>,
        own_xmin: &Word<u32>,
        snapshot: &mut Snapshot,
    ) {
        let _lock = array.lock.acquire(cx, Mode::Shared);
        if array.transam.completions.get(&cx.cpu) != snapshot.completions {
            snapshot.build(&self.0, array, cx);
        }
        own_xmin.set(&cx.cpu, snapshot.xmin.low());
    }
}
