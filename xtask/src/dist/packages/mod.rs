//! The two files of a release. `crates/stanchion/tests/install` includes this module, to test what it writes.

mod licences;

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use stanchion_lab::process::output;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const MANUAL: [&str; 7] =
    ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs", "examples", "deploy", "fuzz/README.md"];
/// Each under the name by which its shell finds it.
const COMPLETIONS: [(&str, &str); 3] = [("bash", "stanchion.bash"), ("zsh", "_stanchion"), ("fish", "stanchion.fish")];

/// `root` is the checkout. Returns the file that it wrote into `out`.
pub fn tarball(root: &Path, binary: &Path, out: &Path) -> Result<PathBuf> {
    let binary = binary.canonicalize().with_context(|| format!("cannot find {}", binary.display()))?;
    let version = output(Command::new(&binary).arg("--version"))?;
    ensure!(version.trim() == format!("stanchion {VERSION}"), "{} is not stanchion {VERSION}", binary.display());

    let (staging, name) = (tempfile::tempdir()?, stem());
    let folder = staging.path().join(&name);
    fs::create_dir_all(folder.join("completions"))?;
    fs::copy(&binary, folder.join("stanchion"))?;
    licences::gather(root, &folder)?;
    for part in MANUAL {
        let copy = folder.join(part);
        fs::create_dir_all(copy.parent().unwrap_or(&folder))?;
        output(Command::new("cp").arg("-R").arg(root.join(part)).arg(copy))?;
    }
    for (shell, file) in COMPLETIONS {
        fs::write(folder.join("completions").join(file), output(Command::new(&binary).args(["completions", shell]))?)?;
    }
    let path = place(out, "tar.gz")?;
    output(Command::new("tar").arg("-czf").arg(&path).arg("-C").arg(staging.path()).arg(name))?;
    Ok(path)
}

pub fn image(root: &Path, binary: &Path, out: &Path, name: &str) -> Result<PathBuf> {
    let (path, staging) = (place(out, "image.tar")?, tempfile::tempdir()?);
    stanchion_lab::image::of_stanchion(&path, name, binary, &licences::gather(root, staging.path())?)?;
    Ok(path)
}

/// containerd imports a name as it is written, and a kubelet would never find one without a registry or a tag.
pub fn check_image_name(name: &str) -> Result<()> {
    let (registry, rest) = name.split_once('/').unwrap_or_default();
    let has_registry = registry == "localhost" || registry.contains(['.', ':']);
    let has_tag = rest.split_once(':').is_some_and(|(path, tag)| !path.is_empty() && !tag.is_empty());
    let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || "._-/:".contains(it));
    ensure!(has_registry && has_tag && is_plain, "--image {name:?}: write REGISTRY/NAME:TAG");
    Ok(())
}

fn stem() -> String {
    format!("stanchion-{VERSION}-{OS}-{ARCH}")
}

fn place(out: &Path, ending: &str) -> Result<PathBuf> {
    fs::create_dir_all(out).with_context(|| format!("creating {}", out.display()))?;
    Ok(out.join(format!("{}.{ending}", stem())))
}
