//! The OIDs that PostgreSQL 18 would have given the relations, which choose their fast-path groups.
//!
//! PostgreSQL numbers all catalog objects from one counter, so the step from one partition's OID to
//! the next depends on the table's definition. An odd step spreads the partitions over all groups,
//! and a step of four puts them in one group of four. File ids ascend in the order of creation, so
//! the counter can be replayed from them. Dropped objects leave no gap here.

use std::collections::BTreeMap;

use super::table::{Relation, Table};
use crate::lock::Oid;
use crate::row::{ColumnType, Schema};
use crate::storage::FileId;

/// A table takes an OID for itself, one for its row type and one for the array of that type.
const TABLE_OIDS: u32 = 3;
/// A TOAST table takes an OID for itself, and one for its index.
const TOAST_OIDS: u32 = 2;
/// A table gets a TOAST table if its tuples can be longer than this.
const TOAST_THRESHOLD: u64 = 2032;

/// The relations' OIDs, and the lock ids of partitioned indexes. Neither is stored, and both are
/// assigned anew whenever the catalog changes.
#[derive(Default)]
pub struct Oids {
    by_file: Vec<Oid>,
    /// For each partitioned table, the id in the lock tag of its first index.
    first_parent_index: BTreeMap<FileId, FileId>,
}

/// When an object was created, relative to the creation of some file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Moment {
    Before,
    With,
    After,
}

/// The creation of an object, which takes `oids` OIDs. The first belongs to `relation`.
struct Creation {
    time: (FileId, Moment),
    relation: Option<FileId>,
    oids: u32,
}

impl Oids {
    /// Numbers `tables`. A partitioned index has no file, so its lock id is taken from the ids
    /// from `unused` on.
    pub fn new(tables: &[Table], mut unused: FileId) -> Self {
        let (mut creations, mut first_parent_index) = (Vec::new(), BTreeMap::new());
        for table in tables {
            list_creations(table, unused, &mut creations);
            if table.stored().is_none() {
                first_parent_index.insert(table.id, unused);
                unused.0 += table.indexes.len() as u32;
            }
        }
        creations.sort_by_key(|creation| creation.time);
        let (mut by_file, mut next) = (vec![Oid::default(); unused.0 as usize], 0u32);
        for Creation { relation, oids, .. } in creations {
            if let Some(relation) = relation {
                by_file[relation.0 as usize] = Oid(next);
            }
            next = next.wrapping_add(oids);
        }
        Self { by_file, first_parent_index }
    }

    /// The OIDs, indexed by file id.
    pub fn by_file(&self) -> &[Oid] {
        &self.by_file
    }

    /// The lock ids of a partitioned table's own indexes. Any other table has none.
    pub fn parent_indexes(&self, table: &Table) -> impl Iterator<Item = FileId> + use<> {
        let first = self.first_parent_index.get(&table.id);
        first.map_or(0..0, |first| first.0..first.0 + table.indexes.len() as u32).map(FileId)
    }
}

/// Adds the objects of `table` and its partitions to `creations`. The lock ids of its partitioned
/// indexes start at `first_index`.
fn list_creations(table: &Table, first_index: FileId, creations: &mut Vec<Creation>) {
    let mut add = |time, relation, oids| creations.push(Creation { time, relation, oids });
    let (mut table_oids, mut not_nulls) = (TABLE_OIDS, 0);
    for (spec, column) in table.schema.columns() {
        let serial = table.schema.serial(column);
        table_oids += u32::from(spec.default.is_some() || serial.is_some());
        not_nulls += u32::from(spec.not_null);
        if let Some(serial) = serial {
            add((table.id, Moment::Before), serial.file(), 1);
        }
    }
    // The index of a primary key or of a `UNIQUE` column comes with a constraint.
    let index_oids = |number: usize| {
        let name = table.index_names[number].trim_end_matches(|c: char| c.is_ascii_digit());
        let is_named_so = name.ends_with("_pkey") || name.ends_with("_key");
        1 + u32::from(table.indexes[number].unique && is_named_so)
    };
    let toast_oids = if needs_toast(&table.schema) { TOAST_OIDS } else { 0 };
    for part in table.with_partitions() {
        let Some(relation) = part.stored() else {
            add((part.id, Moment::With), Some(part.id), table_oids + not_nulls);
            continue;
        };
        add((part.id, Moment::With), Some(part.id), table_oids);
        for (number, &tree) in relation.trees.iter().enumerate() {
            add((tree, Moment::With), Some(tree), index_oids(number));
        }
        // A new partition gets its parent's indexes before its constraints and its TOAST table.
        let inherited = inherited_trees(relation).last().filter(|_| part.id != table.id);
        add((*inherited.unwrap_or(&part.id), Moment::After), None, not_nulls + toast_oids);
    }
    if table.stored().is_none() {
        let oldest = table.relations().min_by_key(|relation| relation.heap.rows);
        for number in 0..table.indexes.len() {
            let time = match oldest {
                Some(oldest) if number >= inherited_trees(oldest).len() => {
                    (oldest.trees[number], Moment::Before)
                }
                _ => (table.id, Moment::After),
            };
            add(time, Some(FileId(first_index.0 + number as u32)), index_oids(number));
        }
    }
}

