//! Reads saved results, which anybody may have edited.

use std::collections::HashSet;
use std::fmt::{self, Formatter};
use std::hash::Hash;
use std::path::Path;

use latchlab_workloads::Check;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::{Figures, Part, Results, Run, Testbed};
use crate::console::JSON_FORMAT;
use crate::decode;
use crate::exit::Failure;

pub const RESULTS: &str = "results.json";

const LARGEST_FILE_MIB: u64 = 1024;

/// Reads, checks and analyses the results in a folder.
pub fn load(folder: &Path) -> Result<Results, Failure> {
    let file = folder.join(RESULTS).display().to_string();
    parse(&read(folder)?)
        .map_err(|Fault { line, cause }| Failure::bad_input(format!("{file}:{line}: {cause}")))
}

/// Reads the text of the results in a folder.
pub fn read(folder: &Path) -> Result<String, Failure> {
    let path = folder.join(RESULTS);
    let file = path.display().to_string();
    // Reading a pipe or a device might never end.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(Failure::bad_input(format!("{file} is not a file")));
    }
    let bytes = decode::read(&path, LARGEST_FILE_MIB)
        .map_err(|cause| Failure::bad_input(format!("cannot read {file}: {cause}")))?;
    decode::text(&file, &bytes)
}

struct Fault {
    line: usize,
    cause: String,
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        let text = error.to_string();
        let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
        Self { line: error.line().max(1), cause: cause.into() }
    }
}

fn parse(json: &str) -> Result<Results, Fault> {
    #[derive(Deserialize)]
    #[serde(expecting = "the results of a comparison")]
    struct Header {
        format: u32,
    }
    let fault = |field, index, cause| Fault { line: JsonPlace { field, index }.line(json), cause };

    let Header { format } = serde_json::from_str(json)?;
    if format != JSON_FORMAT {
        let remedy = if format > JSON_FORMAT { "; it takes a newer latchlab" } else { "" };
        let cause = format!("this is format {format}, not {JSON_FORMAT}{remedy}");
        return Err(fault("format", 0, cause));
    }
    let mut results: Results = serde_json::from_str(json)?;
    if results.parts.is_empty() {
        return Err(fault("parts", 0, "there are no parts".into()));
    }
    let mut names = HashSet::new();
    for (index, part) in results.parts.iter().enumerate() {
        let twice = (!names.insert(&part.name)).then_some("has the name of an earlier one");
        if let Some(cause) = twice.or(part_fault(part)) {
            return Err(fault("parts", index, format!("this part {cause}")));
        }
    }
    let mut seen = HashSet::new();
    for (index, run) in results.runs.iter().enumerate() {
        let is_new = seen.insert((&run.part, &run.arm, run.clients(), run.round));
        let twice = (!is_new).then_some("is there twice");
        if let Some(cause) =
            run_fault(run, &results.parts).or(source_fault(run, &results.machine)).or(twice)
        {
            let (arm, clients, round) = (&run.arm, run.clients(), run.round);
            let cause = format!("the run of {arm:?} with -c {clients} in round {round} {cause}");
            return Err(fault("runs", index, cause));
        }
    }
    results.complete &= results.runs.len() == results.runs_planned();
    results.analyse();
    Ok(results)
}

fn part_fault(part: &Part) -> Option<&'static str> {
    fn repeats<T: Eq + Hash>(items: impl IntoIterator<Item = T>) -> bool {
        let mut seen = HashSet::new();
        items.into_iter().any(|item| !seen.insert(item))
    }
    let mut published = part.arms.iter().flat_map(|arm| arm.published.values());
    first([
        (part.arms.is_empty(), "has no arms"),
        (part.rounds == 0, "has no rounds"),
        (part.clients.is_empty() || part.clients.contains(&0), "has no clients"),
        (repeats(&part.clients), "lists a client count twice"),
        (repeats(part.arms.iter().map(|arm| &arm.name)), "has two arms of one name"),
        (published.any(|&rate| rate <= 0.0), "has a published rate that is not above 0"),
    ])
}

fn run_fault(run: &Run, parts: &[Part]) -> Option<&'static str> {
    let Some(part) = parts.iter().find(|part| part.name == run.part) else {
        return Some("is of an unknown part");
    };
    let is_sound = match &run.figures {
        Figures::Measured(outcome) | Figures::Modelled(outcome) => {
            outcome.complete && outcome.check == Check::Passed
        }
        Figures::Command { complete, .. } => *complete,
    };
    first([
        (part.arms.iter().all(|arm| arm.name != run.arm), "is of an unknown arm"),
        (!part.clients.contains(&run.clients()), "has a client count that was not planned"),
        (!(1..=part.rounds).contains(&run.round), "is in a round that was not planned"),
        (run.tps() < 0.0 || run.seconds() < 0.0, "has a negative rate or time"),
        (!is_sound, "is incomplete, or did not pass its check"),
    ])
}

/// Refuses a run whose machine is not that of the results, so that modelled runs are never mixed
/// with other runs.
fn source_fault(run: &Run, testbed: &Testbed) -> Option<&'static str> {
    let is_modelled = matches!(run.figures, Figures::Modelled(_));
    let used = run.outcome().and_then(|outcome| outcome.machine.as_ref());
    let Some(model) = &testbed.model else {
        return (is_modelled || used.is_some())
            .then_some("is modelled, and these results are measured");
    };
    let is_ours = used.is_some_and(|used| used.name == model.name && used.cpus == testbed.cpus);
    first([
        (!is_modelled, "is measured, and these results are modelled"),
        (!is_ours, "is not from the modelled machine of these results"),
    ])
}

fn first<const N: usize>(faults: [(bool, &'static str); N]) -> Option<&'static str> {
    faults.into_iter().find_map(|(applies, cause)| applies.then_some(cause))
}

/// A top-level field, and an element of it if it is a list.
///
/// `serde_json` gives a line number only with an error. So to find the line of this place, the
/// visitor reads up to the place and fails there on purpose.
#[derive(Clone, Copy)]
struct JsonPlace {
    field: &'static str,
    index: usize,
}

impl JsonPlace {
    fn line(self, json: &str) -> usize {
        let reading = self.deserialize(&mut serde_json::Deserializer::from_str(json));
        reading.err().map_or(1, |error| error.line())
    }
}

impl<'de> DeserializeSeed<'de> for JsonPlace {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for JsonPlace {
    type Value = ();

    fn expecting(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(self.field)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while fields.next_key::<String>()?.is_some_and(|field| field != self.field) {
            fields.next_value::<IgnoredAny>()?;
        }
        fields.next_value_seed(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        for _ in 0..self.index {
            elements.next_element::<IgnoredAny>()?;
        }
        elements.next_element::<()>().map(drop)
    }
}
