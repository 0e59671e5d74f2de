//! The shared lock table: a `LOCK` for each locked object, and a `PROCLOCK` for each client that
//! holds or wants the object. Both lie in the object's partition, whose LWLock protects them and
//! the object's wait queue.

use crossbeam_utils::CachePadded;
use latchlab_cpu::{Arena, Cpu, Packed, RegionName, SharedSlice, Word};

use super::LockConfig;
use super::tag::{LockMask, LockMode, LockTag};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::FileId;
use crate::sync::{
    ClientId, ClientLink, Context, EntryId, HashKey, HashTable, LockName, Mode, Partition,
    PartitionLocks,
};

/// PostgreSQL's `LOCK`: the state of one locked object. An unused entry is all zeros.
///
/// The padding gives the entry PostgreSQL's size, with the masks and the granted counts as far
/// apart as they are there, so that a grant writes as many cache lines.
#[derive(Default)]
#[repr(C)]
pub struct LockEntry {
    /// The modes whose count in `granted` is above zero.
    granted_modes: Word<LockMask>,
    /// The modes whose count in `waiting` is above zero.
    awaited_modes: Word<LockMask>,
    first_waiter: Word<ClientLink>,
    last_waiter: Word<ClientLink>,
    first_holder: Word<EntryId>,
    waiting: [Word<u16>; LockMode::ALL.len()],
    _before_granted: [u32; 19],
    granted: [Word<u16>; LockMode::ALL.len()],
    _after_granted: [u32; 8],
}

/// PostgreSQL's `PROCLOCK`: the modes that one client holds on one object. An unused entry holds no
/// modes.
#[derive(Default)]
#[repr(C)]
struct ProcLock {
    client: Word<ClientId>,
    modes: Word<LockMask>,
    object: Word<EntryId>,
    /// The links in the object's list of holders.
    of_object: Links,
    /// The links in the client's list for the object's partition.
    of_client: Links,
    _padding: [u32; 8],
}

#[cfg(not(loom))]
const _: () =
    assert!(HashTable::<LockEntry>::ENTRY_BYTES == 168 && HashTable::<ProcLock>::ENTRY_BYTES == 80);

/// A `PROCLOCK`'s place in a doubly linked list.
#[derive(Default)]
struct Links {
    next: Word<EntryId>,
    previous: Word<EntryId>,
}

const LISTS_PER_LINE: usize = 32;

/// The heads of a client's lists of `PROCLOCK`s, one for each partition and protected by that
/// partition's LWLock: `myProcLocks` in PostgreSQL's `PGPROC`.
#[derive(Default)]
#[repr(C, align(128))]
struct ClientLists([Word<EntryId>; LISTS_PER_LINE]);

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
    client_lists: SharedSlice<ClientLists>,
    lines_per_client: usize,
}

impl LockTable {
    pub fn new(
        arena: &mut Arena,
        LockConfig { clients, locks, partitions, .. }: LockConfig,
    ) -> Self {
        let (region, lines_per_client) = (RegionName::Locks, partitions.div_ceil(LISTS_PER_LINE));
        Self {
            partitions: PartitionLocks::new(arena, region, LockName::LockManager, partitions),
            objects: HashTable::new(arena, region.label("LOCK table"), locks, partitions),
            holders: HashTable::new(arena, region.label("PROCLOCK table"), 2 * locks, partitions),
            client_lists: arena.per_client(
                RegionName::ProcArray.label("PROCLOCK lists"),
                clients,
                lines_per_client,
                Default::default,
            ),
            lines_per_client,
            waiters: arena.per_client(
                RegionName::ProcArray.label("lock waiter"),
                clients,
                1,
                Default::default,
            ),
        }
    }

    pub fn partition_count(&self) -> usize {
        self.partitions.count()
    }

    /// Counts the `LOCK`s and the `PROCLOCK`s. No client may be changing the table.
    #[cfg(all(test, not(loom)))]
    pub fn count_entries(&self) -> (u64, u64) {
        (self.objects.count_entries(), self.holders.count_entries())
    }

