//! Identifiers that are stored on disk: of files, pages, tuples, transactions and WAL positions.

use std::fmt;

use latchlab_cpu::packed_newtype;
use serde::{Deserialize, Serialize};

/// Identifies the file of a heap, index or free space map, like PostgreSQL's `RelFileNumber`. An id
/// is never zero, and is never used twice in one database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId(pub u32);
packed_newtype!(FileId, u32);

/// A page's position in its file: PostgreSQL's `BlockNumber`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Block(pub u32);

/// A file and a block, like PostgreSQL's `BufferTag`. Both fit in one word, so that a page id can
/// be read atomically.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PageId(pub u64);
packed_newtype!(PageId, u64);

impl PageId {
    /// No page.
    pub const NONE: Self = Self(0);

    /// The page at `block` of `file`.
    #[inline(always)]
    pub fn new(file: FileId, block: Block) -> Self {
        Self(u64::from(file.0) << 32 | u64::from(block.0))
    }

    /// The file that holds the page.
    #[inline(always)]
    pub fn file(self) -> FileId {
        FileId((self.0 >> 32) as u32)
    }

    /// The page's block number.
    #[inline(always)]
    pub fn block(self) -> Block {
        Block(self.0 as u32)
    }
}

/// Where a tuple lies in its heap, like PostgreSQL's `ItemPointerData`: a block, and the number of
/// a line pointer, counted from 1. Fits in 48 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowId(pub u64);

impl RowId {
    /// No tuple. Sorts before every real tuple id.
    pub const NONE: Self = Self(0);

    /// The tuple at line pointer `slot` of `block`.
    #[inline(always)]
    pub fn new(block: Block, slot: u16) -> Self {
        Self(u64::from(block.0) << 16 | u64::from(slot))
    }

    /// The block that holds the tuple.
    #[inline(always)]
    pub fn block(self) -> Block {
        Block((self.0 >> 16) as u32)
    }

    /// The number of the tuple's line pointer: PostgreSQL's `OffsetNumber`.
    #[inline(always)]
    pub fn slot(self) -> u16 {
        self.0 as u16
    }
}

impl fmt::Display for RowId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({},{})", self.block().0, self.slot())
    }
}

/// A transaction id (xid), like PostgreSQL's `FullTransactionId`. At 64 bits an xid never wraps
/// around, so no tuple needs freezing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Xid(pub u64);
packed_newtype!(Xid, u64);

impl Xid {
    /// No transaction.
    pub const NONE: Self = Self(0);
    /// The `xmin` of bulk-loaded tuples. Every snapshot sees this xid as committed.
    pub const FROZEN: Self = Self(2);
    /// The first xid that is assigned to a transaction.
    pub const FIRST: Self = Self(3);

    /// The xid that is assigned after this one. As in PostgreSQL, xids whose low 32 bits are below
    /// 3 are skipped.
    #[inline(always)]
    pub fn next(self) -> Self {
        Self(self.0 + 1).or_next_valid()
    }

    /// This xid if it can be assigned, or else the first later xid that can.
    #[inline(always)]
    pub fn or_next_valid(self) -> Self {
        Self(self.0 + Self::FIRST.0.saturating_sub(self.low().into()))
    }

    /// The low 32 bits, which is all that the proc array stores.
    #[inline(always)]
    pub fn low(self) -> u32 {
        self.0 as u32
    }

    /// Widens the 32-bit xid `low` to the 64-bit xid that is nearest to `self`.
    #[inline(always)]
    pub fn nearest(self, low: u32) -> Self {
        Self(self.0.wrapping_add_signed((low.wrapping_sub(self.low()) as i32).into()))
    }
}

/// A position in the WAL, in bytes since the database was created: PostgreSQL's `XLogRecPtr`. Zero
/// is before every record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lsn(pub u64);
packed_newtype!(Lsn, u64);
