//! A table that exists.

use std::sync::Arc;

use latchlab_cpu::Ordering::Relaxed;
use latchlab_cpu::{Cpu, Word};

use super::partition::{self, Bound};
use crate::error::{Error, ErrorKind, Result};
use crate::heap::HeapFiles;
use crate::row::{Column, Row, Schema};
use crate::storage::FileId;

/// A table, or one partition of a table.
#[derive(Debug)]
pub struct Table {
    pub(super) name: String,
    /// What its lock is taken on.
    pub(crate) id: FileId,
    pub(crate) schema: Arc<Schema>,
    pub(crate) indexes: Vec<Index>,
    /// By [`Index`] number. A partition has none of its own.
    pub(super) index_names: Vec<String>,
    pub(super) unlogged: bool,
    pub(super) body: Body,
}

#[derive(Debug)]
pub enum Body {
    Stored(Relation),
    Partitioned { column: Column, by_hash: bool, bounds: Vec<Bound>, parts: Vec<Table> },
}

/// The files of a table that holds rows itself.
#[derive(Debug)]
pub struct Relation {
    pub heap: HeapFiles,
    /// By [`Index`] number.
    pub trees: Vec<FileId>,
    /// If it is a partition, the keys that it may hold.
    pub(super) bound: Option<(Column, Bound)>,
    /// Dead row versions since the last vacuum, as clients have reported them. It is not stored.
    pub garbage: Word<u64>,
    /// The tuples that the last vacuum left, or zero if there has been none.
    pub rows_at_vacuum: Word<u64>,
}

/// What one of a relation's files holds.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Rows,
    FreeSpace,
    Tree,
}

impl Role {
    /// What messages call the file.
    pub fn describe(self, table: &str) -> String {
        match self {
            Self::Rows => format!("table {table}"),
            Self::FreeSpace => format!("the free space map of {table}"),
            Self::Tree => format!("an index of {table}"),
        }
    }
}

impl Relation {
    pub(super) fn new(heap: HeapFiles, trees: Vec<FileId>, bound: Option<(Column, Bound)>) -> Self {
        Self { heap, trees, bound, garbage: Word::default(), rows_at_vacuum: Word::default() }
    }

    pub fn files(&self) -> impl Iterator<Item = FileId> {
        [self.heap.rows, self.heap.free_space].into_iter().chain(self.trees.iter().copied())
    }
}

/// An index of a table, and of each of its partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Index {
    pub(crate) number: usize,
    pub(crate) column: Column,
    pub(crate) unique: bool,
}

impl Index {
    /// The column that it holds.
    pub fn column(self) -> Column {
        self.column
    }

    /// Whether no two rows may share a key.
    pub fn is_unique(self) -> bool {
        self.unique
    }
}

impl Table {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What messages call a file, if it is one of this table's own.
    pub(crate) fn describe_file(&self, file: FileId) -> Option<String> {
        let place = self.stored()?.files().position(|own| own == file)?;
        Some([Role::Rows, Role::FreeSpace].get(place).unwrap_or(&Role::Tree).describe(&self.name))
    }

    /// Whether its changes stay out of the log, so that a crash empties it.
    pub fn is_unlogged(&self) -> bool {
        self.unlogged
    }

    /// The column of this name.
    pub fn column(&self, name: &str) -> Result<Column> {
        self.schema.column(name)
    }

    /// Its columns and their names, in order.
    pub fn columns(&self) -> impl Iterator<Item = (&str, Column)> {
        self.schema.columns().map(|(spec, column)| (spec.name.as_str(), column))
    }

    /// Its indexes.
    pub fn indexes(&self) -> &[Index] {
        &self.indexes
    }

    /// What [`TableSpec::default_value`](crate::TableSpec::default_value) gave a column.
    pub fn default_of(&self, column: Column) -> Option<&str> {
        self.schema.default_of(column)
    }

    /// Whether a column has a counter of its own.
    pub fn is_serial(&self, column: Column) -> bool {
        self.schema.serial(column).is_some()
    }

    /// Draws from a column's counter, which starts at 1. A rollback leaves a gap.
    pub fn next_serial(&self, cpu: &impl Cpu, column: Column) -> Result<i64> {
        let counter = self.schema.serial(column).ok_or_else(|| self.foreign("serial"))?;
        Ok(counter.fetch_add(cpu, 1, Relaxed).wrapping_add(1) as i64)
    }

