//! pgbench's script language. The same seed draws the same numbers as there.
//!
//! A [`Program`] is a parsed file, which clients share. An [`Interpreter`] is one client: its
//! variables, and its compiled statements. Once through a script over integers allocates nothing.

mod command;
mod compiled;
mod executor;
mod expression;
mod interpreter;
mod link;
mod program;
mod reach;
mod reader;
mod scalar;
mod shortcut;
mod template;
#[cfg(test)]
mod tests;
mod variables;

use latchlab_sql::Error;

pub(crate) use executor::Ran;
pub(crate) use interpreter::{Figures, Interpreter, Start};
pub(crate) use program::Program;

/// How deep an expression or `\if` may be.
const MAX_NESTING: usize = 200;

fn too_deep() -> Error {
    Error::refused(format_args!("nested deeper than the limit of {MAX_NESTING}"))
}

/// Names the place of an error in a text that begins at `line` of `file`.
#[cold]
fn locate(error: Error, file: &str, line: u32) -> Error {
    let line = line + error.line().map_or(0, |within| within - 1);
    error.within(format_args!("{file}:{line}"))
}
