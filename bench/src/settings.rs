//! `latchlab settings`: the engine's registry, for people or as JSON.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use clap::Args;
use latchlab_engine::{Preset, Setting, Settings};
use serde_json::json;

use crate::console;
use crate::exit::{Exit, Failure};

#[derive(Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn execute(arguments: &Arguments) -> Result<Exit, Failure> {
    if arguments.json { console::json(as_json()) } else { console::result(Listing) }?;
    Ok(Exit::Success)
}

fn as_json() -> serde_json::Value {
    let defaults = Settings::default();
    let settings = Setting::all().iter().map(|setting| {
        json!({
            "name": setting.name(),
            "summary": setting.summary(),
            "default": defaults.get(setting.name()),
            "values": setting.values().iter().map(|&(name, _)| name).collect::<Vec<_>>(),
            "syntax": setting.syntax(),
        })
    });
    let presets = Preset::all()
        .iter()
        .map(|preset| (preset.name(), preset.settings().iter().collect::<BTreeMap<_, _>>()));
    json!({
        "settings": settings.collect::<Vec<_>>(),
        "lwlocks": Settings::lwlock_names().collect::<Vec<_>>(),
        "presets": BTreeMap::from_iter(presets),
    })
}

struct Listing;

impl Display for Listing {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let defaults = Settings::default();
        writeln!(f, "Settings, for --set NAME=VALUE. A star marks the default.")?;
        for setting in Setting::all() {
            writeln!(f, "\n{}: {}", setting.name(), setting.summary())?;
            let default = defaults.get(setting.name()).unwrap_or_default();
            let mut values = setting.values();
            if setting.syntax().is_some() && values.iter().all(|&(value, _)| value != default) {
                values.push((&default, ""));
            }
            for (value, summary) in values {
                let star = if value == default { '*' } else { ' ' };
                writeln!(f, "{}", format!("  {star} {value:<15} {summary}").trim_end())?;
            }
            if let Some(syntax) = setting.syntax() {
                writeln!(f, "    or {syntax}")?;
            }
        }

        let names = Settings::lwlock_names().collect::<Vec<_>>().join(", ");
        writeln!(f, "\nlwlock.NAME: Any value of lwlock, for the locks of one name")?;
        writeln!(f, "{}", textwrap::indent(&textwrap::fill(&names, 96), "    "))?;

        writeln!(f, "\nPresets, for --preset NAME, and where they differ from the defaults.")?;
        for preset in Preset::all() {
            writeln!(f, "\n{}: {}", preset.name(), preset.summary())?;
            for (name, value) in preset.settings().iter() {
                if defaults.get(name).as_ref() != Some(&value) {
                    writeln!(f, "    {name}={value}")?;
                }
            }
        }
        Ok(())
    }
}
