//! Sums the clients' private statistics into an outcome, once the clients have stopped.

use std::cmp::Reverse;
use std::slice;
use std::time::Duration;

use latchlab_engine::{Counters, Cpu, SlruCounters};

use super::client::{Client, ClientStats};
use super::client_set::ClientSet;
use super::commands::CommandTotals;
use super::steady::{Step, Tolerance};
use super::{FittedPlan, Measurement};
use crate::differences;
use crate::outcome::{
    BufferUse, ClientRate, CpuUse, GroupOutcome, Lag, Latency, LatencyLimit, LockUse, Outcome,
    ScriptShare, SlruUse, WalUse,
};
use crate::plan::Length;
use crate::script::{Group, Script};
use crate::time_use::holders;
use crate::warning::{rate_not_reached, warnings};

fn per_second(count: u64, seconds: f64) -> f64 {
    if seconds > 0.0 { count as f64 / seconds } else { 0.0 }
}

fn locks_by_wait(counters: &Counters) -> Vec<LockUse> {
    let mut locks: Vec<_> = counters
        .locks()
        .map(|lock| LockUse {
            name: lock.name.to_owned(),
            acquisitions: lock.acquisitions,
            shared: Some(lock.shared),
            exclusive: Some(lock.exclusive),
            contended: lock.contended,
            wait_ns: lock.wait_ns,
            holders: Vec::new(),
        })
        .collect();
    locks.sort_by_key(|lock| Reverse((lock.wait_ns, lock.acquisitions)));
    locks
}

fn slru_use(counters: &Counters) -> Vec<SlruUse> {
    let named = |slru: SlruCounters| SlruUse {
        name: slru.name.into(),
        hits: slru.hits,
        misses: slru.misses,
    };
    counters.slru().map(named).collect()
}

fn buffer_use(counters: &Counters) -> BufferUse {
    let buffers = counters.buffers();
    BufferUse { hits: buffers.hits, misses: buffers.misses, writes: buffers.writes }
}

/// The sum over the measured clients, or over a group.
struct ClientTotals {
    /// The summed statistics, except that `elapsed` is the longest of any client.
    work: ClientStats,
    counters: Counters,
    commands: CommandTotals,
    rates: Vec<ClientRate>,
}

impl ClientTotals {
    fn of<'a, 'db: 'a, C: Cpu + 'a>(
        clients: impl Iterator<Item = &'a mut Client<'db, C>>,
        scripts: &[Script],
    ) -> Self {
        let mut all = ClientStats::new(scripts.len());
        let mut counters = Counters::default();
        let (mut commands, mut rates) = (CommandTotals::default(), Vec::new());
        for (number, client) in clients.enumerate() {
            counters += &client.take_counters();
            commands.add(client.take_command_stats());
            let work = &client.work;
            all.transactions += work.transactions;
            all.commits += work.commits;
            all.rollbacks += work.rollbacks;
            all.unprocessed += work.unprocessed;
            all.skipped += work.skipped;
            all.late += work.late;
            all.failure_kinds.serialization += work.failure_kinds.serialization;
            all.failure_kinds.deadlock += work.failure_kinds.deadlock;
            all.retries.transactions += work.retries.transactions;
            all.retries.total += work.retries.total;
            all.rows_inserted += work.rows_inserted;
            all.busy += work.busy;
            all.lag += work.lag;
            all.longest_lag = all.longest_lag.max(work.longest_lag);
            all.elapsed = all.elapsed.max(work.elapsed);
            all.latencies.merge(&work.latencies);
            all.by_script.iter_mut().zip(&work.by_script).for_each(|(sum, count)| *sum += count);
            let (transactions, seconds) = (work.transactions, work.elapsed.as_secs_f64());
            let tps = per_second(transactions, seconds);
            rates.push(ClientRate { client: number, transactions, seconds, tps });
        }
        Self { work: all, counters, commands, rates }
    }

    fn mean_ns(&self, sum: Duration) -> u64 {
        (sum.as_nanos() / u128::from((self.work.transactions + self.work.failures()).max(1))) as u64
    }

    fn latency(&self) -> Option<Latency> {
        self.work.latencies.summary(self.mean_ns(self.work.busy))
    }

    fn lag(&self) -> Lag {
        Lag { mean: self.mean_ns(self.work.lag), max: self.work.longest_lag.as_nanos() as u64 }
    }

    fn as_group(&self, group: &Group) -> GroupOutcome {
        let seconds = self.work.elapsed.as_secs_f64();
        GroupOutcome {
            script: group.script.name().into(),
            clients: group.clients,
            delay_seconds: group.delay.as_secs_f64(),
            seconds,
            transactions: self.work.transactions,
            failures: self.work.failures(),
            tps: per_second(self.work.transactions, seconds),
            rows_inserted: self.work.rows_inserted,
            latency_ns: self.latency(),
            buffers: buffer_use(&self.counters),
            locks: locks_by_wait(&self.counters),
        }
    }
}

