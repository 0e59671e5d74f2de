//! The heap page: line pointers grow up from the header, and tuples down from the end, with no
//! gaps. A line pointer's number, from 1, is its offset, as PostgreSQL's `OffsetNumber`.
//!
//! | Word | Bits | Holds |
//! |---|---|---|
//! | 2 | 0-15 | The number of line pointers |
//! | 2 | 16-31 | The words that tuples take |
//! | 2 | 32-47 | The offset of the first unused line pointer, or zero |
//! | 2 | 48 | A flag that an update found no room, as `PD_PAGE_FULL` |
//! | 2 | 49-63 | A hint: the offset of the spare tuple, whose space an update may reuse, or zero |
//! | 3 | | The oldest xid that has updated or deleted a tuple since the page was pruned, or zero, as `pd_prune_xid` |
//! | 4 on | | Line pointers, two to a word |
//!
//! A line pointer holds its tuple's first word or a redirect's target (bits 0-10), the tuple's
//! length in words (11-21), and its state (22-23).

mod edit;

use latchlab_cpu::Cpu;

pub use edit::{
    LinePointers, Spare, add_tuple, add_tuples, note_spare, replace_tuple, set_prunable,
};

use super::tuple::{HEADER_WORDS, HEAP_ONLY, HOT_UPDATED, Tuple, TupleHeader};
use crate::storage::{Damage, PAGE_WORDS, Page, Xid};

const PAGE_HEADER_WORD: usize = 2;
const PRUNE_WORD: usize = 3;
const LINE_POINTERS_WORD: usize = 4;
const LINE_POINTER_BYTES: usize = 4;
const USABLE_BYTES: usize = (PAGE_WORDS - LINE_POINTERS_WORD) * 8;
pub const MAX_LINE_POINTERS: usize = rows_per_page(0);

/// The largest tuple that an empty page takes, in bytes.
pub const EMPTY_PAGE_SPACE: usize = USABLE_BYTES - LINE_POINTER_BYTES;

/// Returns the size in bytes of the tuple for a row of `words` words.
#[inline(always)]
pub const fn tuple_bytes(words: usize) -> usize {
    (HEADER_WORDS + words) * 8
}

/// How many rows of `words` fill a page.
pub const fn rows_per_page(words: usize) -> usize {
    USABLE_BYTES / (tuple_bytes(words) + LINE_POINTER_BYTES)
}

/// PostgreSQL's `ItemIdData`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinePointer {
    Unused,
    Normal {
        start: u16,
        words: u16,
    },
    /// The root of a HOT chain whose first tuples have been pruned. Holds the offset of the first
    /// tuple that remains.
    Redirect(u16),
    /// The root of a HOT chain whose tuples have all been pruned. Index entries may still point
    /// here.
    Dead,
}

impl LinePointer {
    #[inline(always)]
    fn decode(bits: u32) -> Self {
        let field = |shift: u32| (bits >> shift & 0x7FF) as u16;
        match bits >> 22 & 3 {
            1 => Self::Normal { start: field(0), words: field(11) },
            2 => Self::Redirect(field(0)),
            3 => Self::Dead,
            _ => Self::Unused,
        }
    }

    #[inline(always)]
    fn encode(self) -> u64 {
        match self {
            Self::Unused => 0,
            Self::Normal { start, words } => 1 << 22 | u64::from(words) << 11 | u64::from(start),
            Self::Redirect(target) => 2 << 22 | u64::from(target),
            Self::Dead => 3 << 22,
        }
    }
}

/// Returns the words to prefetch for a read of the tuple at `offset`, assuming that every row of
/// the page is `words` long.
#[inline(always)]
pub fn likely_reads(offset: u16, words: usize) -> [usize; 4] {
    let tuple = PAGE_WORDS.wrapping_sub(usize::from(offset) * (HEADER_WORDS + words));
    [tuple, tuple.wrapping_add(HEADER_WORDS + 1), line_pointer_position(offset).0, PAGE_HEADER_WORD]
}

/// Returns the further words to prefetch for an update: the rest of the row, and the line pointers.
#[inline(always)]
pub fn likely_for_update(offset: u16, words: usize) -> [usize; 6] {
    let tuple = likely_reads(offset, words)[0];
    [tuple.wrapping_add(8), tuple.wrapping_add(HEADER_WORDS + words - 1), 8, 16, 24, 32]
}

/// Returns the word that holds a line pointer, and the line pointer's shift within that word.
#[inline(always)]
fn line_pointer_position(offset: u16) -> (usize, usize) {
    let index = usize::from(offset.wrapping_sub(1));
    (LINE_POINTERS_WORD + index / 2, index % 2 * 32)
}

