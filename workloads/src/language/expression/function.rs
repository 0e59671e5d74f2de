//! The operators and functions that evaluate all their arguments.

use std::f64::consts::PI;
use std::io::Write;
use std::ops::RangeInclusive;

use latchlab_sql::{Error, Result};

use crate::language::scalar::Scalar::{self, Bool, Double, Int, Null};
use crate::random::{Random, permute};

#[derive(Clone, Copy, Debug)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Equal,
    Unequal,
    Less,
    AtMost,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
}

impl Operator {
    #[inline]
    pub fn apply(self, left: Scalar, right: Scalar) -> Result<Scalar> {
        match (left, right) {
            (Int(left), Int(right)) => self.on_ints(left, right),
            (Null, _) | (_, Null) => Ok(Null),
            _ => match self.on_doubles(left.double()?, right.double()?) {
                Some(value) => Ok(value),
                None => self.on_ints(left.int()?, right.int()?),
            },
        }
    }

    #[inline]
    fn on_ints(self, left: i64, right: i64) -> Result<Scalar> {
        Ok(match self {
            Self::Divide | Self::Remainder if right == 0 => {
                return Err(Error::failed("division by zero"));
            }
            Self::Add => in_range(left.checked_add(right))?,
            Self::Subtract => in_range(left.checked_sub(right))?,
            Self::Multiply => in_range(left.checked_mul(right))?,
            Self::Divide => in_range(left.checked_div(right))?,
            Self::Remainder => Int(left.wrapping_rem(right)),
            Self::Equal => Bool(left == right),
            Self::Unequal => Bool(left != right),
            Self::Less => Bool(left < right),
            Self::AtMost => Bool(left <= right),
            Self::BitAnd => Int(left & right),
            Self::BitOr => Int(left | right),
            Self::BitXor => Int(left ^ right),
            Self::ShiftLeft => Int(left.wrapping_shl(right as u32)),
            Self::ShiftRight => Int(left.wrapping_shr(right as u32)),
        })
    }

    /// Applies the operator to doubles. Returns `None` for an operator that takes only integers.
    fn on_doubles(self, left: f64, right: f64) -> Option<Scalar> {
        Some(match self {
            Self::Add => Double(left + right),
            Self::Subtract => Double(left - right),
            Self::Multiply => Double(left * right),
            Self::Divide => Double(left / right),
            Self::Equal => Bool(left == right),
            Self::Unequal => Bool(left != right),
            Self::Less => Bool(left < right),
            Self::AtMost => Bool(left <= right),
            _ => return None,
        })
    }
}

