//! Statements, compiled once and run many times.
//!
//! Every node of the tree is taken apart in full, so that a clause is either obeyed or refused. A
//! compiled statement owns the rows and values that it works on, and reuses their memory.

mod access;
mod assign;
mod control;
mod from;
mod insert;
mod modify;
mod output;
mod select;
mod store;
mod tail;
mod text;

use latchlab_engine::{Cpu, Database, Query, Statement};
use sqlparser::ast;

pub(crate) use self::control::{Control, Modes};
use self::insert::Insert;
use self::modify::Modify;
use self::select::Select;
use self::text::Text;
use crate::copy::Copy;
use crate::error::{Error, Result};
use crate::expr::Env;
use crate::parse;
use crate::value::Value;

/// Takes the rows that a statement returns.
pub(crate) type Sink<'s> = &'s mut dyn FnMut(&[Value]) -> Result<()>;

/// A compiled statement, which a [`Session`](crate::Session) runs. Each client needs its own clone.
#[derive(Clone)]
pub struct Prepared<'db>(pub(crate) Kind<'db>);

#[derive(Clone)]
pub(crate) enum Kind<'db> {
    Control(Control),
    Data(Query, Box<Data<'db>>),
}

/// A statement that reads or writes rows.
#[derive(Clone)]
pub(crate) struct Data<'db>(Plan<'db>);

#[derive(Clone)]
enum Plan<'db> {
    Select(Select<'db>),
    Insert(Insert<'db>),
    Modify(Modify<'db>),
    Copy(Copy<'db>),
}

impl<'db> Prepared<'db> {
    /// Compiles one statement, in which `$1`, `$2` and so on are parameters.
    pub fn new(db: &'db Database, text: &str) -> Result<Self> {
        Self::from_ast(db, &parse::one(text)?, text)
    }

    /// Compiles what [`parse::one`] made of `text`.
    pub fn from_ast(db: &'db Database, statement: &ast::Statement, text: &str) -> Result<Self> {
        let text = Text::new(text)?;
        Self::compile(db, statement, &text).map_err(|error| error.at_line(text.first_line()))
    }

    fn compile(db: &'db Database, statement: &ast::Statement, text: &Text) -> Result<Self> {
        if let Some(control) = Control::compile(statement, text)? {
            return Ok(Self(Kind::Control(control)));
        }
        let plan = match statement {
            ast::Statement::Query(query) => Plan::Select(Select::compile(db, query, text)?),
            ast::Statement::Insert(insert) => Plan::Insert(Insert::compile(db, insert, text)?),
            ast::Statement::Update(update) => Plan::Modify(Modify::update(db, update, text)?),
            ast::Statement::Delete(delete) => Plan::Modify(Modify::delete(db, delete, text)?),
            ast::Statement::Copy { .. } => Plan::Copy(Copy::compile(db, statement)?),
            _ => return Err(Error::unsupported(format_args!("{} here", text.opening()))),
        };
        Ok(Self(Kind::Data(text.query(), Box::new(Data(plan)))))
    }

    fn plan(&self) -> Option<&Plan<'db>> {
        match &self.0 {
            Kind::Control(_) => None,
            Kind::Data(_, data) => Some(&data.0),
        }
    }

    /// The names of the columns that it returns.
    pub fn columns(&self) -> &[String] {
        match self.plan() {
            Some(Plan::Select(select)) => &select.results.output.names,
            Some(Plan::Insert(insert)) => &insert.returning.names,
            Some(Plan::Modify(modify)) => &modify.returning.names,
            Some(Plan::Copy(_)) | None => &[],
        }
    }

    /// Whether it changes rows.
    pub fn writes(&self) -> bool {
        self.written_table().is_some()
    }

    /// Whether it changes or locks rows. Either gives its transaction a commit to log.
    pub fn writes_or_locks(&self) -> bool {
        matches!(&self.0, Kind::Data(_, data) if data.needs_write_access())
    }

    /// The table whose rows it changes.
    pub fn written_table(&self) -> Option<&str> {
        match self.plan()? {
            Plan::Select(_) => None,
            Plan::Insert(insert) => Some(insert.table.name()),
            Plan::Modify(modify) => Some(modify.table.name()),
            Plan::Copy(copy) => Some(copy.table().name()),
        }
    }

    /// Whether it looks for particular keys, so that finding no row is a miss.
    pub fn is_keyed(&self) -> bool {
        match self.plan() {
            Some(Plan::Select(select)) => select.is_keyed(),
            Some(Plan::Modify(modify)) => modify.access.is_keyed(),
            Some(Plan::Insert(_) | Plan::Copy(_)) | None => false,
        }
    }

    /// Whether it adds rows.
    pub fn is_insert(&self) -> bool {
        matches!(&self.0, Kind::Data(_, data) if data.is_insert())
    }
}

impl Data<'_> {
    #[inline]
    pub fn is_insert(&self) -> bool {
        matches!(self.0, Plan::Insert(_) | Plan::Copy(_))
    }

    /// Whether it changes or locks rows.
    pub fn needs_write_access(&self) -> bool {
        !matches!(&self.0, Plan::Select(select) if !select.locks())
    }

    /// Returns how many rows it returned or changed.
    #[inline(always)]
    pub fn run<C: Cpu>(
        &mut self,
        statement: &mut Statement<'_, C>,
        cpu: &C,
        env: &Env<'_>,
        sink: Sink<'_>,
    ) -> Result<u64> {
        match &mut self.0 {
            Plan::Select(select) => select.run(statement, env, sink),
            Plan::Insert(insert) => insert.run(statement, cpu, env, sink),
            Plan::Modify(modify) => modify.run(statement, cpu, env, sink),
            Plan::Copy(copy) => copy.run(statement, env.host),
        }
    }
}
