//! Runs a kubeconfig's credential plugin.

use std::io::{self, IsTerminal, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;

use super::ClientError;
use super::credentials::{Credentials, Identity, bearer, renewal_time};
use super::error::PluginFailure;

/// Long enough for a person to log in with a browser.
const DEADLINE: Duration = Duration::from_mins(5);

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

pub(super) fn run(exec: &ExecConfig) -> Result<Credentials, ClientError> {
    let failed = |failure| ClientError::Plugin { command: exec.command.clone().unwrap_or_default(), failure };
    let printed = output(exec).map_err(failed)?;
    let ExecCredential { status } =
        serde_saphyr::from_slice(&printed).map_err(|_| failed(PluginFailure::NoCredential))?;
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let authorization = given(status.token).as_deref().map(bearer).transpose()?;
    let identity = given(status.client_certificate_data).zip(given(status.client_key_data));
    let identity = identity.map(|(certificates, key)| Identity { certificates: certificates.into(), key: key.into() });
    if authorization.is_none() && identity.is_none() {
        return Err(failed(PluginFailure::NoCredential));
    }
    let renew_at = status.expiration_timestamp.map(renewal_time);
    Ok(Credentials { authorization, identity, renew_at })
}

/// Its standard error is ours, since that is where it asks the user to log in.
fn output(exec: &ExecConfig) -> Result<Vec<u8>, PluginFailure> {
    let is_interactive = exec.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    if exec.interactive_mode == Some(ExecInteractiveMode::Always) && !is_interactive {
        return Err(PluginFailure::NoTerminal);
    }
    let mut spec = serde_json::Map::from_iter([("interactive".to_owned(), json!(is_interactive))]);
    spec.extend(exec.cluster.as_ref().map(|cluster| ("cluster".to_owned(), json!(cluster))));
    let request = json!({"kind": "ExecCredential", "apiVersion": exec.api_version, "spec": spec});
    let variables = exec.env.iter().flatten();
    let variables = variables.filter_map(|it| Some((it.get("name")?, it.get("value").map_or("", String::as_str))));

    let mut command = Command::new(exec.command.as_deref().unwrap_or_default());
    command.args(exec.args.iter().flatten()).envs(variables).env("KUBERNETES_EXEC_INFO", request.to_string());
    command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() }).stdout(Stdio::piped());
    finish(command.spawn().map_err(|cause| PluginFailure::NotRun { cause, hint: exec.install_hint.clone() })?)
}

fn finish(mut child: Child) -> Result<Vec<u8>, PluginFailure> {
    let (sender, receiver) = mpsc::channel();
    let stdout = child.stdout.take();
    std::thread::spawn(move || {
        let mut printed = Vec::new();
        let read = stdout.map(|stdout| stdout.take(stanchion_input::MAX_BYTES as u64).read_to_end(&mut printed));
        let _ = sender.send(read.transpose().map(|_| printed));
    });
    let printed = receiver.recv_timeout(DEADLINE);
    if printed.is_err() {
        let _ = child.kill();
    }
    let not_run = |cause| PluginFailure::NotRun { cause, hint: None };
    let status = child.wait().map_err(not_run)?;
    let printed = printed.map_err(|_| PluginFailure::TimedOut(DEADLINE))?.map_err(not_run)?;
    if status.success() { Ok(printed) } else { Err(PluginFailure::Failed(status)) }
}
