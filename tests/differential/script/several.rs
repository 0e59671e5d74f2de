//! Statements that read several tables or series: joins, subqueries and `INSERT ... SELECT`.

use super::{ROW_LOCKS, Writer};
use crate::differential::dice::list;
use crate::differential::expression::Scope;
use crate::differential::schema::{Column, Kind, Table, names};

impl<'a> Writer<'a> {
    /// Records an aggregate over a join of two to four tables, or copies the join's rows.
    pub(super) fn join(&mut self) {
        let dice = self.dice;
        let first = dice.among(&self.schema.tables);
        let mut columns = first.columns_as("j0");
        let (mut from, mut left) = (format!(" FROM {} j0", first.name), first.columns_as("j0"));
        let start = Scope { qualifier: "j0.", ..self.scope() };
        let mut conditions = vec![start.bound("id")];
        // `USING` needs a left side with only one `id`.
        let (mut has_one_id, mut is_all_using) = (true, true);
        for number in 1..=dice.pick(&[1, 1, 2, 3]) {
            let table = dice.among(&self.schema.tables);
            let (name, alias) = (&table.name, format!("j{number}"));
            let right = table.columns_as(&alias);
            let integer = |columns: &[Column]| {
                let integers = columns.iter().filter(|column| column.kind == Kind::Integer);
                dice.pick(&integers.collect::<Vec<_>>()).name.clone()
            };
            // Only a first join may match many rows with many, so that the result stays small.
            let key = if number == 1 { integer(&right) } else { format!("{alias}.id") };
            let equality = match dice.roll(0..=2) {
                0 => format!("{} = {key}", integer(&left)),
                _ => format!("{key} = {}{}", integer(&left), dice.maybe(" + 1")),
            };
            let join = dice.pick(&["JOIN", "INNER JOIN", "LEFT JOIN", "LEFT OUTER JOIN"]);
            let is_using = has_one_id && dice.one_in(3);
            if is_using {
                from += &format!(" {join} {name} {alias} USING (id)");
            } else if dice.one_in(4) {
                from += &format!(", {name} {alias}");
                conditions.push(equality);
                has_one_id = true;
            } else {
                left.extend(table.columns_as(&alias));
                let more = Scope { columns: &left, ..self.scope() }.of_kind(Kind::Boolean, 1);
                let more = format!(" AND {more}");
                from += &format!(" {join} {name} {alias} ON {equality}{}", dice.maybe(&more));
                has_one_id = false;
            }
            is_all_using &= is_using;
            columns.extend(table.columns_as(&alias));
            left = right;
        }
        let integers: &[&str] = if is_all_using { &["id", ":a"] } else { &[":a", ":b"] };
        let scope = Scope { columns: &columns, integers, ..self.scope() };
        if dice.one_in(3) {
            conditions.push(scope.of_kind(Kind::Boolean, 1));
        }
        from += &format!(" WHERE {}", conditions.join(" AND "));
        if dice.one_in(4) {
            self.copy_rows(scope, &format!("{from} AND j0.id % 4 = 0"));
        } else {
            self.observe("SELECT", &scope.aggregate(), &from);
        }
    }

    /// Adds a row to `copies` for each row of `from`. That table has no key, so order cannot matter.
    fn copy_rows(&mut self, scope: Scope, from: &str) {
        let values = [Kind::Integer, Kind::Numeric].map(|kind| scope.of_kind(kind, 1));
        self.line(format!("INSERT INTO copies (whole, exact) SELECT {}{from};", list(values)));
    }

    /// A query of one integer column with at most `limit` rows. It returns only the column that it
    /// sorts by, so that ties do not matter.
    fn subquery(&self, table: &'a Table, limit: i32) -> String {
        let dice = self.dice;
        let (name, scope) = self.open(table);
        let from = format!("FROM {name}{}", self.filter(table, scope));
        if table.indexed.is_empty() || dice.one_in(4) {
            let all = if limit > 1 { "id" } else { "max(id)" };
            return format!("(SELECT {} {from})", dice.pick(&[all, "min(id)"]));
        }
        let (column, direction) = (dice.among(&table.indexed), dice.maybe(" DESC"));
        let lock =
            format!("{}{}", dice.pick(&ROW_LOCKS), dice.pick(&[" SKIP LOCKED", " NOWAIT", ""]));
        let lock = dice.maybe(&lock);
        format!("(SELECT {column} {from} ORDER BY {column}{direction} LIMIT {limit}{lock})")
    }

    /// Reads, updates or deletes the rows that a subquery picks, often from the same table.
    pub(super) fn with_subquery(&mut self, table: &'a Table) {
        let dice = self.dice;
        let inner = dice.pick(&[table, dice.among(&self.schema.tables)]);
        let (name, scope) = self.open(table);
        let test = match dice.one_in(2) {
            true => format!("id = {}", self.subquery(inner, 1)),
            false => format!("id IN {}", self.subquery(inner, dice.roll(1..=4))),
        };
        match dice.roll(0..=5) {
            0 => self.observe("SELECT", &self.subquery(inner, 1), ""),
            1 => self.observe("SELECT", &scope.aggregate(), &format!(" FROM {name} WHERE {test}")),
            2 => {
                let rest = format!(" FROM {name} WHERE id NOT IN {}", self.subquery(inner, 3));
                self.observe("SELECT", "count(*)", &rest);
            }
            3 => self.line(format!("DELETE FROM {name} WHERE {test} AND id % 2 = 0;")),
            _ => {
                let value = scope.value_for(&table.columns[1]);
                self.line(format!("UPDATE {name} SET c1 = {value} WHERE {test};"));
            }
        }
    }

    /// Fills `target`, or else `copies`, from a table that may be `target` itself.
    pub(super) fn insert_select(&mut self, target: &'a Table) {
        let source = self.dice.among(&self.schema.tables);
        let (name, scope) = self.open(source);
        if !source.key.is_unique() {
            return self.copy_rows(scope, &format!(" FROM {name}{}", self.filter(source, scope)));
        }
        let targets = target.targets(self.dice);
        let values = list(targets.iter().map(|column| match column.name.as_str() {
            "id" if target.key.is_unique() => ":fresh + 1".into(),
            _ => scope.value_for(column),
        }));
        // A unique target gets at most one row, so that the order of rows decides no key.
        let rows = if target.key.is_unique() { "= :a" } else { "BETWEEN :a AND :a + 3" };
        self.line("\\set fresh :fresh + 4");
        self.line(format!(
            "INSERT INTO {} ({}) SELECT {values} FROM {name} WHERE id {rows};",
            target.name,
            names(targets)
        ));
    }

    /// Uses `generate_series` in a select list, or several times in `FROM`.
    pub(super) fn series(&mut self) {
        let dice = self.dice;
        let series = || {
            let bounds = ["1, 3", ":a % 3, 2", "4, :b % 4, -2", "1, 0", "0, :c % 5"];
            format!("generate_series({})", dice.pick(&bounds))
        };
        let scope = Scope { integers: &["g", "h", ":a"], ..self.scope() };
        let from = format!(" FROM {} g, {} AS s(h)", series(), series());
        let insert = "INSERT INTO copies (whole, exact) SELECT";
        match dice.roll(0..=4) {
            0 => self.line(format!("{insert} {}, :a;", series())),
            1 => self.line(format!("{insert} {} * 2, {};", series(), series())),
            2 => self.line(format!("{insert} {}, g + h{from};", series())),
            3 => self.copy_rows(scope, &from),
            _ => self.observe("SELECT", &scope.aggregate(), &from),
        }
    }
}
