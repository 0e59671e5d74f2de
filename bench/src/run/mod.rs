//! `latchlab run`: one measurement.

mod hot_lines;
mod pgbench;
mod placement;
mod progress;
mod text;
pub mod time_use;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use clap::{ArgMatches, Args};
use latchlab_workloads::{Builtin, InlineFiles, Location, Outcome, Plan, Series, Warning};
use serde::Serialize;

use crate::exit::{Exit, Failure};
use crate::flags::{
    self, EngineFlags, LengthFlags, LogFlags, RateFlag, SessionFlags, WorkloadFlags,
};
use crate::machine::{self, MachineFlag};
use crate::{check, console, signals};
pub use progress::Progress;
use text::RunReport;

pub const EXAMPLES: &str = "\
Examples:
  latchlab run -S -s 10 -c 8 --preset pg18
  latchlab run -S -s 10 -c 8 --preset tuned
  latchlab run -b tpcb-like -s 10 -c 32 --data-dir data
  latchlab run -b bulk-insert -c 16 -D method=insert -P 1
  latchlab run -S -s 10 -c 64 --set work=54us --machine xeon-4s-64t";

#[derive(Args)]
pub struct Arguments {
    /// The number of clients, each a thread
    #[arg(short, long, value_name = "N", default_value_t = 1, allow_negative_numbers = true)]
    #[arg(alias = "clients")]
    client: usize,
    #[command(flatten)]
    session: SessionFlags,
    #[command(flatten)]
    machine: MachineFlag,
    /// Keep the data: load a missing or empty folder, or reopen one that latchlab filled
    #[arg(long, value_name = "DIR", conflicts_with = "one_client_tps")]
    data_dir: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long)]
    pub json: bool,
    /// Print a built-in workload as a script for -f, and run nothing
    #[arg(long, value_name = "NAME")]
    show_script: Option<Builtin>,
    #[command(flatten)]
    workload: WorkloadFlags,
    #[command(flatten)]
    length: LengthFlags,
    #[command(flatten)]
    log: LogFlags,
    #[command(flatten)]
    engine: EngineFlags,
    #[command(flatten)]
    rate: RateFlag,
}

#[derive(Serialize)]
struct Json<'a> {
    source: &'static str,
    preset: &'a str,
    #[serde(flatten)]
    outcome: &'a Outcome,
}

impl Arguments {
    /// Prints the list or the script that the flags ask for in place of a run, if they do.
    pub fn answer_inquiry(&self) -> Option<Result<Exit, Failure>> {
        match self.show_script {
            Some(builtin) => Some(print_script(builtin, self.json)),
            None if self.workload.asks_for_list() => Some(list_workloads(self.json)),
            None => self.machine.asks_for_list().then(|| machine::list(self.json)),
        }
    }

    /// Builds the plan. The flags that come with it include any `work` that `--one-client-tps` chose.
    pub fn into_plan(
        self,
        matches: &ArgMatches,
        cancel: &AtomicBool,
    ) -> Result<(Plan, EngineFlags), Failure> {
        let Self {
            client,
            session,
            machine,
            data_dir,
            workload,
            length,
            log,
            mut engine,
            rate,
            ..
        } = self;
        let mut plan = machine::default_plan(machine.load()?.as_ref());
        plan.clients = client;
        session.apply(&mut plan);
        plan.location = data_dir.map_or(plan.location, Location::Kept);
        rate.refuse_work(&engine.changes)?;
        rate.imply(&mut engine, &plan);
        plan.settings = engine.settings()?;
        workload.apply(&mut plan, matches, &InlineFiles::default())?;
        length.apply(&mut plan);
        log.apply(&mut plan);
        flags::note_default_workload(matches);
        if let Some(work) = rate.work(&Series::default(), &plan, cancel)? {
            plan.settings.set(flags::WORK, &work)?;
            engine.change(flags::WORK, &work);
        }
        Ok((plan, engine))
    }
}

pub fn execute(arguments: Arguments, matches: &ArgMatches) -> Result<Exit, Failure> {
    if let Some(answer) = arguments.answer_inquiry() {
        return answer;
    }
    let (json, cancel) = (arguments.json, signals::catch()?);
    let (plan, engine) = arguments.into_plan(matches, &cancel)?;
    let mut outcome = {
        let mut progress = Progress::new(&plan);
        latchlab_workloads::run(&plan, &cancel, &mut |event| progress.show(event))?
    };
    if engine.changes.iter().any(|(name, _)| name.eq_ignore_ascii_case("huge_pages")) {
        outcome.warnings.extend(outcome.missing_huge_pages().or(unmodelled_huge_pages(&outcome)));
    }

    if json {
        console::json(Json {
            source: outcome.source(),
            preset: &engine.preset,
            outcome: &outcome,
        })?;
    } else {
        console::result(RunReport { outcome: &outcome, plan: &plan, engine: &engine })?;
    }
    Ok(conclude(&outcome))
}

/// Warns that `huge_pages=transparent` did nothing on a modelled machine. The driver warns of the
/// other values, but cannot know that the user asked for this one, which is the default.
fn unmodelled_huge_pages(outcome: &Outcome) -> Option<Warning> {
    (outcome.machine.is_some() && outcome.settings.get("huge_pages")? == "transparent").then(|| {
        let message = "huge_pages=transparent did nothing, as the model has no page sizes. \
                       To have it applied, run without --machine";
        Warning::new(Warning::NOT_APPLIED, message)
    })
}

/// Says what is wrong with an outcome, and picks the exit code.
fn conclude(outcome: &Outcome) -> Exit {
    outcome.warnings.iter().for_each(console::warning);
    match check::conclude(outcome.check, &outcome.check_failures) {
        Exit::Success if !outcome.complete => Exit::Interrupted,
        exit => exit,
    }
}

fn print_script(builtin: Builtin, json: bool) -> Result<Exit, Failure> {
    let name = builtin.name();
    let script = builtin.script().ok_or_else(|| {
        Failure::bad_input(format!(
            "{name} has no script, as it makes its own rows; run it with -b"
        ))
    })?;
    if json {
        console::json(serde_json::json!({"name": name, "script": script}))?;
    } else {
        console::result(script)?;
    }
    Ok(Exit::Success)
}

pub fn list_workloads(json: bool) -> Result<Exit, Failure> {
    let all = Builtin::ALL.iter().map(|builtin| (builtin.name(), builtin.summary()));
    if json {
        let all = all.map(|(name, summary)| serde_json::json!({"name": name, "summary": summary}));
        console::json(serde_json::json!({ "workloads": all.collect::<Vec<_>>() }))?;
    } else {
        let lines = all.map(|(name, summary)| format!("{name:<17}{summary}\n"));
        console::result(lines.collect::<String>())?;
    }
    Ok(Exit::Success)
}
