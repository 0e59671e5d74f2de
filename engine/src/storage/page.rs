//! A page in memory, and its image on the way to or from a file.
//!
//! | Word | Holds |
//! |---|---|
//! | 0 | The log position of the last change |
//! | 1 | The checksum (high half, on disk only), and a flag that the page has been written (bit 0) |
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

/// What is wrong with a page's contents. It counts only if the read was consistent.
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

/// A page to read. Word numbers wrap around, so that nonsense cannot lead outside it.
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

    /// The part of `range` that lies in the page, announced to the `Cpu`.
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

    /// The end of the log record of its last change.
    #[inline(always)]
    pub fn lsn(self) -> Lsn {
        Lsn(self.word(LSN_WORD))
    }

    /// Whether it has only been allocated, and so is all zeros.
    #[inline]
    pub fn is_blank(self) -> bool {
        self.word(FLAGS_WORD) == 0 && self.lsn() == Lsn(0)
    }

    /// Notes that its image has been logged, which any latch allows.
    pub fn raise_lsn(self, lsn: Lsn) {
        self.touch_word(LSN_WORD, Access::Update).fetch_max(lsn.0, Relaxed);
    }

    /// Fills `out` with the words from `start`.
    #[inline(always)]
    pub fn copy_out(self, start: usize, out: &mut [u64]) {
        words::load(self.touch(start..start + out.len(), Access::Read), out);
    }

    /// How many of the [`SEARCH_WINDOW`](Self::SEARCH_WINDOW) signed words from `start` are below
    /// `key`, looking only at the first `limit`. They must be in order.
    #[inline(always)]
    pub fn count_below(self, start: usize, limit: usize, key: i64) -> usize {
        match self.touch(start..start + Self::SEARCH_WINDOW, Access::Read).first_chunk() {
            Some(window) => (search::below_mask(window, key).trailing_ones() as usize).min(limit),
            None => 0,
        }
    }

    pub const SEARCH_WINDOW: usize = search::WINDOW;

    /// Starts to load a word that will be wanted soon.
    #[inline(always)]
    pub fn prefetch(self, index: usize) {
        search::prefetch(&self.frame.0[index % PAGE_WORDS]);
    }

    /// For a reader of every row. Rows lie backwards, which the CPU does not foresee.
    #[inline]
    pub fn prefetch_all(self) {
        self.frame.0.iter().step_by(8).for_each(search::prefetch);
    }

    /// Sets hint bits, which any latch allows.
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

/// A page that the caller alone may change.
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

    /// Tells a page in use from one that has only been allocated.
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

    /// Adds the checksum, for writing as page `id`.
    pub fn seal(&mut self, id: PageId) {
        self.0[FLAGS_WORD] = u64::from(self.checksum(id)) << 32 | WRITTEN;
    }

    /// Checks and removes the checksum, after reading page `id`.
    pub fn unseal(&mut self, id: PageId) -> Result<(), Damage> {
        let stored = self.0[FLAGS_WORD];
        if stored == 0 && self.0.iter().all(|&word| word == 0) {
            return Ok(());
        }
        let intact = stored == u64::from(self.checksum(id)) << 32 | WRITTEN;
        self.0[FLAGS_WORD] = WRITTEN;
        if intact { Ok(()) } else { Err(Damage("its checksum does not match")) }
    }

    /// With the page's id in place of the flags, so that a page in the wrong place fails too.
    fn checksum(&mut self, id: PageId) -> u32 {
        self.0[FLAGS_WORD] = id.0;
        crc_fast::crc32_iscsi(bytemuck::cast_slice(&self.0))
    }
}
