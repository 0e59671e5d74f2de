//! The statements that control a transaction.

use latchlab_engine::Isolation;
use sqlparser::ast::{
    self, Statement, TransactionAccessMode, TransactionIsolationLevel, TransactionMode,
};

use super::text::StatementText;
use crate::error::Result;
use crate::parse;

#[derive(Clone)]
pub(crate) enum TransactionStmt {
    Begin(TransactionModes),
    SetTransaction(TransactionModes),
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
}

/// The transaction modes that a `BEGIN` or `SET TRANSACTION` gives.
#[derive(Clone, Copy, Default)]
pub(crate) struct TransactionModes {
    pub isolation: Option<Isolation>,
    pub is_read_only: Option<bool>,
}

impl TransactionStmt {
    /// Compiles a transaction control statement. Returns `None` for any other statement.
    pub(super) fn compile(statement: &Statement, text: &StatementText) -> Result<Option<Self>> {
        Ok(Some(match statement {
            Statement::StartTransaction {
                modes,
                begin: _,
                transaction: _,
                modifier,
                statements,
                exception,
                has_end_keyword,
            } => {
                let is_block = !statements.is_empty() || exception.is_some() || *has_end_keyword;
                text.refuse(&[(modifier.is_some() || is_block, "this form of BEGIN")])?;
                Self::Begin(TransactionModes::compile(modes, text)?)
            }
            Statement::Set(ast::Set::SetTransaction { modes, snapshot, session }) => {
                text.refuse(&[
                    (snapshot.is_some(), "SET TRANSACTION SNAPSHOT"),
                    (*session, "SET SESSION CHARACTERISTICS"),
                ])?;
                Self::SetTransaction(TransactionModes::compile(modes, text)?)
            }
            Statement::Commit { chain, end: _, modifier } => {
                text.refuse(&[(*chain, "AND CHAIN"), (modifier.is_some(), "this form of END")])?;
                Self::Commit
            }
            Statement::Rollback { chain, savepoint } => {
                text.refuse(&[(*chain, "AND CHAIN")])?;
                savepoint.as_ref().map(parse::name).map_or(Self::Rollback, Self::RollbackTo)
            }
            Statement::Savepoint { name } => Self::Savepoint(parse::name(name)),
            Statement::ReleaseSavepoint { name } => Self::Release(parse::name(name)),
            _ => return Ok(None),
        }))
    }
}

impl TransactionModes {
    fn compile(list: &[TransactionMode], text: &StatementText) -> Result<Self> {
        use TransactionIsolationLevel as Level;
        let mut modes = Self::default();
        for mode in list {
            match mode {
                TransactionMode::AccessMode(access) => {
                    modes.is_read_only = Some(*access == TransactionAccessMode::ReadOnly);
                }
                TransactionMode::IsolationLevel(level) => {
                    modes.isolation = Some(match level {
                        Level::ReadUncommitted | Level::ReadCommitted => Isolation::ReadCommitted,
                        Level::RepeatableRead => Isolation::RepeatableRead,
                        Level::Serializable | Level::Snapshot => {
                            return Err(text.unsupported(&level.to_string()));
                        }
                    });
                }
            }
        }
        Ok(modes)
    }
}
