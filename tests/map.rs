//! The manual's map of PostgreSQL agrees with the aliases in the engine's source.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// A function of PostgreSQL, and its counterpart's name and file.
type Pair = (String, String, PathBuf);

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn aliases_under(folder: &Path, found: &mut Vec<Pair>) {
    for entry in fs::read_dir(root().join(folder)).unwrap() {
        let path = folder.join(entry.unwrap().file_name());
        let Ok(text) = fs::read_to_string(root().join(&path)) else {
            aliases_under(&path, found);
            continue;
        };
        for (start, marker) in text.match_indices("#[doc(alias = \"") {
            let (alias, rest) = text[start + marker.len()..].split_once('"').unwrap();
            let comment = text[..start].rsplit("\n\n").next().unwrap();
            assert!(comment.contains(&format!("`{alias}`")), "{path:?} does not name {alias}");
            let name = rest.split_once("fn ").unwrap().1.split(['(', '<']).next().unwrap();
            found.push((alias.into(), name.into(), path.clone()));
        }
    }
}

#[test]
fn each_alias_has_one_function_and_one_row_of_the_map() {
    let mut aliases = Vec::new();
    aliases_under(Path::new("engine/src"), &mut aliases);
    let names: BTreeSet<_> = aliases.iter().map(|pair| pair.0.as_str()).collect();
    assert!(names.len() == aliases.len() && names.contains("GetSnapshotData"));

    let mut rows = BTreeSet::new();
    for line in fs::read_to_string(root().join("docs/postgresql-map.md")).unwrap().lines() {
        let Some((cells, link)) = line.split_once(" | [`") else { continue };
        let (name, path) = link.split_once(')').unwrap().0.split_once("`](../").unwrap();
        for alias in cells.rsplit('|').next().unwrap().split('`').skip(1).step_by(2) {
            rows.insert((alias.to_owned(), name.to_owned(), PathBuf::from(path)));
        }
    }
    let aliases = BTreeSet::from_iter(aliases);
    let differences: Vec<_> = aliases.symmetric_difference(&rows).collect();
    assert!(differences.is_empty(), "only in the source, or only in the map: {differences:#?}");
}
