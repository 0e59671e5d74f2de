//! Row locks in subtransactions: each commit sets two xids in the clog, and changes no data.

use latchlab_engine::{Connection, Cpu, Database, Isolation, Result};

use super::balances::BalanceStatements;
use super::recorder::Recorder;
use crate::layout::Layout;
use crate::pgbench::{ACCOUNTS, TELLERS};
use crate::random::Random;

pub(super) struct SavepointLocks<'db> {
    accounts: BalanceStatements<'db>,
    tellers: BalanceStatements<'db>,
}

impl<'db> SavepointLocks<'db> {
    pub fn new(database: &'db Database, layout: &Layout) -> Result<Self> {
        Ok(Self {
            accounts: BalanceStatements::new(database, &ACCOUNTS, layout)?,
            tellers: BalanceStatements::new(database, &TELLERS, layout)?,
        })
    }

    pub fn transact<C: Cpu>(
        &mut self,
        connection: &mut Connection<'db, C>,
        random: &mut Random,
        recorder: &mut impl Recorder,
    ) -> Result<()> {
        let (aid, tid) = (self.accounts.draw(random), self.tellers.draw(random));
        recorder.start(connection.cpu());
        connection.begin(Isolation::ReadCommitted)?;
        recorder.end(connection.cpu(), 0);
        self.accounts.lock(connection, aid, recorder)?;
        let _first = connection.savepoint()?;
        recorder.end(connection.cpu(), 0);
        self.tellers.lock(connection, tid, recorder)?;
        let _second = connection.savepoint()?;
        recorder.end(connection.cpu(), 0);
        self.accounts.lock(connection, aid, recorder)?;
        connection.commit().inspect(|()| recorder.end(connection.cpu(), 0))
    }
}
