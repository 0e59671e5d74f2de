//! Compiles every statement of a script against empty tables, to find what is not supported.
//!
//! A variable in a statement's text may have no value before the run. A placeholder then stands for
//! the value, and a table's name with a placeholder in it is tried as each table that it could name.

use std::fmt::Write;

use latchlab_engine::{Database, Table};
use latchlab_sql::source::{Kind, Lexer};
use latchlab_sql::{Error, Prepared, Unsupported};

use super::command::CommandAction;
use super::program::Program;
use super::template::{Template, is_one_of};
use super::variables::Name;

/// The letter on each side of a variable's number in a placeholder. SQL takes it as part of a name.
const MARK: char = 'ǂ';
/// The tokens that a table's name may follow.
const BEFORE_TABLE: [&str; 7] = [",", "copy", "from", "into", "join", "only", "update"];
/// The most tables that are tried for one name.
const MAX_GUESSES: usize = 100;

impl Program {
    /// Adds the script's unsupported constructs to `found`, whether or not a client would reach
    /// them. `defined` holds the variables from `-D`.
    pub fn find_unsupported(
        &self,
        twin: &Database,
        defined: &[(String, String)],
        found: &mut Unsupported,
    ) {
        found.extend(&self.unsupported);
        for command in &*self.commands {
            let CommandAction::Sql(templates, _) = &command.action else { continue };
            for template in templates {
                let text = self.with_placeholders(template, defined);
                if let Some(error) = refusal(twin, &text) {
                    found.note_statement(self.name(), template.line, &text, &error);
                }
            }
        }
    }

    fn with_placeholders(&self, template: &Template, defined: &[(String, String)]) -> String {
        let is_assigned = |name: Name| {
            let mut actions = self.commands.iter().map(|command| &command.action);
            actions.any(|action| matches!(action, CommandAction::Set(set, _) if set.0 == name.0))
        };
        template.text.guess(|name, text| {
            match defined.iter().rfind(|(given, _)| *given == self.names.texts()[name.0]) {
                Some((_, value)) if !is_assigned(name) => *text += value,
                _ => write!(text, "{MARK}{}{MARK}", name.0).expect("a string takes any text"),
            }
        })
    }
}

/// Compiles `text` with each guess at its tables. Returns `None` if any guess compiles, and
/// otherwise an error, which is about an unsupported construct if any guess gave such an error.
fn refusal(twin: &Database, text: &str) -> Option<Error> {
    let tables =
        twin.tables().iter().flat_map(|table| [table].into_iter().chain(table.partitions()));
    let candidates = |pattern: String| {
        let lower = pattern.to_ascii_lowercase();
        let lower = lower.strip_prefix("public.").unwrap_or(&lower);
        let names = tables.clone().map(Table::name).filter(|name| could_name(lower, name));
        let names: Vec<_> = names.take(MAX_GUESSES).collect();
        (!names.is_empty()).then_some((pattern, names))
    };
    let mut patterns: Vec<_> = table_patterns(text).into_iter().filter_map(candidates).collect();
    // A short pattern may be part of a longer one.
    patterns.sort_by_key(|(pattern, _)| std::cmp::Reverse(pattern.len()));
    let mut refusal = Error::refused("the statement depends on its variables");
    for guess in 0..patterns.iter().map(|(_, names)| names.len()).max().unwrap_or(1) {
        let guessed = patterns.iter().fold(text.to_owned(), |text, (pattern, names)| {
            text.replace(pattern, names[guess % names.len()])
        });
        let error = Prepared::new(twin, &guessed).err()?;
        // An error that quotes a placeholder says nothing about the variable's real value.
        if !refusal.is_unsupported() && !error.to_string().contains(MARK) {
            refusal = error;
        }
    }
    Some(refusal)
}

/// The names in `text` that hold a placeholder and stand where a table's name could.
fn table_patterns(text: &str) -> Vec<String> {
    let tokens: Vec<_> = Lexer::new(text).collect();
    let name_after = |place: usize| -> String {
        let name = tokens[place + 1..].iter().skip_while(|token| token.is_blank());
        let name = name.take_while(|token| token.kind == Kind::Word || token.text == ".");
        name.map(|token| token.text).collect()
    };
    let places = (0..tokens.len()).filter(|&place| is_one_of(&tokens[place], &BEFORE_TABLE));
    places.map(name_after).filter(|name| name.contains(MARK)).collect()
}

/// Whether some values of the placeholders in `pattern` would make it `name`.
fn could_name(pattern: &str, name: &str) -> bool {
    let mut fixed = pattern.split(MARK).step_by(2);
    let (first, last) = (fixed.next().unwrap_or(""), pattern.rsplit(MARK).next().unwrap_or(""));
    let rest = name.strip_prefix(first).filter(|rest| rest.ends_with(last));
    rest.and_then(|rest| fixed.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}
