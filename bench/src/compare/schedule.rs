//! The order of the runs, and their seeds.

use std::collections::HashSet;

use super::{PlannedArm, Sweep};
use crate::results::Run;

/// One run that is to be made.
pub struct PlannedRun<'a> {
    pub sweep: &'a Sweep,
    pub arm: &'a PlannedArm,
    pub clients: usize,
    /// The number of the round, counted from 1.
    pub round: usize,
}

/// The runs that are not among `finished`, in order.
pub fn remaining<'a>(sweeps: &'a [Sweep], finished: &[Run]) -> Vec<PlannedRun<'a>> {
    let finished: HashSet<_> =
        finished.iter().map(|run| (&run.part, &run.arm, run.clients(), run.round)).collect();
    let mut turns = Vec::new();
    for sweep in sweeps {
        for round in 1..=sweep.rounds {
            for &clients in &sweep.clients {
                for arm in order(sweep.arms.len(), round).into_iter().map(|arm| &sweep.arms[arm]) {
                    if !finished.contains(&(&sweep.name, &arm.name, clients, round)) {
                        turns.push(PlannedRun { sweep, arm, clients, round });
                    }
                }
            }
        }
    }
    turns
}

/// Returns the order of the arms in one round, which is a row of a Williams design. Over a cycle of
/// rounds, each arm takes each position, and follows each other arm, equally often. A cycle has
/// `arms` rounds, or twice as many if `arms` is odd.
///
/// Each even round mirrors the one before, so a steady drift cancels long before a cycle ends.
fn order(arms: usize, round: usize) -> Vec<usize> {
    let shifts = if arms.is_multiple_of(2) { arms / 2 } else { arms };
    let zigzag = |place: usize| if place % 2 == 1 { place.div_ceil(2) } else { arms - place / 2 };
    let mut row: Vec<_> =
        (0..arms).map(|place| (zigzag(place) + (round - 1) / 2 % shifts) % arms).collect();
    if round.is_multiple_of(2) {
        row.reverse();
    }
    row
}

/// Returns the seed that all runs of a round share. The seed has 53 bits, because many JSON readers
/// round larger numbers.
pub fn seed(comparison: u64, round: usize) -> u64 {
    // Keeps the rounds of neighbouring seeds apart.
    const STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;
    (comparison.wrapping_mul(STRIDE) >> 12) + round as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_balances_places_and_predecessors() {
        for arms in 1..=9 {
            let repeats = 1 + arms % 2;
            let rows: Vec<_> = (1..=arms * repeats).map(|round| order(arms, round)).collect();
            for (a, b) in (0..arms).flat_map(|a| (0..arms).map(move |b| (a, b))) {
                assert_eq!(rows.iter().filter(|row| row[a] == b).count(), repeats);
                let pairs = rows.iter().flat_map(|row| row.windows(2));
                let wanted = if a == b { 0 } else { repeats };
                assert_eq!(pairs.filter(|pair| *pair == [a, b]).count(), wanted);
            }
        }
    }
}
