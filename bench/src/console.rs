//! The standard streams. Results go to standard output and all else to standard error; unlike
//! `println!`, nothing here panics when a stream is closed.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use latchlab_workloads::Warning;
use serde::Serialize;

use crate::exit::Failure;

/// The version of the JSON format. It rises only when a field changes its meaning.
pub const JSON_FORMAT: u32 = 1;
/// The commit that this program was built from, if the build could tell.
pub const COMMIT: Option<&str> = option_env!("LATCHLAB_COMMIT");
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Prints a result. It is no failure if the reader has closed the pipe, as `head` does.
pub fn result(text: impl Display) -> Result<(), Failure> {
    part_of_result(text).map(drop)
}

/// As [`result`], and returns whether anyone still reads.
pub fn part_of_result(text: impl Display) -> Result<bool, Failure> {
    let mut output = io::stdout().lock();
    match output.write_all(text.to_string().as_bytes()).and_then(|()| output.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(unwritten(cause)),
        written => Ok(written.is_ok()),
    }
}

/// Prints a result as one object.
pub fn json(fields: impl Serialize) -> Result<(), Failure> {
    result(json_text(fields)?)
}

/// Returns the text that [`json`] prints.
pub fn json_text(fields: impl Serialize) -> Result<String, Failure> {
    Ok(serde_json::to_string_pretty(&versioned(fields)).map_err(unwritten)? + "\n")
}

/// Puts the format's number and the program's version before an object's fields.
pub fn versioned(fields: impl Serialize) -> impl Serialize {
    #[derive(Serialize)]
    struct Versioned<T> {
        format: u32,
        version: &'static str,
        #[serde(flatten)]
        fields: T,
    }
    Versioned { format: JSON_FORMAT, version: VERSION, fields }
}

fn unwritten(cause: impl Display) -> Failure {
    Failure::failed(format!("cannot write the result: {cause}"))
}

pub fn warning(warning: &Warning) {
    note(format_args!("warning: {} [{}]", warning.message, warning.code));
}

/// Prints a line of progress, a warning or an error.
pub fn note(line: impl Display) {
    // There is nowhere left to report this failure.
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}
