//! The slotted page: slots grow up from the header, and tuples down from the end, with no gaps.
//!
//! | Word | Holds |
//! |---|---|
//! | 2 | Slots (bits 0-15), words taken by tuples (16-31), the first unused slot or zero (32-47), a flag that an update found no room (48), and as a hint the slot of an ended version or zero (49-63) |
//! | 3 | The oldest transaction that has ended a version since the page was pruned, or zero |
//! | 4 on | Slots, two to a word: first word or target (bits 0-10), length in words (11-21), state (22-23) |

use latchlab_cpu::Cpu;

use super::tuple::{HEADER_WORDS, HEAP_ONLY, HOT_UPDATED, Header, Tuple};
use crate::buffer::PageEdit;
use crate::storage::{Damage, PAGE_WORDS, Page, Xid};

const SUMMARY_WORD: usize = 2;
const PRUNE_WORD: usize = 3;
const FIRST_SLOT_WORD: usize = 4;
const SLOT_BYTES: usize = 4;
const USABLE_BYTES: usize = (PAGE_WORDS - FIRST_SLOT_WORD) * 8;
pub const MAX_SLOTS: usize = rows_per_page(0);

/// The largest tuple that an empty page takes, in bytes.
pub const EMPTY_PAGE_SPACE: usize = USABLE_BYTES - SLOT_BYTES;

/// The bytes of the tuple for a row of `words`.
#[inline(always)]
pub const fn tuple_bytes(words: usize) -> usize {
    (HEADER_WORDS + words) * 8
}

/// How many rows of `words` fill a page.
pub const fn rows_per_page(words: usize) -> usize {
    USABLE_BYTES / (tuple_bytes(words) + SLOT_BYTES)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Unused,
    Tuple {
        start: u16,
        words: u16,
    },
    /// The start of a chain whose first versions are gone.
    Redirect(u16),
    /// The start of a chain that is all gone. Indexes may still point here.
    Dead,
}

impl Slot {
    #[inline(always)]
    fn decode(bits: u32) -> Self {
        let field = |shift: u32| (bits >> shift & 0x7FF) as u16;
        match bits >> 22 & 3 {
            1 => Self::Tuple { start: field(0), words: field(11) },
            2 => Self::Redirect(field(0)),
            3 => Self::Dead,
            _ => Self::Unused,
        }
    }

    #[inline(always)]
    fn encode(self) -> u64 {
        match self {
            Self::Unused => 0,
            Self::Tuple { start, words } => 1 << 22 | u64::from(words) << 11 | u64::from(start),
            Self::Redirect(target) => 2 << 22 | u64::from(target),
            Self::Dead => 3 << 22,
        }
    }
}

/// The words that a read of a slot starts from, if all the page's rows have `words`.
#[inline(always)]
pub fn likely_reads(slot: u16, words: usize) -> [usize; 4] {
    let tuple = PAGE_WORDS.wrapping_sub(usize::from(slot) * (HEADER_WORDS + words));
    [tuple, tuple.wrapping_add(HEADER_WORDS + 1), slot_position(slot).0, SUMMARY_WORD]
}

/// What an update reads besides: the rest of such a row, and the slots.
#[inline(always)]
pub fn likely_for_update(slot: u16, words: usize) -> [usize; 6] {
    let tuple = likely_reads(slot, words)[0];
    [tuple.wrapping_add(8), tuple.wrapping_add(HEADER_WORDS + words - 1), 8, 16, 24, 32]
}

/// The word that holds a slot, and the shift within it.
#[inline(always)]
fn slot_position(slot: u16) -> (usize, usize) {
    let index = usize::from(slot.wrapping_sub(1));
    (FIRST_SLOT_WORD + index / 2, index % 2 * 32)
}

#[derive(Clone, Copy)]
struct Summary {
    slots: u16,
    tuple_words: u16,
    first_unused: u16,
    overflowed: bool,
    spare: u16,
}

