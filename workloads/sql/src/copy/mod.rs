//! `COPY ... FROM 'file'`.

mod format;
mod input;
mod reader;

use std::fs::{self, File};
use std::path::PathBuf;

use latchlab_engine::{Column, Cpu, Database, Row, RowBatch, Statement, Table};
use sqlparser::ast::{self, CopySource, CopyTarget};

use crate::defaults::Defaults;
use crate::expr::{Env, Host};
use crate::value::Value;
use crate::{Error, Result, parse};
use format::Format;
use reader::Reader;

/// COPY inserts the buffered rows once they reach either limit, as in PostgreSQL.
const BATCH_ROWS: usize = 1000;
const BATCH_BYTES: usize = 64 << 10;

/// A compiled `COPY`. Each run reads the file anew.
#[derive(Clone)]
pub struct Copy<'db> {
    table: &'db Table,
    columns: Vec<(&'db str, Column)>,
    defaults: Defaults,
    path: PathBuf,
    format: Format,
}

impl<'db> Copy<'db> {
    /// Resolves the table and its columns, and refuses a file that cannot be read.
    pub fn compile(db: &'db Database, statement: &ast::Statement) -> Result<Self> {
        let ast::Statement::Copy { source, to, target, options, legacy_options, payload: _ } =
            statement
        else {
            return Err(Error::refused("expected COPY"));
        };
        let (CopySource::Table { table_name, columns: names }, false) = (source, to) else {
            return Err(Error::unsupported("COPY TO"));
        };
        let path = match target {
            CopyTarget::File { filename } => PathBuf::from(filename),
            CopyTarget::Program { .. } => return Err(Error::unsupported("COPY FROM PROGRAM")),
            // Only `COPY FROM STDIN` carries inline data, so ignoring `payload` loses nothing.
            CopyTarget::Stdin | CopyTarget::Stdout => {
                return Err(Error::unsupported("COPY FROM STDIN"));
            }
        };
        let format = Format::new(options, legacy_options)?;
        let table = db.table(&parse::table_name(table_name)?).map_err(Error::refused)?;
        let mut columns = if names.is_empty() { table.columns().collect() } else { Vec::new() };
        for name in names.iter().map(parse::name) {
            let column = table.column(&name).map_err(Error::refused)?;
            if columns.iter().any(|&(_, earlier)| earlier == column) {
                return Err(Error::refused(format_args!("column \"{name}\" is named twice")));
            }
            columns.extend(table.columns().nth(column.number()));
        }
        let given: Vec<_> = columns.iter().map(|&(_, column)| column).collect();
        let defaults = Defaults::new(table, &given)?;

        // Only a regular file is opened to test it. Opening and closing a named pipe would
        // disconnect its writer before the real read.
        let readable = fs::metadata(&path).and_then(|found| match found.file_type() {
            kind if kind.is_dir() => Err(std::io::ErrorKind::IsADirectory.into()),
            kind if kind.is_file() => File::open(&path).map(drop),
            _ => Ok(()),
        });
        readable.map_err(|error| Error::refused(error).within(path.display()))?;
        Ok(Self { table, columns, defaults, path, format })
    }

    /// The table that the rows go into.
    pub fn table(&self) -> &'db Table {
        self.table
    }

    /// Inserts the file's rows, and returns how many there were.
    ///
    /// Follows `CopyFrom` in `commands/copyfrom.c`.
    #[doc(alias = "CopyFrom")]
    pub fn run<C: Cpu>(&mut self, statement: &mut Statement<C>, host: &dyn Host) -> Result<u64> {
        let (sleeper, sequences) = (statement.sleeper(), statement.sequences());
        let env = Env { params: &[], row: None, joined: None, aggregates: &[], host };
        self.load(&|row| self.defaults.fill(self.table, row, &sequences, &env), &mut |batch| {
            // The copy itself is charged for the rows.
            sleeper.check_for_interrupts(0)?;
            Ok(statement.copy(self.table, batch)?)
        })
    }

    fn load(
        &self,
        fill_defaults: &dyn Fn(&mut Row) -> Result<()>,
        insert: &mut dyn FnMut(&RowBatch) -> Result<()>,
    ) -> Result<u64> {
        let path = self.path.display();
        let file = File::open(&self.path).map_err(|error| Error::failed(error).within(&path))?;
        let mut reader = Reader::new(Box::new(file), &self.format);
        let (mut row, mut batch, mut rows) = (self.table.row(), RowBatch::default(), 0);
        loop {
            let (mut first, mut last, mut bytes) = (None, 0, 0);
            batch.clear();
            let mut has_more = true;
            while has_more && batch.len() < BATCH_ROWS && bytes < BATCH_BYTES {
                has_more =
                    self.next_row(&mut reader, &mut row, fill_defaults).map_err(|error| {
                        error.within(format_args!("{path}, line {}", reader.line()))
                    })?;
                if has_more {
                    batch.push(&row);
                    bytes += reader.bytes();
                    (first, last) = (first.or(Some(reader.line())), reader.line());
                }
            }
            insert(&batch).map_err(|error| match first {
                None => error.within(&path),
                Some(first) if first == last => error.within(format_args!("{path}, line {last}")),
                Some(first) => error.within(format_args!("{path}, lines {first} to {last}")),
            })?;
            rows += batch.len() as u64;
            if !has_more {
                return Ok(rows);
            }
        }
    }

    /// Reads the next record into `row` and fills in the defaults. Returns false at the end of the
    /// data.
    ///
    /// Follows `NextCopyFrom` in `commands/copyfromparse.c`.
    #[doc(alias = "NextCopyFrom")]
    fn next_row(
        &self,
        reader: &mut Reader,
        row: &mut Row,
        fill_defaults: &dyn Fn(&mut Row) -> Result<()>,
    ) -> Result<bool> {
        if !reader.advance()? {
            return Ok(false);
        }
        let (found, wanted) = (reader.fields().len(), self.columns.len());
        if found != wanted {
            let cause = match self.columns.get(found) {
                Some((name, _)) => format!("missing data for column \"{name}\""),
                None => "extra data after the last column".into(),
            };
            let delimiter = char::from(self.format.delimiter);
            return Err(Error::failed(format_args!(
                "{cause}: expected {wanted} fields with DELIMITER {delimiter:?}, found {found}"
            )));
        }
        // Clear the previous row's values, which could otherwise make this row too big.
        self.columns.iter().for_each(|&(_, column)| row.set_null(column));
        for (field, &(name, column)) in reader.fields().zip(&self.columns) {
            let stored = field.and_then(|field| match field {
                Some(text) => Value::unknown(text).store(row, column),
                None => Ok(()),
            });
            stored.map_err(|error| Error::failed(format_args!("column \"{name}\": {error}")))?;
        }
        fill_defaults(row)?;
        self.table.check(row)?;
        Ok(true)
    }
}
