//! Changing a heap page: adding and replacing tuples, and compacting the page after pruning.

use latchlab_cpu::Cpu;

use super::{
    HeapPage, HeapPageHeader, LINE_POINTERS_WORD, LinePointer, MAX_LINE_POINTERS, PAGE_HEADER_WORD,
    PRUNE_WORD, line_pointer_position, tuple_bytes,
};
use crate::buffer::PageEdit;
use crate::heap::tuple::{HEADER_WORDS, HOT_UPDATED, TupleHeader};
use crate::storage::{Damage, PAGE_WORDS, Xid};

/// Adds a tuple if it fits, and returns its offset.
#[inline]
pub fn add_tuple<C: Cpu>(
    edit: &mut PageEdit<'_, C>,
    header: TupleHeader,
    row: &[u64],
) -> Option<u16> {
    let mut added = None;
    add_tuples(edit, header, std::iter::once(row), |offset| added = Some(offset));
    added
}

/// Adds tuples until one does not fit, and calls `added` with the offset of each.
///
/// Follows `RelationPutHeapTuple` in `access/heap/hio.c`.
#[doc(alias = "RelationPutHeapTuple")]
#[inline(always)]
pub fn add_tuples<'r, C: Cpu>(
    edit: &mut PageEdit<'_, C>,
    header: TupleHeader,
    rows: impl Iterator<Item = &'r [u64]>,
    mut added: impl FnMut(u16),
) {
    let page = HeapPage(edit.page());
    let mut page_header = page.page_header();
    for row in rows {
        if page_header.free_bytes() < tuple_bytes(row.len()) {
            break;
        }
        let number = take_line_pointer(&page, &mut page_header);
        let words = (HEADER_WORDS + row.len()) as u16;
        page_header.tuple_words += words;
        let start = PAGE_WORDS as u16 - page_header.tuple_words;
        write_tuple(edit, number, start, header, row);
        added(number);
    }
    edit.set(PAGE_HEADER_WORD, page_header.encode());
}

/// Takes the first unused line pointer, or else adds one, and returns its offset.
#[inline(always)]
fn take_line_pointer<C: Cpu>(page: &HeapPage<'_, C>, page_header: &mut HeapPageHeader) -> u16 {
    match page_header.first_unused {
        0 => {
            page_header.pointers += 1;
            page_header.pointers
        }
        unused => {
            let mut later = unused + 1..page.offsets().end;
            page_header.first_unused =
                later.find(|&offset| page.line_pointer(offset) == LinePointer::Unused).unwrap_or(0);
            unused
        }
    }
}

#[inline(always)]
fn set_line_pointer<C: Cpu>(edit: &mut PageEdit<'_, C>, number: u16, pointer: LinePointer) {
    let (word, shift) = line_pointer_position(number);
    change(edit, word, |pair| pair & !(0xFFFF_FFFF << shift) | pointer.encode() << shift);
}

/// Sets a word of the page, and writes no WAL if its value stays the same. The word must hold no
/// hint bits: those are not in the WAL, so redo might find another value there.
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
    header: TupleHeader,
    row: &[u64],
) {
    edit.copy_in(start.into(), &header.encode());
    edit.copy_in(usize::from(start) + HEADER_WORDS, row);
    set_line_pointer(
        edit,
        number,
        LinePointer::Normal { start, words: (HEADER_WORDS + row.len()) as u16 },
    );
}

/// A dead tuple whose space an update can reuse. It is the oldest tuple of its HOT chain.
#[derive(Clone, Copy)]
pub struct Spare {
    pub offset: u16,
    pub start: u16,
    /// The offset of the chain's root, and what the root line pointer becomes once this tuple is
    /// gone.
    pub root: (u16, LinePointer),
}

/// Writes a tuple over a spare tuple of the same length, names `next_spare` as the page's spare
/// tuple, and returns the new tuple's offset. If the spare tuple is the root of its chain, the page
/// must [have room](HeapPage::has_room_for_line_pointer) for another line pointer.
pub fn replace_tuple<C: Cpu>(
    edit: &mut PageEdit<'_, C>,
    (spare, next_spare): (Spare, u16),
    header: TupleHeader,
    row: &[u64],
) -> u16 {
    let (page, (root, without)) = (HeapPage(edit.page()), spare.root);
    let mut page_header = page.page_header();
    let number = if root == spare.offset {
        take_line_pointer(&page, &mut page_header)
    } else {
        spare.offset
    };
    set_line_pointer(edit, root, without);
    let start = usize::from(spare.start);
    edit.copy_in(start, &header.encode());
    // Rows of one table often end in the same words. Those are not copied, so they need no WAL.
    let kept = |index: &usize| page.0.word(start + HEADER_WORDS + index) == row[*index];
    let changed = row.len() - (0..row.len()).rev().take_while(kept).count();
    edit.copy_in(start + HEADER_WORDS, &row[..changed]);
    let words = (HEADER_WORDS + row.len()) as u16;
    set_line_pointer(edit, number, LinePointer::Normal { start: spare.start, words });
    edit.set(PAGE_HEADER_WORD, HeapPageHeader { spare: next_spare, ..page_header }.encode());
    number
}

