//! Heavyweight locks: on relations, rows, transactions and relation extension.
//!
//! Unlike LWLocks they are fair, are handed to the next waiter, and detect deadlock.
//!
//! # Invariants
//!
//! - A request is granted only if it conflicts with no other client's hold and no earlier waiter.
//! - A weak relation lock may live in its client's fast-path slots alone. A strong locker first
//!   raises the relation's strong count, then moves all such slots into the shared table. A weak
//!   locker reads that count inside its own fast-path lock, so one of the two sees the other.
//!   Under `relation_locks=marks` it may live in a mark instead, which a strong locker waits out.
//! - Relation locks last until [`LockClient::end_transaction`]; the others are released one by one.
//!
//! # Lock order
//!
//! A client's `LockFastPath`, then `LockManager` partitions in ascending order, then spinlocks.
//! Nobody sleeps for a heavyweight lock while holding any of those.

mod client;
mod deadlock;
mod extension;
mod fast_path;
mod table;
mod tag;
#[cfg(all(test, not(loom)))]
mod tests;
mod weak;

use latchlab_cpu::Arena;

pub use client::LockClient;
pub use extension::{ExtensionGuard, ExtensionLock, ExtensionLockKind};
pub use tag::{LockMode, LockTag};
pub use weak::WeakLockKind;

/// The sizes of a [`LockManager`].
#[derive(Clone, Copy)]
pub struct LockConfig {
    pub clients: usize,
    /// Room in the shared table, for all clients together.
    pub locks: usize,
    /// For each client: zero, or a power of two from 16.
    pub fast_path_slots: usize,
    pub weak: WeakLockKind,
    pub extension: ExtensionLockKind,
    /// For a variant that has a fixed number of extension locks. At least 1.
    pub extension_slots: usize,
}

pub struct LockManager {
    table: table::LockTable,
    fast_path: fast_path::FastPath,
    weak: weak::WeakLocks,
    extension: extension::ExtensionLocks,
}

impl LockManager {
    pub fn new(arena: &mut Arena, config: LockConfig) -> Self {
        Self {
            table: table::LockTable::new(arena, config.clients, config.locks),
            fast_path: fast_path::FastPath::new(arena, config.clients, config.fast_path_slots),
            weak: weak::WeakLocks::new(config.weak, arena, config.clients),
            extension: extension::ExtensionLocks::new(config.extension, arena, config),
        }
    }
}
