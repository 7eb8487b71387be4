//! What a release stored is read by today's code, and written back without loss.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stanchion_control::hold::Hold;
use stanchion_etcd::api::{BackupSpec, Defaults, Key, Kind, Location, RestoreSpec, Spec, names};
use stanchion_etcd::snapshot::Store;
use stanchion_federation::api::{self as fed, crd::Crd, type_config::TypeConfig};
use stanchion_roll::api::keys;
use stanchion_roll::picture::InstanceId;
use stanchion_roll::record::{Fragments, Layout, Mark, Record};

use crate::playback::{BUCKET, Playback};
use crate::program::{json_values, run, stanchion};
use crate::release::{Release, loss};
use crate::source;

type Entries = BTreeMap<String, String>;

#[track_caller]
fn assert_kept(stored: &Value, written: &impl Serialize) {
    assert_eq!(loss(stored, &json!(written), |_, _| false), None, "in {stored}");
}

#[track_caller]
fn assert_text_kept(stored: &str, written: &str) {
    assert_kept(&parse(stored), &parse(written));
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Fails if there is none.
fn of_kind(objects: &[Value], kind: &str) -> Vec<DynamicObject> {
    let found = objects.iter().filter(|object| object["kind"] == kind);
    let found: Vec<_> = found.map(|object| serde_json::from_value(object.clone()).unwrap()).collect();
    assert!(!found.is_empty(), "no {kind} was recorded");
    found
}

fn lease(objects: &[Value], name: &str) -> Entries {
    of_kind(objects, "Lease").iter().find(|lease| lease.name_any() == name).unwrap().annotations().clone()
}

#[test]
fn etcd_specs_and_records_are_read_whole() -> Result<()> {
    for objects in Release::all().iter().map(Release::objects) {
        let mut records = 0;
        for cluster in of_kind(&objects, "EtcdCluster") {
            let spec = Spec::read(&Key::of(Kind::EtcdCluster, &cluster), &cluster.data, &Defaults::default())?;
            assert_eq!(spec.unsupported, [""; 0]);
            if let Some(stored) = cluster.annotations().get(names::RECORD_ANNOTATION) {
                assert_kept(&parse(stored), &stanchion_etcd::record::Record::of(&cluster));
                records += 1;
            }
        }
        assert!(records > 0);
        for backup in of_kind(&objects, "EtcdBackup") {
            assert_eq!(BackupSpec::read(&Key::of(Kind::EtcdBackup, &backup), &backup.data)?.unsupported, [""; 0]);
        }
        for restore in of_kind(&objects, "EtcdRestore") {
            let spec = RestoreSpec::read(&Key::of(Kind::EtcdRestore, &restore), &restore.data)?;
            assert!(spec.source.is_some());
            assert_eq!(json!(spec.confirmation), restore.data["spec"]["confirmClusterID"]);
        }
    }
    Ok(())
}

/// With other fingerprints, an upgrade of Stanchion would restart or replace every member.
#[test]
fn etcd_members_still_count_as_up_to_date_and_keep_their_holds() -> Result<()> {
    for objects in Release::all().iter().map(|release| release.values("cluster.jsonl")) {
        let cluster = &of_kind(&objects, "EtcdCluster")[0];
        let key = Key::of(Kind::EtcdCluster, cluster);
        let spec = Spec::read(&key, &cluster.data, &Defaults::default())?;
        let recorded = stanchion_etcd::record::Record::of(cluster).members;
        let mut members = of_kind(&objects, "Pod");
        members.retain(|pod| pod.metadata.deletion_timestamp.is_none());
        assert_eq!(members.len(), spec.size);
        for pod in members {
            assert!(names::is_member(&key.name, &pod.name_any()));
            assert_eq!(pod.annotations()[names::TEMPLATE_ANNOTATION], spec.pod_fingerprint());
            assert_eq!(recorded[&pod.name_any()].storage, spec.storage_fingerprint());
            let node = of_kind(&objects, "Node").into_iter().find(|it| pod.data["spec"]["nodeName"] == it.name_any());
            let hold = format!("hold.stanchion.dev/{}", names::hold(&key.namespace, &key.name));
            assert!(node.unwrap().annotations().contains_key(&hold));
        }
        let budget = names::budget(&key.name);
        assert_eq!(of_kind(&objects, "PodDisruptionBudget")[0].name_any(), budget);
        assert!(of_kind(&objects, "Service").iter().any(|it| it.name_any() == names::client_service(&key.name)));
    }
    Ok(())
}

#[tokio::test]
async fn backups_are_found_by_their_names_and_would_be_named_the_same() -> Result<()> {
    #[allow(deprecated, reason = "as in main.rs")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    for release in Release::all() {
        let playback = Playback::start(&release).await?;
        let series = Location { endpoint: Some(playback.url.clone()), ..format!("s3://{BUCKET}/example").parse()? };
        let key = b"[default]\naws_access_key_id = dummy\naws_secret_access_key = dummy\n";
        let store = Store::open(&series, Some(&[("credentials".to_owned(), key.to_vec())].into())).await?;
        let found = store.series(false).await?;
        let named: Vec<_> =
            found.iter().map(|backup| store.next_in_series(backup.revision, backup.taken).key).collect();
        assert!(!named.is_empty());
        assert_eq!(named, release.text("backup-names.txt").lines().collect::<Vec<_>>());
    }
    Ok(())
}

