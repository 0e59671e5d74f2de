//! The names that a statement's expressions may use, and what they did use.

use std::ops::Range;
use std::rc::Rc;

use latchlab_engine::{Column, Table, unknown_name};
use sqlparser::ast::Ident;

use super::aggregate::Aggregate;
use super::series::Series;
use super::subquery::SubqueryList;
use super::term::{Head, Term};
use crate::{Error, Result, parse};

/// A table or a series in `FROM`, like PostgreSQL's `ParseNamespaceItem`.
#[derive(Clone, Debug)]
struct NamespaceItem {
    alias: String,
    /// Whether the alias is a table's name in the catalog, which may be given with or without its
    /// schema.
    is_table_name: bool,
    names: Vec<(String, Term)>,
    /// The columns that `USING` has merged into an earlier item's. They need a qualifier.
    merged: Vec<String>,
}

/// The names that expressions are compiled against. A new scope has no columns, and allows no
/// aggregates.
#[derive(Debug, Default)]
pub struct Scope {
    items: Rc<Vec<NamespaceItem>>,
    /// The positions of the items that may be named. `ON` sees only the items of its own join.
    pub(crate) visible: Range<usize>,
    /// The table whose row is [`Env::row`](super::Env::row). The other items' rows are in
    /// [`Env::joined`](super::Env::joined), and stay the same during this table's scan.
    pub(crate) scanned: Option<usize>,
    /// The columns read from the scanned table.
    columns_used: Vec<Column>,
    /// The other items read, each with the column if it is a table.
    pub(crate) joined_used: Vec<(usize, Option<Column>)>,
    /// Counts the references to other items than the scanned table.
    pub(super) outer_columns: usize,
    /// The calls of `generate_series` found so far, or `None` where they are not allowed.
    pub(super) series: Option<Vec<Series>>,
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
    /// Counts the calls of volatile functions.
    pub(super) volatile_calls: usize,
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
        let (items, visible) = (self.items.clone(), self.visible.clone());
        Self {
            items,
            visible,
            scanned: self.scanned,
            subqueries: self.subqueries.clone(),
            ..Self::new()
        }
    }

    /// Makes `table` the scanned table, under `alias`, which may be the table's own name.
    pub fn table(&mut self, table: &Table, alias: &str) {
        self.scanned = Some(self.items.len());
        self.join_table(table, alias);
    }

    /// Adds a table of a join.
    pub(crate) fn join_table(&mut self, table: &Table, alias: &str) {
        let item = self.items.len();
        let term = |column: Column| Term::new(Head::Joined(item, column), column.kind().into());
        let names = table.columns().map(|(name, column)| (name.into(), term(column))).collect();
        self.add(alias, alias == table.name(), names);
    }

    /// Adds the one column of a `generate_series` in `FROM`.
    pub(crate) fn join_series(&mut self, series: &Series, alias: &str, column: &str) {
        let term = Term::new(Head::Series(self.items.len(), 0), series.kind);
        self.add(alias, false, vec![(column.into(), term)]);
    }

    fn add(&mut self, alias: &str, is_table_name: bool, names: Vec<(String, Term)>) {
        let item = NamespaceItem { alias: alias.into(), is_table_name, names, merged: Vec::new() };
        Rc::make_mut(&mut self.items).push(item);
        self.visible = 0..self.items.len();
    }

    /// Makes the bare name `column` stand for an earlier item's column rather than the last item's.
    pub(crate) fn merge(&mut self, column: &str) {
        if let Some(last) = Rc::make_mut(&mut self.items).last_mut() {
            last.merged.push(column.into());
        }
    }

    /// The alias of the item that `name` stands for, which may be a table's name without its schema.
    fn alias_for<'a>(&'a self, name: &'a str) -> &'a str {
        let aliases = || self.items.iter().map(|item| item.alias.as_str());
        let mut found = aliases().filter(|alias| parse::split_name(alias).1 == name);
        found.next().filter(|_| found.next().is_none()).unwrap_or(name)
    }

    /// The names of the columns of the item called `alias`, if there is such an item.
    pub(crate) fn column_names(&self, alias: &str) -> Option<Vec<String>> {
        let alias = self.alias_for(alias);
        let item = self.items.iter().find(|item| item.alias == alias)?;
        Some(item.names.iter().map(|(name, _)| name.clone()).collect())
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

    /// Finds the one visible column that a name stands for.
    ///
    /// Follows `colNameToVar` in `parser/parse_relation.c`.
    #[doc(alias = "colNameToVar")]
    fn find(&self, qualifiers: &[String], name: &str) -> Result<&Term> {
        let alias = qualifiers.first().map(|table| self.alias_for(table));
        let items = self.items[self.visible.clone()].iter().filter(|item| match qualifiers {
            [] => !item.merged.iter().any(|merged| merged == name),
            [_] => alias == Some(&item.alias),
            [schema, table] => {
                item.is_table_name && parse::split_name(&item.alias) == (schema, table)
            }
            _ => false,
        });
        let names = items.clone().flat_map(|item| &item.names);
        let mut found = names.clone().filter(|(known, _)| known == name);
        Err(Error::refused(match (found.next(), found.next()) {
            (Some((_, term)), None) => return Ok(term),
            (Some(_), Some(_)) => format!("column reference \"{name}\" is ambiguous"),
            _ if items.count() > 0 => {
                unknown_name("column", name, names.map(|(known, _)| known.as_str())).to_string()
            }
            _ if qualifiers.is_empty() => format!("there is no column \"{name}\" here"),
            _ => format!("the statement has no table \"{}\" here", qualifiers.join(".")),
        }))
    }

    pub(super) fn resolve(&mut self, qualifiers: &[Ident], column: &Ident) -> Result<Term> {
        let qualifiers: Vec<_> = qualifiers.iter().map(parse::name).collect();
        let mut term = self.find(&qualifiers, &parse::name(column))?.clone();
        match term.head {
            Head::Joined(item, column) if self.scanned == Some(item) => {
                term = Term::column(column);
                if !self.columns_used.contains(&column) {
                    self.columns_used.push(column);
                }
                self.varying += 1;
            }
            Head::Joined(item, column) => self.use_joined(item, Some(column)),
            Head::Series(item, _) => self.use_joined(item, None),
            _ => {}
        }
        if self.aggregates.is_some() {
            self.bare_column.get_or_insert_with(|| column.clone());
        }
        Ok(term)
    }

    fn use_joined(&mut self, item: usize, column: Option<Column>) {
        self.joined_used.push((item, column));
        self.outer_columns += 1;
        self.varying += usize::from(self.scanned.is_none());
    }
}
