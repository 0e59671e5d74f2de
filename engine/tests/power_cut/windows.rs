//! Moments too short for a random cut to find, each tried at every operation.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use latchlab_engine::{
    Capacity, ColumnType, Cpu, Database, Isolation, Result, Settings, TableSpec,
};
use latchlab_sim::seeded::{Simulation, seeds};
use tempfile::TempDir;

use crate::disk::{Disk, DiskCpu, Fault};

struct Scene {
    folder: TempDir,
    disk: Rc<Disk>,
    seed: u64,
}

impl Scene {
    fn new(seed: u64) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { disk: Disk::new(folder.path(), seed), folder, seed }
    }

    fn open(&self) -> Result<Database> {
        self.open_with(&[("shared_buffers", "256kB")])
    }

    fn open_with(&self, changes: &[(&str, &str)]) -> Result<Database> {
        let mut settings = Settings::default();
        changes.iter().try_for_each(|(name, value)| settings.set(name, value))?;
        let open = |cpu| Database::open_on(cpu, self.folder.path(), &settings, &Capacity::new(2));
        self.disk.alone(self.seed, open)
    }

    fn create_table(&self, db: &mut Database) -> Result<()> {
        self.create_named(db, "t")
    }

    fn create_named(&self, db: &mut Database, name: &str) -> Result<()> {
        let spec = TableSpec::new(name).column("key", ColumnType::Int).primary_key("key");
        self.disk.alone(self.seed, |cpu| db.admin_on(cpu).create_table(&spec))
    }

    fn insert(&self, db: &Database, key: i64) -> Result<()> {
        let table = db.table("t")?;
        let mut row = table.row();
        row.set_int(table.column("key")?, key)?;
        self.disk.alone(self.seed, |cpu| db.connect_on(cpu)?.statement(|it| it.insert(table, &row)))
    }

    /// The rows of the table, if there is one.
    fn rows_after_power_cut(&self) -> Option<u64> {
        self.disk.cut_power();
        self.disk.restart();
        let db = self.open().unwrap();
        let table = db.table("t").ok()?;
        Some(self.disk.alone(self.seed, |cpu| db.connect_on(cpu)?.verify(table)).unwrap())
    }
}

/// Calls `attempt` with 0, 1, 2 and so on, until it says that so many operations were enough.
fn at_every_operation(default_cuts: u64, attempt: impl Fn(Scene, u64) -> bool) {
    const CUTS_PER_SEED: usize = 16;
    for seed in seeds(default_cuts).step_by(CUTS_PER_SEED) {
        let needed =
            (0..).find(|&operations| attempt(Scene::new(seed << 8 | operations), operations));
        assert!(needed > Some(5), "too little was tried");
    }
}

#[test]
fn the_control_file_never_names_a_file_that_a_cut_can_take() {
    at_every_operation(64, |scene, operations| {
        let mut db = scene.open().unwrap();
        scene.disk.fail_after(operations, Fault::Halt);
        let is_created = scene.create_table(&mut db).is_ok();
        drop(db);
        assert!(scene.rows_after_power_cut().is_some() || !is_created);
        is_created
    });
}

#[test]
fn recovery_builds_on_nothing_that_a_killed_process_left_unsynced() {
    at_every_operation(32, |scene, operations| {
        let mut db = scene.open().unwrap();
        scene.create_table(&mut db).and_then(|()| scene.insert(&db, 1)).unwrap();
        scene.disk.alone(0, |cpu| db.connect_on(cpu)?.checkpoint()).unwrap();
        // The commit's write succeeds, and its sync does not.
        scene.disk.fail_after(1, Fault::Halt);
        scene.insert(&db, 2).unwrap_err();
        drop(db);
        scene.disk.restart();
        scene.disk.fail_after(operations, Fault::Halt);
        let is_recovered = scene.open().is_ok();
        let rows = scene.rows_after_power_cut().unwrap();
        assert!(rows == 2 || rows == 1 && !is_recovered);
        is_recovered
    });
}

#[test]
fn a_truncation_and_a_checkpoint_do_not_overlap() {
    for seed in seeds(30) {
        let scene = Scene::new(seed);
        let mut db = scene.open().unwrap();
        scene.create_table(&mut db).and_then(|()| scene.insert(&db, 1)).unwrap();
        let connect = |cpu: DiskCpu| {
            cpu.sleep(Duration::from_micros(cpu.cpu.random_below(100)));
            db.connect_on(cpu).unwrap()
        };
        let (mut simulation, table) = (Simulation::new(seed), db.table("t").unwrap());
        simulation.spawn(|cpu| connect(scene.disk.under(cpu)).truncate(table).unwrap());
        simulation.spawn(|cpu| connect(scene.disk.under(cpu)).checkpoint().unwrap());
        simulation.run().unwrap();
        drop(db);
        assert_eq!(scene.rows_after_power_cut(), Some(0));
    }
}

/// Two clients insert into tables of their own, and in every other transaction into a shared one.
/// One is slow to commit, so the other often builds on its unflushed records.
#[test]
fn a_commit_that_syncs_alone_lasts_with_all_that_it_depends_on() {
    const OWN: [&str; 2] = ["first", "second"];
    for seed in seeds(48) {
        let (scene, mapped) = (Scene::new(seed), ["on", "off"][seed as usize % 2]);
        let changes =
            [("shared_buffers", "1MB"), ("wal_streams", "independent"), ("wal_mapped", mapped)];
        let mut db = scene.open_with(&changes).unwrap();
        OWN.iter().chain(&["t"]).for_each(|name| scene.create_named(&mut db, name).unwrap());
        scene.disk.fail_after(150 + seed * 7 % 200, Fault::Halt);
        let acknowledged = [Cell::new(0), Cell::new(0)];
        let client = |number: usize, cpu| -> Result<()> {
            let mut connection = db.connect_on(scene.disk.under(cpu))?;
            loop {
                let count = acknowledged[number].get();
                connection.begin(Isolation::ReadCommitted)?;
                for name in ["t", OWN[number]].into_iter().skip(count as usize % 2) {
                    let table = db.table(name)?;
                    let mut row = table.row();
                    row.set_int(table.column("key")?, (2 * count) as i64 + number as i64)?;
                    connection.statement(|statement| statement.insert(table, &row))?;
                }
                let cpu = &connection.cpu().cpu;
                cpu.sleep(Duration::from_micros(cpu.random_below([200, 8000][number])));
                connection.commit()?;
                acknowledged[number].set(count + 1);
            }
        };
        let (mut simulation, client) = (Simulation::new(seed), &client);
        (0..2).for_each(|number| simulation.spawn(move |cpu| drop(client(number, cpu))));
        simulation.run().unwrap();
        assert!(scene.disk.has_failed() && scene.disk.ranges_synced() > 0);
        drop(db);

        let shared = scene.rows_after_power_cut().unwrap();
        let db = scene.open().unwrap();
        let own = OWN.map(|name| db.connect().unwrap().verify(db.table(name).unwrap()).unwrap());
        for (rows, acknowledged) in own.iter().zip(acknowledged.map(Cell::into_inner)) {
            assert!((acknowledged..=acknowledged + 1).contains(rows), "seed {seed}");
        }
        assert_eq!(shared, own.iter().map(|rows| rows.div_ceil(2)).sum::<u64>(), "seed {seed}");
    }
}
