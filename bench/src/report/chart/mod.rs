//! The charts of a part. A chart that would be empty is left out.
//!
//! `plotters` supplies the scales and the linear ticks. The rest is drawn here, because these parts
//! of `plotters` 0.3.7 and its SVG backend make a report worse:
//!
//! - Its logarithmic ticks start at a power of ten. Ratios from 0.4 to 1.1 get the single tick 1,
//!   and latencies from 12 to 85 us get no tick at all.
//! - Its legend lies over the curves, and a long name runs off the image instead of wrapping. The
//!   height of the image is fixed before any text is laid out.
//! - Its shapes cannot hold a `<title>`, so no figure shows under the pointer.
//! - Its shapes have fixed colours and no CSS classes. A dark scheme needs a search and replace in
//!   the finished SVG.
//! - Its grid and its series fall on whole pixels, and its axis lies one pixel below zero. A grid
//!   from `plotters` would miss the marks that are drawn here by up to a pixel.

mod axes;
mod bars;
mod canvas;
mod reasons;
mod verdicts;

use canvas::Canvas;
pub use canvas::escape;

use super::document::Topic;
use super::tables::{client_counts, label};
use crate::results::{Part, Results, Run};

/// Draws a part's charts on one topic, as SVG images, each on its own line.
pub fn draw(topic: Topic, results: &Results, part: &Part) -> String {
    let mut counts = client_counts(part);
    counts
        .retain(|&count| part.arms.iter().any(|arm| !results.series(part, arm, count).is_empty()));
    let series = |arm| counts.iter().map(|&clients| results.series(part, arm, clients)).collect();
    let grid = Grid { series: part.arms.iter().map(series).collect(), results, part, counts };
    let charts: &[fn(&Grid) -> Option<String>] = match topic {
        Topic::Verdicts => &[verdicts::throughput, verdicts::ratios],
        Topic::Reasons => &[
            reasons::latency,
            bars::waits,
            bars::hot_lines,
            reasons::timeline,
            reasons::waits_over_time,
            reasons::rounds,
        ],
    };
    charts.iter().filter_map(|chart| chart(&grid)).collect()
}

/// The runs of a part.
struct Grid<'a> {
    results: &'a Results,
    part: &'a Part,
    /// The client counts that have runs, in rising order.
    counts: Vec<usize>,
    /// The runs, indexed by arm and then by the position of their client count in `counts`.
    series: Vec<Vec<Vec<&'a Run>>>,
}

impl Grid<'_> {
    /// Starts a chart. A chart may be cut out of its page, so each chart says whether it is
    /// modelled.
    fn canvas(&self, title: &str, caption: &str) -> Canvas {
        match self.results.model() {
            Some(model) => Canvas::new(
                &format!("{title} (modelled)"),
                &format!("On a model of {}. {caption}", model.name),
            ),
            None => Canvas::new(title, caption),
        }
    }

    /// Returns the legend's entries for the arms from index `first` on.
    fn legend(&self, first: usize) -> impl Iterator<Item = (usize, String)> {
        (first..self.part.arms.len()).map(|arm| (arm, label(self.part, arm)))
    }

    /// Returns the highest client count, and each arm's runs at that count.
    fn busiest(&self) -> Option<(usize, Vec<&[&Run]>)> {
        let last = self.counts.len().checked_sub(1)?;
        Some((self.counts[last], self.series.iter().map(|arm| &arm[last][..]).collect()))
    }
}
