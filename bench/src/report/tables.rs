//! The tables of a part: the verdicts, and the reasons for them.

use std::collections::BTreeSet;

use super::document::{ColumnKind, Row, RowGroup, Table};
use crate::figures::{self, duration, factor, number, percent};
use crate::results::{
    self, Arm, Comparison, LineTraffic, Part, REASONS, Results, Summary, Verdict, WaitChange,
};

/// A report names a lock only from this wait for each transaction, and a cache line only from this
/// many transfers. Smaller figures explain nothing.
pub const LEAST_WAIT_NS: f64 = 1.0;
pub const LEAST_TRANSFERS: f64 = 0.01;

/// The planned client counts, in rising order.
pub fn client_counts(part: &Part) -> Vec<usize> {
    part.clients.iter().copied().collect::<BTreeSet<_>>().into_iter().collect()
}

pub fn comparison<'a>(
    results: &'a Results,
    part: &Part,
    arm: &Arm,
    clients: usize,
) -> Option<&'a Comparison> {
    let mut cells = results.comparisons.iter();
    cells.find(|cell| cell.clients == clients && cell.arm == arm.name && cell.part == part.name)
}

/// Returns an arm's name, with a mark if the arm is the baseline.
pub fn label(part: &Part, index: usize) -> String {
    let role = if index == 0 && part.arms.len() > 1 { " (baseline)" } else { "" };
    format!("{}{role}", part.arms[index].name)
}

fn groups(part: &Part, row: impl Fn(&Arm, usize) -> Option<Row>) -> Vec<RowGroup> {
    let counts = client_counts(part);
    let group = |(index, arm)| RowGroup {
        name: label(part, index),
        rows: counts.iter().filter_map(|&clients| row(arm, clients)).collect(),
    };
    part.arms.iter().enumerate().map(group).collect()
}

fn row<const N: usize>(cells: [Option<String>; N], verdict: Option<Verdict>) -> Row {
    Row { cells: cells.map(Option::unwrap_or_default).into(), verdict }
}

pub fn verdicts(results: &Results, part: &Part) -> Table {
    let columns = [
        ("clients", ColumnKind::Number),
        (if results.model().is_some() { "modelled tps" } else { "tps" }, ColumnKind::Number),
        ("rows/s", ColumnKind::Number),
        ("ratio", ColumnKind::Number),
        ("95% interval", ColumnKind::Number),
        ("published", ColumnKind::Number),
        ("verdict", ColumnKind::Verdict),
        ("needs", ColumnKind::Number),
    ];
    let shows_rows =
        results.comparisons.iter().any(|it| it.part == part.name && it.unequal_work.is_some());
    let groups = groups(part, |arm, clients| {
        let Summary { tps, rows_per_second, .. } = Summary::of(&results.series(part, arm, clients));
        let cell = comparison(results, part, arm, clients);
        let verdict = cell.map(|cell| cell.verdict);
        let cells = [
            Some(clients.to_string()),
            Some(number(tps?)),
            rows_per_second.filter(|_| shows_rows).map(number),
            cell.and_then(|cell| cell.ratio).map(factor),
            cell.and_then(|cell| Some(format!("{}-{}", factor(cell.low?), factor(cell.high?)))),
            cell.and_then(|cell| cell.published_ratio).map(factor),
            verdict.map(|verdict| verdict.name().into()),
            cell.and_then(|cell| needs(results, cell)),
        ];
        Some(row(cells, verdict))
    });
    Table::new(&columns, groups)
}

/// Says what would settle a cell whose verdict is `cannot-tell`.
fn needs(results: &Results, cell: &Comparison) -> Option<String> {
    (cell.verdict == Verdict::CannotTell).then(|| match cell.rounds_needed {
        Some(rounds) => format!("{rounds} rounds"),
        None if cell.not_applied.is_some() => "its setting".into(),
        None if cell.known_miss => "a real server".into(),
        None if cell.not_steady.is_some() => "steady runs".into(),
        None if cell.unequal_work.is_some() && cell.low.is_none() => "equal work".into(),
        None if cell.ratio.is_none() => "tps above 0".into(),
        None if cell.low.is_none() => "more rounds".into(),
        None if results.model().is_some() => "agreement".into(),
        None => "less noise".into(),
    })
}

