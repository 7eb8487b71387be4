//! `fed enable` and `disable`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde::Deserialize;
use stanchion_federation::admin::{EnableOptions, manifests};

use super::{HostFlags, Manifests, print_yaml, read_files};
use crate::controller::{connect, context_config, read_kubeconfig};
use crate::go_bool::GoBool;

#[derive(Args)]
struct TypeFlags {
    /// The version of the type in the members [default: the host's preferred one]
    #[arg(long, value_name = "VERSION")]
    version: Option<String>,
    /// The group of the federated type [default: types.kubefed.io]
    #[arg(long, value_name = "GROUP")]
    federated_group: Option<String>,
}

impl TypeFlags {
    /// Flags win over a file.
    fn override_options(&self, options: EnableOptions) -> EnableOptions {
        EnableOptions {
            target_version: self.version.clone().or(options.target_version),
            federated_group: self.federated_group.clone().or(options.federated_group),
            ..options
        }
    }
}

#[derive(Args)]
pub struct Enable {
    /// A kind, plural or short name, with its group if need be
    #[arg(value_name = "TYPE", required_unless_present = "filename", conflicts_with = "filename")]
    name: Option<String>,
    #[command(flatten)]
    flags: TypeFlags,
    /// The version of the federated type [default: v1beta1]
    #[arg(long, value_name = "VERSION")]
    federated_version: Option<String>,
    /// Print the config and the CRD, and create nothing
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Manifests>,
    /// EnableTypeDirectives to read; - is stdin. May be repeated
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// The context of a cluster that serves the type [default: the host, or else any member]
    #[arg(long, value_name = "NAME")]
    cluster_context: Option<String>,
}

impl Enable {
    pub async fn run(self, host: &HostFlags) -> Result<()> {
        let from_file = read_directives(&self.filename)?;
        let (federation, mut specs) = (host.federation().await?, Vec::new());
        let source = match &self.cluster_context {
            Some(context) => {
                let config = context_config(&read_kubeconfig(host.kubeconfig.as_deref())?, Some(context))?;
                Some(host.server(context, connect(config)?))
            }
            None => None,
        };
        for (name, options) in from_file.into_iter().chain(self.name.map(|name| (name, EnableOptions::default()))) {
            let federated_version = self.federated_version.clone().or(options.federated_version.clone());
            specs.push(
                federation
                    .describe_type(
                        &name,
                        &EnableOptions { federated_version, ..self.flags.override_options(options) },
                        source.as_ref(),
                    )
                    .await?,
            );
        }
        for spec in specs {
            if self.output.is_some() {
                print_yaml(&manifests(&spec, &federation.namespace))?;
            } else {
                federation.enable(&spec).await?;
                host.done(format_args!("{} is enabled, as {}", spec.target.qualified(), spec.federated.name));
            }
        }
        Ok(())
    }
}

fn read_directives(paths: &[PathBuf]) -> Result<Vec<(String, EnableOptions)>> {
    #[derive(Deserialize)]
    struct RawDirective {
        metadata: Named,
        #[serde(default)]
        spec: EnableOptions,
    }
    #[derive(Deserialize)]
    struct Named {
        name: String,
    }
    let mut directives = Vec::new();
    for document in read_files(paths)? {
        if document.kind() != Some("EnableTypeDirective") {
            return Err(document.error("kind", "expected EnableTypeDirective").into());
        }
        let raw: RawDirective = document.decode()?;
        directives.push((raw.metadata.name, raw.spec));
    }
    Ok(directives)
}

#[derive(Args)]
pub struct Disable {
    /// A kind, plural or short name, with its group if need be
    #[arg(value_name = "TYPE")]
    name: String,
    #[command(flatten)]
    flags: TypeFlags,
    /// Also delete the federated type's CRD, which must have no objects
    #[arg(long, go_bool = false)]
    delete_crd: bool,
}

impl Disable {
    pub async fn run(self, host: &HostFlags) -> Result<()> {
        let options = self.flags.override_options(EnableOptions::default());
        let name = host.federation().await?.disable(&self.name, &options, self.delete_crd).await?;
        host.done(format_args!("{name} is disabled"));
        Ok(())
    }
}
