//! Data directories: what is kept, what is refused, and what damage is reported.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use latchlab_engine::{
    ByteSize, Capacity, Database, Error, ErrorKind, Partitioning, Preset, Result, Settings,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{contents, pair, pairs, with};

const CONTROL: &str = "latchlab.control";
const LOG: &str = "latchlab.wal";
/// The heap of the first table to be created.
const HEAP: &str = "1.pages";

fn open_with(folder: &Path, settings: Settings) -> Result<Database> {
    let settings = with(settings, &[("shared_buffers", "1MB"), ("fsync", "off")]);
    Database::open(folder, &settings, &Capacity::new(1))
}

fn open(folder: &Path) -> Result<Database> {
    open_with(folder, Settings::default())
}

fn insert(db: &Database, table: &str, keys: std::ops::Range<i64>) {
    let (table, mut connection) = (db.table(table).unwrap(), db.connect().unwrap());
    for row in keys.map(|key| pair(table, key, &"x".repeat(3000))) {
        connection.statement(|statement| statement.insert(table, &row)).unwrap();
    }
}

fn keys(db: &Database, table: &str) -> Vec<i64> {
    let rows = contents(&mut db.connect().unwrap(), db.table(table).unwrap());
    rows.into_iter().map(|(key, _)| key).collect()
}

/// A closed database whose table `t` has the keys 0 to 9, two to a page.
fn closed() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut db = open(folder.path()).unwrap();
    db.admin().create_table(&pairs("t").primary_key("key")).unwrap();
    db.admin().create_table(&pairs("h").partition_by("key", Partitioning::Hash(2))).unwrap();
    insert(&db, "t", 0..10);
    db.close().unwrap();
    folder
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// The error from opening, which must change nothing.
fn refusal(folder: &Path, kind: ErrorKind) -> String {
    let before = files(folder);
    let error = open(folder).err().expect("it was opened");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(files(folder) == before, "the folder changed");
    error.to_string()
}

fn writable(path: PathBuf) -> File {
    File::options().write(true).open(path).unwrap()
}

#[test]
fn data_opens_under_any_preset_and_log_size_whether_closed_or_not() {
    let parent = tempfile::tempdir().unwrap();
    let folder = &parent.path().join("new/data");
    assert!(Database::inspect(folder).unwrap().is_none() && !folder.exists());
    let mut db = open(folder).unwrap();
    let split = Partitioning::Range(vec![500]);
    db.admin().create_table(&pairs("t").primary_key("key").partition_by("key", split)).unwrap();
    db.admin().set_property("scale", "7").unwrap();
    drop(db);

    let mut count = 0;
    for (life, preset) in Preset::all().iter().chain(Preset::all()).enumerate() {
        let megabytes = [4, 2, 3][life % 3];
        let changes = [("max_wal_size", &*format!("{megabytes}MB")), ("first_xid", "1000000")];
        let db = open_with(folder, with(preset.settings(), &changes)).unwrap();
        assert_eq!(keys(&db, "t"), Vec::from_iter(0..count));
        // More than a lap of the log, with no worker to help.
        let more = if life < 2 { 1500 } else { 20 };
        insert(&db, "t", count..count + more);
        count += more;
        assert!(fs::metadata(folder.join(LOG)).unwrap().len() <= megabytes << 20);
        let closes = life % 4 == 2;
        if closes {
            db.close().unwrap()
        } else {
            drop(db)
        }
        assert_eq!(Database::inspect(folder).unwrap().unwrap().needs_recovery(), !closes);
    }
    let db = open(folder).unwrap();
    assert_eq!((keys(&db, "t_1").len(), db.property("scale")), (500, Some("7")));
    let size = db.size_of(db.table("t").unwrap());
    db.close().unwrap();
    let stored = Database::inspect(folder).unwrap().unwrap();
    assert_eq!((stored.size(), stored.files(), stored.property("scale")), (size, 6, Some("7")));
}

