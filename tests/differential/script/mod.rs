//! Random pgbench scripts over a schema.
//!
//! New unique keys come from `:fresh`, which only grows, so an insert finds no duplicate.

mod several;

use super::dice::{Dice, list};
use super::expression::{Scope, VARIABLES, meta_condition, meta_integer};
use super::family::VIOLATIONS;
use super::schema::{Key, Kind, Schema, Table, names};

const BEGINNINGS: [&str; 4] = [
    "BEGIN;",
    "START TRANSACTION;",
    "BEGIN ISOLATION LEVEL REPEATABLE READ;",
    "BEGIN TRANSACTION ISOLATION LEVEL READ COMMITTED;",
];
const ROW_LOCKS: [&str; 4] = [" FOR UPDATE", " FOR NO KEY UPDATE", " FOR SHARE", " FOR KEY SHARE"];
/// Each fails for some values of the variables, or for all.
const HAZARDS: [&str; 11] = [
    "SELECT 100 / (:a % 3);",
    "SELECT 2147483630 + :a;",
    "SELECT (:a * 2000)::smallint;",
    "SELECT 9223372036854775807 - :a + :b;",
    "SELECT ('x' || :a)::int;",
    "INSERT INTO seen (step) VALUES (CASE WHEN :a < 20 THEN 0 END);",
    "INSERT INTO seen (line) VALUES (:a * 100000000::bigint);",
    "SELECT value AS a FROM seen WHERE line = -1 \\gset",
    "SELECT (SELECT g FROM generate_series(20, :a) g);",
    "SELECT (:a * 5.5)::numeric(3, 1);",
    "\\set a 100 / (:a % 3)",
];

pub fn generate(dice: &Dice, schema: &Schema) -> String {
    let mut writer = Writer { dice, schema, lines: Vec::new() };
    VARIABLES.iter().for_each(|name| writer.set(name));
    for _ in 0..dice.roll(2..=4) {
        if dice.one_in(3) { writer.steps(1) } else { writer.transaction() }
    }
    if dice.one_in(4) {
        writer.hazard();
    }
    writer.lines.join("\n") + "\n"
}

struct Writer<'a> {
    dice: &'a Dice,
    schema: &'a Schema,
    lines: Vec<String>,
}

impl<'a> Writer<'a> {
    fn line(&mut self, text: impl Into<String>) {
        self.lines.push(text.into());
    }

