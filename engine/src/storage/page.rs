//! A page in memory, and its image on the way to or from a file.
//!
//! | Word | Holds |
//! |---|---|
//! | 0 | The LSN of the last change |
//! | 1 | The checksum (high half, on disk only), a flag that the page has been written (bit 0), and `PD_ALL_VISIBLE` (bit 1) |
//! | 2 on | The heap's, the B-tree's or the free space map's own layout |
//!
//! Every access is a whole atomic word: an optimistic reader races with writers, and racing accesses
//! that are plain, or of different sizes, are undefined.
// A page is too large for loom to track, so these are always the standard atomics.
#![allow(clippy::disallowed_types)]

use std::ops::Range;
use std::sync::atomic::AtomicU64;

use latchlab_cpu::Ordering::Relaxed;
use latchlab_cpu::{Access, Cpu};

use super::ids::{Lsn, PageId};
use super::{search, words};

/// The size of a page.
pub const PAGE_BYTES: usize = 8192;
pub const PAGE_WORDS: usize = PAGE_BYTES / 8;

/// The words before a page's own layout.
pub const HEADER_WORDS: usize = 2;
const LSN_WORD: usize = 0;
const FLAGS_WORD: usize = 1;
const WRITTEN: u64 = 1;
const ALL_VISIBLE: u64 = 2;

/// What is wrong with a page's contents. An optimistic reader may have seen a half-changed page, so
/// it reports damage only after its read has been validated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage(pub &'static str);

/// The memory of one page.
#[repr(C, align(4096))]
pub struct Frame([AtomicU64; PAGE_WORDS]);

impl Default for Frame {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; PAGE_WORDS])
    }
}

/// Read access to a page. Word indexes wrap around, so that a garbage offset from a racing read
/// cannot lead outside the page.
pub struct Page<'a, C> {
    frame: &'a Frame,
    cpu: &'a C,
}

impl<C> Clone for Page<'_, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for Page<'_, C> {}

impl<'a, C: Cpu> Page<'a, C> {
    #[inline(always)]
    pub fn new(frame: &'a Frame, cpu: &'a C) -> Self {
        Self { frame, cpu }
    }

    /// Returns the words in `range`, or no words if the range leaves the page, and reports the
    /// access to the `Cpu`.
    #[inline(always)]
    fn touch(self, range: Range<usize>, access: Access) -> &'a [AtomicU64] {
        let words = self.frame.0.get(range).unwrap_or_default();
        self.cpu.access(words.as_ptr().addr(), size_of_val(words), access);
        words
    }

    #[inline(always)]
    fn touch_word(self, index: usize, access: Access) -> &'a AtomicU64 {
        let word = &self.frame.0[index % PAGE_WORDS];
        self.cpu.access(word.as_ptr().addr(), 8, access);
        word
    }

    #[inline(always)]
    pub fn word(self, index: usize) -> u64 {
        self.touch_word(index, Access::Read).load(Relaxed)
    }

    /// The page's LSN: the end of the WAL record of the page's last change.
    #[inline(always)]
    pub fn lsn(self) -> Lsn {
        Lsn(self.word(LSN_WORD))
    }

    /// Whether the page has been allocated but never written, and so is all zeros. PostgreSQL's
    /// test is `PageIsNew`.
    #[inline]
    pub fn is_new(self) -> bool {
        self.word(FLAGS_WORD) == 0 && self.lsn() == Lsn(0)
    }

    /// Advances the page's LSN after a full-page image has been logged. A shared content lock is
    /// enough.
    pub fn raise_lsn(self, lsn: Lsn) {
        self.touch_word(LSN_WORD, Access::Update).fetch_max(lsn.0, Relaxed);
    }

    /// Fills `out` with the words from `start`.
    #[inline(always)]
    pub fn copy_out(self, start: usize, out: &mut [u64]) {
        words::load(self.touch(start..start + out.len(), Access::Read), out);
    }

    /// Counts the keys below `key` among the [`SEARCH_WINDOW`](Self::SEARCH_WINDOW) signed words
    /// from `start`, looking only at the first `limit` words. Those words must be sorted.
    #[inline(always)]
    pub fn count_below(self, start: usize, limit: usize, key: i64) -> usize {
        match self.touch(start..start + Self::SEARCH_WINDOW, Access::Read).first_chunk() {
            Some(window) => (search::below_mask(window, key).trailing_ones() as usize).min(limit),
            None => 0,
        }
    }

    pub const SEARCH_WINDOW: usize = search::WINDOW;

    /// Prefetches the cache line of a word that will be read soon.
    #[inline(always)]
    pub fn prefetch(self, index: usize) {
        search::prefetch(&self.frame.0[index % PAGE_WORDS]);
    }

    /// Prefetches the whole page, for a scan of every tuple. Tuples are stored from the end of the
    /// page backwards, an order that the hardware prefetcher does not predict.
    #[inline]
    pub fn prefetch_all(self) {
        self.frame.0.iter().step_by(8).for_each(search::prefetch);
    }

    /// Whether a heap page is unchanged since its bit in the visibility map was set.
    #[inline(always)]
    pub fn is_all_visible(self) -> bool {
        self.word(FLAGS_WORD) & ALL_VISIBLE != 0
    }

    pub fn set_all_visible(self) {
        self.set_bits(FLAGS_WORD, ALL_VISIBLE);
    }

    /// Sets hint bits. A shared content lock is enough.
    pub fn set_bits(self, index: usize, bits: u64) {
        self.touch_word(index, Access::Update).fetch_or(bits, Relaxed);
    }

    /// Atomically replaces the bits of a word that `mask` selects.
    pub fn replace_bits(self, index: usize, mask: u64, bits: u64) {
        let mut seen = self.word(index);
        while let Err(now) = self.touch_word(index, Access::Update).compare_exchange(
            seen,
            seen & !mask | bits,
            Relaxed,
            Relaxed,
        ) {
            seen = now;
        }
    }
}