#[test]
fn an_unlogged_table_outlives_a_close_but_not_a_crash() {
    let folder = tempfile::tempdir().unwrap();
    let mut db = open(folder.path()).unwrap();
    db.admin().create_table(&pairs("u").primary_key("key").unlogged()).unwrap();
    insert(&db, "u", 0..100);
    let logged = fs::metadata(folder.path().join(LOG)).unwrap().len();
    assert!(logged < 100 * 100, "{logged} bytes were logged");
    db.close().unwrap();
    assert_eq!(keys(&open(folder.path()).unwrap(), "u").len(), 100);

    let db = open(folder.path()).unwrap();
    assert_eq!(db.pages_of(db.table("u").unwrap()), 0);
    insert(&db, "u", 5..6);
    assert_eq!(keys(&db, "u"), [5]);
}

#[test]
fn a_truncation_is_replayed_although_it_left_the_file_short() {
    let folder = closed();
    let db = open(folder.path()).unwrap();
    insert(&db, "t", 10..12);
    db.connect().unwrap().truncate(db.table("t").unwrap()).unwrap();
    insert(&db, "t", 3..4);
    drop(db);
    assert_eq!(keys(&open(folder.path()).unwrap(), "t"), [3]);
}

#[test]
fn files_of_dropped_tables_and_unfinished_loads_go_and_others_stay() {
    let folder = closed();
    let path = |name: &str| folder.path().join(name);
    for name in ["99.pages", "notes.txt", "099.pages"] {
        fs::write(path(name), "left here").unwrap();
    }
    let mut db = open(folder.path()).unwrap();
    assert!(!path("99.pages").exists() && path("notes.txt").exists() && path("099.pages").exists());
    let before = files(folder.path()).len();
    db.admin()
        .load_table(&pairs("l"), |_| Err(Error::new(ErrorKind::Interrupted, "")))
        .unwrap_err();
    assert_eq!(files(folder.path()).len(), before);

    insert(&db, "t", 10..12);
    assert_eq!(db.admin().drop_table("missing").unwrap_err().kind(), ErrorKind::Invalid);
    db.admin().drop_table("t").unwrap();
    drop(db);
    let mut db = open(folder.path()).unwrap();
    db.admin().create_table(&pairs("t")).unwrap();
    assert!(keys(&db, "t").is_empty() && !path(HEAP).exists());
}

#[test]
fn a_torn_end_of_the_log_is_cut_off() {
    let folder = closed();
    insert(&open(folder.path()).unwrap(), "t", 10..12);
    let log = writable(folder.path().join(LOG));
    log.set_len(log.metadata().unwrap().len() - 3).unwrap();
    insert(&open(folder.path()).unwrap(), "t", 12..13);
    assert_eq!(keys(&open(folder.path()).unwrap(), "t")[9..], [9, 10, 12]);
}

#[test]
fn records_beyond_a_torn_one_stay_void_when_the_gap_is_filled() {
    let folder = closed();
    let log = writable(folder.path().join(LOG));
    let first_record = log.metadata().unwrap().len();
    insert(&open(folder.path()).unwrap(), "t", 10..12);
    log.write_all_at(&[0; 8], first_record).unwrap();
    // The same records again, so they end just where the old ones for 11 begin.
    insert(&open(folder.path()).unwrap(), "t", 10..11);
    assert_eq!(keys(&open(folder.path()).unwrap(), "t")[9..], [9, 10]);
}

#[test]
fn part_of_a_last_block_is_cut_off() {
    let folder = closed();
    drop(open(folder.path()).unwrap());
    let heap = writable(folder.path().join(HEAP));
    let length = heap.metadata().unwrap().len();
    heap.write_all_at(&[7; 512], length).unwrap();
    drop(open(folder.path()).unwrap());
    assert_eq!(heap.metadata().unwrap().len(), length);
}

