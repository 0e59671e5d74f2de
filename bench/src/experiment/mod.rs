//! `latchlab experiment`: a question and its comparisons, from a file.
//!
//! `file` reads the question and the comparisons.
//! `sweep` turns each comparison into a sweep for `compare` to run, and `scale` fits the sweep to
//! the host.

mod builtin;
mod file;
mod scale;
mod sweep;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use clap::{ArgMatches, Args};
use latchlab_engine::unknown_name;
use latchlab_workloads::{Length, Machine, Plan};
use serde::Serialize;

use crate::compare::layer::{self, Layer};
use crate::compare::{self, CommandLine, OutputFlags, Sweep, SweepFlags};
use crate::exit::{Exit, Failure};
use crate::figures::count;
use crate::machine::{self, MachineFlag};
use crate::{console, decode};
use file::{Experiment, ExperimentFile};
use sweep::ComparisonOnMachine;

const LARGEST_FILE_MIB: u64 = 4;

pub const EXAMPLES: &str = "\
Examples:
  latchlab experiment --list
  latchlab experiment snapshot-too-old --quick
  latchlab experiment snapshot-too-old --machine auto --quick
  latchlab experiment clog-contention --only savepoints -s 50 -c 16,64 -o clog
  latchlab experiment --show extension-lock > mine.toml; latchlab experiment mine.toml

The flags of compare go over those of the file, whose values replace the defaults above.";

#[derive(Args)]
#[command(mut_arg("partition_method", layer::independent))]
pub struct Arguments {
    /// A built-in experiment, or a TOML file
    #[arg(value_name = "NAME|FILE", required_unless_present_any = ["list", "show", "machine"])]
    experiment: Option<PathBuf>,
    /// List the built-in experiments
    #[arg(long, conflicts_with_all = ["experiment", "show"])]
    list: bool,
    /// Print a built-in experiment, to copy and edit
    #[arg(long, value_name = "NAME", conflicts_with = "experiment")]
    show: Option<String>,
    /// Take a quick look: small data, and a few short runs
    #[arg(long)]
    quick: bool,
    /// Run only these of its comparisons
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    only: Vec<String>,
    #[command(flatten)]
    machine: MachineFlag,
    #[command(flatten)]
    output: OutputFlags,
    /// Read from the matches, which know what was given and in what order.
    #[command(flatten)]
    _overrides: SweepFlags,
}

pub fn execute(
    arguments: &Arguments,
    matches: &ArgMatches,
    line: &CommandLine,
) -> Result<Exit, Failure> {
    if arguments.machine.asks_for_list() {
        return machine::list(arguments.output.json);
    }
    let Some(path) = &arguments.experiment else {
        match &arguments.show {
            Some(name) => show(name, arguments.output.json),
            None if arguments.list => list(arguments.output.json),
            None => Err(Failure::bad_input("name an experiment; --list shows the built-ins")),
        }?;
        return Ok(Exit::Success);
    };
    let experiment = open(path)?.parse()?;
    let machine = match &experiment.machine {
        _ if !arguments.machine.is_auto() => arguments.machine.load()?,
        Some(machine) => Some(machine.clone()),
        None => {
            return Err(Failure::bad_input(format!(
                "--machine auto: {} names no machine; give a file, or one of `--machine list`",
                path.display()
            )));
        }
    };
    // A fault of the host, such as a missing TMPDIR, must not be blamed on a line of the file.
    scale::check_plan(&Plan::default())?;
    forms(&experiment, machine.as_ref()).try_for_each(ComparisonOnMachine::check)?;
    if machine.is_none() && experiment.machine.is_some() {
        forms(&experiment, experiment.machine.as_ref()).try_for_each(ComparisonOnMachine::check)?;
    }

    let given = Layer::given(matches);
    let chosen = choose(forms(&experiment, machine.as_ref()).collect(), arguments)?;
    let prepare = |form: ComparisonOnMachine| form.prepare(arguments.quick, &given);
    let mut sweeps: Vec<_> = chosen.into_iter().map(prepare).collect::<Result<_, _>>()?;
    if let Some((first, source)) = sweeps.first_mut().zip(experiment.source) {
        first.notes.insert(0, format!("Source: {source}"));
    }
    sweeps[0].links = experiment.links;
    compare::conduct(Some(experiment.question), sweeps, &arguments.output, line)
}

fn forms<'a>(
    experiment: &'a Experiment,
    machine: Option<&'a Machine>,
) -> impl Iterator<Item = ComparisonOnMachine<'a>> {
    experiment.comparisons.iter().map(move |comparison| ComparisonOnMachine { comparison, machine })
}

