//! Types as SQL names them, and conversions to them.

use latchlab_engine::ColumnType;
use sqlparser::ast::{CharacterLength, DataType, ExactNumberInfo, TimezoneInfo};

use super::{Rounding, Type, Value, Width, numeric};
use crate::{Error, Result};

/// PostgreSQL's limit on the `n` of `char(n)` and `varchar(n)`.
const MAX_LENGTH: u64 = 10 << 20;

/// A type with its typmod: the length, or the precision and scale, in parentheses after its name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CastTarget {
    pub kind: Type,
    limit: Option<Typmod>,
}

#[derive(Clone, Copy, Debug)]
enum Typmod {
    Characters(u32),
    Digits { precision: u16, scale: i16 },
}

/// The column type for a declared SQL type. `serial` and its variants are not types, and are
/// refused.
pub fn column_type(declared: &DataType) -> Result<ColumnType> {
    CastTarget::new(declared)?.column_type()
}

impl From<Type> for CastTarget {
    fn from(kind: Type) -> Self {
        Self { kind, limit: None }
    }
}

impl CastTarget {
    pub fn new(declared: &DataType) -> Result<Self> {
        use DataType as D;
        let unsupported = || Error::unsupported(format_args!("the type {declared}"));
        let characters = |length: &CharacterLength| match *length {
            CharacterLength::IntegerLength { length: length @ 1..=MAX_LENGTH, unit: None } => {
                Ok(Typmod::Characters(length as u32))
            }
            _ => Err(unsupported()),
        };
        let digits = |precision: u64, scale: i64| match (precision, scale) {
            (1..=1000, -1000..=1000) => {
                Ok(Some(Typmod::Digits { precision: precision as u16, scale: scale as i16 }))
            }
            _ => Err(unsupported()),
        };
        let (kind, limit) = match declared {
            D::SmallInt(None) | D::Int2(None) => (Type::Int(Width::Small), None),
            D::Int(None) | D::Integer(None) | D::Int4(None) => (Type::INT, None),
            D::BigInt(None) | D::Int8(None) => (Type::BIGINT, None),
            D::Bool | D::Boolean => (Type::Bool, None),
            D::Real | D::Float4 | D::Float(ExactNumberInfo::Precision(1..=24)) => {
                (Type::Real, None)
            }
            D::Float8
            | D::DoublePrecision
            | D::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..=53)) => {
                (Type::Float, None)
            }
            D::Numeric(size) | D::Decimal(size) | D::Dec(size) => match *size {
                ExactNumberInfo::None => (Type::Numeric, None),
                ExactNumberInfo::Precision(all) => (Type::Numeric, digits(all, 0)?),
                ExactNumberInfo::PrecisionAndScale(all, scale) => {
                    (Type::Numeric, digits(all, scale)?)
                }
            },
            D::Text => (Type::Text, None),
            D::Varchar(length) | D::CharacterVarying(length) | D::CharVarying(length) => {
                (Type::Varchar, length.as_ref().map(characters).transpose()?)
            }
            D::Char(length) | D::Character(length) => {
                (Type::Char, Some(length.as_ref().map_or(Ok(Typmod::Characters(1)), characters)?))
            }
            D::Timestamp(None | Some(6), TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
                (Type::Timestamp, None)
            }
            D::Timestamp(None | Some(6), _) => (Type::TimestampTz, None),
            // The type is not printed, since that recurses once for each pair of brackets.
            D::Array(_) => return Err(Error::unsupported("an array type")),
            _ => return Err(unsupported()),
        };
        Ok(Self { kind, limit })
    }

    /// The type of a column that holds this type's values.
    pub fn column_type(self) -> Result<ColumnType> {
        Ok(match (self.kind, self.limit) {
            (Type::Int(Width::Small), _) => ColumnType::SmallInt,
            (Type::INT, _) => ColumnType::Int,
            (Type::BIGINT, _) => ColumnType::BigInt,
            (Type::Bool, _) => ColumnType::Bool,
            (Type::Real, _) => ColumnType::Real,
            (Type::Float, _) => ColumnType::Double,
            (_, Some(Typmod::Digits { scale: 29.., .. })) => {
                return Err(Error::unsupported("a numeric column with more than 28 decimals"));
            }
            (_, Some(Typmod::Digits { precision, scale })) => ColumnType::Decimal(precision, scale),
            (Type::Numeric, _) => ColumnType::Numeric,
            (Type::Timestamp, _) => ColumnType::Timestamp,
            (Type::TimestampTz, _) => ColumnType::TimestampTz,
            (Type::Varchar, Some(Typmod::Characters(length))) => ColumnType::Varchar(length),
            (Type::Char, Some(Typmod::Characters(length))) => ColumnType::Char(length),
            (Type::Text | Type::Varchar | Type::Unknown, _) => ColumnType::Text,
            (kind, _) => return Err(Error::unsupported(format_args!("a column of type {kind}"))),
        })
    }

    /// The type of a typed literal such as `char 'abc'`, where a missing length means any length.
    pub fn of_literal(declared: &DataType) -> Result<Self> {
        match declared {
            DataType::Char(None) | DataType::Character(None) => Ok(Type::Char.into()),
            _ => Self::new(declared),
        }
    }

    /// Applies an explicit cast, which truncates a text that is too long.
    pub fn cast(self, value: Value) -> Result<Value> {
        Ok(match (value.cast(self.kind)?, self.limit) {
            (Value::Varchar(text), Some(Typmod::Characters(length))) => {
                Value::Varchar(text.chars().take(length as usize).collect())
            }
            (Value::Char(text), Some(Typmod::Characters(length))) => Value::Char(
                text.chars().chain(std::iter::repeat(' ')).take(length as usize).collect(),
            ),
            (Value::Numeric(value), Some(Typmod::Digits { precision, scale })) => {
                Value::Numeric(numeric::fit(value, precision, scale)?)
            }
            (value, _) => value,
        })
    }
}

