//! Statements give PostgreSQL's results, and whatever is not supported is refused.

use latchlab_engine::{Capacity, ColumnType, Connection, Database, Settings, TableSpec};
use latchlab_sql::{Fault, Prepared, Result, Session, Value, parse};
use proptest::prelude::*;
use proptest::sample::select;

fn database() -> Database {
    let mut settings = Settings::preset("pg18").unwrap();
    settings.set("shared_buffers", "1MB").unwrap();
    let mut db = Database::temporary(&std::env::temp_dir(), &settings, &Capacity::new(2)).unwrap();
    let spec = TableSpec::new("t")
        .column("k", ColumnType::Int)
        .column("a", ColumnType::Int)
        .column("b", ColumnType::BigInt)
        .column("s", ColumnType::Text)
        .default_value("b", "7")
        .index("t_k", "k", true)
        .index("t_a", "a", false);
    db.admin().create_table(&spec).unwrap();
    db
}

struct Client<'db>(&'db Database, Connection<'db>, Session);

impl<'db> Client<'db> {
    fn new(db: &'db Database) -> Self {
        Self(db, db.connect().unwrap(), Session::new(1, 0))
    }

    /// The rows of all the statements, with spaces between them.
    fn run(&mut self, script: &str) -> Result<String> {
        let mut rows = Vec::new();
        for text in script.split(';') {
            self.2.execute(&mut self.1, &mut Prepared::new(self.0, text)?, &[], &mut |row| {
                rows.push(row.iter().map(Value::to_string).collect::<Vec<_>>().join("|"));
                Ok(())
            })?;
        }
        Ok(rows.join(" "))
    }

    fn check(&mut self, cases: &[(&str, &str)]) {
        for (script, rows) in cases {
            assert_eq!(
                self.run(script).map_err(|e| e.to_string()).as_deref(),
                Ok(*rows),
                "{script}"
            );
        }
    }
}

const FILL: &str = "INSERT INTO t (k, a) SELECT g, CASE WHEN g <> 3 THEN 10 - g END
    FROM generate_series(1, 5) g";

#[test]
fn each_locking_clause_takes_its_own_mode_and_the_strongest_of_several_counts() {
    let db = database();
    let (mut holder, mut rival) = (Client::new(&db), Client::new(&db));
    holder.run(FILL).unwrap();
    for (held, granted) in [
        ("FOR KEY SHARE", ["1", "1", "1", ""]),
        ("FOR SHARE", ["1", "1", "", ""]),
        ("FOR NO KEY UPDATE", ["1", "", "", ""]),
        ("FOR UPDATE", ["", "", "", ""]),
        ("for no key update of t for key share", ["1", "", "", ""]),
    ] {
        holder.run(&format!("BEGIN; SELECT k FROM t WHERE k = 1 {held}")).unwrap();
        let got = ["KEY SHARE", "SHARE", "NO KEY UPDATE", "UPDATE"].map(|mode| {
            rival.run(&format!("SELECT k FROM t WHERE k = 1 FOR {mode} SKIP LOCKED")).unwrap()
        });
        assert_eq!(got, granted, "{held}");
        holder.run("COMMIT").unwrap();
    }
}

#[test]
fn selects_order_limit_and_aggregate() {
    Client::new(&database()).check(&[
        (FILL, ""),
        ("SELECT x.* FROM ONLY public.t x WHERE 2 = x.k", "2|8|7|"),
        ("SELECT a, s, a + k FROM t WHERE k = 1 + 1; SELECT a FROM t WHERE k = 3", "8||10 "),
        ("SELECT a FROM t WHERE k = 6; SELECT a FROM t WHERE k = 4294967298", ""),
        ("SELECT a FROM t WHERE k = 2 AND a = 0; SELECT a FROM t WHERE k = 2 AND k = 1", ""),
        ("SELECT a FROM t WHERE k = 2 OFFSET 1; SELECT count(*) FROM t WHERE k = 6", "0"),
        ("SELECT a FROM t WHERE k = 2.0; SELECT a FROM t WHERE k = 2.5", "8"),
        ("SELECT k FROM t ORDER BY a", "5 4 2 1 3"),
        ("SELECT k FROM t ORDER BY a DESC LIMIT 1 + 1 OFFSET 0", "3 1"),
        ("SELECT a AS k FROM t WHERE k < 3 ORDER BY k LIMIT ALL", "8 9"),
        ("SELECT k FROM t WHERE k IN (1, 4, 1, NULL, 2) ORDER BY 1 DESC OFFSET 1", "2 1"),
        ("SELECT count(*), sum(a), min(k) FROM t WHERE k > 1", "4|19|2"),
        ("SELECT count(*), sum(a) FROM t WHERE k = NULL", "0|"),
        ("SELECT count(*) FROM t LIMIT 0", ""),
        ("SELECT FROM t WHERE k < 3; SELECT", "  "),
        ("SELECT s.n FROM generate_series(9, 1, -3) s(n) WHERE n <> 6", "9 3"),
        ("SELECT count(*) FROM generate_series(9223372036854775806, 9223372036854775807)", "2"),
    ]);
}

