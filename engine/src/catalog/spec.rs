//! A table as its creator describes it.

use std::sync::Arc;

use latchlab_cpu::Cpu;

use super::partition::Partitioning;
use super::table::{RelKind, Relation, Table};
use crate::btree;
use crate::error::{Error, Result};
use crate::heap::rows_per_page;
use crate::row::{Column, ColumnSpec, ColumnType, MAX_ROW_WORDS, Schema};
use crate::storage::{FileSet, PAGE_BYTES};
use crate::units::ByteSize;

/// The description of a new table. A mistake in the description is reported when the table is
/// created or its size is estimated.
#[derive(Clone, Debug)]
#[must_use]
pub struct TableSpec {
    pub(crate) name: String,
    columns: Vec<(String, ColumnType)>,
    not_null: Vec<String>,
    defaults: Vec<(String, String)>,
    serials: Vec<String>,
    primary_key: Option<String>,
    /// Each index's name and column, and whether the index is unique.
    indexes: Vec<(String, String, bool)>,
    partitioning: Option<(String, Partitioning)>,
    unlogged: bool,
}

impl TableSpec {
    /// A table with no columns yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            columns: Vec::new(),
            not_null: Vec::new(),
            defaults: Vec::new(),
            serials: Vec::new(),
            primary_key: None,
            indexes: Vec::new(),
            partitioning: None,
            unlogged: false,
        }
    }

    /// Adds a column, which may hold NULL.
    pub fn column(mut self, name: impl Into<String>, kind: ColumnType) -> Self {
        self.columns.push((name.into(), kind));
        self
    }

    /// Forbids NULL in a column.
    pub fn not_null(mut self, column: impl Into<String>) -> Self {
        self.not_null.push(column.into());
        self
    }

    /// Undoes [`not_null`](Self::not_null).
    #[doc(hidden)]
    pub fn nullable(mut self, column: &str) -> Self {
        self.not_null.retain(|each| each != column);
        self
    }

    /// Gives an integer column a unique index, and forbids NULL in it.
    pub fn primary_key(mut self, column: impl Into<String>) -> Self {
        self.primary_key = Some(column.into());
        self
    }

    /// Gives an integer column an index.
    pub fn index(
        mut self,
        name: impl Into<String>,
        column: impl Into<String>,
        unique: bool,
    ) -> Self {
        self.indexes.push((name.into(), column.into(), unique));
        self
    }

    /// Keeps the text of a column's default, for [`Table::default_of`]. The engine does not apply it.
    pub fn default_value(mut self, column: impl Into<String>, text: impl Into<String>) -> Self {
        self.defaults.push((column.into(), text.into()));
        self
    }

    /// Gives an integer column a counter, for [`Table::next_serial`], and forbids NULL in it.
    pub fn serial(mut self, column: impl Into<String>) -> Self {
        self.serials.push(column.into());
        self
    }

    /// Splits the table by an integer column, into tables named `NAME_1`, `NAME_2` and so on.
    pub fn partition_by(mut self, column: impl Into<String>, partitioning: Partitioning) -> Self {
        self.partitioning = Some((column.into(), partitioning));
        self
    }

    /// Keeps the table's changes out of the log, so that a crash empties it.
    pub fn unlogged(mut self) -> Self {
        self.unlogged = true;
        self
    }

    /// Estimates the size of the table and its primary key's index, once loaded with `rows` rows
    /// that each hold `text_bytes` of text.
    pub fn estimate(&self, rows: u64, text_bytes: usize) -> Result<ByteSize> {
        let words = self.schema()?.row_words(text_bytes);
        if words > MAX_ROW_WORDS {
            let (bytes, most) = (words.saturating_mul(8), MAX_ROW_WORDS * 8);
            return Err(Error::invalid(format_args!(
                "a row of {bytes} bytes is too big; at most {most} fit in a page"
            )));
        }
        let parts = self
            .partitioning
            .as_ref()
            .map_or(Ok(1), |(_, split)| split.bounds().map(|bounds| bounds.len().max(1)))?
            as u64;
        let rows = rows.div_ceil(parts);
        let index = if self.primary_key.is_some() { btree::pages_for(rows) } else { 0 };
        let pages = (rows.div_ceil(rows_per_page(words) as u64) + index).saturating_mul(parts);
        Ok(ByteSize(pages.saturating_mul(PAGE_BYTES as u64)))
    }

    fn schema(&self) -> Result<Schema> {
        let required = || self.not_null.iter().chain(&self.primary_key).chain(&self.serials);
        let spec = |(name, kind): &(String, ColumnType)| ColumnSpec {
            name: name.clone(),
            kind: *kind,
            not_null: required().any(|column| column == name),
            default: self
                .defaults
                .iter()
                .rfind(|(column, _)| column == name)
                .map(|(_, text)| text.clone()),
            serial: self.serials.contains(name).then_some(0),
        };
        let schema = Schema::new(self.columns.iter().map(spec).collect())?;
        self.serials.iter().try_for_each(|column| integer_column(&schema, column).map(drop))?;
        required()
            .chain(self.defaults.iter().map(|(column, _)| column))
            .try_for_each(|column| schema.column(column).map(drop))?;
        Ok(schema)
    }

    /// Creates the table's catalog entry and empty files. After a failure, the caller must remove
    /// any files that were already created.
    ///
    /// Follows `heap_create_with_catalog` in `catalog/heap.c`.
    #[doc(alias = "heap_create_with_catalog")]
    pub(crate) fn create(&self, cpu: &impl Cpu, files: &mut FileSet) -> Result<Table> {
        let schema = Arc::new(self.schema()?);
        let (id, body) = match &self.partitioning {
            None => {
                let relation = Relation::create(cpu, files, &self.name, 0, None)?;
                (relation.heap.rows, RelKind::Stored(relation))
            }
            Some((column, split)) => {
                let (column, by_hash) = (
                    integer_column(&schema, column)?,
                    matches!(split, Partitioning::Hash(_) | Partitioning::HashLater),
                );
                (
                    files.reserve_id()?,
                    RelKind::Partitioned { column, by_hash, bounds: Vec::new(), parts: Vec::new() },
                )
            }
        };
        let mut table = Table {
            name: self.name.clone(),
            id,
            schema,
            indexes: Vec::new(),
            index_names: Vec::new(),
            unlogged: self.unlogged,
            body,
        };
        if let Some(column) = &self.primary_key {
            table.add_index(cpu, files, &format!("{}_pkey", self.name), column, true)?;
        }
        for (name, column, unique) in &self.indexes {
            table.add_index(cpu, files, name, column, *unique)?;
        }
        let bounds =
            self.partitioning.as_ref().map_or(Ok(Vec::new()), |(_, split)| split.bounds())?;
        for (number, bound) in (1..).zip(bounds) {
            table.insert_partition(cpu, files, format!("{}_{number}", self.name), bound)?;
        }
        Ok(table)
    }
}

