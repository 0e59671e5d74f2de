//! A heap tuple, which is one version of a row: three words of header, then the row's data.
//!
//! | Word | Holds |
//! |---|---|
//! | 0 | `xmin`, the xid that inserted the tuple |
//! | 1 | `xmax`, the last xid that locked, updated or deleted the tuple, or zero |
//! | 2 | The row id of the next version (bits 0-47), as `t_ctid`, and the flags below, as `t_infomask` |

use latchlab_cpu::Cpu;

use crate::buffer::{Hints, PageEdit};
use crate::row::Row;
use crate::storage::{Page, RowId, Xid};

pub const HEADER_WORDS: usize = 3;
const XMAX_WORD: usize = 1;
const FLAGS_WORD: usize = 2;
const NEXT: u64 = (1 << 48) - 1;

pub const XMIN_COMMITTED: u64 = 1 << 48;
pub const XMIN_ABORTED: u64 = 1 << 49;
pub const XMAX_COMMITTED: u64 = 1 << 50;
pub const XMAX_ABORTED: u64 = 1 << 51;
/// `xmax` has locked the tuple, and has not updated or deleted it.
pub const LOCK_ONLY: u64 = 1 << 52;
/// The next version is on this page, and is reached through this tuple's HOT chain.
pub const HOT_UPDATED: u64 = 1 << 53;
/// No index entry points to this tuple.
pub const HEAP_ONLY: u64 = 1 << 54;
/// The next version is in another partition.
pub const MOVED: u64 = 1 << 55;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TupleHeader {
    pub xmin: Xid,
    pub xmax: Xid,
    flags: u64,
}

impl TupleHeader {
    #[inline(always)]
    pub fn inserted_by(xmin: Xid) -> Self {
        Self { xmin, xmax: Xid::NONE, flags: if xmin == Xid::FROZEN { XMIN_COMMITTED } else { 0 } }
    }

    #[inline(always)]
    pub fn with(self, flags: u64) -> Self {
        Self { flags: self.flags | flags, ..self }
    }

    /// Returns the header with a new `xmax` and next version. Clears the flags that described the
    /// old `xmax`.
    #[inline(always)]
    pub fn with_xmax(self, xmax: Xid, next: RowId) -> Self {
        Self { xmax, flags: self.flags & (XMIN_COMMITTED | HEAP_ONLY) | next.0, ..self }
    }

    /// Whether any of `flags` is set.
    #[inline(always)]
    pub fn has(self, flags: u64) -> bool {
        self.flags & flags != 0
    }

    /// Returns the xid that updated or deleted the tuple, unless a hint bit says that it aborted.
    #[inline(always)]
    pub fn update_xid(self) -> Option<Xid> {
        (self.xmax != Xid::NONE && !self.has(LOCK_ONLY | XMAX_ABORTED)).then_some(self.xmax)
    }

    /// Returns the row id of the next version, if `xmax` made one in this heap.
    #[inline(always)]
    pub fn next(self) -> Option<RowId> {
        Some(RowId(self.flags & NEXT)).filter(|&id| id != RowId::NONE)
    }

    #[inline(always)]
    pub fn encode(self) -> [u64; HEADER_WORDS] {
        [self.xmin.0, self.xmax.0, self.flags]
    }
}

/// A tuple in its page.
pub struct Tuple<'a, C> {
    pub page: Page<'a, C>,
    pub offset: u16,
    pub start: usize,
    pub words: usize,
}

impl<C: Cpu> Tuple<'_, C> {
    #[inline(always)]
    pub fn header(&self) -> TupleHeader {
        TupleHeader {
            xmin: Xid(self.page.word(self.start)),
            xmax: Xid(self.page.word(self.start + XMAX_WORD)),
            flags: self.page.word(self.start + FLAGS_WORD),
        }
    }

    pub fn set_hint(&self, hints: Hints<'_, C>, flag: u64) {
        hints.set_bits(self.start + FLAGS_WORD, flag);
    }

    /// Stores all of `header` except its `xmin`, which never changes.
    #[inline]
    pub fn set_header(&self, edit: &mut PageEdit<'_, C>, header: TupleHeader) {
        edit.copy_in(self.start + XMAX_WORD, &header.encode()[XMAX_WORD..]);
    }

    /// Returns where the row's data starts in the page, and its length, both in words.
    #[inline(always)]
    pub fn row_span(&self) -> (usize, usize) {
        (self.start + HEADER_WORDS, self.words - HEADER_WORDS)
    }

    #[inline(always)]
    pub fn copy_to(&self, row: &mut Row) {
        let (start, words) = self.row_span();
        self.page.copy_out(start, row.make_room(words));
    }
}
