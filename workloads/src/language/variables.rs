//! Variables: their names in a script, and their values in a client.

use std::collections::HashMap;
use std::fmt::{self, Write};

use latchlab_sql::{Error, Result, Value};

use super::scalar::Scalar;

/// The length of the name with which `text` begins.
pub(super) fn name_length(text: &str) -> usize {
    let in_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    text.bytes().take_while(in_name).count()
}

/// Whether `text` can be the name of a variable.
///
/// Follows pgbench's `valid_variable_name` in `src/bin/pgbench/pgbench.c`.
#[doc(alias = "valid_variable_name")]
pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit()) && name_length(text) == text.len()
}

/// A variable's name, as a position in one list of [`Names`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Name(pub usize);

#[derive(Debug, Default)]
pub(super) struct Names {
    texts: Vec<String>,
    places: HashMap<String, Name>,
}

impl Names {
    pub fn intern(&mut self, text: &str) -> Name {
        self.find(text).unwrap_or_else(|| {
            let name = Name(self.texts.len());
            self.texts.push(text.into());
            self.places.insert(text.into(), name);
            name
        })
    }

    pub fn find(&self, text: &str) -> Option<Name> {
        self.places.get(text).copied()
    }

    pub fn texts(&self) -> &[String] {
        &self.texts
    }
}

#[derive(Clone)]
pub(super) enum Variable {
    Unset,
    Scalar(Scalar),
    /// A value from `-D` or `\gset`. In SQL it keeps all its digits, even if an expression would
    /// round it.
    Other(Box<TextValue>),
}

#[derive(Clone)]
pub(super) struct TextValue {
    text: String,
    scalar: Option<Scalar>,
    bound: Value,
}

impl Variable {
    /// The variable's value, if that is a plain integer.
    #[inline]
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Scalar(Scalar::Int(value)) => Some(*value),
            _ => None,
        }
    }

    /// Stores an integer, in place if possible, since copying a newly built value stalls the
    /// processor.
    #[inline(always)]
    pub fn set_int(&mut self, value: i64) {
        match self {
            Self::Scalar(Scalar::Int(own)) => *own = value,
            other => *other = Self::Scalar(Scalar::Int(value)),
        }
    }

    /// The variable that `-D name=text` defines. As a parameter, it has the value that `text` would
    /// have as an SQL literal.
    pub fn defined(text: &str) -> Self {
        let scalar = Scalar::parse(text);
        let quoted = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
        let bound = match (scalar, quoted) {
            (Some(scalar), _) if scalar.to_string().eq_ignore_ascii_case(text) => bind(scalar),
            (_, Some(quoted)) => Value::unknown(&quoted.replace("''", "'")),
            _ => number(text),
        };
        Self::Other(Box::new(TextValue { text: text.into(), scalar, bound }))
    }

    /// The variable that `\gset` makes of a column. As in pgbench, the value loses its SQL type.
    pub fn fetched(value: &Value) -> Self {
        match *value {
            Value::Null => Self::Scalar(Scalar::Null),
            Value::Bool(value) => Self::Scalar(Scalar::Bool(value)),
            Value::Int(value, _) => Self::Scalar(Scalar::Int(value)),
            _ => {
                let text = value.to_string();
                let bound = match value {
                    Value::Numeric(_) | Value::Real(_) | Value::Float(_) => number(&text),
                    _ => Value::unknown(&text),
                };
                Self::Other(Box::new(TextValue { scalar: Scalar::parse(&text), text, bound }))
            }
        }
    }

    pub fn is_set(&self) -> bool {
        !matches!(self, Self::Unset)
    }
}

#[inline]
fn bind(scalar: Scalar) -> Value {
    match scalar {
        Scalar::Null => Value::Null,
        Scalar::Bool(value) => Value::Bool(value),
        Scalar::Int(value) => Value::int(value),
        Scalar::Double(_) => number(&scalar.to_string()),
    }
}

/// Reads `text` as an SQL number, or failing that as an untyped string.
fn number(text: &str) -> Value {
    Value::number(text).unwrap_or_else(|_| Value::unknown(text))
}

/// A client's variables, under the names of one script.
#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub names: &'a Names,
    /// For each name, the position of its value in `variables`.
    pub slots: &'a [usize],
    pub variables: &'a [Variable],
}

impl Frame<'_> {
    #[inline]
    pub fn get(&self, name: Name) -> &Variable {
        &self.variables[self.slots[name.0]]
    }

    /// The variable's value for use in an expression.
    #[inline]
    pub fn scalar(&self, name: Name) -> Result<Scalar> {
        match self.get(name) {
            Variable::Scalar(scalar) => Ok(*scalar),
            Variable::Other(other) => other.scalar.ok_or_else(|| {
                self.error(name, format_args!("is \"{:.40}\", which is not a number", other.text))
            }),
            Variable::Unset => Err(self.unset(name)),
        }
    }

    /// The variable's value as a statement's parameter.
    #[inline]
    pub fn bound(&self, name: Name) -> Result<Value> {
        match self.get(name) {
            Variable::Scalar(scalar) => Ok(bind(*scalar)),
            Variable::Other(other) => Ok(other.bound.clone()),
            Variable::Unset => Err(self.unset(name)),
        }
    }

    /// Appends the variable's value to `text`, or `:name` if the variable is unset.
    pub fn write(&self, name: Name, text: &mut String) {
        match self.get(name) {
            Variable::Scalar(scalar) => write!(text, "{scalar}"),
            Variable::Other(other) => text.write_str(&other.text),
            Variable::Unset => write!(text, ":{}", self.names.texts[name.0]),
        }
        .expect("a string takes any text");
    }

    pub fn unset(&self, name: Name) -> Error {
        self.error(name, format_args!("is used before it is set"))
    }

    #[cold]
    fn error(&self, name: Name, fault: fmt::Arguments<'_>) -> Error {
        Error::failed(format_args!("variable \"{}\" {fault}", self.names.texts[name.0]))
    }
}
