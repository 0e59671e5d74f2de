//! Parses [`Ddl`] statements with sqlparser's low-level routines.
//!
//! sqlparser's own rules for these statements accept the clauses of a dozen dialects, and lack some
//! of PostgreSQL's. This grammar consumes only the clauses that latchlab supports, so any other
//! clause is left over and refused.

use latchlab_engine::{PartitionBound, Partitioning};
use sqlparser::keywords::Keyword as K;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::alter::AlterTable;
use super::create_as::TableAs;
use super::table::NewTable;
use super::{Creation, Ddl, housekeeping};
use crate::{Error, Result, parse};

/// The storage options that are accepted and ignored, as is `TABLESPACE name`. A final `*` stands for any ending.
const IGNORED_STORAGE_OPTIONS: [&str; 8] = [
    "fillfactor",
    "autovacuum_*",
    "toast.autovacuum_*",
    "toast_tuple_target",
    "log_autovacuum_min_duration",
    "parallel_workers",
    "vacuum_index_cleanup",
    "vacuum_truncate",
];

impl Ddl {
    /// The keywords with which a DDL statement begins.
    pub const VERBS: [&str; 11] = [
        "create",
        "alter",
        "drop",
        "truncate",
        "vacuum",
        "analyze",
        "analyse",
        "checkpoint",
        "grant",
        "revoke",
        "comment",
    ];

    /// Parses a statement that begins with one of the [`VERBS`](Self::VERBS).
    pub fn parse(text: &str) -> Result<Self> {
        parse::whole(text, |parser| {
            let verb = parser.next_token().to_string().to_uppercase();
            let ddl = match verb.as_str() {
                "CREATE" => create(parser, text)?,
                "ALTER" => Self::Alter(AlterTable::parse(parser)?),
                "DROP" => remove(parser)?,
                "TRUNCATE" => truncate(parser)?,
                "CHECKPOINT" => Self::Checkpoint,
                "GRANT" => housekeeping::grant(parser, K::TO)?,
                "REVOKE" => housekeeping::grant(parser, K::FROM)?,
                "COMMENT" => housekeeping::comment(parser)?,
                _ => housekeeping::vacuum(parser, &verb)?,
            };
            if is_at_end(parser) {
                Ok(ddl)
            } else {
                Err(unsupported(parser, &format!("{verb} ...")))
            }
        })
    }
}

pub(super) fn is_at_end(parser: &Parser) -> bool {
    matches!(parser.peek_token_ref().token, Token::EOF | Token::SemiColon)
}

/// Builds the error for an unsupported clause at the parser's position, quoting its first tokens.
pub(super) fn unsupported(parser: &mut Parser, after: &str) -> Error {
    let line = parse::line(parser.peek_token_ref().span);
    let mut construct = after.to_owned();
    for _ in 0..3 {
        if !is_at_end(parser) {
            construct += &match parser.next_token().token {
                Token::Word(word) if word.keyword != K::NoKeyword => {
                    format!(" {}", word.value.to_uppercase())
                }
                token => format!(" {token}"),
            };
        }
    }
    Error::unsupported(construct).at_line(line)
}

/// Consumes the next token if it is the word `wanted`, which need not be a sqlparser keyword.
pub(super) fn take_word(parser: &mut Parser, wanted: &str) -> bool {
    let is_next = matches!(&parser.peek_token_ref().token,
        Token::Word(word) if word.quote_style.is_none() && word.value == wanted);
    if is_next {
        parser.advance_token();
    }
    is_next
}

pub(super) fn name(parser: &mut Parser) -> Result<String> {
    parse::table_name(&parser.parse_object_name(false)?)
}

pub(super) fn schema_name(parser: &mut Parser) -> Result<String> {
    parse::undotted(&parser.parse_identifier()?)
}

/// Parses one or more items with commas between them.
pub(super) fn list<T>(
    parser: &mut Parser,
    mut item: impl FnMut(&mut Parser) -> Result<T>,
) -> Result<Vec<T>> {
    let mut items = vec![item(parser)?];
    while parser.consume_token(&Token::Comma) {
        items.push(item(parser)?);
    }
    Ok(items)
}

/// Parses a list of columns in parentheses, if one is next.
pub(super) fn column_names(parser: &mut Parser) -> Result<Vec<String>> {
    if !parser.consume_token(&Token::LParen) {
        return Ok(Vec::new());
    }
    let names = list(parser, |parser| Ok(parse::name(&parser.parse_identifier()?)))?;
    parser.expect_token(&Token::RParen)?;
    Ok(names)
}

