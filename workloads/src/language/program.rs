//! A script, parsed.

use std::sync::Arc;

use latchlab_sql::{Result, Unsupported};

use super::command::{Command, CommandAction};
use super::variables::Names;
use super::{locate, reader};

/// A parsed script file. Clones share the commands and the names.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    name: Arc<str>,
    text: Arc<str>,
    pub(super) commands: Arc<[Command]>,
    pub(super) names: Arc<Names>,
    /// What parsing found to be unsupported. It is refused later, together with what compiling finds.
    pub(super) unsupported: Arc<Unsupported>,
}

impl Program {
    /// Parses a script, and refuses its syntax errors. Errors name the file and the line.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let (commands, names, unsupported) =
            reader::read(name, text).map_err(|error| locate(error, name, 1))?;
        Ok(Self {
            name: name.into(),
            text: text.into(),
            commands: commands.into(),
            names: names.into(),
            unsupported: unsupported.into(),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether the script reads or sets a variable of this name.
    pub fn names_variable(&self, name: &str) -> bool {
        self.names.find(name).is_some()
    }

    /// The line and the text of each command.
    pub fn commands(&self) -> impl Iterator<Item = (u32, &str)> {
        self.commands.iter().map(|command| (command.line, command.text.as_str()))
    }

    /// Whether the script has a statement that could change or lock a row.
    pub fn may_write(&self) -> bool {
        self.commands.iter().any(|command| match &command.action {
            CommandAction::Sql(templates, _) => templates.iter().any(|template| template.may_write),
            _ => false,
        })
    }
}