    /// Its first unique index.
    pub fn primary_key(&self) -> Result<Index> {
        let unique = self.indexes.iter().copied().find(|index| index.unique);
        unique.ok_or_else(|| {
            Error::invalid(format_args!("table \"{}\" has no primary key", self.name))
        })
    }

    /// A row of NULLs, to read into or fill.
    pub fn row(&self) -> Row {
        Row::new(self.schema.clone(), true)
    }

    /// A row into which reads copy little more than `columns`.
    pub fn projection(&self, columns: &[Column]) -> Row {
        Row::new(self.schema.clone(), columns.iter().any(|column| column.kind().is_text()))
    }

    /// Refuses a row with a NULL where none may be, or with a key that no partition takes.
    pub fn check(&self, row: &Row) -> Result<()> {
        self.expect_schema(row.schema())?;
        self.admit(row.words()).map(drop)
    }

    /// Its partitions, if it has any.
    pub fn partitions(&self) -> &[Table] {
        match &self.body {
            Body::Stored(_) => &[],
            Body::Partitioned { parts, .. } => parts,
        }
    }

    /// Which of its [`partitions`](Self::partitions) takes a row with `key` in the partitioning column.
    #[inline]
    pub fn partition_for(&self, key: i64) -> Option<usize> {
        match &self.body {
            Body::Stored(_) => None,
            Body::Partitioned { bounds, .. } => partition::route(bounds, Some(key)),
        }
    }

    #[inline(always)]
    pub(crate) fn stored(&self) -> Option<&Relation> {
        match &self.body {
            Body::Stored(relation) => Some(relation),
            Body::Partitioned { .. } => None,
        }
    }

    pub(crate) fn with_partitions(&self) -> impl Iterator<Item = &Table> {
        std::iter::once(self).chain(self.partitions())
    }

    /// Wherever its rows are.
    pub(crate) fn relations(&self) -> impl Iterator<Item = &Relation> {
        self.with_partitions().filter_map(Table::stored)
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = FileId> {
        self.relations().flat_map(Relation::files)
    }

    /// The files that must survive a crash. A free space map is only a hint.
    pub(crate) fn logged_files(&self) -> impl Iterator<Item = FileId> {
        let logged = self.relations().filter(|_| !self.unlogged);
        logged
            .flat_map(|relation| relation.files().filter(|&file| file != relation.heap.free_space))
    }

    /// The positions of the relations that may hold a row with `column` from `low` to `high`.
    #[inline(always)]
    pub(crate) fn positions_for(
        &self,
        column: Column,
        low: i64,
        high: i64,
    ) -> std::ops::Range<usize> {
        match &self.body {
            Body::Stored(_) => 0..1,
            Body::Partitioned { column: split_by, bounds, .. } if *split_by == column => {
                partition::covering(bounds, low, high)
            }
            Body::Partitioned { parts, .. } => 0..parts.len(),
        }
    }

    /// Whether each partition's values of `column` are below those of the next.
    pub(crate) fn is_ordered_by(&self, column: Column) -> bool {
        matches!(&self.body, Body::Partitioned { column: split_by, bounds, .. }
        if *split_by == column && matches!(bounds.first(), Some(Bound::Range { .. })))
    }

    /// Checks a new row, and returns the position of its relation among [`relations`](Self::relations).
    #[inline]
    pub(crate) fn admit(&self, row: &[u64]) -> Result<usize> {
        self.schema.check(row)?;
        let position = match &self.body {
            Body::Stored(relation) => relation
                .bound
                .is_none_or(|(column, bound)| bound.holds(column.int(row)))
                .then_some(0),
            Body::Partitioned { column, bounds, .. } => partition::route(bounds, column.int(row)),
        };
        position.ok_or_else(|| {
            Error::new(
                ErrorKind::Constraint,
                format_args!("no partition of \"{}\" takes the new row's key", self.name),
            )
        })
    }

    /// The relation at a position that [`admit`](Self::admit) has returned.
    #[inline]
    pub(crate) fn relation(&self, position: usize) -> &Relation {
        match &self.body {
            Body::Stored(relation) => relation,
            Body::Partitioned { parts, .. } => parts[position].relation(0),
        }
    }

    /// Refuses a row that was made for another table.
    #[inline(always)]
    pub(crate) fn expect_schema(&self, schema: &Arc<Schema>) -> Result<()> {
        if Arc::ptr_eq(schema, &self.schema) { Ok(()) } else { Err(self.foreign("row")) }
    }

    #[cold]
    pub(crate) fn foreign(&self, what: &str) -> Error {
        Error::invalid(format_args!("this {what} does not belong to table \"{}\"", self.name))
    }
}
