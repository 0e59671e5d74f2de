//! The catalog as the control file holds it.
//!
//! Columns, indexes and partitions are lists of objects, and each partition has its own bound. A
//! later version can therefore add an object, or give one a new optional field, without changing
//! the meaning of older files.

use std::collections::BTreeSet;
use std::sync::Arc;

use latchlab_cpu::Cpu;
use serde::{Deserialize, Serialize};

use super::foreign_key::ForeignKey;
use super::partition::Bound;
use super::spec::integer_column;
use super::table::{FileKind, Index, RelKind, Relation, Table};
use crate::error::{Error, Result};
use crate::heap::HeapFiles;
use crate::row::{Column, ColumnSpec, Schema};
use crate::storage::{FileId, FileSet};

/// Every table, and the size of each of its files.
#[derive(Serialize, Deserialize)]
pub struct CatalogRecord {
    next_file: FileId,
    tables: Vec<TableRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign_keys: Vec<ForeignKey>,
}

#[derive(Serialize, Deserialize)]
struct TableRecord {
    name: String,
    unlogged: bool,
    columns: Vec<ColumnSpec>,
    indexes: Vec<IndexRecord>,
    body: RelKindRecord,
}

#[derive(Serialize, Deserialize)]
struct IndexRecord {
    #[serde(default)]
    name: String,
    column: String,
    unique: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum RelKindRecord {
    Stored(RelationRecord),
    Partitioned {
        id: FileId,
        column: String,
        #[serde(default)]
        by_hash: bool,
        partitions: Vec<PartitionRecord>,
    },
}

#[derive(Serialize, Deserialize)]
struct PartitionRecord {
    name: String,
    bound: Bound,
    stored: RelationRecord,
}

#[derive(Serialize, Deserialize)]
struct RelationRecord {
    rows: FileRecord,
    free_space: FileRecord,
    trees: Vec<FileRecord>,
}

/// A file, and the number of its blocks that are known to be on disk.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FileRecord {
    pub id: FileId,
    pub blocks: u32,
}

impl Default for CatalogRecord {
    fn default() -> Self {
        Self { next_file: FileId(1), tables: Vec::new(), foreign_keys: Vec::new() }
    }
}

impl CatalogRecord {
    /// Describes `tables`, with the sizes that their files have now.
    pub fn new(
        cpu: &impl Cpu,
        tables: &[Table],
        keys: &[ForeignKey],
        files: &FileSet,
    ) -> Result<Self> {
        let file = |id| files.get(id).map(|file| FileRecord { id, blocks: file.blocks(cpu) });
        let tables = tables.iter().map(|table| TableRecord::new(table, &file));
        Ok(Self {
            next_file: files.next_id(),
            tables: tables.collect::<Result<_>>()?,
            foreign_keys: keys.to_vec(),
        })
    }

    fn relations(&self) -> impl Iterator<Item = (&str, &RelationRecord)> {
        self.tables.iter().flat_map(TableRecord::relations)
    }

    pub fn files(&self) -> impl Iterator<Item = FileRecord> {
        self.relations().flat_map(|(_, relation)| relation.files().map(|(_, file)| file))
    }

    /// Opens every file that the record names. With `originals`, restores each file from that set
    /// instead. The record must already have passed the checks in [`tables`](Self::tables).
    pub fn open_files(&self, files: &mut FileSet, originals: Option<&FileSet>) -> Result<()> {
        files.skip_to(self.next_file);
        self.relations().try_for_each(|(name, relation)| {
            relation.files().try_for_each(|(kind, file)| match originals {
                Some(originals) => files.restore(originals.get(file.id)?, &kind.describe(name)),
                None => files.open(file.id, &kind.describe(name)),
            })
        })
    }

    /// Rebuilds the tables from the record. Fails if the record is inconsistent.
    pub fn tables(&self) -> Result<Vec<Table>> {
        let tables: Vec<_> = self.tables.iter().map(TableRecord::table).collect::<Result<_>>()?;
        let mut names = BTreeSet::new();
        for table in tables.iter().flat_map(Table::with_partitions) {
            require(names.insert(table.name()), "two tables have the same name")?;
        }
        let is_in_range = (FileId(1)..=FileSet::ID_LIMIT).contains(&self.next_file);
        require(is_in_range, "the next file id is out of range")?;
        let partitioned = tables.iter().filter(|table| table.stored().is_none());
        let mut ids = BTreeSet::new();
        for id in self.files().map(|file| file.id).chain(partitioned.map(|table| table.id)) {
            require((FileId(1)..self.next_file).contains(&id), "a file id is out of range")?;
            require(ids.insert(id), "two files have the same id")?;
        }
        self.foreign_keys.iter().try_for_each(|key| key.resolve(&tables).map(drop))?;
        Ok(tables)
    }
}

