//! A file of statements that runs once, as `psql -f` would run it.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use latchlab_engine::{Capacity, Cpu, Database, ErrorKind, Settings};
use sqlparser::ast;

use crate::ddl::{self, Ddl, Run};
use crate::source::{self, Kind, Lexer, Token};
use crate::unsupported::explain_syntax_error;
use crate::{Error, Fault, Prepared, Result, Session, Unsupported, Value, parse};

/// The parsed statements of a file. Its errors name the file and the line.
#[derive(Clone, Debug)]
pub struct Batch {
    name: String,
    steps: Vec<BatchStep>,
    /// The line and the text of each statement, including those that parsing refused.
    texts: Vec<(u32, String)>,
    /// What parsing found to be unsupported. It is refused later, together with what compiling finds.
    unsupported: Unsupported,
    /// The line of a `BEGIN` that nothing ends.
    open_since: Option<u32>,
    seed: u64,
    /// The fixed time that `now()` returns, since 1970. `None` means the real time.
    time: Option<Duration>,
}

#[derive(Clone, Debug)]
enum BatchStep {
    Ddl(u32, Ddl),
    /// The statements between two DDL statements. They share one connection.
    Queries(Vec<ParsedStatement>),
}

#[derive(Clone, Debug)]
struct ParsedStatement {
    line: u32,
    text: String,
    tree: ast::Statement,
}

