//! A client's state between statements: its transaction's modes, savepoints and start time.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use latchlab_engine::{Connection, Cpu, Isolation, Savepoint, Sleeper};

use crate::error::{Error, Result};
use crate::expr::{Env, Host};
use crate::statement::{Prepared, PreparedKind, TransactionModes, TransactionStmt};
use crate::value::Value;

/// What a statement did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Done {
    /// The number of rows returned or changed.
    pub rows: u64,
    /// Whether the statement went through [`Connection::execute`], and so counts in the statement
    /// statistics.
    pub recorded: bool,
    /// How the transaction block ended, if this statement ended one.
    pub ended: Option<Ended>,
}

/// How a transaction block ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    /// By `COMMIT` or `END`.
    Committed,
    /// By `ROLLBACK` or `ABORT`.
    RolledBack,
}

/// Runs statements on one connection. An error rolls the whole transaction back.
pub struct Session {
    random: RefCell<fastrand::Rng>,
    clock_zero_us: i64,
    /// If set, the current time is always `clock_zero_us`.
    is_clock_stopped: bool,
    /// When the transaction began. A lone statement reads the clock only if it needs the time.
    start_us: Cell<Option<i64>>,
    isolation: Isolation,
    is_read_only: bool,
    /// Whether the transaction has read or written, after which its isolation level cannot change.
    has_queried: bool,
    rows_inserted: u64,
    /// The open savepoints, oldest first.
    savepoints: Vec<NamedSavepoint>,
}

struct NamedSavepoint {
    name: String,
    savepoint: Savepoint,
    /// The rows that the transaction had inserted when the savepoint was set.
    rows_inserted: u64,
}

impl Session {
    /// Creates a session. `seed` seeds `random()`. `clock_zero_us` is the time, since 1970, at
    /// which the `Cpu`'s clock read zero.
    pub fn new(seed: u64, clock_zero_us: i64) -> Self {
        Self {
            random: RefCell::new(fastrand::Rng::with_seed(seed)),
            clock_zero_us,
            is_clock_stopped: false,
            start_us: Cell::new(None),
            isolation: Isolation::default(),
            is_read_only: false,
            has_queried: false,
            rows_inserted: 0,
            savepoints: Vec::new(),
        }
    }

    /// Creates a session in which the current time is always `time_us`, since 1970.
    pub(crate) fn at(seed: u64, time_us: i64) -> Self {
        Self { is_clock_stopped: true, ..Self::new(seed, time_us) }
    }