#[test]
fn a_folder_that_is_foreign_newer_or_in_use_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("thesis.tex"), "mine").unwrap();
    assert!(refusal(folder.path(), ErrorKind::Invalid).contains("thesis.tex"));
    assert_eq!(open(&folder.path().join("thesis.tex")).err().unwrap().kind(), ErrorKind::Invalid);

    let folder = closed();
    let db = open(folder.path()).unwrap();
    assert!(refusal(folder.path(), ErrorKind::Invalid).contains("in use"));
    assert_eq!(Database::inspect(folder.path()).unwrap_err().kind(), ErrorKind::Invalid);
    drop(db);
    fs::write(folder.path().join(CONTROL), r#"{"format": 4, "anything": []}"#).unwrap();
    assert!(refusal(folder.path(), ErrorKind::Invalid).contains("format 4"));
}

#[test]
fn a_missing_or_short_file_is_named() {
    let empty = ["latchlab.multixact-offsets", "latchlab.multixact-members"];
    for name in [CONTROL, LOG, "latchlab.clog", HEAP, "3.pages"].into_iter().chain(empty) {
        let folder = closed();
        let path = folder.path().join(name);
        if name != LOG && !empty.contains(&name) {
            writable(path.clone()).set_len(100).unwrap();
            assert!(refusal(folder.path(), ErrorKind::Corrupt).contains(path.to_str().unwrap()));
        }
        fs::remove_file(&path).unwrap();
        assert!(refusal(folder.path(), ErrorKind::Corrupt).contains(path.to_str().unwrap()));
    }

    // Replay would grow the file again.
    let folder = closed();
    insert(&open(folder.path()).unwrap(), "t", 10..14);
    writable(folder.path().join(HEAP)).set_len(2 * 8192 + 100).unwrap();
    assert!(refusal(folder.path(), ErrorKind::Corrupt).starts_with("block 2 of table t ("));
}

#[test]
fn a_damaged_page_is_named_when_it_is_read() {
    let folder = closed();
    writable(folder.path().join(HEAP)).write_all_at(b"?", 3 * 8192 + 5000).unwrap();
    let error = open(folder.path()).unwrap().admin().prewarm().unwrap_err();
    let expected = format!("block 3 of table t ({})", folder.path().join(HEAP).display());
    assert!(
        error.kind() == ErrorKind::Corrupt && error.to_string().starts_with(&expected),
        "{error}"
    );
}

#[test]
fn no_flipped_bit_of_the_control_file_goes_unnoticed() {
    let folder = closed();
    let path = folder.path().join(CONTROL);
    let (text, file) = (fs::read(&path).unwrap(), writable(path));
    // A flip in the first digit makes format 3 into format 7, which is refused as newer.
    let format_at = text.iter().position(u8::is_ascii_digit).unwrap() as u64;
    for (at, byte) in (0..).zip(text) {
        let (bit, expected) =
            if at == format_at { (4, ErrorKind::Invalid) } else { (1, ErrorKind::Corrupt) };
        file.write_all_at(&[byte ^ bit], at).unwrap();
        assert_eq!(Database::inspect(folder.path()).unwrap_err().kind(), expected);
        file.write_all_at(&[byte], at).unwrap();
    }
}

fn pointers(value: &Value, here: String) -> Vec<String> {
    let below: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(name, value)| (name.clone(), value)).collect(),
        Value::Array(items) => (0..).map(|index: usize| index.to_string()).zip(items).collect(),
        _ => Vec::new(),
    };
    let below =
        below.into_iter().flat_map(|(step, value)| pointers(value, format!("{here}/{step}")));
    below.chain([here.clone()]).collect()
}

