//! The flags that describe a measurement. Those that pgbench has keep its letters and names.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use clap::{ArgAction, ArgMatches, Args};
use latchlab_engine::{Protocol, Settings};
use latchlab_workloads::{
    Builtin, Event, Group, InlineFiles, Length, Location, PartitionMethod, Plan, Script, Series,
    SetupSql, TransactionLog,
};

use crate::console;
use crate::exit::{Exit, Failure};

/// `-b list` names the workloads, as in pgbench.
pub const LIST: &str = "list";
/// The setting that `--one-client-tps` chooses.
pub const WORK: &str = "work";
/// Stands for `--preset` where the names of settings are expected.
pub const PRESET: &str = "preset";
/// The flags that add a script to the mix. Their order on the command line matters.
pub const SCRIPT_FLAGS: [&str; 4] = ["builtin", "file", "select_only", "skip_some_updates"];

#[derive(Args)]
pub struct SessionFlags {
    /// Connect this many more clients, which do nothing
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    idle: usize,
    /// Print the rate to standard error this often
    #[arg(short = 'P', long, value_name = "SECONDS", allow_negative_numbers = true)]
    #[arg(value_parser = seconds)]
    progress: Option<Duration>,
}

impl SessionFlags {
    pub fn apply(self, plan: &mut Plan) {
        (plan.idle, plan.progress) = (self.idle, self.progress);
    }
}

#[derive(Args)]
#[command(next_help_heading = "Workload")]
pub struct WorkloadFlags {
    /// Add a built-in workload to the mix; `-b list` names them [default: select-only]
    #[arg(short, long, value_name = "NAME[@WEIGHT]")]
    builtin: Vec<String>,
    /// Add a pgbench script to the mix
    #[arg(short, long, value_name = "FILE[@WEIGHT]")]
    file: Vec<String>,
    /// Run this SQL once, after loading
    #[arg(long, value_name = "FILE")]
    setup: Option<PathBuf>,
    /// The same as -b select-only
    #[arg(short = 'S', long, action = ArgAction::Append, num_args = 0, default_missing_value = "true")]
    select_only: Vec<bool>,
    /// The same as -b simple-update
    #[arg(short = 'N', long, action = ArgAction::Append, num_args = 0, default_missing_value = "true")]
    skip_some_updates: Vec<bool>,
    /// Add clients with their own workload, which start DELAY seconds late and are reported apart
    #[arg(long, value_name = "COUNT:SCRIPT[:DELAY]", allow_hyphen_values = true)]
    group: Vec<String>,
    /// Set a variable for scripts, or an option of bulk-insert: rows, method, filler, tables or limit
    #[arg(short = 'D', long, value_name = "NAME=VALUE", value_parser = assignment)]
    define: Vec<(String, String)>,
    /// Load 100,000 accounts for each unit [default: 1, or that of the kept data]
    #[arg(short, long, value_name = "N", allow_negative_numbers = true)]
    scale: Option<u64>,
    /// Split the accounts, and the tables of bulk-insert, into partitions
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    partitions: Option<u32>,
    /// Partition by range or by hash [default: range]
    #[arg(long, value_name = "METHOD", requires = "partitions")]
    partition_method: Option<PartitionMethod>,
    /// Keep changes to the tables out of the log; a crash empties them
    #[arg(long)]
    unlogged_tables: bool,
    /// Create pgbench's foreign keys between its tables
    #[arg(long)]
    foreign_keys: bool,
    /// Seed the random streams: a number, `time` or `rand` [default: rand]
    #[arg(long, value_name = "SEED", value_parser = seed, allow_negative_numbers = true)]
    random_seed: Option<u64>,
    /// Make the calls of PostgreSQL's simple or extended protocol, or of prepared statements [default: prepared]
    #[arg(short = 'M', long, value_name = "simple|extended|prepared")]
    protocol: Option<Protocol>,
    /// Start this many transactions a second, and time each from when it was due
    #[arg(short = 'R', long, value_name = "TPS", allow_negative_numbers = true)]
    rate: Option<f64>,
    /// Count transactions that take longer than this; with -R, skip those that would start later
    #[arg(short = 'L', long, value_name = "MS", value_parser = millis, allow_negative_numbers = true)]
    latency_limit: Option<Duration>,
    /// Try a transaction this often after deadlocks and serialization failures; 0 needs -L or -T [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_tries: Option<u32>,
    /// Count and log deadlocks and serialization failures apart
    #[arg(long)]
    failures_detailed: bool,
    /// Report the time and the rows of each command of a script or a built-in workload
    #[arg(short, long, alias = "report-latencies")]
    report_per_command: bool,
    /// Accepted and ignored: each client has a thread
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    jobs: Option<u32>,
    /// Accepted and ignored: nothing is vacuumed or emptied before a run
    #[arg(short, long)]
    no_vacuum: bool,
}

