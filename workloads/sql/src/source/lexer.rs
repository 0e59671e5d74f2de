//! Enough of SQL's lexical rules to find where a statement ends, and the variables in it.

use crate::{Error, Result};

/// The lexical class of a [`Token`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// White space; a line end is a token of its own.
    Space,
    /// `-- ...` without its line end, or `/* ... */`, which nests.
    Comment,
    /// A string of any kind, or a quoted name, with its quotes.
    Quoted,
    /// A quote or a comment that is never closed. The token runs to the end of the text.
    Unterminated,
    /// A keyword, a name or a run of digits.
    Word,
    /// `:name`, with its colon.
    Variable,
    /// A `;` outside parentheses.
    Semicolon,
    /// The `\` that begins a command.
    Backslash,
    /// `::`, or any other one character.
    Symbol,
}

/// One token of the text.
#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    /// The token's lexical class.
    pub kind: Kind,
    /// The token's text, which is never empty.
    pub text: &'a str,
    /// The offset of the token's first byte in the text.
    pub start: usize,
    /// The line on which the token begins, counted from 1.
    pub line: u32,
}

impl Token<'_> {
    /// Whether the token is white space or a comment.
    pub fn is_blank(&self) -> bool {
        matches!(self.kind, Kind::Space | Kind::Comment)
    }

    /// Refuses a quote or a comment that is never closed.
    pub fn terminated(self) -> Result<Self> {
        if self.kind != Kind::Unterminated {
            return Ok(self);
        }
        let what = if self.text.starts_with("/*") { "comment" } else { "quote" };
        Err(Error::refused(format_args!("unterminated {what}")).at_line(self.line))
    }
}

/// Cuts a text into tokens, which together are the whole text.
#[derive(Clone, Debug)]
pub struct Lexer<'a> {
    rest: &'a str,
    offset: usize,
    line: u32,
    open_parentheses: usize,
}

impl<'a> Lexer<'a> {
    /// Starts on line 1.
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, offset: 0, line: 1, open_parentheses: 0 }
    }

    /// The text that has not been read.
    pub fn rest(&self) -> &'a str {
        self.rest
    }

    /// The line of the next token.
    pub fn line(&self) -> u32 {
        self.line
    }

    /// Takes the rest of the line without tokenizing it, and drops the line end. The arguments of a
    /// backslash command are not SQL.
    pub fn take_line(&mut self) -> &'a str {
        let line = self.take_bytes(self.rest.find('\n').map_or(self.rest.len(), |end| end + 1));
        line.strip_suffix('\n').unwrap_or(line)
    }

    fn take_bytes(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        self.offset += length;
        self.line += line_ends(taken);
        taken
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let bytes = self.rest.as_bytes();
        let run = |from, wanted: fn(u8) -> bool| {
            from + bytes[from..].iter().take_while(|&&byte| wanted(byte)).count()
        };
        let closed = |kind, end: Option<usize>| {
            end.map_or((Kind::Unterminated, bytes.len()), |end| (kind, end))
        };
        let (kind, length) = match *bytes {
            [] => return None,
            [b'\n', ..] => (Kind::Space, 1),
            [byte, ..] if is_space(byte) => (Kind::Space, run(0, is_space)),
            [b'-', b'-', ..] => (Kind::Comment, run(0, |byte| !matches!(byte, b'\n' | b'\r'))),
            [b'/', b'*', ..] => closed(Kind::Comment, comment_end(bytes)),
            [b'\'' | b'"', ..] => closed(Kind::Quoted, quote_end(bytes, 0, false)),
            [b'e' | b'E', b'\'', ..] => closed(Kind::Quoted, quote_end(bytes, 1, true)),
            [b'$', first, ..] if !first.is_ascii_digit() => match self.rest.get(..=run(1, in_name))
            {
                Some(tag) if tag.ends_with('$') => {
                    let body = self.rest[tag.len()..].find(tag);
                    closed(Kind::Quoted, body.map(|body| body + 2 * tag.len()))
                }
                _ => (Kind::Symbol, 1),
            },
            [b':', b':', ..] => (Kind::Symbol, 2),
            [b':', first, ..] if in_name(first) && !first.is_ascii_digit() => {
                (Kind::Variable, run(1, in_name))
            }
            [b';', ..] if self.open_parentheses == 0 => (Kind::Semicolon, 1),
            [b'\\', ..] => (Kind::Backslash, 1),
            [byte, ..] if in_name(byte) => {
                (Kind::Word, run(0, |next| in_name(next) || next == b'$'))
            }
            _ => (Kind::Symbol, 1),
        };
        match bytes[0] {
            b'(' => self.open_parentheses += 1,
            b')' => self.open_parentheses = self.open_parentheses.saturating_sub(1),
            _ => {}
        }
        Some(Token { kind, start: self.offset, line: self.line, text: self.take_bytes(length) })
    }
}

pub(super) fn line_ends(text: &str) -> u32 {
    text.bytes().filter(|&byte| byte == b'\n').count() as u32
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\x0b' | b'\x0c')
}

fn in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// The offset past the quote that closes the one at `open`.
fn quote_end(bytes: &[u8], open: usize, has_escapes: bool) -> Option<usize> {
    let quote = bytes[open];
    let mut at = open + 1;
    loop {
        at += match *bytes.get(at)? {
            b'\\' if has_escapes => 2,
            byte if byte != quote => 1,
            _ if bytes.get(at + 1) == Some(&quote) => 2,
            _ => return Some(at + 1),
        };
    }
}

fn comment_end(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        match bytes.get(at..at + 2)? {
            b"/*" => (at, depth) = (at + 2, depth + 1),
            b"*/" => (at, depth) = (at + 2, depth - 1),
            _ => at += 1,
        }
    }
    Some(at)
}
