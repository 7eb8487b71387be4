//! The cgroups that keep each node's containers apart from the machine's and from other nodes'.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

const ROOT: &str = "/sys/fs/cgroup";
/// What runc sets limits with in cgroup v2.
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];

/// One folder in each hierarchy: several in cgroup v1, one in v2.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Cgroup {
    pub folders: Vec<PathBuf>,
}

impl Cgroup {
    pub fn for_new_lab() -> Result<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup")?;
        let parents = Self { folders: parents(Path::new(ROOT), &membership)? };
        Ok(parents.child(&format!("stanchion-lab-{:08x}", fastrand::u32(..))))
    }

    pub fn child(&self, name: &str) -> Self {
        Self { folders: self.folders.iter().map(|folder| folder.join(name)).collect() }
    }

    pub fn create(&self) -> Result<()> {
        self.folders
            .iter()
            .try_for_each(|folder| create(folder).with_context(|| format!("making {}", folder.display())))
    }

    /// Gives it the claim to the processors of this many siblings.
    pub fn weigh(&self, siblings: u32) -> Result<()> {
        for (file, default) in [("cpu.shares", 1024), ("cpu.weight", 100)] {
            let mut paths = self.folders.iter().map(|folder| folder.join(file)).filter(|path| path.exists());
            paths.try_for_each(|path| fs::write(path, (default * siblings).to_string()))?;
        }
        Ok(())
    }

    /// Moves this process in.
    pub fn join(&self) -> Result<()> {
        Ok(self.folders.iter().try_for_each(|folder| fs::write(folder.join("cgroup.procs"), "0"))?)
    }

    /// Fails while a process is left in it.
    pub fn remove(&self) -> Result<()> {
        self.folders.iter().filter(|folder| folder.exists()).try_for_each(|folder| remove(folder))
    }

    /// Starts a process that removes the cgroup when the returned value is dropped, or this process dies.
    pub fn start_sweeper(&self) -> Result<Sweeper> {
        let mut command = Command::new("sh");
        command.args(["-c", include_str!("sweep.sh"), "sweep"]).args(&self.folders);
        // Ctrl-C and test runners signal whole process groups.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        Ok(Sweeper(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }
}

pub(crate) struct Sweeper(Child);

impl Drop for Sweeper {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.0.wait();
    }
}

/// Where a lab's cgroup goes, given the text of `/proc/self/cgroup`.
fn parents(root: &Path, membership: &str) -> Result<Vec<PathBuf>> {
    let mut memberships = membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    if root.join("cgroup.controllers").exists() {
        // In v2 a cgroup with processes cannot hand controllers down, so the caller's own seldom serves.
        let own = memberships.find(|(controllers, _)| controllers.is_empty()).map_or("", |(_, own)| own);
        let parent =
            Path::new(own).ancestors().map(|path| root.join(path)).find(|folder| hands_down_controllers(folder));
        let error_message =
            || format!("{}/cgroup.subtree_control must list {}", root.display(), CONTROLLERS.join(", "));
        return Ok(vec![parent.with_context(error_message)?]);
    }
    let parents: Vec<_> = memberships
        .filter(|(controllers, _)| !controllers.is_empty())
        .filter_map(|(controllers, own)| {
            // A container may see its own cgroup mounted as the whole hierarchy.
            let hierarchy = root.join(controllers.trim_start_matches("name="));
            [hierarchy.join(own), hierarchy].into_iter().find(|folder| folder.is_dir())
        })
        .collect();
    ensure!(!parents.is_empty(), "none is mounted at {}", root.display());
    Ok(parents)
}

fn hands_down_controllers(folder: &Path) -> bool {
    let enabled = fs::read_to_string(folder.join("cgroup.subtree_control")).unwrap_or_default();
    CONTROLLERS.iter().all(|controller| enabled.split_whitespace().any(|word| word == *controller))
}

fn create(folder: &Path) -> Result<()> {
    let parent = folder.parent().context("it has no parent")?;
    let is_v2 = parent.join("cgroup.controllers").exists();
    if is_v2 && !hands_down_controllers(parent) {
        fs::write(parent.join("cgroup.subtree_control"), format!("+{}", CONTROLLERS.join(" +")))?;
    }
    fs::create_dir(folder)?;
    // A new v1 cpuset has no processors and takes no process.
    for file in ["cpuset.cpus", "cpuset.mems"] {
        if !is_v2 && folder.join(file).exists() {
            fs::write(folder.join(file), fs::read(parent.join(file))?)?;
        }
    }
    Ok(())
}

fn remove(folder: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            remove(&path)?;
        }
    }
    fs::remove_dir(folder).with_context(|| format!("removing {}", folder.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_v1_the_lab_goes_below_the_callers_cgroup_in_each_mounted_hierarchy() {
        let root = tempfile::tempdir().unwrap();
        let expected = ["memory/job", "cpu,cpuacct", "systemd/job"].map(|folder| root.path().join(folder));
        expected.iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
        let membership = "4:memory:/job\n3:cpu,cpuacct:/hidden\n2:rdma:/\n1:name=systemd:/job\n0::/job\n";
        assert_eq!(parents(root.path(), membership).unwrap(), expected);
    }

    #[test]
    fn in_v2_the_lab_goes_below_the_nearest_cgroup_that_hands_down_the_controllers() {
        let root = tempfile::tempdir().unwrap();
        let enable = |folder: &str, controllers: &str| {
            fs::create_dir_all(root.path().join(folder)).unwrap();
            fs::write(root.path().join(folder).join("cgroup.subtree_control"), controllers).unwrap();
        };
        fs::write(root.path().join("cgroup.controllers"), "").unwrap();
        let membership = "0::/user.slice/user-1000.slice/login.scope\n";
        enable("user.slice/user-1000.slice", "cpuset memory pids");
        let error = parents(root.path(), membership).unwrap_err().to_string();
        assert!(error.ends_with("cgroup.subtree_control must list cpu, memory, pids"), "{error}");

        enable("", "cpu io memory pids");
        enable("user.slice", "cpu memory pids");
        assert_eq!(parents(root.path(), membership).unwrap(), [root.path().join("user.slice")]);
    }
}
