//! The workloads that update and lock rows, and the log.

use latchlab_engine::{Action, Rows};

use crate::folder::{Folder, values};
use crate::support::{Ended, PRESETS, latchlab, locks_per_transaction, number, passed, run, warns};

#[test]
fn tpcb_like_passes_with_many_clients_a_tiny_pool_and_ids_past_32_bits() {
    for preset in PRESETS {
        for flags in [
            "-c 256 -t 1 --set fsync=on",
            "-c 256 -T 0.3 --set synchronous_commit=off",
            "-c 8 -t 300 --set shared_buffers=2MB",
            // The ids pass 2^32 after 7296 transactions.
            "-c 8 -t 1200 --set first_xid=4294960000 --set synchronous_commit=off",
        ] {
            let result = run(&format!("-b tpcb-like {flags} --preset {preset}"));
            assert!(result["failures"] == 0 && number(&result["transactions"]) > 0.0);
            assert_eq!(result["rows_inserted"], result["transactions"]);
            let [mean, max] = ["mean", "max"].map(|name| number(&result["latency_ns"][name]));
            assert!(mean <= max, "{result:#}");
        }
    }
}

#[test]
fn all_workloads_mix_on_partitions() {
    for preset in PRESETS {
        run(&format!(
            "-b select-only@20 -b tpcb-like@10 -b savepoint-locks@5 -N -b bulk-insert -s 2 -c 24 \
             -t 100 --partitions 3 --set shared_buffers=16MB --set synchronous_commit=off \
             --preset {preset}"
        ));
    }
}

#[test]
fn history_holds_what_pgbench_writes_for_the_same_seed() {
    for flags in ["-b tpcb-like", "--skip-some-updates"] {
        let folder = Folder::new();
        folder.run(&format!("{flags} -s 2 -t 3 --random-seed 42"));
        let history = folder.open(|database| {
            ["aid", "bid", "tid", "delta"].map(|column| values(database, "pgbench_history", column))
        });
        // Observed from pgbench 15.
        assert_eq!(history, [[167063, 172780, 185988], [2, 1, 1], [2, 10, 20], [-170, -4944, 10]]);
        let sum: i64 = history[3].iter().sum();
        let others = if flags == "-b tpcb-like" { sum } else { 0 };
        assert_eq!(folder.sums(), [sum, others, others, sum]);
    }
}

#[test]
fn a_tpcb_transaction_takes_the_locks_of_a_postgresql_backend() {
    let result = run("-b tpcb-like -t 2000 --set autovacuum=off");
    for (lock, least, most) in [
        ("LWLock:ProcArray", 11.0, 11.3),
        ("LWLock:LockFastPath", 13.9, 14.1),
        ("LWLock:LockManager", 2.0, 2.1),
        ("LWLock:XidGen", 1.0, 1.0),
    ] {
        let taken = locks_per_transaction(&result, lock);
        assert!((least..=most).contains(&taken), "{taken} of {lock}");
    }
}

#[test]
fn savepoint_locks_locks_rows_in_subtransactions() {
    let result = run("-b savepoint-locks -t 500");
    assert!(locks_per_transaction(&result, "LWLock:XidGen") == 2.0);
    assert!(locks_per_transaction(&result, "LWLock:SubtransSLRU") >= 1.0);
}

#[test]
fn pruning_keeps_tellers_and_branches_small() {
    assert_pruned("-c 1 -t 10000 --set fsync=off");
}

#[test]
#[ignore = "takes thirty seconds"]
fn pruning_keeps_up_with_eight_clients() {
    assert_pruned("-c 8 -T 20");
    assert_pruned("-c 8 -T 10 --set fsync=off");
}

fn assert_pruned(flags: &str) {
    // A version takes at least a header of 24 bytes, 8 of columns, and a slot of 4.
    const MOST_VERSIONS_PER_PAGE: f64 = 8192.0 / 36.0;
    let folder = Folder::new();
    let versions = number(&folder.run(&format!("-b tpcb-like {flags}"))["transactions"]);
    let tables = &folder.check()["tables"];
    for table in ["pgbench_tellers", "pgbench_branches"] {
        let pages = number(&tables[table]["pages"]);
        assert!(pages <= versions / MOST_VERSIONS_PER_PAGE / 10.0, "{tables:#}");
    }
}

#[test]
fn one_client_flushes_for_each_commit_unless_nothing_needs_it() {
    let wal = |flags: &str| {
        let result = run(&format!("-N -t 300 {flags}"));
        assert_eq!(result["wal"]["commits"], 300);
        ["bytes", "flushes"].map(|name| number(&result["wal"][name]))
    };
    let [bytes, flushes] = wal("");
    assert!(flushes >= 300.0 && bytes > 300.0 * 100.0);
    assert!(wal("--set synchronous_commit=off")[1] < 150.0);
    let [unlogged_bytes, flushes] = wal("--unlogged-tables");
    assert!(unlogged_bytes < 300.0 * 100.0 && flushes < 150.0);
    assert_eq!(run("-S -t 300")["wal"]["bytes"], 0);
}

#[test]
#[ignore = "needs a disk whose flush takes longer than a few transactions"]
fn thirty_two_clients_share_their_flushes() {
    let result = Folder::new().run("-N -s 10 -c 32 -T 5");
    let commits_per_flush = number(&result["transactions"]) / number(&result["wal"]["flushes"]);
    assert!(commits_per_flush >= 5.0 || warns(&result, "memory-filesystem"), "{result:#}");
}

#[test]
fn flushes_to_memory_are_warned_of() {
    let in_memory = |flags: &str| passed(latchlab(flags).env("TMPDIR", "/dev/shm"));
    let result = in_memory("run --json -N -t 5");
    assert!(result["filesystem"] == "tmpfs" && warns(&result, "memory-filesystem"));
    assert!(!warns(&in_memory("run --json -S -t 5"), "memory-filesystem"));
}

#[test]
fn a_balance_that_overflows_ends_the_run_and_leaves_the_data_sound() {
    let folder = Folder::new();
    folder.run("-t 1");
    folder.open(|database| {
        let table = database.table("pgbench_branches").unwrap();
        let balance = table.column("bbalance").unwrap();
        let changed = database.connect().unwrap().statement(|statement| {
            statement.modify(table, Rows::All, Action::Update, &mut table.row(), |row| {
                row.set_int(balance, i32::MAX.into()).map(|()| true)
            })
        });
        assert_eq!(changed.unwrap(), 1);
    });
    // With no time limit, only the failure can end the others' waits.
    let mut command =
        folder.latchlab("run -b tpcb-like -c 8 -t 1000000 --set fsync=off --random-seed 42");
    Ended::of(&mut command).assert_error(1, &["bbalance"]);
    let [accounts, tellers, branches, history] = folder.sums();
    assert_eq!([tellers, branches - i64::from(i32::MAX), history], [accounts; 3]);
}
