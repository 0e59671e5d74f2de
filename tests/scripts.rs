//! Users' own scripts: isolation, refusals, ways of saving a file, groups, experiments and limits.

use crate::support::{Desk, Ended, items, listing, number};

/// Fails if the sums of the tellers and the branches differ.
const AUDIT: &str = r"BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT sum(tbalance) AS tellers FROM pgbench_tellers \gset
\sleep 200 us
SELECT sum(bbalance) AS branches FROM pgbench_branches \gset
COMMIT;
\if :tellers <> :branches
SELECT 1 / (:tellers - :tellers);
\endif
";

#[test]
fn repeatable_read_sees_tellers_and_branches_agree_under_every_snapshot() {
    let (desk, listing) = (Desk::with_script(AUDIT), listing());
    let snapshot = items(&listing["settings"]).iter().find(|setting| setting["name"] == "snapshot");
    for value in items(&snapshot.unwrap()["values"]) {
        let value = value.as_str().unwrap();
        let result = desk.run(&format!("-b tpcb-like -c 16 -t 300 --set snapshot={value}"));
        assert!(
            items(&result["scripts"]).iter().all(|part| number(&part["transactions"]) > 1000.0)
        );
    }
}

#[test]
fn read_committed_sees_them_differ() {
    let desk = Desk::with_script(AUDIT.replace("REPEATABLE READ", "READ COMMITTED"));
    desk.attempt("-b tpcb-like -c 16 -t 3000")
        .assert_error(1, &["script.sql:7", "division by zero"]);
}

#[test]
fn a_transaction_that_only_locks_a_row_counts_as_a_commit() {
    for (statement, commits) in [
        ("SELECT 1 FROM pgbench_tellers WHERE tid = 1 FOR UPDATE", 7),
        ("SELECT 1 FROM pgbench_tellers WHERE tid = 0 FOR UPDATE", 0),
        ("SELECT 1 FROM pgbench_tellers WHERE tid = 1", 0),
    ] {
        assert_eq!(Desk::with_script(statement).run("-t 7")["wal"]["commits"], commits);
    }
}

#[test]
fn what_is_not_supported_is_refused_with_its_file_line_and_construct() {
    let refusals = [
        ("SELECT 1 FROM pgbench_tellers FULL JOIN pgbench_branches USING (bid);", "full join"),
        ("SELECT count(*) FROM pgbench_tellers GROUP BY bid;", "group by"),
        ("SELECT count(*) FROM pgbench_tellers HAVING count(*) > 1;", "having"),
        ("SELECT DISTINCT bid FROM pgbench_tellers;", "distinct"),
        ("SELECT 1 UNION SELECT 2;", "union"),
        ("SELECT tid FROM pgbench_tellers ORDER BY tbalance USING <;", "order by"),
        ("INSERT INTO pgbench_tellers (tid) VALUES (1) ON CONFLICT DO NOTHING;", "on conflict"),
        ("COPY pgbench_history FROM STDIN;", "stdin"),
        ("BEGIN ISOLATION LEVEL SERIALIZABLE;", "serializable"),
        ("SELECT balance FROM pgbench_tellers;", "balance"),
        ("SELECT 1 FROM ledger;", "ledger"),
        ("SELECT soundex('a');", "soundex"),
        ("SELECT :unset;", "unset"),
        ("\\set a :unset + 1", "unset"),
        ("\\shell true", "shell"),
        ("\\endif", "endif"),
    ];
    let desk = Desk::new();
    for (command, construct) in refusals {
        desk.write(
            "script.sql",
            format!("INSERT INTO pgbench_history (tid) VALUES (1);\n\n{command}\n"),
        );
        let mut ended = desk.attempt("-t 1 --data-dir data");
        ended.stderr = ended.stderr.to_lowercase();
        ended.assert_error(2, &["script.sql:3", construct]);
    }
    desk.write("script.sql", "SELECT 1;");
    desk.run("-t 1 --data-dir data");
    assert_eq!(desk.query("SELECT count(*) FROM pgbench_history"), "0\n");
}

