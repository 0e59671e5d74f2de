//! Splits a file into records and fields, by PostgreSQL's rules.
//!
//! A general CSV reader cannot be used, because it does not say whether an empty field was quoted,
//! and an unquoted empty field is NULL.

use std::io::Read;
use std::ops::Range;

use super::format::{Format, Quoting};
use super::input::DecodedFile;
use crate::{Error, Result};

/// Far more than a row can hold, so that a stray quote does not swallow a large file.
const MAX_RECORD_BYTES: usize = 1 << 20;
const END_OF_DATA: &[u8] = b"\\.";

pub struct Reader<'a> {
    input: DecodedFile,
    format: &'a Format,
    /// The record as the file spells it, without its line end.
    raw: Vec<u8>,
    /// The record's fields, with quotes and escapes undone.
    values: Vec<u8>,
    /// The range of each field in `values`, or `None` for NULL.
    fields: Vec<Option<Range<usize>>>,
    line: u64,
    next_line: u64,
    /// Whether the first line ended in a lone carriage return.
    ends_in_return: Option<bool>,
}

impl<'a> Reader<'a> {
    pub fn new(file: Box<dyn Read>, format: &'a Format) -> Self {
        Self {
            input: DecodedFile::new(file, format.charset),
            format,
            raw: Vec::new(),
            values: Vec::new(),
            fields: Vec::new(),
            line: 0,
            next_line: 1,
            ends_in_return: None,
        }
    }

    /// The line on which the record begins.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// The size of the record.
    pub fn bytes(&self) -> usize {
        self.raw.len()
    }

