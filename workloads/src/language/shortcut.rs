//! Fast paths for the two commands that most scripts consist of: a random draw, and a statement.
//!
//! Everything that cannot change is looked up once. A select takes so little time that repeating
//! the look-ups would add a tenth to it.

use latchlab_sql::{Result, Value};

use super::command::CommandAction;
use super::compiled::{CompiledStatement, StatementCache};
use super::variables::{Frame, Name};

pub(super) enum Shortcut<'db> {
    /// `\set name random(low, high)`, whose bounds are always the same.
    Draw {
        slot: usize,
        low: i64,
        high: i64,
    },
    Statement(Box<DirectStatement<'db>>),
    /// The command has no fast path.
    None,
}

/// A single statement with a fixed text, whose parameters are all plain variables.
pub(super) struct DirectStatement<'db> {
    pub line: u32,
    pub compiled: CompiledStatement<'db>,
    pub values: Vec<Value>,
    /// The name and the slot of the variable for each parameter.
    sources: Vec<(Name, usize)>,
}

impl<'db> Shortcut<'db> {
    /// Returns the fast path for a command, if it has one. In `constants`, only the variables that
    /// never change are set. A compiled statement is moved out of `caches`.
    pub fn find(
        action: &CommandAction,
        caches: &mut [StatementCache<'db>],
        constants: Frame<'_>,
    ) -> Option<Self> {
        match (action, caches) {
            (CommandAction::Set(name, expression), _) => {
                let (low, high) = expression.uniform_bounds(constants)?;
                Some(Self::Draw { slot: constants.slots[name.0], low, high })
            }
            (CommandAction::Sql(templates, _), [cache]) if templates[0].text.is_fixed() => {
                let names = templates[0].bound_variables()?;
                Some(Self::Statement(Box::new(DirectStatement {
                    line: templates[0].line,
                    compiled: cache.compiled.pop()?,
                    values: vec![Value::Null; names.len()],
                    sources: names.iter().map(|&name| (name, constants.slots[name.0])).collect(),
                })))
            }
            _ => None,
        }
    }
}

impl DirectStatement<'_> {
    /// Gives the parameters the present values of their variables.
    #[inline(always)]
    pub fn bind(&mut self, frame: Frame<'_>) -> Result<()> {
        for (&(name, slot), value) in self.sources.iter().zip(&mut self.values) {
            match frame.variables[slot].as_int() {
                Some(whole) => value.set_int(whole),
                None => *value = frame.bound(name)?,
            }
        }
        Ok(())
    }
}
