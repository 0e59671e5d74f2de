//! The transactions that clients run. Each built-in workload is a file here, and a variant of
//! [`ScriptRunner`].
//!
//! Nothing in a transaction allocates or writes outside its client, except through the engine.

mod balances;
mod bulk_insert;
mod partition_select;
mod recorder;
mod savepoint_locks;
mod select_one;
mod select_only;
mod text;
mod tpcb;

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use latchlab_engine::{Connection, Cpu, Database, Native, Query, unknown_name};

use crate::error::{Error, Result};
use crate::language::{ClientStart, CommandStats, Interpreter, ScriptResult};
use crate::layout::Layout;
use crate::plan::Plan;
use crate::random::{Random, Streams};
use crate::script::{Builtin, Script, ScriptSource};
use crate::tally::Tally;
use crate::warning::Warning;
use bulk_insert::BulkInsert;
pub(crate) use bulk_insert::BulkTables;
use partition_select::PartitionSelect;
use recorder::{Recorder, TimingRecorder};
use savepoint_locks::SavepointLocks;
use select_one::SelectOne;
use select_only::SelectOnly;
use tpcb::Tpcb;

/// One client's record of its committed changes and its statements, for the check of the data.
#[derive(Default)]
pub(crate) struct Ledger {
    /// The changes committed to branches, tellers, accounts and history.
    pub pgbench: [Tally; 4],
    /// The rows committed to the client's table of `bulk-insert`.
    pub bulk: Tally,
    /// The number of statements that succeeded, whether or not their transactions committed.
    pub statements: u64,
    /// How often a statement found no row, or the wrong row.
    pub wrong_rows: u64,
    /// The table and key of the last statement that found no row, or the wrong row.
    pub wrong_row: (&'static str, i64),
    /// The tables that script files may have changed. No tally records those changes.
    pub written: Vec<String>,
}

/// What the scripts of all clients share.
pub(crate) struct Workload {
    pub layout: Layout,
    /// Present if any client runs `bulk-insert`.
    pub bulk: Option<BulkTables>,
    partition_queries: Arc<[Query]>,
    /// The timestamp at which the clients' clock read zero.
    pub clock_zero_us: i64,
}

impl Workload {
    pub fn new(plan: &Plan, layout: Layout) -> Result<Self> {
        let runs = |builtin| plan.all_scripts().any(|script| script.is(builtin));
        if runs(Builtin::PartitionSelect) && layout.partitions == 0 {
            return Err(Error::Refused(
                "partition-select needs partitioned accounts; load them with --partitions N".into(),
            ));
        }
        let bulk = runs(Builtin::BulkInsert).then(|| BulkTables::new(plan, layout)).transpose()?;
        let today = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        // A model's clock already counts from a fixed date, so that timestamps in rows repeat.
        let clock_zero_us = match plan.machine {
            None => today.saturating_sub(Native.now()).as_micros() as i64,
            Some(_) => 0,
        };
        Ok(Self {
            layout,
            bulk,
            partition_queries: partition_select::queries(&layout),
            clock_zero_us,
        })
    }

