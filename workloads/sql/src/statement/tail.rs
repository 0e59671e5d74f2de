//! The clauses that end a query: `ORDER BY`, `LIMIT` and `OFFSET`, and `FOR UPDATE`.

use latchlab_engine::{Action, Column, LockWait};
use sqlparser::ast::{self, LimitClause, NonBlock, OrderByKind, OrderBySort};

use super::access::Order;
use super::from::FromItem;
use super::output::{TargetList, expect_alias};
use super::text::StatementText;
use crate::error::{Error, Result};
use crate::expr::{Env, Expr};
use crate::parse;
use crate::value::Value;

pub(super) struct QueryTail<'a> {
    order_by: Option<&'a ast::OrderBy>,
    limit: Option<&'a LimitClause>,
    fetch: Option<&'a ast::Fetch>,
    locks: &'a [ast::LockClause],
}

impl<'a> QueryTail<'a> {
    /// Splits a query into its body and the clauses that follow the body.
    pub fn split(query: &'a ast::Query, text: &StatementText) -> Result<(&'a ast::SetExpr, Self)> {
        let ast::Query {
            with,
            body,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        text.refuse(&[
            (with.is_some(), "WITH"),
            (for_clause.is_some(), "FOR with a format"),
            (settings.is_some(), "SETTINGS"),
            (format_clause.is_some(), "FORMAT"),
            (!pipe_operators.is_empty(), "a pipe operator"),
        ])?;
        let (order_by, limit, fetch) = (order_by.as_ref(), limit_clause.as_ref(), fetch.as_ref());
        Ok((body, Self { order_by, limit, fetch, locks }))
    }

    pub fn is_empty(&self) -> bool {
        let Self { order_by, limit, fetch, locks } = self;
        order_by.is_none() && limit.is_none() && fetch.is_none() && locks.is_empty()
    }

    pub fn order(
        &self,
        source: &FromItem<'_>,
        output: &TargetList,
        text: &StatementText,
    ) -> Result<Option<Order>> {
        let Some(order_by) = self.order_by else { return Ok(None) };
        let unsupported = || text.unsupported("ORDER BY anything but one indexed column");
        let ast::OrderBy { kind: OrderByKind::Expressions(keys), interpolate: None } = order_by
        else {
            return Err(unsupported());
        };
        let [ast::OrderByExpr { expr, options, with_fill: None }] = &keys[..] else {
            return Err(unsupported());
        };
        let ast::OrderByOptions { sort, nulls_first } = options;
        let descending = match sort {
            None | Some(OrderBySort::Asc) => false,
            Some(OrderBySort::Desc) => true,
            Some(OrderBySort::Using(_)) => return Err(text.unsupported("USING in ORDER BY")),
        };
        let (item, column) = ordered_column(expr, source, output, text)?.ok_or_else(unsupported)?;
        let table = source.table(item).ok_or_else(unsupported)?;
        let index = table.indexes().iter().find(|index| index.column() == column);
        let index = *index.ok_or_else(unsupported)?;
        Ok(Some(Order { item, index, descending, nulls_first: nulls_first.unwrap_or(descending) }))
    }

    /// The row locking action for the `FOR` clauses. Of several, the strongest mode counts, and
    /// `NOWAIT` comes before `SKIP LOCKED`.
    ///
    /// Follows `applyLockingClause` in `parser/analyze.c`.
    #[doc(alias = "applyLockingClause")]
    pub fn lock(&self, source: &FromItem<'_>, text: &StatementText) -> Result<Option<Action>> {
        let mut wait = LockWait::Block;
        for ast::LockClause { lock_type: _, of, nonblock } in self.locks {
            of.as_ref().map_or(Ok(()), |table| expect_alias(table, source, text))?;
            wait = wait.max(match nonblock {
                Some(NonBlock::Nowait) => LockWait::Fail,
                Some(NonBlock::SkipLocked) => LockWait::Skip,
                None => LockWait::Block,
            });
        }
        let mode = text.lock_modes().into_iter().rev().take(self.locks.len()).max();
        Ok(mode.map(|mode| Action::lock_in(mode, wait)))
    }

    pub fn limits(&self, text: &StatementText) -> Result<RowLimits> {
        let (mut limit, offset) = match self.limit {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|ast::Offset { value, rows: _ }| value))
            }
            Some(_) => return Err(text.unsupported("this form of LIMIT")),
        };
        let one = ast::Expr::value(ast::Value::Number("1".into(), false));
        if let Some(ast::Fetch { with_ties, percent, quantity }) = self.fetch {
            text.refuse(&[
                (*with_ties, "FETCH WITH TIES"),
                (*percent, "PERCENT"),
                (limit.is_some(), "FETCH beside LIMIT"),
            ])?;
            limit = quantity.as_ref().or(Some(&one));
        }
        let compile = |count: Option<&ast::Expr>| {
            count.map(|count| Expr::compile(count, &mut text.scope())).transpose()
        };
        Ok(RowLimits { offset: compile(offset)?, limit: compile(limit)? })
    }
}

