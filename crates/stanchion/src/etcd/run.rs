//! `stanchion etcd run`

use anyhow::Result;
use clap::ArgAction;
use kube::Client;
use stanchion_control::lease::{KubernetesLease, Timing};
use stanchion_etcd::api::Defaults;
use stanchion_etcd::run::{self as operator, EndpointsLock, Permissions, Scope, Settings};
use stanchion_input::given;
use stanchion_input::go::parse_bool;

use super::old_commands::Sidekick;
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
    /// The bucket of a spec.backup that names none
    #[arg(long, value_name = "NAME")]
    backup_s3_bucket: Option<String>,
    /// The Secret of a spec.backup that names none
    #[arg(long, value_name = "NAME")]
    backup_aws_secret: Option<String>,
    #[arg(long, hide = true)]
    version: bool,
    #[arg(long, hide = true)]
    in_place_of: Option<Sidekick>,
    #[command(flatten)]
    retired: Retired,
}

/// Flags of the old operator that have nothing left to do.
#[derive(clap::Args)]
struct Retired {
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

impl Retired {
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
    arguments.retired.warn();
    if arguments.in_place_of == Some(Sidekick::Restore) {
        tracing::warn!("this container has no work: etcd-operator carries out restores once it has this image too");
        process.stop().await;
        return Ok(());
    }
    let job = Job {
        namespace: arguments.namespace,
        all_namespaces: arguments.all_namespaces,
        cluster_wide: arguments.cluster_wide,
        leaves_crds: !arguments.create_crd,
        backups_only: arguments.in_place_of == Some(Sidekick::Backup),
        helper_image: arguments.helper_image,
        self_hosted_namespaces: arguments.allow_self_hosted,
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
}

impl Job {
    /// Runs until the process is told to stop.
    pub async fn serve(self, process: &Process, Cluster { client, nodes }: &Cluster) -> Result<()> {
        let telemetry = &process.telemetry;
        telemetry.set_starting(JOB, true);
        let Some(prepared) = process.unless_stopped(self.prepare(process, client)).await else { return Ok(()) };
        let (settings, may) = prepared?;
        telemetry.set_starting(JOB, false);

        let work = |writer| {
            operator::run(client.clone(), nodes.clone(), settings.clone(), may.clone(), telemetry.clone(), writer)
        };
        if may.leases {
            let lease = KubernetesLease::new(client.clone(), &settings.namespace, &settings.lease().name);
            process.lead(JOB, lease, Timing::TEN_SECONDS, work).await;
        } else {
            let lock = EndpointsLock::electing(client.clone(), &settings.namespace, &may);
            process.lead(JOB, lock, EndpointsLock::timing(), work).await;
        }
        Ok(())
    }

    async fn prepare(self, process: &Process, client: &Client) -> Result<(Settings, Permissions)> {
        let namespace = given(self.namespace);
        let settings = Settings {
            scope: match &namespace {
                _ if self.cluster_wide => Scope::Annotated,
                Some(_) if !self.all_namespaces => Scope::Namespace,
                _ => Scope::Everything,
            },
            namespace: namespace.unwrap_or_else(|| OWN_NAMESPACE.to_owned()),
            helper_image: match given(self.helper_image) {
                None => operator::own_image(client).await,
                image => image,
            },
            defaults: self.defaults,
            self_hosted_namespaces: self.self_hosted_namespaces,
            grants: stanchion_etcd::api::Grants::default(),
        };
        let mut may = Permissions::ask(client, &settings).await?;
        if self.backups_only {
            may = may.for_backups_only();
        } else {
            may.costs().iter().for_each(|cost| tracing::warn!("{cost}"));
        }
        operator::install(client, &settings, &may, !self.leaves_crds, &process.writer_without_lease()).await?;
        Ok((settings, may))
    }
}
