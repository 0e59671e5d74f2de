//! The nodes of an hwloc XML file, with the memory and distances that `hwloc2` cannot give.

use std::fs;
use std::path::Path;

use roxmltree::{Document, Node as Element, ParsingOptions};

use crate::topology::Node;

pub(super) const REMEDY: &str = "write the file with `lstopo FILE.xml` of hwloc 2";

/// The bit of a matrix's `kind` that says that it holds latencies.
const MEANS_LATENCY: u32 = 4;

pub(super) fn nodes(path: &Path) -> Result<Vec<Node>, String> {
    // hwloc reads the file a second time, which a pipe would not allow.
    let about = fs::metadata(path).map_err(|cause| cause.to_string())?;
    if !about.is_file() {
        return Err("it is not a regular file".into());
    }
    if about.len() > 64 << 20 {
        return Err("it is larger than the limit of 64 MiB".into());
    }
    let bytes = fs::read(path).map_err(|cause| cause.to_string())?;
    let text = String::from_utf8_lossy(&bytes);
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(&text, options)
        .map_err(|cause| format!("it is not XML ({cause}); {REMEDY}"))?;
    let about_nodes = |tag| {
        let elements = document.descendants().filter(move |element| element.has_tag_name(tag));
        elements.filter(|element| element.attribute("type") == Some("NUMANode"))
    };

    let mut nodes = about_nodes("object")
        .map(node)
        .collect::<Option<Vec<_>>>()
        .ok_or_else(|| format!("a NUMANode in it is malformed; {REMEDY}"))?;
    if nodes.is_empty() {
        return Err(format!("it has no NUMANode; {REMEDY}"));
    }
    nodes.sort_by_key(|node| node.id);
    let rows = about_nodes("distances2").find_map(|matrix| distances(matrix, &nodes));
    for (node, row) in nodes.iter_mut().zip(rows.unwrap_or_default()) {
        node.distances = row;
    }
    Ok(nodes)
}

fn node(element: Element) -> Option<Node> {
    Some(Node {
        id: element.attribute("os_index")?.parse().ok()?,
        cpus: bitmap(element.attribute("cpuset")?)?,
        memory_bytes: element.attribute("local_memory").unwrap_or("0").parse().ok()?,
        distances: Vec::new(),
    })
}

/// A row for each of `nodes`, if the matrix holds latencies between all of them.
fn distances(matrix: Element, nodes: &[Node]) -> Option<Vec<Vec<u32>>> {
    let numbers = |tag| -> Option<Vec<u32>> {
        let parts = matrix.children().filter(|part| part.has_tag_name(tag));
        let words = parts.flat_map(|part| part.text().unwrap_or_default().split_whitespace());
        words.map(|word| word.parse().ok()).collect()
    };
    let (ids, values) = (numbers("indexes")?, numbers("u64values")?);
    let kind: u32 = matrix.attribute("kind")?.parse().ok()?;
    if kind & MEANS_LATENCY == 0 || values.len() != ids.len() * ids.len() {
        return None;
    }
    let places = nodes.iter().map(|node| ids.iter().position(|&id| id == node.id));
    let places: Vec<usize> = places.collect::<Option<_>>()?;
    let row = |from| places.iter().map(|to| values[from * ids.len() + to]).collect();
    Some(places.iter().copied().map(row).collect())
}

/// Reads `0xff,,0x1`: words of 32 bits, the highest first, where an empty one is zero.
fn bitmap(text: &str) -> Option<Vec<u32>> {
    let mut members = Vec::new();
    for (place, word) in (0..).zip(text.rsplit(',')).filter(|(_, word)| !word.is_empty()) {
        let bits = u32::from_str_radix(word.trim_start_matches("0x"), 16).ok()?;
        members.extend((0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit| place * 32 + bit));
    }
    Some(members)
}
