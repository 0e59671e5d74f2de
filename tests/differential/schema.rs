//! Random tables, and the setup file that creates and fills them.

use super::dice::{Dice, list};
use super::expression::{Scope, literal, plain_value};
use super::family::{self, Family};
use crate::support::Desk;

/// Each is followed by a table's name.
const TIDYING: [&str; 8] = [
    "VACUUM",
    "ANALYZE",
    "VACUUM ANALYZE",
    "VACUUM FULL",
    "VACUUM FREEZE ANALYZE",
    "VACUUM (FREEZE, ANALYZE)",
    "VACUUM (FULL, VERBOSE false)",
    "VACUUM (INDEX_CLEANUP on, DISABLE_PAGE_SKIPPING)",
];
/// Statements that change no row.
const HOUSEKEEPING: [&str; 5] = [
    "CHECKPOINT",
    "SET maintenance_work_mem = '32MB'",
    "SET client_min_messages TO warning",
    "SET synchronous_commit = off",
    "GRANT USAGE ON SCHEMA side TO PUBLIC",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Integer,
    Numeric,
    Float,
    Boolean,
    Text,
    Time,
}

impl Kind {
    pub const WEIGHTED: [Self; 10] = {
        use Kind::*;
        [Integer, Integer, Integer, Integer, Numeric, Float, Text, Text, Boolean, Time]
    };

    pub fn types(self) -> &'static [&'static str] {
        match self {
            Self::Integer => &["smallint", "int", "integer", "bigint", "int8"],
            Self::Numeric => &["numeric", "numeric(8, 2)", "decimal(10, 3)", "numeric(6)"],
            Self::Float => &["real", "float4", "double precision", "float8", "float"],
            Self::Boolean => &["boolean", "bool"],
            Self::Text => &["text", "varchar", "varchar(12)", "char(14)"],
            Self::Time => &["timestamp", "timestamptz", "timestamp with time zone"],
        }
    }
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    pub not_null: bool,
    /// Whether an insert may leave it out.
    pub optional: bool,
    definition: String,
}

impl Column {
    fn generate(dice: &Dice, name: String) -> Self {
        let kind = dice.pick(&Kind::WEIGHTED);
        let (not_null, has_default) = (dice.one_in(4), dice.one_in(3));
        let mut definition = dice.pick(kind.types()).to_owned();
        if not_null {
            definition += " NOT NULL";
        }
        if has_default {
            definition += &format!(" DEFAULT {}", literal(dice, kind));
        }
        Self { name, kind, not_null, optional: has_default || !not_null, definition }
    }
}

/// What a table's first column, `id`, is.
#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    Primary,
    Serial,
    UniqueIndex,
    Index,
    Plain,
}

impl Key {
    pub fn is_unique(self) -> bool {
        !matches!(self, Self::Index | Self::Plain)
    }
}

pub struct Table {
    pub name: String,
    pub key: Key,
    pub columns: Vec<Column>,
    /// The names of the columns that have an index.
    pub indexed: Vec<String>,
    /// A statement that loads rows whose `id` is 41 to 45, or the next of its serial.
    pub copy: String,
    partitioning: &'static str,
    partition_bounds: Vec<String>,
}

impl Table {
    fn generate(dice: &Dice, name: String, files: &Desk) -> Self {
        let key = dice.pick(&[Key::Primary, Key::Serial, Key::UniqueIndex, Key::Index, Key::Plain]);
        let definition = match key {
            Key::Serial => dice.pick(&["smallserial", "serial", "bigserial"]),
            _ => dice.pick(Kind::Integer.types()),
        };
        let not_null = key.is_unique();
        let (kind, definition) = (Kind::Integer, definition.into());
        let id = Column { name: "id".into(), kind, not_null, optional: !not_null, definition };
        let mut columns = vec![id];
        columns.extend((1..=dice.roll(1..=5)).map(|n| Column::generate(dice, format!("c{n}"))));

        let has_index = |column: &&Column| match column.name.as_str() {
            "id" => key != Key::Plain,
            _ => column.kind == Kind::Integer && dice.one_in(3),
        };
        let indexed = columns.iter().filter(has_index).map(|column| column.name.clone()).collect();

        let (partitioning, partition_bounds) = match dice.roll(0..=3) {
            // No range takes a null.
            0 if not_null => {
                let edges = ["MINVALUE", "-5", "12", "150", "MAXVALUE"].windows(2);
                let bounds = edges.map(|edge| format!("FROM ({}) TO ({})", edge[0], edge[1]));
                (" PARTITION BY RANGE (id)", bounds.collect())
            }
            1 => {
                let count = dice.roll(1..=4);
                let bounds = (0..count).map(|n| format!("WITH (MODULUS {count}, REMAINDER {n})"));
                (" PARTITION BY HASH (id)", bounds.collect())
            }
            _ => ("", Vec::new()),
        };
        let copy = copy(dice, &name, &columns[usize::from(key == Key::Serial)..], files);
        Self { name, key, columns, indexed, copy, partitioning, partition_bounds }
    }

