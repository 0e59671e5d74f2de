//! `latchlab explain`, and the account of a run's time.

use crate::support::{Ended, items, latchlab, number, run};

#[test]
fn a_needless_counter_is_found_behind_a_larger_limit() {
    let flags = "explain --json -S -c 64 -T 0.002 --warmup 0.001 --machine xeon-4s-64t \
        --preset tuned --set work=2us --set snapshot=pgxact --set statement_stats=spinlock \
        --idle 300 --random-seed 1";
    let found = Ended::of(&mut latchlab(flags)).succeeded().json();
    let names = Vec::from_iter(items(&found["limits"]).iter().map(|it| it["names"].to_string()));
    let place = |word| names.iter().position(|name| name.contains(word));
    assert!(place("ProcArray") == Some(0) && place("Stat") > Some(0), "{names:?}");
    let gains = Vec::from_iter(items(&found["limits"]).iter().map(|it| number(&it["gain"])));
    assert!(gains[gains.len() - 1] > 1.2 * gains[0], "{gains:?}");
    let best = &found["remedies"][0];
    assert!(number(&best["low"]) > 1.0 && best["settings"].get("snapshot").is_some(), "{best}");
}

#[test]
fn one_client_contends_with_nothing() {
    let text = Ended::of(&mut latchlab("explain -S -T 0.002 --machine desktop-8t")).succeeded();
    assert!(text.stdout.contains("nothing contends"), "{text:#?}");
}

#[test]
fn the_time_of_clients_that_share_one_row_goes_to_its_locks() {
    let result = run("-b tpcb-like -c 8 -t 50 --set work=20us --machine desktop-8t");
    let share = |part| number(&result["time"][part]) / number(&result["time"]["total_ns"]);
    let waits: f64 = items(&result["locks"]).iter().map(|lock| number(&lock["wait_ns"])).sum();
    assert_eq!(waits, number(&result["time"]["locks_ns"]));
    // Each transaction has five statements.
    let work = 400.0 * 5.0 * 20e3 / number(&result["time"]["total_ns"]);
    assert!(share("locks_ns") > 0.3 && (work..3.0 * work).contains(&share("private_ns")));
}
