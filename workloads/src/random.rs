//! Random streams that match pgbench's draw for draw, so both programs touch the same rows.

use std::f64::consts::PI;

/// The xoroshiro128** generator.
#[derive(Clone, Debug)]
pub(crate) struct Random(u64, u64);

impl Random {
    /// Seeds the generator, expanding `seed` with splitmix64.
    pub fn new(mut seed: u64) -> Self {
        let mut split = || {
            seed = seed.wrapping_add(0x9E37_79B9_7F4A_7C15);
            let mixed = (seed ^ (seed >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
            let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
            mixed ^ (mixed >> 31)
        };
        Self(split(), split())
    }

    #[inline]
    fn next(&mut self) -> u64 {
        let output = self.0.wrapping_mul(5).rotate_left(7).wrapping_mul(9);
        let both = self.0 ^ self.1;
        self.0 = self.0.rotate_left(24) ^ both ^ (both << 16);
        self.1 = both.rotate_left(37);
        output
    }

    /// Draws uniformly from `low..=high`. A range of one value does not advance the stream.
    ///
    /// Follows pgbench's `getrand` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "getrand")]
    #[inline]
    pub fn between(&mut self, low: i64, high: i64) -> i64 {
        let span = high.wrapping_sub(low) as u64;
        if span == 0 {
            return low;
        }
        loop {
            let draw = self.next() >> span.leading_zeros();
            if draw <= span {
                return low.wrapping_add(draw as i64);
            }
        }
    }

    /// Draws uniformly from `0.0..1.0`, with 52 bits.
    #[inline]
    pub fn unit(&mut self) -> f64 {
        (self.next() >> 12) as f64 / (1u64 << 52) as f64
    }

    /// Draws from `0..count`, with a density that falls by a factor of e^`rate` across the range.
    ///
    /// Follows pgbench's `getExponentialRand` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "getExponentialRand")]
    pub fn exponential(&mut self, count: i64, rate: f64) -> i64 {
        let floor = (-rate).exp();
        let share = -(floor + (1.0 - floor) * (1.0 - self.unit())).ln() / rate;
        (count as f64 * share) as i64
    }

    /// Draws from `0..count`, on a bell curve that is cut at `reach` standard deviations.
    ///
    /// Follows pgbench's `getGaussianRand` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "getGaussianRand")]
    pub fn gaussian(&mut self, count: i64, reach: f64) -> i64 {
        loop {
            let radius = (-2.0 * (1.0 - self.unit()).ln()).sqrt();
            let deviation = radius * (2.0 * PI * (1.0 - self.unit())).sin();
            if (-reach..reach).contains(&deviation) {
                return (count as f64 * ((deviation + reach) / (2.0 * reach))) as i64;
            }
        }
    }

    /// Draws from `0..count`, by Zipf's law with an exponent of `skew`, which must exceed 1.
    ///
    /// Follows pgbench's `getZipfianRand` and `computeIterativeZipfian` in
    /// `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "getZipfianRand")]
    #[doc(alias = "computeIterativeZipfian")]
    pub fn zipfian(&mut self, count: i64, skew: f64) -> i64 {
        if count == 1 {
            return 0;
        }
        let base = 2f64.powf(skew - 1.0);
        loop {
            let rank = self.unit().powf(-1.0 / (skew - 1.0)).floor();
            let ratio = (1.0 + 1.0 / rank).powf(skew - 1.0);
            let is_accepted = self.unit() * rank * (ratio - 1.0) / (base - 1.0) <= ratio / base;
            if is_accepted && rank <= count as f64 {
                return rank as i64 - 1;
            }
        }
    }
}

/// Maps `index` through the pseudorandom permutation of `0..size` that `seed` chooses.
///
/// Follows pgbench's function of the same name in `src/bin/pgbench/pgbench.c`.
pub(crate) fn permute(index: i64, size: i64, seed: i64) -> i64 {
    if size < 2 {
        return 0;
    }
    let (size, bits) = (size as u64, size.ilog2());
    let mask = (1u64 << bits) - 1;
    // Shuffles the largest power of two of places that fits. Applying it from both ends of the
    // range covers every place.
    let scramble = |random: &mut Random, place: u64| {
        let (factor, noise) = (random.next() | 1, random.next());
        if place > mask {
            return place;
        }
        let mixed = (place.wrapping_mul(factor) ^ noise) & mask;
        ((mixed << 1) & mask) | (mixed >> (bits - 1))
    };
    let mut random = Random::new(seed as u64);
    let mut place = index as u64 % size;
    for _ in 0..6 {
        place = scramble(&mut random, place);
        place = size - 1 - scramble(&mut random, size - 1 - place);
        place = (place + random.between(0, size as i64 - 1) as u64) % size;
    }
    place as i64
}

/// The streams of one client.
#[derive(Clone, Debug)]
pub(crate) struct Streams {
    /// The stream for the values in the client's transactions.
    pub values: Random,
    /// For choosing the next script of a mix.
    pub choice: Random,
    /// For the schedule of a run at a set rate.
    pub throttle: Random,
    /// For choosing the transactions that a sampled log records.
    pub sampling: Random,
    /// The value of `:default_seed`, which is the same for every client.
    pub default_seed: u64,
}

impl Streams {
    /// The streams of every client, seeded as pgbench seeds them with one thread for each client.
    /// If the user gave a `default_seed`, none is drawn.
    pub fn for_clients(seed: u64, clients: usize, default_seed: Option<u64>) -> Vec<Self> {
        let mut base = Random::new(seed);
        let values: Vec<_> = (0..clients).map(|_| Random::new(base.next())).collect();
        let default_seed = default_seed.unwrap_or_else(|| base.next());
        let with_choice = |values| {
            let [choice, throttle, sampling] = [base.next(), base.next(), base.next()];
            Self {
                values,
                choice: Random::new(choice),
                throttle: Random::new(throttle),
                sampling: Random::new(sampling),
                default_seed,
            }
        };
        values.into_iter().map(with_choice).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_match_those_observed_from_pgbench() {
        assert_eq!(Streams::for_clients(5432, 1, None)[0].values.between(10, 19), 17);
        let draws: Vec<_> = Streams::for_clients(42, 2, None)
            .iter_mut()
            .map(|client| [(); 2].map(|()| client.values.between(1, 100_000)))
            .collect();
        assert_eq!(draws, [[83532, 83233], [81172, 73184]]);
    }

    #[test]
    fn the_choice_streams_follow_the_default_seed() {
        let mut base = Random::new(42);
        let outputs = [(); 9].map(|()| base.next());
        assert_eq!(outputs[2], 4482733528210176216, "pgbench's :default_seed");
        let choices: Vec<_> = Streams::for_clients(42, 2, None)
            .iter_mut()
            .map(|client| client.choice.next())
            .collect();
        assert_eq!(choices, [3, 6].map(|place| Random::new(outputs[place]).next()));
    }

    #[test]
    fn a_given_default_seed_takes_no_draw() {
        let mut base = Random::new(42);
        let outputs = [(); 4].map(|()| base.next());
        for (given, default_seed, throttle) in [(None, outputs[1], 3), (Some(7), 7, 2)] {
            let mut streams = Streams::for_clients(42, 1, given).remove(0);
            assert_eq!(streams.default_seed, default_seed);
            assert_eq!(streams.throttle.next(), Random::new(outputs[throttle]).next());
        }
    }

    #[test]
    fn permute_reaches_every_place_once() {
        for size in [1, 2, 3, 64, 100] {
            let mut places: Vec<_> = (0..size).map(|index| permute(index, size, 9)).collect();
            places.sort_unstable();
            assert!(places.into_iter().eq(0..size));
        }
    }

    #[test]
    fn a_range_of_one_value_draws_nothing() {
        let mut random = Random::new(1);
        assert_eq!(random.between(7, 7), 7);
        assert_eq!(random.next(), Random::new(1).next());
    }
}
