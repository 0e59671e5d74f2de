//! Runs a join as nested loops, in the order that [`join_order`](super::join_order) chose.
//!
//! An outer loop's scan stays open while the loops within it run, so that a `LIMIT` ends them all at
//! once. A series in `FROM` is a loop like any other, and a `SELECT` without `FROM` is a join of no
//! loops, which yields one row.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::slice;

use latchlab_engine::{Column, Row, RowBatch, Table};

use super::access::AccessPath;
use super::store::{NestedReads, Visit};
use crate::error::{Error, Result};
use crate::expr::{Current, Env, Expr, Joined, Series};

/// How many rows are visited between checks for an interrupt.
const INTERRUPT_INTERVAL: u64 = 4096;

/// How many scans may be open at once. An open index scan keeps a leaf's entries on the client's
/// stack, so each deeper loop copies its matches and ends its scan first.
const MOST_OPEN_SCANS: usize = 5;

/// The same for a lookup by key. It has few matches, so it leaves room for scans that have many.
const MOST_OPEN_LOOKUPS: usize = 3;

/// Receives a row, and returns whether more are wanted.
pub(super) type Consumer<'c> = &'c mut dyn FnMut(&Env<'_>) -> Result<ControlFlow<()>>;

#[derive(Clone)]
pub(super) struct Join<'db> {
    /// Outermost first.
    pub loops: Vec<Loop<'db>>,
    /// The conditions that belong to no loop.
    pub filter: Option<Expr>,
}

#[derive(Clone)]
pub(super) struct Loop<'db> {
    /// The position in the scope of the loop's table or series.
    pub item: usize,
    pub input: LoopInput<'db>,
    /// Whether the loop yields one row of NULLs when it finds no match.
    pub is_nullable: bool,
    /// The conditions that are tested after a left join has supplied its NULLs.
    pub filter: Option<Expr>,
}

#[derive(Clone)]
pub(super) enum LoopInput<'db> {
    Table(Box<TableScan<'db>>),
    /// A series, and the condition that its values must match.
    Series(Series, Option<Expr>),
}

#[derive(Clone)]
pub(super) struct TableScan<'db> {
    pub table: &'db Table,
    pub access: AccessPath,
    row: Row,
    /// The matches of a loop whose scan cannot stay open, kept to reuse their memory.
    matches: RowBatch,
}

/// Counts rows, and now and then fails if the run has been interrupted.
#[derive(Clone, Default)]
pub(super) struct InterruptCheck(u64);

impl InterruptCheck {
    #[inline]
    pub fn count_row(&mut self, env: &Env<'_>) -> Result<()> {
        self.0 += 1;
        if self.0.is_multiple_of(INTERRUPT_INTERVAL) {
            env.host.check_for_interrupts(INTERRUPT_INTERVAL)
        } else {
            Ok(())
        }
    }
}

/// What all the loops of one execution share.
struct JoinState<'a> {
    reads: Option<&'a dyn NestedReads>,
    filter: Option<&'a Expr>,
    interrupts: RefCell<InterruptCheck>,
}

impl<'db> Join<'db> {
    pub fn scans(&self) -> impl Iterator<Item = &TableScan<'db>> {
        self.loops.iter().filter_map(|each| match &each.input {
            LoopInput::Table(scan) => Some(&**scan),
            LoopInput::Series(..) => None,
        })
    }

    /// Passes each joined row to `consume`. Only a join that has tables needs `reads`.
    pub fn run(
        &mut self,
        reads: Option<&dyn NestedReads>,
        env: &Env<'_>,
        consume: Consumer<'_>,
    ) -> Result<()> {
        let interrupts = RefCell::default();
        let state = JoinState { reads, filter: self.filter.as_ref(), interrupts };
        state.descend(&mut self.loops, 0, env, consume).map(drop)
    }
}

fn passes(filter: Option<&Expr>, env: &Env<'_>) -> Result<bool> {
    filter.map_or(Ok(true), |filter| filter.test(env))
}

