//! The arguments of `diff`: kube-aws's own, and ours.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::PathBuf;
use std::str::FromStr;

use stanchion_diff::kube_aws::Release;
use stanchion_diff::{Options, gate, read};
use stanchion_input::go::parse_bool;

const EXAMPLES: &str = "\
Examples:
  stanchion diff                                in a kube-aws project, against the live stacks
  stanchion diff old.yaml new.yaml              two templates, offline
  stanchion diff stack:prod cdk.out --fail-on data-loss

Exit status: 0 if nothing changes, 2 if something does, 1 on an error or a --fail-on match.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct DiffFlags {
    /// A template, a folder of stacks (exported/, cdk.out), stack:NAME or - for standard input. Without it, the kube-aws project here
    #[arg(requires = "desired")]
    pub deployed: Option<Source>,
    /// The same for the other side
    pub desired: Option<Source>,
    #[arg(short, long, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    pub output: Format,
    /// Exit with 1 if the change does any of these, or if its effect cannot be judged
    #[arg(long, value_enum, value_delimiter = ',', value_name = "IMPACT")]
    pub fail_on: Vec<Impact>,
    /// A file of resources and causes that --fail-on lets pass, each with a reason
    #[arg(long, requires = "fail_on", value_name = "FILE")]
    pub waivers: Vec<PathBuf>,
    /// A parameter's value on the desired side, and on a deployed side that is a file
    #[arg(long, value_name = "NAME=VALUE")]
    parameter: Vec<String>,
    /// A parameter's value on the deployed side only
    #[arg(long, value_name = "NAME=VALUE")]
    deployed_parameter: Vec<String>,
    /// Values as for --parameter, in the form of the AWS CLI, CodePipeline or samconfig.toml
    #[arg(long, value_name = "FILE")]
    pub parameter_file: Vec<PathBuf>,
    /// Values as for --deployed-parameter, in the same forms
    #[arg(long, value_name = "FILE")]
    pub deployed_parameter_file: Vec<PathBuf>,
    /// The environment to take from a samconfig file that has several
    #[arg(long, value_name = "NAME")]
    config_env: Option<String>,
    /// Report only these stacks: all, network, etcd, control-plane, a pool, or any other by its name
    #[arg(long, value_delimiter = ',', default_value = "all", value_name = "NAME")]
    targets: Vec<String>,
    /// Unchanged lines to show around changed ones; -1 shows all
    #[arg(short = 'C', long, default_value_t = 3, allow_negative_numbers = true, value_name = "LINES")]
    context: i64,
    /// Do not take a deployed ? for the non-ASCII character that CloudFormation hides with it
    #[arg(long)]
    strict: bool,
    /// The release that will apply cluster.yaml, for its compiled-in defaults. Implies --project
    #[arg(long, value_name = "VERSION", conflicts_with = "deployed")]
    pub kube_aws_version: Option<Release>,
    /// Project cluster.yaml onto the live stacks, even if there is an exported/
    #[arg(long, conflicts_with = "deployed")]
    pub project: bool,
    /// Where live stacks are, and the value of AWS::Region. Default: cluster.yaml's, then the AWS settings'
    #[arg(long)]
    pub region: Option<String>,
    /// The AWS profile
    #[arg(long)]
    pub profile: Option<String>,
    /// Log each call to AWS
    #[arg(long)]
    pub aws_debug: bool,
    /// Colour the text even when it goes to a pipe, or with =false never
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = parse_bool, value_name = "BOOL")]
    pub color: Option<bool>,
    /// Write nothing to stderr but errors
    #[arg(short, long)]
    pub silent: bool,
    /// List the properties of created and deleted resources too
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Clone)]
pub enum Source {
    Path(PathBuf),
    Stack(String),
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Markdown,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Impact {
    /// A resource that holds data is, or may be, deleted or replaced without being retained
    DataLoss,
    /// A resource is, or may be, replaced; a rename counts
    Replace,
    /// A group's instances are, or may be, replaced
    Roll,
    /// A resource is deleted
    Delete,
    /// The update must fail, as when a name is taken
    Failure,
    /// The effect of a change cannot be judged; every other impact includes this one
    Unknown,
}

impl From<Impact> for gate::Impact {
    fn from(impact: Impact) -> Self {
        match impact {
            Impact::DataLoss => Self::DataLoss,
            Impact::Replace => Self::Replace,
            Impact::Roll => Self::Roll,
            Impact::Delete => Self::Delete,
            Impact::Failure => Self::Failure,
            Impact::Unknown => Self::Unknown,
        }
    }
}

impl FromStr for Source {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(text.strip_prefix("stack:").map_or_else(|| Self::Path(text.into()), |name| Self::Stack(name.to_owned())))
    }
}

impl DiffFlags {
    pub fn options(&self) -> anyhow::Result<Options> {
        // Not left to clap, which would quote what may be a secret.
        let pair = |text: &String| match text.split_once('=') {
            Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
            None => Err(anyhow::anyhow!("write a parameter as NAME=VALUE")),
        };
        let (mut in_files, mut in_flags) = (BTreeSet::new(), BTreeSet::new());
        let mut values = |files: &[PathBuf], flags: &[String]| -> anyhow::Result<BTreeMap<String, String>> {
            let mut values = BTreeMap::new();
            for file in files {
                values.extend(read::parameter_file(file, self.config_env.as_deref())?);
            }
            in_files.extend(values.keys().cloned());
            let given: Vec<(String, String)> = flags.iter().map(pair).collect::<Result<_, _>>()?;
            in_flags.extend(given.iter().map(|(name, _)| name.clone()));
            values.extend(given);
            Ok(values)
        };
        Ok(Options {
            parameters: values(&self.parameter_file, &self.parameter)?,
            deployed_parameters: values(&self.deployed_parameter_file, &self.deployed_parameter)?,
            optional_parameters: &in_files - &in_flags,
            region: self.region.clone(),
            targets: self.targets.clone(),
            context: usize::try_from(self.context).ok(),
            strict: self.strict,
            verbose: self.verbose,
        })
    }
}
