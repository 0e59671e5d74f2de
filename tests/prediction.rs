//! What makes a modelled figure one to cite: the server that it stands for, placement, a steady
//! state, and the model's own error.

use serde_json::Value;

use crate::support::{Desk, Ended, allowed_cpus, items, latchlab, number, on_cpu, warns};

/// A count whose table grows with each transaction, so that it never settles.
const GROWING: &str = "INSERT INTO pgbench_history (aid) VALUES (1);\n\
                       SELECT count(*) FROM pgbench_history;";

#[track_caller]
fn json(arguments: &str) -> Value {
    Ended::of(&mut latchlab(&format!("{arguments} --json --random-seed 1"))).succeeded().json()
}

#[test]
fn one_client_runs_at_the_given_rate_and_every_arm_gets_that_work() {
    let flags = "--machine xeon-2s-88t -S --one-client-tps 20000 -T 0.05 --warmup 0.05";
    let alone = json(&format!("run {flags}"));
    assert!((number(&alone["tps"]) / 20_000.0 - 1.0).abs() < 0.02, "{alone:#}");
    assert_eq!(alone["settings"]["client_model"], "pgbench");
    let results = json(&format!("compare {flags} --runs 1 --vary preset=pg18,pg13"));
    assert!(
        items(&results["runs"])
            .iter()
            .all(|run| run["settings"]["work"] == alone["settings"]["work"])
    );

    for (more, cause) in [
        ("--one-client-tps 1e6", "even with no work"),
        ("--one-client-tps 0.1", "over a second"),
        ("--one-client-tps 0", "from 0.001"),
        ("--set work=1us", "chooses work"),
    ] {
        for command in ["run", "compare"] {
            Ended::of(&mut latchlab(&format!("{command} {flags} {more}")))
                .assert_error(2, &[cause]);
        }
    }
}

#[test]
fn a_server_slows_once_clients_outnumber_cpus_and_pays_a_round_trip_for_each_command() {
    let rate = |flags: &str| {
        let common =
            "--machine desktop-8t --set work=35us --set synchronous_commit=off --warmup 0.1";
        number(&json(&format!("run {common} -T 0.2 {flags}"))["tps"])
    };
    let [few, many] =
        [10, 200].map(|count| rate(&format!("-S -c {count} --set client_model=pgbench")));
    assert!((0.7..0.93).contains(&(many / few)), "{few}, {many}");

    // `simple-update` has five commands, and a round trip takes 16 us.
    let [own, server] =
        ["threads", "pgbench"].map(|it| 1e6 / rate(&format!("-N --set client_model={it}")));
    assert!((80.0..100.0).contains(&(server - own)), "{own}, {server}");
    assert!(warns(&json("run -S -t 1 --set client_model=pgbench"), "not-applied"));
}

#[test]
fn scans_are_slower_with_the_pool_on_one_node_and_selects_hardly_care() {
    let desk =
        Desk::with_script("\\set p :client_id + 1\nSELECT count(*) FROM pgbench_accounts_:p;");
    let common = "--machine xeon-2s-88t -s 3 -c 44 --random-seed 1";
    let [spread, bound] = ["interleave", "bind:1"]
        .map(|it| desk.run(&format!("{common} --partitions 44 -t 1 --set memory={it}")));
    assert!(number(&bound["tps"]) < 0.95 * number(&spread["tps"]), "{bound:#}");
    let pool = &bound["regions"][0];
    assert!(pool["bytes_by_node"]["1"] == pool["bytes"] && !warns(&bound, "not-applied"));
    assert!(number(&pool["local_misses"]) > 0.0 && number(&pool["remote_misses"]) > 0.0);

    let rates = ["interleave", "bind:1", "partitioned"].map(|policy| {
        let flags = format!("run {common} -S -T 0.02 --set work=20us --set memory={policy}");
        number(&json(&flags)["tps"])
    });
    assert!(rates.iter().all(|rate| (rate / rates[0] - 1.0).abs() < 0.03), "{rates:?}");
    Ended::of(&mut latchlab(&format!("run {common} --set memory=bind:2")))
        .assert_error(2, &["node"]);
}

#[test]
fn a_default_run_outlasts_the_images_of_a_cold_start() {
    let flags = "run --machine desktop-8t -N -c 4 --set work=20us --set synchronous_commit=off";
    let [cold, default] = [" -T 0.05", ""].map(|more| json(&format!("{flags}{more}")));
    let logged = |run: &Value| number(&run["wal"]["bytes"]) / number(&run["transactions"]);
    assert!(
        logged(&cold) > 5.0 * logged(&default) && !warns(&default, "not-steady"),
        "{default:#}"
    );
    assert!(cold["warmup_seconds"] == 0.0 && number(&default["warmup_seconds"]) > 0.1);
}

#[test]
fn a_drifting_run_warns_and_its_comparison_keeps_the_ratio_but_has_no_verdict() {
    let desk = Desk::with_script(GROWING);
    let flags = "--machine desktop-8t -T 0.02 --set synchronous_commit=off";
    assert!(warns(&desk.run(flags), "not-steady"));
    let compare = format!("compare --json -f script.sql {flags} --runs 3 --vary work=1us,5us");
    let results = Ended::of(&mut desk.latchlab(&compare)).succeeded().json();
    let cell = &results["comparisons"][0];
    assert!(cell["verdict"] == "cannot-tell" && number(&cell["ratio"]) < 1.0, "{cell:#}");
    assert!(warns(&results, "not-steady"));
}

#[test]
fn runs_side_by_side_have_the_figures_and_the_order_of_runs_one_by_one() {
    let flags = "compare --json --machine xeon-2s-32t -b tpcb-like -c 2,8 -T 0.01 --runs 2 \
                 --set work=10us --vary preset=pg13,pg18 --random-seed 3";
    let [together, alone] = [latchlab(flags), on_cpu(allowed_cpus()[0], flags)]
        .map(|mut it| Ended::of(&mut it).succeeded().json());
    assert_eq!(together, alone);
}

#[test]
fn a_result_states_the_models_error_and_what_was_never_validated() {
    let accuracy = |flags: &str| json(&format!("run -t 5 {flags}"))["machine"]["accuracy"].clone();
    let like = accuracy("--machine epyc-1s-192t -S --set client_model=pgbench");
    assert!(number(&like["median_error"]) > 0.0 && items(&like["unvalidated"]).is_empty());
    let unlike = accuracy("--machine epyc-2s-384t -N");
    assert_eq!(
        items(&unlike["unvalidated"]),
        &["this machine", "client_model=threads", "a workload that writes"]
    );
}

#[test]
fn a_report_says_when_the_model_misses_its_published_ratio() {
    let desk = Desk::new();
    for (published, is_miss) in [(1340, true), (1020, false)] {
        let text = format!(
            "question = 'Q'\nfiles = {{ 'own.sql' = 'SELECT 1;' }}\n\
             [[comparison]]\nname = 'c'\nflags = '-f own.sql -t 9 --set work=1ms --runs 2'\narm = [\
             {{ name = 'a', published = {{ 1 = 1000 }} }}, {{ name = 'b', published = {{ 1 = {published} }} }}]"
        );
        desk.write("e.toml", text);
        let report =
            Ended::of(&mut desk.latchlab("experiment e.toml --machine desktop-8t")).succeeded();
        assert_eq!(report.stderr.contains("[known-miss]"), is_miss, "{report:#?}");
    }
}
