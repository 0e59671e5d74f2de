//! Placement on a real kernel with several nodes, which `numa-guest` boots under emulation.
//!
//! Pages and CPUs there are real, and timings are not. Emulation is slow, so each test boots once
//! and runs several commands.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{BINARY, Ended, items, number, region, warns};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// `run` measures briefly. `watch` starts a run, and once its clients are at work, appends what
/// /proc says of it to its standard error and ends it with Ctrl-C.
const FUNCTIONS: &str = r#"
latchlab() { "$LATCHLAB" "$@"; }
run() { latchlab run --json --set fsync=off -t 200 "$@"; }
watch() {
    : >/tmp/progress
    "$LATCHLAB" run --json -T 600 -P 0.1 "$@" 2>>/tmp/progress &
    until grep -q 'progress: .* [1-9][0-9.]* tps' /tmp/progress || ! kill -0 $!; do sleep 0.2; done
    sed 's/^/map /' /proc/$!/numa_maps >&2
    grep -h -e ^Name: -e ^Cpus_allowed_list: /proc/$!/task/*/status >&2
    kill -INT $!
    wait $!
    code=$?
    cat /tmp/progress >&2
    return $code
}
step() {
    (eval "$1") >/tmp/stdout 2>/tmp/stderr
    printf '%s\0' $?; cat /tmp/stdout; printf '\0'; cat /tmp/stderr; printf '\0'
}
for command; do step "$command"; done
"#;

/// Boots a guest with these flags of `numa-guest`, and runs each command there in turn.
fn boot<const N: usize>(binary: &str, shape: &str, commands: [&str; N]) -> [Ended; N] {
    let mut guest = Command::new(format!("{REPOSITORY}/tests/numa-guest"));
    guest.args(shape.split_whitespace()).args(["--timeout", "900", "--file", binary]);
    guest.args(["--env", &format!("LATCHLAB={binary}"), "--", "sh", "-c", FUNCTIONS, "sh"]);
    let output = Ended::of(guest.args(commands)).succeeded().stdout;
    let mut fields = output.split('\0');
    let mut next = || fields.next().unwrap_or_else(|| panic!("too little output: {output}"));
    commands.map(|_| Ended {
        code: next().parse().ok(),
        stdout: next().into(),
        stderr: next().into(),
    })
}

/// The result of a `run`, which must have passed its check and placed what it was told to.
#[track_caller]
fn placed(ended: Ended) -> Value {
    let result = ended.succeeded().json();
    assert!(result["check"] == "passed" && !warns(&result, "not-applied"), "{result:#}");
    result
}

/// The result of a `watch`, which must agree with /proc, where each client must have these CPUs.
#[track_caller]
fn watched(ended: Ended, client_cpus: &[&[u32]]) -> Value {
    assert_eq!(ended.code, Some(130), "{ended:#?}");
    let result = ended.json();
    assert!(!warns(&result, "not-applied") && !warns(&result, "single-node"), "{result:#}");
    assert_eq!(bytes_reported(&result), bytes_in_numa_maps(&ended.stderr), "{ended:#?}");
    assert_eq!(cpus_of_clients(&ended.stderr), client_cpus, "{ended:#?}");
    assert_eq!(result["client_cpus"], json!(client_cpus));
    result
}

/// The bytes of all regions, by node.
fn bytes_reported(result: &Value) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for region in items(&result["regions"]) {
        for (node, bytes) in region["bytes_by_node"].as_object().unwrap() {
            *sums.entry(node.clone()).or_default() += bytes.as_u64().unwrap();
        }
    }
    sums.retain(|_, bytes| *bytes > 0);
    sums
}

/// The same, from lines such as `map 7f10c0000000 bind:3 anon=512 N3=512 kernelpagesize_kB=4`.
/// Only regions have a policy of their own.
fn bytes_in_numa_maps(text: &str) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for line in text.lines().filter(|line| line.starts_with("map ") && !line.contains(" default")) {
        let fields: BTreeMap<_, _> = line.split(' ').filter_map(|f| f.split_once('=')).collect();
        let value = |key: &str| fields[key].parse::<u64>().unwrap();
        for (key, node) in fields.keys().filter_map(|key| Some((key, key.strip_prefix('N')?))) {
            *sums.entry(node.into()).or_default() += value(key) * value("kernelpagesize_kB") * 1024;
        }
    }
    sums
}

/// Each client's CPUs, from the `Name:` and `Cpus_allowed_list:` lines of all threads.
fn cpus_of_clients(text: &str) -> Vec<Vec<u32>> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        first.parse().unwrap()..=last.parse().unwrap()
    };
    let clients = text.lines().zip(text.lines().skip(1)).filter_map(|(name, cpus)| {
        let client: usize = name.strip_prefix("Name:\tclient ")?.parse().ok()?;
        let cpus = cpus.strip_prefix("Cpus_allowed_list:\t")?;
        Some((client, cpus.split(',').flat_map(range).collect()))
    });
    clients.collect::<BTreeMap<_, _>>().into_values().collect()
}

/// Asserts the percentage of a region on each node, from node 0 on.
#[track_caller]
fn assert_shares(result: &Value, name: &str, percentages: &[f64], tolerance: f64) {
    let region = region(result, name);
    for (node, expected) in percentages.iter().enumerate() {
        let bytes = region["bytes_by_node"][node.to_string()].as_f64().unwrap_or(0.0);
        let found = 100.0 * bytes / number(&region["bytes"]);
        assert!((found - expected).abs() < tolerance, "{found}% on node {node}: {region:#}");
    }
}

/// The nodes that had clients, and how many.
fn clients_by_node(result: &Value) -> Value {
    let nodes = items(&result["nodes"]).iter().filter(|node| node["clients"] != 0);
    nodes.map(|node| json!([node["node"], node["clients"]])).collect()
}

/// Sockets, nodes, cores and CPUs.
fn counts(topology: &Value) -> [&Value; 4] {
    ["sockets", "nodes", "cores", "cpus"].map(|key| &topology[key])
}

/// Asserts that the probe measured some cores, and from these nodes to the memory of those.
#[track_caller]
fn assert_probed(topology: &Value, from: &[u32], to: &[u32]) {
    let [cores, memory] = ["cores", "memory"].map(|key| items(&topology["probe"][key]));
    let measured = |from, to| memory.iter().any(|load| load["from"] == from && load["to"] == to);
    let is_whole = from.iter().all(|&from| to.iter().all(|&to| measured(from, to)));
    assert!(is_whole && memory.len() == from.len() * to.len() && !cores.is_empty(), "{topology:#}");
    assert!(cores.iter().chain(memory).all(|each| number(&each["latency_ns"]) > 0.0));
}

#[test]
#[ignore = "boots a guest; .ci/run installs QEMU and runs it"]
fn four_nodes_hold_what_each_policy_gives_them() {
    let [topology, bound, interleaved, partitioned, evicting, alone, too_large] = boot(
        BINARY,
        "--nodes 4",
        [
            "latchlab topology --probe --json",
            "watch -c 4 --set shared_buffers=256MB --set affinity=compact \
             --set memory=bind:3 --set memory.procarray=bind:1",
            "watch -c 4 --set shared_buffers=256MB --set affinity=scatter --set memory=interleave",
            "watch -c 4 --set shared_buffers=256MB --set affinity=node --set memory=partitioned",
            "run -S -N -c 8 --set shared_buffers=8MB --set affinity=scatter \
             --set memory=partitioned --set buffer_eviction=node-clock",
            "run --set shared_buffers=24MB --set affinity=cpus:5 \
             --set memory=partitioned --set buffer_eviction=node-clock",
            "run --set shared_buffers=768MB --set memory=bind:2",
        ],
    );

    let topology = topology.succeeded().json();
    assert_eq!(counts(&topology), [4, 4, 8, 8]);
    assert_eq!(topology["by_node"][1]["distances"], json!([21, 10, 21, 21]));
    assert_probed(&topology, &[0, 1, 2, 3], &[0, 1, 2, 3]);

    let bound = watched(bound, &[&[0], &[1], &[2], &[3]]);
    for name in items(&bound["regions"]).iter().map(|region| region["name"].as_str().unwrap()) {
        let (node, mut shares) = (if name == "procarray" { 1 } else { 3 }, [0.0; 4]);
        shares[node] = 100.0;
        assert_shares(&bound, name, &shares, 1.0);
        assert_eq!(region(&bound, name)["policy"], format!("bind:{node}"));
    }
    assert_eq!(clients_by_node(&bound), json!([[0, 2], [1, 2]]));
    assert_eq!(bound["numa_balancing"], true, "as Debian's kernel has it");

    let interleaved = watched(interleaved, &[&[0], &[2], &[4], &[6]]);
    assert_shares(&interleaved, "buffers", &[25.0; 4], 5.0);

    let partitioned = watched(partitioned, &[&[0, 1], &[2, 3], &[4, 5], &[6, 7]]);
    assert_shares(&partitioned, "buffers", &[25.0; 4], 5.0);
    for name in ["descriptors", "procarray"] {
        let by_node = region(&partitioned, name)["bytes_by_node"].as_object().unwrap();
        assert_eq!(by_node.values().filter(|&bytes| bytes != 0).count(), 4, "{name}: {by_node:?}");
    }
    assert_eq!(clients_by_node(&partitioned), json!([[0, 1], [1, 1], [2, 1], [3, 1]]));

    let evicting = placed(evicting);
    assert!(number(&evicting["buffers"]["misses"]) > 400.0, "{evicting:#}");
    assert!(items(&evicting["nodes"]).iter().all(|node| node["transactions"] == 400));

    // The data fits the pool, and is nearly three times one node's slice.
    let alone = placed(alone);
    assert_eq!(alone["buffers"]["misses"], 0);
    assert_eq!(clients_by_node(&alone), json!([[2, 1]]));

    too_large.assert_error(2, &["node 2", "shared_buffers"]);
}

#[test]
#[ignore = "boots a guest; .ci/run installs QEMU and runs it"]
fn nodes_without_memory_or_cpus_smt_and_explicit_huge_pages() {
    // Node 0 has CPUs 0-3, node 1 CPUs 4-7. Nodes 0 and 2 have memory, with 80 MB of huge pages each.
    let [topology, no_memory, no_cpus, partitioned, huge, too_few] = boot(
        BINARY,
        "--nodes 3 --memoryless 1 --cpuless 2 --cpus-per-node 4 --smt 2 --hugepages 40",
        [
            "latchlab topology --probe --json",
            "run --set memory=bind:1",
            "watch -c 4 --set shared_buffers=32MB --set affinity=scatter \
             --set memory=bind:2 --set huge_pages=off",
            "run -S -N -c 4 --set shared_buffers=8MB --set affinity=node \
             --set memory=partitioned --set buffer_eviction=node-clock",
            "watch -c 4 --set shared_buffers=96MB --set affinity=compact \
             --set memory=interleave --set huge_pages=explicit",
            "run --set shared_buffers=96MB --set memory=bind:2 --set huge_pages=explicit",
        ],
    );

    let topology = topology.succeeded().json();
    assert_eq!(counts(&topology), [2, 3, 4, 8]);
    assert_eq!(topology["cpus_by_core"], json!([[0, 1], [2, 3], [4, 5], [6, 7]]));
    assert_probed(&topology, &[0, 1], &[0, 2]);

    no_memory.assert_error(2, &["node 1 has no memory"]);

    let no_cpus = watched(no_cpus, &[&[0], &[4], &[2], &[6]]);
    assert_shares(&no_cpus, "buffers", &[0.0, 0.0, 100.0], 1.0);
    assert_eq!(region(&no_cpus, "buffers")["huge_page_bytes"], 0);

    let partitioned = placed(partitioned);
    assert_shares(&partitioned, "buffers", &[50.0, 0.0, 50.0], 5.0);
    assert_eq!(clients_by_node(&partitioned), json!([[0, 2], [1, 2]]));

    let huge = watched(huge, &[&[0], &[2], &[1], &[3]]);
    assert_shares(&huge, "buffers", &[50.0, 0.0, 50.0], 5.0);
    assert!(items(&huge["regions"]).iter().all(|each| each["huge_page_bytes"] == each["bytes"]));

    // The same run fitted the pools of both nodes, and the kernel's own check looks no further.
    too_few.assert_error(2, &["node 2", "nr_hugepages"]);
}

#[test]
#[ignore = "makes a release build; .ci/full runs it"]
fn the_tarball_runs_without_shared_libraries() {
    let tarball = Ended::of(&mut Command::new(format!("{REPOSITORY}/bench/dist"))).succeeded();
    let folder = TempDir::new().unwrap();
    let mut tar = Command::new("tar");
    tar.args(["--strip-components=1", "-xf", tarball.stdout.trim()]).current_dir(folder.path());
    Ended::of(&mut tar).succeeded();

    let binary = folder.path().join("latchlab");
    let [libraries, topology, bound] = boot(
        binary.to_str().unwrap(),
        "--nodes 2",
        [
            "find / -xdev -name '*.so*'",
            "latchlab topology --json",
            "run -c 2 --set affinity=scatter --set memory=bind:1",
        ],
    );
    // `numa-guest` copies in every library that the binary needs.
    assert_eq!(libraries.succeeded().stdout, "");
    assert_eq!(counts(&topology.succeeded().json()), [2, 2, 4, 4]);
    assert_shares(&placed(bound), "buffers", &[0.0, 100.0], 1.0);

    let survey = ["latchlab survey -o /tmp/survey --minutes 1 --json"];
    let [survey] = boot(binary.to_str().unwrap(), "--nodes 4", survey);
    let survey = survey.succeeded().json();
    assert!(survey["complete"] == true && survey["figures"]["remote_ns"]["value"].is_number());
}
