//! The names that a statement's expressions may use, and what they did use.

use std::rc::Rc;

use latchlab_engine::{Column, Table, unknown_name};
use sqlparser::ast::Ident;

use super::aggregate::Aggregate;
use super::subquery::SubqueryList;
use super::term::{Head, Term};
use crate::value::Type;
use crate::{Error, Result, parse};

/// The names that expressions are compiled against. A new scope has no columns, and allows no
/// aggregates.
#[derive(Debug, Default)]
pub struct Scope {
    alias: String,
    /// Whether the alias is a table's own name, which `public.` may precede.
    is_table_name: bool,
    names: Vec<(String, Term)>,
    columns_used: Vec<Column>,
    /// The aggregate calls found so far, or `None` where aggregates are not allowed.
    pub(super) aggregates: Option<Vec<Aggregate>>,
    /// The first column used outside an aggregate since aggregates were allowed.
    bare_column: Option<Ident>,
    /// Counts the operands that may change from row to row.
    pub(super) varying: usize,
    /// Counts the parameters.
    pub(super) parameters: usize,
    /// The query's subqueries, or `None` where subqueries are not allowed.
    pub(super) subqueries: Option<Rc<SubqueryList>>,
    /// Counts the subqueries.
    pub(super) subquery_uses: usize,
}

impl Scope {
    /// Creates a scope with no columns.
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates a scope with no columns, in which subqueries are allowed.
    pub(crate) fn with_subqueries(list: &Rc<SubqueryList>) -> Self {
        Self { subqueries: Some(list.clone()), ..Self::new() }
    }

    /// The same names, with no record of what has been used.
    pub fn without_uses(&self) -> Self {
        let Self { alias, is_table_name, names, .. } = self;
        Self {
            alias: alias.clone(),
            is_table_name: *is_table_name,
            names: names.clone(),
            subqueries: self.subqueries.clone(),
            ..Self::new()
        }
    }

    /// Makes the columns of `table` visible under `alias`, which may be the table's own name.
    pub fn table(&mut self, table: &Table, alias: &str) {
        (self.alias, self.is_table_name) = (alias.into(), alias == table.name());
        self.names =
            table.columns().map(|(name, column)| (name.into(), Term::column(column))).collect();
    }

    /// Makes the one column of a `generate_series` visible.
    pub fn series(&mut self, alias: &str, column: &str) {
        (self.alias, self.is_table_name) = (alias.into(), false);
        self.names = vec![(column.into(), Term::new(Head::Series, Type::AnyNumber))];
    }

    /// Allows aggregate calls until the next [`take_aggregates`](Self::take_aggregates).
    pub fn allow_aggregates(&mut self) {
        self.aggregates.get_or_insert_default();
    }

    /// The columns read by the expressions compiled so far, without duplicates.
    pub fn columns_used(&self) -> &[Column] {
        &self.columns_used
    }

    /// Returns the aggregate calls. If there are any, refuses a column used outside an aggregate.
    pub fn take_aggregates(&mut self) -> Result<Vec<Aggregate>> {
        let aggregates = self.aggregates.take().unwrap_or_default();
        match self.bare_column.take() {
            Some(name) if !aggregates.is_empty() => {
                let message = format!("column \"{}\" must be used in an aggregate", name.value);
                Err(Error::refused(message).at_line(parse::line(name.span)))
            }
            _ => Ok(aggregates),
        }
    }

    pub(super) fn resolve(&mut self, qualifiers: &[Ident], column: &Ident) -> Result<Term> {
        let qualifiers: Vec<_> = qualifiers.iter().map(parse::name).collect();
        let is_known = match &qualifiers[..] {
            [] => true,
            [table] => *table == self.alias,
            [schema, table] => self.is_table_name && schema == "public" && *table == self.alias,
            _ => false,
        };
        if !is_known {
            let table = qualifiers.join(".");
            return Err(Error::refused(format_args!("the statement has no table \"{table}\"")));
        }
        let name = parse::name(column);
        let Some((_, term)) = self.names.iter().find(|(known, _)| *known == name) else {
            if self.names.is_empty() {
                return Err(Error::refused(format_args!("there is no column \"{name}\" here")));
            }
            let known = self.names.iter().map(|(known, _)| known.as_str());
            return Err(Error::refused(unknown_name("column", &name, known)));
        };
        if let Head::Column(column) = term.head
            && !self.columns_used.contains(&column)
        {
            self.columns_used.push(column);
        }
        if self.aggregates.is_some() {
            self.bare_column.get_or_insert_with(|| column.clone());
        }
        self.varying += 1;
        Ok(term.clone())
    }
}
