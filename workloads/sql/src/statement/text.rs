//! A statement's tokens, which give its normalised text for the statement statistics, and the lines
//! of its clauses for errors.

use std::rc::Rc;

use latchlab_engine::{Query, RowLockMode};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use crate::error::{Error, Result};
use crate::expr::{Scope, SubqueryList};
use crate::parse;

/// The text of a statement or of one of its subqueries, while that is being compiled.
pub(super) struct StatementText {
    /// The tokens, without spaces and semicolons.
    tokens: Vec<TokenWithSpan>,
    subqueries: Rc<SubqueryList>,
}

impl StatementText {
    pub fn new(text: &str) -> Result<Self> {
        let mut tokens = parse::tokens(text)?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_) | Token::SemiColon));
        Ok(Self { tokens, subqueries: Rc::default() })
    }

    /// The text from the `SELECT` at `start` to the bracket that closes that subquery.
    pub fn of_subquery(&self, start: Location, subqueries: &Rc<SubqueryList>) -> Self {
        let mut depth = 0;
        let rest = self.tokens.iter().skip_while(|token| token.span.start != start);
        let tokens = rest.take_while(|TokenWithSpan { token, .. }| {
            depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
            depth >= 0
        });
        Self { tokens: tokens.cloned().collect(), subqueries: subqueries.clone() }
    }

    pub fn subqueries(&self) -> &SubqueryList {
        &self.subqueries
    }

    /// Creates a scope with no columns, for the expressions in this text.
    pub fn scope(&self) -> Scope {
        Scope::with_subqueries(&self.subqueries)
    }

    pub fn has_parameters(&self) -> bool {
        self.tokens.iter().any(|token| matches!(token.token, Token::Placeholder(_)))
    }

    pub fn first_line(&self) -> u32 {
        self.tokens.first().map_or(0, |token| parse::line(token.span))
    }

    /// The first two words, which tell what kind of statement it is.
    pub fn opening(&self) -> String {
        let words =
            self.tokens.iter().take(2).enumerate().filter_map(|(at, token)| match &token.token {
                Token::Word(word) if at == 0 || word.keyword != Keyword::NoKeyword => {
                    Some(word.value.to_uppercase())
                }
                _ => None,
            });
        words.collect::<Vec<_>>().join(" ")
    }

    /// The mode of each locking clause, in order. The tree has only two of the four modes.
    pub fn lock_modes(&self) -> Vec<RowLockMode> {
        use Keyword::{FOR, KEY, NO, SHARE, UPDATE};
        let words: Vec<_> = self.tokens.iter().map(|token| parse::keyword(&token.token)).collect();
        let mode_at = |start| match words[start..] {
            [FOR, KEY, SHARE, ..] => Some(RowLockMode::KeyShare),
            [FOR, SHARE, ..] => Some(RowLockMode::Share),
            [FOR, NO, KEY, UPDATE, ..] => Some(RowLockMode::NoKeyUpdate),
            [FOR, UPDATE, ..] => Some(RowLockMode::Update),
            _ => None,
        };
        (0..words.len()).filter_map(mode_at).collect()
    }

    /// Builds the error for an unsupported construct. The line is found by searching the tokens for
    /// the first keyword in `construct`, because the tree lacks the positions of most keywords.
    pub fn unsupported(&self, construct: &str) -> Error {
        let keyword =
            construct.split(' ').find(|word| word.bytes().all(|b| b.is_ascii_uppercase()));
        let found = self.tokens.iter().find(|token| {
            matches!((&token.token, keyword), (Token::Word(word), Some(keyword))
                if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(keyword))
        });
        Error::unsupported(construct).at_line(found.map_or(0, |token| parse::line(token.span)))
    }

    /// Refuses the first of these constructs that is present.
    pub fn refuse(&self, constructs: &[(bool, &str)]) -> Result<()> {
        let present = constructs.iter().find(|(is_present, _)| *is_present);
        present.map_or(Ok(()), |(_, construct)| Err(self.unsupported(construct)))
    }

    /// The normalised query for the statement statistics. Statements that differ only in constants,
    /// case and spacing give the same query.
    pub fn query(&self) -> Query {
        let (mut text, mut constants, mut is_tight) = (String::new(), 0, true);
        for TokenWithSpan { token, .. } in &self.tokens {
            if !is_tight && !matches!(token, Token::Comma | Token::RParen | Token::Period) {
                text.push(' ');
            }
            is_tight = matches!(token, Token::LParen | Token::Period);
            text += &match token {
                Token::Number(..)
                | Token::Placeholder(_)
                | Token::SingleQuotedString(_)
                | Token::EscapedStringLiteral(_)
                | Token::UnicodeStringLiteral(_)
                | Token::DollarQuotedString(_) => {
                    constants += 1;
                    format!("${constants}")
                }
                Token::Word(word) if word.keyword != Keyword::NoKeyword => {
                    word.value.to_uppercase()
                }
                _ => token.to_string(),
            };
        }
        Query::new(&text)
    }
}