impl Batch {
    /// Reads and parses a file, or standard input for `-`.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(source::name(path), &source::read(path)?)
    }

    /// Parses `text`. Error messages use `name` as the name of its file.
    pub fn parse(name: String, text: &str) -> Result<Self> {
        let mut batch = Self {
            name,
            steps: Vec::new(),
            texts: Vec::new(),
            unsupported: Unsupported::default(),
            open_since: None,
            seed: 0,
            time: None,
        };
        let (mut lexer, mut first, mut is_sql) = (Lexer::new(text), None, true);
        while let Some(token) = lexer.find(|token| !token.is_blank()) {
            if let Err(error) = check_token(token, &text[token.start..]) {
                batch.defer(1, error)?;
                is_sql = false;
            }
            match token.kind {
                Kind::Backslash => {
                    lexer.take_line();
                    (first, is_sql) = (None, true);
                }
                Kind::Semicolon => {
                    if let Some(first) = first.filter(|_| is_sql) {
                        batch.add(first, &text[first.start..=token.start])?;
                    }
                    (first, is_sql) = (None, true);
                }
                _ => first = first.or(Some(token)),
            }
        }
        if let Some(first) = first.filter(|_| is_sql) {
            batch.add(first, &text[first.start..])?;
        }
        Ok(batch)
    }

    /// Seeds `random()`. Without a seed, each run draws the same numbers.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Makes `now()` return `time`, counted from 1970, in every statement.
    #[must_use]
    pub fn at(self, time: Duration) -> Self {
        Self { time: Some(time), ..self }
    }

    /// Returns a warning if the file leaves a transaction open, which is then rolled back.
    pub fn warning(&self) -> Option<String> {
        let (name, line) = (&self.name, self.open_since.filter(|_| self.unsupported.is_empty())?);
        Some(format!("{name}:{line}: this transaction has no COMMIT, and so is rolled back"))
    }

    /// The lock table entries to allow for the tables and indexes that the file creates.
    pub fn new_locks(&self) -> usize {
        // Enough for a partition with seven indexes.
        8 * self.steps.iter().filter(|step| step.changes_catalog()).count()
    }

    fn add(&mut self, first: Token, text: &str) -> Result<()> {
        self.texts.push((first.line, text.into()));
        self.add_step(first, text).or_else(|error| {
            if first.text.eq_ignore_ascii_case("prepare") {
                // `PREPARE TRANSACTION` ends the transaction block.
                self.open_since = None;
            }
            self.defer(first.line, explain_syntax_error(text, true, error))
        })
    }

    /// Keeps the error about an unsupported construct for later, and returns any other error.
    fn defer(&mut self, line: u32, error: Error) -> Result<()> {
        self.unsupported.note(&self.name, line, &error);
        if error.is_unsupported() { Ok(()) } else { Err(self.place(line, error)) }
    }

    /// Adds the file's unsupported constructs to `found`. The file's DDL is applied to `twin`, which
    /// is a throw-away database with empty tables.
    pub fn find_unsupported(&self, twin: &mut Database, found: &mut Unsupported) {
        self.texts.iter().for_each(|(line, text)| found.rehearse(twin, &self.name, *line, text));
        found.extend(&self.unsupported);
    }

    fn add_step(&mut self, Token { text: verb, line, .. }: Token, text: &str) -> Result<()> {
        if ddl::is_harmless_setting(verb, text)? {
            return Ok(());
        }
        if Ddl::VERBS.iter().any(|ddl| ddl.eq_ignore_ascii_case(verb)) {
            if self.open_since.is_some() {
                let verb = verb.to_uppercase();
                return Err(Error::unsupported(format_args!("{verb} inside a transaction block")));
            }
            self.steps.push(BatchStep::Ddl(line, Ddl::parse(text)?));
            return Ok(());
        }
        let tree = parse::one(text)?;
        self.open_since = match tree {
            ast::Statement::StartTransaction { .. } => self.open_since.or(Some(line)),
            ast::Statement::Commit { .. } | ast::Statement::Rollback { savepoint: None, .. } => {
                None
            }
            _ => self.open_since,
        };
        let query = ParsedStatement { line, text: text.into(), tree };
        match self.steps.last_mut() {
            Some(BatchStep::Queries(queries)) => queries.push(query),
            _ => self.steps.push(BatchStep::Queries(vec![query])),
        }
        Ok(())
    }

    /// Runs the statements up to the first error, and passes the rows that they return to `print`.
    ///
    /// A [`Fault::Refused`] error is returned before any statement has run.
    pub fn run(
        &self,
        db: &mut Database,
        print: &mut dyn FnMut(&[Value]) -> Result<()>,
        cancel: &AtomicBool,
    ) -> Result<()> {
        let rehearsed = self.rehearse(db, cancel);
        if rehearsed.as_ref().is_err_and(is_in_the_text) || !self.unsupported.is_empty() {
            let mut found = Unsupported::default();
            self.find_unsupported(&mut self.empty_twin(db)?, &mut found);
            found.refuse()?;
        }
        rehearsed?;
        let clock = latchlab_engine::Native.now().as_micros() as i64;
        let mut session = match self.time {
            Some(time) => Session::at(self.seed, time.as_micros() as i64),
            None => Session::new(self.seed, jiff::Timestamp::now().as_microsecond() - clock),
        };
        let ran = self.steps.iter().try_for_each(|step| match step {
            BatchStep::Ddl(line, ddl) => self.attempt(*line, cancel, || {
                let run = Some(Run { session: &mut session, cancel });
                db.canceller().during(cancel, || (), || ddl.run(db, run))
            }),
            BatchStep::Queries(queries) => interruptibly(db, cancel, || {
                let mut connection = db.connect()?;
                for ParsedStatement { line, text, tree } in queries {
                    self.attempt(*line, cancel, || {
                        let mut prepared = Prepared::from_ast(db, tree, text)?;
                        session.execute(&mut connection, &mut prepared, &[], print).map(drop)
                    })?;
                }
                Ok(connection.rollback()?)
            }),
        });
        ran.map_err(|error| if is_in_the_text(&error) { Error::failed(error) } else { error })
    }

    /// Compiles each statement against the tables that it will find, and changes nothing in `db`.
    fn rehearse(&self, db: &Database, cancel: &AtomicBool) -> Result<()> {
        let mut twin = None;
        for step in &self.steps {
            if step.changes_catalog() && twin.is_none() {
                twin = Some(self.empty_twin(db)?);
            }
            let rehearsed = match (step, &mut twin) {
                (BatchStep::Ddl(line, ddl), Some(twin)) => {
                    self.attempt(*line, cancel, || ddl.run(twin, None))
                }
                (BatchStep::Ddl(line, ddl), None) => self.attempt(*line, cancel, || ddl.check(db)),
                (BatchStep::Queries(queries), twin) => queries.iter().try_for_each(|query| {
                    let (db, ParsedStatement { line, text, tree }) =
                        (twin.as_ref().unwrap_or(db), query);
                    self.attempt(*line, cancel, || Prepared::from_ast(db, tree, text).map(drop))
                }),
            };
            rehearsed.map_err(|error| {
                if is_in_the_text(&error) { Error::refused(error) } else { error }
            })?;
        }
        Ok(())
    }

    fn empty_twin(&self, db: &Database) -> Result<Database> {
        let mut settings = Settings::default();
        settings.set("shared_buffers", "1MB")?;
        let tables = db.tables().iter();
        let locks =
            tables.map(|table| (table.partitions().len() + 1) * (table.indexes().len() + 2));
        let capacity =
            Capacity::new(1).locks_per_client(64 + locks.sum::<usize>() + self.new_locks());
        let mut twin = Database::temporary(&std::env::temp_dir(), &settings, &capacity)?;
        twin.admin().copy_catalog(db)?;
        Ok(twin)
    }

    fn attempt(
        &self,
        line: u32,
        cancel: &AtomicBool,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let interrupted = || latchlab_engine::Error::new(ErrorKind::Interrupted, "interrupted");
        let done = if cancel.load(Relaxed) { Err(interrupted().into()) } else { work() };
        done.map_err(|error| self.place(line, error))
    }

    /// Prefixes `error` with the file and the line, for a statement that begins on line `first`.
    fn place(&self, first: u32, error: Error) -> Error {
        let line = first + error.line().unwrap_or(1) - 1;
        error.within(format_args!("{}:{line}", self.name))
    }
}

impl BatchStep {
    fn changes_catalog(&self) -> bool {
        matches!(self, Self::Ddl(_, ddl) if ddl.changes_catalog())
    }
}

fn is_in_the_text(error: &Error) -> bool {
    matches!(error.fault(), Fault::Refused | Fault::Engine(ErrorKind::Invalid))
}

/// Refuses what only psql or pgbench would understand. `rest` begins with the token.
fn check_token(token: Token, rest: &str) -> Result<()> {
    let what = match (token.terminated()?.kind, rest.as_bytes()) {
        (Kind::Backslash, _) => "the command",
        (Kind::Variable, _) => "the variable",
        (Kind::Symbol, [b'$', b'0'..=b'9', ..]) => "the parameter",
        _ => return Ok(()),
    };
    let name = Lexer::new(&rest[1..]).next().filter(|name| name.kind == Kind::Word);
    let (mark, name) = (&rest[..1], name.map_or("", |name| name.text));
    Err(Error::unsupported(format_args!("outside a script, {what} {mark}{name}"))
        .at_line(token.line))
}

/// Runs `work`, and interrupts its sleeps and long statements once `cancel` is set.
pub(crate) fn interruptibly(
    db: &Database,
    cancel: &AtomicBool,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let done = db.canceller().during(cancel, || db.interrupt(), work);
    db.resume();
    done
}
