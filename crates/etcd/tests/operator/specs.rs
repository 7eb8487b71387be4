//! Specs as people have written them.

use std::path::Path;

use serde_json::{Value, json};
use stanchion_etcd::api::{BackupSpec, Defaults, Key, Kind, RestoreSpec, Spec};
use stanchion_lab::requirements;

/// What the templates among the samples leave to be filled in.
pub const BLANKS: [(&str, &str); 5] = [
    ("<full-s3-path>", "bucket/key"),
    ("<aws-secret>", "aws"),
    ("<etcd-cluster-endpoints>", "\"http://example-client:2379\""),
    ("${etcd_version}", "3.1.8"),
    ("${bootstrap_etcd_service_ip}", "10.3.0.20"),
];

/// The error, or what is unsupported.
fn verdict(object: &Value) -> Result<String, String> {
    let kind = Kind::ALL.into_iter().find(|kind| object["kind"] == kind.to_string()).unwrap();
    let key = Key::new(kind, "default", object["metadata"]["name"].as_str().unwrap());
    let unsupported = match kind {
        Kind::EtcdBackup => BackupSpec::read(&key, object).map(|spec| spec.unsupported),
        Kind::EtcdRestore => RestoreSpec::read(&key, object).map(|_| Vec::new()),
        _ => Spec::read(&key, object, &Defaults::default()).map(|spec| spec.unsupported),
    };
    unsupported.map(|lines| lines.join("; ")).map_err(|error| error.to_string())
}

fn cluster(spec: Value) -> Result<String, String> {
    verdict(&json!({"kind": "EtcdCluster", "metadata": {"name": "example"}, "spec": spec}))
}

fn objects_in(folder: &Path) -> Vec<(String, Value)> {
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|path| path.extension().is_some_and(|it| it == "yaml" || it == "json"));
    let objects = |path: std::path::PathBuf| {
        let mut text = std::fs::read_to_string(&path).unwrap();
        // kubectl drops this repeated key.
        let repeated = ("    - name: ETCD_AUTO_COMPACTION_RETENTION\n      value: \"1\"\n      name:", "    - name:");
        BLANKS.iter().chain([&repeated]).for_each(|(blank, filling)| text = text.replace(blank, filling));
        let name = path.file_name().unwrap().display().to_string();
        let documents = stanchion_input::parse(&name, text.as_bytes()).unwrap();
        documents.iter().map(|document| (name.clone(), document.decode().unwrap())).collect::<Vec<_>>()
    };
    files.flat_map(objects).collect()
}

#[test]
fn every_sample_works_and_only_backups_to_a_volume_are_unsupported() {
    let Some(folder) = requirements::samples("etcd") else { return };
    let objects = objects_in(&folder);
    assert!(objects.len() >= 18);
    for (file, object) in objects {
        let unsupported = verdict(&object).unwrap_or_else(|error| panic!("{file}: {error}"));
        let is_on_volume = object["spec"]["backup"]["storageType"] == "PersistentVolume";
        assert!(
            if is_on_volume {
                unsupported.contains("PersistentVolume is not supported")
            } else {
                unsupported.is_empty()
            },
            "{file}: {unsupported}"
        );
    }
}

#[test]
fn the_examples_use_nothing_that_is_unsupported() {
    let objects = objects_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/etcd"));
    assert!(!objects.is_empty());
    for (file, object) in objects {
        assert_eq!(verdict(&object), Ok(String::new()), "{file}");
    }
}

#[test]
fn a_bad_spec_names_its_field() {
    let cases = [
        (Value::Null, "spec: this field is required"),
        (json!({}), "spec.size: set it between 1 and 7"),
        (json!({"size": -1}), "spec.size: expected a whole number"),
        (json!({"size": 3, "version": "v${etcd_version}"}), "spec.version: "),
        (json!({"size": 3, "TLS": {"static": {"operatorSecret": "x"}}}), "spec.TLS.static.member.serverSecret: "),
        (
            json!({"size": 3, "TLS": {"static": {"member": {"peerSecret": "../x"}}}}),
            "spec.TLS.static.member.peerSecret: ",
        ),
        (json!({"size": 3, "pod": {"tolerations": "all"}}), "spec.pod.tolerations: expected a list"),
        (json!({"size": 3, "pod": {"labels": {"etcd_cluster": "other"}}}), "spec.pod.labels: "),
        (
            json!({"size": 3, "selfHosted": {"bootMemberClientEndpoint": "https://${ip}:12379"}}),
            "spec.selfHosted.bootMember",
        ),
        (
            json!({"size": 3, "networkPolicy": {"clients": [{"namespaceSelector": {"matchLabel": {"team": "a"}}}]}}),
            "spec.networkPolicy.clients.0.namespaceSelector.matchLabel is not supported",
        ),
        (json!({"size": 3, "backup": {"storageType": "OSS"}}), "spec.backup: storage type OSS is not supported"),
        (json!({"size": 3, "backup": {}, "restore": {}}), "spec.restore.storageType PersistentVolume is not supported"),
    ];
    for (spec, beginning) in cases {
        let error = cluster(spec).unwrap_err();
        assert!(error.starts_with(beginning), "{error}");
    }
    let too_long = json!({"kind": "EtcdCluster", "metadata": {"name": "a".repeat(53)}, "spec": {"size": 1}});
    assert!(verdict(&too_long).unwrap_err().contains("at most 52"));
}

