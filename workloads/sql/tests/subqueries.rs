//! Subqueries give PostgreSQL's results, and serve a work queue.

use latchlab_engine::{
    Capacity, ColumnType, Connection, Counters, Database, Partitioning, Settings, TableSpec,
};
use latchlab_sql::{Fault, Prepared, Result, Session, Value};

/// `q` and the partitioned `p` have the keys 1 to `rows`. `a` is ten times the key, or NULL for 3.
fn database(preset: &str, rows: u32) -> Database {
    let mut settings = Settings::preset(preset).unwrap();
    settings.set("shared_buffers", "4MB").unwrap();
    settings.set("fsync", "off").unwrap();
    let mut db = Database::temporary(&std::env::temp_dir(), &settings, &Capacity::new(4)).unwrap();
    for (name, partitions) in [("q", None), ("p", Some(Partitioning::Hash(3)))] {
        let mut spec =
            TableSpec::new(name).column("k", ColumnType::Int).column("a", ColumnType::Int);
        spec = spec.index(format!("{name}_k"), "k", true);
        if let Some(partitions) = partitions {
            spec = spec.partition_by("k", partitions);
        }
        db.admin().create_table(&spec).unwrap();
        let fill = format!(
            "INSERT INTO {name} SELECT g, nullif(g, 3) * 10 FROM generate_series(1, {rows}) g"
        );
        Client::new(&db).run(&fill).unwrap();
    }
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

    fn count(&mut self, script: &str) -> Counters {
        self.1.take_counters();
        self.run(script).unwrap();
        self.1.take_counters()
    }
}

fn acquisitions(counters: &Counters, name: &str) -> u64 {
    counters.locks().find(|lock| lock.name == name).unwrap().acquisitions
}

#[test]
fn subqueries_give_postgresqls_answers() {
    let db = database("pg18", 5);
    let mut client = Client::new(&db);
    for (script, rows) in [
        ("SELECT (SELECT max(k) FROM q) + 1, (SELECT a FROM q WHERE k = 9), (SELECT 'x')", "6||x"),
        ("SELECT 10 IN (SELECT a FROM q), 11 IN (SELECT a FROM q), 99 IN (SELECT a FROM q)", "t||"),
        ("SELECT 10 NOT IN (SELECT a FROM q), 9 NOT IN (SELECT k FROM q)", "f|t"),
        ("SELECT NULL IN (SELECT k FROM q), NULL IN (SELECT k FROM q WHERE false)", "|f"),
        ("SELECT count(*) FROM q WHERE k NOT IN (SELECT a FROM q)", "0"),
        ("SELECT k FROM q WHERE k NOT IN (SELECT a / 10 FROM q WHERE a > 10)", "1 3"),
        ("SELECT a FROM q WHERE k IN (SELECT k / 2.0 FROM q) ORDER BY k DESC", "20 10"),
        ("SELECT a FROM p WHERE k = (SELECT min(k) FROM q WHERE k > (SELECT 3))", "40"),
        ("SELECT sum(a) FROM p WHERE k IN (SELECT k FROM q ORDER BY k LIMIT (SELECT 2))", "30"),
        ("SELECT count(*) FROM generate_series(1, (SELECT max(k) FROM q))", "5"),
        ("SELECT CASE WHEN false THEN (SELECT k FROM q) ELSE 1 END", "1"),
        ("SELECT (SELECT random()) = (SELECT random())", "f"),
        ("UPDATE q SET a = (SELECT sum(a) FROM q) WHERE k < 3 RETURNING a", "120 120"),
        (
            "INSERT INTO q VALUES (6, (SELECT count(*) FROM q)), (7, (SELECT count(*) FROM q)) RETURNING a",
            "5 5",
        ),
        ("UPDATE q SET k = k + 10 WHERE k IN (SELECT k FROM q WHERE a = 5) RETURNING k", "16 17"),
        (
            "DELETE FROM q WHERE k IN (SELECT k FROM q ORDER BY k LIMIT 2 FOR UPDATE) RETURNING k",
            "1 2",
        ),
    ] {
        assert_eq!(client.run(script).map_err(|e| e.to_string()).as_deref(), Ok(rows), "{script}");
    }
    let named =
        Prepared::new(&db, "SELECT (SELECT max(k) FROM q), (SELECT 1 AS x), (SELECT 1)::int");
    assert_eq!(named.unwrap().columns(), ["max", "x", "?column?"]);
}

