//! The shared lock table: an entry for each locked object, and one for each client that holds or
//! wants it. Both lie in the object's partition, whose lock covers them and the object's waiters.

use crossbeam_utils::CachePadded;
use latchlab_cpu::{Arena, Cpu, Packed, RegionName, SharedSlice, Word};

use super::tag::{LockMode, Modes};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{
    ClientId, ClientLink, Context, EntryId, HashKey, HashTable, LockName, Mode, Partition,
    PartitionLocks,
};

pub const PARTITIONS: usize = 16;

/// PostgreSQL's `LOCK`. An unused one is all zeros.
#[derive(Default)]
pub struct Object {
    granted: [Word<u16>; LockMode::ALL.len()],
    waiting: [Word<u16>; LockMode::ALL.len()],
    first_holder: Word<EntryId>,
    first_waiter: Word<ClientLink>,
    last_waiter: Word<ClientLink>,
}

/// PostgreSQL's `PROCLOCK`. An unused one holds no modes.
#[derive(Default)]
struct Holder {
    client: Word<ClientId>,
    modes: Word<Modes>,
    next: Word<EntryId>,
    previous: Word<EntryId>,
}

/// What a client is waiting for.
#[derive(Default)]
struct Waiter {
    /// `NONE` unless it is in a queue.
    object: Word<EntryId>,
    holder: Word<EntryId>,
    mode: Word<u8>,
    next: Word<ClientLink>,
}

pub struct LockTable {
    partitions: PartitionLocks,
    objects: HashTable<Object>,
    holders: HashTable<Holder>,
    waiters: SharedSlice<CachePadded<Waiter>>,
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

    /// Locks the partition of a hash. As in PostgreSQL that is always exclusive, whatever the mode
    /// that is wanted.
    pub fn partition<'a, C: Cpu>(&'a self, cx: &'a Context<'a, C>, hash: usize) -> Locked<'a, C> {
        Locked { table: self, cx, partition: self.partitions.lock(cx, hash, Mode::Exclusive) }
    }
}

/// A client's two entries for one object.
#[derive(Clone, Copy)]
pub struct Request {
    object: EntryId,
    holder: EntryId,
}

/// One partition of the table.
pub struct Locked<'a, C: Cpu> {
    table: &'a LockTable,
    cx: &'a Context<'a, C>,
    partition: Partition<'a, C>,
}

fn holder_key(key: HashKey, object: EntryId, client: ClientId) -> HashKey {
    HashKey::beside(key, PARTITIONS, [object.pack().into(), client.index() as u64])
}

