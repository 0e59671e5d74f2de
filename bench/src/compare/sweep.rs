//! One comparison: its flags, and the arms that they stand for.

use std::collections::{BTreeMap, HashMap};

use clap::{ArgMatches, Args, Command, FromArgMatches};
use latchlab_engine::MAX_CLIENTS;
use latchlab_workloads::{InlineFiles, Length, Machine, Plan};

use super::layer::{ARMS, Layer};
use super::line;
use crate::exit::Failure;
use crate::flags::{self, EngineFlags, LengthFlags, RateFlag, SessionFlags, WorkloadFlags};
use crate::results::{Arm, Part, label};
use crate::{foreign, machine};

/// The limit on the number of arms times the number of client counts.
const MAX_CELLS: usize = 4096;
const MAX_RUNS: usize = 100_000;
/// Flags that a [`Part`] holds in other fields, that come from the plan, or that change no figure.
const NOT_SHARED: &str = "client vary command arm runs random_seed scale time transactions \
                          progress jobs no_vacuum";

#[derive(Args)]
pub struct SweepFlags {
    /// The numbers of clients to measure at
    #[arg(short, long, value_name = "N,N,...", default_value = "1", value_parser = counts)]
    #[arg(alias = "clients", allow_hyphen_values = true)]
    client: Counts,
    /// Make an arm of each value of a setting, or of `preset`; repeated, of each combination
    #[arg(long, value_name = "NAME=A,B,...", value_parser = flags::assignment)]
    vary: Vec<(String, String)>,
    /// Make an arm of a shell command that prints `tps = N`; {clients} and {seconds} are filled in
    #[arg(long, value_name = "NAME=COMMAND", value_parser = flags::assignment)]
    command: Vec<(String, String)>,
    /// Make an arm with flags of its own, which go over the others
    #[arg(long, value_name = "NAME=FLAGS", value_parser = flags::assignment)]
    arm: Vec<(String, String)>,
    /// Run each arm this often at each number of clients
    #[arg(long, value_name = "N", default_value_t = 6, allow_negative_numbers = true)]
    runs: usize,
    #[command(flatten)]
    session: SessionFlags,
    #[command(flatten)]
    workload: WorkloadFlags,
    #[command(flatten)]
    length: LengthFlags,
    #[command(flatten)]
    engine: EngineFlags,
    #[command(flatten)]
    rate: RateFlag,
}

/// The client counts of `-c`. To clap they are one value, so that a later list replaces an earlier
/// one.
#[derive(Clone)]
struct Counts(Vec<usize>);

fn counts(text: &str) -> Result<Counts, String> {
    let mut counts = Vec::new();
    for word in text.split(',') {
        let count = word.trim().parse().ok().filter(|count| (1..=MAX_CLIENTS).contains(count));
        let count = count
            .ok_or_else(|| format!("expected numbers from 1 to {MAX_CLIENTS}, such as 1,8,32"))?;
        if counts.contains(&count) {
            return Err(format!("{count} is listed twice"));
        }
        counts.push(count);
    }
    Ok(Counts(counts))
}

/// Arms that are compared with each other, at some client counts.
#[derive(Clone)]
pub struct Sweep {
    /// The name of an experiment's comparison. It is empty for `compare`.
    pub name: String,
    pub notes: Vec<String>,
    pub links: Vec<String>,
    /// The plan that the arms have in common.
    pub plan: Plan,
    pub clients: Vec<usize>,
    pub rounds: usize,
    /// The arms, of which the first is the baseline.
    pub arms: Vec<PlannedArm>,
    /// The flags that the arms share, except for the scale and the length.
    shared: Vec<String>,
    /// Whether the user chose the plan's seed. Otherwise the seed was drawn at random.
    pub(super) is_seeded: bool,
    pub(super) rate: RateFlag,
}

/// An arm that is yet to run.
#[derive(Clone)]
pub struct PlannedArm {
    pub name: String,
    /// What the arm changes, as a phrase for the report's first sentence.
    pub change: Option<String>,
    /// The flags that the arm adds to the shared ones.
    pub flags: String,
    /// The rates that others have published for this arm, by client count.
    pub published: BTreeMap<usize, f64>,
    pub subject: Subject,
}

/// What an arm runs.
#[derive(Clone)]
pub enum Subject {
    Command(String),
    /// Each run sets the plan's clients and seed, and varies its machine.
    Engine {
        preset: String,
        plan: Box<Plan>,
    },
}

impl PlannedArm {
    pub fn new(name: String, subject: Subject) -> Self {
        Self { name, change: None, flags: String::new(), published: BTreeMap::new(), subject }
    }

