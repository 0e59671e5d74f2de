//! A ring with an `xmin` for each minute: that of a snapshot taken before the minute ended.

use std::time::Duration;

use latchlab_cpu::{Arena, Cpu, RegionName, Shared, SharedSlice, Word, packed_newtype};

use crate::storage::Xid;
use crate::sync::{Context, LockName, LwLock, Mode};

/// Entries beyond the threshold, as in PostgreSQL.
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
    /// Guards the newest minute that has an entry, and the entries.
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

    pub fn record<C: Cpu>(&self, cx: &Context<'_, C>, minute: Minute, xmin: Xid) {
        let (cpu, newest) = (&cx.cpu, self.lock.acquire(cx, Mode::Exclusive));
        let Minute(last) = newest.get(cpu);
        let known = self.entry(last).get(cpu);
        if minute.0 > last {
            // Minutes without a snapshot repeat the last that had one.
            let skipped = (last + 1..minute.0).rev().take(self.xmins.len());
            skipped.for_each(|minute| self.entry(minute).set(cpu, known));
            newest.set(cpu, minute);
        }
        if minute.0 > last || xmin > known {
            self.entry(minute.0.max(last)).set(cpu, xmin.max(known));
        }
    }

    /// The `xmin` of a snapshot taken at least the threshold before `now`, or none.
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
