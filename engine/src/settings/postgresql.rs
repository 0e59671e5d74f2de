//! Settings as PostgreSQL spells them: its units, its other names for on and off, and the names of
//! its settings that latchlab lacks.

use std::time::Duration;

use super::value::{Count, PowerOfTwo, SettingValue};
use crate::error::{Error, Result};
use crate::storage::PAGE_BYTES;
use crate::units::ByteSize;

/// The names of the settings of PostgreSQL 13 and 18, in lower case.
const NAMES: &str = include_str!("postgresql_names.txt");

/// The refusal of `name`, if PostgreSQL or its `pg_stat_statements` has a setting of that name.
pub fn refuse_missing(name: &str) -> Option<Error> {
    let name = name.trim().to_ascii_lowercase();
    let advice = match name.as_str() {
        "max_connections" => "; --idle adds connections that do nothing",
        "shared_preload_libraries" | "pg_stat_statements.track" => "; see statement_stats",
        "pg_stat_statements.track_planning" => "; see track_planning",
        "default_transaction_isolation" => "; a script can BEGIN with an isolation level",
        _ if NAMES.split_whitespace().any(|known| known == name) => "",
        _ if name.starts_with("pg_stat_statements.") => "",
        _ => return None,
    };
    Some(Error::invalid(format_args!(
        "\"{name}\" is a setting of PostgreSQL that latchlab does not have{advice}"
    )))
}

/// Our spelling of a value that PostgreSQL spells otherwise.
pub fn translate<'a>(setting: &str, value: &'a str) -> Result<&'a str> {
    Ok(match (setting, value.to_ascii_lowercase().as_str()) {
        ("huge_pages", "try") => "transparent",
        ("huge_pages", "on") => "explicit",
        // There is no standby, so each of these waits for the local flush, as in PostgreSQL.
        ("synchronous_commit", "local" | "remote_write" | "remote_apply") => "on",
        ("wal_compression", "lz4") => "on",
        ("wal_compression", "pglz" | "zstd") => {
            return Err(Error::invalid(format_args!(
                "PostgreSQL has {value}, but latchlab compresses only with lz4"
            )));
        }
        ("wal_buffers", "-1")
        | ("clog_buffers" | "transaction_buffers" | "subtransaction_buffers", "0") => "auto",
        _ => value,
    })
}

/// A number of 8 kB pages, which may also be written as a size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pages<const MIN: u64, const MAX: u64>(pub usize);

impl<const MIN: u64, const MAX: u64> SettingValue for Pages<MIN, MAX> {
    const SYNTAX: Option<&'static str> = Some("a number of 8kB pages, or a size such as 1MB");

    fn parse(text: &str) -> Result<Self> {
        let in_size = || text.parse().ok().map(|ByteSize(bytes)| bytes / PAGE_BYTES as u64);
        let pages = text.parse().ok().or_else(in_size).filter(|pages| (MIN..=MAX).contains(pages));
        pages.map(|pages| Self(pages as usize)).ok_or_else(|| {
            let [least, most] = [MIN, MAX].map(|pages| ByteSize(pages * PAGE_BYTES as u64));
            Error::invalid(format_args!(
                "\"{text}\" is not a whole number from {MIN} to {MAX}, or a size from {least} to {most}"
            ))
        })
    }

    fn show(&self) -> String {
        self.0.to_string()
    }
}

pub const MICROSECOND: u64 = 1;
pub const MILLISECOND: u64 = 1000;
pub const SECOND: u64 = 1000 * MILLISECOND;
pub const DAY: u64 = 86_400 * SECOND;
const TIME_UNITS: [(&str, u64); 6] = [
    ("d", DAY),
    ("h", 3600 * SECOND),
    ("min", 60 * SECOND),
    ("s", SECOND),
    ("ms", MILLISECOND),
    ("us", MICROSECOND),
];

/// A time from `MIN` to `MAX` microseconds. A number without a unit counts `UNIT` microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time<const UNIT: u64, const MIN: u64, const MAX: u64>(pub Duration);

/// A number of microseconds, in the largest unit that divides it.
fn show_micros(micros: u64) -> String {
    let whole = TIME_UNITS.into_iter().find(|&(_, unit)| micros > 0 && micros.is_multiple_of(unit));
    whole.map_or("0".into(), |(name, unit)| format!("{}{name}", micros / unit))
}

impl<const UNIT: u64, const MIN: u64, const MAX: u64> SettingValue for Time<UNIT, MIN, MAX> {
    const SYNTAX: Option<&'static str> = Some(match UNIT {
        MICROSECOND => "a number of microseconds, or a time such as 2ms",
        MILLISECOND => "a number of milliseconds, or a time such as 2s",
        _ => "a number of seconds, or a time such as 5min",
    });

    fn parse(text: &str) -> Result<Self> {
        let (number, name) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
        let mut units = TIME_UNITS.into_iter().chain([("", UNIT)]);
        let unit = units.find(|(known, _)| known.eq_ignore_ascii_case(name));
        let micros =
            unit.zip(number.trim().parse::<f64>().ok()).map(|((_, unit), n)| n * unit as f64);
        match micros.filter(|micros| (MIN as f64..=MAX as f64).contains(micros)) {
            Some(micros) => Ok(Self(Duration::from_micros(micros.round() as u64))),
            None => Err(Error::invalid(format_args!(
                "\"{text}\" is not a time from {} to {}; write {}",
                show_micros(MIN),
                show_micros(MAX),
                Self::SYNTAX.unwrap_or_default()
            ))),
        }
    }

    fn show(&self) -> String {
        let micros = self.0.as_micros() as u64;
        if UNIT == MICROSECOND { micros.to_string() } else { show_micros(micros) }
    }
}

