//! Records the commit that latchlab is built from, so that a report can name it.

use std::fs;
use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    let text = String::from_utf8(output.stdout).ok().filter(|_| output.status.success())?;
    Some(text.trim().to_owned())
}

/// The commit that `cargo package` noted.
fn packaged() -> Option<String> {
    let note = fs::read_to_string(".cargo_vcs_info.json").ok()?;
    Some(note.split_once("\"sha1\"")?.1.split('"').nth(1)?.to_owned())
}

fn checked_out() -> Option<String> {
    // A copy of the source may lie inside some other project's repository.
    git(&["ls-files", "--error-unmatch", "build.rs"])?;
    let log =
        git(&["rev-parse", "--git-path", "logs/HEAD"]).filter(|log| fs::metadata(log).is_ok());
    log.into_iter().for_each(|log| println!("cargo::rerun-if-changed={log}"));
    for folder in ["src", "../engine/src", "../workloads", "../numa"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    let is_edited =
        !git(&["--no-optional-locks", "status", "--porcelain", "--untracked-files=no"])?.is_empty();
    Some(git(&["rev-parse", "HEAD"])? + if is_edited { ", with changes" } else { "" })
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if let Some(commit) = packaged().or_else(checked_out) {
        println!("cargo::rustc-env=LATCHLAB_COMMIT={commit}");
    }
}
