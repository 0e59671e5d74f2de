//! The counters show that each switch changes the work. `extension.rs` has those of `Lock:extend`.

use crate::support::{locks_per_transaction, run};

#[test]
fn each_switch_changes_the_locks_of_a_transaction() {
    const AGED: &str = "-S -t 2000 --set old_snapshot_threshold=10 --set old_snapshot_map";
    const ONE: &str =
        "-b select-one -t 2000 --set statement_stats=spinlock --set track_planning=on";
    for (flags, lock, expected) in [
        ("-S -t 2000 --set fastpath_slots=0".into(), "LWLock:LockManager", 3.0..=4.0),
        ("-S -t 20000 --set snapshot=unlocked-reuse".into(), "LWLock:ProcArray", 0.0..=0.001),
        ("-S -t 2000 --set statement_snapshots=1".into(), "LWLock:ProcArray", 1.0..=1.0),
        ("-S -t 2000 --set relation_locks=marks".into(), "LWLock:LockFastPath", 0.0..=0.0),
        ("-S -t 2000 --set relation_locks=marks".into(), "Lock:relation", 2.0..=2.0),
        (format!("{AGED}=every-snapshot"), "LWLock:OldSnapshotTimeMap", 2.0..=2.0),
        (format!("{AGED}=once-a-minute"), "LWLock:OldSnapshotTimeMap", 0.0..=0.002),
        (format!("{ONE} -M simple"), "SpinLock:StatementEntry", 2.0..=2.0),
        (format!("{ONE} -M prepared"), "SpinLock:StatementEntry", 1.0..=1.0),
    ] {
        let taken = locks_per_transaction(&run(&flags), lock);
        assert!(expected.contains(&taken), "{flags}: {taken} of {lock}");
    }
}
