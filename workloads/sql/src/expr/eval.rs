//! Evaluates compiled expressions.

use latchlab_engine::Column;

use super::subquery::is_among;
use super::term::{Choice, ChoiceRule, Head, Step, Term};
use super::{Current, Env};
use crate::value::{Comparison, Type, Value, Width};
use crate::{Error, Result};

impl Term {
    #[inline]
    pub fn eval(&self, env: &Env) -> Result<Value> {
        match self.plain_int(&self.steps, env) {
            Some((value, width)) => Ok(Value::Int(value, width)),
            None => self.eval_in_general(env),
        }
    }

    #[inline(always)]
    pub fn eval_into(&self, env: &Env, value: &mut Value) -> Result<()> {
        match self.plain_int(&self.steps, env) {
            Some((int, width)) => value.set_sized(int, width),
            None => *value = self.eval_in_general(env)?,
        }
        Ok(())
    }

    #[inline]
    pub fn truth(&self, env: &Env) -> Result<Option<bool>> {
        if let [steps @ .., Step::Compare(comparison, right)] = &self.steps[..]
            && let Some((a, _)) = self.plain_int(steps, env)
            && let Some((b, _)) = right.plain_int(&right.steps, env)
        {
            return Ok(Some(comparison.accepts(a.cmp(&b))));
        }
        self.eval_in_general(env)?.truth()
    }

    /// The fast path for arithmetic on integer constants, parameters and columns. It returns `None`
    /// on a NULL, an error or any other operand. It has no side effects, so the caller can then
    /// evaluate the whole term by the general path.
    #[inline(always)]
    pub fn plain_int(&self, steps: &[Step], env: &Env) -> Option<(i64, Width)> {
        let first = self.head.plain_int(env)?;
        if steps.is_empty() { Some(first) } else { plain_steps(first, steps, env) }
    }

    fn eval_in_general(&self, env: &Env) -> Result<Value> {
        self.steps.iter().try_fold(self.head.eval(env)?, |left, step| step.apply(left, env))
    }
}

fn plain_steps(mut left: (i64, Width), steps: &[Step], env: &Env) -> Option<(i64, Width)> {
    for step in steps {
        left = match step {
            Step::Apply(operator, right) if right.steps.is_empty() => {
                operator.on_ints(left, right.head.plain_int(env)?)?
            }
            _ => return None,
        };
    }
    Some(left)
}

#[inline(never)]
fn joined_int(item: usize, column: Column, env: &Env) -> Option<(i64, Width)> {
    match (column.kind().into(), env.current(item)?) {
        (Type::Int(width), Current::Row(row)) => Some((row.int(column)?, width)),
        _ => None,
    }
}

impl Head {
    #[inline(always)]
    fn plain_int(&self, env: &Env) -> Option<(i64, Width)> {
        if let Self::Column(column) = *self {
            let Type::Int(width) = column.kind().into() else { return None };
            return Some((env.row?.int(column)?, width));
        }
        let stored = match *self {
            Self::Param(number) => env.params.get(number)?,
            // A subquery takes the general path, which keeps a call through `Host` off this one.
            Self::Subquery(_) => return None,
            Self::Joined(item, column) => return joined_int(item, column, env),
            _ => self.stored(env)?,
        };
        match *stored {
            Value::Int(value, width) => Some((value, width)),
            _ => None,
        }
    }

    fn eval(&self, env: &Env) -> Result<Value> {
        match self {
            Self::Call(function, arguments) => {
                let mut values = [Value::Null, Value::Null];
                for (value, argument) in values.iter_mut().zip(arguments) {
                    *value = argument.eval(env)?;
                }
                return function.call(values, arguments.len(), env.host);
            }
            Self::Choice(choice) => return choice.eval(env),
            Self::Column(column) => env.row.map(|row| Value::load(row, *column)),
            Self::Joined(item, column) => env.current(*item).map(|current| match current {
                Current::Row(row) => Value::load(row, *column),
                _ => Value::Null,
            }),
            other => other.stored(env).cloned(),
        }
        .ok_or_else(|| self.missing())
    }

    #[cold]
    fn missing(&self) -> Error {
        match self {
            Self::Param(number) => {
                Error::failed(format_args!("there is no parameter ${}", number + 1))
            }
            Self::Subquery(_) => {
                Error::failed("more than one row returned by a subquery used as an expression")
            }
            _ => Error::failed("a column or an aggregate has no value here"),
        }
    }
}

impl Step {
    fn apply(&self, left: Value, env: &Env) -> Result<Value> {
        let compare = |how: Comparison, right: &Term| how.test(&left, &right.eval(env)?);
        let truth = match self {
            Self::Apply(operator, right) => return operator.apply(left, right.eval(env)?),
            Self::Cast(target) => return target.cast(left),
            Self::Compare(comparison, right) => compare(*comparison, right)?,
            Self::And(right) => connect(false, left.truth()?, || right.truth(env))?,
            Self::Or(right) => connect(true, left.truth()?, || right.truth(env))?,
            Self::Not => left.truth()?.map(|truth| !truth),
            Self::Between(ends) => connect(false, compare(Comparison::AtLeast, &ends[0])?, || {
                compare(Comparison::AtMost, &ends[1])
            })?,
            Self::In(list) => list.iter().try_fold(Some(false), |found, item| {
                connect(true, found, || compare(Comparison::Equal, item))
            })?,
            Self::InSubquery(list) => match list.head {
                Head::Subquery(number) => is_among(&left, env.host.subquery(number))?,
                _ => return Err(list.head.missing()),
            },
            Self::IsNull => Some(left.is_null()),
            Self::Is(wanted) => Some(left.truth()? == *wanted),
            Self::IsDistinctFrom(right) => {
                let right = right.eval(env)?;
                Comparison::NotEqual
                    .test(&left, &right)?
                    .or(Some(left.is_null() != right.is_null()))
            }
        };
        Ok(truth.into())
    }
}

/// Three-valued `OR` if `decisive` is true, else `AND`.
#[inline(always)]
fn connect(
    decisive: bool,
    left: Option<bool>,
    right: impl FnOnce() -> Result<Option<bool>>,
) -> Result<Option<bool>> {
    if left == Some(decisive) {
        return Ok(left);
    }
    let right = right()?;
    Ok(if right == Some(decisive) { right } else { left.and(right) })
}

impl Choice {
    fn eval(&self, env: &Env) -> Result<Value> {
        let kind = self.kind_in(env)?;
        let value_of = |arm: &Term| arm.eval(env)?.cast(kind);
        match &self.rule {
            ChoiceRule::Case { subject, tests } => {
                let subject = subject.as_ref().map(|subject| subject.eval(env)).transpose()?;
                for (test, arm) in tests.iter().zip(&self.arms[1..]) {
                    let truth = match &subject {
                        Some(subject) => Comparison::Equal.test(subject, &test.eval(env)?)?,
                        None => test.truth(env)?,
                    };
                    if truth == Some(true) {
                        return value_of(arm);
                    }
                }
                value_of(&self.arms[0])
            }
            ChoiceRule::Coalesce => (self.arms.iter().map(value_of))
                .find(|value| !matches!(value, Ok(Value::Null)))
                .unwrap_or(Ok(Value::Null)),
            ChoiceRule::Extreme(beats) => self.arms.iter().try_fold(Value::Null, |best, arm| {
                let value = value_of(arm)?;
                Ok(if beats.test(&value, &best)?.unwrap_or(best.is_null()) { value } else { best })
            }),
        }
    }
}
