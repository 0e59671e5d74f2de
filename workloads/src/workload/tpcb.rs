//! pgbench's `tpcb-like`, and `simple-update`, which leaves out the teller and the branch.

use latchlab_engine::{
    CachedPlan, Column, Connection, Cpu, Database, Isolation, Planner, Pruned, Query, Result, Row,
    Table, TableUse,
};

use super::Workload;
use super::balances::BalanceStatements;
use super::recorder::Recorder;
use crate::pgbench::{ACCOUNTS, BRANCHES, HISTORY, HISTORY_COLUMNS, TELLERS};
use crate::random::Random;

const LARGEST_DELTA: i64 = 5000;

pub(super) struct Tpcb<'db> {
    accounts: BalanceStatements<'db>,
    tellers: BalanceStatements<'db>,
    branches: BalanceStatements<'db>,
    updates_all: bool,
    history: &'db Table,
    columns: [Column; 5],
    entry: Row,
    insert: Query,
    insert_plan: CachedPlan,
    clock_zero_us: i64,
}

impl<'db> Tpcb<'db> {
    pub fn tpcb_like(database: &'db Database, workload: &Workload) -> Result<Self> {
        let history = database.table(HISTORY)?;
        let [tid, bid, aid, delta, mtime] = HISTORY_COLUMNS.map(|name| history.column(name));
        let columns = [tid?, bid?, aid?, delta?, mtime?];
        let names = HISTORY_COLUMNS.join(", ");
        Ok(Self {
            accounts: BalanceStatements::new(database, &ACCOUNTS, &workload.layout)?,
            tellers: BalanceStatements::new(database, &TELLERS, &workload.layout)?,
            branches: BalanceStatements::new(database, &BRANCHES, &workload.layout)?,
            updates_all: true,
            history,
            columns,
            entry: latchlab_sql::default_row(history, &columns)?,
            insert: Query::new(&format!(
                "INSERT INTO {HISTORY} ({names}) VALUES ($1, $2, $3, $4, CURRENT_TIMESTAMP)"
            )),
            insert_plan: CachedPlan::new(true),
            clock_zero_us: workload.clock_zero_us,
        })
    }

    pub fn simple_update(database: &'db Database, workload: &Workload) -> Result<Self> {
        Ok(Self { updates_all: false, ..Self::tpcb_like(database, workload)? })
    }

    pub fn transact<C: Cpu>(
        &mut self,
        connection: &mut Connection<'db, C>,
        random: &mut Random,
        recorder: &mut impl Recorder,
    ) -> Result<()> {
        let aid = self.accounts.draw(random);
        let bid = self.branches.draw(random);
        let tid = self.tellers.draw(random);
        let delta = random.between(-LARGEST_DELTA, LARGEST_DELTA);
        // CURRENT_TIMESTAMP is the start of the transaction.
        let mtime = self.clock_zero_us + connection.cpu().now().as_micros() as i64;
        let entry = [tid, bid, aid, delta, mtime];

        recorder.start(connection.cpu());
        connection.begin(Isolation::ReadCommitted)?;
        recorder.end(connection.cpu(), 0);
        let written = self.accounts.credit(connection, aid, delta, recorder)?;
        let read = self.accounts.select(connection, aid, recorder)?;
        recorder.expect(read == written, &ACCOUNTS, aid);
        if self.updates_all {
            self.tellers.credit(connection, tid, delta, recorder)?;
            self.branches.credit(connection, bid, delta, recorder)?;
        }
        let history = self.history;
        let plan = move |planner: &mut Planner<'_, C>| {
            planner.lock_table(history, TableUse::Insert, Pruned::No)
        };
        recorder.execute(connection, (&self.insert, &mut self.insert_plan), plan, |statement| {
            for (column, value) in self.columns.into_iter().zip(entry) {
                self.entry.set_int(column, value)?;
            }
            statement.insert(self.history, &self.entry).map(|()| 1)
        })?;
        connection.commit()?;
        recorder.end(connection.cpu(), 0);

        let [branches, tellers, accounts, history] = &mut recorder.ledger().pgbench;
        accounts.credit(aid, delta);
        history.add(entry);
        if self.updates_all {
            tellers.credit(tid, delta);
            branches.credit(bid, delta);
        }
        Ok(())
    }
}
