//! Random expressions that cannot fail.
//!
//! Every number stays below 10,000 in size, so that a sum of three fits a `smallint`.

use super::dice::{Dice, list};
use super::schema::{Column, Kind};

/// Integer variables, which a script sets before anything else.
pub const VARIABLES: [&str; 3] = ["a", "b", "c"];
const COMPARISONS: [&str; 7] = ["=", "<>", "!=", "<", "<=", ">", ">="];
const TEXTS: [&str; 9] = ["", "a", "a  ", "B", "it's", "x;y", "-- z", "naïve", "one, \"two\""];
const TIMES: [&str; 5] = [
    "1969-12-31 23:59:59.5",
    "2000-02-29",
    "2016-04-08 12:30:00",
    "2016-04-08 12:30:00.000123",
    "2016-04-08T14:30:00+02",
];

/// A value of this kind, as a file or a quoted literal holds it.
pub fn plain_value(dice: &Dice, kind: Kind) -> String {
    match kind {
        Kind::Integer => dice.roll(-20..=60).to_string(),
        Kind::Numeric => {
            format!("{}{}", dice.roll(-20..=60), dice.pick(&["", ".5", ".10", ".125"]))
        }
        Kind::Float => format!("{}{}", dice.roll(-20..=60), dice.pick(&["", ".25", ".1", "e-1"])),
        Kind::Boolean => dice.pick(&["t", "f", "true", "no", "1", "OFF"]).into(),
        Kind::Text => dice.pick(&TEXTS).into(),
        Kind::Time => dice.pick(&TIMES).into(),
    }
}

pub fn literal(dice: &Dice, kind: Kind) -> String {
    match kind {
        Kind::Integer | Kind::Numeric | Kind::Float => plain_value(dice, kind),
        Kind::Boolean => dice.pick(&["true", "FALSE"]).into(),
        Kind::Text | Kind::Time => format!("'{}'", plain_value(dice, kind).replace('\'', "''")),
    }
}

/// What an expression may refer to.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub dice: &'a Dice,
    pub columns: &'a [Column],
    /// Such as `x.`
    pub qualifier: &'a str,
    /// Further integers, such as `:a` or a series.
    pub integers: &'a [&'a str],
}