    /// Returns the arm's plan, unless the arm is an outside program.
    pub fn plan(&self) -> Option<&Plan> {
        match &self.subject {
            Subject::Engine { plan, .. } => Some(plan),
            Subject::Command(_) => None,
        }
    }

    pub fn plan_mut(&mut self) -> Option<&mut Plan> {
        match &mut self.subject {
            Subject::Engine { plan, .. } => Some(plan),
            Subject::Command(_) => None,
        }
    }

    fn arm(&self) -> Arm {
        let settings = self.plan().into_iter().flat_map(|plan| plan.settings.iter());
        Arm {
            name: self.name.clone(),
            change: self.change.clone(),
            flags: self.flags.clone(),
            command: match &self.subject {
                Subject::Command(command) => Some(command.clone()),
                Subject::Engine { .. } => None,
            },
            settings: settings.map(|(name, value)| (name.to_owned(), value)).collect(),
            published: self.published.clone(),
        }
    }
}

impl Sweep {
    /// A sweep of these arms, at the plan's client count and with its seed.
    pub fn of(plan: &Plan, arms: Vec<PlannedArm>, rounds: usize) -> Self {
        Self {
            name: String::new(),
            notes: Vec::new(),
            links: Vec::new(),
            plan: plan.clone(),
            clients: vec![plan.clients],
            rounds,
            arms,
            shared: Vec::new(),
            is_seeded: true,
            rate: RateFlag { one_client_tps: None },
        }
    }

    /// Parses flags that come from several layers. A later flag replaces any earlier flag that it
    /// contradicts.
    pub fn parse(
        words: &[String],
        machine: Option<&Machine>,
        files: &InlineFiles,
    ) -> Result<Self, Failure> {
        let matches = SweepFlags::definition()
            .mut_arg("transactions", |flag| flag.overrides_with("time"))
            .try_get_matches_from(words)
            .map_err(|error| foreign::in_comparison(&error).unwrap_or_else(|| error.into()))?;
        let mut flags = SweepFlags::from_arg_matches(&matches)?;
        for list in [&mut flags.vary, &mut flags.command, &mut flags.arm] {
            while let Some((earlier, later)) = repeated(list) {
                list[earlier] = list.remove(later);
            }
        }
        flags.into_sweep(&matches, machine, files)
    }

    /// Refuses to set a measured arm beside modelled ones.
    pub(super) fn check_source(&self) -> Result<(), Failure> {
        match self.arms.iter().find(|arm| arm.plan().is_none()).zip(self.plan.machine.as_ref()) {
            Some((arm, machine)) => Err(Failure::bad_input(format!(
                "{} is a --command, which cannot run on --machine {}; \
                 no comparison mixes measured with modelled runs",
                label(&self.name, &arm.name),
                machine.name()
            ))),
            None => Ok(()),
        }
    }

    /// Gives every arm on latchlab's engine this value of a setting.
    pub(super) fn set_for_all(&mut self, name: &str, value: &str) -> Result<(), Failure> {
        let mut plans = self.arms.iter_mut().filter_map(PlannedArm::plan_mut);
        Ok(plans.try_for_each(|plan| plan.settings.set(name, value))?)
    }

    /// The sweep as the results record it.
    pub(super) fn part(&self) -> Part {
        let scale = self.plan.scale.map(|scale| format!("-s {scale}"));
        let length = match self.plan.length {
            Length::Time(time) => Some(format!("-T {}", time.as_secs_f64())),
            Length::Transactions(each) => Some(format!("-t {each}")),
            _ => None,
        };
        let flags: Vec<_> = self.shared.iter().cloned().chain(scale).chain(length).collect();
        let files = self.arms.iter().filter_map(PlannedArm::plan).flat_map(Plan::files);
        Part {
            files: files.map(|(name, text)| (name.into(), text.into())).collect(),
            links: self.links.clone(),
            name: self.name.clone(),
            flags: flags.join(" "),
            notes: self.notes.clone(),
            clients: self.clients.clone(),
            rounds: self.rounds,
            arms: self.arms.iter().map(PlannedArm::arm).collect(),
        }
    }
}

/// Returns the two positions of the first name that occurs twice.
fn repeated(list: &[(String, String)]) -> Option<(usize, usize)> {
    let mut seen = HashMap::new();
    let mut names = list.iter().map(|(name, _)| name.to_ascii_lowercase()).enumerate();
    names.find_map(|(later, name)| Some((seen.insert(name, later)?, later)))
}

impl SweepFlags {
    pub fn definition() -> Command {
        let command = Command::new("compare").no_binary_name(true).disable_help_flag(true);
        Self::augment_args(command.args_override_self(true))
    }

    pub(super) fn asks_for_list(&self) -> bool {
        self.workload.asks_for_list()
    }

