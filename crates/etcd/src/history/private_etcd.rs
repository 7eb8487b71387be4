//! An etcd of one member that only this process can use.
//!
//! It listens on loopback, and admits only a certificate that is made for the purpose. That certificate names the user
//! root, so a snapshot with authentication on needs no password.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use stanchion_etcd_client::{AlarmKind, Client, Status};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::api::{Key, Kind, names};
use crate::error::fail;
use crate::snapshot::{self, Database};
use crate::tls::{CertificateRequest, Keys, ROOT_USER, Use, new_authorities};
use crate::version::Version;
use crate::{Context, Result};

/// For a large database to be loaded, compacted or defragmented.
const DEADLINE: Duration = Duration::from_mins(30);
const POLL: Duration = Duration::from_millis(20);
const POLL_DEADLINE: Duration = Duration::from_secs(5);
/// Somebody else may take a port between our choosing it and etcd's listening.
const START_ATTEMPTS: usize = 3;
/// As variables, which an etcd that does not know them ignores. It would refuse such a flag.
const SETTINGS: [(&str, &str); 3] = [
    ("ETCD_QUOTA_BACKEND_BYTES", "68719476736"),
    ("ETCD_MAX_REQUEST_BYTES", "1073741824"),
    ("ETCD_UNSAFE_NO_FSYNC", "true"),
];

/// etcd, and the tool that makes its data directory from a snapshot.
pub struct Programs {
    etcd: PathBuf,
    tool: PathBuf,
}

impl Programs {
    pub fn on_path() -> Result<Self> {
        let folders: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
        let found = Self::in_folders(&folders);
        found.context("replaying a history needs etcd, and etcdutl or etcdctl, on the PATH: use the cluster's version")
    }

    pub fn in_folders(folders: &[PathBuf]) -> Option<Self> {
        let find = |folders: &[PathBuf], name| folders.iter().map(|it| it.join(name)).find(|path| path.is_file());
        let tool = |folders: &[PathBuf]| find(folders, "etcdutl").or_else(|| find(folders, "etcdctl"));
        let etcd = find(folders, "etcd")?;
        // The one beside etcd is of the same version.
        let tool = tool(&[etcd.with_file_name("")]).or_else(|| tool(folders))?;
        Some(Self { etcd, tool })
    }
}

/// It is killed, and its data deleted, when this is dropped.
pub struct PrivateEtcd {
    pub client: Client,
    /// From when it began to serve.
    pub status: Status,
    _process: Child,
    _folder: TempDir,
}

impl PrivateEtcd {
    /// The snapshot has been checked, and needs no checksum. The data goes into a new folder beside it.
    pub async fn start(programs: &Programs, snapshot: &Path) -> Result<Self> {
        if Database::open(snapshot)?.has_corrupt_alarm() {
            fail!("the snapshot was taken under a CORRUPT alarm: choose an earlier moment");
        }
        let mut attempt = 1;
        loop {
            match Self::start_once(programs, snapshot).await {
                Err(error) if attempt < START_ATTEMPTS && error.to_string().contains("address already in use") => {}
                started => return started,
            }
            attempt += 1;
        }
    }

    async fn start_once(programs: &Programs, snapshot: &Path) -> Result<Self> {
        let snapshot = std::path::absolute(snapshot).context("cannot find the snapshot")?;
        let folder = snapshot::private_folder(&snapshot.with_file_name(""))?;
        let (keys, [client_url, peer_url]) = (write_certificate(folder.path())?, free_urls()?);
        let identity = [
            "--name=private".to_owned(),
            "--data-dir=data".to_owned(),
            format!("--initial-cluster=private={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
        ];

        let mut tool = command(&programs.tool, folder.path())?;
        tool.env("ETCDCTL_API", "3").args(["snapshot", "restore", "--skip-hash-check"]).arg(&snapshot).args(&identity);
        let ended = tokio::time::timeout(DEADLINE, tool.status()).await.context(programs.tool.display())?;
        if !ended.context(format_args!("cannot run {}", programs.tool.display()))?.success() {
            fail!("{} cannot restore the snapshot: {}", programs.tool.display(), last_words(folder.path()));
        }

        let mut etcd = command(&programs.etcd, folder.path())?;
        etcd.envs(SETTINGS).args(&identity).arg(format!("--listen-peer-urls={peer_url}"));
        etcd.args(["listen", "advertise"].map(|verb| format!("--{verb}-client-urls={client_url}")));
        let [certificate, key, authority] = &keys.names;
        for side in ["--", "--peer-"] {
            etcd.args([format!("{side}cert-file={certificate}"), format!("{side}key-file={key}")]);
            etcd.args([format!("{side}trusted-ca-file={authority}"), format!("{side}client-cert-auth")]);
        }
        let mut process = etcd.spawn().context(format_args!("cannot run {}", programs.etcd.display()))?;

        let (client, started) = (Client::new(&client_url, Some(&keys.tls), POLL_DEADLINE)?, Instant::now());
        while let Err(error) = client.check_health().await {
            if !matches!(process.try_wait(), Ok(None)) {
                fail!("{} does not start on the snapshot: {}", programs.etcd.display(), last_words(folder.path()));
            } else if started.elapsed() > DEADLINE || error.follows_consensus() {
                return Err(error).context("the private etcd does not serve");
            }
            tokio::time::sleep(POLL).await;
        }
        let client = client.with_deadline(DEADLINE);
        // A snapshot carries the alarms of its cluster.
        for alarm in client.alarms().await?.into_iter().filter(|alarm| alarm.kind == AlarmKind::NoSpace) {
            client.disarm(alarm).await?;
        }
        Ok(Self { status: client.status().await?, client, _process: process, _folder: folder })
    }

    pub(super) fn defragments_safely(&self) -> bool {
        self.status.version.parse().is_ok_and(|version: Version| version.defragments_safely())
    }
}

/// Without this process's variables, which may be meant for another etcd.
fn command(program: &Path, folder: &Path) -> Result<Command> {
    let log = File::create(folder.join("log")).context("cannot write etcd's log")?;
    let mut command = Command::new(std::path::absolute(program).context(program.display())?);
    command.env_clear().current_dir(folder).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).kill_on_drop(true);
    Ok(command)
}

fn last_words(folder: &Path) -> String {
    let log = std::fs::read(folder.join("log")).unwrap_or_default();
    crate::observe::fatal_line(&String::from_utf8_lossy(&log)).unwrap_or_default()
}

fn free_urls() -> Result<[String; 2]> {
    let listen = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on loopback");
    let url = |it: &TcpListener| it.local_addr().map(|at| names::url(true, "127.0.0.1", at.port())).context("no port");
    let (client, peer) = (listen()?, listen()?);
    Ok([url(&client)?, url(&peer)?])
}

/// One certificate serves etcd and its client.
fn write_certificate(folder: &Path) -> Result<Keys> {
    let (key, now) = (Key::new(Kind::EtcdCluster, "private", "private"), Timestamp::now());
    let request = CertificateRequest { key: &key, domain: "", validity: Duration::from_hours(7 * 24), now };
    let files = request.issue(&new_authorities(&key, now)?, Use::Server, ROOT_USER)?;
    for (name, content) in &files {
        std::fs::write(folder.join(name), content).context("cannot write a certificate")?;
    }
    Keys::parse("private", &files, Use::Server)
}