pub fn reasons(results: &Results, part: &Part) -> Table {
    let columns = [
        ("clients", ColumnKind::Number),
        ("verdict", ColumnKind::Verdict),
        (if results.model().is_some() { "modelled p50" } else { "p50" }, ColumnKind::Number),
        ("p99", ColumnKind::Number),
        ("p99.9", ColumnKind::Number),
        ("CPUs busy", ColumnKind::Number),
        ("wait per transaction, where it changed most", ColumnKind::Remarks),
    ];
    let groups = groups(part, |arm, clients| {
        let summary = Summary::of(&results.series(part, arm, clients));
        summary.p50_ns.or(summary.cpus_busy)?;
        let cell = comparison(results, part, arm, clients);
        let verdict = cell.map(|cell| cell.verdict);
        let locks = cell.iter().flat_map(|cell| &cell.locks);
        let waits = locks.filter(|lock| is_waited_for(lock)).map(|lock| {
            match [lock.baseline_wait_ns, lock.arm_wait_ns].map(duration) {
                [before, after] if before == after => format!("{} stays at {after}", lock.name),
                [before, after] => format!("{} from {before} to {after}", lock.name),
            }
        });
        let cells = [
            Some(clients.to_string()),
            verdict.map(|verdict| verdict.name().into()),
            summary.p50_ns.map(duration),
            summary.p99_ns.map(duration),
            summary.p999_ns.map(duration),
            summary.cpus_busy.map(number),
            Some(waits.collect::<Vec<_>>().join("\n")),
        ];
        Some(row(cells, verdict))
    });
    Table::new(&columns, groups)
}

fn is_waited_for(lock: &WaitChange) -> bool {
    lock.baseline_wait_ns.max(lock.arm_wait_ns) >= LEAST_WAIT_NS
}

/// Returns the locks that the arms differ in, but that no row of [`reasons`] names because the
/// clients did not wait for them.
pub fn quiet_locks<'a>(results: &'a Results, part: &Part) -> Vec<&'a str> {
    let cells = || results.comparisons.iter().filter(|cell| cell.part == part.name);
    let locks = || cells().flat_map(|cell| &cell.locks);
    let mut names: BTreeSet<_> = locks().map(|lock| lock.name.as_str()).collect();
    names.retain(|name| !locks().any(|lock| lock.name == *name && is_waited_for(lock)));
    names.into_iter().collect()
}

/// Builds the table of hot cache lines, which has rows only on a modelled machine.
pub fn hot_lines(results: &Results, part: &Part) -> Table {
    let columns = [
        ("clients", ColumnKind::Number),
        ("modelled transfers per transaction", ColumnKind::Number),
        ("those of the hottest lines", ColumnKind::Remarks),
    ];
    let describe = |LineTraffic { name, transfers, cross_socket_share, false_sharing }| {
        let (transfers, crossing) = (number(transfers), percent(cross_socket_share, 1.0, 0));
        let mark = match false_sharing.len() {
            0 => String::new(),
            fields => format!(", {}", figures::false_sharing(fields)),
        };
        format!("{transfers} ({crossing} cross-socket{mark}) {name}")
    };
    let groups = groups(part, |arm, clients| {
        let series = results.series(part, arm, clients);
        let all = Summary::of(&series).line_transfers?;
        let lines = results::hot_lines(&series).into_iter();
        let hottest =
            lines.filter(|line| line.transfers >= LEAST_TRANSFERS).take(REASONS).map(describe);
        let cells = [clients.to_string(), number(all), hottest.collect::<Vec<_>>().join("\n")];
        Some(row(cells.map(Some), None))
    });
    Table::new(&columns, groups)
}
