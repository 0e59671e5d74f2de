//! `snapshot=dense`: the layout of PostgreSQL 14 and later, without its reuse of snapshots.
//!
//! The xids are in an array of their own, 16 to a cache line. A scan reads no `xmin`, so read-only
//! clients dirty no line that a scan needs. The xmin horizon is computed only when pruning needs
//! it.
//!
//! Left out: the array of status flags, as our vacuum holds no snapshot.

use latchlab_cpu::Ordering::Acquire;
use latchlab_cpu::{Arena, Cpu, RegionName, SharedSlice, Word};

use super::{
    ClientId, Context, Proc, ProcArray, Snapshot, SnapshotVariant, TxnConfig, XidCacheStatus,
    XidLayout,
};
use crate::mechanism::Variant;
use crate::sync::Mode;

pub struct Dense {
    /// Each connected client's top-level xid, by position in the proc array.
    xids: SharedSlice<Word<u32>>,
    subxid_status: SharedSlice<Word<XidCacheStatus>>,
}

impl Variant for Dense {
    const NAME: &'static str = "dense";
    const SUMMARY: &'static str = "scans an array of ids alone (PostgreSQL 14, without reuse)";
}

impl Dense {
    pub fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        Self {
            xids: arena.defaults(RegionName::ProcArray.label("ProcArray xids"), config.clients),
            subxid_status: arena
                .defaults(RegionName::ProcArray.label("ProcArray subxid counts"), config.clients),
        }
    }
}

impl XidLayout for Dense {
    fn mirror(&self, cpu: &impl Cpu, _: ClientId, proc: &Proc) {
        let (position, subxid_status) =
            (proc.position.get(cpu) as usize, proc.subxid_status.get(cpu));
        self.xids[position].set(cpu, proc.xid.get(cpu));
        if self.subxid_status[position].get(cpu) != subxid_status {
            subxid_status.publish(cpu, &self.subxid_status[position]);
        }
    }

    #[inline]
    fn each_running(
        &self,
        array: &ProcArray,
        cpu: &impl Cpu,
        mut visit: impl FnMut(usize, u32, XidCacheStatus),
    ) {
        for (position, xid) in self.xids[..array.members(cpu).len()].iter().enumerate() {
            if let xid @ 1.. = xid.get(cpu) {
                visit(position, xid, self.subxid_status[position].load(cpu, Acquire));
            }
        }
    }
}

impl SnapshotVariant for Dense {
    #[inline(always)]
    fn layout(&self) -> &impl XidLayout {
        self
    }

    /// Part of `GetSnapshotData`.
    #[inline(never)]
    fn take<C: Cpu>(
        &self,
        array: &ProcArray,
        cx: &Context<'_, C>,
        own_xmin: &Word<u32>,
        snapshot: &mut Snapshot,
    ) {
        let _lock = array.lock.acquire(cx, Mode::Shared);
        snapshot.build(self, array, cx);
        own_xmin.set(&cx.cpu, snapshot.xmin.low());
    }
}