impl Table {
    /// Describes the table without its partitions, as a start for
    /// [`Admin::rewrite_table`](crate::Admin::rewrite_table).
    #[doc(hidden)]
    pub fn spec(&self) -> TableSpec {
        let mut spec = TableSpec { unlogged: self.unlogged, ..TableSpec::new(&self.name) };
        for ColumnSpec { name, kind, not_null, default, serial } in self.schema.specs() {
            spec.not_null.extend(not_null.then(|| name.clone()));
            spec.defaults.extend(default.map(|text| (name.clone(), text)));
            spec.serials.extend(serial.map(|_| name.clone()));
            spec.columns.push((name, kind));
        }
        for (index, name) in self.indexes.iter().zip(&self.index_names) {
            spec = spec.index(name, self.schema.name_of(index.column), index.unique);
        }
        if let RelKind::Partitioned { column, by_hash, .. } = self.body {
            let method = if by_hash { Partitioning::HashLater } else { Partitioning::RangeLater };
            spec = spec.partition_by(self.schema.name_of(column), method);
        }
        spec
    }
}

pub(super) fn integer_column(schema: &Schema, name: &str) -> Result<Column> {
    let column = schema.column(name)?;
    if !column.kind().is_integer() {
        return Err(Error::invalid(format_args!(
            "a key on \"{name}\", which is {} and not an integer, is not supported",
            column.kind()
        )));
    }
    Ok(column)
}
