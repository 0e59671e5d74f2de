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
                    for name in expand(None, options, source, text)? {
                        add(name.into(), &reference(name))?;
                    }
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) => {
                    for name in expand(Some(table), options, source, text)? {
                        add(name.into(), &reference(name))?;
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

/// The columns that `*` or `table.*` stands for.
fn expand<'a>(
    table: Option<&ast::ObjectName>,
    options: &ast::WildcardAdditionalOptions,
    source: &'a FromItem<'_>,
    text: &StatementText,
) -> Result<Vec<&'a str>> {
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
        Some(table) => expect_alias(table, source)?,
        None if source.alias().is_none() => {
            return Err(
                Error::refused("* needs a table").at_line(parse::line(wildcard_token.0.span))
            );
        }
        None => {}
    }
    Ok(source.column_names())
}

pub(super) fn expect_alias(table: &ast::ObjectName, source: &FromItem<'_>) -> Result<()> {
    if source.alias() == Some(&parse::table_name(table)?) {
        return Ok(());
    }
    Err(Error::refused(format_args!("the statement has no table called {table}"))
        .at_line(parse::line_of_name(table)))
}

/// Builds a reference to a column. Compiling the reference marks the column as used in the scope.
fn reference(column: &str) -> ast::Expr {
    ast::Expr::Identifier(ast::Ident::with_quote('"', column))
}
