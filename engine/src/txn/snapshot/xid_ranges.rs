//! The setting `xid_range`: under `snapshot=csn-ring`, a busy client draws several xids with one
//! atomic update, and keeps the spare ones for its next transactions.
//!
//! A range starts at a multiple of its length. Its part of the CSN ring is then the client's own list
//! of commits, as in LeanStore: whole cache lines, which other clients only read. The xid is the
//! index into that list, so a reader needs no search.
//!
//! A spare xid holds the xmin horizon back as a running one does. So a client that commits seldom
//! draws one xid at a time, and a scan for the horizon takes away spare xids that have grown old.
//! Those are never used.

use std::ops::Range;

use crossbeam_utils::CachePadded;
use latchlab_cpu::Ordering::{AcqRel, Acquire, Release};
use latchlab_cpu::{Arena, Cpu, RegionName, SharedSlice, Word};

use super::TxnConfig;
use crate::storage::Xid;
use crate::sync::ClientId;

/// A client is busy if it uses an xid at least this often.
const BUSY_NS_PER_XID: u64 = 50_000;

#[derive(Default)]
struct SpareXids {
    /// The next spare xid, or zero. Only the owner raises it, and any client may clear it.
    next: Word<u64>,
    end: Word<u64>,
    /// The client counts as busy if it draws again before this time, in nanoseconds.
    busy_until: Word<u64>,
}

/// Draws `count` xids from `next_xid`, and returns the first. The xids that it skips to reach a
/// multiple of `count` are never used.
#[inline(always)]
pub fn draw_range(cpu: &impl Cpu, next_xid: &Word<u64>, count: u64) -> Xid {
    if count == 1 {
        return Xid(next_xid.fetch_add(cpu, 1, AcqRel));
    }
    let mut next = next_xid.get(cpu);
    loop {
        let first = next.next_multiple_of(count);
        match next_xid.compare_exchange(cpu, next, first + count, AcqRel) {
            Ok(()) => return Xid(first),
            Err(found) => next = found,
        }
    }
}

pub struct XidRanges {
    most: u64,
    /// Empty if `most` is 1.
    clients: SharedSlice<CachePadded<SpareXids>>,
}

impl XidRanges {
    pub fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        let label = RegionName::ProcArray.label("spare xids");
        let count = if config.xid_range > 1 { config.clients } else { 0 };
        Self {
            most: config.xid_range,
            clients: arena.per_client(label, count, 1, Default::default),
        }
    }

    /// How far behind the newest xid the spare xids of busy clients may well be.
    pub fn usual_lag(&self) -> u64 {
        2 * self.most * self.clients.len() as u64
    }

    /// Takes the client's next spare xid. `list` must first put it in the proc array.
    #[inline(always)]
    pub fn take(&self, cpu: &impl Cpu, client: ClientId, list: impl FnOnce(Xid)) -> Option<Xid> {
        let spare = self.clients.get(client.index())?;
        let xid = Some(spare.next.get(cpu)).filter(|&xid| xid != 0)?;
        list(Xid(xid));
        let next = if xid + 1 < spare.end.get(cpu) { xid + 1 } else { 0 };
        spare.next.compare_exchange(cpu, xid, next, AcqRel).ok().map(|()| Xid(xid))
    }

    /// How many xids the client should draw now.
    #[inline(always)]
    pub fn wanted(&self, cpu: &impl Cpu, client: ClientId) -> u64 {
        let Some(spare) = self.clients.get(client.index()) else { return 1 };
        let now = cpu.now().as_nanos() as u64;
        let count = if now < spare.busy_until.get(cpu) { self.most } else { 1 };
        spare.busy_until.set(cpu, now + count * BUSY_NS_PER_XID);
        count
    }

    /// Keeps xids that the client has drawn, while its entry in the proc array is still below them.
    #[inline(always)]
    pub fn keep(&self, cpu: &impl Cpu, client: ClientId, xids: Range<u64>) {
        if !xids.is_empty() {
            let spare = &self.clients[client.index()];
            spare.end.set(cpu, xids.end);
            spare.next.store(cpu, xids.start, Release);
        }
    }

    /// Returns the client's lowest spare xid, unless that is below `stale` and can be taken away.
    pub fn lowest(&self, cpu: &impl Cpu, client: ClientId, stale: Xid) -> Option<Xid> {
        let next = &self.clients.get(client.index())?.next;
        let xid = Some(next.load(cpu, Acquire)).filter(|&xid| xid != 0)?;
        (xid >= stale.0 || next.compare_exchange(cpu, xid, 0, AcqRel).is_err()).then_some(Xid(xid))
    }

    pub fn are_used(&self) -> bool {
        self.most > 1
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use latchlab_cpu::Native;

    use super::*;

    #[test]
    fn a_range_shares_no_cache_line_of_the_ring_with_the_xids_around_it() {
        let next_xid = Word::new(3);
        let drawn = [1, 32, 1, 32, 32].map(|count| draw_range(&Native, &next_xid, count).0);
        assert_eq!(drawn, [3, 32, 64, 96, 128]);
    }
}
