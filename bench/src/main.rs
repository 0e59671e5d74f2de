//! The `latchlab` command.

mod check;
mod compare;
mod console;
mod exit;
mod experiment;
mod figures;
mod flags;
mod machine;
mod report;
mod results;
mod run;
mod settings;
mod signals;
mod sql;
mod topology;

use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use exit::{Exit, Failure};

/// Measures the contested mechanisms of a small, real storage engine.
#[derive(Parser)]
#[command(name = "latchlab", version, propagate_version = true, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Load pgbench's tables, run clients on them, and say where they waited
    #[command(after_help = run::EXAMPLES)]
    Run(Box<run::Arguments>),
    /// Run several configurations in interleaved rounds, and say which is faster
    #[command(after_help = compare::EXAMPLES)]
    Compare(Box<compare::Arguments>),
    /// Run a saved set of comparisons: a built-in thread from pgsql-hackers, or a file
    #[command(after_help = experiment::EXAMPLES)]
    Experiment(Box<experiment::Arguments>),
    /// Print the report of saved results again, as text, Markdown, CSV or HTML
    Report(report::Arguments),
    /// Recover kept data, and verify its pages, indexes and catalog
    Check(check::Arguments),
    /// Run SQL statements on kept data, and print their rows as psql -At does
    Sql(sql::Arguments),
    /// List the settings, their values and the presets
    Settings(settings::Arguments),
    /// Show the machine's sockets, nodes, caches and cores, and measure their latencies
    Topology(topology::Arguments),
}

fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let matches = matches.subcommand().map_or(&matches, |(_, matches)| matches);
    let exit = execute(cli.command, matches).unwrap_or_else(|failure| {
        console::note(format_args!("error: {}", failure.message));
        failure.exit
    });
    ExitCode::from(exit as u8)
}

fn execute(command: Command, matches: &ArgMatches) -> Result<Exit, Failure> {
    match command {
        Command::Run(arguments) => run::execute(*arguments, matches),
        Command::Compare(arguments) => compare::execute(*arguments, matches),
        Command::Experiment(arguments) => experiment::execute(&arguments, matches),
        Command::Report(arguments) => report::execute(&arguments),
        Command::Check(arguments) => check::execute(&arguments),
        Command::Sql(arguments) => sql::execute(&arguments),
        Command::Settings(arguments) => settings::execute(&arguments),
        Command::Topology(arguments) => topology::execute(&arguments),
    }
}
