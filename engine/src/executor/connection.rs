//! A client's connection, and the transactions that it runs.

use latchlab_cpu::{Cpu, Native};

use super::direct::DirectPath;
use super::modify_state::ModifyState;
use super::plan::{CachedPlan, Planner};
use super::statement::{Epilogue, Statement};
use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::instance::{DbState, Instance};
use crate::lock::LockCount;
use crate::settings::{PlanLocks, Settings};
use crate::statements::{Hooks, Protocol, Query, StatementStats};
use crate::sync::{Counters, Event};
use crate::txn::{Savepoint, Snapshot, XidStatus};

/// What a transaction's statements see of other transactions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// Each statement sees what had committed when it began.
    #[default]
    ReadCommitted,
    /// All statements see what had committed when the first began. Changing a row that has changed
    /// since then fails with [`ErrorKind::Serialization`](crate::ErrorKind::Serialization).
    RepeatableRead,
}

/// One client. It runs one transaction at a time, and rolls back any that is open when it is dropped.
pub struct Connection<'db, C: Cpu = Native> {
    pub(crate) instance: &'db Instance,
    pub(crate) backend: Backend<'db, C>,
    pub(crate) snapshot: Snapshot,
    /// Set while a transaction is open.
    isolation: Option<Isolation>,
    /// Whether the transaction is repeatable read and has taken its one snapshot.
    keeps_snapshot: bool,
    /// Whether `statement_snapshots` is 2.
    takes_two_snapshots: bool,
    /// Whether the transaction has savepoints, or multixact entries to clear.
    ends_in_full: bool,
    pub(super) direct: DirectPath<'db>,
    modify_state: ModifyState,
    hooks: Hooks<'db>,
    /// Whether `plan_locks` is on.
    takes_plan_locks: bool,
    /// Whether a query needs plan locks or any of the hooks.
    is_hooked: bool,
    /// The transaction's savepoints, each with the relation locks that were held when it was set.
    /// Empty under `plan_locks=off`, where a rollback to a savepoint releases no relation lock.
    locks_at_savepoints: Vec<(Savepoint, LockCount)>,
}

impl<'db, C: Cpu> Connection<'db, C> {
    pub(crate) fn new(instance: &'db Instance, backend: Backend<'db, C>) -> Self {
        let Settings { track_planning, work, statement_snapshots, .. } = instance.settings;
        let hooks =
            Hooks::new(&backend.cx().cpu, &instance.shared.statements, track_planning, work.0);
        let takes_plan_locks = instance.settings.plan_locks != PlanLocks::Off;
        Self {
            instance,
            takes_plan_locks,
            is_hooked: takes_plan_locks || hooks.is_needed(),
            hooks,
            locks_at_savepoints: Vec::new(),
            backend,
            snapshot: Snapshot::default(),
            isolation: None,
            keeps_snapshot: false,
            takes_two_snapshots: statement_snapshots.0 == 2,
            ends_in_full: instance.settings.track_oldest_multixact,
            direct: DirectPath::new(instance),
            modify_state: ModifyState::new(instance),
        }
    }

    /// The CPU that the client runs on.
    #[inline(always)]
    #[doc(hidden)]
    pub fn cpu(&self) -> &C {
        &self.backend.cx().cpu
    }

    /// The client's counts of locks, buffers and WAL since it connected, or since the last call.
    pub fn take_counters(&mut self) -> Counters {
        self.backend.cx().counters.take()
    }

    /// How many nanoseconds the client has waited for locks since its counters were last taken.
    #[inline(always)]
    #[doc(hidden)]
    pub fn waited_ns(&self) -> u64 {
        self.backend.cx().counters.event(Event::WaitNanos)
    }

    /// Opens a transaction of several statements.
    #[inline(always)]
    pub fn begin(&mut self, isolation: Isolation) -> Result<()> {
        if self.isolation.is_some() {
            return Err(Error::invalid("a transaction is already open"));
        }
        self.backend.txn.begin(self.backend.cx());
        self.isolation = Some(isolation);
        Ok(())
    }

    /// Commits the open transaction.
    #[inline]
    pub fn commit(&mut self) -> Result<()> {
        if self.isolation.is_none() {
            return Err(Error::invalid(
                "there is no transaction to commit; an error may have rolled it back",
            ));
        }
        self.end(XidStatus::Committed)
    }

    /// Rolls back the open transaction, if there is one.
    pub fn rollback(&mut self) -> Result<()> {
        if !self.in_transaction() {
            return Ok(());
        }
        self.modify_state.count_aborted(&self.backend.cx().cpu, self.instance);
        self.end(XidStatus::Aborted)
    }

    /// Marks a point in the open transaction. The work after it is a subtransaction.
    pub fn savepoint(&mut self) -> Result<Savepoint> {
        if !self.in_transaction() {
            return Err(Error::invalid("a savepoint needs an open transaction"));
        }
        self.ends_in_full = true;
        let savepoint = self.backend.txn.savepoint();
        if self.takes_plan_locks {
            self.locks_at_savepoints.push((savepoint, self.backend.txn.locks.count()));
        }
        Ok(savepoint)
    }

