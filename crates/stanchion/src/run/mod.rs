//! `stanchion run`: several controllers in one process.

mod retry;

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use anyhow::{Context, Result, ensure};
use stanchion_etcd::api::{EndpointGrant, Grants, StoreGrant};
use tracing::{Instrument, Span, error_span};

use crate::controller::{Cluster, KubeFlags, Process, RunFlags};
use crate::job::Job;
use crate::{etcd, fed, fip, logging, maintenance};

/// The stack size of a main thread, on which `JOB run` runs. The default for other threads is too small for an unoptimised build.
const STACK_BYTES: usize = 8 << 20;

#[derive(clap::Args)]
pub struct Run {
    /// The controllers to run. Each reads the variables that `stanchion JOB run` reads
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<Job>,
    #[command(flatten)]
    common: RunFlags,
    #[command(flatten)]
    flags: JobFlags,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "For one job")]
struct JobFlags {
    /// Keep etcd's lock here, and serve this namespace only. Default: serve all, with the lock in stanchion-system
    #[arg(long, env = "MY_POD_NAMESPACE", value_name = "NAME")]
    etcd_namespace: Option<String>,
    /// Serve the etcd clusters of all namespaces, even with --etcd-namespace
    #[arg(long)]
    etcd_all_namespaces: bool,
    /// An image of this program, which restores run. Default: that of this pod
    #[arg(long, value_name = "IMAGE")]
    etcd_helper_image: Option<String>,
    /// As --allow-self-hosted of `etcd run`
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',')]
    etcd_allow_self_hosted: Vec<String>,
    /// As --grant-store of `etcd run`
    #[arg(long, value_name = "NAMESPACE=s3://BUCKET/PREFIX")]
    etcd_grant_store: Vec<StoreGrant>,
    /// As --grant-endpoint of `etcd run`
    #[arg(long, value_name = "NAMESPACE=HOST:PORT")]
    etcd_grant_endpoint: Vec<EndpointGrant>,
    /// The settings of fip. Default: config/config.json, if there is one
    #[arg(long, value_name = "FILE")]
    fip_config: Option<PathBuf>,
    /// Where the KubeFedClusters, FederatedTypeConfigs and KubeFedConfig are
    #[arg(long, default_value = fed::DEFAULT_NAMESPACE, value_name = "NAME", value_parser = fed::parse_namespace)]
    kubefed_namespace: String,
    /// A KubeFedConfig to use instead of the one on the host
    #[arg(long, value_name = "FILE")]
    kubefed_config: Option<PathBuf>,
    /// The most copies that one change may remove before `fed confirm`
    #[arg(long, default_value_t = fed::MAX_REMOVALS, value_name = "COUNT")]
    fed_max_removals: usize,
}

impl Run {
    pub async fn run(self) -> Result<ExitCode> {
        let Self { mut jobs, common, flags } = self;
        common.log.apply();
        jobs.sort();
        jobs.dedup();
        if common.verbosity == 0
            && jobs.contains(&Job::Fip)
            && let Some(level) = flags.fip_config().ok().and_then(|config| config.log_level)
        {
            logging::init_with("stanchion_fip", level);
        }
        let process = common.process()?;
        // Before the listener opens, so that /readyz cannot pass merely because no job is registered yet.
        let jobs: Vec<_> = jobs.into_iter().map(|job| (job, process.for_job(job.name()))).collect();
        common.listen(&process).await?;
        let cluster = Cluster::new(common.cluster.client().await?);

        let mut threads = Vec::new();
        for (job, process) in jobs {
            let (flags, cluster, runtime) = (flags.clone(), cluster.clone(), tokio::runtime::Handle::current());
            let kube = common.cluster.clone();
            let work = move || {
                let serve = || Box::pin(flags.serve(job, &kube, &process, &cluster));
                runtime.block_on(retry::keep_running(&process.telemetry, process.stop(), serve).instrument(job.span()));
            };
            // A thread each, so that one job's computing never delays another's failover.
            let thread = thread::Builder::new().name(job.name().to_owned()).stack_size(STACK_BYTES);
            threads.push(thread.spawn(work).context("cannot start a thread")?);
        }
        let panicked = tokio::task::spawn_blocking(|| threads.into_iter().filter_map(|it| it.join().err()).count());
        ensure!(panicked.await? == 0, "a job's thread panicked");
        Ok(ExitCode::SUCCESS)
    }
}

impl Job {
    /// Puts the job's name before each line of its log, at every level.
    fn span(self) -> Span {
        match self {
            Self::Etcd => error_span!("etcd"),
            Self::Fip => error_span!("fip"),
            Self::Fed => error_span!("fed"),
            Self::Maintenance => error_span!("maintenance"),
        }
    }
}

impl JobFlags {
    fn fip_config(&self) -> Result<stanchion_fip::api::config::Config> {
        fip::read_config(self.fip_config.as_deref(), Vec::new())
    }

    async fn serve(&self, job: Job, kube: &KubeFlags, process: &Process, cluster: &Cluster) -> Result<()> {
        match job {
            Job::Etcd => {
                let job = etcd::Job {
                    namespace: self.etcd_namespace.clone(),
                    all_namespaces: self.etcd_all_namespaces,
                    helper_image: self.etcd_helper_image.clone(),
                    self_hosted_namespaces: self.etcd_allow_self_hosted.clone(),
                    grants: Grants {
                        stores: self.etcd_grant_store.clone(),
                        endpoints: self.etcd_grant_endpoint.clone(),
                        ..Grants::default()
                    },
                    ..etcd::Job::default()
                };
                job.serve(process, cluster).await
            }
            Job::Fip => fip::serve(self.fip_config()?, process, cluster).await,
            Job::Maintenance => {
                maintenance::serve(&maintenance::Flags::from_variables()?, kube, process, &cluster.client).await
            }
            Job::Fed => {
                let job = fed::Job {
                    namespace: self.kubefed_namespace.clone(),
                    max_removals: self.fed_max_removals,
                    config: self.kubefed_config.clone(),
                };
                fed::serve(&job.options()?, process, cluster).await;
                Ok(())
            }
        }
    }
}
