//! Packages of the machine's own Debian or Ubuntu release, unpacked rather than installed.
//!
//! Installing containerd would start a service, and would remove Docker's build of it.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Installer, on_path};

const DEBIAN_KEYRING: &str = "usr/share/keyrings/debian-archive-keyring.gpg";

/// Unpacks the packages into `root`, with those of their dependencies that the machine lacks.
pub(super) fn unpack(installer: &Installer, packages: &[&str], root: &Path) -> Result<()> {
    installer.announce(&format!("{} from this distribution", packages.join(", ")));
    let command = ["install", "--download-only", "--reinstall", "--no-install-recommends"];
    fetch(installer, &[], &[&command, packages].concat(), root)
}

/// Unpacks packages of a given Debian release, without their dependencies.
pub(super) fn unpack_from(installer: &Installer, suite: &str, packages: &[&str]) -> Result<()> {
    let root = installer.prefix;
    unpack(installer, &["debian-archive-keyring"], root)?;
    installer.announce(&format!("{} from Debian {suite}", packages.join(", ")));
    let (list, keyring) = (root.join("sources.list"), root.join(DEBIAN_KEYRING));
    fs::write(&list, format!("deb [signed-by={}] http://deb.debian.org/debian {suite} main\n", keyring.display()))?;
    let sources = [
        format!("Dir::Etc::SourceList={}", list.display()),
        "Dir::Etc::SourceParts=/dev/null".to_owned(),
        // apt's own user may not be able to read the keyring in the cache folder.
        "APT::Sandbox::User=root".to_owned(),
    ];
    fetch(installer, &sources, &[&["download"], packages].concat(), root)
}

/// Runs an `apt-get` command on a state of its own, and unpacks what it downloads.
fn fetch(installer: &Installer, sources: &[String], command: &[&str], root: &Path) -> Result<()> {
    ensure!(on_path("apt-get").is_some(), "this comes from Debian or Ubuntu, and this machine has no apt-get");
    let state = root.join("apt");
    let (lists, archives) = (state.join("lists"), state.join("archives"));
    fs::create_dir_all(lists.join("partial"))?;
    fs::create_dir_all(archives.join("partial"))?;
    let options = [
        format!("Dir::State::Lists={}", lists.display()),
        format!("Dir::State::extended_states={}", state.join("extended_states").display()),
        format!("Dir::Cache={}", state.display()),
        format!("Dir::Cache::Archives={}", archives.display()),
        "Debug::NoLocking=true".to_owned(),
    ];
    let apt = |arguments: &[&str]| {
        let options = options.iter().chain(sources).flat_map(|option| ["-o", option]);
        installer.run(Command::new("apt-get").arg("-qq").args(options).args(arguments).current_dir(&archives))
    };
    apt(&["update"])?;
    apt(command)?;

    for entry in fs::read_dir(&archives)? {
        let archive = entry?.path();
        if archive.extension().is_some_and(|extension| extension == "deb") {
            installer.run(Command::new("dpkg-deb").arg("--extract").arg(archive).arg(root))?;
        }
    }
    Ok(fs::remove_dir_all(state)?)
}
