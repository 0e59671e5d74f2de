//! Parses text into sqlparser's tree.
//!
//! Walking or dropping a tree recurses, so the tokens are checked against a depth limit before the
//! tree is built.

use sqlparser::ast::{self, ObjectNamePart};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer, Whitespace};

use crate::error::{Error, Result};
use crate::unsupported::explain_syntax_error;

/// The schema of every name that is not qualified.
pub(crate) const PUBLIC: &str = "public";

const MAX_BYTES: usize = 4 << 20;
const MAX_NESTING: usize = 200;
/// The most operators and keywords on one path through the tree. `1 + 1 + 1` makes a deep tree
/// without any nesting.
const MAX_DEPTH: usize = 1000;
/// PostgreSQL truncates longer identifiers.
const MAX_NAME_BYTES: usize = 63;

/// Parses one statement, with or without its semicolon. Names in the tree are folded already.
pub fn one(text: &str) -> Result<ast::Statement> {
    whole(text, |parser| Ok(parser.parse_statement()?))
        .map_err(|error| explain_syntax_error(text, false, error))
}

/// Parses `text` with `rule`. Only semicolons may follow what `rule` consumes.
pub(crate) fn whole<T>(text: &str, rule: impl FnOnce(&mut Parser) -> Result<T>) -> Result<T> {
    let tokens = tokens(text)?;
    check_depth(&tokens)?;
    refuse_isnull(&tokens)?;
    let mut parser = Parser::new(&PostgreSqlDialect {})
        .with_recursion_limit(2 * MAX_NESTING + 20)
        .with_tokens_with_locations(merge_lock_strengths(tokens));
    let statement = rule(&mut parser)?;
    while parser.consume_token(&Token::SemiColon) {}
    match parser.peek_token() {
        TokenWithSpan { token: Token::EOF, .. } => Ok(statement),
        TokenWithSpan { token, span } => {
            let message = format!("syntax error: expected the statement's end, found: {token}");
            Err(Error::refused(message).at_line(line(span)))
        }
    }
}

/// Copies a part of a tree. sqlparser's `clone` takes kilobytes of stack for each level, which is
/// more than a client has for the deepest tree, so it runs on a stack of its own.
pub(crate) fn copy<T: Clone>(tree: &T) -> T {
    stacker::grow(MAX_DEPTH * (32 << 10), || tree.clone())
}

/// An identifier as the catalog spells it: in lower case, unless it is quoted.
pub fn name(ident: &ast::Ident) -> String {
    let mut name = ident.value.clone();
    fold(&mut name, ident.quote_style);
    name
}

/// The catalog's name for a table or an index: `schema.name`, or `name` alone in schema `public`.
pub fn table_name(object: &ast::ObjectName) -> Result<String> {
    use ObjectNamePart::Identifier;
    let name = match &object.0[..] {
        [Identifier(table)] => undotted(table),
        [Identifier(schema), Identifier(table)] => undotted(schema).and_then(|schema| {
            if is_system_schema(&schema) {
                return Err(Error::unsupported(format_args!("the system's table {object}")));
            }
            Ok(qualify(&schema, &undotted(table)?))
        }),
        _ => Err(Error::unsupported(format_args!("a database's name, as in {object},"))),
    };
    name.map_err(|error| error.at_line(line_of_name(object)))
}

/// The name of a schema, table or index. It may hold no dot, which the catalog uses as a separator.
pub(crate) fn undotted(ident: &ast::Ident) -> Result<String> {
    if ident.value.contains('.') {
        return Err(Error::unsupported(format_args!("a dot within the name {ident}")));
    }
    Ok(name(ident))
}

pub(crate) fn is_system_schema(schema: &str) -> bool {
    schema.starts_with("pg_") || schema == "information_schema"
}

/// The catalog's name for the table or index `name` of `schema`.
pub(crate) fn qualify(schema: &str, name: &str) -> String {
    if schema == PUBLIC { name.into() } else { format!("{schema}.{name}") }
}

/// Splits a name of the catalog into its schema and the name within that schema.
pub(crate) fn split_name(name: &str) -> (&str, &str) {
    name.split_once('.').unwrap_or((PUBLIC, name))
}

/// The line on which `span` starts, or 0 if it is not known.
pub fn line(span: Span) -> u32 {
    u32::try_from(span.start.line).unwrap_or(0)
}

pub(crate) fn line_of_name(object: &ast::ObjectName) -> u32 {
    object.0.first().and_then(ObjectNamePart::as_ident).map_or(0, |ident| line(ident.span))
}

/// Tokenizes `text`, folding the case of names and replacing comments with spaces.
pub(crate) fn tokens(text: &str) -> Result<Vec<TokenWithSpan>> {
    if text.len() > MAX_BYTES {
        return Err(Error::refused("a statement may have at most 4 MiB"));
    }
    let mut tokens =
        Tokenizer::new(&PostgreSqlDialect {}, text).tokenize_with_location().map_err(|error| {
            Error::refused(format_args!("syntax error: {}", error.message))
                .at_line(line(Span::new(error.location, error.location)))
        })?;
    for TokenWithSpan { token, .. } in &mut tokens {
        match token {
            Token::Word(word) => fold(&mut word.value, word.quote_style),
            Token::Whitespace(space) => *space = Whitespace::Space,
            _ => {}
        }
    }
    Ok(tokens)
}

