//! Writes pgbench's transaction log: a line for each transaction, or for each interval.
//!
//! Each measured client has its own file, and its own buffer of a fixed size. A file is open only
//! while a full buffer is appended to it, so thousands of clients need only a few descriptors. The
//! lines hold numbers and fixed words, and never text that a user wrote.

use std::fmt::{self, Write as _};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::plan::{Plan, TransactionLog};
use crate::random::Random;

/// The memory that the clients' buffers share, and the bounds on one buffer.
const ALL_BUFFERS_BYTES: usize = 16 << 20;
const LEAST_BUFFER_BYTES: usize = 2 << 10;
const MOST_BUFFER_BYTES: usize = 64 << 10;
/// The room that a buffer keeps for its next line.
const LINE_BYTES: usize = 512;
/// A client holds one of these locks while its file is open, which limits the open files.
static OPEN_FILES: [Mutex<()>; 8] = [const { Mutex::new(()) }; 8];

/// How a transaction ended, after all its tries.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Finished { latency: Duration, lag: Duration },
    Skipped,
    Failed(latchlab_engine::ErrorKind),
}

/// One transaction, as the log records it.
pub(super) struct LogEntry {
    /// The transaction's number within its client, from 1.
    pub number: u64,
    pub script: usize,
    pub retries: u64,
    pub ending: Ending,
    /// The client's clock at the end of the transaction.
    pub now: Duration,
}

/// The path of a client's file, which pgbench would give the thread with the client's number.
fn path_of(log: &TransactionLog, client: usize) -> PathBuf {
    let mut path = log.prefix.clone().into_os_string();
    path.push(format!(".{}", process::id()));
    if client > 0 {
        path.push(format!(".{client}"));
    }
    path.into()
}

fn unwritten(path: &Path, cause: io::Error) -> String {
    format!("cannot write the log file {path:?}: {cause}")
}

/// Refuses a plan whose log files cannot be created. It leaves no file behind.
pub(super) fn check_folder(plan: &Plan) -> Result<()> {
    let Some(log) = &plan.log else { return Ok(()) };
    let longest = path_of(log, plan.clients - 1);
    match File::create_new(&longest).and_then(|_| fs::remove_file(&longest)) {
        Err(cause) if cause.kind() != ErrorKind::AlreadyExists => {
            Err(Error::Refused(format!("{}; check --log-prefix", unwritten(&longest, cause))))
        }
        _ => Ok(()),
    }
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// The sum, the sum of squares and the extremes of some times, in microseconds.
#[derive(Default)]
struct Moments {
    sum: f64,
    squares: f64,
    min: Option<f64>,
    max: f64,
}

impl Moments {
    fn add(&mut self, time: Duration) {
        let time = micros(time);
        self.sum += time;
        self.squares += time * time;
        self.min = Some(self.min.map_or(time, |min| min.min(time)));
        self.max = self.max.max(time);
    }
}

impl fmt::Display for Moments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sum, squares, min, max } = self;
        write!(f, "{sum:.0} {squares:.0} {:.0} {max:.0}", min.unwrap_or(0.0))
    }
}

/// The transactions that ended in one interval.
#[derive(Default)]
struct Aggregate {
    /// The start of the interval, in seconds since the Unix epoch.
    start: u64,
    finished: u64,
    latency: Moments,
    lag: Moments,
    skipped: u64,
    retried: u64,
    retries: u64,
    serialization_failures: u64,
    deadlock_failures: u64,
}

/// One client's log.
pub(super) struct ClientLog<'a> {
    plan: &'a Plan,
    options: &'a TransactionLog,
    client: usize,
    path: PathBuf,
    /// The time since the Unix epoch at which the client's clock read zero.
    clock_zero: Duration,
    sampling: Random,
    /// The current interval, once the measurement has begun, if the log has intervals.
    aggregate: Option<Aggregate>,
    buffer: String,
}

impl<'a> ClientLog<'a> {
    /// Creates the client's file, empty.
    pub fn create(
        plan: &'a Plan,
        options: &'a TransactionLog,
        client: usize,
        clock_zero: Duration,
        sampling: Random,
    ) -> Result<Self> {
        let path = path_of(options, client);
        let bytes = (ALL_BUFFERS_BYTES / plan.clients).clamp(LEAST_BUFFER_BYTES, MOST_BUFFER_BYTES);
        let buffer = String::with_capacity(bytes);
        let log =
            Self { plan, options, client, path, clock_zero, sampling, aggregate: None, buffer };
        log.with_file(|path| File::create(path).map(drop))?;
        Ok(log)
    }

