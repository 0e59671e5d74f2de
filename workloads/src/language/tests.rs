use latchlab_engine::{Capacity, ColumnType, Database, Settings, TableSpec};
use latchlab_sql::{Fault, Prepared, Result, Session};
use proptest::prelude::*;

use super::*;
use crate::random::Random;

/// Creates a database with the empty tables `t`, `t_3` and `t_4`.
fn database() -> Database {
    let settings = Settings::preset("tuned").unwrap();
    let mut database =
        Database::temporary(&std::env::temp_dir(), &settings, &Capacity::new(2)).unwrap();
    for name in ["t", "t_3", "t_4"] {
        let spec =
            TableSpec::new(name).column("n", ColumnType::BigInt).column("s", ColumnType::Text);
        database.admin().create_table(&spec).unwrap();
    }
    database
}

/// Creates the interpreter of client 3 at scale 2.
fn client<'db>(database: &'db Database, texts: &[&str]) -> Result<Interpreter<'db>> {
    let programs: Vec<_> = texts.iter().map(|t| Program::parse("f", t)).collect::<Result<_>>()?;
    let defined = [("zero", "0"), ("word", "'it''s'"), ("table", "t")];
    let start = ClientStart {
        client: 3,
        scale: 2,
        seed: 5,
        default_seed: 7,
        defined: &defined.map(|(name, text)| (name.into(), text.into())),
        clock_zero_us: 0,
        time_commands: false,
    };
    Interpreter::new(database, &programs.iter().collect::<Vec<_>>(), &start)
}

/// Runs each script once.
fn run(database: &Database, texts: &[&str]) -> Result<Vec<ScriptResult>> {
    let (mut client, mut connection) = (client(database, texts)?, database.connect()?);
    (0..texts.len()).map(|place| client.run(place, &mut connection, &mut Random::new(1))).collect()
}

fn rows(database: &Database, table: &str) -> String {
    let mut select = Prepared::new(database, &format!("SELECT * FROM {table}")).unwrap();
    let mut rows = Vec::new();
    let mut connection = database.connect().unwrap();
    let done = Session::new(0, 0).execute(&mut connection, &mut select, &[], &mut |row| {
        rows.push(format!("{}|{}", row[0], row[1]));
        Ok(())
    });
    done.map(|_| rows.join(" ")).unwrap()
}

#[test]
fn scripts_leave_the_rows_that_they_should() {
    let insert = "INSERT INTO t (n) VALUES (:x)";
    let branches = "\\if :x = 1\n\\set x 10\n\\elif :x = 2\n\\IF 0\n\\set x 20\n\\else\n\
                    \\set x 21\n\\endif\n\\elif :x < 4\n\\set x 30\n\\else\n\\set x 40\n\\endif";
    let cases: [(&[&str], &str); 19] = [
        (
            &[
                "\\SET x :client_id * 1000 + :scale * 100 \\\n + :random_seed * 10 + :default_seed",
                insert,
            ],
            "3257|",
        ),
        (&["\\set x 1", branches, insert], "10|"),
        (&["\\set x 2", branches, insert], "21|"),
        (&["\\set x 3", branches, insert], "30|"),
        (&["\\set x 4", branches, insert], "40|"),
        (&["SELECT 4 AS a, 5 AS b \\gset p_\n\\set x :p_a * :p_b", insert], "20|"),
        (
            &[
                "SELECT 4 AS a \\; SELECT 5 AS x \\; SELECT n AS a FROM t \\aset\n\\set x :x + :a",
                insert,
            ],
            "9|",
        ),
        (&["\\setrandom x :scale 2\n\\sleep 1us\n\\sleep :zero", insert], "2|"),
        // A double reaches SQL as its digits: 2.5 is a numeric, and 2.0 an integer.
        (&["\\set x 2.5\n\\set y 2.0\nINSERT INTO t (n) VALUES (:x), (7 / :y * 2)"], "3| 6|"),
        (&["INSERT INTO :table VALUES (:zero, :word)"], "0|it's"),
        (
            &["INSERT INTO t VALUES (:scale::int, 'a'':scale::scale:no') -- :nothing"],
            "2|a'2::scale:no",
        ),
        (&["BEGIN\nINSERT INTO t (n) VALUES (1)\n\\set x 2\nUPDATE t SET n = :x\nEND\n"], "2|"),
        (&["INSERT INTO t (n)\nSELECT 8"], "8|"),
        (&["INSERT INTO t (n) VALUES (1) \\; ROLLBACK \\; INSERT INTO t (n) VALUES (2);"], "2|"),
        (&["BEGIN \\; INSERT INTO t (n) VALUES (1);\nCOMMIT;"], "1|"),
        (&["\\if :client_id = 0\nDELETE FROM only_:client_id;\n\\endif"], ""),
        (
            &["\\if 1\n\\elif 1\nDELETE FROM no_:scale;\n\\else\nDELETE FROM no_:scale;\n\\endif"],
            "",
        ),
        (&["\\if random(0, 0)\n\\if 1\nDELETE FROM no_:scale;\n\\endif\n\\endif"], ""),
        (&["\\set zero 1", "\\if :zero = 0\nDELETE FROM no_:scale;\n\\endif"], ""),
    ];
    let database = database();
    for (texts, expected) in cases {
        run(&database, texts).unwrap_or_else(|error| panic!("{texts:?}: {error}"));
        assert_eq!(rows(&database, "t"), expected, "{texts:?}");
        run(&database, &["DELETE FROM t"]).unwrap();
    }
}