impl Summary {
    #[inline(always)]
    fn encode(self) -> u64 {
        u64::from(self.spare) << 49
            | u64::from(self.overflowed) << 48
            | u64::from(self.first_unused) << 32
            | u64::from(self.tuple_words) << 16
            | u64::from(self.slots)
    }

    /// The largest tuple that fits, with its slot.
    #[inline(always)]
    fn free_bytes(self) -> usize {
        let slots = usize::from(self.slots) + usize::from(self.first_unused == 0);
        let used = slots.div_ceil(2) + usize::from(self.tuple_words);
        if slots > MAX_SLOTS { 0 } else { (PAGE_WORDS - FIRST_SLOT_WORD).saturating_sub(used) * 8 }
    }
}

pub struct HeapPage<'a, C>(pub Page<'a, C>);

impl<'a, C: Cpu> HeapPage<'a, C> {
    #[inline(always)]
    fn summary(&self) -> Summary {
        let word = self.0.word(SUMMARY_WORD);
        Summary {
            slots: word as u16,
            tuple_words: (word >> 16) as u16,
            first_unused: (word >> 32) as u16,
            overflowed: word >> 48 & 1 != 0,
            spare: (word >> 49) as u16,
        }
    }

    /// The numbers of its slots.
    pub fn slots(&self) -> std::ops::Range<u16> {
        1..self.summary().slots.min(MAX_SLOTS as u16) + 1
    }

    #[inline(always)]
    pub fn slot(&self, slot: u16) -> Slot {
        let (word, shift) = slot_position(slot);
        // Loaded before the test, so that the two cache misses overlap.
        let bits = (self.0.word(word) >> shift) as u32;
        if slot.wrapping_sub(1) < self.summary().slots { Slot::decode(bits) } else { Slot::Unused }
    }

