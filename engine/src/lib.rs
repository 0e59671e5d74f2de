//! A small storage engine whose hot paths are switchable: PostgreSQL's protocols, or tuned ones.
//!
//! ```
//! use latchlab_engine::{Capacity, ColumnType, Database, Settings, TableSpec};
//!
//! # fn main() -> latchlab_engine::Result<()> {
//! let mut db = Database::temporary(&std::env::temp_dir(), &Settings::preset("tuned")?, &Capacity::new(1))?;
//! db.admin().create_table(&TableSpec::new("notes").column("body", ColumnType::Text))?;
//!
//! let notes = db.table("notes")?;
//! let mut note = notes.row();
//! note.set_text(notes.column("body")?, "hello")?;
//! db.connect()?.statement(|statement| statement.insert(notes, &note))?;
//! # Ok(())
//! # }
//! ```

// The layers, from the bottom. Each uses only those listed before it.
mod error;
mod mechanism;
mod units;

mod sync;

mod storage;

mod lock;

mod wal;

mod buffer;

mod txn;

mod statements;

mod btree_page;

mod backend;
mod row;

mod btree;
mod heap;

mod catalog;
mod settings;

mod instance;

mod executor;

mod database;

#[doc(hidden)]
pub mod internals;

pub use buffer::MIN_BUFFERS_PER_CLIENT;
pub use catalog::{
    ForeignKey, Index, PartitionBound, Partitioning, ReferentialAction, Table, TableSpec,
};
pub use database::{Admin, Database, Image, RegionInfo, RegionPlan, Stored, Worker};
pub use error::{Error, ErrorKind, Result, unknown_name};
pub use executor::{
    Action, Connection, Isolation, LockWait, Reader, Rows, Sequences, Sleeper, Statement,
};
// For latchlab's own SQL layer and workloads.
#[doc(hidden)]
pub use executor::{CachedPlan, Planner, Pruned, RowPlace, TableUse};
pub use heap::RowLockMode;
pub use instance::{Capacity, MAX_CLIENTS};
pub use latchlab_cpu::{Affinity, Cpu, HugePages, MemoryPolicy, Native};
pub use row::{Column, ColumnType, Row, RowBatch};
pub use settings::{Preset, Setting, Settings};
pub use statements::{Protocol, Query, QueryId, QueryStats, StatementStats, Timing};
pub use storage::PAGE_BYTES;
#[doc(hidden)]
pub use storage::lock_patiently;
#[doc(hidden)]
pub use sync::Canceller;
pub use sync::{BufferCounters, Counters, HoldCounters, LockCounters, SlruCounters, WalCounters};
pub use txn::Savepoint;
pub use units::ByteSize;