#[test]
fn a_name_is_compiled_for_each_value() {
    let database = database();
    let text = "\\set zero :zero + 1\n\\set i 3 + :zero % 2\nINSERT INTO t_:i (n) VALUES (:zero);";
    let mut client = client(&database, &[text]).unwrap();
    assert!(client.written_tables().eq(["t_4"]), "the first is known ahead");
    let mut connection = database.connect().unwrap();
    for _ in 0..3 {
        client.run(0, &mut connection, &mut Random::new(1)).unwrap();
    }
    assert_eq!([rows(&database, "t_3"), rows(&database, "t_4")], ["2|", "1| 3|"]);
    assert!(client.written_tables().eq(["t_3", "t_4"]));
    let stats = client.take_command_stats()[0][2];
    assert_eq!((stats.runs, stats.rows, client.statements()), (3, 3, 3));
    assert_eq!(client.take_command_stats()[0][2].runs, 0);
}

#[test]
fn a_draw_follows_every_change_of_its_bounds() {
    let draw = "\\set x random(:scale, :scale)\nINSERT INTO t (n) VALUES (:x);";
    let database = database();
    for (change, expected) in [
        ("\\set other 7", "2|"),
        ("\\set scale 7", "7|"),
        ("SELECT 7 AS scale \\gset", "7|"),
        ("SELECT 'scale' AS name \\gset\nSELECT 8 AS :name \\gset", "8|"),
    ] {
        run(&database, &["DELETE FROM t", change, draw]).unwrap();
        assert_eq!(rows(&database, "t"), expected, "{change}");
    }
}

#[test]
fn only_committed_writes_are_counted() {
    let insert = "INSERT INTO t (n) VALUES (1), (2);";
    let texts = [&format!("{insert} {insert}"), &format!("BEGIN; {insert} ROLLBACK;"), "SELECT 1"];
    let ran =
        |rolled_back, commits, rows_inserted| ScriptResult { rolled_back, commits, rows_inserted };
    let expected = [ran(false, 2, 4), ran(true, 0, 0), ran(false, 0, 0)];
    assert_eq!(run(&database(), &texts).unwrap(), expected);
    assert_eq!(texts.map(|t| Program::parse("f", t).unwrap().may_write()), [true, true, false]);
}

#[test]
fn rows_that_a_savepoint_undoes_are_not_counted() {
    let add = "INSERT INTO t (n) VALUES (1);";
    for (steps, kept) in [
        ("+ SAVEPOINT a; + + ROLLBACK TO a;", 1),
        ("SAVEPOINT a; + ROLLBACK TO a; + + ROLLBACK TO a; +", 1),
        ("+ SAVEPOINT a; + SAVEPOINT b; + RELEASE b; ROLLBACK TO a; +", 2),
        ("SAVEPOINT a; + SAVEPOINT a; + ROLLBACK TO a; + RELEASE a; +", 3),
    ] {
        let database = database();
        let ran = run(&database, &[&format!("BEGIN; {} END;", steps.replace('+', add))]).unwrap();
        let stored = rows(&database, "t").matches('|').count() as u64;
        assert_eq!((ran[0].rows_inserted, stored), (kept, kept), "{steps}");
    }
}

