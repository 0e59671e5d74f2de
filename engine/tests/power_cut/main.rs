//! Crashes at seeded points, on a disk that drops and tears whatever was not synced.
//!
//! Each seed is one database that lives and dies several times, under presets and log sizes that
//! change from life to life. `LATCHLAB_SEEDS` is about the number of faults in each test.

mod bank;
mod disk;
mod life;
mod windows;

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;
use std::path::Path;

use fastrand::Rng;
use latchlab_engine::{Capacity, Database, Settings};
use latchlab_sim::seeded::seeds;

use bank::{CLIENTS, Promises};
use disk::{Disk, Fault};
use life::{Life, Stage};

/// The stage at which each life of a seed is aimed, and about how many operations that stage has.
const LIVES: [(Stage, u64); 9] = [
    (Stage::Opening, 24),
    (Stage::Loading, 160),
    (Stage::Running, 600),
    (Stage::Opening, 120),
    (Stage::Checkpointing, 100),
    (Stage::Opening, 120),
    (Stage::Truncating, 20),
    (Stage::Running, 4000),
    (Stage::Closing, 60),
];

fn settings(random: &mut Rng, changes: &[(&str, &str)]) -> Settings {
    let mut settings =
        Settings::preset(["pg18", "pg13", "pg19", "tuned"][random.usize(..4)]).unwrap();
    if random.bool() {
        settings.set("wal_reserve", ["linked", "link-hash"][random.usize(..2)]).unwrap();
    }
    let sizes = [
        ("shared_buffers", ["512kB", "1MB"][random.usize(..2)]),
        ("max_wal_size", ["3MB", "3MB", "4MB"][random.usize(..3)]),
        ("wal_buffers", ["auto", "32kB"][random.usize(..2)]),
        ("data_checksums", ["on", "off"][random.usize(..2)]),
        ("commit_delay", ["0", "0", "200"][random.usize(..3)]),
        ("wal_streams", ["shared", "auto", "per-client", "independent"][random.usize(..4)]),
        ("wal_mapped", ["on", "on", "off"][random.usize(..3)]),
        ("csn_source", ["counter", "clock"][random.usize(..2)]),
        ("xid_range", ["1", "8"][random.usize(..2)]),
        ("commit_siblings", "1"),
        ("checkpoint_timeout", ["1s", "5min"][random.usize(..2)]),
        ("checkpoint_completion_target", ["0", "0.9"][random.usize(..2)]),
        // Soon before the end of a page of the commit log, and of 32 bits.
        ("first_xid", "4294967200"),
    ];
    sizes.iter().chain(changes).for_each(|(name, value)| settings.set(name, value).unwrap());
    settings
}

/// Recovers a copy, so that the next life finds the folder as the crash left it.
fn audit(folder: &Path, promises: &Promises, settings: &Settings) -> Result<(), Box<dyn Error>> {
    let copy = tempfile::tempdir()?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        fs::copy(entry.path(), copy.path().join(entry.file_name()))?;
    }
    let has_crashed = Database::inspect(copy.path())?.is_some_and(|data| data.needs_recovery());
    promises.audit(&Database::open(copy.path(), settings, &Capacity::new(CLIENTS))?, has_crashed)
}

/// Returns the stages that the faults struck in, or the first broken promise. `changes` are made to
/// the settings of the lives that are meant to get as far as running.
fn crash_repeatedly(
    seed: u64,
    promises: &Promises,
    fault: Fault,
    changes: &[(&str, &str)],
) -> Result<Vec<Stage>, String> {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(seed));
    let folder = folder.path();
    let (disk, mut struck) = (&Disk::new(folder, random.u64(..)), Vec::new());
    for (number, (stage, operations)) in LIVES.into_iter().enumerate() {
        let life = Life {
            folder,
            disk,
            promises,
            settings: settings(&mut random, if stage < Stage::Running { &[] } else { changes }),
            seed: random.u64(..),
            transfers: if operations > 1000 { 200 } else { 20 },
            has_workers: random.u8(..3) > 0,
            doom: Some((stage, random.u64(..operations), fault)).into(),
            under_way: Vec::new().into(),
            failed_in: None.into(),
        };
        life.run();
        assert_eq!(disk.has_failed(), life.failed_in.get().is_some(), "a failure went unreported");
        struck.extend(life.failed_in.get());
        // Otherwise only the process has died, and a later cut can still take what it wrote.
        if fault == Fault::Error || fault == Fault::Halt && random.u8(..4) > 0 {
            disk.cut_power();
        }
        disk.restart();
        audit(folder, promises, &settings(&mut random, &[("fsync", "off")]))
            .map_err(|fault| format!("after life {number} ({stage:?}): {fault}"))?;
    }
    assert!(!promises.durable.borrow().is_empty(), "nothing was ever promised");
    let members = fs::metadata(folder.join("latchlab.multixact-members"));
    assert!(!changes.is_empty() || members.unwrap().len() > 0, "no multixact was ever stored");
    Ok(struck)
}

