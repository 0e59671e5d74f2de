//! `pruning=recycle`: our own design. An update writes its new tuple over a dead one, and moves
//! nothing.
//!
//! Each page names one updated tuple as its spare. If the spare tuple is dead, has the new tuple's
//! length and is the oldest in its HOT chain, the next update overwrites it, and names the tuple
//! that it has just updated as the next spare. A page whose updates are far enough apart then keeps
//! one dead tuple, and is never compacted.
//!
//! The whole page is pruned only by an update that finds no room, or by a reader of a long HOT
//! chain.

use latchlab_cpu::Cpu;

use super::{Exclusive, Heap, PruneWhen, PruningVariant, Result, Snapshot, Spare, UpdateRoom};
use crate::buffer::Stop;
use crate::heap::page::{HeapPage, LinePointer, tuple_bytes};
use crate::heap::tuple::{HEAP_ONLY, HOT_UPDATED};
use crate::mechanism::Variant;

const LONGEST_CHAIN: usize = 8;

#[derive(Clone, Copy)]
pub struct Recycle;

impl Variant for Recycle {
    const NAME: &'static str = "recycle";
    const SUMMARY: &'static str = "an update takes the room of a dead version on its page";
}

impl PruningVariant for Recycle {
    fn when_reading(self) -> PruneWhen {
        PruneWhen { overflowed: false, free_bytes_below: 0, versions_above: LONGEST_CHAIN }
    }

    #[inline(never)]
    fn make_room<C: Cpu>(
        self,
        heap: &Heap<'_, C>,
        locked: &Exclusive<'_, C>,
        words: usize,
        snapshot: &Snapshot,
    ) -> Result<UpdateRoom> {
        let room = examine_spare(heap, locked, words, snapshot)
            .map_err(|stop| heap.backend.buffers.explain(heap.page_id(locked.block()), stop))?;
        let page = HeapPage(locked.page());
        if room.spare.is_none()
            && page.free_bytes() < tuple_bytes(words)
            && let Some(horizon) =
                page.prune_xid().and_then(|oldest| heap.horizon_above(oldest, snapshot))
        {
            heap.prune(locked, horizon)?;
            return Ok(UpdateRoom { spare: None, offers_spare: true });
        }
        Ok(room)
    }
}

/// Decides whether the update can overwrite the page's spare tuple. A spare tuple that is not yet
/// below the xmin horizon stays the spare, because any later candidate would be younger still.
fn examine_spare<C: Cpu>(
    heap: &Heap<'_, C>,
    locked: &Exclusive<'_, C>,
    words: usize,
    snapshot: &Snapshot,
) -> Result<UpdateRoom, Stop> {
    const USELESS: UpdateRoom = UpdateRoom { spare: None, offers_spare: true };
    let page = HeapPage(locked.page());
    let Some(tuple) = page.spare()?.filter(|tuple| tuple.row_span().1 == words) else {
        return Ok(USELESS);
    };
    let header = tuple.header();
    let Some(updater) = heap.updater(header)? else { return Ok(USELESS) };
    if heap.backend.txn.horizon_above(heap.backend.cx(), snapshot, updater.xid).is_none() {
        return Ok(UpdateRoom::default());
    }
    if !heap.has_committed(&tuple, updater, locked.hints())? {
        return Ok(USELESS);
    }
    let root = match header.has(HEAP_ONLY) {
        true => page.redirect_to(tuple.offset),
        false => page.has_room_for_line_pointer().then_some(tuple.offset),
    };
    let successor = header.next().filter(|_| header.has(HOT_UPDATED));
    let without = successor.map_or(LinePointer::Dead, |next| LinePointer::Redirect(next.slot()));
    let spare = root.map(|root| Spare {
        offset: tuple.offset,
        start: tuple.start as u16,
        root: (root, without),
    });
    Ok(UpdateRoom { spare, ..USELESS })
}
