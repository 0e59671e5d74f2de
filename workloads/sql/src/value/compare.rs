//! The order of values.

use std::cmp::Ordering;

use super::{Type, Value};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    #[inline(always)]
    pub fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        }
    }

    /// Compares two values. Returns `None` if either value is NULL.
    #[inline]
    pub fn test(self, left: &Value, right: &Value) -> Result<Option<bool>> {
        let order = match (left, right) {
            (Value::Int(a, _), Value::Int(b, _)) => Some(a.cmp(b)),
            _ => order(left, right)?,
        };
        Ok(order.map(|order| self.accepts(order)))
    }
}

impl Value {
    /// The ascending order of two values of one type, with NULL last.
    pub(crate) fn sort_order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(a, _), Self::Int(b, _)) => a.cmp(b),
            _ => (order(self, other).ok().flatten())
                .unwrap_or_else(|| self.is_null().cmp(&other.is_null())),
        }
    }
}

impl Type {
    /// The type to which both operands convert for a comparison.
    pub fn compared_with(self, other: Self) -> Result<Self> {
        let common = self.common_operand(other).ok_or_else(|| incomparable(self, other))?;
        let either = |kind| self == kind || other == kind;
        Ok(match common {
            _ if common.is_text() && either(Self::Char) && !either(Self::Text) => Self::Char,
            Self::Unknown | Self::Varchar | Self::Char => Self::Text,
            _ => common,
        })
    }
}

fn order(left: &Value, right: &Value) -> Result<Option<Ordering>> {
    if left.is_null() || right.is_null() {
        return Ok(None);
    }
    let kind = left.kind().compared_with(right.kind())?;
    if let (Some(a), Some(b)) = (significant(left, kind), significant(right, kind)) {
        return Ok(Some(a.cmp(b)));
    }
    Ok(Some(match (left.clone().cast(kind)?, right.clone().cast(kind)?) {
        (Value::Bool(a), Value::Bool(b)) => a.cmp(&b),
        (Value::Int(a, _), Value::Int(b, _))
        | (Value::Timestamp(a), Value::Timestamp(b))
        | (Value::TimestampTz(a), Value::TimestampTz(b)) => a.cmp(&b),
        (Value::Numeric(a), Value::Numeric(b)) => a.cmp(&b),
        (Value::Real(a), Value::Real(b)) => order_floats(a.into(), b.into()),
        (Value::Float(a), Value::Float(b)) => order_floats(a, b),
        (a, b) => return Err(incomparable(a.kind(), b.kind())),
    }))
}

/// Orders two floats. NaN equals itself, and exceeds everything else.
fn order_floats(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

/// The part of a text that counts when it is compared as `kind`.
fn significant(value: &Value, kind: Type) -> Option<&str> {
    let text = value.as_text().filter(|_| kind.is_text())?;
    Some(if kind == Type::Char { text.trim_end_matches(' ') } else { text })
}

#[cold]
fn incomparable(left: Type, right: Type) -> Error {
    Error::failed(format_args!("cannot compare type {left} with {right}"))
}
