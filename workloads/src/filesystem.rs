//! Which file system holds a folder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

const TMPFS_MAGIC: u32 = 0x0102_1994;
const RAMFS_MAGIC: u32 = 0x8584_58F6;

#[derive(Clone)]
pub(crate) struct Filesystem {
    /// The file system's type, such as `ext4`.
    pub name: String,
    pub in_memory: bool,
}

impl Filesystem {
    /// Finds the file system that holds `folder`, or that would hold it if it were created.
    pub fn of(folder: &Path) -> io::Result<Self> {
        let folder = std::path::absolute(folder)?;
        let existing = folder.ancestors().find(|path| path.exists()).unwrap_or(&folder);
        let magic = rustix::fs::statfs(existing)?.f_type as u32;
        // The magic number would not tell ext4 from ext2, nor one FUSE driver from another.
        let mounts = fs::read("/proc/self/mounts").unwrap_or_default();
        let name = mounted_type(&mounts, &existing.canonicalize()?).unwrap_or(b"unknown");
        Ok(Self {
            name: String::from_utf8_lossy(name).into_owned(),
            in_memory: [TMPFS_MAGIC, RAMFS_MAGIC].contains(&magic),
        })
    }
}

/// The type of the deepest mount above `path`. Of two mounts on one folder, the later one counts.
fn mounted_type<'a>(mounts: &'a [u8], path: &Path) -> Option<&'a [u8]> {
    let escape = |&byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![byte],
    };
    let escaped: Vec<u8> = path.as_os_str().as_bytes().iter().flat_map(escape).collect();
    let path = Path::new(OsStr::from_bytes(&escaped));
    let above = mounts.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|&byte| byte == b' ').skip(1);
        let (point, kind) = (fields.next()?, fields.next()?);
        path.starts_with(OsStr::from_bytes(point)).then_some((point.len(), kind))
    });
    above.max_by_key(|&(depth, _)| depth).map(|(_, kind)| kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_and_latest_mount_names_the_file_system() {
        let mounts = b"a / ext4 rw 0 0\nb /data xfs rw 0 0\nc /data tmpfs rw 0 0\n\
                       d /my\\040disk btrfs rw 0 0\n";
        let paths = ["/home", "/data/x", "/database", "/my disk/x"];
        let kinds = paths.map(|path| mounted_type(mounts, Path::new(path)).unwrap());
        assert_eq!(kinds, ["ext4", "tmpfs", "ext4", "btrfs"].map(str::as_bytes));
    }
}
