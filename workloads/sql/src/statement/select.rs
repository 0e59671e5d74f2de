//! `SELECT`.

use std::ops::ControlFlow;

use latchlab_engine::{Action, Cpu, Database, Index, Row, Statement, Table, TableUse};
use sqlparser::ast::{self, GroupByExpr, SelectFlavor, SetExpr};

use super::access::{AccessPath, compile_filter};
use super::from::{FromItem, Series};
use super::output::TargetList;
use super::plan::PlannedTable;
use super::store::TableAccess;
use super::tail::{QueryTail, RowLimits};
use super::text::StatementText;
use super::{Difference, Sink};
use crate::error::{Error, Result};
use crate::expr::{Aggregate, Env, Expr};

#[derive(Clone)]
pub(super) struct Select<'db> {
    input: SelectInput<'db>,
    pub results: Results,
    /// Whether every qualifying row is returned: there is no aggregate, `LIMIT` or `OFFSET`.
    sends_all: bool,
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
enum SelectInput<'db> {
    Table { table: &'db Table, access: AccessPath, lock: Option<Action>, row: Row },
    Computed(ComputedRows),
}

/// Rows that need no table: the rows of a series, or the one row of a `SELECT` without `FROM`.
#[derive(Clone)]
pub(super) struct ComputedRows {
    series: Option<Box<Series>>,
    filter: Option<Expr>,
}

/// The target list, aggregates and limits that turn the qualifying rows into the result.
#[derive(Clone)]
pub(super) struct Results {
    pub output: TargetList,
    aggregates: Vec<Aggregate>,
    limits: RowLimits,
}

type Consumer<'c> = &'c mut dyn FnMut(&Env<'_>) -> Result<ControlFlow<()>>;

impl<'db> Select<'db> {
    pub fn compile(db: &'db Database, query: &ast::Query, text: &StatementText) -> Result<Self> {
        let (body, tail) = QueryTail::split(query, text)?;
        let select = match body {
            SetExpr::Select(select) => select,
            SetExpr::Query(inner) if tail.is_empty() => return Self::compile(db, inner, text),
            SetExpr::Query(_) => {
                return Err(text.unsupported("a clause after a SELECT in brackets"));
            }
            SetExpr::SetOperation { op, .. } => return Err(text.unsupported(&op.to_string())),
            SetExpr::Values(_) => return Err(text.unsupported("VALUES as a query")),
            SetExpr::Table(_) => return Err(text.unsupported("TABLE")),
            SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => {
                return Err(text.unsupported("a write within a query"));
            }
        };
        let (projection, from, selection) = supported_clauses(select, text)?;
        let source = FromItem::compile(db, from, text)?;
        let mut scope = source.scope(text);
        scope.allow_aggregates();
        let output = TargetList::compile(projection, &source, &mut scope, text)?;
        let mut used = scope.columns_used().to_vec();
        let aggregates = scope.take_aggregates()?;
        let (order, lock) = (tail.order(&source, &output, text)?, tail.lock(&source, text)?);
        if !aggregates.is_empty() && (order.is_some() || lock.is_some()) {
            return Err(Error::refused("an aggregate's one row cannot be ordered or locked"));
        }
        let mut scope = source.scope(text);
        let input = match &source {
            &FromItem::Table { table, .. } => {
                let mut access = AccessPath::compile(table, selection, order, &[], &mut scope)?;
                used.extend(scope.columns_used());
                used.extend(order.map(|order| order.index.column()));
                let covers = |index: Index| used.iter().all(|&column| column == index.column());
                if lock.is_none() && access.index().is_some_and(covers) {
                    access.difference.get_or_insert(Difference::IndexOnlyScan);
                }
                SelectInput::Table { table, access, lock, row: table.projection(&used) }
            }
            FromItem::Series { series, .. } => SelectInput::Computed(ComputedRows {
                series: Some(series.clone()),
                filter: compile_filter(selection, &mut scope)?,
            }),
            FromItem::Nothing => SelectInput::Computed(ComputedRows {
                series: None,
                filter: compile_filter(selection, &mut scope)?,
            }),
        };
        let limits = tail.limits(text)?;
        let sends_all = aggregates.is_empty() && limits.is_empty();
        Ok(Self { input, results: Results { output, aggregates, limits }, sends_all })
    }

    /// Splits a `SELECT` that reads no table into its input and its results, for
    /// `INSERT ... SELECT`.
    pub fn into_computed(self) -> Option<(ComputedRows, Results)> {
        match self.input {
            SelectInput::Computed(computed) => Some((computed, self.results)),
            SelectInput::Table { .. } => None,
        }
    }

    pub fn locks(&self) -> bool {
        matches!(self.input, SelectInput::Table { lock: Some(_), .. })
    }

    pub fn planned_table(&self) -> Option<PlannedTable<'db>> {
        let SelectInput::Table { table, access, .. } = &self.input else { return None };
        let usage = if self.locks() { TableUse::LockRows } else { TableUse::Select };
        Some(PlannedTable::scanned(table, usage(access.index()), access))
    }

    pub fn difference(&self) -> Option<Difference> {
        let SelectInput::Table { access, .. } = &self.input else { return None };
        access.difference
    }

    pub fn is_keyed(&self) -> bool {
        matches!(&self.input, SelectInput::Table { access, .. } if access.is_keyed())
    }

    /// Executes the `SELECT`. A lookup of one row by a unique key takes a fast path, because the
    /// general path would add a tenth to its time.
    #[inline(always)]
    pub fn run<C: Cpu>(
        &mut self,
        statement: &mut Statement<'_, C>,
        env: &Env<'_>,
        sink: Sink<'_>,
    ) -> Result<u64> {
        if self.sends_all
            && let SelectInput::Table { table, access, lock: None, row } = &mut self.input
            && let Some((index, key)) = access.point(env)
        {
            if !statement.get(table, index, key, row)? {
                return Ok(0);
            }
            return self.results.output.emit(&Env { row: Some(row), ..*env }, sink).map(|()| 1);
        }
        self.run_in_general(statement, env, sink)
    }

    fn run_in_general(
        &mut self,
        store: &mut dyn TableAccess,
        env: &Env<'_>,
        sink: Sink<'_>,
    ) -> Result<u64> {
        let (table, access, lock, row) = match &mut self.input {
            SelectInput::Table { table, access, lock, row } => (*table, access, *lock, row),
            SelectInput::Computed(computed) => return computed.run(&mut self.results, env, sink),
        };
        self.results.collect(env, sink, |consume| {
            access.each_pass(table, env, |rows, recheck| {
                let mut flow = ControlFlow::Continue(());
                let mut visit = |row: &Row| {
                    flow = consume(&Env { row: Some(row), ..*env })?;
                    Ok(flow)
                };
                if let Some(action) = lock {
                    let mut decide = |row: &mut Row| recheck.admits(row, env);
                    store.modify(table, rows, action, row, &mut decide, &mut visit)?;
                } else {
                    store.select(table, rows, row, &mut |row| {
                        if recheck.admits(row, env)? {
                            visit(row)
                        } else {
                            Ok(ControlFlow::Continue(()))
                        }
                    })?;
                }
                Ok(flow)
            })
        })
    }
}

