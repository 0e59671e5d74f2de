//! Wraps the engine's calls in trait objects, so that the executor is not monomorphised for each
//! `Cpu`.

use std::ops::ControlFlow;

use latchlab_engine::{Action, Cpu, Row, Rows, Statement, Table};

use crate::defaults::Defaults;
use crate::error::Result;
use crate::expr::Env;

/// Receives a row, and returns whether the scan should continue.
pub(super) type Visit<'v> = &'v mut dyn FnMut(&Row) -> Result<ControlFlow<()>>;

/// The reads and writes of [`Statement`], without its `Cpu` parameter.
pub(crate) trait TableAccess {
    fn select(&mut self, table: &Table, rows: Rows, row: &mut Row, visit: Visit<'_>) -> Result<()>;

    fn modify(
        &mut self,
        table: &Table,
        rows: Rows,
        action: Action,
        row: &mut Row,
        decide: &mut dyn FnMut(&mut Row) -> Result<bool>,
        done: Visit<'_>,
    ) -> Result<()>;

    fn insert(&mut self, table: &Table, row: &Row) -> Result<()>;
}

impl<C: Cpu> TableAccess for Statement<'_, C> {
    fn select(&mut self, table: &Table, rows: Rows, row: &mut Row, visit: Visit<'_>) -> Result<()> {
        Ok(Statement::select(self, table, rows, row, |row| Ok(visit(row)?))?)
    }

    fn modify(
        &mut self,
        table: &Table,
        rows: Rows,
        action: Action,
        row: &mut Row,
        decide: &mut dyn FnMut(&mut Row) -> Result<bool>,
        done: Visit<'_>,
    ) -> Result<()> {
        self.modify_returning(
            table,
            rows,
            action,
            row,
            |row| Ok(decide(row)?),
            |row| Ok(done(row)?),
        )?;
        Ok(())
    }

    fn insert(&mut self, table: &Table, row: &Row) -> Result<()> {
        Ok(Statement::insert(self, table, row)?)
    }
}

/// Fills columns with their defaults. It is separate from [`TableAccess`] because it is called from
/// within `modify`, while that object is borrowed.
pub(crate) trait DefaultFiller {
    fn fill(&self, defaults: &Defaults, table: &Table, row: &mut Row, env: &Env<'_>) -> Result<()>;
}

impl<C: Cpu> DefaultFiller for C {
    fn fill(&self, defaults: &Defaults, table: &Table, row: &mut Row, env: &Env<'_>) -> Result<()> {
        defaults.fill(table, row, self, env)
    }
}
