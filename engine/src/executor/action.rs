//! What a statement does to each row that it finds.

use crate::heap::RowLockMode;

/// What to do to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Replace the row.
    Update,
    /// Delete the row.
    Delete,
    /// Keep other writers from the row until the transaction ends, as `FOR UPDATE` does.
    Lock,
    /// Lock the row, but pass over it if another transaction holds it, as `SKIP LOCKED` does.
    LockOrSkip,
    /// Lock the row, but fail if another transaction holds it, as `NOWAIT` does.
    LockOrFail,
    /// Lock the row `FOR NO KEY UPDATE`.
    NoKeyLock,
    /// Lock the row `FOR NO KEY UPDATE SKIP LOCKED`.
    NoKeyLockOrSkip,
    /// Lock the row `FOR NO KEY UPDATE NOWAIT`.
    NoKeyLockOrFail,
    /// Lock the row `FOR SHARE`.
    Share,
    /// Lock the row `FOR SHARE SKIP LOCKED`.
    ShareOrSkip,
    /// Lock the row `FOR SHARE NOWAIT`.
    ShareOrFail,
    /// Lock the row `FOR KEY SHARE`.
    KeyShare,
    /// Lock the row `FOR KEY SHARE SKIP LOCKED`.
    KeyShareOrSkip,
    /// Lock the row `FOR KEY SHARE NOWAIT`.
    KeyShareOrFail,
}

/// What to do about a row that another transaction holds in a conflicting mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum LockWait {
    /// Wait for that transaction to end.
    Block,
    /// Pass over the row, as `SKIP LOCKED` does.
    Skip,
    /// Fail with [`ErrorKind::Busy`](crate::ErrorKind::Busy), as `NOWAIT` does.
    Fail,
}

/// The actions that lock, by [`RowLockMode`] and then by [`LockWait`].
const LOCKS: [[Action; 3]; 4] = {
    use Action::*;
    [
        [KeyShare, KeyShareOrSkip, KeyShareOrFail],
        [Share, ShareOrSkip, ShareOrFail],
        [NoKeyLock, NoKeyLockOrSkip, NoKeyLockOrFail],
        [Lock, LockOrSkip, LockOrFail],
    ]
};

impl Action {
    /// The action that locks a row in `mode`.
    pub fn lock_in(mode: RowLockMode, wait: LockWait) -> Self {
        LOCKS[mode as usize][wait as usize]
    }

    #[inline(always)]
    pub(super) fn only_locks(self) -> bool {
        !matches!(self, Self::Update | Self::Delete)
    }

    /// The mode of an action that only locks.
    pub(super) fn mode(self) -> RowLockMode {
        use RowLockMode::*;
        let has_it = |mode: &RowLockMode| LOCKS[*mode as usize].contains(&self);
        [KeyShare, Share, NoKeyUpdate].into_iter().find(has_it).unwrap_or(Update)
    }

    pub(super) fn wait(self) -> LockWait {
        let has_it = |wait: &LockWait| LOCKS.iter().any(|waits| waits[*wait as usize] == self);
        [LockWait::Skip, LockWait::Fail].into_iter().find(has_it).unwrap_or(LockWait::Block)
    }
}
