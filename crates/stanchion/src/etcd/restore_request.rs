//! Creates an EtcdRestore, and follows it.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, PostParams};
use serde_json::{Value, json};
use stanchion_control::condition::{self, Condition, READY};
use stanchion_control::task::termination;
use stanchion_control::tunnel::{PodPort, Tunnel};
use stanchion_control::write::{DEADLINE, with_timeout};
use stanchion_etcd::api::Kind;
use stanchion_etcd::api::names::SCOPE_ANNOTATION;
use stanchion_etcd::picture::{RequestId, Uid};
use stanchion_etcd::reason::ReasonCode;
use stanchion_etcd::record::{Record, Stage};
use stanchion_etcd::restore_helper::{self, UPLOAD_PORT};
use stanchion_input::go::format_duration;
use tokio::net::TcpStream;

use super::mebibytes;
use super::operator::{self, HOW_TO_START_ONE, NO_OPERATOR};
use super::target::Found;
use crate::terminal;

const POLL: Duration = Duration::from_millis(500);
/// An operator that runs says something at once, or when it has taken over a lock.
const OPERATOR_TIMEOUT: Duration = Duration::from_secs(90);
const OPERATOR_POLL: Duration = Duration::from_secs(5);
/// How often to say that nothing has changed.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(20);
/// Nothing comes of waiting for these.
const REFUSALS: [ReasonCode; 5] = [
    ReasonCode::InvalidSpec,
    ReasonCode::ConfirmationRequired,
    ReasonCode::RestoreRefused,
    ReasonCode::RestoreFailing,
    ReasonCode::DataLost,
];

/// Until the restored member has taken over, a failure or Ctrl-C withdraws the request and leaves all as it was.
pub async fn request(
    cluster: &Found,
    mut spec: Value,
    ignores_v2_keys: bool,
    file: Option<&Path>,
    timeout: Duration,
) -> Result<()> {
    let (key, restores) = (&cluster.key, Kind::EtcdRestore.api(&cluster.client, Some(&cluster.key.namespace)));
    if let Some(spec) = spec.as_object_mut() {
        spec.insert("etcdCluster".into(), json!({"name": key.name}));
        spec.extend(ignores_v2_keys.then(|| ("ignoreV2Keys".into(), true.into())));
    }
    let mut object = DynamicObject::new("", &Kind::EtcdRestore.resource()).data(json!({"spec": spec}));
    (object.metadata.name, object.metadata.generate_name) = (None, Some(format!("{}-", key.name)));
    // The operator that serves the cluster must take this up too, and passes it on to a cluster that it creates.
    object.annotations_mut().extend(cluster.object.annotations().clone().remove_entry(SCOPE_ANNOTATION));
    let interrupted = termination().context("cannot listen for signals")?;
    let object = with_timeout(DEADLINE, restores.create(&PostParams::default(), &object))
        .await
        .context("cannot create an EtcdRestore")?;
    let name = object.name_any();
    terminal::note(format_args!("Created EtcdRestore {}/{name}.", key.namespace));

    let outcome = tokio::select! {
        outcome = follow(cluster, &object, file) => outcome,
        error = watch_operator(cluster) => Err(error),
        () = tokio::time::sleep(timeout) => Err(anyhow::anyhow!("the cluster is not healthy after {}", format_duration(timeout))),
        () = interrupted => Err(anyhow::anyhow!("interrupted")),
    };
    if outcome.is_err() {
        let has_taken_over =
            async || record(cluster).await.map(|record| record.restored.is_some_and(|it| it.request == id_of(&object)));
        let is_withdrawn = matches!(has_taken_over().await, Ok(false))
            && with_timeout(DEADLINE, restores.delete(&name, &DeleteParams::default())).await.is_ok()
            && matches!(has_taken_over().await, Ok(false));
        terminal::note(if is_withdrawn {
            "Withdrew it."
        } else {
            "The operator carries on with it: see `stanchion etcd status`."
        });
    }
    outcome
}

fn id_of(restore: &DynamicObject) -> RequestId {
    RequestId::Object(Uid::of(restore))
}