#[test]
fn an_index_finds_what_a_scan_finds() {
    let db = database();
    let mut client = Client::new(&db);
    client.run(FILL).unwrap();
    let bounds = ["3", "'3'", "2.5", "3.0", "2.5::float8", "NULL", "-9223372036854775808", "1e20"];
    let tests = ["K = V", "K < V", "K <= V", "V < K", "V <= K", "K BETWEEN 2 AND V", "K IN (V, 1)"];
    for (bound, test) in bounds.iter().flat_map(|bound| tests.map(|test| (bound, test))) {
        let [indexed, scanned] = ["k", "k + 0"].map(|key| {
            let test = test.replace('K', key).replace('V', bound);
            client.run(&format!("SELECT k FROM t WHERE {test} ORDER BY k")).unwrap()
        });
        assert_eq!(indexed, scanned, "{test} with {bound}");
    }
}

#[test]
fn writes_see_each_row_once_and_as_it_was() {
    Client::new(&database()).check(&[
        ("INSERT INTO t VALUES (1, 2, 3), (2, DEFAULT, DEFAULT) RETURNING *", "1|2|3| 2||7|"),
        ("INSERT INTO t DEFAULT VALUES RETURNING k, b", "|7"),
        ("UPDATE t SET a = b, b = a WHERE k = 1 RETURNING a, b", "3|2"),
        ("UPDATE t x SET k = x.k + 10 WHERE k IN (1, 11, 21) RETURNING k", "11"),
        ("UPDATE t SET (a, b, s) = (DEFAULT, DEFAULT, 'x') WHERE k = 11 RETURNING *", "11||7|x"),
        ("DELETE FROM t AS x WHERE x.k > 2 RETURNING s; SELECT count(*) FROM t", "x 2"),
    ]);
}

#[test]
fn the_newest_savepoint_of_a_name_wins_and_survives() {
    let db = database();
    let mut client = Client::new(&db);
    client.check(&[
        ("COMMIT; START TRANSACTION; BEGIN; SAVEPOINT p; INSERT INTO t VALUES (1)", ""),
        ("SAVEPOINT P; INSERT INTO t VALUES (2); ROLLBACK TO p; ROLLBACK TO p", ""),
        ("SELECT k FROM t; RELEASE p; ROLLBACK TO p; SELECT count(*) FROM t; END; ABORT", "1 0"),
    ]);
    assert!(client.run("BEGIN; ROLLBACK TO p").is_err());
    assert!(client.run("BEGIN READ ONLY; DELETE FROM t").is_err());
    assert!(client.run("BEGIN; SELECT; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").is_err());
    assert!(!client.1.in_transaction());
}

#[test]
fn clients_meet_through_locks_and_snapshots() {
    let db = database();
    let (mut first, mut second) = (Client::new(&db), Client::new(&db));
    first.check(&[
        (FILL, ""),
        ("BEGIN; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", ""),
        ("SELECT k FROM t ORDER BY k LIMIT 2 FOR NO KEY UPDATE", "1 2"),
    ]);
    second.check(&[
        ("SELECT k FROM t ORDER BY k LIMIT 2 FOR UPDATE SKIP LOCKED", "3 4"),
        ("DELETE FROM t WHERE k = 5", ""),
    ]);
    assert!(second.run("SELECT FROM t WHERE k = 1 FOR UPDATE OF t NOWAIT").is_err());
    first.check(&[("SELECT count(*) FROM t; COMMIT; SELECT count(*) FROM t", "5 4")]);
}