    /// A warning for each of the plan's variables that no script or workload uses.
    pub fn unused_variables(&self, plan: &Plan) -> Vec<Warning> {
        let is_used = |name: &str| {
            let mut programs = plan.all_scripts().filter_map(|script| script.program());
            // Giving `default_seed` changes the random streams, even if no script names it.
            name == "default_seed"
                || programs.any(|program| program.names_variable(name))
                || self.bulk.is_some() && BulkTables::OPTIONS.contains(&name)
        };
        let names: BTreeSet<_> = plan.variables.iter().map(|(name, _)| name.as_str()).collect();
        let warning = |name: &str| {
            let name = name.escape_debug().to_string();
            let cause = if BulkTables::OPTIONS.contains(&&*name) {
                "it is an option of bulk-insert, which this run does not include".into()
            } else if self.bulk.is_some() && !plan.has_script_file() {
                unknown_name("variable", &name, BulkTables::OPTIONS).to_string()
            } else {
                "no script file uses it; check its spelling".into()
            };
            Warning::new("unused-variable", format!("-D {name} had no effect: {cause}"))
        };
        names.into_iter().filter(|name| !is_used(name)).map(warning).collect()
    }
}

/// One client's state for one script.
enum ScriptRunner<'db> {
    SelectOnly(SelectOnly<'db>),
    SelectOne(SelectOne),
    PartitionSelect(PartitionSelect<'db>),
    Tpcb(Box<Tpcb<'db>>),
    SavepointLocks(Box<SavepointLocks<'db>>),
    BulkInsert(BulkInsert<'db>),
    /// A script file, by its position among the interpreter's programs.
    File(usize),
}

impl<'db> ScriptRunner<'db> {
    fn new(
        database: &'db Database,
        workload: &Workload,
        builtin: Builtin,
        client: usize,
    ) -> latchlab_engine::Result<Self> {
        let layout = &workload.layout;
        Ok(match builtin {
            Builtin::SelectOnly => Self::SelectOnly(SelectOnly::new(database, layout)?),
            Builtin::SelectOne => Self::SelectOne(SelectOne::new()),
            Builtin::PartitionSelect => {
                Self::PartitionSelect(PartitionSelect::new(database, workload)?)
            }
            Builtin::TpcbLike => Self::Tpcb(Tpcb::tpcb_like(database, workload)?.into()),
            Builtin::SimpleUpdate => Self::Tpcb(Tpcb::simple_update(database, workload)?.into()),
            Builtin::SavepointLocks => {
                Self::SavepointLocks(SavepointLocks::new(database, layout)?.into())
            }
            Builtin::BulkInsert => {
                let options = workload.bulk.expect("the workload comes from the same plan");
                Self::BulkInsert(BulkInsert::new(database, options, client)?)
            }
        })
    }
}

/// A transaction that reached its end.
#[derive(Clone, Copy)]
pub(crate) struct FinishedTransaction {
    /// The position of the transaction's script among the client's scripts.
    pub script: usize,
    pub rows_inserted: u64,
    /// How many of the inserted rows count towards the limit of `bulk-insert`.
    pub bulk_rows: u64,
    /// The number of commit records that the script wrote.
    pub commits: u64,
    pub rolled_back: bool,
}

/// One client's scripts, and the choice between them.
pub(crate) struct Mix<'db> {
    /// Each script, with the sum of the weights up to and including its own.
    runners: Vec<(i64, ScriptRunner<'db>)>,
    total_weight: i64,
    /// One interpreter runs all script files, since they share the client's variables.
    interpreter: Option<Box<Interpreter<'db>>>,
    /// How many of the interpreter's statements have been counted in a ledger already.
    entered_statements: u64,
    streams: Streams,
    ledger: Ledger,
    /// For each script, the statistics of its statements if it is a built-in workload whose
    /// statements are timed, and otherwise nothing.
    builtin_stats: Vec<Vec<CommandStats>>,
}

impl<'db> Mix<'db> {
    pub fn new(
        database: &'db Database,
        workload: &Workload,
        plan: &'db Plan,
        client: usize,
        streams: Streams,
    ) -> Result<Self> {
        let (mut total_weight, mut runners, mut programs) = (0, Vec::new(), Vec::new());
        for script in plan.scripts_of(client) {
            total_weight += i64::from(script.weight);
            let runner = match &script.source {
                ScriptSource::Builtin(builtin) => {
                    ScriptRunner::new(database, workload, *builtin, client)?
                }
                ScriptSource::File(program) => {
                    programs.push(&**program);
                    ScriptRunner::File(programs.len() - 1)
                }
            };
            runners.push((total_weight, runner));
        }
        let start = ClientStart {
            client,
            scale: workload.layout.scale,
            seed: plan.seed,
            default_seed: streams.default_seed,
            defined: &plan.variables,
            clock_zero_us: workload.clock_zero_us,
            time_commands: plan.report_commands,
        };
        let interpreter = match programs.is_empty() {
            true => None,
            false => Some(Box::new(Interpreter::new(database, &programs, &start)?)),
        };
        let stats = |script: &Script| match script.source {
            ScriptSource::Builtin(builtin) if plan.report_commands => {
                vec![CommandStats::default(); builtin.statements().len()]
            }
            _ => Vec::new(),
        };
        Ok(Self {
            runners,
            total_weight,
            interpreter,
            entered_statements: 0,
            streams,
            ledger: Ledger::default(),
            builtin_stats: plan.scripts_of(client).iter().map(stats).collect(),
        })
    }

    /// Whether some built-in workload's statements are to be timed, which takes
    /// [`run_timed`](Self::run_timed).
    pub fn times_builtins(&self) -> bool {
        self.builtin_stats.iter().any(|stats| !stats.is_empty())
    }

    /// The stream from which transactions draw their values.
    pub fn random(&mut self) -> &mut Random {
        &mut self.streams.values
    }

    /// Takes the record of committed changes, for the check of the data.
    pub fn take_ledger(&mut self) -> Ledger {
        let mut ledger = mem::take(&mut self.ledger);
        if let Some(interpreter) = &self.interpreter {
            let statements = interpreter.statements();
            ledger.statements +=
                statements - mem::replace(&mut self.entered_statements, statements);
            ledger.written = interpreter.written_tables().map(String::from).collect();
        }
        ledger
    }

    /// Takes the statistics of each script's commands.
    pub fn take_command_stats(&mut self) -> Vec<Vec<CommandStats>> {
        let mut files =
            self.interpreter.as_mut().map_or(Vec::new(), |each| each.take_command_stats());
        let stats = |((_, runner), builtin): (&(i64, ScriptRunner), &mut Vec<_>)| match runner {
            ScriptRunner::File(program) => mem::take(&mut files[*program]),
            _ => builtin.iter_mut().map(mem::take).collect(),
        };
        self.runners.iter().zip(&mut self.builtin_stats).map(stats).collect()
    }

    pub fn scripts(&self) -> usize {
        self.runners.len()
    }

    /// Runs up to `most` transactions if the mix is a lone `select-only`, which is so short that
    /// choosing and counting each transaction would show. Returns how many transactions finished.
    #[inline]
    pub fn repeat<C: Cpu>(
        &mut self,
        connection: &mut Connection<'db, C>,
        most: u64,
        is_stopped: impl Fn() -> bool,
    ) -> (u64, latchlab_engine::Result<()>) {
        let [(_, ScriptRunner::SelectOnly(run))] = &mut self.runners[..] else {
            return (0, Ok(()));
        };
        let (left, ended) =
            run.repeat(connection, &mut self.streams.values, &mut self.ledger, most, is_stopped);
        (most - left, ended)
    }

    /// Picks a script by weight.
    ///
    /// Follows pgbench's `chooseScript` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "chooseScript")]
    #[inline(always)]
    pub fn choose(&mut self) -> usize {
        if self.runners.len() == 1 {
            return 0;
        }
        let draw = self.streams.choice.between(0, self.total_weight - 1);
        self.runners.partition_point(|&(weights, _)| weights <= draw)
    }

    /// Picks a script, and runs it once.
    #[inline]
    pub fn transact<C: Cpu>(
        &mut self,
        connection: &mut Connection<'db, C>,
    ) -> latchlab_engine::Result<FinishedTransaction> {
        let script = self.choose();
        let Self { runners, interpreter, streams, ledger, .. } = self;
        runners[script].1.run(script, interpreter, connection, &mut streams.values, ledger)
    }

    /// Runs a script once, and times its statements if the plan asks for that.
    pub fn run_timed<C: Cpu>(
        &mut self,
        script: usize,
        connection: &mut Connection<'db, C>,
    ) -> latchlab_engine::Result<FinishedTransaction> {
        let Self { runners, interpreter, streams, ledger, builtin_stats, .. } = self;
        let (statements, started) = (builtin_stats[script].iter_mut(), Duration::ZERO);
        let recorder = &mut TimingRecorder { ledger, statements, started };
        runners[script].1.run(script, interpreter, connection, &mut streams.values, recorder)
    }
}

impl<'db> ScriptRunner<'db> {
    /// Runs one transaction. `script` is this runner's position in its mix.
    #[inline(always)]
    fn run<C: Cpu>(
        &mut self,
        script: usize,
        interpreter: &mut Option<Box<Interpreter<'db>>>,
        connection: &mut Connection<'db, C>,
        random: &mut Random,
        recorder: &mut impl Recorder,
    ) -> latchlab_engine::Result<FinishedTransaction> {
        let read = FinishedTransaction {
            script,
            rows_inserted: 0,
            bulk_rows: 0,
            commits: 0,
            rolled_back: false,
        };
        let wrote = |rows_inserted, bulk_rows| FinishedTransaction {
            rows_inserted,
            bulk_rows,
            commits: 1,
            ..read
        };
        match self {
            ScriptRunner::SelectOnly(run) => {
                run.transact(connection, random, recorder).map(|()| read)
            }
            ScriptRunner::SelectOne(run) => run.transact(connection, recorder).map(|()| read),
            ScriptRunner::PartitionSelect(run) => {
                run.transact(connection, random, recorder).map(|()| read)
            }
            ScriptRunner::Tpcb(run) => {
                run.transact(connection, random, recorder).map(|()| wrote(1, 0))
            }
            ScriptRunner::SavepointLocks(run) => {
                run.transact(connection, random, recorder).map(|()| wrote(0, 0))
            }
            ScriptRunner::BulkInsert(run) => {
                run.transact(connection, recorder).map(|rows| wrote(rows, rows))
            }
            ScriptRunner::File(program) => {
                let interpreter = interpreter.as_mut().expect("the mix has a script file");
                let ScriptResult { rolled_back, commits, rows_inserted } =
                    interpreter.run(*program, connection, random)?;
                Ok(FinishedTransaction {
                    rows_inserted,
                    commits: commits.into(),
                    rolled_back,
                    ..read
                })
            }
        }
    }
}