impl JoinState<'_> {
    /// Runs `loops` for the current rows of the loops around them, which hold `open_scans` open.
    ///
    /// Follows `ExecNestLoop` in `executor/nodeNestloop.c`.
    #[doc(alias = "ExecNestLoop")]
    fn descend(
        &self,
        loops: &mut [Loop<'_>],
        open_scans: usize,
        env: &Env<'_>,
        consume: Consumer<'_>,
    ) -> Result<ControlFlow<()>> {
        let Some((Loop { item, input, is_nullable, filter }, inner)) = loops.split_first_mut()
        else {
            return if passes(self.filter, env)? {
                consume(env)
            } else {
                Ok(ControlFlow::Continue(()))
            };
        };
        let is_streamed = matches!(input, LoopInput::Table(scan)
            if open_scans < if scan.access.is_keyed() { MOST_OPEN_LOOKUPS } else { MOST_OPEN_SCANS });
        let mut is_matched = false;
        let mut visit = |current: Current<'_>, on: Option<&Expr>| {
            let joined = Joined { item: *item, current, outer: env.joined };
            let env = Env { joined: Some(&joined), ..*env };
            if !passes(on, &env)? {
                return Ok(ControlFlow::Continue(()));
            }
            // The NULLs are offered last, and count only if nothing has matched.
            let is_spare = is_matched && matches!(current, Current::Unmatched);
            is_matched = true;
            if is_spare || !passes(filter.as_ref(), &env)? {
                return Ok(ControlFlow::Continue(()));
            }
            self.descend(inner, open_scans + usize::from(is_streamed), &env, consume)
        };
        let flow = match input {
            LoopInput::Table(scan) if is_streamed => {
                let TableScan { table, access, row, .. } = &mut **scan;
                self.scan(table, access, row, env, &mut |row| visit(Current::Row(row), None))?
            }
            LoopInput::Table(scan) => {
                let TableScan { table, access, row, matches } = &mut **scan;
                matches.clear();
                let mut flow = self.scan(table, access, row, env, &mut |row| {
                    matches.push(row);
                    Ok(ControlFlow::Continue(()))
                })?;
                let mut next = 0;
                while flow.is_continue() && matches.copy_out(next, row) {
                    self.interrupts.borrow_mut().count_row(env)?;
                    (flow, next) = (visit(Current::Row(row), None)?, next + 1);
                }
                flow
            }
            LoopInput::Series(series, on) => {
                for value in series.start(env)? {
                    self.interrupts.borrow_mut().count_row(env)?;
                    if visit(Current::Series(slice::from_ref(&value)), on.as_ref())?.is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
                ControlFlow::Continue(())
            }
        };
        if flow.is_continue() && *is_nullable { visit(Current::Unmatched, None) } else { Ok(flow) }
    }

    /// Visits the rows of a table that match the current rows of the enclosing loops.
    #[inline(never)]
    fn scan(
        &self,
        table: &Table,
        access: &mut AccessPath,
        row: &mut Row,
        env: &Env<'_>,
        visit: Visit<'_>,
    ) -> Result<ControlFlow<()>> {
        let reads = self.reads.ok_or_else(|| Error::failed("no table can be read here"))?;
        let mut flow = ControlFlow::Continue(());
        access.each_pass(table, env, |scan, recheck| {
            reads.select(table, scan, row, &mut |row| {
                self.interrupts.borrow_mut().count_row(env)?;
                if recheck.admits(row, env)? {
                    flow = visit(row)?;
                }
                Ok(flow)
            })?;
            Ok(flow)
        })?;
        Ok(flow)
    }
}

impl<'db> TableScan<'db> {
    /// A scan that reads the columns `used`.
    pub fn new(table: &'db Table, access: AccessPath, used: &[Column]) -> Self {
        Self { table, access, row: table.projection(used), matches: RowBatch::default() }
    }
}
