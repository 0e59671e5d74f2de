//! Why a run did not happen, or did not finish.

use latchlab_engine::ErrorKind;

/// The result of planning or running.
pub type Result<T> = std::result::Result<T, Error>;

/// Why there is no outcome.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The plan is wrong.
    #[error("{0}")]
    Refused(String),
    /// The plan needs more memory or disk than this machine has.
    #[error("{0}")]
    TooLarge(String),
    /// The plan is sound, but the run broke off.
    #[error("{0}")]
    Failed(String),
    /// On a modelled machine, every client was found to wait for ever.
    #[error("{0}")]
    Stuck(String),
    /// On a modelled machine, the run was cancelled and this many clients were too slow to stop.
    #[error("interrupted; there is no result, as {0} modelled clients were still in a transaction")]
    Abandoned(usize),
}

impl From<latchlab_engine::Error> for Error {
    fn from(error: latchlab_engine::Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid => Self::Refused(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

#[doc(hidden)]
impl From<latchlab_sql::Error> for Error {
    fn from(error: latchlab_sql::Error) -> Self {
        match error.fault() {
            latchlab_sql::Fault::Refused => Self::Refused(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

/// Refuses a number outside `1..=most`.
pub(crate) fn require_count(what: &str, given: u64, most: u64) -> Result<()> {
    if (1..=most).contains(&given) {
        return Ok(());
    }
    Err(Error::Refused(format!("{what} must be from 1 to {most}, not {given}")))
}