    /// The tuple in a slot, if there is one.
    #[inline(always)]
    pub fn tuple(&self, slot: u16) -> Result<Option<Tuple<'a, C>>, Damage> {
        let Slot::Tuple { start, words } = self.slot(slot) else { return Ok(None) };
        let (start, words) = (usize::from(start), usize::from(words));
        if words < HEADER_WORDS || start + words > PAGE_WORDS {
            return Err(Damage("a slot points outside the page"));
        }
        Ok(Some(Tuple { page: self.0, slot, start, words }))
    }

    /// The versions that an index entry for `root` stands for, oldest first.
    #[inline(always)]
    pub fn chain(&self, root: u16) -> Chain<'a, C> {
        let (slot, link) = match self.slot(root) {
            Slot::Redirect(target) => (target, Link::Redirect),
            _ => (root, Link::Root),
        };
        Chain { page: HeapPage(self.0), slot, link, steps: 0 }
    }

    /// The largest tuple that fits, in bytes.
    #[inline]
    pub fn free_bytes(&self) -> usize {
        self.summary().free_bytes()
    }

    /// Checks that the tuples fill the end of the page exactly, and that the summary is true.
    pub fn check_layout(&self) -> Result<(), Damage> {
        let (summary, mut spans) = (self.summary(), Vec::new());
        for slot in self.slots() {
            spans.extend(self.tuple(slot)?.map(|tuple| (tuple.start, tuple.words)));
        }
        spans.sort_unstable();
        let (slots, words) = (usize::from(summary.slots), usize::from(summary.tuple_words));
        if slots > MAX_SLOTS || FIRST_SLOT_WORD + slots.div_ceil(2) + words > PAGE_WORDS {
            return Err(Damage("it claims more than fits"));
        }
        let follow = |end, &(start, words)| (start == end).then_some(start + words);
        if spans.iter().try_fold(PAGE_WORDS - words, follow) != Some(PAGE_WORDS) {
            return Err(Damage("its tuples overlap or leave gaps"));
        }
        if self.slots().find(|&slot| self.slot(slot) == Slot::Unused).unwrap_or(0)
            != summary.first_unused
        {
            return Err(Damage("it is wrong about its first unused slot"));
        }
        Ok(())
    }

    /// The oldest transaction whose end may have left something to prune.
    #[inline(always)]
    pub fn prune_xid(&self) -> Option<Xid> {
        Some(Xid(self.0.word(PRUNE_WORD))).filter(|&xid| xid != Xid::NONE)
    }

    /// Whether an update has found no room since it was pruned.
    #[inline(always)]
    pub fn has_overflowed(&self) -> bool {
        self.summary().overflowed
    }

    /// The version that [`note_spare`] named, if its slot still has a tuple.
    #[inline]
    pub fn spare(&self) -> Result<Option<Tuple<'a, C>>, Damage> {
        self.tuple(self.summary().spare)
    }

    /// Starts to load what an update will read to find room.
    #[inline(always)]
    pub fn prefetch_spare(&self) {
        if let Slot::Tuple { start, words } = self.slot(self.summary().spare) {
            let start = usize::from(start);
            [0, 8, usize::from(words).wrapping_sub(1)]
                .into_iter()
                .for_each(|word| self.0.prefetch(start.wrapping_add(word)));
        }
    }

    /// The slot that redirects to this one.
    pub fn redirect_to(&self, slot: u16) -> Option<u16> {
        let (wanted, count) = (Slot::Redirect(slot).encode() as u32, self.slots().len());
        let root = (0..count.div_ceil(2)).find_map(|pair| {
            let word = self.0.word(FIRST_SLOT_WORD + pair);
            let is_first = word as u32 == wanted;
            (is_first || (word >> 32) as u32 == wanted)
                .then(|| 2 * pair + 2 - usize::from(is_first))
        });
        root.filter(|&root| root <= count).map(|root| root as u16)
    }

    /// Whether it can have one more slot, given no more room for tuples.
    pub fn has_room_for_slot(&self) -> bool {
        let Summary { slots, tuple_words, first_unused, .. } = self.summary();
        let slots = usize::from(slots) + 1;
        first_unused != 0
            || slots <= MAX_SLOTS
                && FIRST_SLOT_WORD + slots.div_ceil(2) + usize::from(tuple_words) <= PAGE_WORDS
    }
}

/// How a chain came to a slot. The slot may have been reused since the link was made.
#[derive(Clone, Copy)]
enum Link {
    Root,
    Redirect,
    UpdateBy(Xid),
}

pub struct Chain<'a, C> {
    page: HeapPage<'a, C>,
    /// Zero at the end.
    slot: u16,
    link: Link,
    steps: usize,
}

impl<'a, C: Cpu> Chain<'a, C> {
    /// How many it has yielded.
    #[inline(always)]
    pub fn versions(&self) -> usize {
        self.steps
    }

    #[inline(always)]
    pub fn advance(&mut self) -> Result<Option<(Tuple<'a, C>, Header)>, Damage> {
        let Some(tuple) = self.page.tuple(self.slot)? else { return Ok(None) };
        let header = tuple.header();
        match self.link {
            Link::Root if header.has(HEAP_ONLY) => return Ok(None),
            Link::UpdateBy(xid) if xid != header.xmin => return Ok(None),
            _ if self.steps == MAX_SLOTS => return Err(Damage("a chain of versions has no end")),
            _ => self.steps += 1,
        }
        let next = header.next().filter(|_| header.has(HOT_UPDATED) && header.ender().is_some());
        (self.slot, self.link) = (next.map_or(0, |id| id.slot()), Link::UpdateBy(header.xmax));
        Ok(Some((tuple, header)))
    }
}

/// Adds a tuple if it fits, and returns its slot.
#[inline]
pub fn add_tuple<C: Cpu>(edit: &mut PageEdit<'_, C>, header: Header, row: &[u64]) -> Option<u16> {
    let mut added = None;
    add_tuples(edit, header, std::iter::once(row), |slot| added = Some(slot));
    added
}

