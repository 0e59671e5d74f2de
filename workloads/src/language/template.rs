//! A statement with variables in it. A variable becomes a parameter where SQL allows one, and is
//! otherwise substituted into the text.

use std::fmt::Write;

use latchlab_sql::source::{Kind, Token};
use latchlab_sql::{Error, Result, Value, parse};

use super::variables::{Frame, Name, Names, is_name, name_length};

/// The keywords that are followed by a name, where a parameter is not allowed.
const BEFORE_NAME: [&str; 12] = [
    "as",
    "by",
    "copy",
    "into",
    "join",
    "of",
    "only",
    "release",
    "savepoint",
    "set",
    "to",
    "update",
];

/// The keywords that end the list of tables after `FROM`.
const AFTER_TABLES: [&str; 7] = ["for", "group", "limit", "order", "returning", "select", "where"];

/// The words after which a string is a plain value, rather than the rest of `TIMESTAMP '...'`.
const BEFORE_VALUE: [&str; 9] =
    ["and", "between", "else", "or", "returning", "select", "then", "when", "where"];

/// The first words of the statements that write nothing, unless they lock rows.
const READING: [&str; 9] =
    ["abort", "begin", "commit", "end", "release", "rollback", "savepoint", "select", "start"];

pub(super) fn is_one_of(token: &Token<'_>, words: &[&str]) -> bool {
    words.iter().any(|word| token.text.eq_ignore_ascii_case(word))
}

/// Whether `token` can begin a statement that scripts may run.
pub(super) fn begins_statement(token: &Token<'_>) -> bool {
    is_one_of(token, &READING) || is_one_of(token, &["copy", "delete", "insert", "update"])
}

/// Text with holes for the values of variables.
#[derive(Debug, Default)]
pub(super) struct TextWithHoles {
    fixed: String,
    holes: Vec<Hole>,
}

#[derive(Debug)]
struct Hole {
    offset: usize,
    name: Name,
    /// Whether the hole is inside quotes, where an undefined `:name` is left as it is.
    is_quoted: bool,
    /// The placeholder that fills the hole while the syntax is checked.
    sample: &'static str,
}

impl TextWithHoles {
    fn push_hole(&mut self, name: Name, is_quoted: bool, sample: &'static str) {
        self.holes.push(Hole { offset: self.fixed.len(), name, is_quoted, sample });
    }

    /// Appends quoted text with a hole for each variable, since pgbench substitutes inside quotes
    /// too.
    fn push_quoted(&mut self, mut text: &str, names: &mut Names) {
        while let Some(colon) = text.find(':') {
            let after = text[colon..].trim_start_matches(':');
            let (name, rest) = after.split_at(name_length(after));
            if is_name(name) && text.len() - after.len() == colon + 1 {
                self.fixed += &text[..colon];
                self.push_hole(names.intern(name), true, "x");
            } else {
                self.fixed += &text[..text.len() - rest.len()];
            }
            text = rest;
        }
        self.fixed += text;
    }

    pub fn variables(&self) -> impl Iterator<Item = Name> {
        self.holes.iter().map(|hole| hole.name)
    }

    #[inline]
    pub fn is_fixed(&self) -> bool {
        self.holes.is_empty()
    }

    /// Overwrites `text` with this text, filling each hole with its variable's value.
    ///
    /// Follows pgbench's `assignVariables` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "assignVariables")]
    pub fn render(&self, frame: Frame<'_>, text: &mut String) -> Result<()> {
        let is_missing = |hole: &&Hole| !hole.is_quoted && !frame.get(hole.name).is_set();
        if let Some(hole) = self.holes.iter().find(is_missing) {
            return Err(frame.unset(hole.name));
        }
        self.fill(text, |hole, text| frame.write(hole.name, text));
        Ok(())
    }

    /// This text with a guess in each hole, which `write` appends. A hole for a whole string keeps
    /// its sample.
    pub fn guess(&self, write: impl Fn(Name, &mut String)) -> String {
        let mut text = String::new();
        self.fill(&mut text, |hole, text| match hole.sample.starts_with('\'') {
            true => *text += hole.sample,
            false => write(hole.name, text),
        });
        text
    }

    fn fill(&self, text: &mut String, write: impl Fn(&Hole, &mut String)) {
        text.clear();
        let mut done = 0;
        for hole in &self.holes {
            *text += &self.fixed[done..hole.offset];
            write(hole, text);
            done = hole.offset;
        }
        *text += &self.fixed[done..];
    }
}

#[derive(Debug)]
enum Parameter {
    Variable(Name),
    /// A string such as `'user :id'`, which would otherwise be compiled for every value.
    String(TextWithHoles),
}

#[derive(Debug, Default)]
pub(super) struct Template {
    pub line: u32,
    /// The statement's text, with `$n` for each parameter. It keeps the file's line ends.
    pub text: TextWithHoles,
    parameters: Vec<Parameter>,
    /// The variables that must be defined, each with its line.
    pub required: Vec<(Name, u32)>,
    pub is_begin: bool,
    pub may_write: bool,
}

