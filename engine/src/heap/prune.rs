//! Pruning: removing from one page the tuples that no snapshot can see.
//!
//! Pruning does not touch indexes, so the root line pointer of a HOT chain stays, as a redirect or
//! as dead.

use latchlab_cpu::Cpu;

use super::Heap;
use super::page::{HeapPage, LinePointer, LinePointers, MAX_LINE_POINTERS};
use super::tuple::{HEAP_ONLY, Tuple, XMIN_ABORTED};
use super::visibility::TupleXid;
use crate::buffer::{Exclusive, Hints, Pin, Stop};
use crate::error::Result;
use crate::storage::{Block, Page, Xid};
use crate::txn::Snapshot;

/// What pruning may do with a tuple, after PostgreSQL's `HTSV_Result`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum HtsvResult {
    Live,
    /// This xid has updated or deleted the tuple, and may still be running. The tuple stays until
    /// the xmin horizon passes the xid.
    RecentlyDead(Xid),
    /// The tuple was updated or deleted, and no snapshot can see it.
    Dead,
    /// The transaction that inserted the tuple aborted.
    Aborted,
}

impl HtsvResult {
    fn is_dead(self) -> bool {
        matches!(self, Self::Dead | Self::Aborted)
    }
}

/// What a page's line pointers and prune xid become.
struct PrunePlan {
    pointers: LinePointers,
    new_prune_xid: Option<Xid>,
    /// Whether an aborted tuple is removed from the end of a HOT chain.
    cuts_chains: bool,
}