#[test]
fn a_wrong_or_unsupported_subquery_is_an_error() {
    let db = database("pg18", 5);
    for (script, fault, message) in [
        ("SELECT (SELECT k FROM q)", Fault::Failed, "more than one row"),
        ("BEGIN READ ONLY; SELECT (SELECT k FROM q LIMIT 1 FOR SHARE)", Fault::Failed, "read-only"),
        ("SELECT\n(SELECT k, a FROM q)", Fault::Refused, "one column"),
        ("SELECT\n1 IN (SELECT true)", Fault::Refused, "cannot compare"),
        ("SELECT (SELECT\nnosuch FROM q)", Fault::Refused, "nosuch"),
        (
            "SELECT (SELECT (SELECT\nq.k) FROM p) FROM q",
            Fault::Refused,
            "correlated subquery is not",
        ),
        ("DELETE FROM q WHERE k = (SELECT\na)", Fault::Refused, "correlated subquery is not"),
        ("SELECT\nEXISTS (SELECT 1)", Fault::Refused, "not supported"),
    ] {
        let error = Client::new(&db).run(script).unwrap_err();
        assert!(error.to_string().contains(message), "{script}: {error}");
        assert_eq!(error.line(), (fault == Fault::Refused).then_some(2), "{script}");
    }
}

#[test]
fn a_subquery_locks_in_its_own_mode() {
    let db = database("pg18", 5);
    let (mut holder, mut rival) = (Client::new(&db), Client::new(&db));
    let both = "BEGIN; SELECT (SELECT k FROM q ORDER BY k LIMIT 1 FOR KEY SHARE),
        (SELECT k FROM q ORDER BY k DESC LIMIT 1 FOR UPDATE)";
    assert_eq!(holder.run(both).unwrap(), "1|5");
    assert_eq!(rival.run("SELECT k FROM q FOR NO KEY UPDATE SKIP LOCKED").unwrap(), "1 2 3 4");
}

#[test]
fn rows_are_sorted_without_an_index_and_locked_in_that_order() {
    let db = database("pg18", 5);
    let (mut holder, mut rival) = (Client::new(&db), Client::new(&db));
    for (script, rows) in [
        ("SELECT k FROM p ORDER BY a", "1 2 4 5 3"),
        ("SELECT k FROM q ORDER BY a DESC", "3 5 4 2 1"),
        ("SELECT k FROM q ORDER BY a DESC NULLS LAST LIMIT 2 OFFSET 1", "4 2"),
        ("SELECT k FROM q WHERE k IN (1, 3, 4) ORDER BY a NULLS FIRST", "3 1 4"),
        ("SELECT k % 2 AS odd, k FROM q ORDER BY odd, 2 DESC", "0|4 0|2 1|5 1|3 1|1"),
        ("BEGIN; SELECT k FROM p WHERE a > 0 ORDER BY a DESC LIMIT 2 FOR UPDATE", "5 4"),
    ] {
        assert_eq!(holder.run(script).unwrap(), rows, "{script}");
    }
    assert_eq!(rival.run("SELECT k FROM p ORDER BY -k FOR UPDATE SKIP LOCKED").unwrap(), "3 2 1");
}

#[test]
fn a_claim_reads_only_the_head_of_the_queue_under_one_snapshot() {
    // Each statement gets a new queue, because pruning an earlier one's rows takes ProcArrayLock.
    let count = |statement: &str| Client::new(&database("pg18", 5000)).count(statement);
    let plain = count("DELETE FROM q WHERE k = 1");
    for claim in [
        "k = (SELECT k FROM q ORDER BY k LIMIT 1",
        "k IN (SELECT k FROM q LIMIT 1",
        "k IN (SELECT k FROM q LIMIT 2",
    ] {
        let counters = count(&format!("DELETE FROM q WHERE {claim} FOR UPDATE SKIP LOCKED)"));
        // The queue has more than 20 heap pages, and each page that is read takes this lock.
        let lookups = acquisitions(&counters, "LWLock:BufferMapping");
        assert!((1..15).contains(&lookups), "{claim}: {lookups}");
        assert_eq!(
            acquisitions(&counters, "LWLock:ProcArray"),
            acquisitions(&plain, "LWLock:ProcArray"),
            "{claim}"
        );
    }
}

#[test]
fn concurrent_workers_take_each_item_exactly_once() {
    for (preset, order) in
        [("pg9.4", "k"), ("pg18", "k"), ("tuned", "k"), ("pg18", "a"), ("tuned", "a")]
    {
        let claim = format!(
            "BEGIN; DELETE FROM q WHERE k IN
            (SELECT k FROM q ORDER BY {order} LIMIT 2 FOR UPDATE SKIP LOCKED) RETURNING k"
        );
        let db = &database(preset, 200);
        let work = |seed| {
            let (mut client, mut random) = (Client::new(db), fastrand::Rng::with_seed(seed));
            let mut taken = Vec::new();
            while !client.run("SELECT k FROM q LIMIT 1").unwrap().is_empty() {
                let keys = client.run(&claim).unwrap();
                std::thread::yield_now();
                let commits = random.u8(..4) > 0;
                client.run(if commits { "COMMIT" } else { "ROLLBACK" }).unwrap();
                let keys = keys.split_whitespace().map(|key| key.parse::<u32>().unwrap());
                taken.extend(keys.filter(|_| commits));
            }
            taken
        };
        let mut taken: Vec<_> = std::thread::scope(|scope| {
            let workers = [1, 2, 3, 4].map(|seed| scope.spawn(move || work(seed)));
            workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
        });
        taken.sort_unstable();
        assert_eq!(taken, Vec::from_iter(1..=200), "{preset}");
    }
}
