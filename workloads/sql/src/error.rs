//! Why a statement was refused, or failed.

use std::fmt;

use latchlab_engine::ErrorKind;

/// The result of compiling or running SQL.
pub type Result<T, E = Error> = std::result::Result<T, E>;

const UNSUPPORTED: &str = " is not supported";

/// When an error was found, which decides what the caller does about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Before running: the text is wrong, or is not supported.
    Refused,
    /// While running, as when an integer overflows.
    Failed,
    /// While running, reported by the engine.
    Engine(ErrorKind),
}

/// An error from compiling or running SQL. Its contents are boxed, so that a `Result` stays small.
#[derive(Debug)]
pub struct Error(Box<(Fault, String, Option<u32>)>);

impl Error {
    #[cold]
    fn new(fault: Fault, message: impl fmt::Display) -> Self {
        Self(Box::new((fault, message.to_string(), None)))
    }

    /// An error in the text.
    pub fn refused(message: impl fmt::Display) -> Self {
        Self::new(Fault::Refused, message)
    }

    /// A construct that PostgreSQL has, and latchlab does not.
    pub fn unsupported(construct: impl fmt::Display) -> Self {
        Self::refused(format_args!("{construct}{UNSUPPORTED}"))
    }

    /// An error while running.
    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(Fault::Failed, message)
    }

    /// Names the line of the text, counted from 1, unless one is named already.
    #[must_use]
    pub fn at_line(mut self, line: u32) -> Self {
        self.0.2 = self.0.2.or(Some(line).filter(|&line| line > 0));
        self
    }

    /// Names the line of the text, in place of any that is named already.
    pub(crate) fn moved_to_line(mut self, line: u32) -> Self {
        self.0.2 = Some(line);
        self
    }

    /// Puts a place, such as a file and its line, before the message.
    #[must_use]
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self::new(self.fault(), format_args!("{place}: {self}"))
    }

    /// Whether the error was found before running, or while running.
    pub fn fault(&self) -> Fault {
        self.0.0
    }

    /// Whether the error was made by [`unsupported`](Self::unsupported), or is the engine's refusal
    /// in the same words.
    pub fn is_unsupported(&self) -> bool {
        matches!(self.fault(), Fault::Refused | Fault::Engine(ErrorKind::Invalid))
            && self.0.1.ends_with(UNSUPPORTED)
    }

    /// The line of the text, if it is known.
    pub fn line(&self) -> Option<u32> {
        self.0.2
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

impl From<latchlab_engine::Error> for Error {
    fn from(error: latchlab_engine::Error) -> Self {
        Self::new(Fault::Engine(error.kind()), error)
    }
}

/// Lets the closures that the engine calls return SQL errors.
impl From<Error> for latchlab_engine::Error {
    fn from(error: Error) -> Self {
        let kind = match error.fault() {
            Fault::Refused => ErrorKind::Invalid,
            Fault::Failed => ErrorKind::Constraint,
            Fault::Engine(kind) => kind,
        };
        Self::new(kind, error)
    }
}
