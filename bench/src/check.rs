//! `latchlab check`: recovers and verifies kept data.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

use clap::Args;
use latchlab_workloads::{Balances, Check, Verification};

use crate::exit::{Exit, Failure};
use crate::figures::{self, line};
use crate::{console, signals};

#[derive(Args)]
pub struct Arguments {
    /// The folder that `latchlab run --data-dir` filled
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn execute(arguments: &Arguments) -> Result<Exit, Failure> {
    let found = latchlab_workloads::verify(&arguments.data_dir, &*signals::catch()?)?;
    if arguments.json { console::json(&found) } else { console::result(CheckReport(&found)) }?;
    match found.error {
        Some(cause) if found.check != Check::Failed => {
            Err(Failure::bad_input(format!("could not check the data: {cause}")))
        }
        _ => Ok(conclude(found.check, &found.check_failures)),
    }
}

/// Names what a check found wrong, and picks the exit code.
pub fn conclude(check: Check, failures: &[String]) -> Exit {
    for failure in failures {
        console::note(format_args!("error: the check failed: {failure}"));
    }
    match check {
        Check::Passed => Exit::Success,
        Check::Failed => Exit::Failed,
        _ => Exit::Interrupted,
    }
}

struct CheckReport<'a>(&'a Verification);

impl Display for CheckReport<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Verification { check, tables, pgbench, .. } = self.0;
        if let Some(width) = tables.keys().map(String::len).max() {
            writeln!(f, "{:<width$} {:>12} {:>9}", "table", "rows", "pages")?;
            for (name, size) in tables {
                writeln!(f, "{name:<width$} {:>12} {:>9}", size.rows, size.pages)?;
            }
            writeln!(f)?;
        }
        match *pgbench {
            Some(Balances { layout, accounts, tellers, branches, history, .. }) => {
                line(f, "scale", figures::layout(&layout))?;
                line(f, "sums", format_args!("accounts {accounts}, history {history}"))?;
                line(f, "", format_args!("tellers {tellers}, branches {branches}"))?;
                if [tellers, branches, history] == [accounts; 3] {
                    line(f, "", "all equal, as tpcb-like keeps them")?;
                } else if accounts == history && tellers == branches {
                    line(f, "", "equal in pairs, as simple-update leaves them")?;
                }
            }
            None if *check == Check::Passed => {
                line(f, "scale", "not loaded; the next run loads pgbench's tables")?;
            }
            None => {}
        }
        line(f, "check", figures::verdict(*check))
    }
}
