//! `relation_locks=fast-path`: PostgreSQL 9.2 and later.
//!
//! Every weak lock goes to the fast path, and every transaction locks its virtual xid there. A
//! select therefore takes its client's `LockFastPath` five times: for the virtual xid, the table
//! and the index, and twice to release them.

use std::cell::Cell;

use latchlab_cpu::{Arena, Cpu};

use super::{FastPath, LockClient, WeakLockVariant};
use crate::mechanism::Variant;
use crate::sync::{ClientId, Context};

pub struct FastPathOnly;

impl Variant for FastPathOnly {
    const NAME: &'static str = "fast-path";
    const SUMMARY: &'static str = "slots under an LWLock of the client's own (PostgreSQL)";
}

impl FastPathOnly {
    pub fn new(_: &mut Arena, _clients: usize) -> Self {
        Self
    }

    pub fn client<'db>(&self, fast_path: &'db FastPath, _: ClientId) -> FastPathOnlyClient<'db> {
        FastPathOnlyClient { fast_path, local_xid: Cell::new(0) }
    }
}

pub struct FastPathOnlyClient<'db> {
    fast_path: &'db FastPath,
    /// The number of the client's latest transaction. It skips zero, which means no transaction.
    local_xid: Cell<u32>,
}

impl WeakLockVariant for FastPathOnlyClient<'_> {
    #[inline(never)]
    fn begin_transaction<C: Cpu>(&self, cx: &Context<'_, C>) {
        self.local_xid.set(self.local_xid.get().checked_add(1).unwrap_or(1));
        self.fast_path.lock(cx, cx.id).set_virtual_xid(self.local_xid.get());
    }

    #[inline(always)]
    fn end_transaction<C: Cpu>(&self, locks: &LockClient<'_>, cx: &Context<'_, C>) {
        locks.release_all(cx);
    }
}
