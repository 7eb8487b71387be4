//! The tree as text, for names that no single run would show all of.

use std::fs;
use std::path::{Path, PathBuf};

pub fn path(from_root: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(from_root)
}

pub fn read(from_root: &str) -> String {
    fs::read_to_string(path(from_root)).unwrap()
}

/// The code of all shipped crates, without their tests.
pub fn shipped() -> String {
    let crates = fs::read_dir(path("crates")).unwrap().map(|entry| entry.unwrap().path());
    crates.map(|it| code_in(&it.join("src"))).collect()
}

fn code_in(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code_in(&entry.unwrap().path())).collect();
    }
    if path.to_string_lossy().ends_with("_tests.rs") {
        return String::new();
    }
    let text = fs::read_to_string(path).unwrap();
    text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned()
}

/// The string literal that comes right after each `opening`.
pub fn literals_after<'a>(code: &'a str, opening: &'a str) -> impl Iterator<Item = &'a str> {
    code.split(opening).skip(1).filter_map(|rest| rest.trim_start().strip_prefix('"')?.split('"').next())
}
