//! `UPDATE` and `DELETE`.

use std::ops::ControlFlow;
use std::slice;

use latchlab_engine::{Action, Database, Row, Table, TableUse};
use sqlparser::ast::{self, AssignmentTarget, FromTable};

use super::Sink;
use super::access::AccessPath;
use super::assign::{TargetColumns, TargetExprs};
use super::from::{FromItem, find_columns};
use super::output::TargetList;
use super::plan::PlannedTable;
use super::store::{DefaultFiller, TableAccess};
use super::text::StatementText;
use crate::error::Result;
use crate::expr::Env;

#[derive(Clone)]
pub(super) struct Modify<'db> {
    pub table: &'db Table,
    pub access: AccessPath,
    action: Action,
    targets: TargetColumns<'db>,
    cells: TargetExprs,
    pub returning: TargetList,
    row: Row,
}

/// The clauses that `UPDATE` and `DELETE` have in common. A `DELETE` has no assignments.
struct Clauses<'a> {
    from: &'a [ast::TableWithJoins],
    assignments: &'a [ast::Assignment],
    selection: &'a Option<ast::Expr>,
    returning: &'a Option<Vec<ast::SelectItem>>,
}

impl<'db> Modify<'db> {
    pub fn update(db: &'db Database, update: &ast::Update, text: &StatementText) -> Result<Self> {
        let ast::Update {
            update_token: _,
            optimizer_hints,
            table,
            on_cluster,
            assignments,
            from,
            selection,
            returning,
            output,
            or,
            order_by,
            limit,
            settings,
        } = update;
        text.refuse(&[
            (from.is_some(), "FROM in an UPDATE"),
            (!optimizer_hints.is_empty(), "an optimizer hint"),
            (on_cluster.is_some(), "ON CLUSTER"),
            (output.is_some(), "OUTPUT"),
            (or.is_some(), "UPDATE OR"),
            (!order_by.is_empty(), "ORDER BY in an UPDATE"),
            (limit.is_some(), "LIMIT in an UPDATE"),
            (settings.is_some(), "SETTINGS"),
        ])?;
        let clauses = Clauses { from: slice::from_ref(table), assignments, selection, returning };
        Self::compile(db, Action::Update, &clauses, text)
    }

    pub fn delete(db: &'db Database, delete: &ast::Delete, text: &StatementText) -> Result<Self> {
        let ast::Delete {
            delete_token: _,
            optimizer_hints,
            tables,
            from,
            on_cluster,
            using,
            selection,
            returning,
            output,
            order_by,
            limit,
            settings,
        } = delete;
        let (FromTable::WithFromKeyword(from), []) = (from, &tables[..]) else {
            return Err(text.unsupported("DELETE without FROM after it"));
        };
        text.refuse(&[
            (using.is_some(), "USING in a DELETE"),
            (!optimizer_hints.is_empty(), "an optimizer hint"),
            (on_cluster.is_some(), "ON CLUSTER"),
            (output.is_some(), "OUTPUT"),
            (!order_by.is_empty(), "ORDER BY in a DELETE"),
            (limit.is_some(), "LIMIT in a DELETE"),
            (settings.is_some(), "SETTINGS"),
        ])?;
        let clauses = Clauses { from, assignments: &[], selection, returning };
        Self::compile(db, Action::Delete, &clauses, text)
    }

    fn compile(
        db: &'db Database,
        action: Action,
        clauses: &Clauses<'_>,
        text: &StatementText,
    ) -> Result<Self> {
        let source = FromItem::compile(db, clauses.from, text)?;
        let FromItem::Table { table, .. } = source else {
            return Err(text.unsupported("changing anything but a table"));
        };
        let (mut names, mut exprs) = (Vec::new(), Vec::new());
        for ast::Assignment { target, value } in clauses.assignments {
            match (target, value) {
                (AssignmentTarget::ColumnName(name), _) => {
                    names.push(name);
                    exprs.push(value);
                }
                (AssignmentTarget::Tuple(list), ast::Expr::Tuple(values))
                    if list.len() == values.len() =>
                {
                    names.extend(list);
                    exprs.extend(values);
                }
                _ => return Err(text.unsupported("SET of a list without a value for each column")),
            }
        }
        let (columns, mut scope) = (find_columns(table, names)?, source.scope(text));
        let mut targets = TargetColumns::new(table, &columns);
        let cells = targets.compile(exprs, &mut scope)?;
        let access =
            AccessPath::compile(table, clauses.selection.as_ref(), None, &columns, &mut scope)?;
        let returning = clauses.returning.as_deref().unwrap_or_default();
        let returning = TargetList::compile(returning, &source, &mut scope, text)?;
        let row = match action {
            Action::Update => table.row(),
            _ => table.projection(scope.columns_used()),
        };
        Ok(Self { table, access, action, targets, cells, returning, row })
    }

    pub fn planned_table(&self) -> PlannedTable<'db> {
        let usage = if self.action == Action::Update { TableUse::Update } else { TableUse::Delete };
        PlannedTable::scanned(self.table, usage(self.access.index()), &self.access)
    }

    pub fn run(
        &mut self,
        store: &mut dyn TableAccess,
        filler: &dyn DefaultFiller,
        env: &Env<'_>,
        sink: Sink<'_>,
    ) -> Result<u64> {
        let Self { table, access, action, targets, cells, returning, row } = self;
        let mut count = 0;
        access.each_pass(table, env, |rows, recheck| {
            let mut decide = |row: &mut Row| {
                if !recheck.admits(row, env)? {
                    return Ok(false);
                }
                targets.assign(cells, row, env, filler).map(|()| true)
            };
            store.modify(table, rows, *action, row, &mut decide, &mut |row| {
                count += 1;
                returning.returning(&Env { row: Some(row), ..*env }, sink)
            })?;
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(count)
    }
}
