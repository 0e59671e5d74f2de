//! The engine through its public API.

mod altering;
mod bank;
mod churn;
mod extension;
mod foreign_keys;
mod image;
mod isolation;
mod kept;
mod ledger;
mod loading;
mod model;
mod row_lock_stress;
mod row_locks;
mod sequences;
mod shortcuts;
mod statements;
mod statistics;
mod support;
mod too_old;
mod waiting;
mod workers;
