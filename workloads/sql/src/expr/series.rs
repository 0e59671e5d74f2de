//! `generate_series` over integers, in `FROM` or in a select list.

use sqlparser::ast::{FunctionArg, FunctionArgExpr};

use super::term::{Head, Term};
use super::{Env, Expr, Scope};
use crate::value::{Type, Value, Width};
use crate::{Error, Result};

/// The position of the select list's series in [`Joined`](super::Joined). No item of `FROM` has it.
pub const SELECT_LIST: usize = usize::MAX;

/// One call of `generate_series`.
#[derive(Clone, Debug)]
pub struct Series {
    /// The first value, the last value, and the step if there is one.
    arguments: Vec<Expr>,
    pub(super) kind: Type,
}

impl Series {
    /// Compiles the arguments of a call.
    pub fn compile(given: &[FunctionArg], scope: &mut Scope) -> Result<Self> {
        let misused = || Error::refused("generate_series takes two or three integers");
        if !(2..=3).contains(&given.len()) {
            return Err(misused());
        }
        let (mut arguments, mut kind) = (Vec::new(), Type::INT);
        for argument in given {
            let FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) = argument else {
                return Err(misused());
            };
            let argument = scope.without_series(|scope| Expr::compile(argument, scope))?;
            kind = kind.max(match argument.term.kind {
                Type::Unknown => Type::INT,
                own @ Type::Int(_) => own,
                Type::Timestamp | Type::TimestampTz => {
                    return Err(Error::unsupported("generate_series over timestamps"));
                }
                _ => Type::AnyNumber,
            });
            arguments.push(argument);
        }
        Ok(Self { arguments, kind })
    }

    /// Evaluates the arguments. If one is NULL, the series is empty.
    pub fn start(&self, env: &Env<'_>) -> Result<SeriesValues> {
        let (mut numbers, mut width) = ([Some(1); 3], Width::Normal);
        for (number, argument) in numbers.iter_mut().zip(&self.arguments) {
            *number = match argument.eval(env)? {
                Value::Null => None,
                Value::Int(value, own) => {
                    width = width.max(own);
                    Some(value)
                }
                other => {
                    Some(other.to_string().trim().parse::<i32>().map(i64::from).map_err(|_| {
                        Error::failed(format_args!(
                            "generate_series takes integers, not \"{other}\""
                        ))
                    })?)
                }
            };
        }
        match numbers {
            [Some(_), Some(_), Some(0)] => {
                Err(Error::failed("the step of generate_series cannot be zero"))
            }
            [next, Some(last), Some(step)] => Ok(SeriesValues { next, last, step, width }),
            _ => Ok(SeriesValues { next: None, last: 0, step: 1, width }),
        }
    }
}

/// The values that remain of a series.
#[derive(Clone)]
pub struct SeriesValues {
    next: Option<i64>,
    last: i64,
    step: i64,
    width: Width,
}

impl Iterator for SeriesValues {
    type Item = Value;

    #[inline]
    fn next(&mut self) -> Option<Value> {
        let is_within =
            |&next: &i64| if self.step > 0 { next <= self.last } else { next >= self.last };
        let value = self.next.filter(is_within)?;
        self.next = value.checked_add(self.step);
        Some(Value::Int(value, self.width))
    }
}

impl Scope {
    /// Allows `generate_series` until the next [`take_series`](Self::take_series).
    pub fn allow_series(&mut self) {
        self.series.get_or_insert_default();
    }

    /// Returns the calls of `generate_series`.
    pub fn take_series(&mut self) -> Vec<Series> {
        self.series.take().unwrap_or_default()
    }

    /// Calls `compile` for an operand in which `generate_series` is not allowed.
    pub(super) fn without_series<T>(&mut self, compile: impl FnOnce(&mut Self) -> T) -> T {
        let series = self.series.take();
        let compiled = compile(self);
        self.series = series;
        compiled
    }

    #[inline(never)]
    pub(super) fn series_call(&mut self, arguments: &[FunctionArg]) -> Result<Term> {
        let misplaced = || Error::unsupported("generate_series in this place");
        self.series.as_ref().ok_or_else(misplaced)?;
        let series = Series::compile(arguments, self)?;
        let calls = self.series.get_or_insert_default();
        let term = Term::new(Head::Series(SELECT_LIST, calls.len()), series.kind);
        calls.push(series);
        self.varying += 1;
        Ok(term)
    }
}
