//! `stanchion manifests` against Helm. These need no cluster.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use stanchion_lab::program;
use stanchion_lab::tools::{self, Tool};

use crate::{STANCHION, checkout};

fn manifests(words: &str, values: &Value) -> Result<String> {
    with_values(STANCHION.as_ref(), &format!("manifests {words}"), values)
}

fn helm(words: &str, values: &Value) -> Result<String> {
    with_values(&tools::path(Tool::Helm)?, words, values)
}

fn with_values(binary: &Path, words: &str, values: &Value) -> Result<String> {
    let home = tempfile::tempdir()?;
    let file = home.path().join("values.yaml");
    fs::write(&file, values.to_string())?;
    let mut command = program::command(binary, words, home.path());
    program::run_blocking(command.current_dir(checkout().join("deploy")).arg("--values").arg(file), &[])?.succeeded()
}

fn objects(yaml: &str) -> Result<Vec<Value>> {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(yaml)?;
    objects.sort_by_key(|object| format!("{} {}", object["kind"], object["metadata"]["name"]));
    Ok(objects)
}

#[test]
fn helm_and_the_command_print_the_same_objects() -> Result<()> {
    let job = json!({
        "enabled": true,
        "replicas": 3,
        "args": ["-v", "2", "--a=<b>: \"c\""],
        "env": [{"name": "A", "value": "1"}],
        "resources": {"requests": null, "limits": {"cpu": 2}},
        "nodeSelector": {"a/b": "true"},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "high",
        "podAnnotations": {"a": "b"},
        "serviceAccountAnnotations": {"c": "d"},
    });
    let mut everything = json!({"image": "a.b/c:1", "imagePullPolicy": "Always", "imagePullSecrets": [{"name": "a"}]});
    everything["jobs"] = json!({"etcd": job, "fip": job, "fed": job, "maintenance": job});
    everything["jobs"]["maintenance"]["agentPrivileged"] = false.into();
    everything["jobs"]["maintenance"]["secret"] = "notices".into();
    everything["jobs"]["etcd"]["grantStores"] = json!(["db=s3://backups/db/", "*=s3://shared"]);
    everything["jobs"]["etcd"]["grantEndpoints"] = json!(["db=192.0.2.1:2379"]);
    everything["jobs"]["fip"]["interface"] = "eth0".into();
    everything["jobs"]["fed"]["federatedGroups"] = json!(["a.example"]);
    let only = |job: &str| json!({"image": "a.b/c:1", "jobs": {job: {"enabled": true}}});

    for (jobs, values) in [
        ("etcd fip fed maintenance", everything),
        ("etcd", only("etcd")),
        ("fip", only("fip")),
        ("fed", only("fed")),
        ("maintenance", only("maintenance")),
    ] {
        let ours = objects(&manifests(&format!("{jobs} -n 1234"), &values)?)?;
        assert_eq!(ours.len(), jobs.split(' ').map(|job| if job == "maintenance" { 15 } else { 6 }).sum::<usize>());
        assert_eq!(ours, objects(&helm("template a ./chart -n 1234 --include-crds", &values)?)?, "{jobs}");
        helm("lint --strict ./chart", &values)?;
    }
    let version = env!("CARGO_PKG_VERSION");
    let chart = fs::read_to_string(checkout().join("deploy/chart/Chart.yaml"))?;
    assert!(chart.contains(&format!("\nversion: {version}\nappVersion: {version}\n")), "{chart}");
    Ok(())
}

#[test]
fn each_job_goes_where_it_keeps_its_lease_outside_a_cluster() -> Result<()> {
    let objects = objects(&manifests("fed fip etcd fip --image a --with namespaces", &json!({}))?)?;
    let of_kind = |kind| objects.iter().filter(move |object| object["kind"] == kind).map(|object| &object["metadata"]);
    let homes: Vec<_> = of_kind("Deployment").map(|metadata| &metadata["namespace"]).collect();
    assert_eq!(homes, ["stanchion-system", "kube-federation-system", "fip-controller"]);
    assert_eq!(of_kind("Namespace").count(), 3);
    Ok(())
}

