//! Subqueries as expressions see them: a type when compiling, and a list of values when running.
//!
//! Expressions cannot compile a query. So a query that holds subqueries is compiled twice: the
//! first pass notes them in a [`SubqueryList`], and the second finds their types there.

use std::cell::RefCell;
use std::rc::Rc;

use sqlparser::ast::{self, Ident};
use sqlparser::tokenizer::Location;

use super::term::{Head, Term};
use super::{Expr, Scope, syntax};
use crate::value::{Comparison, Type, Value};
use crate::{Error, Result, parse};

/// How deep subqueries may stand within each other. Compiling them recurses.
const MAX_LEVELS: usize = 16;

/// The subqueries that stand directly in one query's expressions.
#[derive(Debug, Default)]
pub(crate) struct SubqueryList {
    /// The names around this query, if it is a subquery itself.
    outer: Option<Scope>,
    /// How many queries stand around this one.
    level: usize,
    found: RefCell<Vec<FoundSubquery>>,
    /// Where each compiled subquery starts, its number within the statement, and its column's type.
    compiled: RefCell<Vec<(Location, usize, Type)>>,
}

/// A subquery that has yet to be compiled.
#[derive(Debug)]
pub(crate) struct FoundSubquery {
    pub query: ast::Query,
    /// The position of its `SELECT`, which identifies the subquery.
    pub start: Location,
    pub is_scalar: bool,
    /// The list for the subquery's own expressions.
    pub inner: Rc<SubqueryList>,
}

impl SubqueryList {
    /// Removes and returns the subqueries that the first pass has noted.
    pub fn take_found(&self) -> Vec<FoundSubquery> {
        self.found.take()
    }

    /// Records that the subquery at `start` has the number `number`, and returns `column`. Returns
    /// the type of the subquery's values.
    pub fn declare(&self, start: Location, number: usize, column: &Expr) -> Type {
        let kind = column.term.kind.or(Type::Text);
        self.compiled.borrow_mut().push((start, number, kind));
        kind
    }
}

impl Scope {
    /// Compiles a reference to the result of `query`.
    pub(super) fn subquery(&mut self, query: &ast::Query, is_scalar: bool) -> Result<Term> {
        let list = self.subqueries.clone().ok_or_else(|| Error::unsupported("a subquery here"))?;
        let select = syntax::select_of(query)
            .ok_or_else(|| Error::unsupported("a subquery other than one SELECT"))?;
        let start = select.select_token.0.span.start;
        self.subquery_uses += 1;
        if let Some(&(_, number, kind)) = list.compiled.borrow().iter().find(|it| it.0 == start) {
            return Ok(Term::new(Head::Subquery(number), kind));
        }
        if list.level == MAX_LEVELS {
            return Err(Error::unsupported(format_args!(
                "a subquery over {MAX_LEVELS} levels deep"
            )));
        }
        let mut found = list.found.borrow_mut();
        if found.iter().all(|other| other.start != start) {
            let (outer, level) = (Some(self.without_uses()), list.level + 1);
            let inner = SubqueryList { outer, level, ..Default::default() };
            found.push(FoundSubquery {
                query: parse::copy(query),
                start,
                is_scalar,
                inner: inner.into(),
            });
        }
        // The first pass's result is discarded, so any number and type will do.
        Ok(Term::new(Head::Subquery(0), Type::Any))
    }

    /// Resolves a column's name, and refuses a name that only an outer query has.
    pub(super) fn column(&mut self, qualifiers: &[Ident], name: &Ident) -> Result<Term> {
        self.resolve(qualifiers, name).map_err(|error| {
            let mut outer = std::iter::successors(self.outer(), |scope| scope.outer());
            if outer.any(|scope| scope.without_uses().resolve(qualifiers, name).is_ok()) {
                Error::unsupported("a correlated subquery")
            } else {
                error
            }
        })
    }

    fn outer(&self) -> Option<&Self> {
        self.subqueries.as_ref()?.outer.as_ref()
    }
}

/// Whether `value` is among a subquery's `values`, which are in ascending order with NULLs last.
///
/// Follows `ExecHashSubPlan` in `executor/nodeSubplan.c`.
#[doc(alias = "ExecHashSubPlan")]
pub(super) fn is_among(value: &Value, values: &[Value]) -> Result<Option<bool>> {
    let is_less = |item: &Value| matches!(Comparison::Less.test(item, value), Ok(Some(true)));
    let Some(nearest) = values.get(values.partition_point(is_less)) else { return Ok(Some(false)) };
    Ok(match Comparison::Equal.test(value, nearest)? {
        Some(false) if values.last().is_some_and(Value::is_null) => None,
        truth => truth,
    })
}