    /// The head of the list of `client`'s `PROCLOCK`s in the partition that `hash` falls in.
    #[inline(always)]
    fn client_list(&self, client: ClientId, hash: usize) -> &Word<EntryId> {
        let partition = hash & (self.partition_count() - 1);
        let line = client.index() * self.lines_per_client + partition / LISTS_PER_LINE;
        &self.client_lists[line].0[partition % LISTS_PER_LINE]
    }

    /// Releases all the caller's relation locks, and tells `released` of each. Each partition in
    /// which the caller has a `PROCLOCK` is locked once.
    ///
    /// The caller's fast-path slots must be empty. No other client can then add to the caller's
    /// lists, so their heads are read without a lock.
    ///
    /// Part of `LockReleaseAll`.
    pub fn release_relations<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        released: impl Fn(FileId, LockMask),
    ) {
        for number in 0..self.partition_count() {
            let mut next = self.client_list(cx.id, number).get(&cx.cpu);
            if next == EntryId::NONE {
                continue;
            }
            let locked = self.partition(cx, number);
            while let Some(holder) = next.some() {
                let entry = locked.holder(holder);
                let (object, modes) = (entry.object.get(&cx.cpu), entry.modes.get(&cx.cpu));
                next = entry.of_client.next.get(&cx.cpu);
                let words = self.objects.key_words(&locked.partition, object);
                if let Some(relation) = LockTag::relation_of(words) {
                    locked.ungrant(HashKey::new(words), LockRequest { object, holder }, modes);
                    released(relation, modes);
                }
            }
        }
    }

    /// Locks the partition that `hash` falls in. As in PostgreSQL, the partition's LWLock is always
    /// taken exclusively, whatever mode the heavyweight lock is wanted in.
    #[inline(always)]
    #[track_caller]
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

