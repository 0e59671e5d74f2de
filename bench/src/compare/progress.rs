//! Says how long a comparison will take, and how far it is.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use latchlab_workloads::{Event, Length, Plan};

use super::schedule::PlannedRun;
use crate::console;
use crate::run::Progress;

/// If standard error is not a terminal, a line is printed after each tenth of the runs, but at
/// least this long after the previous line.
const QUIET: Duration = Duration::from_secs(2);

pub struct Meter {
    progress: Progress,
    started: Instant,
    last_line: Instant,
    /// The runs that were saved before this process started.
    resumed: usize,
    done: usize,
    total: usize,
}

impl Meter {
    pub fn start(turns: &[PlannedRun], resumed: usize) -> Self {
        let total = resumed + turns.len();
        let runs = match (resumed, total) {
            (0, 1) => "1 run".into(),
            (0, _) => format!("{total} runs"),
            _ => format!("{} of {total} runs left", turns.len()),
        };
        let plan = turns.first().map_or_else(Plan::default, |turn| turn.sweep.plan.clone());
        console::note(match turns.iter().map(planned_seconds).sum() {
            _ if plan.machine.is_some() => {
                format!("{runs}, modelled: the real time is known only once some have ended")
            }
            Some(seconds) => format!("{runs}: about {}, plus loading and checks", span(seconds)),
            None => format!("{runs}: with -t, the time is known only once some have ended"),
        });
        let progress = Progress::new(&plan);
        let started = Instant::now();
        Self { progress, started, last_line: started, resumed, done: resumed, total }
    }

    pub fn start_run(&self) {
        self.advance("running", 0.0);
    }

    pub fn show(&mut self, event: Event) {
        match event {
            Event::Loading(_) => self.advance("loading", 0.0),
            Event::WarmingUp(_) => self.advance("warming up", 0.0),
            Event::Measuring(part) => self.advance("measuring", part),
            Event::Checking => self.advance("checking", 1.0),
            event => self.progress.show(event),
        }
    }

    fn advance(&self, step: &str, part: f64) {
        let message = format!("run {} of {}: {step:<10}", self.done + 1, self.total);
        self.progress.advance(message, (self.done as f64 + part) / self.total as f64);
    }

    pub fn finish_run(&mut self) {
        self.done += 1;
        let Self { done, total, .. } = *self;
        let is_due = done < total && done * 10 / total > (done - 1) * 10 / total;
        if is_due && self.last_line.elapsed() >= QUIET && !io::stderr().is_terminal() {
            let each = self.started.elapsed().as_secs_f64() / (done - self.resumed) as f64;
            let left = span(each * (total - done) as f64);
            console::note(format_args!("{done} of {total} runs done, about {left} left"));
            self.last_line = Instant::now();
        }
    }
}

fn planned_seconds(turn: &PlannedRun) -> Option<f64> {
    let Length::Time(time) = turn.arm.plan().unwrap_or(&turn.sweep.plan).length else {
        return None;
    };
    Some(time.as_secs_f64() + turn.arm.plan().map_or(0.0, |plan| plan.warmup.as_secs_f64()))
}

fn span(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{:.0} s", seconds.max(1.0)),
        120.0..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}
