//! The values of the columns that an insert leaves out.

use latchlab_engine::{Column, Cpu, Row, Sequences, Table};

use crate::expr::{Env, Expr, Scope};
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
        for &(column, ref filler) in &self.0 {
            match filler {
                ColumnDefault::Null => row.set_null(column),
                ColumnDefault::Serial => {
                    row.set_int(column, sequences.next_value(table, column)?)?
                }
                ColumnDefault::Expr(expr) => expr.eval(env)?.store(row, column)?,
            }
        }
        Ok(())
    }
}

fn compile(text: &str, column: Column) -> Result<Expr> {
    let tree = parse::whole(text, |parser| Ok(parser.parse_expr()?))?;
    let expr = Expr::compile(&tree, &mut Scope::new())?;
    expr.expect_assignable(column)?;
    Ok(expr)
}
