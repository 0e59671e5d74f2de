//! `COPY`'s options, in the old syntax or the new.

use std::mem::discriminant;

use sqlparser::ast::{CopyLegacyCsvOption, CopyLegacyOption, CopyOption, Ident};

use super::input::Charset;
use crate::{Error, Result, parse};

/// The options that say how a file encodes its rows.
#[derive(Clone, Debug)]
pub struct Format {
    pub delimiter: u8,
    pub null: String,
    pub has_header: bool,
    /// `None` for the text format.
    pub csv: Option<Quoting>,
    pub charset: Charset,
}

#[derive(Clone, Copy, Debug)]
pub struct Quoting {
    pub quote: u8,
    pub escape: u8,
}

impl Format {
    /// Collects the options of a `COPY`, and refuses those that conflict or are not supported.
    ///
    /// Follows `ProcessCopyOptions` in `commands/copy.c`.
    #[doc(alias = "ProcessCopyOptions")]
    pub fn new(options: &[CopyOption], legacy: &[CopyLegacyOption]) -> Result<Self> {
        let mut options = options.to_vec();
        legacy.iter().try_for_each(|option| modernise(option, &mut options))?;

        let (mut is_csv, mut has_header, mut charset) = (false, false, Charset::Unicode);
        let (mut delimiter, mut null, mut quote, mut escape) = (None, None, None, None);
        for (position, option) in options.iter().enumerate() {
            if options[..position].iter().any(|other| discriminant(other) == discriminant(option)) {
                return Err(Error::refused(format_args!("COPY's {option} repeats an option")));
            }
            match option {
                CopyOption::Format(name) if parse::name(name) == "csv" => is_csv = true,
                CopyOption::Format(name) if parse::name(name) == "text" => {}
                CopyOption::Header(wanted) => has_header = *wanted,
                CopyOption::Null(text) => null = Some(text.as_str()),
                CopyOption::Delimiter(mark) => delimiter = Some(byte(*mark, option)?),
                CopyOption::Quote(mark) => quote = Some(byte(*mark, option)?),
                CopyOption::Escape(mark) => escape = Some(byte(*mark, option)?),
                CopyOption::Encoding(name) => {
                    charset = Charset::named(name).ok_or_else(|| unsupported(option))?;
                }
                CopyOption::Freeze(false) => {}
                _ => return Err(unsupported(option)),
            }
        }
        let delimiter = delimiter.unwrap_or(if is_csv { b',' } else { b'\t' });
        let null = null.unwrap_or(if is_csv { "" } else { "\\N" }).to_owned();
        let csv = is_csv.then(|| {
            let quote = quote.unwrap_or(b'"');
            Quoting { quote, escape: escape.unwrap_or(quote) }
        });
        let is_special = |byte| {
            matches!(byte, b'\r' | b'\n') || csv.is_some_and(|quoting| quoting.quote == byte)
        };
        let clash = if !is_csv && quote.or(escape).is_some() {
            "QUOTE and ESCAPE need FORMAT csv"
        } else if is_special(delimiter) {
            "DELIMITER cannot be a line end or the quote"
        } else if !is_csv && matches!(delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9') {
            "DELIMITER could be mistaken for a backslash escape"
        } else if null.bytes().any(|byte| byte == delimiter || is_special(byte)) {
            "NULL cannot hold a line end, the delimiter or the quote"
        } else {
            return Ok(Self { delimiter, null, has_header, csv, charset });
        };
        Err(Error::refused(format_args!("COPY's {clash}")))
    }
}

fn modernise(option: &CopyLegacyOption, options: &mut Vec<CopyOption>) -> Result<()> {
    let modern = match option {
        CopyLegacyOption::Delimiter(mark) => CopyOption::Delimiter(*mark),
        CopyLegacyOption::Null(text) => CopyOption::Null(text.clone()),
        CopyLegacyOption::Header => CopyOption::Header(true),
        CopyLegacyOption::Csv(details) => {
            for detail in details {
                options.push(match detail {
                    CopyLegacyCsvOption::Header => CopyOption::Header(true),
                    CopyLegacyCsvOption::Quote(mark) => CopyOption::Quote(*mark),
                    CopyLegacyCsvOption::Escape(mark) => CopyOption::Escape(*mark),
                    _ => return Err(unsupported(detail)),
                });
            }
            CopyOption::Format(Ident::new("csv"))
        }
        _ => return Err(unsupported(option)),
    };
    options.push(modern);
    Ok(())
}

fn byte(mark: char, option: &CopyOption) -> Result<u8> {
    let byte = u8::try_from(mark).ok().filter(u8::is_ascii);
    byte.ok_or_else(|| Error::refused(format_args!("COPY's {option} is not an ASCII character")))
}

fn unsupported(option: &dyn std::fmt::Display) -> Error {
    Error::unsupported(format_args!("COPY's option {option}"))
}
