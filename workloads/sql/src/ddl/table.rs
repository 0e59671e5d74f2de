//! The columns and constraints of `CREATE TABLE`.

use latchlab_engine::{ColumnType, Database, Partitioning, TableSpec};
use sqlparser::ast::{
    ColumnDef, ColumnOption, ColumnOptionDef, DataType, Expr, Ident, IndexColumn,
    KeyOrIndexDisplay, NullsDistinctOption, OrderByExpr, OrderByOptions, PrimaryKeyConstraint,
    TableConstraint, UniqueConstraint,
};

use super::foreign_key::NewForeignKey;
use super::free_name;
use crate::defaults::Defaults;
use crate::value::column_type;
use crate::{Error, Result, parse};

/// A table that is not a partition.
#[derive(Clone, Debug)]
pub struct NewTable {
    name: String,
    /// The definition without its keys. Their index names depend on the names taken at creation.
    spec: TableSpec,
    keys: Vec<KeyConstraint>,
    foreign_keys: Vec<NewForeignKey>,
}

#[derive(Clone, Debug)]
pub(super) struct KeyConstraint {
    name: Option<String>,
    column: String,
    pub is_primary: bool,
}

impl NewTable {
    pub fn new(
        name: &str,
        is_unlogged: bool,
        columns: Vec<ColumnDef>,
        constraints: Vec<TableConstraint>,
        partitioning: Option<(String, Partitioning)>,
    ) -> Result<Self> {
        if columns.is_empty() {
            return Err(Error::unsupported("a table without columns"));
        }
        let (mut spec, mut keys) = (TableSpec::new(name), Vec::new());
        let mut foreign_keys = Vec::new();
        for column in columns {
            let line = parse::line(column.name.span);
            spec = add_column(spec, &mut keys, &mut foreign_keys, column)
                .map_err(|error| error.at_line(line))?;
        }
        for constraint in &constraints {
            match constraint {
                TableConstraint::ForeignKey(key) => {
                    foreign_keys.push(NewForeignKey::new(key, None)?)
                }
                _ => keys.push(KeyConstraint::new(constraint, None)?),
            }
        }
        keys.sort_by_key(|key| !key.is_primary);
        if keys.get(1).is_some_and(|key| key.is_primary) {
            return Err(Error::refused("a table may have only one primary key"));
        }
        if let Some((column, partitioning)) = partitioning {
            spec = spec.partition_by(column, partitioning);
        }
        let spec = if is_unlogged { spec.unlogged() } else { spec };
        Ok(Self { name: name.into(), spec, keys, foreign_keys })
    }

    pub fn create(&self, db: &mut Database) -> Result<()> {
        let table = &self.name;
        let spec =
            self.keys.iter().fold(self.spec.clone(), |spec, key| key.add_to(spec, db, table));
        db.admin().create_table(&spec)?;
        self.foreign_keys.iter().try_for_each(|key| key.add_to(db, table))?;
        // Compile the defaults, so that one of the wrong type fails now and not at the first
        // insert.
        Defaults::new(db.table(table)?, &[]).map(drop)
    }
}

pub(super) fn add_column(
    spec: TableSpec,
    keys: &mut Vec<KeyConstraint>,
    foreign_keys: &mut Vec<NewForeignKey>,
    column: ColumnDef,
) -> Result<TableSpec> {
    let ColumnDef { name, data_type, options } = column;
    let name = parse::name(&name);
    let serial = serial_type(&data_type);
    let mut spec = match serial {
        Some(kind) => spec.column(&name, kind).serial(&name),
        None => spec.column(&name, column_type(&data_type)?),
    };
    let (mut has_default, mut may_be_null) = (serial.is_some(), serial.map(|_| false));
    for ColumnOptionDef { name: constraint_name, option } in options {
        let key = match option {
            ColumnOption::Null | ColumnOption::NotNull => {
                let wanted = option == ColumnOption::Null;
                if *may_be_null.get_or_insert(wanted) != wanted {
                    return Err(Error::refused(format_args!("\"{name}\" is NULL and NOT NULL")));
                }
                continue;
            }
            ColumnOption::Default(expr) => {
                if std::mem::replace(&mut has_default, true) {
                    return Err(Error::refused(format_args!("\"{name}\" has two defaults")));
                }
                spec = spec.default_value(&name, default_text(&expr)?);
                continue;
            }
            ColumnOption::ForeignKey(mut key) => {
                key.name = constraint_name;
                foreign_keys.push(NewForeignKey::new(&key, Some(&name))?);
                continue;
            }
            ColumnOption::PrimaryKey(key) => TableConstraint::PrimaryKey(key),
            ColumnOption::Unique(key) => TableConstraint::Unique(key),
            other => return Err(Error::unsupported(other)),
        };
        let key = KeyConstraint::new(&key, Some(&name))?;
        keys.push(KeyConstraint { name: constraint_name.as_ref().map(parse::name), ..key });
    }
    Ok(if may_be_null == Some(false) { spec.not_null(&name) } else { spec })
}