/// The indexes that were created together with a partition, and so have the next file ids.
fn inherited_trees(relation: &Relation) -> &[FileId] {
    let expected = relation.heap.free_space.0 + 1..;
    let count = relation.trees.iter().zip(expected).take_while(|(tree, id)| tree.0 == *id).count();
    &relation.trees[..count]
}

/// Estimates whether PostgreSQL would give a table a TOAST table, in a UTF-8 database.
fn needs_toast(schema: &Schema) -> bool {
    const HEADER_BYTES: u64 = 24;
    let most_bytes = |kind| match kind {
        ColumnType::Text | ColumnType::Numeric => TOAST_THRESHOLD,
        ColumnType::Varchar(length) | ColumnType::Char(length) => 4 * u64::from(length) + 4,
        ColumnType::Bool => 1,
        ColumnType::SmallInt => 2,
        ColumnType::Decimal(precision, _) => 8 + 2 * ((u64::from(precision) + 6) / 4),
        ColumnType::Int | ColumnType::Real => 4,
        ColumnType::Double => 8,
        ColumnType::BigInt | ColumnType::Timestamp | ColumnType::TimestampTz => 8,
    };
    let kinds = || schema.columns().map(|(spec, _)| spec.kind);
    kinds().any(ColumnType::is_text)
        && HEADER_BYTES + kinds().map(most_bytes).sum::<u64>() > TOAST_THRESHOLD
}

#[cfg(all(test, not(loom)))]
mod tests {
    use crate::{Capacity, ColumnType, Database, Partitioning, Result, Settings, TableSpec};

    /// The expected OIDs are those that PostgreSQL 18 gave the same tables, less the first OID.
    #[test]
    fn oids_are_postgresqls() -> Result<()> {
        let mut db =
            Database::temporary(&std::env::temp_dir(), &Settings::default(), &Capacity::new(1))?;
        let table =
            |name, text| TableSpec::new(name).column("id", ColumnType::Int).column("s", text);
        let a = table("a", ColumnType::Text).column("n", ColumnType::Int).default_value("n", "1");
        db.admin().create_table(&a.serial("id").primary_key("id"))?;
        let p = table("p", ColumnType::Varchar(1000)).primary_key("id");
        db.admin().create_table(&p.partition_by("id", Partitioning::Hash(2)))?;
        db.admin().create_index("i", "p", "id", false)?;
        db.admin().create_table(&table("z", ColumnType::Char(84)))?;
        db.admin().create_table(&TableSpec::new("y").column("id", ColumnType::Int))?;

        let oids = &db.instance.oids;
        for (name, expected) in [
            ("a", &[1, 9, 0][..]),
            ("p", &[11, 15, 33]),
            ("p_1", &[17, 20, 34]),
            ("p_2", &[25, 28, 35]),
            ("z", &[36]),
            ("y", &[39]),
        ] {
            let table = db.table(name)?;
            let trees = table.stored().into_iter().flat_map(|relation| relation.trees.clone());
            let ids = [table.id].into_iter().chain(trees).chain(oids.parent_indexes(table));
            let found = ids.chain(table.sequence_files()).map(|id| oids.by_file()[id.0 as usize].0);
            assert_eq!(Vec::from_iter(found), expected, "{name}");
        }
        Ok(())
    }
}
