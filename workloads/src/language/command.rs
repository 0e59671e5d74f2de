//! The commands of a script, and the syntax of those that begin with a backslash.

use std::time::Duration;

use latchlab_sql::{Error, Result};

use super::expression::Expression;
use super::template::Template;
use super::variables::{Name, Names, is_name};

#[derive(Debug)]
pub(super) struct Command {
    pub line: u32,
    /// The command as it was written, joined onto one line.
    pub text: String,
    pub action: CommandAction,
}

#[derive(Debug)]
pub(super) enum CommandAction {
    /// One statement, or several joined by `\;`.
    Sql(Vec<Template>, Option<Capture>),
    Set(Name, Expression),
    /// `\sleep`: the count, and the unit that it counts.
    Sleep(Expression, Duration),
    /// `\if`, `\elif` or `\else`. `next` is the position of the following `\elif`, `\else` or
    /// `\endif`.
    Branch {
        is_first: bool,
        condition: Option<Expression>,
        next: usize,
    },
    EndIf,
}

/// `\gset` or `\aset`.
#[derive(Debug)]
pub(super) struct Capture {
    pub prefix: String,
    /// True for `\aset`, which stores the last row of every statement. `\gset` stores the only row
    /// of the last statement.
    pub is_all: bool,
}

pub(super) enum MetaCommand {
    Action(CommandAction),
    /// `\gset` or `\aset`, which attaches to the SQL command before it.
    Capture(Capture),
}

impl MetaCommand {
    /// Parses what follows a backslash.
    ///
    /// Follows pgbench's `process_backslash_command` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "process_backslash_command")]
    pub fn parse(text: &str, names: &mut Names) -> Result<Self> {
        let (word, rest) = first_word(text);
        let arguments: Vec<_> = rest.split_whitespace().collect();
        let branch = |is_first, condition| CommandAction::Branch { is_first, condition, next: 0 };
        let command = word.to_ascii_lowercase();
        Ok(Self::Action(match (command.as_str(), arguments.as_slice()) {
            ("set", [_, _, ..]) => {
                let (name, expression) = first_word(rest);
                CommandAction::Set(target(name, names)?, Expression::parse(expression, names)?)
            }
            ("set", _) => return Err(usage("set NAME EXPRESSION")),
            ("setrandom", _) => set_random(&arguments, names)?,
            ("sleep", _) => sleep(&arguments, names)?,
            ("if" | "elif", _) => branch(command == "if", Some(Expression::parse(rest, names)?)),
            ("else", []) => branch(false, None),
            ("endif", []) => CommandAction::EndIf,
            ("else" | "endif", _) => {
                return Err(Error::refused(format_args!("\\{command} takes no argument")));
            }
            ("gset" | "aset", [] | [_]) if rest.is_empty() || is_name(rest) => {
                return Ok(Self::Capture(Capture {
                    prefix: rest.into(),
                    is_all: command == "aset",
                }));
            }
            ("gset" | "aset", _) => return Err(usage(&format!("{command} [PREFIX]"))),
            ("shell" | "setshell" | "startpipeline" | "syncpipeline" | "endpipeline", _) => {
                return Err(Error::unsupported(format_args!("\\{command}")));
            }
            _ => return Err(Error::refused(format_args!("there is no command \\{word:.40}"))),
        }))
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim())
}

fn usage(form: &str) -> Error {
    Error::refused(format_args!("syntax error: write \\{form}"))
}

fn target(name: &str, names: &mut Names) -> Result<Name> {
    if !is_name(name) {
        return Err(Error::refused(format_args!("\"{name:.40}\" cannot be a variable's name")));
    }
    Ok(names.intern(name))
}

/// Whether `text` is a number or a variable, the only operands that `\setrandom` takes.
fn is_operand(text: &str) -> bool {
    text.strip_prefix(':').map_or_else(|| text.parse::<f64>().is_ok(), is_name)
}

/// Translates `\setrandom`, which pgbench had before 9.6, into a `\set`.
fn set_random(arguments: &[&str], names: &mut Names) -> Result<CommandAction> {
    let usage = || usage("setrandom NAME MIN MAX [uniform | exponential P | gaussian P]");
    let [name, low, high, distribution @ ..] = arguments else { return Err(usage()) };
    let kind = distribution.first().map_or("uniform".into(), |kind| kind.to_ascii_lowercase());
    let call = match (kind.as_str(), distribution) {
        _ if !is_operand(low) || !is_operand(high) => return Err(usage()),
        ("uniform", [] | [_]) => format!("random({low}, {high})"),
        ("exponential" | "gaussian", [_, parameter]) if is_operand(parameter) => {
            format!("random_{kind}({low}, {high}, {parameter})")
        }
        _ => return Err(usage()),
    };
    Ok(CommandAction::Set(target(name, names)?, Expression::parse(&call, names)?))
}

fn sleep(arguments: &[&str], names: &mut Names) -> Result<CommandAction> {
    let usage = || usage("sleep INTEGER|:VARIABLE [us | ms | s]");
    let (count, unit) = match *arguments {
        [count, unit] => (count, unit),
        [count] if count.starts_with(':') => (count, ""),
        [joined] => joined.split_at(joined.find(char::is_alphabetic).unwrap_or(joined.len())),
        _ => return Err(usage()),
    };
    let unit = match unit.to_ascii_lowercase().as_str() {
        "us" => Duration::from_micros(1),
        "ms" => Duration::from_millis(1),
        "s" | "" => Duration::from_secs(1),
        _ => return Err(usage()),
    };
    if !count.strip_prefix(':').map_or_else(|| count.parse::<u32>().is_ok(), is_name) {
        return Err(usage());
    }
    Ok(CommandAction::Sleep(Expression::parse(count, names)?, unit))
}