fn fold(name: &mut String, quote: Option<char>) {
    if quote.is_none() {
        name.make_ascii_lowercase();
    }
    while name.len() > MAX_NAME_BYTES {
        name.pop();
    }
}

pub(crate) fn keyword(token: &Token) -> Keyword {
    match token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// Refuses the operator `ISNULL`, which sqlparser would read as a column's alias.
fn refuse_isnull(tokens: &[TokenWithSpan]) -> Result<()> {
    let is_isnull = |it: &&TokenWithSpan| match &it.token {
        Token::Word(word) => word.quote_style.is_none() && word.value == "isnull",
        _ => false,
    };
    let found = tokens.iter().find(is_isnull);
    found.map_or(Ok(()), |it| Err(Error::unsupported("ISNULL").at_line(line(it.span))))
}

/// Rewrites `FOR NO KEY UPDATE` as `FOR UPDATE`, and `FOR KEY SHARE` as `FOR SHARE`. sqlparser
/// lacks the longer forms, so a query's lock mode is read from its original tokens.
fn merge_lock_strengths(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    use Keyword::{FOR, KEY, NO, SHARE, UPDATE};
    let (places, words): (Vec<_>, Vec<_>) = (tokens.iter().enumerate())
        .filter(|(_, token)| !matches!(token.token, Token::Whitespace(_)))
        .map(|(place, token)| (place, keyword(&token.token)))
        .unzip();
    for start in 0..words.len() {
        let extra = match words[start..] {
            [FOR, NO, KEY, UPDATE, ..] => 2,
            [FOR, KEY, SHARE, ..] => 1,
            _ => continue,
        };
        for &place in &places[start + 1..=start + extra] {
            tokens[place].token = Token::Whitespace(Whitespace::Space);
        }
    }
    tokens
}

/// An upper bound on the depth of the tree for one list in brackets, or for the whole statement.
#[derive(Default)]
struct BracketDepth {
    /// The operators in the current item, which began at the last comma.
    operators: usize,
    /// The depth of the deepest brackets within the current item.
    inner: usize,
    /// The depth of the deepest earlier item.
    earlier: usize,
    /// `UNION` and the other set operators, which deepen the tree across commas.
    set_operators: usize,
}

impl BracketDepth {
    fn end_item(&mut self) {
        self.earlier = self.earlier.max(self.operators + self.inner);
        (self.operators, self.inner) = (0, 0);
    }

    fn depth(&self) -> usize {
        self.set_operators + self.earlier.max(self.operators + self.inner)
    }
}

fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    use Keyword::{EXCEPT, INTERSECT, MINUS, NoKeyword, UNION};
    let (mut group, mut outer) = (BracketDepth::default(), Vec::new());
    let mut follows_join = false;
    for TokenWithSpan { token, span } in tokens {
        match token {
            Token::Whitespace(_) => continue,
            // A table's name after `JOIN` ends the previous join's condition, as a comma would.
            Token::Word(word) if follows_join && word.keyword == NoKeyword => group.end_item(),
            Token::Number(..) | Token::Placeholder(_) => {}
            Token::SingleQuotedString(_) => {}
            Token::Word(word) if word.keyword == NoKeyword => {}
            Token::LParen | Token::LBracket | Token::LBrace => {
                group.operators += 1;
                outer.push(std::mem::take(&mut group));
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                if let Some(parent) = outer.pop() {
                    group = BracketDepth { inner: parent.inner.max(group.depth()), ..parent };
                }
            }
            Token::Comma => group.end_item(),
            _ if matches!(keyword(token), UNION | EXCEPT | INTERSECT | MINUS) => {
                group.set_operators += 1;
            }
            _ => group.operators += 1,
        }
        follows_join = keyword(token) == Keyword::JOIN;
        if outer.len() > MAX_NESTING {
            return Err(too_nested().at_line(line(*span)));
        }
        if group.depth() > MAX_DEPTH {
            let message = format!("an expression may chain at most {MAX_DEPTH} operators");
            return Err(Error::refused(message).at_line(line(*span)));
        }
    }
    Ok(())
}

fn too_nested() -> Error {
    Error::refused(format_args!("a statement may be nested at most {MAX_NESTING} deep"))
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        syntax_error(error)
    }
}

/// Converts sqlparser's error, which gives the position only at the end of its message.
fn syntax_error(error: ParserError) -> Error {
    let (ParserError::TokenizerError(message) | ParserError::ParserError(message)) = error else {
        return too_nested();
    };
    let (message, place) = message.rsplit_once(" at Line: ").unwrap_or((&message, ""));
    let line = place.split(',').next().and_then(|line| line.parse().ok());
    Error::refused(format_args!("syntax error: {}", message.replacen("Expected:", "expected", 1)))
        .at_line(line.unwrap_or(0))
}
