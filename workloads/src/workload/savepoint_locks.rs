//! Row locks in subtransactions: each commit sets two xids in the clog, and changes no data.

use latchlab_engine::{Connection, Cpu, Database, Isolation, Result};

use super::Ledger;
use super::balances::BalanceStatements;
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
        ledger: &mut Ledger,
    ) -> Result<()> {
        let (aid, tid) = (self.accounts.draw(random), self.tellers.draw(random));
        connection.begin(Isolation::ReadCommitted)?;
        self.accounts.lock(connection, aid, ledger)?;
        let _first = connection.savepoint()?;
        self.tellers.lock(connection, tid, ledger)?;
        let _second = connection.savepoint()?;
        self.accounts.lock(connection, aid, ledger)?;
        connection.commit()
    }
}