#[inline]
fn in_range(value: Option<i64>) -> Result<Scalar> {
    value.map(Int).ok_or_else(|| Error::failed("bigint out of range"))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Function {
    Abs,
    Debug,
    Double,
    Exp,
    Exponential,
    Fnv1a,
    Gaussian,
    Greatest,
    Int,
    Least,
    Ln,
    Mod,
    Murmur2,
    Not,
    Permute,
    Pi,
    Power,
    Sqrt,
    Uniform,
    Zipfian,
}

impl Function {
    /// Looks up a function by name. Also returns how many arguments the function may take.
    pub fn named(name: &str) -> Option<(Self, RangeInclusive<usize>)> {
        Some(match name {
            "abs" => (Self::Abs, 1..=1),
            "debug" => (Self::Debug, 1..=1),
            "double" => (Self::Double, 1..=1),
            "exp" => (Self::Exp, 1..=1),
            "greatest" => (Self::Greatest, 1..=usize::MAX),
            "hash" | "hash_murmur2" => (Self::Murmur2, 1..=2),
            "hash_fnv1a" => (Self::Fnv1a, 1..=2),
            "int" => (Self::Int, 1..=1),
            "least" => (Self::Least, 1..=usize::MAX),
            "ln" => (Self::Ln, 1..=1),
            "mod" => (Self::Mod, 2..=2),
            "permute" => (Self::Permute, 2..=3),
            "pi" => (Self::Pi, 0..=0),
            "pow" | "power" => (Self::Power, 2..=2),
            "random" => (Self::Uniform, 2..=2),
            "random_exponential" => (Self::Exponential, 3..=3),
            "random_gaussian" => (Self::Gaussian, 3..=3),
            "random_zipfian" => (Self::Zipfian, 3..=3),
            "sqrt" => (Self::Sqrt, 1..=1),
            _ => return None,
        })
    }

    /// Whether the function's last argument defaults to `:default_seed`.
    pub fn takes_seed(self) -> bool {
        matches!(self, Self::Fnv1a | Self::Murmur2 | Self::Permute)
    }

    pub fn has_effect(self) -> bool {
        use Function::{Debug, Exponential, Gaussian, Uniform, Zipfian};
        matches!(self, Debug | Exponential | Gaussian | Uniform | Zipfian)
    }

    /// Calls the function on evaluated arguments. A NULL argument gives NULL, except for `debug`.
    ///
    /// Follows pgbench's `evalStandardFunc` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "evalStandardFunc")]
    #[inline]
    pub fn call(self, arguments: &[Scalar], random: &mut Random) -> Result<Scalar> {
        if self != Self::Debug && arguments.iter().any(|argument| matches!(argument, Null)) {
            return Ok(Null);
        }
        let int = |place: usize| arguments[place].int();
        let double = |place: usize| arguments[place].double();
        Ok(match self {
            Self::Uniform => {
                let (low, high) = (int(0)?, int(1)?);
                count_between(low, high)?;
                Int(random.between(low, high))
            }
            Self::Exponential | Self::Gaussian | Self::Zipfian => {
                let count = count_between(int(0)?, int(1)?)?;
                Int(int(0)?.wrapping_add(self.skewed(count, double(2)?, random)?))
            }
            Self::Abs => match arguments[0] {
                Int(value) => Int(value.wrapping_abs()),
                other => Double(other.double()?.abs()),
            },
            Self::Debug => {
                let value = arguments[0];
                // A closed stderr is no reason to fail a transaction.
                let _ = writeln!(std::io::stderr(), "debug: {} {value}", value.type_name());
                value
            }
            Self::Double => Double(double(0)?),
            Self::Exp => Double(double(0)?.exp()),
            Self::Fnv1a => Int(fnv1a(int(0)?, int(1)?)),
            Self::Greatest => extreme(arguments, i64::max, f64::gt)?,
            Self::Int => Int(int(0)?),
            Self::Least => extreme(arguments, i64::min, f64::lt)?,
            Self::Ln => Double(double(0)?.ln()),
            Self::Mod => Operator::Remainder.apply(arguments[0], arguments[1])?,
            Self::Murmur2 => Int(murmur2(int(0)?, int(1)?)),
            Self::Not => Bool(!arguments[0].boolean()?),
            Self::Permute if int(1)? < 1 => {
                return Err(Error::failed("permute() needs a size above 0"));
            }
            Self::Permute => Int(permute(int(0)?, int(1)?, int(2)?)),
            Self::Pi => Double(PI),
            Self::Power => Double(double(0)?.powf(double(1)?)),
            Self::Sqrt => Double(double(0)?.sqrt()),
        })
    }

    fn skewed(self, count: i64, parameter: f64, random: &mut Random) -> Result<i64> {
        let needs = match self {
            Self::Exponential if parameter > 0.0 => return Ok(random.exponential(count, parameter)),
            Self::Exponential => "random_exponential() needs a parameter above 0",
            Self::Gaussian if parameter >= 2.0 => return Ok(random.gaussian(count, parameter)),
            Self::Gaussian => "random_gaussian() needs a parameter of at least 2",
            _ if (1.001..=1000.0).contains(&parameter) => {
                return Ok(random.zipfian(count, parameter));
            }
            _ => "random_zipfian() needs a parameter from 1.001 to 1000",
        };
        Err(Error::failed(format_args!("{needs}, not {parameter}")))
    }
}

#[inline]
fn count_between(low: i64, high: i64) -> Result<i64> {
    let count = high.checked_sub(low).and_then(|span| span.checked_add(1));
    count.filter(|&count| count > 0).ok_or_else(|| {
        let fault = if low > high { "empty" } else { "too large" };
        Error::failed(format_args!("the random range from {low} to {high} is {fault}"))
    })
}

/// Evaluates `greatest` or `least`. The result is a double if any argument is a double.
fn extreme(
    arguments: &[Scalar],
    of_ints: fn(i64, i64) -> i64,
    beats: fn(&f64, &f64) -> bool,
) -> Result<Scalar> {
    let (first, mut rest) = (arguments[0], arguments[1..].iter());
    if arguments.iter().any(|argument| matches!(argument, Double(_))) {
        let better = |best, next| if beats(&best, &next) { best } else { next };
        rest.try_fold(first.double()?, |best, next| Ok(better(best, next.double()?))).map(Double)
    } else {
        rest.try_fold(first.int()?, |best, next| Ok(of_ints(best, next.int()?))).map(Int)
    }
}

/// The FNV-1a hash of eight bytes.
///
/// Follows pgbench's `getHashFnv1a` in `src/bin/pgbench/pgbench.c`.
#[doc(alias = "getHashFnv1a")]
fn fnv1a(value: i64, seed: i64) -> i64 {
    let absorb = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    value.to_le_bytes().into_iter().fold(0xCBF2_9CE4_8422_2325 ^ seed as u64, absorb) as i64
}

/// MurmurHash64A of eight bytes.
///
/// Follows pgbench's `getHashMurmur2` in `src/bin/pgbench/pgbench.c`.
#[doc(alias = "getHashMurmur2")]
fn murmur2(value: i64, seed: i64) -> i64 {
    let multiply = |word: u64| word.wrapping_mul(0xC6A4_A793_5BD1_E995);
    let fold = |word: u64| word ^ (word >> 47);
    let hash = seed as u64 ^ multiply(8) ^ multiply(fold(multiply(value as u64)));
    fold(multiply(fold(multiply(hash)))) as i64
}
