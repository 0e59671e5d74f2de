//! Reads a script or a setup file as text, and cuts that text into tokens.

mod lexer;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

pub use lexer::{Kind, Lexer, Token};

use crate::{Error, Result};

/// The size of the largest file that is read.
pub const MAX_BYTES: u64 = 4 << 20;

/// The name that error messages give to the file at `path`.
pub fn name(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}

/// Reads a file, or standard input for `-`, and [`decode`]s it. Errors name the file.
pub fn read(path: &Path) -> Result<String> {
    let name = name(path);
    let mut bytes = Vec::new();
    // A pipe or a device has no size to ask for.
    let mut fill = |input: &mut dyn Read| input.take(MAX_BYTES + 1).read_to_end(&mut bytes);
    let size = if path == Path::new("-") {
        fill(&mut std::io::stdin())
    } else {
        File::open(path).and_then(|mut file| fill(&mut file))
    };
    if size.map_err(|error| Error::refused(error).within(&name))? as u64 > MAX_BYTES {
        let limit = format!("larger than the limit of {} MiB", MAX_BYTES >> 20);
        return Err(Error::refused(limit).within(name));
    }
    decode(&bytes).map_err(|error| match error.line() {
        Some(line) => error.within(format_args!("{name}:{line}")),
        None => error.within(name),
    })
}

/// The encoding that the byte-order mark in `start` declares, or UTF-8 if there is no mark.
pub fn encoding(start: &[u8]) -> &'static Encoding {
    Encoding::for_bom(start).map_or(UTF_8, |(declared, _)| declared)
}

/// Turns UTF-8, or UTF-16 with a byte-order mark, into text whose lines end in `\n`.
///
/// Invalid bytes and zero bytes are refused, with their line, unless they are in a comment.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    let line_end = if text.contains('\n') { "\r\n" } else { "\r" };
    let text = text.replace(line_end, "\n");
    let is_invalid = |c| c == '\0' || is_malformed && c == char::REPLACEMENT_CHARACTER;
    for token in Lexer::new(&text).filter(|token| token.kind != Kind::Comment) {
        if let Some((before, _)) = token.text.split_once(is_invalid) {
            let message = format!("not {} text; save the file as UTF-8", encoding.name());
            return Err(Error::refused(message).at_line(token.line + lexer::line_ends(before)));
        }
    }
    // A kept database stores a hash of its setup file's text, so this spelling must not change.
    Ok(text.replace(is_invalid, "?"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_a_comment_may_be_latin_1() {
        assert_eq!(decode(b"\xef\xbb\xbf-- \xe9\r\n1").unwrap(), "-- ?\n1");
        assert_eq!(decode(b"1\n'--\n\xe9'").unwrap_err().line(), Some(3));
    }

    #[test]
    fn utf_16_is_known_by_its_byte_order_mark_alone() {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let utf16 = |text: &str| text.encode_utf16().flat_map(to_bytes).collect::<Vec<_>>();
            assert_eq!(decode(&utf16("\u{feff}1\r\n'é𝄞'")).unwrap(), "1\n'é𝄞'");

            let unmarked = utf16("-- a comment\n1");
            assert_eq!(encoding(&unmarked), UTF_8);
            let error = decode(&unmarked).unwrap_err();
            assert_eq!(error.to_string(), "not UTF-8 text; save the file as UTF-8");
            assert_eq!(error.line(), Some(1));

            let half_a_pair = [utf16("\u{feff}1\n'"), to_bytes(0xd800).into(), utf16("'")].concat();
            assert_eq!(decode(&half_a_pair).unwrap_err().line(), Some(2));
        }
    }

    #[test]
    fn a_well_formed_file_may_hold_the_replacement_character() {
        assert_eq!(decode("'\u{fffd}'".as_bytes()).unwrap(), "'\u{fffd}'");
    }

    #[test]
    fn quotes_comments_and_parentheses_hide_a_semicolon() {
        let text = r#"';'';' E'\';' ";" $a$;$$;$a$ /* /* ; */ ; */ (;) 1::int :x ; -- ; :y"#;
        let wanted = |token: &Token| matches!(token.kind, Kind::Semicolon | Kind::Variable);
        let found: Vec<_> = Lexer::new(text).filter(wanted).map(|token| token.text).collect();
        assert_eq!(found, [":x", ";"]);
    }

    proptest! {
        #[test]
        fn the_tokens_are_the_text(text in r#"[-'"$/*\\:;()eE1é \n]{0,30}"#, bytes in any::<Vec<u8>>()) {
            prop_assert_eq!(&Lexer::new(&text).map(|token| token.text).collect::<String>(), &text);
            let _ = decode(&bytes);
        }
    }
}
