//! Statement statistics, the protocols, private work, and the workloads that show them.

use crate::support::{Ended, items, latchlab, locks_per_transaction, number, run};

#[test]
fn a_statement_takes_the_locks_of_its_protocol() {
    const LOCKS: [&str; 4] = [
        "LWLock:pg_stat_statements",
        "SpinLock:StatementEntry",
        "LWLock:StatementEntry",
        "LWLock:ProcArray",
    ];
    for (flags, expected) in [
        ("off -M simple", [0.0, 0.0, 0.0, 2.0]),
        ("spinlock -M prepared", [1.0, 1.0, 0.0, 2.0]),
        ("spinlock -M simple", [2.0, 1.0, 0.0, 2.0]),
        ("spinlock -M extended", [2.0, 1.0, 0.0, 3.0]),
        ("lwlock -M simple --set track_planning=on", [3.0, 0.0, 2.0, 2.0]),
        ("per-client -M simple --set track_planning=on", [0.0, 0.0, 0.0, 2.0]),
    ] {
        let result = run(&format!("-b select-one -c 4 -t 2000 --set statement_stats={flags}"));
        // Making the entry takes the table's lock once more.
        let taken =
            LOCKS.map(|lock| (locks_per_transaction(&result, lock) * 100.0).round() / 100.0);
        assert_eq!(taken, expected, "{flags}");
        assert_eq!(result["buffers"]["hits"], 0);
        let has_region = items(&result["regions"]).iter().any(|r| r["name"] == "statements");
        assert_eq!(
            [has_region, result["statements"]["calls"] == 8000],
            [!flags.starts_with("off"); 2]
        );
    }
}

#[test]
fn a_tpcb_transaction_is_five_calls() {
    let result = run("-b tpcb-like -t 100 --set statement_stats=spinlock");
    assert!(result["statements"]["calls"] == 500 && result["statements"]["entries"] == 5);
}

#[test]
fn the_check_covers_the_warm_up_groups_pauses_and_waits_that_the_deadline_ends() {
    let result = run("-b tpcb-like -c 16 -T 0.15 --warmup 0.15 --group 1:bulk-insert \
                      -D limit=512kB -M simple --set statement_stats=lwlock");
    assert!(number(&result["statements"]["calls"]) > 5.0 * number(&result["transactions"]));
}

#[test]
fn each_partition_has_a_statement_of_its_own() {
    for (partitions, flags) in [
        (1000, "--set statement_stats=spinlock"),
        (13, "--set statement_stats=per-client --partition-method hash"),
    ] {
        let result = run(&format!(
            "-b partition-select --partitions {partitions} -c 2 -t 10000 --random-seed 1 {flags}"
        ));
        assert_eq!(result["statements"]["entries"], partitions);
        assert_eq!(locks_per_transaction(&result, "Lock:relation"), 2.0, "not the parent's");
    }
}

#[test]
fn work_is_cpu_time_however_many_clients_share_a_cpu_and_is_stated() {
    let result = run("-b select-one -c 16 -t 10 --set work=1.5ms");
    let used = number(&result["cpu"]["user_seconds"]) + number(&result["cpu"]["system_seconds"]);
    // Processor time, unlike elapsed time, does not depend on what else the machine is running.
    assert!((0.5..3.0).contains(&(used / (160.0 * 0.0015))), "{used} s");

    let text = |flags| Ended::of(&mut latchlab(flags)).succeeded().stdout;
    assert!(text("run -t 1 --set work=30us").contains("30us of private CPU time"));
    assert!(!text("run -t 1").contains("private CPU time"));
}
