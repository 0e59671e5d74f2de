//! Many runs on the same data, each with a fresh engine.

use std::sync::atomic::AtomicBool;

use latchlab_engine::{ByteSize, Image};

use super::data_check::DataCheck;
use super::rehearsal::rehearse;
use super::setup::{FittedPlan, Setup};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::layout::Layout;
use crate::outcome::Outcome;
use crate::pgbench::Tables;
use crate::plan::Plan;
use crate::setup_sql::SetupSql;
use crate::store::{Location, StoredData};

/// Runs plans as [`run`](crate::run) does, but loads their data only once.
#[derive(Default)]
pub struct Series {
    /// The images of loaded databases, with the most recently used last.
    loaded: Vec<LoadedImage>,
}

/// How many images are kept. The arms of a comparison may need different data, and run in turn.
const MOST_IMAGES: usize = 4;

struct LoadedImage {
    key: ImageKey,
    image: Image,
    data_check: DataCheck,
}

/// Everything in a plan that affects the loaded data. Plans with equal keys share an image.
#[derive(PartialEq)]
struct ImageKey {
    layout: Layout,
    setup: Option<SetupSql>,
    /// On a modelled machine, the setup file's `now()` returns the model's date.
    is_modelled: bool,
    first_xid: Option<String>,
    location: Location,
}

/// The sizes that a plan would have in a [`Series`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Fit {
    /// The buffer pool, with `auto` resolved.
    pub shared_buffers: ByteSize,
    /// The loaded tables and their indexes.
    pub data: ByteSize,
}

/// Checks the plan as a run in a [`Series`] would, and returns its sizes without allocating them.
pub fn fit(plan: &Plan) -> Result<Fit> {
    let FittedPlan { store, sizes, .. } = fit_for_series(plan, false)?;
    Ok(Fit {
        shared_buffers: sizes.settings.shared_buffers().unwrap_or_default(),
        data: Tables::new(&store.layout).size()?,
    })
}

fn fit_for_series(plan: &Plan, is_loaded: bool) -> Result<FittedPlan<'_>> {
    if !matches!(plan.location, Location::Temporary(_)) {
        return Err(Error::Refused("the runs of a comparison cannot keep their data".into()));
    }
    if plan.log.is_some() {
        return Err(Error::Refused("the runs of a comparison cannot log transactions".into()));
    }
    let mut store = StoredData { is_restored: true, ..StoredData::find(plan)? };
    if is_loaded {
        store.bytes = Tables::new(&store.layout).size()?;
    }
    FittedPlan::new(plan, store)
}

impl Series {
    /// Runs one plan on a fresh copy of its loaded data.
    pub fn run(
        &mut self,
        plan: &Plan,
        cancel: &AtomicBool,
        observer: &mut dyn FnMut(Event),
    ) -> Result<Outcome> {
        let key = ImageKey {
            layout: Layout::new(plan),
            setup: plan.setup.clone(),
            is_modelled: plan.machine.is_some(),
            first_xid: plan.settings.get("first_xid"),
            location: plan.location.clone(),
        };
        let mut loaded = match self.loaded.iter().position(|loaded| loaded.key == key) {
            Some(position) => {
                rehearse(plan, &StoredData::find(plan)?, None)?;
                self.loaded.remove(position)
            }
            None => {
                // Make room by forgetting data that earlier plans used.
                while !self.loaded.is_empty()
                    && (self.loaded.len() >= MOST_IMAGES || fit(plan).is_err())
                {
                    self.loaded.remove(0);
                }
                let fitted = fit_for_series(plan, false)?;
                let mut setup = Setup { database: fitted.open(observer)?, fitted };
                let data_check = setup.load(cancel, observer)?;
                if data_check.skipped {
                    return setup.measure(data_check, cancel, observer);
                }
                LoadedImage { key, image: setup.database.into_image()?, data_check }
            }
        };
        let outcome = self.fit_beside_images(plan).and_then(|fitted| {
            let database = loaded.image.restore(
                plan.location.path(),
                &fitted.sizes.settings,
                &fitted.sizes.capacity,
            )?;
            let mut setup = Setup { fitted, database };
            let data_check = setup.ready(loaded.data_check.clone(), cancel)?;
            setup.measure(data_check, cancel, observer)
        });
        self.loaded.push(loaded);
        outcome
    }

    /// Fits the plan to the machine, and drops the other images if the plan needs their disk space.
    fn fit_beside_images<'a>(&mut self, plan: &'a Plan) -> Result<FittedPlan<'a>> {
        fit_for_series(plan, true).or_else(|_| {
            self.loaded.clear();
            fit_for_series(plan, true)
        })
    }
}
