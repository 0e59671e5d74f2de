//! The scan of PostgreSQL 13 and earlier, which computes the xmin horizon with every snapshot.
//!
//! To do so, the scan reads each client's `xmin`, which even a read-only client sets and clears for
//! each statement. So the cache lines that it reads are always dirty.

use latchlab_cpu::Ordering::Acquire;
use latchlab_cpu::{Cpu, Word};

use super::{ClientId, Context, Proc, ProcArray, Snapshot, XidCacheStatus, XidLayout};
use crate::sync::Mode;

/// The fields of one client that a scan reads.
pub struct ScannedFields<'a> {
    pub xid: &'a Word<u32>,
    pub xmin: &'a Word<u32>,
    pub subxid_status: &'a Word<XidCacheStatus>,
}

/// A layout with one entry for each client, reached through the list of connected clients.
pub trait PerClientLayout {
    fn fields<'a>(&'a self, client: ClientId, proc: &'a Proc) -> ScannedFields<'a>;

    /// Copies a client's xids into its entry, if the entry is not the [`Proc`] itself.
    fn mirror(&self, _: &impl Cpu, _: ClientId, _: &Proc) {}

    #[inline(always)]
    fn scan(
        &self,
        array: &ProcArray,
        cpu: &impl Cpu,
        mut see_xmin: impl FnMut(&Word<u32>),
        mut visit: impl FnMut(usize, u32, XidCacheStatus),
    ) {
        for (position, member) in array.members(cpu).iter().enumerate() {
            let client = member.get(cpu);
            let fields = self.fields(client, array.proc(client));
            see_xmin(fields.xmin);
            if let xid @ 1.. = fields.xid.get(cpu) {
                visit(position, xid, fields.subxid_status.load(cpu, Acquire));
            }
        }
    }

    /// Takes a snapshot and computes the xmin horizon in one scan. No transaction ends while the
    /// lock is held, so an `xmin` that another client publishes during the scan is no lower than
    /// this snapshot's.
    ///
    /// Part of `GetSnapshotData`.
    #[inline(never)]
    fn take_with_horizon<C: Cpu>(
        &self,
        array: &ProcArray,
        cx: &Context<'_, C>,
        own_xmin: &Word<u32>,
        snapshot: &mut Snapshot,
    ) {
        let (cpu, _lock) = (&cx.cpu, array.lock.acquire(cx, Mode::Shared));
        let own = snapshot.start(array, cx);
        let (xmax, mut horizon) = (snapshot.xmax, snapshot.xmax);
        let see_xmin = |xmin: &Word<u32>| {
            if let low @ 1.. = xmin.load(cpu, Acquire) {
                horizon = horizon.min(xmax.nearest(low));
            }
        };
        self.scan(array, cpu, see_xmin, |position, low, subxid_status| {
            snapshot.add(array, cpu, (position, own), low, subxid_status)
        });
        snapshot.horizon = Some(horizon.min(snapshot.xmin));
        own_xmin.set(cpu, snapshot.xmin.low());
    }
}

impl<R: PerClientLayout> XidLayout for R {
    fn mirror(&self, cpu: &impl Cpu, client: ClientId, proc: &Proc) {
        PerClientLayout::mirror(self, cpu, client, proc);
    }

    #[inline(always)]
    fn xmin<'a>(&'a self, client: ClientId, proc: &'a Proc) -> &'a Word<u32> {
        self.fields(client, proc).xmin
    }

    fn each_running(
        &self,
        array: &ProcArray,
        cpu: &impl Cpu,
        visit: impl FnMut(usize, u32, XidCacheStatus),
    ) {
        self.scan(array, cpu, |_| (), visit);
    }
}
