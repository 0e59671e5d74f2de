//! `--data-dir` and `latchlab check`.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use crate::folder::Folder;
use crate::support::{BINARY, Desk, Ended, interrupt, limited, number, start_measuring};

const PAGE: u64 = 8192;

#[test]
fn kept_data_is_reopened_under_any_preset_with_its_own_layout() {
    let folder = Folder::new();
    folder.run("-b tpcb-like -s 2 --partitions 3 --partition-method hash -c 2 -t 20");
    let result = folder.run("-b tpcb-like -c 2 -t 20 --preset tuned");
    assert!(result["scale"] == 2 && result["partitions"] == 3);
    assert_eq!(result["partition_method"], "hash");
    assert_ne!(result["filesystem"], "unknown");
    assert_eq!(folder.run("-S -s 2 -t 1000")["buffers"]["misses"], 0);

    let check = folder.check();
    assert_eq!(check["tables"]["pgbench_accounts"]["rows"], 200_000);
    assert_eq!(check["tables"]["pgbench_history"]["rows"], 80);
    assert!(number(&check["tables"]["pgbench_history"]["pages"]) >= 1.0);
    assert_eq!(check["pgbench"]["branches"], folder.sums()[2]);
    assert!(folder.attempt("check").succeeded().stdout.contains("all equal"));
}

#[test]
fn unequal_sums_are_no_fault() {
    let folder = Folder::new();
    fs::create_dir(&folder.path).unwrap();
    folder.run("-N -t 5 --random-seed 1");
    assert!(folder.attempt("check").succeeded().stdout.contains("equal in pairs"));
}

#[test]
fn bulk_tables_keep_their_rows_until_the_limit() {
    let folder = Folder::new();
    folder.run("-b bulk-insert -t 2");
    folder.run("-b bulk-insert -c 2 -t 1 -D tables=2 -D filler=10 -D method=insert");
    folder.run("-S -t 1");
    assert_eq!([folder.rows("bulk1"), folder.rows("bulk2")], [3000.0, 1000.0]);
    assert_eq!(folder.run("-b bulk-insert -t 1 -D limit=200kB")["pauses"], 1);
    assert_eq!(folder.rows("bulk1"), 1000.0);
}

#[test]
fn ctrl_c_closes_the_data() {
    let folder = Folder::new();
    let mut command = folder.latchlab("run --json -b tpcb-like -c 8 --unlogged-tables");
    let result = interrupt(&mut command).json();
    assert_eq!(folder.rows("pgbench_history"), number(&result["transactions"]));
}

#[test]
fn flags_that_disagree_with_the_data_change_nothing() {
    let folder = Folder::new();
    folder.run("-t 1 --partitions 2");
    let before = folder.contents();
    for (flags, words) in [
        ("-s 2", "scale 1, not 2"),
        ("--partitions 0", "2 partitions, not 0"),
        ("--partitions 2 --partition-method hash", "by range, not by hash"),
        ("--unlogged-tables", "logged tables"),
        ("--foreign-keys", "no foreign keys"),
        ("--set shared_buffers=8000GB", "of memory"),
    ] {
        folder.attempt(&format!("run {flags}")).assert_error(2, &[words]);
    }
    assert_eq!(folder.contents(), before);
}

#[test]
fn a_folder_that_is_not_ours_is_left_alone() {
    let folder = Folder::new();
    folder.attempt("check --json").assert_error(2, &["kept data", "missing"]);
    folder.attempt("run --set shared_buffers=8000GB").assert_error(2, &["of memory"]);
    assert!(!folder.path.exists());

    fs::write(&folder.path, "a plain file").unwrap();
    folder.attempt("run").assert_error(2, &["kept data"]);
    fs::remove_file(&folder.path).unwrap();

    fs::create_dir(&folder.path).unwrap();
    folder.attempt("check").assert_error(2, &["empty"]);
    fs::write(folder.path.join("thesis.tex"), "years of work").unwrap();
    let before = folder.contents();
    for command in ["run", "check", "check --json"] {
        folder.attempt(command).assert_error(2, &["kept data"]);
    }
    assert_eq!(folder.contents(), before);
}