/// Word 2 of the page, decoded.
#[derive(Clone, Copy)]
struct HeapPageHeader {
    pointers: u16,
    tuple_words: u16,
    first_unused: u16,
    is_full: bool,
    spare: u16,
}

impl HeapPageHeader {
    #[inline(always)]
    fn encode(self) -> u64 {
        u64::from(self.spare) << 49
            | u64::from(self.is_full) << 48
            | u64::from(self.first_unused) << 32
            | u64::from(self.tuple_words) << 16
            | u64::from(self.pointers)
    }

    /// Returns the size of the largest tuple that fits, allowing for its line pointer.
    #[inline(always)]
    fn free_bytes(self) -> usize {
        let pointers = usize::from(self.pointers) + usize::from(self.first_unused == 0);
        let used = pointers.div_ceil(2) + usize::from(self.tuple_words);
        if pointers > MAX_LINE_POINTERS {
            0
        } else {
            (PAGE_WORDS - LINE_POINTERS_WORD).saturating_sub(used) * 8
        }
    }
}

pub struct HeapPage<'a, C>(pub Page<'a, C>);

impl<'a, C: Cpu> HeapPage<'a, C> {
    #[inline(always)]
    fn page_header(&self) -> HeapPageHeader {
        let word = self.0.word(PAGE_HEADER_WORD);
        HeapPageHeader {
            pointers: word as u16,
            tuple_words: (word >> 16) as u16,
            first_unused: (word >> 32) as u16,
            is_full: word >> 48 & 1 != 0,
            spare: (word >> 49) as u16,
        }
    }

    /// Returns the offsets of the page's line pointers.
    pub fn offsets(&self) -> std::ops::Range<u16> {
        1..self.page_header().pointers.min(MAX_LINE_POINTERS as u16) + 1
    }

    #[inline(always)]
    pub fn line_pointer(&self, offset: u16) -> LinePointer {
        let (word, shift) = line_pointer_position(offset);
        // Loaded before the test, so that the two cache misses overlap.
        let bits = (self.0.word(word) >> shift) as u32;
        if offset.wrapping_sub(1) < self.page_header().pointers {
            LinePointer::decode(bits)
        } else {
            LinePointer::Unused
        }
    }

