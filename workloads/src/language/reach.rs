//! Predicts whether a client will reach a command in its first execution of a script.

use latchlab_sql::Error;

/// Whether a command is reached. The variants are ordered so that `min` combines two conditions
/// that must both hold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Never,
    Maybe,
    Surely,
}

impl Reach {
    /// Whether `error`, in a statement with variables in its text, should refuse the script. A
    /// missing table is forgiven in a branch that may not run, since an `\if` may keep this client
    /// away from a table that exists only for other clients.
    pub fn refuses(self, error: &Error) -> bool {
        self == Self::Surely || self == Self::Maybe && error.is_unsupported()
    }
}

/// Follows the `\if`s of a script that is read from top to bottom.
pub(super) struct Branches {
    pub here: Reach,
    /// For each open `\if`: whether the `\if` is reached, and whether its next condition is
    /// reached.
    open: Vec<(Reach, Reach)>,
}

impl Branches {
    pub fn new() -> Self {
        Self { here: Reach::Surely, open: Vec::new() }
    }

    /// Enters a branch. `holds` is the value of the branch's condition, if that can be predicted.
    pub fn enter(&mut self, is_first: bool, holds: Option<bool>) {
        if is_first {
            self.open.push((self.here, self.here));
        }
        let (taken, passed) = match holds {
            Some(true) => (Reach::Surely, Reach::Never),
            Some(false) => (Reach::Never, Reach::Surely),
            None => (Reach::Maybe, Reach::Maybe),
        };
        let (_, next) = self.open.last_mut().expect(PAIRED);
        (self.here, *next) = (taken.min(*next), passed.min(*next));
    }

    /// Leaves the innermost `\if`, at its `\endif`.
    pub fn leave(&mut self) {
        self.here = self.open.pop().expect(PAIRED).0;
    }
}

const PAIRED: &str = "the reader refuses a branch without its \\if";
