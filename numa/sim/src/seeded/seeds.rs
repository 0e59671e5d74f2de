//! Which seeds a test tries.

use std::{env, thread};

/// The seeds for a test: `0..default_count`, unless the environment says otherwise.
///
/// `LATCHLAB_SEEDS` replaces the count, and `LATCHLAB_SEED` picks one seed. If the loop over the
/// seeds panics, the current one is printed.
///
/// # Panics
///
/// If either variable is not a whole number.
pub fn seeds(default_count: u64) -> impl Iterator<Item = u64> {
    let chosen = variable("LATCHLAB_SEED");
    let count =
        if chosen.is_some() { 0 } else { variable("LATCHLAB_SEEDS").unwrap_or(default_count) };
    let mut current = CurrentSeed(None);
    chosen.into_iter().chain(0..count).inspect(move |&seed| current.set(seed))
}

fn variable(name: &str) -> Option<u64> {
    let value = env::var_os(name)?;
    let number = value.to_str().and_then(|text| text.parse().ok());
    Some(number.unwrap_or_else(|| panic!("{name} must be a whole number, not {value:?}")))
}

struct CurrentSeed(Option<u64>);

impl CurrentSeed {
    fn set(&mut self, seed: u64) {
        self.0 = Some(seed);
    }
}

impl Drop for CurrentSeed {
    fn drop(&mut self) {
        if let Some(seed) = self.0.filter(|_| thread::panicking()) {
            eprintln!("replay this failure with LATCHLAB_SEED={seed}");
        }
    }
}
