//! Line numbers and names of parsed expressions. These functions use loops, because sqlparser's
//! `Spanned` and `Display` recurse and could overflow the stack.

use sqlparser::ast::{self, Expr as E, Ident, ObjectName, SelectItem, SetExpr};

use crate::value::CastTarget;
use crate::{Error, parse};

pub(super) fn last_part(name: &ObjectName) -> Option<&Ident> {
    name.0.last()?.as_ident()
}

/// The first operand of `source`, if `source` is an operation that compiles to a step.
pub(super) fn first_operand(source: &E) -> Option<&E> {
    match source {
        E::BinaryOp { left: operand, .. }
        | E::IsNull(operand)
        | E::IsNotNull(operand)
        | E::IsTrue(operand)
        | E::IsNotTrue(operand)
        | E::IsFalse(operand)
        | E::IsNotFalse(operand)
        | E::IsUnknown(operand)
        | E::IsNotUnknown(operand)
        | E::IsDistinctFrom(operand, _)
        | E::IsNotDistinctFrom(operand, _)
        | E::Between { expr: operand, .. }
        | E::In { expr: operand, .. }
        | E::Cast { expr: operand, .. } => Some(operand),
        _ => None,
    }
}

/// The `SELECT` that is the body of `query`, within any brackets.
pub(super) fn select_of(mut query: &ast::Query) -> Option<&ast::Select> {
    loop {
        match &*query.body {
            SetExpr::Select(select) => return Some(select),
            SetExpr::Query(inner) => query = inner,
            _ => return None,
        }
    }
}

/// The line of the expression's first token whose position is known, or 0.
pub(super) fn line(mut source: &E) -> u32 {
    loop {
        let span = match source {
            E::Identifier(name) => Some(name.span),
            E::CompoundIdentifier(names) => names.first().map(|name| name.span),
            E::Value(value) | E::TypedString(ast::TypedString { value, .. }) => Some(value.span),
            E::Function(call) => last_part(&call.name).map(|name| name.span),
            E::Case { case_token, .. } => Some(case_token.0.span),
            E::Subquery(query) | E::Exists { subquery: query, .. } => {
                select_of(query).map(|select| select.select_token.0.span)
            }
            _ => None,
        };
        source = match (span, first_operand(source).or(describe(source).1)) {
            (None, Some(operand)) => operand,
            _ => return span.map_or(0, parse::line),
        };
    }
}

/// The line to report for an operation: that of its second operand, if it has one.
pub(super) fn step_line(source: &E) -> u32 {
    line(if let E::BinaryOp { right, .. } = source { right } else { source })
}

#[cold]
pub(super) fn unsupported(source: &E) -> Error {
    Error::unsupported(describe(source).0)
}

/// The name of a construct for error messages, and an operand whose position locates it.
fn describe(source: &E) -> (&'static str, Option<&E>) {
    let (name, operand) = match source {
        E::Exists { .. } => return ("EXISTS with a subquery", None),
        E::Tuple(items) => return ("a row constructor", items.first()),
        E::Array(array) => return ("an array", array.elem.first()),
        E::Wildcard(_) | E::QualifiedWildcard(..) => return ("* in an expression", None),
        E::Nested(expr) | E::UnaryOp { expr, .. } => ("this operator", expr),
        E::Like { expr, .. } => ("LIKE", expr),
        E::ILike { expr, .. } => ("ILIKE", expr),
        E::SimilarTo { expr, .. } => ("SIMILAR TO", expr),
        E::AnyOp { left, .. } => ("ANY", left),
        E::AllOp { left, .. } => ("ALL", left),
        E::AtTimeZone { timestamp, .. } => ("AT TIME ZONE", timestamp),
        E::Extract { expr, .. } => ("EXTRACT", expr),
        E::Position { expr, .. } => ("POSITION", expr),
        E::Substring { expr, .. } => ("SUBSTRING", expr),
        E::Trim { expr, .. } => ("TRIM", expr),
        E::Overlay { expr, .. } => ("OVERLAY", expr),
        E::Convert { expr, .. } => ("CONVERT", expr),
        E::Collate { expr, .. } => ("COLLATE", expr),
        E::Ceil { expr, .. } => ("this form of CEIL", expr),
        E::Floor { expr, .. } => ("this form of FLOOR", expr),
        E::IsJson { expr, .. } => ("IS JSON", expr),
        E::IsNormalized { expr, .. } => ("IS NORMALIZED", expr),
        E::Interval(interval) => ("INTERVAL", &interval.value),
        E::CompoundFieldAccess { root, .. } => ("a subscript or a field", root),
        _ => return ("this kind of expression", None),
    };
    (name, Some(operand))
}

/// The name that PostgreSQL gives an output column that has no alias.
///
/// Follows `FigureColname` in `parser/parse_target.c`.
#[doc(alias = "FigureColname")]
pub fn output_name(mut source: &E) -> String {
    // A cast or a `CASE` gives its own name only if nothing within it has one.
    let mut fallback = None;
    let type_name =
        |declared| CastTarget::new(declared).ok().map(|target| target.kind.catalog_name());
    let name = loop {
        source = match source {
            E::Identifier(name) => break Some(name),
            E::CompoundIdentifier(names) => break names.last(),
            E::Function(call) => break last_part(&call.name),
            E::Ceil { .. } => return "ceil".into(),
            E::Floor { .. } => return "floor".into(),
            E::Nested(inner) => inner,
            E::Subquery(query) => {
                fallback = None;
                match select_of(query).and_then(|select| select.projection.first()) {
                    Some(SelectItem::UnnamedExpr(column)) => column,
                    Some(SelectItem::ExprWithAlias { alias, .. }) => break Some(alias),
                    _ => break None,
                }
            }
            E::Cast { expr, data_type, .. } => {
                fallback = fallback.or_else(|| type_name(data_type));
                expr
            }
            E::TypedString(literal) => {
                fallback = fallback.or_else(|| type_name(&literal.data_type));
                break None;
            }
            E::Case { else_result, .. } => {
                fallback = fallback.or(Some("case"));
                let Some(otherwise) = else_result else { break None };
                otherwise
            }
            _ => break None,
        };
    };
    name.map_or_else(|| fallback.unwrap_or("?column?").into(), parse::name)
}
