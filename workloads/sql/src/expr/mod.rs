//! Expressions, compiled once from `sqlparser`'s tree and evaluated many times.
//!
//! A compiled expression is a first operand and a flat list of steps that each work on the value so
//! far. So `a OR b OR ...` needs no recursion, and whatever does recurse is limited in depth.
//!
//! Types are checked when compiling, apart from those that depend on a parameter. The same rules
//! check these when the expression runs.

mod aggregate;
mod call;
mod compile;
mod eval;
mod function;
mod scope;
mod syntax;
mod term;
#[cfg(test)]
mod tests;

use std::time::Duration;

use latchlab_engine::{Column, Row};
use sqlparser::ast;

pub use self::aggregate::Aggregate;
pub use self::scope::Scope;
pub use self::syntax::output_name;
use self::term::{Head, Term};
use crate::value::Value;
use crate::{Error, Result};

/// What functions need from the session.
pub trait Host {
    /// When the transaction started, in microseconds since 1970.
    fn now(&self) -> i64;
    /// At least 0, and less than 1.
    fn random(&self) -> f64;
    /// For `pg_sleep`.
    fn sleep(&self, duration: Duration) -> Result<()>;
    /// For `txid_current`.
    fn transaction_id(&self) -> Result<i64>;
}

/// What an expression's names stand for while it is evaluated.
#[derive(Clone, Copy)]
pub struct Env<'a> {
    /// `$1` is the first.
    pub params: &'a [Value],
    /// The row of the scope's table.
    pub row: Option<&'a Row>,
    /// The value of the scope's series.
    pub series: &'a Value,
    /// The results of the scope's aggregates, in their order.
    pub aggregates: &'a [Value],
    /// The session.
    pub host: &'a dyn Host,
}

/// A compiled expression.
#[derive(Clone, Debug)]
pub struct Expr {
    term: Term,
    is_stable: bool,
    line: u32,
}

impl Expr {
    /// Resolves names and checks types.
    pub fn compile(source: &ast::Expr, scope: &mut Scope) -> Result<Self> {
        let varying = scope.varying;
        let term = scope.term(source, 0)?;
        Ok(Self { term, is_stable: scope.varying == varying, line: syntax::line(source) })
    }

    /// Refuses it unless it can be stored in the column.
    pub fn expect_assignable(&self, column: Column) -> Result<()> {
        let to = column.kind().into();
        (self.term.kind.expect_assignable(to))
            .and_then(|()| self.term.check_literal(to))
            .map_err(|error| refusal(error, self.line))
    }

    /// Refuses it unless it is a condition.
    pub fn expect_boolean(&self) -> Result<()> {
        self.term.expect_boolean().map_err(|error| refusal(error, self.line))
    }

    /// The column, if it is nothing more.
    pub fn as_column(&self) -> Option<Column> {
        match self.term.head {
            Head::Column(column) if self.term.steps.is_empty() => Some(column),
            _ => None,
        }
    }

    /// Whether it has one value throughout a statement, so that it can bound an index scan.
    pub fn is_stable(&self) -> bool {
        self.is_stable
    }

    /// Its value.
    #[inline]
    pub fn eval(&self, env: &Env) -> Result<Value> {
        self.term.eval(env)
    }

    /// The same, over an earlier value.
    #[inline(always)]
    pub(crate) fn eval_into(&self, env: &Env, value: &mut Value) -> Result<()> {
        self.term.eval_into(env, value)
    }

    /// Its value, if that is an integer that plain arithmetic gives. This has no effects.
    #[inline(always)]
    pub(crate) fn plain_int(&self, env: &Env) -> Option<i64> {
        self.term.plain_int(&self.term.steps, env).map(|(value, _)| value)
    }

    /// Whether it is true, rather than false or NULL.
    #[inline]
    pub fn test(&self, env: &Env) -> Result<bool> {
        Ok(self.term.truth(env)? == Some(true))
    }
}

/// The rules for types and literals serve at run time too. What they find earlier is a refusal.
#[cold]
fn refusal(error: Error, line: u32) -> Error {
    Error::refused(&error).at_line(error.line().unwrap_or(line))
}
