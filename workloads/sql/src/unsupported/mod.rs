//! Finds the valid PostgreSQL that latchlab lacks, so that one refusal can list all of it.
//!
//! The compiler decides what is supported: each statement is compiled against empty tables, and its
//! refusal is collected. Any other error is dropped here, because it may only follow from an earlier
//! refusal, as an unknown table does. A real mistake is reported when its file is prepared to run.

mod table;
mod words;

use latchlab_engine::Database;

pub(crate) use self::words::explain_syntax_error;
use crate::ddl::{self, Ddl};
use crate::{Error, Prepared, Result};

/// The unsupported constructs that have been found in some files.
#[derive(Clone, Debug, Default)]
pub struct Unsupported(Vec<Finding>);

#[derive(Clone, Debug, PartialEq)]
struct Finding {
    file: String,
    line: u32,
    message: String,
}

impl Unsupported {
    /// Records `error` if it is about an unsupported construct. The error's own line counts from
    /// `first_line`.
    pub fn note(&mut self, file: &str, first_line: u32, error: &Error) {
        if error.is_unsupported() {
            let line = first_line + error.line().unwrap_or(1) - 1;
            self.0.push(Finding { file: file.into(), line, message: error.to_string() });
        }
    }

    /// Records the `error` that the statement `text` gave, and also the statement's other
    /// unsupported clauses, since the compiler stops at its first error.
    pub fn note_statement(&mut self, file: &str, first_line: u32, text: &str, error: &Error) {
        self.note(file, first_line, error);
        let reported = if error.is_unsupported() { error.to_string() } else { String::new() };
        for (clause, line) in words::unsupported_clauses(text) {
            if !reported.contains(clause) {
                self.note(file, first_line, &Error::unsupported(clause).at_line(line));
            }
        }
    }

    /// Adds the findings of `other`, apart from those whose message is recorded for the same file.
    pub fn extend(&mut self, other: &Self) {
        let is_new = |new: &&Finding| {
            self.0.iter().all(|old| old.file != new.file || old.message != new.message)
        };
        let new: Vec<_> = other.0.iter().filter(is_new).cloned().collect();
        self.0.extend(new);
    }

    /// Whether nothing has been found.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Fails if anything has been found, with a line for each finding, in the order of the files.
    pub fn refuse(&self) -> Result<()> {
        let mut findings: Vec<_> = self.0.iter().collect();
        findings.sort_by_cached_key(|finding| {
            let file = self.0.iter().position(|first| first.file == finding.file);
            (file, finding.line, finding.message.clone())
        });
        findings.dedup();
        let show = |Finding { file, line, message }: &Finding| format!("{file}:{line}: {message}");
        let lines: Vec<_> = findings.into_iter().map(show).collect();
        match &lines[..] {
            [] => Ok(()),
            [only] => Err(Error::refused(only)),
            _ => Err(Error::refused(format_args!(
                "{} constructs are not supported:\n  {}",
                lines.len(),
                lines.join("\n  ")
            ))),
        }
    }

    /// Tries one statement of a setup file on `twin`, whose tables are empty. DDL changes the twin,
    /// and any other statement is only compiled.
    pub(crate) fn rehearse(&mut self, twin: &mut Database, file: &str, line: u32, text: &str) {
        let verb = words::first(text);
        if !matches!(ddl::is_harmless_setting(&verb, text), Ok(false)) {
            // Parsing the file has already reported a setting that is refused.
            return;
        }
        if !Ddl::VERBS.contains(&verb.as_str()) {
            if let Err(error) = Prepared::new(twin, text) {
                self.note_statement(file, line, text, &error);
            }
        } else if let Err(error) = rehearse_ddl(twin, text) {
            let mut errors = table::create_in_part(twin, text);
            if errors.iter().all(|other| other.to_string() != error.to_string()) {
                errors.push(error);
            }
            errors.iter().for_each(|error| self.note(file, line, error));
        }
    }
}

fn rehearse_ddl(twin: &mut Database, text: &str) -> Result<()> {
    Ddl::parse(text).map_err(|error| explain_syntax_error(text, true, error))?.run(twin, None)
}