impl<C: Cpu> Locked<'_, C> {
    fn object(&self, id: EntryId) -> &Object {
        self.table.objects.value(&self.partition, id)
    }

    fn holder(&self, id: EntryId) -> &Holder {
        self.table.holders.value(&self.partition, id)
    }

    fn waiter(&self, client: ClientId) -> &Waiter {
        &self.table.waiters[client.index()]
    }

    pub fn find(&self, key: HashKey, client: ClientId) -> Option<Request> {
        let object = self.table.objects.find(&self.partition, key)?;
        let holder = self.table.holders.find(&self.partition, holder_key(key, object, client))?;
        Some(Request { object, holder })
    }

    /// Finds or makes the entries. The caller must grant, queue or [`tidy`](Self::tidy) them.
    pub fn enter(&self, key: HashKey, client: ClientId) -> Result<Request> {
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
            return Ok(Request { object, holder });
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
        Ok(Request { object, holder })
    }

    fn modes_with_count(&self, counts: &[Word<u16>], own: Modes) -> Modes {
        let others = |mode: &LockMode| {
            counts[*mode as usize].get(&self.cx.cpu) > u16::from(own.contains(*mode))
        };
        LockMode::ALL.into_iter().filter(others).fold(Modes::NONE, Modes::with)
    }

    fn conflicts_with_holders(&self, request: Request, mode: LockMode) -> bool {
        let own = self.holder(request.holder).modes.get(&self.cx.cpu);
        mode.conflicts().overlaps(self.modes_with_count(&self.object(request.object).granted, own))
    }

    /// Whether the request's client holds the object in some mode already.
    pub fn is_holder(&self, request: Request) -> bool {
        self.holder(request.holder).modes.get(&self.cx.cpu) != Modes::NONE
    }

    /// Whether a new request may be granted now. One from a holder passes the queue, whose members
    /// may be waiting for that very holder.
    pub fn is_available(&self, request: Request, mode: LockMode) -> bool {
        let is_holder = self.is_holder(request);
        let awaited = self.modes_with_count(&self.object(request.object).waiting, Modes::NONE);
        (is_holder || !mode.conflicts().overlaps(awaited))
            && !self.conflicts_with_holders(request, mode)
    }

    pub fn grant(&self, request: Request, mode: LockMode) {
        let cpu = &self.cx.cpu;
        self.object(request.object).granted[mode as usize].modify(cpu, |count| count + 1);
        self.holder(request.holder).modes.modify(cpu, |modes| modes.with(mode));
    }

    /// Puts the caller at the tail of the queue, ready to sleep.
    pub fn enqueue(&self, request: Request, mode: LockMode) {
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

    /// The request that `client` is queued with. Another client's needs every partition locked.
    pub fn awaited(&self, client: ClientId) -> Option<(Request, LockMode)> {
        let (cpu, waiter) = (&self.cx.cpu, self.waiter(client));
        let request =
            Request { object: waiter.object.get(cpu).some()?, holder: waiter.holder.get(cpu) };
        Some((request, LockMode::ALL[usize::from(waiter.mode.get(cpu))]))
    }

    /// The queue from its head. The client just yielded may be dequeued.
    pub fn queue(&self, request: Request) -> impl Iterator<Item = (ClientId, Request, LockMode)> {
        let cpu = &self.cx.cpu;
        let first = self.object(request.object).first_waiter.get(cpu).0;
        std::iter::successors(first, |&client| self.waiter(client).next.get(cpu).0).filter_map(
            |client| self.awaited(client).map(|(request, mode)| (client, request, mode)),
        )
    }

    pub fn holders(&self, request: Request) -> impl Iterator<Item = (ClientId, Modes)> {
        let cpu = &self.cx.cpu;
        let first = self.object(request.object).first_holder.get(cpu).some();
        std::iter::successors(first, |&id| self.holder(id).next.get(cpu).some())
            .map(|id| (self.holder(id).client.get(cpu), self.holder(id).modes.get(cpu)))
    }

    /// Holders and waiters together.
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
        request: Request,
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

    /// Takes the caller out of the queue. Returns false if it was granted the lock first.
    pub fn give_up(&self, key: HashKey) -> bool {
        let Some((request, mode)) = self.awaited(self.cx.id) else { return false };
        let previous = self
            .queue(request)
            .map(|(client, ..)| client)
            .take_while(|&client| client != self.cx.id)
            .last();
        self.dequeue(self.cx.id, previous, request, mode);
        self.tidy(key, request);
        true
    }

    /// Gives up those of the caller's modes that are in `modes`.
    pub fn release(&self, key: HashKey, modes: Modes) {
        let cpu = &self.cx.cpu;
        let Some(request) = self.find(key, self.cx.id) else { return };
        let held = &self.holder(request.holder).modes;
        for mode in Modes(held.get(cpu).0 & modes.0).iter() {
            self.object(request.object).granted[mode as usize].modify(cpu, |count| count - 1);
            held.modify(cpu, |held| held.without(mode));
        }
        self.tidy(key, request);
    }

    /// After the caller has asked for less: grants to whoever can now go, and frees unused entries.
    pub fn tidy(&self, key: HashKey, own: Request) {
        let cpu = &self.cx.cpu;
        let (mut ahead, mut previous) = (Modes::NONE, None);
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

        let holder = self.holder(own.holder);
        if holder.modes.get(cpu) == Modes::NONE {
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
