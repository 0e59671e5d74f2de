//! Adding indexes and partitions to existing tables, and dropping indexes.

use std::ops::ControlFlow;

use latchlab_cpu::Cpu;

use super::admin::names_in;
use super::{Admin, Database};
use crate::catalog::{Index, PartitionBound};
use crate::error::{Error, Result};
use crate::executor::Origin;
use crate::instance::Instance;

impl Database {
    /// Whether some table has an index of this name. A primary key's index is named `TABLE_pkey`.
    pub fn has_index(&self, name: &str) -> bool {
        self.find_index(name).is_some()
    }

    /// Returns the position of the index's table in the catalog, and the index's number in that
    /// table.
    pub(super) fn find_index(&self, name: &str) -> Option<(usize, usize)> {
        let mut tables = self.instance.tables.iter().enumerate();
        tables.find_map(|(position, table)| {
            Some((position, table.index_names().iter().position(|each| each == name)?))
        })
    }
}

impl<C: Cpu> Admin<'_, C> {
    /// Returns the position of `table` in the catalog, after checking that the table can be given
    /// an index or partition called `name`.
    fn owner(&self, table: &str, name: &str) -> Result<usize> {
        self.db.instance.log().check(&self.cpu)?;
        self.refuse_taken_names([name])?;
        let id = self.db.table(table)?.id;
        self.db.instance.tables.iter().position(|table| table.id == id).ok_or_else(|| {
            Error::invalid(format_args!(
                "\"{table}\" is a partition, which cannot have indexes or partitions of its own"
            ))
        })
    }

    /// Finishes adding to the table at `position`. If `added` succeeded, saves the catalog;
    /// otherwise deletes the new files.
    fn keep_addition(&mut self, position: usize, added: Result<()>) -> Result<()> {
        added.or_else(|error| self.remove_unused_files().and(Err(error)))?;
        let Instance { tables, files, .. } = &mut self.db.instance;
        tables[position].logged_files().for_each(|file| files.start_logging(file));
        self.keep_catalog()
    }

    /// Creates each of `model`'s tables, with its partitions and indexes and without its rows.
    #[doc(hidden)]
    pub fn copy_catalog(&mut self, model: &Database) -> Result<()> {
        self.db.instance.log().check(&self.cpu)?;
        for table in &model.instance.tables {
            self.refuse_taken_names(names_in(table))?;
            let position = self.db.instance.tables.len();
            let twin = table.empty_twin(&self.cpu, &mut self.db.instance.files);
            let added = twin.map(|twin| self.db.instance.tables.push(twin));
            self.keep_addition(position, added)?;
        }
        model.foreign_keys().iter().try_for_each(|key| self.add_foreign_key(key.clone()))
    }

    /// Sets whether the future partitions of `parent` are unlogged. The choice must match any
    /// existing partitions.
    #[doc(hidden)]
    pub fn set_partitions_unlogged(&mut self, parent: &str, unlogged: bool) -> Result<()> {
        let Instance { tables, foreign_keys, .. } = &mut self.db.instance;
        let Some(at) = tables.iter().position(|it| it.name() == parent) else { return Ok(()) };
        let before = tables[at].is_unlogged();
        tables[at].set_partitions_unlogged(unlogged)?;
        // A logged table must not come to reference an unlogged one.
        let resolved = foreign_keys.iter().try_for_each(|key| key.resolve(tables).map(drop));
        resolved.or_else(|error| tables[at].set_partitions_unlogged(before).and(Err(error)))
    }

    /// Adds an empty partition to a partitioned table.
    pub fn create_partition(
        &mut self,
        parent: &str,
        name: &str,
        bound: PartitionBound,
    ) -> Result<()> {
        let position = self.owner(parent, name)?;
        let added = self.db.instance.tables[position].add_partition(
            &self.cpu,
            &mut self.db.instance.files,
            name,
            bound,
        );
        self.keep_addition(position, added)
    }

    /// Builds an index on an integer column of a table, and of each of its partitions.
    ///
    /// Follows `DefineIndex` in `commands/indexcmds.c`.
    #[doc(alias = "DefineIndex")]
    pub fn create_index(
        &mut self,
        name: &str,
        table: &str,
        column: &str,
        unique: bool,
    ) -> Result<()> {
        let position = self.owner(table, name)?;
        // Vacuum first, to leave only the newest tuple of each HOT chain. Older tuples of a chain
        // may have other values in the newly indexed column.
        self.db.connect_on(self.cpu.clone())?.vacuum(&self.db.instance.tables[position])?;
        let added = self.db.instance.tables[position].add_index(
            &self.cpu,
            &mut self.db.instance.files,
            name,
            column,
            unique,
        );
        let built = added.and_then(|index| {
            self.build(position, index)
                .inspect_err(|_| self.db.instance.tables[position].remove_index(index.number))
        });
        self.keep_addition(position, built)
    }

    fn build(&self, position: usize, index: Index) -> Result<()> {
        let table = &self.db.instance.tables[position];
        self.db.connect_on(self.cpu.clone())?.statement(|statement| {
            table.relations().try_for_each(|relation| {
                statement.build_index(table, relation, index, Origin::Transaction)
            })
        })
    }

    /// Removes an index, unless a foreign key references it.
    pub fn drop_index(&mut self, name: &str) -> Result<()> {
        self.db.instance.log().check(&self.cpu)?;
        let (position, number) = self
            .db
            .find_index(name)
            .ok_or_else(|| Error::invalid(format_args!("index \"{name}\" does not exist")))?;
        self.drop_foreign_keys_on_index(name, false)?;
        self.db.instance.tables[position].remove_index(number);
        self.keep_removal()
    }

    /// Advances each serial's counter to the highest value in its column. This is needed after a
    /// crash, because values that are drawn without a sequence's page are not WAL-logged.
    pub(super) fn catch_up_serials(&self) -> Result<()> {
        let mut connection = self.db.connect_on(self.cpu.clone())?;
        for table in &self.db.instance.tables {
            for (column, serial) in table.schema.serials() {
                connection.statement(|statement| {
                    statement.scan(table, &mut table.projection(&[column]), |row| {
                        serial.counter.modify(&self.cpu, |last| {
                            last.max(row.int(column).unwrap_or(0).max(0) as u64)
                        });
                        Ok(ControlFlow::Continue(()))
                    })
                })?;
            }
        }
        Ok(())
    }
}
