//! Compiles a call of a function or an aggregate.

use sqlparser::ast::{self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::Scope;
use super::aggregate::{Aggregate, AggregateKind};
use super::function::Function;
use super::syntax::last_part;
use super::term::{ChoiceRule, Head, Term};
use crate::value::{Comparison, Value};
use crate::{Error, Result, parse};

impl Scope {
    #[inline(never)]
    pub(super) fn call(&mut self, call: &ast::Function, depth: usize) -> Result<Term> {
        let unknown = || Error::unsupported(format_args!("the function {}", call.name));
        let name = match &call.name.0[..] {
            [_] => last_part(&call.name),
            [schema, _]
                if schema.as_ident().is_some_and(|name| parse::name(name) == "pg_catalog") =>
            {
                last_part(&call.name)
            }
            _ => None,
        };
        let name = name.map(parse::name).ok_or_else(unknown)?;
        if let Some(clause) = unsupported_clause(call) {
            return Err(Error::unsupported(format_args!("{clause} in a call of {name}")));
        }
        let FunctionArguments::List(ast::FunctionArgumentList { args, .. }) = &call.args else {
            return match name.as_str() {
                "current_timestamp" => Term::call(Function::Now, Vec::new()),
                "localtimestamp" => Term::call(Function::LocalTimestamp, Vec::new()),
                _ => Err(unknown()),
            };
        };
        if let Some(fold) = AggregateKind::named(&name) {
            return self.aggregate(fold, &name, args, depth);
        }
        if name == "generate_series" {
            return self.series_call(args);
        }
        if let Some(function) = Function::named(&name) {
            self.varying += usize::from(function.is_volatile());
            self.volatile_calls += usize::from(function.is_volatile());
            return Term::call(function, self.arguments(args, depth)?);
        }
        let rule = match name.as_str() {
            "coalesce" => ChoiceRule::Coalesce,
            "greatest" => ChoiceRule::Extreme(Comparison::Greater),
            "least" => ChoiceRule::Extreme(Comparison::Less),
            "current_timestamp" | "localtimestamp" => {
                return Err(Error::unsupported(format_args!("{name} with a precision")));
            }
            _ => return Err(unknown()),
        };
        if args.is_empty() {
            return Err(Error::refused(format_args!("{name} needs an argument")));
        }
        let arguments = match rule {
            ChoiceRule::Coalesce => self.without_series(|scope| scope.arguments(args, depth)),
            _ => self.arguments(args, depth),
        };
        Term::choice(rule, arguments?)
    }

    fn arguments(&mut self, arguments: &[FunctionArg], depth: usize) -> Result<Vec<Term>> {
        let mut terms = Vec::with_capacity(arguments.len());
        for argument in arguments {
            terms.push(match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(source)) => {
                    self.operand(source, depth)?
                }
                FunctionArg::Unnamed(_) => return Err(Error::unsupported("* as this argument")),
                _ => return Err(Error::unsupported("a named argument")),
            });
        }
        Ok(terms)
    }

    #[inline(never)]
    fn aggregate(
        &mut self,
        fold: AggregateKind,
        name: &str,
        given: &[FunctionArg],
        depth: usize,
    ) -> Result<Term> {
        // Taking the list out of the scope lets the argument use columns, and makes a nested
        // aggregate an error.
        let Some(mut aggregates) = self.aggregates.take() else {
            return Err(Error::refused(format_args!("the aggregate {name} is not allowed here")));
        };
        let arguments = match (fold, given) {
            (AggregateKind::Count, [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]) => {
                vec![Term::constant(Value::int(1))]
            }
            _ => self.without_series(|scope| scope.arguments(given, depth))?,
        };
        let Ok([argument]) = <[Term; 1]>::try_from(arguments) else {
            return Err(Error::refused(format_args!("{name} takes one argument")));
        };
        let term = Term::new(Head::Aggregate(aggregates.len()), fold.result_type(argument.kind)?);
        aggregates.push(Aggregate { fold, argument });
        self.aggregates = Some(aggregates);
        self.varying += 1;
        Ok(term)
    }
}

fn unsupported_clause(call: &ast::Function) -> Option<&'static str> {
    let ast::Function {
        name: _,
        uses_odbc_syntax,
        parameters,
        args,
        within_group,
        filter,
        null_treatment,
        over,
    } = call;
    let list = if let FunctionArguments::List(list) = args { Some(list) } else { None };
    let duplicates = list.and_then(|list| list.duplicate_treatment);
    [
        (over.is_some(), "OVER"),
        (filter.is_some(), "FILTER"),
        (!within_group.is_empty(), "WITHIN GROUP"),
        (duplicates == Some(DuplicateTreatment::Distinct), "DISTINCT"),
        (list.is_some_and(|list| !list.clauses.is_empty()), "ORDER BY or another clause"),
        (matches!(args, FunctionArguments::Subquery(_)), "a subquery"),
        (null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
        (!matches!(parameters, FunctionArguments::None), "a second list of arguments"),
        (*uses_odbc_syntax, "ODBC's syntax"),
    ]
    .into_iter()
    .find_map(|(is_present, clause)| is_present.then_some(clause))
}
