//! Running statistics of times, by Welford's method.

use latchlab_cpu::{Cpu, Word};

use super::Phase;

/// The times of a query's plannings or executions, in milliseconds. All are 0 without calls.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Timing {
    /// The number of plannings or executions.
    pub calls: u64,
    /// The sum of the times.
    pub total_ms: f64,
    /// The shortest time.
    pub min_ms: f64,
    /// The longest time.
    pub max_ms: f64,
    /// The mean time.
    pub mean_ms: f64,
    /// The sum of squared distances from the mean.
    squares: f64,
}

impl Timing {
    /// Returns the population standard deviation of the times.
    pub fn stddev_ms(&self) -> f64 {
        (self.squares / self.calls.max(1) as f64).sqrt()
    }

    #[inline(always)]
    fn with(self, time: f64) -> Self {
        let calls = self.calls + 1;
        let mean_ms = self.mean_ms + (time - self.mean_ms) / calls as f64;
        Self {
            calls,
            total_ms: self.total_ms + time,
            min_ms: if calls == 1 { time } else { self.min_ms.min(time) },
            max_ms: self.max_ms.max(time),
            mean_ms,
            squares: self.squares + (time - self.mean_ms) * (time - mean_ms),
        }
    }

    /// Combines two timings into the timing of all their calls.
    pub(super) fn merged(self, other: Self) -> Self {
        if self.calls == 0 || other.calls == 0 {
            return if self.calls == 0 { other } else { self };
        }
        let calls = self.calls + other.calls;
        let (gap, share) = (other.mean_ms - self.mean_ms, other.calls as f64 / calls as f64);
        Self {
            calls,
            total_ms: self.total_ms + other.total_ms,
            min_ms: self.min_ms.min(other.min_ms),
            max_ms: self.max_ms.max(other.max_ms),
            mean_ms: self.mean_ms + gap * share,
            squares: self.squares + other.squares + gap * gap * share * self.calls as f64,
        }
    }
}

/// A [`Timing`] for each [`Phase`], interleaved as in PostgreSQL. It has one writer at a time.
#[derive(Default)]
#[repr(C)]
pub struct Timings {
    calls: [Word<u64>; 2],
    total: [Word<f64>; 2],
    min: [Word<f64>; 2],
    max: [Word<f64>; 2],
    mean: [Word<f64>; 2],
    squares: [Word<f64>; 2],
}

impl Timings {
    #[inline(always)]
    pub fn calls(&self, cpu: &impl Cpu, phase: Phase) -> u64 {
        self.calls[phase as usize].get(cpu)
    }

    #[inline(always)]
    pub fn add(&self, cpu: &impl Cpu, phase: Phase, milliseconds: f64) {
        self.set(cpu, phase, self.get(cpu, phase).with(milliseconds));
    }

    pub fn clear(&self, cpu: &impl Cpu) {
        self.set(cpu, Phase::Planning, Timing::default());
        self.set(cpu, Phase::Execution, Timing::default());
    }

    #[inline(always)]
    pub fn get(&self, cpu: &impl Cpu, phase: Phase) -> Timing {
        let at = phase as usize;
        Timing {
            calls: self.calls[at].get(cpu),
            total_ms: self.total[at].get(cpu),
            min_ms: self.min[at].get(cpu),
            max_ms: self.max[at].get(cpu),
            mean_ms: self.mean[at].get(cpu),
            squares: self.squares[at].get(cpu),
        }
    }

    #[inline(always)]
    fn set(&self, cpu: &impl Cpu, phase: Phase, timing: Timing) {
        let at = phase as usize;
        self.calls[at].set(cpu, timing.calls);
        self.total[at].set(cpu, timing.total_ms);
        self.min[at].set(cpu, timing.min_ms);
        self.max[at].set(cpu, timing.max_ms);
        self.mean[at].set(cpu, timing.mean_ms);
        self.squares[at].set(cpu, timing.squares);
    }
}