/// A number from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fraction(pub f64);

impl SettingValue for Fraction {
    const SYNTAX: Option<&'static str> = Some("a number from 0 to 1");

    fn parse(text: &str) -> Result<Self> {
        let fraction = text.parse().ok().filter(|number| (0.0..=1.0).contains(number)).map(Self);
        fraction
            .ok_or_else(|| Error::invalid(format_args!("\"{text}\" is not a number from 0 to 1")))
    }

    fn show(&self) -> String {
        self.0.to_string()
    }
}

const MOST_FAST_PATH_SLOTS: u64 = 16_384;

/// The setting `fastpath_slots`. From PostgreSQL 18 `max_locks_per_transaction` sizes the fast path,
/// and it does so here until a number of slots is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FastPathSlots {
    pub count: usize,
    follows_max_locks: bool,
}

impl FastPathSlots {
    /// The slots of `max_locks_per_transaction=64`.
    pub const DEFAULT: Self = Self { count: 64, follows_max_locks: true };

    pub const fn fixed(count: usize) -> Self {
        Self { count, follows_max_locks: false }
    }

    /// Sizes the fast path as `InitializeFastPathLocks` does, unless its size is fixed.
    pub fn follow<const MIN: u64, const MAX: u64>(&mut self, max_locks: Count<MIN, MAX>) {
        if self.follows_max_locks {
            self.count = max_locks.0.next_power_of_two().clamp(16, MOST_FAST_PATH_SLOTS) as usize;
        }
    }
}

impl SettingValue for FastPathSlots {
    const SYNTAX: Option<&'static str> = Some("a power of two");

    fn parse(text: &str) -> Result<Self> {
        PowerOfTwo::<0, MOST_FAST_PATH_SLOTS>::parse(text).map(|slots| Self::fixed(slots.0))
    }

    fn show(&self) -> String {
        self.count.to_string()
    }
}

#[cfg(test)]
mod tests {
    use crate::Settings;

    fn shown(preset: &str, changes: &str, name: &str) -> String {
        let mut settings = Settings::preset(preset).unwrap();
        for (name, value) in changes.split(',').map(|pair| pair.split_once('=').unwrap()) {
            settings.set(name, value).unwrap();
        }
        settings.get(name).unwrap()
    }

    #[test]
    fn values_are_read_with_postgresqls_spellings_and_units() {
        for (change, expected) in [
            ("huge_pages=try", "transparent"),
            ("huge_pages=on", "explicit"),
            ("wal_compression=LZ4", "on"),
            ("synchronous_commit='local'", "on"),
            ("wal_buffers=16MB", "2048"),
            ("wal_buffers=-1", "auto"),
            ("subtransaction_buffers=0", "auto"),
            ("multixact_member_buffers=1 MB", "128"),
            ("commit_delay=100", "100"),
            ("commit_delay=2ms", "2000"),
            ("deadlock_timeout=1500", "1500ms"),
            ("checkpoint_timeout=3600", "1h"),
            ("checkpoint_timeout=1.5min", "90s"),
        ] {
            let name = change.split('=').next().unwrap();
            assert_eq!(shown("pg18", change, name), expected, "{change}");
        }
        for change in
            ["wal_compression=zstd", "wal_buffers=8kB", "commit_delay=1s", "deadlock_timeout=0"]
        {
            let (name, value) = change.split_once('=').unwrap();
            assert!(Settings::default().set(name, value).is_err(), "{change}");
        }
    }

    #[test]
    fn postgresqls_names_size_the_clog_and_from_18_the_fast_path() {
        assert_eq!(shown("pg18", "transaction_buffers=1MB", "clog_buffers"), "128");
        assert_eq!(shown("pg18", "clog_buffers=48", "transaction_buffers"), "48");
        for (preset, changes, slots) in [
            ("pg18", "max_locks_per_transaction=300", "512"),
            ("pg18", "max_locks_per_transaction=10", "16"),
            ("pg17", "max_locks_per_transaction=300", "16"),
            ("pg18", "fastpath_slots=32,max_locks_per_transaction=300", "32"),
            ("pg18", "max_locks_per_transaction=300,fastpath_slots=32", "32"),
        ] {
            assert_eq!(shown(preset, changes, "fastpath_slots"), slots, "{preset}: {changes}");
        }
    }

    #[test]
    fn a_setting_of_postgresql_that_we_lack_is_not_taken_for_a_typo() {
        let refusal = |name| Settings::default().set(name, "1").unwrap_err().to_string();
        for name in ["temp_buffers", "Work_Mem", "max_connections", "wal_keep_size"] {
            assert!(refusal(name).contains("setting of PostgreSQL"), "{}", refusal(name));
        }
        assert!(refusal("wal_bufers").contains("did you mean \"wal_buffers\""));
    }
}
