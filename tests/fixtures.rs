//! Data, results and a machine that an earlier version wrote. `fixtures/README.md` says how.

use std::fs;
use std::path::Path;

use crate::support::{Desk, Ended, passed};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");

/// A desk with a copy of one folder of the fixtures.
fn desk_with(folder: &str) -> Desk {
    let desk = Desk::new();
    fs::create_dir(desk.path().join(folder)).unwrap();
    for file in fs::read_dir(Path::new(FIXTURES).join(folder)).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), desk.path().join(folder).join(file.file_name())).unwrap();
    }
    desk
}

fn ended(desk: &Desk, arguments: &str) -> Ended {
    Ended::of(&mut desk.latchlab(arguments)).succeeded()
}

#[test]
fn crashed_data_is_recovered_and_can_be_changed() {
    let desk = desk_with("data");
    assert_eq!(
        desk.query("SELECT * FROM notes WHERE id IN (7, 8, 9, 21) ORDER BY id"),
        "7|2|changed\n9|4|note 9\n21|0|added\n"
    );
    assert_eq!(desk.query("SELECT * FROM events_1"), "5|2020-02-03 04:05:06\n");
    assert_eq!(desk.query("INSERT INTO notes (body) VALUES ('') RETURNING id, stars"), "22|0\n");

    let check = ended(&desk, "check --data-dir data --json").json();
    assert_eq!(check["check"], "passed");
    assert_eq!(["notes", "events", "scratch"].map(|it| &check["tables"][it]["rows"]), [21, 1, 0]);
}

#[test]
fn opening_converts_the_data_to_the_newest_format_even_after_an_interrupted_attempt() {
    let desk = desk_with("data");
    let format = || {
        let control = fs::read(desk.path().join("data/latchlab.control")).unwrap();
        serde_json::from_slice::<serde_json::Value>(&control).unwrap()["format"].take()
    };
    desk.write("data/latchlab.multixact-offsets", "");
    assert_eq!(format(), 1);
    assert_eq!(ended(&desk, "check --data-dir data --json").json()["check"], "passed");
    assert_eq!(format(), 3);
    assert_eq!(desk.query("SELECT * FROM notes WHERE id = 7"), "7|2|changed\n");
}

#[test]
fn crashed_data_is_recovered_under_every_preset() {
    let presets = ended(&Desk::new(), "settings --json").json()["presets"].take();
    for preset in presets.as_object().unwrap().keys() {
        let desk = desk_with("data");
        desk.write("script.sql", "UPDATE notes SET stars = stars + 1 WHERE id = 7");
        desk.run(&format!("-c 2 -t 10 --data-dir data --preset {preset}"));
        assert_eq!(desk.query("SELECT * FROM notes WHERE id = 7"), "7|22|changed\n", "{preset}");
    }
}

#[test]
fn updates_in_multixacts_are_recovered_and_damage_to_them_is_named() {
    let desk = desk_with("multixacts");
    fs::rename(desk.path().join("multixacts"), desk.path().join("data")).unwrap();
    let rows = desk.query("SELECT * FROM notes ORDER BY id");
    assert_eq!(rows, "1|checkpointed\n2|note 2\n3|replayed\n");
    for name in ["latchlab.multixact-offsets", "latchlab.multixact-members"] {
        let path = desk.path().join("data").join(name);
        let mut bytes = fs::read(&path).unwrap();
        bytes[4] ^= 1;
        fs::write(&path, &bytes).unwrap();
        let check = Ended::of(&mut desk.latchlab("check --data-dir data"));
        assert!(check.code == Some(1) && check.stderr.contains(name), "{check:#?}");
        bytes[4] ^= 1;
        fs::write(&path, &bytes).unwrap();
    }
}

#[test]
fn saved_results_are_reported_in_every_format() {
    for (source, ratio, figure) in
        [("measured", "1.010", ",32386.83"), ("modelled", "1.45", ",1124189.78")]
    {
        let desk = desk_with(source);
        let report = |format| ended(&desk, &format!("report {source} --format {format}")).stdout;
        for report in ["text", "markdown", "html"].map(report) {
            assert!(report.contains(&format!("({ratio} times")), "{report}");
            assert_eq!(report.contains("small-2s-8t"), source == "modelled", "{report}");
        }
        let rows = report("csv");
        assert_eq!(rows.matches(&format!(",{source},")).count(), 4, "{rows}");
        assert!(rows.contains(figure), "{rows}");
    }
}

#[test]
fn a_machine_file_runs() {
    let desk = Desk::new();
    desk.write("machine.toml", include_str!("fixtures/machine.toml"));
    let result = passed(&mut desk.latchlab("run --json -c 8 -t 10 --machine machine.toml"));
    let machine = &result["machine"];
    assert_eq!(machine["name"], "small-2s-8t");
    assert_eq!(["sockets", "cores", "cpus"].map(|count| &machine[count]), [2, 4, 8]);
}

#[test]
fn a_log_with_links_or_in_streams_is_recovered() {
    for folder in ["linked", "streams", "independent"] {
        let desk = desk_with(folder);
        fs::rename(desk.path().join(folder), desk.path().join("data")).unwrap();
        let rows = desk.query("SELECT * FROM notes WHERE id IN (7, 8) ORDER BY id");
        assert_eq!(rows, "7|2|changed\n");
        assert_eq!(desk.query("SELECT id FROM events"), "5\n");
    }
}

#[test]
fn a_survey_names_only_a_few_of_many_cases_that_it_left_out() {
    let desk = desk_with("survey");
    let mut saved: serde_json::Value =
        serde_json::from_str(include_str!("fixtures/survey/results.json")).unwrap();
    saved["left_out"] = (10..40).map(|case| (format!("c{case}"), "no time")).collect();
    desk.write("survey/results.json", saved.to_string());
    let report = ended(&desk, "survey -o survey --machine desktop-8t").stdout;
    assert!(report.contains("c13, c14 and 25 more in results.json: no time."), "{report}");
}

#[test]
fn a_saved_survey_is_reported_and_its_machine_runs() {
    let desk = desk_with("survey");
    let report = ended(&desk, "survey -o survey --machine desktop-8t").stdout;
    assert!(report.contains("median error") && report.contains("same_l3_ns"), "{report}");
    assert!(
        report.contains(" 0%") && report.contains("-2%") && !report.contains("-0%"),
        "{report}"
    );
    passed(&mut desk.latchlab("run --json -c 8 -t 10 --machine survey/machine.toml"));
}
