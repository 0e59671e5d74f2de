//! Ways in which benchmark tools mislead, each with its right outcome.
//!
//! Others are tested with their subject: drift and Ctrl-C in `compare`; output paths in `saved`;
//! missing nodes and pinning in `placement`; `-t` with `-T` and too few buffers in `bad_input`; the
//! start barrier in `process`; seeds in `run`; small pools in `oracle`; and encodings in `scripts`.
//! What no run can provoke at will has unit tests: a 200 s sample and 2^32 samples in the driver's
//! `latency`, and a cgroup's quota and throttling in `host` and `warning`.
//!
//! A bound on a time is one that a slow machine cannot break, or is very far away.

use std::process::Command;
use std::thread;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::support::{Desk, Ended, items, latchlab, number, run, warns};

const MILLISECOND: f64 = 1e6;

#[test]
fn latency_counts_from_the_schedule_of_a_rate_that_is_not_reached() {
    let result = Desk::with_script("\\sleep 10 ms\n").run("-R 200 -T 2");
    assert!(number(&result["tps"]) <= 100.0 && warns(&result, "rate-not-reached"), "{result:#}");
    let [latency, lag, longest_lag] =
        [&result["latency_ns"]["mean"], &result["lag_ns"]["mean"], &result["lag_ns"]["max"]]
            .map(number);
    assert!(100.0 * MILLISECOND < lag && lag < longest_lag, "{result:#}");
    assert!(latency - lag >= 9.9 * MILLISECOND, "{result:#}");
}

#[test]
fn percentiles_are_in_order_for_one_transaction_and_for_the_shortest() {
    for flags in ["-t 1", "-b select-one -t 1", "-b select-one -t 20000"] {
        let latency = &run(flags)["latency_ns"];
        let figures = ["min", "p50", "p99", "max"].map(|name| number(&latency[name]));
        assert!(figures[0] > 0.0 && figures.is_sorted(), "{flags}: {latency}");
    }
}

#[test]
fn statements_that_find_nothing_are_shown_and_warned_of() {
    for (aid, rows) in [(-5, 0), (5, 50)] {
        let update = format!("UPDATE pgbench_accounts SET abalance = 1 WHERE aid = {aid}");
        let result = Desk::with_script(format!("-- One update.\n{update};\n")).run("-r -t 50");
        let [command] = items(&result["scripts"][0]["commands"]) else { panic!("{result:#}") };
        assert!(command["text"].as_str().unwrap().starts_with("UPDATE pgbench_accounts"));
        assert!(
            command["line"] == 2 && command["runs"] == 50 && command["rows"] == rows,
            "{command}"
        );
        assert!(number(&command["mean_ns"]) > 0.0);
        assert_eq!(warns(&result, "rows-missed"), rows == 0);
    }
}

#[test]
fn transactions_and_rollbacks_cover_the_same_window() {
    let desk = Desk::with_script(
        "BEGIN;\nUPDATE pgbench_tellers SET tbalance = 1 WHERE tid = :client_id + 1;\nROLLBACK;\n",
    );
    let result = desk.run("-c 2 --warmup 0.1 -T 0.5 --data-dir data");
    assert!(number(&result["transactions"]) > 0.0 && result["failures"] == 0, "{result:#}");
    assert_eq!(result["rollbacks"], result["transactions"]);
    assert_eq!(desk.query("SELECT sum(tbalance) FROM pgbench_tellers"), "0\n");
}

#[test]
fn a_deadlock_is_counted_and_both_clients_go_on() {
    // In its first transaction, each client waits until the other holds its row.
    let desk = Desk::with_script(
        r"BEGIN;
        UPDATE pgbench_tellers SET tbalance = tbalance + 1 WHERE tid = 1 + :client_id;
        \if :first
            \set first 0
            \sleep 1 s
            UPDATE pgbench_tellers SET tbalance = tbalance + 1 WHERE tid = 2 - :client_id;
        \else
            UPDATE pgbench_tellers SET tbalance = tbalance + 1 WHERE tid = 3 + :client_id;
        \endif
        COMMIT;",
    );
    let result = desk.run("-c 2 -t 5 -D first=1 --data-dir data");
    assert!(result["failures"] == 1 && result["transactions"] == 9, "{result:#}");
    assert_eq!(desk.query("SELECT sum(tbalance) FROM pgbench_tellers"), "18\n");
}

#[test]
fn an_overflow_ends_the_run_and_enters_no_comparison() {
    let desk = Desk::with_script("\nUPDATE pgbench_branches SET bbalance = bbalance + 1000000000;");
    desk.attempt("-t 3 --data-dir data").assert_error(1, &["script.sql:2", "out of range"]);
    assert_eq!(desk.query("SELECT bbalance FROM pgbench_branches"), "2000000000\n");

    let compare = "compare --json -f script.sql -t 3 --runs 2 --vary preset=pg18,tuned";
    let ended = Ended::of(&mut desk.latchlab(compare));
    assert!(ended.code == Some(1) && ended.stderr.contains("out of range"), "{ended:#?}");
    assert!(!ended.stdout.contains("verdict"), "{ended:#?}");
}

#[test]
fn sleeps_and_lock_waits_end_at_the_deadline_and_leave_no_latency() {
    let behind_a_sleeper =
        "BEGIN;\nUPDATE pgbench_branches SET bbalance = 1;\nSELECT pg_sleep(3000);\nEND;";
    for script in ["SELECT pg_sleep(3000);", "\\sleep 3000 s", behind_a_sleeper] {
        let result = Desk::with_script(script).run("-c 2 -T 0.2");
        assert!(number(&result["seconds"]) < 60.0, "{result:#}");
        assert!(result["transactions"] == 0 && result["latency_ns"].is_null(), "{result:#}");
    }
    let text = Desk::with_script("\\sleep 3000 s").attempt("-T 0.1").succeeded().stdout;
    assert!(
        text.lines().any(|line| line.starts_with("latency") && line.ends_with("n/a")),
        "{text}"
    );
}

