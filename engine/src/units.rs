//! Sizes as people write them.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};

/// A number of bytes, written as in PostgreSQL: `64kB`, `512MB`, `8GB`, in powers of 1024.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

const UNITS: [(&str, u64); 5] =
    [("TB", 1 << 40), ("GB", 1 << 30), ("MB", 1 << 20), ("kB", 1 << 10), ("B", 1)];

impl ByteSize {
    /// Formats the size in the largest unit that divides it exactly, so that the text parses back
    /// to the same size.
    pub(crate) fn exact(self) -> String {
        let whole =
            UNITS.into_iter().find(|&(_, bytes)| self.0 >= bytes && self.0.is_multiple_of(bytes));
        let (unit, bytes) = whole.unwrap_or(("B", 1));
        format!("{}{unit}", self.0 / bytes)
    }
}

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = text.trim().trim_end_matches(char::is_alphabetic);
        let unit = &text.trim()[number.len()..];
        let scale = UNITS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
        let bytes = scale
            .zip(number.trim().parse::<f64>().ok())
            .map(|((_, scale), count)| count * scale as f64);
        match bytes {
            Some(bytes) if (0.0..2f64.powi(62)).contains(&bytes) => Ok(Self(bytes as u64)),
            _ => Err(Error::invalid(format_args!(
                "\"{text}\" is not a size; write a number and a unit, such as 64kB, 512MB or 8GB"
            ))),
        }
    }
}

/// Formats the size rounded to one decimal place.
impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, bytes) =
            UNITS.into_iter().find(|&(_, bytes)| self.0 >= bytes).unwrap_or(("B", 1));
        f.pad(&format!("{}{unit}", (self.0 as f64 / bytes as f64 * 10.0).round() / 10.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_parse_in_any_case_and_print_back() {
        for (text, bytes) in [("512MB", 512 << 20), ("1.5gb", 3 << 29), (" 8 kB", 8192), ("9B", 9)]
        {
            let size: ByteSize = text.parse().unwrap();
            assert_eq!(size, ByteSize(bytes));
            assert_eq!(size.exact().parse::<ByteSize>().unwrap(), size);
        }
        assert_eq!(ByteSize(1537 << 20).to_string(), "1.5GB");
    }

    #[test]
    fn a_size_needs_a_unit_and_a_sane_number() {
        for text in ["", "128", "MB", "-1MB", "1e30GB", "nanMB", "12XB", "1é"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
    }
}
