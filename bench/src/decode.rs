//! Turns the bytes of a file that a user wrote or edited into text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{DecoderResult, UTF_8};

use crate::exit::Failure;

/// Reads a whole file, unless it is larger than `most_mib`. A device has no size to ask for.
pub fn read(path: &Path, most_mib: u64) -> io::Result<Vec<u8>> {
    let (file, most, mut bytes) = (File::open(path)?, most_mib << 20, Vec::new());
    if file.metadata()?.len() > most || file.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
        return Err(io::Error::other(format!("it is larger than the limit of {most_mib} MiB")));
    }
    Ok(bytes)
}

/// Decodes UTF-8, or the encoding that a byte-order mark names. Bytes that are not text are an
/// error, which gives `file_name` and their line.
pub fn text(file_name: &str, bytes: &[u8]) -> Result<String, Failure> {
    let mut decoder = UTF_8.new_decoder();
    let capacity = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
    let too_large = || Failure::bad_input(format!("{file_name} is too large"));
    let mut text = String::with_capacity(capacity.ok_or_else(too_large)?);
    match decoder.decode_to_string_without_replacement(bytes, &mut text, true).0 {
        DecoderResult::InputEmpty => Ok(text),
        DecoderResult::OutputFull => Err(too_large()),
        DecoderResult::Malformed(..) => {
            let (line, encoding) = (1 + text.matches('\n').count(), decoder.encoding().name());
            Err(Failure::bad_input(format!("{file_name}:{line}: not {encoding} text")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(bytes: &[u8]) -> Result<String, String> {
        text("f", bytes).map_err(|failure| failure.message)
    }

    #[test]
    fn a_byte_order_mark_chooses_the_encoding_and_is_dropped() {
        let marked = "\u{feff}café\r\n漢";
        let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
        let files: [Vec<u8>; 3] = [marked.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)];
        for bytes in files {
            assert_eq!(decoded(&bytes).as_deref(), Ok("café\r\n漢"));
        }
    }

    #[test]
    fn bad_bytes_are_reported_on_their_own_line() {
        // The first line holds a well-formed replacement character, which is no fault.
        assert_eq!(decoded(b"\xef\xbf\xbd\n\ncaf\xe9\n"), Err("f:3: not UTF-8 text".into()));
        assert_eq!(decoded(b"\xff\xfea\0\n\0\0\xd8"), Err("f:2: not UTF-16LE text".into()));
    }
}
