//! Sums the statistics of each script command over the clients.

use crate::language::CommandStats;
use crate::outcome::CommandUse;
use crate::script::{Script, ScriptSource};
use crate::warning::Warning;

/// For each script of a mix, the statistics of its commands.
#[derive(Default)]
pub(super) struct CommandTotals(Vec<Vec<CommandStats>>);

impl CommandTotals {
    pub fn add(&mut self, client: Vec<Vec<CommandStats>>) {
        if self.0.is_empty() {
            self.0 = client;
            return;
        }
        for (sum, each) in self.0.iter_mut().flatten().zip(client.into_iter().flatten()) {
            sum.runs += each.runs;
            sum.rows += each.rows;
            sum.missed += each.missed;
            sum.is_keyed |= each.is_keyed;
            sum.difference = sum.difference.or(each.difference);
            sum.time += each.time;
        }
    }

    /// The commands of the script at `place` in the mix.
    pub fn uses(&self, place: usize, script: &Script) -> Vec<CommandUse> {
        let uses = self.of(place, script).map(|(line, text, stats)| CommandUse {
            line,
            text,
            runs: stats.runs,
            rows: stats.rows,
            mean_ns: stats.time.as_nanos().checked_div(stats.runs.into()).map(|ns| ns as u64),
        });
        uses.collect()
    }

    /// A warning for each script that has a statement whose keys mostly found no row.
    pub fn misses(&self, scripts: &[Script]) -> Vec<Warning> {
        let warning = |(place, script)| {
            let mostly_missed =
                |stats: &CommandStats| stats.is_keyed && 2 * stats.missed > stats.runs;
            let (line, _, CommandStats { missed, runs, .. }) =
                self.of(place, script).find(|(_, _, stats)| mostly_missed(stats))?;
            let message = format!(
                "{}:{line} found no row in {missed} of {runs} runs, and a miss costs less than \
                 the work; check its keys against the scale, and see the rows under -r",
                script.name()
            );
            Some(Warning::new("rows-missed", message))
        };
        scripts.iter().enumerate().filter_map(warning).collect()
    }

    /// For each script, the first statement that ran and that PostgreSQL would run otherwise.
    pub fn differences(&self, scripts: &[Script]) -> Vec<String> {
        let first = |(place, script)| {
            self.of(place, script).find_map(|(line, _, stats)| {
                Some(format!("{}:{line} {}", script.name(), stats.difference?.describe()))
            })
        };
        scripts.iter().enumerate().filter_map(first).collect()
    }

    fn of<'a>(
        &'a self,
        place: usize,
        script: &'a Script,
    ) -> impl Iterator<Item = (u32, String, &'a CommandStats)> {
        let commands = match &script.source {
            ScriptSource::Builtin(builtin) => builtin.statements(),
            ScriptSource::File(program) => {
                program.commands().map(|(line, text)| (line, text.into())).collect()
            }
        };
        let stats = self.0.get(place).into_iter().flatten();
        commands.into_iter().zip(stats).map(|((line, text), stats)| (line, text, stats))
    }
}
