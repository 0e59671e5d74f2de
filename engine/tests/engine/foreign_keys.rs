//! Clients add and change children while others delete, re-key and restore their parents. No
//! snapshot may ever see an orphan.

use std::cell::Cell;
use std::ops::ControlFlow;

use latchlab_engine::{
    Action, ColumnType, Connection, Cpu, Database, ErrorKind, ForeignKey, Isolation, Partitioning,
    Preset, ReferentialAction, Result, RowBatch, Rows, Settings, Table, TableSpec,
};
use latchlab_sim::seeded::seeds;

use crate::support::{interleave, small_database};

const CLIENTS: usize = 4;
const KEYS: u64 = 4;

fn family(settings: &Settings, on_delete: ReferentialAction, shape: u64) -> Database {
    let mut db = small_database(settings, CLIENTS);
    let spec = |name| TableSpec::new(name).column("key", ColumnType::Int);
    let (mut parents, mut children) = (spec("parents").primary_key("key"), spec("children"));
    if shape & 1 != 0 {
        children = children.index("by_key", "key", false);
    }
    if shape & 2 != 0 {
        parents = parents.partition_by("key", Partitioning::Range(vec![2]));
        children = children.partition_by("key", Partitioning::Hash(2));
    }
    db.admin().create_table(&parents).unwrap();
    db.admin().create_table(&children).unwrap();
    let mut key = ForeignKey::new("children", "key", "parents");
    key.on_delete = on_delete;
    db.admin().add_foreign_key(key).unwrap();
    db
}

fn insert<C: Cpu>(client: &mut Connection<'_, C>, table: &Table, key: i64) -> Result<()> {
    let mut row = table.row();
    row.set_int(table.column("key")?, key)?;
    client.statement(|statement| statement.insert(table, &row))
}

fn copy<C: Cpu>(client: &mut Connection<'_, C>, table: &Table, key: i64) -> Result<()> {
    let (mut row, mut batch) = (table.row(), RowBatch::default());
    row.set_int(table.column("key")?, key)?;
    batch.push(&row);
    client.statement(|statement| statement.copy(table, &batch))
}

/// Gives the rows with `key` the key `new`, or deletes them.
fn change<C: Cpu>(
    client: &mut Connection<'_, C>,
    table: &Table,
    key: i64,
    new: Option<i64>,
) -> Result<()> {
    let (column, action) = (table.column("key")?, new.map_or(Action::Delete, |_| Action::Update));
    client.statement(|statement| {
        let changed = statement.modify(table, Rows::All, action, &mut table.row(), |row| {
            let has_key = row.int(column) == Some(key);
            row.set_int(column, new.unwrap_or(key)).map(|()| has_key)
        });
        changed.map(drop)
    })
}

/// The keys of the parents and of the children, under one snapshot.
fn keys<C: Cpu>(client: &mut Connection<'_, C>, db: &Database) -> Result<[Vec<i64>; 2]> {
    client.statement(|statement| {
        let mut keys = [Vec::new(), Vec::new()];
        for (table, keys) in db.tables().iter().zip(&mut keys) {
            let column = table.column("key")?;
            statement.scan(table, &mut table.row(), |row| {
                keys.extend(row.int(column));
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(keys)
    })
}

#[test]
fn no_race_of_children_and_parents_leaves_an_orphan() {
    use ReferentialAction::{Cascade, NoAction, Restrict};
    let (violations, children_seen) = (Cell::new(0), Cell::new(0));
    for seed in seeds(60) {
        let preset = &Preset::all()[seed as usize / 2 % Preset::all().len()];
        let action = [Cascade, NoAction, Restrict][seed as usize % 3];
        let db = family(&preset.settings(), action, seed);
        let [parents, children] = db.tables() else { panic!("two tables were created") };
        interleave(&db, seed, CLIENTS, |_, client| {
            for _ in 0..30 {
                let level = [Isolation::ReadCommitted, Isolation::RepeatableRead];
                client.begin(level[client.cpu().random_below(2) as usize]).unwrap();
                let done = (0..2).try_for_each(|_| {
                    let [key, new] = [(); 2].map(|()| client.cpu().random_below(KEYS) as i64);
                    match client.cpu().random_below(9) {
                        0 | 1 => insert(client, parents, key),
                        2 => insert(client, children, key),
                        3 => copy(client, children, key),
                        4 | 5 => change(client, parents, key, None),
                        6 => change(client, parents, key, Some(new)),
                        7 => change(client, children, key, Some(new)),
                        _ => change(client, children, key, None),
                    }
                });
                if let Err(error) = done.and_then(|()| client.commit()) {
                    use ErrorKind::{Constraint, Deadlock, Serialization};
                    assert!(
                        [Constraint, Deadlock, Serialization].contains(&error.kind()),
                        "{error}"
                    );
                    let names_key = error.to_string().contains("children_key_fkey");
                    violations.update(|count| count + u32::from(names_key));
                }
                let [parents, children] = keys(client, &db).unwrap();
                assert!(children.iter().all(|key| parents.contains(key)), "seed {seed}");
                children_seen.update(|count| count + children.len());
            }
        });
        db.connect().unwrap().verify(children).unwrap();
    }
    assert!(violations.get() > 0 && children_seen.get() > 0);
}

#[test]
fn repeatable_read_cannot_delete_the_parent_of_a_child_that_it_does_not_see() -> Result<()> {
    for (action, kind) in [
        (ReferentialAction::Cascade, ErrorKind::Serialization),
        (ReferentialAction::NoAction, ErrorKind::Constraint),
    ] {
        let db = family(&Settings::default(), action, 1);
        let (parents, children) = (db.table("parents")?, db.table("children")?);
        let (mut deleter, mut other) = (db.connect()?, db.connect()?);
        insert(&mut other, parents, 1)?;
        deleter.begin(Isolation::RepeatableRead)?;
        assert_eq!(keys(&mut deleter, &db)?, [vec![1], vec![]]);
        insert(&mut other, children, 1)?;
        assert_eq!(change(&mut deleter, parents, 1, None).unwrap_err().kind(), kind);
        assert_eq!(keys(&mut other, &db)?, [[1], [1]]);
    }
    Ok(())
}
