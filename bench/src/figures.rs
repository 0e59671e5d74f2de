//! Numbers and findings as people read them.

use std::fmt::{self, Display, Formatter};

use latchlab_workloads::{Check, Layout};

/// One line of a report, with its label in the margin.
pub fn line(f: &mut Formatter, label: &str, text: impl Display) -> fmt::Result {
    writeln!(f, "{label:<14}{text}")
}

/// Describes the tables: the scale, and any partitioning, unlogged tables or foreign keys.
pub fn layout(layout: &Layout) -> String {
    let partitions = layout.partition_method.map_or(String::new(), |method| {
        format!(", partitions: {} by {}", layout.partitions, method.name())
    });
    let unlogged = if layout.unlogged_tables { ", unlogged tables" } else { "" };
    let keys = if layout.foreign_keys { ", foreign keys" } else { "" };
    format!("{}{partitions}{unlogged}{keys}", layout.scale)
}

pub fn verdict(check: Check) -> &'static str {
    match check {
        Check::Passed => "passed",
        Check::Failed => "FAILED",
        _ => "skipped",
    }
}

/// A time to three digits, in the unit that suits it.
pub fn time(nanos: u64) -> String {
    if nanos < 1000 {
        return format!("{nanos} ns");
    }
    let nanos = nanos as f64;
    let (size, unit) = [(1e3, "us"), (1e6, "ms")]
        .into_iter()
        .find(|(size, _)| nanos / size < 999.5)
        .unwrap_or((1e9, "s"));
    let value = nanos / size;
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

/// Formats a fractional time, such as a median or a mean, as [`time`] does.
pub fn duration(nanos: f64) -> String {
    time(nanos.round() as u64)
}

/// `part / whole` with this many decimals and a unit, or `n/a` if there is no whole.
pub fn ratio(part: f64, whole: f64, decimals: usize, unit: &str) -> String {
    if whole > 0.0 { format!("{:.decimals$}{unit}", part / whole) } else { "n/a".into() }
}

/// `part` as a percentage of `whole`.
pub fn percent(part: f64, whole: f64, decimals: usize) -> String {
    ratio(100.0 * part, whole, decimals, "%")
}

/// Formats a rate or another amount with at least three digits and at most nine characters.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        0.001..0.01 => format!("{value:.4}"),
        0.01..0.1 => format!("{value:.3}"),
        0.1..9.995 => format!("{value:.2}"),
        9.995..99.95 => format!("{value:.1}"),
        99.95..1e8 => format!("{value:.0}"),
        _ if value.is_nan() => "n/a".into(),
        _ => format!("{value:.1e}"),
    }
}

/// Formats a ratio. From 0.1 to just above 1 it gets a third decimal, which can decide a verdict.
pub fn factor(value: f64) -> String {
    if (0.1..1.1).contains(&value) { format!("{value:.3}") } else { number(value) }
}

/// `1 client`, `2 clients`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Returns the remark for a cache line that unrelated fields share. The line's name already lists
/// the fields.
pub fn false_sharing(fields: usize) -> String {
    format!("false sharing of {}", count(fields, "field"))
}

/// `a, b and c`.
pub fn list(items: &[impl AsRef<str>]) -> String {
    match &items.iter().map(AsRef::as_ref).collect::<Vec<_>>()[..] {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        few => few.concat(),
    }
}

/// Whether a character would steer a terminal, reorder the text around it, or be invalid in XML.
pub fn is_unprintable(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// A user's text on one line, with escapes for what is unprintable.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for letter in text.chars() {
        match letter {
            '\n' | '\t' => shown.push(' '),
            _ if is_unprintable(letter) => shown.extend(letter.escape_default()),
            _ => shown.push(letter),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_three_digits_across_units() {
        let nanos = [0, 999, 1000, 9_996, 123_456, 999_600, 12_340_000, 200_000_000_000];
        let texts =
            ["0 ns", "999 ns", "1.00 us", "10.0 us", "123 us", "1.00 ms", "12.3 ms", "200 s"];
        assert_eq!(nanos.map(time), texts);
    }

    #[test]
    fn a_share_of_nothing_is_not_a_number() {
        assert_eq!([percent(1.0, 8.0, 1), percent(0.0, 0.0, 1)], ["12.5%", "n/a"]);
    }
}
