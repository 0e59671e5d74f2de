//! A heap tuple, which is one version of a row: three words of header, then the row's data.
//!
//! | Word | Holds |
//! |---|---|
//! | 0 | `xmin`, the xid that inserted the tuple |
//! | 1 | `xmax`, the xid or the multixact that last locked, updated or deleted the tuple, or zero |
//! | 2 | The row id of the next version (bits 0-47), as `t_ctid`, and the flags below, as `t_infomask` |

use latchlab_cpu::Cpu;

use crate::buffer::{Hints, PageEdit};
use crate::row::Row;
use crate::storage::{Page, RowId, Xid};
use crate::txn::MultiXactId;

pub const HEADER_WORDS: usize = 3;
const XMAX_WORD: usize = 1;
const FLAGS_WORD: usize = 2;
const NEXT: u64 = (1 << 48) - 1;

pub const XMIN_COMMITTED: u64 = 1 << 48;
pub const XMIN_ABORTED: u64 = 1 << 49;
/// Never set for a multixact.
pub const XMAX_COMMITTED: u64 = 1 << 50;
/// For a multixact: every member has ended, and none has committed a change to the tuple.
pub const XMAX_ABORTED: u64 = 1 << 51;
/// `xmax` has locked the tuple, and has not updated or deleted it.
const LOCK_ONLY: u64 = 1 << 52;
/// The next version is on this page, and is reached through this tuple's HOT chain.
pub const HOT_UPDATED: u64 = 1 << 53;
/// No index entry points to this tuple.
pub const HEAP_ONLY: u64 = 1 << 54;
/// The next version is in another partition.
pub const MOVED: u64 = 1 << 55;
/// `xmax` is a multixact.
const XMAX_IS_MULTI: u64 = 1 << 56;
/// Two bits count how far the mode of `xmax` is below `FOR UPDATE`. A tuple that was written before
/// there were other modes has zero here.
const MODE_SHIFT: u32 = 57;
const XMAX_FLAGS: u64 = LOCK_ONLY | XMAX_IS_MULTI | 3 << MODE_SHIFT;

/// How strongly a transaction holds a row, weakest first. Each mode conflicts with every mode that
/// a weaker one does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RowLockMode {
    /// `FOR KEY SHARE`: no other transaction may delete the row or change a column that has a
    /// unique index. Conflicts only with [`Update`](Self::Update).
    KeyShare,
    /// `FOR SHARE`: no other transaction may change the row.
    Share,
    /// `FOR NO KEY UPDATE`, which an update takes if it changes no column with a unique index.
    /// Conflicts with all but [`KeyShare`](Self::KeyShare).
    NoKeyUpdate,
    /// `FOR UPDATE`, which a delete or any other update takes. Conflicts with every mode.
    Update,
}

/// A tuple's `xmax` with the flags that say how to read it, but without its hint bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Xmax {
    id: u64,
    flags: u64,
}

impl Xmax {
    pub const NONE: Self = Self { id: 0, flags: 0 };

    #[inline(always)]
    pub fn single(xid: Xid, mode: RowLockMode, is_update: bool) -> Self {
        let weakness = RowLockMode::Update as u64 - mode as u64;
        Self { id: xid.0, flags: weakness << MODE_SHIFT | if is_update { 0 } else { LOCK_ONLY } }
    }

    /// `mode` is at least as strong as that of each member.
    pub fn multi(multi: MultiXactId, mode: RowLockMode, has_update: bool) -> Self {
        Self { id: multi.0, flags: Self::single(Xid::NONE, mode, has_update).flags | XMAX_IS_MULTI }
    }

    #[inline(always)]
    pub fn is_none(self) -> bool {
        self.id == 0
    }

    #[inline(always)]
    pub fn is_lock_only(self) -> bool {
        self.flags & LOCK_ONLY != 0
    }

    #[inline(always)]
    pub fn multixact(self) -> Option<MultiXactId> {
        (self.flags & XMAX_IS_MULTI != 0).then_some(MultiXactId(self.id))
    }