/// Write access to a page that no other client may change meanwhile.
pub struct PageMut<'a, C>(Page<'a, C>);

impl<'a, C: Cpu> PageMut<'a, C> {
    #[inline(always)]
    pub fn new(frame: &'a Frame, cpu: &'a C) -> Self {
        Self(Page::new(frame, cpu))
    }

    #[inline(always)]
    pub fn page(&self) -> Page<'a, C> {
        self.0
    }

    #[inline(always)]
    pub fn set(&self, index: usize, value: u64) {
        self.0.touch_word(index, Access::Write).store(value, Relaxed);
    }

    #[inline(always)]
    pub fn copy_in(&self, start: usize, values: &[u64]) {
        words::store(values, self.0.touch(start..start + values.len(), Access::Write));
    }

    /// Copies `count` words within the page. The two ranges may overlap.
    #[inline]
    pub fn move_words(&self, from: usize, to: usize, count: usize) {
        let sources = self.0.touch(from..from + count, Access::Read);
        let pairs = self.0.touch(to..to + count, Access::Write).iter().zip(sources);
        let copy = |(to, from): (&AtomicU64, &AtomicU64)| to.store(from.load(Relaxed), Relaxed);
        if to < from { pairs.for_each(copy) } else { pairs.rev().for_each(copy) }
    }

    pub fn zero(&self, start: usize, count: usize) {
        words::zero(self.0.touch(start..start + count, Access::Write));
    }

    pub fn clear(&self) {
        self.zero(0, PAGE_WORDS);
    }

    #[inline(always)]
    pub fn set_lsn(&self, lsn: Lsn) {
        self.set(LSN_WORD, lsn.0);
    }

    /// Flags the page as in use, which distinguishes it from a page that has only been allocated.
    /// This also clears the all-visible flag.
    #[inline(always)]
    pub fn mark_written(&self) {
        self.set(FLAGS_WORD, WRITTEN);
    }
}

/// A private copy of a page, as it is on disk.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct PageImage(pub [u64; PAGE_WORDS]);

const _: () = assert!(cfg!(target_endian = "little"), "files hold little-endian words");

impl PageImage {
    pub const ZERO: Self = Self([0; PAGE_WORDS]);

    pub fn lsn(&self) -> Lsn {
        Lsn(self.0[LSN_WORD])
    }

    /// Stores the checksum in the image, before the image is written as page `id`.
    ///
    /// Follows `PageSetChecksumInplace` in `storage/page/bufpage.c`.
    #[doc(alias = "PageSetChecksumInplace")]
    pub fn set_checksum(&mut self, id: PageId) {
        self.0[FLAGS_WORD] = self.flags_on_disk(id);
    }

    /// The checksum with the flags. The all-visible flag also enters the checksum.
    fn flags_on_disk(&mut self, id: PageId) -> u64 {
        let all_visible = self.0[FLAGS_WORD] & ALL_VISIBLE;
        (u64::from(self.checksum(id)) ^ all_visible) << 32 | all_visible | WRITTEN
    }

    /// Verifies and then removes the checksum, after the image was read as page `id`. A page of
    /// zeros passes.
    ///
    /// Follows `PageIsVerified` in `storage/page/bufpage.c`.
    #[doc(alias = "PageIsVerified")]
    pub fn verify_checksum(&mut self, id: PageId) -> Result<(), Damage> {
        let stored = self.0[FLAGS_WORD];
        if stored == 0 && self.0.iter().all(|&word| word == 0) {
            return Ok(());
        }
        let intact = stored == self.flags_on_disk(id);
        self.0[FLAGS_WORD] = stored & ALL_VISIBLE | WRITTEN;
        if intact { Ok(()) } else { Err(Damage("its checksum does not match")) }
    }

    /// Computes the checksum with the page's id in place of the flags word, so that a page written
    /// to the wrong place also fails verification.
    fn checksum(&mut self, id: PageId) -> u32 {
        self.0[FLAGS_WORD] = id.0;
        crc_fast::crc32_iscsi(bytemuck::cast_slice(&self.0))
    }
}
