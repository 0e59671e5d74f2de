//! Whether a run has reached its steady state: when a warm-up may end, and when a measurement was
//! still drifting.
//!
//! The usual cause of drift is a cold start, in which each page's first change logs its image.
//! Growing tables and a long transaction also cause it, and those never settle.

use std::time::Duration;

use latchlab_numa::probe::median;

use crate::plan::Plan;
use crate::warning::Warning;

/// A measurement with fewer transactions in some third than this is too coarse to judge.
const FEWEST_TRANSACTIONS: u64 = 30;
/// How many standard errors a change must exceed to count as a drift.
const SIGNIFICANCE: f64 = 4.0;

/// A stretch of a warm-up or of a measurement.
#[derive(Clone, Copy)]
pub(super) struct Step {
    /// The second at which it ended.
    pub end: f64,
    pub seconds: f64,
    pub transactions: u64,
    /// The seconds for which the mean client waited for locks.
    pub waited_each: f64,
}

impl Step {
    pub fn tps(&self) -> f64 {
        self.transactions as f64 / self.seconds
    }

    pub fn wait_share(&self) -> f64 {
        self.waited_each / self.seconds
    }
}

/// The largest changes that count as none. A host has noise of its own, and a model has not.
#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    /// Between two steps of a warm-up.
    settled: f64,
    /// Between the first and the last third of a measurement.
    drifting: f64,
    /// A warm-up ends after this many transactions. A model takes its host some minutes for them.
    most_transactions: u64,
}

impl Tolerance {
    const MODELLED: Self = Self { settled: 0.03, drifting: 0.1, most_transactions: 2_000_000 };
    const NATIVE: Self = Self { settled: 0.1, drifting: 0.25, most_transactions: u64::MAX };

    pub fn of(plan: &Plan) -> Self {
        if plan.machine.is_some() { Self::MODELLED } else { Self::NATIVE }
    }

    /// Whether a warm-up that has run `transactions` in all ends with the step `now`.
    pub fn ends_warmup(
        self,
        before: Option<(Step, u64)>,
        now: (Step, u64),
        transactions: u64,
    ) -> bool {
        now.0.transactions == 0
            || transactions > self.most_transactions
            || before.is_some_and(|before| self.has_settled(before, now))
    }

    /// Whether a step of a warm-up is like the one before. Each comes with its bytes of WAL, which
    /// show a cold start even while some lock holds the rate level.
    fn has_settled(self, before: (Step, u64), now: (Step, u64)) -> bool {
        let chance = 1.0 / (now.0.transactions.max(1) as f64).sqrt();
        let is_near = |a: f64, b: f64| (a - b).abs() <= (self.settled + chance) * a.max(b);
        let logged = |(step, bytes): (Step, u64)| bytes as f64 / step.transactions.max(1) as f64;
        is_near(before.0.tps(), now.0.tps())
            && is_near(logged(before), logged(now))
            && (before.0.wait_share() - now.0.wait_share()).abs() <= self.settled + chance
    }

    /// Compares the first and the last third of a measurement. If they differ, returns the ratio of
    /// their rates, with the warning.
    pub fn drift(self, steps: &[Step]) -> Option<(f64, Warning)> {
        let mut thirds =
            [&steps[..steps.len() / 3], &steps[steps.len() - steps.len() / 3..]].into_iter();
        if thirds
            .any(|third| third.iter().map(|it| it.transactions).sum::<u64>() < FEWEST_TRANSACTIONS)
        {
            return None;
        }
        let (rate, waits) = (Trend::of(steps, Step::tps), Trend::of(steps, Step::wait_share));
        let cause = if rate.exceeds(self.drifting * rate.first.max(rate.last)) {
            format!("the rate went from {:.0} to {:.0} tps", rate.first, rate.last)
        } else if waits.exceeds(self.drifting) {
            let [first, last] = [waits.first, waits.last].map(|share| 100.0 * share);
            format!("lock waits went from {first:.0}% to {last:.0}% of the clients' time")
        } else {
            return None;
        };
        let message = format!(
            "{cause} during the run, so its figures depend on its length; add --warmup auto, or \
             watch with -P whether the workload ever settles"
        );
        Some((rate.last.max(1.0) / rate.first.max(1.0), Warning::new(Warning::NOT_STEADY, message)))
    }
}

