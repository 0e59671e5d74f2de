//! The free space map: one byte for each heap page, which holds the page's category, its free space
//! in steps of 32 bytes.
//!
//! As in PostgreSQL, the map is three levels of ordinary pages, laid out depth first. Recording a
//! heap page's space changes only the bottom level. A search lowers an upper entry when the page
//! below has less than the entry promised. Within a map page, the bytes form a tree of maxima, with
//! eight children to a word.

use std::ops::Range;

use latchlab_cpu::Cpu;

use super::Heap;
use super::page::EMPTY_PAGE_SPACE;
use crate::buffer::{Exclusive, PageEdit};
use crate::error::Result;
use crate::storage::{Block, Damage, Page, PageId};

const CATEGORY_BYTES: usize = 32;
const FANOUT: u32 = 4096;
const TOP_LEVEL: u32 = 2;
/// The word that says where the next search starts, as `fp_next_slot`. It spreads inserters over
/// heap pages.
const NEXT_ENTRY_WORD: usize = 2;
/// The first word of each tier of the tree, from the 4096 entries up to the 8 that cover all.
const TIERS: [usize; 4] = [88, 24, 16, 8];
/// The words of a page from this one on belong to the visibility map.
pub const FIRST_UNUSED_WORD: usize = TIERS[0] + FANOUT as usize / 8;

fn category(free_bytes: usize) -> u8 {
    (free_bytes / CATEGORY_BYTES).min(u8::MAX.into()) as u8
}

fn category_needed(bytes: usize) -> u8 {
    category(bytes.next_multiple_of(CATEGORY_BYTES)).max(1)
}

fn largest(word: u64) -> u8 {
    word.to_le_bytes().into_iter().fold(0, u8::max)
}

/// The level and number of a page of the map, as PostgreSQL's `FSMAddress`.
#[derive(Clone, Copy)]
struct FsmAddress {
    level: u32,
    number: u32,
}

impl FsmAddress {
    const ROOT: Self = Self { level: TOP_LEVEL, number: 0 };

    /// Returns the bottom-level page that covers a heap block, and the block's entry in that page.
    fn above(block: Block) -> (Self, u32) {
        (Self { level: 0, number: block.0 / FANOUT }, block.0 % FANOUT)
    }

    fn parent(self) -> Option<(Self, u32)> {
        (self.level < TOP_LEVEL).then(|| {
            (Self { level: self.level + 1, number: self.number / FANOUT }, self.number % FANOUT)
        })
    }

    fn block(self) -> Block {
        Block(match self.level {
            0 => self.number + self.number / FANOUT + 2,
            1 => self.number * (FANOUT + 1) + 1,
            _ => 0,
        })
    }
}

/// Finds the first entry from `start` whose category is at least `needed`. Climbs the tiers until a
/// maximum is large enough, then descends from that maximum.
fn first_fit<C: Cpu>(page: Page<'_, C>, start: usize, needed: u8) -> Option<usize> {
    let fit = |tier: usize, from: usize| {
        let bytes = page.word(TIERS[tier] + from / 8).to_le_bytes();
        (from..from / 8 * 8 + 8).find(|index| bytes[index % 8] >= needed)
    };
    let (mut tier, mut from) = (0, start);
    let mut found = loop {
        if tier == TIERS.len() || from >= FANOUT as usize >> (3 * tier) {
            return None;
        }
        match fit(tier, from) {
            Some(found) => break found,
            None => (tier, from) = (tier + 1, from / 8 + 1),
        }
    };
    for tier in (0..tier).rev() {
        found = fit(tier, found * 8)?;
    }
    Some(found)
}

/// Finds an entry whose category is at least `needed`, starting where the last search left off and
/// wrapping around.
///
/// Follows `fsm_search_avail` in `storage/freespace/fsmpage.c`.
#[doc(alias = "fsm_search_avail")]
fn next_fit<C: Cpu>(page: Page<'_, C>, needed: u8) -> Option<u32> {
    let start = page.word(NEXT_ENTRY_WORD) as usize % FANOUT as usize;
    first_fit(page, start, needed).or_else(|| first_fit(page, 0, needed)).map(|entry| entry as u32)
}