    /// Refuses flags that contradict each other on one command line. In an experiment, the later
    /// layer would win instead.
    pub(super) fn refuse_conflicts(&self) -> Result<(), Failure> {
        self.rate.refuse_work(&self.engine.changes).and(self.rate.refuse_work(&self.vary))
    }

    pub(super) fn into_sweep(
        mut self,
        matches: &ArgMatches,
        machine: Option<&Machine>,
        files: &InlineFiles,
    ) -> Result<Sweep, Failure> {
        self.check_size()?;
        for (flag, list) in
            [("--vary", &self.vary), ("--command", &self.command), ("--arm", &self.arm)]
        {
            if let Some((_, later)) = repeated(list) {
                return Err(Failure::bad_input(format!("{flag} names {} twice", list[later].0)));
            }
        }
        let mut plan = machine::default_plan(machine);
        self.rate.imply(&mut self.engine, &plan);
        plan.settings = self.engine.settings()?;
        self.session.apply(&mut plan);
        self.workload.apply(&mut plan, matches, files)?;
        self.length.apply(&mut plan);

        let commands = self.command.into_iter().map(|(name, text)| outsider(name, text, &plan));
        let mut arms = commands.collect::<Result<Vec<_>, _>>()?;
        if arms.is_empty() && self.arm.is_empty() || !self.vary.is_empty() {
            for choices in combinations(&self.vary) {
                arms.push(variant(&choices, &self.engine, &plan)?);
            }
        }
        for (name, text) in self.arm {
            let arm = own_arm(&name, &text, matches, machine, files);
            arms.push(arm.map_err(|it| Failure {
                message: format!("--arm {name}: {}", it.message),
                ..it
            })?);
        }
        number_twins(&mut arms);

        let is_shared = |id: &str| !NOT_SHARED.split(' ').any(|other| other == id);
        let mut seeds = matches.get_raw("random_seed").into_iter().flatten();
        Ok(Sweep {
            clients: self.client.0,
            rate: self.rate,
            shared: line::given(&Self::definition(), matches, is_shared),
            is_seeded: seeds.any(|seed| seed.to_string_lossy().parse::<u64>().is_ok()),
            ..Sweep::of(&plan, arms, self.runs)
        })
    }

    /// Refuses a sweep with too many cells or runs. It counts the arms without building them.
    fn check_size(&self) -> Result<(), Failure> {
        let values = self.vary.iter().map(|(_, values)| values.split(',').count());
        let ours = values.reduce(usize::saturating_mul).unwrap_or(0);
        let arms = ours.saturating_add(self.command.len() + self.arm.len()).max(1);
        let cells = arms.saturating_mul(self.client.0.len());
        let cause = if cells > MAX_CELLS {
            format!(
                "the arms and client counts make {cells} cells, and at most {MAX_CELLS} are run"
            )
        } else if !(1..=MAX_RUNS / cells).contains(&self.runs) {
            let (most, runs) = (MAX_RUNS / cells, self.runs);
            format!("--runs must be from 1 to {most} ({MAX_RUNS} runs in all), not {runs}")
        } else {
            return Ok(());
        };
        Err(Failure::bad_input(cause))
    }
}

/// Builds the arm of `--arm NAME=FLAGS`, whose flags override those in `matches`.
fn own_arm(
    name: &str,
    text: &str,
    matches: &ArgMatches,
    machine: Option<&Machine>,
    files: &InlineFiles,
) -> Result<PlannedArm, Failure> {
    if name.is_empty() || name.starts_with('-') || name.contains(char::is_control) {
        return Err(Failure::bad_input("expected a NAME of one line, and then `=` and the flags"));
    }
    let own = Layer::parse(text)?;
    own.check_for_one_arm()?;
    let flags = Layer::given(matches).without(&[ARMS]).under(&own);
    match <[_; 1]>::try_from(Sweep::parse(&flags.words(), machine, files)?.arms) {
        Ok([arm]) => Ok(PlannedArm { name: name.into(), flags: own.line(), ..arm }),
        Err(_) => Err(Failure::bad_input("its flags make several arms")),
    }
}

/// Whether the first `=` was part of the command, as in `echo tps = 5` or `pgbench --time=5`.
fn lacks_name(name: &str, command: &str) -> bool {
    let starts_with_number =
        command.split([' ', '"', '\'', ';']).next().is_some_and(|word| word.parse::<f64>().is_ok());
    let last_word = name.rsplit_once(' ').map(|(_, word)| word.trim_start_matches(['"', '\'']));
    starts_with_number || last_word.is_some_and(|word| word == "tps" || word.starts_with("--"))
}

