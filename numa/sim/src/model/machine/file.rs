//! A machine as TOML. A figure is written `cross_socket_ns = { fitted = 200, note = "..." }`.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::figures::{Basis, Figure, KEYS, Key};
use super::{Machine, MachineError};

const FORMAT: f64 = 1.0;
const MOST_CPUS: usize = 8192;

type Value<'a> = Spanned<DeValue<'a>>;

struct MachineFile<'a> {
    text: &'a str,
    origin: &'a str,
}

impl Machine {
    /// Reads the text of a machine file. Error messages give `origin` as the file's name.
    pub fn parse(text: &str, origin: &str) -> Result<Self, MachineError> {
        let source = MachineFile { text, origin };
        let file = DeTable::parse(text)
            .map_err(|error| source.fault(error.span().unwrap_or_default(), error.message()))?;
        let file = file.get_ref();
        if let Some(format) = file.get("format").filter(|format| number(format) != Some(FORMAT)) {
            let cause =
                format!("this latchlab reads format {FORMAT}, not {}", &text[format.span()]);
            return Err(source.fault(format.span(), cause));
        }
        let mut top = vec!["format", "name", "description"];
        top.extend(KEYS.iter().map(|key| key.table));
        top.dedup();
        source.refuse_unknown(file, &top)?;

        let figures = KEYS.iter().map(|key| source.figure(file, key)).collect::<Result<_, _>>()?;
        let stem = Path::new(origin).file_stem().unwrap_or_default().to_string_lossy();
        let name = source.line(file, "name")?.filter(|name| !name.is_empty());
        let description = source.line(file, "description")?.unwrap_or_default();
        let machine = Self::new(name.unwrap_or(stem.into()), description, figures);
        if machine.cpus() > MOST_CPUS {
            let cause = format!("this makes {} CPUs; the limit is {MOST_CPUS}", machine.cpus());
            return Err(source.fault(file.get("layout").map_or(0..0, Spanned::span), cause));
        }
        Ok(machine)
    }
}

fn number(value: &Value) -> Option<f64> {
    match value.get_ref() {
        DeValue::Integer(whole) => {
            i64::from_str_radix(whole.as_str(), whole.radix()).ok().map(|whole| whole as f64)
        }
        DeValue::Float(float) => float.as_str().parse().ok(),
        _ => None,
    }
}

