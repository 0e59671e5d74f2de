//! `INSERT`.

use latchlab_engine::{Column, Database, Row, RowBatch, Table, TableUse};
use sqlparser::ast::{self, SetExpr, TableObject};

use super::assign::{TargetColumns, TargetExprs};
use super::from::{FromItem, find_columns, find_table};
use super::join::InterruptCheck;
use super::output::TargetList;
use super::plan::PlannedTable;
use super::select::Select;
use super::store::{DefaultFiller, TableAccess};
use super::tail::QueryTail;
use super::text::StatementText;
use super::{Difference, Sink};
use crate::defaults::Defaults;
use crate::error::{Error, Result};
use crate::expr::Env;
use crate::parse;
use crate::value::Value;

#[derive(Clone)]
pub(super) struct Insert<'db> {
    pub table: &'db Table,
    input: InsertInput<'db>,
    /// The defaults of the columns that the statement does not name.
    defaults: Defaults,
    pub returning: TargetList,
    /// The buffer for each new row. Every row assigns the same columns, so the rest stay NULL.
    row: Row,
}

#[derive(Clone)]
enum InsertInput<'db> {
    Values(TargetColumns<'db>, Vec<TargetExprs>),
    Select(Vec<Column>, Box<Select<'db>>),
}

impl<'db> Insert<'db> {
    pub fn compile(db: &'db Database, insert: &ast::Insert, text: &StatementText) -> Result<Self> {
        let ast::Insert {
            insert_token: _,
            optimizer_hints,
            or,
            ignore,
            into,
            table,
            table_alias,
            columns,
            by_name,
            overwrite,
            source,
            assignments,
            partitioned,
            after_columns,
            overriding,
            has_table_keyword,
            on,
            returning,
            output,
            replace_into,
            priority,
            insert_alias,
            settings,
            format_clause,
            multi_table_insert_type,
            multi_table_into_clauses,
            multi_table_when_clauses,
            multi_table_else_clause,
        } = insert;
        let is_modified = or.is_some() || *ignore || *replace_into || priority.is_some();
        let has_several_tables = multi_table_insert_type.is_some()
            || !multi_table_into_clauses.is_empty()
            || !multi_table_when_clauses.is_empty()
            || multi_table_else_clause.is_some();
        text.refuse(&[
            (matches!(on, Some(ast::OnInsert::OnConflict(_))), "ON CONFLICT"),
            (on.is_some(), "ON DUPLICATE KEY"),
            (!optimizer_hints.is_empty(), "an optimizer hint"),
            (is_modified || *overwrite || *has_table_keyword, "a modifier of INSERT"),
            (!*into, "INSERT without INTO"),
            (*by_name, "BY NAME"),
            (!assignments.is_empty(), "SET in an INSERT"),
            (partitioned.is_some() || !after_columns.is_empty(), "PARTITION"),
            (overriding.is_some(), "OVERRIDING"),
            (output.is_some(), "OUTPUT"),
            (insert_alias.is_some(), "an alias for VALUES"),
            (settings.is_some(), "SETTINGS"),
            (format_clause.is_some(), "FORMAT"),
            (has_several_tables, "INSERT into several tables"),
        ])?;
        let TableObject::TableName(name) = table else {
            return Err(text.unsupported("INSERT into anything but a table"));
        };
        let (table, alias) = find_table(db, name, table_alias.as_ref().map(|alias| &alias.alias))?;
        let (input, given) = InsertInput::compile(
            db,
            table,
            find_columns(table, columns)?,
            source.as_deref(),
            text,
        )?;
        let source = FromItem::Table { table, alias };
        let returning = returning.as_deref().unwrap_or_default();
        Ok(Self {
            table,
            input,
            defaults: Defaults::new(table, &given)?,
            returning: TargetList::compile(returning, &source, &mut source.scope(text), text)?,
            row: table.row(),
        })
    }

    /// The target, and then the tables that a `SELECT` reads.
    pub fn planned_tables(&self) -> Vec<PlannedTable<'db>> {
        let mut tables = vec![PlannedTable::target(self.table, TableUse::Insert)];
        if let InsertInput::Select(_, select) = &self.input {
            tables.extend(select.planned_tables());
        }
        tables
    }

    pub fn difference(&self) -> Option<Difference> {
        let InsertInput::Select(_, select) = &self.input else { return None };
        select.difference()
    }

    pub fn run(
        &mut self,
        store: &mut dyn TableAccess,
        filler: &dyn DefaultFiller,
        env: &Env<'_>,
        sink: Sink<'_>,
    ) -> Result<u64> {
        let Self { table, input, defaults, returning, row } = self;
        let mut insert = |store: &mut dyn TableAccess, row: &mut Row| {
            filler.fill(defaults, table, row, env)?;
            store.insert(table, row)?;
            returning.returning(&Env { row: Some(row), ..*env }, sink).map(drop)
        };
        match input {
            InsertInput::Values(targets, rows) => {
                for cells in rows.iter() {
                    targets.assign(cells, row, env, filler)?;
                    insert(store, row)?;
                }
                Ok(rows.len() as u64)
            }
            InsertInput::Select(columns, select) => {
                let assign = |values: &[Value], row: &mut Row| {
                    values.iter().zip(&*columns).try_for_each(|(value, &to)| value.store(row, to))
                };
                let computed = select.run_without_tables(env, &mut |values| {
                    assign(values, row)?;
                    insert(store, row)
                });
                if let Some(count) = computed {
                    return count;
                }
                // A scan would see the statement's own inserts, so every row is read before the
                // first is inserted.
                let (mut rows, mut interrupts) = (RowBatch::default(), InterruptCheck::default());
                let count = select.run_in_general(store, env, &mut |values| {
                    assign(values, row).map(|()| rows.push(row))
                })?;
                let mut next = 0;
                while rows.copy_out(next, row) {
                    interrupts.count_row(env)?;
                    insert(store, row)?;
                    next += 1;
                }
                Ok(count)
            }
        }
    }
}