impl Value {
    /// Rounds to a `real`. Returns `None` if the value overflows or underflows.
    pub(super) fn real(value: f64) -> Option<Self> {
        let real = value as f32;
        (real.is_finite() == value.is_finite() && (real == 0.0) == (value == 0.0))
            .then_some(Self::Real(real))
    }

    /// Converts as an explicit cast does.
    pub(crate) fn cast(self, to: Type) -> Result<Self> {
        let from = self.kind();
        if from == to || self.is_null() {
            return Ok(self);
        }
        if to.is_text() {
            let text = match (&self, self.as_text()) {
                (_, Some(text)) => text.into(),
                (Self::Bool(value), _) => value.to_string().into(),
                _ => self.to_string().into(),
            };
            return Ok(match to {
                Type::Varchar => Self::Varchar(text),
                Type::Char => Self::Char(text),
                _ => Self::Text(text),
            });
        }
        if let Some(text) = self.as_text() {
            return Self::parse(text, to);
        }
        let int = |value: Option<i64>, width: Width| {
            let fitting = value.filter(|&value| width.holds(value));
            fitting.map(|value| Self::Int(value, width)).ok_or_else(|| to.out_of_range())
        };
        match (self, to) {
            (Self::Int(value, _), Type::Int(width)) => int(Some(value), width),
            (Self::Int(value, _), Type::Numeric) => Ok(Self::Numeric(value.into())),
            (Self::Int(value, _), Type::Real) => Ok(Self::Real(value as f32)),
            (Self::Real(value), Type::Numeric) => {
                numeric::from_float(value.into(), f32::DIGITS).map(Self::Numeric)
            }
            (Self::Real(value), Type::Int(_) | Type::Float) => Self::Float(value.into()).cast(to),
            (Self::Float(value), Type::Real) => Self::real(value).ok_or_else(|| to.out_of_range()),
            (Self::Int(value, _), Type::Float) => Ok(Self::Float(value as f64)),
            (Self::Int(value, Width::Normal), Type::Bool) => Ok(Self::Bool(value != 0)),
            (Self::Bool(value), Type::INT) => Ok(Self::int(value.into())),
            (Self::Numeric(value), Type::Int(width)) => {
                int(Rounding::Nearest.numeric(value, 0)?.try_into().ok(), width)
            }
            // Converting through the decimal digits gives the nearest float.
            (Self::Numeric(value), Type::Real | Type::Float) => Self::parse(&value.to_string(), to),
            (Self::Float(value), Type::Int(width)) => {
                let whole = Rounding::Nearest.float(value) as i128;
                int(whole.try_into().ok().filter(|_| !value.is_nan()), width)
            }
            (Self::Float(value), Type::Numeric) => {
                numeric::from_float(value, f64::DIGITS).map(Self::Numeric)
            }
            (Self::Timestamp(micros), Type::TimestampTz) => Ok(Self::TimestampTz(micros)),
            (Self::TimestampTz(micros), Type::Timestamp) => Ok(Self::Timestamp(micros)),
            _ => Err(from.cannot_cast(to)),
        }
    }
}
