//! What hwloc's archive needs in order to run with no library beside it.
//!
//! The build script compiles this file too, so it uses nothing else of the crate.

#![allow(unsafe_code)]

use std::ffi::c_void;

// hwloc asks libudev only for the names of disks, and does without them when it gets no context.
// Each of these returns a pointer, and C's calling convention lets it ignore its arguments.
macro_rules! absent {
    ($($function:ident),*) => {$(
        // SAFETY: libudev is not linked, so nothing else defines this name.
        #[unsafe(no_mangle)]
        extern "C" fn $function() -> *mut c_void {
            std::ptr::null_mut()
        }
    )*};
}

absent!(
    udev_new,
    udev_unref,
    udev_device_unref,
    udev_device_new_from_subsystem_sysname,
    udev_device_get_property_value
);

/// Stops hwloc from loading plugins. The machine's plugins belong to the installed hwloc, whose
/// version may differ from the one in this binary.
extern "C" fn shun_plugins() {
    // SAFETY: this runs before `main`, when there is no other thread to read the environment.
    unsafe { std::env::set_var("HWLOC_PLUGINS_PATH", "") };
}

// SAFETY: the section holds pointers to C functions, which the loader calls before `main`.
#[unsafe(link_section = ".init_array")]
#[used]
static SHUN_PLUGINS: extern "C" fn() = shun_plugins;
