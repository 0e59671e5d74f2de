//! The reports of a comparison, and `latchlab report`.
//!
//! `compose` decides what a report says, as a `Document`. The text, Markdown and HTML formats only
//! lay the document out. A document's strings are unescaped, and each format escapes all of them,
//! so no format needs to know which strings came from a user. Saved results may hold any numbers,
//! and no number may cause a panic.

mod answer;
mod chart;
mod compose;
pub mod document;
mod html;
mod markdown;
mod shell;
mod spreadsheet;
mod tables;
mod text;

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use crate::console;
use crate::exit::{Exit, Failure};
use crate::results::{Results, saved};
pub use html::render as as_html;
pub use text::render as as_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// Within 78 columns, for a terminal or a mailing list
    Text,
    /// With GitHub's tables
    Markdown,
    /// A row for each run
    Csv,
    /// One self-contained page, with charts
    Html,
}

#[derive(Args)]
pub struct Arguments {
    /// The folder that -o named
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// What to print
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

pub fn execute(arguments: &Arguments) -> Result<Exit, Failure> {
    let results = saved::load(&arguments.folder)?;
    console::result(render(&results, arguments.format))?;
    Ok(Exit::Success)
}

/// The report of results that have been analysed.
pub fn render(results: &Results, format: Format) -> String {
    match format {
        Format::Text => text::render(&compose::document(results)),
        Format::Markdown => markdown::render(&compose::document(results)),
        Format::Html => html::render(&compose::document(results)),
        Format::Csv => spreadsheet::render(results),
    }
}
