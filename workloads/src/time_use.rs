//! Where the clients' time went, and who held the locks that they waited for.

use std::cmp::Reverse;
use std::time::Duration;

use latchlab_engine::{Counters, HoldCounters};
use latchlab_numa::host::ThreadUse;
use serde::{Deserialize, Serialize};

/// How many functions a result names for each lock.
const HOLDERS: usize = 4;

/// The measured clients' time, summed over them. The parts add up to `total_ns`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TimeUse {
    /// From each client's start to its end.
    pub total_ns: u64,
    /// All that is in no other part. On the host, that includes waiting for cache lines, and system
    /// calls that do not sleep.
    pub private_ns: u64,
    /// Waiting for locks: the sum of `wait_ns` over the result's locks.
    pub locks_ns: u64,
    /// On a modelled machine, waiting for cache lines, other than in a wait for a lock.
    pub cache_lines_ns: Option<u64>,
    /// Reading, writing and flushing. On the host, this is all sleep other than for a lock.
    pub io_ns: u64,
    /// Ready to run, but without a CPU.
    pub cpu_wait_ns: u64,
    /// On a modelled machine, sleeping or waiting for pgbench.
    pub idle_ns: Option<u64>,
}

impl TimeUse {
    /// Adds one stretch of a native client, which lasted `elapsed` and waited `locks_ns` for locks.
    ///
    /// The kernel divides the time into running, queued and asleep. A wait for a lock can be any of
    /// the three, so it is taken out of them in the reverse of that order.
    pub(crate) fn add_native(&mut self, elapsed: Duration, locks_ns: u64, thread: ThreadUse) {
        let [total, running] = [elapsed, thread.running].map(|time| time.as_nanos() as u64);
        let stopped = total.saturating_sub(running);
        let queued = thread.queued.map_or(0, |time| stopped.min(time.as_nanos() as u64));
        let io = (stopped - queued).saturating_sub(locks_ns);
        self.io_ns += io;
        self.cpu_wait_ns += stopped.saturating_sub(locks_ns) - io;
    }

    /// Sets the total and the locks' part, and gives private work what is left.
    pub(crate) fn complete(&mut self, total: Duration, locks_ns: u64) {
        (self.total_ns, self.locks_ns) = (total.as_nanos() as u64, locks_ns);
        let mut left = self.total_ns;
        let parts = [&mut self.locks_ns, &mut self.io_ns, &mut self.cpu_wait_ns];
        for part in parts.into_iter().chain(&mut self.cache_lines_ns).chain(&mut self.idle_ns) {
            *part = left.min(*part);
            left -= *part;
        }
        self.private_ns = left;
    }
}

/// One function's holds of an LWLock, and the waits that they caused.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Holder {
    /// The function that took the lock, under PostgreSQL's name if it has a counterpart there.
    pub function: String,
    /// How often any client or background worker held the lock there.
    pub holds: u64,
    /// The total time of those holds.
    pub held_ns: u64,
    /// How many waits of the measured clients began during those holds.
    pub waits: u64,
    /// The total time of those waits.
    pub wait_ns: u64,
}

/// The functions that held `lock`, with the most waited for first. `waiters` counted the waits, and
/// `everyone` the holds.
pub(crate) fn holders(lock: &str, waiters: &Counters, everyone: &Counters) -> Vec<Holder> {
    let waited = waiters.holds();
    let holder = |HoldCounters { function, holds, held_ns, .. }| {
        let caused = waited.iter().find(|it| (it.lock, it.function) == (lock, function));
        let (waits, wait_ns) = caused.map_or((0, 0), |it| (it.waits, it.wait_ns));
        Holder { function: function.into(), holds, held_ns, waits, wait_ns }
    };
    let mut holders: Vec<_> =
        everyone.holds().into_iter().filter(|it| it.lock == lock).map(holder).collect();
    holders.sort_by_key(|holder| Reverse((holder.wait_ns, holder.held_ns)));
    holders.truncate(HOLDERS);
    holders
}
