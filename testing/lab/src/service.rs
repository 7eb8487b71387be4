//! A server program that cannot outlive the test that started it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;

/// `read` returns when our end of the pipe closes: on drop, and also when this process is killed.
const SUPERVISOR: &str = r#"folder=$PWD; "$@" >log 2>&1 & read -r _; kill -KILL $!; wait; rm -rf "$folder" $LEFTOVERS"#;

pub(crate) struct Service {
    supervisor: Child,
    folder: TempDir,
}

impl Service {
    /// Runs `program` in a fresh folder, which is also its home, with no variables but `env`.
    /// The folder is removed at the end, and so is `leftovers`: paths without spaces that it writes elsewhere.
    pub fn start(program: &Path, arguments: &[String], env: &[(&str, &str)], leftovers: &[String]) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("stanchion-").tempdir()?;
        let supervisor = Command::new("/bin/sh")
            .args(["-c", SUPERVISOR, "sh"])
            .arg(program)
            .args(arguments)
            .current_dir(&folder)
            .env_clear()
            .envs([("HOME", folder.path()), ("TMPDIR", folder.path()), ("PATH", Path::new("/usr/bin:/bin"))])
            .envs(env.iter().copied())
            .env("LEFTOVERS", leftovers.join(" "))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Ctrl-C must not end the supervisor before it has cleaned up.
            .process_group(0)
            .spawn()
            .with_context(|| format!("starting {}", program.display()))?;
        Ok(Self { supervisor, folder })
    }

    /// What the program has printed so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.supervisor.wait();
    }
}

/// A client that makes each request once, directly, on a connection of its own.
pub(crate) fn plain_http(timeout: Duration) -> Result<reqwest::Client> {
    // reqwest wants a TLS provider even for plain HTTP. An error only means that there is one.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = reqwest::Client::builder()
        .no_proxy()
        .pool_max_idle_per_host(0)
        .retry(reqwest::retry::never())
        .redirect(reqwest::redirect::Policy::none())
        .timeout(timeout);
    Ok(client.build()?)
}
