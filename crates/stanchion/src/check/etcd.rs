//! etcd-operator's clusters, backups and restores.

use serde_json::{Value, json};
use stanchion_etcd::api::{BackupSpec, Defaults, Key, Kind, RestoreSpec, Source, Spec, definition};
use stanchion_input::Document;
use stanchion_input::tree::Node;

use super::Problem;
use super::manifest::{self, text};
use super::report::Severity;
use super::schema::{SpecCase, validate};

pub fn check(document: &Document) -> Option<Vec<Problem>> {
    let group = manifest::group(document);
    let is_our_group = Kind::ALL.iter().any(|kind| kind.resource().group == group);
    let kind =
        Kind::ALL.into_iter().find(|kind| document.kind().is_some_and(|it| it.eq_ignore_ascii_case(&kind.to_string())));
    let kind = match kind {
        Some(kind) if is_our_group || (group.is_empty() && kind != Kind::Cluster) => kind,
        None if is_our_group => {
            return Some(vec![Problem::error("kind", "write EtcdCluster, EtcdBackup or EtcdRestore")]);
        }
        _ => return None,
    };
    let object = manifest::to_json(document.root());
    let key = Key::new(
        kind,
        text(&object, "/metadata/namespace").unwrap_or("default"),
        text(&object, "/metadata/name").unwrap_or("generated"),
    );
    let spec = document.root().field("spec");
    let read = match kind {
        Kind::EtcdCluster | Kind::Cluster => cluster(&key, &object, spec),
        Kind::EtcdBackup => BackupSpec::read(&key, &object).map(|spec| unsupported(&spec.unsupported)),
        Kind::EtcdRestore => restore(&key, &object, spec),
    };
    let mut problems = read.unwrap_or_else(refused);
    if find(spec, "s3.forcePathStyle").and_then(Node::text) == Some("false") {
        problems.push(Problem::warning("spec.s3.forcePathStyle", "requests are always in path style: remove this"));
    }
    let mut problems = validate(&definition(kind, true), &object, SpecCase::Any, problems);
    problems.extend(manifest::check_type(document, &kind.resource().api_version, &kind.to_string()));
    Some(problems)
}

fn cluster(key: &Key, object: &Value, written: Option<&Node>) -> stanchion_etcd::Result<Vec<Problem>> {
    let from_flags = Defaults { s3_bucket: Some("from-the-flag".to_owned()), aws_secret: None };
    let (spec, needs_flag) = match Spec::read(key, object, &Defaults::default()) {
        Ok(spec) => (spec, false),
        Err(error) => (Spec::read(key, object, &from_flags).map_err(|_| error)?, true),
    };
    let is_unset = |field| find(written, field).is_none();
    let warnings = [
        (needs_flag, "spec.backup", "it names no bucket: add one, or run the operator with --backup-s3-bucket"),
        (spec.version.can_lose_writes(), "spec.version", "3.5.0 to 3.5.2 can lose writes: choose a later 3.5"),
        (
            spec.pod.persistent_volume_claim_spec.is_some() && is_unset("volumeReclaimPolicy"),
            "spec.pod.persistentVolumeClaimSpec",
            "the claims now outlive the cluster: set spec.volumeReclaimPolicy to Retain, or to Delete as before",
        ),
        (
            spec.backup.is_some() && spec.self_hosted.is_none() && is_unset("recovery.automatic"),
            "spec.backup",
            "a lost quorum is no longer restored by itself: set spec.recovery.automatic to true or false",
        ),
    ];
    let warnings = warnings.into_iter().filter(|(applies, ..)| *applies);
    Ok(warnings
        .map(|(_, field, message)| Problem::warning(field, message))
        .chain(unsupported(&spec.unsupported))
        .collect())
}

fn restore(key: &Key, object: &Value, written: Option<&Node>) -> stanchion_etcd::Result<Vec<Problem>> {
    let spec = RestoreSpec::read(key, object)?;
    let mut problems = Vec::new();
    if let Some(cluster_spec) = &spec.cluster_spec {
        let key = Key::new(Kind::EtcdCluster, &key.namespace, &spec.cluster);
        problems = cluster(&key, &json!({"spec": cluster_spec}), find(written, "clusterSpec")).unwrap_or_else(refused);
        for problem in &mut problems {
            problem.field = problem.field.replacen("spec", "spec.clusterSpec", 1);
        }
    } else if spec.confirmation.is_none() && matches!(spec.source, Some(Source::Object(_) | Source::History { .. })) {
        let message =
            "a healthy cluster's data is now replaced only with this: add the ID from `kubectl get etcd -o wide`";
        problems.push(Problem::warning("spec.confirmClusterID", message));
    }
    Ok(problems)
}

fn find<'a>(spec: Option<&'a Node>, field: &str) -> Option<&'a Node> {
    field.split('.').try_fold(spec?, Node::field)
}

fn refused(error: stanchion_etcd::Error) -> Vec<Problem> {
    vec![Problem::from_message(Severity::Error, &error.to_string())]
}

fn unsupported(lines: &[String]) -> Vec<Problem> {
    lines.iter().map(|line| Problem::from_message(Severity::Warning, line)).collect()
}
