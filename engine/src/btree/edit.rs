//! Changes to nodes, made inside [`BufferClient::modify`](crate::buffer::BufferClient::modify). The
//! WAL records the value of every word that is set, but only the range of a move, so entries are
//! shifted by moves.

use latchlab_cpu::Cpu;

use crate::btree_page::{HIGH_WORD, Link, SHAPE_WORD, Shape, capacity};
use crate::buffer::PageEdit;

pub struct NodeEdit<'e, 'p, C> {
    edit: &'e mut PageEdit<'p, C>,
    shape: Shape,
}

impl<'e, 'p, C: Cpu> NodeEdit<'e, 'p, C> {
    pub fn new(edit: &'e mut PageEdit<'p, C>, shape: Shape) -> Self {
        Self { edit, shape }
    }

    /// Starts an empty node of `level` on a page that holds no entries.
    pub fn blank(edit: &'e mut PageEdit<'p, C>, level: u16) -> Self {
        Self::new(edit, Shape { count: 0, level, right: None })
    }

    fn set_count(&mut self, count: usize) {
        self.shape.count = count;
        self.edit.set(SHAPE_WORD, self.shape.encode());
    }

    pub fn set_right(&mut self, right: Link) {
        self.shape.right = Some(right.block);
        self.edit.set(SHAPE_WORD, self.shape.encode());
        self.edit.copy_in(HIGH_WORD, &[right.low.key as u64, right.low.row.0]);
    }

    /// Inserts the entry `link.low` at `index`, and in an internal node the downlink `link.block`.
    /// The node must have room.
    pub fn insert(&mut self, index: usize, link: Link) {
        let count = self.shape.count;
        let values = [link.low.key as u64, link.low.row.0, link.block.0.into()];
        for (array, value) in self.shape.arrays().zip(values) {
            if index < count {
                self.edit.move_words(array + index, array + index + 1, count - index);
            }
            self.edit.set(array + index, value);
        }
        self.set_count(count + 1);
    }

    /// Removes the entries at `indexes`, which ascend.
    pub fn remove(&mut self, indexes: &[usize]) {
        let count = self.shape.count;
        let ends = indexes.iter().skip(1).chain([&count]);
        for (removed, (&index, &end)) in (1..).zip(indexes.iter().zip(ends)) {
            let kept = index + 1..end;
            for array in self.shape.arrays().filter(|_| !kept.is_empty()) {
                self.edit.move_words(array + kept.start, array + kept.start - removed, kept.len());
            }
        }
        self.set_count(count - indexes.len());
    }

    /// Moves the entries from `start` on to an empty node of the same level.
    pub fn move_tail(&mut self, start: usize, to: &mut NodeEdit<'_, '_, C>) {
        let words = &mut [0; capacity(0)][..self.shape.count - start];
        for array in self.shape.arrays() {
            self.edit.page().copy_out(array + start, words);
            to.edit.copy_in(array, words);
            self.edit.zero(array + start, words.len());
        }
        to.set_count(words.len());
        self.set_count(start);
    }
}