impl<C: Cpu> Heap<'_, C> {
    /// Prunes a pinned page if it needs pruning, and hands the pin back. `versions` is the length of
    /// the HOT chain that the reader has walked, if any.
    ///
    /// Follows `heap_page_prune_opt` in `access/heap/pruneheap.c`.
    #[doc(alias = "heap_page_prune_opt")]
    #[inline]
    pub(super) fn prune_pinned<'p>(
        &self,
        pin: Pin<'p, C>,
        versions: usize,
        snapshot: &Snapshot,
    ) -> Result<Pin<'p, C>> {
        let wanted = self.wants_pruning(pin.unlocked_page(), versions);
        match wanted.and_then(|(oldest, _)| self.horizon_for_reader(oldest, snapshot)) {
            Some(horizon) => self.prune_if_unlocked(pin, versions, horizon),
            None => Ok(pin),
        }
    }

    /// Prunes a page that a reader without a pin found in need of pruning.
    #[inline(never)]
    pub(super) fn prune_in_passing(
        &self,
        block: Block,
        (oldest, versions): (Xid, usize),
        snapshot: &Snapshot,
    ) -> Result<()> {
        let Some(horizon) = self.horizon_for_reader(oldest, snapshot) else { return Ok(()) };
        self.prune_if_unlocked(self.backend.buffers.pin(self.page_id(block))?, versions, horizon)
            .map(drop)
    }

    /// Returns an xmin horizon above a page's prune xid, unless pruning might wait for WAL space.
    #[inline]
    fn horizon_for_reader(&self, prune_xid: Xid, snapshot: &Snapshot) -> Option<Xid> {
        self.horizon_above(prune_xid, snapshot)
            .filter(|_| !self.backend.buffers.wal.log.is_crowded(&self.backend.cx().cpu))
    }

    /// Prunes a page if its content lock is free, and if the page still needs pruning under that lock.
    fn prune_if_unlocked<'p>(
        &self,
        pin: Pin<'p, C>,
        versions: usize,
        horizon: Xid,
    ) -> Result<Pin<'p, C>> {
        let locked = match pin.try_exclusive() {
            Ok(locked) => locked,
            Err(pin) => return Ok(pin),
        };
        if self.wants_pruning(locked.page(), versions).is_some_and(|(oldest, _)| oldest < horizon) {
            self.prune(&locked, horizon)?;
        }
        Ok(locked.unlock())
    }

    /// Decides whether a reader that has walked `versions` tuples of one HOT chain should prune the
    /// page. If so, returns the argument for [`prune_in_passing`](Self::prune_in_passing).
    #[inline(always)]
    pub(super) fn wants_pruning(&self, page: Page<'_, C>, versions: usize) -> Option<(Xid, usize)> {
        let (page, when) = (HeapPage(page), &self.backend.prunes);
        let wants = || {
            when.overflowed && page.is_marked_full()
                || versions > when.versions_above
                || page.free_bytes() < when.free_bytes_below
        };
        page.prune_xid().filter(|_| wants()).map(|oldest| (oldest, versions))
    }

    /// Returns an xmin horizon above `xid`, if there is one. Old snapshots are ignored if that is
    /// the only way and `old_snapshot_threshold` allows it.
    pub(super) fn horizon_above(&self, xid: Xid, snapshot: &Snapshot) -> Option<Xid> {
        let early = || self.early_horizon().filter(|&horizon| xid < horizon);
        self.backend.txn.horizon_above(self.backend.cx(), snapshot, xid).or_else(early)
    }

    /// Removes the page's tuples that are dead below `horizon`, and compacts the page.
    ///
    /// Follows `heap_page_prune_and_freeze` in `access/heap/pruneheap.c`.
    #[doc(alias = "heap_page_prune_and_freeze")]
    pub(super) fn prune(&self, locked: &Exclusive<'_, C>, horizon: Xid) -> Result<()> {
        let buffers = &self.backend.buffers;
        let plan = self
            .plan_prune(locked, horizon)
            .map_err(|stop| buffers.explain(self.page_id(locked.block()), stop))?;
        plan.map_or(Ok(()), |PrunePlan { pointers, new_prune_xid, cuts_chains }| {
            buffers.modify([locked], |[edit]| {
                if cuts_chains {
                    pointers.unlink_multixacts(edit);
                }
                pointers.store(edit, new_prune_xid)
            })
        })
    }

    /// Works out the page's new line pointers and prune xid. Returns `None` if neither changes.
    ///
    /// Follows `heap_prune_chain` in `access/heap/pruneheap.c`.
    #[doc(alias = "heap_prune_chain")]
    fn plan_prune(
        &self,
        locked: &Exclusive<'_, C>,
        horizon: Xid,
    ) -> Result<Option<PrunePlan>, Stop> {
        let page = HeapPage(locked.page());
        let (mut pointers, mut statuses) =
            (LinePointers::of(&page)?, [HtsvResult::Live; MAX_LINE_POINTERS + 1]);
        let (mut new_prune_xid, mut any_dead, mut cuts_chains) = (None, false, false);
        for number in page.offsets() {
            let Some(tuple) = page.tuple(number)? else { continue };
            let status = self.satisfies_vacuum(&tuple, horizon, locked.hints())?;
            match status {
                HtsvResult::RecentlyDead(xid) => {
                    new_prune_xid = Some(new_prune_xid.map_or(xid, |oldest: Xid| oldest.min(xid)))
                }
                // A live tuple may still link to this line pointer. Reusing it is safe, because a
                // walk of the chain also matches `xmax` with the next `xmin`. A link from a
                // multixact cannot be matched so, and is cut.
                HtsvResult::Aborted if tuple.header().has(HEAP_ONLY) => {
                    pointers.set(number, LinePointer::Unused);
                    cuts_chains = true;
                }
                _ => {}
            }
            statuses[usize::from(number)] = status;
            any_dead |= status.is_dead();
        }
        for root in page.offsets().filter(|_| any_dead) {
            let (mut chain, mut removed) = (page.chain(root), false);
            let survivor = loop {
                match chain.advance()? {
                    Some((tuple, _))
                        if statuses
                            .get(usize::from(tuple.offset))
                            .is_some_and(|status| status.is_dead()) =>
                    {
                        pointers.set(tuple.offset, LinePointer::Unused)
                    }
                    first_live => break first_live.map(|(tuple, _)| tuple.offset),
                }
                removed = true;
            };
            if removed {
                pointers.set(root, survivor.map_or(LinePointer::Dead, LinePointer::Redirect));
            }
        }
        let changes = any_dead || new_prune_xid != page.prune_xid();
        Ok(changes.then_some(PrunePlan { pointers, new_prune_xid, cuts_chains }))
    }

    /// Decides whether a tuple can be removed. Every xid below `horizon` has ended, so the proc
    /// array is not consulted. Lockers keep no tuple alive: those of an updated tuple hold the next
    /// version too.
    ///
    /// Follows `HeapTupleSatisfiesVacuum` in `access/heap/heapam_visibility.c`.
    #[doc(alias = "HeapTupleSatisfiesVacuum")]
    fn satisfies_vacuum(
        &self,
        tuple: &Tuple<'_, C>,
        horizon: Xid,
        hints: Hints<'_, C>,
    ) -> Result<HtsvResult> {
        let header = tuple.header();
        if header.has(XMIN_ABORTED)
            || header.xmin < horizon && !self.has_committed(tuple, TupleXid::xmin(header), hints)?
        {
            return Ok(HtsvResult::Aborted);
        }
        Ok(match self.updater(header)? {
            Some(updater) if updater.xid >= horizon => HtsvResult::RecentlyDead(updater.xid),
            Some(updater) if self.has_committed(tuple, updater, hints)? => HtsvResult::Dead,
            _ => HtsvResult::Live,
        })
    }
}
