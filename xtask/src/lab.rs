//! `cargo xtask lab up|down`
//!
//! A background process holds the lab for as long as its kubeconfig exists. The API is relayed out through a Unix
//! socket, which network namespaces do not confine: loopback port → socket → API server.

use std::fs::{self, File};
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, bail, ensure};
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::{Cluster, Lab, image, wait};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Tells labs apart
    #[arg(long, global = true, default_value = "lab")]
    name: String,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start a cluster and print how to reach it
    Up {
        #[arg(long, default_value_t = 3)]
        nodes: u8,
    },
    /// End it and remove all that it made
    Down,
    #[command(hide = true)]
    Hold { nodes: u8 },
}

pub fn run(Arguments { action, name }: Arguments) -> Result<()> {
    let is_plain = name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    ensure!(is_plain, "--name takes a letter, then letters, digits and hyphens");
    let folder = tools::cache()?.join("labs").join(&name);
    match action {
        Action::Up { nodes } => up(&folder, &name, nodes),
        Action::Down => down(&folder),
        Action::Hold { nodes } => {
            // The runtime must live as long as the lab.
            let _relay = (!stanchion_lab::is_inside()).then(|| relay_from_loopback(&folder)).transpose()?;
            stanchion_lab::run(async |lab| hold(lab, &folder, &name, nodes).await)
        }
    }
}

fn up(folder: &Path, name: &str, nodes: u8) -> Result<()> {
    if let Some(reason) = stanchion_lab::unavailable() {
        bail!("the lab {reason}");
    }
    stanchion_lab::install()?;
    let kubectl = tools::path(Tool::Kubectl)?;
    create_private(folder)?;
    let mut lock = File::options().append(true).create(true).open(folder.join("pid"))?;
    ensure!(lock.try_lock().is_ok(), "this lab is up already; `cargo xtask lab down` ends it");
    lock.set_len(0)?;
    for stale in ["kubeconfig", "api.sock"] {
        let _ = fs::remove_file(folder.join(stale));
    }

    let log = File::create(folder.join("log"))?;
    let mut holder = Command::new("setsid");
    holder.arg(env::current_exe()?).args(["lab", "--name", name, "hold", &nodes.to_string()]);
    // Through its standard input the holder keeps the lock until it ends.
    let mut holder = holder.stdin(Stdio::from(lock.try_clone()?)).stdout(log.try_clone()?).stderr(log).spawn()?;
    writeln!(lock, "{}", holder.id())?;

    let (kubeconfig, deadline) = (folder.join("kubeconfig"), Instant::now() + 3 * wait::DEFAULT_TIMEOUT);
    while !kubeconfig.exists() {
        if holder.try_wait()?.is_some() || Instant::now() > deadline {
            holder.kill()?;
            bail!("the lab did not come up:\n{}", fs::read_to_string(folder.join("log"))?);
        }
        thread::sleep(POLL);
    }
    println!("# Nodes: {nodes}. Image: {}. End it with `cargo xtask lab down`.", image::BUSYBOX);
    println!("export KUBECONFIG='{}'", kubeconfig.display());
    println!("alias kubectl='{}'", kubectl.display());
    Ok(())
}

/// Whoever reads the kubeconfig can run privileged pods on this machine.
fn create_private(folder: &Path) -> Result<()> {
    Ok(std::os::unix::fs::DirBuilderExt::mode(fs::DirBuilder::new().recursive(true), 0o700).create(folder)?)
}

fn down(folder: &Path) -> Result<()> {
    let Ok(lock) = File::open(folder.join("pid")) else {
        println!("This lab is not up.");
        return Ok(());
    };
    let was_serving = fs::remove_file(folder.join("kubeconfig")).is_ok();
    ensure!(was_serving || lock.try_lock().is_ok(), "this lab is still starting or ending; try again shortly");
    wait::for_lock(&lock, "the lab")?;
    Ok(fs::remove_dir_all(folder)?)
}

fn relay_from_loopback(folder: &Path) -> Result<tokio::runtime::Runtime> {
    let runtime = tokio::runtime::Runtime::new()?;
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    fs::write(folder.join("address"), listener.local_addr()?.to_string())?;
    let socket: PathBuf = folder.join("api.sock");
    runtime.spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let socket = socket.clone();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut UnixStream::connect(socket).await?).await });
        }
    });
    Ok(runtime)
}

async fn hold(lab: Lab, folder: &Path, name: &str, nodes: u8) -> Result<()> {
    let cluster = Cluster::start(&lab, name).await?;
    let mut running = Vec::new();
    for number in 1..=nodes {
        running.push(cluster.add_node(&format!("node-{number}")).await?);
    }

    let (listener, api) = (UnixListener::bind(folder.join("api.sock"))?, cluster.api_address());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut TcpStream::connect(api).await?).await });
        }
    });
    let relay: SocketAddr = fs::read_to_string(folder.join("address"))?.parse()?;
    let (draft, kubeconfig) = (folder.join("kubeconfig.new"), folder.join("kubeconfig"));
    fs::write(&draft, cluster.kubeconfig_through(relay)?)?;
    fs::rename(draft, &kubeconfig)?;
    while kubeconfig.exists() {
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}
