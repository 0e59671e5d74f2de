//! The changes that bear on each lock and cache line, and what each would take in PostgreSQL.

use latchlab_engine::Preset;
use serde::Serialize;

use crate::flags::{EngineFlags, PRESET};

/// Parts of the names of locks and cache lines, with the changes that could relieve them. Of one
/// setting's values, the most thorough comes first. None of these weakens durability.
const REMEDIES: &[(&str, &str)] = &[
    (
        "ProcArray Procarray PGXACT PGPROC XidGen totals dense CSN",
        "snapshot=csn-ring snapshot=unlocked-reuse snapshot=reuse lwlock.ProcArray=striped \
         procarray_group_clear=on",
    ),
    ("BufferMapping mapping", "buffer_mapping=lock-free buffer_partitions=1024"),
    (
        "descriptor BufferContent BufferHeader",
        "buffer_pin=optimistic buffer_pin=cas-sub buffer_lock=in-state",
    ),
    (
        "LockManager LOCK FastPath",
        "max_locks_per_transaction=1024 lock_partitions=128 lazy_transaction_locks=on",
    ),
    (
        "LWLock:Xact XactGroup commit",
        "transaction_buffers=1024 clog=banked clog=granular abort_watermark=on",
    ),
    ("Subtrans subtransaction", "subtransaction_buffers=1024"),
    ("MultiXact multixact", "multixact_offset_buffers=1024 multixact_member_buffers=1024"),
    (
        "WAL",
        "wal_buffers=64MB wal_compression=on commit_delay=100 wal_insert_locks=auto \
         wal_reserve=link-hash wal_progress=lock-free",
    ),
    ("OldSnapshot", "old_snapshot_threshold=-1 old_snapshot_map=once-a-minute"),
    (
        "Statement statement",
        "statement_stats=per-client statement_stats=spinlock track_planning=off",
    ),
    ("extend", "extension_batch=private extension_batch=bulk extension_lock=hashed"),
    ("strategy Strategy Freelist", "buffer_eviction=batched-clock"),
];

/// PostgreSQL's own parameters, with the first preset whose version lets them help.
const PARAMETERS: &[(&str, &str)] = &[
    ("wal_buffers wal_compression commit_delay old_snapshot_threshold track_planning", "pg9.4"),
    (
        "transaction_buffers subtransaction_buffers multixact_offset_buffers multixact_member_buffers",
        "pg17",
    ),
    ("max_locks_per_transaction", "pg18"),
];

/// What a PostgreSQL user would need to make a change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Needs {
    Setting,
    Upgrade,
    Patch,
}

/// A new value for a setting, or for the [`PRESET`].
#[derive(Clone, Copy, PartialEq)]
pub struct Change {
    pub name: &'static str,
    pub value: &'static str,
    pub needs: Needs,
}

fn release_names() -> impl DoubleEndedIterator<Item = &'static str> {
    Preset::all().iter().map(Preset::name).filter(|name| name.starts_with("pg"))
}

/// Returns the changes that bear on any of the `suspects`, and that `engine` does not have yet.
pub fn bearing_on(suspects: &[&str], engine: &EngineFlags) -> Vec<Change> {
    let newer: Vec<_> = release_names()
        .skip_while(|name| !name.eq_ignore_ascii_case(&engine.preset))
        .skip(1)
        .collect();
    let needs = |name: &str, value: &str| {
        let is_in = |preset: &Preset| {
            newer.contains(&preset.name())
                && preset.settings().get(name).is_some_and(|it| it == value)
        };
        match PARAMETERS.iter().find(|(names, _)| names.split(' ').any(|it| it == name)) {
            Some((_, first)) if newer.contains(first) => Needs::Upgrade,
            Some(_) => Needs::Setting,
            None if Preset::all().iter().any(is_in) => Needs::Upgrade,
            None => Needs::Patch,
        }
    };
    let is_suspect = |part: &str| suspects.iter().any(|name| name.contains(part));
    let bearing = REMEDIES.iter().filter(|(parts, _)| parts.split(' ').any(is_suspect));
    let assignments =
        bearing.flat_map(|(_, changes)| changes.split(' ')).filter_map(|it| it.split_once('='));
    let mut changes: Vec<_> = assignments
        .map(|(name, value)| Change { name, value, needs: needs(name, value) })
        .collect();
    changes.retain(|change| applied(engine, &[*change]).settings().ok() != engine.settings().ok());
    if let Some(value) = newer.last().filter(|_| !suspects.is_empty()) {
        changes.insert(0, Change { name: PRESET, value, needs: Needs::Upgrade });
    }
    changes
}

pub fn applied(engine: &EngineFlags, changes: &[Change]) -> EngineFlags {
    let mut engine = engine.clone();
    changes.iter().for_each(|change| engine.change(change.name, change.value));
    engine
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(preset: &str, suspects: &[&str]) -> Vec<Change> {
        bearing_on(suspects, &EngineFlags { preset: preset.into(), changes: Vec::new() })
    }

    #[test]
    fn every_change_is_valid_and_keeps_commits_durable() {
        let all: Vec<_> = REMEDIES.iter().map(|(parts, _)| *parts).collect();
        let engine = EngineFlags { preset: "pg9.4".into(), changes: Vec::new() };
        for change in changes("pg9.4", &all) {
            let settings = applied(&engine, &[change]).settings().ok().expect(change.name);
            for guard in ["fsync", "synchronous_commit", "full_page_writes"] {
                assert_eq!(settings.get(guard).unwrap(), "on");
            }
        }
    }

    #[test]
    fn what_a_change_needs_depends_on_the_release() {
        let needs = |preset, name| {
            let all = changes(preset, &["LWLock:LockManager", "LWLock:ProcArray"]);
            all.iter().find(|it| format!("{}={}", it.name, it.value) == name).map(|it| it.needs)
        };
        assert!(needs("pg18", "max_locks_per_transaction=1024") == Some(Needs::Setting));
        assert!(needs("pg15", "max_locks_per_transaction=1024") == Some(Needs::Upgrade));
        assert!(needs("pg13", "snapshot=reuse") == Some(Needs::Upgrade));
        assert!(needs("pg18", "snapshot=reuse").is_none());
        assert!(needs("pg18", "lock_partitions=128") == Some(Needs::Patch));
    }
}
