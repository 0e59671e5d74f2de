//! Times transactions without slowing them.
//!
//! Two clock reads cost about 50 ns, which would show beside a 200 ns transaction. So a client
//! times about one transaction in each [`SPACING`], and weights each sample by the number of
//! transactions since the previous sample. The weight is fixed before the sample is taken, so it
//! adds no bias.

use std::time::Duration;

use hdrhistogram::Histogram;

use crate::outcome::Latency;

const SPACING: Duration = Duration::from_micros(10);
/// Shorter transactions are sampled at the longest stride, because a sample costs about 300
/// instructions.
const FLEETING: Duration = Duration::from_nanos(700);
const LONGEST_STRIDE: u64 = 128;
/// The first transactions are all timed, so that a short run has exact figures.
const UNSAMPLED: u64 = 256;
/// The histogram's upper bound, about 20 hours. With two significant digits, a histogram takes 40
/// kB.
const LONGEST_NS: u64 = 1 << 46;

/// One client's latencies, or several clients' merged.
pub(super) struct Latencies {
    histogram: Histogram<u64>,
    samples: u64,
    min: u64,
    max: u64,
    /// `stride` is the number of transactions that the next sample stands for. `countdown` is how
    /// many of those transactions have yet to start.
    stride: u64,
    countdown: u64,
    last_sample: Duration,
}

impl Default for Latencies {
    fn default() -> Self {
        Self {
            histogram: Histogram::new_with_max(LONGEST_NS, 2).expect("the bounds are constants"),
            samples: 0,
            min: u64::MAX,
            max: 0,
            stride: 1,
            countdown: 1,
            last_sample: Duration::ZERO,
        }
    }
}

impl Latencies {
    /// Whether to time the transaction that is about to start. Stays true until a sample is
    /// recorded.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        self.countdown = self.countdown.saturating_sub(1);
        self.countdown == 0
    }

    /// How many untimed transactions come before the next timed one.
    pub fn untimed(&self) -> u64 {
        self.countdown.saturating_sub(1)
    }

    /// Counts untimed `transactions` that ran without a call of [`is_due`](Self::is_due).
    pub fn pass_over(&mut self, transactions: u64) {
        self.countdown -= transactions;
    }

    pub fn record(&mut self, start: Duration, end: Duration) {
        let nanos = end.saturating_sub(start).as_nanos() as u64;
        self.histogram.saturating_record_n(nanos, self.stride);
        self.samples += 1;
        self.min = self.min.min(nanos);
        self.max = self.max.max(nanos);
        if self.samples >= UNSAMPLED {
            let taken = end.saturating_sub(self.last_sample).as_nanos() as u64;
            let fitting = self.stride * SPACING.as_nanos() as u64 / taken.max(1);
            let is_fleeting = taken < self.stride * FLEETING.as_nanos() as u64;
            self.stride = if is_fleeting { LONGEST_STRIDE } else { fitting.max(1) };
        }
        self.countdown = self.stride;
        self.last_sample = end;
    }

    pub fn merge(&mut self, other: &Self) {
        self.histogram.add(&other.histogram).expect("all histograms have the same bounds");
        self.samples += other.samples;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }

    /// Summarises the samples. `mean` is the mean latency of all transactions, timed or not.
    pub fn summary(&self, mean: u64) -> Option<Latency> {
        // A bucket's edge can lie beyond every value in it.
        let at = |quantile| self.histogram.value_at_quantile(quantile).clamp(self.min, self.max);
        (self.samples > 0).then(|| Latency {
            // Some transaction was at least as long as the mean, even if no sample was.
            min: self.min.min(mean),
            max: self.max.max(mean),
            mean,
            p50: at(0.5),
            p99: at(0.99),
            p999: at(0.999),
            stddev: Some(self.histogram.stdev() as u64),
            samples: self.samples,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summarise(nanos: impl IntoIterator<Item = u64>) -> Option<Latency> {
        let mut latencies = Latencies::default();
        let (mut now, mut count) = (Duration::ZERO, 0);
        for nanos in nanos {
            let start = now;
            now += Duration::from_nanos(nanos);
            count += 1;
            if latencies.is_due() {
                latencies.record(start, now);
            }
        }
        latencies.summary(now.as_nanos() as u64 / count.max(1))
    }

    #[test]
    fn no_transactions_have_no_latency() {
        assert!(summarise([]).is_none());
    }

    #[test]
    fn one_sample_is_every_percentile_however_short_or_long() {
        for nanos in [1, 12_345, 200_000_000_001, 2 * LONGEST_NS] {
            let Latency { min, p50, p99, p999, max, .. } = summarise([nanos]).unwrap();
            assert_eq!([min, p50, p99, p999, max], [nanos; 5]);
        }
    }

    #[test]
    fn counts_go_past_32_bits() {
        let [mut all, mut fast, mut slow] = [(); 3].map(|()| Latencies::default());
        fast.record(Duration::ZERO, Duration::from_nanos(100));
        slow.record(Duration::ZERO, Duration::from_nanos(200));
        for _ in 0..32 {
            let mut twin = Latencies::default();
            twin.merge(&fast);
            fast.merge(&twin);
        }
        // A count that wrapped would leave the one slow sample as every percentile.
        [fast, slow].iter().for_each(|client| all.merge(client));
        let Latency { samples, p50, p999, max, .. } = all.summary(100).unwrap();
        assert_eq!([samples, p50, p999, max], [(1 << 32) + 1, 100, 100, 200]);
    }

    #[test]
    fn only_short_transactions_are_sampled() {
        assert_eq!(summarise([20_000; 10_000]).unwrap().samples, 10_000);
        assert!((300..400).contains(&summarise([200; 10_000]).unwrap().samples));
    }

    #[test]
    fn sampling_does_not_favour_slow_phases() {
        let slow = std::iter::repeat_n(50_000, 5_000);
        let latency = summarise(slow.chain(std::iter::repeat_n(200, 995_000))).unwrap();
        assert_eq!((latency.p50, latency.p99, latency.p999), (200, 200, 50_000));
    }
}