/// How a command ends when the kernel answers one system call with `EPERM`, as in a container.
fn denied(call: i64, command: Command) -> Ended {
    failing(call, libc::EPERM, command)
}

/// The same, with any error.
fn failing(call: i64, error: i32, mut command: Command) -> Ended {
    let (rules, error) = ([(call, Vec::new())].into(), SeccompAction::Errno(error as u32));
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, error, architecture).unwrap();
    let program = BpfProgram::try_from(filter).unwrap();
    // A filter binds only the thread that sets it, and that thread's children.
    let confined = thread::spawn(move || {
        seccompiler::apply_filter(&program).unwrap();
        Ended::of(&mut command)
    });
    confined.join().unwrap()
}

#[test]
fn a_placement_that_the_kernel_denies_is_not_reported_as_done() {
    for (call, setting, plain, placed) in [
        (libc::SYS_mbind, "memory", "first-touch", "interleave"),
        (libc::SYS_sched_setaffinity, "affinity", "none", "compact"),
    ] {
        let result = |flags: String| denied(call, latchlab(&flags)).succeeded().json();
        let run = result(format!("run --json -S -t 5 --set {setting}={placed}"));
        let warning = items(&run["warnings"]).iter().find(|each| each["code"] == "not-applied");
        let message = warning.and_then(|warning| warning["message"].as_str());
        assert!(message.is_some_and(|text| text.contains("not permitted")), "{run:#}");

        let results =
            result(format!("compare --json -S -t 5 --runs 2 --vary {setting}={plain},{placed}"));
        let cell = &results["comparisons"][0];
        assert!(cell["verdict"] == "cannot-tell" && cell["low"].is_null(), "{cell:#}");
        assert!(warns(&results, "not-applied"), "{results:#}");
    }
}

#[test]
fn a_scale_that_does_not_fit_the_disk_is_refused_before_loading() {
    let desk = Desk::new();
    // The largest scale takes about 300 GB. A disk that may have room needs more to fill it.
    let large = "-s 20000 -b bulk-insert -S -c 9999 -D rows=100000000 -D filler=8000";
    let may_fit = latchlab_numa::host::disk_available(desk.path()).unwrap() > 200 << 30;
    let flags = if may_fit { large } else { "-s 20000" };
    let ended = Ended::of(&mut desk.latchlab(&format!("run {flags} --data-dir data")));
    ended.assert_error(2, &["needs", "of disk", "free"]);
    assert!(!desk.path().join("data").exists());
}

#[test]
fn clients_that_finish_early_are_shown_and_warned_of() {
    let result = Desk::with_script("\\if :client_id = 7\n\\sleep 600 ms\n\\endif\nSELECT 1;")
        .run("-c 8 -t 2");
    assert!(number(&result["seconds"]) > 1.0 && warns(&result, "short-run"), "{result:#}");
    assert!(result["slowest_client"]["client"] == 7 && result["fastest_client"]["client"] != 7);
}

#[test]
fn scale_is_that_of_the_kept_data() {
    let desk = Desk::with_script("INSERT INTO pgbench_history (delta) VALUES (:scale);");
    Ended::of(&mut desk.latchlab("run -s 2 -t 1 --set fsync=off --data-dir data")).succeeded();
    desk.run("-t 1 --data-dir data");
    assert_eq!(desk.query("SELECT delta FROM pgbench_history"), "2\n");
}

#[test]
fn a_counted_run_outlasts_the_default_time() {
    let result = Desk::with_script("\\sleep 100 ms").run("-t 55");
    assert!(result["transactions"] == 55 && number(&result["seconds"]) >= 5.5, "{result:#}");
}

#[test]
fn a_file_system_that_cannot_reserve_space_or_sync_a_folder_is_usable() {
    let errors = [libc::EINVAL, libc::EOPNOTSUPP].map(|error| (libc::SYS_fallocate, error));
    // Files are synced with `fdatasync`, and only folders with `fsync`.
    for (call, error) in errors.into_iter().chain([(libc::SYS_fsync, libc::EINVAL)]) {
        let desk = Desk::new();
        let run =
            desk.latchlab("run --json -b bulk-insert -D rows=20000 -c 2 -t 2 --data-dir data");
        assert_eq!(failing(call, error, run).succeeded().json()["check"], "passed");
        assert_eq!(desk.query("SELECT count(*) FROM pgbench_accounts"), "100000\n");
    }
}

#[test]
fn arms_that_insert_different_numbers_of_rows_are_warned_of() {
    let mut compare = latchlab("compare -b bulk-insert -t 20 --runs 2 --machine desktop-8t");
    let ended = Ended::of(compare.args(["--arm", "few=-D rows=10", "--arm", "many=-D rows=1000"]));
    let ended = ended.succeeded();
    assert!(ended.stdout.contains("rows/s"), "{ended:#?}");
    assert!(format!("{}{}", ended.stdout, ended.stderr).contains("unequal-work"), "{ended:#?}");
}

#[test]
fn a_rare_transaction_does_not_print_as_nothing() {
    let ended = Desk::with_script("\\sleep 101 s").attempt("-t 1 --machine desktop-8t").succeeded();
    assert!(ended.stdout.contains("tps = 0.0099 "), "{}", ended.stdout);
}