impl Scope<'_> {
    /// A value that `column` accepts.
    pub fn value_for(&self, column: &Column) -> String {
        let mut value = self.of_kind(column.kind, 2);
        if column.not_null {
            let otherwise = literal(self.dice, column.kind);
            value = format!("CASE WHEN ({value}) IS NULL THEN {otherwise} ELSE {value} END");
        }
        match column.kind {
            // Only an explicit cast may cut a text short.
            Kind::Text => format!("({value})::varchar(12)"),
            // Repeated updates would otherwise add digits without end.
            Kind::Numeric => format!("({value})::numeric(9, {})", self.dice.roll(0..=4)),
            _ => value,
        }
    }

    pub fn of_kind(&self, kind: Kind, depth: i32) -> String {
        match kind {
            _ if depth == 0 || self.dice.one_in(4) => self.leaf(kind),
            _ if self.dice.one_in(8) => self.case(kind, depth - 1),
            Kind::Integer => self.integer(depth - 1),
            Kind::Numeric => self.numeric(depth - 1),
            Kind::Float => self.float(depth - 1),
            Kind::Boolean => self.boolean(depth - 1),
            Kind::Text => self.text(depth - 1),
            Kind::Time => {
                let target = self.dice.pick(&["timestamp", "timestamptz"]);
                format!("CAST({} AS {target})", self.leaf(kind))
            }
        }
    }

    /// An aggregate with an integer result, which the order of the rows cannot change.
    pub fn aggregate(&self) -> String {
        let dice = self.dice;
        let (function, extreme) = (dice.pick(&["sum", "min", "max"]), dice.pick(&["min", "max"]));
        match dice.roll(0..=7) {
            0 => "count(*)".into(),
            1 => format!("count({})", self.leaf(dice.pick(&Kind::WEIGHTED))),
            2 => format!("({function}({}) * 100)::bigint", self.of_kind(Kind::Numeric, 1)),
            3 => format!("({extreme}({}) * 100)::bigint", self.of_kind(Kind::Float, 1)),
            4 => format!("(sum(({})::int::float8 / 4) * 4)::bigint", self.leaf(Kind::Float)),
            _ => format!("{function}({})", self.of_kind(Kind::Integer, 1)),
        }
    }

    /// A condition that an index on `column` can serve.
    pub fn bound(&self, column: &str) -> String {
        let dice = self.dice;
        let column = format!("{}{column}", self.qualifier);
        let value = || Scope { columns: &[], ..*self }.of_kind(Kind::Integer, dice.roll(0..=1));
        let comparison = dice.pick(&COMPARISONS);
        match dice.roll(0..=7) {
            0 | 1 => format!("{column} = {}", value()),
            2 => format!("{column} {comparison} {}", value()),
            3 => format!("{} {comparison} {column}", value()),
            4 => format!("{column} BETWEEN {} AND {}", value(), value()),
            5 => format!("{column} IN ({})", list((0..dice.roll(1..=4)).map(|_| value()))),
            6 => format!("{column} > {} AND {column} <= {}", value(), value()),
            _ => format!("({column} = {} OR {column} IS NULL)", value()),
        }
    }

    fn leaf(&self, kind: Kind) -> String {
        let dice = self.dice;
        let columns: Vec<_> = self.columns.iter().filter(|column| column.kind == kind).collect();
        match kind {
            _ if !columns.is_empty() && !dice.one_in(3) => {
                format!("{}{}", dice.maybe(self.qualifier), dice.pick(&columns).name)
            }
            _ if dice.one_in(15) => format!("NULL::{}", dice.pick(kind.types())),
            Kind::Integer if !self.integers.is_empty() && !dice.one_in(3) => {
                dice.pick(self.integers).into()
            }
            Kind::Time | Kind::Numeric | Kind::Float => {
                format!("({})::{}", literal(dice, kind), dice.pick(kind.types()))
            }
            _ => literal(dice, kind),
        }
    }

    fn case(&self, kind: Kind, depth: i32) -> String {
        let (subject, test) = match self.dice.one_in(3) {
            true => (format!("{} % 3 ", self.leaf(Kind::Integer)), Kind::Integer),
            false => (String::new(), Kind::Boolean),
        };
        let arm = |number: i32| {
            let test = match test {
                Kind::Integer => number.to_string(),
                _ => self.of_kind(test, depth + 1),
            };
            format!("WHEN {test} THEN {} ", self.of_kind(kind, depth))
        };
        let arms: String = (0..self.dice.roll(1..=2)).map(arm).collect();
        let otherwise = format!("ELSE {} ", self.of_kind(kind, depth));
        format!("CASE {subject}{arms}{}END", self.dice.maybe(&otherwise))
    }

    fn integer(&self, depth: i32) -> String {
        let dice = self.dice;
        let [a, b] = [(); 2].map(|()| self.of_kind(Kind::Integer, depth));
        match dice.roll(0..=10) {
            0 | 1 => format!("(({a} + {b}) % 1000)"),
            2 => format!("(({a} - {b} * 2) % 100)"),
            3 => format!("(({a})::bigint * {b} * 100000 % 997)"),
            4 => format!("({a} {} {})", dice.pick(&["/", "%"]), dice.pick(&[-3, 2, 7])),
            5 => format!("CASE WHEN {b} = 0 THEN 0 ELSE {a} / {b} END"),
            6 => format!("(-({a}))"),
            7 => format!(
                "CAST(({a}){} AS {})",
                dice.maybe("::text"),
                dice.pick(Kind::Integer.types())
            ),
            // Halves round away from zero as decimals, and to even as doubles.
            8 => format!("(({a}){} * 0.5)::int", dice.maybe("::float8")),
            9 => {
                format!("({})::int", self.of_kind(dice.pick(&[Kind::Numeric, Kind::Float]), depth))
            }
            _ => format!("({})::int", self.of_kind(Kind::Boolean, depth)),
        }
    }

    fn numeric(&self, depth: i32) -> String {
        let dice = self.dice;
        let a = self.of_kind(Kind::Numeric, depth);
        let b = self.of_kind(dice.pick(&[Kind::Numeric, Kind::Integer]), depth);
        match dice.roll(0..=4) {
            0 | 1 => format!("(({a} {} {b}) % 1000)", dice.pick(&["+", "-"])),
            2 => format!("({a} * {b} % 100)::numeric(9, 4)"),
            3 => format!("({a} / {})::numeric(9, 3)", dice.pick(&["3", "-1.5", "8"])),
            _ => format!("(-({b})::numeric)"),
        }
    }

    fn float(&self, depth: i32) -> String {
        let dice = self.dice;
        let a = self.of_kind(Kind::Float, depth);
        let b = self.of_kind(dice.pick(&[Kind::Float, Kind::Numeric, Kind::Integer]), depth);
        match dice.roll(0..=3) {
            0 | 1 => format!("(({a} {} {b}) / 3 + 1)", dice.pick(&["+", "-"])),
            2 => format!("({a} * 0.5 - 1)"),
            _ => format!("({b})::{}", dice.pick(Kind::Float.types())),
        }
    }

    fn boolean(&self, depth: i32) -> String {
        let dice = self.dice;
        let kind = dice.pick(&Kind::WEIGHTED);
        let operand = || self.of_kind(kind, depth);
        let truth = || self.of_kind(Kind::Boolean, depth);
        let not = dice.maybe("NOT ");
        match dice.roll(0..=9) {
            0..=2 => format!("({} {} {})", operand(), dice.pick(&COMPARISONS), operand()),
            3 => format!("({} {not}BETWEEN {} AND {})", operand(), operand(), operand()),
            4 => format!("({} {not}IN ({}, {}))", operand(), operand(), operand()),
            5 => format!("({} IS {not}NULL)", operand()),
            6 => format!("({not}{} {} {})", truth(), dice.pick(&["AND", "OR"]), truth()),
            7 => format!("({} OR {not}{} AND {})", truth(), truth(), truth()),
            8 => format!("(NOT {})", truth()),
            _ => dice
                .pick(&["(random() < 1)", "(now() = CURRENT_TIMESTAMP)", "(txid_current() < 1)"])
                .into(),
        }
    }

    fn text(&self, depth: i32) -> String {
        let dice = self.dice;
        let text = self.of_kind(Kind::Text, depth);
        let other = self.of_kind(dice.pick(&Kind::WEIGHTED), depth);
        match dice.roll(0..=5) {
            0 | 1 => format!("({text} || {other})"),
            2 => format!("repeat({text}, {})", dice.roll(-1..=3)),
            3 => format!("md5({text})"),
            4 => format!("({text})::{}", dice.pick(&["char(3)", "varchar(2)", "text"])),
            _ => format!("({other})::text"),
        }
    }
}

