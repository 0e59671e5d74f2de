//! `old_snapshot_threshold`: PostgreSQL 9.6 to 16. Logged tables are pruned as if snapshots older
//! than the threshold did not exist, and those fail with "snapshot too old".
//!
//! Each snapshot takes three spinlocks, two of them on one cache line, and then perhaps the lock of
//! a map from minutes to `xmin`s. That is PostgreSQL's cost, and it is kept.
//!
//! Its wrong answers are not. PostgreSQL tested only some page visits, against a time. Here every
//! visit is tested, against the very id that pruners use, so an old snapshot gets the right rows or
//! the error. A threshold of 0 prunes with the `xmin` of five seconds ago, not the latest.

mod every_snapshot;
mod once_a_minute;
mod time_map;

use std::time::Duration;

use latchlab_cpu::Ordering::{Acquire, Release};
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, Word, fields};

use super::Snapshot;
use crate::mechanism::mechanism;
use crate::storage::Xid;
use crate::sync::{Context, LockName, SpinLock};
use crate::wal::Log;
use time_map::{Minute, TimeMap};

/// The age that a threshold of 0 allows.
const GRACE: Duration = Duration::from_secs(5);

mechanism! { $
    /// The setting `old_snapshot_map`.
    choice MapKind, forward with_policy {
        every_snapshot::EverySnapshot,
        once_a_minute::OnceAMinute,
    }
}

trait Policy: Copy {
    /// Whether this snapshot updates the map. `mapped` is under the lock of the latest `xmin`.
    fn is_due(self, cpu: &impl Cpu, mapped: &Word<Minute>, now: Minute) -> bool;
}

#[derive(Clone, Copy)]
pub struct AgeLimit {
    pub minutes: u32,
    pub map: MapKind,
}

#[derive(Default)]
#[repr(C)]
struct Latest {
    xmin: Word<Xid>,
    mapped: Word<Minute>,
}

/// What pruners last worked out.
#[derive(Default)]
#[repr(C)]
struct CutOff {
    /// It stands until this time, in microseconds.
    until: Word<u64>,
    /// With no map, the `xmin` that will be old enough by then.
    next: Word<Xid>,
}

/// Unpadded, as in PostgreSQL.
#[derive(Default)]
#[repr(C)]
struct Control {
    /// The latest time that any client has read, in microseconds.
    current: SpinLock<Word<u64>>,
    latest: SpinLock<Latest>,
    cut_off: SpinLock<CutOff>,
}

pub struct Ages {
    policy: MapKind,
    control: Shared<Control>,
    map: Option<TimeMap>,
    /// Snapshots with a lower `xmin` may have lost rows. It only rises, under the cut-off's lock,
    /// and has a line of its own because every page visit reads it.
    pruned_to: Shared<Word<Xid>>,
}

impl Ages {
    pub fn new(arena: &mut Arena, limit: AgeLimit) -> Self {
        Self {
            policy: limit.map,
            control: arena.one(RegionName::ProcArray.label("old snapshot control").unrelated_fields(fields!(Control { current as "SpinLock:OldSnapshotCurrent", latest as "SpinLock:OldSnapshotLatestXmin", cut_off as "SpinLock:OldSnapshotThreshold" })), Control::default),
            map: (limit.minutes > 0).then(|| TimeMap::new(arena, limit.minutes)),
            pruned_to: arena.one(RegionName::ProcArray.label("old snapshot cut-off"), Word::default),
        }
    }

    /// A time that never goes back, whichever client asks.
    fn now<C: Cpu>(&self, cx: &Context<'_, C>) -> Duration {
        let now = cx.cpu.now().as_micros() as u64;
        let current = self.control.current.lock(cx, LockName::OldSnapshotCurrent);
        Duration::from_micros(current.modify(&cx.cpu, |latest| latest.max(now)))
    }

    /// Notes a snapshot that has just been taken. Returns false if it is too old already.
    pub fn stamp<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        log: Log<'_>,
        snapshot: &mut Snapshot,
    ) -> bool {
        let cpu = &cx.cpu;
        snapshot.taken_at = Some(log.inserted(cx));
        let minute = Minute::ending_after(self.now(cx));
        let latest = self.control.latest.lock(cx, LockName::OldSnapshotLatestXmin);
        if latest.xmin.get(cpu) < snapshot.xmin() {
            latest.xmin.set(cpu, snapshot.xmin());
        }
        let map = self.map.as_ref().filter(
            |_| with_policy!(self.policy, policy => policy.is_due(cpu, &latest.mapped, minute)),
        );
        drop(latest);
        if let Some(map) = map {
            map.record(cx, minute, snapshot.xmin());
        }
        !self.has_passed(cpu, snapshot)
    }

    #[inline]
    pub fn has_passed(&self, cpu: &impl Cpu, snapshot: &Snapshot) -> bool {
        snapshot.xmin() < self.pruned_to.load(cpu, Acquire)
    }

    /// The `xmin` of a snapshot as old as the threshold. It is published before it is returned.
    pub fn cut_off<C: Cpu>(&self, cx: &Context<'_, C>) -> Option<Xid> {
        let (cpu, now) = (&cx.cpu, self.now(cx));
        let latest = self.control.latest.lock(cx, LockName::OldSnapshotLatestXmin).xmin.get(cpu);
        let lock = || self.control.cut_off.lock(cx, LockName::OldSnapshotThreshold);
        let is_stale = |cut_off: &CutOff| now.as_micros() as u64 >= cut_off.until.get(cpu);
        if is_stale(&lock()) {
            let mapped = self.map.as_ref().map(|map| map.old_xmin(cx, now));
            let cut_off = lock();
            if is_stale(&cut_off) {
                let (xmin, until) = match mapped {
                    Some(xmin) => (xmin, Minute::ending_after(now).end()),
                    None => (cut_off.next.get(cpu), now + GRACE),
                };
                cut_off.next.set(cpu, latest);
                cut_off.until.set(cpu, until.as_micros() as u64);
                self.pruned_to.store(cpu, self.pruned_to.get(cpu).max(xmin), Release);
            }
        }
        Some(self.pruned_to.load(cpu, Acquire)).filter(|&xid| xid != Xid::NONE)
    }
}