/// Resolves an `ORDER BY` item to a column, and the position of its table in the scope. A number is a position in the target list, and a bare
/// name is sought in the target list before the table.
///
/// Follows `findTargetlistEntrySQL92` in `parser/parse_clause.c`.
#[doc(alias = "findTargetlistEntrySQL92")]
fn ordered_column(
    mut key: &ast::Expr,
    source: &FromItem<'_>,
    output: &TargetList,
    text: &StatementText,
) -> Result<Option<(usize, Column)>> {
    while let ast::Expr::Nested(inner) = key {
        key = inner;
    }
    match key {
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(number, _), span }) => {
            let position = number.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
            let expr = position.and_then(|position| output.exprs.get(position));
            return expr.map(Expr::as_item_column).ok_or_else(|| {
                Error::refused(format_args!("ORDER BY {number} names no output column"))
                    .at_line(parse::line(*span))
            });
        }
        ast::Expr::Identifier(ident) => {
            let name = parse::name(ident);
            let mut named = (output.names.iter().zip(&output.exprs))
                .filter(|(label, _)| **label == name)
                .map(|(_, expr)| expr.as_item_column());
            if let Some(first) = named.next() {
                if named.all(|other| other == first) {
                    return Ok(first);
                }
                return Err(Error::refused(format_args!("ORDER BY {name} is ambiguous"))
                    .at_line(parse::line(ident.span)));
            }
        }
        _ => {}
    }
    Ok(Expr::compile(key, &mut source.scope(text))?.as_item_column())
}

#[derive(Clone)]
pub(super) struct RowLimits {
    offset: Option<Expr>,
    limit: Option<Expr>,
}

impl RowLimits {
    pub fn is_empty(&self) -> bool {
        self.offset.is_none() && self.limit.is_none()
    }

    /// How many rows to skip, and how many to send at most.
    ///
    /// Follows `recompute_limits` in `executor/nodeLimit.c`.
    #[doc(alias = "recompute_limits")]
    #[inline]
    pub fn evaluate(&self, env: &Env<'_>) -> Result<(u64, u64)> {
        let count = |expr: &Option<Expr>, clause| match expr {
            Some(expr) => row_count(expr.eval(env)?, clause),
            None => Ok(None),
        };
        Ok((
            count(&self.offset, "OFFSET")?.unwrap_or(0),
            count(&self.limit, "LIMIT")?.unwrap_or(u64::MAX),
        ))
    }
}

/// Converts the value of a `LIMIT` or `OFFSET` to a count. A fraction is rounded, as by a cast to
/// `bigint`.
fn row_count(value: Value, clause: &str) -> Result<Option<u64>> {
    let rounded = match value {
        Value::Null => return Ok(None),
        Value::Int(count, _) => Some(count as f64),
        Value::Float(count) => Some(count.round_ties_even()),
        Value::Numeric(..) => value.to_string().parse().ok().map(f64::round),
        _ => value.to_string().trim().parse::<i64>().ok().map(|count| count as f64),
    };
    match rounded {
        Some(count) if (0.0..=i64::MAX as f64).contains(&count) => Ok(Some(count as u64)),
        _ => Err(Error::failed(format_args!("{clause} needs a number of rows, not \"{value}\""))),
    }
}