    /// Forgets a savepoint and those after it, and keeps their work.
    pub fn release(&mut self, savepoint: Savepoint) -> Result<()> {
        self.backend.txn.release(self.backend.cx(), savepoint)
    }

    /// Undoes the work since a savepoint, with its locks, and keeps the savepoint.
    pub fn rollback_to(&mut self, savepoint: Savepoint) -> Result<()> {
        let first = self.backend.txn.first_xid_since(savepoint)?;
        if first.is_some() {
            self.modify_state.count_aborted(&self.backend.cx().cpu, self.instance);
        }
        let undone =
            self.backend.txn.rollback_to(self.backend.cx(), &self.backend.buffers.wal, savepoint);
        undone.or_else(|error| self.rollback().and(Err(error)))?;
        if let Some(depth) = self.locks_at_savepoints.iter().rposition(|it| it.0 == savepoint) {
            let (_, count) = self.locks_at_savepoints[depth];
            self.backend.txn.locks.release_since(self.backend.cx(), count);
            self.locks_at_savepoints.truncate(depth + 1);
        }
        Ok(())
    }

    /// Ends the open transaction. Most transactions only read, and have nothing to release but
    /// their locks.
    #[inline(always)]
    fn end(&mut self, status: XidStatus) -> Result<()> {
        self.isolation = None;
        if self.keeps_snapshot | self.ends_in_full | self.backend.txn.has_xid() {
            return self.end_in_full(status);
        }
        self.backend.txn.locks.end_transaction(self.backend.cx());
        Ok(())
    }

    /// Ends a transaction that has more to release than its locks.
    #[inline(never)]
    fn end_in_full(&mut self, status: XidStatus) -> Result<()> {
        let (txn, cx) = (&self.backend.txn, self.backend.cx());
        // As in PostgreSQL, `xmin` is cleared even if the last statement has cleared it already.
        self.keeps_snapshot = false;
        txn.release_snapshot(cx);
        self.modify_state.end_transaction();
        let ended = txn.end(cx, &self.backend.buffers.wal, status);
        if self.ends_in_full {
            self.ends_in_full = txn.tracks_oldest_multixact();
            txn.forget_savepoints();
            self.locks_at_savepoints.clear();
        }
        ended
    }

