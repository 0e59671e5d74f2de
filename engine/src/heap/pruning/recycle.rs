//! `pruning=recycle`: ours. An update writes its version over one that is dead, and moves nothing.
//!
//! Each page names one ended version. If that is dead, as long as the new one and first in its
//! chain, the next update takes its room and names its own predecessor. A page that is updated at
//! leisure then keeps one dead version, and is never compacted.
//!
//! The whole page is pruned only by an update that finds no room, or a reader of a long chain.

use latchlab_cpu::Cpu;

use super::{Exclusive, Heap, Policy, PruneWhen, Result, Room, Snapshot, Spare};
use crate::buffer::Stop;
use crate::heap::page::{HeapPage, Slot, tuple_bytes};
use crate::heap::tuple::{HEAP_ONLY, HOT_UPDATED};
use crate::heap::visibility::Party;
use crate::mechanism::Variant;

const LONGEST_CHAIN: usize = 8;

#[derive(Clone, Copy)]
pub struct Recycle;

impl Variant for Recycle {
    const NAME: &'static str = "recycle";
    const SUMMARY: &'static str = "an update takes the room of a dead version on its page";
}

impl Policy for Recycle {
    fn when_reading(self) -> PruneWhen {
        PruneWhen { overflowed: false, free_bytes_below: 0, versions_above: LONGEST_CHAIN }
    }

    #[inline(never)]
    fn make_room<C: Cpu>(
        self,
        heap: &Heap<'_, C>,
        latch: &Exclusive<'_, C>,
        words: usize,
        snapshot: &Snapshot,
    ) -> Result<Room> {
        let room = examine_spare(heap, latch, words, snapshot)
            .map_err(|stop| heap.backend.buffers.explain(heap.page_id(latch.block()), stop))?;
        let page = HeapPage(latch.page());
        if room.spare.is_none()
            && page.free_bytes() < tuple_bytes(words)
            && let Some(horizon) =
                page.prune_xid().and_then(|oldest| heap.horizon_above(oldest, snapshot))
        {
            heap.prune(latch, horizon)?;
            return Ok(Room { spare: None, offers_spare: true });
        }
        Ok(room)
    }
}

/// A version that is only too young keeps its place, since any later one is younger still.
fn examine_spare<C: Cpu>(
    heap: &Heap<'_, C>,
    latch: &Exclusive<'_, C>,
    words: usize,
    snapshot: &Snapshot,
) -> Result<Room, Stop> {
    const USELESS: Room = Room { spare: None, offers_spare: true };
    let page = HeapPage(latch.page());
    let Some(tuple) = page.spare()?.filter(|tuple| tuple.row_span().1 == words) else {
        return Ok(USELESS);
    };
    let header = tuple.header();
    let Some(ender) = header.ender() else { return Ok(USELESS) };
    if heap.backend.txn.horizon_above(heap.backend.cx(), snapshot, ender).is_none() {
        return Ok(Room::default());
    }
    if !heap.has_committed(&tuple, Party::xmax(header), latch.hints())? {
        return Ok(USELESS);
    }
    let root = match header.has(HEAP_ONLY) {
        true => page.redirect_to(tuple.slot),
        false => page.has_room_for_slot().then_some(tuple.slot),
    };
    let successor = header.next().filter(|_| header.has(HOT_UPDATED));
    let without = successor.map_or(Slot::Dead, |next| Slot::Redirect(next.slot()));
    let spare = root.map(|root| Spare {
        slot: tuple.slot,
        start: tuple.start as u16,
        root: (root, without),
    });
    Ok(Room { spare, ..USELESS })
}
