//! The kinds of value that settings take.

use std::time::Duration;

use crate::error::{Error, Result, unknown_name};
use crate::mechanism::Choice;
use crate::units::ByteSize;

pub trait SettingValue: Sized {
    const SYNTAX: Option<&'static str> = None;

    fn values() -> Vec<(&'static str, &'static str)> {
        Vec::new()
    }

    fn parse(text: &str) -> Result<Self>;

    fn show(&self) -> String;
}

impl<T: Choice> SettingValue for T {
    fn values() -> Vec<(&'static str, &'static str)> {
        T::ALL.iter().map(|choice| (choice.name(), choice.summary())).collect()
    }

    fn parse(text: &str) -> Result<Self> {
        let chosen = T::ALL.iter().copied().find(|choice| choice.name().eq_ignore_ascii_case(text));
        chosen.ok_or_else(|| unknown_name("value", text, T::ALL.iter().map(|choice| choice.name())))
    }

    fn show(&self) -> String {
        self.name().into()
    }
}

/// The setting `read_path`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadPath {
    Auto,
    Full,
}

impl Choice for ReadPath {
    const ALL: &'static [Self] = &[Self::Auto, Self::Full];

    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Full => "full",
        }
    }

    fn summary(self) -> &'static str {
        match self {
            Self::Auto => "direct under buffer_mapping=lock-free with buffer_pin=optimistic",
            Self::Full => "always the index scan that follows PostgreSQL's",
        }
    }
}

/// The setting `client_model`: what a modelled machine's threads stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientModel {
    Threads,
    Pgbench,
}

impl Choice for ClientModel {
    const ALL: &'static [Self] = &[Self::Threads, Self::Pgbench];

    fn name(self) -> &'static str {
        match self {
            Self::Threads => "threads",
            Self::Pgbench => "pgbench",
        }
    }

    fn summary(self) -> &'static str {
        match self {
            Self::Threads => "latchlab itself",
            Self::Pgbench => "a PostgreSQL server, with pgbench on the same CPUs",
        }
    }
}

/// The setting `plan_locks`: which version's planner and executor the relation locks follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanLocks {
    Off,
    Eager,
    Lazy,
    ParentIndexes,
}

impl Choice for PlanLocks {
    const ALL: &'static [Self] = &[Self::Off, Self::Eager, Self::Lazy, Self::ParentIndexes];

    fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Eager => "eager",
            Self::Lazy => "lazy",
            Self::ParentIndexes => "parent-indexes",
        }
    }

    fn summary(self) -> &'static str {
        match self {
            Self::Off => "none",
            Self::Eager => {
                "planning locks every index, and so does a write of no row (PostgreSQL to 13)"
            }
            Self::Lazy => "as eager, but a write locks indexes at its first row (14 and 15)",
            Self::ParentIndexes => {
                "as lazy, and planning locks partitioned indexes too (16 and later)"
            }
        }
    }
}

impl SettingValue for bool {
    fn values() -> Vec<(&'static str, &'static str)> {
        vec![("on", ""), ("off", "")]
    }

    /// Accepts PostgreSQL's synonyms for on and off.
    fn parse(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "on" | "true" | "yes" | "1" => Ok(true),
            "off" | "false" | "no" | "0" => Ok(false),
            _ => Err(unknown_name("value", text, ["on", "off"])),
        }
    }

    fn show(&self) -> String {
        if *self { "on" } else { "off" }.into()
    }
}

impl SettingValue for ByteSize {
    const SYNTAX: Option<&'static str> = Some("a size, such as 512MB");

    fn parse(text: &str) -> Result<Self> {
        text.parse()
    }