impl<C: Cpu> LockedPartition<'_, C> {
    fn holder_key(&self, key: HashKey, object: EntryId, client: ClientId) -> HashKey {
        let words = [object.pack().into(), client.index() as u64];
        HashKey::beside(key, self.table.partition_count(), words)
    }

    /// Puts a `PROCLOCK` at the head of the list that starts at `first` and runs through `links`.
    #[inline(always)]
    fn link(&self, first: &Word<EntryId>, id: EntryId, links: impl Fn(&ProcLock) -> &Links) {
        let (cpu, own) = (&self.cx.cpu, links(self.holder(id)));
        let next = first.get(cpu);
        own.previous.set(cpu, EntryId::NONE);
        own.next.set(cpu, next);
        if let Some(next) = next.some() {
            links(self.holder(next)).previous.set(cpu, id);
        }
        first.set(cpu, id);
    }

    /// Takes a `PROCLOCK` out of the list that starts at `first` and runs through `links`.
    #[inline(always)]
    fn unlink(&self, first: &Word<EntryId>, id: EntryId, links: impl Fn(&ProcLock) -> &Links) {
        let (cpu, own) = (&self.cx.cpu, links(self.holder(id)));
        let (previous, next) = (own.previous.get(cpu), own.next.get(cpu));
        previous.some().map_or(first, |id| &links(self.holder(id)).next).set(cpu, next);
        if let Some(next) = next.some() {
            links(self.holder(next)).previous.set(cpu, previous);
        }
    }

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
        let holder =
            self.table.holders.find(&self.partition, self.holder_key(key, object, client))?;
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
        let known = table.objects.find(partition, key);
        let object = known.or_else(|| table.objects.insert(partition, key)).ok_or_else(full)?;
        let own_key = self.holder_key(key, object, client);
        if let Some(holder) = known.and_then(|_| table.holders.find(partition, own_key)) {
            return Ok(LockRequest { object, holder });
        }
        let Some(holder) = table.holders.insert(partition, own_key) else {
            self.remove_if_unused(key, object);
            return Err(full());
        };
        let entry = self.holder(holder);
        entry.client.set(cpu, client);
        entry.object.set(cpu, object);
        self.link(&self.object(object).first_holder, holder, |entry| &entry.of_object);
        self.link(table.client_list(client, key.hash()), holder, |entry| &entry.of_client);
        Ok(LockRequest { object, holder })
    }

    /// Whether `mode` conflicts with a mode that another client holds on the object.
    ///
    /// Follows `LockCheckConflicts` in `storage/lmgr/lock.c`.
    #[doc(alias = "LockCheckConflicts")]
    fn conflicts_with_holders(&self, request: LockRequest, mode: LockMode) -> bool {
        let (cpu, object) = (&self.cx.cpu, self.object(request.object));
        LockMask(mode.conflicts().0 & object.granted_modes.get(cpu).0).iter().any(|held| {
            let is_own = self.holder(request.holder).modes.get(cpu).contains(held);
            object.granted[held as usize].get(cpu) > u16::from(is_own)
        })
    }

    /// Whether the request's client holds the object in some mode already.
    pub fn is_holder(&self, request: LockRequest) -> bool {
        self.holder(request.holder).modes.get(&self.cx.cpu) != LockMask::NONE
    }

    /// Whether a new request may be granted now. A client that already holds the object passes the
    /// wait queue, because the waiters may be waiting for that very client.
    pub fn is_available(&self, request: LockRequest, mode: LockMode) -> bool {
        let awaited = self.object(request.object).awaited_modes.get(&self.cx.cpu);
        (!mode.conflicts().overlaps(awaited) || self.is_holder(request))
            && !self.conflicts_with_holders(request, mode)
    }

    /// Records that the request's client holds the object in `mode`.
    ///
    /// Follows `GrantLock` in `storage/lmgr/lock.c`.
    #[doc(alias = "GrantLock")]
    pub fn grant(&self, request: LockRequest, mode: LockMode) {
        let (cpu, object) = (&self.cx.cpu, self.object(request.object));
        object.granted[mode as usize].modify(cpu, |count| count + 1);
        object.granted_modes.modify(cpu, |modes| modes.with(mode));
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
        object.awaited_modes.modify(cpu, |modes| modes.with(mode));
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
        std::iter::successors(first, |&id| self.holder(id).of_object.next.get(cpu).some())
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
        count_down(cpu, &object.waiting, &object.awaited_modes, mode);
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
    pub fn release(&self, key: HashKey, modes: LockMask) {
        if let Some(request) = self.find(key, self.cx.id) {
            self.ungrant(key, request, modes);
        }
    }

    /// Does the work of [`release`](Self::release), once the caller's `PROCLOCK` has been found.
    ///
    /// Follows `UnGrantLock` in `storage/lmgr/lock.c`.
    #[doc(alias = "UnGrantLock")]
    #[inline(always)]
    fn ungrant(&self, key: HashKey, request: LockRequest, modes: LockMask) {
        let (cpu, object) = (&self.cx.cpu, self.object(request.object));
        let held = &self.holder(request.holder).modes;
        for mode in LockMask(held.get(cpu).0 & modes.0).iter() {
            count_down(cpu, &object.granted, &object.granted_modes, mode);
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
        if self.holder(own.holder).modes.get(cpu) == LockMask::NONE {
            let (table, client) = (self.table, self.cx.id);
            self.unlink(&self.object(own.object).first_holder, own.holder, |entry| {
                &entry.of_object
            });
            self.unlink(table.client_list(client, key.hash()), own.holder, |entry| {
                &entry.of_client
            });
            table.holders.remove(&self.partition, self.holder_key(key, own.object, client));
            self.remove_if_unused(key, own.object);
        }
    }

    fn remove_if_unused(&self, key: HashKey, object: EntryId) {
        if self.object(object).first_holder.get(&self.cx.cpu) == EntryId::NONE {
            self.table.objects.remove(&self.partition, key);
        }
    }
}

/// Lowers the count of `mode`, and takes the mode out of `mask` if the count reaches zero.
#[inline(always)]
fn count_down(cpu: &impl Cpu, counts: &[Word<u16>], mask: &Word<LockMask>, mode: LockMode) {
    let left = counts[mode as usize].get(cpu) - 1;
    counts[mode as usize].set(cpu, left);
    if left == 0 {
        mask.modify(cpu, |modes| modes.without(mode));
    }
}
