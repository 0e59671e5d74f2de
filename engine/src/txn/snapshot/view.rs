//! What a snapshot holds, however it was taken.

use latchlab_cpu::Cpu;

use super::{Context, ProcArray, XidCacheStatus, XidLayout};
use crate::storage::{Lsn, Xid};
use crate::txn::XidProgress;

/// Which transactions had ended at one moment. A client keeps one `Snapshot`, and refills it in
/// place.
#[derive(Default)]
pub struct Snapshot {
    /// Every xid below this one had ended.
    pub(super) xmin: Xid,
    /// No xid from this one on had ended.
    pub(super) xmax: Xid,
    /// The low halves of the xids in between that were running, apart from the client's own.
    running: Vec<u32>,
    /// Whether `running` is incomplete, as with PostgreSQL's `suboverflowed`.
    pub(super) is_partial: bool,
    /// The variant's count of ended transactions when the snapshot was built, or zero before the
    /// first.
    pub(super) completions: u64,
    /// The xmin horizon, if the variant computes it with each snapshot.
    pub(in crate::txn) horizon: Option<Xid>,
    /// The WAL insert LSN just after the snapshot was taken, if `old_snapshot_threshold` is on.
    pub(in crate::txn) taken_at: Option<Lsn>,
}

impl Snapshot {
    /// Whether `xid` was running when the snapshot was taken.
    ///
    /// Follows `XidInMVCCSnapshot` in `utils/time/snapmgr.c`.
    #[doc(alias = "XidInMVCCSnapshot")]
    #[inline(always)]
    pub fn progress_of(&self, xid: Xid) -> XidProgress {
        if xid < self.xmin {
            XidProgress::Ended
        } else if xid >= self.xmax || self.running.contains(&xid.low()) {
            XidProgress::Running
        } else if self.is_partial {
            XidProgress::LookUp
        } else {
            XidProgress::Ended
        }
    }

    /// The oldest xid that had not ended.
    #[inline(always)]
    pub fn xmin(&self) -> Xid {
        self.xmin
    }

    /// Whether `old_snapshot_threshold` applies to this snapshot.
    #[inline(always)]
    pub fn can_grow_old(&self) -> bool {
        self.taken_at.is_some()
    }

    /// Fills the snapshot by scanning the proc array. The caller holds `ProcArray`.
    pub(super) fn build<C: Cpu>(
        &mut self,
        layout: &impl XidLayout,
        array: &ProcArray,
        cx: &Context<'_, C>,
    ) {
        let (cpu, own) = (&cx.cpu, self.start(array, cx));
        self.completions = array.transam.completions.get(cpu);
        layout.each_running(array, cpu, |position, low, subxid_status| {
            self.add(array, cpu, (position, own), low, subxid_status)
        });
    }

    /// Empties the snapshot and sets its `xmax`. Returns the caller's own position in the proc
    /// array.
    #[inline(always)]
    pub(super) fn start<C: Cpu>(&mut self, array: &ProcArray, cx: &Context<'_, C>) -> usize {
        let xmax = array.transam.latest_completed.get(&cx.cpu).next();
        (self.xmin, self.xmax, self.is_partial) = (xmax, xmax, false);
        self.running.clear();
        array.proc(cx.id).position.get(&cx.cpu) as usize
    }

    /// Adds the xid `low` of the client at `position`, with its subtransactions. The caller's own
    /// xid only lowers `xmin`.
    #[inline]
    pub(super) fn add(
        &mut self,
        array: &ProcArray,
        cpu: &impl Cpu,
        (position, own): (usize, usize),
        low: u32,
        subxid_status: XidCacheStatus,
    ) {
        let xid = self.xmax.nearest(low);
        self.xmin = self.xmin.min(xid);
        if xid < self.xmax && position != own {
            self.running.push(low);
            self.running.extend(array.subxids_at(cpu, position, subxid_status));
            self.is_partial |= subxid_status.overflowed();
        }
    }
}
