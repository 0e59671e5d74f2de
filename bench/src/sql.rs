//! `latchlab sql`: runs statements on kept data.

use std::fmt::Write;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use clap::Args;
use latchlab_sql::{Batch, Error, Value};

use crate::exit::{Exit, Failure};
use crate::{console, signals};

/// Rows are written out when this much is waiting.
const OUTPUT_BYTES: usize = 64 << 10;

#[derive(Args)]
pub struct Arguments {
    /// The folder of kept data; a missing or empty one starts with no tables
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// The statements; - is standard input
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,
}

pub fn execute(arguments: &Arguments) -> Result<Exit, Failure> {
    let [file] = &arguments.file[..] else {
        return Err(Failure::bad_input("give one file of statements, with -f FILE or -f -"));
    };
    let batch = Batch::read(file).map_err(latchlab_workloads::Error::from)?;
    let batch = batch.with_seed(RandomState::new().hash_one(()));
    let cancel = signals::catch()?;
    let (mut output, mut has_reader) = (String::new(), true);
    let mut print = |row: &[Value]| {
        for (position, value) in row.iter().enumerate() {
            let end = if position + 1 == row.len() { '\n' } else { '|' };
            write!(output, "{value}{end}").map_err(Error::failed)?;
        }
        if output.len() < OUTPUT_BYTES {
            return Ok(());
        }
        has_reader = console::part_of_result(std::mem::take(&mut output))
            .map_err(|failure| Error::failed(failure.message))?;
        if has_reader {
            Ok(())
        } else {
            Err(Error::failed("the pipe closed; nothing more was run"))
        }
    };
    let ran = latchlab_workloads::run_sql(&arguments.data_dir, &batch, &mut print, &cancel);
    console::result(output)?;
    match ran.map_err(Failure::from) {
        Err(failure) if cancel.load(Ordering::Relaxed) => {
            return Err(Failure { exit: Exit::Interrupted, ..failure });
        }
        Err(failure) if !has_reader => console::note(format_args!("note: {}", failure.message)),
        ran => ran?,
    }
    if let Some(warning) = batch.warning() {
        console::note(format_args!("warning: {warning}"));
    }
    Ok(Exit::Success)
}
