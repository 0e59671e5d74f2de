//! `buffer_mapping=lock-free`: not in PostgreSQL.
//!
//! Lookups take no lock and write nothing. They follow a chain of buffers and compare each
//! descriptor's own tag, so the buffer found may have lost the page since. The caller checks. Inserts and removals,
//! which come with I/O anyway, still lock a partition.
//!
//! A file's blocks fall in consecutive buckets. Chains then stay near one link, and the buckets in
//! use take four bytes of cache for each page.

use latchlab_cpu::Ordering::{Acquire, Release};
use latchlab_cpu::{Arena, Cpu, RegionName, SharedSlice, Word};

use super::{
    BufferConfig, BufferId, BufferState, Context, Descriptor, MappingVariant, PageId, Partition,
};
use crate::mechanism::Variant;
use crate::sync::{LockName, Mode, PartitionLocks};

/// An unlocked walk can be led from chain to chain, so it gives up after this many links.
const LONGEST_WALK: usize = 64;

pub struct LockFree {
    locks: PartitionLocks,
    buckets: SharedSlice<Word<BufferId>>,
    /// The next buffer in each buffer's chain.
    links: SharedSlice<Word<BufferId>>,
}

impl Variant for LockFree {
    const NAME: &'static str = "lock-free";
    const SUMMARY: &'static str = "lookups take no lock, and check the descriptor's tag";
}

/// A page's bucket, before it is masked. Multiplying by the golden ratio keeps successive files far apart in the low bits.
#[inline(always)]
pub fn position(page: PageId) -> usize {
    page.file().0.wrapping_mul(0x9E37_79B9).wrapping_add(page.block().0) as usize
}

impl LockFree {
    pub fn new(arena: &mut Arena, config: BufferConfig) -> Self {
        let buckets = (4 * config.buffers).max(config.partitions).next_power_of_two();
        Self {
            locks: PartitionLocks::new(
                arena,
                RegionName::Mapping,
                LockName::BufferMapping,
                config.partitions,
            ),
            buckets: arena.defaults(RegionName::Mapping.label("buffer mapping bucket"), buckets),
            links: arena.defaults(RegionName::Mapping.label("buffer mapping link"), config.buffers),
        }
    }

    #[inline(always)]
    fn bucket(&self, page: PageId) -> &Word<BufferId> {
        &self.buckets[position(page) & (self.buckets.len() - 1)]
    }

    /// Follows the page's chain for at most `limit` links.
    #[inline(always)]
    fn walk(
        &self,
        cpu: &impl Cpu,
        descriptors: &[Descriptor],
        page: PageId,
        limit: usize,
    ) -> Option<BufferId> {
        let mut buffer = self.bucket(page).load(cpu, Acquire);
        for _ in 0..limit {
            if descriptors.get(buffer.index())?.page.get(cpu) == page {
                return Some(buffer);
            }
            buffer = self.links.get(buffer.index())?.load(cpu, Acquire);
        }
        None
    }
}

impl MappingVariant for LockFree {
    fn buckets(&self) -> Option<&[Word<BufferId>]> {
        Some(&self.buckets)
    }

    #[inline(always)]
    fn locate<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        descriptors: &[Descriptor],
        page: PageId,
    ) -> Option<BufferId> {
        self.walk(&cx.cpu, descriptors, page, LONGEST_WALK)
    }

    #[inline]
    fn pin<C: Cpu, P>(
        &self,
        cx: &Context<'_, C>,
        descriptors: &[Descriptor],
        page: PageId,
        pin: impl FnOnce(BufferId) -> (P, BufferState),
    ) -> Option<(P, BufferState)> {
        let buffer = self.locate(cx, descriptors, page)?;
        let (pin, state) = pin(buffer);
        // A buffer that was mapped when it was pinned keeps its page, so the tag is stable now.
        let is_right =
            state.has(BufferState::MAPPED) && descriptors[buffer.index()].page.get(&cx.cpu) == page;
        is_right.then_some((pin, state))
    }

    fn lock<'a, C: Cpu>(&'a self, cx: &'a Context<'a, C>, page: PageId) -> Partition<'a, C> {
        self.locks.lock(cx, position(page), Mode::Exclusive)
    }

    fn find<C: Cpu>(
        &self,
        cpu: &C,
        descriptors: &[Descriptor],
        _: &Partition<'_, C>,
        page: PageId,
    ) -> Option<BufferId> {
        self.walk(cpu, descriptors, page, usize::MAX)
    }

    fn insert<C: Cpu>(&self, cpu: &C, _: &Partition<'_, C>, page: PageId, buffer: BufferId) {
        let bucket = self.bucket(page);
        self.links[buffer.index()].store(cpu, bucket.get(cpu), Release);
        bucket.store(cpu, buffer, Release);
    }

    fn remove<C: Cpu>(&self, cpu: &C, _: &Partition<'_, C>, page: PageId, buffer: BufferId) {
        let mut link = self.bucket(page);
        while let Some(next) = link.get(cpu).some() {
            if next == buffer {
                return link.store(cpu, self.links[buffer.index()].get(cpu), Release);
            }
            link = &self.links[next.index()];
        }
    }
}