/// Sets an entry's category, and updates the maxima above the entry.
///
/// Follows `fsm_set_avail` in `storage/freespace/fsmpage.c`.
#[doc(alias = "fsm_set_avail")]
fn set_entry<C: Cpu>(edit: &mut PageEdit<'_, C>, entry: u32, category: u8) {
    let (mut index, mut value) = (entry as usize, category);
    for tier in TIERS {
        let mut bytes = edit.page().word(tier + index / 8).to_le_bytes();
        bytes[index % 8] = value;
        edit.set(tier + index / 8, u64::from_le_bytes(bytes));
        (index, value) = (index / 8, largest(u64::from_le_bytes(bytes)));
    }
}

fn most_in<C: Cpu>(page: Page<'_, C>) -> u8 {
    largest(page.word(TIERS[TIERS.len() - 1]))
}

pub struct FreeSpaceMap<'h, 'a, C>(&'h Heap<'a, C>);

impl<'a, C> Heap<'a, C> {
    pub(super) fn free_space(&self) -> FreeSpaceMap<'_, 'a, C> {
        FreeSpaceMap(self)
    }
}

impl<'a, C: Cpu> FreeSpaceMap<'_, 'a, C> {
    fn page_id(&self, address: FsmAddress) -> PageId {
        PageId::new(self.0.files.free_space, address.block())
    }

    fn exists(&self, address: FsmAddress) -> Result<bool> {
        Ok(address.block().0 < self.0.backend.blocks(self.0.files.free_space)?)
    }

    /// Adds pages to the map's file until it has `block`.
    ///
    /// Follows `fsm_extend` in `storage/freespace/freespace.c`.
    #[doc(alias = "fsm_extend")]
    #[inline]
    pub fn extend_to(&self, block: Block) -> Result<()> {
        let Heap { backend, files } = *self.0;
        if backend.blocks(files.free_space)? <= block.0 {
            let extending = backend.extension_lock(files.rows).acquire()?;
            while backend.blocks(files.free_space)? <= block.0 {
                drop(backend.extend_under(&extending, files.free_space, None)?);
            }
        }
        Ok(())
    }

    /// Sets entries of one map page, extending the map if it lacks that page. Returns with the
    /// page's content lock held.
    fn set(
        &self,
        address: FsmAddress,
        entries: Range<u32>,
        category: u8,
    ) -> Result<Exclusive<'a, C>> {
        let backend = self.0.backend;
        self.extend_to(address.block())?;
        let locked = backend.buffers.pin(self.page_id(address))?.exclusive();
        let stored = |entry: u32| {
            locked.page().word(TIERS[0] + entry as usize / 8).to_le_bytes()[entry as usize % 8]
        };
        if entries.clone().any(|entry| stored(entry) != category) {
            backend.buffers.modify([&locked], |[edit]| {
                entries.for_each(|entry| set_entry(edit, entry, category))
            })?;
        }
        Ok(locked)
    }

    /// Records a heap page's free space in the bottom level only.
    ///
    /// Follows `RecordPageWithFreeSpace` in `storage/freespace/freespace.c`.
    #[doc(alias = "RecordPageWithFreeSpace")]
    pub fn record(&self, block: Block, free_bytes: usize) -> Result<()> {
        let (address, entry) = FsmAddress::above(block);
        self.set(address, entry..entry + 1, category(free_bytes)).map(drop)
    }

    /// Records heap pages as empty, and updates the upper levels at once so that searches find
    /// them.
    pub fn announce_empty(&self, mut blocks: Range<u32>) -> Result<()> {
        while !blocks.is_empty() {
            let (address, first) = FsmAddress::above(Block(blocks.start));
            let count = (blocks.end - blocks.start).min(FANOUT - first);
            drop(self.set(address, first..first + count, category(EMPTY_PAGE_SPACE))?);
            self.update_parents(address)?;
            blocks.start += count;
        }
        Ok(())
    }

    /// Brings the upper levels up to date for `blocks`, which must all have been recorded.
    ///
    /// Follows `FreeSpaceMapVacuumRange` in `storage/freespace/freespace.c`.
    #[doc(alias = "FreeSpaceMapVacuumRange")]
    pub fn summarise(&self, blocks: Range<u32>) -> Result<()> {
        if blocks.is_empty() {
            return Ok(());
        }
        (blocks.start / FANOUT..blocks.end.div_ceil(FANOUT))
            .try_for_each(|number| self.update_parents(FsmAddress { level: 0, number }))
    }

    fn update_parents(&self, mut address: FsmAddress) -> Result<()> {
        while let Some((parent, entry)) = address.parent() {
            let most =
                self.0.backend.buffers.read(self.page_id(address), |page, _| Ok(most_in(page)))?;
            drop(self.set(parent, entry..entry + 1, most)?);
            address = parent;
        }
        Ok(())
    }

    /// Reads every page, and checks its tree of maxima. The entries are hints, and may be stale.
    pub fn verify(&self) -> Result<()> {
        let Heap { backend, files } = *self.0;
        (0..backend.blocks(files.free_space)?).try_for_each(|block| {
            backend.buffers.read(PageId::new(files.free_space, Block(block)), |page, _| {
                let is_sound = (1..TIERS.len()).all(|tier| {
                    (0..FANOUT as usize >> (3 * tier)).all(|index| {
                        let stored = page.word(TIERS[tier] + index / 8).to_le_bytes()[index % 8];
                        stored == largest(page.word(TIERS[tier - 1] + index))
                    })
                });
                if is_sound { Ok(()) } else { Err(Damage("its maxima are wrong").into()) }
            })
        })
    }

    /// Records the free space of a heap page that was too full, and looks for a page with room for
    /// `bytes`, first among those that the same map page covers.
    ///
    /// Follows `RecordAndGetPageWithFreeSpace` in `storage/freespace/freespace.c`.
    #[doc(alias = "RecordAndGetPageWithFreeSpace")]
    pub fn record_and_find(
        &self,
        full: Block,
        free_bytes: usize,
        bytes: usize,
    ) -> Result<Option<Block>> {
        let (address, entry) = FsmAddress::above(full);
        let locked = self.set(address, entry..entry + 1, category(free_bytes))?;
        if let Some(entry) = next_fit(locked.page(), category_needed(bytes)) {
            locked.hints().set_volatile(NEXT_ENTRY_WORD, (entry + 1).into());
            return Ok(Some(Block(address.number * FANOUT + entry)));
        }
        drop(locked);
        self.find(bytes)
    }

    /// Finds a heap page that had room for `bytes` when its space was last recorded.
    ///
    /// Follows `GetPageWithFreeSpace` in `storage/freespace/freespace.c`.
    #[doc(alias = "GetPageWithFreeSpace")]
    pub fn find(&self, bytes: usize) -> Result<Option<Block>> {
        let mut address = FsmAddress::ROOT;
        while self.exists(address)? {
            let (found, most) =
                self.0.backend.buffers.pin(self.page_id(address))?.read_and_unpin(|page, hints| {
                    let found = next_fit(page, category_needed(bytes));
                    if let Some(entry) = found {
                        hints.set_volatile(
                            NEXT_ENTRY_WORD,
                            (entry + u32::from(address.level == 0)).into(),
                        );
                    }
                    (found, most_in(page))
                });
            address = match (found, address.parent()) {
                (Some(entry), _) if address.level == 0 => {
                    return Ok(Some(Block(address.number * FANOUT + entry)));
                }
                (Some(entry), _) => {
                    FsmAddress { level: address.level - 1, number: address.number * FANOUT + entry }
                }
                (None, Some((parent, entry))) => {
                    self.set(parent, entry..entry + 1, most).map(|_| FsmAddress::ROOT)?
                }
                (None, None) => break,
            };
        }
        Ok(None)
    }
}