#[test]
fn what_holds_data_is_printed_only_on_request_and_is_protected_from_pruning() -> Result<()> {
    let holders = |flags: &str| {
        let mut objects = objects(&manifests(&format!("etcd fip fed --image a {flags}"), &json!({}))?)?;
        objects.retain(|it| it["kind"] == "Namespace" || it["kind"] == "CustomResourceDefinition");
        for annotations in objects.iter().map(|object| &object["metadata"]["annotations"]) {
            assert_eq!(annotations["argocd.argoproj.io/sync-options"], "Prune=false,Delete=false");
            assert_eq!(annotations["kustomize.toolkit.fluxcd.io/prune"], "disabled");
        }
        let mut kinds: Vec<_> = objects.iter().map(|object| object["kind"].as_str().unwrap().to_owned()).collect();
        kinds.dedup();
        anyhow::Ok(kinds.join(" "))
    };
    for flags in ["", "-n db", "--without crds", "--without namespaces", "--without workloads", "--fip-interface eth0"]
    {
        assert_eq!(holders(flags)?, "", "{flags}");
    }
    assert_eq!(holders("--with crds")?, "CustomResourceDefinition");
    assert_eq!(holders("--with crds,namespaces --without crds")?, "Namespace");
    Ok(())
}

#[test]
fn several_values_files_and_yaml_1_1_mean_what_they_mean_to_helm() -> Result<()> {
    let first = tempfile::NamedTempFile::new()?;
    fs::write(&first, "image: overridden\njobs: {etcd: {enabled: yes, replicas: 010}}")?;
    let (flags, last) = (format!("-n a -f {}", first.path().display()), json!({"image": "a.b/c:1"}));
    let ours = objects(&manifests(&format!("etcd {flags}"), &last)?)?;
    assert_eq!(ours, objects(&helm(&format!("template a ./chart {flags}"), &last)?)?);
    assert!(ours.iter().any(|object| object["spec"]["replicas"] == 8));
    Ok(())
}

#[test]
fn the_etcd_operator_is_granted_only_what_the_values_list() -> Result<()> {
    let arguments = |etcd: Value| {
        let objects = objects(&manifests("etcd --image a --without rbac", &json!({"jobs": {"etcd": etcd}}))?)?;
        anyhow::Ok(objects[0]["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap()[5..].to_vec())
    };
    assert_eq!(arguments(json!({}))?, [""; 0]);
    assert_eq!(
        arguments(json!({"grantStores": ["db=s3://a/b"], "grantEndpoints": ["db=192.0.2.1:2379"]}))?,
        ["--grant-store", "db=s3://a/b", "--grant-endpoint", "db=192.0.2.1:2379"]
    );
    Ok(())
}

#[test]
fn mistakes_are_refused_with_their_remedy() {
    for (outcome, remedy) in [
        (manifests("etcd", &json!({})), "with --image"),
        (manifests("etcd --image a -n Upper", &json!({})), "lower-case letters"),
        (manifests("etcd --image a --fip-interface eth0", &json!({})), "is for the job fip"),
        (
            manifests("etcd --image a", &json!({"jobs": {"etcd": {"replica": 1}}})),
            "jobs.etcd.replica: the chart has no",
        ),
        (manifests("etcd --image a", &json!({"jobs": {"etcd": {"args": "-v"}}})), "jobs.etcd.args: write a list"),
        (manifests("etcd --image a", &json!([])), "write a mapping"),
        (helm("template a ./chart", &json!({"jobs": {"etcd": {"enabled": true}}})), "set image"),
        (helm("template a ./chart", &json!({"image": "a"})), "enable a job"),
        (helm("template a ./chart", &json!({"image": "a", "jobs": {"ectd": {}}})), "the jobs are"),
    ] {
        let complaint = outcome.unwrap_err().to_string();
        assert!(complaint.contains(remedy), "{complaint}");
    }
}

#[test]
fn installations_in_two_namespaces_share_no_object() -> Result<()> {
    let names = |namespace| {
        let objects = objects(&manifests(
            &format!("fip --image a.b/c:1 --namespace {namespace} --with namespaces"),
            &json!({}),
        )?)?;
        let name = |it: &Value| json!([it["kind"], it["metadata"]["namespace"], it["metadata"]["name"]]);
        anyhow::Ok(objects.iter().map(name).collect::<Vec<_>>())
    };
    let (east, west) = (names("east")?, names("west")?);
    assert!(east.len() > 5 && !east.iter().any(|name| west.contains(name)), "{east:#?}");
    Ok(())
}