/// Names an updated tuple as the page's spare tuple, whose space a later update may reuse.
pub fn note_spare<C: Cpu>(edit: &mut PageEdit<'_, C>, spare: u16) {
    edit.set(
        PAGE_HEADER_WORD,
        HeapPageHeader { spare, ..HeapPage(edit.page()).page_header() }.encode(),
    );
}

/// Notes that `xid` has updated or deleted a tuple. `is_full` says that the new version found no
/// room on this page.
///
/// Follows `PageSetPrunable` in `storage/bufpage.h`.
#[doc(alias = "PageSetPrunable")]
#[inline]
pub fn set_prunable<C: Cpu>(edit: &mut PageEdit<'_, C>, xid: Xid, is_full: bool) {
    let page = HeapPage(edit.page());
    if is_full {
        edit.set(PAGE_HEADER_WORD, HeapPageHeader { is_full, ..page.page_header() }.encode());
    }
    if page.prune_xid().is_none_or(|oldest| xid < oldest) {
        edit.set(PRUNE_WORD, xid.0);
    }
}

/// A private copy of a page's line pointers, to change and then [`store`](Self::store).
pub struct LinePointers {
    pointers: [LinePointer; MAX_LINE_POINTERS + 1],
    count: usize,
}

impl LinePointers {
    pub fn of<C: Cpu>(page: &HeapPage<'_, C>) -> Result<Self, Damage> {
        let (mut pointers, mut words) =
            ([LinePointer::Unused; _], page.offsets().len().div_ceil(2));
        for number in page.offsets() {
            words += page.tuple(number)?.map_or(0, |tuple| tuple.words);
            pointers[usize::from(number) - 1] = page.line_pointer(number);
        }
        if words > PAGE_WORDS - LINE_POINTERS_WORD {
            return Err(Damage("its tuples overlap"));
        }
        Ok(Self { pointers, count: page.offsets().len() })
    }

    pub fn set(&mut self, number: u16, pointer: LinePointer) {
        self.pointers[usize::from(number) - 1] = pointer;
    }

    /// Ends the HOT chain at each tuple whose `xmax` is a multixact and whose next version is about
    /// to be removed.
    #[cold]
    pub fn unlink_multixacts<C: Cpu>(&self, edit: &mut PageEdit<'_, C>) {
        let page = HeapPage(edit.page());
        let is_removed = |offset: u16| {
            self.pointers.get(usize::from(offset).wrapping_sub(1)) == Some(&LinePointer::Unused)
        };
        for tuple in page.offsets().filter_map(|offset| page.tuple(offset).ok().flatten()) {
            let header = tuple.header();
            if header.has(HOT_UPDATED)
                && header.xmax().multixact().is_some()
                && header.next().is_some_and(|next| is_removed(next.slot()))
            {
                tuple.set_header(edit, header.without(HOT_UPDATED));
            }
        }
    }

    /// Replaces the page's line pointers, and closes the gaps left by tuples that no longer have
    /// one.
    ///
    /// Follows `PageRepairFragmentation` in `storage/page/bufpage.c`.
    #[doc(alias = "PageRepairFragmentation")]
    pub fn store<C: Cpu>(mut self, edit: &mut PageEdit<'_, C>, prune_xid: Option<Xid>) {
        let tuple_words = self.pack(edit);
        let count = self.pointers[..self.count]
            .iter()
            .rposition(|&pointer| pointer != LinePointer::Unused)
            .map_or(0, |last| last + 1);
        let unused =
            self.pointers[..count].iter().position(|&pointer| pointer == LinePointer::Unused);
        let first_unused = unused.map_or(0, |index| index as u16 + 1);
        let page_header = HeapPageHeader {
            pointers: count as u16,
            tuple_words,
            first_unused,
            is_full: false,
            spare: 0,
        };
        edit.copy_in(PAGE_HEADER_WORD, &[page_header.encode(), prune_xid.unwrap_or(Xid::NONE).0]);
        for (word, pair) in
            (LINE_POINTERS_WORD..).zip(self.pointers[..count.next_multiple_of(2)].chunks(2))
        {
            change(edit, word, |_| pair[1].encode() << 32 | pair[0].encode());
        }
    }

    /// Moves the tuples to the end of the page, each run of neighbours in one move. Returns the
    /// words that the tuples take.
    fn pack<C: Cpu>(&mut self, edit: &mut PageEdit<'_, C>) -> u16 {
        let (mut tuples, mut count) = ([(0, 0, 0); MAX_LINE_POINTERS], 0);
        for (index, pointer) in self.pointers[..self.count].iter().enumerate() {
            if let LinePointer::Normal { start, words } = *pointer {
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
                self.pointers[usize::from(index)] = LinePointer::Normal { start: top, words };
            }
            let from = run[run.len() - 1].0;
            if from != top {
                edit.move_words(from.into(), top.into(), (end - top).into());
            }
        }
        PAGE_WORDS as u16 - top
    }
}