#[test]
fn nothing_is_silently_ignored() {
    let env = json!([{"name": "ETCD_FORCE_NEW_CLUSTER", "value": "true"}]);
    let pod = json!({"resources": {"limit": {}}, "etcdEnv": env, "busyboxImage": "busybox"});
    let unsupported = cluster(json!({"Size": "3", "service": {"name": "x"}, "pod": pod})).unwrap();
    for field in ["spec.service is", "spec.pod.resources.limit is", "ETCD_FORCE_NEW_CLUSTER", "spec.pod.busyboxImage"] {
        assert!(unsupported.contains(field), "{unsupported}");
    }
}

#[test]
fn a_backup_finds_its_cluster_by_any_name_of_its_services() {
    let is_of_example = |url: &str| {
        let data = json!({"spec": {"etcdEndpoints": [url], "s3": {"path": "bucket/key"}}});
        BackupSpec::read(&Key::new(Kind::EtcdBackup, "prod", "b"), &data)
            .unwrap()
            .clusters("prod")
            .contains(&"example".to_owned())
    };
    for url in
        ["example-client:2379", "http://example.prod:2379", "http://example-abc.example.prod.svc.cluster.local:2379"]
    {
        assert!(is_of_example(url), "{url}");
    }
    assert!(!is_of_example("http://example-client.test.svc:2379") && !is_of_example("http://10.0.0.1:2379"));
}

/// A change here restarts every member of every cluster.
#[test]
fn the_fingerprint_of_a_pod_spec_is_stable() {
    let read = |spec| {
        Spec::read(&Key::new(Kind::EtcdCluster, "default", "example"), &json!({"spec": spec}), &Defaults::default())
            .unwrap()
    };
    let plain = read(json!({"size": 3})).pod_fingerprint();
    assert_eq!(plain, "7a1b51a8f9");
    assert_eq!(
        read(json!({"size": 5, "version": "3.5.16", "pod": {"labels": {}, "tmpfs": false}})).pod_fingerprint(),
        plain
    );
    assert_ne!(read(json!({"size": 3, "pod": {"labels": {"a": "b"}}})).pod_fingerprint(), plain);
}

#[test]
fn a_slip_in_a_backup_policy_or_a_moment_is_an_error_that_names_its_field() {
    let read = |kind, more: Value| {
        let mut spec = json!({"s3": {"path": "bucket/etcd/", "awsSecret": "aws"}});
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let (key, object) = (Key::new(kind, "default", "a"), json!({"spec": spec}));
        match kind {
            Kind::EtcdBackup => BackupSpec::read(&key, &object).map(|spec| spec.schedule.location.key),
            _ => RestoreSpec::read(&key, &object).map(|spec| spec.source.unwrap().to_string()),
        }
        .map_err(|error| error.to_string())
    };
    let backup = |mut policy: Value| {
        policy["continuous"] = json!(true);
        read(Kind::EtcdBackup, json!({"clusterName": "a", "backupPolicy": policy}))
    };
    assert_eq!(
        backup(json!({"schedule": "@hourly", "retention": {"daily": 7}, "verifySchedule": "never"})).unwrap(),
        "etcd"
    );
    for (policy, words) in [
        (json!({"encrypt": {"recipients": ["age1"]}}), "spec.backupPolicy.encrypt is not supported"),
        (json!({"encryption": {}}), "encryption.recipients: this field is required"),
        (json!({"encryption": {"recipients": ["ssh-ed25519 AAAA"]}}), "encryption.recipients: write a public key"),
        (json!({"retention": {"dayly": 7, "hourly": 1}}), "retention.dayly is not supported"),
        (json!({"retention": {"daily": -1}}), "retention.daily"),
        (json!({"schedule": "hourly"}), "backupPolicy.schedule: write a cron schedule"),
        (json!({"schedule": "@hourly", "backupIntervalInSecond": 60}), "give either"),
    ] {
        assert!(backup(policy.clone()).unwrap_err().contains(words), "{policy}");
    }

    let restore = |more| read(Kind::EtcdRestore, more);
    assert_eq!(
        restore(json!({"toTime": "2026-01-05 13:00:00+01:00"})).unwrap(),
        "2026-01-05T12:00:00Z in s3://bucket/etcd"
    );
    for (more, words) in [
        (json!({"toTime": "2026-01-05T12:00:00"}), "spec.toTime: write `latest`, or a time with its zone"),
        (json!({"toTime": ""}), "spec.toTime"),
        (json!({"toRevision": 0}), "spec.toRevision"),
        (json!({"toRevision": 5, "toTime": "latest"}), "give either"),
    ] {
        assert!(restore(more.clone()).unwrap_err().contains(words), "{more}");
    }
}
