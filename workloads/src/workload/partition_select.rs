//! `SELECT abalance FROM pgbench_accounts_N WHERE aid = :aid`, for a uniformly random account.
//!
//! It names the account's partition, so there are as many distinct statements as partitions, and
//! none of them locks the parent.

use std::sync::Arc;

use latchlab_engine::{
    CachedPlan, Connection, Cpu, Database, Error, ErrorKind, Query, Result, Table,
};

use super::Workload;
use super::balances::{BalanceStatements, select_text};
use super::recorder::Recorder;
use crate::layout::Layout;
use crate::pgbench::ACCOUNTS;
use crate::random::Random;

/// The query for each partition, in order. There may be thousands, so the clients share them.
pub(super) fn queries(layout: &Layout) -> Arc<[Query]> {
    let table = |number| format!("{}_{number}", ACCOUNTS.name);
    (1..=layout.partitions).map(|n| Query::new(&select_text(&ACCOUNTS, &table(n)))).collect()
}

pub(super) struct PartitionSelect<'db> {
    parent: &'db Table,
    accounts: BalanceStatements<'db>,
    queries: Arc<[Query]>,
    /// The plan of each query.
    plans: Vec<CachedPlan>,
}

impl<'db> PartitionSelect<'db> {
    pub fn new(database: &'db Database, workload: &Workload) -> Result<Self> {
        Ok(Self {
            parent: database.table(ACCOUNTS.name)?,
            accounts: BalanceStatements::new(database, &ACCOUNTS, &workload.layout)?,
            queries: workload.partition_queries.clone(),
            plans: vec![CachedPlan::new(true); workload.partition_queries.len()],
        })
    }

    pub fn transact<C: Cpu>(
        &mut self,
        connection: &mut Connection<'db, C>,
        random: &mut Random,
        recorder: &mut impl Recorder,
    ) -> Result<()> {
        let aid = self.accounts.draw(random);
        let place = self.parent.partition_for(aid).filter(|&place| place < self.queries.len());
        let place = place.ok_or_else(|| {
            Error::new(ErrorKind::Corrupt, format_args!("no partition holds account {aid}"))
        })?;
        let source =
            (&self.parent.partitions()[place], self.queries[place], Some(&mut self.plans[place]));
        self.accounts.select_from(connection, source, aid, recorder).map(drop)
    }
}
