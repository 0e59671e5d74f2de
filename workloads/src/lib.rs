//! latchlab's workloads, and the driver that measures them.
//!
//! [`run`] takes a [`Plan`], loads or reopens a database, runs the clients, checks the data and returns
//! an [`Outcome`]. It prints nothing and handles no signals, so a program can call it many times.
//!
//! ```
//! use std::sync::atomic::AtomicBool;
//! use latchlab_workloads::{Check, Length, Plan, run};
//!
//! let mut plan = Plan::default();
//! plan.clients = 2;
//! plan.length = Length::Transactions(100);
//! let outcome = run(&plan, &AtomicBool::new(false), &mut |_event| {})?;
//! assert_eq!((outcome.transactions, outcome.check), (200, Check::Passed));
//! # Ok::<(), latchlab_workloads::Error>(())
//! ```

mod accuracy;
mod differences;
mod driver;
mod error;
mod event;
mod files;
mod filesystem;
mod kept_sql;
mod language;
mod layout;
mod outcome;
mod pgbench;
mod placement;
mod plan;
mod random;
mod script;
mod setup_sql;
mod sizing;
mod store;
mod tally;
mod time_use;
mod verify;
mod warning;
mod workload;

pub use accuracy::Accuracy;
pub use driver::{Fit, Limit, Series, fit, run};
pub use error::{Error, Result};
pub use event::{Event, Interval, Rate};
pub use files::InlineFiles;
pub use kept_sql::run_sql;
pub use latchlab_numa::model::{Machine, MachineError};
pub use layout::Layout;
pub use outcome::{
    BufferUse, Check, ClientRate, CommandUse, CpuUse, FailureKinds, GroupOutcome, HotLine, Lag,
    Latency, LatencyLimit, LockUse, MachineUse, NodeRate, Outcome, RegionSize, Retries,
    ScriptShare, SlruUse, StatementUse, WalUse,
};
pub use placement::{asks_for_placement, is_unmodelled};
pub use plan::{Length, PartitionMethod, Plan, TransactionLog};
pub use script::{Builtin, Group, Script};
pub use setup_sql::SetupSql;
pub use store::Location;
pub use time_use::{Holder, TimeUse};
pub use verify::{Balances, TableSize, Verification, verify};
pub use warning::Warning;
