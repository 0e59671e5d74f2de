//! What a snapshot holds, however it was taken.

use latchlab_cpu::Cpu;

use super::{Children, Context, Layout, ProcArray};
use crate::storage::{Lsn, Xid};
use crate::txn::Listing;

/// Which transactions had ended at one moment. A client keeps one, and takes it again in place.
#[derive(Default)]
pub struct Snapshot {
    /// All below had ended.
    pub(super) xmin: Xid,
    /// None from here on had.
    pub(super) xmax: Xid,
    /// The low halves of those in between that had not, apart from the client's own.
    running: Vec<u32>,
    /// Some of those are missing from `running`.
    pub(super) is_partial: bool,
    /// The variant's count of ended transactions when this was built, or zero if it never was.
    pub(super) completions: u64,
    /// The horizon, if the variant works it out with each snapshot.
    pub(in crate::txn) horizon: Option<Xid>,
    /// The end of the log just afterwards, if snapshots can grow too old.
    pub(in crate::txn) taken_at: Option<Lsn>,
}

impl Snapshot {
    /// Whether `xid` had yet to end.
    #[inline(always)]
    pub fn lists(&self, xid: Xid) -> Listing {
        if xid < self.xmin {
            Listing::Ended
        } else if xid >= self.xmax || self.running.contains(&xid.low()) {
            Listing::Running
        } else if self.is_partial {
            Listing::LookUp
        } else {
            Listing::Ended
        }
    }

    /// The oldest transaction that had yet to end.
    #[inline(always)]
    pub fn xmin(&self) -> Xid {
        self.xmin
    }

    /// Whether `old_snapshot_threshold` applies to it.
    #[inline(always)]
    pub fn can_grow_old(&self) -> bool {
        self.taken_at.is_some()
    }

    /// Scans the array, under its lock.
    pub(super) fn build<C: Cpu>(
        &mut self,
        layout: &impl Layout,
        array: &ProcArray,
        cx: &Context<'_, C>,
    ) {
        let (cpu, own) = (&cx.cpu, self.start(array, cx));
        self.completions = array.totals.completions.get(cpu);
        layout.each_running(array, cpu, |position, low, children| {
            self.add(array, cpu, (position, own), low, children)
        });
    }

    /// Begins a scan, and returns the caller's own position.
    #[inline(always)]
    pub(super) fn start<C: Cpu>(&mut self, array: &ProcArray, cx: &Context<'_, C>) -> usize {
        let xmax = array.totals.latest_completed.get(&cx.cpu).next();
        (self.xmin, self.xmax, self.is_partial) = (xmax, xmax, false);
        self.running.clear();
        array.proc(cx.id).position.get(&cx.cpu) as usize
    }

    /// Takes in a client that has an id.
    #[inline]
    pub(super) fn add(
        &mut self,
        array: &ProcArray,
        cpu: &impl Cpu,
        (position, own): (usize, usize),
        low: u32,
        children: Children,
    ) {
        let xid = self.xmax.nearest(low);
        self.xmin = self.xmin.min(xid);
        if xid < self.xmax && position != own {
            self.running.push(low);
            self.running.extend(array.children_at(cpu, position, children));
            self.is_partial |= children.overflowed();
        }
    }
}
