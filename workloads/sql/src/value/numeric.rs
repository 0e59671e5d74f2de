//! `numeric`, where its results differ from `Decimal`'s: mostly in their number of decimals.

use std::io::{Cursor, Write};

use latchlab_engine::{Column, ColumnType, Row};
use rust_decimal::{Decimal, RoundingStrategy};

use super::{Operator, Type};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    Nearest,
    Down,
    Up,
    TowardZero,
}

impl Rounding {
    /// Rounds a float. `Nearest` rounds a tie to the even neighbour.
    pub fn float(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
            Self::TowardZero => value.trunc(),
        }
    }

    /// Rounds a numeric to `places` decimals, which may be negative. `Nearest` rounds a tie away
    /// from zero.
    pub fn numeric(self, value: Decimal, places: i64) -> Result<Decimal> {
        let strategy = match self {
            Self::Nearest => RoundingStrategy::MidpointAwayFromZero,
            Self::Down => RoundingStrategy::ToNegativeInfinity,
            Self::Up => RoundingStrategy::ToPositiveInfinity,
            Self::TowardZero => RoundingStrategy::ToZero,
        };
        let digits = places.unsigned_abs().min(Decimal::MAX_SCALE.into()) as u32;
        if places >= 0 {
            return Ok(with_scale(value.round_dp_with_strategy(digits, strategy), digits));
        }
        let unit = Decimal::from_i128_with_scale(10_i128.pow(digits), 0);
        (value.trunc().checked_div(unit))
            .and_then(|units| units.round_dp_with_strategy(0, strategy).checked_mul(unit))
            .map(|rounded| with_scale(rounded, 0))
            .ok_or_else(|| Type::Numeric.out_of_range())
    }
}

/// Rescales `value` to `scale` decimals, or to as many as fit, and clears the sign of a zero.
fn with_scale(mut value: Decimal, scale: u32) -> Decimal {
    value.rescale(scale.min(Decimal::MAX_SCALE));
    if value.is_zero() {
        value.set_sign_positive(true);
    }
    value
}

/// Rounds `value` to `scale` decimals, and fails if it then has more than `precision` digits.
///
/// Follows `apply_typmod` in `utils/adt/numeric.c`.
#[doc(alias = "apply_typmod")]
pub(super) fn fit(value: Decimal, precision: u16, scale: i16) -> Result<Decimal> {
    let value = Rounding::Nearest.numeric(value, scale.into())?;
    let whole_digits = i64::from(precision) - i64::from(scale);
    let first = value.mantissa().unsigned_abs().checked_ilog10();
    if first.is_some_and(|at| i64::from(at) - i64::from(value.scale()) >= whole_digits) {
        return Err(Error::failed("numeric field overflow"));
    }
    Ok(value)
}

/// Writes a numeric column, without allocating.
pub(super) fn store(mut value: Decimal, row: &mut Row, column: Column) -> Result<()> {
    if let ColumnType::Decimal(precision, scale) = column.kind() {
        value = fit(value, precision, scale)?;
    }
    // A sign, a leading zero, a point and 29 digits.
    let mut buffer = Cursor::new([0; 32]);
    write!(buffer, "{value}").map_err(Error::failed)?;
    let text = str::from_utf8(&buffer.get_ref()[..buffer.position() as usize]);
    Ok(row.set_text(column, text.map_err(Error::failed)?)?)
}

pub(super) fn parse(text: &str) -> Result<Decimal> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let read = || {
        let value = Decimal::from_str_exact(digits).ok().filter(|_| !digits.contains('_'))?;
        let scale = i64::from(value.scale()) - i64::from(exponent.parse::<i32>().ok()?);
        let factor = 10_i128.checked_pow((-scale).max(0).try_into().ok()?)?;
        let mantissa = value.mantissa().checked_mul(factor)?;
        Decimal::try_from_i128_with_scale(mantissa, scale.max(0).try_into().ok()?).ok()
    };
    read().ok_or_else(|| {
        Error::failed(format_args!("\"{text:.100}\" is not a numeric of at most 28 digits"))
    })
}

/// Converts a float, keeping the significant `digits` that its type is sure to have.
///
/// Follows `float8_numeric` in `utils/adt/numeric.c`.
#[doc(alias = "float8_numeric")]
pub(super) fn from_float(value: f64, digits: u32) -> Result<Decimal> {
    let decimals = digits as usize - 1;
    let is_tiny = value.abs() < 10_f64.powi(decimals as i32 - 28);
    let text = if is_tiny { format!("{value:.28}") } else { format!("{value:.decimals$e}") };
    Ok(parse(&text)?.normalize())
}

/// Applies an arithmetic operator. Returns `None` if the result overflows.
pub(super) fn apply(operator: Operator, a: Decimal, b: Decimal) -> Option<Decimal> {
    let finer = a.scale().max(b.scale());
    let (value, scale) = match operator {
        Operator::Add => (a.checked_add(b)?, finer),
        Operator::Subtract => (a.checked_sub(b)?, finer),
        Operator::Multiply => (a.checked_mul(b)?, a.scale() + b.scale()),
        Operator::Divide => (a.checked_div(b)?, finer.max(quotient_scale(a, b))),
        Operator::Remainder => (a.checked_rem(b)?, finer),
        _ => return None,
    };
    Some(with_scale(value, scale))
}

/// The scale that gives a quotient 16 significant digits, estimated from the operands' first digits
/// in base 10,000.
///
/// Follows `select_div_scale` in `utils/adt/numeric.c`.
#[doc(alias = "select_div_scale")]
fn quotient_scale(dividend: Decimal, divisor: Decimal) -> u32 {
    let ((a_place, a_digit), (b_place, b_digit)) = (first_digit(dividend), first_digit(divisor));
    let place = a_place - b_place - i32::from(a_digit <= b_digit);
    (16 - 4 * place).max(0) as u32
}

/// The place and the value of the first digit in base 10,000.
fn first_digit(value: Decimal) -> (i32, u128) {
    let groups = value.scale().div_ceil(4);
    let aligned = value.mantissa().unsigned_abs() * 10_u128.pow(groups * 4 - value.scale());
    aligned
        .checked_ilog(10_000)
        .map_or((0, 0), |place| (place as i32 - groups as i32, aligned / 10_000_u128.pow(place)))
}