    /// The record's fields; `None` is NULL.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = Result<Option<&str>>> {
        let text = |span: Range<usize>| {
            let text = str::from_utf8(&self.values[span]).ok().filter(|text| !text.contains('\0'));
            text.ok_or_else(|| Error::failed("invalid byte sequence for UTF-8"))
        };
        self.fields.iter().map(move |span| span.clone().map(text).transpose())
    }

    /// Moves to the next record, or returns false at the end of the data.
    ///
    /// Follows `NextCopyFromRawFields` in `commands/copyfromparse.c`.
    #[doc(alias = "NextCopyFromRawFields")]
    pub fn advance(&mut self) -> Result<bool> {
        if self.line == 0 && self.format.has_header && !self.read_record()? {
            return Ok(false);
        }
        self.read_record()
    }

    fn read_record(&mut self) -> Result<bool> {
        self.line = self.next_line;
        self.raw.clear();
        self.values.clear();
        self.fields.clear();
        if self.input.peek()?.is_none() {
            return Ok(false);
        }
        loop {
            self.read_field()?;
            if self.take_if(|byte| byte == self.format.delimiter)?.is_none() {
                break;
            }
        }
        self.end_line()?;
        Ok(self.raw != END_OF_DATA)
    }

    /// Reads one field, undoing its quotes or escapes.
    ///
    /// Follows `CopyReadAttributesText` and `CopyReadAttributesCSV` in `commands/copyfromparse.c`.
    #[doc(alias = "CopyReadAttributesText")]
    #[doc(alias = "CopyReadAttributesCSV")]
    fn read_field(&mut self) -> Result<()> {
        let Format { delimiter, csv, null, .. } = self.format;
        let (raw_start, start) = (self.raw.len(), self.values.len());
        while let Some(byte) = self.take_if(|byte| ![*delimiter, b'\r', b'\n'].contains(&byte))? {
            match *csv {
                Some(quoting) if byte == quoting.quote => self.read_quoted(quoting)?,
                None if byte == b'\\' => self.read_escape()?,
                _ => self.values.push(byte),
            }
        }
        let is_null = self.raw[raw_start..] == *null.as_bytes();
        self.fields.push((!is_null).then_some(start..self.values.len()));
        Ok(())
    }

    fn read_quoted(&mut self, Quoting { quote, escape }: Quoting) -> Result<()> {
        while let Some(byte) = self.take_if(|_| true)? {
            match self.take_if(|next| byte == escape && (next == quote || next == escape))? {
                Some(escaped) => self.values.push(escaped),
                None if byte == quote => return Ok(()),
                None => self.values.push(byte),
            }
        }
        Err(Error::failed("unterminated quoted field"))
    }

    fn read_escape(&mut self) -> Result<()> {
        let byte = match self.take_if(|_| true)? {
            None => return Ok(()),
            Some(b'b') => 0x08,
            Some(b'f') => 0x0c,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(b'v') => 0x0b,
            Some(digit @ b'0'..=b'7') => self.read_digits(digit - b'0', 8)?,
            Some(b'x') if self.input.peek()?.is_some_and(|next| next.is_ascii_hexdigit()) => {
                self.read_digits(0, 16)?
            }
            Some(b'.') => match self.input.peek()? {
                None | Some(b'\r' | b'\n') if self.raw == END_OF_DATA => return Ok(()),
                _ => return Err(Error::failed("the end marker \\. must be alone on its line")),
            },
            Some(other) => other,
        };
        self.values.push(byte);
        Ok(())
    }

    /// Reads up to two more digits of an octal or hexadecimal escape, and appends them to `value`.
    fn read_digits(&mut self, mut value: u8, radix: u8) -> Result<u8> {
        let digit = |byte| char::from(byte).to_digit(radix.into());
        for _ in 0..2 {
            if let Some(digit) = self.take_if(|byte| digit(byte).is_some())?.and_then(digit) {
                value = value.wrapping_mul(radix) + digit as u8;
            }
        }
        Ok(value)
    }

    fn end_line(&mut self) -> Result<()> {
        let has_return = self.input.take_if(|byte| byte == b'\r')?.is_some();
        let has_feed = self.input.take_if(|byte| byte == b'\n')?.is_some();
        let is_lone = has_return && !has_feed;
        if *self.ends_in_return.get_or_insert(is_lone) != is_lone && self.input.peek()?.is_some() {
            return Err(Error::failed(
                "a line end differs from the first line's; quote or escape it if it is data",
            ));
        }
        self.next_line += 1;
        Ok(())
    }

    /// Adds the next byte to the record, if there is one and it is `wanted`.
    #[inline]
    fn take_if(&mut self, wanted: impl FnOnce(u8) -> bool) -> Result<Option<u8>> {
        let Some(byte) = self.input.take_if(wanted)? else { return Ok(None) };
        if self.raw.len() == MAX_RECORD_BYTES {
            return Err(Error::failed("a row of more than 1 MiB; is a quote left open?"));
        }
        self.raw.push(byte);
        let line_end = if self.ends_in_return == Some(true) { b'\r' } else { b'\n' };
        self.next_line += u64::from(byte == line_end);
        Ok(Some(byte))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sqlparser::ast::CopyOption;

    use super::*;

    /// Each record as its line and its fields.
    fn read(format: &str, bytes: &[u8]) -> Result<Vec<String>> {
        let format = Format::new(&[CopyOption::Format(format.into())], &[])?;
        let mut reader = Reader::new(Box::new(std::io::Cursor::new(bytes.to_vec())), &format);
        let mut records = Vec::new();
        while reader.advance()? {
            let fields = reader.fields().map(|field| Ok(field?.unwrap_or("NULL")));
            let fields = fields.collect::<Result<Vec<_>>>()?;
            records.push(format!("{}:{}", reader.line(), fields.join("|")));
        }
        Ok(records)
    }

    #[test]
    fn a_quoted_empty_field_is_not_null() {
        let records =
            read("csv", b"\xef\xbb\xbf,\"\",\"a\"\"\nb\"\r\n\"\\.\"\r\n\\.\r\nx").unwrap();
        assert_eq!(records, ["1:NULL||a\"\nb", "3:\\."]);
    }

    #[test]
    fn text_has_backslash_escapes() {
        let records = read("text", b"\\N\t\\\\N\t\\101\\x42\\xg\\t\\\t\n\t").unwrap();
        assert_eq!(records, ["1:NULL|\\N|ABxg\t\t", "2:|"]);
    }

    /// The first field of each CSV record, or the line and the message of the first error.
    fn read_as(encoding: &str, bytes: &[u8]) -> Result<Vec<String>, (u64, String)> {
        let options = [CopyOption::Format("csv".into()), CopyOption::Encoding(encoding.into())];
        let format = Format::new(&options, &[]).unwrap();
        let mut reader = Reader::new(Box::new(std::io::Cursor::new(bytes.to_vec())), &format);
        let mut values = Vec::new();
        let mut read_all = || {
            while reader.advance()? {
                values.extend(reader.fields().next().unwrap()?.map(String::from));
            }
            Ok(())
        };
        read_all().map_err(|error: Error| (reader.line(), error.to_string()))?;
        Ok(values)
    }

    fn utf16(text: &str) -> Vec<u8> {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    #[test]
    fn each_encoding_gives_its_own_characters() {
        assert_eq!(read_as("LATIN1", b"\xe9\x80").unwrap(), ["é\u{80}"]);
        assert_eq!(read_as("WIN1252", b"\xe9\x80").unwrap(), ["é€"]);
        // Several chunks, some of which end inside a character.
        let text = format!("\u{feff}{}", "𝄞\n".repeat(40_000));
        for bytes in [utf16(&text), text.into_bytes()] {
            assert_eq!(read_as("UTF8", &bytes).unwrap(), vec!["𝄞"; 40_000]);
        }
    }

    #[test]
    fn invalid_bytes_are_reported_on_their_line() {
        let rows = "row\n".repeat(20_000);
        for (bytes, line) in [
            ([rows.as_bytes(), b"caf\xe9\nrow\n"].concat(), 20_001),
            (b"row\n\xc3".into(), 2),
            ([utf16("\u{feff}a\nb\n"), vec![0x00, 0xd8], utf16("\n")].concat(), 3),
            (utf16("no byte-order mark\n"), 1),
        ] {
            let (found, message) = read_as("UTF8", &bytes).unwrap_err();
            assert_eq!(found, line, "{message}");
            assert!(message.starts_with("invalid byte sequence"), "{message}");
        }
    }

    proptest! {
        #[test]
        fn no_file_panics(text in "[\"\\\\,\t\r\n.xN07é]{0,24}", tail in any::<Vec<u8>>()) {
            for format in ["text", "csv"] {
                let _ = read(format, &[text.as_bytes(), &tail].concat());
                let _ = read(format, &tail);
            }
        }
    }
}
