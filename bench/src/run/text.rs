//! The result of a run, for people.

use std::fmt::{Display, Formatter, Result};
use std::iter::repeat;

use latchlab_engine::ByteSize;
use latchlab_workloads::{CommandUse, GroupOutcome, MachineUse, Outcome, Plan, Rate, StatementUse};

use super::{hot_lines, pgbench, placement, time_use};
use crate::figures::{count, layout, line, number, percent, printable, ratio, time, verdict};
use crate::flags::EngineFlags;
use crate::machine;

pub struct RunReport<'a> {
    pub outcome: &'a Outcome,
    pub plan: &'a Plan,
    pub engine: &'a EngineFlags,
}

impl Display for RunReport<'_> {
    fn fmt(&self, f: &mut Formatter) -> Result {
        self.conditions(f)?;
        writeln!(f)?;
        pgbench::summary(f, self.outcome, self.plan)?;
        let note = if self.outcome.complete { "" } else { " (incomplete: the run was cut short)" };
        writeln!(f, "tps = {}{}{note}\n", Rate(self.outcome.tps), self.mark())?;
        self.work(f)?;
        self.machine(f)?;
        hot_lines::summary(f, self.outcome)?;
        placement::summary(f, self.outcome)?;
        self.groups(f)?;
        line(f, "check", verdict(self.outcome.check))?;
        self.commands(f)?;
        self.locks(f)?;
        time_use::tables(f, self.outcome)?;
        hot_lines::table(f, self.outcome)?;
        placement::table(f, self.outcome)
    }
}

