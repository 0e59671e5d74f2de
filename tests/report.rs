//! `latchlab report`, on saved results whose figures the tests choose.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::support::{Ended, items, latchlab, run};

const BASE: &[f64] = &[1000.0, 1001.0, 999.0, 1002.0, 998.0];
const TWIN: &[f64] = &[1001.0, 1000.0, 1000.5, 1001.0, 999.0];
const DOUBLE: &[f64] = &[2000.0, 2010.0, 1990.0, 2004.0, 1996.0];
const NOISY: &[f64] = &[1080.0, 970.0, 1060.0, 980.0, 1050.0];
const FORMATS: [&str; 4] = ["text", "markdown", "csv", "html"];

/// A real run, whose figures are replaced.
static RUN: LazyLock<Value> = LazyLock::new(|| run("-b select-one -t 1"));

/// Results in which each arm has these rates, round by round, in every part and at every count.
fn results(parts: &[&str], clients: &[usize], arms: &[(&str, &[f64])]) -> Value {
    let mut runs = Vec::new();
    for (part, &(arm, rates)) in parts.iter().flat_map(|part| arms.iter().map(move |a| (part, a))) {
        for (&clients, (round, tps)) in
            clients.iter().flat_map(|clients| (1..).zip(rates).map(move |rate| (clients, rate)))
        {
            let tps = tps * clients as f64 + runs.len() as f64 * 1e-9 * tps.min(1.0);
            let wait_ns = if arm == "base" { 5_000_000 } else { 1_000_000 };
            let Value::Object(fields) = json!({
                "part": part, "arm": arm, "round": round, "clients": clients, "seconds": 5.0,
                "tps": tps, "transactions": 1000, "timeline": [[2.5, tps], [5.0, tps]],
                "locks": [{
                    "name": "LWLock:ProcArray", "acquisitions": 9, "contended": 1, "wait_ns": wait_ns
                }],
            }) else {
                unreachable!()
            };
            let mut run = RUN.clone();
            run.as_object_mut().unwrap().extend(fields);
            runs.push(run);
        }
    }
    let rounds = arms[0].1.len().max(1);
    let arms: Vec<_> =
        arms.iter().map(|arm| json!({ "name": arm.0, "settings": {}, "published": {} })).collect();
    let part = |name| {
        json!({
            "name": name, "flags": "-S", "notes": [], "clients": clients, "rounds": rounds,
            "arms": arms,
        })
    };
    json!({
        "format": 1, "measured_by": "1.0", "command": "latchlab compare -S", "seed": 7,
        "machine": { "cpus": 2 }, "complete": true, "runs": runs,
        "parts": parts.iter().map(part).collect::<Vec<_>>(),
    })
}

#[track_caller]
fn report(results: &Value, format: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("results.json"), results.to_string()).unwrap();
    let mut command = latchlab(&format!("report --format {format}"));
    let report = Ended::of(command.arg(folder.path())).succeeded().stdout;
    assert!(!report.contains(|letter: char| letter.is_control() && letter != '\n'), "{report:?}");
    // A command is never broken within a word, so it may be wider.
    let prose = report.split("To repeat this").next().unwrap();
    assert!(format != "text" || prose.lines().all(|line| line.chars().count() <= 78), "{report}");
    report
}

/// The text, with single spaces for all its layout.
fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Returns the chart with this title.
#[track_caller]
fn chart(results: &Value, title: &str) -> String {
    let (page, label) = (report(results, "html"), format!("aria-label=\"{title}\""));
    page.lines().find(|line| line.contains(&label)).expect(title).into()
}

fn runs(results: &mut Value) -> &mut Vec<Value> {
    results["runs"].as_array_mut().unwrap()
}

/// The saved results of a comparison on a modelled machine.
fn modelled() -> Value {
    serde_json::from_str(include_str!("fixtures/modelled/results.json")).unwrap()
}