fn create(parser: &mut Parser, text: &str) -> Result<Ddl> {
    if parser.parse_keyword(K::SCHEMA) {
        let if_not_exists = parser.parse_keywords(&[K::IF, K::NOT, K::EXISTS]);
        // Without a name of its own, a schema is named after its owner.
        let _ = parser.parse_keyword(K::AUTHORIZATION);
        let name = schema_name(parser)?;
        if parser.parse_keyword(K::AUTHORIZATION) {
            parser.parse_identifier()?;
        }
        return Ok(Ddl::CreateSchema { name, if_not_exists });
    }
    let is_unlogged = parser.parse_keywords(&[K::UNLOGGED, K::TABLE]);
    let is_table = is_unlogged || parser.parse_keyword(K::TABLE);
    let is_unique = !is_table && parser.parse_keywords(&[K::UNIQUE, K::INDEX]);
    if !is_table && !is_unique && !parser.parse_keyword(K::INDEX) {
        return Err(unsupported(parser, "CREATE"));
    }
    if parser.peek_keyword(K::CONCURRENTLY) {
        return Err(Error::unsupported("CREATE INDEX CONCURRENTLY"));
    }
    let if_not_exists = parser.parse_keywords(&[K::IF, K::NOT, K::EXISTS]);
    let (name, what) = if is_table {
        let name = name(parser)?;
        let what = if parser.parse_keywords(&[K::PARTITION, K::OF]) {
            Creation::Partition { parent: self::name(parser)?, bound: bound(parser)?, is_unlogged }
        } else if let Some(query) = TableAs::query_in(text) {
            Creation::TableAs(TableAs::parse(parser, &name, is_unlogged, query)?)
        } else {
            Creation::Table(Box::new(table(parser, &name, is_unlogged)?))
        };
        (Some(name), what)
    } else {
        let is_named = if_not_exists || !parser.peek_keyword(K::ON);
        let name = is_named.then(|| parse::undotted(&parser.parse_identifier()?)).transpose()?;
        index(parser, name, is_unique)?
    };
    storage_options(parser)?;
    Ok(Ddl::Create { name, if_not_exists, what })
}

fn table(parser: &mut Parser, name: &str, is_unlogged: bool) -> Result<NewTable> {
    if parser.peek_token_ref().token != Token::LParen {
        return Err(unsupported(parser, "CREATE TABLE ..."));
    }
    if matches!(&parser.peek_nth_token_ref(1).token, Token::Word(word) if word.keyword == K::LIKE) {
        return Err(Error::unsupported("CREATE TABLE ... LIKE"));
    }
    let (columns, constraints) = parser.parse_columns()?;
    let partitioning = if !parser.parse_keywords(&[K::PARTITION, K::BY]) {
        None
    } else if take_word(parser, "range") {
        Some((key_column(parser, "a partition key")?, Partitioning::RangeLater))
    } else if take_word(parser, "hash") {
        Some((key_column(parser, "a partition key")?, Partitioning::HashLater))
    } else {
        return Err(unsupported(parser, "PARTITION BY"));
    };
    NewTable::new(name, is_unlogged, columns, constraints, partitioning)
}

/// Parses the rest of `CREATE INDEX`. Also returns the index's name in the schema of its table.
fn index(
    parser: &mut Parser,
    own_name: Option<String>,
    is_unique: bool,
) -> Result<(Option<String>, Creation)> {
    parser.expect_keyword_is(K::ON)?;
    let table = name(parser)?;
    if parser.parse_keyword(K::USING) && !take_word(parser, "btree") {
        return Err(unsupported(parser, "CREATE INDEX ... USING"));
    }
    let name = own_name.map(|name| parse::qualify(parse::split_name(&table).0, &name));
    Ok((name, Creation::Index { table, column: key_column(parser, "an index")?, is_unique }))
}

fn key_column(parser: &mut Parser, what: &str) -> Result<String> {
    parser.expect_token(&Token::LParen)?;
    let column = parser.maybe_parse(|parser| parser.parse_identifier())?;
    let _ = parser.parse_keyword(K::ASC);
    match column {
        Some(column) if parser.consume_token(&Token::RParen) => Ok(parse::name(&column)),
        _ => Err(Error::unsupported(format_args!("{what} on anything but one ascending column"))
            .at_line(parse::line(parser.peek_token_ref().span))),
    }
}

