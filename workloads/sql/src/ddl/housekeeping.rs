//! `VACUUM`, `ANALYZE`, `GRANT`, `REVOKE` and `COMMENT`, none of which changes a row.

use latchlab_engine::{Database, Table};
use sqlparser::keywords::Keyword as K;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::grammar::{column_names, is_at_end, list, name, schema_name, take_word, unsupported};
use super::{Ddl, schema, tables};
use crate::value::parse_bool;
use crate::{Error, Result, parse};

const ANALYZE_OPTIONS: [&str; 3] = ["verbose", "skip_locked", "buffer_usage_limit"];
/// The options that `VACUUM` has beyond those of `ANALYZE`.
const VACUUM_OPTIONS: [&str; 12] = [
    "full",
    "freeze",
    "analyze",
    "analyse",
    "disable_page_skipping",
    "index_cleanup",
    "process_main",
    "process_toast",
    "truncate",
    "parallel",
    "skip_database_stats",
    "only_database_stats",
];
const PRIVILEGES: [&str; 13] = [
    "all",
    "select",
    "insert",
    "update",
    "delete",
    "truncate",
    "references",
    "trigger",
    "maintain",
    "usage",
    "create",
    "connect",
    "execute",
];

/// Something that a statement names.
#[derive(Clone, Debug)]
pub enum Object {
    Schema(String),
    Table(String),
    Column { table: String, column: String },
    Index(String),
}

impl Object {
    /// Fails unless the object exists.
    pub fn expect(&self, db: &Database) -> Result<()> {
        match self {
            Self::Schema(name) => schema::expect(db, name),
            Self::Table(name) => Ok(db.table(name).map(drop)?),
            Self::Column { table, column } => Ok(db.table(table)?.column(column).map(drop)?),
            Self::Index(name) if db.has_index(name) => Ok(()),
            Self::Index(name) => {
                Err(Error::refused(format_args!("index \"{name}\" does not exist")))
            }
        }
    }

    fn columns(table: &str, names: Vec<String>) -> impl Iterator<Item = Self> {
        names.into_iter().map(move |column| Self::Column { table: table.into(), column })
    }
}

/// Parses the rest of a statement whose `verb` is `VACUUM` or `ANALYZE`.
pub fn vacuum(parser: &mut Parser, verb: &str) -> Result<Ddl> {
    let is_vacuum = verb == "VACUUM";
    let is_known = |option: &str| {
        ANALYZE_OPTIONS.contains(&option) || is_vacuum && VACUUM_OPTIONS.contains(&option)
    };
    let options = if parser.consume_token(&Token::LParen) {
        let options = list(parser, option)?;
        parser.expect_token(&Token::RParen)?;
        options
    } else {
        let words = ["full", "freeze", "verbose", "analyze", "analyse"].into_iter();
        words.filter(|word| take_word(parser, word)).map(|word| (word.into(), true)).collect()
    };
    if let Some((unknown, _)) = options.iter().find(|(option, _)| !is_known(option)) {
        return Err(Error::refused(format_args!("{verb} has no option \"{unknown}\"")));
    }
    let value = |wanted| options.iter().rfind(|(option, _)| option == wanted).map(|it| it.1);
    let (mut names, mut columns) = (Vec::new(), Vec::new());
    if !is_at_end(parser) {
        names = list(parser, |parser| {
            if parser.peek_keyword(K::ONLY) {
                return Err(unsupported(parser, verb));
            }
            let table = name(parser)?;
            columns.extend(Object::columns(&table, column_names(parser)?));
            Ok(table)
        })?;
    }
    if is_vacuum && !columns.is_empty() && value("analyze").or(value("analyse")) != Some(true) {
        return Err(Error::refused("VACUUM takes a list of columns only with ANALYZE"));
    }
    if is_vacuum
        && value("process_main") != Some(false)
        && value("only_database_stats") != Some(true)
    {
        return Ok(Ddl::Vacuum { names, columns, is_full: value("full") == Some(true) });
    }
    Ok(Ddl::Mention(names.into_iter().map(Object::Table).chain(columns).collect()))
}

/// Parses one option in parentheses, and returns its name and whether it is on.
fn option(parser: &mut Parser) -> Result<(String, bool)> {
    let name = parse::name(&parser.parse_identifier()?);
    if matches!(parser.peek_token_ref().token, Token::Comma | Token::RParen) {
        return Ok((name, true));
    }
    let value = parser.next_token().to_string();
    let is_boolean = !["parallel", "buffer_usage_limit", "index_cleanup"].contains(&&*name);
    let is_on = !is_boolean || parse_bool(value.trim_matches('\'')).map_err(Error::refused)?;
    Ok((name, is_on))
}

