//! `stanchion etcd run`

use anyhow::Result;
use clap::ArgAction;
use kube::Client;
use stanchion_control::lease::{KubernetesLease, Timing};
use stanchion_etcd::api::{Defaults, EndpointGrant, Grants, StoreGrant};
use stanchion_etcd::run::{self as operator, EndpointsLock, OwnPod, Permissions, Scope, Settings};
use stanchion_input::given;
use stanchion_input::go::parse_bool;

use super::legacy_args::LegacyOperator;
use crate::controller::{Cluster, Process, RunFlags};
use crate::terminal;

const JOB: &str = "etcd";
pub const OWN_NAMESPACE: &str = "stanchion-system";

pub const GO_FLAGS: [&str; 12] = [
    "analytics",
    "backup-aws-config",
    "backup-aws-secret",
    "backup-s3-bucket",
    "chaos-level",
    "cluster-wide",
    "create-crd",
    "dry-run",
    "gc-interval",
    "listen-addr",
    "pv-provisioner",
    "version",
];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    common: RunFlags,
    /// Keep the lock here, and serve this namespace only. Default: serve all, with the lock in stanchion-system
    #[arg(short, long, env = "MY_POD_NAMESPACE")]
    namespace: Option<String>,
    /// Serve all namespaces even so
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Serve the objects annotated etcd.database.coreos.com/scope=clusterwide, in all namespaces, and no others.
    /// It overrides -A
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    #[arg(default_value = "false", default_missing_value = "true", value_parser = parse_bool)]
    cluster_wide: bool,
    /// Create the CRDs, or upgrade the old operator's
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    #[arg(default_value = "true", default_missing_value = "true", value_parser = parse_bool)]
    create_crd: bool,
    /// An image of this program, which restores run. Default: that of the operator's pod
    #[arg(long, value_name = "IMAGE")]
    helper_image: Option<String>,
    /// A namespace besides kube-system whose clusters may be selfHosted, and so use the nodes' network and disks
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',')]
    allow_self_hosted: Vec<String>,
    /// Let the objects of a namespace, or of * for all, use this folder of a bucket without a Secret: with the
    /// operator's cloud credentials, and in a restore with a node's. {namespace} in the prefix stands for their own
    #[arg(long, value_name = "NAMESPACE=s3://BUCKET/PREFIX")]
    grant_store: Vec<StoreGrant>,
    /// Let the objects of a namespace, or of * for all, name this etcd although it is no pod of that namespace
    #[arg(long, value_name = "NAMESPACE=HOST:PORT")]
    grant_endpoint: Vec<EndpointGrant>,
    /// The bucket of a spec.backup that names none. It grants each namespace the folder v1/NAMESPACE there
    #[arg(long, value_name = "NAME")]
    backup_s3_bucket: Option<String>,
    /// The Secret of a spec.backup that names none and goes to --backup-s3-bucket
    #[arg(long, value_name = "NAME")]
    backup_aws_secret: Option<String>,
    #[arg(long, hide = true)]
    version: bool,
    #[arg(long, hide = true)]
    in_place_of: Option<LegacyOperator>,
    #[command(flatten)]
    ignored: IgnoredFlags,
}

/// Flags of the old operator that have nothing left to do.
#[derive(clap::Args)]
struct IgnoredFlags {
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    analytics: Option<String>,
    #[arg(long, hide = true)]
    backup_aws_config: Option<String>,
    #[arg(long, hide = true, allow_negative_numbers = true)]
    chaos_level: Option<i32>,
    #[arg(long, hide = true)]
    gc_interval: Option<String>,
    #[arg(long, hide = true)]
    pv_provisioner: Option<String>,
}

