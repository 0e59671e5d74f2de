//! The pages of the two multixact SLRUs, PostgreSQL's `pg_multixact/offsets` and `members`.
//!
//! An entry is as small as PostgreSQL's, so that a cache of the same size misses as often. It holds
//! only the low bits of its value. The last word of each page holds one of the page's values in
//! full, and every other value is the nearest to it that has the entry's low bits.
//!
//! | Page | Entries | An entry holds |
//! |---|---|---|
//! | Offsets | 2046 of 32 bits, by id | Bit 0, set; then 31 bits of the position of the first member |
//! | Members | 1632 of 40 bits, by position | Bit 0, set in a multixact's last member; 3 bits of status, from 1; then 36 bits of the xid |
//!
//! Eight members share five words: four words with their low 32 bits, then one with their high 8.
//! An entry of zero is unused.

use std::ops::Range;

use latchlab_cpu::Cpu;

use super::{MultiXactId, MultiXactMember};
use crate::error::{Error, Result};
use crate::storage::{Lsn, PAGE_WORDS, Page, PageMut, Xid};
use crate::sync::Mode;
use crate::txn::slru::{Bank, SlruClient, SlruSlot};

/// The word of each page that holds one value in full.
const REFERENCE_WORD: usize = PAGE_WORDS - 1;

pub const OFFSETS_PER_PAGE: u64 = 2 * REFERENCE_WORD as u64;
const OFFSET_BITS: u32 = 31;
/// The most members of one multixact. It keeps the offsets on one page within 2^30 of each other.
pub const MAX_MEMBERS: usize = 1 << 18;

const GROUP_MEMBERS: u64 = 8;
const GROUP_WORDS: usize = 5;
pub const MEMBERS_PER_PAGE: u64 = (REFERENCE_WORD / GROUP_WORDS) as u64 * GROUP_MEMBERS;
const XID_BITS: u32 = 36;
/// How far a multixact's first xid may be from its other xids, and from the xid with which its page
/// was started. It keeps the xids on one page within 2^35 of each other.
pub const XID_REACH: u64 = 1 << 33;

/// The value nearest to `reference` whose low `bits` are those of `low`.
fn widen(low: u64, bits: u32, reference: u64) -> u64 {
    let unused = u64::BITS - bits;
    reference.wrapping_add_signed(((low.wrapping_sub(reference) << unused) as i64) >> unused)
}

/// Some bits of one word of a page.
#[derive(Clone, Copy)]
struct BitField {
    word: usize,
    shift: u64,
    mask: u64,
}

impl BitField {
    /// The field at `index` in an array of fields of `bits` each, which starts at `first_word`.
    fn in_array(first_word: usize, bits: u64, index: u64) -> Self {
        let word = first_word + (index * bits / 64) as usize;
        Self { word, shift: index * bits % 64, mask: (1 << bits) - 1 }
    }

    fn of_offset(multi: MultiXactId) -> Self {
        Self::in_array(0, 32, multi.0 % OFFSETS_PER_PAGE)
    }

    /// The low and the high part of the member at `position`.
    fn of_member(position: u64) -> [Self; 2] {
        let first_word = (position % MEMBERS_PER_PAGE / GROUP_MEMBERS) as usize * GROUP_WORDS;
        let index = position % GROUP_MEMBERS;
        [Self::in_array(first_word, 32, index), Self::in_array(first_word + 4, 8, index)]
    }

    fn get<C: Cpu>(self, page: Page<'_, C>) -> u64 {
        page.word(self.word) >> self.shift & self.mask
    }

    fn set<C: Cpu>(self, page: &PageMut<'_, C>, value: u64) {
        let others = page.page().word(self.word) & !(self.mask << self.shift);
        page.set(self.word, others | (value & self.mask) << self.shift);
    }
}

/// One client's access to the two SLRUs. As in PostgreSQL, readers too lock a bank exclusively.
pub struct MultiXactPages<'a, C> {
    pub offsets: SlruClient<'a, C>,
    pub members: SlruClient<'a, C>,
}

