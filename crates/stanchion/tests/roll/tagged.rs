//! Self-managed groups, found by the cluster's tag, with the record in tags and the lock in a Lease.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use nix::sys::signal::Signal;
use serde_json::json;
use stanchion_lab::Cluster;
use stanchion_lab::kops::{ClusterSpec, Installer, InstanceGroup, KopsCluster};
use stanchion_lab::load::Load;

use crate::support::*;

const HOLD: &str = "hold.stanchion.dev/backup";
/// A volume that stays attached, since no driver runs to detach it.
const ATTACHMENT: &str = "{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: data},
    spec: {attacher: csi.example.com, nodeName: NODE, source: {persistentVolumeName: data}}}";
/// Not even a successor makes room in it.
const FROZEN: &str = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web, namespace: default},
    spec: {minAvailable: 9, selector: {matchLabels: {app: web}}}}";

mod main_lane {
    use super::*;

    #[test]
    fn holds_budgets_interrupts_aborts_and_pauses_end_in_one_clean_roll() -> Result<()> {
        stanchion_lab::test(async |lab| {
            let spec = ClusterSpec::new(NAME, [InstanceGroup::workers("nodes", 2).between(1, 4)]);
            let cluster = KopsCluster::start(&lab, ClusterSpec { installer: Installer::Eks, ..spec });
            let (cluster, stranger) = tokio::try_join!(cluster, Cluster::start(&lab, "stranger"))?;
            let (kubernetes, cloud) = (cluster.kubernetes(), cluster.cloud());
            let roll_command = |flags: &str| rolling_update(cluster.command(STANCHION), flags);
            let wrong = format!("--force --yes --kubeconfig {}", stranger.kubeconfig().display());
            run(&mut roll_command(&wrong))
                .await?
                .fails_with("none of the cluster's 0 nodes is one of the groups' 2 instances")?;
            drop(stranger);

            let load = Load::start(cluster.deploy_workload(2).await?, "/", 20, TIMEOUT)?;
            let old = all_instances(cloud);
            annotate(kubernetes, &old[0], "kops.k8s.io/needs-update", Some("")).await?;
            annotate(kubernetes, &old[0], HOLD, Some("nightly dump")).await?;
            let preview = json_of(run(&mut roll_command("-o json")).await?)?;
            let (first, second) = (&preview["instances"][0], &preview["instances"][1]);
            assert_eq!((&first["id"], &first["cause"], second), (&json!(old[0]), &json!("annotation"), &json!(null)));
            assert_eq!(first["blockers"][0]["message"], format!("node {} has the hold backup (nightly dump)", old[0]));

            // A hold that outlasts the timeout, then an abort, which leaves the user's own cordon.
            Api::<Node>::all(kubernetes.client()).cordon(&old[0]).await?;
            let stopped = run(&mut roll_command("--yes --drain-timeout 2s")).await?;
            stopped.fails_with("--ignore-hold backup overrides it")?;
            assert!(stopped.stderr.contains("Run the same command to go on"), "{stopped:#?}");
            assert!(marks_left(kubernetes).await?.len() == 5 && tags_left(cloud).len() == 3);
            run(&mut roll_command("--abort")).await?.succeeded()?;
            assert_eq!(marks_left(kubernetes).await?, ["unschedulable\":true"]);
            assert_eq!((tags_left(cloud), terminated(cloud)), (vec![], vec![]));
            Api::<Node>::all(kubernetes.client()).uncordon(&old[0]).await?;
            cloud.scale_down(all_instances(cloud).iter().find(|id| !old.contains(id)).context("no surge")?)?;
            cluster.wait_until_healthy().await?;

            // A budget, and Ctrl-C.
            kubernetes.apply(FROZEN).await?;
            kubernetes.apply(&ATTACHMENT.replace("NODE", &old[0])).await?;
            let forced = "--force --ignore-hold backup --drain-timeout 0";
            let mut roll = Roll::start(roll_command(forced))?;
            assert_eq!(roll.until("budget").await?["budget"], "default/web");
            roll.signal(Signal::SIGINT)?;
            roll.ends("interrupted").await?;

            // A roll that was paused while another took over must not go on beside it.
            let mut paused = Roll::start(roll_command(forced))?;
            paused.until("budget").await?;
            paused.signal(Signal::SIGSTOP)?;
            let mut roll = Roll::start(roll_command(forced))?;
            roll.until("budget").await?;
            paused.signal(Signal::SIGCONT)?;
            let events = paused.ends("stopped").await?;
            assert_eq!(events.last().context("no event")?["reasons"][0]["code"], "locked");
            run(&mut roll_command("--cloudonly --yes")).await?.fails_with("is rolling this cluster")?;

            kubernetes.apply(&FROZEN.replace("minAvailable: 9", "minAvailable: 2")).await?;
            assert_eq!(roll.until("volume-attached").await?["node"], old[0]);
            assert!(!terminated(cloud).contains(&old[0]));
            let attachments = Api::<k8s_openapi::api::storage::v1::VolumeAttachment>::all(kubernetes.client());
            attachments.delete("data", &Default::default()).await?;
            roll.ends("done").await?;

            let report = load.stop().await?;
            assert!(report.failed == 0 && !report.ran_out, "{report}");
            assert_eq!(terminated(cloud), old);
            assert_eq!((marks_left(kubernetes).await?, tags_left(cloud)), (vec![], vec![]));
            Ok(())
        })
    }
}
