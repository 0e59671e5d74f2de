//! Signals, resource limits and closed streams.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::support::{BINARY, Desk, Ended, interrupt, latchlab, limited, number, start_measuring};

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

/// A folder for everyone, with a copy of the binary. Limits and permissions do not bind root, and
/// another user may not reach the build's directory.
struct Commons(TempDir);

impl Commons {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(directory.path(), Permissions::from_mode(0o777)).unwrap();
        // Were this process to write the copy, another test's fork could keep it busy.
        let copy = Command::new("install").arg(BINARY).arg(directory.path()).status();
        assert!(copy.unwrap().success());
        Self(directory)
    }

    /// Runs `latchlab` as an ordinary user, after `ulimit` has had these flags.
    fn run(&self, limit: &str, arguments: &str) -> Ended {
        let mut command = limited("./latchlab", limit, arguments);
        command.env("TMPDIR", self.0.path()).current_dir(self.0.path());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        Ended::of(&mut command)
    }

    fn chmod(&self, mode: &str) {
        let chmod = Command::new("chmod").args(["-R", mode, "data"]).current_dir(&self.0).status();
        assert!(chmod.unwrap().success());
    }
}

#[test]
fn too_few_threads_end_the_run() {
    Commons::new().run("-u 50", "run -c 1000").assert_error(1, &["started ", " of 1000 clients"]);
}

#[test]
fn closed_data_is_checked_without_a_write_and_a_run_on_read_only_data_is_refused() {
    let commons = Commons::new();
    let load = "run -b bulk-insert -b tpcb-like -t 300 --set max_wal_size=16MB --data-dir data";
    commons.run("-c 0", &format!("{load} --set fsync=off")).succeeded();
    commons.chmod("a-w");
    let check = commons.run("-f 0", "check --json --data-dir data");
    let run = commons.run("-c 0", "run -t 1 --data-dir data");
    commons.chmod("u+w");
    assert_eq!(check.succeeded().json()["check"], "passed");
    run.assert_error(2, &["Permission denied"]);

    fs::write(commons.0.path().join("update.sql"), "UPDATE pgbench_accounts SET bid = 2").unwrap();
    commons.run("-c 0", "sql --data-dir data -f update.sql").succeeded();
    assert!(fs::metadata(commons.0.path().join("data/latchlab.wal")).unwrap().len() <= 16 << 20);
}

#[test]
fn crashed_data_that_cannot_be_recovered_for_lack_of_room_is_not_called_damaged() {
    let desk = Desk::new();
    let (mut child, _) = start_measuring(&mut desk.latchlab("run -N --data-dir data"));
    child.kill().unwrap();
    child.wait().unwrap();
    let check = "check --json --data-dir data";
    let full = Ended::of(limited(BINARY, "-f 0", check).current_dir(desk.path()));
    assert_eq!((full.code, &full.json()["check"]), (Some(2), &"skipped".into()), "{full:#?}");
    assert!(full.json()["error"].is_string() && full.stderr.contains("could not check"));
    assert_eq!(Ended::of(&mut desk.latchlab(check)).succeeded().json()["check"], "passed");
}

/// Starts a command, and returns once it has printed something on standard error.
fn start(mut command: Command) -> Child {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    child
}

/// Each of these would run for hours, so that ending at all is the test.
#[test]
fn ctrl_c_and_the_deadline_end_every_long_loop() {
    let desk = Desk::with_script("SELECT count(*) FROM generate_series(1, 1000000000000)");
    for flags in [
        "-b bulk-insert -D rows=10000000 -D tables=1 -t 100000",
        "-N --set work=1s -t 10000 -c 64",
        "-f script.sql -t 1",
        "-f script.sql -t 1 --machine desktop-8t",
    ] {
        let child = start(desk.latchlab(&format!("run --json -P 0.01 {flags}")));
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        let ended = Ended::from(child.wait_with_output().unwrap());
        assert_eq!((ended.code, &ended.json()["transactions"]), (Some(130), &0.into()), "{flags}");
    }
    let timed = desk.attempt("-T 0.02 --warmup 0 -P 0.005 --machine desktop-8t").succeeded();
    assert!(timed.stderr.contains("progress:"), "{timed:#?}");
}

#[test]
fn a_second_ctrl_c_ends_the_process_at_once() {
    // The process cannot end by itself, as nobody reads its result.
    let desk = Desk::with_script("SELECT g FROM generate_series(1, 1000000000000) g");
    let mut sql = desk.latchlab("sql --data-dir data -f script.sql");
    let mut child = sql.stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let status = (0..600).find_map(|_| {
        sleep(Duration::from_millis(200));
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        child.try_wait().unwrap()
    });
    assert_eq!(status.unwrap().code(), Some(130));
}

#[test]
fn a_long_statement_ends_when_its_pipe_closes_or_at_ctrl_c() {
    let desk = Desk::with_script("SELECT g FROM generate_series(1, 1000000000000) g");
    for (closes, code, message) in [(true, 0, "the pipe closed"), (false, 130, ": interrupted\n")] {
        let mut sql = desk.latchlab("sql --data-dir data -f script.sql");
        let mut child = sql.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        match closes {
            true => drop(child.stdout.take()),
            false => kill_process(Pid::from_child(&child), Signal::INT).unwrap(),
        }
        let Ended { code: found, stderr, .. } = child.wait_with_output().unwrap().into();
        assert!(found == Some(code) && stderr.contains(message), "{found:?} {stderr}");
    }
}

#[test]
fn threads_that_exceed_the_address_space_are_refused_before_the_run() {
    for machine in ["", "--machine desktop-8t"] {
        let mut run = limited(BINARY, "-v 3072000", &format!("run -c 5000 -t 1 {machine}"));
        Ended::of(&mut run).assert_error(2, &["address space", "ulimit -v"]);
    }
}

#[test]
fn an_endless_or_huge_file_is_refused_with_its_limit() {
    let desk = Desk::new();
    File::create(desk.path().join("results.json")).unwrap().set_len(2 << 30).unwrap();
    for command in ["experiment /dev/zero", "run -f /dev/zero", "report ."] {
        Ended::of(&mut desk.latchlab(command)).assert_error(2, &["larger than the limit of"]);
    }
    Ended::of(&mut desk.latchlab("run --machine /dev/zero")).assert_error(2, &["over 1 MB"]);
}

#[test]
fn a_command_without_its_name_is_not_run() {
    let desk = Desk::new();
    for command in
        ["echo tps = 5", "echo tps=$RATE", "pgbench --time={seconds}", "PGPORT=5433 pgbench"]
    {
        let ended = Ended::of(desk.latchlab("compare --command").arg(command));
        ended.assert_error(2, &["NAME= is missing"]);
    }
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
