//! Takes a refused `CREATE TABLE` apart, to find every unsupported column and constraint in it.

use latchlab_engine::Database;

use super::rehearse_ddl;
use crate::Error;
use crate::ddl::TableAs;
use crate::source::{Lexer, Token};

/// The first words of a table constraint.
const CONSTRAINTS: [&str; 6] = ["check", "constraint", "exclude", "foreign", "primary", "unique"];
/// The widest table that is taken apart. The work grows with the square of the width.
const MAX_ELEMENTS: usize = 200;

/// A `CREATE TABLE` with a list of columns and constraints.
struct Definition<'a> {
    name: &'a str,
    /// The tokens of each column or constraint. None is empty.
    elements: Vec<Vec<Token<'a>>>,
    /// The clauses after the list.
    tail: &'a str,
}

impl<'a> Definition<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let mut tokens = Lexer::new(text).filter(|token| !token.is_blank());
        let head: Vec<_> = tokens.by_ref().take_while(|token| token.text != "(").collect();
        let position = |word| head.iter().position(|token| token.text.eq_ignore_ascii_case(word));
        if position("create") != Some(0)
            || position("of").is_some()
            || TableAs::query_in(text).is_some()
        {
            return None;
        }
        let name = &head[position("table")?.max(position("exists").unwrap_or(0)) + 1..];
        let name = span(text, name)?;
        let (mut elements, mut element, mut depth) = (Vec::new(), Vec::new(), 0);
        for token in tokens {
            if depth > 0 || !matches!(token.text, "," | ")") {
                depth += i32::from(matches!(token.text, "(" | "["));
                depth -= i32::from(matches!(token.text, ")" | "]"));
                element.push(token);
                continue;
            }
            if element.is_empty() || elements.len() == MAX_ELEMENTS {
                return None;
            }
            elements.push(std::mem::take(&mut element));
            if token.text == ")" {
                return Some(Self { name, elements, tail: &text[token.start + 1..] });
            }
        }
        None
    }
}

/// The part of `text` from the first of `tokens` to the last.
fn span<'a>(text: &'a str, tokens: &[Token<'_>]) -> Option<&'a str> {
    let last = tokens.last()?;
    Some(&text[tokens[0].start..last.start + last.text.len()])
}

fn is_constraint(element: &[Token<'_>]) -> bool {
    CONSTRAINTS.iter().any(|word| element[0].text.eq_ignore_ascii_case(word))
}

/// If `text` is a `CREATE TABLE`, tries its columns and constraints one by one, and returns their
/// errors. Leaves a table with the accepted parts in `twin`, so that the statements that use the
/// table can be compiled.
pub(super) fn create_in_part(twin: &mut Database, text: &str) -> Vec<Error> {
    let Some(Definition { name, mut elements, tail }) = Definition::parse(text) else {
        return Vec::new();
    };
    let create = |twin: &mut Database, parts: &[String], tail: &str| {
        rehearse_ddl(twin, &format!("DROP TABLE IF EXISTS {name}"))?;
        rehearse_ddl(twin, &format!("CREATE TABLE {name} ({}) {tail}", parts.join(", ")))
    };
    elements.sort_by_key(|element| is_constraint(element));
    let (mut accepted, mut errors) = (Vec::new(), Vec::new());
    for element in &elements {
        let mut attempts = Vec::from_iter(span(text, element).map(String::from));
        if !is_constraint(element) {
            // A refused column stays without its constraints, or else as an integer, which can be
            // a key and so causes no further refusal.
            attempts.extend(element.get(..2).and_then(|bare| span(text, bare)).map(String::from));
            attempts.push(format!("{} bigint", element[0].text));
        }
        for (number, attempt) in attempts.into_iter().enumerate() {
            accepted.push(attempt);
            let Err(error) = create(twin, &accepted, "") else { break };
            accepted.pop();
            if number == 0 && error.is_unsupported() {
                errors.push(error.moved_to_line(element[0].line));
            }
        }
    }
    if let Err(error) = create(twin, &accepted, tail) {
        if !accepted.is_empty() {
            let last_line = text[..text.len() - tail.trim_start().len()].split('\n').count();
            errors.push(error.moved_to_line(last_line as u32));
        }
        // If this fails too, the statements that use the table are checked only for their clauses.
        let _ = create(twin, &accepted, "");
    }
    errors
}
