//! The node as the agent reaches it: its sentinel, its boot ID, and the means to reboot it.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::process::Command;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// Where kured's manifests, and ours, mount the host's `/var/run`.
const MOUNTED_RUN: &str = "/sentinel";
const COMMAND_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(Clone, Debug)]
pub struct Host {
    pub sentinel: Sentinel,
    pub method: RebootMethod,
    /// In a pod, commands run in the mount namespace of the host's first process.
    pub is_in_pod: bool,
}

#[derive(Clone, Debug)]
pub enum Sentinel {
    File(PathBuf),
    /// It succeeds if a reboot is needed.
    Command(Words),
}

#[derive(Clone, Debug)]
pub enum RebootMethod {
    Command(Words),
    /// To the host's first process.
    Signal(i32),
}

/// A program and its arguments. No shell sees them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Words {
    program: String,
    arguments: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("the agent's pod needs hostPID: true")]
    NoHostProcesses,
    #[error("cannot read the boot ID from {BOOT_ID}: {0}")]
    BootId(io::Error),
    #[error("cannot look for {}: {cause}", path.display())]
    Sentinel { path: PathBuf, cause: io::Error },
    #[error("cannot run {program}: {cause}")]
    Start { program: String, cause: io::Error },
    #[error("{program} has not ended within {COMMAND_TIMEOUT:?}")]
    TimedOut { program: String },
    #[error("{program} ended with {status}")]
    Failed { program: String, status: ExitStatus },
    #[error("cannot send signal {signal} to the host's first process: {cause}")]
    Signal { signal: i32, cause: io::Error },
}

impl std::str::FromStr for Words {
    type Err = &'static str;

    fn from_str(line: &str) -> Result<Self, Self::Err> {
        let mut words = shlex::split(line).ok_or("a quotation mark is not closed")?.into_iter();
        Ok(Self { program: words.next().ok_or("write a command")?, arguments: words.collect() })
    }
}

impl Host {
    /// Also checks that the host can be reached at all.
    pub fn boot_id(&self) -> Result<String, HostError> {
        if self.is_in_pod && std::process::id() == 1 {
            return Err(HostError::NoHostProcesses);
        }
        Ok(std::fs::read_to_string(BOOT_ID).map_err(HostError::BootId)?.trim().to_owned())
    }

    /// `None` if no reboot is needed. Otherwise it changes whenever the file is touched.
    pub async fn sentinel(&self) -> Result<Option<String>, HostError> {
        match &self.sentinel {
            Sentinel::Command(words) => Ok(self.run(words).await?.success().then(String::new)),
            Sentinel::File(path) => match self.metadata(path) {
                Ok(file) => Ok(Some(format!("{}.{}", file.mtime(), file.mtime_nsec()))),
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                Err(cause) => Err(HostError::Sentinel { path: path.clone(), cause }),
            },
        }
    }

    /// In a pod the path may be the host's, or that of a mount.
    fn metadata(&self, path: &Path) -> io::Result<std::fs::Metadata> {
        let mounted = Path::new(MOUNTED_RUN);
        let in_run = ["/var/run", "/run"].iter().find_map(|run| path.strip_prefix(run).ok());
        match (in_run, path.metadata()) {
            (_, own) if !self.is_in_pod || path.starts_with(mounted) => own,
            (Some(name), _) if mounted.is_dir() => mounted.join(name).metadata(),
            (_, Ok(own)) => Ok(own),
            (_, Err(absent)) => on_host(|| path.metadata()).map_err(|error| {
                if in_run.is_none() && path.parent().is_some_and(Path::is_dir) { absent } else { error }
            }),
        }
    }

    /// A command that a signal ends has not failed: the shutdown that it began may be what ended it.
    pub async fn reboot(&self) -> Result<(), HostError> {
        match &self.method {
            RebootMethod::Signal(signal) => {
                send_signal(1, *signal).map_err(|cause| HostError::Signal { signal: *signal, cause })
            }
            RebootMethod::Command(words) => match self.run(words).await? {
                status if status.code().is_none_or(|code| code == 0) => Ok(()),
                status => Err(HostError::Failed { program: words.program.clone(), status }),
            },
        }
    }

    async fn run(&self, Words { program, arguments }: &Words) -> Result<ExitStatus, HostError> {
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::null()).kill_on_drop(true);
        let runtime = tokio::runtime::Handle::current();
        let child = if self.is_in_pod {
            command.env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
            on_host(|| {
                let _entered = runtime.enter();
                command.spawn()
            })
        } else {
            command.spawn()
        };
        let not_run = |cause| HostError::Start { program: program.clone(), cause };
        let ended = tokio::time::timeout(COMMAND_TIMEOUT, child.map_err(not_run)?.wait()).await;
        ended.map_err(|_| HostError::TimedOut { program: program.clone() })?.map_err(not_run)
    }
}

/// Runs `work` on a thread that sees the host's files, as do the programs that it starts. The image has no `nsenter`.
#[cfg(target_os = "linux")]
fn on_host<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    use nix::sched::{CloneFlags, setns, unshare};

    let enter = || {
        unshare(CloneFlags::CLONE_FS)?;
        io::Result::Ok(setns(std::fs::File::open("/proc/1/ns/mnt")?, CloneFlags::CLONE_NEWNS)?)
    };
    let refused = |cause| io::Error::other(format!("cannot enter the host, which takes a privileged pod: {cause}"));
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().spawn_scoped(scope, || enter().map_err(refused).and_then(|()| work()))?;
        thread.join().unwrap_or_else(|_| Err(io::Error::other("the thread panicked")))
    })
}

#[cfg(target_os = "linux")]
fn send_signal(process: i32, number: i32) -> io::Result<()> {
    use rustix::process::{Pid, Signal, kill_process};
    use rustix_libc_wrappers::process::SignalExt;

    let (process, signal) = Pid::from_raw(process).zip(Signal::from_raw(number)).ok_or(ErrorKind::InvalidInput)?;
    Ok(kill_process(process, signal)?)
}

#[cfg(not(target_os = "linux"))]
fn on_host<T>(_: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    Err(ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
fn send_signal(_: i32, _: i32) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outside_a_pod(sentinel: &str, reboot: &str) -> Host {
        let (sentinel, method) =
            (Sentinel::Command(sentinel.parse().unwrap()), RebootMethod::Command(reboot.parse().unwrap()));
        Host { sentinel, method, is_in_pod: false }
    }

    #[tokio::test]
    async fn a_command_is_split_into_words_and_judged_by_its_status() {
        let host = outside_a_pod("test 'a; b' = \"a; b\"", "sh -c 'exit 3'");
        assert!(host.sentinel().await.unwrap().is_some());
        assert_eq!(host.reboot().await.unwrap_err().to_string(), "sh ended with exit status: 3");
        let host = outside_a_pod("false", "sh -c 'kill $$'");
        assert!(host.sentinel().await.unwrap().is_none() && host.reboot().await.is_ok());
        assert!(outside_a_pod("/absent", "true").sentinel().await.is_err());
        assert!("a 'b".parse::<Words>().is_err() && " ".parse::<Words>().is_err());
    }

    /// The signal goes to a child of this test, and never to a first process.
    #[cfg(target_os = "linux")]
    #[test]
    fn systemds_real_time_signal_can_be_sent() {
        use std::os::unix::process::ExitStatusExt;

        let mut child = std::process::Command::new("sleep").arg("30").spawn().unwrap();
        send_signal(child.id().try_into().unwrap(), 39).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(39));
    }
}
