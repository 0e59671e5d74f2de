//! Starts the `latchlab` binary and reads what it prints.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{CpuSet, sched_getaffinity};
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_latchlab");
pub const PRESETS: [&str; 3] = ["pg18", "pg19", "tuned"];
/// Readers, writers, subtransactions and extension together, on more data than the pool holds.
pub const MIX: &str = "-b select-only@20 -b tpcb-like@10 -b savepoint-locks@5 -b bulk-insert -s 2 \
                       -c 24 --set shared_buffers=16MB --set synchronous_commit=off";

/// `latchlab` with these arguments, which spaces separate.
pub fn latchlab(arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments.split_whitespace());
    command
}

/// The same, after `ulimit` has had these flags.
pub fn limited(binary: &str, limit: &str, arguments: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", &format!("ulimit {limit} && exec \"$0\" {arguments}"), binary]);
    command
}

/// `latchlab`, confined to one CPU.
pub fn on_cpu(cpu: u32, arguments: &str) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", &cpu.to_string(), BINARY]).args(arguments.split_whitespace());
    command
}

/// A temporary folder in which commands run, so that they can name its files without a path.
pub struct Desk(TempDir);

impl Desk {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// One that holds `script.sql`.
    pub fn with_script(text: impl AsRef<[u8]>) -> Self {
        let desk = Self::new();
        desk.write("script.sql", text);
        desk
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path().join(name), text).unwrap();
    }

    pub fn latchlab(&self, arguments: &str) -> Command {
        let mut command = latchlab(arguments);
        command.current_dir(self.path());
        command
    }

    /// How a run of `script.sql` ends.
    pub fn attempt(&self, flags: &str) -> Ended {
        Ended::of(&mut self.latchlab(&format!("run -f script.sql --set fsync=off {flags}")))
    }

    /// The result of a run of `script.sql`, which must be complete and pass its check.
    #[track_caller]
    pub fn run(&self, flags: &str) -> Value {
        passed(&mut self.latchlab(&format!("run --json -f script.sql --set fsync=off {flags}")))
    }

    /// What `latchlab sql` prints for the data kept in `data`.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        self.write("query.sql", sql);
        Ended::of(&mut self.latchlab("sql --data-dir data -f query.sql")).succeeded().stdout
    }
}

/// What a process left behind.
#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ended {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ended {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }

    /// Asserts an exit code, no result, and a message with all these words.
    #[track_caller]
    pub fn assert_error(&self, code: i32, words: &[&str]) {
        let named = words.iter().all(|word| self.stderr.contains(word));
        let clean = self.stdout.is_empty() && !self.stderr.contains("panicked");
        assert!(self.code == Some(code) && named && clean, "wanted {code}, {words:?}: {self:#?}");
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

/// The result of a run, which must be complete and pass its check.
///
/// Its data is not kept, so it waits for no disk unless `flags` turn `fsync` on again.
#[track_caller]
pub fn run(flags: &str) -> Value {
    passed(&mut latchlab(&format!("run --json --set fsync=off {flags}")))
}

/// The same, for a whole command.
#[track_caller]
pub fn passed(command: &mut Command) -> Value {
    let result = Ended::of(command).succeeded().json();
    assert!(result["check"] == "passed" && result["complete"] == true, "{command:?}: {result:#}");
    result
}

/// What `latchlab settings --json` prints.
pub fn listing() -> Value {
    Ended::of(&mut latchlab("settings --json")).succeeded().json()
}

/// Whether most machines refuse this value of a setting. `guest` tests those.
pub fn needs_administrator(setting: &str, value: &str) -> bool {
    (setting, value) == ("huge_pages", "explicit")
}

/// Starts a long run, and returns once it has committed something, with its progress so far.
pub fn start_measuring(command: &mut Command) -> (Child, String) {
    command.args(["-T", "600", "-P", "0.05"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let has_commits = |line: &str| line.starts_with("progress:") && !line.contains(" 0.0 tps");
    let (mut progress, mut byte) = (String::new(), [0]);
    // A buffered reader would take lines away from the caller.
    while !(progress.ends_with('\n') && progress.lines().any(has_commits)) {
        assert!(child.stderr.as_mut().unwrap().read_exact(&mut byte).is_ok(), "{progress}");
        progress.push(byte[0].into());
    }
    (child, progress)
}

/// Ends a long run with Ctrl-C.
pub fn interrupt(command: &mut Command) -> Ended {
    let (child, _) = start_measuring(command);
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let ended = Ended::from(child.wait_with_output().unwrap());
    assert_eq!(ended.code, Some(130), "{ended:#?}");
    ended
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// How often a lock was taken for each transaction.
pub fn locks_per_transaction(result: &Value, name: &str) -> f64 {
    let lock = items(&result["locks"]).iter().find(|lock| lock["name"] == name);
    lock.map_or(0.0, |lock| number(&lock["acquisitions"])) / number(&result["transactions"])
}

/// A region's entry in a result.
#[track_caller]
pub fn region<'a>(result: &'a Value, name: &str) -> &'a Value {
    items(&result["regions"]).iter().find(|region| region["name"] == name).unwrap()
}

/// The CPUs that the tests may use, in order.
pub fn allowed_cpus() -> Vec<u32> {
    let allowed = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).map(|cpu| cpu as u32).collect()
}

pub fn warns(result: &Value, code: &str) -> bool {
    items(&result["warnings"]).iter().any(|warning| warning["code"] == code)
}
