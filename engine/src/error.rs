//! The engine's one error type.

use std::{fmt, io};

/// The result of anything that can fail in the engine.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, broadly: enough to choose between retrying, correcting and giving up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting, name or request is wrong. Nothing was changed.
    Invalid,
    /// A value does not fit its column or table.
    Constraint,
    /// Memory, buffers, lock slots or connections ran out.
    Resources,
    /// The operating system refused a file operation.
    Io,
    /// Stored data is damaged.
    Corrupt,
    /// A wait was ended by [`Database::interrupt`](crate::Database::interrupt).
    Interrupted,
    /// The transaction was chosen to break a deadlock, and may be retried.
    Deadlock,
    /// A repeatable-read transaction met a row that had changed since its snapshot. The transaction
    /// may be retried.
    Serialization,
    /// Rows that the snapshot needs may have been pruned, under `old_snapshot_threshold`.
    SnapshotTooOld,
    /// Another transaction holds a row's lock, and the caller asked not to wait.
    Busy,
}

/// An error with a message for people. The contents are boxed, so that a `Result` fits in
/// registers.
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    /// Creates an error. A caller can return one from a statement's closure to end the statement.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Box::new((kind, message.to_string())))
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn corrupt(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Corrupt, message)
    }

    pub(crate) fn io(action: impl fmt::Display, cause: io::Error) -> Self {
        Self::new(ErrorKind::Io, format_args!("cannot {action}: {cause}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

/// Builds the error for an unknown name. The message suggests the most similar known name, or lists
/// the known names if none is similar and they are few.
#[doc(hidden)]
pub fn unknown_name<'a>(
    what: &str,
    given: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Error {
    const NEAR: f64 = 0.5;
    const LONGEST_LIST: usize = 12;
    let known: Vec<&str> = known.into_iter().collect();
    let lower = given.to_lowercase();
    let nearest = known
        .iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&lower, name), name))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let advice = match nearest {
        Some((likeness, name)) if likeness >= NEAR => format!("; did you mean \"{name}\"?"),
        Some(_) if known.len() <= LONGEST_LIST => format!("; choose from {}", known.join(", ")),
        _ => String::new(),
    };
    Error::invalid(format_args!("unknown {what} \"{given}\"{advice}"))
}