impl Template {
    /// Checks the syntax of `tokens`, the first of which is not blank. Errors have the file's line.
    ///
    /// Follows pgbench's `parseQuery` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "parseQuery")]
    pub fn parse(tokens: &[Token<'_>], names: &mut Names) -> Result<Self> {
        let first = &tokens[0];
        let mut template = Self {
            line: first.line,
            is_begin: is_one_of(first, &["begin", "start"]),
            may_write: !is_one_of(first, &READING)
                || tokens.iter().any(|token| is_one_of(token, &["for", "txid_current"])),
            ..Self::default()
        };
        let is_copy = is_one_of(first, &["copy"]);
        let (mut previous, mut name_is_next) = (first, false);
        // Whether a list of tables is being read, here and outside each open parenthesis.
        let (mut in_tables, mut outer) = (false, Vec::new());
        for (place, token) in tokens.iter().enumerate() {
            match token.kind {
                Kind::Variable => {
                    let name = names.intern(&token.text[1..]);
                    template.required.push((name, token.line));
                    let before = place.checked_sub(1).map(|before| &tokens[before]);
                    if before.is_some_and(is_part_of_name) {
                        template.text.push_hole(name, false, "0");
                    } else if is_copy && is_one_of(previous, &["from", "delimiter", "null"]) {
                        template.text.push_hole(name, false, "'x'");
                    } else if name_is_next
                        || is_copy
                        || tokens.get(place + 1).is_some_and(is_part_of_name)
                    {
                        template.text.push_hole(name, false, "x");
                    } else {
                        template.push_parameter(Parameter::Variable(name));
                    }
                }
                Kind::Quoted => {
                    let is_value =
                        previous.kind == Kind::Symbol || is_one_of(previous, &BEFORE_VALUE);
                    template.push_quoted(token.text, is_value && !is_copy, names);
                }
                Kind::Symbol if token.text == "$" && !is_one_of(first, &["prepare"]) => {
                    return Err(Error::unsupported("a parameter such as $1").at_line(token.line));
                }
                _ => template.text.fixed += token.text,
            }
            if !token.is_blank() {
                let is_from = is_one_of(token, &["from"]) && !is_one_of(previous, &["distinct"]);
                match token.text {
                    "(" => outer.push(std::mem::take(&mut in_tables)),
                    ")" => in_tables = outer.pop().unwrap_or(false),
                    _ => in_tables = is_from || in_tables && !is_one_of(token, &AFTER_TABLES),
                }
                name_is_next =
                    is_from || in_tables && token.text == "," || is_one_of(token, &BEFORE_NAME);
                previous = token;
            }
        }
        let mut sample = String::new();
        template.text.fill(&mut sample, |hole, text| *text += hole.sample);
        match parse::one(&sample) {
            Ok(_) => Ok(template),
            Err(error) => {
                Err(Error::refused(&error).at_line(first.line + error.line().unwrap_or(1) - 1))
            }
        }
    }

    fn push_parameter(&mut self, parameter: Parameter) {
        self.parameters.push(parameter);
        write!(self.text.fixed, "${}", self.parameters.len()).expect("a string takes any text");
    }

    fn push_quoted(&mut self, quoted: &str, is_value: bool, names: &mut Names) {
        if is_value && quoted.starts_with('\'') && !quoted.contains('\n') {
            let mut string = TextWithHoles::default();
            string.push_quoted(&quoted[1..quoted.len() - 1].replace("''", "'"), names);
            if !string.is_fixed() {
                return self.push_parameter(Parameter::String(string));
            }
        }
        self.text.push_quoted(quoted, names);
    }

    /// Overwrites `values` with the parameters' values. `scratch` is a reusable buffer for text.
    ///
    /// Follows pgbench's `getQueryParams` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "getQueryParams")]
    #[inline]
    pub fn bind(
        &self,
        frame: Frame<'_>,
        values: &mut Vec<Value>,
        scratch: &mut String,
    ) -> Result<()> {
        values.resize_with(self.parameters.len(), || Value::Null);
        for (parameter, value) in self.parameters.iter().zip(values) {
            match parameter {
                Parameter::Variable(name) => match frame.get(*name).as_int() {
                    Some(whole) => value.set_int(whole),
                    None => *value = frame.bound(*name)?,
                },
                Parameter::String(string) => {
                    string.render(frame, scratch)?;
                    *value = Value::unknown(scratch);
                }
            }
        }
        Ok(())
    }

    /// The variable of each parameter, or `None` if any parameter is a string with variables in it.
    pub fn bound_variables(&self) -> Option<Vec<Name>> {
        let variable = |parameter: &Parameter| match parameter {
            Parameter::Variable(name) => Some(*name),
            Parameter::String(_) => None,
        };
        self.parameters.iter().map(variable).collect()
    }

    /// Whether the statement could return a column called `column`, judging by its text alone.
    pub fn may_return(&self, column: &str) -> bool {
        let text = self.text.fixed.to_lowercase();
        text.contains('*') || text.contains(&column.to_lowercase())
    }
}

/// Whether `token` and a variable directly beside it form one name, as in `t_:client_id`.
fn is_part_of_name(token: &Token<'_>) -> bool {
    matches!(token.kind, Kind::Word | Kind::Variable) || token.text == "."
}