impl IgnoredFlags {
    fn warn(&self) {
        let flags = [
            (self.analytics.is_some(), "--analytics has no effect: nothing is reported to anybody"),
            (self.backup_aws_config.is_some(), "--backup-aws-config has no effect: put `config` into the Secret"),
            (
                self.chaos_level.is_some_and(|level| level > 0),
                "--chaos-level has no effect: no pod is killed at random",
            ),
            (
                self.gc_interval.is_some(),
                "--gc-interval has no effect: Kubernetes collects what a deleted cluster owned",
            ),
            (self.pv_provisioner.is_some(), "--pv-provisioner has no effect: backups go to S3, GCS or Azure"),
        ];
        flags.iter().filter(|(is_given, _)| *is_given).for_each(|(_, warning)| tracing::warn!("{warning}"));
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    if arguments.version {
        terminal::result(concat!("stanchion ", env!("CARGO_PKG_VERSION")));
        return Ok(());
    }
    arguments.common.log.apply();
    let process = arguments.common.process()?;
    // These may share a pod, and so its ports, with the operator proper.
    if arguments.in_place_of.is_none() || process.has_listen_flag {
        arguments.common.listen(&process).await?;
    }
    arguments.ignored.warn();
    if arguments.in_place_of == Some(LegacyOperator::Restore) {
        tracing::warn!("this container has no work: etcd-operator carries out restores once it has this image too");
        process.stop().await;
        return Ok(());
    }
    let job = Job {
        namespace: arguments.namespace,
        all_namespaces: arguments.all_namespaces,
        cluster_wide: arguments.cluster_wide,
        leaves_crds: !arguments.create_crd,
        backups_only: arguments.in_place_of == Some(LegacyOperator::Backup),
        helper_image: arguments.helper_image,
        self_hosted_namespaces: arguments.allow_self_hosted,
        grants: Grants { stores: arguments.grant_store, endpoints: arguments.grant_endpoint, ..Grants::default() },
        defaults: Defaults {
            s3_bucket: given(arguments.backup_s3_bucket),
            aws_secret: given(arguments.backup_aws_secret),
        },
    };
    job.serve(&process, &Cluster::new(arguments.common.cluster.client().await?)).await
}

/// The operator. The default is that of `etcd run` with no flags.
#[derive(Default)]
pub struct Job {
    pub namespace: Option<String>,
    pub all_namespaces: bool,
    pub cluster_wide: bool,
    pub leaves_crds: bool,
    pub backups_only: bool,
    pub helper_image: Option<String>,
    pub self_hosted_namespaces: Vec<String>,
    pub defaults: Defaults,
    pub grants: Grants,
}

impl Job {
    /// Runs until the process is told to stop.
    pub async fn serve(self, process: &Process, Cluster { client, nodes }: &Cluster) -> Result<()> {
        let telemetry = &process.telemetry;
        telemetry.set_starting(JOB, true);
        let Some(prepared) = process.unless_stopped(self.prepare(process, client)).await else { return Ok(()) };
        let (settings, permissions) = prepared?;
        telemetry.set_starting(JOB, false);

        let work = |writer| {
            operator::run(
                client.clone(),
                nodes.clone(),
                settings.clone(),
                permissions.clone(),
                telemetry.clone(),
                writer,
            )
        };
        if permissions.leases {
            let lease = KubernetesLease::new(client.clone(), &settings.namespace, &settings.lease().name);
            process.lead(JOB, lease, Timing::TEN_SECONDS, work).await;
        } else {
            let lock = EndpointsLock::electing(client.clone(), &settings.namespace, &permissions);
            process.lead(JOB, lock, EndpointsLock::timing(), work).await;
        }
        Ok(())
    }

    async fn prepare(self, process: &Process, client: &Client) -> Result<(Settings, Permissions)> {
        let (namespace, mut grants) = (given(self.namespace), self.grants);
        grants.host_network.clone_from(&self.self_hosted_namespaces);
        grants.stores.extend(self.defaults.s3_bucket.as_deref().map(StoreGrant::for_default_bucket));
        let own_pod = OwnPod::read(client).await;
        let settings = Settings {
            scope: match &namespace {
                _ if self.cluster_wide => Scope::Annotated,
                Some(_) if !self.all_namespaces => Scope::Namespace,
                _ => Scope::Everything,
            },
            namespace: namespace.unwrap_or_else(|| OWN_NAMESPACE.to_owned()),
            helper_image: given(self.helper_image).or(own_pod.image),
            own_pod: own_pod.selector,
            defaults: self.defaults,
            self_hosted_namespaces: self.self_hosted_namespaces,
            grants,
        };
        let mut permissions = Permissions::ask(client, &settings).await?;
        if self.backups_only {
            permissions = permissions.for_backups_only();
        } else {
            permissions.costs().iter().for_each(|cost| tracing::warn!("{cost}"));
        }
        operator::install(client, &settings, &permissions, !self.leaves_crds, &process.writer_without_lease()).await?;
        Ok((settings, permissions))
    }
}
