//! pgbench's script language. A given seed draws the same numbers as in pgbench.
//!
//! A [`Program`] is a parsed file, which clients share. An [`Interpreter`] holds one client's
//! variables and compiled statements. Executing a script that uses only integers allocates nothing.

mod command;
mod compiled;
mod executor;
mod expression;
mod interpreter;
mod link;
mod program;
mod reach;
mod reader;
mod rehearsal;
mod scalar;
mod shortcut;
mod template;
#[cfg(test)]
mod tests;
mod variables;

use latchlab_sql::Error;

pub(crate) use executor::ScriptResult;
pub(crate) use interpreter::{ClientStart, CommandStats, Interpreter};
pub(crate) use program::Program;

/// How deep an expression or `\if` may be.
const MAX_NESTING: usize = 200;

fn too_deep() -> Error {
    Error::refused(format_args!("nested deeper than the limit of {MAX_NESTING}"))
}

/// Prefixes `error` with its file and line, for a command that begins at `line` of `file`.
#[cold]
fn locate(error: Error, file: &str, line: u32) -> Error {
    let line = line + error.line().map_or(0, |within| within - 1);
    error.within(format_args!("{file}:{line}"))
}
