//! `snapshot=dense`: the layout of PostgreSQL 14 and later, without its reuse of snapshots.
//!
//! Ids lie in an array of their own, 16 to a cache line. A scan reads no `xmin`, so read-only
//! clients dirty nothing that it needs. The horizon is worked out only when a pruner wants it.
//!
//! Left out: the array of status flags, as our vacuum holds no snapshot.

use latchlab_cpu::Ordering::Acquire;
use latchlab_cpu::{Arena, Cpu, RegionName, SharedSlice, Word};

use super::{Children, ClientId, Context, Layout, Proc, ProcArray, Protocol, Snapshot, TxnConfig};
use crate::mechanism::Variant;
use crate::sync::Mode;

pub struct Dense {
    /// By position.
    xids: SharedSlice<Word<u32>>,
    children: SharedSlice<Word<Children>>,
}

impl Variant for Dense {
    const NAME: &'static str = "dense";
    const SUMMARY: &'static str = "scans an array of ids alone (PostgreSQL 14, without reuse)";
}

impl Dense {
    pub fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        Self {
            xids: arena.defaults(RegionName::ProcArray.label("ProcArray xids"), config.clients),
            children: arena
                .defaults(RegionName::ProcArray.label("ProcArray subxid counts"), config.clients),
        }
    }
}

impl Layout for Dense {
    fn mirror(&self, cpu: &impl Cpu, _: ClientId, proc: &Proc) {
        let (position, children) = (proc.position.get(cpu) as usize, proc.children.get(cpu));
        self.xids[position].set(cpu, proc.xid.get(cpu));
        if self.children[position].get(cpu) != children {
            children.publish(cpu, &self.children[position]);
        }
    }

    #[inline]
    fn each_running(
        &self,
        array: &ProcArray,
        cpu: &impl Cpu,
        mut visit: impl FnMut(usize, u32, Children),
    ) {
        for (position, xid) in self.xids[..array.members(cpu).len()].iter().enumerate() {
            if let xid @ 1.. = xid.get(cpu) {
                visit(position, xid, self.children[position].load(cpu, Acquire));
            }
        }
    }
}

impl Protocol for Dense {
    #[inline(always)]
    fn layout(&self) -> &impl Layout {
        self
    }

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
