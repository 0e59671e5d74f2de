//! Executes a client's statements, and counts its commits and rollbacks.

use latchlab_engine::{Connection, Cpu};
use latchlab_sql::{Ended, Error, Result, Session, Value};

use super::compiled::CompiledStatement;
use super::variables::Variable;

/// The result of one execution of a script.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ScriptResult {
    pub rolled_back: bool,
    /// The number of committed transactions that changed or locked a row.
    pub commits: u32,
    /// The number of inserted rows that were committed.
    pub rows_inserted: u64,
}

pub(super) struct Executor {
    session: Session,
    /// Whether the open transaction has changed or locked a row.
    has_written: bool,
    pub ran: ScriptResult,
    pub statements: u64,
}

impl Executor {
    pub fn new(session: Session) -> Self {
        Self { session, has_written: false, ran: ScriptResult::default(), statements: 0 }
    }

    /// Clears the state of a transaction that failed.
    pub fn reset(&mut self) {
        self.session.reset();
        (self.has_written, self.ran) = Default::default();
    }

    /// Executes one statement, stores any captured columns in `variables`, and returns its row
    /// count.
    ///
    /// Follows pgbench's `readCommandResponse` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "readCommandResponse")]
    pub fn statement<'db, C: Cpu>(
        &mut self,
        connection: &mut Connection<'db, C>,
        compiled: &mut CompiledStatement<'db>,
        params: &[Value],
        variables: &mut [Variable],
    ) -> Result<u64> {
        let CompiledStatement { prepared, targets, .. } = compiled;
        let done = self.session.execute(connection, prepared, params, &mut |row| {
            for (target, value) in targets.iter().zip(row) {
                if let Some(slot) = *target {
                    variables[slot] = Variable::fetched(value);
                }
            }
            Ok(())
        })?;
        self.statements += u64::from(done.recorded);
        self.has_written |= compiled.writes_or_locks && done.rows > 0;
        if done.ended == Some(Ended::RolledBack) {
            (self.ran.rolled_back, self.has_written) = (true, false);
        } else if self.has_written && !connection.in_transaction() {
            self.has_written = false;
            self.ran.commits += 1;
            self.ran.rows_inserted += self.session.rows_inserted();
        }
        if compiled.needs_one_row && done.rows != 1 {
            return Err(Error::failed(format_args!("\\gset needs one row, and got {}", done.rows)));
        }
        Ok(done.rows)
    }
}