#[test]
fn the_answer_claims_what_the_runs_show() {
    let answer = |results| words(report(&results, "text").split("\n\n").next().unwrap());
    let pair = [("base", BASE), ("new", DOUBLE)];
    let mut cut_short = results(&[""], &[2], &pair);
    cut_short["runs"].as_array_mut().unwrap().truncate(7);
    let cases = [
        (
            results(&[""], &[2], &pair),
            "Against base, new is faster with 2 clients (2.00 times, 95% interval 1.99 to 2.01).",
        ),
        (
            results(&[""], &[1, 2], &[("base", BASE), ("a", TWIN), ("b", NOISY)]),
            "Against base, a is the same within 2% at every client count; b is undecided at every \
             client count.",
        ),
        (
            results(&["p", "q"], &[2], &[("base", BASE), ("a", TWIN)]),
            "With 2 clients in p, \"a\" makes no difference, against \"base\".",
        ),
        (
            results(&[""], &[2], &[pair[1], pair[0], ("a", TWIN), ("b", &[200.0; 5])]),
            "With 2 clients, \"b\" cuts the rate by 90%, \"base\" cuts the rate by 50% and \"a\" cuts \
             the rate by 50%, against \"new\".",
        ),
        (
            results(&[""], &[2], &[pair[0], ("a", TWIN), ("b", TWIN), ("c", TWIN)]),
            "With 2 clients, none of the 3 arms makes a difference, against \"base\".",
        ),
        (
            results(&[""], &[2], &[pair[0], ("a", TWIN), ("b", NOISY), ("c", TWIN), ("d", TWIN)]),
            "With 2 clients, none of the 4 arms shows a clear difference, against \"base\".",
        ),
        (
            results(&[""], &[2], &[("base", &[100.0]), ("new", &[150.0])]),
            "One round gives no verdict: the rates were 1.50 times those of base, which may be noise.",
        ),
        (
            results(&[""], &[1, 2], &pair[..1]),
            "There is nothing to compare: base ran at 2000 tps at best, with 2 clients.",
        ),
        (results(&[""], &[2], &[("base", &[])]), "No run has finished, so there is no answer."),
    ];
    for (results, wanted) in cases {
        assert_eq!(answer(results), wanted);
    }
    assert!(answer(cut_short).starts_with("In incomplete results (7 of 10 runs), against base"));
    let five = results(&[""], &[2], &[pair[0], pair[1], ("a", TWIN), ("b", TWIN), ("c", TWIN)]);
    assert!(answer(five).ends_with("(see below for the other arm)."));
    let collapse = results(&[""], &[2], &[pair[0], ("new", &[900.0, 1000.0, 300.0, 950.0, 990.0])]);
    assert!(answer(collapse).ends_with("some series are unstable."));
}

#[test]
fn the_answer_never_cuts_a_rate_by_100_percent() {
    let arms = [("base", BASE), ("a", &[4.0; 5]), ("b", TWIN), ("c", TWIN)];
    let text = words(&report(&results(&[""], &[2], &arms), "text"));
    assert!(text.starts_with("With 2 clients, \"a\" divides the rate by 250,"), "{text}");
}

#[test]
fn verdicts_withheld_for_mixed_causes_are_not_blamed_on_one_round() {
    let stalled: &[f64] = &[0.0, 1000.0, 1000.0, 1000.0, 1000.0];
    let arms = [("base", BASE), ("a", DOUBLE), ("b", stalled), ("c", stalled)];
    let mut results = results(&[""], &[2], &arms);
    for run in runs(&mut results).iter_mut().filter(|run| run["arm"] == "a" || run["arm"] == "b") {
        run["drift"] = 2.0.into();
        run["warnings"] = json!([{ "code": "not-steady", "message": "the rate rose" }]);
    }
    let text = words(&report(&results, "text"));
    // Arm b drifts too, but has no ratio to give.
    let wanted = "With 2 clients, \"a\" gives 2.00 times the rate while it still drifts, \"b\" \
                  shows no clear difference and";
    assert!(text.starts_with(wanted), "{text}");
}

