//! The cache lines that moved most in a series of modelled runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Run;

/// The transfers of the cache lines that have one name. A run lists only its hottest lines, so the
/// figure is a lower bound.
#[derive(Clone, Debug, Default, Serialize)]
pub struct LineTraffic {
    pub name: String,
    /// The transfers per transaction.
    pub transfers: f64,
    pub cross_socket_share: f64,
    /// The unrelated fields that share the cache line, if there are any.
    pub false_sharing: BTreeSet<String>,
}

/// Sums the hot cache lines of a series by name, with the most transferred first.
pub fn hot_lines(series: &[&Run]) -> Vec<LineTraffic> {
    let outcomes = || series.iter().filter_map(|run| run.outcome());
    let transactions: f64 = outcomes().map(|outcome| outcome.transactions as f64).sum();
    let mut by_name = BTreeMap::<&str, LineTraffic>::new();
    for line in outcomes().flat_map(|outcome| outcome.hot_lines.iter().flatten()) {
        let transfers = line.transfers as f64 / transactions.max(1.0);
        if transfers == 0.0 {
            continue;
        }
        let named = || LineTraffic { name: line.name.clone(), ..LineTraffic::default() };
        let sum = by_name.entry(&line.name).or_insert_with(named);
        sum.transfers += transfers;
        let share = line.cross_socket_share.clamp(0.0, 1.0);
        sum.cross_socket_share += (share - sum.cross_socket_share) * transfers / sum.transfers;
        if line.false_sharing {
            sum.false_sharing.extend(line.fields.iter().cloned());
        }
    }
    let mut lines: Vec<_> = by_name.into_values().collect();
    lines.sort_by(|a, b| b.transfers.total_cmp(&a.transfers));
    lines
}
