//! The types of expressions, and which of them go together.

use std::fmt;

use latchlab_engine::ColumnType;

use crate::{Error, Result};

/// The size of an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Width {
    /// `smallint`.
    Small = 16,
    /// `integer`.
    Normal = 32,
    /// `bigint`.
    Big = 64,
}

impl Width {
    #[inline]
    pub(super) fn of_literal(value: i64) -> Self {
        if Self::Normal.holds(value) { Self::Normal } else { Self::Big }
    }

    /// Drops the bits that do not fit.
    #[inline(always)]
    pub(super) fn wrap(self, value: i64) -> i64 {
        let unused = 64 - self as u32;
        value << unused >> unused
    }

    #[inline(always)]
    pub(super) fn holds(self, value: i64) -> bool {
        self.wrap(value) == value
    }
}

/// The type of an expression. The order matters: among numbers, and among timestamps, a type
/// converts implicitly to the types listed after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Type {
    /// An untyped string literal, or NULL.
    Unknown,
    Bool,
    Int(Width),
    Numeric,
    Real,
    Float,
    /// A number whose type depends on a parameter.
    AnyNumber,
    Text,
    Varchar,
    Char,
    Timestamp,
    TimestampTz,
    /// Depends on a parameter, and is checked when that has a value.
    Any,
}

impl Type {
    pub const INT: Self = Self::Int(Width::Normal);
    pub const BIGINT: Self = Self::Int(Width::Big);

    pub fn is_number(self) -> bool {
        matches!(self, Self::Int(_) | Self::Numeric | Self::Real | Self::Float | Self::AnyNumber)
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Varchar | Self::Char)
    }

    fn is_timestamp(self) -> bool {
        matches!(self, Self::Timestamp | Self::TimestampTz)
    }

    pub fn is_dynamic(self) -> bool {
        matches!(self, Self::Any | Self::AnyNumber)
    }

    /// Whether the type may still turn out to be any type.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Any | Self::Unknown)
    }

    /// Returns `default` if the type is `Unknown`, and otherwise the type itself.
    pub fn or(self, default: Self) -> Self {
        if self == Self::Unknown { default } else { self }
    }

    /// The type that both types convert to, as for the arms of a `CASE`.
    pub fn common(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Unknown, kind) | (kind, Self::Unknown) => Some(kind),
            (Self::Any, kind) | (kind, Self::Any) => Some(match kind {
                Self::Bool => Self::Bool,
                _ if kind.is_number() => Self::AnyNumber,
                _ => Self::Any,
            }),
            (a, b) if a.is_number() && b.is_number() => Some(a.max(b)),
            (a, b) if a.is_timestamp() && b.is_timestamp() => Some(a.max(b)),
            (a, b) => (a == b || a.is_text() && b.is_text()).then_some(a),
        }
    }

    /// The type that an operator converts both operands to. A `real` that meets another kind of
    /// number becomes a `double precision`.
    pub(super) fn common_operand(self, other: Self) -> Option<Self> {
        match self.common(other)? {
            Self::Real if self.or(other) != other.or(self) => Some(Self::Float),
            kind => Some(kind),
        }
    }

    /// Whether a value of this type may be passed to a function that takes `to`.
    pub fn converts_to(self, to: Self) -> bool {
        self.is_open() || to.common(self).is_some_and(|both| both == to || both.is_dynamic())
    }

    pub fn expect_boolean(self) -> Result<()> {
        if self.converts_to(Self::Bool) {
            return Ok(());
        }
        Err(Error::failed(format_args!("a condition must be of type boolean, not {self}")))
    }

    pub fn expect_assignable(self, to: Self) -> Result<()> {
        if to.is_text() || self.common(to).is_some() {
            return Ok(());
        }
        Err(Error::failed(format_args!("a column of type {to} cannot be given type {self}")))
    }

    pub fn expect_castable(self, to: Self) -> Result<()> {
        let is_flag = matches!(
            (self, to),
            (Self::Bool, Self::INT) | (Self::INT | Self::AnyNumber, Self::Bool)
        );
        if is_flag || self.is_text() || to.is_text() || self.common(to).is_some() {
            return Ok(());
        }
        Err(self.cannot_cast(to))
    }

    #[cold]
    pub(super) fn cannot_cast(self, to: Self) -> Error {
        Error::failed(format_args!("cannot cast type {self} to {to}"))
    }

    #[cold]
    pub(super) fn no_operator(self, operator: impl fmt::Display, right: Self) -> Error {
        Error::failed(format_args!("the operator {self} {operator} {right} is not supported"))
    }

    #[cold]
    pub(super) fn out_of_range(self) -> Error {
        Error::failed(format_args!("{self} out of range"))
    }

    /// The type's name in PostgreSQL's `pg_type`.
    pub fn catalog_name(self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Unknown | Self::Any => ("unknown", "unknown"),
            Self::AnyNumber => ("number", "unknown"),
            Self::Bool => ("boolean", "bool"),
            Self::Int(Width::Small) => ("smallint", "int2"),
            Self::Int(Width::Normal) => ("integer", "int4"),
            Self::Int(Width::Big) => ("bigint", "int8"),
            Self::Numeric => ("numeric", "numeric"),
            Self::Real => ("real", "float4"),
            Self::Float => ("double precision", "float8"),
            Self::Text => ("text", "text"),
            Self::Varchar => ("character varying", "varchar"),
            Self::Char => ("character", "bpchar"),
            Self::Timestamp => ("timestamp", "timestamp"),
            Self::TimestampTz => ("timestamp with time zone", "timestamptz"),
        }
    }
}

impl From<ColumnType> for Type {
    #[inline(always)]
    fn from(kind: ColumnType) -> Self {
        match kind {
            ColumnType::SmallInt => Self::Int(Width::Small),
            ColumnType::Int => Self::INT,
            ColumnType::BigInt => Self::BIGINT,
            ColumnType::Bool => Self::Bool,
            ColumnType::Timestamp => Self::Timestamp,
            ColumnType::TimestampTz => Self::TimestampTz,
            ColumnType::Real => Self::Real,
            ColumnType::Double => Self::Float,
            ColumnType::Numeric | ColumnType::Decimal(..) => Self::Numeric,
            ColumnType::Varchar(_) => Self::Varchar,
            ColumnType::Char(_) => Self::Char,
            _ => Self::Text,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.names().0)
    }
}
