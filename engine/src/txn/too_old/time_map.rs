//! The time map: a ring that holds, for each minute, the `xmin` of a snapshot taken before that
//! minute ended.

use std::time::Duration;

use latchlab_cpu::{Arena, Cpu, RegionName, Shared, SharedSlice, Word, packed_newtype};

use crate::storage::Xid;
use crate::sync::{Context, LockName, LwLock, Mode};

/// How many entries the ring has beyond the threshold's minutes, as in PostgreSQL.
const SPARE: usize = 10;

/// A minute of the clock, numbered by its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Minute(u64);
packed_newtype!(Minute, u64);

impl Minute {
    pub fn ending_after(time: Duration) -> Self {
        Self(time.as_secs() / 60 + 1)
    }

    pub fn end(self) -> Duration {
        Duration::from_secs(self.0 * 60)
    }
}

pub struct TimeMap {
    threshold: u64,
    /// Protects `xmins`, and holds the newest minute that has an entry.
    lock: Shared<LwLock<Word<Minute>>>,
    xmins: SharedSlice<Word<Xid>>,
}

impl TimeMap {
    pub fn new(arena: &mut Arena, minutes: u32) -> Self {
        Self {
            threshold: minutes.into(),
            lock: arena
                .one(RegionName::ProcArray.label(LockName::OldSnapshotTimeMap.as_str()), || {
                    LwLock::new(LockName::OldSnapshotTimeMap, Word::default())
                }),
            xmins: arena.defaults(
                RegionName::ProcArray.label("old snapshot time map"),
                minutes as usize + SPARE,
            ),
        }
    }

    fn entry(&self, minute: u64) -> &Word<Xid> {
        &self.xmins[(minute % self.xmins.len() as u64) as usize]
    }

    /// Notes that a snapshot with this `xmin` was taken during `minute`.
    pub fn record<C: Cpu>(&self, cx: &Context<'_, C>, minute: Minute, xmin: Xid) {
        let (cpu, newest) = (&cx.cpu, self.lock.acquire(cx, Mode::Exclusive));
        let Minute(last) = newest.get(cpu);
        let known = self.entry(last).get(cpu);
        if minute.0 > last {
            // A minute without a snapshot gets the `xmin` of the last minute that had one.
            let skipped = (last + 1..minute.0).rev().take(self.xmins.len());
            skipped.for_each(|minute| self.entry(minute).set(cpu, known));
            newest.set(cpu, minute);
        }
        if minute.0 > last || xmin > known {
            self.entry(minute.0.max(last)).set(cpu, xmin.max(known));
        }
    }

    /// The `xmin` of a snapshot taken at least the threshold before `now`, or `Xid::NONE` if the
    /// map has none.
    pub fn old_xmin<C: Cpu>(&self, cx: &Context<'_, C>, now: Duration) -> Xid {
        let newest = self.lock.acquire(cx, Mode::Shared);
        let Minute(last) = newest.get(&cx.cpu);
        let wanted =
            (now.as_secs() / 60).checked_sub(self.threshold).map(|minute| minute.min(last));
        wanted
            .filter(|minute| last - minute < self.xmins.len() as u64)
            .map_or(Xid::NONE, |minute| self.entry(minute).get(&cx.cpu))
    }
}