#[test]
fn a_refusal_names_the_construct_and_its_line() {
    let db = database();
    for (text, construct) in [
        ("SELECT k FROM t\nFULL JOIN t u ON true", "FULL JOIN"),
        ("SELECT k FROM t\nGROUP BY k", "GROUP BY"),
        ("SELECT count(*) FROM t\nHAVING true", "HAVING"),
        ("SELECT\nDISTINCT k FROM t", "DISTINCT"),
        ("\nWITH u AS (SELECT 1) SELECT 1", "WITH"),
        ("SELECT 1\nUNION SELECT 2", "UNION"),
        ("SELECT k FROM t\nORDER BY b USING <", "ORDER BY"),
        ("INSERT INTO t VALUES (1)\nON CONFLICT DO NOTHING", "ON CONFLICT"),
        ("UPDATE t SET a = 1\nFROM t u", "FROM"),
        ("UPDATE t SET a = 1,\nmissing = 2", "missing"),
        ("DELETE FROM t\nUSING t u", "USING"),
        ("BEGIN ISOLATION LEVEL\nserializable", "SERIALIZABLE"),
        ("SELECT k\nISNULL FROM t", "ISNULL"),
        ("SELECT 1;\nSELECT 2", "syntax error"),
    ] {
        let error = Prepared::new(&db, text).err().expect(text);
        assert!(error.to_string().contains(construct), "{text}: {error}");
        assert_eq!((error.fault(), error.line()), (Fault::Refused, Some(2)), "{text}");
    }
}

#[test]
fn no_depth_overflows_the_stack() {
    let db = database();
    for (before, after) in [
        ("(", ")"),
        ("abs(", ")"),
        ("NOT ", ""),
        ("- ", ""),
        ("(SELECT ", ")"),
        ("CASE WHEN true THEN ", " END"),
        ("", " + 1"),
        ("", "::int"),
        ("", ", 1 UNION SELECT 1"),
    ] {
        let text = |depth| format!("SELECT {}1{}", before.repeat(depth), after.repeat(depth));
        for depth in [199, 240, 400, 490, 990] {
            let _ = Prepared::new(&db, &text(depth));
        }
        assert!(parse::one(&text(20_000)).is_err(), "{before}1{after}");
    }
    let sum = format!("1{}", " + 1".repeat(980));
    for copied in
        [format!("SELECT (SELECT {sum})"), format!("SELECT 1 FROM t JOIN t u ON t.k = {sum}")]
    {
        // It is refused for its depth or accepted, and either way the stack holds.
        assert!(Prepared::new(&db, &copied).err().is_none_or(|it| it.fault() == Fault::Refused));
    }
    assert!(Prepared::new(&db, &format!("SELECT {}1{}", "(".repeat(200), ")".repeat(200))).is_ok());
}

#[test]
fn no_text_causes_a_panic() {
    let db = database();
    let openings = vec!["", "SELECT", "SELECT k FROM t", "INSERT INTO t", "UPDATE t SET", "BEGIN"];
    let words: Vec<_> = "SELECT FROM WHERE t k s * ( ) , . ; = < + 1 0.5 $1 $0 'x' \"k\" NULL DEFAULT
        VALUES ORDER BY LIMIT FOR NO KEY UPDATE IN AND BETWEEN AS RETURNING count generate_series ::"
        .split_whitespace()
        .collect();
    let soup = (select(openings), prop::collection::vec(select(words), 0..9))
        .prop_map(|(opening, words)| format!("{opening} {}", words.join(" ")));
    let config = ProptestConfig { cases: 3000, failure_persistence: None, ..Default::default() };
    proptest!(config, |(text in prop_oneof![9 => soup, 1 => any::<String>()])| {
        if let Err(error) = Prepared::new(&db, &text) {
            prop_assert_eq!(error.fault(), Fault::Refused);
        }
    });
}