impl ComputedRows {
    pub fn run(&self, results: &mut Results, env: &Env<'_>, sink: Sink<'_>) -> Result<u64> {
        results.collect(env, sink, |consume| {
            let mut visit = |env: &Env<'_>| match &self.filter {
                Some(filter) if !filter.test(env)? => Ok(ControlFlow::Continue(())),
                _ => consume(env),
            };
            match &self.series {
                Some(series) => series.each(env, &mut visit),
                None => visit(env).map(drop),
            }
        })
    }
}

impl Results {
    /// Passes the rows that `produce` finds through the aggregates, limits and target list to
    /// `sink`. Returns the number of rows sent.
    #[inline]
    fn collect(
        &mut self,
        env: &Env<'_>,
        sink: Sink<'_>,
        mut produce: impl FnMut(Consumer<'_>) -> Result<()>,
    ) -> Result<u64> {
        let (mut offset, limit) = self.limits.evaluate(env)?;
        if limit == 0 {
            return Ok(0);
        }
        let mut sent = 0;
        let mut send = |env: &Env<'_>| {
            if offset > 0 {
                // As in PostgreSQL, a skipped row is computed, and may fail.
                offset -= 1;
                self.output.emit(env, &mut |_| Ok(()))?;
            } else {
                sent += 1;
                self.output.emit(env, sink)?;
            }
            Ok(if sent == limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        if self.aggregates.is_empty() {
            produce(&mut send)?;
            return Ok(sent);
        }
        let mut accumulators: Vec<_> = self.aggregates.iter().map(Aggregate::start).collect();
        produce(&mut |env| {
            for (accumulator, aggregate) in accumulators.iter_mut().zip(&self.aggregates) {
                accumulator.add(aggregate, env)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let totals: Vec<_> = accumulators.into_iter().map(|sum| sum.finish()).collect();
        let _ = send(&Env { aggregates: &totals, ..*env })?;
        Ok(sent)
    }
}

/// The select list, `FROM` and `WHERE`. Any other clause is refused.
fn supported_clauses<'a>(
    select: &'a ast::Select,
    text: &StatementText,
) -> Result<(&'a [ast::SelectItem], &'a [ast::TableWithJoins], Option<&'a ast::Expr>)> {
    let ast::Select {
        select_token: _,
        optimizer_hints,
        distinct,
        select_modifiers,
        top,
        top_before_distinct: _,
        projection,
        exclude,
        into,
        from,
        lateral_views,
        prewhere,
        selection,
        connect_by,
        group_by,
        cluster_by,
        distribute_by,
        sort_by,
        having,
        named_window,
        qualify,
        window_before_qualify: _,
        value_table_mode,
        flavor,
    } = select;
    let is_ungrouped =
        matches!(group_by, GroupByExpr::Expressions(by, how) if by.is_empty() && how.is_empty());
    text.refuse(&[
        (!optimizer_hints.is_empty(), "an optimizer hint"),
        (!matches!(distinct, None | Some(ast::Distinct::All)), "DISTINCT"),
        (select_modifiers.is_some() || value_table_mode.is_some(), "a modifier of SELECT"),
        (top.is_some(), "TOP"),
        (exclude.is_some(), "EXCLUDE"),
        (into.is_some(), "INTO in a SELECT"),
        (!lateral_views.is_empty(), "LATERAL VIEW"),
        (prewhere.is_some(), "PREWHERE"),
        (!connect_by.is_empty(), "CONNECT BY"),
        (!is_ungrouped, "GROUP BY"),
        (!cluster_by.is_empty(), "CLUSTER BY"),
        (!distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!sort_by.is_empty(), "SORT BY"),
        (having.is_some(), "HAVING"),
        (!named_window.is_empty(), "WINDOW"),
        (qualify.is_some(), "QUALIFY"),
        (*flavor != SelectFlavor::Standard, "FROM before SELECT"),
    ])?;
    Ok((projection, from, selection.as_ref()))
}
