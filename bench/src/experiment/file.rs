//! An experiment's file. People keep these, so a key is never renamed, dropped or made compulsory.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use latchlab_workloads::{InlineFiles, Machine};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use toml::Spanned;

use crate::compare::layer::{ARMS, Layer};
use crate::exit::Failure;
use crate::machine;

/// The version of the file format. It rises only if a key changes its meaning.
const FORMAT: i64 = 1;

pub struct Experiment {
    pub question: String,
    /// Where the question and the published figures are from.
    pub source: Option<String>,
    pub links: Vec<String>,
    /// The machine that `--machine auto` selects.
    pub machine: Option<Machine>,
    pub comparisons: Vec<ComparisonSpec>,
}

pub struct ComparisonSpec {
    pub name: String,
    pub note: Option<String>,
    pub flags: Flags,
    /// The flags that `--quick` adds, or `None` if `--quick` leaves the comparison out.
    pub quick: Option<Flags>,
    pub modelled: ModelledOverrides,
    /// The named arms. The list is empty if `--vary` or `--command` in the flags makes the arms.
    pub arms: Vec<ArmSpec>,
    /// The scripts and setups that the experiment's file holds.
    pub files: InlineFiles,
}

/// The parts of a comparison that apply only on a modelled machine.
pub struct ModelledOverrides {
    /// A note that is printed after the comparison's own note.
    pub note: Option<String>,
    /// Flags that override the flags of the comparison and of its arms.
    pub flags: Flags,
    /// Replaces the comparison's `quick`.
    pub quick: Option<Flags>,
}

pub struct ArmSpec {
    pub name: String,
    pub change: Option<String>,
    pub flags: Flags,
    pub published: BTreeMap<usize, f64>,
}

/// Flags, and where they were written.
pub struct Flags {
    pub layer: Layer,
    pub place: FileLine,
}

/// A file and a line.
pub struct FileLine(String);

impl FileLine {
    pub fn fault(&self, cause: impl Display) -> Failure {
        Failure::bad_input(format!("{}: {cause}", self.0))
    }
}

/// The `format` key alone. It is read first, so that a newer file is refused for its format, and
/// not for its unknown keys.
#[derive(Deserialize)]
struct FormatKey {
    format: Option<Spanned<i64>>,
}

/// The table `files` alone, which every set of flags needs.
#[derive(Deserialize)]
struct FilesKey {
    #[serde(default)]
    files: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExperimentTable {
    #[serde(rename = "format")]
    _format: Option<i64>,
    question: Spanned<String>,
    source: Option<String>,
    #[serde(default)]
    links: Vec<String>,
    machine: Option<Spanned<String>>,
    comparison: Spanned<Vec<ComparisonTable>>,
    #[serde(rename = "files")]
    _files: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ComparisonTable {
    name: Spanned<String>,
    note: Option<String>,
    flags: Option<Spanned<String>>,
    quick: Option<Spanned<Quick>>,
    #[serde(default)]
    modelled: ModelledTable,
    #[serde(default)]
    arm: Vec<ArmTable>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "keys such as modelled.flags")]
struct ModelledTable {
    note: Option<String>,
    flags: Option<Spanned<String>>,
    quick: Option<Spanned<Quick>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "quick must be a string of flags, true or false")]
enum Quick {
    Included(bool),
    Flags(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ArmTable {
    name: Spanned<String>,
    change: Option<String>,
    flags: Option<Spanned<String>>,
    #[serde(default)]
    published: BTreeMap<String, Spanned<f64>>,
}

/// The text of an experiment, and the name that messages give it.
pub struct ExperimentFile {
    pub name: String,
    pub text: String,
}

impl ExperimentFile {
    pub fn parse(&self) -> Result<Experiment, Failure> {
        let FormatKey { format } = self.read()?;
        if let Some(format) = format.filter(|format| *format.get_ref() != FORMAT) {
            let cause = format!("this latchlab reads format {FORMAT}, not {}", format.get_ref());
            return Err(self.place(format.span()).fault(cause));
        }
        let ExperimentTable { question, source, links, machine, comparison, .. } = self.read()?;
        if question.get_ref().trim().is_empty() {
            return Err(self.place(question.span()).fault("the question is empty"));
        }
        if comparison.get_ref().is_empty() {
            return Err(self.place(comparison.span()).fault("there is no [[comparison]]"));
        }
        self.check_names("comparison", comparison.get_ref().iter().map(|table| &table.name))?;
        let comparisons = comparison.into_inner().into_iter().map(|table| self.comparison(table));
        Ok(Experiment {
            question: one_line(question.get_ref()),
            source: source.as_deref().map(one_line),
            links,
            machine: machine.map(|name| self.machine(&name)).transpose()?,
            comparisons: comparisons.collect::<Result<_, _>>()?,
        })
    }

    fn read<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        toml::from_str(&self.text).map_err(|error| {
            let cause = error.message().replace(" field `", " key `");
            self.place(error.span().unwrap_or_default()).fault(one_line(&cause))
        })
    }

    fn place(&self, span: Range<usize>) -> FileLine {
        let line = 1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        FileLine(format!("{}:{line}", self.name))
    }

    fn check_names<'a>(
        &self,
        what: &str,
        names: impl Iterator<Item = &'a Spanned<String>>,
    ) -> Result<(), Failure> {
        let mut seen = BTreeSet::new();
        for name in names {
            let (place, name) = (self.place(name.span()), name.get_ref());
            if name.trim().is_empty() || name.contains(char::is_control) {
                return Err(place.fault(format_args!("each {what} needs a name of one line")));
            }
            if !seen.insert(name) {
                return Err(place.fault(format_args!("a second {what} is named \"{name}\"")));
            }
        }
        Ok(())
    }

