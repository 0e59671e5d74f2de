//! The engine's calls behind one object, so that statements are not compiled again for each `Cpu`.

use std::ops::ControlFlow;

use latchlab_engine::{Action, Cpu, Row, Rows, Statement, Table};

use crate::defaults::Defaults;
use crate::error::Result;
use crate::expr::Env;

/// Hears of a row, and says whether it wants more.
pub(super) type Visit<'v> = &'v mut dyn FnMut(&Row) -> Result<ControlFlow<()>>;

/// Reads and writes, as [`Statement`] has them.
pub(crate) trait Store {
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

impl<C: Cpu> Store for Statement<'_, C> {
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

/// Gives columns their defaults. It is apart from [`Store`], as it is called within `modify`.
pub(crate) trait Filler {
    fn fill(&self, defaults: &Defaults, table: &Table, row: &mut Row, env: &Env<'_>) -> Result<()>;
}

impl<C: Cpu> Filler for C {
    fn fill(&self, defaults: &Defaults, table: &Table, row: &mut Row, env: &Env<'_>) -> Result<()> {
        defaults.fill(table, row, self, env)
    }
}
