//! Shows a run's progress on standard error: a bar if that is a terminal, and the lines of `-P`.

use std::borrow::Cow;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use latchlab_workloads::{Event, Interval, Plan, Rate};

use crate::{console, figures, machine};

const STEPS: u64 = 1000;
/// How often a modelled run prints its progress if standard error is not a terminal. `-T` does not
/// tell how much real time such a run takes.
const QUIET: Duration = Duration::from_secs(5);

/// The progress display of one run. The bar is cleared when the display is dropped.
pub struct Progress {
    bar: ProgressBar,
    /// The decimals of the times in the lines of `-P`, enough to tell one interval's end from the
    /// next.
    decimals: usize,
    is_modelled: bool,
    last_line: Instant,
}

impl Progress {
    pub fn new(plan: &Plan) -> Self {
        let style = ProgressStyle::with_template("{msg:<10} [{bar:40}] {percent:>3}%")
            .expect("the template is a constant")
            .progress_chars("=> ");
        let bar = ProgressBar::new(STEPS).with_style(style).with_finish(ProgressFinish::AndClear);
        let in_tenths = plan.progress.is_none_or(|every| every.as_micros().is_multiple_of(100_000));
        let decimals = if in_tenths { 1 } else { 3 };
        Self { bar, decimals, is_modelled: plan.machine.is_some(), last_line: Instant::now() }
    }

    pub fn show(&mut self, event: Event) {
        match event {
            Event::Loading(done) => self.advance("loading", done),
            Event::WarmingUp(done) => self.advance("warming up", done),
            Event::Measuring(done) => self.advance("measuring", done),
            Event::Checking => self.bar.set_message("checking"),
            Event::Interval(interval) => self.print(interval),
            _ => {}
        }
        if self.is_modelled && self.last_line.elapsed() >= QUIET && !io::stderr().is_terminal() {
            let done = figures::percent(self.bar.position() as f64, STEPS as f64, 0);
            console::note(format_args!("modelled run, {}: {done}", self.bar.message()));
            self.last_line = Instant::now();
        }
    }

    pub fn advance(&self, step: impl Into<Cow<'static, str>>, done: f64) {
        self.bar.set_message(step);
        self.bar.set_position((done * STEPS as f64) as u64);
    }

    fn print(&mut self, Interval { elapsed, tps, latency, .. }: Interval) {
        let (seconds, decimals) = (elapsed.as_secs_f64(), self.decimals);
        let latency = latency.map_or("n/a".into(), |mean| figures::time(mean.as_nanos() as u64));
        let mark = machine::mark(self.is_modelled);
        let tps = Rate(tps);
        let line = format!("progress: {seconds:.decimals$} s, {tps} tps, lat {latency}{mark}");
        self.bar.suspend(|| console::note(line));
        self.last_line = Instant::now();
    }
}
