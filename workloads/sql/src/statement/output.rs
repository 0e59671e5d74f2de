//! A select list, or what follows `RETURNING`.

use std::ops::ControlFlow;

use sqlparser::ast::{self, SelectItem, SelectItemQualifiedWildcardKind};

use super::Sink;
use super::from::FromItem;
use super::text::StatementText;
use crate::error::{Error, Result};
use crate::expr::{Env, Expr, Scope, output_name};
use crate::parse;
use crate::value::Value;

#[derive(Clone, Default)]
pub(super) struct TargetList {
    pub names: Vec<String>,
    pub exprs: Vec<Expr>,
    /// The value of each expression for the current row.
    values: Vec<Value>,
}

impl TargetList {
    pub fn compile(
        items: &[SelectItem],
        source: &FromItem<'_>,
        scope: &mut Scope,
        text: &StatementText,
    ) -> Result<Self> {
        let mut output = Self::default();
        let mut add = |name: String, expr: &ast::Expr| {
            output.names.push(name);
            Expr::compile(expr, scope).map(|expr| output.exprs.push(expr))
        };
        for item in items {
            match item {
                SelectItem::UnnamedExpr(expr) => add(output_name(expr), expr)?,
                SelectItem::ExprWithAlias { expr, alias } if alias.quote_style != Some('\'') => {
                    add(parse::name(alias), expr)?;
                }
                SelectItem::Wildcard(options) => {
                    for (alias, name) in expand(None, options, source, text)? {
                        add(name.clone(), &reference(alias, name))?;
                    }
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) => {
                    for (alias, name) in expand(Some(table), options, source, text)? {
                        add(name.clone(), &reference(alias, name))?;
                    }
                }
                SelectItem::ExprWithAlias { .. }
                | SelectItem::ExprWithAliases { .. }
                | SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::Expr(_), _) => {
                    return Err(Error::unsupported(format_args!("the output column {item}")));
                }
            }
        }
        output.values.resize(output.exprs.len(), Value::Null);
        Ok(output)
    }

    #[inline(always)]
    pub fn emit(&mut self, env: &Env<'_>, sink: Sink<'_>) -> Result<()> {
        for (expr, value) in self.exprs.iter().zip(&mut self.values) {
            expr.eval_into(env, value)?;
        }
        sink(&self.values)
    }

    /// Emits the row for `RETURNING`. A statement without that clause emits nothing.
    #[inline]
    pub fn returning(&mut self, env: &Env<'_>, sink: Sink<'_>) -> Result<ControlFlow<()>> {
        if !self.exprs.is_empty() {
            self.emit(env, sink)?;
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// The alias and the name of each column that `*` or `table.*` stands for.
fn expand(
    table: Option<&ast::ObjectName>,
    options: &ast::WildcardAdditionalOptions,
    source: &FromItem<'_>,
    text: &StatementText,
) -> Result<Vec<(String, String)>> {
    let ast::WildcardAdditionalOptions {
        wildcard_token,
        opt_ilike,
        opt_exclude,
        opt_except,
        opt_replace,
        opt_rename,
        opt_alias,
    } = options;
    text.refuse(&[
        (opt_ilike.is_some(), "ILIKE after *"),
        (opt_exclude.is_some(), "EXCLUDE after *"),
        (opt_except.is_some(), "EXCEPT after *"),
        (opt_replace.is_some(), "REPLACE after *"),
        (opt_rename.is_some(), "RENAME after *"),
        (opt_alias.is_some(), "an alias for *"),
    ])?;
    match table {
        Some(table) => columns_of(table, source, text),
        None => Some(source.star()).filter(|star| !star.is_empty()).ok_or_else(|| {
            Error::refused("* needs a table").at_line(parse::line(wildcard_token.0.span))
        }),
    }
}

pub(super) fn expect_alias(
    table: &ast::ObjectName,
    source: &FromItem<'_>,
    text: &StatementText,
) -> Result<()> {
    columns_of(table, source, text).map(drop)
}

fn columns_of(
    table: &ast::ObjectName,
    source: &FromItem<'_>,
    text: &StatementText,
) -> Result<Vec<(String, String)>> {
    let alias = parse::table_name(table)?;
    let names = source.scope(text).column_names(&alias).ok_or_else(|| {
        Error::refused(format_args!("the statement has no table called {table}"))
            .at_line(parse::line_of_name(table))
    })?;
    Ok(names.into_iter().map(|name| (alias.clone(), name)).collect())
}

/// Builds a reference to a column. Compiling the reference marks the column as used in the scope.
fn reference(alias: String, column: String) -> ast::Expr {
    ast::Expr::CompoundIdentifier([alias, column].map(|it| ast::Ident::with_quote('"', it)).into())
}
