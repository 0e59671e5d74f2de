use proptest::prelude::*;

use super::*;
use crate::language::variables::Variable;
use crate::random::Streams;

/// The random streams of client 0 in a run with the seed 5432.
fn client() -> Streams {
    Streams::for_clients(5432, 1, None).remove(0)
}

/// Evaluates `text`, with every variable set to the value of `:default_seed`.
fn eval(text: &str, client: &mut Streams) -> Result<Scalar> {
    let mut names = Names::default();
    let expression = Expression::parse(text, &mut names)?;
    let variables = &[Variable::Scalar(Scalar::Int(client.default_seed as i64))];
    let frame = Frame { names: &names, slots: &vec![0; names.texts().len()], variables };
    // Every case also checks that the integer fast path gives the same value and the same draws.
    let mut beside = client.values.clone();
    let whole = expression.eval_int(frame, &mut beside);
    if whole.is_none() {
        assert_eq!(beside.clone().unit(), client.values.clone().unit(), "{text}");
    }
    let bounds = expression.uniform_bounds(frame);
    let drawn = bounds.map(|(low, high)| client.values.clone().between(low, high));
    let general = expression.eval(frame, &mut Stack::default(), &mut client.values);
    if let Some(drawn) = drawn {
        assert_eq!(general.as_ref().ok(), Some(&Scalar::Int(drawn)), "{text}");
    }
    if let Some(whole) = whole {
        assert_eq!(general.as_ref().ok(), Some(&Scalar::Int(whole)), "{text}");
        assert_eq!(beside.unit(), client.values.clone().unit(), "{text}");
    }
    general
}

#[test]
fn the_published_vectors_match() {
    let mut client = client();
    for (text, expected) in [
        ("random(10, 19)", 17),
        ("random_exponential(100, 199, 10)", 104),
        ("random_gaussian(1000, 1999, 10)", 1498),
        ("random_zipfian(1, 9, 1.3)", 3),
        ("hash(10, 5432)", -5817877081768721676),
        ("hash_murmur2(10, 5432)", -5817877081768721676),
        ("hash_fnv1a(10, 5432)", -7793829335365542153),
        ("permute(9223372036854775796, 9223372036854775797, 5432)", 520382784483822430),
    ] {
        assert_eq!(eval(text, &mut client).unwrap(), Scalar::Int(expected), "{text}");
    }
}

#[test]
fn values_match_those_observed_from_pgbench() {
    for (text, expected) in [
        ("1 + 2 * 3 - 4", "int 3"),
        ("-7 / 2", "int -3"),
        ("-7 % 3", "int -1"),
        ("7 / 2.0", "double 3.5"),
        ("7.5 % 2", "int 0"),
        ("1--1", "int 2"),
        ("1 | 2 & 4", "int 0"),
        ("1 << 2 + 1", "int 8"),
        ("6 # 3 >> 1", "int 2"),
        ("1 << 65", "int 2"),
        ("~1 + 2", "int -4"),
        ("~1 | 2", "int -2"),
        ("2 * ~1 + 2", "int -8"),
        ("-9223372036854775808", "int -9223372036854775808"),
        ("-9223372036854775808 % -1", "int 0"),
        ("abs(-9223372036854775808)", "int -9223372036854775808"),
        ("int(2.5)", "int 2"),
        ("int(3.5)", "int 4"),
        ("int(-2.7)", "int -3"),
        ("1e15", "double 1e+15"),
        ("123456789012345.0", "double 123456789012345"),
        (".00001234", "double 1.234e-05"),
        ("1. / 3", "double 0.333333333333333"),
        ("1 / 0.0", "double Infinity"),
        ("sqrt(-1)", "double NaN"),
        ("pow(2, 10)", "double 1024"),
        ("POWER(2, -0.5)", "double 0.707106781186548"),
        ("exp(1) + ln(2) + pi()", "double 6.55302166260878"),
        ("mod(9, 4)", "int 1"),
        ("abs(-1.5)", "double 1.5"),
        ("double(3) / 2", "double 1.5"),
        ("least(3, 1, 2)", "int 1"),
        ("greatest(1, 2.5, 7) / 2", "double 3.5"),
        ("least(1, null)", "null NULL"),
        ("1 = 1.0", "boolean true"),
        ("2 >= 3", "boolean false"),
        ("1 != 2 AND NOT 1 > 2", "boolean true"),
        ("true or false and false", "boolean true"),
        ("null or true", "null NULL"),
        ("false and null", "boolean false"),
        ("true and null", "null NULL"),
        ("false and 1 / 0 = 1", "boolean false"),
        ("true or 1 / 0 = 1", "boolean true"),
        ("not null is null", "boolean false"),
        ("1 is true", "boolean false"),
        ("1 < 2 is not false", "boolean true"),
        ("null isnull", "boolean true"),
        ("0 notnull", "boolean true"),
        ("case when 0 then 1 / 0 when 0.5 then 2 else 3 end", "int 2"),
        ("CASE WHEN null THEN 1 END", "null NULL"),
        ("1 + case when false then 1 else 2 end * 3", "int 7"),
        ("random(1, 100) > random(1, 100)", "boolean false"),
        ("random(1, 100) < random(1, 100)", "boolean false"),
        ("random(1.6, 9.5)", "int 9"),
        ("random_zipfian(5, 5, 2) + random(1, 1000)", "int 842"),
        ("hash(1)", "int 475785293302047801"),
        ("hash_fnv1a(-1)", "int 6988642826123056505"),
        ("permute(-3, 1000)", "int 78"),
    ] {
        let value = eval(text, &mut client()).unwrap();
        assert_eq!(format!("{} {value}", value.type_name()), expected, "{text}");
    }
}

