//! What a statement reads or writes: a table, or a series.

use std::ops::ControlFlow;
use std::time::Duration;

use latchlab_engine::{Column, Database, Table};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, TableFactor, TableInheritance};

use super::text::StatementText;
use crate::error::{Error, Result};
use crate::expr::{Env, Expr, Scope};
use crate::parse;
use crate::value::{Value, Width};

/// How many values of a series are generated between checks for an interrupt.
const INTERRUPT_INTERVAL: u64 = 4096;

/// A source of rows, with the names by which expressions know it.
pub(super) enum FromItem<'db> {
    Nothing,
    Table { table: &'db Table, alias: String },
    Series { series: Box<Series>, alias: String, column: String },
}

impl<'db> FromItem<'db> {
    pub fn compile(
        db: &'db Database,
        from: &[ast::TableWithJoins],
        text: &StatementText,
    ) -> Result<Self> {
        let ast::TableWithJoins { relation, joins } = match from {
            [] => return Ok(Self::Nothing),
            [only] => only,
            _ => return Err(text.unsupported("a join of several tables in FROM")),
        };
        let is_join = !joins.is_empty() || matches!(relation, TableFactor::NestedJoin { .. });
        text.refuse(&[
            (is_join, "JOIN"),
            (matches!(relation, TableFactor::Derived { .. }), "a subquery in FROM"),
        ])?;
        let TableFactor::Table {
            name,
            alias,
            args,
            with_hints,
            version,
            with_ordinality,
            partitions,
            json_path,
            sample,
            index_directives,
            inheritance,
        } = relation
        else {
            return Err(text.unsupported("anything but a table or generate_series in FROM"));
        };
        text.refuse(&[
            (!with_hints.is_empty() || !index_directives.is_empty(), "a table hint"),
            (version.is_some(), "a table version"),
            (*with_ordinality, "WITH ORDINALITY"),
            (!partitions.is_empty(), "PARTITION"),
            (json_path.is_some(), "a JSON path"),
            (sample.is_some(), "TABLESAMPLE"),
        ])?;
        let (alias, columns) = match alias {
            Some(ast::TableAlias { explicit: _, name, columns, at: None }) => {
                (Some(name), &columns[..])
            }
            Some(_) => return Err(text.unsupported("AT")),
            None => (None, &[][..]),
        };
        if let Some(args) = args {
            return Self::series(name, args, alias, columns, text)
                .map_err(|error| error.at_line(parse::line_of_name(name)));
        }
        let (table, alias) = find_table(db, name, alias)?;
        let is_only = matches!(inheritance, Some(TableInheritance::Only { .. }));
        text.refuse(&[
            (!columns.is_empty(), "an alias for a table's column"),
            (is_only && !table.partitions().is_empty(), "ONLY on a partitioned table"),
        ])?;
        Ok(Self::Table { table, alias })
    }

    fn series(
        function: &ast::ObjectName,
        ast::TableFunctionArgs { args, settings }: &ast::TableFunctionArgs,
        alias: Option<&ast::Ident>,
        columns: &[ast::TableAliasColumnDef],
        text: &StatementText,
    ) -> Result<Self> {
        let name = function.to_string();
        if name.strip_prefix("pg_catalog.").unwrap_or(&name) != "generate_series" {
            return Err(Error::unsupported(format_args!("the function {name} in FROM")));
        }
        let misused = || Error::refused("generate_series takes two or three integers");
        let mut args = args.iter().map(|arg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)) => {
                Expr::compile(arg, &mut text.scope())
            }
            _ => Err(misused()),
        });
        let (Some(first), Some(last), step, None, None) =
            (args.next(), args.next(), args.next(), args.next(), settings)
        else {
            return Err(misused());
        };
        let series = Box::new(Series { first: first?, last: last?, step: step.transpose()? });
        let alias = alias.map_or_else(|| "generate_series".into(), parse::name);
        let column = match columns {
            [] => alias.clone(),
            [ast::TableAliasColumnDef { name, data_type: None }] => parse::name(name),
            _ => return Err(Error::refused("generate_series has one column, of its own type")),
        };
        Ok(Self::Series { series, alias, column })
    }

    pub fn alias(&self) -> Option<&str> {
        match self {
            Self::Nothing => None,
            Self::Table { alias, .. } | Self::Series { alias, .. } => Some(alias),
        }
    }

    pub fn column_names(&self) -> Vec<&str> {
        match self {
            Self::Nothing => Vec::new(),
            Self::Table { table, .. } => table.columns().map(|(name, _)| name).collect(),
            Self::Series { column, .. } => vec![column],
        }
    }

    pub fn scope(&self, text: &StatementText) -> Scope {
        let mut scope = text.scope();
        match self {
            Self::Nothing => {}
            Self::Table { table, alias } => scope.table(table, alias),
            Self::Series { alias, column, .. } => scope.series(alias, column),
        }
        scope
    }
}

/// Looks up a table, and returns it with the alias by which the statement refers to it.
pub(super) fn find_table<'db>(
    db: &'db Database,
    name: &ast::ObjectName,
    alias: Option<&ast::Ident>,
) -> Result<(&'db Table, String)> {
    let table = db
        .table(&parse::table_name(name)?)
        .map_err(|error| Error::refused(error).at_line(parse::line_of_name(name)))?;
    Ok((table, alias.map_or_else(|| table.name().into(), parse::name)))
}

/// The columns that an `INSERT` or an `UPDATE` assigns to.
pub(super) fn find_columns<'a>(
    table: &Table,
    names: impl IntoIterator<Item = &'a ast::ObjectName>,
) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    for name in names {
        let refused = |message: String| Error::refused(message).at_line(parse::line_of_name(name));
        let [ast::ObjectNamePart::Identifier(ident)] = &name.0[..] else {
            return Err(refused(format!("name the column {name} without its table")));
        };
        let column = table.column(&parse::name(ident)).map_err(|e| refused(e.to_string()))?;
        if columns.contains(&column) {
            return Err(refused(format!("the column {name} is assigned twice")));
        }
        columns.push(column);
    }
    Ok(columns)
}

/// `generate_series` over integers.
#[derive(Clone)]
pub(super) struct Series {
    first: Expr,
    last: Expr,
    step: Option<Expr>,
}

impl Series {
    pub fn each(
        &self,
        env: &Env<'_>,
        visit: &mut dyn FnMut(&Env<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut width = Width::Normal;
        let mut integer = |expr: &Expr| match expr.eval(env)? {
            Value::Null => Ok(None),
            Value::Int(value, own) => {
                if matches!(own, Width::Big) {
                    width = own;
                }
                Ok(Some(value))
            }
            other => match other.to_string().trim().parse::<i32>() {
                Ok(value) => Ok(Some(value.into())),
                Err(_) => Err(Error::failed(format_args!(
                    "generate_series takes integers, not \"{other}\""
                ))),
            },
        };
        let (Some(first), Some(last), Some(step)) = (
            integer(&self.first)?,
            integer(&self.last)?,
            self.step.as_ref().map_or(Ok(Some(1)), &mut integer)?,
        ) else {
            return Ok(());
        };
        if step == 0 {
            return Err(Error::failed("the step of generate_series cannot be zero"));
        }
        let values = std::iter::successors(Some(first), |value| value.checked_add(step))
            .take_while(|&value| if step > 0 { value <= last } else { value >= last });
        for (count, value) in (1..).zip(values) {
            if count % INTERRUPT_INTERVAL == 0 {
                env.host.sleep(Duration::ZERO)?;
            }
            if visit(&Env { series: &Value::Int(value, width), ..*env })?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