async fn record(cluster: &Found) -> Result<Record> {
    let object = with_timeout(DEADLINE, cluster.key.api(&cluster.client).get_opt(&cluster.key.name)).await?;
    Ok(object.as_ref().map(Record::of).unwrap_or_default())
}

/// Says when the operator stops and when it is back. Returns only if it stays away.
async fn watch_operator(cluster: &Found) -> anyhow::Error {
    let mut absent_since = None;
    loop {
        tokio::time::sleep(OPERATOR_POLL).await;
        match (operator::is_running(cluster).await, absent_since) {
            (Some(false), None) => {
                terminal::note(format_args!("Waiting: {NO_OPERATOR}; {HOW_TO_START_ONE}."));
                absent_since = Some(Instant::now());
            }
            (Some(false), Some(since)) if since.elapsed() > OPERATOR_TIMEOUT => return anyhow::anyhow!(NO_OPERATOR),
            (Some(true), Some(_)) => {
                terminal::note("An operator runs again.");
                absent_since = None;
            }
            _ => {}
        }
    }
}

async fn follow(cluster: &Found, restore: &DynamicObject, file: Option<&Path>) -> Result<()> {
    let restores = Kind::EtcdRestore.api(&cluster.client, Some(&cluster.key.namespace));
    let (started, mut progress, mut sent_to) = (Instant::now(), "waiting for the operator".to_owned(), None);
    let mut shown = started;
    loop {
        tokio::time::sleep(POLL).await;
        if shown.elapsed() >= PROGRESS_INTERVAL {
            let elapsed = format_duration(Duration::from_secs(started.elapsed().as_secs()));
            terminal::note(format_args!("After {elapsed}: {progress}"));
            shown = Instant::now();
        }
        let status = match with_timeout(DEADLINE, restores.get(&restore.name_any())).await {
            Ok(object) => object.data.pointer("/status/conditions").cloned(),
            Err(error) if error.code().is_some_and(|code| code < 429) => bail!("cannot read the EtcdRestore: {error}"),
            Err(_) => continue,
        };
        let conditions: Vec<Condition> =
            status.and_then(|conditions| serde_json::from_value(conditions).ok()).unwrap_or_default();
        match condition::find(&conditions, READY) {
            None if started.elapsed() > OPERATOR_TIMEOUT => {
                bail!("no operator has answered: is `stanchion etcd run` running?")
            }
            Some(ready) if ready.is_true() => {
                terminal::result(format_args!("{} is healthy. It was {}.", cluster.key, ready.message));
                return Ok(());
            }
            Some(ready) if REFUSALS.iter().any(|why| why.to_string() == ready.reason) => {
                let message = ready.message.replace("set spec.confirmClusterID to", "give --confirm");
                bail!("{}", message.replace("set spec.ignoreV2Keys to true", "add --ignore-v2-keys"));
            }
            Some(ready) if ready.message != progress => {
                (progress, shown) = (ready.message.clone(), Instant::now());
                terminal::note(&progress);
            }
            _ => {}
        }
        let (Some(file), Ok(record)) = (file, record(cluster).await) else { continue };
        let is_ours = record.restore.is_some_and(|it| it.request == id_of(restore));
        let seed = record
            .members
            .into_iter()
            .find(|(name, recorded)| is_ours && recorded.stage == Stage::Seeding && sent_to.as_ref() != Some(name));
        if let Some((pod, _)) = seed.filter(|(_, recorded)| recorded.node.is_some()) {
            let target = PodPort { namespace: cluster.key.namespace.clone(), pod, port: UPLOAD_PORT };
            let tunnel = Tunnel::open(cluster.client.clone(), &target).await?;
            if restore_helper::send_upload(file, TcpStream::connect(tunnel.address()).await?).await? {
                let size = mebibytes(file.metadata().map_or(0, |file| file.len()));
                terminal::note(format_args!("Sent {} ({size}) to {}.", file.display(), target.pod));
                sent_to = Some(target.pod);
            } else if let Some(refusal) = tunnel.failure().filter(|failure| failure.contains("403")) {
                bail!("{refusal}");
            }
        }
    }
}
