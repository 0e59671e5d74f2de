//! A thread's first-level cache: the few lines that it has used lately.
//!
//! It knows nothing of coherence. It only tells a line that is at hand from one that the core holds
//! further away.

/// 32 KiB, direct-mapped.
const LINES: usize = 512;

pub(super) struct FirstLevel {
    /// Each a line's number, and the generation in which it was used.
    tags: Box<[(u32, u32); LINES]>,
    generation: u32,
}

impl FirstLevel {
    pub fn new() -> Self {
        Self { tags: Box::new([(0, 0); _]), generation: 1 }
    }

    /// Says whether a line was here already.
    #[inline]
    pub fn load(&mut self, line: usize) -> bool {
        // Folded, so that the first lines of all pages do not meet in a few places.
        let (place, tag) = ((line ^ line >> 7) % LINES, (line as u32, self.generation));
        std::mem::replace(&mut self.tags[place], tag) == tag
    }

    pub fn clear(&mut self) {
        self.generation = self.generation.wrapping_add(1);
    }
}