fn keeps_federated<S: fed::Spec, T: Default + Serialize + DeserializeOwned>(
    objects: &[Value],
    kind: &str,
    parse: fn(&str) -> fed::Object<S, T>,
) {
    for stored in of_kind(objects, kind) {
        let object = parse(&json!(stored).to_string());
        assert_eq!((object.spec.err(), object.strays), (None, Vec::new()), "{kind}");
        assert_kept(&stored.data["status"], &object.status);
    }
}

#[test]
fn federation_specs_and_statuses_are_read_whole() {
    for objects in &Release::all().iter().map(Release::objects).collect::<Vec<_>>() {
        for kind in ["FederatedNamespace", "FederatedConfigMap", "FederatedDeployment", "FederatedService"] {
            keeps_federated(objects, kind, fed::federated::Federated::parse);
        }
        keeps_federated(objects, "KubeFedCluster", fed::cluster::KubeFedCluster::parse);
        keeps_federated(objects, "KubeFedConfig", fed::config::KubeFedConfig::parse);
        keeps_federated(objects, "FederatedTypeConfig", TypeConfig::parse);
        keeps_federated(objects, "ReplicaSchedulingPreference", fed::preference::Preference::parse);
        keeps_federated(objects, "ServiceDNSRecord", fed::dns::ServiceRecord::parse);
        keeps_federated(objects, "IngressDNSRecord", fed::dns::IngressRecord::parse);
        let state = of_kind(objects, "ConfigMap").into_iter().find(|it| it.name_any() == fed::state::NAME).unwrap();
        assert!(state.data["data"].get(fed::state::State::disabled_entry("jobs.batch")).is_some());
    }
}

#[tokio::test]
async fn every_custom_resource_is_still_served_and_passes_todays_rules() -> Result<()> {
    for release in Release::all() {
        let mut objects = release.values("cluster.jsonl");
        objects
            .retain(|it| ["kubefed.io", "coreos.com"].iter().any(|group| it["apiVersion"].to_string().contains(group)));
        let types = of_kind(&objects, "FederatedTypeConfig").into_iter();
        let of_types = types.flat_map(|it| Crd::of_type(&TypeConfig::parse(&json!(it).to_string()).spec.unwrap()));
        let mut crds: Vec<_> = Crd::core().into_iter().chain(of_types).map(|crd| crd.manifest()).collect();
        crds.extend(Kind::ALL.map(|kind| stanchion_etcd::api::definition(kind, true)));
        for object in &objects {
            let (group, version) = object["apiVersion"].as_str().unwrap().split_once('/').unwrap();
            let wanted = json!([{"spec": {
                "group": group, "names": {"kind": object["kind"]}, "versions": [{"name": version, "served": true}],
            }}]);
            assert!(loss(&wanted, &json!(crds), |_, _| false).is_none(), "no CRD has {wanted}");
        }

        let home = tempfile::tempdir()?;
        let file = home.path().join("objects.yaml");
        std::fs::write(&file, objects.iter().map(|object| format!("---\n{object}\n")).collect::<String>())?;
        let report = json_values(&run(stanchion("check -o json", home.path()).arg(file)).await?.stdout)?.remove(0);
        ensure!(report["errors"] == 0 && report["checked"].as_u64() > Some(0), "{report:#}");
    }
    Ok(())
}

