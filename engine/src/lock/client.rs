//! Acquiring and releasing heavyweight locks, for one client.
//!
//! A relation lock is offered to the `relation_locks` variant, and then takes PostgreSQL's path:
//! the client's local locks, the fast path, the shared table, and a wait. Every other lock starts
//! at the shared table.

use std::cell::{Cell, RefCell};

use latchlab_cpu::Cpu;

use super::fast_path::{GROUP_SLOTS, GroupNumber, Oid};
use super::local::{LocalLocks, LockCount, Until};
use super::tag::{LockMask, LockMode, LockTag};
use super::weak::{WeakLockClient, WeakLockVariant};
use super::{LockManager, deadlock};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::FileId;
use crate::sync::{Awoken, ClientId, Context, LockName, Mode};

/// One client's connection to the [`LockManager`].
pub struct LockClient<'db> {
    pub(super) manager: &'db LockManager,
    /// The relation whose extension lock is held.
    pub(super) extending: Cell<Option<FileId>>,
    /// The client's part of the chosen `relation_locks` variant.
    weak: WeakLockClient<'db>,
    held: RefCell<LocalLocks>,
    /// How many slots of each fast-path group the client has filled, as in PostgreSQL's
    /// `FastPathLocalUseCounts`. A count is too high after a strong locker has moved a lock.
    used_slots: Box<[Cell<u8>]>,
    /// The relations' OIDs, indexed by file id. Beyond the end, the file id stands for the OID.
    oids: &'db [Oid],
}

impl<'db> LockClient<'db> {
    pub fn new(manager: &'db LockManager, client: ClientId) -> Self {
        Self {
            manager,
            extending: Cell::new(None),
            weak: manager.weak.client(&manager.fast_path, client),
            held: RefCell::default(),
            used_slots: vec![Cell::new(0); manager.fast_path.groups_per_client().max(1)].into(),
            oids: &[],
        }
    }

    /// Gives the client the relations' OIDs, indexed by file id. All clients must have the same.
    pub fn with_oids(self, oids: &'db [Oid]) -> Self {
        Self { oids, ..self }
    }

    #[inline(always)]
    fn group_of(&self, relation: FileId) -> GroupNumber {
        let oid = self.oids.get(relation.0 as usize).copied().unwrap_or(Oid(relation.0));
        self.manager.fast_path.group_of(oid)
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
        self.acquire_relation(cx, relation, mode, Until::SubtransactionAborts)
    }

