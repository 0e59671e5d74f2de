//! A shared hash table of fixed capacity, partitioned as PostgreSQL's `HTAB` is.
//!
//! A key's hash picks its partition, and the partition's LWLock protects the key's bucket and entry.
//! Unused entries lie on a few free lists, each under a spinlock.

use crossbeam_utils::CachePadded;
use latchlab_cpu::{Arena, Cpu, Label, RegionName, SharedSlice, Word, fields, packed_newtype};

use super::context::Context;
use super::counters::LockName;
use super::lwlock::{LwGuard, LwLock, Mode};
use super::spinlock::SpinLock;

const FREE_LISTS: usize = 32;

/// A key, with the hash that places it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HashKey {
    words: [u64; 2],
    hash: u32,
}

impl HashKey {
    #[inline(always)]
    pub fn new(words: [u64; 2]) -> Self {
        const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
        let mixed = (words[0] ^ words[1].wrapping_mul(ODD)).wrapping_mul(ODD);
        Self { words, hash: ((mixed ^ (mixed >> 32)).wrapping_mul(ODD) >> 32) as u32 }
    }

    /// A key that shares `owner`'s partition among up to `partitions`, so one lock covers both.
    pub fn beside(owner: Self, partitions: usize, words: [u64; 2]) -> Self {
        let low = partitions as u32 - 1;
        Self { words, hash: Self::new(words).hash & !low | owner.hash & low }
    }

    #[inline(always)]
    pub fn hash(self) -> usize {
        self.hash as usize
    }
}

/// The LWLock of each partition. Several tables may share one set.
pub struct PartitionLocks(SharedSlice<CachePadded<LwLock>>);

/// A locked partition. Each method of [`HashTable`] takes one, as proof that its key is protected.
pub struct Partition<'a, C: Cpu> {
    cx: &'a Context<'a, C>,
    _guard: LwGuard<'a, C>,
}

impl PartitionLocks {
    /// `count` is a power of two.
    pub fn new(arena: &mut Arena, region: RegionName, name: LockName, count: usize) -> Self {
        Self(LwLock::array(arena, region, name, count))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Locks the partition that a hash falls in.
    #[inline(always)]
    #[track_caller]
    pub fn lock<'a, C: Cpu>(
        &'a self,
        cx: &'a Context<'a, C>,
        hash: usize,
        mode: Mode,
    ) -> Partition<'a, C> {
        Partition { cx, _guard: self.0[hash & (self.0.len() - 1)].acquire(cx, mode) }
    }
}

/// An entry's place in its table, stable until it is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryId(u32);
packed_newtype!(EntryId, u32);

impl EntryId {
    /// The end of a list, and the value of a zero word.
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub fn some(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }
}

#[repr(C)]
struct HashEntry<V> {
    next: Word<EntryId>,
    key: [Word<u64>; 2],
    value: V,
}

/// PostgreSQL's `FreeListData`. With its spinlock it takes 24 bytes and is not padded, so two or
/// three lists share a cache line, as they do in PostgreSQL.
#[repr(C)]
struct FreeList {
    /// The entries taken from this list, less those put on it. Only the sum over all lists has a
    /// meaning, so the count wraps.
    entries: Word<u64>,
    first: Word<EntryId>,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<SpinLock<FreeList>>() == 24);

pub struct HashTable<V> {
    buckets: SharedSlice<Word<EntryId>>,
    entries: SharedSlice<HashEntry<V>>,
    free_lists: SharedSlice<SpinLock<FreeList>>,
}

impl<V: Sync + Default> HashTable<V> {
    /// The size of an entry, with its key and its link.
    #[cfg(not(loom))]
    pub const ENTRY_BYTES: usize = size_of::<HashEntry<V>>();

    pub fn new(arena: &mut Arena, label: Label, capacity: usize, partitions: usize) -> Self {
        let entries = label.part("entry").fields(fields!(HashEntry<V> { next, key, value }));
        let entry_at = |index: usize| {
            Word::new(if index < capacity { EntryId(index as u32 + 1) } else { EntryId::NONE })
        };
        Self {
            buckets: arena
                .defaults(label.part("bucket"), capacity.max(partitions).next_power_of_two()),
            entries: arena.slice(entries, capacity, |index| HashEntry {
                next: entry_at(index + FREE_LISTS),
                key: Default::default(),
                value: V::default(),
            }),
            free_lists: arena.slice(label.part("free list"), FREE_LISTS, |index| {
                SpinLock::new(FreeList { entries: Word::default(), first: entry_at(index) })
            }),
        }
    }

