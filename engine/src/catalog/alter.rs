//! Adding and removing a table's indexes and partitions. New files start empty. After a failure,
//! the caller must remove any files that were already created.

use std::sync::Arc;

use latchlab_cpu::Cpu;

use super::partition::{Bound, MAX_PARTITIONS, PartitionBound};
use super::spec::{TableSpec, integer_column};
use super::table::{FileKind, Index, RelKind, Relation, Table};
use crate::error::{Error, Result};
use crate::heap::HeapFiles;
use crate::row::{Column, Schema};
use crate::storage::{FileId, FileSet};

/// Creates an index file with one page of zeros, which is a valid empty B-tree.
fn create_empty_index(cpu: &impl Cpu, files: &mut FileSet, table: &str) -> Result<FileId> {
    let tree = files.create(cpu, &FileKind::Index.describe(table))?;
    files.get(tree)?.grow(cpu, 1).map(|()| tree)
}

impl Relation {
    /// Creates the empty heap, free space map and `indexes` index files of a table or partition.
    pub(super) fn create(
        cpu: &impl Cpu,
        files: &mut FileSet,
        name: &str,
        indexes: usize,
        bound: Option<(Column, Bound)>,
    ) -> Result<Self> {
        let mut create = |kind: FileKind| files.create(cpu, &kind.describe(name));
        let heap =
            HeapFiles { rows: create(FileKind::Heap)?, free_space: create(FileKind::FreeSpace)? };
        let trees =
            (0..indexes).map(|_| create_empty_index(cpu, files, name)).collect::<Result<_>>()?;
        Ok(Self::new(heap, trees, bound))
    }
}

impl Table {
    /// Applies `change` to the table and to each of its partitions.
    fn each_mut(&mut self, change: &mut impl FnMut(&mut Self)) {
        change(self);
        if let RelKind::Partitioned { parts, .. } = &mut self.body {
            parts.iter_mut().for_each(change);
        }
    }

    pub(crate) fn index_names(&self) -> &[String] {
        &self.index_names
    }

    /// Creates a table with the same definition as this one, in new, empty files. `self` must not
    /// be a partition.
    pub(crate) fn empty_twin(&self, cpu: &impl Cpu, files: &mut FileSet) -> Result<Self> {
        let (id, body) = match &self.body {
            RelKind::Stored(_) => {
                let relation = Relation::create(cpu, files, &self.name, self.indexes.len(), None)?;
                (relation.heap.rows, RelKind::Stored(relation))
            }
            &RelKind::Partitioned { column, by_hash, .. } => {
                let (bounds, parts) = (Vec::new(), Vec::new());
                (files.reserve_id()?, RelKind::Partitioned { column, by_hash, bounds, parts })
            }
        };
        let mut twin = Self {
            name: self.name.clone(),
            id,
            schema: Arc::new(Schema::new(self.schema.specs())?),
            indexes: self.indexes.clone(),
            index_names: self.index_names.clone(),
            unlogged: self.unlogged,
            body,
        };
        twin.copy_partitions(cpu, files, self)?;
        Ok(twin)
    }

    /// Adds an empty partition for each partition of `model`, in the order of their creation.
    fn copy_partitions(&mut self, cpu: &impl Cpu, files: &mut FileSet, model: &Self) -> Result<()> {
        let RelKind::Partitioned { bounds, parts, .. } = &model.body else { return Ok(()) };
        let mut parts: Vec<_> = parts.iter().zip(bounds).collect();
        parts.sort_by_key(|(part, _)| part.id);
        parts.into_iter().try_for_each(|(part, &bound)| {
            self.insert_partition(cpu, files, part.name.clone(), bound)
        })
    }

    /// Creates the empty table that is to replace this one. It has this table's partitions and
    /// sequences, and the columns of `spec`, which must begin with this table's columns.
    pub(crate) fn successor(
        &self,
        cpu: &impl Cpu,
        files: &mut FileSet,
        spec: &TableSpec,
    ) -> Result<Self> {
        let mut new = spec.create(cpu, files)?;
        let kept =
            new.columns().take(self.columns().count()).map(|(name, column)| (name, column.kind()));
        if !kept.eq(self.columns().map(|(name, column)| (name, column.kind()))) {
            return Err(Error::invalid("a rewritten table must keep its columns"));
        }
        new.copy_partitions(cpu, files, self)?;
        for (column, old) in self.schema.serials() {
            if let Some(serial) = new.schema.serial(column) {
                serial.counter.set(cpu, old.counter.peek());
                old.file().into_iter().for_each(|file| serial.set_file(cpu, file));
            }
        }
        Ok(new)
    }

