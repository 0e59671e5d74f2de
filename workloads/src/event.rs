//! What a run tells its caller while it goes on.

use std::time::Duration;

/// Receives a run's events, on the thread that called `run` and never on a client's thread.
pub(crate) type Observer<'a> = &'a mut dyn FnMut(Event);

/// A report of a run's progress. Each number is the fraction of that step which is done, from 0 to
/// 1.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The tables are being filled.
    Loading(f64),
    /// The clients are running, uncounted.
    WarmingUp(f64),
    /// The clients are being measured.
    Measuring(f64),
    /// One of the plan's progress intervals has passed.
    Interval(Interval),
    /// The clock is stopped, and the data is being checked.
    Checking,
}

/// The figures of one progress interval.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Interval {
    /// The measured time at the end of the interval.
    pub elapsed: Duration,
    /// Transactions for each second of the interval.
    pub tps: f64,
    /// The mean latency of the interval's transactions, if there were any.
    pub latency: Option<Duration>,
}

/// Displays a rate with one decimal, or with two digits if it is below 1.
#[doc(hidden)]
pub struct Rate(pub f64);

impl std::fmt::Display for Rate {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let decimals = if self.0 > 0.0 { (1.0 - self.0.log10().floor()).max(1.0) } else { 1.0 };
        write!(f, "{:.*}", decimals as usize, self.0)
    }
}