impl<'a, C: Cpu> MultiXactPages<'a, C> {
    /// Starts each page whose first entry is one of `ids` or of `positions`. The caller holds
    /// `MultiXactGen`.
    ///
    /// Follows `ExtendMultiXactOffset` and `ExtendMultiXactMember` in `access/transam/multixact.c`.
    #[doc(alias = "ExtendMultiXactOffset")]
    #[doc(alias = "ExtendMultiXactMember")]
    pub fn extend(&self, ids: Range<u64>, positions: Range<u64>) -> Result<()> {
        let start_pages = |slru: SlruClient<'a, C>, entries: Range<u64>, per_page| {
            (entries.start.div_ceil(per_page)..entries.end.div_ceil(per_page))
                .try_for_each(|page| slru.extend(page, || Ok(())))
        };
        // No multixact has id 0, so the first one starts the first page.
        let first = if ids.start == MultiXactId::FIRST.0 { 0 } else { ids.start };
        start_pages(self.offsets, first..ids.end, OFFSETS_PER_PAGE)?;
        start_pages(self.members, positions, MEMBERS_PER_PAGE)
    }

    fn offsets_page(&self, multi: MultiXactId) -> Result<(Bank<'a, C>, SlruSlot)> {
        let number = multi.0 / OFFSETS_PER_PAGE;
        self.offsets.lock(number, Mode::Exclusive).load(number)
    }

    /// Loads the page of the member at `position`. Keeps the lock of `held` if that bank has the
    /// page too.
    fn members_page(
        &self,
        held: Option<Bank<'a, C>>,
        position: u64,
    ) -> Result<(Bank<'a, C>, SlruSlot)> {
        let number = position / MEMBERS_PER_PAGE;
        let held = held.filter(|bank| bank.covers(number));
        held.unwrap_or_else(|| self.members.lock(number, Mode::Exclusive)).load(number)
    }

    /// Stores a multixact whose WAL record ends at `lsn`. The members go first, so that a
    /// concurrent [`verify`](Self::verify) finds no offset without them.
    ///
    /// Follows `RecordNewMultiXact` in `access/transam/multixact.c`.
    #[doc(alias = "RecordNewMultiXact")]
    pub fn store(
        &self,
        multi: MultiXactId,
        offset: u64,
        mut members: &[MultiXactMember],
        lsn: Lsn,
    ) -> Result<()> {
        let stamp = |bank: &Bank<'a, C>, slot, reference| {
            bank.lsns(slot)[0].modify(&self.offsets.cx.cpu, |newest| newest.max(lsn));
            // The stored reference is one too high, so that zero can only mean a lost sector.
            bank.page_mut(slot).set(REFERENCE_WORD, reference + 1);
        };
        let (mut position, end, mut held) = (offset, offset + members.len() as u64, None);
        while let Some(first) = members.first() {
            let (bank, slot) = self.members_page(held, position)?;
            stamp(&bank, slot, first.xid.0);
            let room = (MEMBERS_PER_PAGE - position % MEMBERS_PER_PAGE) as usize;
            let (now, later) = members.split_at(room.min(members.len()));
            let page = bank.page_mut(slot);
            for member in now {
                let [low, high] = BitField::of_member(position);
                position += 1;
                let entry = member.encode() << 1 | u64::from(position == end);
                low.set(&page, entry);
                high.set(&page, entry >> 32);
            }
            (members, held) = (later, Some(bank));
        }
        drop(held);
        let (bank, slot) = self.offsets_page(multi)?;
        stamp(&bank, slot, offset);
        BitField::of_offset(multi).set(&bank.page_mut(slot), offset << 1 | 1);
        Ok(())
    }

    /// Appends the members of `multi` to `members`. They all lie before `next_offset`.
    pub fn load(
        &self,
        multi: MultiXactId,
        next_offset: u64,
        members: &mut Vec<MultiXactMember>,
    ) -> Result<()> {
        let offset = self.offset_of(multi)?.ok_or_else(|| damaged(self.offsets, multi))?;
        self.load_members(multi, offset..next_offset, members)
    }

    /// The position of the first member of `multi`, or `None` if that id was never stored.
    fn offset_of(&self, multi: MultiXactId) -> Result<Option<u64>> {
        let (bank, slot) = self.offsets_page(multi)?;
        let page = bank.page(slot);
        match (BitField::of_offset(multi).get(page), page.word(REFERENCE_WORD)) {
            (0, _) => Ok(None),
            (_, 0) => Err(damaged(self.offsets, multi)),
            (entry, reference) => Ok(Some(widen(entry >> 1, OFFSET_BITS, reference - 1))),
        }
    }

    /// Appends the members from the start of `positions` to the first that is marked as a last.
    fn load_members(
        &self,
        multi: MultiXactId,
        mut positions: Range<u64>,
        members: &mut Vec<MultiXactMember>,
    ) -> Result<()> {
        let (mut held, fault) = (None, || damaged(self.members, multi));
        while !positions.is_empty() {
            let (bank, slot) = self.members_page(held, positions.start)?;
            let (page, room) =
                (bank.page(slot), MEMBERS_PER_PAGE - positions.start % MEMBERS_PER_PAGE);
            let reference = page.word(REFERENCE_WORD).checked_sub(1).ok_or_else(fault)?;
            for position in positions.by_ref().take(room as usize) {
                let [low, high] = BitField::of_member(position).map(|field| field.get(page));
                let entry = high << 32 | low;
                let member = MultiXactMember::decode(entry >> 1).ok_or_else(fault)?;
                let xid = Xid(widen(member.xid.0, XID_BITS, reference));
                members.push(MultiXactMember { xid, ..member });
                if entry & 1 == 1 {
                    return Ok(());
                }
            }
            held = Some(bank);
        }
        Err(fault())
    }

    /// Reads each multixact among `ids` that was stored.
    pub fn verify(&self, ids: Range<MultiXactId>, next_offset: u64) -> Result<()> {
        let mut members = Vec::new();
        for multi in (ids.start.0..ids.end.0).map(MultiXactId) {
            if let Some(offset) = self.offset_of(multi)? {
                members.clear();
                self.load_members(multi, offset..next_offset, &mut members)?;
            }
        }
        Ok(())
    }
}

#[cold]
fn damaged<C>(slru: SlruClient<'_, C>, multi: MultiXactId) -> Error {
    let label = slru.file.label();
    Error::corrupt(format_args!("{label} is damaged: it has lost multixact {}", multi.0))
}
