//! Scripts that share row locks.

use serde_json::Value;

use crate::support::{Desk, PRESETS, items, locks_per_transaction, number};

/// Runs eight clients that each hold a lock on one row for 5 ms at a time.
fn hold(clause: &str, preset: &str) -> Value {
    let select = format!("SELECT bbalance FROM pgbench_branches WHERE bid = 1 {clause}");
    let desk = Desk::with_script(format!("BEGIN;\n{select};\n\\sleep 5 ms\nCOMMIT;\n"));
    desk.run(&format!("-c 8 -t 20 --preset {preset}"))
}

fn row_waits(result: &Value) -> f64 {
    let is_for_rows =
        |lock: &&Value| lock["name"] == "Lock:tuple" || lock["name"] == "Lock:transactionid";
    items(&result["locks"]).iter().filter(is_for_rows).map(|lock| number(&lock["contended"])).sum()
}

#[test]
fn sharers_of_one_row_use_multixacts_and_never_wait() {
    for (preset, clause) in PRESETS.into_iter().flat_map(|it| [(it, "KEY SHARE"), (it, "SHARE")]) {
        let result = hold(&format!("FOR {clause}"), preset);
        assert_eq!(row_waits(&result), 0.0, "{result:#}");
        for name in ["LWLock:MultiXactOffsetSLRU", "LWLock:MultiXactMemberSLRU"] {
            assert!(locks_per_transaction(&result, name) > 0.5, "{result:#}");
        }
    }
}

#[test]
fn exclusive_lockers_of_one_row_wait_and_need_no_multixact() {
    for clause in ["FOR NO KEY UPDATE", "FOR UPDATE"] {
        let result = hold(clause, "pg18");
        assert!(row_waits(&result) > 0.0, "{result:#}");
        assert_eq!(locks_per_transaction(&result, "LWLock:MultiXactMemberSLRU"), 0.0);
    }
}
