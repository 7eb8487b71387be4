//! `fed federate`, `orphaning-deletion`, `abandon` and `confirm`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use stanchion_federation::admin::{Companions, Confirmed, Error, Federation, federate_offline, type_name_of};
use stanchion_federation::api::Key;
use stanchion_federation::api::state::Cause;

use super::{HostFlags, Manifests, parse_namespace, print_yaml, read_files};
use crate::go_bool::GoBool;
use crate::terminal;

#[derive(Args)]
pub struct ObjectArgs {
    /// A kind, plural or short name
    #[arg(value_name = "TYPE", requires = "name")]
    type_name: Option<String>,
    name: Option<String>,
    /// The object's namespace [default: the context's]
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<String>,
}

impl ObjectArgs {
    fn find(&self, federation: &Federation) -> Option<(&str, Key)> {
        let namespace = self.namespace.as_deref().unwrap_or(federation.host.client().default_namespace());
        Some((self.type_name.as_deref()?, Key::new(namespace, self.name.as_deref()?)))
    }
}

#[derive(Args)]
pub struct Federate {
    #[command(flatten)]
    object_args: ObjectArgs,
    /// Print the federated objects, and create nothing
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Manifests>,
    /// Print federated objects for those in a file, and name the types that they need; - is stdin. May be repeated.
    /// Objects that name no namespace get that of --namespace
    #[arg(short, long, value_name = "FILE", required_unless_present = "type_name")]
    #[arg(conflicts_with_all = ["type_name", "contents", "with_dependencies"])]
    filename: Vec<PathBuf>,
    /// Federate all that the namespace holds, too
    #[arg(short, long, go_bool = false)]
    contents: bool,
    /// Federate the ConfigMaps, Secrets, claims and account that the workload refers to, too
    #[arg(long, go_bool = false, conflicts_with = "contents")]
    with_dependencies: bool,
    /// Types or groups that --contents leaves out
    #[arg(short, long, value_delimiter = ',', value_name = "NAMES")]
    skip_api_resources: Vec<String>,
    /// Enable the types that are not
    #[arg(short = 't', short_alias = 'e', long, go_bool = false)]
    enable_type: bool,
}

impl Federate {
    pub async fn run(self, host: &HostFlags) -> Result<()> {
        if !self.filename.is_empty() {
            return self.convert_files(host).await;
        }
        let federation = host.federation().await?;
        let (type_name, key) = self.object_args.find(&federation).context("name a TYPE and an object")?;
        let companions = match (self.contents, self.with_dependencies) {
            (true, _) => Companions::Contents(&self.skip_api_resources),
            (_, true) => Companions::Dependencies,
            _ => Companions::None,
        };
        let federated = federation.read_originals(type_name, &key, companions).await?;
        for object in &federated.missing {
            terminal::note(format_args!("Warning: it refers to {object}, which the host does not have"));
        }
        if self.output.is_some() {
            self.provide_types(host, federated.types_to_enable().map(|name| (name, false)).collect()).await?;
            return print_yaml(federated.objects());
        }
        let done = |name, is_new| {
            host.done(format_args!("{name} {}", if is_new { "created" } else { "exists, and is left as it is" }))
        };
        Ok(federation.create_federated(&federated, self.enable_type, done).await?)
    }

    /// No cluster is asked, except for --enable-type.
    async fn convert_files(&self, host: &HostFlags) -> Result<()> {
        let (mut objects, mut types) = (Vec::new(), BTreeMap::new());
        for document in read_files(&self.filename)? {
            let (original, locate) = (document.decode()?, |error: Error| document.error("", error.to_string()));
            types.extend([type_name_of(&original).map_err(locate)?]);
            objects.push(federate_offline(original, self.object_args.namespace.as_deref()).map_err(locate)?);
        }
        self.provide_types(host, types).await?;
        print_yaml(&objects)
    }

    /// Enables or names the types that the printed objects need. Each comes with whether it is enabled by default.
    async fn provide_types(&self, host: &HostFlags, types: BTreeMap<String, bool>) -> Result<()> {
        if self.enable_type {
            for spec in host.federation().await?.enable_missing(&Vec::from_iter(types.into_keys())).await? {
                if !host.dry_run {
                    terminal::note(format_args!("{} is enabled, as {}", spec.target.qualified(), spec.federated.name));
                }
            }
            return Ok(());
        }
        let needed = types.iter().filter(|(_, is_default)| !**is_default);
        let commands: String = needed.map(|(name, _)| format!("\n  stanchion fed enable {name}")).collect();
        if !commands.is_empty() {
            terminal::note(format_args!(
                "These objects need more types. Add --enable-type, or before you apply them run:{commands}"
            ));
        }
        Ok(())
    }
}

#[derive(Subcommand)]
pub enum Orphaning {
    /// Keep the copies when the object is deleted
    Enable(ObjectArgs),
    /// Delete the copies with the object, which is the default
    Disable(ObjectArgs),
    /// Print Enabled or Disabled
    Status(ObjectArgs),
}

impl Orphaning {
    pub async fn run(self, host: &HostFlags) -> Result<()> {
        let (Self::Enable(object_args) | Self::Disable(object_args) | Self::Status(object_args)) = &self;
        let federation = host.federation().await?;
        let (type_name, key) = object_args.find(&federation).context("name a TYPE and an object")?;
        let word = |orphans| if orphans { "Enabled" } else { "Disabled" };
        if let Self::Status(_) = self {
            terminal::result(word(federation.orphans(type_name, &key).await?));
        } else {
            let orphans = matches!(self, Self::Enable(_));
            federation.set_orphaning(type_name, &key, orphans).await?;
            host.done(word(orphans));
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Abandon {
    /// Without TYPE and NAME, every deletion that waits for this cluster now
    cluster: String,
    #[command(flatten)]
    object_args: ObjectArgs,
}

impl Abandon {
    pub async fn run(self, host: &HostFlags) -> Result<()> {
        let (cluster, federation) = (&self.cluster, host.federation().await?);
        let only = self.object_args.find(&federation);
        let only = only.as_ref().map(|(type_name, key)| (*type_name, key));
        let objects = federation.abandon(cluster, self.object_args.namespace.as_deref(), only).await?;
        if objects.is_empty() {
            terminal::note(format_args!("No deletion waits for {cluster}"));
        }
        objects.iter().for_each(|object| host.done(format_args!("{object} no longer waits for {cluster}")));
        Ok(())
    }
}

#[derive(Args)]
pub struct Confirm {
    /// As the status of the paused objects gives it
    #[arg(value_name = "namespace/NAME|cluster/NAME")]
    cause: Cause,
}

impl Confirm {
    pub async fn run(self, host: &HostFlags) -> Result<()> {
        let Confirmed { copies, with_data } = host.federation().await?.confirm(&self.cause).await?;
        let data: String = with_data.iter().map(|copy| format!("\nThis deletes the stored data of {copy}")).collect();
        let copies = if copies == 1 { "1 copy".to_owned() } else { format!("{copies} copies") };
        host.done(format_args!("Confirmed for {}: at least {copies} will be removed{data}", self.cause));
        Ok(())
    }
}
