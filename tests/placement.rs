//! Placement, as far as any machine can show it. `guest` has the tests that need several nodes.

use std::fs;

use serde_json::json;

use crate::support::{
    Ended, allowed_cpus, items, latchlab, number, on_cpu, passed, region, run, warns,
};

const TWO_SOCKETS: &str = "pack:2 numa:1 core:2 pu:1";

/// The nodes that the kernel knows.
fn nodes() -> Vec<u32> {
    let entries = fs::read_dir("/sys/devices/system/node").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())
        .collect()
}

#[test]
fn a_node_or_cpu_that_does_not_exist_is_refused_with_the_remedy() {
    let node = (7..).find(|node| !nodes().contains(node)).unwrap();
    let cpu = (999..).find(|cpu| !allowed_cpus().contains(cpu)).unwrap();
    for (setting, words) in [
        (format!("memory=bind:{node}"), [&format!("node {node}"), "latchlab topology"]),
        (format!("memory.wal=bind:{node}"), [&format!("node {node}"), "latchlab topology"]),
        (format!("affinity=cpus:{cpu}"), [&format!("CPU {cpu}"), "choose from"]),
    ] {
        for command in
            [format!("run -t 1 --set {setting}"), format!("compare -t 1 --vary {setting}")]
        {
            Ended::of(&mut latchlab(&command)).assert_error(2, &words);
        }
    }
}

#[test]
fn huge_pages_or_a_description_that_are_not_there_are_refused() {
    let flags = "run -t 1 --set huge_pages=explicit --set shared_buffers=8000GB";
    Ended::of(&mut latchlab(flags)).assert_error(2, &["nr_hugepages"]);
    Ended::of(latchlab("run -t 1").env("HWLOC_XMLFILE", "/missing.xml"))
        .assert_error(2, &["HWLOC_XMLFILE"]);
}

#[test]
fn every_affinity_stays_within_taskset() {
    let cpus = allowed_cpus();
    let (first, last) = (cpus[0], cpus[cpus.len() - 1]);
    for affinity in ["compact", "scatter", "node", &format!("cpus:{last}")] {
        let command = format!("run --json -c 2 -t 10 --set affinity={affinity}");
        let result = passed(&mut on_cpu(last, &command));
        assert_eq!(result["client_cpus"], json!([[last], [last]]), "{affinity}");
        assert!(warns(&result, "oversubscribed") && !warns(&result, "not-applied"), "{result:#}");
    }
    if first != last {
        let command = format!("run -t 1 --set affinity=cpus:{first}");
        Ended::of(&mut on_cpu(last, &command))
            .assert_error(2, &[&format!("CPU {first}"), "taskset"]);
    }
}

#[test]
fn a_described_topology_applies_nothing_and_gives_no_verdict() {
    let described =
        |command: &str| Ended::of(latchlab(command).env("HWLOC_SYNTHETIC", TWO_SOCKETS));
    let ended = described("run --json -c 2 -t 10 --set affinity=scatter --set memory=bind:1");
    if ended.stderr.contains("built without hwloc") {
        // It cannot read the description, and must not use the machine instead.
        return ended.assert_error(2, &["HWLOC_SYNTHETIC"]);
    }
    let result = ended.succeeded().json();
    assert!(warns(&result, "not-applied") && result["client_cpus"].is_null());
    assert_eq!(result["settings"]["memory"], "bind:1");

    // work makes a difference so large that there would be a verdict.
    let compare = "compare --json -t 20 --runs 4 --vary affinity=compact,scatter --vary work=0,1ms";
    let results = described(compare).succeeded().json();
    let cells = items(&results["comparisons"]);
    let placed: Vec<_> =
        cells.iter().filter(|cell| cell["arm"].to_string().contains("scatter")).collect();
    assert!(warns(&results, "not-applied") && placed.len() == 2, "{results:#}");
    for cell in placed {
        let has_no_interval = cell["low"].is_null() && cell["rounds_needed"].is_null();
        assert!(cell["verdict"] == "cannot-tell" && has_no_interval, "{cell:#}");
    }
    assert_eq!(warns(&results, "single-node"), results["runs"][0]["numa_nodes"] == 1);
    let report =
        described("compare -t 10 --runs 2 --vary affinity=none,scatter").succeeded().stdout;
    assert!(report.contains("There is no verdict"), "{report}");
}

#[test]
fn a_result_says_where_every_byte_and_every_client_was() {
    let result = run("-c 3 -t 50 --set affinity=compact --set memory=interleave \
                      --set memory.wal=first-touch --set huge_pages=off");
    assert_eq!(region(&result, "buffers")["policy"], "interleave");
    assert_eq!(region(&result, "wal")["policy"], "first-touch");
    let balancing = fs::read_to_string("/proc/sys/kernel/numa_balancing").ok();
    assert_eq!(
        result["numa_balancing"],
        json!(balancing.map(|mode| ["1", "3"].contains(&mode.trim())))
    );
    assert_eq!(items(&result["client_cpus"]).len(), 3);

    let sum = |key| items(&result["nodes"]).iter().map(|node| number(&node[key])).sum::<f64>();
    assert_eq!([sum("clients"), sum("transactions")], [3.0, 150.0]);
    assert!((sum("tps") / number(&result["tps"]) - 1.0).abs() < 1e-6, "{result:#}");

    for region in items(&result["regions"]) {
        let by_node = region["bytes_by_node"].as_object().into_iter().flatten();
        let found: f64 = by_node.map(|(_, bytes)| number(bytes)).sum();
        // A container may deny the calls, which the result then admits.
        assert!(found == number(&region["bytes"]) || warns(&result, "not-applied"), "{region:#}");
        assert_eq!(region["huge_page_bytes"], 0);
    }
    assert!(run("-t 1")["client_cpus"].is_null());
}

#[test]
fn on_one_node_the_numa_experiments_say_that_they_can_show_nothing() {
    for name in [
        "numa-memory --only all-regions",
        "numa-affinity --only reads",
        "numa-eviction --only reads",
    ] {
        let command = format!("experiment {name} -s 1 -c 1 -t 5 --runs 1");
        let report = Ended::of(&mut latchlab(&command)).succeeded().stdout;
        let report = report.split_whitespace().collect::<Vec<_>>().join(" ");
        let says_so = report.contains("can show nothing about NUMA");
        assert!(says_so || nodes().len() > 1, "{report}");
    }
}
