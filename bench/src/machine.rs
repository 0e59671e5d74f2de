//! `--machine`: the choice of a modelled machine, and the label that marks modelled results.

use std::time::Duration;

use clap::Args;
use latchlab_workloads::{Length, Machine, Outcome, Plan};
use serde_json::{Value, json};

use crate::console;
use crate::exit::{Exit, Failure};
use crate::flags::LIST;

/// The value of `--machine` that selects the machine named in an experiment's file.
const AUTO: &str = "auto";
/// The default length of a modelled run. Modelled rates settle in this time, and each modelled
/// second takes many real seconds.
const DEFAULT_TIME: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct MachineFlag {
    /// Use a modelled machine, where times are virtual: a file, or a built-in, which `list` names.
    /// For an experiment, `auto` is the one that its file names
    #[arg(long, value_name = "NAME|FILE")]
    machine: Option<String>,
}

impl MachineFlag {
    pub fn asks_for_list(&self) -> bool {
        self.machine.as_deref() == Some(LIST)
    }

    pub fn is_auto(&self) -> bool {
        self.machine.as_deref() == Some(AUTO)
    }

    /// Loads the modelled machine. Returns `None` if the flag is absent, and runs are on the host.
    pub fn load(&self) -> Result<Option<Machine>, Failure> {
        if self.is_auto() {
            return Err(Failure::bad_input(
                "--machine auto is for an experiment, whose file names a machine; \
                 here give a file, or one of `--machine list`",
            ));
        }
        self.machine.as_deref().map(load).transpose()
    }
}

pub fn load(name_or_path: &str) -> Result<Machine, Failure> {
    Machine::load(name_or_path).map_err(|error| Failure::bad_input(error.to_string()))
}

/// The plan that flags start from.
pub fn default_plan(machine: Option<&Machine>) -> Plan {
    let mut plan = Plan::default();
    if let Some(machine) = machine {
        (plan.machine, plan.length) = (Some(machine.clone()), Length::Time(DEFAULT_TIME));
    }
    plan
}

/// Returns the suffix for a line or title with modelled figures, so that the line is not mistaken
/// for a measurement when it is quoted alone.
pub fn mark(is_modelled: bool) -> &'static str {
    if is_modelled { " (modelled)" } else { "" }
}

/// Says what a modelled run's clients stood for.
pub fn stands_for(outcome: &Outcome) -> &'static str {
    match outcome.settings.get("client_model").map(String::as_str) {
        Some("pgbench") => "a PostgreSQL server under pgbench",
        _ => "latchlab's own threads",
    }
}

pub fn as_json(machine: &Machine) -> Value {
    let topology = machine.topology();
    json!({
        "source": "modelled",
        "name": machine.name(),
        "description": machine.description(),
        "sockets": topology.sockets().len(),
        "nodes": topology.nodes().len(),
        "cores": topology.cores().len(),
        "cpus": machine.cpus(),
        "text": machine.to_string(),
    })
}

pub fn list(json: bool) -> Result<Exit, Failure> {
    let all = Machine::builtins();
    if json {
        console::json(json!({ "machines": all.iter().map(as_json).collect::<Vec<_>>() }))?;
    } else {
        let line = |machine: &Machine| format!("{:<18}{}\n", machine.name(), machine.description());
        console::result(all.iter().map(line).collect::<String>())?;
    }
    Ok(Exit::Success)
}
