//! One life of a process: it opens the data, loads it if need be, runs and closes, until a fault.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;

use latchlab_engine::{Capacity, Database, Error, Result, Settings};
use latchlab_sim::seeded::Simulation;

use crate::bank::{self, CLIENTS, Promises, Teller};
use crate::disk::{Disk, DiskCpu, Fault};

/// What the process is doing. Opening is creation or recovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Opening,
    Loading,
    Running,
    Checkpointing,
    Truncating,
    Closing,
}

pub struct Life<'a> {
    pub folder: &'a Path,
    pub disk: &'a Rc<Disk>,
    pub promises: &'a Promises,
    pub settings: Settings,
    pub seed: u64,
    /// For each client.
    pub transfers: usize,
    /// Without them, clients have to run the checkpoints.
    pub has_workers: bool,
    /// The fault comes this many operations after the stage first begins.
    pub doom: Cell<Option<(Stage, u64, Fault)>>,
    /// The stages that clients are in.
    pub under_way: RefCell<Vec<Stage>>,
    /// The latest of them, in the order of [`Stage`], when the first error was seen.
    pub failed_in: Cell<Option<Stage>>,
}

impl Life<'_> {
    pub fn run(&self) {
        let open =
            |cpu| Database::open_on(cpu, self.folder, &self.settings, &Capacity::new(CLIENTS));
        let Some(mut db) = self.alone(Stage::Opening, open) else { return };
        if self.alone(Stage::Loading, |cpu| bank::load(&mut db, cpu, self.promises)).is_some() {
            self.serve_clients(&db);
            let has_failed = self.failed_in.get().is_some();
            let close = |cpu| self.promises.flushed_by(|| db.close_on(cpu));
            let closed = self.alone(Stage::Closing, close).is_some();
            assert!(!(has_failed && closed), "closed cleanly after a failure");
        }
    }

    fn during<T>(&self, stage: Stage, work: impl FnOnce() -> Result<T>) -> Option<T> {
        if let Some((_, operations, fault)) = self.doom.get().filter(|doom| doom.0 == stage) {
            self.doom.set(None);
            self.disk.fail_after(operations, fault);
        }
        let note = |error: Error| {
            assert!(self.disk.has_failed(), "{stage:?} failed on a sound disk: {error}");
            self.failed_in
                .set(self.failed_in.get().or(self.under_way.borrow().iter().copied().max()));
        };
        self.under_way.borrow_mut().push(stage);
        let value = work().map_err(note).ok();
        self.under_way.borrow_mut().extract_if(.., |other| *other == stage).next();
        value
    }

    fn alone<T>(&self, stage: Stage, work: impl FnOnce(DiskCpu) -> Result<T>) -> Option<T> {
        self.disk.alone(self.seed, |cpu| self.during(stage, || work(cpu)))
    }

    fn serve_clients(&self, db: &Database) {
        let active = &Cell::new(CLIENTS);
        let mut simulation = Simulation::new(self.seed);
        for worker in db.workers().into_iter().filter(|_| self.has_workers) {
            simulation.spawn(move |cpu| {
                self.during(Stage::Running, || db.connect_on(self.disk.under(cpu))?.serve(worker));
            });
        }
        for number in 0..CLIENTS {
            simulation.spawn(move |cpu| {
                self.client(Teller {
                    db,
                    connection: db.connect_on(self.disk.under(cpu.clone())).unwrap(),
                    number,
                    promises: self.promises,
                    waits_for_disk: self.settings.get("synchronous_commit").unwrap() == "on",
                });
                if active.replace(active.get() - 1) == 1 {
                    db.stop_workers_on(&cpu);
                }
            });
        }
        simulation.run().unwrap();
    }

    /// Goes on for a few transfers after an error, to show that none of them is acknowledged.
    fn client(&self, mut teller: Teller<'_>) {
        let mut tries_after_failure = 0;
        for round in 0..self.transfers {
            let has_failed = self.failed_in.get().is_some();
            let committed = self.during(Stage::Running, || teller.transfer());
            assert!(!has_failed || committed != Some(true), "acknowledged after a failure");
            tries_after_failure += usize::from(has_failed);
            if tries_after_failure == 2 {
                return;
            }
            if teller.number == 0 && round % 16 == 9 {
                self.during(Stage::Truncating, || teller.truncate_notes());
            }
            // Seldom, so that a long life also fills the log.
            if teller.number == 1 && round == 5 {
                let checkpoint = || self.promises.flushed_by(|| teller.connection.checkpoint());
                self.during(Stage::Checkpointing, checkpoint);
            }
        }
    }
}