fn survives(default_faults: u64, fault: Fault, changes: &[(&str, &str)]) {
    let (mut struck, mut count) = (BTreeMap::new(), 0);
    // Now and then a life ends before its fault.
    for seed in seeds(default_faults).step_by(LIVES.len() - 1) {
        for stage in crash_repeatedly(seed, &Promises::default(), fault, changes).unwrap() {
            *struck.entry(stage).or_insert(0) += 1;
        }
        count += 1;
    }
    println!("faults by stage: {struck:?}");
    let is_covered = LIVES.iter().all(|(stage, _)| struck.contains_key(stage));
    assert!(is_covered || count < 8, "a stage was never struck: {struck:?}");
}

#[test]
fn a_power_cut_loses_no_commit_and_leaves_no_part_of_one() {
    survives(64, Fault::Halt, &[]);
}

#[test]
fn commits_that_do_not_wait_are_still_atomic_and_last_from_a_checkpoint() {
    survives(32, Fault::Halt, &[("synchronous_commit", "off")]);
}

const MAPPED_STREAMS: [(&str, &str); 2] = [("wal_streams", "per-client"), ("wal_mapped", "on")];

#[test]
fn a_power_cut_among_mapped_streams_loses_no_commit_and_leaves_no_part_of_one() {
    survives(32, Fault::Halt, &MAPPED_STREAMS);
    survives(
        32,
        Fault::Halt,
        &[MAPPED_STREAMS[0], MAPPED_STREAMS[1], ("synchronous_commit", "off")],
    );
}

#[test]
fn without_fsync_a_kill_takes_nothing_from_mapped_streams_but_a_power_cut_does() {
    let changes = [MAPPED_STREAMS[0], MAPPED_STREAMS[1], ("fsync", "off")];
    survives(32, Fault::Kill, &changes);
    let crash = |seed| crash_repeatedly(seed, &Promises::default(), Fault::Halt, &changes);
    assert!((0..10).any(|seed| crash(seed).is_err()));
}

#[test]
fn without_data_checksums_a_power_cut_still_tears_no_page() {
    survives(32, Fault::Halt, &[("data_checksums", "off")]);
}

#[test]
fn without_full_page_writes_a_cut_can_tear_a_page_but_never_unnoticed() {
    let changes = [("full_page_writes", "off")];
    let crash = |seed| crash_repeatedly(seed, &Promises::default(), Fault::Halt, &changes).err();
    let faults: Vec<_> = (0..4).filter_map(crash).collect();
    assert!(!faults.is_empty());
    for fault in faults {
        assert!(fault.ends_with("is damaged: its checksum does not match"), "{fault}");
    }
}

#[test]
fn after_a_failed_write_or_sync_nothing_more_is_acknowledged() {
    survives(32, Fault::Error, &[]);
}

#[test]
fn without_fsync_the_same_cuts_do_lose_data() {
    let crash =
        |seed| crash_repeatedly(seed, &Promises::default(), Fault::Halt, &[("fsync", "off")]);
    assert!((0..10).any(|seed| crash(seed).is_err()));
}

#[test]
fn the_audit_notices_a_lost_commit() {
    let changes = [("synchronous_commit", "off")];
    let crash = |seed| crash_repeatedly(seed, &Promises::gullible(), Fault::Halt, &changes);
    let fault = (0..10).find_map(|seed| crash(seed).err()).unwrap();
    assert!(fault.ends_with("an acknowledged commit is lost"), "{fault}");
}
