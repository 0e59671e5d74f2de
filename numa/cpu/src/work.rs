//! Private work on the real machine.
//!
//! It is a counted loop, and not a wait for the clock: time off the CPU must not count as work.

use std::hint::black_box;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// A trial is far shorter than a time slice, so most are not preempted.
const TRIAL_TURNS: u64 = 1 << 16;
const TRIALS: usize = 101;

pub(crate) fn work(time: Duration) {
    static TURNS_PER_NANOSECOND: OnceLock<f64> = OnceLock::new();
    spin((time.as_nanos() as f64 * TURNS_PER_NANOSECOND.get_or_init(calibrate)) as u64);
}

fn calibrate() -> f64 {
    let mut trials = [(); TRIALS].map(|()| {
        let start = Instant::now();
        spin(TRIAL_TURNS);
        start.elapsed()
    });
    trials.sort_unstable();
    TRIAL_TURNS as f64 / trials[TRIALS / 2].as_nanos().max(1) as f64
}

/// Runs the counted loop. Each turn depends on the result of the turn before, and touches no
/// memory.
#[inline(never)]
fn spin(turns: u64) {
    let (mut value, mut left) = (black_box(1_u64), black_box(turns));
    while left > 0 {
        value = (value ^ (value >> 29)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        left -= 1;
    }
    black_box(value);
}
