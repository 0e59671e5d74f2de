//! `count`, `sum`, `min` and `max`.

use super::Env;
use super::term::Term;
use crate::value::{Comparison, Operator, Type, Value, Width};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AggregateKind {
    Count,
    Sum,
    Min,
    Max,
}

impl AggregateKind {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Count, Self::Sum, Self::Min, Self::Max].into_iter().find(|fold| fold.name() == name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
        }
    }

    #[inline]
    pub fn result_type(self, argument: Type) -> Result<Type> {
        Ok(match (self, argument) {
            (Self::Count, _) | (Self::Sum, Type::Int(Width::Small | Width::Normal)) => Type::BIGINT,
            (Self::Sum, Type::BIGINT | Type::Numeric) => Type::Numeric,
            (Self::Sum, Type::Real | Type::Float) => argument,
            (Self::Sum, Type::Any | Type::AnyNumber) => Type::AnyNumber,
            (Self::Sum, _) | (_, Type::Bool) => {
                return Err(Error::failed(format_args!(
                    "{}({argument}) is not supported",
                    self.name()
                )));
            }
            (_, Type::Unknown | Type::Varchar) => Type::Text,
            _ => argument,
        })
    }
}

/// One call of an aggregate function.
#[derive(Clone, Debug)]
pub struct Aggregate {
    pub(super) fold: AggregateKind,
    pub(super) argument: Term,
}

impl Aggregate {
    /// The aggregate's transition state before the first row.
    pub fn start(&self) -> Accumulator {
        Accumulator(if self.fold == AggregateKind::Count {
            Value::Int(0, Width::Big)
        } else {
            Value::Null
        })
    }
}

/// An aggregate's result for the rows so far.
#[derive(Clone, Debug)]
pub struct Accumulator(Value);

impl Accumulator {
    /// Advances the transition state by the current row of `env`.
    pub fn add(&mut self, aggregate: &Aggregate, env: &Env) -> Result<()> {
        let value = aggregate.argument.eval(env)?;
        match (aggregate.fold, &mut self.0) {
            _ if value.is_null() => {}
            (AggregateKind::Count, Value::Int(count, _)) => *count += 1,
            (fold, first @ Value::Null) => {
                let kind = fold.result_type(value.kind())?;
                *first = value.cast(kind)?;
            }
            (AggregateKind::Sum, total) => {
                *total = Operator::Add.apply(std::mem::take(total), value)?
            }
            (fold, best) => {
                let beats = if fold == AggregateKind::Min {
                    Comparison::AtMost
                } else {
                    Comparison::AtLeast
                };
                if beats.test(&value, best)? == Some(true) {
                    *best = value.cast(best.kind())?;
                }
            }
        }
        Ok(())
    }

    /// The result.
    pub fn finish(self) -> Value {
        self.0
    }
}
