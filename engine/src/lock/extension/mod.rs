//! The relation extension lock, which lets one client at a time add pages to a relation.
//!
//! The lock is released as soon as the pages are added, not at commit. It cannot be part of a
//! deadlock, even where unrelated relations share one lock, because its holder never waits for a
//! client that may be waiting for it:
//!
//! - A client holds at most one extension lock, and takes no heavyweight lock while it does.
//! - A client may wait for the extension lock while it holds the content lock of an index page that
//!   is in the tree, or of a page just added for the same split, but of no other page.
//! - The holder waits only for the content locks of free space map pages and of the page that it is
//!   adding. It only tries the content lock of a victim buffer.

mod hashed;
mod heavyweight;

use latchlab_cpu::Cpu;

use super::{LockClient, LockConfig, LockManager};
use crate::error::Result;
use crate::mechanism::mechanism;
use crate::storage::FileId;
use crate::sync::Context;

mechanism! { $
    /// The setting `extension_lock`.
    choice ExtensionLockKind, state ExtensionLocks(LockConfig), forward with_variant {
        heavyweight::Heavyweight,
        hashed::Hashed,
    }
}

/// One way to lock a relation for extension.
trait ExtensionLockVariant {
    fn acquire<C: Cpu>(&self, lock: ExtensionLock<'_, C>) -> Result<()>;

    fn try_acquire<C: Cpu>(&self, lock: ExtensionLock<'_, C>) -> Result<bool>;

    fn release<C: Cpu>(&self, lock: ExtensionLock<'_, C>);

    /// Returns the variant's measure of contention, which decides how many pages an extension adds.
    fn waiters<C: Cpu>(&self, lock: ExtensionLock<'_, C>) -> u32;

    /// Counts the `relations` that share their lock with another of them. Returns `None` if the
    /// variant gives each relation its own lock.
    fn sharing(&self, _relations: &[FileId]) -> Option<usize> {
        None
    }
}

impl LockManager {
    /// Counts the `relations` that share their extension lock with another of them. Returns `None`
    /// if each relation has its own lock.
    pub fn sharing_extension_locks(&self, relations: &[FileId]) -> Option<usize> {
        with_variant!(&self.extension, variant => variant.sharing(relations))
    }
}

/// One client's handle on one relation's extension lock, which it need not hold.
pub struct ExtensionLock<'a, C> {
    pub locks: &'a LockClient<'a>,
    pub cx: &'a Context<'a, C>,
    pub relation: FileId,
}

impl<C> Clone for ExtensionLock<'_, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for ExtensionLock<'_, C> {}

impl<'a, C: Cpu> ExtensionLock<'a, C> {
    /// Takes the lock. A client that already holds it may take it again, because a heap's free
    /// space map is extended under the heap's extension lock.
    ///
    /// Follows `LockRelationForExtension` in `storage/lmgr/lmgr.c`.
    #[doc(alias = "LockRelationForExtension")]
    pub fn acquire(self) -> Result<ExtensionGuard<'a, C>> {
        if self.is_held() {
            return Ok(ExtensionGuard(None));
        }
        with_variant!(&self.locks.manager.extension, variant => variant.acquire(self))?;
        Ok(self.held())
    }

    /// Takes the lock as [`acquire`](Self::acquire) does, but returns `None` instead of waiting.
    ///
    /// Follows `ConditionalLockRelationForExtension` in `storage/lmgr/lmgr.c`.
    #[doc(alias = "ConditionalLockRelationForExtension")]
    pub fn try_acquire(self) -> Result<Option<ExtensionGuard<'a, C>>> {
        if self.is_held() {
            return Ok(Some(ExtensionGuard(None)));
        }
        let taken =
            with_variant!(&self.locks.manager.extension, variant => variant.try_acquire(self))?;
        Ok(taken.then(|| self.held()))
    }

    fn is_held(self) -> bool {
        let held = self.locks.extending.get();
        debug_assert!(held.is_none_or(|held| held == self.relation), "a second extension lock");
        held == Some(self.relation)
    }

    fn held(self) -> ExtensionGuard<'a, C> {
        self.locks.extending.set(Some(self.relation));
        ExtensionGuard(Some(self))
    }

    /// Counts the clients at the lock. Whether the holder is included depends on the variant.
    ///
    /// Follows `RelationExtensionLockWaiterCount` in `storage/lmgr/lmgr.c`.
    #[doc(alias = "RelationExtensionLockWaiterCount")]
    pub fn waiters(self) -> u32 {
        with_variant!(&self.locks.manager.extension, variant => variant.waiters(self))
    }
}

/// A held extension lock. Dropping the client's outermost guard releases the lock.
#[must_use]
pub struct ExtensionGuard<'a, C: Cpu>(Option<ExtensionLock<'a, C>>);

impl<C: Cpu> Drop for ExtensionGuard<'_, C> {
    /// Follows `UnlockRelationForExtension` in `storage/lmgr/lmgr.c`.
    #[doc(alias = "UnlockRelationForExtension")]
    fn drop(&mut self) {
        if let Some(lock) = self.0 {
            lock.locks.extending.set(None);
            with_variant!(&lock.locks.manager.extension, variant => variant.release(lock));
        }
    }
}
