//! What the kernel has counted for one thread.

use std::fs;
use std::time::Duration;

use nix::time::ClockId;

/// The calling thread's use of the scheduler. A figure that this kernel does not keep is `None`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ThreadUse {
    /// The time on a CPU.
    pub running: Duration,
    /// The time for which the thread was ready, but had no CPU.
    pub queued: Option<Duration>,
}

impl ThreadUse {
    /// The figures since the thread began.
    pub fn so_far() -> Self {
        let read = |name| fs::read_to_string(format!("/proc/thread-self/{name}")).ok();
        let queued = read("schedstat").and_then(|text| text.split(' ').nth(1)?.parse().ok());
        Self {
            running: ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default(),
            queued: queued.map(Duration::from_nanos),
        }
    }

    /// The figures since `earlier` was read, on the same thread.
    pub fn since(earlier: Self) -> Self {
        let now = Self::so_far();
        Self {
            running: now.running.saturating_sub(earlier.running),
            queued: now.queued.zip(earlier.queued).map(|(now, then)| now.saturating_sub(then)),
        }
    }
}