#[test]
fn a_report_has_verdicts_reasons_and_published_ratios_and_ends_with_the_command() {
    let mut results = results(&[""], &[2], &[("base", BASE), ("new", DOUBLE), ("odd", NOISY)]);
    results["question"] = "Is it better?".into();
    results["parts"][0]["notes"] = json!(["The scale was reduced."]);
    results["parts"][0]["arms"][0]["published"] = json!({ "2": 10.0, "128": 10.0 });
    results["parts"][0]["arms"][1]["published"] = json!({ "2": 15.0, "128": 40.0 });
    let text = words(&report(&results, "text"));
    for wanted in [
        "2 4000 2.00 1.99-2.01 1.50 faster",
        "cannot-tell 16 rounds",
        "LWLock:ProcArray from 5.00 us to 1.00 us",
        "expect 0.10 false verdicts",
        "Is it better?",
        "The scale was reduced.",
    ] {
        assert!(text.contains(wanted), "{wanted}: {text}");
    }
    assert!(text.ends_with("latchlab compare -S") && !text.contains("not run"));
    assert!(report(&results, "markdown").ends_with("```sh\nlatchlab compare -S\n```\n"));

    let page = report(&results, "html");
    let charts: Vec<_> = page.lines().filter(|line| line.starts_with("<svg xmlns=")).collect();
    assert!(charts.len() == 6 && charts.iter().all(|chart| chart.ends_with("</svg>")));
    assert_eq!(charts[0].matches("<circle").count(), items(&results["runs"]).len());
    assert_eq!(charts[1].matches("published: ").count(), 1);
    assert!(charts[1].contains("the grey band is within 2%"));
    for reference in ["<script", "href", "src=", "url(", "@import"] {
        assert!(!page.contains(reference), "{reference}");
    }
}

#[test]
fn the_lock_that_the_arms_differ_in_is_named_once_if_nobody_waits_for_it() {
    let mut results = results(&[""], &[1, 2], &[("base", BASE), ("new", DOUBLE)]);
    results["parts"][0]["arms"][0]["settings"] = json!({ "snapshot": "reuse" });
    results["parts"][0]["arms"][1]["settings"] = json!({ "snapshot": "csn" });
    let mut with_waits = |wait_ns: [u64; 2]| {
        for run in runs(&mut results) {
            run["locks"][0]["wait_ns"] = wait_ns[usize::from(run["clients"] == 2)].into();
        }
        let text = words(&report(&results, "text"));
        assert_eq!(text.matches("LWLock:ProcArray").count(), 1, "{text}");
        text
    };
    assert!(with_waits([0, 0]).contains("differ in LWLock:ProcArray, where the clients hardly"));
    assert!(with_waits([0, 7000]).contains("LWLock:ProcArray stays at 7 ns"));
}

#[test]
fn cache_lines_that_hardly_move_are_not_named() {
    let mut results = modelled();
    let title = "Hot cache lines (modelled)";
    assert!(report(&results, "text").contains("cross-socket"));
    assert!(!chart(&results, title).contains("No cache line"));
    runs(&mut results).iter_mut().for_each(|run| run["transactions"] = 1_000_000_000.into());
    assert!(!report(&results, "text").contains("cross-socket"));
    assert!(chart(&results, title).contains("No cache line"));
}

#[test]
fn published_rates_far_from_ours_do_not_flatten_our_curves() {
    let mut results = results(&[""], &[1, 2], &[("base", BASE)]);
    for (published, is_logarithmic) in [(3e3, false), (5e5, true), (10.0, true)] {
        results["parts"][0]["arms"][0]["published"] = json!({ "2": published });
        let chart = chart(&results, "Throughput");
        assert_eq!(chart.contains("logarithmic"), is_logarithmic, "{chart}");
        assert_eq!(chart.contains(">0</text>"), !is_logarithmic, "{chart}");
    }
}

#[test]
fn an_arm_that_never_waits_has_its_line_among_the_waits_over_time() {
    let mut results = results(&[""], &[2], &[("base", BASE), ("new", DOUBLE)]);
    for (share, passes_100) in [(0.5, false), (2.0, true)] {
        for run in runs(&mut results) {
            run["wait_timeline"] = json!([0.0, if run["arm"] == "base" { share } else { 0.0 }]);
        }
        let chart = chart(&results, "Waits over time");
        // Each run's line ends in a shape, and the legend has one more.
        assert_eq!(chart.matches("<title>new</title>").count(), DOUBLE.len() + 1);
        assert_eq!(chart.contains("pass"), passes_100, "{chart}");
    }
}

#[test]
fn a_chart_does_not_blame_missing_intervals_on_the_rounds() {
    let mut results = results(&[""], &[2], &[("base", BASE), ("new", DOUBLE)]);
    for run in runs(&mut results).iter_mut().filter(|run| run["arm"] == "new") {
        run["rows_inserted"] = 1_000_000.into();
        run["variables"] = json!({ "rows": "1000" });
    }
    let chart = chart(&results, "Ratio to the baseline");
    assert!(chart.contains("No ratio has") && !chart.contains("One round"), "{chart}");
}