impl RunReport<'_> {
    fn mark(&self) -> &'static str {
        machine::mark(self.outcome.machine.is_some())
    }

    /// Prints a line that has a rate or a time, with the mark of a modelled run if it is one.
    fn timed(&self, f: &mut Formatter, label: &str, text: impl Display) -> Result {
        line(f, label, format_args!("{text}{}", self.mark()))
    }

    fn conditions(&self, f: &mut Formatter) -> Result {
        let outcome = self.outcome;
        if let Some(MachineUse { name, sockets, cores, cpus, accuracy, .. }) = &outcome.machine {
            let shape = [count(*sockets, "socket"), count(*cores, "core"), count(*cpus, "CPU")];
            line(f, "machine", format_args!("{name}, modelled: {}", shape.join(", ")))?;
            line(f, "stands for", machine::stands_for(outcome))?;
            if let Some(accuracy) = accuracy {
                line(f, "model's error", accuracy)?;
                if !accuracy.unvalidated.is_empty() {
                    line(f, "not validated", accuracy.unvalidated.join(", "))?;
                }
            }
        }
        let scripts = outcome.scripts.iter().map(|script| match outcome.scripts.len() {
            1 => script.name.clone(),
            _ => format!("{}@{}", script.name, script.weight),
        });
        line(f, "workload", scripts.collect::<Vec<_>>().join(", "))?;
        line(f, "protocol", &outcome.protocol)?;
        if !outcome.variables.is_empty() {
            let variables = outcome.variables.iter().map(|(name, value)| format!("{name}={value}"));
            line(f, "options", printable(&variables.collect::<Vec<_>>().join(", ")))?;
        }

        // The pool's size is always shown, since `auto` depends on the machine.
        let mut settings = self.engine.preset.clone();
        for (name, value) in &outcome.settings {
            let changed = self.engine.changes.iter().any(|(set, _)| set.eq_ignore_ascii_case(name));
            if changed || name == "shared_buffers" {
                settings += &format!(", {name}={value}");
            }
        }
        line(f, "preset", settings)?;
        if let Some(work) = outcome.settings.get("work").filter(|&work| work != "0") {
            line(f, "work", format_args!("{work} of private CPU time added to each statement"))?;
        }

        line(f, "scale", layout(&outcome.layout))?;
        if let Some(count) = outcome.extension_slots_shared {
            line(f, "extension", format_args!("{count} relations share a lock slot with another"))?;
        }
        if outcome.machine.is_none() {
            line(f, "file system", &outcome.filesystem)?;
        }
        match outcome.idle {
            0 => line(f, "clients", outcome.clients)?,
            idle => line(f, "clients", format_args!("{}, and {idle} idle", outcome.clients))?,
        }
        if outcome.warmup_seconds > 0.0 {
            self.timed(f, "warm-up", format_args!("{} s", outcome.warmup_seconds))?;
        }
        line(f, "random seed", outcome.seed)
    }

    fn work(&self, f: &mut Formatter) -> Result {
        let outcome = self.outcome;
        let Outcome { transactions, seconds, rows_inserted, .. } = *outcome;
        self.timed(f, "transactions", format_args!("{transactions} in {seconds:.3} s"))?;
        if outcome.scripts.len() > 1 {
            for script in &outcome.scripts {
                let share = percent(script.transactions as f64, transactions as f64, 1);
                line(f, "", format_args!("{} of {} ({share})", script.transactions, script.name))?;
            }
        }
        if outcome.rollbacks > 0 {
            line(f, "rollbacks", outcome.rollbacks)?;
        }
        if outcome.failures > 0 {
            line(f, "failures", outcome.failures)?;
        }
        if rows_inserted > 0 {
            let rate = ratio(rows_inserted as f64, seconds, 0, " a second");
            self.timed(f, "rows inserted", format_args!("{rows_inserted}, {rate}"))?;
        }
        if outcome.pauses > 0 {
            line(f, "pauses", format_args!("{}, to check and empty the tables", outcome.pauses))?;
        }

        let Some(latency) = outcome.latency_ns else { return line(f, "latency", "n/a") };
        let [mean, min, max] = [latency.mean, latency.min, latency.max].map(time);
        let [p50, p99, p999] = [latency.p50, latency.p99, latency.p999].map(time);
        self.timed(f, "latency", format_args!("mean {mean}, min {min}, max {max}"))?;
        self.timed(f, "", format_args!("p50 {p50}, p99 {p99}, p99.9 {p999}"))?;
        if let Some(lag) = outcome.lag_ns {
            let [mean, max] = [lag.mean, lag.max].map(time);
            self.timed(f, "lag", format_args!("mean {mean}, max {max}, included in the latency"))?;
        }
        if latency.samples < transactions {
            let samples = latency.samples;
            line(f, "", format_args!("sampled: all but the mean are from {samples} transactions"))?;
        }
        if let Some((slowest, fastest)) = outcome.slowest_client.zip(outcome.fastest_client) {
            let (slowest, fastest) = (Rate(slowest.tps), Rate(fastest.tps));
            self.timed(
                f,
                "each client",
                format_args!("slowest {slowest} tps, fastest {fastest} tps"),
            )?;
        }
        Ok(())
    }

    fn machine(&self, f: &mut Formatter) -> Result {
        let Outcome { cpu, buffers, wal, seconds, .. } = *self.outcome;
        let used = cpu.user_seconds + cpu.system_seconds;
        let (busy, available) = (ratio(used, seconds, 2, ""), cpu.available);
        let kernel = percent(cpu.system_seconds, used, 0);
        self.timed(
            f,
            "CPUs",
            format_args!("{busy} of {available} busy, {kernel} of that in the kernel"),
        )?;
        let counters = self.outcome.counters_per_transaction.iter();
        let counted = counters.filter_map(|(name, &each)| Some((name, number(each?))));
        for ((name, each), label) in counted.zip(["a transaction"].into_iter().chain(repeat(""))) {
            line(f, label, format_args!("{each} {name}"))?;
        }
        let (hits, misses, writes) = (buffers.hits, buffers.misses, buffers.writes);
        let share = percent(hits as f64, (hits + misses) as f64, 2);
        line(
            f,
            "buffers",
            format_args!("{hits} hits ({share}), {misses} misses, {writes} writes"),
        )?;
        for slru in self.outcome.slru.iter().filter(|slru| slru.hits + slru.misses > 0) {
            line(
                f,
                "SLRU",
                format_args!("{}: {} hits, {} misses", slru.name, slru.hits, slru.misses),
            )?;
        }
        if let lookups @ 1.. = self.outcome.overflow_lookups {
            line(
                f,
                "snapshots",
                format_args!("overflowed, so {lookups} checks asked the subtransaction log"),
            )?;
        }
        if wal.bytes + wal.flushes > 0 {
            let (bytes, flushes) = (ByteSize(wal.bytes), wal.flushes);
            let commits = ratio(wal.commits as f64, flushes as f64, 2, "");
            line(
                f,
                "log",
                format_args!("{bytes}, {flushes} flushes, commits per flush {commits}"),
            )?;
        }
        if let Some(StatementUse { entries, calls, evicted_calls, .. }) = self.outcome.statements {
            let text = format_args!("{calls} calls, {evicted_calls} evicted; entries: {entries}");
            line(f, "statistics", text)?;
        }
        Ok(())
    }

    fn groups(&self, f: &mut Formatter) -> Result {
        for (group, number) in self.outcome.groups.iter().zip(1..) {
            let GroupOutcome { script, clients, transactions, seconds, tps, .. } = group;
            let mut what = format!("{script}, clients: {clients}");
            if group.delay_seconds > 0.0 {
                what += &format!(", from {} s", group.delay_seconds);
            }
            line(f, &format!("group {number}"), what)?;
            let mut work = format!("{transactions} in {seconds:.3} s, {} tps", Rate(*tps));
            if group.failures > 0 {
                work += &format!(", failures: {}", group.failures);
            }
            self.timed(f, "", work)?;
            if let Some(latency) = group.latency_ns {
                let [mean, p99, max] = [latency.mean, latency.p99, latency.max].map(time);
                self.timed(f, "", format_args!("latency mean {mean}, p99 {p99}, max {max}"))?;
            }
            if let Some(lock) = group.locks.first().filter(|lock| lock.wait_ns > 0) {
                let wait = time(lock.wait_ns);
                self.timed(f, "", format_args!("waited most for {}, {wait}", lock.name))?;
            }
        }
        Ok(())
    }

    fn commands(&self, f: &mut Formatter) -> Result {
        for script in self.outcome.scripts.iter().filter(|script| !script.commands.is_empty()) {
            writeln!(
                f,
                "\n{:>9} {:>12} {:>9} {:>5}  {}{}",
                "mean",
                "runs",
                "rows each",
                "line",
                script.name,
                self.mark()
            )?;
            for CommandUse { line, text, runs, rows, mean_ns, .. } in &script.commands {
                let mean = mean_ns.map_or("n/a".into(), time);
                let rows = ratio(*rows as f64, *runs as f64, 2, "");
                writeln!(f, "{mean:>9} {runs:>12} {rows:>9} {line:>5}  {text}")?;
            }
        }
        Ok(())
    }

    fn locks(&self, f: &mut Formatter) -> Result {
        let Outcome { ref locks, transactions, clients, seconds, .. } = *self.outcome;
        if locks.is_empty() {
            return line(f, "locks", "none taken");
        }
        writeln!(f)?;
        let title = format!("lock{}", self.mark());
        let width = locks.iter().map(|lock| lock.name.len()).fold(title.len(), usize::max);
        let mut row = |[name, all, each, shared, contended, wait, share]: [&str; 7]| {
            writeln!(
                f,
                "{name:<width$} {all:>10} {each:>7} {shared:>6} {contended:>9} {wait:>7} {share:>7}"
            )
        };
        row([&title, "acquired", "per txn", "shared", "contended", "waited", "of time"])?;
        for lock in locks {
            row([
                &lock.name,
                &lock.acquisitions.to_string(),
                &ratio(lock.acquisitions as f64, transactions as f64, 3, ""),
                &percent(lock.shared.unwrap_or(0) as f64, lock.acquisitions as f64, 0),
                &lock.contended.to_string(),
                &time(lock.wait_ns),
                &percent(lock.wait_ns as f64 / 1e9, clients as f64 * seconds, 1),
            ])?;
        }
        Ok(())
    }
}