impl MachineFile<'_> {
    fn fault(&self, at: Range<usize>, cause: impl Display) -> MachineError {
        let line = 1 + self.text.bytes().take(at.start).filter(|&byte| byte == b'\n').count();
        MachineError(format!("{}:{line}: {cause}", self.origin))
    }

    fn refuse_unknown(&self, table: &DeTable, known: &[&str]) -> Result<(), MachineError> {
        table.keys().find(|key| !known.contains(&key.get_ref().as_ref())).map_or(Ok(()), |key| {
            let cause =
                format!("unknown key {:?}; choose from {}", key.get_ref(), known.join(", "));
            Err(self.fault(key.span(), cause))
        })
    }

    /// Reads the string under the key `name`, and joins its words into one line.
    fn line(&self, table: &DeTable, name: &str) -> Result<Option<String>, MachineError> {
        let Some(value) = table.get(name) else { return Ok(None) };
        let text = value.get_ref().as_str();
        let text =
            text.ok_or_else(|| self.fault(value.span(), format!("{name} must be a text")))?;
        let words = text.split(|letter: char| letter.is_whitespace() || letter.is_control());
        Ok(Some(words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")))
    }

    fn figure(&self, file: &DeTable, key: &Key) -> Result<Figure, MachineError> {
        let (mut place, mut found) = (0..0, None);
        if let Some(table) = file.get(key.table) {
            place = table.span();
            let not_a_table = || self.fault(table.span(), format!("{} must be a table", key.table));
            let table = table.get_ref().as_table().ok_or_else(not_a_table)?;
            let siblings = KEYS.iter().filter(|other| other.table == key.table);
            self.refuse_unknown(table, &siblings.map(|key| key.name).collect::<Vec<_>>())?;
            found = table.get(key.name);
        }
        match (found, key.default) {
            (Some(value), _) => self.marked(key, value),
            (None, Some((basis, value))) => Ok(Figure::new(basis, value)),
            (None, None) => Err(self.fault(place, format!("[{}] lacks {}", key.table, key.name))),
        }
    }

    /// Reads a figure with its basis and note. A bare number counts as assumed.
    fn marked(&self, key: &Key, value: &Value) -> Result<Figure, MachineError> {
        let Some(table) = value.get_ref().as_table() else {
            return Ok(Figure::new(Basis::Assumed, self.value(key, value)?));
        };
        let names = Basis::ALL.map(Basis::name);
        self.refuse_unknown(table, &[&names[..], &["note"]].concat())?;
        let marks = Basis::ALL.into_iter().filter_map(|it| Some((it, table.get(it.name())?)));
        let [(basis, number)] = marks.collect::<Vec<_>>()[..] else {
            let cause = format!("{} needs exactly one of {}", key.name, names.join(", "));
            return Err(self.fault(value.span(), cause));
        };
        Ok(Figure { value: self.value(key, number)?, basis, note: self.line(table, "note")? })
    }

    fn value(&self, key: &Key, value: &Value) -> Result<f64, MachineError> {
        let fits = |it: &f64| key.range.contains(it) && (!key.is_whole || it.fract() == 0.0);
        number(value).filter(fits).ok_or_else(|| {
            let kind = if key.is_whole { "a whole number" } else { "a number" };
            let (least, most, given) =
                (key.range.start(), key.range.end(), &self.text[value.span()]);
            let cause = format!("{} must be {kind} from {least} to {most}, not {given}", key.name);
            self.fault(value.span(), cause)
        })
    }
}

/// Quotes a text as a TOML string. The text must have no control characters.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

impl Display for Machine {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "format = {FORMAT}\nname = {}", quoted(&self.name))?;
        writeln!(f, "description = {}", quoted(&self.description))?;
        let mut table = "";
        for (key, figure) in KEYS.iter().zip(&self.figures) {
            if std::mem::replace(&mut table, key.table) != key.table {
                writeln!(f, "\n[{table}]")?;
            }
            let note = figure.note.as_ref().map(|note| format!(", note = {}", quoted(note)));
            let (basis, value, note) =
                (figure.basis.name(), figure.value, note.unwrap_or_default());
            writeln!(f, "#{}\n{} = {{ {basis} = {value}{note} }}", key.summary, key.name)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAST: &str = "[layout]\nsockets = 2\nl3_groups_per_socket = 1\ncores_per_l3_group = 3\n\
        threads_per_core = { published = 2, note = 'a \"b\\' }\n\
        [lines]\nsame_l3_ns = 40\nsame_socket_ns = 50.5\ncross_socket_ns = 0x80\n";

    #[test]
    fn a_machine_reads_back_as_it_was_written() {
        let least = Machine::parse(LEAST, "some/box.toml").unwrap();
        assert_eq!((least.name(), least.cpus(), least.costs().cross_socket_ns), ("box", 12, 128));
        for machine in Machine::builtins().into_iter().chain([least]) {
            assert_eq!(Machine::parse(&machine.to_string(), "other").unwrap(), machine);
        }
    }

    #[test]
    fn a_fault_has_its_line_and_its_cause() {
        for (right, wrong, message) in [
            ("sockets = 2", "sockets = 0", ":2: sockets must be a whole number from 1 to 64"),
            ("sockets = 2", "sockets = 1.5", ":2: sockets must be a whole number"),
            ("sockets = 2", "sokets = 2", ":2: unknown key \"sokets\""),
            ("sockets = 2", "sockets = { guessed = 2 }", ":2: unknown key \"guessed\""),
            ("sockets = 2", "sockets = { fitted = 2, assumed = 2 }", ":2: sockets needs"),
            ("= 40", "= nan", ":7: same_l3_ns must be a number"),
            ("= 40", "= '40'", ":7: same_l3_ns must be a number"),
            ("= 40", "=", ":7: "),
            ("same_l3_ns = 40", "", ":6: [lines] lacks same_l3_ns"),
            ("= 1\ncores_per_l3_group = 3", "= 64\ncores_per_l3_group = 64", "16384 CPUs"),
            ("[layout]", "format = 2\n[layout]", ":1: this latchlab reads format 1, not 2"),
        ] {
            let error = Machine::parse(&LEAST.replace(right, wrong), "box").unwrap_err().0;
            assert!(error.starts_with("box:") && error.contains(message), "{error}");
        }
    }
}