    /// Runs one statement, in a transaction of its own if none is open. An error rolls the whole
    /// transaction back, and so does a failed write whose error `run` ignores.
    ///
    /// The statement is not recorded in the statistics and spends no `work`; for those, see
    /// [`execute`](Self::execute).
    #[inline(always)]
    pub fn statement<T>(
        &mut self,
        run: impl FnOnce(&mut Statement<'_, C>) -> Result<T>,
    ) -> Result<T> {
        let is_implicit = self.begin_implicitly()?;
        self.take_snapshots(None, |_| ());
        let result = self.run(run);
        self.end_statement(result, is_implicit)
    }

    /// As [`statement`](Self::statement), for a client's query: it spends the setting `work`, and is
    /// recorded in the statistics if it succeeds. `run` says how many rows it returned or changed.
    #[inline(always)]
    pub fn execute(
        &mut self,
        query: &Query,
        run: impl FnOnce(&mut Statement<'_, C>) -> Result<u64>,
    ) -> Result<u64> {
        self.execute_planned(query, &mut CachedPlan::new(false), |_| Ok(()), run)
    }

    /// As [`execute`](Self::execute), and takes the locks that planning the query would. `plan`
    /// calls [`Planner::lock_table`] for each of the query's tables. It is not called under
    /// `plan_locks=off`.
    ///
    /// Follows `exec_execute_message` in `tcop/postgres.c`.
    #[doc(alias = "exec_execute_message")]
    #[doc(hidden)]
    #[inline(always)]
    pub fn execute_planned(
        &mut self,
        query: &Query,
        cached: &mut CachedPlan,
        plan: impl FnOnce(&mut Planner<'_, C>) -> Result<()>,
        run: impl FnOnce(&mut Statement<'_, C>) -> Result<u64>,
    ) -> Result<u64> {
        let (is_implicit, is_hooked) = (self.begin_implicitly()?, self.is_hooked);
        if is_hooked {
            self.start_hooked(query, cached, plan)?;
        } else {
            self.take_snapshots(Some(query), |_| ());
        }
        let result = self.run(run);
        if is_hooked {
            self.end_hooked(query, result, is_implicit)
        } else {
            self.end_statement(result, is_implicit)
        }
    }

    /// Chooses whether queries are planned each time, and which of PostgreSQL's calls to the
    /// statistics they make.
    pub fn set_protocol(&mut self, protocol: Protocol) {
        self.hooks.protocol = protocol;
    }

    /// The statistics of all connections, or `None` under `statement_stats=off`.
    pub fn statement_stats(&self) -> Option<StatementStats> {
        self.instance.shared.statements.read(self.backend.cx())
    }

    /// Begins a transaction for one statement if none is open, and returns whether it did.
    #[inline(always)]
    fn begin_implicitly(&mut self) -> Result<bool> {
        let is_implicit = self.isolation.is_none();
        if is_implicit {
            self.begin(Isolation::ReadCommitted)?;
        }
        Ok(is_implicit)
    }

    /// Takes a statement's snapshots, unless the transaction keeps its first one. PostgreSQL takes
    /// one snapshot to bind or plan, under which `plan` runs, and another to execute. A query that
    /// is not planned takes only one.
    ///
    /// Follows `GetTransactionSnapshot` in `utils/time/snapmgr.c`.
    #[doc(alias = "GetTransactionSnapshot")]
    #[inline(always)]
    fn take_snapshots<T>(&mut self, query: Option<&Query>, plan: impl FnOnce(&Self) -> T) -> T {
        if !self.keeps_snapshot {
            self.backend.txn.take_snapshot(self.backend.cx(), &mut self.snapshot);
            self.keeps_snapshot = self.isolation == Some(Isolation::RepeatableRead);
        }
        let planned = plan(self);
        if self.takes_two_snapshots && !self.keeps_snapshot && query.is_none_or(Query::is_planned) {
            let (txn, cx) = (&self.backend.txn, self.backend.cx());
            txn.release_snapshot(cx);
            txn.take_snapshot(cx, &mut self.snapshot);
        }
        planned
    }

    #[inline(always)]
    fn run<T>(&mut self, run: impl FnOnce(&mut Statement<'_, C>) -> Result<T>) -> Result<T> {
        let mut statement = Statement {
            instance: self.instance,
            backend: &self.backend,
            snapshot: &mut self.snapshot,
            isolation: self.isolation.unwrap_or_default(),
            direct: &self.direct,
            modify_state: &mut self.modify_state,
            snapshot_is_stale: false,
            has_copied: false,
            epilogue: Epilogue::None,
        };
        let value = run(&mut statement)?;
        match statement.epilogue {
            Epilogue::None => Ok(value),
            _ => statement.finish().map(|()| value),
        }
    }

    #[inline(always)]
    fn end_statement<T>(&mut self, result: Result<T>, is_implicit: bool) -> Result<T> {
        if !self.keeps_snapshot {
            self.backend.txn.release_snapshot(self.backend.cx());
        }
        match result {
            Ok(value) if is_implicit => self.end(XidStatus::Committed).map(|()| value),
            Ok(value) => Ok(value),
            Err(error) => self.rollback().and(Err(error)),
        }
    }

    /// Plans a query under its first snapshot, and starts the hooks. If planning fails, ends the
    /// statement and rolls the transaction back.
    #[inline(never)]
    fn start_hooked(
        &mut self,
        query: &Query,
        cached: &mut CachedPlan,
        plan: impl FnOnce(&mut Planner<'_, C>) -> Result<()>,
    ) -> Result<()> {
        if self.hooks.protocol == Protocol::Extended
            && self.takes_two_snapshots
            && self.isolation != Some(Isolation::RepeatableRead)
            && query.is_planned()
        {
            // The Parse message has a snapshot of its own, for parse analysis.
            let (txn, cx) = (&self.backend.txn, self.backend.cx());
            txn.take_snapshot(cx, &mut self.snapshot);
            txn.release_snapshot(cx);
        }
        let planned = self.take_snapshots(Some(query), |this| {
            if this.takes_plan_locks {
                plan(&mut Planner::new(this.instance, &this.backend, cached, this.hooks.protocol))?;
            }
            this.hooks.plan(this.backend.cx(), query)
        });
        if planned.is_err() {
            return self.end_statement(planned, false);
        }
        self.hooks.start_execution(self.backend.cx());
        Ok(())
    }

    /// Records a statement in the statistics, ends it, and spends the setting `work`. The work
    /// comes last, when a statement with its own transaction holds no lock or snapshot.
    #[inline(never)]
    fn end_hooked(&mut self, query: &Query, result: Result<u64>, is_implicit: bool) -> Result<u64> {
        let result =
            result.inspect(|&rows| self.hooks.end_execution(self.backend.cx(), query, rows));
        if self.takes_plan_locks {
            self.backend.txn.locks.end_statement(self.backend.cx());
        }
        // The statement may have committed by now, so a cancel only cuts the work short.
        self.end_statement(result, is_implicit).inspect(|_| _ = self.hooks.work(self.backend.cx()))
    }

    /// Writes all changes so far to the tables' files, so that recovery need not replay them.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.instance.checkpoint(&self.backend, DbState::Open)
    }

    /// Whether a transaction is open.
    pub fn in_transaction(&self) -> bool {
        self.isolation.is_some()
    }
}

impl<C: Cpu> Drop for Connection<'_, C> {
    fn drop(&mut self) {
        let cx = &self.backend.buffers.cx;
        self.backend.txn.release_snapshot(cx);
        // Whether or not the abort is recorded, the transaction counts as aborted.
        let _ = self.rollback();
        self.instance.detach(&self.backend);
    }
}
