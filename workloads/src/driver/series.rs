//! Many runs on the same data, each with a fresh engine.

use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, PoisonError};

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
use crate::sizing::Sizes;
use crate::store::{Location, StoredData};

/// Runs plans as [`run`](crate::run) does, but loads their data only once. Several threads may run
/// plans at once, which suits only modelled runs.
#[derive(Default)]
pub struct Series {
    /// The images of loaded databases, with the most recently used last.
    loaded: Mutex<Vec<LoadedImage>>,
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
    /// How many such runs the host's memory and disk can hold at once.
    pub side_by_side: usize,
}

/// Checks the plan as a run in a [`Series`] would, and returns its sizes without allocating them.
pub fn fit(plan: &Plan) -> Result<Fit> {
    let FittedPlan { store, sizes, .. } = fit_for_series(plan, false)?;
    Ok(Fit {
        shared_buffers: sizes.settings.shared_buffers().unwrap_or_default(),
        data: Tables::new(&store.layout).size()?,
        side_by_side: sizes.side_by_side,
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
        &self,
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
        let mut images = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let mut loaded = match images.iter().position(|loaded| loaded.key == key) {
            Some(position) => {
                rehearse(plan, &StoredData::find(plan)?, None)?;
                images.remove(position)
            }
            None => {
                // Make room by forgetting data that earlier plans used.
                while !images.is_empty() && (images.len() >= MOST_IMAGES || fit(plan).is_err()) {
                    images.remove(0);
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
        // The other images are dropped if the plan needs their disk space.
        let fitted = fit_for_series(plan, true).or_else(|_| {
            images.clear();
            fit_for_series(plan, true)
        });
        let restored = fitted.and_then(|fitted| {
            let Sizes { settings, capacity, .. } = &fitted.sizes;
            let database = loaded.image.restore(plan.location.path(), settings, capacity)?;
            Ok((Setup { fitted, database }, loaded.data_check.clone()))
        });
        images.push(loaded);
        drop(images);

        let (mut setup, data_check) = restored?;
        let data_check = setup.ready(data_check, cancel)?;
        setup.measure(data_check, cancel, observer)
    }
}
