//! Many rows, packed for a page-at-a-time insert.

use std::sync::Arc;

use super::schema::Schema;
use super::value::Row;

/// Rows to be inserted together by [`Statement::copy`](crate::Statement::copy).
#[derive(Clone, Debug, Default)]
pub struct RowBatch {
    words: Vec<u64>,
    /// Where each row starts in `words`, and where it ends.
    spans: Vec<(usize, usize)>,
    /// The rows' schemas, with repeats in a run left out. A valid batch has one schema.
    schemas: Vec<Arc<Schema>>,
}

impl RowBatch {
    /// Adds a copy of `row`.
    #[inline]
    pub fn push(&mut self, row: &Row) {
        if !self.schemas.last().is_some_and(|schema| Arc::ptr_eq(schema, row.schema())) {
            self.schemas.push(row.schema().clone());
        }
        let start = self.words.len();
        self.words.extend_from_slice(row.words());
        self.spans.push((start, self.words.len()));
    }

    /// Copies the row at `index` into `row`. Returns false, and leaves `row` alone, if the batch has
    /// no such row or holds rows of another table.
    pub fn copy_out(&self, index: usize, row: &mut Row) -> bool {
        let is_there = index < self.len()
            && matches!(&self.schemas[..], [schema] if Arc::ptr_eq(schema, row.schema()));
        if is_there {
            let words = &self.row(index)[..row.wanted(self.row(index).len())];
            row.make_room(words.len()).copy_from_slice(words);
        }
        is_there
    }

    /// Removes the rows, and keeps the memory.
    pub fn clear(&mut self) {
        self.words.clear();
        self.spans.clear();
        self.schemas.clear();
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Whether the batch has no rows.
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }

    pub(crate) fn schemas(&self) -> &[Arc<Schema>] {
        &self.schemas
    }

    #[inline(always)]
    pub(crate) fn row(&self, index: usize) -> &[u64] {
        let (start, end) = self.spans[index];
        &self.words[start..end]
    }
}
