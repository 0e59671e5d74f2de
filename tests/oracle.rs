//! The cases in `oracle/`, each with the answer that PostgreSQL gives.

use std::fs;
use std::path::Path;

use crate::support::{Desk, passed};

fn every_case_prints_postgresqls_answer(configuration: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/oracle");
    let fingerprint = fs::read_to_string(folder.join("fingerprint.sql")).unwrap();
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let answers: Vec<_> = files.filter(|file| file.extension().unwrap() == "expected").collect();
    assert!(!answers.is_empty());

    for answer in answers {
        let desk = Desk::new();
        let mut run = desk.latchlab(&format!(
            "run --json --data-dir data -s 1 -c 1 -t 500 --random-seed=7 --set fsync=off \
             {configuration}"
        ));
        match answer.with_extension("sql") {
            script if script.exists() => run.arg("-f").arg(script),
            _ => run.arg("-b").arg(answer.file_stem().unwrap()),
        };
        let (setup, mut query) = (answer.with_extension("setup.sql"), fingerprint.clone());
        if setup.exists() {
            run.arg("--setup").arg(setup);
            query = fs::read_to_string(answer.with_extension("query.sql")).unwrap();
        }
        passed(&mut run);
        assert_eq!(desk.query(&query), fs::read_to_string(&answer).unwrap(), "{run:?}");
    }
}

#[test]
fn under_the_oldest_preset() {
    every_case_prints_postgresqls_answer("--preset pg9.4");
}

#[test]
fn under_the_newest_preset() {
    every_case_prints_postgresqls_answer("--preset pg18");
}

#[test]
fn tuned_with_a_tiny_pool() {
    every_case_prints_postgresqls_answer("--preset tuned --set shared_buffers=1MB");
}
