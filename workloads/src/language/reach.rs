//! Whether a client will come to a command on its first time through a script.

use latchlab_sql::Error;

/// In this order, the lesser of two is whether both hold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Never,
    Maybe,
    Surely,
}

impl Reach {
    /// Whether an error in a statement with a variable name refuses the script. An `\if` may keep
    /// a client from a table that only others have.
    pub fn refuses(self, error: &Error) -> bool {
        self == Self::Surely || self == Self::Maybe && error.is_unsupported()
    }
}

/// Follows the `\if`s of a script that is read from top to bottom.
pub(super) struct Branches {
    pub here: Reach,
    /// For each open `\if`: the reach around it, and that of its next condition.
    open: Vec<(Reach, Reach)>,
}

impl Branches {
    pub fn new() -> Self {
        Self { here: Reach::Surely, open: Vec::new() }
    }

    /// Enters a branch. `holds` is its condition's value, if that can be foreseen.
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

    /// At `\endif`.
    pub fn leave(&mut self) {
        self.here = self.open.pop().expect(PAIRED).0;
    }
}

const PAIRED: &str = "the reader refuses a branch without its \\if";
