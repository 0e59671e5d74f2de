//! What can be locked, and in which modes.

use latchlab_cpu::packed_newtype;

use crate::storage::{FileId, RowId, Xid};
use crate::sync::{HashKey, LockName, Mode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockTag {
    /// A table, an index or a sequence.
    Relation(FileId),
    /// The right to add pages to a file.
    Extend(FileId),
    /// An xid. Its transaction holds this lock, so that other clients can wait for the transaction
    /// to end.
    Transaction(Xid),
    /// The turn to lock a tuple next. The row lock itself is the tuple's `xmax`.
    Tuple(FileId, RowId),
    /// The right to vacuum a heap. PostgreSQL takes `ShareUpdateExclusiveLock` on the relation
    /// instead.
    Vacuum(FileId),
}

/// The first word of a relation's key.
const RELATION: u64 = 1;

impl LockTag {
    pub(super) fn key(self) -> HashKey {
        HashKey::new(match self {
            Self::Relation(file) => [RELATION, file.0.into()],
            Self::Extend(file) => [2, file.0.into()],
            Self::Transaction(xid) => [3, xid.0],
            Self::Tuple(file, row) => [u64::from(file.0) << 8 | 4, row.0],
            Self::Vacuum(file) => [5, file.0.into()],
        })
    }

    /// Returns the relation that a key's words name, or `None` if they are another kind of tag.
    pub(super) fn relation_of([kind, file]: [u64; 2]) -> Option<FileId> {
        (kind == RELATION).then_some(FileId(file as u32))
    }

    pub(super) fn name(self) -> LockName {
        match self {
            Self::Relation(_) | Self::Vacuum(_) => LockName::Relation,
            Self::Tuple(..) => LockName::Tuple,
            Self::Extend(_) => LockName::Extend,
            Self::Transaction(_) => LockName::TransactionId,
        }
    }
}

/// PostgreSQL's lock modes, as far as the engine uses them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    AccessShare,
    RowShare,
    RowExclusive,
    Share,
    Exclusive,
    AccessExclusive,
}

impl LockMode {
    pub const ALL: [Self; 6] = [
        Self::AccessShare,
        Self::RowShare,
        Self::RowExclusive,
        Self::Share,
        Self::Exclusive,
        Self::AccessExclusive,
    ];

    /// Results count a mode as shared if several clients can hold it at once.
    pub(super) fn counted_as(self) -> Mode {
        if self.is_weak() || self == Self::Share { Mode::Shared } else { Mode::Exclusive }
    }

    /// Whether the mode may take the fast path. Weak modes never conflict with each other.
    #[inline(always)]
    pub(super) fn is_weak(self) -> bool {
        matches!(self, Self::AccessShare | Self::RowShare | Self::RowExclusive)
    }

    pub(super) fn conflicts(self) -> LockMask {
        let modes: &[Self] = match self {
            Self::AccessShare => &[Self::AccessExclusive],
            Self::RowShare => &[Self::Exclusive, Self::AccessExclusive],
            Self::RowExclusive => &[Self::Share, Self::Exclusive, Self::AccessExclusive],
            Self::Share => &[Self::RowExclusive, Self::Exclusive, Self::AccessExclusive],
            Self::Exclusive => &Self::ALL[1..],
            Self::AccessExclusive => &Self::ALL,
        };
        modes.iter().fold(LockMask::NONE, |set, &mode| set.with(mode))
    }
}

/// A set of [`LockMode`]s, as PostgreSQL's `LOCKMASK`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct LockMask(pub u8);
packed_newtype!(LockMask, u8);

impl LockMask {
    pub const NONE: Self = Self(0);
    /// The modes that may take the fast path.
    pub const WEAK: Self = Self(0b111);

    #[inline(always)]
    pub fn with(self, mode: LockMode) -> Self {
        Self(self.0 | 1 << mode as u8)
    }

    pub fn without(self, mode: LockMode) -> Self {
        Self(self.0 & !(1 << mode as u8))
    }

    #[inline(always)]
    pub fn contains(self, mode: LockMode) -> bool {
        self.overlaps(Self::NONE.with(mode))
    }

    #[inline(always)]
    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = LockMode> {
        let mut left = self;
        std::iter::from_fn(move || {
            let mode = *LockMode::ALL.get(left.0.trailing_zeros() as usize)?;
            left.0 &= left.0 - 1;
            Some(mode)
        })
    }
}
