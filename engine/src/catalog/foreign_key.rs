//! Foreign keys, like the rows of `pg_constraint`, and the triggers that they put on relations.

use serde::{Deserialize, Serialize};

use super::spec::integer_column;
use super::table::{Index, RelKind, Relation, Table};
use crate::error::{Error, Result, unknown_name};
use crate::row::Column;

/// What happens to the children of a parent row that is deleted, or whose key is changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ReferentialAction {
    /// The statement fails, unless another parent row has the key when the statement ends.
    #[default]
    NoAction,
    /// The statement fails.
    Restrict,
    /// The children are deleted too. Only a delete may cascade.
    Cascade,
}

/// A foreign key on one integer column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ForeignKey {
    /// The constraint's name, which errors quote.
    pub name: String,
    /// The referencing table.
    pub child: String,
    /// The referencing column.
    pub column: String,
    /// The referenced table.
    pub parent: String,
    /// The referenced column, which needs a unique index. `None` stands for the primary key.
    pub parent_column: Option<String>,
    /// What deleting a parent row does.
    pub on_delete: ReferentialAction,
    /// What changing a parent row's key does.
    pub on_update: ReferentialAction,
}

/// A foreign key's side of a relation: which key, by its position in the catalog, and whether the
/// relation holds that key's parents or its children.
#[derive(Clone, Copy, Debug)]
pub enum RiTrigger {
    OnParent(usize),
    OnChild(usize),
}

/// The position of a table in the catalog, or of a partition in its table.
#[derive(Clone, Copy, Debug)]
pub struct TablePosition {
    table: usize,
    partition: Option<usize>,
}

/// A foreign key whose names are resolved, like PostgreSQL's `RI_ConstraintInfo`.
#[derive(Clone, Copy, Debug)]
pub struct ResolvedKey {
    pub child: TablePosition,
    pub column: Column,
    pub child_index: Option<Index>,
    pub parent: TablePosition,
    pub parent_index: Index,
}

impl TablePosition {
    fn find(tables: &[Table], name: &str) -> Result<Self> {
        let found = tables.iter().enumerate().find_map(|(table, owner)| {
            let place = owner.with_partitions().position(|each| each.name == name)?;
            Some(Self { table, partition: place.checked_sub(1) })
        });
        found.ok_or_else(|| unknown_name("table", name, tables.iter().map(Table::name)))
    }

    pub fn of(self, tables: &[Table]) -> &Table {
        let table = &tables[self.table];
        self.partition.map_or(table, |partition| &table.partitions()[partition])
    }

    pub fn is_partition(self) -> bool {
        self.partition.is_some()
    }

    fn add_trigger(self, tables: &mut [Table], trigger: RiTrigger) {
        let relations = tables[self.table].relations_mut().enumerate();
        relations
            .filter(|(position, _)| self.partition.is_none_or(|only| only == *position))
            .for_each(|(_, relation)| relation.triggers.push(trigger));
    }
}

impl ForeignKey {
    /// A key from `child.column` to the primary key of `parent`, with `NO ACTION`, and named
    /// `CHILD_COLUMN_fkey`.
    pub fn new(child: &str, column: &str, parent: &str) -> Self {
        Self {
            name: format!("{child}_{column}_fkey"),
            child: child.into(),
            column: column.into(),
            parent: parent.into(),
            parent_column: None,
            on_delete: ReferentialAction::NoAction,
            on_update: ReferentialAction::NoAction,
        }
    }

    /// Finds the key's tables, columns and indexes, and checks that they can form a foreign key.
    pub(crate) fn resolve(&self, tables: &[Table]) -> Result<ResolvedKey> {
        let refuse = |why: &str| {
            Error::invalid(format_args!(
                "foreign key \"{}\" cannot reference \"{}\": {why}",
                self.name, self.parent
            ))
        };
        let child = TablePosition::find(tables, &self.child)?;
        let parent = TablePosition::find(tables, &self.parent)?;
        let (children, parents) = (child.of(tables), parent.of(tables));
        if self.on_update == ReferentialAction::Cascade {
            return Err(refuse("an update cannot cascade"));
        }
        if parents.unlogged && !children.unlogged {
            return Err(refuse("that table is unlogged, and the referencing table is not"));
        }
        let parent_index = match &self.parent_column {
            Some(name) => {
                let column = parents.column(name)?;
                let index = parents.indexes.iter().find(|it| it.unique && it.column == column);
                *index.ok_or_else(|| refuse(&format!("\"{name}\" has no unique index")))?
            }
            None => tables[parent.table]
                .declared_primary_key()
                .ok_or_else(|| refuse("that table has no primary key"))?,
        };
        let column = integer_column(&children.schema, &self.column)?;
        let child_index = children.indexes.iter().copied().find(|index| index.column == column);
        Ok(ResolvedKey { child, column, child_index, parent, parent_index })
    }
}

/// Resolves `keys`, and replaces the triggers of every relation. A relation's triggers as a parent
/// come first, as PostgreSQL's names for them sort.
pub fn install_triggers(keys: &[ForeignKey], tables: &mut [Table]) -> Result<Vec<ResolvedKey>> {
    let resolved: Vec<_> = keys.iter().map(|key| key.resolve(tables)).collect::<Result<_>>()?;
    tables.iter_mut().flat_map(Table::relations_mut).for_each(|relation| relation.triggers.clear());
    for (number, key) in resolved.iter().enumerate() {
        key.parent.add_trigger(tables, RiTrigger::OnParent(number));
    }
    for (number, key) in resolved.iter().enumerate() {
        key.child.add_trigger(tables, RiTrigger::OnChild(number));
    }
    Ok(resolved)
}

impl Table {
    /// The index that `REFERENCES` means if it names no column. The catalog does not mark a primary
    /// key, so this is the index with a primary key's default name, or else the first unique index
    /// on a `NOT NULL` column that does not have another kind's default name.
    #[doc(hidden)]
    pub fn declared_primary_key(&self) -> Option<Index> {
        let named = || self.indexes.iter().copied().zip(&self.index_names);
        let candidates = || named().filter(|(it, _)| it.unique && !it.column.is_nullable());
        let is_other = |name: &str| name.ends_with("_key") || name.ends_with("_idx");
        let by_default_name = candidates().find(|(_, name)| name.ends_with("_pkey"));
        by_default_name.or_else(|| candidates().find(|(_, name)| !is_other(name))).map(|it| it.0)
    }

    /// Whether `other` is this table, or one of its partitions.
    pub(crate) fn includes(&self, other: &Table) -> bool {
        self.with_partitions().any(|own| own.id == other.id)
    }

    fn relations_mut(&mut self) -> impl Iterator<Item = &mut Relation> {
        let (own, parts) = match &mut self.body {
            RelKind::Stored(relation) => (Some(relation), &mut [][..]),
            RelKind::Partitioned { parts, .. } => (None, &mut parts[..]),
        };
        own.into_iter().chain(parts.iter_mut().filter_map(|part| match &mut part.body {
            RelKind::Stored(relation) => Some(relation),
            RelKind::Partitioned { .. } => None,
        }))
    }
}

impl ResolvedKey {
    /// Whether removing all rows of `removed` would take parent rows of this key, and leave child
    /// rows.
    pub fn is_broken_without(&self, removed: &[&Table], tables: &[Table]) -> bool {
        let (child, parent) = (self.child.of(tables), self.parent.of(tables));
        removed.iter().any(|table| table.includes(parent) || parent.includes(table))
            && !removed.iter().any(|table| table.includes(child))
    }
}
