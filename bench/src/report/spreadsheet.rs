//! The runs as CSV, one to a row.

use latchlab_workloads::Outcome;

use crate::figures::{printable, verdict};
use crate::results::{Results, Run};

const OF_EVERY_RUN: [&str; 7] = ["part", "arm", "round", "clients", "source", "seconds", "tps"];

type CsvField = fn(&Outcome) -> Option<String>;

/// The columns that only latchlab's own runs fill. They are empty for an outside program.
const OF_OUR_RUNS: [(&str, CsvField); 14] = [
    ("transactions", |run| Some(run.transactions.to_string())),
    ("failures", |run| Some(run.failures.to_string())),
    ("latency_mean_ns", |run| Some(run.latency_ns?.mean.to_string())),
    ("latency_p50_ns", |run| Some(run.latency_ns?.p50.to_string())),
    ("latency_p99_ns", |run| Some(run.latency_ns?.p99.to_string())),
    ("latency_p999_ns", |run| Some(run.latency_ns?.p999.to_string())),
    ("latency_max_ns", |run| Some(run.latency_ns?.max.to_string())),
    ("cpu_user_seconds", |run| Some(run.cpu.user_seconds.to_string())),
    ("cpu_system_seconds", |run| Some(run.cpu.system_seconds.to_string())),
    ("buffer_misses", |run| Some(run.buffers.misses.to_string())),
    ("wal_bytes", |run| Some(run.wal.bytes.to_string())),
    ("top_lock", |run| Some(inert(&run.locks.first().filter(|lock| lock.wait_ns > 0)?.name))),
    ("top_lock_wait_ns", |run| Some(run.locks.first()?.wait_ns.to_string())),
    ("check", |run| Some(verdict(run.check).to_lowercase())),
];

/// The columns that only the results of a modelled machine have.
const OF_MODELLED_RUNS: [(&str, CsvField); 6] = [
    ("machine", |run| Some(inert(&run.machine.as_ref()?.name))),
    ("latency_factor", |run| Some(run.machine.as_ref()?.latency_factor.to_string())),
    ("retention_factor", |run| Some(run.machine.as_ref()?.retention_factor.to_string())),
    ("line_transfers", |run| Some(run.line_transfers?.to_string())),
    ("top_line", |run| Some(inert(&run.hot_lines.as_ref()?.first()?.name))),
    ("top_line_transfers", |run| Some(run.hot_lines.as_ref()?.first()?.transfers.to_string())),
];

pub fn render(results: &Results) -> String {
    let mut columns = OF_OUR_RUNS.to_vec();
    columns.extend(results.model().iter().flat_map(|_| OF_MODELLED_RUNS));
    let titles = OF_EVERY_RUN.into_iter().chain(columns.iter().map(|&(title, _)| title));
    let rows = results.runs.iter().map(|run| row(run, &columns));
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in [titles.map(Into::into).collect()].into_iter().chain(rows) {
        writer.write_record(row).expect("rows of one length go to memory");
    }
    String::from_utf8_lossy(&writer.into_inner().expect("rows go to memory")).into()
}

fn row(run: &Run, columns: &[(&str, CsvField)]) -> Vec<String> {
    let mut row = vec![
        inert(&run.part),
        inert(&run.arm),
        run.round.to_string(),
        run.clients().to_string(),
        run.outcome().map_or("command", Outcome::source).into(),
        run.seconds().to_string(),
        run.tps().to_string(),
    ];
    row.extend(
        columns.iter().map(|(_, figure)| run.outcome().and_then(figure).unwrap_or_default()),
    );
    row
}

/// Keeps a spreadsheet from running a name as a formula. Quotes do not prevent that, but a leading
/// apostrophe does.
fn inert(name: &str) -> String {
    let name = printable(name);
    if name.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{name}") } else { name }
}
