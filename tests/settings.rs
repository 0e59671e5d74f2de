//! What the program offers is what it does.

use serde_json::json;

use crate::support::{Ended, MIX, items, latchlab, listing, needs_administrator, run};

#[test]
fn every_listed_value_has_a_line_and_passes_its_check_on_the_mix() {
    let (listing, text) = (listing(), Ended::of(&mut latchlab("settings")).succeeded().stdout);
    assert_eq!(listing["format"], 1);
    let mut tried = 0;
    for setting in items(&listing["settings"]) {
        let name = setting["name"].as_str().unwrap();
        assert_eq!(setting["default"], listing["presets"]["pg18"][name]);
        let paragraph = text.split("\n\n").find(|part| part.starts_with(&format!("{name}: ")));
        let first_word = |line: &'_ str| line[4..].split(' ').next().map(str::to_owned);
        let lines: Vec<_> = paragraph.unwrap().lines().skip(1).filter_map(first_word).collect();
        for value in items(&setting["values"]).iter().map(|value| value.as_str().unwrap()) {
            assert!(lines.iter().any(|line| line == value), "{name}={value} is not listed");
            if setting["default"] != value && !needs_administrator(name, value) {
                let result = run(&format!("{MIX} -t 30 --set {name}={value}"));
                assert_eq!(result["settings"][name], value);
                tried += 1;
            }
        }
    }
    assert!(tried >= 3);
}

#[test]
fn every_preset_passes_its_check_on_the_mix() {
    for (preset, settings) in listing()["presets"].as_object().unwrap() {
        let mut expected = settings.clone();
        (expected["shared_buffers"], expected["synchronous_commit"]) =
            (json!("16MB"), json!("off"));
        let mut used =
            run(&format!("{MIX} -t 30 --preset {preset} --set fsync=on"))["settings"].take();
        // A small disk lowers it.
        used["max_wal_size"] = json!("auto");
        assert_eq!(used, expected, "{preset}");
    }
}

#[test]
fn the_older_presets_differ_from_pg18_as_their_versions_did() {
    let presets = &listing()["presets"];
    let mut expected = presets["pg18"].clone();
    // Each differs so from the one before it in this list.
    for (preset, differences) in [
        ("pg17", "fastpath_slots=16 data_checksums=off"),
        (
            "pg16",
            "clog=group clog_buffers=128 transaction_buffers=128 subtransaction_buffers=32 \
             multixact_offset_buffers=8 multixact_member_buffers=16 wal_progress=locked",
        ),
        (
            "pg15",
            "lwlock=list-walk extension_batch=waiters index_extension=under-lock plan_locks=lazy",
        ),
        (
            "pg13",
            "snapshot=pgxact plan_locks=eager sync_rep_lock=on buffer_io_locks=on \
             update_refetch=off checkpoint_completion_target=0.5",
        ),
        ("pg9.6", "clog=single-lock sync_rep_lock=off"),
        (
            "pg9.4",
            "lwlock=guarded buffer_partitions=16 buffer_pin=spinlock buffer_eviction=locked-clock \
             procarray_group_clear=off clog_buffers=32 transaction_buffers=32 extension_batch=one",
        ),
    ] {
        for (name, value) in differences.split(' ').map(|pair| pair.split_once('=').unwrap()) {
            expected[name] = json!(value);
        }
        assert_eq!(presets[preset], expected, "{preset}");
    }
}

#[test]
fn a_setting_overrides_the_preset_wherever_it_stands() {
    let settings = &run("-t 1 --set snapshot=reuse --preset tuned")["settings"];
    assert!(settings["snapshot"] == "reuse" && settings["buffer_pin"] == "optimistic");
}

#[test]
fn every_listed_workload_runs() {
    let listing = Ended::of(&mut latchlab("run -b list")).succeeded().stdout;
    let names: Vec<_> = listing.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(names.contains(&"select-only") && names.contains(&"bulk-insert"));
    for name in names {
        let result = run(&format!("-b {name} -t 3 --partitions 2"));
        assert!(result["scripts"][0]["name"] == name && result["transactions"] == 3);
    }
    assert_eq!(run("-b select -t 1")["scripts"][0]["name"], "select-only", "as in pgbench");
}

#[test]
fn the_lwlocks_of_each_name_can_have_a_variant_of_their_own() {
    let listing = listing();
    let names: Vec<_> = items(&listing["lwlocks"]).iter().map(|it| it.as_str().unwrap()).collect();
    let variants = ["striped", "guarded", "read-biased", "fetch-add", "list-walk"];
    for shift in 0..variants.len() {
        let chosen = || names.iter().zip(variants.iter().cycle().skip(shift));
        let flags: String =
            chosen().map(|(name, it)| format!(" --set lwlock.{name}={it}")).collect();
        let result = run(&format!("{MIX} -t 30 --set statement_stats=lwlock{flags}"));
        assert!(chosen().all(|(name, it)| result["settings"][format!("lwlock.{name}")] == *it));
    }
    let reset = run("-t 1 --set lwlock.procarray=striped --set lwlock.ProcArray=default");
    assert!(reset["settings"].get("lwlock.ProcArray").is_none());
}

#[test]
fn an_lwlock_setting_that_cannot_apply_is_refused_with_the_reason() {
    let refusal = |flags: &str| Ended::of(&mut latchlab(&format!("run -t 1 {flags}")));
    refusal("--set lwlock.ProcArrayLock=striped").assert_error(2, &["XidGen", "WALWrite"]);
    refusal("--set lwlock.ProcArray=stripey").assert_error(2, &["lwlock.ProcArray", "striped"]);
    refusal("--set lwlock.BufferContent=striped --set buffer_lock=in-state")
        .assert_error(2, &["lwlock.BufferContent", "buffer_lock=in-state"]);
}
