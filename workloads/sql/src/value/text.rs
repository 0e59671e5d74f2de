//! Values as text, read and written.

use std::fmt;
use std::num::IntErrorKind;
use std::str::FromStr;

use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;

use super::{Type, Value, numeric};
use crate::{Error, Result};

const MAX_TEXT_BYTES: usize = 16 << 20;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// Refuses a text longer than the limit. Call this before building the text, so that a script
/// cannot exhaust memory.
pub(crate) fn check_text_size(bytes: usize) -> Result<()> {
    if bytes <= MAX_TEXT_BYTES {
        return Ok(());
    }
    Err(Error::failed(format_args!("a text may have at most {MAX_TEXT_BYTES} bytes")))
}

impl Value {
    /// The characters of a string value. A `char` loses its trailing blanks.
    pub(crate) fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Varchar(text) | Self::Unknown(text) => Some(text),
            Self::Char(text) => Some(text.trim_end_matches(' ')),
            _ => None,
        }
    }

    /// Parses `text` as a value of `kind`, which is not a string type.
    pub(super) fn parse(text: &str, kind: Type) -> Result<Self> {
        let word = text.trim_ascii();
        match kind {
            Type::Bool => Some(Self::Bool(parse_bool(text)?)),
            Type::Int(width) => {
                match word.parse().map_err(|e: std::num::ParseIntError| *e.kind()) {
                    Ok(value) if width.holds(value) => Some(Self::Int(value, width)),
                    Ok(_) | Err(IntErrorKind::PosOverflow | IntErrorKind::NegOverflow) => {
                        return Err(out_of_range(text, kind));
                    }
                    Err(_) => None,
                }
            }
            Type::Numeric => Some(Self::Numeric(numeric::parse(word)?)),
            Type::Real | Type::Float => {
                let is_real = kind == Type::Real;
                let value = if is_real { word.parse::<f32>().map(f64::from) } else { word.parse() };
                let value = value.map_err(|_| invalid(text, kind))?;
                let digits = word.split(['e', 'E']).next().unwrap_or(word);
                if (value.is_infinite() || value == 0.0)
                    && digits.contains(|c| matches!(c, '1'..='9'))
                {
                    return Err(out_of_range(text, kind));
                }
                Some(if is_real { Self::Real(value as f32) } else { Self::Float(value) })
            }
            Type::Timestamp => parse_timestamp(word).map(|(local, _)| Self::Timestamp(local)),
            Type::TimestampTz => {
                parse_timestamp(word).map(|(local, offset)| Self::TimestampTz(local - offset))
            }
            _ => None,
        }
        .ok_or_else(|| invalid(text, kind))
    }
}

#[cold]
fn out_of_range(text: &str, kind: Type) -> Error {
    Error::failed(format_args!("\"{text:.100}\" is out of range for type {kind}"))
}

#[cold]
fn invalid(text: &str, kind: Type) -> Error {
    Error::failed(format_args!("invalid input syntax for type {kind}: \"{text:.100}\""))
}

/// Reads `true`, `yes`, `on`, `1`, their opposites, or an unambiguous prefix of one of these words.
///
/// Follows `parse_bool_with_len` in `utils/adt/bool.c`.
#[doc(alias = "parse_bool_with_len")]
pub(crate) fn parse_bool(text: &str) -> Result<bool> {
    let word = text.trim_ascii().to_ascii_lowercase();
    let abbreviates = |words: [&str; 4]| words.iter().any(|whole| whole.starts_with(&word));
    match (abbreviates(["true", "yes", "on", "1"]), abbreviates(["false", "no", "off", "0"])) {
        (yes, no) if yes != no => Ok(yes),
        _ => Err(invalid(text, Type::Bool)),
    }
}

