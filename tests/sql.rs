//! `latchlab sql`.

use std::fs;

use tempfile::TempDir;

use crate::support::{Ended, latchlab};

/// Runs `text` on the data in `folder`, which is also where `COPY` finds its files.
fn sql(folder: &TempDir, text: impl AsRef<[u8]>) -> Ended {
    fs::write(folder.path().join("f.sql"), text).unwrap();
    Ended::of(latchlab("sql --data-dir data -f f.sql").current_dir(folder))
}

fn utf16(text: &str) -> Vec<u8> {
    text.replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn tables_defaults_and_serials_are_kept() {
    let folder = TempDir::new().unwrap();
    let setup = "\u{feff}CREATE TABLE t (id serial PRIMARY KEY, n int DEFAULT 6 * 7, s text)
                   PARTITION BY RANGE (id);
                 CREATE UNLOGGED TABLE low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (2);
                 CREATE UNLOGGED TABLE high PARTITION OF t FOR VALUES FROM (2) TO (MAXVALUE)
                   WITH (fillfactor = 90);
                 INSERT INTO t (s) VALUES ('a;b'); VACUUM ANALYZE";
    assert_eq!(sql(&folder, utf16(setup)).succeeded().stdout, "");
    let more = "CREATE INDEX ON t (n); INSERT INTO t (n) VALUES (1); SELECT * FROM high;
                BEGIN; DELETE FROM t";
    let ended = sql(&folder, more).succeeded();
    assert_eq!(ended.stdout, "2|1|\n");
    assert!(ended.stderr.contains("f.sql:2: this transaction has no COMMIT"), "{ended:?}");
    assert_eq!(sql(&folder, "SELECT * FROM t WHERE n = 42").succeeded().stdout, "1|42|a;b\n");
}

#[test]
fn a_fault_in_the_text_is_refused_before_anything_runs() {
    let folder = TempDir::new().unwrap();
    for (text, construct) in [
        ("SELECT missing FROM t", "missing"),
        ("SELECT a FROM t GROUP BY a", "GROUP BY"),
        ("CREATE TABLE u (a int CHECK (a > 0))", "CHECK"),
        ("CREATE TABLE u (a int DEFAULT now())", "default"),
        ("CREATE INDEX ON t (a) WHERE a > 0", "WHERE"),
        ("BEGIN; DROP TABLE t", "inside a transaction"),
        ("COPY t FROM STDIN;", "STDIN"),
        ("COPY t FROM 'absent.csv'", "absent.csv"),
        ("SELECT 1 FROM t FOR READ ONLY", "FOR READ ONLY is not supported"),
        ("COPY t FROM 'f' WHERE a > 1", "WHERE in COPY is not supported"),
        ("CREATE TABLE u (a int PRIMARY KEY WITH (fillfactor = 90))", "WITH is not supported"),
        ("CLUSTER t", "CLUSTER is not supported"),
        ("\\timing", "\\timing"),
    ] {
        let text = format!("CREATE TABLE t (a int); SELECT 1;\n{text}");
        sql(&folder, text).assert_error(2, &["f.sql:2:", construct]);
    }
    sql(&folder, "SELECT * FROM t").assert_error(2, &["f.sql:1:"]);
}

#[test]
fn an_invalid_byte_in_a_value_is_reported_with_its_file_and_line() {
    let folder = TempDir::new().unwrap();
    sql(&folder, b"-- caf\xe9\nSELECT 'caf\xe9';").assert_error(2, &["f.sql:2:", "not UTF-8"]);
    sql(&folder, utf16("SELECT 1;")).assert_error(2, &["f.sql:1:", "not UTF-8"]);
    fs::write(folder.path().join("rows.csv"), b"tea\ncaf\xe9\n").unwrap();
    sql(&folder, "CREATE TABLE t (s text); COPY t FROM 'rows.csv'")
        .assert_error(1, &["rows.csv, line 2", "invalid byte sequence"]);
}

#[test]
fn copy_reads_a_whole_file_or_names_its_bad_line() {
    let folder = TempDir::new().unwrap();
    let rows: String = (1..=20_000).map(|n| format!("{n};\"é\"\n")).collect();
    fs::write(folder.path().join("good.csv"), utf16(&format!("\u{feff}a;s\n{rows}0;\n"))).unwrap();
    fs::write(folder.path().join("bad.csv"), format!("a;s\n{rows};x\n")).unwrap();
    let copy = |file| format!("COPY t FROM '{file}' (FORMAT csv, HEADER, DELIMITER ';');");
    sql(&folder, "CREATE TABLE t (a int NOT NULL, s text)").succeeded();
    sql(&folder, copy("good.csv") + "\n" + &copy("bad.csv"))
        .assert_error(1, &["f.sql:2:", "bad.csv, line 20002", "not-null"]);
    let sums = sql(&folder, "SELECT count(*), count(s), sum(a), min(s) FROM t").succeeded();
    assert_eq!(sums.stdout, "20001|20000|200010000|é\n");
}

#[test]
fn a_date_that_starts_with_its_year_may_have_slashes_dots_or_no_padding() {
    let desk = crate::support::Desk::new();
    desk.write("days.txt", "2024/02/29\n2024.2.29\n2024-2-29 00:00:00\n2024/02/29T00:00\n");
    let sql = "CREATE TABLE days (day timestamp); COPY days FROM 'days.txt'; SELECT * FROM days";
    assert_eq!(desk.query(sql), "2024-02-29 00:00:00\n".repeat(4));
}
