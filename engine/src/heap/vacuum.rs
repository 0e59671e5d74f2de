//! Vacuum's two passes over a heap page. Between the passes, vacuum removes the index entries that
//! point to the page's dead line pointers.

use latchlab_cpu::Cpu;

use super::Heap;
use super::page::{HeapPage, LinePointer, LinePointers};
use super::tuple::XMIN_COMMITTED;
use crate::buffer::Ring;
use crate::error::Result;
use crate::storage::{Block, RowId, Xid};

/// Whether pruning the page could neither remove a tuple nor set a hint bit.
fn is_settled<C: Cpu>(page: &HeapPage<'_, C>) -> bool {
    page.prune_xid().is_none()
        && page.offsets().all(|offset| {
            page.tuple(offset)
                .is_ok_and(|tuple| tuple.is_none_or(|tuple| tuple.header().has(XMIN_COMMITTED)))
        })
}

impl<C: Cpu> Heap<'_, C> {
    /// Prunes a page, adds its dead line pointers to `dead`, and records its free space. Returns
    /// how many tuples the page still has.
    ///
    /// Follows `lazy_scan_prune` in `access/heap/vacuumlazy.c`.
    #[doc(alias = "lazy_scan_prune")]
    pub fn collect_dead(
        &self,
        block: Block,
        horizon: Xid,
        ring: &Ring,
        dead: &mut Vec<RowId>,
    ) -> Result<usize> {
        let mut pin = self.backend.buffers.pin_through(self.page_id(block), Some(ring))?;
        if !pin.shared(|page, _| is_settled(&HeapPage(page))) {
            let locked = pin.exclusive();
            self.prune(&locked, horizon)?;
            pin = locked.unlock();
        }
        let (tuples, free) = pin.shared(|page, _| {
            let page = HeapPage(page);
            let pointers = || page.offsets().map(|number| (number, page.line_pointer(number)));
            dead.extend(
                pointers()
                    .filter(|&(_, pointer)| pointer == LinePointer::Dead)
                    .map(|(number, _)| RowId::new(block, number)),
            );
            (
                pointers()
                    .filter(|(_, pointer)| matches!(pointer, LinePointer::Normal { .. }))
                    .count(),
                page.free_bytes(),
            )
        });
        drop(pin);
        self.free_space().record(block, free).map(|()| tuples)
    }

    /// Marks dead line pointers of one page as unused. No index entry may point to them any more.
    ///
    /// Follows `lazy_vacuum_heap_page` in `access/heap/vacuumlazy.c`.
    #[doc(alias = "lazy_vacuum_heap_page")]
    pub fn free_dead(&self, dead: &[RowId], ring: &Ring) -> Result<()> {
        let Some(block) = dead.first().map(|id| id.block()) else { return Ok(()) };
        let buffers = &self.backend.buffers;
        let locked = buffers.pin_through(self.page_id(block), Some(ring))?.exclusive();
        let page = HeapPage(locked.page());
        let mut pointers = LinePointers::of(&page)
            .map_err(|damage| buffers.explain(self.page_id(block), damage))?;
        dead.iter().for_each(|id| pointers.set(id.slot(), LinePointer::Unused));
        buffers.modify([&locked], |[edit]| pointers.store(edit, page.prune_xid()))?;
        let free = page.free_bytes();
        drop(locked);
        self.free_space().record(block, free)
    }

    /// Updates the free space map's upper levels, so that searches find the space that has been
    /// recorded for the first `blocks` pages.
    pub fn publish_free_space(&self, blocks: u32) -> Result<()> {
        self.free_space().summarise(0..blocks)
    }
}
