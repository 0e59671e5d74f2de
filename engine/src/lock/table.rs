//! The shared lock table: a `LOCK` for each locked object, and a `PROCLOCK` for each client that
//! holds or wants the object. Both lie in the object's partition, whose LWLock protects them and
//! the object's wait queue.

use crossbeam_utils::CachePadded;
use latchlab_cpu::{Arena, Cpu, Packed, RegionName, SharedSlice, Word};

use super::tag::{LockMask, LockMode};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{
    ClientId, ClientLink, Context, EntryId, HashKey, HashTable, LockName, Mode, Partition,
    PartitionLocks,
};

pub const PARTITIONS: usize = 16;

/// PostgreSQL's `LOCK`: the state of one locked object. An unused entry is all zeros.
#[derive(Default)]
pub struct LockEntry {
    granted: [Word<u16>; LockMode::ALL.len()],
    waiting: [Word<u16>; LockMode::ALL.len()],
    first_holder: Word<EntryId>,
    first_waiter: Word<ClientLink>,
    last_waiter: Word<ClientLink>,
}

/// PostgreSQL's `PROCLOCK`: the modes that one client holds on one object. An unused entry holds no
/// modes.
#[derive(Default)]
struct ProcLock {
    client: Word<ClientId>,
    modes: Word<LockMask>,
    next: Word<EntryId>,
    previous: Word<EntryId>,
}

/// What a client is waiting for, as in the `waitLock` fields of PostgreSQL's `PGPROC`.
#[derive(Default)]
struct LockWaiter {
    /// The awaited object, or `NONE` if the client is in no wait queue.
    object: Word<EntryId>,
    holder: Word<EntryId>,
    mode: Word<u8>,
    next: Word<ClientLink>,
}

pub struct LockTable {
    partitions: PartitionLocks,
    objects: HashTable<LockEntry>,
    holders: HashTable<ProcLock>,
    waiters: SharedSlice<CachePadded<LockWaiter>>,
}

impl LockTable {
    pub fn new(arena: &mut Arena, clients: usize, locks: usize) -> Self {
        Self {
            partitions: PartitionLocks::new(
                arena,
                RegionName::Locks,
                LockName::LockManager,
                PARTITIONS,
            ),
            objects: HashTable::new(
                arena,
                RegionName::Locks.label("LOCK table"),
                locks,
                PARTITIONS,
            ),
            holders: HashTable::new(
                arena,
                RegionName::Locks.label("PROCLOCK table"),
                2 * locks,
                PARTITIONS,
            ),
            waiters: arena.per_client(
                RegionName::ProcArray.label("lock waiter"),
                clients,
                1,
                Default::default,
            ),
        }
    }

    /// Locks the partition that `hash` falls in. As in PostgreSQL, the partition's LWLock is always
    /// taken exclusively, whatever mode the heavyweight lock is wanted in.
    pub fn partition<'a, C: Cpu>(
        &'a self,
        cx: &'a Context<'a, C>,
        hash: usize,
    ) -> LockedPartition<'a, C> {
        LockedPartition {
            table: self,
            cx,
            partition: self.partitions.lock(cx, hash, Mode::Exclusive),
        }
    }
}

/// An object's `LOCK`, and one client's `PROCLOCK` for that object.
#[derive(Clone, Copy)]
pub struct LockRequest {
    object: EntryId,
    holder: EntryId,
}

/// One partition of the table, with its LWLock held.
pub struct LockedPartition<'a, C: Cpu> {
    table: &'a LockTable,
    cx: &'a Context<'a, C>,
    partition: Partition<'a, C>,
}

fn holder_key(key: HashKey, object: EntryId, client: ClientId) -> HashKey {
    HashKey::beside(key, PARTITIONS, [object.pack().into(), client.index() as u64])
}