    /// Locks a table and then one of its indexes, until the transaction ends.
    #[inline(always)]
    pub fn lock_both<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        both: [FileId; 2],
        mode: LockMode,
    ) -> Result<()> {
        if mode.is_weak() && self.weak.try_lock_both(cx, both, mode) {
            return Ok(());
        }
        self.lock_relation(cx, both[0], mode)?;
        self.lock_relation(cx, both[1], mode)
    }

    /// Locks an index in `RowExclusive` mode until [`end_statement`](Self::end_statement), or else
    /// until the transaction ends. A lock that the transaction holds already is not shortened.
    #[inline(always)]
    pub fn lock_for_statement<C: Cpu>(&self, cx: &Context<'_, C>, index: FileId) -> Result<()> {
        if self.weak.try_lock(cx, index, LockMode::RowExclusive) {
            return Ok(());
        }
        self.acquire_relation(cx, index, LockMode::RowExclusive, Until::StatementEnds)
    }

    /// Locks a sequence in `RowExclusive` mode until the transaction ends, even if the current
    /// subtransaction rolls back.
    ///
    /// Follows `lock_and_open_sequence` in `commands/sequence.c`.
    #[doc(alias = "lock_and_open_sequence")]
    pub fn lock_sequence<C: Cpu>(&self, cx: &Context<'_, C>, sequence: FileId) -> Result<()> {
        if self.weak.try_lock(cx, sequence, LockMode::RowExclusive) {
            return Ok(());
        }
        self.acquire_relation(cx, sequence, LockMode::RowExclusive, Until::TransactionEnds)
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
        until: Until,
    ) -> Result<()> {
        if self.held.borrow_mut().renew(relation, mode, until) {
            return Ok(());
        }
        let is_fast = mode.is_weak() && self.try_fast_path(cx, relation, mode);
        if is_fast {
            cx.counters.acquired_in(LockName::Relation, Mode::Shared);
        } else {
            self.acquire_relation_in_table(cx, relation, mode)?;
        }
        self.held.borrow_mut().add(relation, mode, until, is_fast);
        Ok(())
    }

    /// Records a weak lock in the fast path, and returns whether that was possible. If the
    /// relation's group is known to be full, `LockFastPath` is not taken.
    ///
    /// Part of `FastPathGrantRelationLock`.
    #[inline(always)]
    fn try_fast_path<C: Cpu>(&self, cx: &Context<'_, C>, relation: FileId, mode: LockMode) -> bool {
        let (fast_path, group) = (&self.manager.fast_path, self.group_of(relation));
        if !fast_path.is_enabled() || usize::from(self.used_slots[group.0].get()) == GROUP_SLOTS {
            return false;
        }
        let slots = fast_path.lock(cx, cx.id);
        let is_granted = slots.grant(group, relation, mode);
        self.used_slots[group.0].set(slots.count_used(group));
        is_granted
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
            .begin_strong(cx, table, self.group_of(relation), relation)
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
        if !held.renew(relation, mode, Until::TransactionEnds) {
            let key = LockTag::Relation(relation).key();
            let partition = self.manager.table.partition(cx, key.hash());
            partition.grant(partition.set_up_lock(key, cx.id)?, mode);
            held.add(relation, mode, Until::TransactionEnds, false);
        }
        Ok(())
    }

    /// Whether the transaction holds any relation lock in the fast path or the shared table.
    #[inline(always)]
    pub(super) fn has_local_locks(&self) -> bool {
        !self.held.borrow().is_empty()
    }

    /// Releases the locks that [`lock_for_statement`](Self::lock_for_statement) took.
    ///
    /// Follows `ExecCloseIndices` in `executor/execIndexing.c`.
    #[doc(alias = "ExecCloseIndices")]
    pub fn end_statement<C: Cpu>(&self, cx: &Context<'_, C>) {
        let held = &mut *self.held.borrow_mut();
        while let Some((relation, mode)) = held.pop_for_statement() {
            self.release_relation(cx, relation, mode);
        }
    }

    /// Marks the start of a subtransaction, for [`release_since`](Self::release_since).
    pub fn count(&self) -> LockCount {
        self.held.borrow().count()
    }

    /// Releases the relation locks that were first taken after `count`, because their
    /// subtransactions have rolled back.
    ///
    /// Follows `LockReleaseCurrentOwner` in `storage/lmgr/lock.c`.
    #[doc(alias = "LockReleaseCurrentOwner")]
    pub fn release_since<C: Cpu>(&self, cx: &Context<'_, C>, count: LockCount) {
        let held = &mut *self.held.borrow_mut();
        while let Some((relation, mode)) = held.pop_since(count) {
            self.release_relation(cx, relation, mode);
        }
    }

    /// Releases one relation lock. As in PostgreSQL, a weak lock is looked for in the fast path
    /// first, wherever it was granted.
    fn release_relation<C: Cpu>(&self, cx: &Context<'_, C>, relation: FileId, mode: LockMode) {
        let (fast_path, group) = (&self.manager.fast_path, self.group_of(relation));
        if mode.is_weak() && self.used_slots[group.0].get() > 0 {
            let slots = fast_path.lock(cx, cx.id);
            let released = slots.release(group, relation, LockMask::NONE.with(mode));
            self.used_slots[group.0].set(slots.count_used(group));
            if released != LockMask::NONE {
                return;
            }
        }
        self.release(cx, LockTag::Relation(relation), mode);
        if !mode.is_weak() {
            fast_path.end_strong(cx, relation);
        }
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

        let (mut slots, mut any_in_table) = (None, false);
        for (relation, lock) in self.held.borrow_mut().drain() {
            any_in_table |= lock.in_table != LockMask::NONE;
            if lock.fast != LockMask::NONE {
                let slots = slots.get_or_insert_with(|| fast_path.lock(cx, cx.id));
                let group = self.group_of(relation);
                // A mode that is missing from its slot was moved to the table by a strong locker.
                any_in_table |= slots.release(group, relation, lock.fast) != lock.fast;
                self.used_slots[group.0].set(0);
            }
        }
        drop(slots);
        if any_in_table {
            self.manager.table.release_relations(cx, |relation, modes| {
                for _ in modes.iter().filter(|mode| !mode.is_weak()) {
                    fast_path.end_strong(cx, relation);
                }
            });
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
    ///
    /// Part of `LockAcquire`.
    fn request<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        tag: LockTag,
        mode: LockMode,
        queue: bool,
    ) -> Result<bool> {
        let key = tag.key();
        let partition = self.manager.table.partition(cx, key.hash());
        if let (LockTag::Transaction(xid), LockMode::Share, Some(lazy)) =
            (tag, mode, &self.manager.lazy_xids)
        {
            lazy.enter(&cx.cpu, &partition, xid)?;
        }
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
        let mut awoken = cx.await_grant_interruptibly(Some(self.manager.deadlock_timeout));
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