    /// Sets whether the table's partitions are unlogged. Does nothing if the table is not
    /// partitioned.
    pub(crate) fn set_partitions_unlogged(&mut self, unlogged: bool) -> Result<()> {
        let RelKind::Partitioned { parts, .. } = &self.body else { return Ok(()) };
        if !parts.is_empty() && unlogged != self.unlogged {
            return Err(Error::invalid(format_args!(
                "the partitions of \"{}\" must be all logged or all unlogged",
                self.name
            )));
        }
        self.unlogged = unlogged;
        Ok(())
    }

    /// Adds an index to the catalog, with an empty file for the table or for each partition. The
    /// caller builds the index.
    ///
    /// Follows `index_create` in `catalog/index.c`.
    #[doc(alias = "index_create")]
    pub(crate) fn add_index(
        &mut self,
        cpu: &impl Cpu,
        files: &mut FileSet,
        name: &str,
        column: &str,
        unique: bool,
    ) -> Result<Index> {
        let index = Index {
            number: self.indexes.len(),
            column: integer_column(&self.schema, column)?,
            unique,
        };
        if unique
            && matches!(self.body, RelKind::Partitioned { column, .. } if column != index.column)
        {
            return Err(Error::invalid(
                "a primary key or unique index of a partitioned table must be on its partition key",
            ));
        }
        let stored = self.with_partitions().filter(|table| table.stored().is_some());
        let trees: Vec<_> = stored
            .map(|table| create_empty_index(cpu, files, &table.name))
            .collect::<Result<_>>()?;
        let mut trees = trees.into_iter();
        self.each_mut(&mut |table| {
            table.indexes.push(index);
            if let RelKind::Stored(relation) = &mut table.body {
                relation.trees.extend(trees.next());
            }
        });
        self.index_names.push(name.into());
        Ok(index)
    }

    pub(crate) fn remove_index(&mut self, number: usize) {
        self.index_names.remove(number);
        self.each_mut(&mut |table| {
            table.indexes.remove(number);
            table.indexes[number..].iter_mut().for_each(|later| later.number -= 1);
            if let RelKind::Stored(relation) = &mut table.body {
                relation.trees.remove(number);
            }
        });
    }

    /// Checks that `bound` is valid and overlaps no existing partition, and then adds an empty
    /// partition.
    ///
    /// Follows `check_new_partition_bound` in `partitioning/partbounds.c`.
    #[doc(alias = "check_new_partition_bound")]
    pub(crate) fn add_partition(
        &mut self,
        cpu: &impl Cpu,
        files: &mut FileSet,
        name: &str,
        bound: PartitionBound,
    ) -> Result<()> {
        let refuse = |why: &str| {
            Err(Error::invalid(format_args!(
                "\"{name}\" cannot be a partition of \"{}\": {why}",
                self.name
            )))
        };
        let RelKind::Partitioned { by_hash, bounds, .. } = &self.body else {
            return refuse("that table is not partitioned");
        };
        match bound.resolve() {
            None => refuse("its bound holds no key"),
            Some(bound) if matches!(bound, Bound::Hash { .. }) != *by_hash => {
                refuse("that table is partitioned by another method")
            }
            Some(bound) if bounds.iter().any(|other| other.overlaps(bound)) => {
                refuse("it would overlap another, or its modulus fits none of theirs")
            }
            Some(_) if bounds.len() >= MAX_PARTITIONS => {
                refuse("that table has the most that are allowed")
            }
            Some(bound) => self.insert_partition(cpu, files, name.into(), bound),
        }
    }

    /// Creates a partition's files and inserts the partition in bound order, without checking
    /// `bound`.
    pub(super) fn insert_partition(
        &mut self,
        cpu: &impl Cpu,
        files: &mut FileSet,
        name: String,
        bound: Bound,
    ) -> Result<()> {
        let RelKind::Partitioned { column, bounds, parts, .. } = &mut self.body else {
            return Ok(());
        };
        let relation =
            Relation::create(cpu, files, &name, self.indexes.len(), Some((*column, bound)))?;
        let position = bounds.partition_point(|other| other.precedes(bound));
        bounds.insert(position, bound);
        parts.insert(
            position,
            Table {
                name,
                id: relation.heap.rows,
                schema: self.schema.clone(),
                indexes: self.indexes.clone(),
                index_names: Vec::new(),
                unlogged: self.unlogged,
                body: RelKind::Stored(relation),
            },
        );
        Ok(())
    }

    pub(crate) fn remove_partition(&mut self, name: &str) {
        if let RelKind::Partitioned { bounds, parts, .. } = &mut self.body
            && let Some(position) = parts.iter().position(|part| part.name == name)
        {
            bounds.remove(position);
            parts.remove(position);
        }
    }
}
