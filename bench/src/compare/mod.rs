//! `latchlab compare`: several arms over client counts, repeated and interleaved.
//!
//! - Whatever can be refused is refused before the first run.
//! - Only a run that reached its end and passed its check enters the results.
//! - Either every run is on one modelled machine, or none is.
//! - The folder of `-o` holds every finished run, however the process ends.

mod folder;
mod host;
pub mod layer;
mod line;
mod outside;
mod pool;
mod progress;
mod resume;
mod runner;
mod schedule;
mod sweep;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use clap::{ArgMatches, Args};
use latchlab_workloads::{InlineFiles, Series};

use crate::exit::{Exit, Failure};
use crate::machine::{self, MachineFlag};
use crate::report::{self, Format};
use crate::results::{Comparison, Results, Verdict, label};
use crate::{console, flags, run, signals};
pub use folder::{Folder, REPORT};
pub use host::{describe_host, read_kernel_file};
pub use line::{CommandLine, quote};
pub use sweep::{PlannedArm, Subject, Sweep, SweepFlags};

pub const EXAMPLES: &str = "\
Examples:
  latchlab compare -S -c 1,8,32 --vary preset=pg18,tuned -o results
  latchlab compare -S -c 2 --idle 5000 --vary snapshot=pgxact,reuse
  latchlab compare -S -c 16,64 --vary preset=pg9.6,pg18 --machine xeon-4s-64t
  latchlab compare -S -c 8 --arm old='--preset pg13' --arm new='--set snapshot=csn'
  latchlab compare -c 1,4 --vary preset=pg18 \\
      --command 'postgres=pgbench -S -M prepared -c {clients} -T {seconds}'";

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    machine: MachineFlag,
    #[command(flatten)]
    sweep: SweepFlags,
    #[command(flatten)]
    output: OutputFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Results")]
pub struct OutputFlags {
    /// Save results.json after each run, and report.html at the end
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Go on with the comparison that is saved in DIR
    #[arg(long, requires = "output")]
    pub resume: bool,
    /// Exit with 3 if an arm is `slower` than the baseline, by more than this
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    pub fail_if_slower: Option<f64>,
    /// Print the results as one JSON object
    #[arg(long)]
    pub json: bool,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse().ok();
    percent.filter(|percent| (0.0..100.0).contains(percent)).ok_or("expected from 0 to below 100")
}

pub fn execute(
    arguments: Arguments,
    matches: &ArgMatches,
    line: &CommandLine,
) -> Result<Exit, Failure> {
    let Arguments { machine, sweep, output } = arguments;
    if sweep.asks_for_list() {
        return run::list_workloads(output.json);
    }
    if machine.asks_for_list() {
        return machine::list(output.json);
    }
    sweep.refuse_conflicts()?;
    let sweep = sweep.into_sweep(matches, machine.load()?.as_ref(), &InlineFiles::default())?;
    if sweep.arms.iter().any(|arm| arm.plan().is_some()) {
        flags::note_default_workload(matches);
    }
    conduct(None, vec![sweep], &output, line)
}

/// Checks, runs, saves and reports the sweeps, one after the other.
pub fn conduct(
    question: Option<String>,
    mut sweeps: Vec<Sweep>,
    output: &OutputFlags,
    line: &CommandLine,
) -> Result<Exit, Failure> {
    sweeps.iter().try_for_each(Sweep::check_source)?;
    let cancel = signals::catch()?;
    let folder = output.output.as_deref().map(Folder::lock).transpose()?;
    let earlier = folder.as_ref().map(|folder| folder.earlier(output.resume)).transpose()?;
    let series = Series::default();
    let mut results = match earlier.flatten() {
        Some(earlier) => resume::adopt(earlier, question.as_deref(), &mut sweeps)?,
        None => begin(question, &mut sweeps, line, &series, &cancel)?,
    };

    let mut ending = Ok(());
    if !results.complete {
        if let Some(folder) = &folder {
            // Nothing has run yet, so a folder that takes no file is bad input.
            folder.save(&results).map_err(|failure| Failure::bad_input(failure.message))?;
        }
        ending = runner::run(&sweeps, &series, &mut results, folder.as_ref(), &cancel);
    }

    // The report is both saved and printed, even if one of the two fails.
    let filed = folder.as_ref().map_or(Ok(()), |folder| folder.save_report(&results));
    let printed = print(&results, output.json);
    if ending.is_err() && folder.is_some() && !results.runs.is_empty() {
        console::note("The same command with --resume goes on from the saved runs.");
    }
    ending.and(filed).and(printed)?;
    Ok(output.fail_if_slower.map_or(Exit::Success, |percent| gate(&results, percent)))
}

