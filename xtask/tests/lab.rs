//! `cargo xtask lab` serves a cluster on loopback, and leaves nothing behind however it ends.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use stanchion_lab::process::output;
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::{image, requirements, wait};

#[tokio::test]
async fn down_leaves_nothing_behind() -> Result<()> {
    let Some(_lock) = requirements::lab()? else { return Ok(()) };
    let before = machine_state()?;
    let lab = RunningLab::with_a_pod()?;
    let footprint = lab.footprint()?;
    lab.xtask(&["down"])?;
    assert_eq!(remains(&footprint), [] as [&Path; 0]);
    assert!(!lab.folder.exists());
    assert_eq!(machine_state()?, before);
    Ok(())
}

#[tokio::test]
async fn killing_the_parent_leaves_nothing_behind() -> Result<()> {
    let Some(_lock) = requirements::lab()? else { return Ok(()) };
    let before = machine_state()?;
    let lab = RunningLab::with_a_pod()?;
    let footprint = lab.footprint()?;
    output(Command::new("sh").args(["-c", &format!("kill -KILL {}", lab.parent()?)]))?;
    wait::until("the lab to vanish", || async {
        ensure!(remains(&footprint).is_empty(), "these remain: {:?}", remains(&footprint));
        Ok(())
    })
    .await?;
    assert_eq!(machine_state()?, before);
    Ok(())
}

struct RunningLab {
    name: String,
    folder: PathBuf,
}

impl RunningLab {
    fn with_a_pod() -> Result<Self> {
        let name = format!("test-{}", std::process::id());
        let lab = Self { folder: tools::cache()?.join("labs").join(&name), name };
        let printed = lab.xtask(&["up", "--nodes=1"])?;
        let kubeconfig = printed.lines().find_map(|line| line.strip_prefix("export KUBECONFIG=")).context("no path")?;
        let kubectl = |arguments: &[&str]| {
            let mut kubectl = Command::new(tools::path(Tool::Kubectl)?);
            output(kubectl.env("KUBECONFIG", kubeconfig.trim_matches('\'')).env("HOME", &lab.folder).args(arguments))
        };
        kubectl(&["run", "sleeper", "--image", image::BUSYBOX, "--", "sleep", "600"])?;
        kubectl(&["wait", "--for=condition=Ready", "--timeout=180s", "pod/sleeper"])?;
        ensure!(kubectl(&["exec", "sleeper", "--", "hostname"])? == "sleeper\n", "exec ran somewhere else");
        Ok(lab)
    }

    fn xtask(&self, arguments: &[&str]) -> Result<String> {
        output(Command::new(env!("CARGO_BIN_EXE_xtask")).args(["lab", "--name", &self.name]).args(arguments))
    }

    fn parent(&self) -> Result<String> {
        Ok(fs::read_to_string(self.folder.join("pid"))?.trim().to_owned())
    }

    /// Paths that exist while the lab's processes and cgroups do.
    fn footprint(&self) -> Result<Vec<PathBuf>> {
        let mut processes = Vec::new();
        for entry in fs::read_dir("/proc")? {
            let folder = entry?.path();
            let status = fs::read_to_string(folder.join("status")).unwrap_or_default();
            let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim).map(String::from);
            processes.extend(field("Pid:").zip(field("PPid:")));
        }
        let (mut paths, mut memberships, mut unvisited) = (Vec::new(), String::new(), vec![self.parent()?]);
        while let Some(pid) = unvisited.pop() {
            unvisited.extend(processes.iter().filter(|(_, parent)| *parent == pid).map(|(child, _)| child.clone()));
            memberships += &fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
            // Unlike the process's folder, this is gone for a zombie.
            paths.push(PathBuf::from(format!("/proc/{pid}/ns/mnt")));
        }
        ensure!(memberships.contains("/k8s.io/"), "no container is among the lab's processes:\n{memberships}");
        let cgroup = memberships.split('/').find(|name| name.starts_with("stanchion-lab-")).context("no cgroup")?;
        let found = Command::new("find").args(["/sys/fs/cgroup", "-name", cgroup, "-prune"]).output()?.stdout;
        ensure!(!found.is_empty(), "{cgroup} is not under /sys/fs/cgroup");
        paths.extend(String::from_utf8(found)?.lines().map(PathBuf::from));
        Ok(paths)
    }
}

impl Drop for RunningLab {
    fn drop(&mut self) {
        let _ = self.xtask(&["down"]);
    }
}

fn remains(footprint: &[PathBuf]) -> Vec<&Path> {
    footprint.iter().map(PathBuf::as_path).filter(|path| path.exists()).collect()
}

/// What Kubernetes changes on a machine that it takes for its own.
fn machine_state() -> Result<Vec<String>> {
    let mounts = fs::read_to_string("/proc/self/mounts")?;
    let mut state: Vec<_> = mounts.lines().filter(|mount| mount.contains("/run/lab")).map(String::from).collect();
    for setting in
        ["vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops", "kernel/hostname"]
    {
        state.push(format!("{setting} = {}", fs::read_to_string(Path::new("/proc/sys").join(setting))?));
    }
    let folders = [
        "/etc/cni",
        "/etc/kubernetes",
        "/opt/containerd",
        "/run/containerd",
        "/run/lab",
        "/usr/libexec/kubernetes",
        "/var/lib/cni",
        "/var/lib/containerd",
        "/var/lib/kubelet",
        "/var/log/pods",
    ];
    state.extend(folders.into_iter().filter(|folder| Path::new(folder).exists()).map(String::from));
    Ok(state)
}