    fn scope(&self) -> Scope<'a> {
        Scope { dice: self.dice, columns: &[], qualifier: "", integers: &[":a", ":b", ":c"] }
    }

    /// A way to name `table` in a statement, and the scope that results.
    fn open(&self, table: &'a Table) -> (String, Scope<'a>) {
        let (alias, qualifier) = self.dice.pick(&[("", ""), (" x", "x."), (" AS x", "x.")]);
        let schema = if table.name.contains('.') { "" } else { self.dice.maybe("public.") };
        let name = format!("{schema}{}{alias}", table.name);
        (name, Scope { columns: &table.columns, qualifier, ..self.scope() })
    }

    fn set(&mut self, name: &str) {
        self.line(format!("\\set {name} {}", meta_integer(self.dice, self.dice.roll(0..=2))));
    }

    /// Ends a statement that returns one integer, which is recorded and feeds later statements.
    fn observe(&mut self, statement: &str, value: &str, rest: &str) {
        let name = self.dice.pick(&VARIABLES);
        let value = format!("CASE WHEN {value} IS NULL THEN -1 ELSE {value} END");
        self.line(format!("{statement} {value} AS {name}{rest} \\gset"));
        self.line(format!(
            "INSERT INTO seen (line, value) VALUES ({}, :{name});",
            self.lines.len()
        ));
        self.line(format!("\\set {name} :{name} % 100"));
    }

    fn transaction(&mut self) {
        let dice = self.dice;
        self.line(dice.pick(&BEGINNINGS));
        self.steps(1);
        let mut savepoints = Vec::new();
        for _ in 0..dice.roll(0..=4) {
            let name = dice.pick(&["p", "q"]);
            match savepoints.iter().rposition(|&open| open == name) {
                Some(at) if dice.one_in(2) => {
                    self.line(format!("ROLLBACK TO {}{name};", dice.maybe("SAVEPOINT ")));
                    savepoints.truncate(at + 1);
                }
                Some(at) if dice.one_in(2) => {
                    self.line(format!("RELEASE {}{name};", dice.maybe("SAVEPOINT ")));
                    savepoints.truncate(at);
                }
                _ => {
                    self.line(format!("SAVEPOINT {name};"));
                    savepoints.push(name);
                }
            }
            self.step(0);
        }
        let commit = dice.pick(&["COMMIT;", "END;"]);
        self.line("\\if random(1, 5) = 1");
        self.lines.extend(["ROLLBACK;", "\\else", commit, "\\endif"].map(String::from));
    }

    fn steps(&mut self, depth: i32) {
        (0..self.dice.roll(1..=2)).for_each(|_| self.step(depth));
    }

    fn step(&mut self, depth: i32) {
        let dice = self.dice;
        let table = dice.among(&self.schema.tables);
        match dice.roll(0..=26) {
            0 | 1 if depth > 0 => self.branch(depth - 1),
            0..=2 => self.insert(table),
            3 => {
                self.line("\\set fresh :fresh + 4");
                self.line(table.insert_series(self.scope(), ":fresh", dice.roll(0..=4)) + ";");
            }
            4..=6 => self.update(table),
            7 => self.update_key(table),
            8 => self.delete(table),
            9 | 10 => self.aggregate(table),
            11 | 12 if !table.indexed.is_empty() => self.first_in_order(table),
            13 if !table.key.is_unique() || table.key == Key::Serial => {
                self.line(format!("{};", table.copy));
            }
            14 => self.observe("SELECT", &self.scope().of_kind(Kind::Integer, 3), ""),
            15..=17 => self.join(),
            18..=20 => self.with_subquery(table),
            21 => self.insert_select(table),
            22 => self.series(),
            23..=25 => {
                self.line("\\set fresh :fresh + 4");
                self.line(self.schema.family.step(dice));
            }
            _ => self.leave_no_trace(table),
        }
    }

    fn branch(&mut self, depth: i32) {
        self.line(format!("\\if {}", meta_condition(self.dice)));
        self.steps(depth);
        if self.dice.one_in(2) {
            self.line(format!("\\elif {}", meta_condition(self.dice)));
            self.set(self.dice.pick(&VARIABLES));
        }
        if self.dice.one_in(2) {
            self.line("\\else");
            self.steps(depth);
        }
        self.line("\\endif");
    }

    fn filter(&self, table: &Table, scope: Scope) -> String {
        let bound = || match table.indexed.as_slice() {
            [] => scope.bound("id"),
            indexed => scope.bound(self.dice.among::<String>(indexed)),
        };
        match self.dice.roll(0..=7) {
            0 => String::new(),
            1 | 2 => format!(" WHERE {}", scope.of_kind(Kind::Boolean, 2)),
            3 => format!(" WHERE {} AND {}", bound(), scope.of_kind(Kind::Boolean, 1)),
            4 => format!(" WHERE {} {} {}", bound(), self.dice.pick(&["AND", "OR"]), bound()),
            _ => format!(" WHERE {}", bound()),
        }
    }

    fn insert(&mut self, table: &'a Table) {
        let (targets, count) = (table.targets(self.dice), self.dice.pick(&[1, 1, 3]));
        let row = |n| {
            let values = targets.iter().map(|column| match column.name.as_str() {
                "id" if table.key.is_unique() => format!(":fresh + {n}"),
                _ if column.optional && self.dice.one_in(6) => "DEFAULT".into(),
                _ => self.scope().value_for(column),
            });
            format!("({})", list(values))
        };
        let rows = list((1..=count).map(row));
        let insert = format!("INSERT INTO {} ({}) VALUES {rows}", table.name, names(targets));
        self.line("\\set fresh :fresh + 4");
        if count == 1 && self.dice.one_in(2) {
            self.observe(&(insert + " RETURNING"), "id", "");
        } else {
            self.line(insert + ";");
        }
    }

    fn update(&mut self, table: &'a Table) {
        let (name, scope) = self.open(table);
        let first = self.dice.roll(1..=table.columns.len() as i32 - 1) as usize;
        let columns = table.columns[first..].iter().take(2);
        let sets =
            list(columns.map(|column| format!("{} = {}", column.name, scope.value_for(column))));
        let update = format!("UPDATE {name} SET {sets}");
        if table.key.is_unique() && self.dice.one_in(3) {
            self.on_one_row(table, &update, scope);
        } else {
            let (filter, returning) = (self.filter(table, scope), self.dice.maybe(" RETURNING *"));
            self.line(format!("{update}{filter}{returning};"));
        }
    }

    fn update_key(&mut self, table: &'a Table) {
        let (name, scope) = self.open(table);
        // No two unique keys have the same size, so negating some collides in no order.
        let key = if table.key.is_unique() { "-id" } else { "(id + 7) % 100" };
        self.line(format!("UPDATE {name} SET id = {key}{};", self.filter(table, scope)));
    }

    fn delete(&mut self, table: &'a Table) {
        let (name, scope) = self.open(table);
        if table.key.is_unique() && self.dice.one_in(2) {
            self.on_one_row(table, &format!("DELETE FROM {name}"), scope);
        } else {
            self.line(format!("DELETE FROM {name} WHERE {} AND id % 3 = 0;", scope.bound("id")));
        }
    }

    /// Applies an update or a delete to the row with a unique key, if there is one.
    fn on_one_row(&mut self, table: &Table, statement: &str, scope: Scope) {
        self.line(format!("SELECT count(*) AS found FROM {} WHERE id = :a \\gset", table.name));
        self.line("\\if :found");
        let statement = format!("{statement} WHERE id = :a RETURNING");
        self.observe(&statement, &scope.of_kind(Kind::Integer, 1), "");
        self.line("\\endif");
    }

    fn aggregate(&mut self, table: &'a Table) {
        let (name, scope) = self.open(table);
        let value = scope.aggregate();
        self.observe("SELECT", &value, &format!(" FROM {name}{}", self.filter(table, scope)));
    }

    /// Reads only the column that it sorts by, so that ties do not matter.
    fn first_in_order(&mut self, table: &'a Table) {
        let dice = self.dice;
        let (name, scope) = self.open(table);
        let source = format!(" FROM {name}{}", self.filter(table, scope));
        self.line(format!("SELECT count(*) > 0 AS found{source} \\gset"));
        self.line("\\if :found");
        let (column, direction) = (dice.among(&table.indexed), dice.pick(&["", " ASC", " DESC"]));
        let lock = dice.maybe(dice.pick(&ROW_LOCKS));
        self.observe(
            "SELECT",
            column,
            &format!("{source} ORDER BY {column}{direction} LIMIT 1{lock}"),
        );
        self.line("\\endif");
    }

    fn leave_no_trace(&mut self, table: &'a Table) {
        let dice = self.dice;
        let (name, scope) = self.open(table);
        self.line(match dice.roll(0..=3) {
            0 => dice.pick(&["\\sleep 1 us", "SELECT pg_sleep(0);", "SELECT;"]).into(),
            _ => format!(
                "SELECT {} FROM {name}{}{}{};",
                dice.pick(&["", "*", "id, c1"]),
                self.filter(table, scope),
                dice.maybe(" LIMIT 3"),
                dice.maybe(dice.pick(&ROW_LOCKS)),
            ),
        });
    }

    /// A transaction that may fail, once the script has run a few times.
    fn hazard(&mut self) {
        let table = self.dice.among(&self.schema.tables);
        self.line("\\if random(1, 6) = 1");
        self.line("BEGIN;");
        self.update(table);
        if self.dice.one_in(2) {
            self.line("\\set fresh :fresh + 4");
            self.line(self.dice.pick(&VIOLATIONS));
        } else if table.key.is_unique() && self.dice.one_in(3) {
            self.line(format!("UPDATE {} SET id = 1;", table.name));
        } else {
            self.line(self.dice.pick(&HAZARDS));
        }
        self.line("COMMIT;");
        self.line("\\endif");
    }
}
