//! `fed federate`, `orphaning-deletion`, `abandon` and `confirm`

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use stanchion_federation::admin::{Confirmed, Federation, federate_offline};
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
    /// Print federated objects for those in a file, without asking any cluster; - is stdin. May be repeated.
    /// Objects that name no namespace get that of --namespace
    #[arg(short, long, value_name = "FILE", required_unless_present = "type_name")]
    #[arg(conflicts_with_all = ["type_name", "contents"])]
    filename: Vec<PathBuf>,
    /// Federate all that the namespace holds, too
    #[arg(short, long, go_bool = false)]
    contents: bool,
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
            let mut objects = Vec::new();
            for document in read_files(&self.filename)? {
                let object = federate_offline(document.decode()?, self.object_args.namespace.as_deref());
                objects.push(object.map_err(|error| document.error("", error.to_string()))?);
            }
            return print_yaml(&objects);
        }
        let federation = host.federation().await?;
        let (type_name, key) = self.object_args.find(&federation).context("name a TYPE and an object")?;
        let contents = self.contents.then_some(self.skip_api_resources.as_slice());
        let federated = federation.read_originals(type_name, &key, contents).await?;
        if self.output.is_some() {
            return print_yaml(federated.objects());
        }
        let done = |name, is_new| {
            host.done(format_args!("{name} {}", if is_new { "created" } else { "exists, and is left as it is" }))
        };
        Ok(federation.create_federated(&federated, self.enable_type, done).await?)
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
