//! Where a run's time went and who blocked whom, for people.

use std::fmt::{Formatter, Result};

use latchlab_workloads::{Holder, Outcome};

use crate::figures::{percent, time};
use crate::machine;

/// How many locks are named. The others' waits are summed.
const LEADING_LOCKS: usize = 3;

/// Each part of the clients' time that shows at one decimal, as a percentage and a name.
pub fn parts(outcome: &Outcome) -> Vec<Vec<String>> {
    let Some(all) = outcome.time else { return Vec::new() };
    let leading = &outcome.locks[..outcome.locks.len().min(LEADING_LOCKS)];
    let other_locks = all.locks_ns.saturating_sub(leading.iter().map(|lock| lock.wait_ns).sum());
    let mut parts = vec![(all.private_ns, "private work".to_owned())];
    parts.extend(leading.iter().map(|lock| (lock.wait_ns, format!("waiting for {}", lock.name))));
    let rest = [
        (other_locks, "waiting for other locks"),
        (all.cache_lines_ns.unwrap_or(0), "waiting for cache lines"),
        (all.io_ns, if all.idle_ns.is_some() { "I/O" } else { "I/O and sleeps" }),
        (all.cpu_wait_ns, "waiting for a CPU"),
        (all.idle_ns.unwrap_or(0), "sleeps, and pgbench's turn"),
    ];
    parts.extend(rest.map(|(nanos, name)| (nanos, name.into())));
    parts.retain(|&(nanos, _)| nanos > all.total_ns / 2000);
    parts
        .into_iter()
        .map(|(nanos, name)| vec![percent(nanos as f64, all.total_ns as f64, 1), name])
        .collect()
}

/// For each holder of the leading locks: its share of the lock's waits, its mean hold, and who it is.
pub fn holders(outcome: &Outcome) -> Vec<Vec<String>> {
    let leading = outcome.locks.iter().filter(|lock| !lock.holders.is_empty()).take(LEADING_LOCKS);
    let rows = leading.flat_map(|lock| {
        lock.holders.iter().map(|Holder { function, holds, held_ns, wait_ns, .. }| {
            let caused = percent(*wait_ns as f64, lock.wait_ns as f64, 0);
            vec![caused, time(held_ns / holds.max(&1)), format!("{} in {function}", lock.name)]
        })
    });
    rows.collect()
}

pub fn tables(f: &mut Formatter, outcome: &Outcome) -> Result {
    let mark = machine::mark(outcome.machine.is_some());
    for (index, part) in parts(outcome).iter().enumerate() {
        if index == 0 {
            writeln!(f, "\n{:>10}  where it went{mark}", "of time")?;
        }
        writeln!(f, "{:>10}  {}", part[0], part[1])?;
    }
    for (index, holder) in holders(outcome).iter().enumerate() {
        if index == 0 {
            writeln!(f, "\n{:>10} {:>9}  holder{mark}", "of waits", "mean hold")?;
        }
        writeln!(f, "{:>10} {:>9}  {}", holder[0], holder[1], holder[2])?;
    }
    Ok(())
}