impl WorkloadFlags {
    pub fn asks_for_list(&self) -> bool {
        self.builtin.iter().any(|name| name == LIST)
    }

    pub fn apply(
        self,
        plan: &mut Plan,
        matches: &ArgMatches,
        files: &InlineFiles,
    ) -> Result<(), Failure> {
        // The order on the command line decides which script a random draw picks.
        let places = |flag| matches.indices_of(flag).into_iter().flatten();
        let mut scripts: Vec<(usize, Script)> = Vec::new();
        for (flag, builtin) in
            [("select_only", Builtin::SelectOnly), ("skip_some_updates", Builtin::SimpleUpdate)]
        {
            scripts.extend(places(flag).map(|place| (place, builtin.into())));
        }
        for (place, text) in places("builtin").zip(&self.builtin) {
            scripts.push((place, text.parse()?));
        }
        for (place, text) in places("file").zip(&self.file) {
            scripts.push((place, Script::among(text, files)?));
        }
        scripts.sort_by_key(|&(place, _)| place);
        if !scripts.is_empty() {
            plan.scripts = scripts.into_iter().map(|(_, script)| script).collect();
        }
        plan.variables = self.define;
        plan.scale = self.scale;
        plan.partitions = self.partitions;
        plan.partition_method = self.partition_method;
        plan.unlogged_tables = self.unlogged_tables;
        plan.foreign_keys = self.foreign_keys;
        plan.protocol = self.protocol.unwrap_or(plan.protocol);
        plan.groups = self.group.iter().map(|text| group(text, files)).collect::<Result<_, _>>()?;
        plan.setup = self.setup.as_deref().map(|path| SetupSql::among(path, files)).transpose()?;
        (plan.rate, plan.report_commands) = (self.rate, self.report_per_command);
        plan.latency_limit = self.latency_limit;
        plan.max_tries = self.max_tries.unwrap_or(plan.max_tries);
        plan.failures_detailed = self.failures_detailed;
        plan.seed = self.random_seed.unwrap_or(plan.seed);
        Ok(())
    }
}

/// Says which workload runs if the command line names none, since pgbench would run another.
pub fn note_default_workload(matches: &ArgMatches) {
    if !SCRIPT_FLAGS.iter().any(|flag| matches.contains_id(flag)) {
        console::note(
            "note: no workload named; chose select-only, where pgbench chooses tpcb-like",
        );
    }
}

#[derive(Args)]
#[command(next_help_heading = "Transaction log")]
pub struct LogFlags {
    /// Log each transaction as pgbench does, to a file for each client: PREFIX.PID, PREFIX.PID.1, ...
    #[arg(short, long)]
    log: bool,
    /// Start the path of each log file with this [default: pgbench_log]
    #[arg(long, value_name = "PREFIX", requires = "log")]
    log_prefix: Option<PathBuf>,
    /// Log a summary of each interval instead
    #[arg(long, value_name = "SECONDS", requires = "log", allow_negative_numbers = true)]
    aggregate_interval: Option<u32>,
    /// Log only this fraction of the transactions, such as 0.01
    #[arg(long, value_name = "FRACTION", requires = "log", allow_negative_numbers = true)]
    sampling_rate: Option<f64>,
}

impl LogFlags {
    pub fn apply(self, plan: &mut Plan) {
        let mut log = TransactionLog::default();
        log.prefix = self.log_prefix.unwrap_or(log.prefix);
        log.aggregate_seconds = self.aggregate_interval;
        log.sampling_rate = self.sampling_rate;
        plan.log = self.log.then_some(log);
    }
}

#[derive(Args)]
#[command(next_help_heading = "Length")]
pub struct LengthFlags {
    /// Measure for this long, not counting the load and the check [default: 5, or 0.2 with --machine]
    #[arg(short = 'T', long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    time: Option<Duration>,
    /// Run this many transactions on each client
    #[arg(short, long, value_name = "N", conflicts_with = "time", allow_negative_numbers = true)]
    transactions: Option<u64>,
    /// Run uncounted for this long first, or with `auto` until the run is steady; not with -t
    /// [default: auto if no length is given and the run is modelled or writes temporary data]
    #[arg(long, value_name = "SECONDS|auto", value_parser = warmup, allow_negative_numbers = true)]
    warmup: Option<Warmup>,
}

#[derive(Clone, Copy)]
enum Warmup {
    For(Duration),
    UntilSteady,
}

fn warmup(text: &str) -> Result<Warmup, &'static str> {
    match text {
        "auto" => Ok(Warmup::UntilSteady),
        _ => seconds(text).map(Warmup::For).or(Err("expected `auto`, or seconds such as 5 or 0.5")),
    }
}