    fn flags(&self, text: &str, span: Range<usize>) -> Result<Flags, Failure> {
        let place = self.place(span);
        let layer = Layer::parse(text).map_err(|failure| place.fault(failure.message))?;
        Ok(Flags { layer: layer.relative_to(self.folder(), &self.files()?), place })
    }

    fn files(&self) -> Result<InlineFiles, Failure> {
        self.read().map(|FilesKey { files }| InlineFiles(files))
    }

    /// Returns the folder in which the files that the experiment names are looked for.
    fn folder(&self) -> &Path {
        Path::new(&self.name).parent().unwrap_or(Path::new(""))
    }

    fn machine(&self, name: &Spanned<String>) -> Result<Machine, Failure> {
        let (place, name) = (self.place(name.span()), name.get_ref());
        match Machine::builtins()
            .into_iter()
            .find(|machine| machine.name().eq_ignore_ascii_case(name))
        {
            Some(machine) => Ok(machine),
            None => machine::load(&self.folder().join(name).to_string_lossy())
                .map_err(|failure| place.fault(failure.message)),
        }
    }

    fn quick(
        &self,
        quick: Option<&Spanned<Quick>>,
        name: &Spanned<String>,
    ) -> Result<Option<Flags>, Failure> {
        match quick.map(|quick| (quick.get_ref(), quick.span())) {
            Some((Quick::Included(false), _)) => Ok(None),
            Some((Quick::Flags(text), span)) => self.flags(text, span).map(Some),
            _ => self.flags("", name.span()).map(Some),
        }
    }

    /// Parses a table's flags. If the table has none, errors point to the line of the table's name.
    fn flags_of(
        &self,
        flags: Option<Spanned<String>>,
        name: &Spanned<String>,
    ) -> Result<Flags, Failure> {
        match flags {
            Some(flags) => self.flags(flags.get_ref(), flags.span()),
            None => self.flags("", name.span()),
        }
    }

    fn comparison(&self, table: ComparisonTable) -> Result<ComparisonSpec, Failure> {
        let ComparisonTable { name, note, flags, quick, modelled, arm } = table;
        let flags = self.flags_of(flags, &name)?;
        if !arm.is_empty() && flags.layer.decides(ARMS) {
            let cause = "a comparison has either named arms, or --vary and --command in its flags";
            return Err(flags.place.fault(cause));
        }
        let modelled = ModelledOverrides {
            note: modelled.note.as_deref().map(one_line),
            flags: self.flags_of(modelled.flags, &name)?,
            quick: self.quick(modelled.quick.as_ref().or(quick.as_ref()), &name)?,
        };
        let quick = self.quick(quick.as_ref(), &name)?;
        self.check_names("arm", arm.iter().map(|table| &table.name))?;
        let arms = arm.into_iter().map(|table| self.arm(table)).collect::<Result<_, _>>()?;
        let note = note.as_deref().map(one_line);
        Ok(ComparisonSpec {
            name: name.into_inner(),
            note,
            flags,
            quick,
            modelled,
            arms,
            files: self.files()?,
        })
    }

    fn arm(&self, table: ArmTable) -> Result<ArmSpec, Failure> {
        let flags = self.flags_of(table.flags, &table.name)?;
        flags.layer.check_for_one_arm().map_err(|failure| flags.place.fault(failure.message))?;
        let mut published = BTreeMap::new();
        for (count, rate) in table.published {
            let (place, rate) = (self.place(rate.span()), rate.into_inner());
            let Some(clients) = count.parse().ok().filter(|&clients: &usize| clients > 0) else {
                return Err(place.fault(format_args!("\"{count}\" is not a number of clients")));
            };
            if !(rate.is_finite() && rate > 0.0) {
                return Err(
                    place.fault(format_args!("a published rate must be above 0, not {rate}"))
                );
            }
            if published.insert(clients, rate).is_some() {
                return Err(place.fault(format_args!("a second rate for {clients} clients")));
            }
        }
        let change = table.change.as_deref().map(one_line);
        Ok(ArmSpec { name: table.name.into_inner(), change, flags, published })
    }
}

/// Joins a text into one line, because reports wrap text for themselves.
fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
