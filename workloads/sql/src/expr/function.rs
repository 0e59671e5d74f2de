//! Scalar functions and prefix operators: their signatures and their implementations.

use std::time::Duration;

use md5::{Digest, Md5};

use super::Host;
use crate::value::{Comparison, Operator, Rounding, Type, Value, Width, check_text_size};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Function {
    Now,
    LocalTimestamp,
    Random,
    TransactionId,
    Sleep,
    Repeat,
    Md5,
    Length,
    Abs,
    Mod,
    Round(Rounding),
    NullIf,
    Plus,
    Minus,
    BitNot,
}

const NAMES: &[(&str, Function)] = &[
    ("now", Function::Now),
    ("transaction_timestamp", Function::Now),
    ("random", Function::Random),
    ("txid_current", Function::TransactionId),
    ("pg_sleep", Function::Sleep),
    ("repeat", Function::Repeat),
    ("md5", Function::Md5),
    ("length", Function::Length),
    ("char_length", Function::Length),
    ("character_length", Function::Length),
    ("abs", Function::Abs),
    ("mod", Function::Mod),
    ("round", Function::Round(Rounding::Nearest)),
    ("floor", Function::Round(Rounding::Down)),
    ("ceil", Function::Round(Rounding::Up)),
    ("ceiling", Function::Round(Rounding::Up)),
    ("trunc", Function::Round(Rounding::TowardZero)),
    ("nullif", Function::NullIf),
    ("+", Function::Plus),
    ("-", Function::Minus),
    ("~", Function::BitNot),
];