/// Adds tuples until one does not fit, and tells `added` their slots.
#[inline(always)]
pub fn add_tuples<'r, C: Cpu>(
    edit: &mut PageEdit<'_, C>,
    header: Header,
    rows: impl Iterator<Item = &'r [u64]>,
    mut added: impl FnMut(u16),
) {
    let page = HeapPage(edit.page());
    let mut summary = page.summary();
    for row in rows {
        if summary.free_bytes() < tuple_bytes(row.len()) {
            break;
        }
        let number = take_slot(&page, &mut summary);
        let words = (HEADER_WORDS + row.len()) as u16;
        summary.tuple_words += words;
        let start = PAGE_WORDS as u16 - summary.tuple_words;
        write_tuple(edit, number, start, header, row);
        added(number);
    }
    edit.set(SUMMARY_WORD, summary.encode());
}

/// The first unused slot, or else a new one.
#[inline(always)]
fn take_slot<C: Cpu>(page: &HeapPage<'_, C>, summary: &mut Summary) -> u16 {
    match summary.first_unused {
        0 => {
            summary.slots += 1;
            summary.slots
        }
        unused => {
            let mut later = unused + 1..page.slots().end;
            summary.first_unused = later.find(|&slot| page.slot(slot) == Slot::Unused).unwrap_or(0);
            unused
        }
    }
}

#[inline(always)]
fn set_slot<C: Cpu>(edit: &mut PageEdit<'_, C>, number: u16, slot: Slot) {
    let (word, shift) = slot_position(number);
    change(edit, word, |pair| pair & !(0xFFFF_FFFF << shift) | slot.encode() << shift);
}

/// Logs nothing if the word stays as it is. It must be one that holds no hints, as those are not logged.
#[inline(always)]
fn change<C: Cpu>(edit: &mut PageEdit<'_, C>, word: usize, to: impl FnOnce(u64) -> u64) {
    let old = edit.page().word(word);
    let new = to(old);
    if new != old {
        edit.set(word, new);
    }
}

#[inline(always)]
fn write_tuple<C: Cpu>(
    edit: &mut PageEdit<'_, C>,
    number: u16,
    start: u16,
    header: Header,
    row: &[u64],
) {
    edit.copy_in(start.into(), &header.encode());
    edit.copy_in(usize::from(start) + HEADER_WORDS, row);
    set_slot(edit, number, Slot::Tuple { start, words: (HEADER_WORDS + row.len()) as u16 });
}

/// A version that nobody can see, and that is the first of its chain.
#[derive(Clone, Copy)]
pub struct Spare {
    pub slot: u16,
    pub start: u16,
    /// The chain's first slot, and what that becomes without it.
    pub root: (u16, Slot),
}

/// Writes a tuple over a spare one of the same length, names the next, and returns its slot. If the
/// spare one is in its chain's first slot, the page must [have room](HeapPage::has_room_for_slot)
/// for another.
pub fn replace_tuple<C: Cpu>(
    edit: &mut PageEdit<'_, C>,
    (spare, next_spare): (Spare, u16),
    header: Header,
    row: &[u64],
) -> u16 {
    let (page, (root, without)) = (HeapPage(edit.page()), spare.root);
    let mut summary = page.summary();
    let number = if root == spare.slot { take_slot(&page, &mut summary) } else { spare.slot };
    set_slot(edit, root, without);
    let start = usize::from(spare.start);
    edit.copy_in(start, &header.encode());
    // A like row's words often match to the end, and need no logging.
    let kept = |index: &usize| page.0.word(start + HEADER_WORDS + index) == row[*index];
    let changed = row.len() - (0..row.len()).rev().take_while(kept).count();
    edit.copy_in(start + HEADER_WORDS, &row[..changed]);
    let words = (HEADER_WORDS + row.len()) as u16;
    set_slot(edit, number, Slot::Tuple { start: spare.start, words });
    edit.set(SUMMARY_WORD, Summary { spare: next_spare, ..summary }.encode());
    number
}