#[test]
fn what_fails_in_pgbench_fails() {
    for (text, expected) in [
        ("9223372036854775807 + 1", "bigint out of range"),
        ("-9223372036854775808 / -1", "bigint out of range"),
        ("9223372036854775808", "out of range"),
        ("1e999", "out of range"),
        ("1 % 0", "division by zero"),
        ("int(1e19)", "range of bigint"),
        ("true = true", "not a number"),
        ("1 and true", "not a boolean"),
        ("true and 1", "not a boolean"),
        ("not 0", "not a boolean"),
        ("1 < 2 < 3", "chained"),
        ("random(2, 1)", "empty"),
        ("random(0, 9223372036854775807)", "too large"),
        ("random_gaussian(1, 9, 1.9)", "at least 2"),
        ("random_exponential(1, 9, 0)", "above 0"),
        ("random_zipfian(1, 9, 1)", "from 1.001"),
        ("permute(1, 0)", "above 0"),
        ("abs(1, 2)", "2 arguments"),
        ("least()", "0 arguments"),
        ("nosuch(1)", "no function"),
        ("1 +", "ends where a value"),
        ("1 is 2", "NULL, TRUE or FALSE"),
    ] {
        let error = eval(text, &mut client()).unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn depth_is_limited_and_length_is_not() {
    let nested = |depth| format!("{}1{}", "(".repeat(depth), ")".repeat(depth));
    assert_eq!(eval(&nested(200), &mut client()).unwrap(), Scalar::Int(1));
    let endless = ["-", "not ", "abs(", "case when ", "1 > 1 isnull + "].map(|s| s.repeat(50_000));
    for text in endless.into_iter().chain([nested(201)]) {
        let error = eval(&text, &mut client()).unwrap_err().to_string();
        assert!(error.contains("limit of 200"), "{error}");
    }
    let sum = format!("0{}", "+1".repeat(100_000));
    assert_eq!(eval(&sum, &mut client()).unwrap(), Scalar::Int(100_000));
}

proptest! {
    #[test]
    fn no_expression_panics(
        text in "(([-+~]|not |abs\\(|hash\\(|\\()?(0|7|1e308|-9223372036854775808|:é|null|true)\\)?\
                 ([-+*/%<>=#,]|<<| and | or | is | isnull|\\PC)){0,3}[0-9]"
    ) {
        if let Err(error) = eval(&text, &mut client()) {
            prop_assert!(!error.to_string().is_empty());
        }
    }
}