#[test]
fn holds_and_the_floating_ips_record_are_read_whole() {
    for objects in Release::all().iter().map(Release::objects) {
        let mut owners = BTreeSet::new();
        for (key, value) in of_kind(&objects, "Node").iter().flat_map(|node| node.annotations()) {
            let Some(hold) = Hold::from_annotation(key, value) else { continue };
            match &hold.lease {
                Some(_) => assert_text_kept(value, &hold.annotation_value()),
                None => assert_eq!(hold.reason, *value),
            }
            owners.insert(hold.lease.map(|lease| lease.name).unwrap_or_default());
        }
        assert_eq!(Vec::from_iter(owners), ["", "fip", stanchion_etcd::run::LEASE]);

        let annotations = lease(&objects, "fip");
        let record = stanchion_fip::record::Record::from_annotations(&annotations).unwrap();
        assert_kept(&parse(&annotations[stanchion_fip::api::keys::STATUS_ANNOTATION]), &record);
    }
}

fn assert_fragments_kept(stored: &Fragments, layout: Layout) -> Result<()> {
    let record = stored.assemble(layout)?;
    ensure!(!stored.marks.is_empty() && record.targets().count() >= stored.marks.len(), "{record:?}");
    let written = Fragments::of(&record, layout)?;
    for (id, mark) in &stored.marks {
        assert_eq!(mark.group, written.marks[id].group);
        assert_text_kept(&mark.target, &written.marks[id].target);
    }
    stored.headers.iter().for_each(|(group, header)| assert_text_kept(header, &written.headers[group]));
    stored.notes.iter().for_each(|notes| assert_text_kept(notes, written.notes.as_ref().unwrap()));
    Ok(())
}

fn assert_lock_kept(stored: &Value) -> Result<()> {
    assert_kept(stored, &serde_json::from_value::<stanchion_control::lease::Record>(stored.clone())?);
    Ok(())
}

#[test]
fn roll_records_are_read_whole_from_a_state_store_tags_and_nodes() -> Result<()> {
    let assert_record_kept = |file: &Value| {
        let stored = file["record"].to_string();
        assert_text_kept(&stored, &Record::decode(Some(&stored)).unwrap().encode().unwrap().unwrap());
    };
    assert_record_kept(&parse(include_str!("../roll/record-1.json")));
    for release in Release::all() {
        let file = parse(&release.text("roll.json"));
        assert_record_kept(&file);
        assert_lock_kept(&file["lock"])?;

        let mut tags: BTreeMap<String, Entries> = serde_json::from_str(&release.text("roll-tags.json"))?;
        let group = tags.remove("group").unwrap();
        assert_lock_kept(&parse(&group[keys::LOCK]))?;
        let marks: BTreeMap<_, _> =
            tags.iter().filter_map(|(id, tags)| Some((InstanceId::new(id), Mark::read(tags)?))).collect();
        let headers = marks.values().map(|mark| (mark.group.clone(), group[keys::HEADER].clone())).collect();
        assert_fragments_kept(&Fragments { marks, headers, notes: None }, Layout::Tags)?;

        let objects = release.objects();
        let nodes = of_kind(&objects, "Node");
        let marks = nodes
            .iter()
            .filter_map(|node| Some((InstanceId::new(node.name_any()), Mark::read(node.annotations())?)))
            .collect();
        let notes = Some(lease(&objects, keys::LEASE)[keys::NODE_NOTES].clone());
        assert_fragments_kept(&Fragments { marks, notes, headers: BTreeMap::new() }, Layout::Nodes)?;
    }
    Ok(())
}

/// The annotations, labels, finalizers, tags, Leases and files that the code has a constant for.
pub fn stored_names() -> BTreeSet<String> {
    let code = source::shipped();
    let marks = ["stanchion.dev/", "kubefed.io/", "kops.k8s.io/", "coreos.com/", "stanchion-", "/stanchion/", "etcd_"];
    let names = source::literals_after(&code, ": &str =").filter(|name| !name.contains([' ', ':']));
    names.filter(|name| marks.iter().any(|mark| name.contains(mark))).map(str::to_owned).collect()
}

#[test]
fn no_stored_name_is_dropped_and_the_page_lists_each() {
    let (names, page) = (stored_names(), source::read("docs/compatibility.md"));
    for release in Release::all() {
        let recorded = release.text("names.txt");
        assert_eq!(recorded.lines().filter(|name| !names.contains(*name)).collect::<Vec<_>>(), [""; 0]);
    }
    assert_eq!(names.iter().filter(|name| !page.contains(*name)).collect::<Vec<_>>(), [""; 0]);
}
