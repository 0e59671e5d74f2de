//! The shortest way to a page, where the mapping needs no lock and a reader needs no pin.
//!
//! It tries one buffer, once, and counts nothing. Whoever uses it has a general way to fall back on.

use latchlab_cpu::Ordering::Acquire;
use latchlab_cpu::{Cpu, Word};

use super::BufferPool;
use super::descriptor::{BufferId, Descriptor};
use super::mapping::position;
use crate::storage::{Frame, Page, PageId, prefetch};

/// The pool's arrays, as a direct read goes through them. The default is an empty pool.
#[derive(Clone, Copy, Default)]
pub struct Direct<'db> {
    /// A power of two of them.
    buckets: &'db [Word<BufferId>],
    descriptors: &'db [Descriptor],
    frames: &'db [Frame],
}

impl<'db> Direct<'db> {
    /// Returns `None` unless the pool's mapping needs no lock and its readers need no pin.
    pub fn new(pool: &'db BufferPool) -> Option<Self> {
        let buckets = pool.mapping.buckets().filter(|_| pool.config.pin.reads_unpinned())?;
        Some(Self { buckets, descriptors: &pool.descriptors, frames: &pool.frames })
    }

    #[inline(always)]
    fn buffer(&self, cpu: &impl Cpu, page: PageId) -> Option<usize> {
        let bucket = self.buckets.get(position(page) & self.buckets.len().wrapping_sub(1))?;
        Some(bucket.load(cpu, Acquire).index())
    }

    /// Starts to load what a read of these words of a page will need.
    #[inline(always)]
    pub fn prefetch<const N: usize>(&self, cpu: &impl Cpu, page: PageId, words: [usize; N]) {
        if let Some(buffer) = self.buffer(cpu, page)
            && let (Some(descriptor), Some(frame)) =
                (self.descriptors.get(buffer), self.frames.get(buffer))
        {
            prefetch(descriptor);
            for word in words {
                Page::new(frame, cpu).prefetch(word);
            }
        }
    }

    /// What `copy_out` returns, if the page stood still. It may be shown nonsense.
    #[inline(always)]
    pub fn read<C: Cpu, T>(
        &self,
        cpu: &C,
        page: PageId,
        copy_out: impl FnOnce(Page<'_, C>) -> Option<T>,
    ) -> Option<T> {
        let buffer = self.buffer(cpu, page)?;
        self.descriptors.get(buffer)?.read_unpinned(cpu, page, self.frames.get(buffer)?, copy_out)
    }
}
