//! What is refused with exit code 2, and in which words.

use crate::support::{Ended, latchlab};

#[track_caller]
fn assert_refused(cases: &[(&str, &[&str])]) {
    for (flags, words) in cases {
        Ended::of(&mut latchlab(&format!("run {flags}"))).assert_error(2, words);
    }
}

#[test]
fn a_typo_gets_the_nearest_name() {
    assert_refused(&[
        ("--prest tuned", &["--prest", "--preset"]),
        ("--preset tunde", &["tunde", "tuned"]),
        ("-b select-onyl", &["select-onyl", "select-only"]),
        ("--set snapshto=reuse", &["snapshto", "snapshot"]),
        ("--set buffer_pin=optimstic", &["optimstic", "optimistic"]),
        ("-b bulk-insert -D method=cpy", &["cpy", "copy"]),
        ("--partitions 2 --partition-method hsah", &["hsah", "hash"]),
    ]);
    Ended::of(&mut latchlab("setings")).assert_error(2, &["settings"]);
}

#[test]
fn a_bad_value_is_named() {
    assert_refused(&[
        ("-c 0", &["clients", "16384"]),
        ("-c -1", &["--client", "-1"]),
        ("-c 16385", &["16385", "16384"]),
        ("-c 2 --idle 16383", &["16385", "16384"]),
        ("--idle 18446744073709551615", &["idle", "16384"]),
        ("-s 0", &["scale"]),
        ("-s 20001", &["20001", "20000"]),
        ("-T 0", &["time"]),
        ("-T -1", &["--time", "seconds"]),
        ("-T nan", &["--time", "seconds"]),
        ("-T 1e18", &["time", "year"]),
        ("-t 0", &["transactions"]),
        ("-P 0", &["progress"]),
        ("--warmup soon", &["--warmup", "soon"]),
        ("--random-seed -3", &["--random-seed"]),
        ("--partitions 10001", &["partitions", "10000"]),
        ("-b select-only@much", &["weight", "much"]),
        ("--group select-only", &["--group", "COUNT:SCRIPT"]),
        ("--group 0:select-only", &["--group", "COUNT"]),
        ("--group -1:select-only", &["--group", "COUNT"]),
        ("--group 2:tpcb-lkie", &["tpcb-lkie", "tpcb-like"]),
        ("--group 2:tpcb-like:-1", &["--group", "DELAY"]),
        ("--group 16384:select-only", &["16385", "16384"]),
        ("--group 18446744073709551615:select-only", &["16384"]),
        ("--data-dir=", &["--data-dir"]),
        ("-M pipelined", &["pipelined", "simple", "extended", "prepared"]),
        ("--set work=30", &["work", "unit"]),
        ("--set work=2s", &["work", "1s"]),
        ("--set snapshot", &["NAME=VALUE"]),
        ("--set shared_buffers=lots", &["shared_buffers", "lots"]),
        ("--set buffer_partitions=100", &["buffer_partitions", "power of two"]),
        ("-b bulk-insert -D rows=0", &["rows"]),
        ("-b bulk-insert -D tables=0", &["tables"]),
        ("-b bulk-insert -D filler=9000", &["filler", "8000"]),
        ("-b bulk-insert -D limit=big", &["limit", "big"]),
    ]);
}

#[test]
fn a_bad_combination_is_explained() {
    assert_refused(&[
        ("-t 5 -T 5", &["--transactions", "--time"]),
        ("-t 5 --warmup 1", &["warm-up"]),
        ("-T 2 --group 1:tpcb-like:2", &["delay"]),
        ("--group 64:tpcb-like --set shared_buffers=1MB", &["shared_buffers", "65"]),
        ("-b select-only@0", &["weight"]),
        ("-b partition-select", &["partition-select", "--partitions"]),
        ("--partition-method hash", &["--partitions"]),
        ("-c 64 --set shared_buffers=1MB", &["shared_buffers", "64"]),
    ]);
}

#[test]
fn a_run_too_large_for_any_machine_is_refused_with_the_sizes() {
    assert_refused(&[
        ("--set shared_buffers=8000GB", &["needs", "of memory", "available"]),
        ("-b bulk-insert -c 9999 -D rows=100000000 -D filler=8000", &["needs", "of disk", "free"]),
    ]);
}

#[test]
fn an_unusable_tmpdir_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for path in [file.path().to_owned(), file.path().with_extension("missing")] {
        let ended = Ended::of(latchlab("run").env("TMPDIR", &path));
        ended.assert_error(2, &["TMPDIR", path.to_str().unwrap()]);
    }
}
