//! The lines of pgbench's summary that its users' tools search for, in pgbench's exact form.

use std::fmt::{Formatter, Result};

use latchlab_workloads::{Length, Outcome, Plan};

use crate::machine;

/// Prints the lines that come before `tps = `.
///
/// Follows pgbench's `printResults` in `src/bin/pgbench/pgbench.c`.
#[doc(alias = "printResults")]
pub fn summary(f: &mut Formatter, outcome: &Outcome, plan: &Plan) -> Result {
    let Outcome { transactions, failures, latency_limit, .. } = *outcome;
    let mark = machine::mark(outcome.machine.is_some());
    let millis = |nanos: u64| nanos as f64 / 1e6;
    let percent = |part: u64, whole: u64| 100.0 * part as f64 / whole.max(1) as f64;
    let skipped = latency_limit.map_or(0, |limit| limit.skipped);
    let all = transactions + failures + skipped;
    let share = |f: &mut Formatter, what: &str, count: u64| {
        writeln!(f, "number of {what}: {count} ({:.3}%)", percent(count, all))
    };

    if plan.max_tries > 1 {
        writeln!(f, "maximum number of tries: {}", plan.max_tries)?;
    }
    write!(f, "number of transactions actually processed: {transactions}")?;
    match plan.length {
        Length::Transactions(each) => writeln!(f, "/{}", each * plan.clients as u64)?,
        _ => writeln!(f)?,
    }
    share(f, "failed transactions", failures)?;
    if let Some(kinds) = outcome.failure_kinds {
        share(f, "serialization failures", kinds.serialization)?;
        share(f, "deadlock failures", kinds.deadlock)?;
    }
    if let Some(retries) = outcome.retries {
        share(f, "transactions retried", retries.transactions)?;
        writeln!(f, "total number of retries: {}", retries.total)?;
    }
    if let Some(limit) = latency_limit {
        if plan.rate.is_some() {
            share(f, "transactions skipped", skipped)?;
        }
        writeln!(
            f,
            "number of transactions above the {:.1} ms latency limit: {}/{transactions} \
             ({:.3}%){mark}",
            millis(limit.limit_ns),
            limit.late,
            percent(limit.late, transactions)
        )?;
    }

    let note = if failures > 0 { " (including failures)" } else { "" };
    if plan.rate.is_none() && plan.progress.is_none() && latency_limit.is_none() {
        // Without these flags, pgbench derives the latency from the length of the run.
        if all > 0 {
            let average = 1e3 * outcome.seconds * outcome.clients as f64 / all as f64;
            writeln!(f, "latency average = {average:.3} ms{note}{mark}")?;
        }
    } else if let Some(latency) = outcome.latency_ns {
        writeln!(f, "latency average = {:.3} ms{note}{mark}", millis(latency.mean))?;
        if let Some(stddev) = latency.stddev {
            writeln!(f, "latency stddev = {:.3} ms{mark}", millis(stddev))?;
        }
    }
    if let Some(lag) = outcome.lag_ns {
        let [mean, max] = [lag.mean, lag.max].map(millis);
        writeln!(f, "rate limit schedule lag: avg {mean:.3} (max {max:.3}) ms{mark}")?;
    }
    Ok(())
}
