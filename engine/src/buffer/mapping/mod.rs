//! The table from page to buffer. Under every variant, changes lock the page's partition.

mod lock_free;
mod partitioned;

use latchlab_cpu::{Cpu, Word};

pub use lock_free::position;

use super::BufferConfig;
use super::client::BufferClient;
use super::descriptor::{BufferId, State, Usage};
use super::guards::Pin;
use crate::mechanism::mechanism;
use crate::storage::PageId;
use crate::sync::{Context, Partition};

mechanism! { $
    /// The setting `buffer_mapping`.
    choice MappingKind, state Mapping(BufferConfig), forward with_table {
        partitioned::Partitioned,
        lock_free::LockFree,
    }
}

trait Table {
    /// An array that anybody may read, with each page's likeliest buffer at its [`position`].
    fn buckets(&self) -> Option<&[Word<BufferId>]> {
        None
    }

    /// The buffer that held the page a moment ago. The caller must check that it still does.
    fn locate<C: Cpu>(&self, client: &BufferClient<'_, C>, page: PageId) -> Option<BufferId>;

    /// Pins the page's buffer. May miss while the table changes: `find` is the last word.
    fn pin<'a, C: Cpu>(
        &self,
        client: &'a BufferClient<'a, C>,
        page: PageId,
        usage: Usage,
    ) -> Option<(Pin<'a, C>, State)>;

    /// Locks the page's partition exclusively, for the three below.
    fn lock<'a, C: Cpu>(&'a self, cx: &'a Context<'a, C>, page: PageId) -> Partition<'a, C>;

    fn find<C: Cpu>(
        &self,
        client: &BufferClient<'_, C>,
        partition: &Partition<'_, C>,
        page: PageId,
    ) -> Option<BufferId>;

    fn insert<C: Cpu>(
        &self,
        client: &BufferClient<'_, C>,
        partition: &Partition<'_, C>,
        page: PageId,
        buffer: BufferId,
    );

    fn remove<C: Cpu>(
        &self,
        client: &BufferClient<'_, C>,
        partition: &Partition<'_, C>,
        page: PageId,
        buffer: BufferId,
    );
}

impl Mapping {
    pub fn buckets(&self) -> Option<&[Word<BufferId>]> {
        with_table!(self, table => table.buckets())
    }

    #[inline(always)]
    pub fn locate<C: Cpu>(&self, client: &BufferClient<'_, C>, page: PageId) -> Option<BufferId> {
        with_table!(self, table => table.locate(client, page))
    }

    #[inline(always)]
    pub fn pin<'a, C: Cpu>(
        &self,
        client: &'a BufferClient<'a, C>,
        page: PageId,
        usage: Usage,
    ) -> Option<(Pin<'a, C>, State)> {
        with_table!(self, table => table.pin(client, page, usage))
    }

    pub fn lock<'a, C: Cpu>(&'a self, cx: &'a Context<'a, C>, page: PageId) -> Partition<'a, C> {
        with_table!(self, table => table.lock(cx, page))
    }

    pub fn find<C: Cpu>(
        &self,
        client: &BufferClient<'_, C>,
        partition: &Partition<'_, C>,
        page: PageId,
    ) -> Option<BufferId> {
        with_table!(self, table => table.find(client, partition, page))
    }

    pub fn insert<C: Cpu>(
        &self,
        client: &BufferClient<'_, C>,
        partition: &Partition<'_, C>,
        page: PageId,
        buffer: BufferId,
    ) {
        with_table!(self, table => table.insert(client, partition, page, buffer));
    }

    pub fn remove<C: Cpu>(
        &self,
        client: &BufferClient<'_, C>,
        partition: &Partition<'_, C>,
        page: PageId,
        buffer: BufferId,
    ) {
        with_table!(self, table => table.remove(client, partition, page, buffer));
    }
}