    #[inline(always)]
    fn entry(&self, id: EntryId) -> &HashEntry<V> {
        &self.entries[id.0 as usize - 1]
    }

    #[inline(always)]
    fn bucket(&self, key: HashKey) -> &Word<EntryId> {
        &self.buckets[key.hash() & (self.buckets.len() - 1)]
    }

    /// The entry for `key`, and the link that points to it.
    #[inline(always)]
    fn search(&self, cpu: &impl Cpu, key: HashKey) -> Option<(&Word<EntryId>, EntryId)> {
        let mut link = self.bucket(key);
        loop {
            let id = link.get(cpu).some()?;
            let entry = self.entry(id);
            if entry.key[0].get(cpu) == key.words[0] && entry.key[1].get(cpu) == key.words[1] {
                return Some((link, id));
            }
            link = &entry.next;
        }
    }

    #[inline(always)]
    pub fn value<'p, C: Cpu>(&'p self, _: &'p Partition<'_, C>, id: EntryId) -> &'p V {
        &self.entry(id).value
    }

    /// The words of an entry's key.
    pub fn key_words<C: Cpu>(&self, partition: &Partition<'_, C>, id: EntryId) -> [u64; 2] {
        self.entry(id).key.each_ref().map(|word| word.get(&partition.cx.cpu))
    }

    /// Counts the entries in use. No client may be changing the table.
    #[cfg(all(test, not(loom)))]
    pub fn count_entries(&self) -> u64 {
        self.free_lists.iter().map(|list| list.unlocked().entries.peek()).fold(0, u64::wrapping_add)
    }

    /// The entry of `key`, if the table has one.
    ///
    /// Follows `hash_search_with_hash_value` in `utils/hash/dynahash.c`.
    #[doc(alias = "hash_search_with_hash_value")]
    #[inline(always)]
    pub fn find<C: Cpu>(&self, partition: &Partition<'_, C>, key: HashKey) -> Option<EntryId> {
        self.search(&partition.cx.cpu, key).map(|(_, id)| id)
    }

    /// Shows `visit` each key's words and its value. Only for a table of one partition.
    pub fn for_each<'p, C: Cpu>(
        &'p self,
        partition: &'p Partition<'_, C>,
        mut visit: impl FnMut([u64; 2], &'p V),
    ) {
        let cpu = &partition.cx.cpu;
        for mut link in self.buckets.iter() {
            while let Some(entry) = link.get(cpu).some().map(|id| self.entry(id)) {
                visit(entry.key.each_ref().map(|word| word.get(cpu)), &entry.value);
                link = &entry.next;
            }
        }
    }

    /// Adds a key that is absent, or returns `None` if the table is full. The entry's value is what
    /// its last user left there. The caller holds the partition exclusively.
    ///
    /// Follows `get_hash_entry` in `utils/hash/dynahash.c`.
    #[doc(alias = "get_hash_entry")]
    pub fn insert<C: Cpu>(&self, partition: &Partition<'_, C>, key: HashKey) -> Option<EntryId> {
        let cpu = &partition.cx.cpu;
        let id = (0..FREE_LISTS).find_map(|step| {
            let list = self.free_lists[(key.hash() + step) % FREE_LISTS]
                .lock(partition.cx, LockName::HashFreeList);
            let id = list.first.get(cpu).some()?;
            list.first.set(cpu, self.entry(id).next.get(cpu));
            list.entries.modify(cpu, |count| count.wrapping_add(1));
            Some(id)
        })?;
        let entry = self.entry(id);
        entry.key[0].set(cpu, key.words[0]);
        entry.key[1].set(cpu, key.words[1]);
        entry.next.set(cpu, self.bucket(key).get(cpu));
        self.bucket(key).set(cpu, id);
        Some(id)
    }

    /// Removes `key` if it is present. The caller holds the partition exclusively.
    pub fn remove<C: Cpu>(&self, partition: &Partition<'_, C>, key: HashKey) {
        let cpu = &partition.cx.cpu;
        let Some((link, id)) = self.search(cpu, key) else { return };
        let entry = self.entry(id);
        link.set(cpu, entry.next.get(cpu));
        let list =
            self.free_lists[key.hash() % FREE_LISTS].lock(partition.cx, LockName::HashFreeList);
        entry.next.set(cpu, list.first.get(cpu));
        list.first.set(cpu, id);
        list.entries.modify(cpu, |count| count.wrapping_sub(1));
    }
}