#[test]
#[ignore = "needs chromium"]
fn no_table_is_wider_than_the_page() {
    let name = "long".repeat(40);
    let mut wide = results(&[""], &[1, 1024], &[("base", BASE), (&name, DOUBLE), ("odd", NOISY)]);
    for arm in 0..3 {
        wide["parts"][0]["arms"][arm]["published"] = json!({ "1024": 10.0 });
    }
    // A browser's window has a least width, so each page is laid out in a frame.
    let mut frames = String::new();
    for page in [wide, modelled()].map(|results| report(&results, "html")) {
        let page = page.replace('&', "&amp;").replace('"', "&quot;");
        for width in [400, 700, 900, 1200] {
            frames += &format!("<iframe width={width} srcdoc=\"{page}\"></iframe>");
        }
    }
    let script =
        "onload = () => document.body.textContent = 'excess ' + Array.from(frames, frame =>
        Math.max(...Array.from(frame.document.querySelectorAll('html, .table'),
            box => box.scrollWidth - box.clientWidth)))";
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("frames.html");
    fs::write(&path, format!("<!DOCTYPE html><script>{script}</script>{frames}")).unwrap();
    let mut browser = Command::new("chromium");
    browser.args(["--headless", "--no-sandbox", "--dump-dom"]).arg(path);
    let shown = Ended::of(&mut browser).succeeded().stdout;
    assert!(shown.contains("excess 0,0,0,0,0,0,0,0"), "{shown}");
}

#[test]
fn names_stay_text() {
    let name = format!("=1+1,\"<i>\"|*x* [a](b)\x1b[2J\n{}", "long".repeat(40));
    let mut results = results(&[&name, "other"], &[1], &[("base", BASE), (&name, DOUBLE)]);
    results["question"] = name.clone().into();
    results["machine"]["cpu"] = name.clone().into();
    results["parts"][0]["arms"][1]["command"] = name.clone().into();
    results["command"] = format!("latchlab compare --command '{name}\n```'").into();
    let [text, markdown, table, page] = FORMATS.map(|format| report(&results, format));

    assert!(text.contains(r#"=1+1,"<i>"|*x* [a](b)\u{1b}[2J"#));
    let (prose, command) = markdown.split_once("````sh\n").unwrap();
    assert!(prose.contains(r#"=1+1,"\<i\>"\|\*x\* \[a\](b)"#) && !prose.contains("<i>"));
    assert!(command.ends_with("\n````\n"));
    assert!(page.contains("&quot;&lt;i&gt;&quot;") && !page.contains("<i>"));
    let rows: Vec<_> =
        csv::Reader::from_reader(table.as_bytes()).records().map(Result::unwrap).collect();
    assert_eq!(rows.len(), 20);
    assert!(rows[5].iter().take(2).all(|cell| cell.starts_with("'=1+1,\"<i>\"")));
}

#[test]
fn absurd_figures_still_give_a_report() {
    let rates: [[&[f64]; 2]; 5] = [
        [&[0.0, 0.0], &[0.0, 0.0]],
        [&[1e300, 1e300], &[1e-300, 1e-290]],
        [&[1.0, 1.0], &[1e300, 1e-300]],
        [&[1.0, 2.0], &[]],
        [&[], &[]],
    ];
    for [base, new] in rates {
        let mut results = results(&["p", "q"], &[1, 16_384], &[("base", base), ("new", new)]);
        results["parts"][0]["arms"][0]["published"] = json!({ "0": 1e-300, "1": 1e300 });
        results["parts"][0]["arms"][1]["published"] = json!({ "0": 1e300, "1": 1e-300 });
        results["machine"]["cgroup_memory_bytes"] = u64::MAX.into();
        for run in results["runs"].as_array_mut().unwrap() {
            run["latency_ns"]["p50"] = 0.into();
            run["latency_ns"]["p999"] = u64::MAX.into();
            run["seconds"] = 1e-320.into();
        }
        for format in FORMATS {
            let report = report(&results, format);
            assert!(!report.contains("NaN") && !report.contains("\"inf"), "{report}");
        }
    }
}

#[test]
fn an_unknown_format_is_refused() {
    Ended::of(&mut latchlab("report . --format pdf")).assert_error(2, &["pdf", "markdown"]);
}
