//! A kops cluster's workers, under load, with the state store on a real S3 server.

use std::fs;
use std::path::Path;

use anyhow::Result;
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use serde_json::json;
use stanchion_lab::aws::Fault;
use stanchion_lab::kops::{ClusterSpec, InstanceGroup, KopsCluster, Role};
use stanchion_lab::load::Load;
use stanchion_lab::s3::S3Server;
use stanchion_lab::tools::Tool;
use stanchion_lab::{requirements, wait};
use tokio::process::Command;

use crate::support::*;

mod main_lane {
    use super::*;

    #[test]
    fn a_killed_roll_is_resumed_from_another_machine_and_no_request_fails() -> Result<()> {
        let Some(_) = requirements::tool(Tool::SeaweedFs)? else { return Ok(()) };
        stanchion_lab::test(async |lab| {
            let bastions = InstanceGroup { role: Role::Bastion, ..InstanceGroup::workers("bastions", 1) };
            let spec = ClusterSpec::new(NAME, [bastions, InstanceGroup::workers("nodes", 2).between(2, 3)]);
            let (cluster, s3) = tokio::try_join!(KopsCluster::start(&lab, spec), S3Server::start())?;
            let (web, bucket) = tokio::try_join!(cluster.deploy_workload(2), s3.create_bucket("state"))?;
            upload(&cluster.state_store(), &cluster.state_store(), &*bucket).await?;
            let stanchion = || {
                let mut command = cluster.command(STANCHION);
                command.envs(s3.env()).env("KOPS_STATE_STORE", "s3://state");
                command
            };
            validates_as_kops_does(&cluster, stanchion).await?;

            let old = all_instances(cluster.cloud());
            cluster.outdate_all()?;
            let preview = run(&mut rolling_update(stanchion(), "")).await?.succeeded()?;
            assert!(preview.starts_with("NAME\t\tSTATUS\t\tNEEDUPDATE\tREADY\tMIN\tTARGET\tMAX\tNODES\n"), "{preview}");
            assert!(preview.contains("\nnodes\t\tNeedsUpdate\t2\t\t0\t2\t2\t3\t2\n"), "{preview}");
            assert!(preview.ends_with("\nMust specify --yes to rolling-update.\n"), "{preview}");

            cluster.cloud().inject("DetachInstances", 1, Fault::LoseReply);
            cluster.cloud().inject("TerminateInstances", 2, Fault::LoseReply);
            let load = Load::start(web, "/", 20, TIMEOUT)?;
            let mut roll = Roll::start(rolling_update(stanchion(), "--post-drain-delay 1h"))?;
            roll.until("evict").await?;
            run(&mut rolling_update(stanchion(), "--yes")).await?.fails_with("is rolling this cluster")?;
            roll.kill().await?;

            // That machine has no kubeconfig, so its credentials are minted.
            let mut elsewhere = stanchion();
            elsewhere.env("HOME", lab.folder("elsewhere")?).env_remove("KUBECONFIG");
            let events = Roll::start(rolling_update(elsewhere, ""))?.ends("done").await?;
            assert_eq!((&events[0]["resumes"], &events[0]["instances"][0]["inFlight"]), (&json!(true), &json!(true)));
            let report = load.stop().await?;
            assert!(report.failed == 0 && report.served > 200 && !report.ran_out, "{report}");
            assert_eq!(terminated(cluster.cloud()), old);
            assert_eq!(marks_left(cluster.kubernetes()).await?, [""; 0]);
            let left: Vec<_> = bucket.list(Some(&format!("{NAME}/backups").into())).try_collect().await?;
            assert_eq!(left, []);
            let again = run(&mut rolling_update(stanchion(), "--yes")).await?.succeeded()?;
            assert!(again.ends_with("\nNo rolling-update required.\n"), "{again}");

            // The control: the same load does notice a roll without drains.
            let load = Load::start(web, "/", 20, TIMEOUT)?;
            let _careless =
                Roll::start(rolling_update(stanchion(), "--force --cloudonly --ig nodes --node-interval 0s"))?;
            wait::until("a request to fail", || async {
                anyhow::Context::context(load.so_far().first_failures.pop(), "none has")
            })
            .await?;
            Ok(())
        })
    }
}

async fn validates_as_kops_does(cluster: &KopsCluster, stanchion: impl Fn() -> Command) -> Result<()> {
    let validate =
        async |flags: &str| run(stanchion().args(["validate", "cluster"]).args(flags.split_whitespace())).await;
    let mut nodes = cluster.instance_ids("nodes")?;
    nodes.sort();
    let tables = format!(
        "Validating cluster {NAME}\n\n\
         INSTANCE GROUPS\nNAME\t\tROLE\tMACHINETYPE\tMIN\tMAX\tSUBNETS\n\
         bastions\tBastion\tt3.medium\t1\t1\tus-east-1a\nnodes\t\tNode\tt3.medium\t2\t3\tus-east-1a\n\n\
         NODE STATUS\nNAME\t\t\tROLE\tREADY\n{}\tnode\tTrue\n{}\tnode\tTrue\n\n\
         Your cluster {NAME} is ready\n",
        nodes[0], nodes[1]
    );
    assert_eq!(validate("").await?.succeeded()?, tables);
    let node = |name| json!({"name": name, "zone": "us-east-1a", "role": "node", "hostname": name, "status": "True"});
    assert_eq!(json_of(validate("-o json").await?)?, json!({"nodes": [node(&nodes[0]), node(&nodes[1])]}));

    let stuck = "{apiVersion: v1, kind: Pod, metadata: {name: stuck, namespace: kube-system}, spec: {
        priorityClassName: system-cluster-critical, nodeSelector: {pool: none}, containers: [{name: a, image: a}]}}";
    cluster.kubernetes().apply(stuck).await?;
    let failed = validate("").await?;
    failed.fails_with("cluster not yet healthy")?;
    let errors = "VALIDATION ERRORS\nKIND\tNAME\t\t\tMESSAGE\n\
        Pod\tkube-system/stuck\tsystem-cluster-critical pod \"stuck\" is pending\n\nValidation Failed\n";
    assert!(failed.stdout.ends_with(errors), "{failed:?}");
    let preview = json_of(run(&mut rolling_update(stanchion(), "--force --ig nodes -o json")).await?)?;
    assert_eq!(preview["blockers"][0]["failure"], "system-cluster-critical pod \"stuck\" is pending");

    let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(cluster.kubernetes().client(), "kube-system");
    let delete = async {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        Ok(pods.delete("stuck", &Default::default()).await?)
    };
    let (waited, _) = tokio::try_join!(validate("--wait 5m --count 3 --interval 100ms"), delete)?;
    assert_eq!(waited.succeeded()?.matches("is ready").count(), 3);
    Ok(())
}

async fn upload(root: &Path, folder: &Path, bucket: &dyn ObjectStore) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            Box::pin(upload(root, &path, bucket)).await?;
        } else {
            bucket.put(&path.strip_prefix(root)?.to_string_lossy().as_ref().into(), fs::read(&path)?.into()).await?;
        }
    }
    Ok(())
}
