//! What clients run, as the command line names it.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use latchlab_engine::unknown_name;

use crate::error::{Error, Result};
use crate::files::InlineFiles;
use crate::language::Program;

/// A workload that comes with latchlab.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Builtin {
    /// pgbench's select of one account.
    SelectOnly,
    /// pgbench's default: an account, a teller, a branch and a row of history.
    TpcbLike,
    /// `tpcb-like` without the updates of the teller and the branch.
    SimpleUpdate,
    /// Row locks in subtransactions.
    SavepointLocks,
    /// Many rows into a table with no index.
    BulkInsert,
    /// `SELECT 1`, which touches no table.
    SelectOne,
    /// A select of one account that names its partition.
    PartitionSelect,
}

impl Builtin {
    /// Every built-in workload.
    pub const ALL: &[Self] = &[
        Self::SelectOnly,
        Self::TpcbLike,
        Self::SimpleUpdate,
        Self::SavepointLocks,
        Self::BulkInsert,
        Self::SelectOne,
        Self::PartitionSelect,
    ];

    /// The name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::SelectOnly => "select-only",
            Self::TpcbLike => "tpcb-like",
            Self::SimpleUpdate => "simple-update",
            Self::SavepointLocks => "savepoint-locks",
            Self::BulkInsert => "bulk-insert",
            Self::SelectOne => "select-one",
            Self::PartitionSelect => "partition-select",
        }
    }

    /// What one transaction does, in a line.
    pub fn summary(self) -> &'static str {
        match self {
            Self::SelectOnly => "reads the balance of one random account, by its key",
            Self::TpcbLike => "updates an account, a teller and a branch; adds to history",
            Self::SimpleUpdate => "updates an account, and adds to history",
            Self::SavepointLocks => "locks an account, and after savepoints a teller and it again",
            Self::BulkInsert => "adds rows to a table with no index",
            Self::SelectOne => "takes a statement's snapshots, and touches no table",
            Self::PartitionSelect => "reads one account from its partition; needs --partitions",
        }
    }

    fn is_in_pgbench(self) -> bool {
        matches!(self, Self::SelectOnly | Self::TpcbLike | Self::SimpleUpdate)
    }
}

impl FromStr for Builtin {
    type Err = Error;

    /// Finds a workload by its name or, as in pgbench, by a unique prefix of its name. pgbench's
    /// own names take priority, so that `select` means what it does in pgbench.
    ///
    /// Follows pgbench's `findBuiltin` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "findBuiltin")]
    fn from_str(name: &str) -> Result<Self> {
        let mut matches = Self::ALL.to_vec();
        matches.retain(|builtin| builtin.name().starts_with(name));
        if matches.iter().any(|builtin| builtin.is_in_pgbench()) {
            matches.retain(|builtin| builtin.is_in_pgbench());
        }
        match matches[..] {
            [only] => Ok(only),
            _ => Err(unknown_name("workload", name, Self::ALL.iter().map(|b| b.name())).into()),
        }
    }
}

/// Where a script's transactions come from.
#[derive(Clone)]
pub(crate) enum ScriptSource {
    Builtin(Builtin),
    File(Arc<Program>),
}

impl ScriptSource {
    fn file(path: &str, files: &InlineFiles) -> Result<Self> {
        let (name, text) = files.read(Path::new(path))?;
        Ok(Self::File(Arc::new(Program::parse(&name, &text)?)))
    }

    fn name(&self) -> &str {
        match self {
            Self::Builtin(builtin) => builtin.name(),
            Self::File(program) => program.name(),
        }
    }
}

impl fmt::Debug for ScriptSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One part of a mix.
#[derive(Clone, Debug)]
pub struct Script {
    pub(crate) source: ScriptSource,
    pub(crate) weight: u32,
}

impl Script {
    /// Reads a pgbench script, given as `FILE` or `FILE@WEIGHT`.
    pub fn from_file(text: &str) -> Result<Self> {
        Self::among(text, &InlineFiles::default())
    }

