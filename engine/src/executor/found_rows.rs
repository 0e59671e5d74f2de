//! Copies of the rows that a write's scan has found.
//!
//! PostgreSQL acts on each row while its scan is still on that row. Here the scan ends first, so it
//! keeps copies, and the write need not visit each tuple's page once more to read it.

use crate::row::Row;

/// The most words that a connection keeps: 1 MB. Further rows are read from the heap again.
const MOST_WORDS: usize = 128 << 10;

/// The first rows that a scan has found, in order.
#[derive(Default)]
pub struct FoundRows {
    words: Vec<u64>,
    /// Where each row ends in `words`.
    ends: Vec<usize>,
}

impl FoundRows {
    pub fn clear(&mut self) {
        self.words.clear();
        self.ends.clear();
    }

    /// Keeps a copy of the next row, unless the limit has been reached.
    pub fn push(&mut self, row: &Row) {
        if self.words.len() < MOST_WORDS {
            self.words.extend_from_slice(row.words());
            self.ends.push(self.words.len());
        }
    }

    /// Copies the row at `index` into `row`, and returns whether that row was kept.
    pub fn copy_out(&self, index: usize, row: &mut Row) -> bool {
        let Some(&end) = self.ends.get(index) else { return false };
        let words = &self.words[index.checked_sub(1).map_or(0, |before| self.ends[before])..end];
        row.make_room(words.len()).copy_from_slice(words);
        true
    }
}
