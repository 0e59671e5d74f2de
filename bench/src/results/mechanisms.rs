//! Which locks each setting acts through.

/// For each prefix of a setting's name, parts of the names of the locks through which the setting
/// acts.
pub(super) const MECHANISMS: &[(&str, &[&str])] = &[
    ("lwlock", &["LWLock"]),
    ("buffer_mapping", &["BufferMapping"]),
    ("buffer_partitions", &["BufferMapping"]),
    ("buffer_pin", &["BufferHeader", "BufferContent"]),
    ("buffer_lock", &["BufferContent"]),
    ("buffer_eviction", &["BufFreelist", "BufferStrategy", "BufferHeader"]),
    ("snapshot", &["ProcArray", "CSNLog"]),
    ("procarray_group_clear", &["ProcArray"]),
    ("old_snapshot_", &["OldSnapshot"]),
    ("clog", &["Xact"]),
    ("extension_", &["Lock:extend"]),
    ("index_extension", &["Lock:extend"]),
    ("fastpath_slots", &["LockManager"]),
    ("max_locks_per_transaction", &["LockManager"]),
    ("lock_partitions", &["LockManager"]),
    ("subtransaction_buffers", &["Subtrans"]),
    ("multixact_", &["MultiXact"]),
    ("wal_", &["WALInsert", "WALPrevLink"]),
    ("statement_stats", &["StatementEntry", "pg_stat_statements"]),
    ("track_planning", &["StatementEntry", "pg_stat_statements"]),
];

/// Returns parts of the names of the locks through which a setting acts.
pub(super) fn locks_of(setting: &str) -> Vec<&str> {
    let listed = MECHANISMS.iter().find(|(prefix, _)| setting.starts_with(prefix));
    match setting.strip_prefix("lwlock.") {
        Some(lock) => vec![lock],
        None => listed.map_or(Vec::new(), |(_, locks)| locks.to_vec()),
    }
}
