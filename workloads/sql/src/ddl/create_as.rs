//! `CREATE TABLE ... AS`, which creates a table and fills it by `INSERT ... SELECT`.

use latchlab_engine::{Database, TableSpec};
use sqlparser::ast::Ident;
use sqlparser::keywords::Keyword as K;
use sqlparser::parser::Parser;

use super::Run;
use super::grammar::{column_names, is_at_end, storage_options};
use crate::batch::interruptibly;
use crate::source::{Kind, Lexer};
use crate::{Error, Prepared, Result, parse};

#[derive(Clone, Debug)]
pub struct TableAs {
    name: String,
    is_unlogged: bool,
    /// The names of the first columns. The rest take their names from the query.
    columns: Vec<String>,
    query: CreationQuery,
}

/// What follows `AS`.
#[derive(Clone, Debug)]
pub struct CreationQuery {
    /// The query, after as many line ends as precede it in the statement.
    text: String,
    has_data: bool,
}

impl TableAs {
    /// The query of a `CREATE TABLE` statement, if it has an `AS` outside parentheses.
    pub fn query_in(statement: &str) -> Option<CreationQuery> {
        let is_kept =
            |token: &crate::source::Token| !token.is_blank() && token.kind != Kind::Semicolon;
        let tokens: Vec<_> = Lexer::new(statement).filter(is_kept).collect();
        let mut depth = 0;
        let start = tokens.iter().position(|token| {
            depth += i32::from(token.text == "(") - i32::from(token.text == ")");
            depth == 0 && token.text.eq_ignore_ascii_case("as")
        })?;
        let ends_with = |words: &[&str]| {
            let last = tokens[start..].iter().rev().take(words.len()).rev();
            last.map(|token| token.text.to_ascii_lowercase()).eq(words.iter().copied())
        };
        let has_data = !ends_with(&["with", "no", "data"]);
        let extra = if has_data { 2 * usize::from(ends_with(&["with", "data"])) } else { 3 };
        let (first, last) = (tokens[start], tokens[tokens.len() - 1 - extra]);
        let query = &statement[first.start + first.text.len()..last.start + last.text.len()];
        Some(CreationQuery { text: "\n".repeat(first.line as usize - 1) + query, has_data })
    }

    /// Parses what follows the table's name.
    pub fn parse(
        parser: &mut Parser,
        name: &str,
        is_unlogged: bool,
        query: CreationQuery,
    ) -> Result<Self> {
        let columns = column_names(parser)?;
        storage_options(parser)?;
        parser.expect_keyword_is(K::AS)?;
        if parser.peek_keyword(K::TABLE) || parser.peek_keyword(K::EXECUTE) {
            return Err(Error::unsupported("CREATE TABLE AS with anything but SELECT"));
        }
        parse::whole(&query.text, |parser| Ok(parser.parse_query()?))?;
        while !is_at_end(parser) {
            parser.advance_token();
        }
        Ok(Self { name: name.into(), is_unlogged, columns, query })
    }

    /// Creates the table and fills it. If the query fails, drops the table again.
    pub fn create(&self, db: &mut Database, run: Option<Run<'_>>) -> Result<()> {
        let spec = self.spec(db)?;
        db.admin().create_table(&spec)?;
        self.fill(db, run).or_else(|error| {
            db.admin().drop_table(&self.name)?;
            Err(error)
        })
    }

    fn spec(&self, db: &Database) -> Result<TableSpec> {
        let query = Prepared::new(db, &self.query.text)?;
        let Some(unnamed) = query.columns().get(self.columns.len()..) else {
            return Err(Error::refused(
                "CREATE TABLE AS has more names than its query has columns",
            ));
        };
        if query.columns().is_empty() {
            return Err(Error::unsupported("a table without columns"));
        }
        let columns = self.columns.iter().chain(unnamed).zip(query.column_types()?);
        let spec =
            columns.fold(TableSpec::new(&self.name), |spec, (name, kind)| spec.column(name, kind));
        Ok(if self.is_unlogged { spec.unlogged() } else { spec })
    }

    fn fill(&self, db: &Database, run: Option<Run<'_>>) -> Result<()> {
        if !self.query.has_data {
            return Ok(());
        }
        let (schema, table) = parse::split_name(&self.name);
        let [schema, table] = [schema, table].map(|name| Ident::with_quote('"', name));
        let mut insert =
            Prepared::new(db, &format!("INSERT INTO {schema}.{table} {}", self.query.text))?;
        let Some(Run { session, cancel }) = run else { return Ok(()) };
        interruptibly(db, cancel, || {
            session.execute(&mut db.connect()?, &mut insert, &[], &mut |_| Ok(())).map(drop)
        })
    }
}
