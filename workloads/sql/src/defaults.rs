//! The values of the columns that an insert leaves out.

use std::cell::Cell;
use std::time::Duration;

use latchlab_engine::{Column, Cpu, Row, Sequences, Table};

use crate::expr::{Env, Expr, Host, Scope};
use crate::{Error, Result, parse};

#[derive(Clone)]
enum ColumnDefault {
    Null,
    Serial,
    Expr(Expr),
}

/// What to put in each column that is not given.
#[derive(Clone)]
pub struct Defaults(Vec<(Column, ColumnDefault)>);

impl Defaults {
    /// Compiles the defaults of a table's columns, apart from those `given`.
    pub fn new(table: &Table, given: &[Column]) -> Result<Self> {
        let filler = |(name, column)| {
            let filler = match table.default_of(column) {
                _ if table.is_serial(column) => ColumnDefault::Serial,
                None => ColumnDefault::Null,
                Some(text) => ColumnDefault::Expr(
                    compile(text, column)
                        .map_err(|error| error.within(format_args!("the default of \"{name}\"")))?,
                ),
            };
            Ok::<_, Error>((column, filler))
        };
        let missing = table.columns().filter(|(_, column)| !given.contains(column));
        missing.map(filler).collect::<Result<_>>().map(Self)
    }

    /// Stores its default in each column of `row` that the statement does not give.
    pub fn fill<C: Cpu>(
        &self,
        table: &Table,
        row: &mut Row,
        sequences: &Sequences<'_, C>,
        env: &Env,
    ) -> Result<()> {
        self.fill_from(row, env, |column| Ok(sequences.next_value(table, column)?))
    }

    /// As [`fill`](Self::fill), with the values of serial columns from `next_value`.
    #[inline]
    pub fn fill_from(
        &self,
        row: &mut Row,
        env: &Env,
        next_value: impl Fn(Column) -> Result<i64>,
    ) -> Result<()> {
        for &(column, ref filler) in &self.0 {
            match filler {
                ColumnDefault::Null => row.set_null(column),
                ColumnDefault::Serial => row.set_int(column, next_value(column)?)?,
                ColumnDefault::Expr(expr) => expr.eval(env)?.store(row, column)?,
            }
        }
        Ok(())
    }
}

/// A row of `table` with its default in each column but those `given`, for a built-in workload to
/// insert again and again. Refuses a default that is not a constant.
pub fn default_row(table: &Table, given: &[Column]) -> Result<Row> {
    let (mut row, host) = (table.row(), NoSession::default());
    Defaults::new(table, given)?
        .fill_from(&mut row, &Env::new(&host), |_| host.transaction_id())?;
    if host.was_asked.get() {
        let name = table.name();
        return Err(Error::unsupported(format_args!(
            "in a built-in workload, a column of {name} whose default is not a constant"
        )));
    }
    Ok(row)
}

/// Notes that an expression needs a session, and so is not a constant.
#[derive(Default)]
struct NoSession {
    was_asked: Cell<bool>,
}

impl NoSession {
    fn ask<T: Default>(&self) -> T {
        self.was_asked.set(true);
        T::default()
    }
}

impl Host for NoSession {
    fn now(&self) -> i64 {
        self.ask()
    }

    fn random(&self) -> f64 {
        self.ask()
    }

    fn sleep(&self, _: Duration) -> Result<()> {
        self.was_asked.set(true);
        Ok(())
    }

    fn transaction_id(&self) -> Result<i64> {
        Ok(self.ask())
    }
}

fn compile(text: &str, column: Column) -> Result<Expr> {
    let tree = parse::whole(text, |parser| Ok(parser.parse_expr()?))?;
    let expr = Expr::compile(&tree, &mut Scope::new())?;
    expr.expect_assignable(column)?;
    Ok(expr)
}
