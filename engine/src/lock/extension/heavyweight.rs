//! `extension_lock=heavyweight`: every PostgreSQL release.
//!
//! The extension lock is an exclusive lock in the shared table. Taking it and releasing it each
//! lock a partition and change two hash tables. It is fair, and its count of waiters includes the
//! holder.

use latchlab_cpu::{Arena, Cpu};

use super::{ExtensionLock, ExtensionLockVariant, LockConfig, Result};
use crate::lock::{LockMode, LockTag};
use crate::mechanism::Variant;

pub struct Heavyweight;

impl Variant for Heavyweight {
    const NAME: &'static str = "heavyweight";
    const SUMMARY: &'static str = "a lock in the shared lock table (PostgreSQL)";
}

impl Heavyweight {
    pub fn new(_: &mut Arena, _: LockConfig) -> Self {
        Self
    }
}

impl ExtensionLockVariant for Heavyweight {
    fn acquire<C: Cpu>(&self, lock: ExtensionLock<'_, C>) -> Result<()> {
        lock.locks.acquire(lock.cx, LockTag::Extend(lock.relation), LockMode::Exclusive)
    }

    fn try_acquire<C: Cpu>(&self, lock: ExtensionLock<'_, C>) -> Result<bool> {
        lock.locks.try_acquire(lock.cx, LockTag::Extend(lock.relation), LockMode::Exclusive)
    }

    fn release<C: Cpu>(&self, lock: ExtensionLock<'_, C>) {
        lock.locks.release(lock.cx, LockTag::Extend(lock.relation), LockMode::Exclusive);
    }

    fn waiters<C: Cpu>(&self, lock: ExtensionLock<'_, C>) -> u32 {
        lock.locks.request_count(lock.cx, LockTag::Extend(lock.relation))
    }
}
