//! What a statement reads or writes: a table, or a join of tables and series.

use std::ops::Range;

use latchlab_engine::{Column, Database, Table};
use sqlparser::ast::{
    self, BinaryOperator, JoinConstraint, JoinOperator, TableFactor, TableInheritance,
};

use super::text::StatementText;
use crate::error::{Error, Result};
use crate::expr::{Scope, Series};
use crate::parse;

/// The most items in one `FROM`. Each item's loop takes some of the client's stack.
const MOST_ITEMS: usize = 256;

/// A source of rows, with the names by which expressions know it.
pub(super) enum FromItem<'db> {
    Table {
        table: &'db Table,
        alias: String,
    },
    /// Anything but one table. Without `FROM`, the list is empty.
    Join(Box<JoinList<'db>>),
}

/// The items of `FROM` in their written order, which is also their order in the scope.
pub(super) struct JoinList<'db> {
    pub items: Vec<JoinItem<'db>>,
    scope: Scope,
    /// The alias and the name of each column that `*` stands for.
    star: Vec<(String, String)>,
}

pub(super) struct JoinItem<'db> {
    pub relation: Relation<'db>,
    alias: String,
    /// Whether the item is the right side of a left join.
    pub is_nullable: bool,
    /// The condition of `ON`, or the equalities of `USING`.
    pub on: Vec<ast::Expr>,
    /// The items that `on` may name.
    pub visible: Range<usize>,
    /// The items and columns that the arguments of a series read.
    pub lateral: Vec<(usize, Option<Column>)>,
}

pub(super) enum Relation<'db> {
    Table(&'db Table),
    Series(Series),
}

impl<'db> FromItem<'db> {
    pub fn compile(
        db: &'db Database,
        from: &[ast::TableWithJoins],
        text: &StatementText,
    ) -> Result<Self> {
        let mut list = JoinList { items: Vec::new(), scope: text.scope(), star: Vec::new() };
        from.iter().try_for_each(|tree| list.add_tree(db, tree, text))?;
        Ok(match &list.items[..] {
            [JoinItem { relation: Relation::Table(table), alias, .. }] => {
                Self::Table { table, alias: alias.clone() }
            }
            _ => Self::Join(Box::new(list)),
        })
    }

    /// The table at a position in the scope, unless that item is a series.
    pub fn table(&self, item: usize) -> Option<&'db Table> {
        match self {
            Self::Table { table, .. } => Some(table),
            Self::Join(list) => match list.items.get(item)?.relation {
                Relation::Table(table) => Some(table),
                Relation::Series(_) => None,
            },
        }
    }

    /// The alias and the name of each column that `*` stands for.
    pub fn star(&self) -> Vec<(String, String)> {
        match self {
            Self::Table { table, alias } => {
                table.columns().map(|(name, _)| (alias.clone(), name.into())).collect()
            }
            Self::Join(list) => list.star.clone(),
        }
    }

    pub fn scope(&self, text: &StatementText) -> Scope {
        match self {
            Self::Table { table, alias } => {
                let mut scope = text.scope();
                scope.table(table, alias);
                scope
            }
            Self::Join(list) => list.scope(),
        }
    }
}

impl<'db> JoinList<'db> {
    pub fn scope(&self) -> Scope {
        self.scope.without_uses()
    }

