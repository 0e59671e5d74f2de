//! Pruning: taking out of one page the versions that no snapshot can see.
//!
//! Indexes are not consulted, so the first slot of a chain stays, as a redirect or as dead.

use latchlab_cpu::Cpu;

use super::Heap;
use super::page::{HeapPage, MAX_SLOTS, Slot, Slots};
use super::tuple::{HEAP_ONLY, Tuple, XMIN_ABORTED};
use super::visibility::Party;
use crate::buffer::{Exclusive, Hints, Stop};
use crate::error::Result;
use crate::storage::{Block, Page, Xid};
use crate::txn::Snapshot;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Keep,
    /// Keep until the horizon passes this id.
    Pending(Xid),
    /// Updated or deleted for everybody.
    Ended,
    /// Its writer aborted.
    Stillborn,
}

impl Fate {
    fn is_dead(self) -> bool {
        matches!(self, Self::Ended | Self::Stillborn)
    }
}

impl<C: Cpu> Heap<'_, C> {
    /// Prunes a page that a reader found to want it, unless that would gain nothing or mean a wait.
    #[inline(never)]
    pub(super) fn prune_in_passing(
        &self,
        block: Block,
        (oldest, versions): (Xid, usize),
        snapshot: &Snapshot,
    ) -> Result<()> {
        let buffers = &self.backend.buffers;
        if let Some(horizon) = self.horizon_above(oldest, snapshot)
            && !buffers.wal.log.is_crowded(&self.backend.cx().cpu)
            && let Ok(latch) = buffers.pin(self.page_id(block))?.try_exclusive()
            && self
                .wants_pruning(latch.page(), versions)
                .is_some_and(|(oldest, _)| oldest < horizon)
        {
            self.prune(&latch, horizon)?;
        }
        Ok(())
    }

    /// What to give [`prune_in_passing`](Self::prune_in_passing), if a reader that has passed so many
    /// versions of one row should call it.
    #[inline(always)]
    pub(super) fn wants_pruning(&self, page: Page<'_, C>, versions: usize) -> Option<(Xid, usize)> {
        let (page, when) = (HeapPage(page), &self.backend.prunes);
        let wants = || {
            when.overflowed && page.has_overflowed()
                || versions > when.versions_above
                || page.free_bytes() < when.free_bytes_below
        };
        page.prune_xid().filter(|_| wants()).map(|oldest| (oldest, versions))
    }

    pub(super) fn horizon_above(&self, xid: Xid, snapshot: &Snapshot) -> Option<Xid> {
        let early = || self.early_horizon().filter(|&horizon| xid < horizon);
        self.backend.txn.horizon_above(self.backend.cx(), snapshot, xid).or_else(early)
    }

    pub(super) fn prune(&self, latch: &Exclusive<'_, C>, horizon: Xid) -> Result<()> {
        let buffers = &self.backend.buffers;
        let plan = self
            .plan(latch, horizon)
            .map_err(|stop| buffers.explain(self.page_id(latch.block()), stop))?;
        plan.map_or(Ok(()), |(slots, pending)| {
            buffers.modify([latch], |[edit]| slots.store(edit, pending))
        })
    }

    /// The page's new slots and prune id, if either changes.
    fn plan(
        &self,
        latch: &Exclusive<'_, C>,
        horizon: Xid,
    ) -> Result<Option<(Slots, Option<Xid>)>, Stop> {
        let page = HeapPage(latch.page());
        let (mut slots, mut fates) = (Slots::of(&page)?, [Fate::Keep; MAX_SLOTS + 1]);
        let (mut pending, mut any_dead) = (None, false);
        for number in page.slots() {
            let Some(tuple) = page.tuple(number)? else { continue };
            let fate = self.fate(&tuple, horizon, latch.hints())?;
            match fate {
                Fate::Pending(xid) => {
                    pending = Some(pending.map_or(xid, |oldest: Xid| oldest.min(xid)))
                }
                // A live version may still link here, but the link names the writer too.
                Fate::Stillborn if tuple.header().has(HEAP_ONLY) => slots.set(number, Slot::Unused),
                _ => {}
            }
            fates[usize::from(number)] = fate;
            any_dead |= fate.is_dead();
        }
        for root in page.slots().filter(|_| any_dead) {
            let (mut chain, mut removed) = (page.chain(root), false);
            let survivor = loop {
                match chain.advance()? {
                    Some((tuple, _))
                        if fates
                            .get(usize::from(tuple.slot))
                            .is_some_and(|fate| fate.is_dead()) =>
                    {
                        slots.set(tuple.slot, Slot::Unused)
                    }
                    first_live => break first_live.map(|(tuple, _)| tuple.slot),
                }
                removed = true;
            };
            if removed {
                slots.set(root, survivor.map_or(Slot::Dead, Slot::Redirect));
            }
        }
        Ok((any_dead || pending != page.prune_xid()).then_some((slots, pending)))
    }

    /// Every transaction below the horizon has ended, so the proc array need not be asked.
    fn fate(&self, tuple: &Tuple<'_, C>, horizon: Xid, hints: Hints<'_, C>) -> Result<Fate> {
        let header = tuple.header();
        if header.has(XMIN_ABORTED)
            || header.xmin < horizon && !self.has_committed(tuple, Party::xmin(header), hints)?
        {
            return Ok(Fate::Stillborn);
        }
        Ok(match header.ender() {
            Some(xid) if xid >= horizon => Fate::Pending(xid),
            Some(_) if self.has_committed(tuple, Party::xmax(header), hints)? => Fate::Ended,
            _ => Fate::Keep,
        })
    }
}