    /// Starts the first interval at the whole second before `now`, unless it has started already.
    pub fn begin(&mut self, now: Duration) {
        if self.options.aggregate_seconds.is_some() {
            let start = (self.clock_zero + now).as_secs();
            self.aggregate.get_or_insert(Aggregate { start, ..Aggregate::default() });
        }
    }

    /// Adds a transaction to the log.
    ///
    /// Follows pgbench's `doLog` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "doLog")]
    pub fn record(&mut self, entry: &LogEntry) -> Result<()> {
        use latchlab_engine::ErrorKind::{Deadlock, Serialization};
        if self.options.sampling_rate.is_some_and(|rate| self.sampling.unit() > rate) {
            return Ok(());
        }
        let &LogEntry { number, script, retries, ending, now } = entry;
        let (date, is_detailed) = (self.clock_zero + now, self.plan.failures_detailed);
        self.close_intervals(date.as_secs())?;
        if let Some(aggregate) = &mut self.aggregate {
            aggregate.retried += u64::from(retries > 0);
            aggregate.retries += retries;
            match ending {
                Ending::Finished { latency, lag } => {
                    aggregate.finished += 1;
                    aggregate.latency.add(latency);
                    aggregate.lag.add(lag);
                }
                Ending::Skipped => aggregate.skipped += 1,
                Ending::Failed(Serialization) if is_detailed => {
                    aggregate.serialization_failures += 1;
                }
                Ending::Failed(Deadlock) if is_detailed => aggregate.deadlock_failures += 1,
                Ending::Failed(_) => {}
            }
            return Ok(());
        }

        let rounded = |time: Duration| (time.as_nanos() as u64 + 500) / 1000;
        let (time, lag): (&dyn fmt::Display, _) = match ending {
            Ending::Finished { latency, lag } => (&rounded(latency), rounded(lag)),
            Ending::Skipped => (&"skipped", 0),
            Ending::Failed(Serialization) if is_detailed => (&"serialization", 0),
            Ending::Failed(Deadlock) if is_detailed => (&"deadlock", 0),
            Ending::Failed(_) => (&"failed", 0),
        };
        let (client, seconds, micros) = (self.client, date.as_secs(), date.subsec_micros());
        self.push(format_args!("{client} {number} {time} {script} {seconds} {micros}"));
        if self.plan.rate.is_some() {
            self.push(format_args!(" {lag}"));
        }
        if self.plan.max_tries != 1 {
            self.push(format_args!(" {retries}"));
        }
        self.end_line()
    }

    /// Writes what is left. Unlike pgbench, this includes the last, partial interval, so that the
    /// intervals add up to the run.
    pub fn finish(&mut self) -> Result<()> {
        if let Some(last) = self.aggregate.take() {
            self.write_interval(&last)?;
        }
        self.flush()
    }

    /// Writes a line for each interval that has ended by `second`, even for an empty interval.
    fn close_intervals(&mut self, second: u64) -> Result<()> {
        while let Some((current, length)) =
            self.aggregate.as_mut().zip(self.options.aggregate_seconds)
            && let start = current.start + u64::from(length)
            && start <= second
        {
            let ended = std::mem::replace(current, Aggregate { start, ..Aggregate::default() });
            self.write_interval(&ended)?;
        }
        Ok(())
    }

    fn write_interval(&mut self, interval: &Aggregate) -> Result<()> {
        let Aggregate { start, finished, latency, lag, skipped, retried, retries, .. } = interval;
        self.push(format_args!(
            "{start} {finished} {latency} {lag} {skipped} {retried} {retries} {} {}",
            interval.serialization_failures, interval.deadlock_failures
        ));
        self.end_line()
    }

    fn push(&mut self, text: fmt::Arguments<'_>) {
        self.buffer.write_fmt(text).expect("a string takes any text");
    }

    fn end_line(&mut self) -> Result<()> {
        self.buffer.push('\n');
        if self.buffer.len() + LINE_BYTES > self.buffer.capacity() { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let lines = self.buffer.as_bytes();
        let written =
            self.with_file(|path| File::options().append(true).open(path)?.write_all(lines));
        self.buffer.clear();
        written
    }

    fn with_file(&self, use_file: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
        let permit = &OPEN_FILES[self.client % OPEN_FILES.len()];
        let _permit = permit.lock().unwrap_or_else(PoisonError::into_inner);
        use_file(&self.path).map_err(|cause| Error::Failed(unwritten(&self.path, cause)))
    }
}