/// Names an ended version, whose room a later update may take.
pub fn note_spare<C: Cpu>(edit: &mut PageEdit<'_, C>, spare: u16) {
    edit.set(SUMMARY_WORD, Summary { spare, ..HeapPage(edit.page()).summary() }.encode());
}

/// Notes that `xid` has ended a version, and whether the next one found no room here.
#[inline]
pub fn note_ended<C: Cpu>(edit: &mut PageEdit<'_, C>, xid: Xid, overflowed: bool) {
    let page = HeapPage(edit.page());
    if overflowed {
        edit.set(SUMMARY_WORD, Summary { overflowed, ..page.summary() }.encode());
    }
    if page.prune_xid().is_none_or(|oldest| xid < oldest) {
        edit.set(PRUNE_WORD, xid.0);
    }
}

/// A private copy of a page's slots, to change and then [`store`](Self::store).
pub struct Slots {
    slots: [Slot; MAX_SLOTS + 1],
    count: usize,
}

impl Slots {
    pub fn of<C: Cpu>(page: &HeapPage<'_, C>) -> Result<Self, Damage> {
        let (mut slots, mut words) = ([Slot::Unused; _], page.slots().len().div_ceil(2));
        for number in page.slots() {
            words += page.tuple(number)?.map_or(0, |tuple| tuple.words);
            slots[usize::from(number) - 1] = page.slot(number);
        }
        if words > PAGE_WORDS - FIRST_SLOT_WORD {
            return Err(Damage("its tuples overlap"));
        }
        Ok(Self { slots, count: page.slots().len() })
    }

    pub fn set(&mut self, number: u16, slot: Slot) {
        self.slots[usize::from(number) - 1] = slot;
    }

    /// Replaces the page's slots, and closes the gaps that tuples without one leave.
    pub fn store<C: Cpu>(mut self, edit: &mut PageEdit<'_, C>, prune_xid: Option<Xid>) {
        let tuple_words = self.pack(edit);
        let count = self.slots[..self.count]
            .iter()
            .rposition(|&slot| slot != Slot::Unused)
            .map_or(0, |last| last + 1);
        let unused = self.slots[..count].iter().position(|&slot| slot == Slot::Unused);
        let first_unused = unused.map_or(0, |index| index as u16 + 1);
        let summary =
            Summary { slots: count as u16, tuple_words, first_unused, overflowed: false, spare: 0 };
        edit.copy_in(SUMMARY_WORD, &[summary.encode(), prune_xid.unwrap_or(Xid::NONE).0]);
        for (word, pair) in
            (FIRST_SLOT_WORD..).zip(self.slots[..count.next_multiple_of(2)].chunks(2))
        {
            change(edit, word, |_| pair[1].encode() << 32 | pair[0].encode());
        }
    }

    /// Moves the tuples to the end of the page, neighbours together, and returns their words.
    fn pack<C: Cpu>(&mut self, edit: &mut PageEdit<'_, C>) -> u16 {
        let (mut tuples, mut count) = ([(0, 0, 0); MAX_SLOTS], 0);
        for (index, slot) in self.slots[..self.count].iter().enumerate() {
            if let Slot::Tuple { start, words } = *slot {
                tuples[count] = (start, words, index as u16);
                count += 1;
            }
        }
        tuples[..count].sort_unstable_by_key(|&(start, ..)| std::cmp::Reverse(start));
        let mut top = PAGE_WORDS as u16;
        for run in tuples[..count].chunk_by(|above, below| below.0 + below.1 == above.0) {
            let end = top;
            for &(_, words, index) in run {
                top -= words;
                self.slots[usize::from(index)] = Slot::Tuple { start: top, words };
            }
            let from = run[run.len() - 1].0;
            if from != top {
                edit.move_words(from.into(), top.into(), (end - top).into());
            }
        }
        PAGE_WORDS as u16 - top
    }
}