    /// Returns the xid of an `xmax` that is not a multixact.
    #[inline(always)]
    pub fn xid(self) -> Xid {
        debug_assert!(self.multixact().is_none());
        Xid(self.id)
    }

    pub fn mode(self) -> RowLockMode {
        match self.flags >> MODE_SHIFT & 3 {
            0 => RowLockMode::Update,
            1 => RowLockMode::NoKeyUpdate,
            2 => RowLockMode::Share,
            _ => RowLockMode::KeyShare,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TupleHeader {
    pub xmin: Xid,
    xmax: u64,
    flags: u64,
}

impl TupleHeader {
    #[inline(always)]
    pub fn inserted_by(xmin: Xid) -> Self {
        Self { xmin, xmax: 0, flags: if xmin == Xid::FROZEN { XMIN_COMMITTED } else { 0 } }
    }

    /// Returns the header of a tuple that an update makes, which inherits `lockers`.
    #[inline(always)]
    pub fn new_version(xmin: Xid, lockers: Xmax) -> Self {
        Self { xmin, xmax: lockers.id, flags: lockers.flags }
    }

    #[inline(always)]
    pub fn with(self, flags: u64) -> Self {
        Self { flags: self.flags | flags, ..self }
    }

    pub fn without(self, flags: u64) -> Self {
        Self { flags: self.flags & !flags, ..self }
    }

    #[inline(always)]
    pub fn xmax(self) -> Xmax {
        Xmax { id: self.xmax, flags: self.flags & XMAX_FLAGS }
    }

    /// Returns the header with a new `xmax` and next version. Clears the flags that described the
    /// old `xmax`.
    #[inline(always)]
    pub fn with_xmax(self, xmax: Xmax, next: RowId) -> Self {
        let flags = self.flags & (XMIN_COMMITTED | HEAP_ONLY) | xmax.flags | next.0;
        Self { xmax: xmax.id, flags, ..self }
    }

    #[inline(always)]
    pub fn without_xmax(self) -> Self {
        self.with_xmax(Xmax::NONE, RowId::NONE)
    }

    /// Returns the header with an `xmax` that has gained a locker. If that `xmax` still has the
    /// updater, the link to the next version stays.
    #[inline(always)]
    pub fn with_lockers(self, xmax: Xmax) -> Self {
        let link = if xmax.is_lock_only() { 0 } else { self.flags & (NEXT | HOT_UPDATED | MOVED) };
        self.with_xmax(xmax, RowId::NONE).with(link)
    }

    /// Whether any of `flags` is set.
    #[inline(always)]
    pub fn has(self, flags: u64) -> bool {
        self.flags & flags != 0
    }

    /// Whether a transaction has updated or deleted the tuple, and no hint bit says that it aborted.
    #[inline(always)]
    pub fn is_superseded(self) -> bool {
        self.xmax != 0 && !self.has(LOCK_ONLY | XMAX_ABORTED)
    }

    /// Returns the row id of the next version, if `xmax` made one in this heap.
    #[inline(always)]
    pub fn next(self) -> Option<RowId> {
        Some(RowId(self.flags & NEXT)).filter(|&id| id != RowId::NONE)
    }

    #[inline(always)]
    pub fn encode(self) -> [u64; HEADER_WORDS] {
        [self.xmin.0, self.xmax, self.flags]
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
            xmax: self.page.word(self.start + XMAX_WORD),
            flags: self.page.word(self.start + FLAGS_WORD),
        }
    }

    /// Sets a hint bit. Does nothing if `flag` is zero, as it is for the updater in a multixact.
    pub fn set_hint(&self, hints: Hints<'_, C>, flag: u64) {
        if flag != 0 {
            hints.set_bits(self.start + FLAGS_WORD, flag);
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_xmax_with_no_mode_bits_holds_its_row_for_update() {
        for (flags, is_lock_only) in [(1 << 52, true), (1 << 53 | 7, false), (0, false)] {
            let header = TupleHeader { xmin: Xid(5), xmax: 9, flags };
            assert_eq!(header.xmax(), Xmax::single(Xid(9), RowLockMode::Update, !is_lock_only));
            assert_eq!(header.is_superseded(), !is_lock_only);
        }
    }
}