impl LengthFlags {
    /// The plan must have its workload and its location already.
    pub fn apply(self, plan: &mut Plan) {
        let length = self.time.map(Length::Time).or(self.transactions.map(Length::Transactions));
        plan.length = length.unwrap_or(plan.length);
        // Kept data gets no warm-up unasked, so that it holds only the transactions that are reported.
        let is_temporary = matches!(plan.location, Location::Temporary(_));
        let starts_cold = if plan.writes() { is_temporary } else { plan.machine.is_some() };
        match self.warmup {
            Some(Warmup::For(time)) => plan.warmup = time,
            Some(Warmup::UntilSteady) => plan.warms_until_steady = true,
            None => plan.warms_until_steady = length.is_none() && starts_cold,
        }
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Engine")]
pub struct EngineFlags {
    /// Start from this list of settings; `latchlab settings` shows them
    #[arg(long, value_name = "NAME", default_value = "pg18")]
    pub preset: String,
    /// Change one setting, over the preset
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    pub changes: Vec<(String, String)>,
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Engine")]
pub struct RateFlag {
    /// Choose `work` so that one client of the baseline runs at this rate, as measured on a real
    /// server. With --machine it implies client_model=pgbench
    #[arg(long, value_name = "TPS", value_parser = rate, allow_negative_numbers = true)]
    pub one_client_tps: Option<f64>,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate| (0.001..=1e9).contains(rate));
    rate.ok_or("expected transactions a second, from 0.001 to 1e9, such as 18500")
}

impl RateFlag {
    /// Adds the setting that the flag implies, below those that the user gave.
    pub fn imply(self, engine: &mut EngineFlags, plan: &Plan) {
        if self.one_client_tps.is_some() && plan.machine.is_some() {
            engine.changes.insert(0, ("client_model".into(), "pgbench".into()));
        }
    }

    /// Refuses the flag beside a `--set` or `--vary` of `work`, which is among `assignments`.
    pub fn refuse_work(self, assignments: &[(String, String)]) -> Result<(), Failure> {
        let sets_work = assignments.iter().any(|(name, _)| name.eq_ignore_ascii_case(WORK));
        if self.one_client_tps.is_some() && sets_work {
            return Err(Failure::bad_input(
                "--one-client-tps chooses work; leave one of the two out",
            ));
        }
        Ok(())
    }

    /// Returns the value of `work` for the flag's rate, if the flag was given.
    pub fn work(
        self,
        series: &Series,
        baseline: &Plan,
        cancel: &AtomicBool,
    ) -> Result<Option<String>, Failure> {
        let Some(tps) = self.one_client_tps else { return Ok(None) };
        console::note(format_args!("finding the work at which one client runs {tps} tps"));
        let work = series.work_for_rate(baseline, tps, cancel, &mut |_: Event| {})?;
        let message = "interrupted while finding the work for --one-client-tps".into();
        let work = work.ok_or(Failure { exit: Exit::Interrupted, message })?;
        Ok(Some(format!("{}ns", work.as_nanos())))
    }
}

/// Returns the flags that make these changes, each of a setting or of the [`PRESET`].
pub fn spell_changes<'a>(changes: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let flags = changes.map(|(name, value)| match name.eq_ignore_ascii_case(PRESET) {
        true => format!("--preset {value}"),
        false => format!("--set {name}={value}"),
    });
    flags.collect::<Vec<_>>().join(" ")
}

impl EngineFlags {
    /// Changes a setting, or the [`PRESET`] under all the changes.
    pub fn change(&mut self, name: &str, value: &str) {
        match name.eq_ignore_ascii_case(PRESET) {
            true => self.preset = value.into(),
            false => self.changes.push((name.into(), value.into())),
        }
    }

    pub fn settings(&self) -> Result<Settings, Failure> {
        let mut settings = Settings::preset(&self.preset)?;
        for (name, value) in &self.changes {
            settings.set(name, value)?;
        }
        Ok(settings)
    }
}

fn group(text: &str, files: &InlineFiles) -> Result<Group, Failure> {
    Group::among(text, files)
        .map_err(|error| Failure::bad_input(format!("--group {text}: {error}")))
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds, such as 5 or 0.5")
}

fn millis(text: &str) -> Result<Duration, &'static str> {
    seconds(text).map(|time| time / 1000).or(Err("expected a number of milliseconds, such as 0.5"))
}

fn seed(text: &str) -> Result<u64, &'static str> {
    match text {
        "rand" => Ok(Plan::default().seed),
        "time" => Ok(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64),
        _ => text.parse().map_err(|_| "expected an unsigned number, `time` or `rand`"),
    }
}