/// The right side of a `\set`, in pgbench's own language.
pub fn meta_integer(dice: &Dice, depth: i32) -> String {
    if depth == 0 {
        return match dice.roll(0..=7) {
            0 => "random_gaussian(-10, 50, 2.5)".into(),
            1 => "random_exponential(1, 60, 3.0)".into(),
            2 => "random_zipfian(1, 40, 1.2)".into(),
            3 => dice.pick(&[":scale", ":client_id", "(:default_seed % 50)", "7"]).into(),
            _ => format!("random({}, 40)", dice.roll(-20..=1)),
        };
    }
    let [a, b] = [(); 2].map(|()| meta_integer(dice, dice.roll(0..=depth - 1)));
    match dice.roll(0..=8) {
        0 | 1 => format!("(({a} {} {b}) % 100)", dice.pick(&["+", "-", "*", "&", "|", "#"])),
        2 => format!("(({a} + {b} * 3 {} 2) % 100)", dice.pick(&["/", "%", "<<", ">>"])),
        3 => format!("{}({a}, {b})", dice.pick(&["least", "greatest"])),
        4 => format!("mod({}({a}), 60)", dice.pick(&["hash", "hash_fnv1a", "hash_murmur2"])),
        5 => format!("permute({a}, 50{})", dice.maybe(", 3")),
        6 => format!("int(sqrt(abs({a})) * pi() - double({b}) / 4)"),
        7 => format!("int(ln(abs({a}) + 1) + exp(1) + pow({b} % 5, 2))"),
        _ => format!("CASE WHEN {} THEN {a} ELSE ~ {b} END", meta_condition(dice)),
    }
}

pub fn meta_condition(dice: &Dice) -> String {
    let comparison =
        || format!("{} {} {}", meta_integer(dice, 0), dice.pick(&COMPARISONS), dice.roll(0..=30));
    match dice.roll(0..=3) {
        // The second draw is made only if the first leaves the answer open.
        0 => format!("{} {} {}", comparison(), dice.pick(&["and", "OR"]), comparison()),
        1 => format!("({}) IS {}TRUE", comparison(), dice.maybe("NOT ")),
        _ => format!("{}{}", dice.maybe("not "), comparison()),
    }
}