#[test]
fn one_refusal_lists_all_that_is_not_supported_before_anything_is_loaded() {
    /// A line of a file, and the constructs that are refused on it.
    type Line = (&'static str, &'static [&'static str]);
    let files: [(&str, &[Line]); 3] = [
        (
            "setup.sql",
            &[
                ("CREATE TABLE t_1 (a int PRIMARY KEY, b int);", &[]),
                ("CREATE TABLE named (name text PRIMARY KEY,", &["key"]),
                ("  doc jsonb, a int, b int,", &["JSONB"]),
                ("  UNIQUE (a, b));", &["key"]),
                ("INSERT INTO named (a) VALUES (1); CREATE INDEX ON named (a);", &[]),
                ("CREATE FUNCTION f() RETURNS int AS $$ SELECT 1; $$ LANGUAGE sql;", &["FUNCTION"]),
                ("CREATE VIEW v AS SELECT 1; SELECT * FROM v;", &["VIEW"]),
                ("DO $$ BEGIN NULL; END $$;", &["DO"]),
                ("\\timing", &["timing"]),
            ],
        ),
        (
            "script.sql",
            &[
                ("\\set n random(1, 1)", &[]),
                ("WITH w AS (SELECT 1) SELECT a FROM w GROUP BY a;", &["GROUP BY", "WITH"]),
                ("SELECT soundex('a') FROM t_:n;", &["soundex"]),
                ("SELECT soundex('a') FROM named;", &["soundex"]),
                ("SELECT 't_1' AS fetched \\gset", &[]),
                ("SELECT b FROM :fetched WHERE a = 1;", &[]),
                ("\\if false", &[]),
                ("UPDATE :fetched SET b = ascii('a');", &["ascii"]),
                ("SELECT DISTINCT a FROM absent_:n HAVING true;", &["DISTINCT", "HAVING"]),
                ("\\endif", &[]),
                ("\\setshell x true", &["setshell"]),
                ("SELECT :x BETWEEN SYMMETRIC 2 AND 1;", &["SYMMETRIC"]),
            ],
        ),
        (
            "group.sql",
            &[
                ("BEGIN; LOCK TABLE t_1 IN SHARE MODE;", &["LOCK TABLE"]),
                ("PREPARE TRANSACTION 'x:client_id';", &["PREPARE TRANSACTION"]),
                ("COMMIT PREPARED 'x:client_id';", &["COMMIT PREPARED"]),
                ("REINDEX TABLE t_1;", &["REINDEX"]),
            ],
        ),
    ];
    let (desk, mut expected) = (Desk::new(), Vec::new());
    for (file, lines) in files {
        desk.write(file, lines.iter().map(|(text, _)| format!("{text}\n")).collect::<String>());
        for (line, (_, constructs)) in (1..).zip(lines) {
            expected.extend(constructs.iter().map(|name| (format!("{file}:{line}: "), name)));
        }
    }
    let ended = desk.attempt("--setup setup.sql --group 1:group.sql -t 1 --data-dir data");
    ended.assert_error(2, &[]);
    let listed: Vec<_> = ended.stderr.lines().filter(|line| line.contains(".sql:")).collect();
    assert_eq!(listed.len(), expected.len(), "{}", ended.stderr);
    for (line, (place, construct)) in listed.iter().zip(expected) {
        let is_right = line.contains(&place) && line.contains(construct);
        assert!(is_right && line.ends_with("is not supported"), "{place}{construct}: {line}");
    }
    assert!(!desk.path().join("data").exists());
}

#[test]
fn a_refused_script_keeps_its_setup_from_changing_kept_data() {
    let desk = Desk::with_script("\\set n random(1, 1)\nSELECT soundex('a') FROM t_:n;");
    desk.query("CREATE TABLE t_1 (a int); INSERT INTO t_1 VALUES (7);");
    desk.write("setup.sql", "DELETE FROM t_1;");
    desk.attempt("--setup setup.sql -t 1 --data-dir data").assert_error(2, &["sql:2", "soundex"]);
    assert_eq!(desk.query("SELECT a FROM t_1"), "7\n");
}

#[test]
fn a_syntax_error_is_not_called_unsupported() {
    for text in ["SELEC 1;", "SELECT 1 +;", "UPDATE t SET storage = 1 1 1;", "SELECT 1 GROUP BY;"] {
        Desk::with_script(text).attempt("-t 1").assert_error(2, &["sql:1: syntax error"]);
    }
    let desk = Desk::with_script("SELECT 1;");
    desk.write("setup.sql", "CREATE TABEL t (a int);");
    desk.attempt("--setup setup.sql").assert_error(2, &["setup.sql:1: syntax error"]);
}

#[test]
fn an_error_at_run_time_names_its_place() {
    let desk = Desk::with_script("SELECT 1;\nINSERT INTO pgbench_tellers (tid) VALUES (3);");
    desk.attempt("-t 1").assert_error(1, &["script.sql:2", "duplicate"]);
    desk.write("rows.csv", "1\n2\nthree\n");
    desk.write("script.sql", "COPY pgbench_history (tid) FROM 'rows.csv' CSV;");
    desk.attempt("-t 1").assert_error(1, &["script.sql:1", "rows.csv, line 3", "three"]);
}

/// The ways in which editors and shells save a text.
fn encodings(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    vec![
        ("plain", text.into()),
        ("a byte-order mark", format!("\u{feff}{text}").into()),
        ("CRLF", text.replace('\n', "\r\n").into()),
        ("UTF-16LE", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
        ("no last newline", text.trim_end().into()),
    ]
}

/// The same, and the ways in which people type SQL.
fn spellings(sql: &str) -> Vec<(&'static str, Vec<u8>)> {
    let mut all = encodings(sql);
    all.extend([
        // As in pgbench, case matters in the name of a file, and of a variable that `\gset` sets.
        (
            "capitals",
            sql.to_uppercase().replace("ROWS.CSV", "rows.csv").replace(":NEXT", ":next").into(),
        ),
        ("small letters", sql.to_lowercase().into()),
        ("blank lines", format!("\n \n{}", sql.replace('\n', "\n\n\t\n")).into()),
        ("Latin-1", [b"-- caf\xe9\n", sql.as_bytes(), b"/* d\xe9j\xe0 */\n"].concat()),
        ("no last semicolon", sql.trim_end().trim_end_matches(';').into()),
    ]);
    all
}

#[test]
fn every_way_of_saving_a_script_a_setup_file_and_rows_gives_the_same_tables() {
    let setup = "CREATE TABLE t (k int PRIMARY KEY, v bigint, note text);\n\
                 COPY t FROM 'rows.csv' (FORMAT csv);\n";
    let script = "\\set k random(1, 2)\nBEGIN;\nSELECT v + :k AS next FROM t WHERE k = :k \\gset\n\
                  \\if :next > 0\nUPDATE t\n  SET v = :next WHERE k = :k;\n\\endif\nEND;\n";
    let rows = encodings("1,10,\"é, quoted\"\n2,20,plain\n").into_iter().cycle();
    let mut first = None;
    for (((way, script), (_, setup)), (_, rows)) in
        spellings(script).into_iter().zip(spellings(setup)).zip(rows)
    {
        println!("{way}");
        let desk = Desk::with_script(script);
        desk.write("setup.sql", setup);
        desk.write("rows.csv", rows);
        desk.run("--setup setup.sql -t 20 --random-seed 1 --data-dir data");
        let table = desk.query("SELECT * FROM t ORDER BY k; SELECT sum((v - 10 * k) / k) FROM t");
        assert!(table.contains("|é, quoted\n2|") && table.ends_with("|plain\n20\n"), "{table}");
        assert_eq!(first.get_or_insert(table.clone()), &table);
    }
}

#[test]
fn scripts_mix_by_weight_and_a_group_runs_its_own() {
    let desk = Desk::with_script("\\sleep 1 ms");
    for (name, tid) in [("often.sql", 1), ("never.sql", 2), ("group.sql", 3)] {
        desk.write(name, format!("INSERT INTO pgbench_history (tid) VALUES ({tid});"));
    }
    let result =
        desk.run("-f often.sql@4 -f never.sql@0 --group 2:group.sql -t 1000 --data-dir data");
    let often = &result["scripts"][1]["transactions"];
    assert!((700.0..900.0).contains(&number(often)), "{result:#}");
    let group = &result["groups"][0]["transactions"];
    assert!(number(group) > 0.0, "{result:#}");
    let count = |tid| format!("SELECT count(*) FROM pgbench_history WHERE tid = {tid};");
    assert_eq!(desk.query(&[1, 2, 3].map(count).concat()), format!("{often}\n0\n{group}\n"));
}

#[test]
fn a_variable_in_a_name_gives_each_client_its_table_under_either_protocol() {
    for protocol in ["simple", "prepared"] {
        let desk = Desk::with_script("INSERT INTO t_:client_id VALUES (:client_id + 1);");
        desk.write("setup.sql", "CREATE TABLE t_0 (n int); CREATE TABLE t_1 (n int);");
        desk.run(&format!("--setup setup.sql -c 2 -t 5 -M {protocol} --data-dir data"));
        assert_eq!(desk.query("SELECT sum(n) FROM t_0; SELECT sum(n) FROM t_1;"), "5\n10\n");
    }
}

#[test]
fn the_statistics_count_a_scripts_statements_and_its_setups() {
    let desk = Desk::with_script("BEGIN;\nUPDATE t SET n = n + 1;\nSELECT n FROM t;\nEND;");
    desk.write("setup.sql", "CREATE TABLE t (n int); INSERT INTO t VALUES (0);");
    let result = desk.run("--setup setup.sql -t 10 --set statement_stats=spinlock");
    assert!(result["statements"]["calls"] == 21 && result["statements"]["entries"] == 3);
}

#[test]
fn each_run_of_an_experiment_starts_from_the_setup_files_data() {
    // Rows left by an earlier run would be duplicates.
    let desk = Desk::with_script("\\set n :n + 1\nINSERT INTO t VALUES (:n);");
    desk.write("setup.sql", "CREATE TABLE t (k int PRIMARY KEY);");
    desk.write(
        "mine.toml",
        r#"question = "Is tuned faster?"
        [[comparison]]
        name = "inserts"
        flags = "-f script.sql --setup setup.sql -D n=0 -t 20 --runs 2 --vary preset=pg18,tuned""#,
    );
    let mut experiment = desk.latchlab("experiment mine.toml --json --set fsync=off");
    let results = Ended::of(&mut experiment).succeeded().json();
    let runs = items(&results["runs"]);
    assert!(runs.len() == 4 && runs.iter().all(|run| run["rows_inserted"] == 20), "{results:#}");
}

#[test]
fn a_script_may_reach_each_limit_and_not_pass_it() {
    let of_size = |bytes: usize| format!("SELECT 1;\n--{}", "x".repeat(bytes - 12));
    Desk::with_script(of_size(4 << 20)).run("-t 1");
    let too_large = Desk::with_script(of_size((4 << 20) + 1));
    too_large.attempt("-t 1").assert_error(2, &["script.sql", "4 MiB"]);

    let nestings = [
        ("SELECT ", "(", "1", ")", "200"),
        ("\\set a ", "(", "1", ")", "200"),
        ("SELECT ", "CASE WHEN true THEN ", "1", " END", "1000 operators"),
        ("", "\\if true\n", "SELECT 1;\n", "\\endif\n", "200"),
    ];
    for (start, open, middle, close, limit) in nestings {
        let nested = |depth| [start, &open.repeat(depth), middle, &close.repeat(depth)].concat();
        Desk::with_script(nested(190)).run("-t 1");
        for depth in [201, 100_000] {
            Desk::with_script(nested(depth))
                .attempt("-t 1")
                .assert_error(2, &["script.sql", limit]);
        }
    }
}