#[test]
fn mistakes_are_refused_with_their_line() {
    let database = database();
    for (text, line, expected) in [
        ("-- nothing", 1, "no commands"),
        ("\\set x \\\n 1\n\\shell ls", 3, "\\shell is not supported"),
        ("\\startpipeline", 1, "not supported"),
        ("\n\\nosuch", 2, "no command \\nosuch"),
        ("\\set 1x 1", 1, "name"),
        ("\\sleep 1 h", 1, "\\sleep"),
        ("\\setrandom x 1 2 gaussian", 1, "\\setrandom"),
        ("\n\\if 1\n\\else", 2, "no \\endif"),
        ("\\if 1\n\\else\n\\elif 1\n\\endif", 3, "follows \\else"),
        ("\\endif", 1, "no \\if"),
        (&"\\if 1\n".repeat(201), 201, "limit of 200"),
        ("\\set x 1\n\\gset", 2, "must follow"),
        ("SELECT 1 \\gset", 1, "AS"),
        ("SELECT 1;\nSELECT 'a", 2, "unterminated"),
        ("SELECT 1;\nSELECT 1 +\n);", 3, "syntax"),
        ("SELECT n FROM t\nCOMMIT", 1, "semicolon"),
        ("SELECT 1;\nSELECT\n:x;", 3, "\"x\" is not defined"),
        ("SELECT n FROM t \\gset\n\\set x :t", 2, "\"t\" is not defined"),
        ("\nSELECT 1 FROM t_:scale;", 2, "t_2"),
        ("\n\\if 0\nSELECT nosuch FROM t;\n\\endif", 3, "nosuch"),
        ("\\if :client_id = 3\nSELECT nosuch FROM t_:client_id;\n\\endif", 2, "nosuch"),
        (
            "\\if :zero\n\\else\n\\set i 5\n\\if :i > 4\nDELETE FROM t_:i;\n\\endif\n\\endif",
            5,
            "t_5",
        ),
        ("\\if random(0, 1)\nSELECT n FROM t_:client_id GROUP BY n;\n\\endif", 2, "GROUP BY"),
    ] {
        let error = client(&database, &[text]).err().expect(text);
        assert_eq!(error.fault(), Fault::Refused, "{error}");
        let message = error.to_string();
        assert!(
            message.starts_with(&format!("f:{line}: ")) && message.contains(expected),
            "{error}"
        );
    }
}

#[test]
fn failures_name_their_line() {
    let database = database();
    for (text, expected) in [
        ("\n\\set x 1 / :zero", "f:2: division by zero"),
        ("SELECT :x;\n\\set x 1", "f:1: variable \"x\" is used before"),
        ("\\set x :word + 1", "f:1: variable \"word\" is \"'it''s'\", which is not a number"),
        ("\nSELECT n FROM t \\gset", "f:2: \\gset needs one row, and got 0"),
        ("BEGIN;\nSELECT 1;", "f:2: the script ends inside a transaction"),
        ("INSERT INTO t (n) VALUES (1) \\;\nSELECT 1 / :zero;", "f:2: division by zero"),
    ] {
        let error = run(&database, &[text]).unwrap_err();
        assert!(
            error.fault() != Fault::Refused && error.to_string().starts_with(expected),
            "{error}"
        );
    }
    assert_eq!(rows(&database, "t"), "", "joined statements fail together");
}

proptest! {
    #[test]
    fn no_script_panics(
        text in "(\\\\(set x|setrandom|sleep|if|elif|else|endif|gset|;)?|SELECT|COPY|FROM|BEGIN|\
                 :é|:x|[ \n;:'\"()$.1]|--|/\\*|\\PC| |\n){0,16}"
    ) {
        match Program::parse("f", &text) {
            Ok(program) => prop_assert!(program.commands().count() > 0),
            Err(error) => prop_assert!(error.to_string().starts_with("f:")),
        }
    }
}
