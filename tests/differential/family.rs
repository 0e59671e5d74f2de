//! Three tables that foreign keys tie together, and statements that keep or break the keys.
//!
//! `children` refers to `parents` with a random action. `toys` refers to `children`, and always
//! cascades, so that a delete of a parent can fail only for the first key.

use super::dice::Dice;

const ACTIONS: [&str; 6] = [
    "",
    " ON DELETE NO ACTION",
    " ON DELETE RESTRICT",
    " ON UPDATE RESTRICT ON DELETE RESTRICT",
    " ON DELETE CASCADE",
    " ON DELETE CASCADE ON UPDATE NO ACTION",
];

/// Each violates a key for some values of the variables.
pub const VIOLATIONS: [&str; 6] = [
    "INSERT INTO children VALUES (-1 - :fresh, :a);",
    "UPDATE children SET parent = :a WHERE id = :b;",
    "UPDATE parents SET id = -1 - :fresh WHERE id = :a;",
    "DELETE FROM parents WHERE id BETWEEN :a AND :a + 2;",
    "INSERT INTO toys SELECT generate_series(:a, :a + 2);",
    "UPDATE children SET id = -1 - :fresh WHERE id = :a;",
];

pub const DUMP: &str = "SELECT 'parents', * FROM parents;\nSELECT 'children', * FROM children;\n\
                        SELECT 'toys', * FROM toys;\n";

pub struct Family {
    action: &'static str,
}

impl Family {
    pub fn generate(dice: &Dice) -> Self {
        Self { action: dice.pick(&ACTIONS) }
    }

    pub fn setup(&self, dice: &Dice) -> Vec<String> {
        let integer = || dice.pick(&["int", "bigint"]);
        let references = format!("REFERENCES parents{}{}", dice.maybe(" (id)"), self.action);
        let constraint =
            format!("{}FOREIGN KEY (parent) {references}", dice.maybe("CONSTRAINT kin "));
        let (within, afterwards) = match dice.roll(0..=2) {
            0 => (format!(" {references}"), None),
            1 => (format!(", {constraint}"), None),
            _ => (String::new(), Some(format!("ALTER TABLE children ADD {constraint}"))),
        };
        let mut statements = vec![
            format!("CREATE TABLE parents (id {} PRIMARY KEY, visits int DEFAULT 0)", integer()),
            format!("CREATE TABLE children (id int PRIMARY KEY, parent {}{within})", integer()),
            "CREATE TABLE toys (child int REFERENCES children ON DELETE CASCADE)".into(),
            "INSERT INTO parents (id) SELECT generate_series(1, 30)".into(),
            "INSERT INTO children SELECT g, 1 + g * 7 % 20 FROM generate_series(1, 35) g".into(),
            "INSERT INTO toys SELECT id FROM children, generate_series(1, 2) WHERE id % 2 = 0"
                .into(),
        ];
        statements.extend(afterwards);
        statements.extend(dice.one_in(2).then(|| "CREATE INDEX ON children (parent)".into()));
        statements
    }

    /// Commands that violate no key. They may use `:fresh + 1` as a new key.
    pub fn step(&self, dice: &Dice) -> &'static str {
        match dice.roll(0..=7) {
            0 => "INSERT INTO children SELECT :fresh + 1, id FROM parents WHERE id = :a;",
            1 => {
                "INSERT INTO children VALUES (:fresh + 1, (SELECT min(id) FROM parents WHERE id > :b));"
            }
            2 => {
                "INSERT INTO parents (id) VALUES (:fresh + 1);\n\
                 UPDATE children SET parent = :fresh + 1 WHERE id BETWEEN :a AND :a + 1;"
            }
            3 => "UPDATE parents SET visits = visits + 1, id = id WHERE id <= :c;",
            4 => "UPDATE children SET parent = NULL WHERE parent = :b;",
            5 => "DELETE FROM children WHERE id = :c;",
            _ if self.action.contains("CASCADE") => "DELETE FROM parents WHERE id IN (:a, :b);",
            _ => "DELETE FROM children WHERE parent = :a;\nDELETE FROM parents WHERE id = :a;",
        }
    }
}
