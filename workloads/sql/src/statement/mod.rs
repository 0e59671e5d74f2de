//! Statements, compiled once and run many times.
//!
//! Every node of the parse tree is destructured in full, so that each clause is either obeyed or
//! refused. A compiled statement owns the rows and values that it works on, and reuses their
//! memory.

mod access;
mod assign;
mod control;
mod from;
mod insert;
mod join;
mod join_order;
mod modify;
mod output;
mod plan;
mod select;
mod sort;
mod store;
mod subquery;
mod tail;
mod text;

use latchlab_engine::{CachedPlan, Cpu, Database, Query, Statement, TableUse};
use sqlparser::ast;

pub(crate) use self::control::{TransactionModes, TransactionStmt};
use self::insert::Insert;
use self::modify::Modify;
use self::plan::{PlanSource, PlannedTable};
use self::select::Select;
use self::subquery::InitPlans;
use self::text::StatementText;
use crate::copy::Copy;
use crate::error::{Error, Result};
use crate::expr::Env;
use crate::parse;
use crate::value::Value;

/// Receives the rows that a statement returns.
pub(crate) type Sink<'s> = &'s mut dyn FnMut(&[Value]) -> Result<()>;

/// Something that PostgreSQL would probably do otherwise for a statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Difference {
    /// The statement needs only the key of the index that it scans.
    IndexOnlyScan,
    /// `WHERE` tests the partition key in a way that prunes nothing here.
    Pruning,
    /// A join scans a table once for each outer row, because no index applies.
    RepeatedScan,
}

impl Difference {
    /// What happens here and there, in words that follow the statement's file and line.
    pub fn describe(self) -> &'static str {
        match self {
            Self::IndexOnlyScan => {
                "reads heap pages that an index-only scan in PostgreSQL would skip; \
                 select a column outside the index"
            }
            Self::Pruning => {
                "reads every partition, where PostgreSQL may prune; \
                 bound the key with =, <, >, BETWEEN or IN"
            }
            Self::RepeatedScan => {
                "scans a table once for each outer row of a join, where PostgreSQL would scan it \
                 once; index the joined column"
            }
        }
    }
}

/// A compiled statement, which a [`Session`](crate::Session) runs. Each client needs its own clone.
#[derive(Clone)]
pub struct Prepared<'db>(pub(crate) PreparedKind<'db>);

#[derive(Clone)]
pub(crate) enum PreparedKind<'db> {
    Control(TransactionStmt),
    Data(Query, Box<DataStatement<'db>>, PlanSource<'db>),
}

