//! When a client's transactions are due, in a run at a set rate.
//!
//! The gaps are exponential and do not depend on how long transactions take, so a stall counts
//! against every transaction that fell due during it.

use std::time::Duration;

use crate::random::Random;

/// One client's schedule. Its times count from the start of the warm-up, or of the measurement.
pub(super) struct Schedule {
    mean_gap_seconds: f64,
    random: Random,
    due: Duration,
}

impl Schedule {
    /// Creates the schedule of one client, when `clients` clients share `rate` evenly.
    pub fn new(rate: f64, clients: usize, random: Random) -> Self {
        let mut schedule =
            Self { mean_gap_seconds: clients as f64 / rate, random, due: Duration::ZERO };
        schedule.advance();
        schedule
    }

    pub fn due(&self) -> Duration {
        self.due
    }

    /// Schedules the next transaction, after an exponentially distributed gap.
    ///
    /// Follows pgbench's `getPoissonRand` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "getPoissonRand")]
    pub fn advance(&mut self) {
        let gap = -(1.0 - self.random.unit()).ln() * self.mean_gap_seconds;
        self.due =
            self.due.saturating_add(Duration::try_from_secs_f64(gap).unwrap_or(Duration::MAX));
    }

    pub fn restart(&mut self) {
        self.due = Duration::ZERO;
        self.advance();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_client_keeps_its_share_of_the_rate() {
        let mut schedule = Schedule::new(1000.0, 4, Random::new(1));
        (0..100_000).for_each(|_| schedule.advance());
        assert!((schedule.due().as_secs_f64() - 400.0).abs() < 4.0, "{:?}", schedule.due());
        schedule.restart();
        assert!(schedule.due() < Duration::from_secs(1));
    }
}
