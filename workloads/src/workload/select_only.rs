//! `SELECT abalance FROM pgbench_accounts WHERE aid = :aid`, for a uniformly random account.

use latchlab_engine::{Connection, Cpu, Database, Result};

use super::balances::BalanceStatements;
use super::recorder::Recorder;
use crate::layout::Layout;
use crate::pgbench::ACCOUNTS;
use crate::random::Random;

pub(super) struct SelectOnly<'db>(BalanceStatements<'db>);

impl<'db> SelectOnly<'db> {
    pub fn new(database: &'db Database, layout: &Layout) -> Result<Self> {
        BalanceStatements::new(database, &ACCOUNTS, layout).map(Self)
    }

    #[inline(always)]
    pub fn transact<C: Cpu>(
        &mut self,
        connection: &mut Connection<'db, C>,
        random: &mut Random,
        recorder: &mut impl Recorder,
    ) -> Result<()> {
        let aid = self.0.draw(random);
        self.0.select(connection, aid, recorder).map(drop)
    }

    /// Runs up to `most` transactions, one after another, and returns how many are left.
    #[inline(never)]
    pub fn repeat<C: Cpu>(
        &mut self,
        connection: &mut Connection<'db, C>,
        random: &mut Random,
        recorder: &mut impl Recorder,
        most: u64,
        is_stopped: impl Fn() -> bool,
    ) -> (u64, Result<()>) {
        for left in (1..most + 1).rev() {
            if is_stopped() {
                return (left, Ok(()));
            }
            if let Err(error) = self.transact(connection, random, recorder) {
                return (left, Err(error));
            }
        }
        (0, Ok(()))
    }
}
