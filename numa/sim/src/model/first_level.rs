//! A thread's first-level cache: the few lines that it has used lately.
//!
//! This cache knows nothing of coherence. It only distinguishes a recently used line from one that
//! the core holds in a slower cache.

/// The number of lines in the cache, which holds 32 KiB and is direct-mapped.
const LINES: usize = 512;

pub(super) struct FirstLevel {
    /// For each position, the number of the line there and the generation in which that line was
    /// used.
    tags: Box<[(u32, u32); LINES]>,
    generation: u32,
}

impl FirstLevel {
    pub fn new() -> Self {
        Self { tags: Box::new([(0, 0); _]), generation: 1 }
    }

    /// Puts a line in the cache, and returns whether the line was there already.
    #[inline]
    pub fn load(&mut self, line: usize) -> bool {
        // Higher bits are folded into the position, so that the first lines of all pages do not
        // compete for a few positions.
        let (place, tag) = ((line ^ line >> 7) % LINES, (line as u32, self.generation));
        std::mem::replace(&mut self.tags[place], tag) == tag
    }

    pub fn clear(&mut self) {
        self.generation = self.generation.wrapping_add(1);
    }
}
