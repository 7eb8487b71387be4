//! The flags that say which cluster, which of its groups, and how to reach it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;
use stanchion_input::given;
use stanchion_input::go::parse_duration;
use stanchion_roll::api::Role;
use stanchion_roll::api::options::Selection;
use stanchion_roll::kops::configured_state_store;
use stanchion_roll::picture::Picture;
use stanchion_roll::run::live::{Access, GroupSource, current_context};

use crate::go_bool::GoBool;

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The cluster's name [default: the kubeconfig's current context]
    #[arg(value_name = "NAME")]
    cluster: Option<String>,
    /// The same as NAME [env: KOPS_CLUSTER_NAME]
    #[arg(long)]
    name: Option<String>,
    /// kops's state store, on s3:// or file://. Without one, Auto Scaling groups are found by the cluster's tag
    #[arg(long, env = "KOPS_STATE_STORE", hide_env_values = true, value_name = "URL")]
    state: Option<String>,
    /// kops's config file, for its kops_state_store [default: ~/.kops.yaml or ~/.kops/config]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The AWS region, when there is no state store [default: from the AWS settings]
    #[arg(long)]
    region: Option<String>,
    /// Only these groups; repeat it or use commas
    #[arg(long = "instance-group", visible_aliases = ["ig", "instance-groups"], value_name = "GROUP", value_delimiter = ',')]
    groups: Vec<String>,
    /// Only groups with these roles: control-plane, apiserver, node, bastion
    #[arg(long = "instance-group-roles", visible_aliases = ["role", "roles", "instance-group-role"], value_name = "ROLE", value_delimiter = ',')]
    roles: Vec<Role>,

    /// The kubeconfig [default: KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Its context [default: the one named after the cluster]
    #[arg(long)]
    context: Option<String>,
    /// The API server's address, instead of the kubeconfig's
    #[arg(long, value_name = "URL")]
    api_server: Option<String>,
    /// Never mint credentials from the state store's CA
    #[arg(long, go_bool = false)]
    use_kubeconfig: bool,
    /// Always mint them, with this lifetime [default: 18h]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "18h", value_name = "DURATION", value_parser = parse_duration)]
    admin: Option<Duration>,

    /// How much to show: -v adds taints and other marks, and 2 what each look at the cluster took
    #[arg(short = 'v', long = "v", default_value_t = 0, value_name = "LEVEL")]
    pub verbosity: u8,
    /// Logs always go to stderr.
    #[arg(long = "logtostderr", alias = "alsologtostderr", hide = true, go_bool = true)]
    _log_to_stderr: bool,
}

impl ClusterFlags {
    pub fn access(&self) -> Access {
        Access {
            kubeconfig: self.kubeconfig.clone().filter(|path| !path.as_os_str().is_empty()),
            context: given(self.context.as_deref()),
            api_server: given(self.api_server.as_deref()),
            use_kubeconfig: self.use_kubeconfig,
            admin: self.admin.filter(|lifetime| !lifetime.is_zero()),
        }
    }

    pub fn selection(&self) -> Selection {
        Selection {
            groups: self.groups.iter().map(|group| group.trim().to_owned()).collect(),
            roles: self.roles.iter().copied().collect(),
        }
    }

    /// The name, if the user gave one.
    pub fn given_name(&self) -> anyhow::Result<Option<String>> {
        match (given(self.cluster.as_deref()), given(self.name.as_deref())) {
            (Some(argument), Some(flag)) if argument != flag => {
                bail!("the cluster is named twice, as {argument} and by --name as {flag}")
            }
            (argument, flag) => {
                Ok(argument.or(flag).or_else(|| given(std::env::var("KOPS_CLUSTER_NAME").ok().as_deref())))
            }
        }
    }

    pub fn name(&self) -> anyhow::Result<String> {
        // EKS names a context by the cluster's ARN.
        let from_context = |context: String| match context.rsplit_once(":cluster/") {
            Some((_, name)) => name.to_owned(),
            None => context,
        };
        let name = self.given_name()?.or_else(|| given(current_context(&self.access()).as_deref()).map(from_context));
        name.context(
            "no cluster is named: give its name, set KOPS_CLUSTER_NAME, or select its context in the kubeconfig",
        )
    }

    /// The cluster's machines on AWS. `--state=""` sets a configured state store aside.
    pub fn cloud_group_source(&self) -> anyhow::Result<GroupSource> {
        let state = match &self.state {
            Some(state) => given(Some(state)).map(|state| state.parse()).transpose()?,
            None => configured_state_store(self.config.as_deref(), std::env::home_dir().as_deref())?,
        };
        let cluster = self.name()?;
        Ok(match state {
            Some(state) => GroupSource::Kops { cluster, state },
            None => GroupSource::Tagged { cluster, region: given(self.region.as_deref()) },
        })
    }
}

/// A mistyped group would otherwise look like one that is up to date.
pub fn check_groups_exist(selection: &Selection, picture: &Picture) -> anyhow::Result<()> {
    let names: Vec<_> = picture.groups.iter().map(|group| group.name.as_str()).collect();
    match selection.groups.iter().find(|name| !names.contains(&name.as_str())) {
        Some(name) => match picture.left_out.get(name) {
            Some(why) => bail!("InstanceGroup {name:?} is left out: {why}"),
            None => bail!("InstanceGroup {name:?} not found; the cluster has {}", names.join(", ")),
        },
        None => Ok(()),
    }
}