fn require(holds: bool, fault: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::corrupt(fault)) }
}

impl TableRecord {
    fn new(table: &Table, file: &impl Fn(FileId) -> Result<FileRecord>) -> Result<Self> {
        let name_of = |column| table.schema.name_of(column).to_owned();
        let body = match &table.body {
            RelKind::Stored(relation) => {
                RelKindRecord::Stored(RelationRecord::new(relation, file)?)
            }
            RelKind::Partitioned { column, by_hash, bounds, parts } => {
                let partition = |(part, &bound): (&Table, _)| {
                    let stored = RelationRecord::new(part.relation(0), file)?;
                    Ok(PartitionRecord { name: part.name.clone(), bound, stored })
                };
                let partitions = parts.iter().zip(bounds).map(partition).collect::<Result<_>>()?;
                RelKindRecord::Partitioned {
                    id: table.id,
                    column: name_of(*column),
                    by_hash: *by_hash,
                    partitions,
                }
            }
        };
        let index = |(index, name): (&Index, &String)| IndexRecord {
            name: name.clone(),
            column: name_of(index.column),
            unique: index.unique,
        };
        Ok(Self {
            name: table.name.clone(),
            unlogged: table.unlogged,
            columns: table.schema.specs(),
            indexes: table.indexes.iter().zip(&table.index_names).map(index).collect(),
            body,
        })
    }

    fn relations(&self) -> impl Iterator<Item = (&str, &RelationRecord)> {
        let (own, partitions) = match &self.body {
            RelKindRecord::Stored(relation) => (Some((&*self.name, relation)), &[][..]),
            RelKindRecord::Partitioned { partitions, .. } => (None, &partitions[..]),
        };
        own.into_iter().chain(partitions.iter().map(|part| (&*part.name, &part.stored)))
    }

    fn table(&self) -> Result<Table> {
        let schema = Arc::new(Schema::new(self.columns.clone())?);
        let index = |(number, IndexRecord { column, unique, .. }): (usize, &IndexRecord)| {
            Ok(Index { number, column: integer_column(&schema, column)?, unique: *unique })
        };
        let indexes: Vec<_> = self.indexes.iter().enumerate().map(index).collect::<Result<_>>()?;
        let table = |name: &str, id, body| Table {
            name: name.to_owned(),
            id,
            schema: schema.clone(),
            indexes: indexes.clone(),
            index_names: self
                .indexes
                .iter()
                .filter(|_| name == self.name)
                .map(|index| index.name.clone())
                .collect(),
            unlogged: self.unlogged,
            body,
        };
        let stored = |name: &str, record: &RelationRecord, bound| {
            require(record.trees.len() == indexes.len(), "a table lacks a file for each index")?;
            Ok(table(name, record.rows.id, RelKind::Stored(record.relation(bound))))
        };
        match &self.body {
            RelKindRecord::Stored(record) => stored(&self.name, record, None),
            RelKindRecord::Partitioned { id, column, by_hash, partitions } => {
                let column = integer_column(&schema, column)?;
                let bounds: Vec<_> = partitions.iter().map(|part| part.bound).collect();
                let are_valid = bounds.iter().all(|bound| bound.is_valid())
                    && bounds.is_sorted_by(|bound, next| bound.precedes(*next));
                require(are_valid, "the bounds of a table's partitions make no sense")?;
                let part = |part: &PartitionRecord| {
                    stored(&part.name, &part.stored, Some((column, part.bound)))
                };
                let parts = partitions.iter().map(part).collect::<Result<_>>()?;
                Ok(table(
                    &self.name,
                    *id,
                    RelKind::Partitioned { column, by_hash: *by_hash, bounds, parts },
                ))
            }
        }
    }
}

impl RelationRecord {
    fn new(relation: &Relation, file: &impl Fn(FileId) -> Result<FileRecord>) -> Result<Self> {
        Ok(Self {
            rows: file(relation.heap.rows)?,
            free_space: file(relation.heap.free_space)?,
            trees: relation.trees.iter().map(|&tree| file(tree)).collect::<Result<_>>()?,
        })
    }

    fn files(&self) -> impl Iterator<Item = (FileKind, FileRecord)> {
        let heap = [(FileKind::Heap, self.rows), (FileKind::FreeSpace, self.free_space)];
        heap.into_iter().chain(self.trees.iter().map(|&tree| (FileKind::Index, tree)))
    }

    fn relation(&self, bound: Option<(Column, Bound)>) -> Relation {
        let heap = HeapFiles { rows: self.rows.id, free_space: self.free_space.id };
        Relation::new(heap, self.trees.iter().map(|tree| tree.id).collect(), bound)
    }
}
