//! Looks for hwloc 2.x, and decides how to link it.
//!
//! `cfg(hwloc)` says that the library is there. Without it no code names the `hwloc2` crate, so the
//! linker never asks for the library. `cfg(hwloc_archive)` says that it is part of the binary.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The archive is linked whole, because `hwloc2`, which calls into it, comes after this crate on
/// the linker's command line. The `-lhwloc` that `hwloc2` adds then has nothing left to resolve,
/// and the linker drops it.
const ARCHIVE: &str = "static:+whole-archive=hwloc";
const ARCHIVE_SUPPORT: &str = "src/topology/hwloc/archive.rs";

fn main() {
    println!("cargo::rustc-check-cfg=cfg(hwloc, hwloc_archive)");
    println!("cargo::rerun-if-env-changed=LATCHLAB_NO_HWLOC");
    println!("cargo::rerun-if-changed={ARCHIVE_SUPPORT}");

    let turned_off = env::var_os("LATCHLAB_NO_HWLOC").is_some_and(|value| !value.is_empty());
    // `hwloc2` declares the structures of hwloc 2 on 64-bit targets, and no others.
    let is_64_bit = env::var("CARGO_CFG_TARGET_POINTER_WIDTH").is_ok_and(|bits| bits == "64");
    let mut config = pkg_config::Config::new();
    config.range_version("2.0".."3.0").cargo_metadata(false);
    if turned_off || !is_64_bit || config.probe("hwloc").is_err() {
        return;
    }
    println!("cargo::rustc-cfg=hwloc");

    if let Ok(folder) = pkg_config::get_variable("hwloc", "libdir")
        && archive_links(&folder).is_some_and(|links| links)
    {
        println!("cargo::rustc-cfg=hwloc_archive");
        println!("cargo::rustc-link-search=native={folder}");
        println!("cargo::rustc-link-lib={ARCHIVE}");
    }
}

/// Links a trial program, as a distribution's archive may be absent, or need further libraries.
fn archive_links(folder: &str) -> Option<bool> {
    let out = PathBuf::from(env::var_os("OUT_DIR")?);
    let support = Path::new(ARCHIVE_SUPPORT).canonicalize().ok()?;
    let program = format!(
        "#[path = {support:?}] mod archive;
         unsafe extern \"C\" {{ fn hwloc_topology_init(topology: *mut usize) -> i32; }}
         fn main() {{ unsafe {{ hwloc_topology_init(&mut 0) }}; }}"
    );
    fs::write(out.join("trial.rs"), program).ok()?;
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    rustc.current_dir(out).args(["trial.rs", "--edition=2024", "-l", ARCHIVE, "-L", folder]);
    rustc.args(["--target", &env::var("TARGET").ok()?]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    Some(rustc.output().ok()?.status.success())
}
