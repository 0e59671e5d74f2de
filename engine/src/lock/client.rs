//! Acquiring and releasing heavyweight locks, for one client.
//!
//! A relation lock is offered to the `relation_locks` variant, and then takes PostgreSQL's path:
//! the client's local locks, the fast path, the shared table, and a wait. Every other lock starts
//! at the shared table.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use latchlab_cpu::Cpu;

use super::tag::{LockMask, LockMode, LockTag};
use super::weak::{WeakLockClient, WeakLockVariant};
use super::{LockManager, deadlock};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::FileId;
use crate::sync::{Awoken, ClientId, Context, LockName, Mode};

/// How long a client waits before it looks for a deadlock, as in PostgreSQL.
const DEADLOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// The relation locks that the transaction holds in the fast path or the shared table, as in
/// PostgreSQL's `LOCALLOCK` table. Taking one of them again touches no shared memory.
#[derive(Default)]
struct LocalLocks {
    /// The modes held on each relation, indexed by file id.
    modes: Vec<LockMask>,
    /// The relations that are held in at least one mode.
    relations: Vec<FileId>,
}

impl LocalLocks {
    #[inline(always)]
    fn of(&self, relation: FileId) -> LockMask {
        self.modes.get(relation.0 as usize).copied().unwrap_or(LockMask::NONE)
    }

    #[inline(always)]
    fn add(&mut self, relation: FileId, mode: LockMode) {
        let index = relation.0 as usize;
        if index >= self.modes.len() {
            self.modes.resize(index + 1, LockMask::NONE);
        }
        if self.modes[index] == LockMask::NONE {
            self.relations.push(relation);
        }
        self.modes[index] = self.modes[index].with(mode);
    }
}

/// One client's connection to the [`LockManager`].
pub struct LockClient<'db> {
    pub(super) manager: &'db LockManager,
    /// The relation whose extension lock is held.
    pub(super) extending: Cell<Option<FileId>>,
    /// The client's part of the chosen `relation_locks` variant.
    weak: WeakLockClient<'db>,
    held: RefCell<LocalLocks>,
}

impl<'db> LockClient<'db> {
    pub fn new(manager: &'db LockManager, client: ClientId) -> Self {
        Self {
            manager,
            extending: Cell::new(None),
            weak: manager.weak.client(&manager.fast_path, client),
            held: RefCell::default(),
        }
    }

    /// Starts a transaction. In PostgreSQL's variant, this locks the transaction's virtual xid.
    #[inline(always)]
    pub fn begin_transaction<C: Cpu>(&self, cx: &Context<'_, C>) {
        self.weak.begin_transaction(cx);
    }