/// Rewrites each of the tables without its dead tuples. A partition is rewritten with its parent.
pub fn vacuum_full(db: &mut Database, names: &[String]) -> Result<()> {
    let named = tables(db, names)?;
    let is_named = |table: &Table| named.iter().any(|each| each.name() == table.name());
    let specs: Vec<_> = (db.tables().iter())
        .filter(|table| is_named(table) || table.partitions().iter().any(is_named))
        .map(Table::spec)
        .collect();
    specs
        .iter()
        .try_for_each(|spec| Ok(db.admin().rewrite_table(spec, Vec::new(), |_, _, _| Ok(()))?))
}

/// Parses the rest of `GRANT` or `REVOKE`, whose roles follow `preposition`. Any role is taken to
/// exist.
pub fn grant(parser: &mut Parser, preposition: K) -> Result<Ddl> {
    let _ = parser.parse_keywords(&[K::GRANT, K::OPTION, K::FOR]);
    let mut columns = Vec::new();
    let granted = list(parser, |parser| {
        let word = parse::name(&parser.parse_identifier()?);
        let _ = parser.parse_keyword(K::PRIVILEGES);
        columns.extend(column_names(parser)?);
        Ok(word)
    })?;
    let mut objects = Vec::new();
    // Without `ON`, the statement grants roles to other roles.
    if parser.parse_keyword(K::ON) {
        let is_known =
            |word: &&String| PRIVILEGES.contains(&word.as_str()) || word.starts_with("temp");
        if let Some(word) = granted.iter().find(|word| !is_known(word)) {
            return Err(Error::unsupported(format_args!("the privilege {word}")));
        }
        if parser.parse_keyword(K::ALL) {
            parser.advance_token();
            parser.expect_keyword_is(K::IN)?;
        }
        if parser.parse_keyword(K::SCHEMA) {
            objects = list(parser, |parser| schema_name(parser).map(Object::Schema))?;
        } else if ["database", "sequence", "tablespace"].iter().any(|kind| take_word(parser, kind))
        {
            list(parser, name)?;
        } else {
            let _ = parser.parse_keyword(K::TABLE);
            for table in list(parser, name)? {
                objects.extend(Object::columns(&table, columns.clone()));
                objects.push(Object::Table(table));
            }
        }
    }
    if !parser.parse_keyword(preposition) {
        return Err(unsupported(parser, "GRANT or REVOKE ..."));
    }
    list(parser, |parser| {
        let _ = parser.parse_keyword(K::GROUP);
        Ok(parser.parse_identifier()?)
    })?;
    let _ = parser.parse_keywords(&[K::WITH, K::GRANT, K::OPTION]);
    if parser.parse_keywords(&[K::GRANTED, K::BY]) {
        parser.parse_identifier()?;
    }
    let _ = parser.parse_one_of_keywords(&[K::CASCADE, K::RESTRICT]);
    Ok(Ddl::Mention(objects))
}

/// Parses the rest of `COMMENT`.
pub fn comment(parser: &mut Parser) -> Result<Ddl> {
    parser.expect_keyword_is(K::ON)?;
    let object = if parser.parse_keyword(K::TABLE) {
        Some(Object::Table(name(parser)?))
    } else if parser.parse_keyword(K::INDEX) {
        Some(Object::Index(name(parser)?))
    } else if parser.parse_keyword(K::SCHEMA) {
        Some(Object::Schema(schema_name(parser)?))
    } else if parser.parse_keyword(K::COLUMN) {
        let mut table = parser.parse_object_name(false)?;
        let column = table.0.pop().filter(|_| !table.0.is_empty());
        let column = column.as_ref().and_then(|part| part.as_ident()).map(parse::name);
        let column = column.ok_or_else(|| Error::refused("name the column with its table"))?;
        Some(Object::Column { table: parse::table_name(&table)?, column })
    } else if parser.parse_keyword(K::CONSTRAINT) {
        parser.parse_identifier()?;
        parser.expect_keyword_is(K::ON)?;
        Some(Object::Table(name(parser)?))
    } else if parser.parse_one_of_keywords(&[K::DATABASE, K::SEQUENCE]).is_some() {
        name(parser)?;
        None
    } else {
        return Err(unsupported(parser, "COMMENT ON"));
    };
    parser.expect_keyword_is(K::IS)?;
    if !parser.parse_keyword(K::NULL) && parser.parse_value()?.into_string().is_none() {
        return Err(Error::refused("a comment is a string or NULL"));
    }
    Ok(Ddl::Mention(Vec::from_iter(object)))
}
