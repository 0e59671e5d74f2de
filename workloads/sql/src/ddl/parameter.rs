//! `SET` and `RESET`. No parameter has an effect here, so only those settings are accepted that
//! could not change a result in PostgreSQL.

use sqlparser::keywords::Keyword as K;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::grammar::{is_at_end, take_word, unsupported};
use crate::source::Lexer;
use crate::value::parse_bool;
use crate::{Error, Result, parse};

/// The parameters that a session can set. Each line has a rule and then the parameters that follow
/// it. The rule is `boolean`, `number`, `text`, `any:` with all the valid values, or `only:` with
/// the values that match latchlab's behaviour.
const PARAMETERS: &str = include_str!("parameters.txt");
const UNITS: [&str; 12] = ["", "b", "kb", "mb", "gb", "tb", "us", "ms", "s", "min", "h", "d"];

/// Whether the statement, whose first word is `verb`, sets or resets a parameter. Refuses a setting
/// that is wrong, or that could change a result.
pub fn is_harmless_setting(verb: &str, text: &str) -> Result<bool> {
    let is_reset = verb.eq_ignore_ascii_case("reset");
    if !is_reset && !verb.eq_ignore_ascii_case("set") {
        return Ok(false);
    }
    let second = Lexer::new(text).filter(|token| !token.is_blank()).nth(1);
    if second.is_some_and(|word| word.text.eq_ignore_ascii_case("transaction")) {
        return Ok(false);
    }
    parse::whole(text, |parser| {
        parser.advance_token();
        if is_reset && parser.parse_keyword(K::ALL) {
            return Ok(true);
        }
        let _ = !is_reset && parser.parse_one_of_keywords(&[K::SESSION, K::LOCAL]).is_some();
        let (name, value) = setting(parser, is_reset)?;
        check(&name, value.as_deref()).map(|()| true)
    })
}

/// Parses a parameter's name and its value, in lower case and without blanks or quotes. The value
/// is `None` for the default.
fn setting(parser: &mut Parser, is_reset: bool) -> Result<(String, Option<String>)> {
    let name = if parser.parse_keywords(&[K::TIME, K::ZONE]) {
        "timezone".into()
    } else if take_word(parser, "schema") {
        "search_path".into()
    } else if take_word(parser, "names") {
        "client_encoding".into()
    } else {
        let name = parser.parse_object_name(false)?.to_string().replace('"', "").to_lowercase();
        let is_plain = match is_reset {
            true => is_at_end(parser),
            false => parser.consume_token(&Token::Eq) || parser.parse_keyword(K::TO),
        };
        if !is_plain {
            let verb = if is_reset { "RESET" } else { "SET" };
            return Err(unsupported(parser, &format!("{verb} {}", name.to_uppercase())));
        }
        name
    };
    if is_reset || parser.parse_keyword(K::DEFAULT) {
        return Ok((name, None));
    }
    if is_at_end(parser) {
        return Err(Error::refused(format_args!("syntax error: SET {name} lacks a value")));
    }
    let mut value = String::new();
    while !is_at_end(parser) {
        value += &parser.next_token().to_string().to_lowercase().replace(['\'', '"', ' '], "");
    }
    Ok((name, Some(value)))
}

fn check(name: &str, value: Option<&str>) -> Result<()> {
    let mut lines = PARAMETERS.lines().filter_map(|line| line.split_once(' '));
    let rule = match lines.find(|(_, names)| names.split(' ').any(|each| each == name)) {
        Some((rule, _)) => rule,
        // A name with a dot belongs to an extension or to the user.
        None if name.contains('.') => "text",
        None => {
            let message = format!("there is no parameter \"{name}\" that a session can set");
            return Err(Error::refused(message));
        }
    };
    let Some(value) = value else { return Ok(()) };
    let truth = parse_bool(value).ok().map(|is_on| if is_on { "on" } else { "off" });
    let is_among = |values: &str| {
        values.split('|').any(|each| !each.is_empty() && each == value || Some(each) == truth)
    };
    let is_valid = match rule.split_once(':') {
        Some(("only", values)) if !is_among(values) => {
            return Err(Error::unsupported(format_args!(
                "setting {name} to \"{value}\", which could change a result,"
            )));
        }
        Some((_, values)) => is_among(values),
        None if rule == "boolean" => truth.is_some(),
        None if rule == "number" => (UNITS.iter().filter_map(|unit| value.strip_suffix(unit)))
            .any(|number| number.parse().is_ok_and(f64::is_finite)),
        None => true,
    };
    if is_valid {
        return Ok(());
    }
    Err(Error::refused(format_args!("\"{value}\" is not a value of the parameter {name}")))
}