    /// Locks a relation until the transaction ends.
    ///
    /// Follows `LockRelationOid` in `storage/lmgr/lmgr.c`.
    #[doc(alias = "LockRelationOid")]
    #[inline(always)]
    pub fn lock_relation<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        relation: FileId,
        mode: LockMode,
    ) -> Result<()> {
        if mode.is_weak() && self.weak.try_lock(cx, relation, mode) {
            return Ok(());
        }
        self.acquire_relation(cx, relation, mode)
    }

    /// Takes a relation lock that the transaction does not hold yet: in the fast path if it is weak
    /// and a slot can take it, or else in the shared table.
    ///
    /// Follows `LockAcquireExtended` in `storage/lmgr/lock.c`.
    #[doc(alias = "LockAcquireExtended")]
    #[inline(never)]
    fn acquire_relation<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        relation: FileId,
        mode: LockMode,
    ) -> Result<()> {
        let (mut held, fast_path) = (self.held.borrow_mut(), &self.manager.fast_path);
        if held.of(relation).contains(mode) {
            return Ok(());
        }
        let fast = mode.is_weak()
            && fast_path.is_enabled()
            && fast_path.lock(cx, cx.id).grant(relation, mode);
        if fast {
            cx.counters.acquired_in(LockName::Relation, Mode::Shared);
        } else {
            // The variant may call `record_in_table` meanwhile, which borrows the local locks.
            drop(held);
            self.acquire_relation_in_table(cx, relation, mode)?;
            held = self.held.borrow_mut();
        }
        held.add(relation, mode);
        Ok(())
    }

    /// Takes a relation lock in the shared table. A strong lock first closes the fast path for the
    /// relation, so that the table knows every lock that could conflict.
    #[inline(never)]
    fn acquire_relation_in_table<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        relation: FileId,
        mode: LockMode,
    ) -> Result<()> {
        let (tag, LockManager { fast_path, table, .. }) =
            (LockTag::Relation(relation), self.manager);
        if mode.is_weak() {
            self.weak.before_weak_request(self, cx, relation)?;
            return self.acquire(cx, tag, mode);
        }
        let locked = fast_path
            .begin_strong(cx, table, relation)
            .and_then(|()| self.weak.before_strong_request(self, cx, relation, mode))
            .and_then(|()| self.acquire(cx, tag, mode));
        locked.inspect_err(|_| fast_path.end_strong(cx, relation))
    }

    /// Records in the shared table a weak lock that the client already holds in the variant's own
    /// state. Checks for no conflict, because the lock has been granted.
    pub(super) fn record_in_table<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        relation: FileId,
        mode: LockMode,
    ) -> Result<()> {
        let held = &mut *self.held.borrow_mut();
        if !held.of(relation).contains(mode) {
            let key = LockTag::Relation(relation).key();
            let partition = self.manager.table.partition(cx, key.hash());
            partition.grant(partition.set_up_lock(key, cx.id)?, mode);
            held.add(relation, mode);
        }
        Ok(())
    }

    /// Whether the transaction holds any relation lock in the fast path or the shared table.
    #[inline(always)]
    pub(super) fn has_local_locks(&self) -> bool {
        !self.held.borrow().relations.is_empty()
    }

    /// Releases the virtual xid and every relation lock.
    ///
    /// Follows `ProcReleaseLocks` in `storage/lmgr/proc.c`.
    #[doc(alias = "ProcReleaseLocks")]
    #[inline(always)]
    pub fn end_transaction<C: Cpu>(&self, cx: &Context<'_, C>) {
        self.weak.end_transaction(self, cx);
    }

    /// Releases the virtual xid, then the locks in the fast path, then the relation locks in the
    /// shared table.
    ///
    /// Follows `LockReleaseAll` in `storage/lmgr/lock.c`.
    #[doc(alias = "LockReleaseAll")]
    #[inline(never)]
    pub(super) fn release_all<C: Cpu>(&self, cx: &Context<'_, C>) {
        let fast_path = &self.manager.fast_path;
        fast_path.lock(cx, cx.id).set_virtual_xid(0);

        let LocalLocks { modes, relations } = &mut *self.held.borrow_mut();
        if fast_path.is_enabled() && !relations.is_empty() {
            let slots = fast_path.lock(cx, cx.id);
            for relation in relations.iter() {
                modes[relation.0 as usize].0 &= !slots.release(*relation).0;
            }
        }
        // The remaining locks were granted in the shared table, or moved there by a strong locker.
        for relation in relations.drain(..) {
            match std::mem::replace(&mut modes[relation.0 as usize], LockMask::NONE) {
                LockMask::NONE => {}
                in_table => self.release_relation_in_table(cx, relation, in_table),
            }
        }
    }

    #[inline(never)]
    fn release_relation_in_table<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        relation: FileId,
        modes: LockMask,
    ) {
        let key = LockTag::Relation(relation).key();
        self.manager.table.partition(cx, key.hash()).release(key, modes);
        for _ in modes.iter().filter(|mode| !mode.is_weak()) {
            self.manager.fast_path.end_strong(cx, relation);
        }
    }

    /// Takes a lock in the shared table, and waits for it if need be. The caller must not already
    /// hold it in this mode.
    ///
    /// Follows `LockAcquire` in `storage/lmgr/lock.c`.
    #[doc(alias = "LockAcquire")]
    pub fn acquire<C: Cpu>(&self, cx: &Context<'_, C>, tag: LockTag, mode: LockMode) -> Result<()> {
        if !self.request(cx, tag, mode, true)? {
            cx.timed_wait(tag.name(), || self.wait(cx, tag))?;
        }
        cx.counters.acquired_in(tag.name(), mode.counted_as());
        Ok(())
    }

    /// Takes a lock as [`acquire`](Self::acquire) does, and releases it when the guard is dropped.
    pub fn hold<'a, C: Cpu>(
        &'a self,
        cx: &'a Context<'a, C>,
        tag: LockTag,
        mode: LockMode,
    ) -> Result<HeavyweightGuard<'a, C>> {
        self.acquire(cx, tag, mode).map(|()| HeavyweightGuard { locks: self, cx, tag, mode })
    }

    /// Takes a lock as [`acquire`](Self::acquire) does, but returns false instead of waiting.
    pub fn try_acquire<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        tag: LockTag,
        mode: LockMode,
    ) -> Result<bool> {
        let granted = self.request(cx, tag, mode, false)?;
        if granted {
            cx.counters.acquired_in(tag.name(), mode.counted_as());
        }
        Ok(granted)
    }

    /// Grants a lock if it is available, and returns whether it was. If it was not and `queue` is
    /// set, the client joins the wait queue and must then call [`wait`](Self::wait).
    fn request<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        tag: LockTag,
        mode: LockMode,
        queue: bool,
    ) -> Result<bool> {
        let key = tag.key();
        let partition = self.manager.table.partition(cx, key.hash());
        let request = partition.set_up_lock(key, cx.id)?;
        let available = partition.is_available(request, mode);
        match (available, queue) {
            (true, _) => partition.grant(request, mode),
            (false, true) => partition.enqueue(request, mode),
            (false, false) => partition.clean_up(key, request),
        }
        Ok(available)
    }

    /// Sleeps in the wait queue until the lock is granted. Leaves the queue and fails on a deadlock
    /// or an interrupt.
    ///
    /// Follows `ProcSleep` in `storage/lmgr/proc.c`.
    #[doc(alias = "ProcSleep")]
    fn wait<C: Cpu>(&self, cx: &Context<'_, C>, tag: LockTag) -> Result<()> {
        if let LockTag::Extend(_) = tag {
            // The holder of an extension lock waits for no other heavyweight lock, so this wait
            // cannot be part of a deadlock, and ends soon.
            cx.await_grant();
            return Ok(());
        }
        let (key, table) = (tag.key(), &self.manager.table);
        // One check is enough: a cycle that forms later is found by the client that closes it.
        let mut awoken = cx.await_grant_interruptibly(Some(DEADLOCK_TIMEOUT));
        if awoken == Awoken::TimedOut {
            if let Err(error) = self.weak.before_deadlock_check(self, cx) {
                return if table.partition(cx, key.hash()).leave_wait_queue(key) {
                    Err(error)
                } else {
                    Ok(())
                };
            }
            if deadlock::check_deadlock(table, cx, key) {
                return Err(Error::new(ErrorKind::Deadlock, "deadlock detected"));
            }
            awoken = cx.await_grant_interruptibly(None);
        }
        if awoken == Awoken::Interrupted && table.partition(cx, key.hash()).leave_wait_queue(key) {
            return Err(interrupted());
        }
        Ok(())
    }

    /// Releases one mode of a lock that [`acquire`](Self::acquire) took.
    ///
    /// Follows `LockRelease` in `storage/lmgr/lock.c`.
    #[doc(alias = "LockRelease")]
    pub fn release<C: Cpu>(&self, cx: &Context<'_, C>, tag: LockTag, mode: LockMode) {
        let key = tag.key();
        self.manager.table.partition(cx, key.hash()).release(key, LockMask::NONE.with(mode));
    }

    /// Counts the clients that hold or wait for a lock.
    ///
    /// Follows `LockWaiterCount` in `storage/lmgr/lock.c`.
    #[doc(alias = "LockWaiterCount")]
    pub fn request_count<C: Cpu>(&self, cx: &Context<'_, C>, tag: LockTag) -> u32 {
        let key = tag.key();
        self.manager.table.partition(cx, key.hash()).request_count(key)
    }
}

pub(super) fn interrupted() -> Error {
    Error::new(ErrorKind::Interrupted, "interrupted while waiting for a lock")
}

/// A lock in the shared table that does not last until the transaction ends.
#[must_use]
pub struct HeavyweightGuard<'a, C: Cpu> {
    locks: &'a LockClient<'a>,
    cx: &'a Context<'a, C>,
    tag: LockTag,
    mode: LockMode,
}

impl<C: Cpu> Drop for HeavyweightGuard<'_, C> {
    fn drop(&mut self) {
        self.locks.release(self.cx, self.tag, self.mode);
    }
}