/// The local time and its offset from UTC, both in microseconds, from the forms of ISO 8601.
fn parse_timestamp(text: &str) -> Option<(i64, i64)> {
    let text = text.to_ascii_uppercase().replace(" +", "+").replace(" -", "-");
    match text.as_str() {
        "EPOCH" => return Some((0, 0)),
        "INFINITY" => return Some((i64::MAX, 0)),
        "-INFINITY" => return Some((i64::MIN, 0)),
        _ => {}
    }
    let text = text.strip_suffix("UTC").or_else(|| text.strip_suffix("GMT")).unwrap_or(&text);
    let iso = with_iso_date(text);
    let pieces = Pieces::parse(iso.as_deref().unwrap_or(text).trim_end()).ok()?;
    if pieces.date().year() < 1 || pieces.time_zone_annotation().is_some() {
        return None;
    }
    let time = pieces.time().unwrap_or_default();
    let whole = pieces.date().at(time.hour(), time.minute(), time.second(), 0);
    let fraction = (f64::from(time.subsec_nanosecond()) / 1e3).round_ties_even() as i64;
    let offset = pieces.to_numeric_offset().map_or(0, |offset| offset.seconds());
    Some((
        whole.duration_since(EPOCH).as_secs() * 1_000_000 + fraction,
        i64::from(offset) * 1_000_000,
    ))
}

/// Rewrites a date that starts with its year, such as `2024/2/29`, as ISO 8601 has it. A date that
/// ends with its year stays refused, as only `DateStyle` could tell its month from its day.
fn with_iso_date(text: &str) -> Option<String> {
    let (date, time) = text.split_at(text.find([' ', 'T']).unwrap_or(text.len()));
    let separator = date.chars().find(|letter| "-/.".contains(*letter))?;
    let [year, month, day] = date.split(separator).collect::<Vec<_>>()[..] else { return None };
    (year.len() == 4).then(|| format!("{year}-{month:0>2}-{day:0>2}{time}"))
}

fn write_timestamp(f: &mut fmt::Formatter<'_>, micros: i64, zone: &str) -> fmt::Result {
    match EPOCH.checked_add(SignedDuration::from_micros(micros)) {
        Ok(moment) => write!(f, "{} {}{zone}", moment.date(), moment.time()),
        Err(_) => f.write_str(if micros < 0 { "-infinity" } else { "infinity" }),
    }
}

/// Writes the shortest digits that read back as `value`. From `digits` whole digits on, and for a
/// small fraction, writes an exponent.
fn write_float<F>(f: &mut fmt::Formatter<'_>, value: F, digits: u32) -> fmt::Result
where
    F: Copy + Into<f64> + PartialEq + FromStr + fmt::LowerExp,
{
    if value.into().is_infinite() {
        return f.write_str(if value.into() < 0.0 { "-Infinity" } else { "Infinity" });
    }
    // Between two shortest forms that are equally near, Rust takes the larger, and PostgreSQL the
    // even one, as Rust does when it is given the number of digits.
    let shortest = format!("{value:e}");
    let decimals = shortest.find('e').zip(shortest.find('.')).map_or(0, |(end, dot)| end - dot - 1);
    let even = format!("{value:.decimals$e}");
    let scientific = if even.parse().is_ok_and(|read: F| read == value) { even } else { shortest };
    let Some((mantissa, Ok(exponent))) =
        scientific.split_once('e').map(|it| (it.0, it.1.parse::<i32>()))
    else {
        return f.write_str(&scientific);
    };
    if !(-4..digits as i32).contains(&exponent) {
        return write!(f, "{mantissa}e{exponent:+03}");
    }
    let (sign, figures) = mantissa.split_at(usize::from(mantissa.starts_with('-')));
    let (figures, whole) = (figures.replace('.', ""), (exponent + 1).max(0) as usize);
    match figures.split_at_checked(whole).filter(|(_, fraction)| !fraction.is_empty()) {
        None => write!(f, "{sign}{figures:0<whole$}"),
        Some(("", _)) => write!(f, "{sign}0.{}{figures}", "0".repeat((-1 - exponent) as usize)),
        Some((before, after)) => write!(f, "{sign}{before}.{after}"),
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Bool(value) => f.write_str(if *value { "t" } else { "f" }),
            Self::Int(value, _) => write!(f, "{value}"),
            Self::Numeric(value) => write!(f, "{value}"),
            Self::Real(value) => write_float(f, *value, f32::DIGITS),
            Self::Float(value) => write_float(f, *value, f64::DIGITS),
            Self::Text(text) | Self::Varchar(text) | Self::Char(text) | Self::Unknown(text) => {
                f.write_str(text)
            }
            Self::Timestamp(micros) => write_timestamp(f, *micros, ""),
            Self::TimestampTz(micros) => write_timestamp(f, *micros, "+00"),
        }
    }
}
