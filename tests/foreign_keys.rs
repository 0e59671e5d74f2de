//! Foreign keys under many clients, and in kept data.

use latchlab_engine::Preset;

use crate::support::{Desk, Ended, passed};

const SETUP: &str = "
CREATE TABLE parents (id int PRIMARY KEY);
CREATE TABLE children (parent int NOT NULL REFERENCES parents ON DELETE CASCADE);
CREATE INDEX ON children (parent);
INSERT INTO parents SELECT g FROM generate_series(1, 400) g;
";

/// A violation would end the run, so a child is added only to a parent that has been locked.
const ADD: &str = "
\\set id random(1, 400)
BEGIN;
\\set found 0
SELECT id AS found FROM parents WHERE id = :id FOR KEY SHARE \\aset
\\if :found
INSERT INTO children VALUES (:id);
\\endif
COMMIT;
";

const DELETE: &str = "
\\set id random(1, 400)
DELETE FROM parents WHERE id = :id;
";

#[test]
fn no_orphan_is_left_while_64_clients_add_children_and_others_delete_parents() {
    for preset in Preset::all() {
        let desk = Desk::with_script(ADD);
        desk.write("setup.sql", SETUP);
        desk.write("delete.sql", DELETE);
        // The run's own check looks for orphans.
        desk.run(&format!(
            "-f delete.sql --setup setup.sql -c 128 -t 6 --data-dir data --preset {}",
            preset.name()
        ));
        let counts = desk.query("SELECT count(*) FROM parents; SELECT count(*) FROM children;");
        assert!(counts.lines().all(|count| count != "0" && count != "400"), "{counts}");
        // Only an orphan could survive the deletion of every parent.
        assert_eq!(desk.query("DELETE FROM parents; SELECT count(*) FROM children;"), "0\n");
    }
}

#[test]
fn kept_data_remembers_pgbenchs_foreign_keys() {
    let desk = Desk::with_script("INSERT INTO pgbench_history (tid, bid, aid) VALUES (11, 1, 1);");
    for flags in ["--foreign-keys --partitions 3", "--preset tuned"] {
        let run =
            format!("run --json -b tpcb-like -c 4 -t 20 --data-dir data --set fsync=off {flags}");
        assert_eq!(passed(&mut desk.latchlab(&run))["foreign_keys"], true);
    }
    let ended = desk.attempt("-t 1 --data-dir data");
    assert!(
        ended.code != Some(0) && ended.stderr.contains("pgbench_history_tid_fkey"),
        "{ended:?}"
    );
    Ended::of(&mut desk.latchlab("check --data-dir data")).succeeded();
}