    /// Returns the tuple at `offset`, if that line pointer has one.
    #[inline(always)]
    pub fn tuple(&self, offset: u16) -> Result<Option<Tuple<'a, C>>, Damage> {
        let LinePointer::Normal { start, words } = self.line_pointer(offset) else {
            return Ok(None);
        };
        let (start, words) = (usize::from(start), usize::from(words));
        if words < HEADER_WORDS || start + words > PAGE_WORDS {
            return Err(Damage("a slot points outside the page"));
        }
        Ok(Some(Tuple { page: self.0, offset, start, words }))
    }

    /// Starts a walk of the HOT chain at `root`, from its oldest tuple.
    #[inline(always)]
    pub fn chain(&self, root: u16) -> HotChain<'a, C> {
        let (offset, link) = match self.line_pointer(root) {
            LinePointer::Redirect(target) => (target, ChainLink::Maintained),
            _ => (root, ChainLink::Root),
        };
        HotChain { page: HeapPage(self.0), offset, link, steps: 0 }
    }

    /// Returns the size in bytes of the largest tuple that fits.
    ///
    /// Follows `PageGetHeapFreeSpace` in `storage/page/bufpage.c`.
    #[doc(alias = "PageGetHeapFreeSpace")]
    #[inline]
    pub fn free_bytes(&self) -> usize {
        self.page_header().free_bytes()
    }

    /// Checks that the tuples fill the end of the page exactly, and that the page header agrees
    /// with the line pointers.
    pub fn check_layout(&self) -> Result<(), Damage> {
        let (page_header, mut spans) = (self.page_header(), Vec::new());
        for offset in self.offsets() {
            spans.extend(self.tuple(offset)?.map(|tuple| (tuple.start, tuple.words)));
        }
        spans.sort_unstable();
        let (pointers, words) =
            (usize::from(page_header.pointers), usize::from(page_header.tuple_words));
        if pointers > MAX_LINE_POINTERS
            || LINE_POINTERS_WORD + pointers.div_ceil(2) + words > PAGE_WORDS
        {
            return Err(Damage("it claims more than fits"));
        }
        let follow = |end, &(start, words)| (start == end).then_some(start + words);
        if spans.iter().try_fold(PAGE_WORDS - words, follow) != Some(PAGE_WORDS) {
            return Err(Damage("its tuples overlap or leave gaps"));
        }
        if self
            .offsets()
            .find(|&offset| self.line_pointer(offset) == LinePointer::Unused)
            .unwrap_or(0)
            != page_header.first_unused
        {
            return Err(Damage("it is wrong about its first unused slot"));
        }
        Ok(())
    }

    /// Returns the oldest xid whose update or delete may have left a tuple to prune.
    #[inline(always)]
    pub fn prune_xid(&self) -> Option<Xid> {
        Some(Xid(self.0.word(PRUNE_WORD))).filter(|&xid| xid != Xid::NONE)
    }

    /// Whether an update has found no room on the page since the page was last pruned.
    #[inline(always)]
    pub fn is_marked_full(&self) -> bool {
        self.page_header().is_full
    }

    /// Returns the tuple that [`note_spare`] named, if its line pointer still has a tuple.
    #[inline]
    pub fn spare(&self) -> Result<Option<Tuple<'a, C>>, Damage> {
        self.tuple(self.page_header().spare)
    }

    /// Prefetches the spare tuple, which an update will read to find room.
    #[inline(always)]
    pub fn prefetch_spare(&self) {
        if let LinePointer::Normal { start, words } = self.line_pointer(self.page_header().spare) {
            let start = usize::from(start);
            [0, 8, usize::from(words).wrapping_sub(1)]
                .into_iter()
                .for_each(|word| self.0.prefetch(start.wrapping_add(word)));
        }
    }

    /// Finds the line pointer that redirects to `offset`.
    pub fn redirect_to(&self, offset: u16) -> Option<u16> {
        let (wanted, count) = (LinePointer::Redirect(offset).encode() as u32, self.offsets().len());
        let root = (0..count.div_ceil(2)).find_map(|pair| {
            let word = self.0.word(LINE_POINTERS_WORD + pair);
            let is_first = word as u32 == wanted;
            (is_first || (word >> 32) as u32 == wanted)
                .then(|| 2 * pair + 2 - usize::from(is_first))
        });
        root.filter(|&root| root <= count).map(|root| root as u16)
    }

    /// Whether the page can take one more line pointer, if its tuples take no more space.
    pub fn has_room_for_line_pointer(&self) -> bool {
        let HeapPageHeader { pointers, tuple_words, first_unused, .. } = self.page_header();
        let pointers = usize::from(pointers) + 1;
        first_unused != 0
            || pointers <= MAX_LINE_POINTERS
                && LINE_POINTERS_WORD + pointers.div_ceil(2) + usize::from(tuple_words)
                    <= PAGE_WORDS
    }
}

/// How a walk of a HOT chain reached a line pointer. The walk checks the tuple against this,
/// because the line pointer may have been reused since the link was made.
#[derive(Clone, Copy)]
enum ChainLink {
    Root,
    /// A redirect, or a link from a tuple whose `xmax` is a multixact. Pruning keeps both kinds
    /// right, so that a walk needs no multixact's members.
    Maintained,
    UpdateBy(Xid),
}

/// A walk along one HOT chain.
pub struct HotChain<'a, C> {
    page: HeapPage<'a, C>,
    /// The offset of the next tuple, or zero at the end of the chain.
    offset: u16,
    link: ChainLink,
    steps: usize,
}

impl<'a, C: Cpu> HotChain<'a, C> {
    /// Returns how many tuples the walk has yielded.
    #[inline(always)]
    pub fn versions(&self) -> usize {
        self.steps
    }

    #[inline(always)]
    pub fn advance(&mut self) -> Result<Option<(Tuple<'a, C>, TupleHeader)>, Damage> {
        let Some(tuple) = self.page.tuple(self.offset)? else { return Ok(None) };
        let header = tuple.header();
        match self.link {
            ChainLink::Root if header.has(HEAP_ONLY) => return Ok(None),
            ChainLink::UpdateBy(xid) if xid != header.xmin => return Ok(None),
            _ if self.steps == MAX_LINE_POINTERS => {
                return Err(Damage("a chain of versions has no end"));
            }
            _ => self.steps += 1,
        }
        self.offset = 0;
        if header.has(HOT_UPDATED) && header.is_superseded() {
            self.offset = header.next().map_or(0, |id| id.slot());
            self.link = match header.xmax().multixact() {
                Some(_) => ChainLink::Maintained,
                None => ChainLink::UpdateBy(header.xmax().xid()),
            };
        }
        Ok(Some((tuple, header)))
    }
}
