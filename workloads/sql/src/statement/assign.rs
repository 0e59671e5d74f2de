//! The columns that an `INSERT` or an `UPDATE` assigns to.

use latchlab_engine::{Column, Row, Table};
use sqlparser::ast;

use super::store::DefaultFiller;
use crate::defaults::Defaults;
use crate::error::Result;
use crate::expr::{Env, Expr, Scope};
use crate::value::Value;

/// One expression for each target. `None` is `DEFAULT`.
pub(super) type TargetExprs = Vec<Option<Expr>>;

#[derive(Clone)]
pub(super) struct TargetColumns<'db> {
    table: &'db Table,
    /// Each target column, with its compiled default if some expression for it is `DEFAULT`.
    columns: Vec<(Column, Option<Defaults>)>,
    /// The evaluated value for each column, kept to reuse its memory.
    values: Vec<Value>,
}

impl<'db> TargetColumns<'db> {
    pub fn new(table: &'db Table, columns: &[Column]) -> Self {
        let values = vec![Value::Null; columns.len()];
        Self { table, columns: columns.iter().map(|&column| (column, None)).collect(), values }
    }

    /// Compiles as many expressions as there are targets.
    pub fn compile<'a>(
        &mut self,
        exprs: impl IntoIterator<Item = &'a ast::Expr>,
        scope: &mut Scope,
    ) -> Result<TargetExprs> {
        let mut cells = Vec::new();
        for ((column, default), expr) in self.columns.iter_mut().zip(exprs) {
            if !is_default(expr) {
                let expr = Expr::compile(expr, scope)?;
                expr.expect_assignable(*column)?;
                cells.push(Some(expr));
                continue;
            }
            if default.is_none() {
                let all = self.table.columns().map(|(_, column)| column);
                let others: Vec<_> = all.filter(|other| other != column).collect();
                *default = Some(Defaults::new(self.table, &others)?);
            }
            cells.push(None);
        }
        Ok(cells)
    }

    /// Evaluates `cells` and stores the results in `row`. All expressions are evaluated before any
    /// result is stored, so each sees the old row.
    #[inline]
    pub fn assign(
        &mut self,
        cells: &TargetExprs,
        row: &mut Row,
        env: &Env<'_>,
        filler: &dyn DefaultFiller,
    ) -> Result<()> {
        let old = Env { row: Some(row), ..*env };
        for (cell, value) in cells.iter().zip(&mut self.values) {
            match cell {
                Some(expr) => expr.eval_into(&old, value)?,
                None => *value = Value::Null,
            }
        }
        for (((column, default), cell), value) in self.columns.iter().zip(cells).zip(&self.values) {
            value.store(row, *column)?;
            if let (None, Some(default)) = (cell, default) {
                filler.fill(default, self.table, row, env)?;
            }
        }
        Ok(())
    }
}

fn is_default(expr: &ast::Expr) -> bool {
    matches!(expr, ast::Expr::Identifier(ast::Ident { value, quote_style: None, .. })
        if value.eq_ignore_ascii_case("default"))
}