impl<'db> InsertInput<'db> {
    /// Compiles the `VALUES` or `SELECT` of an `INSERT`. Also returns the columns that it fills.
    fn compile(
        db: &'db Database,
        table: &'db Table,
        named: Vec<Column>,
        query: Option<&ast::Query>,
        text: &StatementText,
    ) -> Result<(Self, Vec<Column>)> {
        let Some(query) = query else {
            let columns = targets(table, named, 0)?;
            return Ok((
                Self::Values(TargetColumns::new(table, &columns), vec![Vec::new()]),
                columns,
            ));
        };
        if let (SetExpr::Values(values), tail) = QueryTail::split(query, text)? {
            let ast::Values { explicit_row, value_keyword, rows } = values;
            text.refuse(&[
                (!tail.is_empty(), "a clause after VALUES"),
                (*explicit_row || *value_keyword, "this form of VALUES"),
            ])?;
            let width = rows.first().map_or(0, |row| row.content.len());
            let columns = targets(table, named, width)?;
            let (mut targets, mut cells) = (TargetColumns::new(table, &columns), Vec::new());
            for row in rows {
                let compiled = if row.content.len() == width {
                    targets.compile(&row.content, &mut text.scope())
                } else {
                    Err(Error::refused("the rows of VALUES differ in length"))
                };
                cells.push(compiled.map_err(|e| e.at_line(parse::line(row.opening_token.0.span)))?);
            }
            return Ok((Self::Values(targets, cells), columns));
        }
        let select = Select::compile(db, query, text)?;
        let exprs = &select.results.output.exprs;
        let columns = targets(table, named, exprs.len())?;
        exprs
            .iter()
            .zip(&columns)
            .try_for_each(|(expr, &column)| expr.expect_assignable(column))?;
        Ok((Self::Select(columns.clone(), Box::new(select)), columns))
    }
}

/// The target columns for `count` values: the `named` columns, or else the table's first columns.
fn targets(table: &Table, mut named: Vec<Column>, count: usize) -> Result<Vec<Column>> {
    if named.is_empty() {
        named.extend(table.columns().take(count).map(|(_, column)| column));
    }
    if named.len() != count {
        let columns = named.len();
        return Err(Error::refused(format_args!(
            "INSERT has {count} values for {columns} columns"
        )));
    }
    Ok(named)
}