impl Function {
    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|(known, _)| *known == name).map(|&(_, function)| function)
    }

    /// Whether the function must be called every time, because its result varies or it has a side
    /// effect.
    pub fn is_volatile(self) -> bool {
        matches!(self, Self::Random | Self::Sleep | Self::TransactionId)
    }

    /// The types that arguments of the `given` types convert to, and the type of the result.
    pub fn signature(self, given: &[Type]) -> Result<([Type; 2], Type)> {
        let constant = |result| ([Type::Unknown; 2], result);
        let unary = |argument, result| ([argument, Type::Unknown], result);
        let number = |kind: Type| if kind == Type::Any { Type::AnyNumber } else { kind };
        let signature = match (self, given) {
            (Self::Now, []) => constant(Type::TimestampTz),
            (Self::LocalTimestamp, []) => constant(Type::Timestamp),
            (Self::Random, []) => constant(Type::Float),
            (Self::TransactionId, []) => constant(Type::BIGINT),
            // An empty text stands for `void`, which prints the same.
            (Self::Sleep, [_]) => unary(Type::Float, Type::Text),
            (Self::Repeat, [_, _]) => ([Type::Text, Type::INT], Type::Text),
            (Self::Md5, [_]) => unary(Type::Text, Type::Text),
            (Self::Length, [_]) => unary(Type::Text, Type::INT),
            (Self::Abs | Self::Plus | Self::Minus, &[kind]) if kind.converts_to(Type::Float) => {
                let kind = number(kind).or(Type::Float);
                unary(kind, kind)
            }
            (Self::BitNot, &[kind @ (Type::Int(_) | Type::Any | Type::AnyNumber)]) => {
                unary(number(kind), number(kind))
            }
            (Self::Round(_), &[kind]) => {
                let stays = kind == Type::Numeric || kind.is_dynamic();
                let kind = if stays { number(kind) } else { Type::Float };
                unary(kind, kind)
            }
            (Self::Round(Rounding::Nearest | Rounding::TowardZero), [_, _]) => {
                ([Type::Numeric, Type::INT], Type::Numeric)
            }
            (Self::Mod, &[a, b]) => {
                let kind = Operator::Remainder.result_type(a, b)?;
                ([kind; 2], kind)
            }
            (Self::NullIf, &[a, b]) => match (a, a.compared_with(b)?) {
                // Integers, floats and timestamps compare across their types without converting.
                (Type::Int(_), kind @ Type::Int(_))
                | (Type::Real, kind @ Type::Float)
                | (Type::Timestamp, kind @ Type::TimestampTz) => ([a, kind], a),
                (_, kind) => ([kind; 2], kind),
            },
            _ => return Err(self.mismatch(given)),
        };
        let fits = given.iter().zip(signature.0).all(|(kind, wanted)| kind.converts_to(wanted));
        if fits { Ok(signature) } else { Err(self.mismatch(given)) }
    }

    #[cold]
    fn mismatch(self, given: &[Type]) -> Error {
        let name = NAMES.iter().find(|(_, known)| *known == self).map_or("", |(name, _)| name);
        let given: Vec<_> = given.iter().map(Type::to_string).collect();
        Error::failed(format_args!("{name}({}) is not supported", given.join(", ")))
    }

    /// Calls the function. Only the first `count` of `arguments` were given; the rest are NULL.
    pub fn call(self, arguments: [Value; 2], count: usize, host: &dyn Host) -> Result<Value> {
        let needed = if self == Self::NullIf { 1 } else { count };
        if arguments[..needed].iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        if self == Self::NullIf && arguments[1].is_null() {
            let [first, _] = arguments;
            return Ok(first);
        }
        let given = &arguments.each_ref().map(Value::kind)[..count];
        let ([a, b], ([a_kind, b_kind], _)) = (arguments, self.signature(given)?);
        Ok(match (self, a.cast(a_kind)?, b.cast(b_kind)?) {
            (Self::Now, ..) => Value::TimestampTz(host.now()),
            (Self::LocalTimestamp, ..) => Value::Timestamp(host.now()),
            (Self::Random, ..) => Value::Float(host.random()),
            (Self::TransactionId, ..) => Value::Int(host.transaction_id()?, Width::Big),
            (Self::Sleep, Value::Float(seconds), _) => {
                // The cast saturates, so a negative time becomes 0.
                host.sleep(Duration::from_micros((seconds * 1e6).round() as u64))?;
                Value::Text(Box::default())
            }
            (Self::Repeat, Value::Text(text), Value::Int(times, _)) => {
                let times = usize::try_from(times).unwrap_or(0);
                check_text_size(text.len().saturating_mul(times))?;
                Value::Text(text.repeat(times).into())
            }
            (Self::Md5, Value::Text(text), _) => {
                let digest = u128::from_be_bytes(Md5::digest(text.as_bytes()).into());
                Value::Text(format!("{digest:032x}").into())
            }
            (Self::Length, Value::Text(text), _) => Value::int(text.chars().count() as i64),
            (Self::Abs, Value::Float(value), _) => Value::Float(value.abs()),
            (Self::Abs, Value::Real(value), _) => Value::Real(value.abs()),
            (Self::Minus, Value::Real(value), _) => Value::Real(-value),
            (Self::Abs, Value::Numeric(value), _) => Value::Numeric(value.abs()),
            (Self::Abs, value @ Value::Int(0.., _), _) | (Self::Plus, value, _) => value,
            (Self::Minus, Value::Float(value), _) => Value::Float(-value),
            (Self::Abs | Self::Minus, value, _) => {
                Operator::Subtract.apply(Value::Int(0, Width::Small), value)?
            }
            (Self::BitNot, Value::Int(value, width), _) => Value::Int(!value, width),
            (Self::Mod, a, b) => Operator::Remainder.apply(a, b)?,
            (Self::Round(how), Value::Float(value), _) => Value::Float(how.float(value)),
            (Self::Round(how), Value::Numeric(value), places) => {
                Value::Numeric(how.numeric(value, places.as_i64().unwrap_or(0))?)
            }
            (Self::NullIf, a, b) if Comparison::Equal.test(&a, &b)? == Some(true) => Value::Null,
            (Self::NullIf, a, _) => a,
            _ => return Err(self.mismatch(given)),
        })
    }
}
