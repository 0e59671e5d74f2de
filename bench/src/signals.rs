//! Signals that must not simply kill the process.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGXFSZ};

use crate::exit::{Exit, Failure};

/// `timeout` signals both a process and its group. Signals this close together count as one.
const ECHO: Duration = Duration::from_millis(50);

/// Catches SIGINT and SIGXFSZ. Returns the flag that Ctrl-C sets.
pub fn catch() -> Result<Arc<AtomicBool>, Failure> {
    let cancel = Arc::<AtomicBool>::default();
    // Without a thread or a pipe to spare, a second Ctrl-C merely repeats the first.
    let _ = exit_at_second_interrupt();
    // With SIGXFSZ caught, a write beyond `ulimit -f` fails with an error instead of killing the
    // process.
    for (signal, flag) in [(SIGINT, cancel.clone()), (SIGXFSZ, Arc::default())] {
        signal_hook::flag::register(signal, flag)
            .map_err(|cause| Failure::failed(format!("cannot catch signal {signal}: {cause}")))?;
    }
    Ok(cancel)
}

fn exit_at_second_interrupt() -> io::Result<()> {
    let (is_armed, (mut first, handler)) = (Arc::<AtomicBool>::default(), io::pipe()?);
    let code = Exit::Interrupted as i32;
    signal_hook::flag::register_conditional_shutdown(SIGINT, code, is_armed.clone())?;
    let arm = move || {
        let has_come = first.read_exact(&mut [0]).is_ok();
        thread::sleep(ECHO);
        is_armed.store(has_come, Ordering::SeqCst);
    };
    thread::Builder::new().stack_size(64 << 10).spawn(arm)?;
    signal_hook::low_level::pipe::register(SIGINT, handler).map(drop)
}