fn built_in(name: &str) -> Result<ExperimentFile, Failure> {
    let file = builtin::all().find(|file| file.name == name);
    Ok(file.ok_or_else(|| unknown_name("experiment", name, builtin::names()))?)
}

/// Opens a built-in experiment, or else a file. Built-in names are tried first, since `-o` is
/// likely to have created a folder with the same name.
fn open(path: &Path) -> Result<ExperimentFile, Failure> {
    let name = path.display().to_string();
    built_in(&name).or_else(|unknown| match decode::read(path, LARGEST_FILE_MIB) {
        Ok(bytes) => Ok(ExperimentFile { text: decode::text(&name, &bytes)?, name }),
        Err(cause) if cause.kind() == ErrorKind::NotFound && !name.contains(['/', '.']) => {
            Err(unknown)
        }
        Err(cause) => Err(Failure::bad_input(format!("cannot read {name}: {cause}"))),
    })
}

/// The comparisons that `--only` names, or else all that suit `--quick`.
fn choose<'a>(
    forms: Vec<ComparisonOnMachine<'a>>,
    arguments: &Arguments,
) -> Result<Vec<ComparisonOnMachine<'a>>, Failure> {
    let Arguments { only, quick, .. } = arguments;
    let names = || forms.iter().map(|form| form.comparison.name.as_str());
    if let Some(name) = only.iter().find(|name| names().all(|known| known != *name)) {
        return Err(unknown_name("comparison", name, names()).into());
    }
    let is_wanted =
        |form: &ComparisonOnMachine| only.is_empty() || only.contains(&form.comparison.name);
    let (chosen, left_out): (Vec<_>, Vec<_>) =
        forms.into_iter().filter(is_wanted).partition(|form| !quick || form.quick().is_some());
    let left_out: Vec<_> = left_out.iter().map(|form| form.comparison.name.as_str()).collect();
    let omission = format!("--quick leaves out {}", left_out.join(", "));
    if chosen.is_empty() {
        return Err(Failure::bad_input(format!("{omission}, so there is nothing to run")));
    }
    if !left_out.is_empty() {
        console::note(omission);
    }
    Ok(chosen)
}

fn show(name: &str, json: bool) -> Result<(), Failure> {
    let ExperimentFile { name, text } = built_in(name)?;
    if json {
        return console::json(serde_json::json!({ "name": name, "text": text }));
    }
    console::result(text)
}

#[derive(Serialize)]
struct ListedExperiment {
    name: String,
    question: String,
    /// The machine that `--machine auto` selects.
    machine: Option<String>,
    comparisons: Vec<String>,
    runs: usize,
    /// The time spent measuring, without loading and checks.
    seconds: f64,
}

impl ListedExperiment {
    fn new(file: ExperimentFile) -> Result<Self, Failure> {
        let Experiment { question, machine, comparisons, .. } = file.parse()?;
        let machine = machine.map(|machine| machine.name().into());
        let mut entry = Self {
            name: file.name,
            question,
            machine,
            comparisons: Vec::new(),
            runs: 0,
            seconds: 0.0,
        };
        for comparison in &comparisons {
            let Sweep { name, plan, clients, rounds, arms, .. } =
                ComparisonOnMachine { comparison, machine: None }.build(&Layer::default())?;
            let runs = clients.len() * rounds * arms.len();
            if let Length::Time(time) = plan.length {
                entry.seconds += runs as f64 * (time + plan.warmup).as_secs_f64();
            }
            entry.runs += runs;
            entry.comparisons.push(name);
        }
        Ok(entry)
    }
}

fn list(json: bool) -> Result<(), Failure> {
    let entries = builtin::all().map(ListedExperiment::new).collect::<Result<Vec<_>, _>>()?;
    if json {
        return console::json(serde_json::json!({ "experiments": entries }));
    }
    let describe =
        |ListedExperiment { name, question, machine, runs, seconds, .. }: &ListedExperiment| {
            let minutes = count((seconds / 60.0).round() as usize, "minute");
            let model =
                machine.as_ref().map_or(String::new(), |it| format!(", or modelled on {it}"));
            format!("{name}: {runs} runs, {minutes} of measuring{model}\n  {question}\n\n")
        };
    let closing = "Loading, restoring and checking large data can double or treble the time.\n\
                   With --quick, each takes under 30 s, or one or two minutes with --machine auto.\n";
    console::result(entries.iter().map(describe).collect::<String>() + closing)
}