impl<'db, K: ClientSet<'db>> Measurement<'db, K> {
    pub(super) fn into_outcome(mut self, reached_end: bool) -> Outcome {
        let FittedPlan { plan, sizes, filesystem, .. } = &self.setup.fitted;
        let mut clients = self.client_set.clients();
        let mut total = |count, scripts| ClientTotals::of(clients.by_ref().take(count), scripts);
        let measured = total(plan.clients, &plan.scripts);
        let groups: Vec<_> =
            plan.groups.iter().map(|g| total(g.clients, slice::from_ref(&g.script))).collect();

        let ClientTotals { work, counters, rates, .. } = &measured;
        // One flush serves the commits of clients, groups and workers, and any of them can hold a lock.
        let (mut everyone, mut commits) = (self.window.workers.clone(), 0);
        for total in groups.iter().chain([&measured]) {
            everyone += &total.counters;
            commits += total.work.commits;
        }
        let mut locks = locks_by_wait(counters);
        locks.iter_mut().for_each(|lock| lock.holders = holders(&lock.name, counters, &everyone));
        let seconds = self.window.elapsed.as_secs_f64();
        let by_rate = |a: &ClientRate, b: &ClientRate| a.tps.total_cmp(&b.tps);
        let scripts = plan.scripts.iter().enumerate().map(|(place, script)| ScriptShare {
            name: script.name().into(),
            weight: script.weight,
            transactions: work.by_script[place],
            commands: match plan.report_commands {
                true => measured.commands.uses(place, script),
                false => Vec::new(),
            },
        });
        let options = sizes.workload.bulk.iter().flat_map(|bulk| bulk.variables());
        let mut outcome = Outcome {
            complete: reached_end && !self.data_check.skipped,
            check: self.data_check.verdict(),
            check_failures: self.data_check.failures,
            settings: sizes.settings.iter().map(|(name, value)| (name.into(), value)).collect(),
            scripts: scripts.collect(),
            protocol: plan.protocol.name().into(),
            variables: plan.variables.iter().cloned().chain(options).collect(),
            layout: sizes.workload.layout,
            filesystem: String::new(),
            clients: plan.clients,
            idle: plan.idle,
            seed: plan.seed,
            warmup_seconds: self.warmed_up.as_secs_f64(),
            seconds,
            pauses: self.pauses,
            timeline: self.steps.iter().map(|step| (step.end, step.tps())).collect(),
            wait_timeline: self.steps.iter().map(Step::wait_share).collect(),
            time: None,
            counters: Default::default(),
            counters_per_transaction: Default::default(),
            line_waits: Vec::new(),
            drift: None,
            transactions: work.transactions,
            rollbacks: work.rollbacks,
            failures: work.failures(),
            failure_kinds: plan.failures_detailed.then_some(work.failure_kinds),
            retries: (plan.max_tries != 1).then_some(work.retries),
            latency_limit: plan.latency_limit.map(|limit| LatencyLimit {
                limit_ns: limit.as_nanos() as u64,
                late: work.late,
                skipped: work.skipped,
            }),
            tps: per_second(work.transactions, seconds),
            rows_inserted: work.rows_inserted,
            latency_ns: measured.latency(),
            lag_ns: plan.rate.map(|_| measured.lag()),
            slowest_client: rates.iter().copied().min_by(by_rate),
            fastest_client: rates.iter().copied().max_by(by_rate),
            cpu: CpuUse {
                user_seconds: self.window.user.as_secs_f64(),
                system_seconds: self.window.system.as_secs_f64(),
                available: 0.0,
                throttled_seconds: self.window.throttled.as_secs_f64(),
            },
            buffers: buffer_use(counters),
            wal: WalUse { bytes: everyone.wal().bytes, flushes: everyone.wal().flushes, commits },
            locks,
            slru: slru_use(counters),
            overflow_lookups: counters.overflow_lookups(),
            extension_slots_shared: self.setup.database.relations_sharing_extension_slots(),
            statements: self.data_check.recorded,
            groups: groups
                .iter()
                .zip(&plan.groups)
                .map(|(total, group)| total.as_group(group))
                .collect(),
            regions: Vec::new(),
            nodes: Vec::new(),
            numa_nodes: None,
            numa_balancing: None,
            client_cpus: None,
            peak_memory_bytes: None,
            machine: None,
            line_transfers: None,
            hot_lines: None,
            warnings: Vec::new(),
            statements_run: self.data_check.statements,
        };
        drop(clients);
        self.client_set.add_evidence(&mut outcome, rates);
        let total = rates.iter().map(|rate| Duration::from_secs_f64(rate.seconds)).sum();
        let locks_ns = outcome.locks.iter().map(|lock| lock.wait_ns).sum();
        outcome.time.iter_mut().for_each(|time| time.complete(total, locks_ns));
        let finished =
            rates.iter().filter(|rate| plan.length == Length::Transactions(rate.transactions));
        let first_finish = finished.map(|rate| rate.seconds).reduce(f64::min);
        let in_memory = (filesystem.in_memory && plan.machine.is_none()).then_some(&plan.location);
        outcome.warnings.extend(warnings(&outcome, first_finish, in_memory));
        // The load changes by design when a group starts, and when a client has run its count.
        let last_start = plan.groups.iter().map(|group| group.delay).max().unwrap_or_default();
        let is_under_full_load = |step: &Step| {
            step.end - step.seconds >= last_start.as_secs_f64()
                && step.end <= first_finish.unwrap_or(f64::MAX)
        };
        self.steps.retain(is_under_full_load);
        if let Some((ratio, warning)) = Tolerance::of(plan).drift(&self.steps) {
            outcome.drift = Some(ratio);
            outcome.warnings.push(warning);
        }
        outcome.warnings.extend(plan.rate.and_then(|rate| rate_not_reached(&outcome, rate)));
        outcome.warnings.extend(sizes.workload.unused_variables(plan));
        outcome.warnings.extend(measured.commands.misses(&plan.scripts));
        let mut in_scripts = measured.commands.differences(&plan.scripts);
        for (total, group) in groups.iter().zip(&plan.groups) {
            in_scripts.extend(total.commands.differences(slice::from_ref(&group.script)));
            outcome.warnings.extend(total.commands.misses(slice::from_ref(&group.script)));
        }
        outcome.warnings.extend(differences::warning(&outcome, &plan.location, in_scripts));
        outcome
    }
}
