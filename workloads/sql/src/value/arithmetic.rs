//! The operators that combine two values into a number or a text.

use std::fmt;

use super::{Type, Value, Width, check_text_size, numeric};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
    Concatenate,
}

impl Operator {
    #[inline(always)]
    pub fn is_shift(self) -> bool {
        matches!(self, Self::ShiftLeft | Self::ShiftRight)
    }

    /// The type of the result, to which both operands convert unless one is a shift's count.
    pub fn result_type(self, left: Type, right: Type) -> Result<Type> {
        let takes = |kind: Type| match kind {
            Type::Int(_) | Type::AnyNumber | Type::Any | Type::Unknown => true,
            Type::Numeric if self == Self::Remainder => true,
            Type::Numeric | Type::Real | Type::Float => {
                matches!(self, Self::Add | Self::Subtract | Self::Multiply | Self::Divide)
            }
            _ => false,
        };
        let result = if self == Self::Concatenate {
            [left, right].iter().any(|kind| kind.is_text() || kind.is_open()).then_some(Type::Text)
        } else if !takes(left) || !takes(right) {
            None
        } else if self.is_shift() {
            right.converts_to(Type::INT).then_some(left.or(Type::INT))
        } else {
            left.common_operand(right)
        };
        match result {
            None | Some(Type::Unknown) => Err(left.no_operator(self, right)),
            Some(Type::Any) => Ok(Type::AnyNumber),
            Some(kind) => Ok(kind),
        }
    }

    /// Applies the operator to two integers. Returns `None` on an error, or if the result is not an
    /// integer.
    #[inline(always)]
    pub fn on_ints(self, left: (i64, Width), right: (i64, Width)) -> Option<(i64, Width)> {
        let (a, b) = (left.0, right.0);
        let width = if self.is_shift() { left.1 } else { left.1.max(right.1) };
        // The shift count wraps as it does in the processor, which shifts a smallint as 32 bits.
        let count = || (right.1 != Width::Big).then_some(b & (width.max(Width::Normal) as i64 - 1));
        let value = match self {
            Self::Add => a.checked_add(b)?,
            Self::Subtract => a.checked_sub(b)?,
            Self::Multiply => a.checked_mul(b)?,
            Self::Divide => a.checked_div(b)?,
            Self::Remainder if b == -1 => 0,
            Self::Remainder => a.checked_rem(b)?,
            Self::BitAnd => a & b,
            Self::BitOr => a | b,
            Self::BitXor => a ^ b,
            Self::ShiftLeft => width.wrap(a << count()?),
            Self::ShiftRight => a >> count()?,
            Self::Concatenate => return None,
        };
        width.holds(value).then_some((value, width))
    }

    #[inline]
    pub fn apply(self, left: Value, right: Value) -> Result<Value> {
        if let (&Value::Int(a, a_width), &Value::Int(b, b_width)) = (&left, &right)
            && let Some((value, width)) = self.on_ints((a, a_width), (b, b_width))
        {
            return Ok(Value::Int(value, width));
        }
        self.convert_and_apply(left, right)
    }

    fn convert_and_apply(self, left: Value, right: Value) -> Result<Value> {
        if left.is_null() || right.is_null() {
            return Ok(Value::Null);
        }
        let kind = self.result_type(left.kind(), right.kind())?;
        let (left, right) =
            (left.cast(kind)?, right.cast(if self.is_shift() { Type::INT } else { kind })?);
        let is_zero = match right {
            Value::Real(value) => value == 0.0,
            Value::Float(value) => value == 0.0,
            _ => right.as_i64() == Some(0),
        };
        if is_zero && matches!(self, Self::Divide | Self::Remainder) {
            return Err(Error::failed("division by zero"));
        }
        match (left, right) {
            (Value::Int(a, a_width), Value::Int(b, b_width)) => self
                .on_ints((a, a_width), (b, b_width))
                .map(|(value, width)| Value::Int(value, width)),
            (Value::Numeric(a), Value::Numeric(b)) => {
                numeric::apply(self, a, b).map(Value::Numeric)
            }
            (Value::Real(a), Value::Real(b)) => {
                self.on_floats(a.into(), b.into()).and_then(Value::real)
            }
            (Value::Float(a), Value::Float(b)) => self.on_floats(a, b).map(Value::Float),
            (Value::Text(a), Value::Text(b)) => {
                check_text_size(a.len() + b.len())?;
                Some(Value::Text([a, b].concat().into()))
            }
            (a, b) => return Err(a.kind().no_operator(self, b.kind())),
        }
        .ok_or_else(|| kind.out_of_range())
    }

    /// Applies the operator to two floats. Returns `None` if the result overflows or underflows.
    fn on_floats(self, a: f64, b: f64) -> Option<f64> {
        let (value, may_be_zero) = match self {
            Self::Add => (a + b, true),
            Self::Subtract => (a - b, true),
            Self::Multiply => (a * b, a == 0.0 || b == 0.0),
            Self::Divide => (a / b, a == 0.0 || b.is_infinite()),
            _ => return None,
        };
        let overflows = value.is_infinite() && a.is_finite() && b.is_finite();
        (!overflows && (value != 0.0 || may_be_zero)).then_some(value)
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
            Self::BitAnd => "&",
            Self::BitOr => "|",
            Self::BitXor => "#",
            Self::ShiftLeft => "<<",
            Self::ShiftRight => ">>",
            Self::Concatenate => "||",
        })
    }
}
