//! One client's compiled statements. A statement with variables in its text is compiled once for
//! each distinct text.

use std::collections::{BTreeSet, HashMap};

use latchlab_engine::Database;
use latchlab_sql::{Error, Prepared, Result};

use super::command::Capture;
use super::template::Template;
use super::variables::{Frame, Names, is_name};

/// A statement's cache is emptied when it holds this many texts, so that memory stays bounded.
const MAX_TEXTS: usize = 10_000;

pub(super) struct CompiledStatement<'db> {
    pub prepared: Prepared<'db>,
    /// For `\gset` or `\aset`, the variable slot of each result column, or `None` if no script
    /// reads that variable.
    pub targets: Vec<Option<usize>>,
    /// Whether `\gset` follows the statement.
    pub needs_one_row: bool,
    /// This field and the next cache `prepared`'s answers, which are too slow to ask for each time.
    pub is_keyed: bool,
    pub difference: Option<latchlab_sql::Difference>,
    pub writes_or_locks: bool,
}

impl<'db> CompiledStatement<'db> {
    /// Wraps a statement that no `\gset` or `\aset` follows.
    pub fn new(prepared: Prepared<'db>) -> Self {
        let (is_keyed, writes_or_locks) = (prepared.is_keyed(), prepared.writes_or_locks());
        let difference = prepared.difference();
        Self {
            prepared,
            difference,
            targets: Vec::new(),
            needs_one_row: false,
            is_keyed,
            writes_or_locks,
        }
    }
}

pub(super) struct Compiler<'db> {
    pub database: &'db Database,
    /// The variable names of all the client's scripts. A name's position here is its slot.
    pub names: Names,
    pub written_tables: BTreeSet<String>,
    /// A reusable buffer for a statement's text.
    pub text: String,
}

impl<'db> Compiler<'db> {
    fn compile(&mut self, capture: Option<&Capture>) -> Result<CompiledStatement<'db>> {
        let prepared = Prepared::new(self.database, &self.text)?;
        self.written_tables.extend(prepared.written_table().map(String::from));
        let mut targets = Vec::new();
        if let Some(capture) = capture {
            for column in prepared.columns() {
                let name = format!("{}{column}", capture.prefix);
                if !is_name(&name) {
                    return Err(Error::refused(format_args!(
                        "\"{name}\" cannot be a variable's name; name the column with AS"
                    )));
                }
                targets.push(self.names.find(&name).map(|name| name.0));
            }
            if !prepared.returns_rows() && !capture.is_all {
                return Err(Error::refused("\\gset follows a statement that returns no rows"));
            }
        }
        let needs_one_row = capture.is_some_and(|capture| !capture.is_all);
        Ok(CompiledStatement { targets, needs_one_row, ..CompiledStatement::new(prepared) })
    }
}

/// The compilations of one [`Template`].
#[derive(Default)]
pub(super) struct StatementCache<'db> {
    pub compiled: Vec<CompiledStatement<'db>>,
    places: HashMap<String, usize>,
}

impl<'db> StatementCache<'db> {
    /// Returns the statement compiled for the variables' current values, compiling it if necessary.
    #[inline]
    pub fn get(
        &mut self,
        template: &Template,
        capture: Option<&Capture>,
        frame: Frame<'_>,
        compiler: &mut Compiler<'db>,
    ) -> Result<&mut CompiledStatement<'db>> {
        if template.text.is_fixed() && !self.compiled.is_empty() {
            return Ok(&mut self.compiled[0]);
        }
        template.text.render(frame, &mut compiler.text)?;
        let place = match self.places.get(&compiler.text) {
            Some(&place) => place,
            None => self.add(capture, compiler)?,
        };
        Ok(&mut self.compiled[place])
    }

    #[cold]
    fn add(&mut self, capture: Option<&Capture>, compiler: &mut Compiler<'db>) -> Result<usize> {
        if self.compiled.len() == MAX_TEXTS {
            *self = Self::default();
        }
        let place = self.compiled.len();
        self.compiled.push(compiler.compile(capture)?);
        self.places.insert(compiler.text.clone(), place);
        Ok(place)
    }
}
