//! `old_snapshot_threshold`: PostgreSQL 9.6 to 16. Logged tables are pruned as if snapshots older
//! than the threshold did not exist, and those snapshots fail with "snapshot too old".
//!
//! Each snapshot takes three spinlocks, two of them on one cache line, and then perhaps the lock of
//! the time map, which maps minutes to `xmin`s. That is PostgreSQL's cost, and it is kept.
//!
//! PostgreSQL's wrong query results are not kept. PostgreSQL tested only some page visits, and
//! against a time. Here every visit is tested, against the same xid that pruning uses, so an old
//! snapshot gets either the right rows or the error. A threshold of 0 prunes with the `xmin` of
//! five seconds ago, not the latest `xmin`.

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

/// The age that a snapshot may reach under a threshold of 0.
const GRACE: Duration = Duration::from_secs(5);

mechanism! { $
    /// The setting `old_snapshot_map`.
    choice TimeMapKind, forward with_variant {
        every_snapshot::EverySnapshot,
        once_a_minute::OnceAMinute,
    }
}

/// Decides which snapshots lock and update the time map.
trait TimeMapVariant: Copy {
    /// Whether a snapshot taken in the minute `now` updates the time map. `mapped` is the minute of
    /// the last update, and the caller holds its spinlock.
    fn is_due(self, cpu: &impl Cpu, mapped: &Word<Minute>, now: Minute) -> bool;
}

/// The settings of `old_snapshot_threshold`.
#[derive(Clone, Copy)]
pub struct OldSnapshotConfig {
    pub minutes: u32,
    pub map: TimeMapKind,
}

/// The highest `xmin` of any snapshot, and the minute in which the time map was last updated.
#[derive(Default)]
#[repr(C)]
struct LatestXmin {
    xmin: Word<Xid>,
    mapped: Word<Minute>,
}

/// The state of the last computation of the threshold xid.
#[derive(Default)]
#[repr(C)]
struct Threshold {
    /// The threshold xid need not be computed again until this time, in microseconds.
    until: Word<u64>,
    /// Under a threshold of 0, which has no time map: the `xmin` that will be old enough at
    /// `until`.
    next: Word<Xid>,
}

/// PostgreSQL's `OldSnapshotControlData`. As there, the spinlocks are not padded apart.
#[derive(Default)]
#[repr(C)]
struct OldSnapshotControl {
    /// The latest time that any client has read, in microseconds.
    current: SpinLock<Word<u64>>,
    latest: SpinLock<LatestXmin>,
    threshold: SpinLock<Threshold>,
}

/// The shared state of `old_snapshot_threshold`.
pub struct OldSnapshots {
    variant: TimeMapKind,
    control: Shared<OldSnapshotControl>,
    map: Option<TimeMap>,
    /// The threshold xid: a snapshot with a lower `xmin` may have lost tuples. It only rises, under
    /// the threshold's spinlock, and has its own cache line because every page visit reads it.
    threshold_xid: Shared<Word<Xid>>,
}

impl OldSnapshots {
    pub fn new(arena: &mut Arena, limit: OldSnapshotConfig) -> Self {
        let control = RegionName::ProcArray.label("old snapshot control");
        let spinlocks = fields!(OldSnapshotControl {
            current as "SpinLock:OldSnapshotCurrent",
            latest as "SpinLock:OldSnapshotLatestXmin",
            threshold as "SpinLock:OldSnapshotThreshold",
        });
        Self {
            variant: limit.map,
            control: arena.one(control.unrelated_fields(spinlocks), OldSnapshotControl::default),
            map: (limit.minutes > 0).then(|| TimeMap::new(arena, limit.minutes)),
            threshold_xid: arena
                .one(RegionName::ProcArray.label("old snapshot cut-off"), Word::default),
        }
    }

    /// The current time, which never goes back, whichever client asks.
    fn now<C: Cpu>(&self, cx: &Context<'_, C>) -> Duration {
        let now = cx.cpu.now().as_micros() as u64;
        let current = self.control.current.lock(cx, LockName::OldSnapshotCurrent);
        Duration::from_micros(current.modify(&cx.cpu, |latest| latest.max(now)))
    }

    /// Records the current WAL insert LSN in a new snapshot, and the snapshot's `xmin` in the time
    /// map. Returns false if the snapshot is too old already.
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
            |_| with_variant!(self.variant, variant => variant.is_due(cpu, &latest.mapped, minute)),
        );
        drop(latest);
        if let Some(map) = map {
            map.record(cx, minute, snapshot.xmin());
        }
        !self.has_passed(cpu, snapshot)
    }

    /// Whether the threshold xid has passed the snapshot's `xmin`.
    #[inline]
    pub fn has_passed(&self, cpu: &impl Cpu, snapshot: &Snapshot) -> bool {
        snapshot.xmin() < self.threshold_xid.load(cpu, Acquire)
    }

    /// Returns the threshold xid: the `xmin` of a snapshot as old as the threshold. The xid is
    /// published before it is returned, so an older snapshot can tell before any of its tuples is
    /// pruned.
    pub fn threshold_xid<C: Cpu>(&self, cx: &Context<'_, C>) -> Option<Xid> {
        let (cpu, now) = (&cx.cpu, self.now(cx));
        let latest = self.control.latest.lock(cx, LockName::OldSnapshotLatestXmin).xmin.get(cpu);
        let lock = || self.control.threshold.lock(cx, LockName::OldSnapshotThreshold);
        let is_stale = |threshold: &Threshold| now.as_micros() as u64 >= threshold.until.get(cpu);
        if is_stale(&lock()) {
            let mapped = self.map.as_ref().map(|map| map.old_xmin(cx, now));
            let threshold = lock();
            if is_stale(&threshold) {
                let (xmin, until) = match mapped {
                    Some(xmin) => (xmin, Minute::ending_after(now).end()),
                    None => (threshold.next.get(cpu), now + GRACE),
                };
                threshold.next.set(cpu, latest);
                threshold.until.set(cpu, until.as_micros() as u64);
                self.threshold_xid.store(cpu, self.threshold_xid.get(cpu).max(xmin), Release);
            }
        }
        Some(self.threshold_xid.load(cpu, Acquire)).filter(|&xid| xid != Xid::NONE)
    }
}