    /// The columns that an insert names. `id` is the first, unless it is a serial.
    pub fn targets(&self, dice: &Dice) -> Vec<&Column> {
        let wanted = |column: &&Column| match column.name.as_str() {
            "id" => self.key != Key::Serial,
            "c1" => true,
            _ => !column.optional || !dice.one_in(3),
        };
        self.columns.iter().filter(wanted).collect()
    }

    /// The columns, with `alias` before each name.
    pub fn columns_as(&self, alias: &str) -> Vec<Column> {
        let qualified =
            |column: &Column| Column { name: format!("{alias}.{}", column.name), ..column.clone() };
        self.columns.iter().map(qualified).collect()
    }

    /// An insert of `count` rows, whose keys follow `base`.
    pub fn insert_series(&self, scope: Scope, base: &str, count: i32) -> String {
        self.insert_series_into(self.targets(scope.dice), scope, base, count)
    }

    fn insert_series_into(
        &self,
        targets: Vec<&Column>,
        scope: Scope,
        base: &str,
        count: i32,
    ) -> String {
        let integers = [scope.integers, &["g"]].concat();
        let scope = Scope { integers: &integers, ..scope };
        let values = list(targets.iter().map(|column| match column.name.as_str() {
            "id" if self.key.is_unique() => format!("{base} + g"),
            _ => scope.value_for(column),
        }));
        format!(
            "INSERT INTO {} ({}) SELECT {values} FROM generate_series(1, {count}) {}",
            self.name,
            names(targets),
            scope.dice.pick(&["g", "AS g", "AS s(g)"]),
        )
    }

    fn create(&self, dice: &Dice) -> Vec<String> {
        let Self { name, partitioning, .. } = self;
        let stem = name.replace('.', "_");
        let (mut parts, mut targets) = (Vec::new(), self.targets(dice));
        // What `ALTER TABLE` does once the table has rows.
        let mut alterations = Vec::new();
        for (place, column) in self.columns.iter().enumerate() {
            let mut part = format!("{} {}", column.name, column.definition);
            if place > 1 && column.optional && dice.one_in(4) {
                alterations.push(format!("ADD {}{part}", dice.maybe("COLUMN ")));
                targets.retain(|target| target.name != column.name);
                continue;
            }
            if part.contains(" NOT NULL") && dice.one_in(3) {
                part = part.replace(" NOT NULL", "");
                let keyword = dice.maybe("COLUMN ");
                alterations.push(format!("ALTER {keyword}{} SET NOT NULL", column.name));
            }
            parts.push(part);
        }
        if partitioning.is_empty() && dice.one_in(3) {
            alterations
                .push(format!("SET (fillfactor = 60{})", dice.maybe(", autovacuum_enabled = off")));
        }
        parts.push("added timestamptz DEFAULT now()".into());
        let has_primary_key = matches!(self.key, Key::Primary | Key::Serial);
        if has_primary_key && dice.one_in(2) {
            parts[0] += " PRIMARY KEY";
        } else if has_primary_key && dice.one_in(2) {
            parts.push("PRIMARY KEY (id)".into());
        } else if has_primary_key {
            let constraint = format!("CONSTRAINT {stem}_key ");
            alterations.push(format!("ADD {}PRIMARY KEY (id)", dice.maybe(&constraint)));
        }
        let unlogged = if partitioning.is_empty() { dice.maybe("UNLOGGED ") } else { "" };
        let guard = dice.maybe("IF NOT EXISTS ");
        let mut statements = vec![
            format!("DROP TABLE IF EXISTS {name}"),
            format!("CREATE {unlogged}TABLE {guard}{name} ({}){partitioning}", list(parts)),
        ];
        for (n, bound) in self.partition_bounds.iter().enumerate() {
            statements
                .push(format!("CREATE TABLE {name}_{n} PARTITION OF {name} FOR VALUES {bound}"));
        }

        let scope = Scope { dice, columns: &[], qualifier: "", integers: &[] };
        let mut steps = vec![self.insert_series_into(targets, scope, "0", dice.roll(0..=40))];
        let is_altered = !alterations.is_empty();
        if is_altered {
            let next = format!(";\nALTER TABLE {name} ");
            steps[0] += &format!("{next}{}", alterations.join(dice.pick(&[", ", &next])));
        }
        if dice.one_in(4) {
            steps.extend([format!("TRUNCATE {name}"), self.insert_series(scope, "0", 30)]);
        }
        steps.push(self.copy.clone());
        steps.push(format!("{} {name}", dice.pick(&TIDYING)));
        steps.push(match dice.roll(0..=5) {
            0 => format!(
                "GRANT {} ON {}{name} TO PUBLIC",
                dice.pick(&["ALL", "SELECT, UPDATE"]),
                dice.maybe("TABLE ")
            ),
            1 => format!("COMMENT ON TABLE {name} IS 'it''s; a table'"),
            2 => format!("COMMENT ON COLUMN {name}.c1 IS NULL"),
            _ => dice.pick(&HOUSEKEEPING).into(),
        });
        for column in self.indexed.iter().skip(has_primary_key.into()) {
            let unique = if column == "id" && self.key.is_unique() { "UNIQUE " } else { "" };
            let index = match !unique.is_empty() && dice.one_in(2) {
                true => format!("ALTER TABLE {name} ADD UNIQUE (id)"),
                false => format!("CREATE {unique}INDEX {stem}_by_{column} ON {name} ({column})"),
            };
            steps.insert(dice.roll(is_altered.into()..=2) as usize, index);
        }
        statements.extend(steps);
        statements
    }
}

