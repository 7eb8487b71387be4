//! Copies this program to where a container of etcd's image can run it. A replay needs both programs in one container.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::{Context, Result};

/// A volume that both containers mount.
pub const FOLDER: &str = "/stanchion";
const PROGRAM: &str = "stanchion";
const LOADER: &str = "loader";
const AUTHORITIES: &str = "ca-certificates.crt";
const IS_STATIC: bool = cfg!(target_feature = "crt-static");

/// What starts the copy. etcd's image has no C library.
pub fn command() -> Vec<String> {
    let loader = [format!("{FOLDER}/{LOADER}"), "--library-path".to_owned(), FOLDER.to_owned()];
    loader.into_iter().filter(|_| !IS_STATIC).chain([format!("{FOLDER}/{PROGRAM}")]).collect()
}

/// The file with the certificate authorities that the copy trusts.
pub fn authorities() -> String {
    format!("{FOLDER}/{AUTHORITIES}")
}

pub(super) fn install() -> Result<()> {
    let program = std::env::current_exe().context("cannot find this program")?;
    let copy = |from: &Path, name: &str| {
        let to = Path::new(FOLDER).join(name);
        // After a reboot it is there already, and may be read-only.
        let _ = fs::remove_file(&to);
        fs::copy(from, to).map(drop).context(format_args!("cannot copy {}", from.display()))
    };
    copy(&program, PROGRAM)?;
    copy(&Path::new("/etc/ssl/certs").join(AUTHORITIES), AUTHORITIES)?;
    if IS_STATIC {
        return Ok(());
    }
    // With this variable, the loader prints the libraries as `ldd` does, and runs nothing.
    let listing =
        Command::new(&program).env("LD_TRACE_LOADED_OBJECTS", "1").output().context("cannot list libraries")?;
    for line in String::from_utf8_lossy(&listing.stdout).lines() {
        match line.split_whitespace().collect::<Vec<_>>().as_slice() {
            [name, "=>", path, ..] => copy(path.as_ref(), name)?,
            [path, ..] if path.starts_with('/') => copy(path.as_ref(), LOADER)?,
            _ => {}
        }
    }
    Ok(())
}
