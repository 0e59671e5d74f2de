//! `ORDER BY` where no index gives the order. All qualifying rows are sorted in memory.

use std::cmp::Ordering;
use std::ops::ControlFlow;

use latchlab_engine::{Action, Row, RowPlace, Table};

use super::access::AccessPath;
use super::store::{TableAccess, Visit};
use crate::error::Result;
use crate::expr::{Env, Expr};
use crate::value::Value;

/// One item of `ORDER BY`.
#[derive(Clone)]
pub(super) struct SortKey {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    fn compare(&self, a: &Value, b: &Value) -> Ordering {
        let is_reversed =
            if a.is_null() || b.is_null() { self.nulls_first } else { self.descending };
        if is_reversed { b.sort_order(a) } else { a.sort_order(b) }
    }
}

/// Sorts the rows of one table. The vectors are kept between executions to reuse their memory.
#[derive(Clone)]
pub(super) struct Sort {
    keys: Vec<SortKey>,
    /// A copy of each row, in the order of the scan. Copies from earlier executions may follow.
    rows: Vec<Row>,
    /// The value of every key for the first row, then for the second, and so on.
    values: Vec<Value>,
    /// Each row's position in `rows`, and its place in the table.
    order: Vec<(usize, RowPlace)>,
}

impl Sort {
    pub fn new(keys: Vec<SortKey>) -> Self {
        Self { keys, rows: Vec::new(), values: Vec::new(), order: Vec::new() }
    }

    /// Visits the qualifying rows in order, until `visit` breaks. With `lock`, each row is locked
    /// just before its visit, so a `LIMIT` locks no more rows than it takes.
    ///
    /// Follows `ExecSort` in `executor/nodeSort.c`.
    #[doc(alias = "ExecSort")]
    pub fn run(
        &mut self,
        store: &mut dyn TableAccess,
        (table, access, row): (&Table, &mut AccessPath, &mut Row),
        lock: Option<Action>,
        env: &Env<'_>,
        visit: Visit<'_>,
    ) -> Result<()> {
        let Self { keys, rows, values, order } = self;
        values.clear();
        order.clear();
        access.each_pass(table, env, |scan, recheck| {
            store.find(table, scan, lock.is_some(), row, &mut |place, row| {
                if !recheck.admits(row, env)? {
                    return Ok(());
                }
                for key in keys.iter() {
                    values.push(key.expr.eval(&Env { row: Some(row), ..*env })?);
                }
                match rows.get_mut(order.len()) {
                    Some(copy) => copy.clone_from(row),
                    None => rows.push(row.clone()),
                }
                order.push((order.len(), place));
                Ok(())
            })?;
            Ok(ControlFlow::Continue(()))
        })?;
        let values_of = |at: usize| &values[at * keys.len()..][..keys.len()];
        order.sort_unstable_by(|&(a, _), &(b, _)| {
            let pairs = keys.iter().zip(values_of(a).iter().zip(values_of(b)));
            let mut orders = pairs.map(|(key, (a, b))| key.compare(a, b));
            orders.find(|order| order.is_ne()).unwrap_or(a.cmp(&b))
        });
        let mut recheck = |row: &Row| access.whole_filter().admits(row, env);
        for &(at, place) in order.iter() {
            let row = &mut rows[at];
            if let Some(action) = lock
                && !store.lock_found(table, place, action, row, &mut recheck)?
            {
                continue;
            }
            if visit(row)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
