//! What the engine's planner is told about a statement: its tables, and the partitions of each that
//! survive pruning.

use latchlab_engine::{CachedPlan, Cpu, Planner, Pruned, Table, TableUse};

use super::access::{AccessPath, Pruning};
use crate::error::Result;
use crate::expr::Env;

/// A statement's plan cache entry, and the tables that planning or revalidating the plan locks.
#[derive(Clone)]
pub(crate) struct PlanSource<'db> {
    pub cached: CachedPlan,
    pub tables: Vec<PlannedTable<'db>>,
}

/// One table of a statement.
#[derive(Clone)]
pub(crate) struct PlannedTable<'db> {
    table: &'db Table,
    usage: TableUse,
    pruning: Option<Pruning>,
}

impl<'db> PlannedTable<'db> {
    /// The target of an `INSERT` or a `COPY`.
    pub(super) fn target(table: &'db Table, usage: TableUse) -> Self {
        Self { table, usage, pruning: None }
    }

    /// A table that is scanned by `access`.
    pub(super) fn scanned(table: &'db Table, usage: TableUse, access: &AccessPath) -> Self {
        Self { table, usage, pruning: access.pruning().and_then(Pruning::for_planning) }
    }

    /// Prunes the table for this execution's parameters, and locks what is left.
    pub fn lock<C: Cpu>(&mut self, planner: &mut Planner<'_, C>, env: &Env<'_>) -> Result<()> {
        let pruned = match &mut self.pruning {
            None => Pruned::No,
            Some(pruning) if pruning.has_parameters() => {
                Pruned::ByParameters(pruning.evaluate(self.table, env)?)
            }
            Some(pruning) => Pruned::ByConstants(pruning.evaluate(self.table, env)?),
        };
        Ok(planner.lock_table(self.table, self.usage, pruned)?)
    }
}
