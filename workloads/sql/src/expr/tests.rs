//! The expected values are what PostgreSQL 15 answers.

use std::time::Duration;

use latchlab_engine::{Capacity, ColumnType, Database, Settings, TableSpec};
use sqlparser::ast;
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;

use super::{Env, Expr, Host, Scope, output_name};
use crate::{Fault, Result, Value};

struct FixedHost;

impl Host for FixedHost {
    fn now(&self) -> i64 {
        1_700_000_000_000_000
    }

    fn random(&self) -> f64 {
        0.25
    }

    fn sleep(&self, _: Duration) -> Result<()> {
        Ok(())
    }

    fn transaction_id(&self) -> Result<i64> {
        Ok(3)
    }
}

fn env() -> Env<'static> {
    Env { params: &[], row: None, joined: None, aggregates: &[], host: &FixedHost }
}

/// Parses without the limits of the `parse` module, which would hide the compiler's limits.
fn tree(text: &str) -> ast::Expr {
    let parser = Parser::new(&PostgreSqlDialect {}).with_recursion_limit(1000);
    parser.try_with_sql(text).unwrap().parse_expr().unwrap()
}

fn answer(text: &str) -> String {
    let params = ["5", "3000000000", "1.50"].map(|number| Value::number(number).unwrap());
    let params = [&params[..], &[Value::unknown("7")]].concat();
    let expr = Expr::compile(&tree(text), &mut Scope::new());
    match expr.and_then(|expr| expr.eval(&Env { params: &params, ..env() })) {
        Ok(Value::Null) => "NULL".into(),
        Ok(value) => value.to_string(),
        Err(_) => "ERROR".into(),
    }
}

#[test]
fn expressions_give_postgresqls_answers() {
    for line in include_str!("answers.txt").lines() {
        let (text, expected) = line.split_once(" => ").unwrap();
        assert_eq!(format!("[{}]", answer(text)), expected, "{text}");
    }
}

#[test]
fn aggregates_over_columns_give_postgresqls_answers_and_names() -> Result<()> {
    let settings = Settings::preset("tuned")?;
    let mut db = Database::temporary(&std::env::temp_dir(), &settings, &Capacity::new(1))?;
    let spec = TableSpec::new("t").column("n", ColumnType::Int).column("big", ColumnType::BigInt);
    db.admin().create_table(&spec.column("c", ColumnType::Char(3)))?;
    let table = db.table("t")?;
    let mut rows = Vec::new();
    for values in [
        [Value::int(i32::MAX.into()), Value::int(i64::MAX), Value::unknown("b")],
        [Value::Null, Value::int(i64::MAX), Value::unknown("a")],
        [Value::unknown("3"), Value::Null, Value::Null],
    ] {
        let mut row = table.row();
        for (value, (_, column)) in values.iter().zip(table.columns()) {
            value.store(&mut row, column)?;
        }
        rows.push(row);
    }
    let compile = |text: &str, alias: &str| {
        let mut scope = Scope::new();
        scope.table(table, alias);
        scope.allow_aggregates();
        Result::<_>::Ok((Expr::compile(&tree(text), &mut scope)?, scope.take_aggregates()?))
    };
    for (text, name, expected) in [
        ("count(*) - count(t.n)", "?column?", "1"),
        ("sum(N)", "sum", "2147483650"),
        ("sum(public.t.n) / 4", "?column?", "536870912"),
        ("sum(big) / 4", "?column?", "4611686018427387904"),
        ("min(c)", "min", "a  "),
        ("max(c) || '!'", "?column?", "b!"),
        ("sum(n + NULL)::text", "sum", ""),
        ("(1)::int8", "int8", "1"),
        ("CASE WHEN true THEN 1 END", "case", "1"),
        ("(min(n))", "min", "3"),
    ] {
        let (expr, aggregates) = compile(text, "t")?;
        let mut results = Vec::new();
        for aggregate in &aggregates {
            let mut accumulator = aggregate.start();
            for row in &rows {
                accumulator.add(aggregate, &Env { row: Some(row), ..env() })?;
            }
            results.push(accumulator.finish());
        }
        let value = expr.eval(&Env { aggregates: &results, ..env() })?;
        assert_eq!((&*output_name(&tree(text)), &*value.to_string()), (name, expected), "{text}");
    }
    assert!(compile("a.n", "a").is_ok());
    for text in ["t.n", "public.a.n", "\"N\"", "n + sum(n)", "sum(max(n))", "sum(c)"] {
        assert_eq!(compile(text, "a").unwrap_err().fault(), Fault::Refused, "{text}");
    }
    Ok(())
}

#[test]
fn a_refusal_names_the_construct_and_its_line() {
    for (text, construct) in [
        ("(SELECT 1)", "subquery"),
        ("1 IN (SELECT 1)", "subquery"),
        ("count(DISTINCT 1)", "DISTINCT"),
        ("count(*) FILTER (WHERE true)", "FILTER"),
        ("count(*) OVER ()", "OVER"),
        ("count(*)", "not allowed here"),
        ("nextval('s')", "nextval"),
        ("missing", "\"missing\""),
        ("'a' LIKE 'b'", "LIKE"),
        ("1::money", "money"),
        ("1 + true", "integer + boolean"),
        ("1 = 'x'", "invalid input syntax for type integer"),
        ("$1 + 1", "must be of type boolean"),
        ("md5(1)", "md5(integer)"),
    ] {
        let error =
            Expr::compile(&tree(&format!("true AND\n{text}")), &mut Scope::new()).unwrap_err();
        assert!(error.to_string().contains(construct), "{text}: {error}");
        assert_eq!((error.fault(), error.line()), (Fault::Refused, Some(2)), "{text}");
    }
}

#[test]
fn nesting_and_texts_are_limited_and_chains_are_not() {
    for (open, close, expected) in [
        ("(", ")", "1"),
        ("1 + (", ")", "201"),
        ("abs(", ")", "1"),
        ("CASE WHEN true THEN ", " END", "1"),
    ] {
        let nested = |depth| answer(&format!("{}1{}", open.repeat(depth), close.repeat(depth)));
        assert_eq!([nested(200), nested(202)], [expected, "ERROR"], "{open}");
    }
    assert_eq!(answer(&format!("0{}", " + 1".repeat(5000))), "5000");
    assert_eq!(answer(&format!("{}true", "false OR ".repeat(5000))), "t");
    assert_eq!(answer("repeat('abc', 2000000000)"), "ERROR");
}
