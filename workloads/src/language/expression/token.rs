//! Splits an expression into tokens.

use crate::language::variables::name_length;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ExprTokenKind {
    Number,
    /// A colon and a name.
    Variable,
    Word,
    Symbol,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ExprToken<'a> {
    pub kind: ExprTokenKind,
    pub text: &'a str,
}

impl<'a> ExprToken<'a> {
    /// Takes the first token off `rest`.
    pub fn take(rest: &mut &'a str) -> Self {
        let text = rest.trim_start();
        let (kind, length) = match text.as_bytes() {
            [] => (ExprTokenKind::End, 0),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
                (ExprTokenKind::Number, number_length(text))
            }
            [b':', ..] if name_length(&text[1..]) > 0 => {
                (ExprTokenKind::Variable, 1 + name_length(&text[1..]))
            }
            [b'<', b'<' | b'=' | b'>', ..] | [b'>', b'>' | b'=', ..] | [b'!', b'=', ..] => {
                (ExprTokenKind::Symbol, 2)
            }
            // Every character beyond ASCII belongs to a name, so a symbol is one byte.
            _ => match name_length(text) {
                0 => (ExprTokenKind::Symbol, 1),
                length => (ExprTokenKind::Word, length),
            },
        };
        *rest = &text[length..];
        Self { kind, text: &text[..length] }
    }

    /// Whether the token is the symbol or word `text`, ignoring case.
    pub fn is(self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }
}

fn number_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let after_digits =
        |start: usize| start + bytes[start..].iter().take_while(|b| b.is_ascii_digit()).count();
    let mut end = after_digits(0);
    if bytes.get(end) == Some(&b'.') {
        end = after_digits(end + 1);
    }
    match bytes[end..] {
        [b'e' | b'E', b'0'..=b'9', ..] => after_digits(end + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => after_digits(end + 2),
        _ => end,
    }
}
