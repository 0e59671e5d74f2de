//! What a client keeps between statements: its transaction's modes, savepoints and start.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use latchlab_engine::{Connection, Cpu, Isolation, Savepoint, Sleeper};

use crate::error::{Error, Result};
use crate::expr::{Env, Host};
use crate::statement::{Control, Kind, Modes, Prepared};
use crate::value::Value;

/// What a statement did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Done {
    /// Returned or changed.
    pub rows: u64,
    /// Whether it went through [`Connection::execute`], and so is in the statistics.
    pub recorded: bool,
    /// Set by the statement that closes a `BEGIN`.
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
    /// The time is always `clock_zero_us`.
    is_clock_stopped: bool,
    /// When the transaction began. A lone statement reads the clock only if it needs the time.
    start_us: Cell<Option<i64>>,
    isolation: Isolation,
    is_read_only: bool,
    /// The transaction has read or written, so its isolation is settled.
    has_queried: bool,
    rows_inserted: u64,
    /// Oldest first.
    savepoints: Vec<Mark>,
}

struct Mark {
    name: String,
    savepoint: Savepoint,
    /// By the transaction until then.
    rows_inserted: u64,
}

impl Session {
    /// `seed` is for `random()`. `clock_zero_us` is when the `Cpu`'s clock read zero, since 1970.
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

    /// One in which the time is always `time_us`, since 1970.
    pub(crate) fn at(seed: u64, time_us: i64) -> Self {
        Self { is_clock_stopped: true, ..Self::new(seed, time_us) }
    }

    /// Forgets the transaction, which has ended.
    #[inline]
    pub fn reset(&mut self) {
        self.start_us.set(None);
        (self.isolation, self.is_read_only, self.has_queried) =
            (Isolation::default(), false, false);
        self.rows_inserted = 0;
        self.savepoints.clear();
    }

    /// By the last statement's transaction, less those that `ROLLBACK TO` has undone.
    #[inline]
    pub fn rows_inserted(&self) -> u64 {
        self.rows_inserted
    }

    /// Runs a statement, with `params[0]` for `$1`, and shows `sink` the rows that it returns.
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
        let (query, data) = match &mut prepared.0 {
            Kind::Data(query, data) => (query, data),
            Kind::Control(control) => {
                return match self.control(connection, control) {
                    Ok(ended) => Ok(Done { rows: 0, recorded: false, ended }),
                    Err(error) => Err(connection.rollback().map_or_else(Error::from, |()| error)),
                };
            }
        };
        self.has_queried = true;
        let rows = connection.execute(
            query,
            #[inline(always)]
            |statement| {
                if self.is_read_only && data.needs_write_access() {
                    return Err(Error::failed(
                        "a read-only transaction cannot change or lock rows",
                    )
                    .into());
                }
                let host = Client { session: self, sleeper: statement.sleeper() };
                let env =
                    Env { params, row: None, series: &Value::Null, aggregates: &[], host: &host };
                Ok(data.run(statement, host.sleeper.cpu(), &env, sink)?)
            },
        )?;
        if data.is_insert() {
            self.rows_inserted += rows;
        }
        Ok(Done { rows, recorded: true, ended: None })
    }

    /// Where PostgreSQL only warns, as of a `COMMIT` with nothing to commit, this does nothing.
    #[inline(never)]
    fn control<C: Cpu>(
        &mut self,
        connection: &mut Connection<'_, C>,
        control: &Control,
    ) -> Result<Option<Ended>> {
        let is_open = connection.in_transaction();
        match control {
            Control::Begin(modes) if !is_open => {
                self.isolation = modes.isolation.unwrap_or_default();
                self.is_read_only = modes.is_read_only.unwrap_or(false);
                self.start(connection.cpu());
                connection.begin(self.isolation)?;
            }
            Control::SetTransaction(_) | Control::Commit | Control::Rollback if !is_open => {}
            _ if !is_open => return Err(Error::failed("savepoints exist only after BEGIN")),
            Control::Begin(modes) | Control::SetTransaction(modes) => {
                if self.set_modes(*modes)? {
                    // It has done nothing yet, so another can take its place.
                    connection.commit()?;
                    connection.begin(self.isolation)?;
                }
            }
            Control::Commit => return Ok(connection.commit().map(|()| Some(Ended::Committed))?),
            Control::Rollback => {
                return Ok(connection.rollback().map(|()| Some(Ended::RolledBack))?);
            }
            Control::Savepoint(name) => {
                let (savepoint, rows_inserted) = (connection.savepoint()?, self.rows_inserted);
                self.savepoints.push(Mark { name: name.clone(), savepoint, rows_inserted });
            }
            Control::Release(name) => {
                let at = self.find_savepoint(name)?;
                connection.release(self.savepoints[at].savepoint)?;
                self.savepoints.truncate(at);
            }
            Control::RollbackTo(name) => {
                let at = self.find_savepoint(name)?;
                connection.rollback_to(self.savepoints[at].savepoint)?;
                self.rows_inserted = self.savepoints[at].rows_inserted;
                self.savepoints.truncate(at + 1);
            }
        }
        Ok(None)
    }

    /// Returns whether the isolation has changed.
    fn set_modes(&mut self, modes: Modes) -> Result<bool> {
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

    /// The newest of this name.
    fn find_savepoint(&self, name: &str) -> Result<usize> {
        (self.savepoints.iter().rposition(|mark| mark.name == name))
            .ok_or_else(|| Error::failed(format_args!("there is no savepoint \"{name}\"")))
    }

    /// When the transaction began, which is now unless it is known.
    fn start(&self, cpu: &impl Cpu) -> i64 {
        let clock = || if self.is_clock_stopped { Duration::ZERO } else { cpu.now() };
        let now = || self.clock_zero_us.saturating_add(clock().as_micros() as i64);
        let start = self.start_us.get().unwrap_or_else(now);
        self.start_us.set(Some(start));
        start
    }
}

/// What expressions see of a client.
struct Client<'a, C: Cpu> {
    session: &'a Session,
    sleeper: Sleeper<'a, C>,
}

impl<C: Cpu> Host for Client<'_, C> {
    fn now(&self) -> i64 {
        self.session.start(self.sleeper.cpu())
    }

    fn random(&self) -> f64 {
        self.session.random.borrow_mut().f64()
    }

    fn sleep(&self, time: Duration) -> Result<()> {
        Ok(self.sleeper.sleep(time)?)
    }

    fn transaction_id(&self) -> Result<i64> {
        Ok(self.sleeper.transaction_id()? as i64)
    }
}
