//! The experiments that are compiled in.

use super::file::ExperimentFile;

macro_rules! files {
    ($($name:literal),+) => {
        [$(($name, include_str!(concat!("../../experiments/", $name, ".toml")))),+]
    };
}

const FILES: &[(&str, &str)] = &files![
    "snapshot-too-old",
    "statement-stats",
    "extension-lock",
    "connection-scaling",
    "clog-contention",
    "lock-manager",
    "subtransactions",
    "multixact",
    "striped-procarray",
    "buffer-lock",
    "wal-reserve",
    "numa-memory",
    "numa-affinity",
    "numa-eviction",
    "ablation"
];

pub fn names() -> impl Iterator<Item = &'static str> {
    FILES.iter().map(|&(name, _)| name)
}

pub fn all() -> impl Iterator<Item = ExperimentFile> {
    FILES.iter().map(|&(name, text)| ExperimentFile { name: name.into(), text: text.into() })
}
