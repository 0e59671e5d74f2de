//! Where each thread's time went, and the costs that a user has asked the model to waive.

use std::collections::BTreeSet;

use crate::agenda::Nanos;

/// What a thread spent time on, apart from its own work and the waits that it named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Expense {
    /// Waiting for cache lines, from other cores or from memory.
    Lines,
    /// Reading, writing and flushing files.
    Io,
    /// Ready to run, but without a CPU.
    CpuQueue,
    /// Sleeping, or waiting while its peer works.
    Idle,
}

#[derive(Default)]
pub(super) struct Account {
    pub spent: [Nanos; 4],
    /// How many named waits the thread is in. Their whole time is the caller's to count.
    pub waits: u32,
    /// How many waived sections the thread is in.
    pub waived_sections: u32,
    /// The work that those sections have put off until they end.
    pub owed: Nanos,
}

impl Account {
    #[inline]
    pub fn spend(&mut self, expense: Expense, time: Nanos) {
        if self.waits == 0 {
            self.spent[expense as usize] += time;
        }
    }

    pub fn total(&self) -> Nanos {
        self.spent.iter().sum()
    }
}

/// Contention that the model is to leave out, to show what removing it would gain.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Waiver {
    /// The names of sections that take no time: nothing in them misses a cache, and their work is
    /// charged when they end. The code still runs, so its mutual exclusion holds.
    pub sections: BTreeSet<String>,
    /// The [numbers](super::Traffic::number) of cache lines that every core always holds.
    pub lines: BTreeSet<usize>,
    /// Whether every section and every line is waived.
    pub everything: bool,
}

impl Waiver {
    pub(super) fn covers_section(&self, name: &str) -> bool {
        self.everything || self.sections.contains(name)
    }
}
