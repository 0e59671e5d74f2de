//! `buffer_mapping=partitioned`: PostgreSQL 8.2 and later.
//!
//! A hash table with an LWLock for each partition. A hit takes it shared, and pins before letting
//! go. A hot page always falls in the same partition, however many there are.

use latchlab_cpu::{Arena, Cpu, RegionName, Word};

use super::{
    BufferClient, BufferConfig, BufferId, Context, PageId, Partition, Pin, State, Table, Usage,
};
use crate::mechanism::Variant;
use crate::sync::{HashKey, HashTable, LockName, Mode, PartitionLocks};

pub struct Partitioned {
    locks: PartitionLocks,
    table: HashTable<Word<BufferId>>,
}

impl Variant for Partitioned {
    const NAME: &'static str = "partitioned";
    const SUMMARY: &'static str = "a hash table with an LWLock for each partition (PostgreSQL)";
}

impl Partitioned {
    pub fn new(arena: &mut Arena, config: BufferConfig) -> Self {
        // Spare entries keep an insert from chasing the last free one round the lists.
        let capacity = config.buffers + config.partitions;
        Self {
            locks: PartitionLocks::new(
                arena,
                RegionName::Mapping,
                LockName::BufferMapping,
                config.partitions,
            ),
            table: HashTable::new(
                arena,
                RegionName::Mapping.label("buffer mapping"),
                capacity,
                config.partitions,
            ),
        }
    }
}

#[inline(always)]
fn key(page: PageId) -> HashKey {
    HashKey::new([page.0, 0])
}

impl Table for Partitioned {
    #[inline(never)]
    fn locate<C: Cpu>(&self, client: &BufferClient<'_, C>, page: PageId) -> Option<BufferId> {
        self.find(client, &self.locks.lock(&client.cx, key(page).hash(), Mode::Shared), page)
    }

    #[inline]
    fn pin<'a, C: Cpu>(
        &self,
        client: &'a BufferClient<'a, C>,
        page: PageId,
        usage: Usage,
    ) -> Option<(Pin<'a, C>, State)> {
        let partition = self.locks.lock(&client.cx, key(page).hash(), Mode::Shared);
        Some(client.pin_buffer(self.find(client, &partition, page)?, usage))
    }

    fn lock<'a, C: Cpu>(&'a self, cx: &'a Context<'a, C>, page: PageId) -> Partition<'a, C> {
        self.locks.lock(cx, key(page).hash(), Mode::Exclusive)
    }

    #[inline(always)]
    fn find<C: Cpu>(
        &self,
        client: &BufferClient<'_, C>,
        partition: &Partition<'_, C>,
        page: PageId,
    ) -> Option<BufferId> {
        let entry = self.table.find(partition, key(page))?;
        Some(self.table.value(partition, entry).get(&client.cx.cpu))
    }

    fn insert<C: Cpu>(
        &self,
        client: &BufferClient<'_, C>,
        partition: &Partition<'_, C>,
        page: PageId,
        buffer: BufferId,
    ) {
        // Some entry is always free, though one pass over the lists can miss it.
        let entry = loop {
            if let Some(entry) = self.table.insert(partition, key(page)) {
                break entry;
            }
        };
        self.table.value(partition, entry).set(&client.cx.cpu, buffer);
    }

    fn remove<C: Cpu>(
        &self,
        _: &BufferClient<'_, C>,
        partition: &Partition<'_, C>,
        page: PageId,
        _: BufferId,
    ) {
        self.table.remove(partition, key(page));
    }
}
