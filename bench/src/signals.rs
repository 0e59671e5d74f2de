//! Signals that must not simply kill the process.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGXFSZ};

use crate::exit::Failure;

/// Catches SIGINT and SIGXFSZ. Returns the flag that Ctrl-C sets.
pub fn catch() -> Result<Arc<AtomicBool>, Failure> {
    let cancel = Arc::<AtomicBool>::default();
    // With SIGXFSZ caught, a write beyond `ulimit -f` fails with an error instead of killing the
    // process.
    for (signal, flag) in [(SIGINT, cancel.clone()), (SIGXFSZ, Arc::default())] {
        signal_hook::flag::register(signal, flag)
            .map_err(|cause| Failure::failed(format!("cannot catch signal {signal}: {cause}")))?;
    }
    Ok(cancel)
}