/// The length of each step of a warm-up that goes on until the run is steady, and the most steps.
/// A run that only reads has just the CPU caches to warm, so its steps are shorter.
pub(super) fn warmup_steps(plan: &Plan, measured: Duration) -> (Duration, u32) {
    match (plan.machine.is_some(), plan.writes()) {
        (true, true) => (measured / 4, 40),
        (true, false) => (measured / 16, 160),
        (false, _) => (measured / 10, 20),
    }
}

/// One figure's medians in the first and the last third of a run.
struct Trend {
    first: f64,
    last: f64,
    /// The standard error of their difference.
    error: f64,
}

impl Trend {
    /// Needs at least three steps.
    fn of(steps: &[Step], figure: fn(&Step) -> f64) -> Self {
        let (values, third): (Vec<_>, _) = (steps.iter().map(figure).collect(), steps.len() / 3);
        // Second differences leave out a steady trend. For normal noise, their median size is 1.65
        // standard deviations.
        let bends: Vec<_> =
            values.windows(3).map(|it| (it[0] - 2.0 * it[1] + it[2]).abs()).collect();
        let middle = |values: &[f64]| median(values.iter().copied()).unwrap_or_default();
        Self {
            first: middle(&values[..third]),
            last: middle(&values[values.len() - third..]),
            error: middle(&bends) / 1.65 * (2.0 / third as f64).sqrt(),
        }
    }

    fn exceeds(&self, least: f64) -> bool {
        (self.last - self.first).abs() > least.max(SIGNIFICANCE * self.error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(transactions: u64, waited_each: f64) -> Step {
        Step { end: 0.0, seconds: 1.0, transactions, waited_each }
    }

    fn drift(make: impl Fn(u64) -> Step) -> Option<String> {
        let steps: Vec<_> = (0..21).map(make).collect();
        Tolerance::MODELLED.drift(&steps).map(|(_, warning)| warning.message)
    }

    #[test]
    fn a_trend_is_a_drift_and_noise_or_one_stall_is_not() {
        assert!(drift(|at| step(1000 + 20 * at, 0.0)).unwrap().contains("1060 to 1340 tps"));
        assert!(drift(|at| step(1000, at as f64 / 50.0)).unwrap().contains("6% to 34%"));
        assert_eq!(drift(|at| step(1000 + 2 * at, 0.0)), None);
        let noise = [0, 9, 2, 7, 1, 8, 3, 5, 0, 9, 2, 6, 1, 8, 9, 2, 7, 3, 8, 1, 9];
        assert_eq!(drift(|at| step(1000 + 80 * noise[at as usize], 0.0)), None);
        assert_eq!(drift(|at| step(if at == 19 { 0 } else { 1000 }, 0.0)), None);
        assert_eq!(drift(|at| step(at / 10, 0.0)), None);
        assert!(Tolerance::MODELLED.drift(&[]).is_none());
    }

    #[test]
    fn only_a_modelled_warm_up_gives_up_after_millions_of_transactions() {
        let (before, now) = (Some((step(1000, 0.0), 0)), (step(2000, 0.0), 0));
        assert!(Tolerance::MODELLED.ends_warmup(before, now, 3_000_000));
        assert!(!Tolerance::MODELLED.ends_warmup(before, now, 1_000_000));
        assert!(!Tolerance::NATIVE.ends_warmup(before, now, 3_000_000));
    }

    #[test]
    fn a_warm_up_goes_on_while_the_wal_shrinks_at_a_level_rate() {
        let settles = |bytes| {
            Tolerance::MODELLED.has_settled((step(5000, 0.5), 1000), (step(5010, 0.5), bytes))
        };
        assert!(settles(990) && !settles(800));
    }
}