    /// As [`from_file`](Self::from_file), but looks among `files` first.
    #[doc(hidden)]
    pub fn among(text: &str, files: &InlineFiles) -> Result<Self> {
        let (path, weight) = if files.exists(text) { (text, 1) } else { weighted(text)? };
        Ok(Self { source: ScriptSource::file(path, files)?, weight })
    }

    pub(crate) fn name(&self) -> &str {
        self.source.name()
    }

    pub(crate) fn is(&self, builtin: Builtin) -> bool {
        matches!(self.source, ScriptSource::Builtin(own) if own == builtin)
    }

    pub(crate) fn program(&self) -> Option<&Program> {
        match &self.source {
            ScriptSource::Builtin(_) => None,
            ScriptSource::File(program) => Some(program),
        }
    }

    /// Whether the script's transactions may be assigned an xid, and so write a commit record.
    pub(crate) fn writes(&self) -> bool {
        use Builtin::{PartitionSelect, SelectOne, SelectOnly};
        match &self.source {
            ScriptSource::Builtin(builtin) => {
                !matches!(builtin, SelectOnly | SelectOne | PartitionSelect)
            }
            ScriptSource::File(program) => program.may_write(),
        }
    }
}

impl From<Builtin> for Script {
    fn from(builtin: Builtin) -> Self {
        Self { source: ScriptSource::Builtin(builtin), weight: 1 }
    }
}

impl FromStr for Script {
    type Err = Error;

    /// Reads a built-in workload as `NAME` or `NAME@WEIGHT`.
    fn from_str(text: &str) -> Result<Self> {
        let (name, weight) = weighted(text)?;
        Ok(Self { source: ScriptSource::Builtin(name.parse()?), weight })
    }
}

/// Splits `NAME@WEIGHT` into its parts. The default weight is 1.
///
/// Follows pgbench's `parseScriptWeight` in `src/bin/pgbench/pgbench.c`.
#[doc(alias = "parseScriptWeight")]
fn weighted(text: &str) -> Result<(&str, u32)> {
    let (name, weight) = text.rsplit_once('@').unwrap_or((text, "1"));
    let weight = weight.parse().map_err(|_| {
        let most = u32::MAX;
        Error::Refused(format!("a weight is a whole number from 0 to {most}, not \"{weight}\""))
    })?;
    Ok((name, weight))
}

/// More clients, which run their own script beside the measured ones and are reported apart.
#[derive(Clone, Debug)]
pub struct Group {
    pub(crate) clients: usize,
    pub(crate) script: Script,
    /// How far into the measurement the group starts. A group with no delay joins the warm-up too.
    pub(crate) delay: Duration,
}

impl FromStr for Group {
    type Err = Error;

    /// Reads `COUNT:SCRIPT` or `COUNT:SCRIPT:DELAY`. The script is a built-in one, or else a file.
    fn from_str(text: &str) -> Result<Self> {
        Self::among(text, &InlineFiles::default())
    }
}

impl Group {
    /// Parses a group, and looks for its script among `files` first.
    #[doc(hidden)]
    pub fn among(text: &str, files: &InlineFiles) -> Result<Self> {
        let refuse = |expected: &str| Error::Refused(format!("expected {expected}"));
        let (count, rest) = text.split_once(':').ok_or_else(|| refuse("COUNT:SCRIPT[:DELAY]"))?;
        let (name, delay) = rest.rsplit_once(':').unwrap_or((rest, "0"));
        let clients = count.parse().ok().filter(|&clients| clients > 0);
        let delay = delay.parse().ok().and_then(|delay| Duration::try_from_secs_f64(delay).ok());
        Ok(Self {
            clients: clients.ok_or_else(|| refuse("a COUNT of 1 or more clients"))?,
            script: Script { source: builtin_or_file(name, files)?, weight: 1 },
            delay: delay.ok_or_else(|| refuse("a DELAY in seconds, such as 5 or 0.5"))?,
        })
    }
}

fn builtin_or_file(name: &str, files: &InlineFiles) -> Result<ScriptSource> {
    match name.parse() {
        Ok(builtin) => Ok(ScriptSource::Builtin(builtin)),
        Err(_) if name.contains(['.', '/']) || files.exists(name) => {
            ScriptSource::file(name, files)
        }
        Err(unknown) => Err(unknown),
    }
}
