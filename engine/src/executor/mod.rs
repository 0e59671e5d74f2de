//! Connections, their transactions, and the statements that read and write rows.
//!
//! # Invariants
//!
//! - A statement locks each relation before it touches the relation's pages. The transaction keeps
//!   a table's lock until it ends or rolls the statement back. An index that is only written may be
//!   unlocked when the statement ends, because the table's lock already keeps truncation out.
//! - Each read goes through one snapshot. There are no command ids, so a statement finds all the
//!   tuples that it will change before it changes any.
//! - A write that fails may leave a tuple without its index entries, so it aborts its transaction,
//!   whatever the caller does with the error.
//! - A write makes room in the WAL before it takes a content lock, because making room may mean
//!   running a checkpoint.
//!
//! # Lock order
//!
//! Relation locks come first: table, then partition, then index. A client holds no content lock
//! when it asks for a relation lock, waits for another transaction or takes `LWLock:Checkpoint`.

mod action;
mod connection;
mod direct;
mod foreign_key;
mod found_rows;
mod index_build;
mod insert;
mod lock_rows;
mod modify;
mod modify_state;
mod plan;
mod scan;
#[cfg(all(test, not(loom)))]
mod scan_tests;
mod sequence;
mod sleeper;
mod statement;
mod truncate;

pub use action::{Action, LockWait};
pub use connection::{Connection, Isolation};
pub use insert::Origin;
pub use lock_rows::RowPlace;
pub use plan::{CachedPlan, Planner, Pruned, TableUse};
pub use sequence::{Sequences, redo_reservation};
pub use sleeper::Sleeper;
pub use statement::{Reader, Rows, Statement};
pub use truncate::truncate_relations;