    /// What expressions need from the session, for a statement that runs outside [`execute`](Self::execute).
    pub(crate) fn host<'a, C: Cpu>(&'a self, sleeper: Sleeper<'a, C>) -> impl Host {
        SessionHost { session: self, sleeper }
    }

    /// Clears the state of the transaction that has ended.
    #[inline]
    pub fn reset(&mut self) {
        self.start_us.set(None);
        (self.isolation, self.is_read_only, self.has_queried) =
            (Isolation::default(), false, false);
        self.rows_inserted = 0;
        self.savepoints.clear();
    }

    /// The rows inserted by the last statement's transaction, less those undone by `ROLLBACK TO`.
    #[inline]
    pub fn rows_inserted(&self) -> u64 {
        self.rows_inserted
    }

    /// Runs a statement, with `params[0]` for `$1`, and passes the rows that it returns to `sink`.
    #[inline(always)]
    pub fn execute<'db, C: Cpu>(
        &mut self,
        connection: &mut Connection<'db, C>,
        prepared: &mut Prepared<'db>,
        params: &[Value],
        sink: &mut dyn FnMut(&[Value]) -> Result<()>,
    ) -> Result<Done> {
        if !connection.in_transaction() {
            self.reset();
        }
        let (query, data, source) = match &mut prepared.0 {
            PreparedKind::Data(query, data, source) => (query, data, source),
            PreparedKind::Control(control) => {
                return match self.control(connection, control) {
                    Ok(ended) => Ok(Done { rows: 0, recorded: false, ended }),
                    Err(error) => Err(connection.rollback().map_or_else(Error::from, |()| error)),
                };
            }
        };
        self.has_queried = true;
        let (session, tables) = (&*self, &mut source.tables);
        let rows = connection.execute_planned(
            query,
            &mut source.cached,
            move |planner| {
                let host = SessionHost { session, sleeper: planner.sleeper() };
                let env = Env { params, ..Env::new(&host) };
                Ok(tables.iter_mut().try_for_each(|table| table.lock(planner, &env))?)
            },
            #[inline(always)]
            |statement| {
                if self.is_read_only && data.needs_write_access() {
                    return Err(Error::failed(
                        "a read-only transaction cannot change or lock rows",
                    )
                    .into());
                }
                let host = SessionHost { session: self, sleeper: statement.sleeper() };
                let env = Env { params, ..Env::new(&host) };
                Ok(data.run(statement, &env, sink)?)
            },
        )?;
        if data.is_insert() {
            self.rows_inserted += rows;
        }
        Ok(Done { rows, recorded: true, ended: None })
    }

    /// Runs a transaction control statement. Where PostgreSQL only warns, as for a `COMMIT` outside
    /// a transaction, the statement does nothing.
    #[inline(never)]
    fn control<C: Cpu>(
        &mut self,
        connection: &mut Connection<'_, C>,
        control: &TransactionStmt,
    ) -> Result<Option<Ended>> {
        let is_open = connection.in_transaction();
        match control {
            TransactionStmt::Begin(modes) if !is_open => {
                self.isolation = modes.isolation.unwrap_or_default();
                self.is_read_only = modes.is_read_only.unwrap_or(false);
                self.start(connection.cpu());
                connection.begin(self.isolation)?;
            }
            TransactionStmt::SetTransaction(_)
            | TransactionStmt::Commit
            | TransactionStmt::Rollback
                if !is_open => {}
            _ if !is_open => return Err(Error::failed("savepoints exist only after BEGIN")),
            TransactionStmt::Begin(modes) | TransactionStmt::SetTransaction(modes) => {
                if self.set_modes(*modes)? {
                    // The transaction has done nothing yet, so restart it at the new level.
                    connection.commit()?;
                    connection.begin(self.isolation)?;
                }
            }
            TransactionStmt::Commit => {
                return Ok(connection.commit().map(|()| Some(Ended::Committed))?);
            }
            TransactionStmt::Rollback => {
                return Ok(connection.rollback().map(|()| Some(Ended::RolledBack))?);
            }
            TransactionStmt::Savepoint(name) => {
                let (savepoint, rows_inserted) = (connection.savepoint()?, self.rows_inserted);
                self.savepoints.push(NamedSavepoint {
                    name: name.clone(),
                    savepoint,
                    rows_inserted,
                });
            }
            TransactionStmt::Release(name) => {
                let at = self.find_savepoint(name)?;
                connection.release(self.savepoints[at].savepoint)?;
                self.savepoints.truncate(at);
            }
            TransactionStmt::RollbackTo(name) => {
                let at = self.find_savepoint(name)?;
                connection.rollback_to(self.savepoints[at].savepoint)?;
                self.rows_inserted = self.savepoints[at].rows_inserted;
                self.savepoints.truncate(at + 1);
            }
        }
        Ok(None)
    }

    /// Applies `modes` to the transaction, and returns whether its isolation level changed.
    fn set_modes(&mut self, modes: TransactionModes) -> Result<bool> {
        let isolation = modes.isolation.unwrap_or(self.isolation);
        let is_read_only = modes.is_read_only.unwrap_or(self.is_read_only);
        let is_new_level = isolation != self.isolation;
        let is_late = self.has_queried && (is_new_level || self.is_read_only && !is_read_only);
        let is_nested = !self.savepoints.is_empty();
        if is_late || is_nested && (is_new_level || is_read_only != self.is_read_only) {
            return Err(Error::failed("set a transaction's modes before any query or savepoint"));
        }
        (self.isolation, self.is_read_only) = (isolation, is_read_only);
        Ok(is_new_level)
    }

    /// The position in `savepoints` of the newest savepoint called `name`.
    fn find_savepoint(&self, name: &str) -> Result<usize> {
        (self.savepoints.iter().rposition(|mark| mark.name == name))
            .ok_or_else(|| Error::failed(format_args!("there is no savepoint \"{name}\"")))
    }

    /// The transaction's start time. The first call in a transaction reads the clock.
    fn start(&self, cpu: &impl Cpu) -> i64 {
        let clock = || if self.is_clock_stopped { Duration::ZERO } else { cpu.now() };
        let now = || self.clock_zero_us.saturating_add(clock().as_micros() as i64);
        let start = self.start_us.get().unwrap_or_else(now);
        self.start_us.set(Some(start));
        start
    }
}

/// Gives expressions the client's clock, random numbers, sleeps and xid.
struct SessionHost<'a, C: Cpu> {
    session: &'a Session,
    sleeper: Sleeper<'a, C>,
}

impl<C: Cpu> Host for SessionHost<'_, C> {
    fn now(&self) -> i64 {
        self.session.start(self.sleeper.cpu())
    }

    fn random(&self) -> f64 {
        self.session.random.borrow_mut().f64()
    }

    fn sleep(&self, time: Duration) -> Result<()> {
        Ok(self.sleeper.sleep(time)?)
    }

    fn check_for_interrupts(&self, rows: u64) -> Result<()> {
        Ok(self.sleeper.check_for_interrupts(rows)?)
    }

    fn transaction_id(&self) -> Result<i64> {
        Ok(self.sleeper.transaction_id()? as i64)
    }
}