fn outsider(name: String, command: String, plan: &Plan) -> Result<PlannedArm, Failure> {
    let cause = if name.is_empty() || name.contains(char::is_control) {
        "needs a NAME of one line before its `=`"
    } else if lacks_name(&name, &command) {
        "looks like the start of a command, so NAME= is missing before it"
    } else if command.is_empty() {
        "needs a COMMAND after its `=`"
    } else {
        match plan.length {
            Length::Time(time) if time.is_zero() => "needs a time above 0 seconds",
            Length::Transactions(0) => "needs a number of transactions above 0",
            Length::Transactions(_) if command.contains("{seconds}") => "needs -T for {seconds}",
            _ => return Ok(PlannedArm::new(name, Subject::Command(command))),
        }
    };
    Err(Failure::bad_input(format!("--command {name:?} {cause}")))
}

/// Every choice of one value for each name. The last name changes fastest.
fn combinations(varied: &[(String, String)]) -> Vec<Vec<(&str, &str)>> {
    varied.iter().fold(vec![Vec::new()], |stems, (name, values)| {
        let choices = || values.split(',').map(|value| (name.as_str(), value.trim()));
        let branches = stems
            .iter()
            .flat_map(|stem| choices().map(move |choice| [&stem[..], &[choice]].concat()));
        branches.collect()
    })
}

/// Builds the arm for one choice of varied values. The values override `--set`, which overrides the
/// preset.
fn variant(
    choices: &[(&str, &str)],
    base: &EngineFlags,
    plan: &Plan,
) -> Result<PlannedArm, Failure> {
    let mut engine = base.clone();
    for &(name, value) in choices {
        if name.eq_ignore_ascii_case("machine") {
            return Err(Failure::bad_input(
                "--vary machine: all arms run on one machine; make a comparison for each --machine",
            ));
        }
        engine.change(name, value);
    }

    let mut plan = Box::new(plan.clone());
    plan.settings = engine.settings()?;
    let words: Vec<_> = choices.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let name = if words.is_empty() { engine.preset.clone() } else { words.join(",") };
    let flags = flags::spell_changes(choices.iter().copied());
    Ok(PlannedArm {
        flags,
        ..PlannedArm::new(name, Subject::Engine { preset: engine.preset, plan })
    })
}

/// Numbers arms that share a name: the second arm called `a` becomes `a#2`.
fn number_twins(arms: &mut [PlannedArm]) {
    let mut seen = HashMap::new();
    for arm in arms {
        let count = seen.entry(arm.name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if *count > 1 {
            arm.name += &format!("#{count}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(line: &str) -> Result<Part, String> {
        let sweep = Sweep::parse(&shlex::split(line).unwrap(), None, &InlineFiles::default());
        sweep.map(|sweep| sweep.part()).map_err(|failure| failure.message)
    }

    fn names(line: &str) -> String {
        part(line).unwrap().arms.iter().map(|arm| &*arm.name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn arms_are_named_by_what_sets_them_apart() {
        assert_eq!(names("--preset tuned"), "tuned");
        assert_eq!(names("--command a=x --command b=y"), "a b");
        assert_eq!(names("--vary fsync=on,on --command a=x"), "a fsync=on fsync=on#2");
        assert_eq!(
            names("--vary fsync=on,off --vary work=0,1us"),
            "fsync=on,work=0 fsync=on,work=1us fsync=off,work=0 fsync=off,work=1us"
        );
    }

    #[test]
    fn a_varied_value_lies_over_set_which_lies_over_each_preset() {
        let line = "--vary clog=granular --vary preset=pg9.4 --set clog=group --set snapshot=csn";
        let settings = &part(line).unwrap().arms[0].settings;
        let values = ["clog", "snapshot", "lwlock"].map(|name| &settings[name]);
        assert_eq!(values, ["granular", "csn", "guarded"]);
    }

    #[test]
    fn later_flags_replace_earlier_ones() {
        let layered = "-c 1,2 -T 3 -s 9 --vary fsync=on,off -c 4 -t 5 -s 2 --vary fsync=off";
        assert_eq!(part(layered), part("-c 4 -t 5 -s 2 --vary fsync=off"));
        assert_eq!(part("-t 5 -T 2"), part("-T 2"));
        assert_eq!(part("--bogus").unwrap_err(), "unexpected argument '--bogus' found");
    }

    #[test]
    fn only_the_order_of_scripts_sets_two_lines_apart() {
        let flags = part("-M simple -N -j 2 --idle 3 -b tpcb-like@2 -S -s 2").unwrap().flags;
        assert_eq!(flags, "-N -b tpcb-like@2 -S --idle 3 -M simple -s 2 -T 5");
        assert_eq!(part("--idle=3 -M simple"), part("--protocol simple -T 5.0 --idle 3"));
    }
}
