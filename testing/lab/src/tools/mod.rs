//! The programs that tests need, installed on first use into a cache folder outside the checkout.

mod catalog;
mod debian;
mod release;

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub use catalog::Tool;
pub(crate) use catalog::go_arch;
use catalog::{Package, Source};

/// The tool's program, installed first if it is missing. Inside a lab there is no network: call it before entering.
pub fn path(tool: Tool) -> Result<PathBuf> {
    let (package, program) = tool.location();
    let path = prefix(package)?.join(program);
    ensure!(path.exists(), "{} is missing; delete {} to install afresh", path.display(), cache()?.display());
    Ok(path)
}

/// `STANCHION_CACHE`, or `stanchion` in the user's cache folder.
pub fn cache() -> Result<PathBuf> {
    let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = folder("STANCHION_CACHE")
        .or_else(|| Some(folder("XDG_CACHE_HOME")?.join("stanchion")))
        .or_else(|| Some(folder("HOME")?.join(".cache/stanchion")))
        .context("no cache folder: set HOME or STANCHION_CACHE")?;
    fs::create_dir_all(&cache).with_context(|| format!("creating {}", cache.display()))?;
    Ok(cache.canonicalize()?)
}

/// The root of the unpacked distribution packages that make up a node.
pub fn system_root() -> Result<PathBuf> {
    prefix(&catalog::NODE_SYSTEM)
}

fn prefix(package: &Package) -> Result<PathBuf> {
    let prefix = cache()?.join("tools").join(format!("{}-{}", package.name, package.version));
    install_once(&prefix, |installer| match package.source {
        Source::Conda { spec, releases } => match conda_client() {
            Some(client) => installer.conda(&client, &format!("{spec}={}", package.version)),
            None => release::install(installer, &releases(package.version)),
        },
        Source::Debian(names) => debian::unpack(installer, names, installer.prefix),
        Source::DebianRelease { suite, packages } => debian::unpack_from(installer, suite, packages),
        Source::Python(name) => installer.python(&format!("{name}=={}", package.version)),
    })
    .with_context(|| format!("installing {} into {}", package.name, prefix.display()))?;
    Ok(prefix)
}

/// Conda prefixes and Python environments cannot be moved, so they are filled in place and marked when complete.
fn install_once(prefix: &Path, install: impl FnOnce(&Installer) -> Result<()>) -> Result<()> {
    let complete = prefix.join(".complete");
    if complete.exists() {
        return Ok(());
    }
    fs::create_dir_all(prefix.parent().context("the prefix has no parent")?)?;
    let lock = File::options().read(true).append(true).create(true).open(prefix.with_added_extension("lock"))?;
    crate::wait::for_lock(&lock, "another run's installation")?;
    if complete.exists() {
        return Ok(());
    }
    if prefix.exists() {
        fs::remove_dir_all(prefix).context("removing an interrupted installation")?;
    }
    install(&Installer { prefix, lock })?;
    Ok(fs::write(complete, "")?)
}

struct Installer<'a> {
    prefix: &'a Path,
    lock: File,
}

impl Installer<'_> {
    fn announce(&self, what: &str) {
        let _ = writeln!(io::stderr(), "Installing {what} into {}", self.prefix.display());
    }

    /// The command shares the lock, so that it keeps others out even if it outlives a killed caller.
    fn run(&self, command: &mut Command) -> Result<String> {
        crate::process::output(command.stdin(self.lock.try_clone()?))
    }

    fn conda(&self, client: &Path, spec: &str) -> Result<()> {
        self.announce(&format!("{spec} from conda-forge"));
        let arguments = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", spec];
        self.run(Command::new(client).args(arguments).arg("--prefix").arg(self.prefix)).map(drop)
    }

    fn python(&self, requirement: &str) -> Result<()> {
        self.announce(&format!("{requirement} with pip"));
        let venv = |flags: &[&str]| self.run(Command::new("python3").args(["-m", "venv"]).args(flags).arg(self.prefix));
        let mut pip = Command::new(self.prefix.join("bin/python"));
        if venv(&[]).is_err() {
            // Debian's Python comes without the means to put pip into a new environment.
            venv(&["--clear", "--without-pip"])?;
            let root = self.prefix.join("pip");
            debian::unpack(self, &["python3-pip"], &root)?;
            pip.env("PYTHONPATH", root.join("usr/lib/python3/dist-packages"));
        }
        self.run(pip.args(["-m", "pip", "install", "--quiet", "--no-compile", requirement])).map(drop)
    }
}

fn conda_client() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(on_path)
}

pub(crate) fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[test]
    fn runs_at_the_same_time_install_once() {
        let cache = tempfile::tempdir().unwrap();
        let prefix = cache.path().join("tool-1.0");
        let installs = AtomicUsize::new(0);
        let install = |installer: &Installer| {
            installs.fetch_add(1, Ordering::SeqCst);
            thread::sleep(Duration::from_millis(100));
            Ok(fs::create_dir(installer.prefix)?)
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| install_once(&prefix, install).unwrap());
            }
        });
        assert_eq!(installs.into_inner(), 1);
    }

    #[test]
    fn an_interrupted_installation_starts_afresh() {
        let cache = tempfile::tempdir().unwrap();
        let prefix = cache.path().join("tool-1.0");
        let interrupted = install_once(&prefix, |installer| {
            fs::create_dir_all(installer.prefix.join("half"))?;
            anyhow::bail!("interrupted")
        });
        assert!(interrupted.is_err());
        install_once(&prefix, |installer| Ok(fs::create_dir_all(installer.prefix.join("whole"))?)).unwrap();
        assert!(prefix.join("whole").exists() && !prefix.join("half").exists());
    }
}