impl<C: Cpu> LockedPartition<'_, C> {
    fn object(&self, id: EntryId) -> &LockEntry {
        self.table.objects.value(&self.partition, id)
    }

    fn holder(&self, id: EntryId) -> &ProcLock {
        self.table.holders.value(&self.partition, id)
    }

    fn waiter(&self, client: ClientId) -> &LockWaiter {
        &self.table.waiters[client.index()]
    }

    pub fn find(&self, key: HashKey, client: ClientId) -> Option<LockRequest> {
        let object = self.table.objects.find(&self.partition, key)?;
        let holder = self.table.holders.find(&self.partition, holder_key(key, object, client))?;
        Some(LockRequest { object, holder })
    }

    /// Finds or makes the `LOCK` for `key` and the client's `PROCLOCK`. The caller must then grant
    /// the request, queue it, or call [`clean_up`](Self::clean_up).
    ///
    /// Follows `SetupLockInTable` in `storage/lmgr/lock.c`.
    #[doc(alias = "SetupLockInTable")]
    pub fn set_up_lock(&self, key: HashKey, client: ClientId) -> Result<LockRequest> {
        let (cpu, table, partition) = (&self.cx.cpu, self.table, &self.partition);
        let full = || {
            Error::new(
                ErrorKind::Resources,
                "the shared lock table is full; allow more locks for each client",
            )
        };
        let object = table
            .objects
            .find(partition, key)
            .or_else(|| table.objects.insert(partition, key))
            .ok_or_else(full)?;
        let own_key = holder_key(key, object, client);
        if let Some(holder) = table.holders.find(partition, own_key) {
            return Ok(LockRequest { object, holder });
        }
        let Some(holder) = table.holders.insert(partition, own_key) else {
            self.remove_if_unused(key, object);
            return Err(full());
        };
        let (entry, first) = (self.holder(holder), &self.object(object).first_holder);
        entry.client.set(cpu, client);
        entry.previous.set(cpu, EntryId::NONE);
        entry.next.set(cpu, first.get(cpu));
        if let Some(next) = first.get(cpu).some() {
            self.holder(next).previous.set(cpu, holder);
        }
        first.set(cpu, holder);
        Ok(LockRequest { object, holder })
    }

    /// Returns the modes whose count is above zero, not counting the caller's `own` modes.
    fn modes_with_count(&self, counts: &[Word<u16>], own: LockMask) -> LockMask {
        let others = |mode: &LockMode| {
            counts[*mode as usize].get(&self.cx.cpu) > u16::from(own.contains(*mode))
        };
        LockMode::ALL.into_iter().filter(others).fold(LockMask::NONE, LockMask::with)
    }

    /// Whether `mode` conflicts with a mode that another client holds on the object.
    ///
    /// Follows `LockCheckConflicts` in `storage/lmgr/lock.c`.
    #[doc(alias = "LockCheckConflicts")]
    fn conflicts_with_holders(&self, request: LockRequest, mode: LockMode) -> bool {
        let own = self.holder(request.holder).modes.get(&self.cx.cpu);
        mode.conflicts().overlaps(self.modes_with_count(&self.object(request.object).granted, own))
    }

    /// Whether the request's client holds the object in some mode already.
    pub fn is_holder(&self, request: LockRequest) -> bool {
        self.holder(request.holder).modes.get(&self.cx.cpu) != LockMask::NONE
    }

    /// Whether a new request may be granted now. A client that already holds the object passes the
    /// wait queue, because the waiters may be waiting for that very client.
    pub fn is_available(&self, request: LockRequest, mode: LockMode) -> bool {
        let is_holder = self.is_holder(request);
        let awaited = self.modes_with_count(&self.object(request.object).waiting, LockMask::NONE);
        (is_holder || !mode.conflicts().overlaps(awaited))
            && !self.conflicts_with_holders(request, mode)
    }

    /// Records that the request's client holds the object in `mode`.
    ///
    /// Follows `GrantLock` in `storage/lmgr/lock.c`.
    #[doc(alias = "GrantLock")]
    pub fn grant(&self, request: LockRequest, mode: LockMode) {
        let cpu = &self.cx.cpu;
        self.object(request.object).granted[mode as usize].modify(cpu, |count| count + 1);
        self.holder(request.holder).modes.modify(cpu, |modes| modes.with(mode));
    }

    /// Puts the caller at the tail of the object's wait queue, ready to sleep.
    ///
    /// Follows `JoinWaitQueue` in `storage/lmgr/proc.c`.
    #[doc(alias = "JoinWaitQueue")]
    pub fn enqueue(&self, request: LockRequest, mode: LockMode) {
        let (cpu, own) = (&self.cx.cpu, ClientLink(Some(self.cx.id)));
        let (object, waiter) = (self.object(request.object), self.waiter(self.cx.id));
        self.cx.prepare_for_grant();
        waiter.object.set(cpu, request.object);
        waiter.holder.set(cpu, request.holder);
        waiter.mode.set(cpu, mode as u8);
        waiter.next.set(cpu, ClientLink(None));
        object.waiting[mode as usize].modify(cpu, |count| count + 1);
        object
            .last_waiter
            .get(cpu)
            .0
            .map_or(&object.first_waiter, |last| &self.waiter(last).next)
            .set(cpu, own);
        object.last_waiter.set(cpu, own);
    }

    /// Returns the request that `client` is waiting with. To ask about another client, the caller
    /// must hold the partition of that request, or else every partition.
    pub fn awaited(&self, client: ClientId) -> Option<(LockRequest, LockMode)> {
        let (cpu, waiter) = (&self.cx.cpu, self.waiter(client));
        let request =
            LockRequest { object: waiter.object.get(cpu).some()?, holder: waiter.holder.get(cpu) };
        Some((request, LockMode::ALL[usize::from(waiter.mode.get(cpu))]))
    }

    /// Walks the object's wait queue from its head. The caller may dequeue the client just yielded.
    pub fn queue(
        &self,
        request: LockRequest,
    ) -> impl Iterator<Item = (ClientId, LockRequest, LockMode)> {
        let cpu = &self.cx.cpu;
        let first = self.object(request.object).first_waiter.get(cpu).0;
        std::iter::successors(first, |&client| self.waiter(client).next.get(cpu).0).filter_map(
            |client| self.awaited(client).map(|(request, mode)| (client, request, mode)),
        )
    }

    pub fn holders(&self, request: LockRequest) -> impl Iterator<Item = (ClientId, LockMask)> {
        let cpu = &self.cx.cpu;
        let first = self.object(request.object).first_holder.get(cpu).some();
        std::iter::successors(first, |&id| self.holder(id).next.get(cpu).some())
            .map(|id| (self.holder(id).client.get(cpu), self.holder(id).modes.get(cpu)))
    }

    /// Counts the granted and the awaited requests for an object.
    pub fn request_count(&self, key: HashKey) -> u32 {
        self.table.objects.find(&self.partition, key).map_or(0, |id| {
            let object = self.object(id);
            object
                .granted
                .iter()
                .chain(&object.waiting)
                .map(|count| u32::from(count.get(&self.cx.cpu)))
                .sum()
        })
    }

    fn dequeue(
        &self,
        client: ClientId,
        previous: Option<ClientId>,
        request: LockRequest,
        mode: LockMode,
    ) {
        let (cpu, object) = (&self.cx.cpu, self.object(request.object));
        let next = self.waiter(client).next.get(cpu);
        previous
            .map_or(&object.first_waiter, |previous| &self.waiter(previous).next)
            .set(cpu, next);
        if next.0.is_none() {
            object.last_waiter.set(cpu, ClientLink(previous));
        }
        object.waiting[mode as usize].modify(cpu, |count| count - 1);
        self.waiter(client).object.set(cpu, EntryId::NONE);
    }

    /// Takes the caller out of the wait queue. Returns false if the caller was granted the lock
    /// first.
    ///
    /// Follows `RemoveFromWaitQueue` in `storage/lmgr/lock.c`.
    #[doc(alias = "RemoveFromWaitQueue")]
    pub fn leave_wait_queue(&self, key: HashKey) -> bool {
        let Some((request, mode)) = self.awaited(self.cx.id) else { return false };
        let previous = self
            .queue(request)
            .map(|(client, ..)| client)
            .take_while(|&client| client != self.cx.id)
            .last();
        self.dequeue(self.cx.id, previous, request, mode);
        self.clean_up(key, request);
        true
    }

    /// Releases those of `modes` that the caller holds on an object, and wakes waiters.
    ///
    /// Follows `UnGrantLock` in `storage/lmgr/lock.c`.
    #[doc(alias = "UnGrantLock")]
    pub fn release(&self, key: HashKey, modes: LockMask) {
        let cpu = &self.cx.cpu;
        let Some(request) = self.find(key, self.cx.id) else { return };
        let held = &self.holder(request.holder).modes;
        for mode in LockMask(held.get(cpu).0 & modes.0).iter() {
            self.object(request.object).granted[mode as usize].modify(cpu, |count| count - 1);
            held.modify(cpu, |held| held.without(mode));
        }
        self.clean_up(key, request);
    }

    /// Grants the object to each waiter that conflicts with no holder and no waiter ahead of it,
    /// and wakes that waiter. A waiter that already holds the object ignores the waiters ahead.
    ///
    /// Follows `ProcLockWakeup` in `storage/lmgr/proc.c`.
    #[doc(alias = "ProcLockWakeup")]
    #[inline(always)]
    fn wake_waiters(&self, own: LockRequest) {
        let (mut ahead, mut previous) = (LockMask::NONE, None);
        for (client, request, mode) in self.queue(own) {
            let is_holder = self.is_holder(request);
            if (!is_holder && mode.conflicts().overlaps(ahead))
                || self.conflicts_with_holders(request, mode)
            {
                (ahead, previous) = (ahead.with(mode), Some(client));
            } else {
                self.grant(request, mode);
                self.dequeue(client, previous, request, mode);
                self.cx.announce_grant(client);
            }
        }
    }

    /// Wakes waiters and frees unused entries, after the caller has released a mode or withdrawn a
    /// request.
    ///
    /// Follows `CleanUpLock` in `storage/lmgr/lock.c`.
    #[doc(alias = "CleanUpLock")]
    pub fn clean_up(&self, key: HashKey, own: LockRequest) {
        let cpu = &self.cx.cpu;
        self.wake_waiters(own);
        let holder = self.holder(own.holder);
        if holder.modes.get(cpu) == LockMask::NONE {
            let (previous, next) = (holder.previous.get(cpu), holder.next.get(cpu));
            previous
                .some()
                .map_or(&self.object(own.object).first_holder, |id| &self.holder(id).next)
                .set(cpu, next);
            if let Some(next) = next.some() {
                self.holder(next).previous.set(cpu, previous);
            }
            self.table.holders.remove(&self.partition, holder_key(key, own.object, self.cx.id));
            self.remove_if_unused(key, own.object);
        }
    }

    fn remove_if_unused(&self, key: HashKey, object: EntryId) {
        if self.object(object).first_holder.get(&self.cx.cpu) == EntryId::NONE {
            self.table.objects.remove(&self.partition, key);
        }
    }
}
