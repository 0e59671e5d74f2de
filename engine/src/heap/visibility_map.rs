//! The visibility map: one bit for each heap page, set while every snapshot sees all of the page's
//! tuples. Vacuum skips those pages.
//!
//! A heap page carries a copy of its bit, PostgreSQL's `PD_ALL_VISIBLE`, so that only the first
//! change of the page visits the map. Any change of the page clears that flag.
//!
//! The map has no file of its own. Its pages are those of the free space map from block 1 on, in the
//! words that the free space map leaves unused. So the map is not WAL-logged, and a crash empties it.
//! A run under `visibility_map=off` leaves bits set that should be clear, so vacuum trusts the map only
//! after it has read the whole heap once since the database was opened.

use latchlab_cpu::Cpu;

use super::Heap;
use super::free_space::FIRST_UNUSED_WORD;
use super::page::{HeapPage, LinePointer};
use super::tuple::{XMAX_ABORTED, XMIN_COMMITTED};
use crate::buffer::{Exclusive, Pin, Ring};
use crate::error::Result;
use crate::storage::{Block, PAGE_WORDS, PageId, Xid};

const BLOCKS_PER_MAP_PAGE: u32 = (PAGE_WORDS - FIRST_UNUSED_WORD) as u32 * u64::BITS;

/// Where a heap page's bit lies.
#[derive(Clone, Copy)]
struct MapBit {
    block: Block,
    word: usize,
    mask: u64,
}

impl MapBit {
    /// Block 0 is passed over, because every search for free space locks it.
    fn of(heap_block: Block) -> Self {
        let bit = heap_block.0 % BLOCKS_PER_MAP_PAGE;
        Self {
            block: Block(1 + heap_block.0 / BLOCKS_PER_MAP_PAGE),
            word: FIRST_UNUSED_WORD + (bit / u64::BITS) as usize,
            mask: 1 << (bit % u64::BITS),
        }
    }
}

/// Whether every snapshot sees all of a page's tuples, and vacuum has nothing to do there.
///
/// Follows `heap_page_is_all_visible` in `access/heap/vacuumlazy.c`.
#[doc(alias = "heap_page_is_all_visible")]
fn has_only_visible_tuples<C: Cpu>(page: &HeapPage<'_, C>, horizon: Xid) -> bool {
    let is_visible = |offset| match page.tuple(offset) {
        Ok(Some(tuple)) => {
            let header = tuple.header();
            let xmax = header.xmax();
            // A running locker may be an update that is looking for room on another page.
            let has_no_holder = xmax.is_none()
                || header.has(XMAX_ABORTED)
                || xmax.is_lock_only() && xmax.multixact().is_none() && xmax.xid() < horizon;
            header.has(XMIN_COMMITTED) && header.xmin < horizon && has_no_holder
        }
        Ok(None) => page.line_pointer(offset) != LinePointer::Dead,
        Err(_) => false,
    };
    !page.0.is_new() && page.prune_xid().is_none() && page.offsets().all(is_visible)
}

impl<'a, C: Cpu> Heap<'a, C> {
    /// Pins the map page that holds `bit`, if the map is that long.
    ///
    /// Follows `visibilitymap_pin` in `access/heap/visibilitymap.c`.
    #[doc(alias = "visibilitymap_pin")]
    fn pin_map_page(&self, bit: MapBit) -> Result<Option<Pin<'a, C>>> {
        let (backend, file) = (self.backend, self.files.free_space);
        let exists = bit.block.0 < backend.blocks(file)?;
        exists.then(|| backend.buffers.pin(PageId::new(file, bit.block))).transpose()
    }

    /// Sets or clears the bit of a locked heap page, under the map page's exclusive content lock.
    fn store_bit(&self, heap_page: &Exclusive<'_, C>, is_set: bool) -> Result<()> {
        let bit = MapBit::of(heap_page.block());
        let Some(map) = self.pin_map_page(bit)?.map(Pin::exclusive) else { return Ok(()) };
        let word = map.page().word(bit.word);
        if (word & bit.mask != 0) == is_set {
            return Ok(());
        }
        self.backend.buffers.modify([&map], |[edit]| edit.set(bit.word, word ^ bit.mask))
    }

    #[inline(always)]
    fn is_flagged(&self, locked: &Exclusive<'_, C>) -> bool {
        self.backend.has_visibility_map && locked.page().is_all_visible()
    }

    /// Clears a page's bit, before a tuple on the page is inserted, updated or deleted.
    ///
    /// Follows `visibilitymap_clear` in `access/heap/visibilitymap.c`.
    #[doc(alias = "visibilitymap_clear")]
    #[inline(always)]
    pub(super) fn clear_all_visible(&self, locked: &Exclusive<'_, C>) -> Result<()> {
        if self.is_flagged(locked) { self.store_bit(locked, false) } else { Ok(()) }
    }

    /// Runs `lock_row`, which changes a page but hides no tuple, and keeps the page's flag. The bit is
    /// cleared all the same. It also stands for PostgreSQL's all-frozen bit, as vacuum must visit a
    /// page on which a row was locked.
    #[inline(always)]
    pub(super) fn keeping_all_visible<T>(
        &self,
        locked: &Exclusive<'_, C>,
        lock_row: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let is_flagged = self.is_flagged(locked);
        if is_flagged {
            self.store_bit(locked, false)?;
        }
        let value = lock_row()?;
        if is_flagged {
            locked.page().set_all_visible();
        }
        Ok(value)
    }

    /// Makes a page's bit say whether all its tuples were committed before `horizon` and still live.
    ///
    /// Follows `visibilitymap_set` in `access/heap/visibilitymap.c`.
    #[doc(alias = "visibilitymap_set")]
    pub fn update_all_visible(
        &self,
        block: Block,
        horizon: Xid,
        ring: Option<&Ring>,
    ) -> Result<()> {
        // The extension lock cannot be taken under a heap page's content lock.
        self.free_space().extend_to(MapBit::of(block).block)?;
        let buffers = &self.backend.buffers;
        let locked = buffers.pin_through(self.page_id(block), ring)?.exclusive();
        let is_all_visible = has_only_visible_tuples(&HeapPage(locked.page()), horizon);
        if is_all_visible && !locked.page().is_all_visible() {
            // An empty change makes the page dirty, so that eviction cannot lose the flag.
            buffers.modify([&locked], |_| ())?;
            locked.page().set_all_visible();
        }
        self.store_bit(&locked, is_all_visible)
    }

    /// Whether a page's bit is set.
    ///
    /// Follows `visibilitymap_get_status` in `access/heap/visibilitymap.c`.
    #[doc(alias = "visibilitymap_get_status")]
    pub fn is_all_visible(&self, block: Block) -> Result<bool> {
        let bit = MapBit::of(block);
        Ok(self
            .pin_map_page(bit)?
            .is_some_and(|map| map.unlocked_page().word(bit.word) & bit.mask != 0))
    }
}
