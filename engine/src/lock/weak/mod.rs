//! The mechanism `relation_locks`: where a client first tries to record a weak relation lock.
//!
//! Every variant has PostgreSQL's fast path and shared table to fall back on. A variant may also
//! hold weak locks in state of its own, which the shared table cannot see. [`LockClient`] calls
//! [`WeakLockVariant`] at each point where such a lock matters to another client.

mod fast_path_only;
mod marks;

use latchlab_cpu::Cpu;

use super::fast_path::FastPath;
use super::{LockClient, LockMode};
use crate::error::Result;
use crate::mechanism::mechanism;
use crate::storage::FileId;
use crate::sync::{ClientId, Context};

/// Lists the variants, each as its shared state and the part that one client keeps.
///
/// The shared state has `new(arena, clients)` and `client(fast_path, id)`. The client's part
/// implements [`WeakLockVariant`]. It is built once for each connection, so that taking a lock need
/// not look up the client's share of the state.
macro_rules! variants {
    ($d:tt $($module:ident::$variant:ident => $client:ident,)+) => {
        mechanism! { $d
            /// The setting `relation_locks`.
            choice WeakLockKind, state WeakLocks(usize), forward with_shared_state {
                $($module::$variant,)+
            }
        }

        /// One client's part of the chosen variant.
        pub enum WeakLockClient<'db> { $($variant($module::$client<'db>),)+ }

        $(impl<'db> From<$module::$client<'db>> for WeakLockClient<'db> {
            fn from(client: $module::$client<'db>) -> Self {
                Self::$variant(client)
            }
        })+

        macro_rules! with_variant {
            ($d client:expr, $d chosen:ident => $d call:expr) => {
                match $d client { $(WeakLockClient::$variant($d chosen) => $d call,)+ }
            };
        }
    };
}

variants! { $
    fast_path_only::FastPathOnly => FastPathOnlyClient,
    marks::Marks => MarksClient,
}

/// One way for a client to hold its weak relation locks.
///
/// The default methods suit a variant that holds no lock in state of its own.
pub trait WeakLockVariant {
    /// Starts a transaction.
    fn begin_transaction<C: Cpu>(&self, cx: &Context<'_, C>);

    /// Releases the variant's own locks, and calls [`LockClient::release_all`] if the fast path or
    /// the shared table may hold any others.
    fn end_transaction<C: Cpu>(&self, locks: &LockClient<'_>, cx: &Context<'_, C>);

    /// Tries to hold a weak lock in the variant's own state. Returns false to send the request on
    /// to the fast path.
    #[inline(always)]
    fn try_lock<C: Cpu>(&self, _: &Context<'_, C>, _relation: FileId, _: LockMode) -> bool {
        false
    }

    /// As [`try_lock`](Self::try_lock), for a table and its index in one step. Returns false, with
    /// neither newly held, to have them requested one by one.
    #[inline(always)]
    fn try_lock_both<C: Cpu>(&self, _: &Context<'_, C>, _: [FileId; 2], _: LockMode) -> bool {
        false
    }

    /// Runs before the client asks the shared table for a weak lock on `relation`.
    fn before_weak_request<C: Cpu>(
        &self,
        _: &LockClient<'_>,
        _: &Context<'_, C>,
        _relation: FileId,
    ) -> Result<()> {
        Ok(())
    }

    /// Runs before the client asks the shared table for a strong lock, with the strong count of
    /// `relation` already raised. On success, every conflicting lock must be in the shared table.
    fn before_strong_request<C: Cpu>(
        &self,
        _: &LockClient<'_>,
        _: &Context<'_, C>,
        _relation: FileId,
        _: LockMode,
    ) -> Result<()> {
        Ok(())
    }

    /// Runs before a waiting client searches the shared table for a deadlock.
    fn before_deadlock_check<C: Cpu>(&self, _: &LockClient<'_>, _: &Context<'_, C>) -> Result<()> {
        Ok(())
    }
}

impl WeakLocks {
    pub fn client<'db>(&'db self, fast_path: &'db FastPath, id: ClientId) -> WeakLockClient<'db> {
        with_shared_state!(self, state => state.client(fast_path, id).into())
    }
}

impl WeakLockVariant for WeakLockClient<'_> {
    #[inline(always)]
    fn begin_transaction<C: Cpu>(&self, cx: &Context<'_, C>) {
        with_variant!(self, variant => variant.begin_transaction(cx));
    }

    #[inline(always)]
    fn end_transaction<C: Cpu>(&self, locks: &LockClient<'_>, cx: &Context<'_, C>) {
        with_variant!(self, variant => variant.end_transaction(locks, cx));
    }

    #[inline(always)]
    fn try_lock<C: Cpu>(&self, cx: &Context<'_, C>, relation: FileId, mode: LockMode) -> bool {
        with_variant!(self, variant => variant.try_lock(cx, relation, mode))
    }

    #[inline(always)]
    fn try_lock_both<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        both: [FileId; 2],
        mode: LockMode,
    ) -> bool {
        with_variant!(self, variant => variant.try_lock_both(cx, both, mode))
    }

    fn before_weak_request<C: Cpu>(
        &self,
        locks: &LockClient<'_>,
        cx: &Context<'_, C>,
        relation: FileId,
    ) -> Result<()> {
        with_variant!(self, variant => variant.before_weak_request(locks, cx, relation))
    }

    fn before_strong_request<C: Cpu>(
        &self,
        locks: &LockClient<'_>,
        cx: &Context<'_, C>,
        relation: FileId,
        mode: LockMode,
    ) -> Result<()> {
        with_variant!(self, variant => variant.before_strong_request(locks, cx, relation, mode))
    }

    fn before_deadlock_check<C: Cpu>(
        &self,
        locks: &LockClient<'_>,
        cx: &Context<'_, C>,
    ) -> Result<()> {
        with_variant!(self, variant => variant.before_deadlock_check(locks, cx))
    }
}
