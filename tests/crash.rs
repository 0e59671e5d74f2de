//! `kill -9` at random moments. `LATCHLAB_KILLS` sets how many each test makes under each preset.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::folder::Folder;
use crate::support::{Desk, Ended, PRESETS, number, start_measuring};

fn kills() -> u32 {
    std::env::var("LATCHLAB_KILLS").map_or(2, |text| text.parse().expect("LATCHLAB_KILLS"))
}

/// Kills a process at some moment within `span`, and returns what it had printed to standard error.
fn kill_within(mut child: Child, span: Duration) -> String {
    let moment = span.mul_f64(RandomState::new().hash_one(()) as f64 / u64::MAX as f64);
    sleep(moment);
    child.kill().unwrap();
    let output = child.wait_with_output().unwrap();
    let survived = output.status.signal() == Some(9) || output.status.success();
    assert!(survived, "it failed before {moment:?}: {:#?}", Ended::from(output));
    String::from_utf8(output.stderr).unwrap()
}

fn start(command: &mut Command) -> Child {
    command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

/// The fewest commits that the lines of `-P` can stand for, given their rounding.
fn acknowledged(progress: &str) -> f64 {
    let (mut commits, mut before) = (0.0, 0.0);
    for line in progress.lines().filter_map(|line| line.strip_prefix("progress: ")) {
        let words: Vec<_> = line.split(' ').collect();
        let [seconds, tps] = [words[0], words[2]].map(|word| word.parse::<f64>().unwrap());
        commits += ((tps - 0.05).max(0.0) * (seconds - before - 0.001) - 1e-6).ceil().max(0.0);
        before = seconds;
    }
    commits
}

/// Kills runs on one folder, each time `recovery_kills` more times as it recovers.
fn survives_kills(flags: &str, recovery_kills: u32) {
    for preset in PRESETS {
        let folder = Folder::new();
        let mut history = 0.0;
        for _ in 0..kills() {
            let run = format!("run -b tpcb-like -s 2 -c 8 --preset {preset} {flags}");
            let (child, progress) = start_measuring(&mut folder.latchlab(&run));
            let commits =
                acknowledged(&(progress + &kill_within(child, Duration::from_millis(600))));
            assert!(commits > 0.0);
            for _ in 0..recovery_kills {
                let recovery = format!("run -t 1 --preset {preset}");
                kill_within(start(&mut folder.latchlab(&recovery)), Duration::from_millis(150));
            }

            let before = std::mem::replace(&mut history, folder.rows("pgbench_history"));
            assert!(history >= before + commits, "{run}: {history} rows, {before} + {commits} due");
            let sums = folder.sums();
            assert_eq!(sums, [sums[0]; 4], "{run}: a partial transaction is there");
        }
        folder.run("-b tpcb-like -c 4 -t 20");
    }
}

#[test]
fn a_kill_while_running_loses_no_acknowledged_commit() {
    survives_kills("", 0);
}

#[test]
fn a_kill_among_checkpoints_and_evictions_loses_no_acknowledged_commit() {
    survives_kills("--set max_wal_size=8MB --set shared_buffers=2MB", 0);
}

#[test]
fn a_kill_without_full_page_writes_loses_no_acknowledged_commit() {
    survives_kills("--set full_page_writes=off --set max_wal_size=8MB --set shared_buffers=2MB", 1);
}

#[test]
fn a_kill_as_a_mapped_log_wraps_loses_no_acknowledged_commit() {
    survives_kills("--set fsync=off --set wal_mapped=on --set max_wal_size=9MB", 0);
}

#[test]
fn a_kill_among_streams_loses_no_acknowledged_commit() {
    let streams = "--set wal_streams=per-client --set wal_mapped=on --set max_wal_size=9MB";
    let ids = "--set snapshot=csn-ring --set xid_range=8 --set csn_source=clock";
    survives_kills(&format!("{streams} {ids} --set clog=lock-free --set fsync=off"), 1);
}

#[test]
fn a_kill_among_independent_streams_loses_no_acknowledged_commit() {
    survives_kills("--set wal_streams=independent --set max_wal_size=9MB", 1);
}

#[test]
fn a_kill_while_recovering_loses_no_acknowledged_commit() {
    // A kill loses nothing that the kernel has, and without syncs there is far more to replay.
    survives_kills("--set fsync=off", 2);
}

/// `tpcb-like`, with the key-share locks that foreign keys would take. The savepoint puts each
/// updater in a multixact with its own lock, whatever the other clients do.
const SHARING_TRANSFER: &str = r"\set aid random(1, 100000 * :scale)
\set tid random(1, 10 * :scale)
\set bid random(1, :scale)
\set delta random(-5000, 5000)
BEGIN;
SELECT 1 FROM pgbench_accounts WHERE aid = :aid FOR KEY SHARE;
SELECT 1 FROM pgbench_tellers WHERE tid = :tid FOR KEY SHARE;
SELECT 1 FROM pgbench_branches WHERE bid = :bid FOR KEY SHARE;
SAVEPOINT s;
UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
UPDATE pgbench_tellers SET tbalance = tbalance + :delta WHERE tid = :tid;
UPDATE pgbench_branches SET bbalance = bbalance + :delta WHERE bid = :bid;
INSERT INTO pgbench_history (tid, bid, aid, delta) VALUES (:tid, :bid, :aid, :delta);
COMMIT;
";

#[test]
fn a_kill_among_multixacts_loses_no_acknowledged_commit() {
    let desk = Desk::with_script(SHARING_TRANSFER);
    let script = desk.path().join("script.sql");
    survives_kills(&format!("-f {}@4 --set max_wal_size=8MB", script.display()), 1);
}

#[test]
fn a_kill_leaves_asynchronous_commits_whole_or_absent() {
    for preset in PRESETS {
        let folder = Folder::new();
        for _ in 0..kills() {
            let run = format!(
                "run -b tpcb-like -b savepoint-locks -c 8 --preset {preset} \
                 --set synchronous_commit=off --set shared_buffers=2MB --set max_wal_size=16MB"
            );
            kill_within(start_measuring(&mut folder.latchlab(&run)).0, Duration::from_millis(400));
            folder.check();
            let sums = folder.sums();
            assert_eq!(sums, [sums[0]; 4], "{run}");
        }
    }
}

#[test]
fn a_load_that_was_killed_is_started_again() {
    for preset in PRESETS {
        let flags = format!("-s 3 --partitions 2 -t 1 --preset {preset}");
        let started = Instant::now();
        Folder::new().run(&flags);
        let span = started.elapsed();
        for _ in 0..kills() {
            let folder = Folder::new();
            kill_within(start(&mut folder.latchlab(&format!("run {flags}"))), span);
            let check = folder.attempt("check");
            assert!(check.code == Some(0) || check.stderr.contains("no data"), "{check:#?}");

            folder.run(&format!("-b tpcb-like {flags}"));
            let tables = &folder.check()["tables"];
            let rows = ["pgbench_accounts", "pgbench_history"].map(|t| number(&tables[t]["rows"]));
            assert_eq!(rows, [300_000.0, 1.0]);
        }
    }
}

#[test]
fn unlogged_tables_outlive_a_clean_end_and_are_loaded_again_after_a_kill() {
    let folder = Folder::new();
    folder.run("-b tpcb-like -s 2 -t 10 --unlogged-tables");
    folder.run("-b tpcb-like -t 10");
    assert_eq!([folder.rows("pgbench_history"), folder.rows("pgbench_history")], [20.0; 2]);

    kill_within(start_measuring(&mut folder.latchlab("run -b tpcb-like")).0, Duration::ZERO);
    assert_eq!(folder.rows("pgbench_accounts"), 0.0);
    let result = folder.run("-b tpcb-like -t 10");
    assert!(result["scale"] == 2 && result["unlogged_tables"] == true);
    assert_eq!(folder.rows("pgbench_history"), 10.0);
}
