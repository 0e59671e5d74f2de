//! Lists the engine's functions under PostgreSQL's names, so that `track_holds` can name the place
//! where a lock was taken.
//!
//! A function's name is its first `#[doc(alias)]`, or the name in a doc line "Part of `Name`", or
//! else its own.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src");
    let mut table = String::new();
    list(Path::new("src"), &mut table)?;
    let folder = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(Path::new(&folder).join("functions.rs"), format!("&[\n{table}]"))
}

fn list(path: &Path, table: &mut String) -> io::Result<()> {
    if path.is_dir() {
        let mut entries: Vec<_> =
            fs::read_dir(path)?.map(|it| Ok(it?.path())).collect::<io::Result<_>>()?;
        entries.sort();
        return entries.iter().try_for_each(|entry| list(entry, table));
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return Ok(());
    }
    let (text, mut counterpart) = (fs::read_to_string(path)?, None);
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        let word_after = |start| line.split_once(start)?.1.split(['"', '`', '(', '<']).next();
        counterpart =
            counterpart.or(word_after("#[doc(alias = \"")).or(word_after("/// Part of `"));
        if let Some(own) = word_after("fn ").filter(|_| !line.starts_with("//")) {
            let name = counterpart.take().unwrap_or(own);
            writeln!(table, "({path:?}, {number}, {name:?}),").map_err(io::Error::other)?;
        }
    }
    Ok(())
}
