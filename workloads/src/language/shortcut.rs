//! The two commands that most scripts consist of, with all looked up that cannot change.
//!
//! A select takes so little time that finding its parts anew would add a tenth to it.

use latchlab_sql::{Result, Value};

use super::command::Action;
use super::compiled::{Cache, Compiled};
use super::variables::{Frame, Name};

pub(super) enum Shortcut<'db> {
    /// `\set name random(low, high)`, whose bounds are always the same.
    Draw {
        slot: usize,
        low: i64,
        high: i64,
    },
    Statement(Box<Direct<'db>>),
    /// The command takes the general way.
    None,
}

/// A lone statement with one text, whose parameters are variables.
pub(super) struct Direct<'db> {
    pub line: u32,
    pub compiled: Compiled<'db>,
    pub values: Vec<Value>,
    /// Where each value comes from: a name, and its slot.
    sources: Vec<(Name, usize)>,
}

impl<'db> Shortcut<'db> {
    /// In `constants`, only the variables that never change are set. A statement's compilation
    /// moves here from `caches`.
    pub fn find(action: &Action, caches: &mut [Cache<'db>], constants: Frame<'_>) -> Option<Self> {
        match (action, caches) {
            (Action::Set(name, expression), _) => {
                let (low, high) = expression.uniform_bounds(constants)?;
                Some(Self::Draw { slot: constants.slots[name.0], low, high })
            }
            (Action::Sql(templates, _), [cache]) if templates[0].text.is_fixed() => {
                let names = templates[0].bound_variables()?;
                Some(Self::Statement(Box::new(Direct {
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

impl Direct<'_> {
    /// Gives the parameters the present values of their variables.
    #[inline(always)]
    pub fn bind(&mut self, frame: Frame<'_>) -> Result<()> {
        for (&(name, slot), value) in self.sources.iter().zip(&mut self.values) {
            match frame.variables[slot].whole() {
                Some(whole) => value.set_int(whole),
                None => *value = frame.bound(name)?,
            }
        }
        Ok(())
    }
}