/// Runs one sweep for another subcommand, and prints and saves nothing but its progress.
pub fn measure(
    sweep: Sweep,
    line: &CommandLine,
    series: &Series,
    cancel: &AtomicBool,
) -> Result<Results, Failure> {
    let sweeps = &mut [sweep];
    let mut results = begin(None, sweeps, line, series, cancel)?;
    runner::run(sweeps, series, &mut results, None, cancel).map(|()| results)
}

/// Settles the size of the buffer pools and the `work`, and returns results that have no runs yet.
fn begin(
    question: Option<String>,
    sweeps: &mut [Sweep],
    line: &CommandLine,
    series: &Series,
    cancel: &AtomicBool,
) -> Result<Results, Failure> {
    sweeps.iter_mut().try_for_each(pool::settle)?;
    let seeding = sweeps.iter().find(|sweep| sweep.is_seeded).or(sweeps.first());
    let seed = seeding.ok_or_else(|| Failure::bad_input("there is nothing to compare"))?.plan.seed;
    for sweep in &mut *sweeps {
        let Some(mut baseline) = sweep.arms.iter().find_map(PlannedArm::plan).cloned() else {
            continue;
        };
        baseline.seed = seed;
        if let Some(work) = sweep.rate.work(series, &baseline, cancel)? {
            sweep.set_for_all(flags::WORK, &work)?;
        }
    }
    let machine = host::testbed(sweeps);
    Ok(Results {
        source: machine.source(),
        measured_by: console::VERSION.into(),
        commit: console::COMMIT.map(Into::into),
        command: line.with_seed(seed),
        seed,
        question,
        machine,
        complete: false,
        parts: sweeps.iter().map(Sweep::part).collect(),
        runs: Vec::new(),
        comparisons: Vec::new(),
        warnings: Vec::new(),
    })
}

fn print(results: &Results, json: bool) -> Result<(), Failure> {
    results.warnings.iter().for_each(console::warning);
    if json {
        console::json(results)
    } else if results.runs.is_empty() {
        Ok(())
    } else {
        console::result(report::render(results, Format::Text))
    }
}

/// Applies `--fail-if-slower`: names each cell that is slower by more than `percent`, and picks the
/// exit code.
fn gate(results: &Results, percent: f64) -> Exit {
    let cells = &results.comparisons;
    if cells.is_empty() || cells.iter().any(|cell| cell.low.is_none()) {
        console::note(
            "warning: --fail-if-slower judges only where there is an interval, \
             which takes two arms, two rounds, steady rates above zero and any placement applied",
        );
    }
    let place = results.model().map_or(String::new(), |it| format!(" on the modelled {}", it.name));
    let mut exit = Exit::Success;
    for Comparison { part, arm, baseline, clients, ratio, verdict, .. } in cells {
        if let (Verdict::Slower, Some(ratio)) = (verdict, *ratio)
            && ratio < 1.0 - percent / 100.0
        {
            let (arm, loss) = (label(part, arm), 100.0 * (1.0 - ratio));
            console::note(format_args!(
                "regression: {arm} is {loss:.1}% slower than {baseline} with -c {clients}{place}, \
                 and --fail-if-slower allows {percent}%"
            ));
            exit = Exit::Regression;
        }
    }
    exit
}