#[test]
fn a_newer_format_is_left_alone() {
    let folder = Folder::new();
    folder.run("-t 1");
    let control = folder.path.join("latchlab.control");
    let mut fields: serde_json::Value =
        serde_json::from_slice(&fs::read(&control).unwrap()).unwrap();
    fields["format"] = 1000.into();
    fs::write(&control, fields.to_string()).unwrap();
    let before = folder.contents();
    for command in ["run", "check"] {
        folder.attempt(command).assert_error(2, &["format"]);
    }
    assert_eq!(folder.contents(), before);
}

#[test]
fn a_second_process_is_refused() {
    let folder = Folder::new();
    let (mut first, _) = start_measuring(&mut folder.latchlab("run"));
    let ended = ["run", "check"].map(|command| folder.attempt(command));
    first.kill().unwrap();
    first.wait().unwrap();
    ended.iter().for_each(|ended| ended.assert_error(2, &["in use"]));
}

#[test]
fn a_lock_that_is_about_to_end_is_waited_for() {
    let desk = Desk::with_script("SELECT 1");
    desk.run("-t 1 --data-dir data");
    fs::create_dir(desk.path().join("out")).unwrap();
    for (folder, command) in [
        ("data", "run -S -t 1 --data-dir data"),
        ("data", "check --data-dir data"),
        ("data", "sql --data-dir data -f script.sql"),
        ("out", "compare -S -t 1 --runs 1 --vary fsync=off -o out --resume"),
    ] {
        // As a process holds it that has been killed, and is not yet gone.
        let holder = File::open(desk.path().join(folder)).unwrap();
        holder.lock().unwrap();
        let mut command = desk.latchlab(command);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        thread::sleep(Duration::from_millis(200));
        holder.unlock().unwrap();
        Ended::from(child.wait_with_output().unwrap()).succeeded();
    }
}

/// The accounts' rows, which are the largest file but for the log.
fn accounts_file(folder: &Folder) -> (PathBuf, File) {
    let tables = folder.files().into_iter().filter(|path| !path.ends_with("latchlab.wal"));
    let path = tables.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    let file = File::options().write(true).open(&path).unwrap();
    (path, file)
}

#[test]
fn a_damaged_page_or_a_truncated_file_is_named() {
    let damages: [fn(&File); 3] = [
        |file| file.write_all_at(b"damage", 700 * PAGE + 5000).unwrap(),
        |file| file.set_len(700 * PAGE).unwrap(),
        |file| file.set_len(700 * PAGE + 100).unwrap(),
    ];
    for damage in damages {
        let folder = Folder::new();
        folder.run("-t 1");
        let (path, file) = accounts_file(&folder);
        damage(&file);
        let words = [path.file_name().unwrap().to_str().unwrap(), "block 700"];
        folder.attempt("run -t 1").assert_error(1, &words);
        let check = folder.attempt("check --json");
        let named = words.iter().all(|word| check.stderr.contains(word));
        assert!(check.code == Some(1) && check.json()["check"] == "failed" && named, "{check:#?}");
    }
}

#[test]
fn after_a_failed_write_the_data_is_recovered() {
    let folder = Folder::new();
    folder.run("-t 1");
    // The accounts fit in this many kB, and the log soon does not.
    let mut command = limited(
        BINARY,
        "-f 20000",
        "run -b tpcb-like -c 8 -T 600 --set fsync=off --data-dir \"$DIR\"",
    );
    Ended::of(command.env("DIR", &folder.path)).assert_error(1, &["File too large"]);
    assert!(folder.rows("pgbench_history") > 0.0);
    let sums = folder.sums();
    assert_eq!(sums, [sums[0]; 4]);
}
