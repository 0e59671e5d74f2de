//! The values of pgbench's expressions, and the conversions between them.

use std::fmt;

use latchlab_sql::{Error, Result};

/// The significant digits with which a double reaches SQL.
const DOUBLE_DIGITS: i32 = 15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scalar {
    Null,
    Bool(bool),
    Int(i64),
    Double(f64),
}

impl Scalar {
    /// Converts the text of a variable to a value for use in an expression.
    ///
    /// Follows pgbench's `makeVariableValue` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "makeVariableValue")]
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        let digits = text.strip_prefix(['+', '-']).unwrap_or(&text);
        let abbreviates = |words: [&str; 2]| words.iter().any(|word| word.starts_with(&text));
        if digits.bytes().all(|byte| byte.is_ascii_digit()) {
            text.parse().ok().map(Self::Int)
        } else if text == "null" {
            Some(Self::Null)
        } else if abbreviates(["true", "yes"]) || text == "on" {
            Some(Self::Bool(true))
        } else if abbreviates(["false", "no"]) || text == "off" || text == "of" {
            Some(Self::Bool(false))
        } else {
            text.parse().ok().map(Self::Double)
        }
    }

    /// Whether `\if` and `WHEN` take their branch.
    ///
    /// Follows pgbench's `valueTruth` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "valueTruth")]
    #[inline]
    pub fn is_true(self) -> bool {
        match self {
            Self::Null => false,
            Self::Bool(value) => value,
            Self::Int(value) => value != 0,
            Self::Double(value) => value != 0.0,
        }
    }

    /// The value as a boolean. Any other type is an error.
    ///
    /// Follows pgbench's `coerceToBool` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "coerceToBool")]
    pub fn boolean(self) -> Result<bool> {
        match self {
            Self::Bool(value) => Ok(value),
            _ => Err(self.is_not("a boolean")),
        }
    }

    /// The value as an integer. A double is rounded, and NULL or a boolean is an error.
    ///
    /// Follows pgbench's `coerceToInt` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "coerceToInt")]
    #[inline]
    pub fn int(self) -> Result<i64> {
        const RANGE: std::ops::Range<f64> = i64::MIN as f64..-(i64::MIN as f64);
        match self {
            Self::Int(value) => Ok(value),
            Self::Double(value) if RANGE.contains(&value) => Ok(value.round_ties_even() as i64),
            Self::Double(_) => Err(self.is_not("in the range of bigint")),
            _ => Err(self.is_not("a number")),
        }
    }

    /// The value as a double. NULL or a boolean is an error.
    ///
    /// Follows pgbench's `coerceToDouble` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "coerceToDouble")]
    pub fn double(self) -> Result<f64> {
        match self {
            Self::Int(value) => Ok(value as f64),
            Self::Double(value) => Ok(value),
            _ => Err(self.is_not("a number")),
        }
    }

    pub fn type_name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "boolean",
            Self::Int(_) => "int",
            Self::Double(_) => "double",
        }
    }

    #[cold]
    fn is_not(self, wanted: &str) -> Error {
        Error::failed(format_args!("{} {self} is not {wanted}", self.type_name()))
    }
}

/// The text that pgbench puts into a statement. For a double, that is C's `%.15g`.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = match *self {
            Self::Null => return f.write_str("NULL"),
            Self::Bool(value) => return write!(f, "{value}"),
            Self::Int(value) => return write!(f, "{value}"),
            Self::Double(value) => value,
        };
        let scientific = format!("{value:.*e}", DOUBLE_DIGITS as usize - 1);
        let Some((mantissa, exponent)) = scientific.split_once('e') else {
            return f.write_str(&scientific.replace("inf", "Infinity"));
        };
        let exponent: i32 = exponent.parse().map_err(|_| fmt::Error)?;
        if (-4..DOUBLE_DIGITS).contains(&exponent) {
            let decimals = (DOUBLE_DIGITS - 1 - exponent) as usize;
            f.write_str(without_trailing_zeros(&format!("{value:.decimals$}")))
        } else {
            write!(f, "{}e{exponent:+03}", without_trailing_zeros(mantissa))
        }
    }
}

fn without_trailing_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}
