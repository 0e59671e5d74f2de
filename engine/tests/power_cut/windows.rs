//! Moments too short for a random cut to find, each tried at every operation.

use std::rc::Rc;
use std::time::Duration;

use latchlab_engine::{Capacity, ColumnType, Cpu, Database, Result, Settings, TableSpec};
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
        let mut settings = Settings::default();
        settings.set("shared_buffers", "256kB")?;
        let open = |cpu| Database::open_on(cpu, self.folder.path(), &settings, &Capacity::new(2));
        self.disk.alone(self.seed, open)
    }

    fn create_table(&self, db: &mut Database) -> Result<()> {
        let spec = TableSpec::new("t").column("key", ColumnType::Int).primary_key("key");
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