    fn show(&self) -> String {
        self.exact()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count<const MIN: u64, const MAX: u64>(pub u64);

impl<const MIN: u64, const MAX: u64> SettingValue for Count<MIN, MAX> {
    const SYNTAX: Option<&'static str> = Some("a number");

    fn parse(text: &str) -> Result<Self> {
        let count = text.parse().ok().filter(|count| (MIN..=MAX).contains(count)).map(Self);
        count.ok_or_else(|| {
            Error::invalid(format_args!("\"{text}\" is not a whole number from {MIN} to {MAX}"))
        })
    }

    fn show(&self) -> String {
        self.0.to_string()
    }
}

/// A number of minutes, or `None` for `-1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Minutes(pub Option<u32>);

impl SettingValue for Minutes {
    const SYNTAX: Option<&'static str> = Some("a number of minutes");

    fn values() -> Vec<(&'static str, &'static str)> {
        vec![("-1", "off"), ("0", "five seconds, with no time map")]
    }

    /// Up to 60 days, as in PostgreSQL.
    fn parse(text: &str) -> Result<Self> {
        if text == "-1" {
            return Ok(Self(None));
        }
        let minutes = Count::<0, 86_400>::parse(text.strip_suffix("min").unwrap_or(text));
        minutes
            .map(|count| Self(Some(count.0 as u32)))
            .map_err(|cause| Error::invalid(format_args!("{cause}, or -1")))
    }

    fn show(&self) -> String {
        self.0.map_or(-1, i64::from).to_string()
    }
}

/// A power of two from `MIN` to `MAX`. Zero is allowed too if `MIN` is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PowerOfTwo<const MIN: u64, const MAX: u64>(pub usize);

impl<const MIN: u64, const MAX: u64> SettingValue for PowerOfTwo<MIN, MAX> {
    const SYNTAX: Option<&'static str> = Some("a power of two");

    fn parse(text: &str) -> Result<Self> {
        match Count::<MIN, MAX>::parse(text)?.0 {
            count if count == 0 || count.is_power_of_two() => Ok(Self(count as usize)),
            count => Err(Error::invalid(format_args!(
                "{count} is not a power of two; try {}",
                count.next_power_of_two()
            ))),
        }
    }

    fn show(&self) -> String {
        self.0.to_string()
    }
}

/// A time from 0 to a second, to the nanosecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShortTime(pub Duration);

/// Each unit, and its length in nanoseconds.
const TIME_UNITS: [(&str, f64); 5] =
    [("s", 1e9), ("ms", 1e6), ("us", 1e3), ("µs", 1e3), ("ns", 1.0)];

impl SettingValue for ShortTime {
    const SYNTAX: Option<&'static str> = Some("a time of up to 1s, such as 30us or 1.5ms");

    fn parse(text: &str) -> Result<Self> {
        let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
        let scale = TIME_UNITS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
        let nanos = match (number.trim().parse::<f64>(), scale) {
            (Ok(count), Some((_, scale))) => Some(count * scale),
            (Ok(0.0), None) if unit.is_empty() => Some(0.0),
            _ => None,
        };
        let nanos = nanos.filter(|nanos| (0.0..=1e9).contains(nanos)).ok_or_else(|| {
            Error::invalid(format_args!(
                "\"{text}\" is not a time from 0 to 1s; write a number and a unit, such as 30us or 1.5ms"
            ))
        })?;
        Ok(Self(Duration::from_nanos(nanos.round() as u64)))
    }

    fn show(&self) -> String {
        let nanos = self.0.as_nanos() as f64;
        let unit = TIME_UNITS.into_iter().find(|&(_, scale)| nanos >= scale);
        unit.map_or_else(|| "0".into(), |(name, scale)| format!("{}{name}", nanos / scale))
    }
}

/// A value, or `None` for `auto`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Auto<T>(pub Option<T>);

impl<T: SettingValue> SettingValue for Auto<T> {
    const SYNTAX: Option<&'static str> = T::SYNTAX;

    fn values() -> Vec<(&'static str, &'static str)> {
        vec![("auto", "")]
    }

    fn parse(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case("auto") {
            Ok(Self(None))
        } else {
            T::parse(text).map(|value| Self(Some(value)))
        }
    }

    fn show(&self) -> String {
        self.0.as_ref().map_or_else(|| "auto".into(), T::show)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_a_unit_unless_it_is_zero_and_prints_back() {
        for (text, nanos, shown) in [
            ("0", 0, "0"),
            ("0ms", 0, "0"),
            ("30 µs", 30_000, "30us"),
            ("1500US", 1_500_000, "1.5ms"),
            ("0.054001ms", 54_001, "54.001us"),
            ("1s", 1_000_000_000, "1s"),
        ] {
            let time = ShortTime::parse(text).unwrap();
            assert_eq!((time.0.as_nanos(), time.show().as_str()), (nanos, shown));
            assert_eq!(ShortTime::parse(shown).unwrap(), time);
        }
        for text in ["", "30", "us", "-1us", "1.1s", "1e99ms", "nan", "nan us", "0min", "1é"] {
            assert!(ShortTime::parse(text).is_err(), "{text}");
        }
    }
}