pub fn names<'a>(columns: impl IntoIterator<Item = &'a Column>) -> String {
    list(columns.into_iter().map(|column| column.name.clone()))
}

/// Writes a file of rows, and returns the statement that loads it.
fn copy(dice: &Dice, table: &str, columns: &[Column], files: &Desk) -> String {
    let options = dice.pick(&["", " (FORMAT text)", " CSV", " WITH (FORMAT csv, HEADER true)"]);
    let is_csv = options.to_lowercase().contains("csv");
    let field = |column: &Column, id: i32| match plain_value(dice, column.kind) {
        _ if column.name == "id" => id.to_string(),
        _ if !column.not_null && dice.one_in(5) => if is_csv { "" } else { r"\N" }.into(),
        value if is_csv && (value.is_empty() || value.contains(',') || dice.one_in(3)) => {
            format!("\"{}\"", value.replace('"', "\"\""))
        }
        value if is_csv => value,
        value => value.replace(';', r"\t\\"),
    };
    let ending = dice.pick(&["\n", "\r\n"]);
    let mut text = if options.contains("HEADER") { names(columns) + ending } else { String::new() };
    for id in 41..=45 {
        let fields: Vec<_> = columns.iter().map(|column| field(column, id)).collect();
        text += &(fields.join(if is_csv { "," } else { "\t" }) + ending);
    }
    files.write(table, text);
    let path = files.path().join(table);
    format!("COPY {table} ({}) FROM '{}'{options}", names(columns), path.display())
}

/// The random tables and the family. Beside them are `seen` and `copies`, in which a script records
/// what it reads, and `made`, which `CREATE TABLE AS` fills from a random table.
pub struct Schema {
    pub tables: Vec<Table>,
    pub family: Family,
}

impl Schema {
    pub fn generate(dice: &Dice, files: &Desk) -> Self {
        // A table in the schema `side` may have the name of a table in `public`.
        let name = |n| if dice.one_in(4) { format!("side.t{}", n - 1) } else { format!("t{n}") };
        let tables = (1..=dice.roll(1..=3)).map(|n| Table::generate(dice, name(n), files));
        Self { tables: tables.collect(), family: Family::generate(dice) }
    }

    pub fn setup(&self, dice: &Dice) -> String {
        let mut statements = vec![
            format!("CREATE SCHEMA {}side", dice.maybe("IF NOT EXISTS ")),
            "CREATE TABLE seen (step serial, line int, value bigint)".into(),
            "CREATE TABLE copies AS SELECT generate_series(1, 2) AS whole, 0.5 AS exact".into(),
        ];
        statements.extend(self.tables.iter().flat_map(|table| table.create(dice)));
        statements.extend(self.family.setup(dice));
        let source = dice.among(&self.tables);
        let scope = Scope { dice, columns: &source.columns, qualifier: "", integers: &[] };
        let (unlogged, kind) = (dice.maybe("UNLOGGED "), dice.pick(&Kind::WEIGHTED));
        // A column of type `character` with no length is not supported.
        let cast = if matches!(kind, Kind::Text) { "::text" } else { "" };
        statements.push(format!(
            "CREATE {unlogged}TABLE made AS SELECT {}, ({}){cast} AS computed FROM {} WHERE {}{}",
            names(&source.columns),
            scope.of_kind(kind, 2),
            source.name,
            scope.bound("id"),
            dice.pick(&["", "", " WITH DATA", " WITH NO DATA"]),
        ));
        statements.into_iter().map(|statement| statement + ";\n").collect()
    }

    pub fn dump(&self) -> String {
        let mut text = family::DUMP.to_owned();
        for name in ["seen", "copies", "made"] {
            text += &format!("SELECT '{name}', * FROM {name};\n");
        }
        for Table { name, columns, partition_bounds, .. } in &self.tables {
            // A null and an empty text print alike.
            let values =
                list(columns.iter().map(|column| format!("{0}, {0} IS NULL", column.name)));
            text += &format!("SELECT '{name}', {values}, added IS NULL FROM {name};\n");
            for n in 0..partition_bounds.len() {
                text += &format!("SELECT '{name}_{n}', id FROM {name}_{n};\n");
            }
        }
        text
    }
}
