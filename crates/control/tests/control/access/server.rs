//! A real API server on loopback, which presents a different certificate for each of several names.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::json;
use stanchion_lab::tools::Tool;
use stanchion_lab::{process, requirements, wait};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

/// It presents `NAME.crt` to a client that asks for `NAME.test`.
const NAMES: [&str; 7] = ["ca", "wide", "marked", "forged", "for-clients", "leaf", "under-leaf"];
/// Where `kubectl proxy` serves the API, as Rancher and other gateways do.
pub const PREFIX: &str = "/k8s/clusters/c-1/";

pub struct Server {
    pub folder: TempDir,
    pub kubectl: PathBuf,
    pub port: u16,
    /// Of `kubectl proxy`, which speaks plain HTTP and acts as the user `root`.
    pub gateway_port: u16,
    _running: [Child; 3],
}

fn make_files(folder: &Path) -> Result<()> {
    process::output(std::process::Command::new("sh").args(["-c", include_str!("files.sh")]).current_dir(folder))
        .map(drop)
}

impl Server {
    /// `None` if the test is skipped.
    pub async fn start() -> Result<Option<Self>> {
        if requirements::left_out_of_fast_run() {
            return Ok(None);
        }
        let Some(program) = requirements::tool(Tool::KubeApiserver)? else { return Ok(None) };
        let Some(kubectl) = requirements::tool(Tool::Kubectl)? else { return Ok(None) };
        let Some(etcd) = requirements::tool(Tool::Etcd)? else { return Ok(None) };
        let folder = tempfile::tempdir()?;
        make_files(folder.path())?;
        let log = folder.path().join("log");
        let start = |command: &mut Command| {
            let log = File::options().create(true).append(true).open(&log)?;
            command.current_dir(&folder).env_clear().stderr(log).kill_on_drop(true).spawn()
        };
        let flags = "--listen-client-urls=unix://etcd:0 --advertise-client-urls=unix://etcd:0 \
                     --listen-peer-urls=unix://peer:0 --unsafe-no-fsync";
        let etcd = start(Command::new(etcd).args(flags.split(' ')))?;

        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let flags = format!(
            "--etcd-servers=unix://etcd:0 --bind-address=127.0.0.1 --secure-port={port} --endpoint-reconciler-type=none \
             --advertise-address=127.0.0.1 --tls-cert-file=api.crt --tls-private-key-file=api.key \
             --client-ca-file=ca.crt --token-auth-file=tokens.csv --authorization-mode=AlwaysAllow \
             --service-account-key-file=rsa.key --service-account-signing-key-file=rsa.key \
             --service-account-issuer=https://api.test --service-cluster-ip-range=10.96.0.0/24 --watch-cache=false"
        );
        let mut command = Command::new(program);
        command.args(flags.split(' ')).args(NAMES.map(|it| format!("--tls-sni-cert-key={it}.crt,{it}.key:{it}.test")));
        let server = start(&mut command)?;

        let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": "ca.crt"});
        let root = folder.path().join("root.json");
        fs::write(&root, super::cases::kubeconfig(cluster, json!({"token": "root-token"})).to_string())?;
        let config = stanchion_control::context_config(&stanchion_control::read_kubeconfig(Some(&root))?, None)?;
        let client = stanchion_control::connect(config)?;
        let answers = wait::until("the API server", || super::kubectl::who_am_i(&client)).await;
        answers.with_context(|| fs::read_to_string(&log).unwrap_or_default())?;

        let mut command = Command::new(&kubectl);
        command
            .args(["proxy", "--port=0", "--disable-filter", "--api-prefix", PREFIX])
            .env_clear()
            .env("KUBECONFIG", root);
        let mut gateway = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
        let mut lines = BufReader::new(gateway.stdout.take().context("no output")?).lines();
        let serving = tokio::time::timeout(wait::DEFAULT_TIMEOUT, lines.next_line()).await??.unwrap_or_default();
        let gateway_port = serving.rsplit(':').next().unwrap_or_default().parse()?;
        Ok(Some(Self { folder, kubectl, port, gateway_port, _running: [gateway, server, etcd] }))
    }
}
