//! The cache lines that moved most on a modelled machine, for people.

use std::fmt::{Formatter, Result};

use latchlab_workloads::{HotLine, Outcome};

use crate::figures::{self, line, percent, ratio, time};

/// Prints the one line on cache line transfers that goes among the run's other figures.
pub fn summary(f: &mut Formatter, outcome: &Outcome) -> Result {
    let Some(transfers) = outcome.line_transfers else { return Ok(()) };
    let each = ratio(transfers as f64, outcome.transactions as f64, 2, "");
    line(f, "cache lines", format_args!("{transfers} transfers, {each} per txn (modelled)"))
}

pub fn table(f: &mut Formatter, outcome: &Outcome) -> Result {
    let Some(lines @ [_, ..]) = outcome.hot_lines.as_deref() else { return Ok(()) };
    writeln!(f)?;
    let mut row = |[all, each, crossing, wait, name]: [&str; 5]| {
        writeln!(f, "{all:>10} {each:>9} {crossing:>13} {wait:>9}  {name}")
    };
    row(["transfers", "per txn", "cross-socket", "waited", "hot line (modelled)"])?;
    for HotLine { name, transfers, cross_socket_share, wait_ns, fields, false_sharing, .. } in lines
    {
        row([
            &transfers.to_string(),
            &ratio(*transfers as f64, outcome.transactions as f64, 3, ""),
            &percent(*cross_socket_share, 1.0, 0),
            &time(*wait_ns),
            name,
        ])?;
        if *false_sharing {
            row(["", "", "", "", &format!("  ^ {}", figures::false_sharing(fields.len()))])?;
        }
    }
    Ok(())
}