/// A statement that reads or writes rows, and its subqueries.
#[derive(Clone)]
pub(crate) struct DataStatement<'db>(Plan<'db>, InitPlans<'db>);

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

    /// Compiles the tree that [`parse::one`] returned for `text`.
    pub fn from_ast(db: &'db Database, statement: &ast::Statement, text: &str) -> Result<Self> {
        let text = StatementText::new(text)?;
        Self::compile(db, statement, &text).map_err(|error| error.at_line(text.first_line()))
    }

    fn compile(
        db: &'db Database,
        statement: &ast::Statement,
        text: &StatementText,
    ) -> Result<Self> {
        if let Some(control) = TransactionStmt::compile(statement, text)? {
            return Ok(Self(PreparedKind::Control(control)));
        }
        let mut subqueries = InitPlans::default();
        let plan = subqueries.compile(db, text, &|| {
            Ok(match statement {
                ast::Statement::Query(query) => Plan::Select(Select::compile(db, query, text)?),
                ast::Statement::Insert(insert) => Plan::Insert(Insert::compile(db, insert, text)?),
                ast::Statement::Update(update) => Plan::Modify(Modify::update(db, update, text)?),
                ast::Statement::Delete(delete) => Plan::Modify(Modify::delete(db, delete, text)?),
                ast::Statement::Copy { .. } => Plan::Copy(Copy::compile(db, statement)?),
                _ => return Err(Error::unsupported(format_args!("{} here", text.opening()))),
            })
        })?;
        let mut tables = match &plan {
            Plan::Select(select) => select.planned_tables(),
            Plan::Insert(insert) => insert.planned_tables(),
            Plan::Modify(modify) => vec![modify.planned_table()],
            Plan::Copy(copy) => vec![PlannedTable::target(copy.table(), TableUse::Copy)],
        };
        let cached = CachedPlan::new(text.has_parameters());
        tables.extend(subqueries.selects().flat_map(Select::planned_tables));
        let source = PlanSource { cached, tables };
        Ok(Self(PreparedKind::Data(
            text.query(),
            Box::new(DataStatement(plan, subqueries)),
            source,
        )))
    }

    fn plan(&self) -> Option<&Plan<'db>> {
        match &self.0 {
            PreparedKind::Control(_) => None,
            PreparedKind::Data(_, data, _) => Some(&data.0),
        }
    }

    /// The names of the columns that the statement returns.
    pub fn columns(&self) -> &[String] {
        match self.plan() {
            Some(Plan::Select(select)) => &select.results.output.names,
            Some(Plan::Insert(insert)) => &insert.returning.names,
            Some(Plan::Modify(modify)) => &modify.returning.names,
            Some(Plan::Copy(_)) | None => &[],
        }
    }

    /// Whether the statement returns rows, which for a `SELECT` may have no columns.
    pub fn returns_rows(&self) -> bool {
        matches!(self.plan(), Some(Plan::Select(_))) || !self.columns().is_empty()
    }

    /// The types of the columns that a `SELECT` returns, for a table that is to hold them.
    pub(crate) fn column_types(&self) -> Result<Vec<latchlab_engine::ColumnType>> {
        let Some(Plan::Select(select)) = self.plan() else { return Ok(Vec::new()) };
        let exprs = select.results.output.exprs.iter().take(self.columns().len());
        exprs.map(crate::expr::Expr::column_type).collect()
    }

    /// Whether the statement changes rows.
    pub fn writes(&self) -> bool {
        self.written_table().is_some()
    }

    /// Whether the statement changes or locks rows. Either makes its transaction write a commit
    /// record.
    pub fn writes_or_locks(&self) -> bool {
        matches!(&self.0, PreparedKind::Data(_, data, _) if data.needs_write_access())
    }

    /// The table whose rows the statement changes.
    pub fn written_table(&self) -> Option<&str> {
        match self.plan()? {
            Plan::Select(_) => None,
            Plan::Insert(insert) => Some(insert.table.name()),
            Plan::Modify(modify) => Some(modify.table.name()),
            Plan::Copy(copy) => Some(copy.table().name()),
        }
    }

    /// Whether the statement looks up particular keys, so that finding no row counts as a miss.
    pub fn is_keyed(&self) -> bool {
        match self.plan() {
            Some(Plan::Select(select)) => select.is_keyed(),
            Some(Plan::Modify(modify)) => modify.access.is_keyed(),
            Some(Plan::Insert(_) | Plan::Copy(_)) | None => false,
        }
    }

    /// What PostgreSQL would probably do otherwise for the statement, if anything is known.
    pub fn difference(&self) -> Option<Difference> {
        match self.plan()? {
            Plan::Select(select) => select.difference(),
            Plan::Modify(modify) => modify.access.difference,
            Plan::Insert(insert) => insert.difference(),
            Plan::Copy(_) => None,
        }
    }

    /// Whether the statement is an `INSERT` or a `COPY`.
    pub fn is_insert(&self) -> bool {
        matches!(&self.0, PreparedKind::Data(_, data, _) if data.is_insert())
    }
}

impl DataStatement<'_> {
    #[inline]
    pub fn is_insert(&self) -> bool {
        matches!(self.0, Plan::Insert(_) | Plan::Copy(_))
    }

    /// Whether the statement changes or locks rows.
    pub fn needs_write_access(&self) -> bool {
        !matches!(&self.0, Plan::Select(select) if !select.locks())
            || self.1.selects().any(Select::locks)
    }

    /// Executes the statement, and returns the number of rows returned or changed.
    #[inline(always)]
    pub fn run<C: Cpu>(
        &mut self,
        statement: &mut Statement<'_, C>,
        env: &Env<'_>,
        sink: Sink<'_>,
    ) -> Result<u64> {
        if self.1.is_empty() {
            self.0.run(statement, env, sink)
        } else {
            self.run_with_subqueries(statement, env, sink)
        }
    }

    #[inline(never)]
    fn run_with_subqueries<C: Cpu>(
        &mut self,
        statement: &mut Statement<'_, C>,
        env: &Env<'_>,
        sink: Sink<'_>,
    ) -> Result<u64> {
        let host = self.1.run(statement, env)?;
        self.0.run(statement, &Env { host: &host, ..*env }, sink)
    }
}

impl Plan<'_> {
    #[inline(always)]
    fn run<C: Cpu>(
        &mut self,
        statement: &mut Statement<'_, C>,
        env: &Env<'_>,
        sink: Sink<'_>,
    ) -> Result<u64> {
        match self {
            Plan::Select(select) => select.run(statement, env, sink),
            Plan::Insert(insert) => {
                let sequences = statement.sequences();
                insert.run(statement, &sequences, env, sink)
            }
            Plan::Modify(modify) => {
                let sequences = statement.sequences();
                modify.run(statement, &sequences, env, sink)
            }
            Plan::Copy(copy) => copy.run(statement, env.host),
        }
    }
}
