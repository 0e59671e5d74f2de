//! What the kernel has counted for one thread.

use std::fs;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::time::ClockId;

/// The calling thread's use of the scheduler. A figure that this kernel does not keep is `None`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ThreadUse {
    /// The time on a CPU.
    pub running: Duration,
    /// The time for which the thread was ready, but had no CPU.
    pub queued: Option<Duration>,
    /// How often the thread left its CPU, by choice or not.
    pub switches: Option<u64>,
    /// How often the thread moved to another CPU.
    pub migrations: Option<u64>,
}

impl ThreadUse {
    /// The figures since the thread began.
    pub fn so_far() -> Self {
        let read = |name| fs::read_to_string(format!("/proc/thread-self/{name}")).ok();
        let queued = read("schedstat").and_then(|text| text.split(' ').nth(1)?.parse().ok());
        let migrations = read("sched").and_then(|text| {
            let line = text.lines().find(|line| line.starts_with("se.nr_migrations"))?;
            line.rsplit(' ').next()?.parse().ok()
        });
        let switches = getrusage(UsageWho::RUSAGE_THREAD).ok().map(|usage| {
            (usage.voluntary_context_switches() + usage.involuntary_context_switches()) as u64
        });
        Self {
            switches,
            migrations,
            running: ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default(),
            queued: queued.map(Duration::from_nanos),
        }
    }

    /// The figures since `earlier` was read, on the same thread.
    pub fn since(earlier: Self) -> Self {
        let now = Self::so_far();
        let rise = |now: Option<u64>, then| Some(now?.saturating_sub(then?));
        Self {
            switches: rise(now.switches, earlier.switches),
            migrations: rise(now.migrations, earlier.migrations),
            running: now.running.saturating_sub(earlier.running),
            queued: now.queued.zip(earlier.queued).map(|(now, then)| now.saturating_sub(then)),
        }
    }
}