    /// Adds what stands between two commas of `FROM`.
    ///
    /// Follows `transformFromClauseItem` in `parser/parse_clause.c`.
    #[doc(alias = "transformFromClauseItem")]
    fn add_tree(
        &mut self,
        db: &'db Database,
        ast::TableWithJoins { relation, joins }: &ast::TableWithJoins,
        text: &StatementText,
    ) -> Result<()> {
        let (first_item, first_column) = (self.items.len(), self.star.len());
        match relation {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                self.add_tree(db, table_with_joins, text)?;
            }
            _ => {
                let item = self.name_item(db, relation, text)?;
                self.items.push(item);
            }
        }
        for ast::Join { relation, global, join_operator } in joins {
            use JoinOperator as J;
            let (is_nullable, constraint) = match join_operator {
                J::Join(on) | J::Inner(on) | J::CrossJoin(on) if !global => (false, on),
                J::Left(on) | J::LeftOuter(on) if !global => (true, on),
                J::Right(_) | J::RightOuter(_) => return Err(text.unsupported("RIGHT JOIN")),
                J::FullOuter(_) => return Err(text.unsupported("FULL JOIN")),
                _ => return Err(text.unsupported("this kind of JOIN")),
            };
            let left_columns = first_column..self.star.len();
            let item = self.name_item(db, relation, text)?;
            let on = match (constraint, matches!(join_operator, J::CrossJoin(_))) {
                (JoinConstraint::None, true) => Vec::new(),
                (JoinConstraint::On(on), false) => vec![parse::copy(on)],
                (JoinConstraint::Using(names), false) => self.merge(names, left_columns)?,
                (JoinConstraint::Natural, _) => return Err(text.unsupported("NATURAL JOIN")),
                (JoinConstraint::UsingAlias(..), _) => {
                    return Err(text.unsupported("an alias for USING"));
                }
                _ => return Err(Error::refused("JOIN needs ON or USING, and CROSS JOIN neither")),
            };
            let visible = first_item..self.items.len() + 1;
            self.items.push(JoinItem { is_nullable, on, visible, ..item });
        }
        Ok(())
    }

    /// Merges the `USING` columns of the newest item into the columns at `left` in `star`, and moves
    /// those to the front. Returns the equalities that join the two sides.
    fn merge(&mut self, names: &[ast::ObjectName], left: Range<usize>) -> Result<Vec<ast::Expr>> {
        let mut equalities = Vec::new();
        for (front, written) in (left.start..).zip(names) {
            let refused = |message| Error::refused(message).at_line(parse::line_of_name(written));
            let [ast::ObjectNamePart::Identifier(ident)] = &written.0[..] else {
                return Err(refused(format!("name the column {written} without its table")));
            };
            let name = parse::name(ident);
            let only = |side: Range<usize>| {
                let mut found = side.filter(|&at| self.star[at].1 == name);
                found.next().filter(|_| found.next().is_none()).ok_or_else(|| {
                    refused(format!("each side of USING needs exactly one column \"{name}\""))
                })
            };
            let (kept, merged) = (only(left.clone())?, only(left.end..self.star.len())?);
            let operand = |(alias, name): &(String, String)| {
                let ident = |name| ast::Ident::with_quote_and_span('"', ident.span, name);
                Box::new(ast::Expr::CompoundIdentifier(vec![ident(alias), ident(name)]))
            };
            equalities.push(ast::Expr::BinaryOp {
                left: operand(&self.star[kept]),
                op: BinaryOperator::Eq,
                right: operand(&self.star.remove(merged)),
            });
            self.star[front..=kept].rotate_right(1);
            self.scope.merge(&name);
        }
        Ok(equalities)
    }

    /// Compiles a table or a series, and adds its names to the scope and to `star`.
    fn name_item(
        &mut self,
        db: &'db Database,
        relation: &TableFactor,
        text: &StatementText,
    ) -> Result<JoinItem<'db>> {
        text.refuse(&[
            (matches!(relation, TableFactor::NestedJoin { .. }), "a JOIN in brackets here"),
            (matches!(relation, TableFactor::Derived { .. }), "a subquery in FROM"),
            (self.items.len() == MOST_ITEMS, &format!("a join of more than {MOST_ITEMS} tables")),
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
        let at_name = |error: Error| error.at_line(parse::line_of_name(name));
        let mut earlier = self.scope();
        let (relation, alias) = if let Some(args) = args {
            let (series, alias, column) =
                series(name, args, alias, columns, &mut earlier).map_err(at_name)?;
            self.scope.join_series(&series, &alias, &column);
            (Relation::Series(series), alias)
        } else {
            let (table, alias) = find_table(db, name, alias)?;
            let is_only = matches!(inheritance, Some(TableInheritance::Only { .. }));
            text.refuse(&[
                (!columns.is_empty(), "an alias for a table's column"),
                (is_only && !table.partitions().is_empty(), "ONLY on a partitioned table"),
            ])?;
            self.scope.join_table(table, &alias);
            (Relation::Table(table), alias)
        };
        if self.items.iter().any(|item| item.alias == alias) {
            let message = format!("table name \"{alias}\" is specified more than once");
            return Err(at_name(Error::refused(message)));
        }
        let names = self.scope.column_names(&alias).into_iter().flatten();
        self.star.extend(names.map(|name| (alias.clone(), name)));
        let lateral = earlier.joined_used;
        Ok(JoinItem { relation, alias, is_nullable: false, on: Vec::new(), visible: 0..0, lateral })
    }
}

/// Compiles a function in `FROM`. Also returns its alias and the name of its column.
fn series(
    function: &ast::ObjectName,
    ast::TableFunctionArgs { args, settings }: &ast::TableFunctionArgs,
    alias: Option<&ast::Ident>,
    columns: &[ast::TableAliasColumnDef],
    scope: &mut Scope,
) -> Result<(Series, String, String)> {
    let name = function.to_string().to_ascii_lowercase();
    if name.strip_prefix("pg_catalog.").unwrap_or(&name) != "generate_series" || settings.is_some()
    {
        return Err(Error::unsupported(format_args!("the function {name} in FROM")));
    }
    let alias = alias.map_or_else(|| "generate_series".into(), parse::name);
    let column = match columns {
        [] => alias.clone(),
        [ast::TableAliasColumnDef { name, data_type: None }] => parse::name(name),
        _ => return Err(Error::refused("generate_series has one column, of its own type")),
    };
    Ok((Series::compile(args, scope)?, alias, column))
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
