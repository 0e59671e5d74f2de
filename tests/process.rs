//! Signals, resource limits and closed streams.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::geteuid;

use crate::support::{BINARY, Ended, interrupt, latchlab, limited, number, start_measuring};

const NOBODY: u32 = 65_534;

#[test]
fn ctrl_c_prints_what_was_measured_as_incomplete() {
    let result = interrupt(&mut latchlab("run --json -S -b bulk-insert -c 8")).json();
    assert!(result["complete"] == false && result["check"] != "failed");
    assert!(number(&result["transactions"]) > 0.0 && number(&result["seconds"]) < 600.0);

    let text = interrupt(&mut latchlab("run")).stdout;
    assert!(text.lines().any(|line| line.starts_with("tps = ") && line.contains("incomplete")));
}

#[test]
fn no_file_outlives_a_killed_run() {
    let directory = tempfile::tempdir().unwrap();
    let (mut child, _) =
        start_measuring(latchlab("run -b bulk-insert").env("TMPDIR", directory.path()));
    let open_there = fs::read_dir(format!("/proc/{}/fd", child.id()))
        .unwrap()
        .filter_map(|entry| fs::read_link(entry.unwrap().path()).ok())
        .any(|file| file.starts_with(directory.path().canonicalize().unwrap()));
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(open_there, "the data was somewhere else");
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}

#[test]
fn a_file_that_cannot_grow_ends_the_run() {
    // The limit is in kB. The first stops the load, and the others the clients or a worker.
    for (limit, flags) in [
        ("-f 1000", "run -S"),
        ("-f 30000", "run -b bulk-insert -c 8 -T 600"),
        ("-f 20000", "run -b tpcb-like -c 8 -T 600 --set synchronous_commit=off"),
    ] {
        Ended::of(&mut limited(BINARY, limit, flags)).assert_error(1, &["File too large"]);
    }
}

#[test]
fn the_soft_limit_on_descriptors_is_raised_and_the_hard_one_reported() {
    let flags = "run -t 1 --partitions 50";
    Ended::of(&mut limited(BINARY, "-Sn 32", flags)).succeeded();
    let ended = Ended::of(&mut limited(BINARY, "-n 32", flags));
    ended.assert_error(1, &["file descriptors", "32"]);
}

#[test]
fn too_few_threads_end_the_run() {
    // The limit does not bind root, and another user may not reach the build's directory.
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(directory.path(), Permissions::from_mode(0o777)).unwrap();
    let binary = directory.path().join("latchlab");
    // Were this process to write the copy, another test's fork could keep it busy.
    assert!(Command::new("install").arg(BINARY).arg(&binary).status().unwrap().success());
    let mut command = limited(binary.to_str().unwrap(), "-u 50", "run -c 1000");
    command.env("TMPDIR", directory.path()).current_dir(directory.path());
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    Ended::of(&mut command).assert_error(1, &["started ", " of 1000 clients"]);
}

#[test]
fn a_reader_that_has_gone_is_no_failure() {
    for flags in ["settings", "run -T 0.05 -P 0.01", "run -t 1 --json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = latchlab(flags).stdout(writer.try_clone().unwrap()).stderr(writer).status();
        assert_eq!(status.unwrap().code(), Some(0), "{flags}");
    }
}

#[test]
fn a_result_that_cannot_be_written_is_a_failure() {
    let full = File::options().write(true).open("/dev/full").unwrap();
    Ended::of(latchlab("run -t 1").stdout(full)).assert_error(1, &["cannot write the result"]);
}

#[test]
fn a_mapped_log_meets_limits_with_an_error_and_needs_little_address_space() {
    let flags = "run -b tpcb-like --set wal_mapped=on --set fsync=off";
    let ended = Ended::of(&mut limited(BINARY, "-f 60000", &format!("{flags} -t 10000000")));
    ended.assert_error(1, &["the log", "File too large"]);
    Ended::of(&mut limited(BINARY, "-v 900000", &format!("{flags} -t 100"))).succeeded();
}
