//! Each case is given to the real kubectl and to our client, which both ask a real API server who they are.

use std::fs;
use std::process::Stdio;

use anyhow::{Result, ensure};
use http::Request;
use kube::Client;
use serde_json::{Value, json};
use stanchion_control::{connect, context_config, error_chain, read_kubeconfig};
use stanchion_lab::pki::Identity;
use stanchion_lab::wait::DEFAULT_TIMEOUT;
use tokio::process::Command;

use super::cases::{self, Case, Outcome};
use super::proxy::Proxy;
use super::server::Server;

/// Each case has an environment of its own, so this test runs itself again as our client.
const CHILD: &str = "STANCHION_TEST_CHILD";
const REPLY: &str = "REPLY ";

pub async fn who_am_i(client: &Client) -> Result<Value> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let request = Request::post("/apis/authentication.k8s.io/v1/selfsubjectreviews");
    let request = request.header("content-type", "application/json").body(review.to_string().into_bytes())?;
    client.request(request).await.map_err(|error| anyhow::anyhow!(error_chain(&error)))
}

async fn as_our_client() -> Result<()> {
    let reply = who_am_i(&connect(context_config(&read_kubeconfig(None)?, None)?)?).await?;
    Ok(std::io::Write::write_all(&mut std::io::stdout(), format!("\n{REPLY}{reply}\n").as_bytes())?)
}

/// The user as the server saw it and what the proxies were asked for, or else the error.
async fn ask(mut command: Command, case: &Case, server: &Server, proxies: &[Proxy]) -> Result<Result<Seen, String>> {
    let home = server.folder.path();
    command.env_clear().envs([("HOME", home), ("PATH", format!("/usr/bin:/bin:{}", home.display()).as_ref())]);
    command.env(CHILD, "1").envs(case.variables.iter().cloned()).current_dir(home.join("elsewhere"));
    let output =
        tokio::time::timeout(DEFAULT_TIMEOUT, command.stdin(Stdio::null()).kill_on_drop(true).output()).await??;
    let mut route: Vec<_> = proxies.iter().flat_map(Proxy::take_requests).collect();
    route.dedup();
    let printed = String::from_utf8(output.stdout)?;
    if !output.status.success() {
        return Ok(Err(printed + &String::from_utf8(output.stderr)?));
    }
    let reply = printed.lines().find_map(|line| line.strip_prefix(REPLY)).unwrap_or(&printed);
    let user = serde_json::from_str::<Value>(reply)?["status"]["userInfo"].take();
    Ok(Ok(Seen { user, route: route.join(", ") }))
}

#[derive(Debug, PartialEq)]
struct Seen {
    user: Value,
    route: String,
}

#[tokio::test]
async fn we_reach_the_server_as_the_same_user_and_by_the_same_route_as_kubectl() -> Result<()> {
    if std::env::var_os(CHILD).is_some() {
        return as_our_client().await;
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let Some(server) = Server::start().await? else { return Ok(()) };
    let text = |name: &str| fs::read_to_string(server.folder.path().join(name));
    let identity = Identity { certificate: text("proxy.crt")?, key: text("proxy.key")? };
    let start = |scheme| Proxy::start(scheme, &identity);
    let proxies = [start("http").await?, start("https").await?, start("socks5").await?];

    let mut faults = Vec::new();
    for case in cases::all(&server, proxies.each_ref().map(|proxy| proxy.address)) {
        for (name, content) in &case.files {
            fs::write(server.folder.path().join(name), content)?;
        }
        let (mut kubectl, mut ours) = (Command::new(&server.kubectl), Command::new(std::env::current_exe()?));
        kubectl.args(["auth", "whoami", "--output=json"]);
        ours.args(["--exact", &test]);
        let kubectl = ask(kubectl, &case, &server, &proxies).await?;
        let ours = ask(ours, &case, &server, &proxies).await?;
        let is_right = match (&case.outcome, &ours) {
            (Outcome::User(name), Ok(seen)) => {
                seen.user["username"] == *name && seen.route == case.route && kubectl == ours
            }
            (Outcome::UserUnlikeKubectl(name), Ok(seen)) => seen.user["username"] == *name && kubectl.is_err(),
            (Outcome::Refused(cause), Err(said)) => {
                said.contains(cause) && !said.contains("panicked") && kubectl.is_err()
            }
            _ => false,
        };
        if !is_right {
            faults
                .push(format!("{}: expected {:?}\n  kubectl: {kubectl:?}\n  ours: {ours:?}", case.name, case.outcome));
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    a_plugins_new_certificate_is_used_once_the_old_one_has_expired(&server).await
}

async fn a_plugins_new_certificate_is_used_once_the_old_one_has_expired(server: &Server) -> Result<()> {
    let file = |name: &str| server.folder.path().join(name);
    let offer = |user: &str, expiry: &str| {
        let mut status = cases::certificate_status(server, user);
        status["expirationTimestamp"] = json!(expiry);
        fs::write(file("offered"), json!({"status": status}).to_string())
    };
    let mut config = context_config(&read_kubeconfig(Some(&file("root.json")))?, None)?;
    config.auth_info = serde_json::from_value(json!({"exec": {"command": "cat", "args": [file("offered")]}}))?;
    offer("alice", "2001-01-01T00:00:00Z")?;
    let client = connect(config)?;
    for (offered, expiry, seen) in [("alice", "2001", "alice"), ("rsa", "2999", "rsa"), ("alice", "2999", "rsa")] {
        offer(offered, &format!("{expiry}-01-01T00:00:00Z"))?;
        assert_eq!(who_am_i(&client).await?["status"]["userInfo"]["username"], seen);
    }
    Ok(())
}