#[test]
fn nonsense_under_a_good_checksum_is_refused_or_harmless() {
    let folder = closed();
    let (good, path) = (files(folder.path()), folder.path().join(CONTROL));
    let contents = serde_json::from_slice::<Value>(&good[&path]).unwrap()["contents"].take();
    let open_changed = |pointer: &str, value: &Value| {
        let mut contents = contents.clone();
        *contents.pointer_mut(pointer).unwrap() = value.clone();
        let checksum = crc_fast::crc32_iscsi(contents.to_string().as_bytes());
        let text = format!(r#"{{"format": 3, "checksum": {checksum}, "contents": {contents}}}"#);
        fs::write(&path, text).unwrap();
        Database::inspect(folder.path())?;
        let outcome = open(folder.path()).and_then(|mut db| db.admin().prewarm());
        good.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        outcome
    };
    open_changed("/epoch", &json!(9)).unwrap();
    let partition = "/catalog/tables/1/body/partitioned/partitions/0";
    for (pointer, value) in [
        (&*format!("{partition}/bound/hash/modulus"), json!(0)),
        (&format!("{partition}/stored/rows/id"), json!(1)),
        (&format!("{partition}/name"), json!("t")),
        ("/catalog/tables/0/body/stored/trees", json!([])),
        ("/catalog/tables/0/indexes/0/column", json!("value")),
        ("/catalog/next_file", json!(2)),
        ("/ring_bytes", json!(0)),
        ("/streams", json!({"extent_bytes": 0, "is_sealed": true})),
        ("/next_xid", json!(0)),
        ("/multixacts", json!(null)),
        ("/multixacts/next_id", json!(0)),
        ("/multixacts/offsets_bytes", json!(512)),
        ("/multixacts/members_bytes", json!(512)),
    ] {
        assert_eq!(open_changed(pointer, &value).unwrap_err().kind(), ErrorKind::Corrupt);
    }
    for pointer in pointers(&contents, String::new()) {
        for value in [json!(0), json!(u32::MAX), json!(u64::MAX), json!(""), json!([])] {
            if let Err(error) = open_changed(&pointer, &value) {
                assert_eq!(error.kind(), ErrorKind::Corrupt, "{pointer} = {value}: {error}");
            }
        }
    }
}

#[test]
fn the_log_is_sized_for_its_clients() {
    let size = |setting, clients| {
        let settings = with(Settings::default(), &[("max_wal_size", setting)]);
        Database::log_size(&settings, &Capacity::new(clients)).map_err(|error| error.kind())
    };
    assert_eq!(size("auto", 8), Ok(ByteSize(1 << 30)));
    assert_eq!(size("auto", 4096), Ok(ByteSize(4 << 30)));
    assert_eq!(size("8.5MB", 8), Ok(ByteSize(8 << 20)));
    assert_eq!(size("7MB", 8), Err(ErrorKind::Invalid));
    assert_eq!(size("99TB", 8), Err(ErrorKind::Invalid));
    assert_eq!(size("auto", 192), Ok(ByteSize(1 << 30)));

    let streams = with(Settings::default(), &[("wal_streams", "per-client")]);
    let gigabytes =
        |clients| Database::log_size(&streams, &Capacity::new(clients)).unwrap().0 >> 30;
    assert_eq!([8, 64, 192, 8192].map(gigabytes), [1, 2, 4, 8]);
}

#[test]
fn without_full_page_writes_a_write_that_a_kill_cut_short_loses_nothing() {
    let (folder, staging) = (closed(), "latchlab.staging");
    let settings = with(Settings::default(), &[("full_page_writes", "off")]);
    let db = open_with(folder.path(), settings).unwrap();
    let before = files(folder.path());
    // A key among the others moves index entries, which replay must not do twice.
    insert(&db, "t", -400..0);
    drop(db);
    // Tear the last page that the client wrote, by undoing its second half.
    let staged = fs::read(folder.path().join(staging)).unwrap();
    let id = u64::from_le_bytes(*staged.first_chunk().unwrap());
    let (path, half) =
        (folder.path().join(format!("{}.pages", id >> 32)), (id as u32 * 8192 + 4096) as usize);
    let old = before[&path].get(half..half + 4096).unwrap_or(&[0; 4096]);
    assert!(old != &staged[8 + 4096..8 + 8192]);
    writable(path).write_all_at(old, half as u64).unwrap();

    let db = open(folder.path()).unwrap();
    assert_eq!(db.connect().unwrap().verify(db.table("t").unwrap()).unwrap(), 410);
    assert!(!folder.path().join(staging).exists());
}
