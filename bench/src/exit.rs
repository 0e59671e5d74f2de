//! How the program ends.

/// The exit codes.
#[derive(Clone, Copy)]
pub enum Exit {
    Success = 0,
    /// A run or its check failed.
    Failed = 1,
    /// The command line is wrong, or asks for more than the machine has.
    BadInput = 2,
    /// `--fail-if-slower` found a slower arm.
    Regression = 3,
    Interrupted = 130,
}

/// A failure that ends the program with a message instead of a result.
pub struct Failure {
    pub exit: Exit,
    pub message: String,
}

impl Failure {
    pub fn bad_input(message: impl Into<String>) -> Self {
        Self { exit: Exit::BadInput, message: message.into() }
    }

    pub fn failed(message: String) -> Self {
        Self { exit: Exit::Failed, message }
    }
}

impl From<latchlab_workloads::Error> for Failure {
    fn from(error: latchlab_workloads::Error) -> Self {
        let exit = match error {
            latchlab_workloads::Error::Refused(_) | latchlab_workloads::Error::TooLarge(_) => {
                Exit::BadInput
            }
            latchlab_workloads::Error::Abandoned(_) => Exit::Interrupted,
            _ => Exit::Failed,
        };
        Self { exit, message: error.to_string() }
    }
}

impl From<latchlab_engine::Error> for Failure {
    fn from(error: latchlab_engine::Error) -> Self {
        latchlab_workloads::Error::from(error).into()
    }
}

/// Converts an error in flags that come from a file. The message keeps the cause, and drops clap's
/// usage text.
impl From<clap::Error> for Failure {
    fn from(error: clap::Error) -> Self {
        let text = error.to_string();
        let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error:");
        Self::bad_input(cause.split_whitespace().collect::<Vec<_>>().join(" "))
    }
}
