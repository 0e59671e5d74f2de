//! The built-in workloads as scripts, for `--show-script` and for the report of commands.

use crate::script::Builtin;

const SELECT_ONLY: &str = r"\set aid random(1, :scale * 100000)
SELECT abalance FROM pgbench_accounts WHERE aid = :aid;
";

const PARTITION_SELECT: &str = r"-- For partitions by range. Give their number with -D partitions=N.
\set aid random(1, :scale * 100000)
\set part 1 + (:aid - 1) / ((:scale * 100000 + :partitions - 1) / :partitions)
SELECT abalance FROM pgbench_accounts_:part WHERE aid = :aid;
";

const SAVEPOINT_LOCKS: &str = r"\set aid random(1, :scale * 100000)
\set tid random(1, :scale * 10)
BEGIN;
SELECT abalance FROM pgbench_accounts WHERE aid = :aid FOR UPDATE;
SAVEPOINT s1;
SELECT tbalance FROM pgbench_tellers WHERE tid = :tid FOR UPDATE;
SAVEPOINT s2;
SELECT abalance FROM pgbench_accounts WHERE aid = :aid FOR UPDATE;
COMMIT;
";

/// The three parts of `tpcb-like`. `simple-update` leaves out the second.
const ACCOUNT: &str = r"\set aid random(1, :scale * 100000)
\set bid random(1, :scale)
\set tid random(1, :scale * 10)
\set delta random(-5000, 5000)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
SELECT abalance FROM pgbench_accounts WHERE aid = :aid;
";
const TELLER_AND_BRANCH: &str = "\
UPDATE pgbench_tellers SET tbalance = tbalance + :delta WHERE tid = :tid;
UPDATE pgbench_branches SET bbalance = bbalance + :delta WHERE bid = :bid;
";
const HISTORY: &str = "\
INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) \
VALUES (:tid, :bid, :aid, :delta, CURRENT_TIMESTAMP);
COMMIT;
";

impl Builtin {
    /// A script that draws the same numbers and runs the same statements. `bulk-insert` has none,
    /// because a script cannot supply the rows of a `COPY`.
    pub fn script(self) -> Option<String> {
        let commands = match self {
            Self::SelectOnly => SELECT_ONLY,
            Self::TpcbLike => &[ACCOUNT, TELLER_AND_BRANCH, HISTORY].concat(),
            Self::SimpleUpdate => &[ACCOUNT, HISTORY].concat(),
            Self::SavepointLocks => SAVEPOINT_LOCKS,
            Self::SelectOne => "SELECT 1;\n",
            Self::PartitionSelect => PARTITION_SELECT,
            Self::BulkInsert => return None,
        };
        Some(format!("-- {}: {}\n{commands}", self.name(), self.summary()))
    }

    /// Each statement of one transaction, in order, with its line in the script.
    pub(crate) fn statements(self) -> Vec<(u32, String)> {
        let script = self.script().unwrap_or_else(|| "COPY, or INSERT ... SELECT".into());
        let lines = (1..).zip(script.lines().map(String::from));
        lines.filter(|(_, text)| !text.starts_with(['\\', '-'])).collect()
    }
}