/// Prints a default for the catalog, which stores it as text. Refuses an expression whose text
/// would parse differently, such as `- -1`.
fn default_text(expr: &Expr) -> Result<String> {
    let text = expr.to_string();
    match parse::whole(&text, |parser| Ok(parser.parse_expr()?)) {
        Ok(again) if again == *expr => Ok(text),
        _ => Err(Error::unsupported(format_args!("DEFAULT {text}"))),
    }
}

impl KeyConstraint {
    /// Adds the key's index to `spec`, which describes `table`.
    pub fn add_to(&self, spec: TableSpec, db: &Database, table: &str) -> TableSpec {
        let Self { name, column, is_primary } = self;
        let name = match name {
            Some(name) => parse::qualify(parse::split_name(table).0, name),
            None if *is_primary => free_name(db, &format!("{table}_pkey")),
            None => free_name(db, &format!("{table}_{column}_key")),
        };
        let spec = spec.index(name, column, true);
        if *is_primary { spec.not_null(column) } else { spec }
    }

    /// `owner` is the column in whose definition the constraint stands.
    pub fn new(constraint: &TableConstraint, owner: Option<&str>) -> Result<Self> {
        let unsupported = || Error::unsupported(constraint);
        let (name, columns, is_primary) = match constraint {
            TableConstraint::PrimaryKey(PrimaryKeyConstraint {
                name,
                index_name: None,
                index_type: None,
                columns,
                include,
                index_options,
                characteristics: None,
            }) if include.is_empty() && index_options.is_empty() => (name, columns, true),
            TableConstraint::Unique(UniqueConstraint {
                name,
                index_name: None,
                index_type_display: KeyOrIndexDisplay::None,
                index_type: None,
                columns,
                include,
                index_options,
                characteristics: None,
                nulls_distinct: NullsDistinctOption::None | NullsDistinctOption::Distinct,
            }) if include.is_empty() && index_options.is_empty() => (name, columns, false),
            _ => return Err(unsupported()),
        };
        let column = match (&columns[..], owner) {
            ([], Some(owner)) => owner.to_owned(),
            ([column], None) => parse::name(plain_column(column).ok_or_else(unsupported)?),
            _ => return Err(Error::unsupported(format_args!("a composite key, {constraint},"))),
        };
        Ok(Self { name: name.as_ref().map(parse::name), column, is_primary })
    }
}

fn plain_column(column: &IndexColumn) -> Option<&Ident> {
    match column {
        IndexColumn {
            column:
                OrderByExpr {
                    expr: Expr::Identifier(name),
                    options: OrderByOptions { sort: None, nulls_first: None },
                    with_fill: None,
                },
            operator_class: None,
        } => Some(name),
        _ => None,
    }
}

fn serial_type(kind: &DataType) -> Option<ColumnType> {
    match kind.to_string().to_ascii_lowercase().as_str() {
        "smallserial" | "serial2" => Some(ColumnType::SmallInt),
        "serial" | "serial4" => Some(ColumnType::Int),
        "bigserial" | "serial8" => Some(ColumnType::BigInt),
        _ => None,
    }
}
