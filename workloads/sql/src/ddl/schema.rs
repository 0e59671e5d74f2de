//! Schemas. The engine knows none: a table's name includes its schema, as
//! [`parse::table_name`] spells it, and one property of the database lists the schemas.

use latchlab_engine::Database;

use crate::parse::{self, PUBLIC};
use crate::{Error, Result};

/// The property that holds the schemas' names, with dots between them.
const SCHEMAS: &str = "schemas";

fn schemas(db: &Database) -> impl Iterator<Item = &str> {
    db.property(SCHEMAS).unwrap_or(PUBLIC).split_terminator('.')
}

fn exists(db: &Database, schema: &str) -> bool {
    schemas(db).any(|each| each == schema)
}

/// Fails unless the schema exists.
pub fn expect(db: &Database, schema: &str) -> Result<()> {
    if exists(db, schema) {
        return Ok(());
    }
    Err(Error::refused(format_args!("schema \"{schema}\" does not exist")))
}

/// Fails unless the schema of a new table or index exists.
pub fn expect_home(db: &Database, name: &str) -> Result<()> {
    expect(db, parse::split_name(name).0)
}

pub fn create(db: &mut Database, name: &str, if_not_exists: bool) -> Result<()> {
    if parse::is_system_schema(name) || name.is_empty() {
        return Err(Error::refused(format_args!("a schema cannot be named \"{name}\"")));
    }
    match exists(db, name) {
        true if if_not_exists => Ok(()),
        true => Err(Error::refused(format_args!("schema \"{name}\" already exists"))),
        false => {
            let all = Vec::from_iter(schemas(db).chain([name])).join(".");
            Ok(db.admin().set_property(SCHEMAS, &all)?)
        }
    }
}

pub fn remove(db: &mut Database, names: &[String], if_exists: bool, cascade: bool) -> Result<()> {
    if !if_exists {
        names.iter().try_for_each(|name| expect(db, name))?;
    }
    let is_dropped = |schema: &str| names.iter().any(|name| name == schema);
    let tables = db.tables().iter().flat_map(|table| table.partitions().iter().chain([table]));
    let within: Vec<_> = (tables.map(|table| table.name().to_owned()))
        .filter(|table| is_dropped(parse::split_name(table).0))
        .collect();
    if let Some(table) = within.first().filter(|_| !cascade) {
        return Err(Error::refused(format_args!(
            "the schema still holds \"{table}\"; add CASCADE to drop its tables too"
        )));
    }
    db.admin().drop_foreign_keys_of(&Vec::from_iter(within.iter().map(String::as_str)), true)?;
    within.iter().try_for_each(|table| db.admin().drop_table(table))?;
    let rest = Vec::from_iter(schemas(db).filter(|schema| !is_dropped(schema))).join(".");
    Ok(db.admin().set_property(SCHEMAS, &rest)?)
}