fn bound(parser: &mut Parser) -> Result<PartitionBound> {
    if parser.parse_keywords(&[K::FOR, K::VALUES, K::FROM]) {
        let from = range_end(parser, "minvalue")?;
        parser.expect_keyword_is(K::TO)?;
        return Ok(PartitionBound::Range(from, range_end(parser, "maxvalue")?));
    }
    if !parser.parse_keywords(&[K::FOR, K::VALUES, K::WITH]) {
        return Err(unsupported(parser, "PARTITION OF ..."));
    }
    parser.expect_token(&Token::LParen)?;
    let mut terms = parser.parse_comma_separated(|parser| {
        Ok((parse::name(&parser.parse_identifier()?), parser.parse_literal_uint()?))
    })?;
    parser.expect_token(&Token::RParen)?;
    terms.sort();
    let terms: Vec<_> = terms.iter().map(|(name, n)| (name.as_str(), u32::try_from(*n))).collect();
    match terms[..] {
        [("modulus", Ok(modulus)), ("remainder", Ok(remainder))] => {
            Ok(PartitionBound::Hash { modulus, remainder })
        }
        _ => Err(Error::refused("a hash partition needs a MODULUS and a REMAINDER, below 2^32")),
    }
}

fn range_end(parser: &mut Parser, unbounded: &str) -> Result<Option<i64>> {
    parser.expect_token(&Token::LParen)?;
    let mut end = None;
    if !take_word(parser, unbounded) {
        let bound = parser.parse_expr()?.to_string();
        end = Some(bound.trim_matches('\'').parse().map_err(|_| {
            Error::unsupported(format_args!("the partition bound {bound}, which is no integer,"))
        })?);
    }
    parser.expect_token(&Token::RParen)?;
    Ok(end)
}

pub(super) fn storage_options(parser: &mut Parser) -> Result<()> {
    if parser.parse_keyword(K::WITH) {
        option_list(parser)?;
    }
    if take_word(parser, "tablespace") {
        parser.parse_identifier()?;
    }
    Ok(())
}

/// Parses storage options in parentheses, and refuses any that is not to be ignored.
pub(super) fn option_list(parser: &mut Parser) -> Result<()> {
    parser.expect_token(&Token::LParen)?;
    let options = list(parser, |parser| {
        let option = parser.parse_object_name(false)?.to_string();
        if parser.consume_token(&Token::Eq) {
            let _ = parser.consume_token(&Token::Minus);
            parser.advance_token();
        }
        Ok(option)
    })?;
    parser.expect_token(&Token::RParen)?;
    let is_ignored = |option: &String| {
        IGNORED_STORAGE_OPTIONS.iter().any(|known| {
            known.strip_suffix('*').map_or(option == known, |stem| option.starts_with(stem))
        })
    };
    match options.iter().find(|option| !is_ignored(option)) {
        Some(option) => Err(Error::unsupported(format_args!("the storage option {option}"))),
        None => Ok(()),
    }
}

/// Consumes `CASCADE` or `RESTRICT`, and returns whether it was `CASCADE`.
fn cascades(parser: &mut Parser) -> bool {
    parser.parse_one_of_keywords(&[K::CASCADE, K::RESTRICT]) == Some(K::CASCADE)
}

fn remove(parser: &mut Parser) -> Result<Ddl> {
    if parser.parse_keyword(K::SCHEMA) {
        let if_exists = parser.parse_keywords(&[K::IF, K::EXISTS]);
        let names = list(parser, schema_name)?;
        return Ok(Ddl::DropSchemas { names, if_exists, cascade: cascades(parser) });
    }
    let Some(kind) = parser.parse_one_of_keywords(&[K::TABLE, K::INDEX]) else {
        return Err(unsupported(parser, "DROP"));
    };
    if parser.peek_keyword(K::CONCURRENTLY) {
        return Err(Error::unsupported("DROP INDEX CONCURRENTLY"));
    }
    let if_exists = parser.parse_keywords(&[K::IF, K::EXISTS]);
    let names = list(parser, name)?;
    let cascade = cascades(parser);
    Ok(match kind {
        K::TABLE => Ddl::DropTables { names, if_exists, cascade },
        _ => Ddl::DropIndexes { names, if_exists, cascade },
    })
}

fn truncate(parser: &mut Parser) -> Result<Ddl> {
    let _ = parser.parse_keyword(K::TABLE);
    if parser.peek_keyword(K::ONLY) {
        return Err(Error::unsupported("TRUNCATE ONLY"));
    }
    let names = list(parser, name)?;
    let _ = parser.parse_keywords(&[K::CONTINUE, K::IDENTITY]);
    let cascade = cascades(parser);
    Ok(Ddl::Truncate { names, cascade })
}
